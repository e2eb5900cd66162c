"""Newton's step on one smooth piece of the penalty: min ½uᵀHu + gradient·u within some edges.

A primal active-set method (Nocedal and Wright, "Numerical Optimization", chapter 16) that adds each
edge it meets and drops none, so it stops at the minimum on the edges met.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from tlambda.errors import SolverError
from tlambda.solvers.quadratic.vectors import add_multiple, assign, clear, dot
from tlambda.util.arrays import EPS, Array
from tlambda.util.jit import kernel, vectorized


def bounded_step(hessian: Array, gradient: Array, edges: Any, room: Array) -> Array:
    """The step u, with room + edges·u ≥ 0.

    With Hessian RᵀR, and in the coordinates R·u, keeping to an edge is an orthogonal projection:
    it costs two triangular solves, and no new factor.
    """
    step, m = np.zeros(gradient.size), gradient.size
    rows = edges.data.astype(float), edges.indices.astype(np.intp), edges.indptr.astype(np.intp)
    normals, work = np.empty((room.size, m)), np.array([-gradient, step])
    _slide(cholesky(hessian).T, rows, room.astype(float), normals, work, step)
    return step


@vectorized
def _slide(
    lower: Array,
    edges: tuple[Array, Any, Any],
    room: Array,
    normals: Array,
    work: Array,
    step: Array,
) -> None:
    """`lower` is Rᵀ, and work[0] starts as −gradient."""
    (values, places, starts), downhill, direction = edges, work[0], work[1]
    _solve_lower(lower, downhill)
    length = np.sqrt(dot(downhill, downhill))
    for met in range(room.size + 1):
        assign(direction, downhill)
        for i in range(step.size - 1, -1, -1):
            direction[i] /= lower[i, i]
            add_multiple(direction[:i], -direction[i], lower[i])
        edge, share = -1, 1.0
        for e in range(room.size):
            closing, left = 0.0, room[e]
            for at in range(starts[e], starts[e + 1]):
                closing -= values[at] * direction[places[at]]
                left += values[at] * step[places[at]]
            if share * closing > max(left, 0.0):
                edge, share = e, max(left, 0.0) / closing
        add_multiple(step, share, direction)
        if edge < 0:
            return
        room[edge], normal = np.inf, normals[met]
        clear(normal)
        for at in range(starts[edge], starts[edge + 1]):
            normal[places[at]] = values[at]
        _solve_lower(lower, normal)
        _scale(normal, 1 / (_orthogonalize(normal, normals[:met]) or 1.0))
        add_multiple(downhill, -dot(normal, downhill), normal)
        if (
            dot(downhill, downhill) < length**2 / 100
        ):  # cancellation has magnified earlier roundings
            length = _orthogonalize(downhill, normals[: met + 1])
        _scale(downhill, 1 - share)
        length *= 1 - share


@kernel
def _solve_lower(lower: Array, x: Array) -> None:
    first = 0
    while first < x.size and x[first] == 0:
        first += 1
    for i in range(first, x.size):
        x[i] = (x[i] - dot(x[first:i], lower[i, first:])) / lower[i, i]


@kernel
def _scale(x: Array, factor: float) -> None:
    for i in range(x.size):
        x[i] *= factor


@kernel
def _orthogonalize(x: Array, orthonormal: Array) -> float:
    """Make x orthogonal to some rows, and give its length. A second pass undoes cancellation."""
    after = dot(x, x)
    for _ in range(2):
        for row in orthonormal:
            add_multiple(x, -dot(row, x), row)
        before, after = after, dot(x, x)
        if after > before / 100:
            break
    return float(np.sqrt(after))


def degrees_of_freedom(loss_hessian: Array, hessian: Array) -> float:
    """The trace of the derivative of the fitted values in y: tr(hessian⁻¹·loss_hessian)."""
    inverse = lapack.dtrtri(cholesky(hessian), overwrite_c=True)[0]
    return float(np.einsum("ij,ij->", inverse, loss_hessian @ inverse))


def cholesky(hessian: Array) -> Array:
    """The Cholesky factor, damped by as little as dependent columns make necessary."""
    diagonal = hessian.diagonal()
    units = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    for damping in (0.0, 1e-13, 1e-11, 1e-8):
        damped = hessian.copy()
        np.fill_diagonal(damped, diagonal + damping * units)
        factor, failed = lapack.dpotrf(damped.T, overwrite_a=True)
        if not failed and (factor.diagonal() ** 2 > 64 * EPS * units).all():
            return factor  # type: ignore[no-any-return]
    raise SolverError("the Hessian is not positive semidefinite, so g may not be convex")

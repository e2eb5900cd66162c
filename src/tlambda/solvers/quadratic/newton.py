"""Newton's step on one smooth piece of the penalty: min ½uᵀHu + gradient·u within some edges.

A primal active-set method (Nocedal and Wright, "Numerical Optimization", chapter 16) that adds each
edge it meets and drops none, so it stops at the minimum on the edges met.
"""

from typing import Any

import numpy as np

from tlambda.solvers.blockwise.cholesky import damped_cholesky
from tlambda.solvers.blockwise.vectors import (
    add_multiple,
    assign,
    back_substitute,
    clear,
    dot,
    forward_substitute,
)
from tlambda.util.arrays import Array
from tlambda.util.jit import kernel, vectorized


def bounded_step(hessian: Array, gradient: Array, edges: Any, room: Array) -> Array:
    """The step u, with room + edges·u ≥ 0.

    With Hessian RᵀR, and in the coordinates R·u, keeping to an edge is an orthogonal projection:
    it costs two triangular solves, and no new factor.
    """
    step, m = np.zeros(gradient.size), gradient.size
    rows = edges.data.astype(float), edges.indices.astype(np.intp), edges.indptr.astype(np.intp)
    normals, work = np.empty((room.size, m)), np.array([-gradient, step])
    _minimize_within_edges(damped_cholesky(hessian), rows, room.astype(float), normals, work, step)
    return step


@vectorized
def _minimize_within_edges(
    factor: Array,
    edges: tuple[Array, Any, Any],
    room: Array,
    normals: Array,
    work: Array,
    step: Array,
) -> None:
    """Add the bounded step to `step`. `factor` is R, and work[0] starts as −gradient."""
    (values, places, starts), downhill, direction = edges, work[0], work[1]
    forward_substitute(factor, step.size, downhill)
    length = np.sqrt(dot(downhill, downhill))
    for met in range(room.size + 1):
        assign(direction, downhill)
        back_substitute(factor, step.size, direction)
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
        forward_substitute(factor, step.size, normal)
        _scale(normal, 1 / (_orthogonalize(normal, normals[:met]) or 1.0))
        add_multiple(downhill, -dot(normal, downhill), normal)
        # Cancellation magnifies earlier rounding errors.
        if dot(downhill, downhill) < length**2 / 100:
            length = _orthogonalize(downhill, normals[: met + 1])
        _scale(downhill, 1 - share)
        length *= 1 - share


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

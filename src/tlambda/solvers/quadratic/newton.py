"""Newton's step on one smooth piece of the penalty: min ½uᵀHu + gradient·u within some edges.

A primal active-set method (Nocedal and Wright, "Numerical Optimization", chapter 16) that adds each
edge it meets and drops none, so it stops at the minimum on the edges met.
"""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from tlambda.errors import SolverError
from tlambda.util.arrays import EPS, Array


def bounded_step(hessian: Array, gradient: Array, edges: Any, room: Array) -> Array:
    """The step u, with room + edges·u ≥ 0.

    With Hessian RᵀR, and in the coordinates R·u, keeping to an edge is an orthogonal projection:
    it costs two triangular solves, and no new factor.
    """
    factor, m = cholesky(hessian), gradient.size
    downhill = blas.dtrsv(factor, -gradient, trans=1)
    moved, normals, length = np.zeros(m), np.empty((room.size, m)), blas.dnrm2(downhill)
    for met in range(room.size + 1):
        direction = blas.dtrsv(factor, downhill)
        closing = -(edges @ direction)
        blocking = np.flatnonzero(closing > room)
        if not blocking.size:
            break
        edge = blocking[np.argmin(room[blocking] / closing[blocking])]
        share = room[edge] / closing[edge]
        moved += share * direction
        room = np.maximum(room - share * closing, 0)
        room[edge] = np.inf
        row, stored = np.zeros(m), slice(*edges.indptr[edge : edge + 2])
        row[edges.indices[stored]] = edges.data[stored]
        normal = _orthogonal_part(blas.dtrsv(factor, row, trans=1), normals[:met])
        normals[met] = normal / (blas.dnrm2(normal) or 1.0)
        downhill -= (normals[met] @ downhill) * normals[met]
        if blas.dnrm2(downhill) < length / 10:  # cancellation has magnified earlier roundings
            downhill = _orthogonal_part(downhill, normals[: met + 1])
            length = blas.dnrm2(downhill)
        downhill, length = (1 - share) * downhill, (1 - share) * length
    return moved + direction  # type: ignore[no-any-return]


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


def _orthogonal_part(vector: Array, orthonormal: Array) -> Array:
    """The part orthogonal to some rows. A second pass removes what cancellation left."""
    rest = vector - (orthonormal @ vector) @ orthonormal
    if blas.dnrm2(rest) < blas.dnrm2(vector) / 10:
        rest -= (orthonormal @ rest) @ orthonormal
    return rest

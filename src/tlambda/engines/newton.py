"""Newton's method on one smooth piece of the penalty."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from tlambda.arrays import EPS, Array
from tlambda.errors import SolverError
from tlambda.penalties.base import Face


def newton_direction(face: Face, gram: Array, pull: Array, mu: float) -> Array:
    """Descend the quadratic model, and slide along each edge of the face that is met on the way.

    With Hessian RᵀR, and in the coordinates R·u, sliding is an orthogonal projection: an edge
    costs two triangular solves, and no new factor.
    """
    factor, m = _factor(gram if face.hessian is None else gram + mu * face.hessian), pull.size
    downhill = blas.dtrsv(factor, pull - mu * face.gradient, trans=1)
    edges, room = face.edges, face.room.copy()
    moved, normals = np.zeros(m), np.empty((room.size, m))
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
        normal = _outside(blas.dtrsv(factor, row, trans=1), normals[:met])
        normals[met] = normal / (blas.dnrm2(normal) or 1.0)
        downhill = (1 - share) * _outside(downhill, normals[: met + 1])
    return moved + direction  # type: ignore[no-any-return]


def wide_inverse(rows: Array, diagonal: Array, flat: Any) -> Callable[[Array], Array]:
    """v -> (AᵀA + D)⁻¹v by Woodbury's identity, which factors n × n matrices however wide A is.

    `rows` is Aᵀ, and is overwritten. D is diag(`diagonal`), but 0 along the rows of the sparse
    array `flat`, each of which lies where the diagonal is constant.
    """
    images, roots = flat @ rows, np.sqrt(diagonal)
    rows /= roots[:, None]
    outer = rows.T @ rows
    outer.flat[:: len(outer) + 1] += 1.0
    factor = _factor(outer)
    images = blas.dtrsm(1.0, factor, images.T, trans_a=True, overwrite_b=True)
    inner = _factor(images.T @ images) if images.size else None

    def solve(v: Array) -> Array:
        fitted, along = blas.dtrsv(factor, (v / roots) @ rows, trans=1), 0.0
        if inner is not None:
            shares = lapack.dpotrs(inner, flat @ v - fitted @ images)[0]
            fitted, along = fitted + images @ shares, shares @ flat
        solved: Array = (v / roots - rows @ blas.dtrsv(factor, fitted)) / roots + along
        return solved

    return solve


def degrees_of_freedom(gram: Array, hessian: Array) -> float:
    """The trace of the derivative of the fitted values in y: tr((gram + hessian)⁻¹·gram)."""
    inverse = lapack.dtrtri(_factor(gram + hessian), overwrite_c=True)[0]
    return float(np.einsum("ij,ij->", inverse, gram @ inverse))


def _factor(hessian: Array) -> Array:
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


def _outside(vector: Array, orthonormal: Array) -> Array:
    """The part orthogonal to some rows. A second pass removes what cancellation left."""
    for _ in range(2):
        vector = vector - (orthonormal @ vector) @ orthonormal
    return vector

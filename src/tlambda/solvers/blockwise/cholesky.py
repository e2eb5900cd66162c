"""The Cholesky factor of a Hessian that may be singular, in single or double precision."""

import numpy as np
from scipy import linalg

from tlambda.errors import SolverError
from tlambda.util.arrays import Array


def damped_cholesky(hessian: Array) -> Array:
    """The upper triangular R, stored by rows, with RᵀR = hessian + δ·diag(hessian).

    δ is as small as dependent columns allow. The diagonal of `hessian` is overwritten.
    """
    (potrf,), eps = linalg.get_lapack_funcs(["potrf"], [hessian]), np.finfo(hessian.dtype).eps
    diagonal = hessian.diagonal().copy()
    units = np.where(diagonal > 0, diagonal, diagonal.max(initial=0.0) or 1.0)
    for damping in 1e1, 1e2, 1e3, 1e5, 1e8:
        np.fill_diagonal(hessian, diagonal + damping * eps * units)
        lower, failed = potrf(hessian.T, lower=True)
        if not failed and (lower.diagonal() ** 2 > 64 * eps * units).all():
            return lower.T  # type: ignore[no-any-return]
    raise SolverError("the Hessian is not positive semidefinite, so g may not be convex")


def solve_triangular(factor: Array, right: Array, trans: str) -> Array:
    """R⁻¹·right for "N", or R⁻ᵀ·right for "T", in the precision of the factor R."""
    # SciPy's own function takes longer over its checks than over a small solve.
    (trsm,), right = linalg.get_blas_funcs(["trsm"], [factor]), right.astype(factor.dtype, "F")
    if not right.size:
        return right
    return trsm(1.0, factor.T, right, lower=True, trans_a=trans == "N", overwrite_b=True)  # type: ignore[no-any-return]

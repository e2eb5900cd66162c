"""Newton's method on the residual, which factors n × n matrices however large the support.

At the minimum b = scales·soft(Aᵀr, l1). Under squares the scales are 1/l2. Under group norms they
are the multipliers of the dual's constraints ‖soft(Aᵀr, l1)ₖ‖ ≤ radiusₖ, and are found along with r
by sequential quadratic programming. The Hessian I + A·diag(scales)·Aᵀ is formed once.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from tlambda.solvers.quadratic.grouping import Grouping
from tlambda.solvers.quadratic.newton import cholesky, sliding_step
from tlambda.util.arrays import Array, soft_threshold

ITERATIONS = 10

SINGLE_PRECISION = 1e6
"""Up to this trace, rounding the Hessian to float32 does not slow convergence."""


def dual_newton(
    rows: Array, target: Array, grouping: Grouping, coef: Array, mu: float, tolerance: float
) -> Array:
    """b, once its residual is within `tolerance` of r or stops nearing it. `rows` is Aᵀ."""
    l1, l2, radii, _ = grouping.charges(mu)
    scales = (grouping.lengths(coef) / radii)[grouping.labels] if radii.any() else 1 / l2
    factor = cholesky(_hessian(rows, scales * (coef != 0)))
    residual, last = target - coef @ rows, np.inf
    for turn in range(ITERATIONS):
        shrunk = soft_threshold(rows @ residual, l1)
        mismatch = target - residual - (scales * shrunk) @ rows
        if not (size := blas.dnrm2(mismatch)) < last:
            break
        if turn:  # the first mismatch is only that of the start
            coef, last = scales * shrunk, size
            if size <= tolerance:
                break
        whitened = blas.dtrsv(factor, mismatch, trans=1)
        if radii.any():
            scales, whitened = _rescaled(rows, factor, grouping, radii, shrunk, scales, whitened)
        residual = residual + blas.dtrsv(factor, whitened)
    return coef


def _hessian(rows: Array, scales: Array) -> Array:
    used = np.flatnonzero(scales)
    scaled = rows[used]
    scaled *= np.sqrt(scales[used])[:, None]
    if np.vdot(scaled, scaled) < SINGLE_PRECISION:
        scaled = scaled.astype(np.float32)
    hessian: Array = scaled.T @ scaled + np.eye(rows.shape[1])
    return hessian


def _rescaled(
    rows: Array,
    factor: Array,
    grouping: Grouping,
    radii: Array,
    shrunk: Array,
    scales: Array,
    whitened: Array,
) -> tuple[Array, Array]:
    """The scales that meet the linearized constraints, and what they leave of the mismatch."""
    lengths, scales = grouping.lengths(shrunk), scales[grouping.starts[:-1]]
    scales[lengths == 0] = 0.0
    near = np.flatnonzero((scales > 0) | (lengths > radii))
    if near.size:
        rays = sparse.csr_array((shrunk, np.arange(shrunk.size), grouping.starts))[near]
        images = blas.dtrsm(1.0, factor, (rays @ rows).T, trans_a=True, overwrite_b=True)
        slope, old = whitened @ images + (lengths * (lengths - radii))[near], scales[near]
        edges = sparse.eye_array(near.size, format="csr")
        change = sliding_step(images.T @ images, slope, edges, old)
        scales[near] = np.where(old + change > 1e-9 * np.abs(change).max(), old + change, 0.0)
        whitened = whitened - images @ change
    return scales[grouping.labels], whitened

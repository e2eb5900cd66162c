"""Newton's method on the dual, which factors n × n matrices however large the support.

At the minimum b = scales·soft(2Aᵀr, l1). Under squares the scales are 1/l2. Under group norms they
are the multipliers of the dual's constraints ‖soft(2Aᵀr, l1)ₖ‖ ≤ radiusₖ, and are found along with
r by sequential quadratic programming (Nocedal and Wright, "Numerical Optimization", chapter 18).
The Hessian I + 2A·diag(scales)·Aᵀ is formed once. It stops when z − A·b is within `tolerance` of
r, or comes no nearer.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from tlambda.solvers.quadratic.blocks.grouping import Grouping
from tlambda.solvers.quadratic.newton import bounded_step, cholesky
from tlambda.util.arrays import Array, soft_threshold

ITERATIONS = 10

SINGLE_PRECISION = 1e6
"""Up to this trace, rounding the Hessian to float32 does not slow convergence."""


def dual_newton(
    rows: Array, target: Array, grouping: Grouping, coef: Array, lam: float, tolerance: float
) -> Array:
    """b, from a guess at it. `rows` is Aᵀ."""
    l1, l2, radii = lam * grouping.l1, lam * grouping.l2, lam * grouping.radii
    scales = (grouping.lengths(coef) / radii)[grouping.labels] if radii.any() else 1 / l2
    factor = cholesky(_hessian(rows, 2 * scales * (coef != 0)))
    residual, last = target - coef @ rows, np.inf
    for turn in range(ITERATIONS):
        shrunk = soft_threshold(rows @ (2 * residual), l1)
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
        gradient = (lengths * (radii - lengths))[near] / 2 - whitened @ images
        old = scales[near]
        edges = sparse.eye_array(near.size, format="csr")
        change = bounded_step(images.T @ images, gradient, edges, old)
        scales[near] = np.where(old + change > 1e-9 * np.abs(change).max(), old + change, 0.0)
        whitened = whitened - images @ change
    return scales[grouping.labels], whitened

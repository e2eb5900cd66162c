"""Rigorous bounds on how far RSS(b) + λ·g(b) is above its minimum.

Each is the duality gap at a dual point θ built from the residual r:
‖r − θ‖² + λ·g(b) + λ·g*(2Aᵀθ/λ) − 2θ·Ab.
"""

from collections.abc import Iterator

import numpy as np

from tlambda.data.row_space import RowSpace
from tlambda.model import Model
from tlambda.penalties.base import for_each
from tlambda.util.arrays import EPS, Array, soft_threshold, squared_norms


def has_dual_point(model: Model) -> bool:
    return model.null_space is not None and (model.offers("dual_norm") or model.offers("conjugate"))


def duality_gaps(
    model: Model,
    coefs: Array,
    lams: Array,
    ts: Array,
    residuals: Array,
    noise: float = 0.0,
    dual_norms: Array | None = None,
) -> Array:
    """θ is r, less what g's null space can fit, and shrunk until it is dual feasible.

    With `noise`, entries of Aᵀr first give up the error that so inexact an r leaves in them.
    Otherwise rounding in a column of size 1e8 would swamp a λ set by one of size 1e-8.
    """
    free = model.unexplained(residuals)
    unfitted = 0.0 if free is residuals else squared_norms(residuals - free)
    pulls = model.design.matrix.tdot(2 * free)
    if noise:
        pulls = soft_threshold(pulls, 2 * noise * model.design.matrix.norms)
    aligned = np.einsum("ij,ij->i", pulls, coefs)
    if model.offers("dual_norm"):
        sizes = for_each(model.penalty, "dual_norm", pulls)
        if dual_norms is not None and np.isfinite(dual_norms).any():
            norms = model.design.matrix.norms
            error = (
                2 * model.design.rounding(np.abs(coefs) @ norms) * model.penalty.dual_norm(norms)
            )
            sizes = np.where(np.abs(dual_norms - sizes) <= error, dual_norms, sizes)
        shrink = np.where(sizes > lams, lams / sizes, 1.0)
        rest = (1 - shrink) ** 2 * squared_norms(free) + lams * ts - shrink * aligned
    else:
        pulls /= lams[:, None]
        shrink, rest = np.ones(len(lams)), np.zeros(len(lams))
        if model.offers("conjugate_gauge"):
            shrink = 1 / np.maximum(model.penalty.conjugate_gauge(pulls), 1.0)
            pulls, rest = shrink[:, None] * pulls, (1 - shrink) ** 2 * squared_norms(free)
        rest += lams * (ts + for_each(model.penalty, "conjugate", pulls)) - shrink * aligned
    gaps: Array = unfitted + np.where(lams == np.inf, 0.0, rest)
    return gaps


def tighter_gaps(
    model: Model, coef: Array, lam: float, t: float, residual: Array, noise: float
) -> Iterator[tuple[float, float]]:
    """Costlier bounds, each with the rounding it adds, for where the first one is loose."""
    design, penalty = model.design, model.penalty
    if has_dual_point(model):
        point = coef[None], np.array([lam]), np.array([t]), residual[None]
        if penalty.absolute:
            yield float(duality_gaps(model, *point, noise=noise)[0]), 0.0
        elif model.offers("dual_norm"):
            jitter = EPS * coef * (-1) ** np.arange(coef.size)
            blur = penalty.dual_norm(2 * noise * design.matrix.norms)
            yield float(duality_gaps(model, *point)[0]), t * blur + 4 * lam * penalty.value(jitter)
    if model.subject_to is None and (lam == 0 or model.null_space is not None) and lam < np.inf:
        # θ is the least-squares residual, which is dual feasible because g >= 0.
        charge = lam * t if lam else 0.0
        if charge <= 1e-6 * design.tss:
            yield float(squared_norms(residual)) + charge, 0.0
            yield design.removable(coef) + charge, 0.0
    known = model.structure
    if known and known.is_quadratic and not known.is_absolute and design.is_dense and lam < np.inf:
        # The problem is least squares on A stacked over √λ·L, so the gap is known exactly.
        root = np.sqrt(lam) * known.root
        space = RowSpace.of(np.vstack([design.matrix.rows(), root]), design.tolerance)
        yield float(squared_norms(np.concatenate([residual, -root @ coef]) @ space.left)), 0.0

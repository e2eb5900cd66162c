"""Duality gaps in closed form: rigorous bounds on how far L(b) + λ·g(b) is above its minimum.

For any w, the gap is  [L(η) + L*(w) − w·η] + λ·[g(b) + g*(v) − v·b],  with η = Ab, v = −Aᵀw/λ and
* the conjugate. At the solution w = ∇L(η) makes both terms 0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tlambda.model import Model
from tlambda.penalties.base import for_each
from tlambda.penalties.piecewise import Piecewise, Univariate
from tlambda.util.arrays import Array, row_dots, soft_threshold


class Slopes(NamedTuple):
    """A dual point w for each of some solutions, orthogonal to the part of the fit that is free."""

    gradients: Array
    """Aᵀw."""
    loss_gaps: Callable[[Array], Array]
    """The first term of the gap, given the factor by which each w is shrunk."""
    noise: Array
    """The rounding error in the length of each w."""


def has_closed_form(model: Model) -> bool:
    return model.offers("dual_norm") or model.offers("conjugate")


def duality_gaps(
    model: Model,
    coefs: Array,
    lams: Array,
    ts: Array,
    slopes: Slopes,
    allows_noise: bool = False,
    dual_norms: Sequence[float | None] = (),
) -> Array:
    """The gap above for each row, where `ts` holds g(b); inf where g's conjugate is unknown.

    w is first shrunk until it is dual feasible. With `allows_noise`, the entries of Aᵀw give up
    the error that rounding leaves in them. Otherwise that of a column of size 1e8 would swamp a λ
    set by one of size 1e-8.
    """
    design, penalty, v = model.design, model.penalty, -slopes.gradients
    if model.piecewise and (allows_noise or not model.lasso):
        return _separable_gaps(model, model.piecewise, coefs, lams, slopes)
    if not (model.lasso or has_closed_form(model)):
        return np.full(len(coefs), np.inf)
    if allows_noise:
        v = soft_threshold(v, np.outer(slopes.noise, design.matrix.norms))
    v_dot_b, shrink = row_dots(v, coefs), np.ones(len(lams))
    if model.lasso or model.offers("dual_norm"):
        # Where a sign is forbidden, the gradient may point that way by any amount.
        feasible = np.clip(v, *model.lasso[1]) if model.lasso and model.box else v
        sizes = for_each(penalty, "dual_norm", feasible)
        if any(dual_norms):
            # A solver's own dual norm has more digits, but is believed only within rounding error.
            error = 2 * slopes.noise * penalty.dual_norm(design.matrix.norms)
            own = np.array(dual_norms, dtype=float)
            sizes = np.where(np.abs(own - sizes) <= error, own, sizes)
        shrink, conjugates = np.where(sizes > lams, lams / sizes, 1.0), 0 * lams
    else:
        v /= lams[:, None]
        if model.offers("conjugate_gauge"):
            shrink = 1 / np.maximum(penalty.conjugate_gauge(v), 1.0)
            v *= shrink[:, None]
        conjugates = for_each(penalty, "conjugate", v)
    penalty_gaps = np.where(lams == np.inf, 0.0, lams * (ts + conjugates) - shrink * v_dot_b)
    return np.asarray(slopes.loss_gaps(shrink) + penalty_gaps)


def _separable_gaps(
    model: Model, g: Univariate, coefs: Array, lams: Array, slopes: Slopes
) -> Array:
    """The gaps for a separable g. At λ = 0 and λ = inf, λ·g only keeps b within a box."""
    gaps, shrinks = np.full(lams.size, np.inf), np.ones(lams.size)
    cases = [(g, (lams > 0) & (lams < np.inf))]
    for end, box in (0, (g.lower, g.upper)), (np.inf, g.minimizers):
        cases += [(Piecewise.box(*box), lams == end)] if end in lams else []
    for f, rows in cases:
        b, scales = coefs[rows], (lams[rows] if f is g else np.ones(rows.sum()))[:, None]
        v = -slopes.gradients[rows] / scales
        error = np.outer(slopes.noise[rows], model.design.matrix.norms) / scales
        # v gives up its rounding error, and is then shrunk into the domain of the conjugate.
        v = np.clip(np.clip(v, *f.subdifferential(b)), v - error, v + error)
        shrinks[rows] = np.min(np.clip(v, *f.slope_range) / v, axis=1, where=v != 0, initial=1.0)
        v = np.clip(shrinks[rows, None] * v, *f.slope_range)
        gaps[rows] = scales[:, 0] * (f.value(b) + f.conjugate(v) - np.sum(v * b, axis=1))
    return np.asarray(gaps + slopes.loss_gaps(shrinks))

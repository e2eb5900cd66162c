"""Closed forms for a separable g within bounds, where `model.piecewise` is known.

The KKT conditions are then one interval for each coefficient: −∇L(b)ⱼ ∈ λ·∂fⱼ(bⱼ).
"""

from collections.abc import Sequence

import numpy as np

from tlambda.model import Model
from tlambda.penalties.piecewise import Piecewise, Univariate
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array


def null_fit(model: Model, g: Univariate) -> Solution:
    """The least loss among the minimizers of g."""
    lowest, highest = g.minimizers
    if (lowest == highest).all():
        return Solution(lowest, np.inf, 0, solver="closed form")
    from tlambda.solvers.quadratic.separable import least_squares_within  # loads Numba

    return least_squares_within(model, lowest, highest)._replace(lam=np.inf)


@np.errstate(all="ignore")
def multipliers(model: Model, g: Univariate, coef: Array) -> tuple[float, float]:
    """The least and the greatest λ at which coef is a solution, given that it is one at some λ.

    The least is inf for a minimizer of g that no λ reaches.
    """
    design, (left, right) = model.design, g.subdifferential(coef)
    v, norms = -_gradients(model, coef), design.matrix.norms
    v[np.abs(v) <= 4 * design.rounding(coef) * norms] = 0.0
    lowest = np.max(np.abs(v / np.where(v > 0, right, left)), where=v != 0, initial=0.0)
    nearest = np.clip(0.0, left, right)
    return float(lowest), float(np.min(v / nearest, where=nearest != 0, initial=np.inf))


def with_lowest_lam(model: Model, g: Univariate, fit: Solution) -> Solution:
    """A free coefficient on a slope fixes λ. Without one, the fit holds for an interval of λ."""
    if g.face(fit.coef, among=model.design.matrix.norms > 0).slopes.any():
        return fit._replace(highest_lam=fit.lam)
    lowest, highest = multipliers(model, g, fit.coef)
    return fit._replace(lam=min(lowest, fit.lam), highest_lam=max(highest, fit.lam))


def duality_gaps(
    model: Model, g: Univariate, coefs: Array, lams: Array, fitted: Array, w: Array, noise: Array
) -> Array:
    """As in `bounds`. At λ = 0 and λ = inf, λ·g only keeps b within a box."""
    gaps = np.full(lams.size, np.inf)
    cases = [(g, (lams > 0) & (lams < np.inf))]
    for end, box in (0, (g.lower, g.upper)), (np.inf, g.minimizers):
        cases += [(Piecewise.box(*box), lams == end)] if end in lams else []
    for f, rows in cases:
        b, scales = coefs[rows], (lams[rows] if f is g else np.ones(rows.sum()))[:, None]
        v = model.design.matrix.tdot(-w[rows]) / scales
        error = np.outer(noise[rows], model.design.matrix.norms) / scales
        # v gives up its rounding error, and is then shrunk into the domain of the conjugate.
        v = np.clip(np.clip(v, *f.subdifferential(b)), v - error, v + error)
        shrink = np.min(np.clip(v, *f.slope_range) / v, axis=1, where=v != 0, initial=1.0)[:, None]
        v = np.clip(shrink * v, *f.slope_range)
        of_g = scales[:, 0] * (f.value(b) + f.conjugate(v) - np.sum(v * b, axis=1))
        gaps[rows] = of_g + model.loss.fenchel_gap(
            fitted[rows], model.design.target, shrink * w[rows]
        )
    return gaps


@np.errstate(invalid="ignore")
def with_duals(model: Model, solutions: Sequence[Solution]) -> Sequence[Solution]:
    """With the least multipliers of the bounds that balance the gradient, where there are none."""
    if model.box is None or model.bounds is None or (g := model.penalty.piecewise) is None:
        return solutions
    coefs = np.array([s.coef for s in solutions])
    lams = [s.lam if s.lam < np.inf or s.lam_max is None else s.lam_max for s in solutions]
    is_upper, columns = np.nonzero(np.isfinite(model.bounds))
    bounds = model.bounds[is_upper, columns]
    outward = np.choose(is_upper, g[columns].subdifferential(bounds))
    excess = _gradients(model, coefs)[:, columns] + np.where(outward, np.outer(lams, outward), 0.0)
    excess *= (1 - 2 * is_upper) * model.design.transform.units[columns]
    duals = model.box.duals(np.where((coefs[:, columns] == bounds) & (excess > 0), excess, 0.0))
    return [s._replace(duals=s.duals or own) for s, own in zip(solutions, duals, strict=True)]


def _gradients(model: Model, coefs: Array) -> Array:
    design = model.design
    return design.matrix.tdot(model.loss.gradient(design.matrix.dot(coefs), design.target))

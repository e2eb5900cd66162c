"""The derivatives of a fit in its level, and its leverages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tlambda.duality.solver import Request
from tlambda.errors import InputError, require_instance
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.studies.refit import require_same_data
from tlambda.studies.tangent import Tangent, tangents
from tlambda.util.arrays import Array, reciprocal
from tlambda.util.tolerances import LAM_ACCURACY

BEND = 1e-3
"""At a knot, the derivative of the coefficients changes by more than this share of itself."""


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayed):
    """The derivatives of a fit in the level of its form: t, λ or the bound on the loss.

    For a list of penalties each derivative has a leading axis, so `lam[j, k]` is that of λₖ in
    level j.

    Attributes:
        coef: the derivative of `fit.coef`, in the data's units. So are `intercept`, `t`, `lam`
            and `loss` those of the fit's attributes.
        leverage: −∂(b₀ + xᵢ·b)/∂offsetᵢ for each row, with the level held fixed; summed over
            responses. It is None for streamed data, or where it would take too much memory.
        df: the sum of the leverages, less the intercepts, and at least 0.
        at_knot: whether the path bends or jumps within a relative 1e-6 of the level. The figures
            are then those of the more regularized side; at `t_min`, of the only side.
    """

    coef: Array
    intercept: Any
    t: Any
    lam: Any
    loss: Any
    leverage: Array | None
    df: float | None
    at_knot: bool
    fit: Fit

    def summary(self) -> Summary:
        setting = self.fit.setting
        facts = [(name, getattr(self, name)) for name in ("loss", "df", "at_knot")]
        facts += [*setting.named("t", self.t), *setting.named("lam", self.lam)]
        columns = self.coef.reshape(-1, self.fit.coef.size)
        rows = zip(setting.by_response(*self.fit.feature_names), *columns, strict=True)
        title = f"{setting.title}, derivatives of the {self.fit.form} form"
        return Summary(title, facts, ["feature", *(setting.several or ["coef"])], list(rows))


def sensitivity(problem: Problem, fit: Fit) -> Sensitivity:
    """Return the exact derivatives of a fit in its own level, with its leverages and df.

    They are d/dt for a constrained fit, d/dλ for a penalized one, and in the bound on the loss for
    the residual form. A budget whose λ is 0 counts as slack.
    """
    require_instance(problem, Problem, "problem")
    require_same_data(problem, fit, Fit)
    if fit.setting.penalty != problem._setting.penalty:
        raise InputError(
            f"this fit has penalty {fit.setting.penalty}, and the problem has "
            f"{problem._setting.penalty}; pass the problem that it came from"
        )
    sides = problem._solve(fit.form, levels := _beside(problem, fit), Request())
    more, less = map(_figures, tangents(problem, sides))
    is_lowest = fit.form == "constrained" and bool(np.any(fit.t <= problem.t_min))
    at_knot = is_lowest or _bends(problem, levels, sides.coefs, more[0], less[0])
    # Away from a knot, the mean of the two sides is right to second order.
    *rest, leverage = more if at_knot else map(_mean, more, less)
    derivatives = rest if fit.setting.several else [each.reshape(each.shape[1:]) for each in rest]
    coef, intercept, t, lam, loss = (each[()] + 0.0 for each in derivatives)
    df = None
    if leverage is not None:
        sample = problem._model.sample
        df = float(leverage.sum()) - sample.intercepts(fit.setting.transform.intercept)
        df = max(float(round(df)) if abs(df - round(df)) < LAM_ACCURACY else df, 0.0)
        leverage = np.bincount(sample.rows, leverage, sample.length)
    if not fit.setting.several:
        t, lam = t[0], lam[0]
    return Sensitivity(coef, intercept, t, lam, loss, leverage, df, at_knot, fit)


def _bends(problem: Problem, levels: Array, coefs: Array, *slopes: Array) -> bool:
    """Whether the tangents at two levels differ, or miss a jump between the two fits."""
    design, step = problem.design, np.subtract(*np.nan_to_num(levels, posinf=0)).reshape(-1)
    one, other = (np.tensordot(step, slope, 1) for slope in slopes)
    changes = np.array([one, one - other, one - (coefs[0] - coefs[1]), coefs[0]]).reshape(4, -1)
    move, bend, jump, size = np.abs(changes) @ (design.matrix.norms * design.transform.units)
    noise = LAM_ACCURACY**2 * (size + np.sqrt(design.tss))
    return bool(bend > BEND * move + noise or jump > BEND * size + noise)


def _mean(one: Any, other: Any) -> Any:
    return None if one is None or other is None else (one + other) / 2


def _beside(problem: Problem, fit: Fit) -> Array:
    """A level on the more regularized side of the fit's, and one on the less."""
    if fit.form == "penalized":
        return np.array([fit.lam * (1 + LAM_ACCURACY), fit.lam * (1 - LAM_ACCURACY)])
    if np.any(fit.lam == np.inf):
        raise InputError("at this level lam is inf, so the fit has no derivative; raise the level")
    steps = np.array([-LAM_ACCURACY, LAM_ACCURACY])
    if fit.form == "residual":
        return np.asarray(fit.loss - steps * (fit.loss - problem.design.least_loss))
    # t_min has only one side. Its unit is the budget that would remove the loss at this rate.
    spent, unit = fit.t - problem.t_min, problem.design.loss_size * reciprocal(np.asarray(fit.lam))
    ahead = np.multiply.outer([1e-9, 2e-9], unit)
    levels = fit.t + np.where(spent > 0, np.multiply.outer(steps, spent), ahead)
    return np.where(fit.lam > 0, levels, np.inf)


def _figures(tangent: Tangent) -> list[Any]:
    """The derivatives of coef, intercept, t, λ and L in each level; and the leverages."""
    chain, lams = tangent.lam_by_level, np.where(tangent.lams < np.inf, tangent.lams, 0)
    by_lam = *tangent.coefficients(), -tangent.rates, np.eye(lams.size), tangent.rates @ lams
    return [*(np.tensordot(chain, each, 1) for each in by_lam), tangent.leverages()]

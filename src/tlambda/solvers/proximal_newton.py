"""Any smooth loss, by a sequence of weighted least-squares problems.

Problem: the penalized or the constrained form, for L = Σ wᵢ·ℓ(ηᵢ) with a continuous gradient.
Method: proximal Newton (Lee, Sun and Saunders, 2014). Each step solves the same form for the
    quadratic model of L, and a line search follows. Rows of little curvature are damped, as by
    Levenberg and Marquardt, since Huber's outliers have none. One pass over the rows both judges a
    step and, for data that is not in memory, forms the next model.
Stopping rule: at the model's solution, the model's gradient is that of L to rounding error. Its
    zeros, λ, multipliers and df are then those of L.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tlambda.conic.separation import ROWS
from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.data.factor import Factor, merge
from tlambda.data.sample import Sample
from tlambda.data.weighted import Expansion, factor_of, least_squares_design
from tlambda.duality.ends import Ends
from tlambda.duality.solve import multipliers, solve_at
from tlambda.errors import SolverError
from tlambda.losses.base import CoupledLoss
from tlambda.model import Model
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.base import Planned
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import NEARLY_EXACT, RIGOROUS_TOL, ROUNDING

MAX_STEPS = 400
"""On separated classes a step adds about 1 to the margin, whose exponential must stay in range."""

USUAL_STEPS = 15
"""Newton's method seldom takes more steps to a minimum that exists."""

LEAST_DAMPING = 1e-6
"""With less, the working response of an outlier would swamp the digits of the others."""

LEAST_CURVATURE = 1e-150

SETTLED = 1e-5
"""The last step moves no row's η by more than this share, and leaves an error of its square."""

LENGTHS: Array = np.geomspace(1, 1 / 32, 6)
"""The step lengths that one pass tries."""


class Predictor(NamedTuple):
    coef: Array
    shift: Any
    damping: float = LEAST_DAMPING

    def expand(self, rows: Sample) -> Expansion:
        """The quadratic model of L around this predictor."""
        loss, eta = rows.smooth, rows.eta(self.coef, self.shift)
        gradient = loss.gradient(eta, rows.y)
        floor = self.damping * np.abs(gradient) / loss.step_scale(eta, rows.y)
        curvature = np.maximum(loss.hessian(eta, rows.y) + LEAST_CURVATURE, floor)
        return Expansion(eta, gradient, curvature, self.coef)

    def least_curvature(self, rows: Sample) -> float:
        eta, _, curvature, _ = self.expand(rows)
        return rows.smooth.least_curvature(eta, curvature)

    def towards(self, fit: "Predictor", length: float) -> "Predictor":
        damping = np.clip(self.damping * (0.01 if length == 1 else 4 / length), LEAST_DAMPING, 1)
        coef = self.coef + length * (fit.coef - self.coef)
        return Predictor(coef, self.shift + length * (fit.shift - self.shift), float(damping))


class ProximalNewton(Planned):
    """Each step runs the plan for least squares, so a fit names the solver of its last step."""

    name, is_exact, is_complete = "proximal newton", True, True
    _last: Solution | None = None

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """With several columns of η or coupled rows, a quadratic model is dense."""
        sample = model.sample
        if isinstance(sample.loss, CoupledLoss) and sample.is_sparse:
            return model.design.row_space is not None
        return not (sample.K > 1 and sample.is_sparse and model.design.p > SPARSE_FACTOR_LIMIT)

    def start_from(self, solution: Solution) -> None:
        self._last = solution if np.isfinite(solution.coef).all() else None

    def penalized(self, lam: float) -> Solution:
        return self._solve("penalized", lam)[0]

    def constrained(self, t: float) -> Solution:
        return self._solve("constrained", t)[0]

    def null_fit(self) -> Solution:
        return self.penalized(np.inf)

    def has_minimum(self) -> bool | None:
        """True if one is soon found, which on tall data is far quicker than a test for separation.

        Rows whose curvature has all but vanished could hide a separation, so they prove nothing.
        """
        if self.model.design.n > max(ROWS, 2 * self.model.design.p):
            with suppress(SolverError):
                fit = self._solve("penalized", 0.0, USUAL_STEPS)[0]
                least = Predictor(fit.coef, fit.shift).least_curvature
                if self.model.sample.scan(least, min) > 1e-10:
                    return True
        return None

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        if self._is_flat_at_least:
            return None
        return None if self._may_be_flat(fit := self.penalized(0.0)) else fit

    def with_lowest_lam(self, fit: Solution, t: float) -> Solution:
        self.start_from(fit)
        return self.constrained(t) if self.model.may_have_kinks else fit

    def highest_multiplier(self, fit: Solution, t: float) -> float:
        self.start_from(fit)
        _, quadratic, own = self._solve("constrained", t)
        return multipliers(quadratic, t, own)[1]

    def budgets(self, fit: Solution) -> tuple[float, float] | None:
        return None if self._may_be_flat(fit) or fit.t is None else (fit.t, fit.t)

    def with_dual_point(self, lam: float, start: Solution) -> Solution:
        self.start_from(start)
        return self.penalized(lam)

    def _solve(
        self, form: Form, level: float, steps: int = MAX_STEPS
    ) -> tuple[Solution, Ends, Solution]:
        """The solution; and the last quadratic model, with its own solution."""
        model, sample, last_error, factor = self.model, self.model.sample, np.inf, None
        start = (near := self._last) or Solution(np.zeros(model.design.p), 0.0)
        here, request = Predictor(start.coef, start.shift), self.request.for_a_step()
        for _ in range(steps):
            design, shift_of = least_squares_design(model.design, here.expand, factor)
            request = replace(request, near=near and Solution(near.coef, near.lam))
            point = solve_at(quadratic := self.ends.on(design), form, level, request)
            near = point.solution
            fit = Predictor(near.coef, shift_of(near.coef))
            if near.lam == 0 and self._is_flat_at_least:
                raise SolverError(
                    f"{sample.loss} is flat at its minimum, where Newton's steps drift"
                )
            ahead = here.towards(fit, 1.0) if model.design.source else None
            sums, factor = sample.scan(partial(_survey, here, fit, ahead), _merged)
            loss, miss, size, unsettled, decrement, *slopes = sums
            error = np.sqrt(miss / (size or 1.0))
            if not unsettled and (error <= 4 * ROUNDING or last_error / 2 < error < NEARLY_EXACT):
                # The loss's own Fenchel gap at the model's gradient is about half of `miss`.
                self._last = _inherited(point, float(loss - miss / 2))._replace(shift=fit.shift)
                return self._last, quadratic, point.solution
            length = (
                1.0 if error < NEARLY_EXACT else _step_length(sample, here, fit, decrement, slopes)
            )
            here, last_error, factor = (
                here.towards(fit, length),
                error,
                factor if length == 1 else None,
            )
        raise SolverError(
            f"Newton's method on {sample.loss} did not converge in {steps} steps, as happens when "
            "the loss has no minimum, or λ is too small for double precision"
        )

    @cached_property
    def _is_flat_at_least(self) -> bool:
        """Whether the data is wide, so that it can reach the side on which a row's loss is flat."""
        sample, design = self.model.sample, self.model.design
        if sample.loss.is_strictly_convex or design.n > design.p or design.source:
            return False
        return not np.all(sample.smooth.slopes(0 * sample.base, sample.y))

    def _may_be_flat(self, fit: Solution) -> bool:
        """Whether η could move without moving any row in which the loss has curvature."""
        sample, design = self.model.sample, self.model.design
        if sample.loss.is_strictly_convex:
            return False
        curved = partial(_curved_rows, Predictor(fit.coef, fit.shift))
        count = sample.scan(lambda rows: np.atleast_1d(curved(rows).curvature.sum(axis=0)))
        if (count == design.transform.n).all():
            return False
        if not count.all() or design.row_space is None:
            return True
        space = least_squares_design(design, curved)[0].row_space
        return space is None or space.rank < design.row_space.rank


def _inherited(point: Certified, loss: float) -> Solution:
    """The solution of a quadratic model as one of L, whose dual point gives L this lower bound.

    The model's gap is rigorous for L too where it needed no shrinking of the gradient. The model's
    face is not kept, since it holds a copy of X.
    """
    fit = point.solution
    is_rigorous = fit.dual is not None or fit.lam == 0 or fit.lam_max is not None
    is_closed_form = fit.dual is None and 0 < fit.lam < np.inf
    df = fit.face.df if fit.df is None and fit.face and not is_closed_form else fit.df
    return point.under_another_loss(loss, 1.0, is_rigorous)._replace(df=df)


def _curved_rows(fit: Predictor, rows: Sample) -> Expansion:
    """An expansion with curvature 1 where the loss has some, even after a nudge, and else 0."""
    loss, eta = rows.smooth, rows.eta(fit.coef, fit.shift)
    nudge = RIGOROUS_TOL * loss.step_scale(eta, rows.y)
    least = np.minimum(*(loss.hessian(eta + sign * nudge, rows.y) for sign in (1, -1)))
    return Expansion(rows.base, 0 * eta, np.sign(least), 0 * fit.coef)


@np.errstate(all="ignore")  # a step that overflows is too long, and is cut
def _survey(
    here: Predictor, fit: Predictor, ahead: Predictor | None, rows: Sample
) -> tuple[Array, Factor | None]:
    """Row sums for the stopping test and line search; and the quadratic's factor at `ahead`."""
    loss, y, (eta, gradient, curvature, _) = rows.smooth, rows.y, here.expand(rows)
    new, diagonal = rows.eta(fit.coef, fit.shift), loss.diagonal(curvature)
    moved = loss.relative(curvature, new - eta)
    bent = loss.hessian_times(eta, curvature, moved)
    miss = loss.gradient(new, y) - (gradient + bent)
    # A row of vanishing curvature is lost in `miss`, yet may be all that fixes a coefficient.
    unsettled = ~(np.abs(moved) <= SETTLED * (loss.step_scale(eta, y) + np.abs(eta)))
    if here.damping > LEAST_DAMPING:
        unsettled |= curvature > loss.hessian(eta, y) + LEAST_CURVATURE
    size = gradient**2 / diagonal + diagonal * eta**2
    terms = loss.terms(new, y), miss**2 / diagonal, size, unsettled, bent * moved
    sums = np.append([rows.total(each) for each in terms], _slopes(here, fit, LENGTHS, rows))
    return sums, ahead and factor_of(ahead.expand, rows)


def _merged(first: tuple[Array, Any], second: tuple[Array, Any]) -> tuple[Array, Any]:
    with np.errstate(all="ignore"):
        return first[0] + second[0], first[1] and merge([first[1], second[1]])


@np.errstate(all="ignore")
def _slopes(here: Predictor, fit: Predictor, lengths: Array, rows: Sample) -> Array:
    """The slopes of L at these lengths along the step, less the model's slope at its end."""
    loss, (eta, gradient, curvature, _) = rows.smooth, here.expand(rows)
    moved = loss.relative(curvature, rows.eta(fit.coef, fit.shift) - eta)
    at_end = gradient + loss.hessian_times(eta, curvature, moved)
    slopes = (loss.gradient(eta + length * moved, rows.y) - at_end for length in lengths)
    return np.array([rows.total(slope * moved) for slope in slopes])


def _step_length(
    sample: Sample, here: Predictor, fit: Predictor, decrement: float, slopes: Any
) -> float:
    """The first of 1, ½, ¼, … that lowers the objective by a fair share of the model's promise.

    The model's optimality bounds the change in λ·g by its gradient, and two slopes of the convex L
    bound the change in L. So g is never evaluated, and no values of L are subtracted.
    """
    lengths = LENGTHS
    while lengths[-1] > ROUNDING:
        if (is_enough := np.add(slopes[:-1], slopes[1:]) <= -0.1 * decrement).any():
            return float(lengths[np.argmax(is_enough)])
        lengths = lengths * LENGTHS[-1]
        slopes = sample.scan(partial(_slopes, here, fit, lengths))
    return ROUNDING

"""The cvxpy route, for every penalty and any side constraints."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from tlambda.errors import InfeasibleError
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.base import GeneralEngine, unbounded_error
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.evaluate import DUST, Evaluator
from tlambda.solvers.conic.scaled_forms import ScaledForms
from tlambda.solvers.conic.scaling import Zoom
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

ZOOM_ROUNDS = 5


class Conic(GeneralEngine):
    """Solves, and solves again in better units if the answer is not of the size expected."""

    noise = 1e-13

    def __init__(
        self,
        model: Model,
        solver: str = "clarabel",
        encoding: str | None = None,
        whiten: bool = False,
        eps: float = backend.TIGHTEST,
        follow: bool = False,
    ) -> None:
        super().__init__(model, eps, points=1)
        self.name, self.encoding, self.whiten, self.follow = solver, encoding, whiten, follow
        self._forms: ScaledForms | None = None

    @exclusive
    def require_support(self, form: Form) -> None:
        """Refuse a solver or an encoding that cannot take the form, whatever the level."""
        level = self.design.offset + 1 + self.design.tss if form == "residual" else 1.0
        self._current().require_support(form, level, self.encoding)

    def penalized(self, lam: float) -> Solution:
        return self._zoomed(lambda forms: forms.penalized(lam))

    def constrained(self, t: float) -> Solution:
        return self._zoomed(lambda forms: forms.constrained(t, self.encoding))

    def residual(self, rss: float) -> Solution:
        return self._zoomed(lambda forms: forms.residual(rss))

    def least_squares(self) -> Solution:
        """First the least RSS, then the least g with the same fitted values."""
        evaluator, coef = Evaluator(self.model), self.design.ordinary_solution
        if evaluator.allows(coef):
            return self.least_penalty_like(Solution(coef, 0.0, duals=evaluator.slack_duals()))
        fit = self.least_rss()
        # A solver stops just inside a barrier's wall, where g is finite only by that accident.
        sizes = Zoom.around(self.model, fit.coef).sizes(self.design)
        on_wall = np.where(np.abs(fit.coef) > DUST * sizes, fit.coef, 0.0)
        if evaluator.value(on_wall) == np.inf:
            return fit._replace(coef=on_wall)
        return self.least_penalty_like(fit)

    def least_rss(self) -> Solution:
        return self._zoomed(ScaledForms.least_rss)

    def least_penalty_like(self, fit: Solution) -> Solution:
        if self.design.has_full_rank:
            return fit
        try:
            best = self._zoomed(lambda forms: forms.least_penalty(fit.coef))
        except NoAnswerError:  # the constraints left no interior; a vanishing λ needs none
            rss_size, g_size = self.scales_at(fit.coef)
            best = self.penalized(1e-9 * rss_size / g_size)
        return best._replace(lam=0.0, duals=fit.duals)

    @exclusive
    def least_penalty(self) -> list[Array]:
        """g knows nothing of the data's units, so try both theirs and its own."""
        candidates, statuses = [], set()
        for zoom in (Zoom.of_units(self.model), Zoom.of_data(self.model)):
            self._forms = self._build(zoom)
            try:
                candidates.append(self._zoomed(ScaledForms.least_penalty, rounds=2).coef)
            except NoAnswerError as error:
                statuses.add(error.status.removesuffix("_inaccurate"))
        self._forms = None
        if not candidates and "unbounded" in statuses:
            raise unbounded_error(self.model)
        if not candidates and "infeasible" in statuses:
            raise InfeasibleError(
                "the constraints are infeasible: those in subject_to contradict each other or the "
                "penalty's domain, so no coefficients satisfy them all"
            )
        return candidates

    @exclusive
    def scales_at(self, coef: Array) -> tuple[float, float]:
        forms = self._build(Zoom.around(self.model, coef))
        return forms.rss_size, forms.g_size

    def _build(self, zoom: Zoom) -> ScaledForms:
        return ScaledForms(self.model, zoom, self.name, self.tol, self.whiten, self.follow)

    def _current(self) -> ScaledForms:
        self._forms = self._forms or self._build(Zoom.of_data(self.model))
        return self._forms

    @exclusive
    def _zoomed(
        self, solve: Callable[[ScaledForms], Solution], rounds: int = ZOOM_ROUNDS
    ) -> Solution:
        solution = self._first_answer(solve)
        forms, stats = self._current(), solution.stats
        for _ in range(rounds):
            wanted = Zoom.around(self.model, solution.coef, forms.zoom)
            if forms.zoom.serves(wanted):
                self._forms = forms  # kept for the next level, unless it only ever found dust
                break
            try:
                forms = self._build(wanted)
                solution = solve(forms)
            except NoAnswerError:
                break
            assert isinstance(solution.stats, SolverStats)
            stats = solution.stats.after(stats)
        return solution._replace(coef=self._tidied(solution.coef), stats=stats)

    def _first_answer(self, solve: Callable[[ScaledForms], Solution]) -> Solution:
        try:
            return solve(self._current())
        except NoAnswerError as error:
            for zoom in self._other_zooms():
                if not self._current().zoom.serves(zoom):
                    self._forms = self._build(zoom)
                    with suppress(NoAnswerError):
                        return solve(self._forms)
            raise error

    def _other_zooms(self) -> Iterator[Zoom]:
        yield Zoom.of_data(self.model)
        yield Zoom.of_units(self.model)
        # On collinear data, a large budget reaches far past what any one feature needs.
        yield Zoom.around(self.model, self.design.ordinary_solution)

    def _tidied(self, coef: Array) -> Array:
        """A constant column's coefficient is 0 wherever the penalty leaves that optimal."""
        dead = self.design.matrix.norms == 0
        if not coef[dead].any():
            return coef
        evaluator, zeroed = Evaluator(self.model), np.where(dead, 0.0, coef)
        before = evaluator.value(coef)
        no_worse = evaluator.value(zeroed) <= before + 1e-11 * abs(before)
        feasible = evaluator.violation(zeroed) <= max(evaluator.violation(coef), 1e-11)
        return zeroed if no_worse and feasible else coef

"""`BatchNewton` as a solver of the plan."""

from collections.abc import Sequence

from tlambda.duality.solver import Request, Solver
from tlambda.errors import SolverError
from tlambda.losses.base import CoupledLoss
from tlambda.model import Model
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Planned
from tlambda.solvers.batch_newton.engine import BatchNewton
from tlambda.solvers.batch_newton.objective import Objective
from tlambda.solvers.batch_newton.steps import WIDE
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, RIGOROUS_TOL

SMALL = 50_000
"""Up to this many entries in a quadratic model, one level is not worth a working set."""


class Batches(Planned):
    name, may_stop_short = "batch newton", True

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Side constraints must be bounds that allow 0, on a separable g."""
        known, bounds = model.penalty.structure, model.bounds
        if known is None or not known.is_blockwise or bounds is None or model.design.source:
            return False
        is_wide = model.design.is_dense and model.design.p > WIDE * model.design.n
        if isinstance(model.loss, CoupledLoss) and model.is_quadratic and is_wide:
            return False  # with every column in use, its steps would know only the diagonal
        if model.subject_to is None:
            return model.trusted
        is_separable = model.piecewise and not model.loss.is_shift_invariant
        return bool(is_separable and (bounds[0] <= 0).all() and (bounds[1] >= 0).all())

    @classmethod
    def pays(cls, model: Model, form: Form | None, request: Request, points: int) -> bool:
        """For a path; or for one large fit, unless one response has a warm start."""
        K = model.sample.K
        is_large = model.design.matrix.stored * K > SMALL and (K > 1 or request.near is None)
        return form != "residual" and (points > 1 or is_large)

    @cached_property
    def _engine(self) -> BatchNewton:
        return BatchNewton(Objective(self.model), self.request.tol or RIGOROUS_TOL)

    def null_fit(self) -> Solution:
        for fit in self._engine.null_fit():
            return fit
        raise SolverError("Newton's method stalled on the unpenalized coefficients")

    def penalized(self, lam: float) -> Solution:
        for fit in self.penalized_path([lam]):
            return fit
        raise SolverError("stopped short of it")

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        lowest = self.ends.lowest
        above = [lowest._replace(lam=lam) for lam in lams if lam >= lowest.lam * (1 - KKT_TOL)]
        return above + self._path(lams[len(above) :], are_budgets=False)

    def constrained_path(self, ts: Sequence[float]) -> list[Solution]:
        fits = self._path(ts, are_budgets=True)
        if self.model.subject_to is None:  # only bounds give its penalties a kink
            return fits
        return [
            self.ends.ask(Solver.with_lowest_lam, *pair) for pair in zip(fits, ts, strict=False)
        ]

    def _path(self, levels: Sequence[float], are_budgets: bool) -> list[Solution]:
        has_path = levels and self.ends.lam_max
        return self._engine.path(levels, self.ends.lowest, are_budgets) if has_path else []

"""Each form under any loss, handed to one of cvxpy's solvers and judged by the exact solution."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tlambda.duality.root import RootFinder
from tlambda.duality.solve import solve
from tlambda.errors import SolverError
from tlambda.results.solution import Attempt, Certified, Form, Solution
from tlambda.solvers.cvxpy_route import CvxpyRoute, needed_columns
from tlambda.solvers.joint import Joint
from tlambda.solvers.plan import Request
from tlambda.util.tolerances import ESTIMATED_TOL, RIGOROUS_TOL

if TYPE_CHECKING:
    from tlambda.duality.general.base import LossMap


class ByCvxpy:
    noise = CvxpyRoute.noise

    def __init__(self, ends: "LossMap", name: str, request: Request, encoding: str | None) -> None:
        self.ends, self.joint = ends, Joint(ends.model)
        self.name, self.request, self.encoding = name, request, encoding
        if request.near:  # as for squared loss, the answer is still judged on the whole problem
            self.joint.columns, self.noise = needed_columns(request.near), RIGOROUS_TOL

    def __call__(self, form: Form, level: float, start: Certified | None) -> Certified:
        """The solver's own answer; or, polished, the exact one with the solver's figures."""
        (exact,) = solve(self.ends, form, np.array([level]), Request())
        fit = exact.solution._replace(attempts=())
        is_lowest = level == np.inf if form == "penalized" else fit.lam_max is not None
        if not (is_lowest or (form == "residual" and fit.lam == 0)):
            own = self._own(form, level, exact)
            if not self.request.polish:
                return self._judged(own, form, level, exact)
            fit = fit._replace(stats=own.stats, attempts=(Attempt(self.name, "gave the start"),))
        return exact._replace(solution=fit)

    def penalized(self, lam: float) -> Solution:
        return self._solve("penalized", lam)

    def _solve(self, form: Form, level: float) -> Solution:
        return self.joint.by_cvxpy(form, level, self.name, self.encoding, self.request.accuracy)

    def _own(self, form: Form, level: float, exact: Certified) -> Solution:
        guess, span = exact.solution.lam, exact.t - self.ends.floor.t_min
        if form == "constrained" and guess == 0:
            # Any slack budget is the same problem, and a vast one would only strain the solver.
            return self._solve(form, min(level, exact.t + (span or 1.0)))._replace(lam=0.0)
        if form != "constrained" or not self.request.by_root:
            return self._solve(form, level)
        finder = RootFinder(self, lambda fit: self.ends.g(fit.coef))
        if (found := finder.root(level, guess, True, lambda lam: lam < 1e-6 * guess)) is None:
            raise SolverError("no λ meets the budget")
        return found

    def _judged(self, fit: Solution, form: Form, level: float, best: Certified) -> Certified:
        """At its own λ. One within a solver's error of the exact λ may be all but tied with it."""
        if abs(fit.lam - best.solution.lam) > ESTIMATED_TOL / 10 * fit.lam:
            (best,) = solve(
                self.ends, "penalized", np.array([fit.lam]), Request(near=best.solution)
            )
        lam, proof = best.solution.lam, best.certificate
        bound = best.loss + (lam * best.t if lam else 0.0) - proof.gap * self.ends.unit(best)
        point = self.ends.certified(fit._replace(lam=lam), bound, form, level)
        certificate = replace(point.certificate, rigorous=proof.rigorous, tol=ESTIMATED_TOL)
        return point._replace(solution=fit, certificate=certificate)

"""One row of a comparison: a form, an encoding and a solver, timed and measured."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tlambda.duality.solve import Request
from tlambda.errors import InputError, SolverError, TlambdaError, UsersCodeError
from tlambda.penalties import Lasso
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.solution import Form
from tlambda.solvers.conic.backend import TIGHTEST
from tlambda.util.arrays import Array

COLUMNS = {
    **dict.fromkeys(["form", "encoding", "solver", "status"], "str"),
    **dict.fromkeys(["compile_seconds", "solve_seconds", "total_seconds"], "float64"),
    **dict.fromkeys(["iterations", "variables", "constraints", "nonzeros"], "float64"),
    **dict.fromkeys(["stopping_tol", "gap", "budget_violation", "lam", "lam_error"], "float64"),
    **dict.fromkeys(["distance", "coef_distance"], "float64"),
    "reason": "str",
}


@dataclass(frozen=True)
class Target:
    """The certified answer, and the level at which each form has it."""

    best: Fit
    levels: dict[Form, float]
    multipliers: tuple[float, float]
    is_lowest: bool

    @classmethod
    def of(cls, problem: Problem, form: Form, level: float) -> "Target":
        best = problem._solve(form, np.array([level]), Request())[0]
        levels: dict[Form, float]
        levels = {"constrained": best.t, "penalized": best.lam, "residual": best.rss, form: level}
        if form == "penalized" and (best.t < problem.t_min or level >= problem.lam_max):
            levels["constrained"] = problem.t_min  # rather than a solver's dust about it
        t = levels["constrained"]
        low = high = best.lam
        with suppress(SolverError):  # then errors in λ are measured from the best answer's alone
            low, high = problem.multipliers(t)
        multipliers = min(low, best.lam), max(high, best.lam)
        return cls(best, levels, multipliers, problem._ends.is_lowest(t))

    def needs_no_solver(self, form: Form) -> bool:
        """Whether the form is at an end of the path, where the answer is known beforehand."""
        if form == "penalized":
            return self.best.lam == np.inf
        return self.is_lowest or (form == "residual" and self.best.lam == 0)

    def errors(self, problem: Problem, fit: Fit) -> dict[str, float]:
        best, dot = self.best.scaled_coef, problem.design.matrix.dot
        nearest = float(np.clip(fit.lam, *self.multipliers))
        lam_error = 0.0 if fit.lam == nearest else abs(fit.lam - nearest) / (nearest or 1.0)
        return {
            "gap": fit.certificate.gap,
            "budget_violation": fit.certificate.infeasibility,
            "lam": fit.lam,
            "lam_error": np.nan if fit.form == "penalized" else lam_error,
            "distance": _distance(dot(fit.scaled_coef), dot(best), problem.design.target),
            "coef_distance": _distance(fit.scaled_coef, best, 1.0),
        }


class Trial(NamedTuple):
    form: Form
    encoding: str | None
    solver: str
    excuse: str | None = None
    """Why it is not to be run."""

    def run(self, problem: Problem, target: Target, accuracy: float | None) -> dict[str, Any]:
        row = {"form": self.form, "encoding": self.encoding or "", "solver": self.solver}
        if self.excuse:
            return row | {"status": "skipped", "reason": self.excuse}
        if self.solver != "native" and target.needs_no_solver(self.form):
            reason = "at this end of the path the answer is known, and no solver is called"
            return row | {"status": "skipped", "reason": reason}
        try:
            fit, costs = self._solve(problem, np.array([target.levels[self.form]]), accuracy)
        except UsersCodeError as error:
            return row | {"status": "failed", "reason": str(error)}
        except InputError as error:
            return row | {"status": "unsupported", "reason": str(error)}
        except Exception as error:  # one solver's crash must not cost the other rows
            reason = str(error) if isinstance(error, TlambdaError) else repr(error)
            return row | {"status": "failed", "reason": reason}
        measured = row | costs | target.errors(problem, fit)
        if fit.certificate.passed:
            return measured | {"status": "ok", "reason": ""}
        return measured | {"status": "inaccurate", "reason": str(fit.certificate)}

    def _solve(
        self, problem: Problem, level: Array, accuracy: float | None
    ) -> tuple[Fit, dict[str, float]]:
        if self.solver == "native":
            request = Request("native", polish=False, tol=accuracy)
            problem._solve(self.form, level, request)  # loads the compiled code
            fit, seconds = self._timed(problem, level, request)
            return fit, {"compile_seconds": 0, "solve_seconds": seconds, "total_seconds": seconds}
        _warm_up(self.solver)
        for stop in _stopping_tolerances(accuracy):
            request = Request(self.solver, self.encoding, False, accuracy, accuracy=stop)
            fit, seconds = self._timed(problem, level, request)
            # A solver that ran out of iterations would only do so again.
            if fit.certificate.passed or fit.stats is None or fit.stats.status != "optimal":
                break
        figures = vars(fit.stats) if fit.stats else {}
        costs = {name: value for name, value in figures.items() if name != "status"}
        return fit, costs | {"total_seconds": seconds, "stopping_tol": stop}

    def _timed(self, problem: Problem, level: Array, request: Request) -> tuple[Fit, float]:
        started = perf_counter()
        fit = problem._solve(self.form, level, request)[0]
        return fit, perf_counter() - started


def _stopping_tolerances(accuracy: float | None) -> list[float]:
    """Loosest first. Solvers mean different things by a tolerance, so each must find its own."""
    if accuracy is None:
        return [TIGHTEST]
    powers = [10.0**-k for k in range(2, 17)]
    return [*(stop for stop in powers if 2 * TIGHTEST < stop < 200 * accuracy), TIGHTEST]


@cache
def _warm_up(solver: str) -> None:
    """A process's first solve imports parts of cvxpy and of the solver."""
    Problem([[1.0]], [2.0], Lasso(), intercept=False).penalized(1.0, solver, polish=False)


def _distance(actual: Array, best: Array, otherwise: Array | float) -> float:
    """‖actual − best‖ relative to ‖best‖ or, where that is 0, to ‖otherwise‖."""
    size = np.linalg.norm(best) or np.linalg.norm(otherwise) or 1.0
    return float(np.linalg.norm(actual - best) / size)

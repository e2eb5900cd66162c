"""Independent, unpolished answers for `verify` to judge."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlambda.duality.solve import Request
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.penalties.base import encoding_names
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.results.solution import Form
from tlambda.solvers.conic import backend
from tlambda.solvers.plan import native_kind
from tlambda.util.arrays import Array
from tlambda.util.tolerances import ESTIMATED_TOL

SIGN_ROWS_LIMIT = 12
"""Past this many features the lasso's sign encodings are too slow to be routine witnesses."""

NUDGE = 1e-4


@dataclass(frozen=True)
class Witness:
    """One solver's own answer to one form, or the reason that it has none."""

    form: Form
    encoding: str | None
    solver: str
    fit: Fit | None
    failure: str = ""

    @property
    def passed(self) -> bool:
        return self.fit is not None and self.fit.certificate.passed

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.form, self.encoding]))


class Court:
    """Calls on cvxpy's solvers with polishing off, since a shared polish would make any agree."""

    def __init__(self, problem: Problem, solver: str) -> None:
        self.problem, self.solver = problem, Request(solver).solver
        if self.solver == "native":
            raise InputError("verify tests the cvxpy models; use solver='auto' or a cvxpy solver")
        if self.solver == "auto":
            self.solver = "cvxpy"

    def solve(self, form: Form, *levels: float, **options: Any) -> Path:
        request = Request(self.solver, polish=False, tol=ESTIMATED_TOL, **options)
        return self.problem._solve(form, np.array(levels), request)

    def witness(self, form: Form, level: float, encoding: str | None = None) -> Witness:
        try:
            fit = self.solve(form, level, encoding=encoding)[0]
        except SolverError as error:
            return Witness(form, encoding, self.solver, None, str(error))
        return Witness(form, encoding, fit.solver, fit)

    def budget_witnesses(self, t: float) -> Iterator[Witness]:
        """The constrained form in each encoding, the plain one first."""
        penalty, p = self.problem._model.penalty, self.problem.design.p
        plain, *others = encoding_names(penalty)
        yield self.witness("constrained", t, plain)
        for name in others:
            if not (penalty.trusted and name.endswith("signs") and p > SIGN_ROWS_LIMIT):
                with suppress(backend.UnsupportedError):
                    yield self.witness("constrained", t, name)

    def native_witnesses(self, t: float) -> Iterator[Witness]:
        if kind := native_kind(self.problem._model):
            try:
                yield Witness("constrained", None, kind.name, self.problem.constrained(t, "native"))
            except SolverError as error:
                yield Witness("constrained", None, kind.name, None, str(error))

    def root(self, t: float, guess: float | None) -> float | None:
        """λ*(t) from penalized solves alone; the guess only saves some of them."""
        try:
            fit = self.solve("constrained", t, by_root=True, guess=guess)[0]
        except SolverError:
            return None
        return fit.lam if fit.certificate.passed else None

    def secants(self, fit: Fit) -> tuple[float, float, float] | None:
        """−ΔRSS/Δt to the right and to the left of a fit, and their noise.

        RSS is convex in t, so the two enclose every multiplier of the budget.
        """
        problem, design = self.problem, self.problem.design.reduced
        floor = problem._ends.floor
        at_floor = fit.t <= floor.t_min + floor.noise
        step = NUDGE * (NUDGE * (problem.t_max - fit.t) if at_floor else fit.t - problem.t_min)
        if fit.lam == 0 or not 0 < step < np.inf:
            return 0.0, np.inf, 0.0
        try:
            near = self.solve("constrained", fit.t + step, *([] if at_floor else [fit.t - step]))
        except (SolverError, InfeasibleError):
            return None
        # Differences of RSS come from the change in fit, as subtracting would lose the digits.
        moved: Array = design.matrix.dot(near.scaled_coefs - fit.scaled_coef)
        gains = moved @ (2 * design.residuals(fit.scaled_coef)) - (moved**2).sum(axis=1)
        slopes = gains / (near.ts - fit.t)
        noise = 1e-10 * float(design.target @ design.target) / step
        return float(slopes[0]), np.inf if at_floor else float(slopes[1]), noise

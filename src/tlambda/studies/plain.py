"""The plain models of `forms/` as witnesses: the user's own atoms, compiled by cvxpy alone."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.conic import backend
from tlambda.conic.evaluate import Evaluator
from tlambda.duality.ends import Ends
from tlambda.duality.solve import judged, solve_at
from tlambda.duality.solver import Request
from tlambda.errors import SolverError
from tlambda.forms.formulas import Terms, plain_model
from tlambda.losses import Loss
from tlambda.model import Model
from tlambda.problem import Problem
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.cvxpy_route import needed_columns
from tlambda.solvers.plan import ends_of
from tlambda.studies.runs import Run, as_written, attempted, objective_tolerance
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive
from tlambda.util.tolerances import RIGOROUS_TOL, SOLVER_NOISE


def plain_run(
    problem: Problem, form: Form, levels: Any, solver: str, near: Solution | None = None
) -> Run:
    """Solve a form's plain model, certify the answer, and compare its objective with ours.

    Ours is solved from `near`, if an exact answer near these levels is known.
    """
    written, solver = as_written(problem), "clarabel" if solver == "cvxpy" else solver
    notes: dict[str, Any] = {"is_plain": True}

    def certified() -> Certified:
        ends, level = _posed(problem, form, levels)
        ours = solve_at(ends, form, level, Request(near=near))
        ends = _posed(written, form, levels)[0]
        model = ends.model.reduced if problem.loss.is_quadratic else ends.model
        if not (columns := needed_columns(ours.solution)).all():
            notes["columns"] = int(columns.sum())
        theirs = _answer(model, form, level, solver, columns)
        if (
            not problem.loss.is_quadratic and model.sample.ignores_shift
        ):  # any common intercept is as good, so take ours
            theirs = theirs._replace(
                shift=theirs.shift - np.mean(theirs.shift - ours.solution.shift)
            )
        advantage = _advantage(model, form, level, theirs, ours.solution)
        if advantage > objective_tolerance(problem, ours.solution.coef, ours.loss):
            notes["refutation"] = (
                f"the plain {form} model has a feasible answer whose objective is {advantage:.3g} "
                f"below that of {ours.solution.solver}"
            )
        point = judged(ends, form, level, theirs, ours.solution)
        if not (several := written._several):
            return point
        lams = levels
        if form == "constrained":  # the other budgets are the first side constraints
            lams = np.where(first := several._first(levels), theirs.lam, 0.0)
            others = ~first & (levels < np.inf)
            lams[others] = theirs.duals[: others.sum()]
        return several._labelled(point, lams)

    result = attempted(lambda: written._assembled(form, [certified()])[0], form, None, solver)
    return replace(result, **notes)


def _posed(problem: Problem, form: Form, levels: Any) -> tuple[Ends, float]:
    """Return the ends of a model with one penalty, and its level that has this solution."""
    if not problem._several:
        return problem._ends, levels
    model, level = problem._several.posed(form, levels)
    return ends_of(model), level


@exclusive
def _answer(model: Model, form: Form, level: float, solver: str, columns: Any) -> Solution:
    """Return the solver's own answer to the plain model."""
    plain, terms = plain_model(model, form, level, None, columns)
    stats, coef = backend.solve(plain, solver, SOLVER_NOISE), terms.b.value
    lam = level if form == "penalized" else max(np.sum(plain.constraints[0].dual_value), 0.0)
    duals = tuple(constraint.dual_value for constraint in terms.side)
    answer = Solution(coef, lam, None, False, duals, stats, solver=solver)
    if model.design.loss.is_quadratic:
        return answer
    shift = plain.var_dict["intercept"].value * model.design.transform.intercept
    shift = shift + model.sample.origin @ model.sample.shaped(coef)
    return answer._replace(shift=shift.squeeze())


def _advantage(model: Model, form: Form, level: float, theirs: Solution, ours: Solution) -> float:
    """Return how far the objective of `theirs` is below that of `ours`; NaN if it is infeasible."""
    gain, g = _loss(model, ours) - _loss(model, theirs), _g_bounds(model, theirs.coef)[1]
    if Evaluator(model).written_violation(theirs.coef) > RIGOROUS_TOL:
        return np.nan
    if form == "penalized":
        return gain + level * (_g_bounds(model, ours.coef)[0] - g)
    if not g <= level + RIGOROUS_TOL * abs(level):
        return np.nan
    # Where λ is vast, even a solver's small excess over the budget buys a lower loss.
    return gain - (ours.lam * (g - level) if g > level else 0.0)


@exclusive
def _loss(model: Model, answer: Solution) -> float:
    """Return L at an answer, less a constant, as cvxpy evaluates its expression."""
    design, loss = model.design, model.design.loss
    if loss.is_quadratic:
        return float(loss.expression(design.matrix.dot(answer.coef), design.target).value)
    rows = model.sample
    return float(Loss.value(loss, rows.eta(answer.coef, answer.shift), rows.y, rows.weights))


@exclusive
def _g_bounds(model: Model, coef: Array) -> tuple[float, float]:
    """Return bounds on g at coef, as cvxpy evaluates it; NaN if it cannot.

    They differ by a solver's error where g must be minimized over variables of the user's.
    """
    terms, error = Terms.of(model, cp.Variable(coef.size, value=coef)), 0.0
    fixed = cp.Problem(cp.Minimize(terms.g), [terms.b == coef, *terms.auxiliary, *terms.side])
    if len(fixed.variables()) > 1:
        try:
            backend.solve(fixed, "clarabel")
        except SolverError:
            return np.nan, np.nan
        error = SOLVER_NOISE * (1 + abs(fixed.value))
    return (g := float(fixed.objective.value)) - error, g + error

"""Whether rounding errors in the data leave a budget's λ, and t_max, accurate.

An error e in the gradient of L moves t by e·db/dλ. Rounding the entries of A makes two such: one
through the residual, and one through the fit. db/dλ is a finite difference.
"""

from dataclasses import replace

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.ends import Ends
from tlambda.errors import SolverError
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.util.arrays import EPS
from tlambda.util.tolerances import BUDGET_ACCURACY, LAM_ACCURACY

STEP = 0.01
"""The share of λ in the finite difference."""


def require_accurate_lam(engine: Engine, fit: Solution) -> None:
    """It takes a solve, but only where the terms of the fit cancel enough to matter."""
    model, matrix, length = engine.model, engine.design.matrix, np.linalg.norm
    terms = length(fit.coef * matrix.norms)
    if not fit.lam or EPS * terms <= BUDGET_ACCURACY / 10 * np.sqrt(engine.design.tss):
        return
    other = engine.penalized(fit.lam * (1 - STEP)).coef
    change, (t, beside) = other - fit.coef, Evaluator(model).values(np.array([fit.coef, other]))
    by_residual = length(change * matrix.norms) * np.sqrt(model.losses(fit.coef))
    error = EPS * (by_residual + length(matrix.dot(change)) * terms) / fit.lam
    if error > LAM_ACCURACY * abs(beside - t) + BUDGET_ACCURACY * STEP * abs(t):
        raise SolverError(
            f"rounding errors in this data move λ by more than {LAM_ACCURACY:g} of itself"
        )


def require_accurate_t_max(ends: Ends) -> None:
    """Rounding acts on least squares as a small change in y does (Wedin, 1973), so that is made."""
    model, design = ends.model, ends.model.design.reduced
    if not design.has_full_rank or (space := design.row_space) is None:
        return
    coef, least = ends.unpenalized.coef, space.values[-1]
    terms = np.linalg.norm(coef * design.matrix.norms)
    errors = EPS / 4 * (terms + np.sqrt(model.losses(coef)) / space.values)
    if errors[-1] / least <= LAM_ACCURACY / 1e3 * np.sqrt(design.tss):
        return
    nudged = replace(design, target=design.target + space.left @ errors)
    moved = Ends(replace(model, design=nudged)).t_max - ends.t_max
    if abs(moved) > LAM_ACCURACY * abs(ends.t_max) + ends.floor.noise:
        raise SolverError(
            f"rounding errors in this data move t_max by more than {LAM_ACCURACY:g} of itself, as "
            f"its columns have condition number {space.values[0] / least:.0e}; drop nearly "
            "dependent ones, or centre a variable before taking its powers"
        )

"""Whether rounding errors leave a budget's λ, and t_max, accurate.

An error e in the gradient of L moves t by e·db/dλ, and λ by that over dt/dλ.
"""

from dataclasses import replace

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.face import face_of
from tlambda.duality.solver import Solver
from tlambda.errors import SolverError
from tlambda.results.solution import Solution
from tlambda.util.arrays import EPS
from tlambda.util.tolerances import BUDGET_ACCURACY, LAM_ACCURACY

STEP = 0.01
"""The share of λ in the finite difference that stands in for a face with no closed form."""


def require_accurate_lam(solver: Solver, fit: Solution, t: float) -> None:
    """Refuse a λ that rounding errors in the data, or the fit's own KKT residuals, would move."""
    model, face, loss = solver.model, face_of(solver.model, fit), datafit(solver.model, fit)
    own, size = (face.error_in_t, face.size_of_t) if face else (0.0, 0.0)
    if not fit.lam or not (own or loss.cancels):
        return
    if not (response := face and face.response):
        other = solver.penalized(fit.lam * (1 - STEP)).coef
        here, beside = Evaluator(model).values(np.array([fit.coef, other]))
        response = (other - fit.coef) / STEP, abs(beside - here) / STEP
    move, rate = response
    by_data = loss.gradient_error(move) / fit.lam
    if own + by_data > LAM_ACCURACY * rate + BUDGET_ACCURACY * max(abs(t), size):
        cause = "its KKT residuals" if own > 1e3 * by_data else "rounding errors in this data"
        raise SolverError(f"{cause} move λ by more than {LAM_ACCURACY:g} of itself")


def require_accurate_t_max(ends: Ends) -> None:
    """Refuse a t_max that rounding errors in the data would move.

    They act on least squares as a small change in y does (Wedin, 1973), so that change is made.
    """
    if not ends.model.loss.is_quadratic or not (design := ends.model.design.reduced).has_full_rank:
        return
    if (space := design.row_space) is None:
        return
    coef, least = ends.unpenalized.coef, space.values[-1]
    terms = np.linalg.norm(coef * design.matrix.norms)
    errors = EPS / 4 * (terms + np.sqrt(design.rss(coef)) / space.values)
    if errors[-1] / least <= LAM_ACCURACY / 1e3 * np.sqrt(design.tss):
        return
    moved = ends.on(replace(design, target=design.target + space.left @ errors)).t_max - ends.t_max
    if abs(moved) > LAM_ACCURACY * abs(ends.t_max) + ends.floor.noise:
        raise SolverError(
            f"rounding errors in this data move t_max by more than {LAM_ACCURACY:g} of itself, as "
            f"its columns have condition number {space.values[0] / least:.0e}; drop nearly "
            "dependent ones, or centre a variable before taking its powers"
        )

"""The least g among the least-squares fits, from a native engine's penalized solves.

Problem: min g(b) subject to Q·b = z, where Q spans the rows of the data and is well conditioned.
Method: the method of multipliers (Hestenes, 1969), which adds each residual back to the target.
Every iterate has the least g for its own Q·b, and a polyhedral g takes finitely many.
Stopping rule: Q·b is z, and what is left of the residual is worth no g, both to rounding error.
The last solve's duality gap, over λ, then bounds the error in g.
"""

from dataclasses import replace

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.data.design import Design
from tlambda.data.matrix import DenseMatrix
from tlambda.duality.certify import Certifier
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.plan import native_engine
from tlambda.util.tolerances import KKT_TOL, RIGOROUS_TOL

NAME = "multipliers"

SHARE, ROUNDS = 1e-3, 12
"""λ·g starts as this share of ‖z‖². A smaller λ takes fewer rounds, but harder ones."""


def least_penalty_fit(model: Model, t_min: float) -> Solution | None:
    """For a g that is finite everywhere. None where the method does not apply or converge."""
    design = model.design
    if design.has_full_rank or (space := design.row_space) is None:
        return None
    matrix, evaluator = DenseMatrix.of(space.right * space.units), Evaluator(model)
    z = target = matrix.dot(design.ordinary_solution)
    if not 0 < (excess := evaluator.value(design.ordinary_solution) - t_min) < np.inf:
        return None
    is_live, g = design.matrix.norms > 0, model.piecewise
    if space.rank == is_live.sum() and (g or model.penalty.absolute):
        # Only constant columns leave a choice, and g makes it for each of them alone.
        coef = np.where(is_live, design.ordinary_solution, np.clip(0.0, *g.minimizers) if g else 0)
        return Solution(coef, 0.0, space.rank, solver="least squares")
    lam, fit, last = SHARE * float(z @ z) / excess, None, np.inf
    for _ in range(ROUNDS):
        shifted = replace(model, design=Design(matrix, target, design.transform))
        if (engine := native_engine(shifted, RIGOROUS_TOL, 1)) is None:
            return None
        if fit:
            engine.start_from(fit._replace(lam=lam))
        fit = engine.penalized(lam)
        fitted, t = matrix.dot(fit.coef), evaluator.value(fit.coef)
        multiplier, miss = 2 * (target - fitted) / lam, float(np.linalg.norm(z - fitted))
        worth = abs(multiplier @ (z - fitted))
        if miss <= KKT_TOL * np.linalg.norm(z) and worth <= KKT_TOL * abs(t):
            (point,) = Certifier(engine.model, t_min, None).certify(
                "penalized", np.array([lam]), [fit]
            )
            is_proved = point.certificate.passed and point.is_sharp
            return Solution(fit.coef, 0.0, space.rank, solver=NAME) if is_proved else None
        lam, last = lam if miss < last / 100 else lam / 10, miss
        target = z + lam / 2 * multiplier
    return None

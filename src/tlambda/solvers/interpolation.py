"""The least g among the least-squares fits, from a native engine's penalized solves.

Problem: min g(b) subject to Q·b = z, where Q spans the rows of the data and is well conditioned.
Method: the method of multipliers (Hestenes, 1969), which adds each residual back to the target.
Every iterate has the least g for its own Q·b, and a polyhedral g takes finitely many.
Stopping rule: Q·b is z, and what is left of the residual is worth no g, both to rounding error.
The last solve's duality gap, over λ, then bounds the error in g.
"""

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.data.design import Design
from tlambda.data.matrix import DenseMatrix
from tlambda.duality.certify import Certifier
from tlambda.duality.solver import Request
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Planned
from tlambda.util.tolerances import KKT_TOL

SHARE, ROUNDS = 1e-3, 12
"""λ·g starts as this share of ‖z‖². A smaller λ takes fewer rounds, but harder ones."""


class MethodOfMultipliers(Planned):
    name = "multipliers"

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Whether g's closed forms are the library's, and there are no side constraints."""
        return model.trusted and model.subject_to is None

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        """None where the method does not apply or converge."""
        model, design = self.ends.model, self.ends.model.design
        if design.has_full_rank or (space := design.row_space) is None:
            return None
        matrix, evaluator = DenseMatrix.of(space.right * space.units), Evaluator(model)
        z = target = matrix.dot(design.ordinary_solution)
        excess = evaluator.value(design.ordinary_solution) - self.ends.floor.t_min
        if not 0 < excess < np.inf:
            return None
        is_live, g = design.matrix.norms > 0, model.piecewise
        if space.rank == is_live.sum() and (g or model.penalty.absolute):
            # Only constant columns leave a choice, and g makes it for each of them alone.
            alone = np.clip(0.0, *g.minimizers) if g else 0
            coef = np.where(is_live, design.ordinary_solution, alone)
            return Solution(coef, 0.0, space.rank, solver="least squares")
        lam, last = SHARE * float(z @ z) / excess, np.inf
        for _ in range(ROUNDS):
            shifted = self.ends.on(Design(matrix, target, design.transform))
            engine = next(iter(shifted.plan(shifted, "penalized", Request(), 1))).solver()
            if fit:
                engine.start_from(fit._replace(lam=lam))
            fit = engine.penalized(lam)
            fitted, t = matrix.dot(fit.coef), evaluator.value(fit.coef)
            multiplier, miss = 2 * (target - fitted) / lam, float(np.linalg.norm(z - fitted))
            worth = abs(multiplier @ (z - fitted))
            if miss <= KKT_TOL * np.linalg.norm(z) and worth <= KKT_TOL * abs(t):
                engine.is_exact = False  # so that the gap itself must bound the error in g
                (point,) = Certifier(shifted, engine).certify("penalized", np.array([lam]), [fit])
                is_proved = point.certificate.passed and point.is_sharp
                return Solution(fit.coef, 0.0, space.rank, solver=self.name) if is_proved else None
            lam, last = lam if miss < last / 100 else lam / 10, miss
            target = z + lam / 2 * multiplier
        return None

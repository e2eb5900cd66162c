"""Estimates of how far RSS(b) + λ·g(b) is above its minimum, where g has no closed-form dual."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tlambda.data.design import Design
from tlambda.data.matrix import SparseMatrix
from tlambda.model import Model
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.solvers.conic.scaled_forms import ScaledForms
from tlambda.solvers.conic.scaling import Zoom, whitening_choices
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.threads import exclusive

CURVATURE = 0.5
ACCURACY = 1e-11


class Estimator:
    """Holds a cvxpy model, so it lives for one public call."""

    def __init__(self, model: Model, evaluator: Evaluator) -> None:
        self.model, self._evaluator = model, evaluator

    def by_prox(self, coef: Array, lam: float, t: float, residual: Array) -> float:
        """A prox step gives an exact subgradient near b; see how far it is from balancing RSS.

        This is a bound if no coefficient is further from optimal than its own plausible size.
        """
        design = self.model.design
        norms, pull = design.matrix.norms, design.matrix.tdot(2 * residual)
        step = 1 / (2 * norms.max() ** 2 or 1.0)
        moved = self.model.penalty.prox(coef + step * pull, step * lam) - coef
        imbalance = moved / step
        rounding = 8 * EPS * np.abs(coef) / step
        unaccounted = lam * (t - self._evaluator.value(coef + moved)) + (pull - imbalance) @ moved
        alone = np.divide(
            np.linalg.norm(design.target), norms, out=np.zeros_like(norms), where=norms > 0
        )
        reach = np.maximum(alone, np.abs(coef).max())
        return float(abs(unaccounted) + np.linalg.norm((np.abs(imbalance) + rounding) * reach))

    def by_minorant(self, coef: Array, lam: float, t: float, residual: Array) -> Iterator[float]:
        """How much lower a problem goes that touches this one at b and lies below it elsewhere.

        That bounds the true distance, to the accuracy of one more cvxpy solve. With half of RSS's
        curvature it is at most twice the distance; a diagonal curvature is looser, and quicker.
        It is negative by as much as that solve erred, and inf if it failed.
        """
        pull = self.model.design.matrix.tdot(2 * residual)
        for minorant in self._minorants:
            yield minorant.descent(coef, pull, lam, t)

    @cached_property
    def _minorants(self) -> list["_Minorant"]:
        model, design = self.model.reduced, self.model.design.reduced
        minorants = [_Minorant(model, CURVATURE, self._evaluator)]
        if design.p >= 30 and design.is_dense and design.has_full_rank and design.row_space:
            least, norms = design.row_space.values[-1] ** 2, design.matrix.norms
            if least > 1e-4:
                diagonal = SparseMatrix(
                    sparse.diags_array(norms, format="csc"), 0 * norms, 0 * norms, norms
                )
                separable = Design(diagonal, design.correlations / norms, design.transform)
                minorants.insert(
                    0, _Minorant(replace(model, design=separable), least, self._evaluator)
                )
        return minorants


class _Minorant:
    """min curvature·‖A(x − b)‖² − pull·(x − b) + λ·(g(x) − g(b)), for this model's A."""

    def __init__(self, model: Model, curvature: float, evaluator: Evaluator) -> None:
        self.model, self.curvature, self._evaluator = model, curvature, evaluator
        self._forms: ScaledForms | None = None

    @exclusive
    def descent(self, coef: Array, pull: Array, lam: float, t: float) -> float:
        model, curvature, gap = self.model, self.curvature, np.inf
        zoom = Zoom.around(model, coef)
        for whiten in (False, *whitening_choices(model.design)):
            if whiten or self._forms is None or not self._forms.zoom.serves(zoom):
                self._forms = ScaledForms(
                    model, zoom, "clarabel", ACCURACY, whiten, follow=not whiten
                )
            try:
                other = self._forms.minorant(coef, pull / curvature, lam / curvature)
            except NoAnswerError:
                continue
            saved = lam * (t - self._evaluator.value(other)) if lam else 0.0
            bent = curvature * squared_norms(model.design.matrix.dot(other - coef))
            gain = float(saved + pull @ (other - coef) - bent)
            gap = min(gap, gain, key=abs)
            if gain > -1e-8 * self._forms.rss_size:
                break
            zoom = Zoom.around(model, other, zoom)  # worse than b, so it is this solve that erred
        return gap

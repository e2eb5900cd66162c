"""Estimates of how far RSS(b) + λ·g(b) is above its minimum, where g has no closed-form dual."""

import numpy as np

from tlambda.arrays import EPS, Array, squared_norms
from tlambda.forms.evaluate import Evaluator
from tlambda.forms.model import Model
from tlambda.forms.zoom import Zoom, whitening_choices
from tlambda.solvers import NoAnswerError, exclusive
from tlambda.task import Task

CURVATURE = 0.5


class Estimator:
    """Holds a cvxpy model, so it lives for one public call."""

    def __init__(self, task: Task, evaluator: Evaluator) -> None:
        self.task, self._evaluator = task, evaluator
        self._model: Model | None = None

    def by_prox(self, coef: Array, lam: float, t: float, residual: Array) -> float:
        """A prox step gives an exact subgradient near b; see how far it is from balancing RSS.

        This is a bound if no coefficient is further from optimal than its own plausible size.
        """
        design = self.task.design
        norms, pull = design.matrix.norms, design.matrix.tdot(2 * residual)
        step = 1 / (2 * norms.max() ** 2 or 1.0)
        moved = self.task.penalty.prox(coef + step * pull, step * lam) - coef
        imbalance = moved / step
        rounding = 8 * EPS * np.abs(coef) / step
        unaccounted = lam * (t - self._evaluator.value(coef + moved)) + (pull - imbalance) @ moved
        alone = np.divide(
            np.linalg.norm(design.target), norms, out=np.zeros_like(norms), where=norms > 0
        )
        reach = np.maximum(alone, np.abs(coef).max())
        return float(abs(unaccounted) + np.linalg.norm((np.abs(imbalance) + rounding) * reach))

    @exclusive
    def by_minorant(self, coef: Array, lam: float, t: float, residual: Array) -> float:
        """How much lower a problem goes that touches this one at b and lies below it elsewhere.

        That is 1 to 2 times the true distance, to the accuracy of one more cvxpy solve.
        """
        task, gap = self.task, np.inf
        zoom = Zoom.around(task, coef)
        for whiten in (False, *whitening_choices(task.design)):
            if whiten or self._model is None or not self._model.zoom.serves(zoom):
                self._model = Model(task, zoom, "clarabel", whiten=whiten)
            try:
                other = self._model.minorant(coef, lam, CURVATURE)
            except NoAnswerError:
                continue
            shift = task.design.matrix.dot(other - coef)
            saved = lam * (t - self._evaluator.value(other)) if lam else 0.0
            gain = float(saved + 2 * residual @ shift - CURVATURE * squared_norms(shift))
            gap = min(gap, abs(gain))
            if gain > -1e-8 * self._model.rss_size:
                break
            zoom = Zoom.around(task, other, zoom)  # worse than b, so it is this solve that erred
        return gap

"""Estimates of how far RSS(b) + λ·g(b) is above its minimum, where g has no closed-form dual."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tlambda.arrays import EPS, Array, squared_norms
from tlambda.data.design import Design
from tlambda.data.matrix import SparseMatrix
from tlambda.forms.evaluate import Evaluator
from tlambda.forms.model import Model
from tlambda.forms.zoom import Zoom, whitening_choices
from tlambda.solvers import NoAnswerError, exclusive
from tlambda.task import Task

CURVATURE = 0.5
ACCURACY = 1e-11


class Estimator:
    """Holds a cvxpy model, so it lives for one public call."""

    def __init__(self, task: Task, evaluator: Evaluator) -> None:
        self.task, self._evaluator = task, evaluator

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

    def by_minorant(self, coef: Array, lam: float, t: float, residual: Array) -> Iterator[float]:
        """How much lower a problem goes that touches this one at b and lies below it elsewhere.

        That bounds the true distance, to the accuracy of one more cvxpy solve. With half of RSS's
        curvature it is at most twice the distance; a diagonal curvature is looser, and quicker.
        It is negative by as much as that solve erred, and inf if it failed.
        """
        pull = self.task.design.matrix.tdot(2 * residual)
        for minorant in self._minorants:
            yield minorant.descent(coef, pull, lam, t)

    @cached_property
    def _minorants(self) -> list["_Minorant"]:
        task, design = self.task.reduced, self.task.design.reduced
        minorants = [_Minorant(task, CURVATURE, self._evaluator)]
        if design.p >= 30 and design.is_dense and design.has_full_rank and design.row_space:
            least, norms = design.row_space.values[-1] ** 2, design.matrix.norms
            if least > 1e-4:
                diagonal = SparseMatrix(
                    sparse.diags_array(norms, format="csc"), 0 * norms, 0 * norms, norms
                )
                separable = Design(diagonal, design.correlations / norms, design.transform)
                minorants.insert(
                    0, _Minorant(replace(task, design=separable), least, self._evaluator)
                )
        return minorants


class _Minorant:
    """min curvature·‖A(x − b)‖² − pull·(x − b) + λ·(g(x) − g(b)), for this task's A."""

    def __init__(self, task: Task, curvature: float, evaluator: Evaluator) -> None:
        self.task, self.curvature, self._evaluator = task, curvature, evaluator
        self._model: Model | None = None

    @exclusive
    def descent(self, coef: Array, pull: Array, lam: float, t: float) -> float:
        task, curvature, gap = self.task, self.curvature, np.inf
        zoom = Zoom.around(task, coef)
        for whiten in (False, *whitening_choices(task.design)):
            if whiten or self._model is None or not self._model.zoom.serves(zoom):
                self._model = Model(task, zoom, "clarabel", ACCURACY, whiten, follow=not whiten)
            try:
                other = self._model.minorant(coef, pull / curvature, lam / curvature)
            except NoAnswerError:
                continue
            saved = lam * (t - self._evaluator.value(other)) if lam else 0.0
            bent = curvature * squared_norms(task.design.matrix.dot(other - coef))
            gain = float(saved + pull @ (other - coef) - bent)
            gap = min(gap, gain, key=abs)
            if gain > -1e-8 * self._model.rss_size:
                break
            zoom = Zoom.around(task, other, zoom)  # worse than b, so it is this solve that erred
        return gap

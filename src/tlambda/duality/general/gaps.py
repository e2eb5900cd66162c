"""Duality gaps under any loss: its own Fenchel gap, and the penalty's from `bounds`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tlambda.duality import bounds, separable
from tlambda.losses import Squared
from tlambda.model import Model
from tlambda.results.solution import Certified
from tlambda.util.arrays import Array, reciprocal, row_dots, squared_norms
from tlambda.util.tolerances import KKT_TOL


@np.errstate(all="ignore")
def duality_gaps(
    model: Model, points: Sequence[Certified], w: Array, of_loss: Callable[[Array], Array]
) -> Array:
    """At dual points w, one a row, for which ∇L = Aᵀw; inf where g's conjugate is unknown.

    Each w is shrunk to be feasible, and `of_loss` gives L(η) + L*(w) − w·η from the factors.
    """
    design, model = model.design, replace(model, loss=_Shrunk(model.unexplained(w), of_loss))
    coefs = np.array([point.solution.coef for point in points])
    lams, ts = np.array([(point.solution.lam, point.t) for point in points]).T
    if model.lasso or (bounds.has_closed_form(model) and not model.piecewise):
        rounding = 0.0 if lams.all() else KKT_TOL * float(np.linalg.norm(w))  # Aᵀw must then be 0
        return bounds.duality_gaps(model, coefs, lams, ts, w, w, noise=rounding)
    if model.piecewise:
        noise = 2 * design.rounding(coefs)
        return separable.duality_gaps(model, model.piecewise, coefs, lams, w, w, noise)
    return np.full(len(points), np.inf)


class _Shrunk(Squared):
    """Stands in for L where only its Fenchel gap, at multiples of known dual points, is asked."""

    def __init__(self, w: Array, of_loss: Callable[[Array], Array]) -> None:
        self.w, self.of_loss = w, of_loss

    def fenchel_gap(self, eta: Array, y: Array, w: Array) -> Array:
        if not len(w):
            return np.zeros(0)
        lost = row_dots(self.w - w, self.w) * reciprocal(squared_norms(self.w))
        return self.of_loss(1 - lost)

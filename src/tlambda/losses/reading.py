"""A loss that is a sum of functions of single entries of η, recognised in its expression.

The reader is that of separable penalties. It gives each row's least loss and the size of η; and
for a smooth loss, all that the native solvers and the certificate ask.
"""

from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from tlambda.losses.base import ConjugateLoss, Loss, SmoothLoss, bulk
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import KKT_TOL

if TYPE_CHECKING:
    from tlambda.penalties.composite import Composite


@exclusive
@np.errstate(all="ignore")  # the reader tries η at which a loss may overflow
def read(loss: Loss, y: Array, K: int) -> Loss:
    """The loss on the rows y, with K columns of η; or as it was given, if nothing is recognised."""
    if isinstance(loss, ReadLoss) and np.array_equal(loss.y, y):
        return loss
    if isinstance(loss := loss.given, ConjugateLoss) or loss.is_quadratic or loss.growth != 1:
        return loss
    from tlambda.penalties.composite import Composite  # loads Numba
    from tlambda.penalties.separable import separable

    try:
        flat = cp.Variable(len(y) * K)
        terms, constraints = loss.parts(flat.reshape((-1, K), "C") if K > 1 else flat, y)
        is_convex = terms.is_convex()
    except Exception:  # the user's own code; validation names the mistake
        return loss
    if not is_convex or (found := separable(terms, flat, constraints)) is None:
        return loss
    f = found if isinstance(found, Composite) else Composite.of(found)
    return (SmoothReadLoss if f.is_smooth else ReadLoss)(loss, y, f)


class ReadLoss(Loss):
    """A loss on one block of rows, as a function for each entry of η.

    Its methods are for those rows alone, and so ignore their argument y.
    """

    def __init__(self, loss: Loss, y: Array, f: "Composite") -> None:
        self._loss, self.y, self._unit, self._heights = loss, y, f.unit, f._heights
        is_strict = f.is_smooth and f.is_strictly_convex
        vars(self).update(
            name=loss.name,
            separation=loss.separation,
            is_strictly_convex=is_strict or loss.is_strictly_convex,
        )
        low, high = (f.argmin(0.0),) * 2 if is_strict else f.minimizers
        # The η at which each entry's loss is least, which is not finite where there is none.
        self._best = (np.where(low > -np.inf, low, high) + np.where(high < np.inf, high, low)) / 2
        if np.isfinite(self._best).all():  # as under the hinge: no test for separation is needed
            vars(self).update(separation="")
        self._least = np.nan_to_num(f.infima(np.nan_to_num(self._best)), neginf=0.0)

    @property
    def given(self) -> Loss:
        return self._loss

    def expression(self, eta: Any, y: Array) -> Any:
        return self._loss.expression(eta, y)

    def __repr__(self) -> str:
        return repr(self._loss)

    def _like(self, eta: Array, each: Array) -> Array:
        """One number for each entry of η, in the shape of one η of this batch."""
        return each.reshape(eta.shape[-2:])

    def terms(self, eta: Array, y: Array) -> Array:
        """ℓ(η)."""
        return self._heights(eta.ravel()).reshape(eta.shape)  # type: ignore[no-any-return]

    def least_terms(self, y: Array) -> Any:
        return self._least.reshape(len(y), -1)

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        """Each entry's best η. One that has none gets a step that way from the others' median."""
        best = self._best.reshape(len(y), -1) - offset.reshape(len(y), -1)
        centres = [np.median(c[np.isfinite(c)]) if np.isfinite(c).any() else 0 for c in best.T]
        stepped = centres + 2 * self._unit * np.sign(np.nan_to_num(best))
        best = np.where(np.isfinite(best), best, stepped)
        best = best if best.shape[1] > 1 else best[:, 0]
        return super().rough_predictor(best, 0 * best)


class SmoothReadLoss(ReadLoss, SmoothLoss):
    def __init__(self, loss: Loss, y: Array, f: "Composite") -> None:
        from tlambda.losses.curves import curves_of  # loads Numba

        super().__init__(loss, y, f)
        self._curves, self._limits = curves_of(f), f.slope_range
        del self._heights  # which would keep f, at several times the memory of its curves

    def has_least(self, K: int) -> Any:
        return np.isfinite(self._best).reshape(-1, K)

    @np.errstate(over="ignore")
    def _derivative(self, eta: Array, order: int) -> Array:
        x = np.ascontiguousarray(eta).reshape(-1, self._best.size)
        total = reduce(add, (curve.derivative(x, order) for curve in self._curves))
        return (total if total.ndim == 2 else total + 0 * x).reshape(eta.shape)  # type: ignore[no-any-return]

    def terms(self, eta: Array, y: Array) -> Array:
        return self._derivative(eta, 0)

    def gradient(self, eta: Array, y: Array) -> Array:
        return self._derivative(eta, 1)

    def hessian(self, eta: Array, y: Array) -> Array:
        return self._derivative(eta, 2)

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        low, high = self._limits
        return self._like(eta, low), self._like(eta, high)

    def step_scale(self, eta: Array, y: Array) -> Any:
        rough, spread = self._rough
        return np.clip(np.abs(eta - self._like(eta, rough)), spread / 1000, spread)

    @cached_property
    def _rough(self) -> tuple[Array, float]:
        rough = self.rough_predictor(self.y, np.zeros(len(self.y))).ravel()
        return rough, bulk(rough)[1] or np.abs(rough).max() or 1.0

    @np.errstate(all="ignore")
    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        """An upper bound: |w − ℓ′(η)| times the length of a step that takes ℓ′ past w.

        Twice Newton's step nearly always does. The others are lengthened until they do.
        """
        miss, flatness = w - self.gradient(eta, y), 1 / self.hessian(eta, y)
        # A margin keeps the step's effect on ℓ′ from being lost in rounding.
        length = (2 * np.abs(miss) + KKT_TOL * np.abs(w)) * flatness + KKT_TOL * np.abs(eta)
        step = np.copysign(np.fmin(length, 2 * self.step_scale(eta, y)), miss)
        for _ in range(20):
            if (is_past := miss * (self.gradient(eta + step, y) - w) >= 0).all():
                break
            step[~is_past] *= 8
        return np.where(is_past, miss * step, np.inf)

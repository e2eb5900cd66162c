"""Cox's proportional hazards model."""

from copy import copy
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.losses.base import CoupledLoss, OneOutcomeError
from tlambda.util.arrays import Array, Indices, as_floats, as_labels, require_finite

if TYPE_CHECKING:
    from tlambda.losses.risk_sets import RiskSets


class Cox(CoupledLoss):
    """L = Σ over events of log Σ exp η over the rows then at risk, less the event's own η.

    y is (time, status) or (start, stop, status), for a row that is at risk on (start, stop]. The
    status is 1 for an event and 0 for a censored time. `ties` is "efron" or "breslow".
    """

    # Strata travel as a fourth column of y. The methods in η need the loss that `on` returns.
    name, is_strictly_convex, is_likelihood = "cox", True, True
    separation = "some score ranks every event first in its risk set (a monotone likelihood)"
    sets: "RiskSets"
    _y: Array
    _status: Array

    def __init__(self, ties: str = "efron") -> None:
        if ties not in ("efron", "breslow"):
            raise InputError(f"ties={ties!r} is not available; use 'efron' or 'breslow'")
        self.ties = ties

    @property
    def parameters(self) -> dict[str, Any]:
        return {"ties": self.ties}

    def on(self, y: Array, weights: Any) -> "Cox":
        from tlambda.losses.risk_sets import RiskSets  # loads Numba

        if hasattr(self, "sets") and y is self._y and weights is self.sets.weights:
            return self
        bound, weights = copy(self), np.ones(len(y)) if weights is None else weights
        bound.sets = RiskSets(spells(y), weights, self.ties == "efron")
        bound._y, bound._status = y, spells(y)[:, 2:3].copy()
        return bound

    def expression(self, eta: Any, y: Array) -> Any:
        return self.total(eta, y, np.ones(len(y)))

    def total(self, eta: Any, y: Array, weights: Array) -> Any:
        """With a variable above the log of each partial sum, so that it has about 2n cones."""
        if eta.is_constant():
            return cp.Constant(self.value(eta.value, y, weights))
        sets, logs, bounds = self.on(y, weights).sets, eta + np.log(weights), []
        if sets.factors.size:
            logs = cp.hstack([logs, above := cp.Variable(sets.factors.size)])
            left, right = (logs[side.astype(int)] - above for side in sets.children.T)
            bounds.append(cp.exp(left) + cp.exp(right + np.log(sets.factors)) <= 1)
        linear = sets.masses @ logs - weights[sets.events] @ eta[sets.events]
        return linear + sets.counts @ sets.constants + cp.transforms.indicator(bounds)

    def value(self, eta: Array, y: Array, weights: Any = None) -> Any:
        bound = self.on(y, weights)
        return float(bound.sets.weights @ bound.terms(eta, y))

    def saturated(self, y: Array, weights: Array) -> float:
        sets = self.on(y, weights).sets
        return float(sets.counts @ sets.least)

    def terms(self, eta: Array, y: Array) -> Array:
        sets, terms = self.sets, np.zeros(eta.shape)
        shares, own = sets.counts / sets.weights[sets.events], sets.events
        for row, one in zip(terms.reshape(-1, sets.n), eta.reshape(-1, sets.n), strict=True):
            row[own] = shares * sets.logs(one) - one[own]
        return terms

    def gradient(self, eta: Array, y: Array) -> Array:
        slopes = self.hessian(eta, y)
        slopes -= self._status if eta.ndim > 1 else self._status[:, 0]
        return slopes

    def hessian(self, eta: Array, y: Array) -> Array:
        expected = self.sets.expected(eta.reshape(-1, self.sets.n))
        expected /= self.sets.weights
        return expected.reshape(eta.shape)

    def relative(self, q: Array, change: Array) -> Array:
        return change - change.mean(axis=-min(change.ndim, 2), keepdims=True)  # type: ignore[no-any-return]

    def hessian_times(self, eta: Array, q: Array, change: Array) -> Array:
        sets = self.sets
        pairs = zip(eta.reshape(-1, sets.n), change.reshape(-1, sets.n, 1), strict=True)
        bent = [sets.product(sets.curvatures(one), d)[:, 0] / sets.weights for one, d in pairs]
        return np.reshape(bent, change.shape)

    def gram(self, eta: Array, X: Any, basis: Array | None = None) -> Array:
        return self.sets.gram(eta.ravel(), X, basis)

    def least_curvature(self, eta: Array, q: Array) -> float:
        return float(self.sets.curvatures(eta)[1].min(initial=np.inf))

    def rivals(self, change: Array) -> tuple[Indices, Indices]:
        # Each event with the highest row of its risk set, which is enough for this change; and
        # each row with the last event that it saw, which is nearly enough for any other.
        sets, (start, stop, status, stratum) = self.sets, spells(self._y).T
        order = np.lexsort((-status, stop, stratum))
        last, rows = (
            order[np.maximum.accumulate(np.r_[: sets.n] * (status[order] > 0))[:-1]],
            order[1:],
        )
        saw = (status[last] > 0) & (stratum[last] == stratum[rows]) & (start[rows] < stop[last])
        return np.r_[last[saw], sets.events], np.r_[rows[saw], sets.highest(change)]

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -spells(y)[:, 2:3], np.inf

    @np.errstate(over="ignore")
    def gap_bound(self, eta: Array, step: Array, shrink: float) -> float:
        # Each term's gap is a KL divergence from the softmax p over its risk set. The step moves p
        # by a χ² distance of its variance, and shrinking mixes in the events' own distribution,
        # whose χ² distance is at most exp(far) − 1. KL is convex, and at most log(1 + χ²).
        sets, rest = self.sets, 1 - shrink
        lowest = np.minimum.reduceat(eta[sets.events], sets.firsts)[sets.time]
        far = np.maximum(sets.logs(eta) - sets.least - lowest, 0.0)
        mixed = sets.counts @ np.fmin(rest * far, 2 * rest**2 * np.expm1(far))
        stepped = self.gram(eta, step[:, None]).item() if step.any() else 0.0
        return float(mixed + 2 * stepped) if np.ptp(step) <= 1 else np.inf

    def encode(self, y: Any) -> tuple[Array, Any]:
        table = as_floats(y, "y").copy()
        if table.shape[1:] not in ((2,), (3,), (4,)):
            raise InputError(
                f"y has shape {table.shape}, but Cox's loss takes the columns (time, status) or "
                "(start, stop, status)"
            )
        require_finite(table, "y")
        start, stop, status, _ = spells(table).T
        if (wrong := np.flatnonzero((status != 0) & (status != 1))).size:
            is_from_r = np.isin(status, (1, 2)).all()
            raise InputError(
                f"the status in row {wrong[0]} of y is {status[wrong[0]]:g}, but it must be 1 for "
                "an event and 0 for a censored time; "
                + ("from R's 1 and 2, subtract 1" if is_from_r else "put it after the times")
            )
        if (wrong := np.flatnonzero(stop <= start)).size:
            raise InputError(
                f"row {wrong[0]} of y stops at {stop[wrong[0]]:g}, which is not after its start at "
                f"{start[wrong[0]]:g}; the columns are (start, stop, status)"
            )
        return table, None

    def stratified(self, y: Any, strata: Any) -> Any:
        table, codes = spells(self.encode(y)[0]), as_labels(strata, "strata")[1]
        if codes.size != len(table):
            raise InputError(f"strata has {codes.size} entries, but y has {len(table)} rows")
        return np.column_stack([table[:, :3], codes])

    def responses(self, y: Any, classes: Any) -> None:
        return None

    def require_fit(self, y: Array, intercept: bool) -> None:
        if not spells(y)[:, 2].any():
            raise OneOutcomeError(
                "y has no event (status 1) in rows of positive weight; Cox's loss needs at "
                "least one"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        """Minus the log of the cumulative hazard, if every time were an event."""
        times = spells(y)[:, 1]
        ranks = np.searchsorted(np.sort(times), times) + 1
        return -np.log(-np.log1p(-ranks / (len(y) + 1))) - offset

    predict: Any = staticmethod(np.exp)


def spells(y: Array) -> Array:
    """y with all the columns start, stop, status and stratum."""
    if y.shape[1] == 4:
        return np.column_stack([y[:, :3], np.unique(y[:, 3], return_inverse=True)[1]])
    starts = [np.full(len(y), np.finfo(float).min)] * (y.shape[1] == 2)
    return np.column_stack([*starts, y, np.zeros(len(y))])

"""A Hessian H as coordinate descent uses it: one entry of H·d, for a step d that grows by entries.

A *state* holds what those entries are computed from. Where H is stored, that is H·d itself.
Otherwise it is the change that d makes in η, one class or response after another; then the
*shifts*, meansᵀ·d; and then, if the classes are coupled, each row's mean change under the shares.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import inlined
from tlambda.util.lanes import as_entry, in_lanes


class Columns(NamedTuple):
    """The columns of X or, with `is_gram`, those of H itself, in flat arrays.

    For entries e and f of classes k and l, H is gain·unitsₑ·units_f times
    Σᵢ xᵢₑ·xᵢf·curvatureₖᵢ·(1[k = l] − sharesₗᵢ) − meansₑ·means_f.
    The means centre sparse columns without filling them in.
    """

    values: Any
    rows: Any
    """The row of each value, or None for dense columns."""
    spans: Any
    """For each entry: where its values start and stop; and in the state, where its class starts,
    and where its shifts start or its own entry of H·d is."""
    units: Array
    means: Array
    """`width` numbers for each entry."""
    width: Any
    gain: float = 1.0
    is_gram: bool = False
    curvature: Array | None = None
    shares: Array | None = None
    """The probabilities, if the loss couples the classes."""

    @classmethod
    def of(
        cls, X: Any, places: Indices, classes: Any, shifts: Any, units: Array, means: Array
    ) -> "Columns":
        """Return H = XᵀX, where entry e is column places[e], and has its shifts from shifts[e]."""
        if sparse.issparse(X):
            values, rows, starts = X.data, X.indices.astype(np.uint32), X.indptr
        else:
            values, rows, starts = X.ravel("F"), None, len(X) * np.arange(X.shape[1] + 1)
        spans = np.empty((places.size, 4), np.uintp)  # unsigned, to spare tests for wrap-around
        for i, each in enumerate(
            [starts[places], starts[places + 1], X.shape[0] * classes, shifts]
        ):
            spans[:, i] = each
        width = np.uintp(len(means) // max(places.size, 1))
        return cls(values, rows, spans, units, means, width)

    @classmethod
    def of_gram(cls, gram: Any, places: Indices, classes: Any, units: Array) -> "Columns":
        """Return the H that has this Gram matrix in each class."""
        own = len(gram) * classes + places
        return cls.of(gram, places, classes, own, units, np.zeros(0))._replace(is_gram=True)


@inlined
def hessian_dot(H: Columns, e: int, state: Array) -> Any:
    """Entry e of H·d."""
    if H.is_gram:
        return H.gain * H.units[e] * state[H.spans[e, 3]]
    total = _column_dot(H, H.rows, H.curvature, H.shares, e, state)
    for r in range(H.width):
        total -= in_lanes(H.means)[np.uintp(e) * H.width + r] * state[H.spans[e, 3] + r]
    return H.gain * H.units[e] * total


@inlined
def add_step(H: Columns, e: int, step: Any, state: Array) -> None:
    """Update the state for adding `step` to entry e of d."""
    factor = as_entry(state, step * H.units[e])  # so that single precision stays single
    _add_column(H, H.rows, H.shares, e, factor, state)
    for r in range(H.width):
        state[H.spans[e, 3] + r] += in_lanes(H.means)[np.uintp(e) * H.width + r] * factor


@inlined
def add_and_dot(H: Columns, last: int, step: Any, e: int, state: Array) -> Any:
    """Add `step` to entry `last` of d, and return entry e of H·d.

    On plain dense columns one loop does both, so that the stores hide the wait for column e.
    """
    is_plain = _is_plain(H.rows, H.curvature) and not (H.is_gram or H.width)
    if not (is_plain and step and H.spans[last, 2] == H.spans[e, 2]):
        if step:
            add_step(H, last, step, state)
        return hessian_dot(H, e, state)
    start, first, other = H.spans[e, 0], H.spans[e, 2], H.spans[last, 0]
    total, factor = as_entry(state, 0.0), as_entry(state, step * H.units[last])
    for i in range(H.spans[e, 1] - start):
        state[first + i] = change = state[first + i] + factor * H.values[other + i]
        total += H.values[start + i] * change
    return H.gain * H.units[e] * total


# These take the optional arrays as arguments, since Numba then drops the branches on None.


@inlined
def _is_plain(rows: Any, curvature: Any) -> bool:
    return rows is None and curvature is None


@inlined
def _column_dot(H: Columns, rows: Any, curvature: Any, shares: Any, e: int, state: Array) -> Any:
    start, first, averages = H.spans[e, 0], H.spans[e, 2], H.spans[e, 3] + H.width
    total = as_entry(state, 0.0)
    for at in range(start, H.spans[e, 1]):
        i = at - start if rows is None else rows[at]
        change = state[first + i]
        if shares is not None:
            change -= state[averages + i]
        if curvature is not None:
            change = change * in_lanes(curvature)[first + i]
        total += H.values[at] * change
    return total


@inlined
def _add_column(H: Columns, rows: Any, shares: Any, e: int, factor: Any, state: Array) -> None:
    start, first, averages = H.spans[e, 0], H.spans[e, 2], H.spans[e, 3] + H.width
    for at in range(start, H.spans[e, 1]):
        i, change = at - start if rows is None else rows[at], factor * H.values[at]
        state[first + i] += change
        if shares is not None:
            state[averages + i] += change * in_lanes(shares)[first + i]

"""Block coordinate descent on min gradient·d + ½dᵀHd + λ·g(θ + d), for a blockwise g.

H is a dense array, or is left as the columns of X and the rows' curvatures. On sparse columns it
takes several θ and λ at once, one in each lane (`util.lanes`). Steps are over-relaxed, the more so
the longer it runs. It stops when a sweep adds little to the earlier ones, since a Newton step need
not be exact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.vectors import add_multiple, soft
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import inlined, vectorized
from tlambda.util.lanes import in_lanes, lane_zeros, to_lanes

ACCURACY, SWEEPS, COLUMN_SWEEPS = 0.01, 200, 20
"""It stops when a sweep adds this share to the step, or after so many sweeps."""

FULL_SWEEPS = 6
"""Groups at 0 are visited in only one of this many sweeps."""

RAMP = 8
"""The relaxation factor rises from 1 towards 2, and is halfway there after this many sweeps."""


class WeightedColumns(NamedTuple):
    """A Hessian that is kept as the columns of X and the rows' curvatures, in flat arrays.

    For entries e and f of classes k and l it is Σᵢ xᵢₑ·xᵢf·curvatureₖᵢ·(1[k = l] − sharesₗᵢ), less
    the inner product of their `means`. That term centres the columns without filling them in.
    """

    values: Array
    spans: Any
    """For each entry: where its values start and stop, and where its class starts in η."""
    units: Array
    curvature: Array
    means: Array
    moved: Array
    """Work space for the step d: the change in η."""
    average: Array
    """Each row's mean of that change, under the shares."""
    shifts: Array
    """meansᵀ·d."""


class Sweeps(NamedTuple):
    """A Hessian, as `hessian` or as `columns`, and the descent on it."""

    g: Grouping
    metric: Array
    """Equal within a group, and dominates that group's block of H."""
    hessian: Array | None
    columns: WeightedColumns | None = None
    rows: Any = None
    """The row of each value, if the columns are sparse."""
    shares: Array | None = None
    """The probabilities, if the loss couples the classes."""

    @classmethod
    def on_columns(
        cls,
        g: Grouping,
        X: Any,
        entries: tuple[Indices, Indices, Array],
        curvature: Array,
        means: Array,
        shares: Array | None = None,
        least: Array | float = 0.0,
    ) -> "Sweeps":
        """`entries` are each one's column of X, class and units. The metric is at least `least`.

        On sparse X the arrays may have lanes, for a Hessian in each.
        """
        (places, classes, units), n = entries, X.shape[0]
        zeros: Any = lane_zeros if sparse.issparse(X) else np.zeros
        if sparse.issparse(X):
            values, starts, rows = X.data, X.indptr, X.indices.astype(np.uint32)
        else:
            values, starts, rows = X.ravel("F"), n * np.arange(X.shape[1] + 1), None
        # Unsigned indices spare each access a test for wrap-around.
        spans = np.column_stack([starts[places], starts[places + 1], n * classes]).astype(np.uintp)
        work = map(zeros, (len(curvature), 0 if shares is None else n, len(means) // places.size))
        of_loss = WeightedColumns(values, spans, units, curvature, means, *work), rows, shares
        dominate(bounds := zeros(places.size), g.starts, *of_loss)
        return cls(g, largest(np.maximum(bounds, least + 1e-300), g), None, *of_loss)

    def __call__(
        self, theta: Array, gradient: Array, lams: Array, lanes: Any = None, effort: int = 1
    ) -> Array:
        """Each row of θ after its step, at its own λ. On sparse columns the rows go in `lanes`.

        `effort` multiplies the accuracy, and the sweeps over columns.
        """
        given = (
            [each.copy("C") for each in (theta, gradient, lams)]
            if self.rows is None
            else [to_lanes(each, lanes)[None] for each in (theta, gradient, lams)]
        )
        g, sweeps = self.g, COLUMN_SWEEPS * effort if self.columns else SWEEPS
        room = np.empty_like(given[0][0]), np.empty(g.starts.size, np.intp)
        shared: Any = *self, largest(g.l2, g), *room, ACCURACY / effort, sweeps
        for each in zip(*given, strict=True):
            for work in self.columns[-3:] if self.columns else ():
                work.fill(0.0)
            descend(*each, *shared)
        return given[0] if self.rows is None else given[0][0].T[lanes]


def largest(values: Array, g: Grouping) -> Array:
    """For each entry, the largest value in its group."""
    return np.maximum.reduceat(values, g.starts[:-1])[g.labels] if g.has_groups else values


@vectorized
def descend(
    thetas: Array,
    gradients: Array,
    lams: Array,
    g: Grouping,
    metrics: Array,
    hessian: Any,
    columns: Any,
    rows: Any,
    shares: Any,
    steepest: Array,
    work: Array,
    active: Indices,
    accuracy: float,
    sweeps: int,
) -> None:
    """Overwrite θ with an approximate minimum. `steepest` is the largest l2 of an entry's group."""
    theta, gradient, lam = in_lanes(thetas), in_lanes(gradients), in_lanes(lams)[0]
    metric, new = in_lanes(metrics), in_lanes(work)
    l1, l2, radii, bounds, _, starts = g
    count, total = 0, 0 * lam
    for sweep in range(sweeps):
        is_full, latest, relief = sweep % FULL_SWEEPS == 0, 0 * lam, sweep / (2 * sweep + RAMP)
        visits, count = starts.size - 1 if is_full else count, 0
        for visit in range(visits):
            k = visit if is_full else active[visit]
            start, stop, squares = starts[k], starts[k + 1], 0 * lam
            scale = (metric[start] + lam * steepest[start]) * (1 - relief * (theta[start] != 0))
            for e in range(start, stop):
                slope = gradient[e] + lam * l2[e] * theta[e]
                if columns is not None:
                    slope += _column_dot(columns, rows, shares, e)
                new[e - start] = shrunk = soft(scale * theta[e] - slope, lam * l1[e])
                squares += shrunk * shrunk
            shrink = max(0.0, 1 - lam * radii[start] / math.sqrt(squares)) if radii[start] else 1.0
            active[count], count = k, count + bool(squares * shrink)
            for e in range(start, stop):
                value = min(max(shrink / scale * new[e - start], bounds[0, e]), bounds[1, e])
                step, theta[e] = value - theta[e], value
                latest += scale * step * step
                if not step:
                    continue
                if hessian is not None:
                    add_multiple(gradient, step, hessian[e])
                if columns is not None:
                    _add_column(columns, rows, shares, e, step)
        total += latest
        if not max(0.0, latest - accuracy**2 * total):
            break


@vectorized
def dominate(out: Array, starts: Indices, columns: WeightedColumns, rows: Any, shares: Any) -> None:
    """Add to `out` each entry's Gershgorin bound within its group's block of H.

    Coupled classes have negative entries off the diagonal. Adding a constant to the block, which
    lowers no eigenvalue, cancels most of them and so tightens the bound.
    """
    for k in range(starts.size - 1):
        start, stop, constant = starts[k], starts[k + 1], 0.0
        for e in range(start, stop):
            _add_column(columns, rows, shares, e, 1.0)
            for f in range(start, stop):
                entry = _column_dot(columns, rows, shares, f)
                if shares is not None and e == f == start < stop - 1:
                    constant = abs(entry) / (stop - start - 1)
                in_lanes(out)[e] += abs(entry + constant)
            _add_column(columns, rows, shares, e, -1.0)


@inlined
def _column_dot(A: WeightedColumns, rows: Any, shares: Any, e: int) -> Any:
    """Entry e of H·d, for the step d so far."""
    curvature, moved, shifts = in_lanes(A.curvature), in_lanes(A.moved), in_lanes(A.shifts)
    start, first, total = A.spans[e, 0], A.spans[e, 2], 0.0
    for at in range(start, A.spans[e, 1]):
        i = at - start if rows is None else rows[at]
        change = moved[first + i] if shares is None else moved[first + i] - in_lanes(A.average)[i]
        total += A.values[at] * curvature[first + i] * change
    total = total * A.units[e]
    for r in range(shifts.size):
        total -= in_lanes(A.means)[e * shifts.size + r] * shifts[r]
    return total


@inlined
def _add_column(A: WeightedColumns, rows: Any, shares: Any, e: int, step: Any) -> None:
    """Add a step in entry e to the work space."""
    moved, shifts = in_lanes(A.moved), in_lanes(A.shifts)
    start, first, factor = A.spans[e, 0], A.spans[e, 2], step * A.units[e]
    for at in range(start, A.spans[e, 1]):
        i, change = at - start if rows is None else rows[at], factor * A.values[at]
        moved[first + i] += change
        if shares is not None:
            in_lanes(A.average)[i] += change * in_lanes(shares)[first + i]
    for r in range(shifts.size):
        shifts[r] += in_lanes(A.means)[e * shifts.size + r] * step

"""Block coordinate descent on min gradient·d + ½dᵀHd + λ·g(θ + d), for a blockwise g.

H is a dense array, or is left as the columns of X and the rows' curvatures. Steps are over-relaxed.
It stops when a sweep adds little to the step so far, since a Newton step need not be exact.

`quadratic.sweeps` cannot do this job, as its columns cannot couple the classes of a multinomial.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.vectors import add_multiple, soft
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import inlined, vectorized

ACCURACY, SWEEPS, COLUMN_SWEEPS = 0.02, 200, 18
"""It stops when a sweep adds this share to the step, or after so many sweeps."""

FULL_SWEEPS = 6
"""Groups at 0 are visited in only one of this many sweeps."""

RELAXATION = 1.4


class WeightedColumns(NamedTuple):
    """A Hessian that is kept as the columns of X and the rows' curvatures.

    For entries e and f of classes k and l it is Σᵢ xᵢₑ·xᵢf·curvatureₖᵢ·(1[k = l] − sharesₗᵢ).
    """

    values: Array
    starts: Indices
    stops: Indices
    classes: Indices
    units: Array
    curvature: Array
    moved: Array
    """Work space: the change in η, and last its mean under the shares."""


def descended(
    theta: Array,
    gradient: Array,
    lams: Array,
    g: Grouping,
    metric: Array,
    of_loss: tuple[Any, Any, Any, Any],
    effort: int = 1,
) -> Array:
    """The new θ after `descend` from each row of θ, each at its own λ.

    `of_loss` holds its `hessian`, `columns`, `rows` and `shares`. `effort` multiplies the accuracy
    and the sweeps over columns.
    """
    new, columns, squares = theta.copy("C"), of_loss[1], largest(g.l2, g)
    work = np.empty(metric.size), np.empty(metric.size, np.intp), ACCURACY / effort
    for row, slopes, lam in zip(new, gradient.copy("C"), lams, strict=True):
        if columns:
            columns.moved.fill(0.0)
        times = Grouping(lam * g.l1, lam * g.l2, lam * g.radii, *g[3:])
        sweeps = COLUMN_SWEEPS * effort if columns else SWEEPS
        descend(row, slopes, times, metric + lam * squares, *of_loss, row.copy(), *work, sweeps)
    return new


def largest(values: Array, g: Grouping) -> Array:
    """For each entry, the largest value in its group."""
    return np.maximum.reduceat(values, g.starts[:-1])[g.labels] if g.has_groups else values


@vectorized
def descend(
    theta: Array,
    gradient: Array,
    g: Grouping,
    metric: Array,
    hessian: Any,
    columns: Any,
    rows: Any,
    shares: Any,
    first: Array,
    new: Array,
    active: Indices,
    accuracy: float,
    sweeps: int,
) -> None:
    """Overwrite θ with an approximate minimum, for λ = 1.

    `metric` is equal within a group, and dominates H and g's squares. Either `hessian` or `columns`
    is None. `rows` holds the row indices of sparse columns, and `shares` the probabilities of a
    loss that couples the classes; else they are None. `first` is a copy of θ.
    """
    l1, l2, radii, bounds, _, starts = g
    count = 0
    for sweep in range(sweeps):
        latest = total = 0.0
        is_full = sweep % FULL_SWEEPS == 0
        visits, count = starts.size - 1 if is_full else count, 0
        for visit in range(visits):
            k = visit if is_full else active[visit]
            start, stop, squares = starts[k], starts[k + 1], 0.0
            scale = metric[start] / RELAXATION if theta[start] else metric[start]
            for e in range(start, stop):
                slope = gradient[e] + l2[e] * theta[e]
                if columns is not None:
                    slope += _column_dot(columns, rows, shares, e)
                new[e] = soft(scale * theta[e] - slope, l1[e])
                squares += new[e] ** 2
            shrink = max(1 - radii[start] / math.sqrt(squares), 0.0) if radii[start] else 1.0
            active[count], count = k, count + (squares * shrink > 0)
            for e in range(start, stop):
                value = min(max(shrink / scale * new[e], bounds[0, e]), bounds[1, e])
                step, theta[e] = value - theta[e], value
                latest += scale * step**2
                total += scale * (value - first[e]) ** 2
                if step == 0:
                    continue
                if hessian is not None:
                    add_multiple(gradient, step, hessian[e])
                if columns is not None:
                    _add_column(columns, rows, shares, e, step)
        if latest <= accuracy**2 * total:
            break


@vectorized
def dominate(
    bounds: Array, starts: Indices, columns: WeightedColumns, rows: Any, shares: Any
) -> None:
    """Add to `bounds` each entry's Gershgorin bound within its group's block of H."""
    for k in range(starts.size - 1):
        for e in range(starts[k], starts[k + 1]):
            _add_column(columns, rows, shares, e, 1.0)
            for f in range(starts[k], starts[k + 1]):
                bounds[e] += abs(_column_dot(columns, rows, shares, f))
            _add_column(columns, rows, shares, e, -1.0)


@inlined
def _column_dot(columns: WeightedColumns, rows: Any, shares: Any, e: int) -> float:
    """Entry e of H·d, for the step d so far."""
    k, start, total = columns.classes[e], columns.starts[e], 0.0
    curvature, moved, mean = columns.curvature[k], columns.moved[k], columns.moved[-1]
    for at in range(start, columns.stops[e]):
        i = at - start if rows is None else rows[at]
        change = moved[i] if shares is None else moved[i] - mean[i]
        total += columns.values[at] * curvature[i] * change
    return total * columns.units[e]  # type: ignore[no-any-return]


@inlined
def _add_column(columns: WeightedColumns, rows: Any, shares: Any, e: int, step: float) -> None:
    """Add a step in entry e to the change in η."""
    k, start, factor = columns.classes[e], columns.starts[e], step * columns.units[e]
    moved, mean = columns.moved[k], columns.moved[-1]
    for at in range(start, columns.stops[e]):
        i, change = at - start if rows is None else rows[at], factor * columns.values[at]
        moved[i] += change
        if shares is not None:
            mean[i] += change * shares[k, i]

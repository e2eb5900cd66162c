"""Block coordinate descent on min gradient·d + ½dᵀHd + λ·g(θ + d), for a blockwise g.

H is a dense array, or is left as the columns of X and the rows' curvatures. It stops when a sweep
adds little to the step so far, since the Newton step that it serves need not be exact.
"""

import math
from typing import Any, NamedTuple

from tlambda.solvers.batch_newton.blocks import Blocks
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import kernel, vectorized

FULL_SWEEPS = 4
"""Groups at 0 are visited in only one of this many sweeps."""


class Columns(NamedTuple):
    """H is Σᵢ xᵢₑ·xᵢf·curvatureₖᵢ·(1[k = l] − sharesₗᵢ) for entries e, f of classes k, l."""

    values: Array
    starts: Indices
    places: Indices
    classes: Indices
    units: Array
    curvature: Array
    shares: Array
    """Empty unless the loss couples the classes."""
    moved: Array
    """Work space: the change in η, and last its mean under `shares`."""


@vectorized
def descend(
    thetas: Array,
    gradients: Array,
    lams: Array,
    blocks: Blocks,
    metric: Array,
    hessian: Any,
    columns: Any,
    rows: Any,
    work: Array,
    accuracy: float,
    sweeps: int,
    relaxation: float,
) -> None:
    """Overwrite each row of `thetas`. Within a group `metric` is equal, and dominates H.

    Either `hessian` or `columns` is None, as is `rows`, the row indices, if those are dense.
    """
    l1, l2, radii, _, starts = blocks
    new, first = work[0], work[1]
    for b in range(lams.size):
        theta, gradient, lam = thetas[b], gradients[b], lams[b]
        for e in range(theta.size):
            first[e] = theta[e]
        if columns is not None:
            columns.moved.fill(0.0)
        for sweep in range(sweeps):
            latest = total = 0.0
            for k in range(starts.size - 1):
                group, length, squares = range(starts[k], starts[k + 1]), 0.0, 0.0
                for e in group:
                    length += abs(theta[e])
                if length == 0 and sweep % FULL_SWEEPS:
                    continue
                scale = metric[starts[k]] / (relaxation if length else 1.0)
                for e in group:
                    slope = gradient[e] + lam * l2[e] * theta[e]
                    if columns is not None:
                        slope += _column_dot(columns, rows, e)
                    v = scale * theta[e] - slope
                    new[e] = v - min(max(v, -lam * l1[e]), lam * l1[e])
                    squares += new[e] ** 2
                radius = lam * radii[starts[k]]
                shrink = max(1 - radius / math.sqrt(squares), 0.0) if radius else 1.0
                for e in group:
                    value = shrink * new[e] / scale
                    step, theta[e] = value - theta[e], value
                    latest += scale * step**2
                    total += scale * (value - first[e]) ** 2
                    if step == 0:
                        continue
                    if hessian is not None:
                        _add_multiple(gradient, step, hessian[e])
                    if columns is not None:
                        _add_column(columns, rows, e, step)
            if latest <= accuracy**2 * total:
                break


@vectorized
def dominate(bounds: Array, starts: Indices, columns: Columns, rows: Any) -> None:
    """Add each entry's Gershgorin bound within its group's block of H."""
    for k in range(starts.size - 1):
        for e in range(starts[k], starts[k + 1]):
            _add_column(columns, rows, e, 1.0)
            for f in range(starts[k], starts[k + 1]):
                bounds[e] += abs(_column_dot(columns, rows, f))
            _add_column(columns, rows, e, -1.0)


@kernel
def _add_multiple(y: Array, factor: float, x: Array) -> None:
    for i in range(y.size):
        y[i] += factor * x[i]


@kernel
def _column_dot(columns: Columns, rows: Any, e: int) -> float:
    j, k, total = columns.places[e], columns.classes[e], 0.0
    start, stop = columns.starts[j], columns.starts[j + 1]
    x, curvature = columns.values[start:stop], columns.curvature[k]
    moved, mean = columns.moved[k], columns.moved[-1]
    if columns.shares.size:
        for at in range(x.size):
            i = at if rows is None else rows[start + at]
            total += x[at] * curvature[i] * (moved[i] - mean[i])
    else:
        for at in range(x.size):
            i = at if rows is None else rows[start + at]
            total += x[at] * curvature[i] * moved[i]
    return total * columns.units[e]  # type: ignore[no-any-return]


@kernel
def _add_column(columns: Columns, rows: Any, e: int, step: float) -> None:
    j, k, step = columns.places[e], columns.classes[e], step * columns.units[e]
    start, stop = columns.starts[j], columns.starts[j + 1]
    x, moved, mean = columns.values[start:stop], columns.moved[k], columns.moved[-1]
    for at in range(x.size):
        moved[at if rows is None else rows[start + at]] += step * x[at]
    if columns.shares.size:
        shares = columns.shares[k]
        for at in range(x.size):
            i = at if rows is None else rows[start + at]
            mean[i] += step * x[at] * shares[i]

"""One sweep of block coordinate descent on min gradient·d + ½dᵀHd + λ·g(θ + d), in compiled code.

Tseng, "Convergence of a block coordinate descent method for nondifferentiable minimization", 2001.
`descent.py` repeats it for a rough step, and `quadratic/sweeps.py` for an exact answer. If the
arrays are in lanes (`util.lanes`), it serves several θ and λ at once.

g is any NamedTuple with the methods `minimize_block` and `total`, and with `starts`: block k holds
the entries starts[k] to starts[k + 1].
"""

from typing import Any, NamedTuple

import numpy as np

from tlambda.solvers.blockwise.columns import Columns, add_and_dot, add_step
from tlambda.solvers.blockwise.vectors import soft
from tlambda.util.arrays import Array
from tlambda.util.jit import dispatched, inlined, kernel
from tlambda.util.lanes import in_lanes

ENTRY_MARGIN = 1e-5
"""The greatest margin, as a share of the entry's gradient."""


class Quadratic(NamedTuple):
    """The smooth part of the objective, and the room that a sweep works in."""

    hessian: Columns
    metric: Array
    """A diagonal matrix that dominates each block's own part of H."""
    gradient: Array
    margins: Array
    """An entry leaves 0 only if its KKT violation exceeds this. A copy of a column in use has just
    that column's residual, so it stays at 0 instead of collecting the solver's errors."""
    before: Array
    """Each entry of θ before its last visit."""
    block: Array
    """Three rows of work space for one block."""


@dispatched
def minimize_block(g: Any, block: range, lam: Any, theta: Array, x: Array, a: Array) -> None:
    """Overwrite x with the block's θ + d at the minimum of x·d + ½a·d² + λ·g(θ + d).

    x and a start at the block's first entry. a may be overwritten too.
    """


@dispatched
def total(g: Any, theta: Array) -> Any:
    """g(θ)."""


@kernel
def sweep(
    q: Quadratic, g: Any, lam: Any, theta: Array, state: Array, is_full: bool, relief: float
) -> Any:
    """Step in each block in turn, and return the sum of the steps' squares in the metric.

    Unless `is_full`, it skips the blocks that did not move at their last visit, as at a kink.
    Blocks that are not 0 are over-relaxed, by taking the share `relief` off their metric.
    """
    progress: Any = 0 * lam, np.uintp(0), 0 * lam
    for k in range(g.starts.size - 1):
        start, stop = np.uintp(g.starts[k]), np.uintp(g.starts[k + 1])
        following = start + np.uintp(1)
        if stop == following:  # the compiler then drops the loops over the block
            entry = range(start, following)
            progress = _visit(q, g, entry, lam, theta, state, is_full, relief, progress)
        else:
            block = range(start, stop)
            progress = _visit(q, g, block, lam, theta, state, is_full, relief, progress)
    squares, last, owed = progress
    if owed:
        add_step(q.hessian, last, owed, state)
    return squares


@inlined
def _visit(
    q: Quadratic,
    g: Any,
    block: range,
    lam: Any,
    theta: Array,
    state: Array,
    is_due: bool,
    relief: float,
    progress: Any,
) -> Any:
    """Step in one block, if it `is_due` or has moved, and return the new `progress`.

    That is the sum of the steps' squares, and the last entry to move with its step, which the
    state is still owed.
    """
    gradient, margins, metric = in_lanes(q.gradient), in_lanes(q.margins), in_lanes(q.metric)
    slopes, x, a = in_lanes(q.block[0]), in_lanes(q.block[1]), in_lanes(q.block[2])
    before, first, (squares, last, owed) = in_lanes(q.before), block.start, progress
    for e in block:
        is_due |= bool(theta[e] != before[e])
    if not is_due:
        return progress
    for e in block:
        slopes[e - first] = gradient[e] + add_and_dot(q.hessian, last, owed, e, state)
        x[e - first], owed = theta[e], 0 * lam
    # An entry that passes its margin takes the full step, or it would leave its copy a violation.
    for _ in range(2):
        for e in block:
            x[e - first] = soft(slopes[e - first], margins[e] * (1 - (x[e - first] != 0)))
            a[e - first] = metric[e] * (1 - relief * (theta[first] != 0))
        minimize_block(g, block, lam, theta, x, a)
        enters = False
        for e in block:
            enters |= bool(x[e - first] * (1 - (theta[e] != 0)))
        if not enters:
            break
    for e in block:
        before[e], theta[e] = theta[e], x[e - first]
        step = theta[e] - before[e]
        if step:
            squares += metric[e] * step * step
            if e > first and owed:
                add_step(q.hessian, last, owed, state)
            last, owed = e, step
    return squares, last, owed

"""min gradient·d + ½dᵀHd + λ·g(θ + d), roughly, by sweeps of coordinate descent.

On sparse columns it takes several θ and λ at once, one in each lane. Steps are over-relaxed, the
more so the longer it runs. It stops when a sweep adds little to the earlier ones, since a Newton
step need not be exact.
"""

from typing import Any

import numpy as np

from tlambda.solvers.blockwise.columns import Columns, add_step, hessian_dot
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.sweep import ENTRY_MARGIN, Quadratic, sweep
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import vectorized
from tlambda.util.lanes import in_lanes, lane_zeros, to_lanes

ACCURACY, SWEEPS = 0.01, 20
"""It stops when a sweep adds this share to the step, or after so many sweeps."""

GRAM_ACCURACY, GRAM_SWEEPS = 0.15, 200
"""The same for a Schur complement. Finer steps there save few of Newton's."""

FULL_SWEEPS = 6
"""Groups at rest are visited in only one of this many sweeps."""

RAMP = 8
"""The relaxation factor rises from 1 towards 2, and is halfway there after this many sweeps."""


class RoughDescent:
    def __init__(
        self, g: Grouping, H: Columns, size: int, least: Any = 0.0, effort: int = 1
    ) -> None:
        """H has a state of this `size`, and its metric is at least `least`.

        On columns, `effort` multiplies the accuracy and the sweeps.
        """
        self.g, self.H, self.has_lanes = g, H, H.rows is not None
        zeros: Any = lane_zeros if self.has_lanes else np.zeros
        self.state, metric = zeros(size), zeros(g.l1.size)
        add_gershgorin_bounds(metric, g.starts, H, self.state, H.shares is not None)
        self.metric = np.maximum(metric, least + 1e-300)
        self.room = np.zeros_like(metric), np.zeros((3, *metric.shape))
        on_columns = ACCURACY / effort, SWEEPS * effort
        self.limits = (GRAM_ACCURACY, GRAM_SWEEPS) if H.is_gram else on_columns

    def __call__(
        self, theta: Array, gradient: Array, margins: Array, lams: Array, lanes: Any = None
    ) -> Array:
        """Each row of θ after its step, at its own λ. On sparse columns the rows go in `lanes`."""
        given = [
            to_lanes(each, lanes)[None] if self.has_lanes else each.copy("C")
            for each in (theta, lams, gradient, margins)
        ]
        for found, lam, slopes, margin in zip(*given, strict=True):
            self.state.fill(0.0)
            q = Quadratic(self.H, self.metric, slopes, margin, *self.room)
            descend(q, self.g, lam, found, self.state, *self.limits)
        return given[0][0].T[lanes] if self.has_lanes else given[0]


def entry_margins(
    theta: Array, gradient: Array, residual: Array, norms: Array, rounding: Array
) -> Array:
    """The `Quadratic.margins` of each row of θ, from the KKT residuals of its entries in use."""
    unsolved = (np.abs(residual) * (theta != 0) / norms).max(axis=1, keepdims=True)
    return np.minimum(3 * unsolved * norms, ENTRY_MARGIN * np.abs(gradient)) + rounding / 4  # type: ignore[no-any-return]


@vectorized
def descend(
    q: Quadratic, g: Grouping, lam: Array, theta: Array, state: Array, accuracy: float, sweeps: int
) -> None:
    """Overwrite θ with an approximate minimum."""
    lam, theta, state = in_lanes(lam)[0], in_lanes(theta), in_lanes(state)
    total = 0 * lam
    for turn in range(sweeps):
        latest = sweep(q, g, lam, theta, state, turn % FULL_SWEEPS == 0, turn / (2 * turn + RAMP))
        total += latest
        if not max(0.0, latest - accuracy**2 * total):
            break


@vectorized
def add_gershgorin_bounds(
    out: Array, starts: Indices, H: Columns, zeros: Array, is_coupled: bool
) -> None:
    """Add to `out` each entry's Gershgorin bound within its group's block of H.

    Coupled classes have negative entries off the diagonal. Adding a constant to the block, which
    lowers no eigenvalue, cancels most of them and so tightens the bound.
    """
    state = in_lanes(zeros)
    for k in range(starts.size - 1):
        start, stop, constant = starts[k], starts[k + 1], 0.0
        for e in range(start, stop):
            add_step(H, e, 1.0, state)
            for f in range(start, stop):
                entry = hessian_dot(H, f, state)
                if is_coupled and e == f == start < stop - 1:
                    constant = abs(entry) / (stop - start - 1)
                in_lanes(out)[e] += abs(entry + constant)
            add_step(H, e, -1.0, state)

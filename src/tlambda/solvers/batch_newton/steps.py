"""Proximal Newton steps for a batch, from a Hessian H of the loss.

Each returns, for every row of θ, about argmin gradient·d + ½dᵀHd + λ·g(θ + d), plus θ.
"""

from dataclasses import replace

import numpy as np

from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.solvers.blockwise.cholesky import damped_cholesky
from tlambda.solvers.blockwise.columns import Columns
from tlambda.solvers.blockwise.descent import RoughDescent
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.schur import SchurSteps
from tlambda.util.arrays import Array, Indices, Mask
from tlambda.util.lanes import to_lanes
from tlambda.util.products import SMALL

WIDE, FEW_ENTRIES = 6, 500
"""H is formed for up to this many times the numbers in a column, or for few entries."""

FLAT = 1e-3
"""The curvature given to a direction that the loss ignores, beside that of its entries."""


def steps_for(
    active: WorkingSet,
    g: Grouping,
    loss: SmoothLoss,
    etas: Array,
    curvature: Array,
    norms: Array,
    theta: Array,
    lam: float,
    damping: Array,
    effort: int,
) -> "SchurSteps | ColumnSteps":
    """The cheaper way to take steps, with the diagonal of H raised to at least `damping`.

    `theta` holds guesses at the solutions, each with its row of `curvature` and `damping`, and
    `lam` is their mean λ. `effort` multiplies the number of entries that count as few, and the
    sweeps of coordinate descent.
    """
    X, m, size = active.X, norms.size, curvature.mean()
    per_column = 4 * X.nnz / max(X.shape[1], 1) if active.is_sparse else X.shape[0]
    is_wide = m > max(WIDE * per_column, FEW_ENTRIES * effort)
    # Forming H from sparse columns costs more than all the sweeps, unless those are slow.
    is_quick = effort == 1 and g.sizes.max() <= active.K and not isinstance(loss, CoupledLoss)
    if active.is_sparse and (is_wide or (is_quick and X.nnz > SMALL)):
        return ColumnSteps(active, g, loss, curvature, damping, effort)
    curvature, damping = curvature.mean(axis=0), damping.mean(axis=0)
    if is_wide:
        return ColumnSteps(active, g, loss, curvature[None], damping[None], effort)
    if isinstance(loss, CoupledLoss):
        hessian = active.coupled_hessian(loss, etas.mean(axis=0), norms * np.sqrt(size))
    else:
        hessian = active.hessian(loss, curvature / size, norms)
    np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), damping / size / norms**2))
    if loss.is_shift_invariant:  # a feature in every class has a flat direction, so damp that
        rows = active.full_rows
        hessian[rows[:, None], rows[..., None]] += (
            FLAT * hessian[rows, rows].mean(axis=1)[:, None, None]
        )
    return SchurSteps(hessian, norms * np.sqrt(size), g, theta, lam)


class ColumnSteps:
    """Coordinate descent on the columns themselves, with the intercepts eliminated.

    That centres the columns by their curvatures. Otherwise a common one would crawl along with
    the intercept.
    """

    def __init__(
        self,
        active: WorkingSet,
        g: Grouping,
        loss: SmoothLoss,
        curvature: Array,
        damping: Array,
        effort: int,
    ) -> None:
        """`curvature` and `damping` have a row for each λ on sparse X, and else one for all."""
        X, places, classes = active.X, active.places, active.classes
        m, pack = int(np.sum(places < X.shape[1])), to_lanes if active.is_sparse else np.ravel
        shares = curvature / curvature.sum(axis=2, keepdims=True)
        cross = _intercept_rows(active, m, curvature, loss.is_shift_invariant * shares)
        corners = cross[..., m:] + damping[:, m:, None] * np.eye(places.size - m)
        self.whitener = np.linalg.inv([damped_cholesky(corner).T for corner in corners])
        self.means = self.whitener @ cross[..., :m]
        coupling = pack(shares.mT) if loss.is_shift_invariant else None
        units, size = active.units[places[:m]], curvature[0].size
        H = Columns.of(X, places[:m], classes[:m], size, units, pack((self.means / units).mT))
        H = H._replace(curvature=pack(curvature.mT), shares=coupling)
        size += len(corners[0]) + X.shape[0] * loss.is_shift_invariant
        self.descent = RoughDescent(g.take(np.arange(m)), H, size, pack(damping[:, :m]), effort)

    def rank(self, is_used: Mask) -> None:
        """The rank of H on some entries is not known without a factor."""

    def __call__(
        self, theta: Array, gradient: Array, margins: Array, lams: Array, rows: Indices
    ) -> Array:
        """These rows of the batch after their steps."""
        m, own = self.means.shape[2], rows if len(self.means) > 1 else [0]
        means, whitener = self.means[own], self.whitener[own]
        half = np.matvec(whitener, gradient[:, m:])
        slopes = gradient[:, :m] - np.vecmat(half, means)
        new = self.descent(theta[:, :m], slopes, margins[:, :m], lams, rows)
        half += np.matvec(means, new - theta[:, :m])
        return np.hstack([new, theta[:, m:] - np.vecmat(half, whitener)])


def _intercept_rows(active: WorkingSet, m: int, curvature: Array, shares: Array) -> Array:
    """For each row of `curvature`, the rows of H from entry m on, which are the intercepts'."""
    count, n, _ = curvature.shape
    classes, theirs = active.classes, active.classes[m:]
    rows, shares = np.empty((count, theirs.size, classes.size)), shares.mT[:, theirs]
    for k in np.unique(classes):
        own = np.flatnonzero(classes == k)
        slopes = curvature[:, None, :, k] * ((theirs == k)[:, None] - shares)
        alone = replace(active.take(own, 1.0), K=1, classes=0 * own)
        rows[..., own] = alone.gradient(slopes.reshape(-1, n, 1)).reshape(count, -1, own.size)
    return rows

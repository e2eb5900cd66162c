"""Proximal Newton steps for a batch, all from one Hessian H of the loss.

Each returns, for every row of θ, about argmin gradient·d + ½dᵀHd + λ·g(θ + d), plus θ.
"""

import numpy as np
from scipy import sparse

from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.solvers.blockwise.descent import WeightedColumns, descended, dominate, largest
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.schur import SchurSteps
from tlambda.util.arrays import Array, Mask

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

    `theta` holds guesses at the solutions, and `lam` is their mean λ. `effort` multiplies the
    number of entries that count as few, and the sweeps of coordinate descent.
    """
    X, m, size = active.X, norms.size, curvature.mean()
    per_column = 4 * X.nnz / max(X.shape[1], 1) if sparse.issparse(X) else X.shape[0]
    if m > max(WIDE * per_column, FEW_ENTRIES * effort):
        return ColumnSteps(active, g, loss, curvature, damping, effort)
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
    """Coordinate descent on the columns themselves, where H would be far larger than they are."""

    def __init__(
        self,
        active: WorkingSet,
        g: Grouping,
        loss: SmoothLoss,
        curvature: Array,
        damping: Array,
        effort: int,
    ) -> None:
        X, (n, K), places = active.with_ones(), curvature.shape, active.places
        if sparse.issparse(X):
            values, starts, rows = X.data, X.indptr.astype(np.uintp), X.indices.astype(np.uint32)
        else:
            values, starts, rows = X.ravel("F"), n * np.arange(X.shape[1] + 1, dtype=np.uintp), None
        units, curvature = np.append(active.units, 1.0)[places], curvature.T.copy()
        extents = starts[places], starts[places + 1]
        columns = WeightedColumns(
            values, *extents, active.classes, units, curvature, np.zeros((K + 1, n))
        )
        shares = curvature / curvature.sum(axis=0) if loss.is_shift_invariant else None
        self.g, self.of_loss, bounds = g, (None, columns, rows, shares), np.zeros(units.size)
        dominate(bounds, g.starts, columns, rows, shares)
        self.metric, self.effort = largest(np.maximum(bounds, damping), g), effort

    def rank(self, is_used: Mask) -> None:
        """The rank of H on some entries is not known without a factor."""

    def __call__(self, theta: Array, gradient: Array, lams: Array) -> Array:
        return descended(theta, gradient, lams, self.g, self.metric, self.of_loss, self.effort)

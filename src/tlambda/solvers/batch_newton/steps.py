"""Proximal Newton steps for a batch, all from one Hessian H of the loss.

Each returns, for every row of θ, about argmin gradient·d + ½dᵀHd + λ·g(θ + d), plus θ.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from tlambda.errors import SolverError
from tlambda.losses.base import SmoothLoss
from tlambda.solvers.batch_newton.blocks import Blocks
from tlambda.solvers.batch_newton.descent import Columns, descend, dominate
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.util.arrays import Array, Mask

ACCURACY, SWEEPS, COLUMN_SWEEPS = 0.02, 200, 18
"""Coordinate descent stops when a sweep adds this share to the step, or after so many sweeps."""

WIDE, FEW_ENTRIES = 6, 500
"""H is formed for few entries, or for up to this many times the numbers in a column."""

FLAT = 1e-3
"""The curvature given to a direction that the loss ignores, beside that of its entries."""


def steps_for(
    active: WorkingSet,
    g: Blocks,
    loss: SmoothLoss,
    curvature: Array,
    norms: Array,
    theta: Array,
    lam: float,
) -> "SchurSteps | ColumnSteps":
    """`theta` holds guesses at the solutions, and `lam` is in their midst."""
    X, m, size = active.X, norms.size, curvature.mean()
    per_column = 4 * X.nnz / max(X.shape[1], 1) if sparse.issparse(X) else X.shape[0]
    if m > max(WIDE * per_column, FEW_ENTRIES):
        return ColumnSteps(active, g, loss, curvature)
    hessian = active.hessian(loss, curvature / size, norms)
    if loss.is_shift_invariant:  # a feature in every class has a flat direction, so damp that
        rows = active.full_rows
        hessian[rows[:, None], rows[..., None]] += (
            FLAT * hessian[rows, rows].mean(axis=1)[:, None, None]
        )
    return SchurSteps(hessian, norms * np.sqrt(size), g, theta, lam)


class SchurSteps:
    """The entries on which g is smooth are eliminated by Cholesky, so that their correlations slow
    nothing. Coordinate descent is left with the Schur complement on the few near a kink.
    """

    def __init__(self, hessian: Array, units: Array, g: Blocks, theta: Array, lam: float) -> None:
        """`hessian` is that in θ·units."""
        self.hessian, self.units, self.dtype = hessian, units, hessian.dtype
        self.g, self.lam, self.centre = g, lam, theta.mean(axis=0)
        self._eliminate(g.is_smooth_between(theta, _beyond(theta, self.centre)))

    def _eliminate(self, is_smooth: Mask) -> None:
        self.is_smooth, smooth, rest = is_smooth, *map(np.flatnonzero, (is_smooth, ~is_smooth))
        self.of_smooth, self.of_rest = self.g.take(smooth), self.g.take(rest)
        rows, units = self.hessian[smooth], self.units[smooth]
        inner = rows.take(smooth, axis=1)
        if self.of_smooth.l2.any() or self.of_smooth.radii.any():
            inner += self.lam * self.of_smooth.hessian(self.centre[smooth]) / units / units[:, None]
        self.factor = _cholesky(inner)
        self.coupling = self._solve(rows.take(rest, axis=1), "T")
        schur = self.hessian[rest].take(rest, axis=1)
        least = 100 * np.finfo(self.dtype).eps * schur.diagonal() + np.finfo(self.dtype).tiny
        schur -= self.coupling.T @ self.coupling
        schur.flat[:: rest.size + 1] += least
        self.schur = schur * self.units[rest]
        self.schur *= self.units[rest, None]
        self.metric = _dominating(self.schur, self.of_rest)

    def rank(self, is_used: Mask) -> int:
        """That of H on some entries, which include the eliminated ones."""
        sizes, rest = self.hessian.diagonal(), is_used[~self.is_smooth]
        units = (self.units * np.sqrt(sizes))[is_used & ~self.is_smooth]
        schur = self.schur[np.ix_(rest, rest)] / units / units[:, None]
        least = np.finfo(self.dtype).eps ** 0.6
        rank = np.count_nonzero(self.factor.diagonal() ** 2 > least * sizes[self.is_smooth])
        if schur.diagonal().max(initial=0.0) > least:
            rank += linalg.lapack.dpstrf(schur, tol=least)[2]
        return int(rank)

    def _solve(self, right: Array, trans: str) -> Array:
        right = right.astype(self.dtype, copy=False)
        return linalg.solve_triangular(self.factor, right, trans, check_finite=False)  # type: ignore[no-any-return]

    def __call__(self, theta: Array, gradient: Array, lams: Array) -> Array:
        while True:
            new, smooth, rest = theta.copy(), self.is_smooth, ~self.is_smooth
            residual = gradient[:, smooth] + lams * self.of_smooth.gradient(theta[:, smooth])
            residual /= self.units[smooth]
            size = np.abs(residual).max(initial=0.0) or 1.0  # keeps float32 within its range
            half = self._solve(residual.T / size, "T")
            if rest.any():
                slopes = gradient[:, rest] - size * self.units[rest] * (half.T @ self.coupling)
                of_loss = self.schur, None, None, None
                found = _descended(theta[:, rest], slopes, lams, self.of_rest, self.metric, of_loss)
                new[:, rest], moved = found, (found - theta[:, rest]) * self.units[rest] / size
                half += self.coupling @ moved.T.astype(self.dtype)
            new[:, smooth] -= size / self.units[smooth] * self._solve(half, "N").T
            if self.g.is_smooth_between(theta, new)[smooth].all():
                return new
            self._eliminate(smooth & self.g.is_smooth_between(theta, _beyond(new, theta)))


class ColumnSteps:
    """Coordinate descent on the columns themselves, where H would be far larger than they are."""

    def __init__(self, active: WorkingSet, g: Blocks, loss: SmoothLoss, curvature: Array) -> None:
        X, (n, K), places = active.with_ones(), curvature.shape, active.places
        if sparse.issparse(X):
            values, starts, rows = X.data, X.indptr.astype(np.uintp), X.indices.astype(np.uint32)
        else:
            values, starts, rows = X.ravel("F"), n * np.arange(X.shape[1] + 1, dtype=np.uintp), None
        units, curvature = np.append(active.units, 1.0)[places], curvature.T.copy()
        extents = starts[places], starts[places + 1]
        columns = Columns(values, *extents, active.classes, units, curvature, np.zeros((K + 1, n)))
        shares = curvature / curvature.sum(axis=0) if loss.is_shift_invariant else None
        self.g, self.of_loss, bounds = g, (None, columns, rows, shares), np.zeros(units.size)
        dominate(bounds, g.starts, columns, rows, shares)
        self.metric = _largest(bounds, g)

    def rank(self, is_used: Mask) -> int:
        """That of H on some entries, if the columns are in general position."""
        return int(is_used.sum())

    def __call__(self, theta: Array, gradient: Array, lams: Array) -> Array:
        return _descended(theta, gradient, lams, self.g, self.metric, self.of_loss)


def _descended(
    theta: Array,
    gradient: Array,
    lams: Array,
    g: Blocks,
    metric: Array,
    of_loss: tuple[Any, Any, Any, Any],
) -> Array:
    new, columns, squares = theta.copy("C"), of_loss[1], _largest(g.l2, g)
    work = np.empty(metric.size), np.empty(metric.size, np.intp), ACCURACY
    for row, slopes, lam in zip(new, gradient.copy("C"), lams, strict=True):
        if columns:
            columns.moved.fill(0.0)
        times = Blocks(lam * g.l1, lam * g.l2, lam * g.radii, g.labels, g.starts)
        sweeps = COLUMN_SWEEPS if columns else SWEEPS
        descend(row, slopes, times, metric + lam * squares, *of_loss, row.copy(), *work, sweeps)
    return new


def _beyond(near: Array, far: Array) -> Array:
    """As far again from `far`: an entry that would then reach a kink may well do so."""
    return 2 * near - far


def _largest(values: Array, g: Blocks) -> Array:
    return np.maximum.reduceat(values, g.starts[:-1])[g.labels] if g.has_groups else values


def _dominating(hessian: Array, g: Blocks) -> Array:
    """Gershgorin's bound on each group's own block."""
    if not g.has_groups:
        return hessian.diagonal().copy()
    i, j = np.nonzero(g.labels[:, None] == g.labels)
    return _largest(np.bincount(i, np.abs(hessian[i, j])).astype(float), g)


def _cholesky(hessian: Array) -> Array:
    """Upper triangular, and damped by as little as dependent columns make necessary."""
    (potrf,), diagonal = linalg.get_lapack_funcs(["potrf"], [hessian]), hessian.diagonal().copy()
    for damping in np.finfo(hessian.dtype).eps * np.array([1e1, 1e3, 1e5]):
        np.fill_diagonal(hessian, diagonal * (1 + damping))
        factor, failed = potrf(hessian.T)
        if not failed:
            return factor  # type: ignore[no-any-return]
    raise SolverError("the loss has no curvature left")

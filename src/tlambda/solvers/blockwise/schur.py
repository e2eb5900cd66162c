"""min gradient·d + ½dᵀHd + λ·g(θ + d), roughly, for several θ and λ that share a dense H."""

import numpy as np
from scipy import linalg

from tlambda.solvers.blockwise.cholesky import damped_cholesky, solve_triangular
from tlambda.solvers.blockwise.columns import Columns
from tlambda.solvers.blockwise.descent import RoughDescent
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.util.arrays import Array, Mask


class SchurSteps:
    """Proximal Newton steps from a dense Hessian.

    The entries on which g is smooth are eliminated by Cholesky, so that their correlations slow
    nothing. Coordinate descent solves the Schur complement on the few that are near a kink.
    """

    def __init__(self, hessian: Array, units: Array, g: Grouping, theta: Array, lam: float) -> None:
        """Factor `hessian`, which is in θ·units, for solutions near the rows of θ and near λ."""
        self.hessian, self.units, self.dtype = hessian, units, hessian.dtype
        self.g, self.lam, self.centre = g, lam, theta.mean(axis=0)
        self._eliminate(g.is_smooth_between(theta, _beyond(theta, self.centre)))

    def _eliminate(self, is_smooth: Mask) -> None:
        """Factor the block of the smooth entries, and form the Schur complement on the rest."""
        self.is_smooth, smooth, rest = is_smooth, *map(np.flatnonzero, (is_smooth, ~is_smooth))
        self.of_smooth = self.g.take(smooth)
        rows, units = self.hessian[smooth], self.units[smooth]
        inner = rows.take(smooth, axis=1)
        if self.of_smooth.l2.any() or self.of_smooth.radii.any():
            inner += self.lam * self.of_smooth.hessian(self.centre[smooth]) / units / units[:, None]
        self.factor = damped_cholesky(inner)
        self.coupling = solve_triangular(self.factor, rows.take(rest, axis=1), "T")
        schur = self.hessian[rest].take(rest, axis=1)
        least = 100 * np.finfo(self.dtype).eps * schur.diagonal() + np.finfo(self.dtype).tiny
        schur -= self.coupling.T @ self.coupling
        schur.flat[:: rest.size + 1] += least
        self.schur = schur.astype(float, copy=False)
        columns = Columns.of_gram(self.schur.T, np.arange(rest.size), 0, self.units[rest])
        self.descent = RoughDescent(self.g.take(rest), columns, rest.size)

    def rank(self, is_used: Mask) -> int:
        """The rank of H on some entries, which include the eliminated ones."""
        sizes, rest = self.hessian.diagonal(), is_used[~self.is_smooth]
        units = np.sqrt(sizes[is_used & ~self.is_smooth], dtype=float)
        schur = self.schur[np.ix_(rest, rest)] / units / units[:, None]
        least = np.finfo(self.dtype).eps ** 0.6
        rank = np.count_nonzero(self.factor.diagonal() ** 2 > least * sizes[self.is_smooth])
        if schur.diagonal().max(initial=0.0) > least:
            rank += linalg.lapack.dpstrf(schur, tol=least)[2]
        return int(rank)

    def __call__(
        self, theta: Array, gradient: Array, margins: Array, lams: Array, _: object = None
    ) -> Array:
        """Each row of θ after its step. An entry that crosses a kink stops being eliminated."""
        while True:
            new, smooth, rest = theta.copy(), self.is_smooth, ~self.is_smooth
            residual = gradient[:, smooth] + lams * self.of_smooth.gradient(theta[:, smooth])
            residual /= self.units[smooth]
            size = np.abs(gradient / self.units).max() or 1.0  # keeps float32 within its range
            half = solve_triangular(self.factor, residual.T / size, "T")
            if rest.any():
                slopes = gradient[:, rest] - size * self.units[rest] * (half.T @ self.coupling)
                found = self.descent(theta[:, rest], slopes, margins[:, rest], lams)
                new[:, rest], moved = found, (found - theta[:, rest]) * self.units[rest] / size
                half += self.coupling @ moved.T.astype(self.dtype)
            new[:, smooth] -= size / self.units[smooth] * solve_triangular(self.factor, half, "N").T
            if self.g.is_smooth_between(theta, new)[smooth].all():
                return new
            self._eliminate(smooth & self.g.is_smooth_between(theta, _beyond(new, theta)))


def _beyond(near: Array, far: Array) -> Array:
    """The point past `near` that is twice as far from `far`."""
    return 2 * near - far

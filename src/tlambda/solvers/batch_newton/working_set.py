"""η as a linear function of some entries of θ, the coefficients with the intercepts last."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.losses.base import SmoothLoss
from tlambda.util.arrays import Array, Indices, reciprocal

BLOCK_ENTRIES = 500_000
"""The Hessian is summed over blocks of rows of about this size, which stay in the cache."""


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """Entry e adds θₑ times column places[e] of (X·units, 1) to column classes[e] of η.

    Products take one θ in each row. A batch of η has the shape (rows of θ, n, K), but is stored
    with n last, for NumPy's speed.
    """

    X: Any
    units: Array
    K: int
    places: Indices
    classes: Indices

    def single(self, norms: Array) -> "WorkingSet":
        """In float32, where products take a third of the time. `norms` keep it within range."""
        X = np.empty_like(self.X, np.float32)
        np.multiply(self.X, reciprocal(norms), out=X, casting="same_kind")
        return replace(self, X=X, units=norms)

    def take(self, entries: Indices, share: float) -> "WorkingSet":
        """Some entries. Their columns are copied if they are at most this share of all."""
        X, places, classes = self.X, self.places[entries], self.classes[entries]
        used = np.unique(places[places < X.shape[1]])
        if sparse.issparse(X) or used.size <= share * X.shape[1]:
            places = np.searchsorted(used, places)
            return WorkingSet(_columns(X, used), self.units[used], self.K, places, classes)
        return replace(self, places=places, classes=classes)

    def product(self, theta: Array) -> Array:
        (n, width), rows = self.X.shape, len(theta) * self.K
        whole = np.zeros((len(theta), self.K, width + 1))
        whole[:, self.classes, self.places] = theta
        flat = _times(whole[..., :width].reshape(rows, width) * self.units, self.X.T)
        eta = np.add(flat.reshape(-1, self.K, n), whole[..., width:], order="C")
        return eta.swapaxes(1, 2)

    def gradient(self, slopes: Array) -> Array:
        """In θ, from that in η."""
        flat = slopes.swapaxes(1, 2).reshape(-1, self.X.shape[0])
        whole = np.column_stack([_times(flat, self.X) * self.units, flat.sum(axis=1)])
        return whole.reshape(len(slopes), self.K, -1)[:, self.classes, self.places]

    def hessian(self, loss: SmoothLoss, curvature: Array, norms: Array) -> Array:
        """That in θ·norms, from the rows' weighted curvatures, n × K."""
        scales = np.append(self.units, 1.0)[self.places] / norms
        if self.K == 1:
            return self._gram(slice(None), np.sqrt(curvature), scales)
        hessian = np.zeros((scales.size, scales.size), self.X.dtype)
        if loss.is_shift_invariant:
            roots = curvature / np.sqrt(curvature.sum(axis=1, keepdims=True))
            hessian -= self._gram(slice(None), roots, scales)
        roots = np.sqrt(loss.diagonal(curvature))
        for k in np.unique(self.classes):
            own = np.flatnonzero(self.classes == k)
            hessian[np.ix_(own, own)] = self._gram(own, roots, scales)
        return hessian

    def _gram(self, some: Any, roots: Array, scales: Array) -> Array:
        X, places, classes, scales = self.X, self.places[some], self.classes[some], scales[some]
        if sparse.issparse(X):
            Z = self.with_ones()[:, places]
            owners = np.repeat(np.arange(places.size), np.diff(Z.indptr))
            Z.data *= roots[Z.indices, classes[owners]] * scales[owners]
            return (Z.T @ Z).toarray()  # type: ignore[no-any-return]
        gram, roots = np.zeros((places.size, places.size), X.dtype), roots.astype(X.dtype)
        step, is_one = max(BLOCK_ENTRIES // places.size, places.size), places == X.shape[1]
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            Z = _columns(X[rows] if X.size else roots[rows], places * ~is_one)
            Z[:, is_one] = 1.0
            Z *= roots[rows] if self.K == 1 else _columns(roots[rows], classes)
            gram += Z.T @ Z
        scales = scales.astype(X.dtype)
        gram *= scales
        gram *= scales[:, None]
        return gram

    def with_ones(self) -> Any:
        """X and then the intercept's column, by columns."""
        n, width = self.X.shape
        if sparse.issparse(self.X):
            return sparse.hstack([self.X, sparse.csc_array(np.ones((n, 1)))], format="csc")
        columns = np.ones((n, width + 1), self.X.dtype, order="F")
        columns[:, :-1] = self.X
        return columns


def _columns(X: Any, some: Indices) -> Any:
    """A copy, gathered in the order in which X is stored."""
    return (
        X.take(some, axis=1) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[:, some]
    )


def _times(rows: Array, X: Any) -> Array:
    """rows·X, in the precision of X."""
    if X.dtype == rows.dtype:
        return rows @ X  # type: ignore[no-any-return]
    size = max(rows.max(initial=0.0), -rows.min(initial=0.0)) or np.float64(1.0)
    single = np.multiply(rows, 1 / size, out=np.empty_like(rows, X.dtype), casting="same_kind")
    return size * (single @ X)  # type: ignore[no-any-return]

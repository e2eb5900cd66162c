"""η as a linear function of some entries of θ, the coefficients with the intercepts last."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.util.arrays import Array, Indices, reciprocal
from tlambda.util.products import product
from tlambda.util.threads import cached_property

BLOCK_ENTRIES = 500_000
"""The Hessian is summed over blocks of rows of about this size, which stay in the cache."""


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """Some entries of θ, with their columns of X.

    Entry e adds θₑ times column places[e] of (X·units, 1) to column classes[e] of η. Products take
    one θ in each row. A batch of η has the shape (rows of θ, n, K), but is stored with n last, for
    NumPy's speed.
    """

    X: Any
    units: Array
    K: int
    places: Indices
    classes: Indices

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    def single(self, norms: Array) -> "WorkingSet":
        """A copy in float32, for quicker products. Dividing by `norms` keeps it in range."""
        X, units = np.empty_like(self.X, np.float32), np.zeros(self.X.shape[1] + 1)
        units[self.places] = norms
        np.multiply(self.X, reciprocal(units[:-1]), out=X, casting="same_kind")
        return replace(self, X=X, units=units[:-1])

    def take(self, entries: Indices, share: float) -> "WorkingSet":
        """The working set of some entries, with their columns copied if at most `share` of X."""
        X, places, classes = self.X, self.places[entries], self.classes[entries]
        used = np.unique(places[places < X.shape[1]])
        if used.size < X.shape[1] and (self.is_sparse or used.size <= share * X.shape[1]):
            places = np.searchsorted(used, places)
            return WorkingSet(_columns(X, used), self.units[used], self.K, places, classes)
        return replace(self, places=places, classes=classes)

    @cached_property
    def full_rows(self) -> Indices:
        """A row of K entries for each feature that is here in every column of η."""
        full = np.flatnonzero(np.bincount(self.places)[self.places] == self.K)
        return full[np.argsort(self.places[full])].reshape(-1, self.K)

    @cached_property
    def peaks(self) -> Array:
        """For each entry, the most that a unit step in it changes any η."""
        peaks = (
            np.abs(self.X).max(axis=0).toarray()
            if self.is_sparse
            else np.maximum(self.X.max(axis=0), -self.X.min(axis=0))
        )
        return np.append(peaks * self.units, 1.0)[self.places]

    def product(self, theta: Array) -> Array:
        """What each row of θ adds to η."""
        n, width = self.X.shape
        whole = np.zeros((len(theta), self.K, width + 1))
        whole[:, self.classes, self.places] = theta
        flat = whole[..., :width].reshape(len(theta) * self.K, width) * self.units
        eta = np.empty((len(flat), n))
        _multiply(flat, self.X.T, 1.0, eta)
        eta += whole[..., width].reshape(-1, 1)
        return eta.reshape(-1, self.K, n).swapaxes(1, 2)

    def gradient(self, slopes: Array) -> Array:
        """The gradient in θ, for each gradient in η of a batch."""
        n, width = self.X.shape
        flat = slopes.swapaxes(1, 2).reshape(-1, n)
        whole = np.empty((len(flat), width + 1))
        _multiply(flat, self.X, self.units, whole[:, :-1])
        whole[:, -1] = flat.sum(axis=1)
        whole = whole.reshape(len(slopes), self.K * (width + 1))
        return whole.take(self.classes * (width + 1) + self.places, axis=1)  # type: ignore[no-any-return]

    def hessian(self, loss: SmoothLoss, curvature: Array, norms: Array) -> Array:
        """The loss's Hessian in θ·norms, from the rows' weighted curvatures, which are n × K."""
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

    def coupled_hessian(self, loss: CoupledLoss, eta: Array, norms: Array) -> Array:
        """The Hessian in θ·norms of a loss that couples rows, and so has no intercept."""
        is_whole = np.array_equal(self.places, np.arange(self.X.shape[1]))
        gram = loss.gram(eta, self.X if is_whole else _columns(self.X, self.places))
        scales = (self.units[self.places] / norms).astype(gram.dtype)
        return gram * scales * scales[:, None]

    def _gram(self, some: Any, roots: Array, scales: Array) -> Array:
        """The Gram matrix of some entries' columns, times `roots` by row and `scales` by column."""
        X, places, classes, scales = self.X, self.places[some], self.classes[some], scales[some]
        if self.is_sparse:
            Z = sparse.hstack([X, sparse.csc_array(np.ones((X.shape[0], 1)))], "csc")[:, places]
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


def _columns(X: Any, some: Indices) -> Any:
    """A copy of some columns, gathered in the order in which X is stored."""
    return (
        X.take(some, axis=1) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[:, some]
    )


def _multiply(rows: Array, X: Any, units: Array | float, out: Array) -> None:
    """Put rows·X·units in `out`, computed in the precision of X."""
    size = 1.0
    if X.dtype != rows.dtype:
        size = max(rows.max(initial=0.0), -rows.min(initial=0.0)) or 1.0
        rows = np.multiply(rows, 1 / size, out=np.empty_like(rows, X.dtype), casting="same_kind")
    np.multiply(product(rows, X), np.float64(size) * units, out=out)

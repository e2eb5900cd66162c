"""The few operations that engines need from the centred, scaled, weighted matrix A."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tlambda.util.arrays import Array, Indices, Mask
from tlambda.util.products import product
from tlambda.util.threads import cached_property

BLOCK_ENTRIES = 2_000_000
"""Work that needs a copy takes this many numbers at a time, so that A is never copied whole."""


class Parts(NamedTuple):
    """A = entries − left·right. Sparse entries leave their centring to the thin second term."""

    entries: Any
    left: Array
    right: Array


class Matrix(ABC):
    """A, dense or sparse. Products take one vector, or several as the rows of an array."""

    norms: Array
    """‖aⱼ‖ for each column; exactly 0 for a column that centring removed."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def stored(self) -> int:
        """The number of entries held in memory."""

    @abstractmethod
    def dot(self, coefs: Array) -> Array:
        """A·b."""

    @abstractmethod
    def tdot(self, residuals: Array) -> Array:
        """Aᵀ·r."""

    @abstractmethod
    def take(self, columns: Indices) -> "Matrix":
        """Some columns, as a matrix of the same kind."""

    @abstractmethod
    def zeroed(self, columns: Mask) -> "Matrix":
        """A copy in which some columns are 0."""

    @abstractmethod
    def rows(self, rows: slice = slice(None)) -> Array:
        """Some rows as a dense array, which the caller must not write to."""

    @abstractmethod
    def gram(self, other: Any = None) -> Array:
        """AᵀB as a new array, for B a matrix of the same kind; by default AᵀA."""

    @abstractmethod
    def row_gram(self, scales: Array) -> Array:
        """A·diag(scales)²·Aᵀ as a new array."""

    def parts(self) -> Parts:
        """A as its stored entries and a low-rank term, so that a solver can keep it sparse."""
        n, p = self.shape
        return Parts(self.rows(), np.zeros((n, 0)), np.zeros((0, p)))

    def diagonal(self) -> Array | None:
        """The diagonal of A, if A is sparse and diagonal with no zero there; otherwise None."""
        return None


@dataclass(frozen=True, eq=False)
class DenseMatrix(Matrix):
    array: Array
    norms: Array
    known_gram: Array | None = None
    """AᵀA where it is already known, as when A is a Cholesky factor."""

    @classmethod
    def of(cls, array: Array) -> "DenseMatrix":
        return cls(array, np.sqrt(np.einsum("ij,ij->j", array, array)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    @property
    def stored(self) -> int:
        return self.array.size

    def dot(self, coefs: Array) -> Array:
        if self.stored > 100_000:
            used = np.flatnonzero(np.atleast_2d(coefs).any(axis=0))
            # Gathering a column costs about as much as streaming ten.
            if 10 * used.size < self.shape[1]:
                return product(coefs[..., used], self._columns(used).T)
        return product(coefs, self.array.T)

    def tdot(self, residuals: Array) -> Array:
        return product(residuals, self.array)

    def take(self, columns: Indices) -> "DenseMatrix":
        return DenseMatrix(self._columns(columns), self.norms[columns])

    def zeroed(self, columns: Mask) -> "DenseMatrix":
        return DenseMatrix(self.array * ~columns, self.norms * ~columns)

    def _columns(self, columns: Indices) -> Array:
        """A copy of some columns. `take` is quicker where the rows are short and contiguous."""
        if self.array.flags.c_contiguous and self.shape[0] > self.shape[1]:
            return self.array.take(columns, axis=1)
        return self.array[:, columns]

    def rows(self, rows: slice = slice(None)) -> Array:
        return self.array[rows]

    def gram(self, other: Any = None) -> Array:
        if other is None and self.known_gram is not None:
            return self.known_gram.copy()
        return self.array.T @ (other or self).array

    def row_gram(self, scales: Array) -> Array:
        n, p = self.shape
        if (scales == 1).all():
            return self._row_gram.copy()
        result, step = np.zeros((n, n)), max(n, BLOCK_ENTRIES // n)
        for start in range(0, p, step):
            block = self.array[:, start : start + step] * scales[start : start + step]
            result += block @ block.T
        return result

    @cached_property
    def _row_gram(self) -> Array:
        """A·Aᵀ, cached because it is most of the cost of every ridge fit to wide data."""
        return self.array @ self.array.T


@dataclass(frozen=True, eq=False)
class SparseMatrix(Matrix):
    """A = entries − left·rightᵀ, so that centring fills nothing in.

    All but `dot` and `rows` rely on `right` being zero or the columns' weighted means.
    """

    entries: Any
    """A SciPy CSC array."""
    left: Array
    right: Array
    norms: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.size, self.right.size

    @property
    def stored(self) -> int:
        return int(self.entries.nnz)

    def dot(self, coefs: Array) -> Array:
        if coefs.ndim == 2 and 4 * (used := np.flatnonzero(coefs.any(axis=0))).size < self.shape[1]:
            return self.take(used).dot(coefs[:, used])
        result: Array = self.entries @ coefs if coefs.ndim == 1 else product(coefs, self._transpose)
        result -= np.multiply.outer(coefs @ self.right, self.left)
        return result

    def tdot(self, residuals: Array) -> Array:
        if self.right.any():  # centring the residuals centres the columns
            shares = residuals @ self.left / (self.left @ self.left)
            residuals = residuals - np.multiply.outer(shares, self.left)
        if residuals.ndim == 1:
            return self._transpose @ residuals  # type: ignore[no-any-return]
        return product(residuals, self.entries)

    @cached_property
    def _transpose(self) -> Any:
        """The transpose, cached since making the view takes longer than a small product."""
        return self.entries.T

    def take(self, columns: Indices) -> "SparseMatrix":
        return SparseMatrix(
            self.entries[:, columns], self.left, self.right[columns], self.norms[columns]
        )

    def zeroed(self, columns: Mask) -> "SparseMatrix":
        entries = self.entries.multiply(~columns).tocsc()
        entries.eliminate_zeros()
        return SparseMatrix(entries, self.left, self.right * ~columns, self.norms * ~columns)

    def rows(self, rows: slice = slice(None)) -> Array:
        block: Array = self.entries[rows].toarray()
        return block - np.outer(self.left[rows], self.right)

    def gram(self, other: Any = None) -> Array:
        other = other or self
        result: Array = (self.entries.T @ other.entries).toarray()
        # `right` holds the column means, so entriesᵀ·left = ‖left‖²·right.
        result -= np.outer((self.left @ self.left) * self.right, other.right)
        return result

    def row_gram(self, scales: Array) -> Array:
        entries, right = self.entries.multiply(scales).tocsr(), self.right * scales
        result: Array = (entries @ entries.T).toarray()
        shift = np.outer(entries @ right - (right @ right) / 2 * self.left, self.left)
        result -= shift + shift.T
        return result

    def parts(self) -> Parts:
        rank = int(self.right.any())
        return Parts(self.entries, self.left[:, None][:, :rank], self.right[None][:rank])

    def diagonal(self) -> Array | None:
        n, p = self.shape
        if n != p or self.stored != p or self.right.any():
            return None
        diagonal: Array = self.entries.diagonal()
        return diagonal if diagonal.all() else None

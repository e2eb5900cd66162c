"""The smooth piece of a penalty on which a point lies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.util.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Piece:
    """The points b + u·basis, for u of length m, on which g is smooth while room + edges·u > 0.

    They keep b's zeros, ties and active bounds. Derivatives are with respect to u, at u = 0, and
    g's Hessian is diag(curvature) − raysᵀ·rays. The matrices are SciPy CSR arrays.
    """

    basis: Any
    """m × p. Its rows have disjoint supports."""
    gradient: Array
    curvature: Array
    rays: Any
    """k × m. Its rows have disjoint supports."""
    edges: Any
    room: Array

    @classmethod
    def linear(cls, basis: Any, gradient: Array, edges: Any, room: Array) -> "Piece":
        """A piece on which g has no curvature."""
        m = gradient.size
        return cls(basis, gradient, np.zeros(m), sparse.csr_array((0, m)), edges, room)

    @classmethod
    def separable(
        cls, b: Array, free: Indices, start: Any, stop: Any, slopes: Array, curvature: Array
    ) -> "Piece":
        """A piece on which each coefficient in `free` moves alone, from `start` to `stop`."""
        room = np.append(b[free] - start, stop - b[free])
        ends, m = np.flatnonzero(room < np.inf), free.size
        edges = unit_rows(ends % (m or 1), m, np.where(ends < m, 1.0, -1.0))
        rays = sparse.csr_array((0, m))
        return cls(unit_rows(free, b.size), slopes, curvature, rays, edges, room[ends])

    def take(self, rows: Indices) -> "Piece":
        """The part of the piece that these rows of the basis span."""
        if rows.size == self.gradient.size:
            return self
        basis, rays, edges = self.basis[rows], self.rays[:, rows], self.edges[:, rows]
        return Piece(basis, self.gradient[rows], self.curvature[rows], rays, edges, self.room)

    def hessian(self) -> Array:
        """g's Hessian, as a dense m × m matrix."""
        hessian = np.diag(self.curvature)
        return hessian - (self.rays.T @ self.rays).toarray() if self.rays.nnz else hessian


def unit_rows(columns: Indices, width: int, entries: Any = 1.0) -> Any:
    """The CSR array whose row i has one entry, in `columns[i]`."""
    m = columns.size
    return sparse.csr_array((entries * np.ones(m), columns.copy(), np.arange(m + 1)), (m, width))

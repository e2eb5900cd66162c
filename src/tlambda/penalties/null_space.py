"""The null space of a penalty's sparse matrix D."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from tlambda.util.arrays import EPS, Array, reciprocal


def null_space(rows: Any) -> Any:
    """A basis, as columns, for a CSR array without empty rows.

    For the edges of a graph it is the connected components, whose ties are then exact.
    """
    (m, p), sizes = rows.shape, np.sqrt(rows.power(2).sum(axis=1))
    if (np.diff(rows.indptr) == 2).all() and not rows.sum(axis=1).any():
        count, labels = connected_components(rows.T @ rows, directed=False)
        return np.equal.outer(labels, np.arange(count)).astype(float)
    D, count = sparse.diags_array(1 / sizes) @ rows, max(p - m, 0) + 16
    while D.nnz < 20 * m and count < p / 8:
        values, vectors = _least_singular(D, count)
        if (is_null := values <= EPS * max(m, p)).sum() <= count / 2 + max(p - m, 0) / 2:
            return vectors[:, is_null]
        count *= 4
    return linalg.null_space(D.toarray())


def error_in_image(terms: Sequence[Any], basis: Array, vectors: Array) -> Array:
    """For each row v, the rounding error in v·b, where b is a unit vector of the null space.

    D·b is 0 only up to some e of rounding size, which moves v·b by e·D⁺ᵀv. `basis` spans that
    space, and the `terms` of a structure make up D.
    """
    if all(term.D is None for term in terms):  # such a basis is exact
        return np.zeros(len(vectors))
    rows = sparse.vstack([term.matrix[term.penalized] for term in terms], format="csr")
    D = sparse.diags_array(reciprocal(np.sqrt(rows.power(2).sum(axis=1)))) @ rows
    (m, p), outside = D.shape, vectors.T - basis @ np.linalg.lstsq(basis, vectors.T)[0]
    duals = _augmented_solver(D)(np.pad(outside, ((0, m), (0, 0))))[p:]
    return 64 * EPS * np.linalg.norm(duals, axis=0)  # type: ignore[no-any-return]


def _augmented_solver(D: Any) -> Any:
    """Multiplication by the inverse of [[δ, Dᵀ], [D, −δ]], for a δ of rounding size."""
    (m, p), shift = D.shape, 64 * EPS
    blocks = [[shift * sparse.eye_array(p), D.T], [D, -shift * sparse.eye_array(m)]]
    return splu(sparse.block_array(blocks, format="csc")).solve


def _least_singular(D: Any, count: int) -> tuple[Array, Array]:
    """Singular values and right vectors, by inverse subspace iteration. DᵀD is never formed."""
    (m, p), solve = D.shape, _augmented_solver(D)
    basis = np.random.default_rng(0).normal(size=(p, count))
    for _ in range(4):
        basis = np.linalg.qr(solve(np.pad(basis, ((0, m), (0, 0))))[:p])[0]
    _, values, turn = linalg.svd(np.pad(D @ basis, ((0, count), (0, 0))), full_matrices=False)
    return values, basis @ turn.T

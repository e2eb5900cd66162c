"""The KKT system of tall or sparse data, reduced to normal equations in the coefficients.

The rows of B are eliminated into M = H + ρ + Bᵀδ⁻¹B. The variables of one row's loss, or of one
term of g, touch only that row or term, so they are eliminated block by block. So are the fitted
values, by their links. That leaves AᵀWA + DᵀVD, as in the Frisch–Newton method (Portnoy and
Koenker, 1997), which BLAS factors. A few long rows of B are added by their Schur complement.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.conic.cholesky import Band, Cholesky
from tlambda.conic.program import ConeProgram
from tlambda.conic.sparse_ldl import LOCAL, SparseLDL
from tlambda.util.arrays import Array

LONG_ROWS = 100
"""The most long rows of B that are kept apart. More are added to M like the short ones."""

DENSE_LIMIT, BAND_LIMIT = 8000, 400_000_000
"""The most rows in a dense factor, and the most entries in a banded one."""


class NormalEquations:
    """`solve` takes a vector, or several as columns. Making one raises `LinAlgError` if the
    system does not suit the method."""

    def __init__(
        self, program: ConeProgram, H: Any, B: Any, diagonal: Array, is_dense: bool
    ) -> None:
        """`diagonal` is ρ and then each δ. `is_dense` asks for a factor that suits many solves."""
        self.program, self.B, size = program, B, program.size
        rho, delta, _ = np.split(diagonal, [size, size + B.shape[0]])
        lengths = np.diff(B.indptr)  # a budget's row may be short, yet join all the blocks
        is_long = lengths > np.min(2 * np.sort(lengths)[-5:] + 4, initial=LOCAL)
        self._is_long = is_long & (is_long.sum() <= LONG_ROWS)
        self._stiffness = np.where(self._is_long, 0.0, 1 / delta)[:, None]
        roots, many = np.sqrt(self._stiffness[:, 0]), is_long & ~self._is_long
        own = H + _dense_gram(B[many], roots[many]) if many.any() else H
        self._local = SparseLDL.of(own, rho, scaled_rows(B, roots * ~is_long), program.fitted.stop)
        self._S = S = self._local.complement()
        self._factor = self._factored(S, is_dense)
        if self._is_long.any():
            self._long = B[self._is_long].toarray()
            none = np.zeros((program.y.size, len(self._long)))
            self._moves = self._without_long_rows(self._long.T, none)
            self._long_factor = Cholesky(
                self._long @ self._moves[0] + np.diag(delta[self._is_long])
            )

    @property
    def is_cheap(self) -> bool:
        """Whether the factor takes so little work that a sparse LU would fill in little too."""
        band = self._factor.band
        return (band.cost if band else 3 * self._others.size**3) <= 3e7

    def _factored(self, S: Any, is_dense: bool) -> Cholesky:
        """The factor of the normal equations, from the matrix S of all but the local variables."""
        program, A, p = self.program, self.program.A, self.program.p
        self._others = others = np.delete(np.arange(S.shape[0]), program.fitted)
        if not program.links.size:
            of_data, rest = program.gram / program.data_compliance, S
        else:
            rows = scaled_rows(S[program.fitted], 1 / program.links)
            weights, cross = rows[:, program.fitted] / program.links, rows[:, others]
            of_data, rest = _weighted_gram(A, sparse.csr_array(weights)), S[others][:, others]
            if cross.nnz:
                both = sparse.csr_array(A.T @ cross)
                both.resize(rest.shape)
                rest = rest + both + both.T
        if sparse.issparse(of_data):
            of_data = sparse.csr_array(of_data)
            of_data.resize(rest.shape)
            band = _band(program, whole := sparse.csr_array(rest + of_data))
            if others.size > DENSE_LIMIT or (band.cost < others.size**3 / 8 and not is_dense):
                if band.order.size * band.width > BAND_LIMIT or band.cost > others.size**3 / 8:
                    raise np.linalg.LinAlgError("no narrow band")
                return Cholesky(whole, band)
            return Cholesky(whole.toarray())
        if others.size > DENSE_LIMIT:
            raise np.linalg.LinAlgError("too many variables")
        whole = rest.toarray()
        whole[:p, :p] += of_data
        return Cholesky(whole)

    def solve(self, right: Array) -> Array:
        B, size = self.B, self.program.size
        top, middle, bottom = np.split(right.reshape(len(right), -1), [size, size + B.shape[0]])
        dx, dw = self._without_long_rows(top + B.T @ (self._stiffness * middle), bottom)
        if self._is_long.any():
            long = self._long_factor.solve(self._long @ dx - middle[self._is_long])
            dx, dw = dx - self._moves[0] @ long, dw - self._moves[1] @ long
        dv = self._stiffness * (B @ dx - middle)
        if self._is_long.any():
            dv[self._is_long] = long
        return np.vstack([dx, dv, dw]).reshape(right.shape)

    def _without_long_rows(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        """dx and dw, where M·dx + [A, −F]ᵀdw = top and the data's equations have `bottom`."""
        program, A, p, S = self.program, self.program.A, self.program.p, self._S
        fitted, links, dw = program.fitted, program.links[:, None], np.empty_like(bottom)

        def solve_complement(reduced: Array) -> Array:
            kept = np.zeros_like(reduced)
            if not links.size:
                reduced[:p] += A.T @ bottom / program.data_compliance
                kept = self._factor.solve(reduced)
                dw[:] = (A @ kept[:p] - bottom) / program.data_compliance
            else:
                kept[fitted] = -bottom / links
                left = reduced - S @ kept
                left[:p] += A.T @ (left[fitted] / links)
                kept[self._others] = self._factor.solve(left[self._others])
                kept[fitted] += A @ kept[:p] / links
                dw[:] = (S @ kept - reduced)[fitted] / links
            return kept

        return self._local.solve(top, solve_complement), dw


def scaled_rows(matrix: Any, scales: Array) -> Any:
    values = matrix.data * np.repeat(scales, np.diff(matrix.indptr))
    scaled = sparse.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    scaled.eliminate_zeros()
    return scaled


def _dense_gram(rows: Any, scales: Array) -> Any:
    """The Gram matrix of many long rows, each times its scale, by BLAS."""
    used = np.flatnonzero(np.bincount(rows.indices))
    if used.size * max(used.size, scales.size) > DENSE_LIMIT**2:
        raise np.linalg.LinAlgError("too many long rows")
    places, lengths = np.zeros((2, rows.shape[1] + 1), rows.indices.dtype)
    places[used], lengths[used + 1] = np.arange(used.size), used.size
    block = sparse.csr_array((rows.data, places[rows.indices], rows.indptr)).toarray()
    block *= scales[:, None]
    entries = (block.T @ block).ravel(), np.tile(used, used.size), lengths.cumsum()
    return sparse.csr_array(entries, shape=2 * rows.shape[1:])


def _weighted_gram(A: Any, weights: Any) -> Any:
    """AᵀWA, for a sparse positive semidefinite W."""
    if sparse.issparse(A) or weights.nnz > weights.shape[0]:
        return (A.T @ (weights @ A)).T  # by rows, if it is sparse
    scaled = A * np.sqrt(weights.diagonal())[:, None]
    return scaled.T @ scaled


def _band(program: ConeProgram, matrix: Any) -> Band:
    """The band of the program's normal equations, which is found once for each size."""
    known = vars(program).setdefault("bands", {})
    if matrix.shape not in known:
        known[matrix.shape] = Band(matrix)
    return known[matrix.shape]  # type: ignore[no-any-return]

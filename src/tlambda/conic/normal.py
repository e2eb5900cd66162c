"""The KKT system of tall or sparse data, reduced to normal equations in the coefficients.

The rows of B are eliminated into M = H + ρ + Bᵀδ⁻¹B. The variables of one row's loss, or of one
term of g, touch only that row or term, so they are eliminated block by block. So are the fitted
values, by their links. That leaves AᵀWA + DᵀVD, as in the Frisch–Newton method (Portnoy and
Koenker, 1997), which BLAS factors. A few long rows of B are added by their Schur complement.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tlambda.conic.cholesky import Band, Cholesky
from tlambda.conic.program import ConeProgram
from tlambda.util.arrays import Array, Mask

LOCAL = 64
"""The most variables in a block that is eliminated, and the most entries in a short row."""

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
        W = _scaled_rows(B[~is_long], roots[~is_long]) if is_long.any() else _scaled_rows(B, roots)
        own = H + sparse.diags_array(rho)
        if many.any():
            own = own + _dense_gram(B[many], roots[many])
        M = sparse.csr_array(W.T @ W + own)
        is_local, self._half = _local_factor(M, program.fitted.stop)
        keep = sparse.eye_array(size, format="csr")[:, ~is_local]
        # N lets the local variables follow the others. Forming NᵀMN from W·N cancels nothing.
        self._N = N = sparse.csr_array(keep - self._half.T @ (self._half @ (M @ keep)))
        self._S = S = sparse.csr_array((T := W @ N).T @ T + N.T @ (own @ N))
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
        return (band.cost if band else self._others.size**3 / 3) <= 3e7

    def _factored(self, S: Any, is_dense: bool) -> Cholesky:
        """The factor of the normal equations, from the matrix S of all but the local variables."""
        program, A, p = self.program, self.program.A, self.program.p
        self._others = others = np.delete(np.arange(S.shape[0]), program.fitted)
        if not program.links.size:
            of_data, rest = program.gram / program.data_compliance, S
        else:
            rows = _scaled_rows(S[program.fitted], 1 / program.links)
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
        reduced, fitted, links = self._N.T @ top, program.fitted, program.links[:, None]
        kept = np.zeros_like(reduced)
        if not links.size:
            reduced[:p] += A.T @ bottom / program.data_compliance
            kept = self._factor.solve(reduced)
            dw = (A @ kept[:p] - bottom) / program.data_compliance
        else:
            kept[fitted] = -bottom / links
            left = reduced - S @ kept
            left[:p] += A.T @ (left[fitted] / links)
            kept[self._others] = self._factor.solve(left[self._others])
            kept[fitted] += A @ kept[:p] / links
            dw = (S @ kept - reduced)[fitted] / links
        return self._N @ kept + self._half.T @ (self._half @ top), dw


def _scaled_rows(matrix: Any, scales: Array) -> Any:
    values = matrix.data * np.repeat(scales, np.diff(matrix.indptr))
    scaled = sparse.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    scaled.eliminate_zeros()
    return scaled


def _dense_gram(rows: Any, scales: Array) -> Any:
    """The Gram matrix of many long rows, each times its scale, by BLAS."""
    used = np.flatnonzero(np.bincount(rows.indices))
    if used.size * max(used.size, scales.size) > DENSE_LIMIT**2:
        raise np.linalg.LinAlgError("too many long rows")
    block, lengths = rows[:, used].toarray() * scales[:, None], np.zeros(rows.shape[1] + 1, int)
    lengths[used + 1] = used.size
    entries = (block.T @ block).ravel(), np.tile(used, used.size), lengths.cumsum()
    return sparse.csr_array(entries, shape=2 * rows.shape[1:])


def _weighted_gram(A: Any, weights: Any) -> Any:
    """AᵀWA, for a sparse positive semidefinite W."""
    if sparse.issparse(A) or weights.nnz > weights.shape[0]:
        return A.T @ (weights @ A)
    scaled = A * np.sqrt(weights.diagonal())[:, None]
    return scaled.T @ scaled


def _band(program: ConeProgram, matrix: Any) -> Band:
    """The band of the program's normal equations, which is found once for each size."""
    known = vars(program).setdefault("bands", {})
    if matrix.shape not in known:
        known[matrix.shape] = Band(matrix)
    return known[matrix.shape]  # type: ignore[no-any-return]


def _local_factor(M: Any, first: int) -> tuple[Mask, Any]:
    """The variables from `first` on that M links in small blocks; and L⁻¹, for M = L·Lᵀ on those.

    M⁻¹ itself would spread its rounding error into the directions that constraints hold stiff.
    """
    size, lengths = M.shape[0], np.diff(M.indptr)
    is_local = (np.arange(size) >= first) & (lengths <= 2 * LOCAL)
    rows, columns = np.repeat(np.arange(size), lengths), M.indices
    is_inner = is_local[rows] & is_local[columns]
    rows, columns, values = rows[is_inner], columns[is_inner], M.data[is_inner]
    if rows.size == is_local.sum():  # each is alone
        return is_local, sparse.csr_array((values**-0.5, (rows, columns)), M.shape)
    labels = connected_components(sparse.coo_array((values, (rows, columns)), M.shape), False)[1]
    sizes = np.bincount(labels)[labels] * is_local
    parts = [(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp))]
    for k in np.unique(sizes[(sizes > 0) & (sizes <= LOCAL)]).tolist():
        members = np.flatnonzero(sizes == k)
        members = members[np.argsort(labels[members], kind="stable")]
        places, own = np.empty(size, np.intp), sizes[rows] == k
        places[members] = np.arange(members.size)
        blocks = np.zeros((members.size, k))
        blocks[places[rows[own]], places[columns[own]] % k] = values[own]
        blocks = blocks.reshape(-1, k, k) * (1 + 1e-14 * np.eye(k))
        across = np.tile(members.reshape(-1, k), k).ravel()
        parts.append((np.linalg.inv(np.linalg.cholesky(blocks)).ravel(), members.repeat(k), across))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return is_local & (sizes <= LOCAL), sparse.csr_array((values, (rows, columns)), M.shape)

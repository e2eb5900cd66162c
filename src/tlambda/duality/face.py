"""The face of a solution, where a closed form gives the smooth piece of g on which it lies.

On that piece the Hessian is H = 2RᵀR + λ·Q, for the loss's root R and g's Hessian Q. H is inverted
through a root of its own, so dependent columns need no damping (Vaiter, Deledalle, Fadili, Peyré
and Dossal, "The degrees of freedom of partly smooth regularizers", 2017).
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from tlambda.data.matrix import Matrix
from tlambda.data.row_space import RowSpace
from tlambda.data.triangular import compressed_rows, safe_cholesky
from tlambda.duality.datafit import datafit
from tlambda.model import Model
from tlambda.penalties.face import Piece, unit_rows
from tlambda.results.face import Face, Inverse
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, reciprocal, squared_norms, with_exact_ties
from tlambda.util.threads import cached_property, one_pool
from tlambda.util.tolerances import KKT_TOL

FACTOR_LIMIT = 5000
"""The most rows or directions, whichever are fewer, for which H is factored."""


def face_of(model: Model, fit: Solution) -> Face | None:
    """The solver's own face, or else that of a closed form, if the solution is exact."""
    if fit.face or not (fit.exact_zeros and 0 < fit.lam < np.inf):
        return fit.face
    return PieceFace(model, fit) if model.has_pieces else None


class PieceFace(Face):
    def __init__(self, model: Model, fit: Solution, piece: Piece | None = None) -> None:
        """`piece` stands in for the fit's own."""
        self.model, self._given, self._point = model, piece, (fit.coef, fit.lam, fit.shift)

    @cached_property
    def fit(self) -> Solution:
        coef, lam, shift = self._point
        return Solution(coef, lam, shift=shift)

    @cached_property
    def piece(self) -> Piece:
        piece = self._given or self.model.piece(with_exact_ties(self.fit.coef))
        assert piece is not None
        return piece

    @property
    def dimension(self) -> int:
        return self.piece.gradient.size

    @cached_property
    @one_pool
    def df(self) -> float | None:
        is_flat = not self.piece.curvature.any()
        if not self.dimension or (is_flat and self.model.design.is_signal):
            return float(self.dimension)
        if (root := self._root()) is None:
            return None
        if self._is_wide(root):
            return _ByRows(self, root).df()
        whitener = self._whitener(root)
        if is_flat:
            return float(len(whitener))
        by_g = self.fit.lam / 2 * self._curvature_root() @ whitener.T
        return max(len(whitener) - float(squared_norms(by_g).sum()), 0.0)

    @cached_property
    @one_pool
    def response(self) -> tuple[Array, float] | None:
        if not self.dimension or (inverse := self.inverse()) is None:
            return None
        (basis, gradient, solve, _), lam = inverse, self.fit.lam
        move = solve(gradient)
        return lam * move @ basis, lam * float(move @ gradient)

    @one_pool
    def inverse(self) -> Inverse | None:
        basis, gradient = self.piece.basis, self.piece.gradient
        if not self.dimension:
            return Inverse(basis, gradient, np.zeros_like)
        if (root := self._root()) is None:
            return None
        if self._is_wide(root):
            return Inverse(basis, gradient, _ByRows(self, root).solve)
        W = self._whitener(root) / np.sqrt(2)
        return Inverse(basis, gradient, lambda right: right @ W.T @ W, W)

    @one_pool
    def is_regular(self) -> bool | None:
        """Whether H is nonsingular, so that no other point of the piece is a solution too."""
        if not self.dimension:
            return True
        if (root := self._root()) is None:
            return None
        _, directions, stiffness = self.inverse_curvature(root)
        directions = directions[stiffness <= KKT_TOL**0.5]
        if directions.shape[0] > root.shape[0]:
            return False
        sizes = np.sqrt(directions.power(2) @ root.norms**2)
        image = root.dot(directions.toarray()).T
        return not sizes.size or RowSpace.of(image, KKT_TOL, sizes).rank == sizes.size

    def _is_wide(self, root: Matrix) -> bool:
        return self.dimension > root.shape[0] and bool(self.piece.curvature.any())

    def _root(self) -> Matrix | None:
        if min(self.dimension, self.model.design.matrix.shape[0]) > FACTOR_LIMIT:
            return None
        return datafit(self.model, self.fit).hessian_root(self.piece.basis)

    def _curvature_root(self) -> Any:
        """S with SᵀS = 2Q/λ, as a sparse matrix."""
        piece, roots = self.piece, np.sqrt(self.piece.curvature)
        rays = piece.rays @ sparse.diags_array(reciprocal(roots))
        shares = 1 / (1 + np.sqrt(np.maximum(1 - rays.power(2).sum(axis=1), 0)))
        bent = sparse.eye_array(roots.size) - rays.T @ sparse.diags_array(shares) @ rays
        return bent @ sparse.diags_array(roots * np.sqrt(2 / self.fit.lam))

    def _whitener(self, root: Matrix) -> Array:
        """W, with a row for each unit of H's rank, for which WᵀW is an inverse of H/2."""
        piece, half = self.piece, self.fit.lam / 2
        norms = np.sqrt(root.norms**2 + half * piece.curvature)
        if self.dimension <= root.shape[0] and norms.all():
            factor = safe_cholesky(root.gram() + half * piece.hessian(), norms)
            if factor is not None:
                return lapack.dtrtri(factor, overwrite_c=True)[0].T  # type: ignore[no-any-return]
        rows = compressed_rows(root, np.zeros(root.shape[0]))[:, :-1]
        if piece.curvature.any():
            rows = np.vstack([rows, half * self._curvature_root().toarray()])
        space = RowSpace.of(rows, self.model.design.tolerance, norms)
        return space.right / space.values[:, None] / space.units

    def inverse_curvature(self, root: Matrix) -> tuple[Array, Any, Array]:
        """c, U and T in Q⁻¹ = diag(c) + Uᵀ·diag(1/T)·U, for a sparse U.

        T is 0 where g is linear along that row of U, as a norm is along its ray.
        """
        piece = self.piece
        is_flat = self.fit.lam * piece.curvature <= KKT_TOL * root.norms**2
        rays = piece.rays @ sparse.diags_array(inverse := reciprocal(piece.curvature * ~is_flat))
        stiffness = np.maximum(1 - (rays * piece.rays).sum(axis=1), 0)
        is_used, flat = abs(rays).sum(axis=1) > 0, unit_rows(np.flatnonzero(is_flat), is_flat.size)
        directions = sparse.vstack([rays[is_used], flat], format="csr")
        return inverse, directions, np.pad(stiffness[is_used], (0, flat.shape[0]))


class _ByRows:
    """H⁻¹ by Woodbury's identity, where the directions outnumber the rows of R.

    It needs M = I + 2R·diag(c/λ)·Rᵀ, and the Schur complement S = λT/2 + VᵀM⁻¹V for V = R·Uᵀ.
    """

    def __init__(self, face: PieceFace, root: Matrix) -> None:
        (inverse, U, stiffness), lam, n = face.inverse_curvature(root), face.fit.lam, root.shape[0]
        self.root, self.inverse, self.U = root, inverse / lam, U
        M = root.row_gram(np.sqrt(2 * self.inverse)) + np.eye(n)
        self.half = lapack.dtrtri(linalg.cholesky(M, lower=True), lower=True)[0]
        """M⁻¹ is halfᵀ·half."""
        blocks = [root.dot(U[at : at + 200].toarray()) for at in range(0, U.shape[0], 200)]
        self.V = self.half @ np.vstack([np.zeros((0, n)), *blocks]).T
        """half·V."""
        stiff = np.diag(np.sqrt(lam / 2 * stiffness))[stiffness > 0]
        self.S = RowSpace.of(np.vstack([self.V, stiff]), KKT_TOL)

    def df(self) -> float:
        """n − tr(M⁻¹) + tr(S⁻¹·VᵀM⁻²V)."""
        n, half = len(self.half), self.half
        return float(n - np.vdot(half, half) + squared_norms(self.S.left[:n].T @ half).sum())

    def solve(self, right: Array) -> Array:
        """H⁻¹ times a vector, or times each row."""
        root, S, fitted = self.root, self.S, self.root.dot(self.inverse * right) @ self.half.T
        along = (right @ self.U.T / 2 - fitted @ self.V) / S.units
        along = (along @ S.right.T / S.values**2) @ S.right / S.units
        moved = (fitted + along @ self.V.T) @ self.half
        return self.inverse * (right - 2 * root.tdot(moved)) + along @ self.U  # type: ignore[no-any-return]

"""The closed forms of a sum of terms, from those that each term offers.

Most need g to be a lasso, a ridge and at most one other term. Certificates and the ends use them.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from tlambda.penalties.face import Piece, unit_rows
from tlambda.penalties.term import Term, one_if_equal
from tlambda.penalties.term_sum import DENSE_LIMIT, TermSum, penalized_by
from tlambda.penalties.terms import Zero
from tlambda.util.arrays import Array, Mask, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING


class Structure(TermSum):
    """A sum of terms, with the optional methods of `Penalty` wherever it `offers` them.

    Methods that return a number also take many vectors, as rows.
    """

    def offers(self, method: str) -> bool:
        """Whether a method has a closed form for this structure."""
        if self.has_bounds or not self.is_centred:
            return method == "value" and not self.has_bounds
        match method:
            case "value":
                return True
            case "null_space":
                return self._kernel is not None
            case "prox":
                return self._has_prox
            case "face":
                return len(self._rest) <= 1 and all(term.offers("face") for term in self._rest)
            case "dual_norm":
                return not self._curved and self._has_dual_norm
            case "conjugate" | "lam_max":
                is_smooth = bool(self._curved) and self.has_smooth_rays
                return is_smooth and (self._has_prox or self.is_quadratic)
            case "conjugate_gauge":
                return self._has_prox and self.offers("conjugate") and bool(self._flat.any())
        return False

    @cached_property
    def has_smooth_rays(self) -> bool:
        """Whether g is known to be differentiable along rays, so a budget has one multiplier."""
        return self.is_centred and all(term.defines("conjugate_at") for term in self._curved)

    @cached_property
    def _other(self) -> Term:
        """The term beside the lasso and the ridge, where there is at most one."""
        return self._rest[0] if self._rest else Zero(np.zeros(self.p))

    @cached_property
    def _curved(self) -> list[Term]:
        """The terms that are not seminorms."""
        return [term for term in self.terms if not term.defines("dual_norm")]

    @cached_property
    def _norm(self) -> "Structure":
        """The part of g that is a seminorm."""
        return Structure(self.p, [term for term in self.terms if term not in self._curved])

    @cached_property
    def _flat(self) -> Mask:
        """The coefficients along which g grows, but only linearly."""
        return penalized_by(self.p, self.terms) & ~penalized_by(self.p, self._curved)

    @cached_property
    def _thresholds(self) -> Any:
        return one_if_equal(self.l1)

    @cached_property
    def _curvature(self) -> Any:
        return 2 * one_if_equal(self.l2)

    @cached_property
    def _has_prox(self) -> bool:
        is_simple = len(self._rest) <= 1 and (self.is_absolute or not self._excludes)
        return is_simple and self._other.can_shrink(self._thresholds, self._curvature)

    @cached_property
    def _has_dual_norm(self) -> bool:
        if self._has_prox or (len(self.terms) == 1 and self.terms[0].offers("dual_norm")):
            return True
        term = self.generalized_lasso
        if term is None or self._kernel is None or not term.penalized.all():
            return False
        # With dependent rows the dual norm is a linear program, not a formula.
        is_independent = term.weights.size + self._kernel.shape[1] == self.p
        return is_independent and (term.D is None or self.p <= DENSE_LIMIT)

    def _allowed(self, v: Array) -> Array:
        """v with 0 for the excluded coefficients."""
        return np.where(self.excluded, 0.0, v) if self._excludes else v

    def value(self, b: Array) -> Any:
        """g(b), where excluded coefficients count as 0."""
        b = self._allowed(b)
        return sum(term.value(b) for term in self.terms) if self.terms else 0 * b.sum(axis=-1)

    def prox(self, v: Array, step: float) -> Array:
        """argmin ½‖x − v‖² + step·g(x)."""
        a = 1 + step * self._curvature
        return self._other.shrink(self._allowed(v), self._thresholds, a, step)

    def dual_norm(self, v: Array) -> Any:
        """max v·b subject to g(b) <= 1, for v orthogonal to the null space."""
        v = self._allowed(v)
        if not self.terms:
            return np.zeros(v.shape[:-1])[()]
        if len(self.terms) > 1 and self._has_prox:
            return self._least_zeroing_step(np.atleast_2d(v)).reshape(v.shape[:-1])[()]
        return (self.generalized_lasso or self.terms[0]).dual_norm(v)

    def _least_zeroing_step(self, v: Array) -> Array:
        """The dual norm, as the least step at which the prox is 0, by Dinkelbach's method.

        Any x gives the lower bound v·x/g(x), and the prox at that step gives a better x.
        """
        x = v = v * (penalized_by(self.p, self.terms) if self.is_absolute else 1.0)
        bounds, margins, rows = np.zeros(len(v)), np.full(len(v), ROUNDING), np.arange(len(v))
        while (live := (sizes := self.value(x)) > 0).any():
            ratios = np.einsum("ij,ij->i", v, x)[live] / sizes[live]
            rows, v = rows[live], v[live]
            margins[rows] *= np.where(ratios > bounds[rows] * (1 + margins[rows]), 1, 2)
            bounds[rows] = np.maximum(bounds[rows], ratios)
            x = self._other.shrink(v, self._thresholds, 1.0, (bounds * (1 + margins))[rows, None])
        return bounds

    def conjugate_gauge(self, v: Array) -> Any:
        """The least s for which the conjugate is finite at v/s."""
        return self._norm.dual_norm(self._allowed(v) * self._flat)

    def conjugate(self, v: Array) -> Any:
        """max v·b − g(b). With q the curved part of g and x the maximizer, it is x·∇q − q."""
        v = self._allowed(v)
        if not self._has_prox:
            return squared_norms(v @ self._inverse_root) / 4
        x = self._other.shrink(v, self._thresholds, self._curvature, 1.0)
        is_outside = self._flat.any() and self.conjugate_gauge(v) > 1 + 4 * ROUNDING
        return np.where(is_outside, np.inf, sum(t.conjugate_at(x) for t in self._curved))[()]

    @cached_property
    def _inverse_root(self) -> Any:
        return linalg.pinv(self.root)

    def lam_max(self, v: Array) -> float:
        """The least λ for which v is a subgradient of λ·g at 0, or inf if there is none."""
        # Only the seminorm has a slope at 0, and it has none along its own null space.
        v, norm = self._allowed(v), self._norm
        if not norm.terms:
            return np.inf if v.any() else 0.0
        if self._other.is_plain:
            unmet = any(v[penalized_by(self.p, self.terms) & ~penalized_by(self.p, norm.terms)])
        else:  # a chain, which is 0 on constants
            unmet = not self._thresholds and abs(v.sum()) > ROUNDING * np.abs(v).sum()
        return np.inf if unmet else float(norm.dual_norm(v))

    def null_space(self, p: int) -> Array:
        """A p × k basis of where g is 0."""
        assert self._kernel is not None
        return self._kernel

    def face(self, b: Array) -> Piece:
        """The smooth piece of g on which b lies: the other term's, less the lasso's zeros."""
        is_held = (b == 0) & ((self.l1 > 0) | self.excluded)
        if not self._rest:
            l1, l2, x = (each[~is_held] for each in (self.l1, self.l2, b))
            ends = np.where(l1 * x > 0, 0, -np.inf), np.where(l1 * x < 0, 0, np.inf)
            slopes = l1 * np.sign(x) + 2 * l2 * x
            return Piece.separable(b, np.flatnonzero(~is_held), *ends, slopes, 2 * l2)
        piece = self._other.face(b)
        if is_held.any():
            piece = piece.take(np.flatnonzero(abs(piece.basis) @ is_held == 0))
        if not (self.l1.any() or self.l2.any()):
            return piece
        basis, edges, room = piece.basis, piece.edges, piece.room
        slopes, sizes = basis @ (self.l1 * np.sign(b)), abs(basis)
        if slopes.any() and not self._other.keeps_signs:
            signed = np.flatnonzero(slopes)
            signs = unit_rows(signed, slopes.size, np.sign(slopes[signed]))
            edges = sparse.vstack([edges, signs], format="csr")
            room = np.append(room, np.abs(b[basis.indices[basis.indptr[signed]]]))
        gradient = piece.gradient + slopes + basis @ (2 * self.l2 * b)
        return Piece(
            basis, gradient, piece.curvature + sizes @ (2 * self.l2), piece.rays, edges, room
        )

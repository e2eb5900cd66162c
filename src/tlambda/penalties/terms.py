"""The terms that many penalties share: absolute values, squares and the norms of groups."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from tlambda.penalties.face import Piece, unit_rows
from tlambda.penalties.term import Term, by_row, divided, thresholded
from tlambda.util.arrays import Array, Indices, Mask, reciprocal, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING


class Power(Term):
    """Σ wᵢ|xᵢ|^degree."""

    degree: int
    is_absolute = is_separable = True

    def simplified(self) -> list[Term]:
        """The same function, with D's one-entry rows as weights on b, and differences implicit."""
        if self.D is None or self.c is not None:
            return [self]
        D, counts = self.D, np.diff(self.D.indptr) * self.penalized
        at = D.indptr[:-1][counts == 1]
        sizes = self.weights[counts == 1] * np.abs(D.data[at]) ** self.degree
        plain = type(self)(np.bincount(D.indices[at], sizes, D.shape[1]).astype(float))
        rest = np.flatnonzero(counts > 1)
        if not rest.size:
            return [plain]
        return [plain, replace(self, weights=self.weights[rest], D=D[rest])._as_differences()]

    def _as_differences(self) -> Term:
        """The term with an `order` in place of D, if D's rows are multiples of differences."""
        D = self.D.sorted_indices()
        rows, p = D.shape
        order = p - rows
        if not (0 < order < 50 and (np.diff(D.indptr) == order + 1).all()):
            return self
        scales = D.data[order :: order + 1]
        known = type(self)(self.weights * np.abs(scales) ** self.degree, order=order)
        errors = sparse.diags_array(1 / scales) @ D - known.matrix
        return known if abs(errors).max() <= ROUNDING else self


class Absolute(Power):
    """Σ wᵢ|xᵢ|."""

    degree = 1

    def f(self, x: Array) -> Any:
        return np.abs(x) @ self.weights

    def offers(self, method: str) -> bool:
        """Whether a closed form applies. Most are for w·Σ|bᵢ₊₁ − bᵢ|, the fusion of a chain."""
        return self.is_plain if method == "dual_norm" else self.order == 1 and self.is_uniform

    def can_shrink(self, l1: Any, a: Any) -> bool:
        return self.offers("prox") and np.ndim(l1) == np.ndim(a) == 0

    def shrink(self, v: Array, l1: Any, a: Any, step: Any) -> Array:
        """The prox of a chain, and then soft thresholding (Friedman et al. 2007)."""
        from tlambda.penalties.total_variation import total_variation_prox  # loads Numba

        fused = by_row(total_variation_prox, v, step * self.weights[0])
        return divided(thresholded(fused, l1, step), a)

    def dual_norm(self, v: Array) -> Any:
        """max |uᵢ|/wᵢ for the one u with Dᵀu = v, where D has independent rows."""
        for _ in range(self.order):  # each running sum undoes one difference
            v = np.cumsum(v, axis=-1)[..., :-1]
        v = v if self.D is None else v @ self._inverse
        weighted = v if self.is_uniform else v * reciprocal(self.weights)
        largest = np.maximum(weighted.max(axis=-1), -weighted.min(axis=-1))
        return largest / self.weights[0] if self.is_uniform else largest

    def face(self, b: Array) -> Piece:
        """The piece on which a chain's runs of equal coefficients move until a jump closes."""
        starts = np.flatnonzero(np.diff(b, prepend=np.inf))
        basis = sparse.csr_array((np.ones(b.size), np.arange(b.size), np.append(starts, b.size)))
        jumps, m = np.diff(b[starts]), starts.size
        signs = np.sign(jumps)
        edges = sparse.diags_array([-signs, signs], offsets=[0, 1], shape=(m - 1, m), format="csr")
        gradient = -self.weights[0] * np.diff(signs, prepend=0, append=0)
        return Piece.linear(basis, gradient, edges, np.abs(jumps))

    def rounding(self, b: Array) -> Any:
        """The error in `value` that comes of rounding b."""
        return ROUNDING * np.abs(b).max(axis=-1) * (self.weights @ abs(self.matrix)).sum()

    @cached_property
    def is_uniform(self) -> bool:
        """Whether the weights are equal and positive."""
        return bool(self.weights.min() == self.weights.max() > 0)

    @cached_property
    def _inverse(self) -> Any:
        """A right inverse of D, which is accurate whatever the sizes of its rows."""
        dense = self.D.toarray()
        sizes = np.linalg.norm(dense, axis=1)
        return linalg.pinv(dense / sizes[:, None]) / sizes


class Squares(Power):
    """Σ wᵢxᵢ²."""

    degree = 2

    def f(self, x: Array) -> Any:
        return x**2 @ self.weights

    conjugate_at = f


class Zero(Term):
    """0, which stands in for the third term of a sum that has only a lasso and a ridge."""

    is_absolute = True

    def f(self, x: Array) -> Any:
        return x @ self.weights

    def can_shrink(self, l1: Any, a: Any) -> bool:
        return True

    def shrink(self, v: Array, l1: Any, a: Any, step: Any) -> Array:
        return divided(thresholded(v, l1, step), a)


@dataclass(frozen=True, eq=False)
class Groups(Term):
    """Σ wₖ‖x[labels == k]‖₂."""

    labels: Indices
    is_absolute = True

    def f(self, x: Array) -> Any:
        return self.norms(x) @ self.weights

    @property
    def penalized(self) -> Mask:
        return self.weights[self.labels] > 0

    @cached_property
    def _members(self) -> Any:
        return unit_rows(self.labels, self.weights.size).T.tocsr()

    def sums(self, x: Array) -> Any:
        """The sum of x over each group."""
        return (self._members @ x.T).T

    @cached_property
    def _run(self) -> int:
        """The groups' size where they are equal runs in order, as a matrix's rows are; or 0."""
        size = self.labels.size // self.weights.size
        return size * np.array_equal(self.labels, np.arange(self.weights.size).repeat(size))

    def norms(self, x: Array) -> Any:
        """The Euclidean norm of x over each group."""
        if self._run:
            return np.sqrt(squared_norms(x.reshape(*x.shape[:-1], self.weights.size, self._run)))
        return np.sqrt(self.sums(x**2))

    def dual_norm(self, v: Array) -> Any:
        return (self.norms(v) * reciprocal(self.weights)).max(axis=-1)

    def can_shrink(self, l1: Any, a: Any) -> bool:
        return self.is_plain

    def shrink(self, v: Array, l1: Any, a: Any, step: Any) -> Any:
        """xᵢ = vᵢ·r/(aᵢr + radius) once v is soft thresholded, for r = ‖xₖ‖ and radius = step·wₖ.

        Unless a is one number, r solves a secular equation, on which Newton's method rises
        monotonically to the root (Moré and Sorensen 1983).
        """
        v, radii = thresholded(v, l1, step), step * self.weights
        if np.ndim(a) and not a.all():  # entries with no curvature use up part of their radius
            v, radii = v * (a > 0), np.sqrt(np.maximum(radii**2 - self.sums(v**2 * (a == 0)), 0))
        lengths = self.norms(v)
        if np.ndim(a) == 0:
            return v * (np.maximum(lengths - radii, 0) * reciprocal(lengths) / a)[..., self.labels]
        r = np.maximum(lengths - radii, 0) / a.max()
        while True:
            inverse = reciprocal(a * r[..., self.labels] + radii[..., self.labels])
            shares = (v * inverse) ** 2
            total = self.sums(shares)
            rise = total * (np.sqrt(total) - 1) * reciprocal(self.sums(a * shares * inverse))
            if not ((total > 1 + ROUNDING) & (r + rise > r)).any():
                return v * inverse * r[..., self.labels]
            r = r + np.maximum(rise, 0)

    def face(self, b: Array) -> Piece:
        """The piece on which the groups that are not 0 move freely, until they pass through 0."""
        lengths = self.norms(b)
        free = np.flatnonzero((lengths[self.labels] > 0) | ~self.penalized)
        active, inverse = np.flatnonzero(lengths * self.weights), reciprocal(lengths)
        normals = (self._members[active] * (b * inverse[self.labels])).tocsr()[:, free]
        bends = self.weights * inverse
        curvature, rays = bends[self.labels[free]], normals * np.sqrt(bends[active, None])
        basis = unit_rows(free, b.size)
        return Piece(basis, curvature * b[free], curvature, rays.tocsr(), normals, lengths[active])

    def plus(self, other: Self) -> Self | None:
        """The sum as one term, if any two groups are equal or disjoint; otherwise None."""
        p = self.labels.size
        own = [np.where(term.penalized, term.labels, -1) for term in (self, other)]
        alone = np.where(self.penalized | other.penalized, -1, np.arange(p))
        _, first, labels = np.unique([*own, alone], return_index=True, return_inverse=True, axis=1)
        labels = labels.ravel()
        for term in (self, other):
            is_split = np.bincount(labels)[labels] < np.bincount(term.labels)[term.labels]
            if (is_split & term.penalized).any():
                return None
        weights = self.weights[self.labels[first]] + other.weights[other.labels[first]]
        return replace(self, weights=weights, labels=labels)

    def in_each_column(self, K: int) -> list[Term]:
        return [replace(self._repeated(K), labels=np.add.outer(K * self.labels, range(K)).ravel())]

    def simplified(self) -> list[Term]:
        """The term without D, if each row is another coefficient and each group has one scale."""
        D, groups = self.D, self.weights.size
        if D is None or self.c is not None or (np.diff(D.indptr) != 1).any():
            return [self]
        scales = np.zeros(groups)
        scales[self.labels] = np.abs(D.data)
        if np.bincount(D.indices).max() > 1 or (scales[self.labels] != np.abs(D.data)).any():
            return [self]
        labels = groups + np.arange(D.shape[1])
        labels[D.indices] = self.labels
        used, labels = np.unique(labels, return_inverse=True)
        return [Groups(np.append(self.weights * scales, np.zeros(labels.size))[used], labels)]

"""A penalty as plain data that adds and scales, and the mathematics that follows from it.

Engines choose by the structure. The certificate and the ends use the closed forms derived here.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import linalg, sparse

from tlambda.penalties.face import Piece, unit_rows
from tlambda.penalties.null_space import null_space
from tlambda.penalties.singular import SingularValues
from tlambda.penalties.terms import (
    Absolute,
    Excess,
    Groups,
    PNorm,
    Power,
    Sorted,
    Squares,
    Term,
    divided,
    one_if_equal,
)
from tlambda.util.arrays import Array, Mask, soft_threshold, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

DENSE_LIMIT = 4000
"""The most columns for which a penalty's own matrix is factored densely."""

Kind = TypeVar("Kind", bound=Power)


class Structure:
    """g(b) = Σ terms, for lower <= b <= upper.

    Terms are simplified and merged, so that equal functions have equal structures however they
    were written. Scalar functions take one vector, or many as rows.
    """

    def __init__(
        self, p: int, terms: Iterable[Term] = (), lower: Any = -np.inf, upper: Any = np.inf
    ) -> None:
        self.p, self.lower, self.upper = p, lower, upper
        is_zero = (lower == 0) & (upper == 0)
        self._excludes = bool(np.count_nonzero(is_zero))
        self.excluded: Mask = np.full(p, is_zero)
        """The coefficients held at 0."""
        self.terms = _merged(self._decoupled(terms) if self._excludes else terms)

    def _decoupled(self, terms: Iterable[Term]) -> list[Term]:
        """Give excluded coefficients a weight of their own, and no part in any Db.

        A model zeroes their columns of X, so engines then find them to be 0 and need no bounds.
        """
        kept = sparse.diags_array(1.0 - self.excluded)
        terms = _merged(
            term if term.is_plain else replace(term, D=(term.matrix @ kept).tocsr(), order=0)
            for term in terms
        )
        kind = Squares if {type(term) for term in terms} == {Squares} else Absolute
        size = max((term.weights.max() for term in terms), default=1.0)
        return [*terms, kind(np.where(self.excluded & ~_penalized(self.p, terms), size, 0.0))]

    def __add__(self, other: "Structure") -> "Structure":
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        return Structure(self.p, [*self.terms, *other.terms], lower, upper)

    def __rmul__(self, factor: float) -> "Structure":
        return Structure(self.p, [t.scaled(factor) for t in self.terms], self.lower, self.upper)

    # What engines ask.

    @cached_property
    def has_bounds(self) -> bool:
        """Whether some coefficient is bounded, other than by being excluded."""
        is_bounded = (self.lower > -np.inf) | (self.upper < np.inf)
        return bool(np.count_nonzero(is_bounded) and (is_bounded & ~self.excluded).any())

    @cached_property
    def is_absolute(self) -> bool:
        """Whether g depends on the coefficients only through their absolute values."""
        return all(t.is_plain and not isinstance(t, SingularValues) for t in self.terms)

    @cached_property
    def is_centred(self) -> bool:
        """Whether g is 0 exactly on a subspace: every c is 0, and no excess has a dead zone."""
        others = _penalized(self.p, [t for t in self.terms if not isinstance(t, Excess)])
        excesses = [term for term in self.terms if isinstance(term, Excess)]
        has_dead_zone = not all(t.is_plain and others[t.penalized].all() for t in excesses)
        return not has_dead_zone and all(term.c is None for term in self.terms)

    @cached_property
    def unpenalized(self) -> Mask:
        """The coefficients on which g does not depend."""
        free = ~_penalized(self.p, self.terms)
        for term in self.terms:
            if term.order and term.penalized.all():
                free[:] = False
            elif not term.is_plain:
                free[term.matrix[term.penalized].indices] = False
        return free

    @cached_property
    def is_lasso(self) -> bool:
        """Whether g(b) = Σ l1ⱼ|bⱼ|."""
        return self.is_absolute and self._has_only(Absolute)

    @cached_property
    def is_blockwise(self) -> bool:
        """Whether g(b) = Σ l1ⱼ|bⱼ| + Σ l2ⱼbⱼ² + the norms of `groups`."""
        has_kinds = self.is_absolute and self._has_only(Absolute, Squares, Groups)
        return has_kinds and len(self._rest) <= 1

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether g(b) = ‖root·b‖²."""
        return self._has_only(Squares) and (self.is_absolute or self.p <= DENSE_LIMIT)

    @cached_property
    def l1(self) -> Array:
        return self._plain_weights(Absolute)

    @cached_property
    def l2(self) -> Array:
        return self._plain_weights(Squares)

    @cached_property
    def groups(self) -> Groups:
        """Those of a blockwise g; without any, each coefficient is a group of weight 0."""
        found = (term for term in self.terms if isinstance(term, Groups))
        return next(found, None) or Groups(np.zeros(self.p), np.arange(self.p))

    @cached_property
    def root(self) -> Array:
        """L, for a quadratic g(b) = ‖Lb‖². A vector stands for a diagonal L."""
        if self.is_absolute:
            return np.sqrt(self.l2)
        whole = self._stacked(Squares)
        return np.sqrt(whole.weights)[:, None] * whole.matrix.toarray()  # type: ignore[no-any-return]

    @cached_property
    def generalized_lasso(self) -> Absolute | None:
        """The whole of g as one term Σ wᵢ|Db|ᵢ, with w > 0 unless D is implicit; else None.

        Its `matrix` is D. Its `order` is k > 0 if D is the differences of order k.
        """
        return self._stacked(Absolute) if self.terms and self._has_only(Absolute) else None

    def _has_only(self, *kinds: type[Term]) -> bool:
        return self.is_centred and all(isinstance(term, kinds) for term in self.terms)

    def _plain_weights(self, kind: type[Term]) -> Array:
        found = (term.weights for term in self.terms if term.is_plain and isinstance(term, kind))
        return next(found, np.zeros(self.p))

    def _stacked(self, kind: type[Kind]) -> Kind:
        if len(self.terms) == 1 and isinstance(self.terms[0], kind):
            return self.terms[0]
        weights = np.concatenate([term.weights[term.penalized] for term in self.terms])
        return kind(weights, D=_penalized_rows(self.terms))

    # The closed forms. Most need g to be l1, l2 and at most one other term.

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
                is_known = isinstance(self._other, Groups | Sorted | PNorm | Excess)
                is_plain = self.is_absolute and (is_known or not self._rest)
                return is_plain or self._chain is not None
            case "df":
                is_ordered = self._chain is not None or isinstance(self._other, Sorted)
                return is_ordered and self._has_prox and not self._is_curved
            case "dual_norm":
                return not self._is_curved and self._has_dual_norm
            case "conjugate" | "lam_max":
                return self._is_curved and (self._has_prox or self.is_quadratic)
            case "conjugate_gauge":
                return self._is_curved and self._has_prox and bool(self._flat.any())
        return False

    @cached_property
    def _rest(self) -> list[Term]:
        return [term for term in self.terms if not (term.is_plain and isinstance(term, Power))]

    @cached_property
    def _other(self) -> Term | None:
        return self._rest[0] if len(self._rest) == 1 else None

    @cached_property
    def _chain(self) -> float | None:
        """w, where the other term is w·Σ|bᵢ₊₁ − bᵢ|."""
        term = self._other
        is_chain = isinstance(term, Absolute) and term.order == 1 and term.is_uniform
        return float(self._rest[0].weights[0]) if is_chain else None

    @cached_property
    def _is_curved(self) -> bool:
        return any(isinstance(term, Squares | Excess) for term in self.terms)

    @cached_property
    def _norm(self) -> "Structure":
        """The part of g that is a seminorm."""
        return Structure(self.p, [t for t in self.terms if not isinstance(t, Squares | Excess)])

    @cached_property
    def _flat(self) -> Mask:
        """The coefficients along which g grows, but only linearly."""
        curved = [term for term in self.terms if isinstance(term, Squares | Excess)]
        return _penalized(self.p, self.terms) & ~_penalized(self.p, curved)

    @cached_property
    def _thresholds(self) -> Any:
        return one_if_equal(self.l1)

    @cached_property
    def _curvature(self) -> Any:
        return 2 * one_if_equal(self.l2)

    @cached_property
    def _has_prox(self) -> bool:
        if self._chain is not None:
            return np.ndim(self._thresholds) == np.ndim(self._curvature) == 0
        if isinstance(self._other, SingularValues) and self._other.is_plain:
            return not (self.l1.any() or self._excludes) and np.ndim(self._curvature) == 0
        if not self.is_absolute or len(self._rest) > 1 or isinstance(self._other, PNorm):
            return False
        return not isinstance(self._other, Sorted) or np.ndim(self._curvature) == 0

    @cached_property
    def _has_dual_norm(self) -> bool:
        if self._has_prox or (self.is_absolute and len(self.terms) == 1):
            return True
        term = self.generalized_lasso
        if term is None or self._kernel is None or not term.penalized.all():
            return False
        # With dependent rows the dual norm is a linear program, not a formula.
        is_independent = term.weights.size + self._kernel.shape[1] == self.p
        return is_independent and (term.D is None or self.p <= DENSE_LIMIT)

    def _allowed(self, v: Array) -> Array:
        return np.where(self.excluded, 0.0, v) if self._excludes else v

    def value(self, b: Array) -> Any:
        """g(b), where excluded coefficients count as 0."""
        b = self._allowed(b)
        return sum(term.value(b) for term in self.terms) if self.terms else 0 * b.sum(axis=-1)

    def prox(self, v: Array, step: float) -> Array:
        return self._argmin(self._allowed(v), 1 + step * self._curvature, step)

    def _argmin(self, v: Array, a: Any, step: Any) -> Array:
        """argmin ½Σ aⱼxⱼ² − v·x + step·(g(x) less its squares). Each row may have its own step.

        Soft thresholding comes after the fused prox (Friedman et al. 2007), and before the prox
        of any function of |x|.
        """
        other = self._other
        if self._chain is not None:
            from tlambda.penalties.total_variation import total_variation_prox  # loads Numba

            v = _by_row(total_variation_prox, v, step * self._chain)
        if isinstance(self._thresholds, np.ndarray) or self._thresholds:
            v = soft_threshold(v, step * self._thresholds)
        if isinstance(other, Groups):
            return other.shrink(v, a, step * other.weights)  # type: ignore[no-any-return]
        if isinstance(other, Sorted | SingularValues):
            v = _by_row(other.prox, v, step)
        if isinstance(other, Excess):
            return other.shrink(v, a, step)
        return divided(v, a)

    def dual_norm(self, v: Array) -> Any:
        v, term = self._allowed(v), self.generalized_lasso
        if not self.terms:
            return np.zeros(v.shape[:-1])[()]
        if len(self.terms) > 1 and self._has_prox:
            return self._least_zeroing_step(np.atleast_2d(v)).reshape(v.shape[:-1])[()]
        if term is None:
            return self.terms[0].dual_norm(v)  # type: ignore[attr-defined]
        # The one u with Dᵀu = v. Each running sum undoes one difference.
        for _ in range(term.order):
            v = np.cumsum(v, axis=-1)[..., :-1]
        return term.dual_norm(v if term.D is None else v @ self._inverse)

    def _least_zeroing_step(self, v: Array) -> Array:
        """The dual norm, as the least step at which the prox is 0, by Dinkelbach's method.

        Any x gives the lower bound v·x/g(x), and the prox at that step gives a better x.
        """
        x = v = v * (_penalized(self.p, self.terms) if self.is_absolute else 1.0)
        bounds, margins, rows = np.zeros(len(v)), np.full(len(v), ROUNDING), np.arange(len(v))
        while (live := (sizes := self.value(x)) > 0).any():
            ratios = np.einsum("ij,ij->i", v, x)[live] / sizes[live]
            rows, v = rows[live], v[live]
            margins[rows] *= np.where(ratios > bounds[rows] * (1 + margins[rows]), 1, 2)
            bounds[rows] = np.maximum(bounds[rows], ratios)
            x = self._argmin(v, 1.0, (bounds * (1 + margins))[rows, None])
        return bounds

    def conjugate_gauge(self, v: Array) -> Any:
        """The least s for which the conjugate is finite at v/s."""
        return self._norm.dual_norm(self._allowed(v) * self._flat)

    def conjugate(self, v: Array) -> Any:
        """With q the curved part of g and x the maximizer, it is x·∇q(x) − q(x)."""
        v, other, a = self._allowed(v), self._other, self._curvature
        if not self._has_prox:
            return squared_norms(v @ self._inverse) / 4
        if not self.offers("conjugate_gauge"):
            x, outside = self._argmin(v, a, 1.0), False
        else:
            outside = self.conjugate_gauge(v) > 1 + 4 * ROUNDING
            if isinstance(other, Groups):  # the flat coefficients use up part of each radius
                v = soft_threshold(v, self.l1)
                radii = np.sqrt(np.maximum(other.weights**2 - other.sums(v**2 * self._flat), 0))
                x = other.shrink(v * ~self._flat, a, radii)
            else:
                x = self._argmin(v * ~self._flat, a, 1.0)
        total = x**2 @ self.l2
        if isinstance(other, Excess):
            total += np.maximum(x**2 - other.knot**2, 0) @ other.weights
        return np.where(outside, np.inf, total)[()]

    def lam_max(self, v: Array) -> float:
        """Only the seminorm has a slope at 0, and none along its own null space."""
        v, norm = self._allowed(v), self._norm
        if not norm.terms:
            return np.inf if v.any() else 0.0
        if norm._chain is None:
            unmet = any(v[_penalized(self.p, self.terms) & ~_penalized(self.p, norm.terms)])
        else:
            unmet = not self._thresholds and abs(v.sum()) > ROUNDING * np.abs(v).sum()
        return np.inf if unmet else float(norm.dual_norm(v))

    def null_space(self, p: int) -> Array:
        assert self._kernel is not None
        return self._kernel

    @cached_property
    def _kernel(self) -> Array | None:
        if not (free := (~_penalized(self.p, self.terms)).nonzero()[0]).size:
            return np.zeros((self.p, 0))
        mapped = [term for term in self.terms if not term.is_plain]
        if mapped:  # a row of one entry, as in overlapping groups, holds its coefficient at 0
            rows = _penalized_rows(mapped)
            single = rows[np.diff(rows.indptr) == 1]
            free = np.setdiff1d(free, single.indices[single.data != 0])
        if not (mapped and free.size):
            within = np.eye(free.size)
        elif free.size == self.p and all(t.order and t.penalized.all() for t in mapped):
            degree = min(term.order for term in mapped) - 1
            return np.asarray(np.polynomial.legendre.legvander(np.linspace(-1, 1, self.p), degree))
        elif free.size <= DENSE_LIMIT:
            rows = rows[:, free]
            within = null_space(rows[np.diff(rows.indptr) > 0])
        else:
            return None
        basis = np.zeros((self.p, within.shape[1]))
        basis[free] = within
        return basis

    @cached_property
    def _inverse(self) -> Any:
        """The pseudoinverse of `root`, or a right inverse of D whatever the sizes of its rows."""
        if self.generalized_lasso is None:
            return linalg.pinv(self.root)
        dense = self.generalized_lasso.matrix.toarray()
        sizes = np.linalg.norm(dense, axis=1)
        return linalg.pinv(dense / sizes[:, None]) / sizes

    def df(self, b: Array) -> Any:
        """The dimension of the face: the number of runs, or of distinct sizes, that are free."""
        if self._chain is None:
            return np.count_nonzero(np.diff(np.sort(np.abs(b)), prepend=0), axis=-1)
        starts = np.diff(b, prepend=np.inf) != 0
        return np.count_nonzero(starts & (b != 0) if self._thresholds else starts, axis=-1)

    def face(self, b: Array) -> Piece:
        """The smooth piece of g on which b lies: that of the other term, cut down by l1."""
        other = self._other or Excess(np.zeros(self.p), np.inf)
        piece = other.face(b)
        if (is_held := (b == 0) & ((self.l1 > 0) | self.excluded)).any():
            piece = piece.take(np.flatnonzero(abs(piece.basis) @ is_held == 0))
        if not (self.l1.any() or self.l2.any()):
            return piece
        basis, edges, room = piece.basis, piece.edges, piece.room
        slopes, sizes = basis @ (self.l1 * np.sign(b)), abs(basis)
        if slopes.any() and not other.keeps_signs:
            signed = np.flatnonzero(slopes)
            signs = unit_rows(signed, slopes.size, np.sign(slopes[signed]))
            edges = sparse.vstack([edges, signs], format="csr")
            room = np.append(room, np.abs(b[basis.indices[basis.indptr[signed]]]))
        gradient = piece.gradient + slopes + basis @ (2 * self.l2 * b)
        return Piece(
            basis, gradient, piece.curvature + sizes @ (2 * self.l2), piece.rays, edges, room
        )


def _merged(terms: Iterable[Term]) -> list[Term]:
    merged: list[Term] = []
    for term in (part for whole in terms for part in whole.simplified() if part.weights.any()):
        for i, other in enumerate(merged):
            is_alike = type(term) is type(other) and term.order == other.order
            is_implicit = all(t.D is None and t.c is None for t in (term, other))
            if is_alike and is_implicit and (both := other.plus(term)):
                merged[i] = both
                break
        else:
            merged.append(term)
    return merged


def _penalized(p: int, terms: Iterable[Term]) -> Mask:
    """The coefficients on which some plain term depends."""
    mask = np.zeros(p, dtype=bool)
    for term in terms:
        if term.is_plain:
            mask |= term.penalized
    return mask


def _penalized_rows(terms: Iterable[Term]) -> Any:
    return sparse.vstack([term.matrix[term.penalized] for term in terms], format="csr")


def _by_row(prox: Any, v: Array, step: Any) -> Any:
    if v.ndim == 1:
        return prox(np.ascontiguousarray(v, dtype=float), float(step))
    steps = np.broadcast_to(step, (len(v), 1)).ravel()
    return np.array([_by_row(prox, row, each) for row, each in zip(v, steps, strict=True)])

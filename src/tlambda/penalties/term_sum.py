"""A penalty as plain data that adds and scales, and the questions by which engines are chosen."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from tlambda.penalties.null_space import null_space
from tlambda.penalties.term import Term
from tlambda.penalties.terms import Absolute, Groups, Power, Squares
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import cached_property

DENSE_LIMIT = 4000
"""The most columns for which a penalty's own matrix is factored densely."""

Kind = TypeVar("Kind", bound=Power)


class TermSum:
    """g(b) = Σ terms, for lower <= b <= upper.

    Terms are simplified and merged, so that equal functions have equal structures however they
    were written.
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
        """The terms, with a weight for each excluded coefficient and none of those in any Db.

        A model zeroes their columns of X, so engines then find them to be 0 and need no bounds.
        """
        kept = sparse.diags_array(1.0 - self.excluded)
        terms = _merged(
            term if term.is_plain else replace(term, D=(term.matrix @ kept).tocsr(), order=0)
            for term in terms
        )
        kind = Squares if {type(term) for term in terms} == {Squares} else Absolute
        size = max((term.weights.max() for term in terms), default=1.0)
        return [*terms, kind(np.where(self.excluded & ~penalized_by(self.p, terms), size, 0.0))]

    def __add__(self, other: Self) -> Self:
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        return type(self)(self.p, [*self.terms, *other.terms], lower, upper)

    def __rmul__(self, factor: float) -> Self:
        return type(self)(self.p, [t.scaled(factor) for t in self.terms], self.lower, self.upper)

    # What engines ask.

    @cached_property
    def has_bounds(self) -> bool:
        """Whether some coefficient is bounded, other than by being excluded."""
        is_bounded = (self.lower > -np.inf) | (self.upper < np.inf)
        return bool(np.count_nonzero(is_bounded) and (is_bounded & ~self.excluded).any())

    @cached_property
    def is_absolute(self) -> bool:
        """Whether g depends on the coefficients only through their absolute values."""
        return all(t.is_plain and t.is_absolute for t in self.terms)

    @cached_property
    def is_centred(self) -> bool:
        """Whether g is 0 exactly on a subspace: every c is 0, and others cover any dead zone."""
        covered = penalized_by(self.p, [t for t in self.terms if not t.has_dead_zone])
        return all(
            t.c is None and (not t.has_dead_zone or (t.is_plain and covered[t.penalized].all()))
            for t in self.terms
        )

    @cached_property
    def unpenalized(self) -> Mask:
        """The coefficients on which g does not depend."""
        free = ~penalized_by(self.p, self.terms)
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
        """The weights of g's term Σ l1ⱼ|bⱼ|, or zeros."""
        return self._plain_weights(Absolute)

    @cached_property
    def l2(self) -> Array:
        """The weights of g's term Σ l2ⱼbⱼ², or zeros."""
        return self._plain_weights(Squares)

    @cached_property
    def groups(self) -> Groups:
        """The groups of a blockwise g. If it has none, each coefficient is one, of weight 0."""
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

    @cached_property
    def _rest(self) -> list[Term]:
        """The terms other than those of `l1` and `l2`."""
        return [term for term in self.terms if not (term.is_plain and isinstance(term, Power))]

    def _has_only(self, *kinds: type[Term]) -> bool:
        return self.is_centred and all(isinstance(term, kinds) for term in self.terms)

    def _plain_weights(self, kind: type[Term]) -> Array:
        found = (term.weights for term in self.terms if term.is_plain and isinstance(term, kind))
        return next(found, np.zeros(self.p))

    def _stacked(self, kind: type[Kind]) -> Kind:
        """All the terms, which are of this kind, as one."""
        if len(self.terms) == 1 and isinstance(self.terms[0], kind):
            return self.terms[0]
        weights = np.concatenate([term.weights[term.penalized] for term in self.terms])
        return kind(weights, D=_penalized_rows(self.terms))

    @cached_property
    def _kernel(self) -> Array | None:
        """A basis of where g is 0, as columns; None if it would take too large a factorization."""
        if not (free := (~penalized_by(self.p, self.terms)).nonzero()[0]).size:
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


def _merged(terms: Iterable[Term]) -> list[Term]:
    """The terms simplified, without those that are 0, and with like ones added together."""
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


def penalized_by(p: int, terms: Iterable[Term]) -> Mask:
    """The coefficients on which some plain term depends."""
    mask = np.zeros(p, dtype=bool)
    for term in terms:
        if term.is_plain:
            mask |= term.penalized
    return mask


def _penalized_rows(terms: Iterable[Term]) -> Any:
    """The rows of each term's D on which it depends, as one matrix."""
    return sparse.vstack([term.matrix[term.penalized] for term in terms], format="csr")

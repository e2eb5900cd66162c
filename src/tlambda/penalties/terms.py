"""The functions of which a structure is a sum. Each is f(Db − c), with weights on the rows."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from math import comb
from typing import Any, ClassVar, Self

import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use
from scipy import sparse

from tlambda.penalties.face import Piece, unit_rows
from tlambda.util.arrays import Array, Indices, Mask, reciprocal, soft_threshold, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """f(Db − c), where f is proportional to `weights`, which are finite and not negative."""

    weights: Array
    _: KW_ONLY
    D: Any = None
    """A SciPy CSR array, or None for the differences of `order`."""
    order: int = 0
    """Differences of order 0 are the coefficients themselves."""
    c: Array | None = None

    keeps_signs: ClassVar[bool] = False
    """Whether the edges of its faces already stop every coefficient at 0."""

    @abstractmethod
    def f(self, x: Array) -> Any:
        """f along the last axis."""

    @property
    def penalized(self) -> Mask:
        """The rows of Db on which f depends."""
        return self.weights > 0

    @cached_property
    def is_plain(self) -> bool:
        """Whether the term is f(b)."""
        return self.D is None and self.order == 0 and self.c is None

    @cached_property
    def matrix(self) -> Any:
        """D as a CSR array, also where it is implicit."""
        if self.D is not None:
            return self.D
        k, rows = self.order, self.penalized.size
        stencil = [(-1.0) ** (k - i) * comb(k, i) for i in range(k + 1)]
        return sparse.diags_array(stencil, offsets=range(k + 1), shape=(rows, rows + k)).tocsr()

    def value(self, b: Array) -> Any:
        if self.is_plain:
            return self.f(b)
        x = np.diff(b, self.order) if self.D is None else (self.D @ b.T).T
        return self.f(x if self.c is None else x - self.c)

    def face(self, b: Array) -> Piece:
        """The smooth piece of the term on which b lies. Entries of its basis are 1 or −1."""
        raise NotImplementedError

    def scaled(self, factor: float) -> Self:
        return replace(self, weights=factor * self.weights)

    def plus(self, other: Self) -> Self | None:
        """The sum with a term of the same kind and the same Db − c, if that is one term."""
        return replace(self, weights=self.weights + other.weights)

    def simplified(self) -> list["Term"]:
        """The same function, in terms that are as plain as they can be."""
        return [self]

    def _permutation(self) -> float | None:
        """s, where D only reorders b, changes signs and multiplies by s."""
        D = self.D
        if D is None or self.c is not None or (np.diff(D.indptr) != 1).any():
            return None
        is_onto = (np.bincount(D.indices, minlength=D.shape[1]) == 1).all()
        return abs(float(D.data[0])) if is_onto and not np.ptp(np.abs(D.data)) else None


class Power(Term):
    """Σ wᵢ|xᵢ|^degree."""

    degree: int

    def simplified(self) -> list[Term]:
        """Rows of D with one entry become weights on b, and differences are told as such."""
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
        D = self.D.sorted_indices()
        rows, p = D.shape
        order = p - rows
        if not (0 < order < 50 and (np.diff(D.indptr) == order + 1).all()):
            return self
        scales = D.data[order :: order + 1]
        known = type(self)(self.weights * np.abs(scales) ** self.degree, order=order)
        is_same = (sparse.diags_array(scales) @ known.matrix != D).nnz == 0
        return known if is_same else self


class Absolute(Power):
    """Σ wᵢ|xᵢ|."""

    degree = 1

    def f(self, x: Array) -> Any:
        return np.abs(x) @ self.weights

    def dual_norm(self, v: Array) -> Any:
        weighted = v if self.is_uniform else v * reciprocal(self.weights)
        largest = np.maximum(weighted.max(axis=-1), -weighted.min(axis=-1))
        return largest / self.weights[0] if self.is_uniform else largest

    def face(self, b: Array) -> Piece:
        """For first differences: runs of equal coefficients move together until a jump closes."""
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
        return bool(self.weights.min() == self.weights.max() > 0)


class Squares(Power):
    """Σ wᵢxᵢ²."""

    degree = 2

    def f(self, x: Array) -> Any:
        return x**2 @ self.weights


@dataclass(frozen=True, eq=False)
class Excess(Term):
    """Σ wᵢ·max(|xᵢ| − knot, 0)²."""

    knot: float

    def f(self, x: Array) -> Any:
        return soft_threshold(x, self.knot) ** 2 @ self.weights

    @cached_property
    def _bend(self) -> Any:
        return 2 * one_if_equal(self.weights)

    def shrink(self, v: Array, a: Any, step: float) -> Array:
        """argmin ½Σ aᵢxᵢ² − v·x + step·f(x)."""
        bend = step * self._bend
        beyond = divided(v + np.copysign(bend * self.knot, v), a + bend)
        return np.where(np.abs(v) > a * self.knot, beyond, divided(v, a))

    def face(self, b: Array) -> Piece:
        knots = np.where(self.penalized, self.knot, np.inf)
        above, below = b > knots, b < -knots
        start = np.where(above, knots, np.where(below, -np.inf, -knots))
        stop = np.where(below, -knots, np.where(above, np.inf, knots))
        slopes = 2 * self.weights * soft_threshold(b, self.knot)
        curvature = 2 * self.weights * (above | below)
        return Piece.separable(b, np.arange(b.size), start, stop, slopes, curvature)

    def plus(self, other: Self) -> Self | None:
        return super().plus(other) if self.knot == other.knot else None

    def simplified(self) -> list[Term]:
        if not (scale := self._permutation()):
            return [self]
        return [Excess(self.weights[np.argsort(self.D.indices)] * scale**2, self.knot / scale)]


@dataclass(frozen=True, eq=False)
class Groups(Term):
    """Σ wₖ‖x[labels == k]‖₂."""

    labels: Indices

    def f(self, x: Array) -> Any:
        return self.norms(x) @ self.weights

    @property
    def penalized(self) -> Mask:
        return self.weights[self.labels] > 0

    @cached_property
    def _members(self) -> Any:
        ones, rows = np.ones(self.labels.size), np.arange(self.labels.size)
        return sparse.csr_array((ones, (self.labels, rows)), (self.weights.size, rows.size))

    def sums(self, x: Array) -> Any:
        return (self._members @ x.T).T

    @cached_property
    def _run(self) -> int:
        """The groups' size where they are equal runs in order, as a matrix's rows are; or 0."""
        size = self.labels.size // self.weights.size
        return size * np.array_equal(self.labels, np.arange(self.weights.size).repeat(size))

    def norms(self, x: Array) -> Any:
        if self._run:
            return np.sqrt(squared_norms(x.reshape(*x.shape[:-1], self.weights.size, self._run)))
        return np.sqrt(self.sums(x**2))

    def dual_norm(self, v: Array) -> Any:
        return (self.norms(v) * reciprocal(self.weights)).max(axis=-1)

    def shrink(self, v: Array, a: Any, radii: Array) -> Any:
        """argmin ½Σ aᵢxᵢ² − v·x + Σ radiiₖ‖xₖ‖, which is xᵢ = vᵢ·r/(aᵢr + radius), r = ‖xₖ‖.

        Unless a is one number, r solves a secular equation, on which Newton's method rises
        monotonically to the root (Moré and Sorensen 1983).
        """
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
        """Groups that are not 0 move freely, until they pass through 0."""
        lengths = self.norms(b)
        free = np.flatnonzero((lengths[self.labels] > 0) | ~self.penalized)
        active, inverse = np.flatnonzero(lengths * self.weights), reciprocal(lengths)
        normals = (self._members[active] * (b * inverse[self.labels])).tocsr()[:, free]
        bends = self.weights * inverse
        curvature, rays = bends[self.labels[free]], normals * np.sqrt(bends[active, None])
        basis = unit_rows(free, b.size)
        return Piece(basis, curvature * b[free], curvature, rays.tocsr(), normals, lengths[active])

    def plus(self, other: Self) -> Self | None:
        """One term if any two groups are equal or disjoint."""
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

    def simplified(self) -> list[Term]:
        """Plain groups, where each row of D is another coefficient and a group has one scale."""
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


class Symmetric(Term):
    """A norm that ignores the order and the signs of x."""

    def simplified(self) -> list[Term]:
        scale = self._permutation()
        return [replace(self, D=None).scaled(scale) if scale else self]


class Sorted(Symmetric):
    """Σ wᵢ|x|₍ᵢ₎, the largest first, for weights that do not increase."""

    keeps_signs = True

    def f(self, x: Array) -> Any:
        return np.sort(np.abs(x)) @ self.weights[::-1]

    @property
    def penalized(self) -> Mask:
        return np.full(self.weights.size, self.weights[0] > 0)

    def dual_norm(self, v: Array) -> Any:
        largest_first = np.sort(np.abs(v))[..., ::-1]
        return (np.cumsum(largest_first, axis=-1) / np.cumsum(self.weights)).max(axis=-1)

    def prox(self, v: Array, step: float) -> Array:
        # An entry below the smallest threshold ends at 0 and moves no other, so it is not sorted.
        order = largest_first(v, above=step * self.weights[-1])
        x, kept = np.zeros(v.size), v[order]
        if order.size:
            shrunk = np.abs(kept) - step * self.weights[: order.size]
            pooled = scipy.optimize.isotonic_regression(shrunk, increasing=False).x
            x[order] = np.sign(kept) * np.maximum(pooled, 0) + 0.0
        return x

    def face(self, b: Array) -> Piece:
        """Coefficients of equal size move together, until they meet the next size or 0.

        A tie among equal weights is no kink, and nor is 0 where the weights left are 0.
        """
        w, count = self.weights, np.count_nonzero(b)
        order = largest_first(b, above=0.0 if count == b.size or w[count] else -1.0)
        sizes = np.abs(b[order])
        is_first = np.diff(sizes, prepend=np.inf) != 0
        bounds = np.append(np.flatnonzero(is_first), order.size)
        is_loose = np.repeat(w[bounds[:-1]] == w[bounds[1:] - 1], np.diff(bounds))
        starts = np.flatnonzero(is_first | is_loose)
        m, bounds = starts.size, np.append(starts, order.size)
        basis = sparse.csr_array((np.copysign(1.0, b[order]), order, bounds), (m, b.size))
        edges = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(m + 1, m + 1), format="csr")
        room = -np.diff(sizes[starts], append=0.0)
        kept = slice(m) if room.all() else np.flatnonzero(room)
        gradient = np.add.reduceat(w[: order.size], starts)
        return Piece.linear(basis, gradient, edges[kept, :m], room[kept])


@dataclass(frozen=True, eq=False)
class PNorm(Symmetric):
    """w·‖x‖_q, for 1 < q < inf. `weights` holds w for each row."""

    q: float

    def f(self, x: Array) -> Any:
        return self.weights[0] * _norm(x, self.q)

    def dual_norm(self, v: Array) -> Any:
        return _norm(v, 1 / (1 - 1 / self.q)) / self.weights[0]

    def face(self, b: Array) -> Piece:
        """All of b moves unless b is 0. For q < 2 a zero has infinite curvature, and stays."""
        q, w, length = self.q, self.weights[0], _norm(b, self.q)
        free = np.flatnonzero((b != 0) | (q > 2 and length > 0))
        shares, bend = np.abs(b[free]) / length, w * (q - 1) / (length or 1.0)
        normal = np.sign(b[free]) * shares ** (q - 1)
        edges, curvature = sparse.csr_array(normal[None]), bend * shares ** (q - 2)
        basis, room = unit_rows(free, b.size), np.array([length or np.inf])
        return Piece(basis, w * normal, curvature, edges * np.sqrt(bend), edges, room)

    def plus(self, other: Self) -> Self | None:
        return super().plus(other) if self.q == other.q else None


def norm(q: float, size: int) -> Term:
    """‖x‖_q, as the simplest kind of term."""
    if q == 2:
        return Groups(np.ones(1), np.zeros(size, dtype=np.intp))
    if q == np.inf:
        return Sorted(np.eye(1, size)[0])
    return Absolute(np.ones(size)) if q == 1 else PNorm(np.ones(size), q)


def one_if_equal(weights: Array) -> Any:
    return float(weights[0]) if weights.min() == weights.max() else weights


def divided(v: Array, a: Any) -> Array:
    """v/a, and 0 where a is 0."""
    if isinstance(a, np.ndarray) or a == 0:
        return v * reciprocal(a)
    return v if a == 1 else v / a


def largest_first(v: Array, above: float) -> Indices:
    """Where |v| is above a threshold, in order of size."""
    sizes = np.abs(v)
    kept = np.flatnonzero(sizes > above)
    return kept[np.argsort(-sizes[kept])]


def _norm(x: Array, q: float) -> Any:
    """Taken relative to the largest entry, as high powers overflow."""
    largest = np.abs(x).max(axis=-1)
    return largest * np.linalg.norm(x / np.where(largest > 0, largest, 1)[..., None], q, axis=-1)

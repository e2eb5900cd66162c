"""Piecewise quadratic functions of one variable, many at once.

They are closed under sums and maxima, which is how an expression is read into them. For convex
ones, the subdifferential, prox, conjugate and minimizers are all in closed form (Rockafellar and
Wets, "Variational Analysis", 1998, who call them piecewise linear-quadratic).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce, wraps
from itertools import chain
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from tlambda.penalties.face import Piece
from tlambda.util.arrays import Array, Indices, Mask, reciprocal
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

CURVES = ("power", "exp", "log", "entr", "logistic")
"""The functions that `composite.py` applies to piecewise quadratic ones, by cvxpy's names."""


class Pieces(NamedTuple):
    """The functions that are smooth from `start` to `stop`, and their derivatives at a point."""

    free: Indices
    start: Array
    stop: Array
    slopes: Array
    curvatures: Array


class Univariate(ABC):
    """Continuous functions fⱼ, a row each, that are infinite outside [lowerⱼ, upperⱼ].

    Methods take x along the last axis, and most assume that the functions are convex.
    """

    lower: Array
    upper: Array

    @abstractmethod
    def __getitem__(self, rows: Indices) -> Self:
        """The functions of these rows."""

    @abstractmethod
    def _heights(self, x: Array) -> Any:
        """Each fⱼ(xⱼ), whatever the bounds."""

    @abstractmethod
    def _slopes(self, x: Array, side: Any) -> Any:
        """Each fⱼ′(xⱼ) on one side, whatever the bounds."""

    @abstractmethod
    def face(self, x: Array, among: Mask) -> Pieces:
        """The functions in `among` that are differentiable at x, with their derivatives there."""

    @abstractmethod
    def argmin(self, v: Any, a: Any = 0.0, ties: float = -np.inf, near: Any = np.nan) -> Array:
        """argmin f(x) + ½a·x² − v·x, the one nearest to `ties`. With a = 1 it is the prox at v.

        `near` is a guess, for a function that has to search.
        """

    @cached_property
    @abstractmethod
    def slope_range(self) -> tuple[Array, Array]:
        """The least and the greatest slope, between which the conjugate is finite."""

    def piece(self, b: Array) -> Piece:
        """The smooth piece of Σ fⱼ on which b lies. Coefficients at a kink or a bound stay."""
        return Piece.separable(b, *self.face(b, np.ones(b.size, dtype=bool)))

    def within(self, lower: Any, upper: Any) -> Self:
        """The same functions, within these bounds as well as their own."""
        lower, upper = np.maximum(self.lower, lower), np.minimum(self.upper, upper)
        return replace(self, lower=lower, upper=upper)  # type: ignore[type-var]

    def value(self, x: Array) -> Any:
        """Σ fⱼ(xⱼ)."""
        is_inside = ((self.lower <= x) & (x <= self.upper)).all(axis=-1)
        return np.where(is_inside, self._heights(x).sum(axis=-1), np.inf)[()]

    def slopes(self, x: Array, side: Any = np.less_equal) -> Array:
        """The slopes right of x or, with `np.less`, left of it; infinite past the bounds."""
        slopes = np.where(side(self.lower, x), self._slopes(x, side), -np.inf)
        return np.where(side(self.upper, x), np.inf, slopes)

    def subdifferential(self, x: Array) -> tuple[Array, Array]:
        """The slopes to the left of x and to its right."""
        return self.slopes(x, np.less), self.slopes(x)

    @cached_property
    def minimizers(self) -> tuple[Array, Array]:
        """The least and the greatest minimizer of each; the same infinity if it has none."""
        return self.argmin(0.0), self.argmin(0.0, ties=np.inf)

    def conjugate(self, v: Array) -> Any:
        """max v·x − Σ fⱼ(xⱼ)."""
        x = self.argmin(v, ties=0.0)
        is_finite, x = np.isfinite(x).all(axis=-1), np.where(np.isfinite(x), x, 0.0)
        return np.where(is_finite, np.sum(v * x, axis=-1) - self.value(x), np.inf)[()]


def _once_a_run(operation: Callable[..., "Piecewise"]) -> Callable[..., "Piecewise"]:
    """Make an operation run once for each run of equal rows, which most penalties have."""

    @wraps(operation)
    def apply(*operands: "Piecewise") -> "Piecewise":
        is_new = np.arange(operands[0].lower.size) == 0
        for f in operands:
            for column in f.lower, f.upper, *f.knots.T, *chain(*f.pieces.mT):
                is_new[1:] |= column[1:] != column[:-1]
        firsts = np.flatnonzero(is_new)
        return operation(*(f[firsts] for f in operands))[np.cumsum(is_new) - 1]

    return apply


@dataclass(frozen=True, eq=False)
class Piecewise(Univariate):
    """Between two knots, f(x) = height + slope·(x − centre) + ½·curvature·(x − centre)².

    Each piece has its own centre so that (x − c)² keeps its digits near c.
    """

    knots: Array
    """m × (k − 1), rising, and padded with inf."""
    pieces: Array
    """4 × m × k: the centres, heights, slopes and curvatures."""
    lower: Array
    upper: Array

    @classmethod
    def affine(cls, slopes: Array, heights: Array) -> "Piecewise":
        """The functions slope·x + height."""
        zeros = np.zeros(slopes.size)
        roots = np.divide(-heights, slopes, out=zeros.copy(), where=slopes != 0) + 0.0
        pieces = np.array([roots, np.where(slopes, 0.0, heights), slopes, zeros])
        return cls(np.empty((slopes.size, 0)), pieces[..., None], zeros - np.inf, zeros + np.inf)

    @classmethod
    def box(cls, lower: Array, upper: Array) -> "Piecewise":
        """The functions that are 0 within the bounds."""
        return cls.affine(np.zeros(lower.size), np.zeros(lower.size)).within(lower, upper)

    @classmethod
    def stacked(cls, parts: Sequence["Piecewise"]) -> "Piecewise":
        """The rows of all the parts, one after another, with no bounds."""
        k = max(f.knots.shape[1] for f in parts)
        pads = [(f, ((0, 0), (0, k - f.knots.shape[1]))) for f in parts]
        knots = np.vstack([np.pad(f.knots, pad, constant_values=np.inf) for f, pad in pads])
        pieces = np.hstack([f.pieces.take(np.arange(k + 1), axis=2, mode="clip") for f in parts])
        return cls(knots, pieces, np.full(len(knots), -np.inf), np.full(len(knots), np.inf))

    @property
    def is_linear(self) -> bool:
        """Whether every piece is linear."""
        return not self.pieces[3].any()

    # Algebra, row by row.

    def __getitem__(self, rows: Indices) -> "Piecewise":
        knots, pieces = self.knots.take(rows, axis=0), self.pieces.take(rows, axis=1)
        return Piecewise(knots, pieces, self.lower[rows], self.upper[rows])

    def times(self, factors: Any) -> "Piecewise":
        """Each function times its factor."""
        pieces = self.pieces.copy()
        pieces[1:] *= np.reshape(factors, (-1, 1))
        return replace(self, pieces=pieces)

    @_once_a_run
    def __add__(self, other: "Piecewise") -> "Piecewise":
        knots = np.sort(np.hstack([self.knots, other.knots]))
        pieces = _added(self._split(knots), other._split(knots))
        return self._rebuilt(knots, pieces).within(other.lower, other.upper)

    def summed(self, labels: Indices, size: int) -> "Piecewise":
        """`size` functions, of which the i-th is the sum of the rows labelled i."""
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=size)
        padded = Piecewise.stacked([self[order], Piecewise.affine(np.zeros(1), np.zeros(1))])
        starts, turns = np.cumsum(counts) - counts, range(max(counts.max(), 1))
        return reduce(add, (padded[np.where(k < counts, starts + k, -1)] for k in turns))

    def __sub__(self, other: "Piecewise") -> "Piecewise":
        return self + other.times(-1.0)

    def __abs__(self) -> "Piecewise":
        return self.maximum(self.times(-1.0))

    @_once_a_run
    def maximum(self, other: "Piecewise") -> "Piecewise":
        """The larger of two functions at each point."""
        difference = self - other
        knots = np.sort(np.hstack([self.knots, other.knots, *difference._roots()]))
        is_larger = _height(difference._split(knots), _interior(knots)) >= 0
        pieces = np.where(is_larger, self._split(knots), other._split(knots))
        return difference._rebuilt(knots, pieces)

    @_once_a_run
    def squared(self) -> "Piecewise":
        """The square of each function, which must be piecewise linear."""
        centre, height, slope, _ = self.pieces
        root = _sum(centre, -height * reciprocal(np.abs(slope)) * np.sign(slope))
        pieces = np.array([root, np.where(slope, 0.0, height**2), 0 * slope, 2 * slope**2])
        return self._rebuilt(self.knots, pieces)

    def _split(self, knots: Array) -> Array:
        """The pieces between finer knots."""
        starts = np.insert(knots, 0, -np.inf, axis=1)
        return self._at(starts.T).transpose(0, 2, 1)

    def _roots(self) -> Array:
        """Two roots for each piece, with inf for any that is not within it."""
        centre, height, slope, curvature = self.pieces
        with np.errstate(all="ignore"):
            spread = np.sqrt(_sum(slope**2, -2 * curvature * height))
            half = -(slope + np.copysign(spread, slope)) / 2
            roots = _sum(centre, np.array([height / half, 2 * half / curvature]))
        ends = _with_ends(self.knots)
        return np.where((ends[:, :-1] < roots) & (roots < ends[:, 1:]), roots, np.inf)

    def _rebuilt(self, knots: Array, pieces: Array) -> "Piecewise":
        """These bounds with new pieces, less those that are empty or repeat the one before."""
        pieces[0] *= pieces[2:].any(axis=0)  # a constant has no centre
        ends = _with_ends(knots)
        knots, pieces = _kept(ends, pieces, ends[:, :-1] < ends[:, 1:])
        is_new = np.insert(np.diff(pieces).any(axis=0), 0, True, axis=1)
        return Piecewise(*_kept(_with_ends(knots), pieces, is_new), self.lower, self.upper)

    # Convex analysis.

    def _at(self, x: Array, side: Any = np.less_equal) -> Array:
        """The piece to the right of x or, with `np.less`, to its left."""
        m, k = self.pieces.shape[1:]
        index = np.zeros(x.shape, dtype=np.intp) + k * np.arange(m)
        for knot in self.knots.T:
            index += side(knot, x)
        return np.asarray(self.pieces.reshape(4, -1).take(index, axis=1))

    def _heights(self, x: Array) -> Any:
        return _height(self._at(x), x)

    def _slopes(self, x: Array, side: Any) -> Any:
        return _slope(self._at(x, side), x)

    @np.errstate(invalid="ignore")
    def face(self, x: Array, among: Mask) -> Pieces:
        (left, right), knots = self.subdifferential(x), self.knots.T
        is_smooth = (left == right) | (right - left < ROUNDING * np.abs(left))
        start = np.where(knots <= x, knots, -np.inf).max(axis=0, initial=-np.inf)
        stop = np.where(knots > x, knots, np.inf).min(axis=0, initial=np.inf)
        parts = np.maximum(start, self.lower), np.minimum(stop, self.upper), right, self._at(x)[3]
        free = np.flatnonzero(is_smooth & among)
        return Pieces(free, *(part[free] for part in parts))

    def argmin(self, v: Any, a: Any = 0.0, ties: float = -np.inf, near: Any = np.nan) -> Array:
        x: Any = None
        for k, (centre, _, slope, curvature) in enumerate(self.pieces.transpose(2, 0, 1)):
            with np.errstate(all="ignore"):
                stationary = centre + (v - a * centre - slope) / (a + curvature)
            stationary[np.isnan(stationary)] = ties
            if k:
                knot = self.knots[:, k - 1]
                stationary = np.where(x >= knot, np.maximum(stationary, knot), x)
            x = stationary
        return np.minimum(np.maximum(x, self.lower), self.upper)  # type: ignore[no-any-return]

    @cached_property
    def slope_range(self) -> tuple[Array, Array]:
        slope, is_flat = self.pieces[2], self.pieces[3] == 0
        least = np.where(is_flat[:, 0] & (self.lower == -np.inf), slope[:, 0], -np.inf)
        return least, np.where(is_flat[:, -1] & (self.upper == np.inf), slope[:, -1], np.inf)


def _sum(*terms: Array) -> Array:
    """The sum, made exactly 0 where it cancels to rounding error, which would make kinks."""
    total = sum(terms)
    return np.where(np.abs(total) < ROUNDING * sum(map(np.abs, terms)), 0.0, total)


def _height(pieces: Array, x: Array) -> Array:
    centre, height, slope, curvature = pieces
    return _sum(height, (x - centre) * (slope + curvature / 2 * (x - centre)))


def _slope(pieces: Array, x: Array) -> Array:
    centre, _, slope, curvature = pieces
    return _sum(slope, curvature * (x - centre))


def _added(f: Array, g: Array) -> Array:
    """The sum of two pieces, about the more curved one's centre, or else the steeper one's."""
    is_f = (abs(f[3]) > abs(g[3])) | ((abs(f[3]) == abs(g[3])) & (abs(f[2]) >= abs(g[2])))
    x = np.where(is_f, f[0], g[0])
    parts = (np.array([_height(each, x), _slope(each, x), each[3]]) for each in (f, g))
    return np.array([x, *_sum(*parts)])


def _with_ends(knots: Array) -> Array:
    """The knots, between −inf and inf."""
    far = np.full((len(knots), 1), np.inf)
    return np.hstack([-far, knots, far])


def _interior(knots: Array) -> Array:
    """A point inside each piece that is not empty."""
    far = 2 * np.abs(knots).max(axis=1, where=knots < np.inf, initial=1.0, keepdims=True)
    ends = np.clip(_with_ends(knots), -far, far)
    return (ends[:, :-1] + ends[:, 1:]) / 2


def _kept(ends: Array, pieces: Array, keep: Any) -> tuple[Array, Array]:
    """The knots and pieces where `keep` is true. Rows are padded with their last piece."""
    counts = keep.sum(axis=1, keepdims=True)
    places = np.arange(counts.max())
    order = np.argsort(~keep, kind="stable")
    chosen = np.take_along_axis(order, np.minimum(places, counts - 1), axis=1)
    starts = np.where(places < counts, np.take_along_axis(ends, chosen, axis=1), np.inf)
    return starts[:, 1:], np.take_along_axis(pieces, chosen[None], axis=2)

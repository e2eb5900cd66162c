"""Convex functions of one variable that are sums of w·φ(u(x)), many at once.

Each u is piecewise quadratic, and each φ is a power, exp, log, the entropy or the logistic.
Derivatives follow by the chain rule. The prox, the conjugate and the minimizers are then the root
of a rising function: the knots bracket it, and Newton's method finds it to rounding error.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tlambda.penalties.piecewise import CURVES, Pieces, Piecewise, Univariate
from tlambda.util.arrays import EPS, Array, Indices, Mask
from tlambda.util.jit import compiled
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

POWER, EXP, LOG, ENTR, LOGISTIC = range(len(CURVES))

FAR = 1e100
"""The slope here stands for its limit at infinity."""

Table = tuple[Indices, Array, Array, Array]
"""Where each function's terms start; `curves`; and the knots and pieces of each u."""


@dataclass(frozen=True, eq=False)
class Composite(Univariate):
    """Functions that are each a sum of terms w·φ(u(x)), where u is a row of `inner`."""

    columns: Indices
    """The function to which each term belongs."""
    curves: Array
    """A row for each term: w, the place of φ in `CURVES`, and its exponent if it is a power."""
    inner: Piecewise
    lower: Array
    upper: Array

    @classmethod
    def powers(cls, p: int, q: float) -> "Composite":
        """p copies of |x|^q."""
        sizes = abs(Piecewise.affine(np.ones(p), np.zeros(p)))
        return cls(np.arange(p), np.tile([1.0, POWER, q], (p, 1)), sizes, sizes.lower, sizes.upper)

    @classmethod
    def of(cls, f: Any) -> "Composite":
        """Piecewise quadratic functions, each as its own first power."""
        p = f.lower.size
        return cls(np.arange(p), np.tile([1.0, POWER, 1.0], (p, 1)), f, f.lower, f.upper)

    @cached_property
    def _table(self) -> Table:
        """The terms in order of their functions, as the compiled loops take them."""
        order = np.argsort(self.columns, kind="stable")
        starts = np.searchsorted(self.columns[order], np.arange(self.lower.size + 1))
        parts = self.curves[order], self.inner.knots[order], self.inner.pieces[:, order]
        curves, knots, pieces = map(np.ascontiguousarray, parts)
        return starts, curves, knots, pieces

    def __getitem__(self, rows: Indices) -> "Composite":
        starts, curves, knots, pieces = self._table
        counts = np.diff(starts)[rows]
        columns = np.repeat(np.arange(rows.size), counts)
        terms = np.arange(columns.size) + (starts[rows] - np.cumsum(counts) + counts)[columns]
        inner = replace(self.inner[terms], knots=knots[terms], pieces=pieces[:, terms])
        return Composite(columns, curves[terms], inner, self.lower[rows], self.upper[rows])

    def _derivatives(self, x: Array, side: Any = np.less_equal) -> Array:
        """The heights, slopes and curvatures, within the bounds."""
        x = np.minimum(np.maximum(x, self.lower), self.upper)
        found = np.empty((3, x.size))
        _fill_derivatives(self._table, x.ravel(), side is np.less, found)
        return found.reshape(3, *x.shape)

    def _heights(self, x: Array) -> Any:
        return self._derivatives(x)[0]

    def _slopes(self, x: Array, side: Any) -> Any:
        return self._derivatives(x, side)[1]

    @np.errstate(invalid="ignore")
    def face(self, x: Array, among: Mask) -> Pieces:
        """The functions in `among` that are smooth at x. `start` and `stop` are only the bounds."""
        left, (_, right, curvatures) = self._slopes(x, np.less), self._derivatives(x)
        is_smooth = (right - left <= ROUNDING * np.abs(left)) & (curvatures < np.inf)
        free = np.flatnonzero(is_smooth & among & (self.lower < x) & (x < self.upper))
        return Pieces(free, *(part[free] for part in (self.lower, self.upper, right, curvatures)))

    def argmin(self, v: Any, a: Any = 0.0, ties: float = -np.inf, near: Any = np.nan) -> Array:
        """argmin f(x) + ½a·x² − v·x, searched for from `near` if that is on the right piece."""
        x = np.zeros(np.broadcast_shapes(np.shape(v), self.lower.shape))
        v, a, x = (x + each for each in (v, a, near))
        _fill_argmins(self._table, self.lower, self.upper, v.ravel(), a.ravel(), ties, x.ravel())
        return x  # type: ignore[no-any-return]

    @cached_property
    def slope_range(self) -> tuple[Array, Array]:
        far = np.full(self.lower.size, FAR)
        return self.slopes(-far, np.less), self.slopes(far)

    def infima(self, best: Array) -> Array:
        """The value at each minimizer, or its limit at an infinite one; −inf if it has none."""
        far, farther = (self._heights(np.clip(best, -size, size)) for size in (FAR / 2, FAR))
        return np.where(np.isclose(far, farther), farther, -np.inf)

    @cached_property
    def unit(self) -> float:
        """The change in x that adds 1 to the argument of the steepest exp or logistic; else 1."""
        slopes = self.inner.pieces[2, np.isin(self.curves[:, 1], (EXP, LOGISTIC))]
        return 1 / float(np.abs(slopes).max(initial=0.0) or 1.0)

    @cached_property
    def _beside_knots(self) -> Array:
        """The heights, slopes and curvatures to the left of every knot, and to its right."""
        terms, places = np.nonzero(np.isfinite(self.inner.knots))
        f, knots = self[self.columns[terms]], self.inner.knots[terms, places]
        return np.array([f._derivatives(knots, np.less), f._derivatives(knots)])

    @property
    def is_smooth(self) -> bool:
        """Whether all are finite everywhere, with continuous slopes and finite curvatures."""
        (_, left, before), (_, right, after) = self._beside_knots
        is_free = (
            not np.isin(self.curves[:, 1], (LOG, ENTR)).any()
            and np.isinf([self.lower, self.upper]).all()
            and np.isfinite(before + after).all()
        )
        return bool(is_free and np.allclose(left, right, 1e-9, 0))

    @property
    def is_strictly_convex(self) -> bool:
        """Whether none has a straight piece."""
        return bool(
            self._beside_knots[:, 2].all() and self._derivatives(np.zeros(self.lower.size))[2].all()
        )


@compiled
def _curve(kind: float, q: float, u: float) -> tuple[float, float, float]:
    """φ(u) and two derivatives. Rounding may have put u just outside the domain."""
    if kind == POWER:
        if q == 1:
            return u, 1.0, 0.0
        size = abs(u)
        part = size ** (q - 1)
        height, bend = (part * size, part / size) if size else (size**q, size ** (q - 2))
        return height, q * (-part if u < 0 and q > 1 else part), q * (q - 1) * bend
    if kind == EXP:
        return np.exp(u), np.exp(u), np.exp(u)
    if kind == LOGISTIC:
        small = np.exp(-abs(u))
        slope = (1.0 if u > 0 else small) / (1 + small)
        return max(u, 0.0) + np.log1p(small), slope, small / (1 + small) ** 2
    u = abs(u)
    if kind == LOG:
        return np.log(u), 1 / u, -1 / u**2
    return -u * np.log(u) if u else 0.0, -np.log(u) - 1, -1 / u


@compiled
def _at(table: Table, j: int, x: float, is_left: bool, tilt: float) -> tuple[float, float, float]:
    """fⱼ(x), fⱼ′(x) + tilt and fⱼ″(x). Where f is curved at all, the last is not 0.

    The first two are exactly 0 where they cancel to rounding error, as in `Piecewise`.
    """
    starts, curves, knots, pieces = table
    value, terms, slope, bend, size = 0.0, 0.0, tilt, 0.0, abs(tilt)
    for i in range(starts[j], starts[j + 1]):
        k = 0
        while k < knots.shape[1] and (knots[i, k] < x if is_left else knots[i, k] <= x):
            k += 1
        w, away, curvature = curves[i, 0], x - pieces[0, i, k], pieces[3, i, k]
        u = pieces[1, i, k] + away * (pieces[2, i, k] + curvature / 2 * away)
        rise = pieces[2, i, k] + curvature * away
        height, first, second = _curve(curves[i, 1], curves[i, 2], u)
        value, terms = value + w * height, terms + abs(w * height)
        if rise:
            slope, size = slope + w * first * rise, size + abs(w * first * rise)
            is_straight = curves[i, 1] == POWER and curves[i, 2] == 1
            bend += 0.0 if is_straight else w * second * rise**2 + 1e-300
        if curvature:
            bend += w * first * curvature + 1e-300
    size += abs(x) * bend if bend < np.inf else 0.0
    value = 0.0 if abs(value) < 2 * EPS * terms else value
    return value, 0.0 if abs(slope) < 2 * EPS * size else slope, bend


@compiled
def _fill_derivatives(table: Table, x: Array, is_left: bool, found: Array) -> None:
    """Write the heights, slopes and curvatures at x into the rows of `found`."""
    for i in range(x.size):
        j = i % (table[0].size - 1)
        found[0, i], found[1, i], found[2, i] = _at(table, j, x[i], is_left, 0.0)


@compiled
def _fill_argmins(
    table: Table, lower: Array, upper: Array, v: Array, a: Array, ties: float, x: Array
) -> None:
    """Write each argmin into x: find its smooth piece on one side of 0, then the root there."""
    starts, _, knots, _ = table
    for i in range(x.size):
        j = i % lower.size
        low, high, own = lower[j], upper[j], knots[starts[j] : starts[j + 1]]
        for k in range(own.size + 1):
            knot = own[k // own.shape[1], k % own.shape[1]] if k < own.size else 0.0
            if low < knot < high:
                left = _at(table, j, knot, True, a[i] * knot - v[i])[1]
                right = _at(table, j, knot, False, a[i] * knot - v[i])[1]
                if not (right < 0 or (right == 0 and ties > knot)):
                    high = knot
                if not (left > 0 or (left == 0 and ties < knot)):
                    low = knot
        x[i] = _root(table, j, v[i], a[i], low, high, ties, x[i]) if low < high else low


@compiled
def _root(
    table: Table, j: int, v: float, a: float, low: float, high: float, ties: float, x: float
) -> float:
    """The x at which f′(x) + a·x = v, on a piece that is either straight or strictly convex."""
    if not low < x < high:
        x = _middle(low, high, 2.0)
    _, slope, bend = _at(table, j, x, False, a * x - v)
    if bend + a == 0:
        return low if slope > 0 else high if slope < 0 else min(max(ties, low), high)
    # A slope that reaches 0 only in the limit has no root, but comes within rounding error of one.
    for end, outward in (low, -1.0), (high, 1.0):
        if slope * outward <= 0 and (abs(end) < np.inf or a == 0):
            near = min(max(end, -FAR), FAR)
            there = outward * _at(table, j, near, outward > 0, a * near - v)[1]
            if there < 0 or (there == 0 and (near == end or abs(ties) == np.inf)):
                return end
    jump = 2.0
    for turn in range(1, 1000):
        low, high = (x, high) if slope < 0 else (low, x)
        new = x - slope / (bend + a)
        if slope == 0 or (bend < np.inf and abs(new - x) <= EPS * abs(x)):
            break
        if not low < new < high or turn % 8 == 0:
            new, jump = _middle(low, high, jump), min(jump**2, 1e30)
            if not low < new < high:
                break
        x = new
        _, slope, bend = _at(table, j, x, False, a * x - v)
    return x


@compiled
def _middle(low: float, high: float, jump: float) -> float:
    """The geometric mean of two numbers of one sign, or this factor away from 0 or infinity."""
    sign, near, far = (1.0, low, high) if high > 0 else (-1.0, -high, -low)
    if far == np.inf:
        return sign * (near * jump if near else 1.0)
    return sign * (np.sqrt(near) * np.sqrt(far) if near else far / jump)

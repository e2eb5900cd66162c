"""Any number of rows of [X y], reduced to what least squares needs, in a form that merges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tlambda.arrays import Array, squared_norms
from tlambda.data.triangular import fold_rows, safe_cholesky
from tlambda.errors import InputError

FACTOR_LIMIT = 400_000_000
"""The most numbers in one factor: 3.2 GB, or 20,000 columns of tall data."""


@dataclass(frozen=True, eq=False)
class Factor:
    """Σ wᵢ(dᵢ − c)(dᵢ − c)ᵀ = FᵀF for every point c, where dᵢ = (xᵢ, yᵢ) and F = `about(c)`.

    Rows are kept as they are until they outnumber the columns. Then they become a `triangle`,
    which holds their spread, and one row, which holds their mean.
    """

    origin: Array
    """A point near the mean. Everything is stored relative to it, so a large mean costs nothing."""
    ones: Array
    """√w for each of `rows`."""
    rows: Array
    """√w·(d − origin)."""
    triangle: Array
    """Square, or with no rows."""
    low: Array
    high: Array
    n: int
    """The number of rows of positive weight."""

    @classmethod
    def of(cls, table: Array, weights: Array | None) -> "Factor":
        """From finite rows of [X y]."""
        if weights is not None and not weights.all():
            table, weights = table[weights > 0], weights[weights > 0]
        n, width = table.shape
        w = np.ones(n) if weights is None else weights
        low, high = table.min(axis=0, initial=np.inf), table.max(axis=0, initial=-np.inf)
        origin = _central_point(table, w, low, high)
        table = table - origin
        if weights is not None:
            table *= np.sqrt(w)[:, None]
        return cls(origin, np.sqrt(w), table, np.empty((0, width)), low, high, n)._compact([])

    @cached_property
    def weight(self) -> float:
        return float(self.ones @ self.ones)

    @cached_property
    def drift(self) -> Array:
        """mean − origin: the digits of the mean that `origin` has no room for."""
        return self.ones / self.weight @ self.rows

    def about(self, point: Array | float, drift: Array | float = 0.0) -> Array:
        """F as a new array, for c = point + drift."""
        return np.vstack([self.triangle, self._rows_about(point, drift)])

    def centred(self) -> tuple[Array, float]:
        """F about the mean, less any rows that are 0 but for y, and y's sum of squares there."""
        if self.triangle.size and self.ones.size == 1:
            return self.triangle[:-1].copy(), float(self.triangle[-1, -1] ** 2)
        return self.about(self.origin, self.drift), 0.0

    def matches(self, other: "Factor") -> bool:
        """Whether both come from the same rows, in any order, as far as rounding can tell."""
        if self.n != other.n or not np.isclose(self.weight, other.weight, rtol=1e-11, atol=0):
            return False
        mine, theirs = self.about(self.origin), other.about(self.origin)
        norms = np.sqrt(squared_norms(mine.T) + squared_norms(theirs.T))
        units = np.where(norms > 0, norms, 1.0)
        # FᵀF is compared along one random direction, since it may be too large to form.
        probe = np.random.default_rng(0).normal(size=units.size) / units
        spread = mine @ probe @ mine - theirs @ probe @ theirs
        means = np.sqrt(self.weight) * (other.origin - self.origin + other.drift - self.drift)
        return bool((np.abs([spread, means]) <= 1e-11 * np.sqrt(units.size) * units).all())

    def _rows_about(self, point: Array | float, drift: Array | float = 0.0) -> Array:
        return self.rows + np.outer(self.ones, self.origin - point - drift)

    @cached_property
    def _gram(self) -> Array:
        return self.triangle.T @ self.triangle

    def _compact(self, spreads: Sequence["Factor"]) -> "Factor":
        """These rows together with the triangles of `spreads`, in at most one triangle."""
        ones, rows, width = self.ones, self.rows, self.origin.size
        triangle = spreads[0].triangle if spreads else self.triangle
        if len(rows) > width or len(spreads) > 1:
            ones = np.sqrt([self.weight])
            rows = np.outer(ones, self.drift)
            triangle = _triangle(self._rows_about(self.origin, self.drift), spreads)
        return Factor(self.origin, ones, rows, triangle, self.low, self.high, self.n)


def merge(parts: Sequence[Factor]) -> Factor:
    """The factor of all the parts' rows. Nothing is subtracted, so nothing cancels."""
    parts = [part for part in parts if part.n] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    n, width = sum(part.n for part in parts), parts[0].origin.size
    require_room(n, width)
    low = np.min([part.low for part in parts], axis=0)
    high = np.max([part.high for part in parts], axis=0)
    origins, weights = [part.origin for part in parts], [part.weight for part in parts]
    origin = _central_point(np.array(origins), np.array(weights), low, high)
    ones = np.concatenate([part.ones for part in parts])
    rows = np.vstack([part._rows_about(origin) for part in parts])
    loose = Factor(origin, ones, rows, np.empty((0, width)), low, high, n)
    return loose._compact([part for part in parts if part.triangle.size])


def require_room(n: int, width: int) -> None:
    if min(n, width) * width > FACTOR_LIMIT:
        raise InputError(
            f"{n:,} rows of {width - 1:,} columns need a dense factor of more than "
            f"{FACTOR_LIMIT:,} numbers; use fewer columns, or pass X as one SciPy sparse matrix"
        )


def _central_point(points: Array, weights: Array, low: Array, high: Array) -> Array:
    """The weighted mean, clipped so that it is exact for a constant column."""
    if not weights.size:
        return np.zeros_like(low)
    return np.clip(weights / weights.sum() @ points, low, high)


def _triangle(rows: Array, spreads: Sequence[Factor]) -> Array:
    """By Cholesky where that loses nothing that matters, else by QR."""
    with np.errstate(all="ignore"):  # sizes whose squares overflow are refused later, by name
        gram = rows.T @ rows
        for part in spreads:
            gram += part._gram
        norms = np.sqrt(gram.diagonal())
    blocks = [rows, *(part.triangle for part in spreads)]
    vanished = any(block[:, norms == 0].any() for block in blocks)
    triangle = None if vanished or not np.isfinite(norms).all() else safe_cholesky(gram, norms)
    return reduce(fold_rows, blocks, np.zeros_like(gram)) if triangle is None else triangle

"""Evaluate a smooth `Composite` on long vectors, with NumPy's vectorized exp and log.

`Composite` itself takes one number at a time, as its searches need, which is ten times slower.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import poch

from tlambda.penalties.composite import EXP, LOGISTIC, POWER, Composite
from tlambda.util.arrays import Array
from tlambda.util.jit import compiled


class Curve(NamedTuple):
    """wⱼ·φ(uⱼ(xⱼ)) for every j, with one φ. Each uⱼ is piecewise quadratic."""

    kind: float
    q: float
    w: Array
    pieces: Array
    """For each piece, five rows: its start, centre, height, slope and curvature."""
    is_affine: bool

    def derivative(self, x: Array, order: int) -> Any:
        """The values, slopes or curvatures at each row of x, for an `order` of 0, 1 or 2."""
        if self.kind == POWER and self.q == 1:  # its w is 1
            return self._inner(x, order)
        u, w = self._inner(x, 0), self.w
        found = self._outer(u, order)
        found *= w * self._inner(x, 1) ** order if order else w
        if order == 2 and not self.is_affine:
            found += w * self._outer(u, 1) * self._inner(x, 2)
        return found

    def _inner(self, x: Array, order: int) -> Any:
        if order and self.is_affine:
            return self.pieces[0, 2 + order]
        _fill_pieces(self.pieces, x, order, found := np.empty(x.shape))
        return found

    def _outer(self, u: Array, order: int) -> Any:
        if self.kind == EXP:
            return np.exp(u)
        if self.kind == LOGISTIC:
            if order == 1:
                return 1 / (1 + np.exp(-u))
            small = np.exp(-np.abs(u))
            return small / (1 + small) ** 2 if order else np.maximum(u, 0) + np.log1p(small)
        power = poch(self.q - order + 1, order) * (np.abs(u) + 1e-300) ** (self.q - order)
        return power * np.sign(u) if order == 1 else power


def curves_of(f: Composite) -> list[Curve]:
    """Curves that add up to f, whose φ must be powers, exp or the logistic."""
    curves = list(_gathered(f))
    lines = [curve for curve in curves if curve[:2] == (POWER, 1) and curve.is_affine]
    logistics = [curve for curve in curves if curve.kind == LOGISTIC and curve.is_affine]
    # logistic(u) − u cancels in a confident row, so it becomes logistic(−u).
    for line, curve in product(lines, logistics):
        (_, centre, height, slope, _), (_, root, level, rise, _) = line.pieces[0], curve.pieces[0]
        rows = slope + curve.w * rise == 0
        height[rows] += (curve.w * (level + rise * (centre - root)))[rows]
        slope[rows], level[rows], rise[rows] = 0.0, -level[rows], -rise[rows]
    return curves


def _gathered(f: Composite) -> Iterator[Curve]:
    """The terms of f, with one of each function's in a curve."""
    left, n = np.arange(f.columns.size), f.lower.size
    while left.size:
        alike = left[(f.curves[left, 1:] == f.curves[left[0], 1:]).all(axis=1)]
        columns, firsts = np.unique(f.columns[alike], return_index=True)
        terms, left = alike[firsts], np.setdiff1d(left, alike[firsts], assume_unique=True)
        starts = np.insert(f.inner.knots[terms], 0, -np.inf, axis=1)
        count = np.count_nonzero((starts < np.inf).any(axis=0))
        w, pieces = np.zeros(n), np.zeros((count, 5, n))
        w[columns], (kind, q) = f.curves[terms, 0], f.curves[terms[0], 1:]
        pieces[:, 0], pieces[:, 2] = -np.inf, q != 1  # so that a missing term is a finite φ times 0
        own = np.concatenate([starts[None], f.inner.pieces[:, terms]])
        pieces[..., columns] = own[..., :count].transpose(2, 0, 1)
        yield Curve(kind, q, w, pieces, count == 1 and not pieces[0, 4].any())


@compiled
def _fill_pieces(pieces: Array, x: Array, order: int, found: Array) -> None:
    """Write a derivative of the pieces at each row of x. A later piece overwrites an earlier."""
    for i in range(len(x)):
        for k in range(len(pieces)):
            for j in range(x.shape[1]):
                away, slope, curvature = x[i, j] - pieces[k, 1, j], pieces[k, 3, j], pieces[k, 4, j]
                value = slope + curvature * away if order == 1 else curvature
                if order == 0:
                    value = pieces[k, 2, j] + away * (slope + curvature / 2 * away)
                found[i, j] = found[i, j] if x[i, j] < pieces[k, 0, j] else value

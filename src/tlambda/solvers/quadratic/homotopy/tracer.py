"""Follows the lasso's path on a working set, and checks it against all the columns."""

import numpy as np

from tlambda.data.design import Design
from tlambda.solvers.quadratic.homotopy.active_set import AT_KNOT, ROUNDING
from tlambda.solvers.quadratic.homotopy.segment import Segment
from tlambda.solvers.quadratic.homotopy.working_set import (
    IllConditionedError,
    WorkingSet,
    independent,
)
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import one_pool

FEW_COLUMNS = 100
"""With no more than these, a working set saves nothing."""

NEAR = 0.8
"""A column whose correlation is heading for this share of its bound joins the working set."""

BATCH_SPAN = 0.62
"""Values of λ within this ratio share a working set, and one product that checks them."""


class Tracer:
    """A place on the path, `segment`, and the means to move it. Levels are μ = λ/2."""

    def __init__(self, design: Design, weights: Array, is_long: bool) -> None:
        """`is_long` says that most of the path is wanted."""
        self.design, self.weights, self.norms = design, weights, design.matrix.norms
        n, p = design.matrix.shape
        self._is_compact = design.is_dense and p <= 2 * n
        self._takes_all = p <= FEW_COLUMNS or (is_long and self._is_compact)
        self._is_tall = design.transform.n >= 2 * p
        self._by_gram = True
        self._working: WorkingSet | None = None
        self._missed: Indices = np.zeros(0, dtype=np.intp)

    @one_pool
    def restart(self, coef: Array, mu: float | None = None) -> None:
        """Begin at any coefficients: near the solution at `mu`, or by default at the top."""
        design = self.design
        pulls = design.matrix.tdot(design.residuals(coef)) if coef.any() else design.correlations
        if mu is None:
            penalized = self.weights > 0
            mu = float(np.max(np.abs(pulls[penalized]) / self.weights[penalized], initial=0.0))
        kept, start = independent(design.matrix, np.flatnonzero(coef)), np.zeros(design.p)
        start[kept] = coef[kept]
        zeros = np.zeros(design.p)
        self.segment = Segment(mu, start, zeros, pulls, zeros, self.weights, zeros)
        self._working, self.is_settled = None, False

    @property
    def next_stop(self) -> float:
        """How far down to go in one move: past the next knot, but not so far as to lose track."""
        knot = self.segment.end if self.is_settled else self.segment.mu
        # Without rows to spare, a long move passes through supports that interpolate the data.
        return knot * (0.005 if self._is_tall else 0.25)

    def solve(self, mus: Array) -> list[Array]:
        """The coefficients at each of a falling sequence."""
        coefs: list[Array] = []
        while (pending := mus[len(coefs) :]).size:
            stop = self.next_stop
            if self.is_settled and stop == 0 and pending[0] < self.segment.mu:
                coefs += self._finish(pending)
            elif pending[0] < stop or (pending[0] == 0 and not self.is_settled):
                self._advance(np.array([stop]))
            else:
                reach = pending[0] * (1e-4 if self._takes_all else BATCH_SPAN)
                coefs += self._advance(pending[pending >= reach])
        return coefs

    def move(self, mu: float) -> Segment:
        """Go straight to μ."""
        while not self._advance(np.array([mu])):
            pass
        return self.segment

    @one_pool
    def _finish(self, mus: Array) -> list[Array]:
        """The last piece. Letting columns enter here would only follow rounding."""
        working, self._working = self._working or self._build(self.segment.support), None
        try:
            return list(working.widened(working.solve(mus, may_enter=False)))
        except IllConditionedError:
            self._distrust_gram()
            return []

    @one_pool
    def _advance(self, mus: Array) -> list[Array]:
        """The solutions at as many of the levels as one working set gets right."""
        self._missed = self._missed[:0]
        while True:
            try:
                if self._working is None or not self._working.is_complete:
                    columns = self._candidates(mus[-1])
                    if self._working is None or columns is not self._working.columns:
                        self._working = self._build(columns)
                coefs = self._working.solve(mus)
            except IllConditionedError:
                self._distrust_gram()
                continue
            right = self._check(self._working, mus, coefs)
            solved = list(self._working.widened(coefs[:right]))
            if self._by_gram and self._may_hide_columns():
                self._distrust_gram()
            elif solved:
                return solved

    def _may_hide_columns(self) -> bool:
        """Near λ = 0 a Gram matrix cannot tell a dependent column from a nearly dependent one."""
        rank = min(int(np.count_nonzero(self.norms)), self.design.matrix.shape[0])
        segment = self.segment
        is_last = self.is_settled and not segment.base.any() and segment.end == 0
        return is_last and segment.support.size < rank

    def _distrust_gram(self) -> None:
        n, p = self.design.matrix.shape
        self._by_gram, self._working, self.is_settled = False, None, False
        self._takes_all |= self._is_compact or n * p <= 250_000

    def _build(self, columns: Indices) -> WorkingSet:
        coef = self.segment.coef
        return WorkingSet(self.design, self.weights, columns, coef, self._by_gram, self._working)

    def _candidates(self, mu: float) -> Indices:
        """The support, and the columns whose correlations are heading closest to their bounds."""
        segment, working, p = self.segment, self._working, self.design.p
        if self._takes_all:
            return np.arange(p)
        with np.errstate(all="ignore"):
            closeness = np.abs(segment.base + mu * segment.slope) / (mu * self.weights)
        closeness[np.isnan(closeness)] = 0.0
        closeness[segment.support] = closeness[self._missed] = np.inf
        if working and np.delete(closeness, working.columns).max() <= 1:
            return working.columns
        held, near = np.count_nonzero(closeness == np.inf), np.count_nonzero(closeness > NEAR)
        count = int(np.clip(near, held + FEW_COLUMNS, 2 * held + FEW_COLUMNS))
        self._takes_all = 3 * max(count, int(near) * self._is_tall) > 2 * p
        if self._takes_all:
            return np.arange(p)
        return np.sort(np.argpartition(-closeness, count)[:count])

    def _check(self, working: WorkingSet, mus: Array, coefs: Array) -> int:
        """Move to the last solution, and count the leading ones that no other column improves."""
        design, tableau, columns = self.design, working.tableau, working.columns
        direction = working.direction()
        size = np.linalg.norm(design.target) + np.abs(coefs[-1]) @ tableau.norms
        base, slope = np.zeros(design.p), np.zeros(design.p)
        noise, right, self.is_settled = ROUNDING * size * self.norms, mus.size, True
        if not working.is_complete:
            images = working.matrix.dot(np.vstack([coefs, direction]))
            images[:-1] = design.target - images[:-1]
            products = design.matrix.tdot(images)
            slope = products[-1]
            base = products[-2] - mus[-1] * slope
            excess = np.abs(products[:-1], out=products[:-1])
            for row, mu in zip(excess, mus * (1 + AT_KNOT), strict=True):
                row -= mu * self.weights + noise
            excess[:, columns] = 0.0
            if (wrong := excess.max(axis=1) > 0).any():
                right, self.is_settled = int(np.argmax(wrong)), False
                self._remember(excess[right], columns)
        base[columns], slope[columns] = tableau.base, tableau.slope
        distances, residual = tableau.distances[:-1], tableau.distances[-1]
        noise[columns] = ROUNDING * (size * distances + residual * tableau.norms)
        base[np.abs(base) <= 2 * noise] = 0.0
        dust = np.divide(1e-11 * size, self.norms, out=np.zeros(design.p), where=self.norms > 0)
        coef, direction = working.widened(coefs[-1]), working.widened(direction)
        self.segment = Segment(float(mus[-1]), coef, direction, base, slope, self.weights, dust)
        return right

    def _remember(self, excess: Array, columns: Indices) -> None:
        """A retry keeps the columns it had, so that retries end."""
        violators = np.flatnonzero(excess > 0)
        worst = np.argsort(-excess[violators] / self.norms[violators])[: columns.size]
        self._missed = np.union1d(columns if self._missed.size else violators[:0], violators[worst])

"""Follows the lasso's path on a working set, and checks it against all the columns."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from tlambda.data.design import Design
from tlambda.data.matrix import BLOCK_ENTRIES, Matrix
from tlambda.data.row_space import RowSpace
from tlambda.data.triangular import compressed_rows
from tlambda.solvers.quadratic.homotopy.active_set import AT_KNOT
from tlambda.solvers.quadratic.homotopy.restricted import (
    NO_BUDGETS,
    IllConditionedError,
    Restricted,
)
from tlambda.util.arrays import Array, Indices, largest, reciprocal, squared_norms
from tlambda.util.threads import cached_property, one_pool
from tlambda.util.tolerances import ROUNDING, residual_rounding

FEW_COLUMNS = 100
"""Up to this many columns, use them all."""

NEAR = 0.8
"""A column whose correlation is heading for this share of its bound joins the working set."""

NEGLIGIBLE = 5600
"""A coefficient counts as 0 if it moves the fit by less than this many rounding errors."""

FAINT = 1e-8
"""A lone knot below this share of lam_max may be only rounding."""

BATCH_SPAN = 0.62
"""Values of λ within this ratio share a working set, and one product that checks them."""


@dataclass(frozen=True, eq=False)
class Segment:
    """A straight piece of the path: b = coef + (lam − λ)·direction and Aᵀr = base + λ·slope."""

    lam: float
    coef: Array
    direction: Array
    base: Array
    """The correlations at λ = 0, made exactly 0 where they are only rounding."""
    slope: Array
    limits: Array
    cone: Array
    negligible: Array
    """The size below which each coefficient counts as 0."""

    @property
    def t(self) -> float:
        return 2 * float(self.limits @ np.abs(self.coef))

    @property
    def rate(self) -> float:
        """−dt/dλ, which is also dRSS/dλ over λ."""
        return 2 * float((self.limits * np.sign(self.coef)) @ self.direction)

    @cached_property
    def support(self) -> Indices:
        return np.flatnonzero(self.coef)

    @cached_property
    def events(self) -> Array:
        """The λ at which each column would enter or leave; 0 for never."""
        with np.errstate(all="ignore"):
            events = feasible_size(self.base, self.cone) / (
                self.limits - np.sign(self.base) * self.slope
            )
            final = self.coef + self.lam * self.direction
            leaves = np.sign(self.coef) * final < -self.negligible
            events = np.where(leaves, final / self.direction, np.abs(events) * (self.coef == 0))
        return np.where((self.limits > 0) & (events > 0), np.minimum(events, self.lam), 0.0)

    @property
    def end(self) -> float:
        """The next knot, or 0 on the last piece."""
        return float(self.events.max())

    def at(self, lam: float) -> Array:
        return self.coef + (self.lam - lam) * self.direction

    def knots_to(self, following: "Segment") -> list[tuple[float, Array]]:
        """The λ and coefficients at which this piece meets the next.

        The piece with fewer columns has the exact zeros, and the better condition number.
        """
        changed = (self.limits > 0) & (np.sign(self.coef) != np.sign(following.coef))
        lam = float(self.events.max(where=changed, initial=following.lam))
        if not self.coef[changed].any():
            return [(lam, self.at(lam))] if changed.any() else []
        if not following.coef[changed].any():
            return [(lam, following.at(lam))]
        coef = self.at(lam)
        coef[changed & (np.abs(coef) <= self.negligible)] = 0.0
        # Nearly equal columns trade places within a rounding of λ; both ends of that are knots.
        return [(lam, coef)] + [(following.lam, following.coef)] * bool(coef[changed].any())

    def has_signs_of(self, other: "Segment") -> bool:
        return not (self.limits * (np.sign(self.coef) - np.sign(other.coef))).any()


class Tracer:
    """A place on the path, `segment`, and the means to move it."""

    def __init__(self, design: Design, limits: Array, cone: Array, is_long: bool) -> None:
        """Set up the tracer, with `limits` and `cone` as in a `Tableau`.

        `is_long` says that most of the path will be asked for.
        """
        self.design, self.limits, self.cone, self.norms = design, limits, cone, design.matrix.norms
        n, p = design.matrix.shape
        self._is_compact = design.is_dense and p <= 2 * n
        self._takes_all = p <= FEW_COLUMNS or (is_long and self._is_compact)
        self._is_tall = design.n >= 2 * p
        self._by_gram = True
        self._working: Restricted | None = None
        self._missed: Indices = np.zeros(0, dtype=np.intp)
        self.slopes: dict[float, tuple[Array, Array]] = {}
        """For each λ that was checked against all columns, a `Solution.slope`."""

    @one_pool
    def restart(self, coef: Array, lam: float | None = None) -> None:
        """Begin at any coefficients: near the solution at `lam`, or by default at lam_max."""
        design, correlations = self.design, self.design.correlations
        if coef.any():
            correlations = design.matrix.tdot(design.residuals(coef))
        if lam is None:
            sizes = feasible_size(correlations, self.cone) * reciprocal(self.limits)
            lam = self.lam_max = float(sizes.max())
        kept, start = _independent(design.matrix, np.flatnonzero(coef)), np.zeros(design.p)
        start[kept] = coef[kept]
        zeros = np.zeros(design.p)
        self.segment = Segment(
            lam, start, zeros, correlations, zeros, self.limits, self.cone, zeros
        )
        self._working, self.is_settled = None, False

    @property
    def next_stop(self) -> float:
        """The least λ for one move: past the next knot, but near enough for a warm start."""
        knot = self.segment.end if self.is_settled else self.segment.lam
        # Without rows to spare, a long move passes through supports that interpolate the data.
        return knot * (0.005 if self._is_tall else 0.25)

    def solve(self, lams: Array) -> list[Array]:
        """The coefficients at each of a falling sequence."""
        coefs: list[Array] = []
        while (pending := lams[len(coefs) :]).size:
            stop = self.next_stop
            if self.is_settled and pending[0] == self.segment.lam:
                coefs.append(self.segment.coef)
            elif self.is_settled and stop == 0 and pending[0] < self.segment.lam:
                coefs += self._finish(pending)
            elif pending[0] < stop / 2 or (pending[0] == 0 and not self.is_settled):
                self._advance(np.array([stop]))
            else:
                lowest = pending[0] * (1e-4 if self._takes_all else BATCH_SPAN)
                coefs += self._advance(pending[pending >= lowest])
        return coefs

    def meet_budgets(self, budgets: Array, lam: float, t: float) -> list[tuple[Array, float]]:
        """Solutions and their λ, near the first few of some budgets above the t at `lam`.

        t is nearer to linear in log λ than in λ, which tells how many can share a working set.
        """
        lams = lam * np.exp((t - budgets) / (lam * self.segment.rate))
        lowest = max(lam * (1e-4 if self._takes_all else BATCH_SPAN), self.next_stop)
        lams = lams[lams >= min(lowest, max(lams[0], lam / 4))]
        coefs = self._advance(lams, budgets) if lams.size else []
        return list(zip(coefs, lams.tolist(), strict=False))

    @one_pool
    def jump(self, coef: Array, lam: float, columns: Indices, t: float | None) -> Segment:
        """Move to λ or t from a rough solution, or if its support is dependent, on its columns."""
        with suppress(IllConditionedError):
            if self._by_gram:  # whose Cholesky factor tells whether it is
                self._working = self._build(columns, coef)
                self.segment = replace(self.segment, lam=lam, coef=coef)
        return self.move(lam, t, columns)

    def move(self, lam: float, t: float | None = None, columns: Indices | None = None) -> Segment:
        """Go straight to λ, or to the budget t if that is near. `columns` are tried first."""
        budgets = NO_BUDGETS if t is None else np.array([t])
        self._advance(np.array([lam]), budgets, columns)
        return self.segment

    @one_pool
    def _finish(self, lams: Array) -> list[Array]:
        """The coefficients at λ on the last piece, on which no column may enter."""
        working, self._working = self._working or self._build(self.segment.support), None
        try:
            return list(working.embed(working.solve(lams, may_enter=False)))
        except IllConditionedError:
            self._switch_to_reflections()
            return []

    @one_pool
    def _advance(
        self, lams: Array, budgets: Array = NO_BUDGETS, likely: Indices | None = None
    ) -> list[Array]:
        """The solutions at as many of the levels as one working set gets right."""
        self._missed, guesses = self._missed[:0], lams.copy()
        while True:
            try:
                if self._working is None or not self._working.is_complete:
                    columns, likely = self._candidates(lams[-1]) if likely is None else likely, None
                    if self._working is None or columns is not self._working.columns:
                        self._working = self._build(columns)
                lams[:] = guesses  # budgets overwrite them, and may go only so far below
                coefs = self._working.solve(lams, budgets)
            except IllConditionedError:
                self._switch_to_reflections()
                continue
            right = self._check(self._working, lams, coefs)
            solved = list(self._working.embed(coefs[:right]))
            self._drop_false_knots()
            if self._by_gram and self._may_hide_columns():
                self._switch_to_reflections()
            elif solved:
                return solved

    def _drop_false_knots(self) -> None:
        """Remove from the segment the events near λ = 0 that are only rounding error.

        A column in the span of the support never enters. No bound on rounding tells it from one
        that is nearly in the span, but a fresh factorization does.
        """
        segment, design = self.segment, self.design
        if not (self.is_settled and 0 < segment.end < min(FAINT * self.lam_max, segment.lam / 4)):
            return
        last, base = segment.at(0.0), segment.base.copy()
        staying = design.matrix.take(np.flatnonzero((segment.events == 0) & (segment.coef != 0)))
        space = RowSpace.of(staying.rows(), design.tolerance)
        if np.linalg.norm(design.target - space.project(design.target)) <= design.rounding(last):
            # The columns that stay fit perfectly, so what others seem to do is rounding.
            self.segment = replace(segment, base=0 * base, negligible=np.full(base.size, np.inf))
            return
        entering = np.flatnonzero((segment.events > 0) & (segment.coef == 0))
        for some in np.array_split(
            entering, 1 + entering.size * design.target.size // BLOCK_ENTRIES
        ):
            columns = design.matrix.take(some).rows().T
            sizes = self.norms[some] ** 2 + squared_norms(space.solve(columns) * staying.norms)
            distances = squared_norms(columns - space.project(columns))
            base[some[distances <= design.tolerance**2 * sizes]] = 0.0
        self.segment = replace(segment, base=base)

    def _may_hide_columns(self) -> bool:
        """Whether the Gram matrix may have taken a nearly dependent column for a dependent one."""
        segment, rows = self.segment, self.design.matrix.shape[0]
        orthogonal = np.count_nonzero((segment.base == 0) & (self.norms > 0))
        has_more = segment.support.size < min(rows, int(orthogonal))
        return self.is_settled and has_more and not segment.end > 0

    def _switch_to_reflections(self) -> None:
        """Factor by Householder reflections from now on, instead of by the Gram matrix."""
        n, p = self.design.matrix.shape
        self._by_gram, self._working, self.is_settled = False, None, False
        self._takes_all |= self._is_compact or n * p <= 250_000

    def _build(self, columns: Indices, coef: Array | None = None) -> Restricted:
        coef = self.segment.coef if coef is None else coef
        return Restricted(self.design, self.limits, self.cone, columns, coef, self._by_gram)

    def _candidates(self, lam: float) -> Indices:
        """The support, and the columns whose correlations are heading closest to their bounds."""
        segment, working, p = self.segment, self._working, self.design.p
        if self._takes_all:
            return np.arange(p)
        with np.errstate(all="ignore"):
            closeness = feasible_size(segment.base + lam * segment.slope, self.cone)
            closeness /= lam * self.limits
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

    def _check(self, working: Restricted, lams: Array, coefs: Array) -> int:
        """Move to the last solution, and count the leading ones that no other column improves."""
        design, tableau, columns = self.design, working.tableau, working.columns
        direction = working.direction()
        error = residual_rounding(np.linalg.norm(design.target), np.abs(coefs[-1]) @ tableau.norms)
        base, slope = np.zeros(design.p), np.zeros(design.p)
        rounding, right, self.is_settled = error * self.norms, lams.size, True
        if not working.is_complete:
            images = working.matrix.dot(np.vstack([coefs, direction]))
            images[:-1] = design.target - images[:-1]
            products = design.matrix.tdot(images)
            slope = products[-1]
            base = products[-2] - lams[-1] * slope
            excess = feasible_size(products[:-1], self.cone)
            for row, lam in zip(excess, lams * (1 + AT_KNOT), strict=True):
                row -= lam * self.limits + rounding
            excess[:, columns] = 0.0
            if (wrong := excess.max(axis=1) > 0).any():
                right, self.is_settled = int(np.argmax(wrong)), False
                self._remember(excess[right], columns)
            self.slopes |= {lams[i]: (-2 * images[i], -2 * products[i]) for i in range(right)}
        base[columns], slope[columns] = tableau.base, tableau.slope
        distances, residual = tableau.distances[:-1], tableau.distances[-1]
        rounding[columns] = error * distances + ROUNDING * residual * tableau.norms
        base[np.abs(base) <= 2 * rounding] = 0.0
        negligible = NEGLIGIBLE * error * reciprocal(self.norms)
        coef, direction = working.embed(coefs[-1]), working.embed(direction)
        self.segment = Segment(
            lams[-1], coef, direction, base, slope, self.limits, self.cone, negligible
        )
        return right

    def _remember(self, excess: Array, columns: Indices) -> None:
        """Note the worst violators for the next working set.

        A second retry also keeps all its columns, so that the retries end.
        """
        worst = largest(excess.clip(min=0.0) * reciprocal(self.norms), columns.size)
        self._missed = np.union1d(columns if self._missed.size else worst[:0], worst)


def feasible_size(correlations: Array, cone: Array) -> Array:
    """|aⱼᵀr|, or 0 where bⱼ may not take its sign."""
    sizes: Array = np.maximum(correlations, cone[0])
    np.abs(np.minimum(sizes, cone[1], out=sizes), out=sizes)
    return sizes


def _independent(matrix: Matrix, columns: Indices) -> Indices:
    """As many of the columns as are safely independent, by pivoted QR."""
    if columns.size < 2:
        return columns
    block = matrix.take(columns)
    rows = compressed_rows(block, np.zeros(block.shape[0]))[:, :-1] / block.norms
    factor, pivots = linalg.qr(rows, mode="r", pivoting=True, check_finite=False)
    return columns[pivots[: np.count_nonzero(np.abs(factor.diagonal()) > 1e-10)]]  # type: ignore[no-any-return]

"""All three forms of the lasso, g(b) = Σ wⱼ|bⱼ|, read off the straight pieces of its path.

Between knots b and t are linear in λ, and RSS in λ² (Osborne, Presnell and Turlach, "A new approach
to variable selection in least squares problems", 2000). An active-set method moves from piece to
piece. A budget or a residual bound is met by Newton's method in λ, which stops, exactly, once it
is on the right piece. A sign constraint only keeps a column from entering with the other sign.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.homotopy.active_set import AT_KNOT
from tlambda.solvers.quadratic.homotopy.rough import RoughLasso
from tlambda.solvers.quadratic.homotopy.tracer import FEW_COLUMNS, Segment, Tracer
from tlambda.util.arrays import Array, reciprocal

FEW_POINTS = 3
LARGE = 500_000
"""From this many entries of X, coordinate descent gives the start for one level."""
FEW_MOVES, ROOT_STEPS = 6, 500
PAST_KNOT = 10 * AT_KNOT
"""The least relative step in λ that is sure to leave a knot behind."""
SOLVER_ZERO = 1e-7
"""A solver's coefficient that adds less than this share to the fit starts the polish at 0."""


class Homotopy(Engine):
    name, is_exact = "homotopy", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        assert model.lasso is not None
        self._weights, self._cone = model.lasso
        self._tracer = Tracer(self.design, self._weights / 2, self._cone, points > FEW_POINTS)
        self._tracer.restart(self.model.free_fit)
        self._lam_max, (n, p) = self._tracer.lam_max, self.design.matrix.shape
        is_large = self.design.is_dense and n * p > LARGE and n < 2 * p
        self._may_jump = is_large and points == 1 and model.is_lasso and self._weights.all()

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Whether A is anything but a long diagonal, which one prox solves sooner."""
        return model.design.p <= SPARSE_FACTOR_LIMIT or model.design.matrix.diagonal() is None

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        """Whether to reduce tall data. One fit seldom needs the whole Gram matrix."""
        is_whole = points > FEW_POINTS or model.design.p <= FEW_COLUMNS
        is_whole &= not cls.is_one_small_fit(model, points)
        return is_whole and super().prefers_reduced(model, points)

    def start_from(self, solution: Solution) -> None:
        """Make the next solve refit on this support, and then repair it until it is optimal."""
        coef = np.clip(solution.coef, *self._cone)
        shares = np.abs(coef) * self.design.matrix.norms
        if 0 < solution.lam < np.inf and np.isfinite(shares).all():
            coef = np.where(shares > SOLVER_ZERO * shares.max(), coef, 0.0)
            self._tracer.restart(coef, min(solution.lam, self._lam_max))
            self._may_jump = False

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        self._jump(lams[0])
        coefs = self._tracer.solve(np.array(lams, dtype=float))
        slopes, self._tracer.slopes = self._tracer.slopes, {}
        return [
            Solution(coef, lam, df, solver=self.name, slope=slopes.get(lam))
            for coef, lam, df in zip(coefs, lams, lasso_df(self.model, coefs), strict=True)
        ]

    def _jump(self, lam: float, t: float | None = None) -> Segment | None:
        """The piece at λ, from a rough solution by coordinate descent; None if not worthwhile.

        It pays where the path to λ would take many large Gram matrices. For a budget t, λ is only a
        guess.
        """
        if not (self._may_jump and lam < self._lam_max / 15):
            return None
        self._may_jump = False
        with suppress(SolverError):
            start = RoughLasso(self.model, self.tol, 1).start(self._lam_max, lam, t)
            return self._tracer.jump(*start, t)
        return None

    def least_squares(self) -> Solution:
        return self.penalized(0.0)

    def constrained(self, t: float) -> Solution:
        return self._root(lambda piece: piece.lam + (piece.t - t) / piece.rate, t)

    def constrained_path(self, ts: Sequence[float]) -> list[Solution]:
        """The solutions at rising budgets, in batches. One that a batch misses is solved alone."""
        found = [self.constrained(t) for t in ts[:1]]
        while (done := len(found)) < len(ts) and (lam := found[-1].lam) > 0:
            if lam < 0.999 * self._lam_max and self._tracer.segment.rate > 0:
                budgets = np.array(ts[done:])
                for coef, its_lam in self._tracer.meet_budgets(budgets, lam, ts[done - 1]):
                    if abs(self._weights @ np.abs(coef) / ts[len(found)] - 1) > AT_KNOT:
                        break
                    found.append(self._solution(coef, its_lam))
            if len(found) == done:
                found.append(self.constrained(ts[done]))
        return found + found[-1:] * (len(ts) - done)

    def residual(self, rss: float) -> Solution | None:
        def crossing(piece: Segment) -> float:
            surplus = (float(self.design.rss(piece.coef)) - rss) / piece.rate
            return piece.lam * float(np.sqrt(max(1 - 2 * surplus / piece.lam / piece.lam, 0)))

        return self._root(crossing)

    def knots(self) -> list[Solution]:
        """The solutions where the path bends. Solving just past each knot settles its ties."""
        knots = [(self._lam_max, self.model.free_fit)]
        piece, margin = self._first_piece(), PAST_KNOT
        while piece.end > 0:
            # An event that rounding error has delayed is waited for, but never past the next one.
            upcoming = piece.events.max(where=piece.events < piece.lam, initial=0.0)
            following = self._tracer.move(max(piece.end * (1 - margin), upcoming * (1 - PAST_KNOT)))
            found = piece.knots_to(following)
            knots, piece = knots + found, following
            margin = PAST_KNOT if found else min(10 * margin, 0.5)
        return [*(self._solution(coef, lam) for lam, coef in knots), self.least_squares()]

    def _first_piece(self) -> Segment:
        """The piece of the path just below lam_max."""
        self._tracer.restart(self.model.free_fit)
        for margin in np.geomspace(PAST_KNOT, 0.1, 11):
            if (piece := self._tracer.move(self._lam_max * (1 - margin))).t > 0:
                break
        return piece

    def _root(self, crossing: Callable[[Segment], float], t: float | None = None) -> Solution:
        """The solution at a level, by Newton's method on λ within a bracket.

        `crossing` gives the λ at which a piece, extended, meets the level.
        """
        tracer, low, high = self._tracer, 0.0, self._lam_max
        guess = self._guess(t)
        piece = self._jump(guess or high, t) or tracer.segment
        # On many columns, the first long moves meet t within their working set, which saves checks.
        aim = t if self.design.p > FEW_COLUMNS and guess < 0.9 * high else None
        if not tracer.is_settled:
            start = max(min(guess, high / 2), tracer.next_stop)
            piece = tracer.move(piece.lam) if 0 < piece.lam < high else tracer.move(start, aim)
        for turn in range(ROOT_STEPS):
            lam = crossing(piece) if piece.rate > 0 else 0.0
            if lam >= self._lam_max * (1 - PAST_KNOT) and piece.lam >= self._lam_max / 2:
                first = self._first_piece()
                if first.rate > 0 and (near := crossing(first)) >= first.lam:
                    return self._near_lam_max(first, near, t)
            if abs(lam - piece.lam) <= PAST_KNOT * lam or high - low <= PAST_KNOT * high:
                return self._on_piece(piece, lam, t)
            low, high = (piece.lam, high) if lam > piece.lam else (low, piece.lam)
            if piece.end == 0 and lam <= 1e-15 * piece.lam:
                return self.least_squares()
            probe = self._probe(piece, lam, low, high)
            is_long = turn < FEW_MOVES and abs(probe - piece.lam) > probe / 100
            jumped = None if aim is None else self._jump(probe, aim)
            before, piece = piece, jumped or tracer.move(probe, aim if is_long else None)
            if piece.lam == lam and piece.has_signs_of(before):
                return self._on_piece(piece, crossing(piece), t)
        raise SolverError(f"no λ between {low:g} and {high:g} meets the constraint")

    def _guess(self, t: float | None) -> float:
        """The λ at which g would equal t if the columns were orthogonal."""
        if t is None or self.design.p <= FEW_COLUMNS:
            return 0.0
        entries = 2 * np.abs(self.design.correlations) * reciprocal(self._weights)
        rates = (self._weights * reciprocal(self.design.matrix.norms)) ** 2 / 2
        top = np.argsort(-entries)
        # g over any k columns is at most t, and over the right k it equals t.
        lams = (np.cumsum((entries * rates)[top]) - t) * reciprocal(np.cumsum(rates[top]))
        return float(lams.max())

    def _probe(self, piece: Segment, lam: float, low: float, high: float) -> float:
        """The λ to solve next, given Newton's step to `lam` and the bracket.

        Over many pieces t is nearer to linear in log λ than in λ.
        """
        if lam < min(0.9 * piece.lam, piece.end):
            lam = min(piece.lam * np.exp(lam / piece.lam - 1), 0.9 * piece.end)
        if not low < lam < high:
            lam = (low + high) / 2 if low else 0.0
        return max(lam, self._tracer.next_stop)

    def _on_piece(self, piece: Segment, lam: float, t: float | None) -> Solution:
        """The solution on `piece` at λ, or at t if given, which has more digits near lam_max."""
        step = piece.lam - lam if t is None or not piece.rate else (t - piece.t) / piece.rate
        coef = piece.coef + step * piece.direction
        coef[(self._weights > 0) & (np.sign(coef) != np.sign(piece.coef))] = 0.0
        return self._solution(coef, lam if lam > 0 else piece.lam)

    def _near_lam_max(self, first: Segment, lam: float, t: float | None) -> Solution:
        """The solution on the first piece, measured from lam_max to keep a tiny t's digits."""
        step = max(self._lam_max - lam, 0.0) if t is None else t / first.rate
        return self._solution(self.model.free_fit + step * first.direction, self._lam_max - step)

    def _solution(self, coef: Array, lam: float) -> Solution:
        return Solution(coef, lam, lasso_df(self.model, coef), solver=self.name)


def lasso_df(model: Model, coefs: Any) -> Any:
    """The degrees of freedom of a solution, or a list with those of each of several."""
    free = model.free_space
    is_counted = np.not_equal(coefs * model.lasso[0] if free and model.lasso else coefs, 0)
    return (is_counted.sum(axis=-1) + (free.rank if free else 0)).tolist()

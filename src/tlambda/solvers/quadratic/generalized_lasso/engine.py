"""min ‖z − Ab‖² + λ·Σ wⱼ|Db|ⱼ, for D of full row rank, by a primal active set of knots.

A knot is a row at which Db is not 0. Given the knots and their signs, the fit and its dual u, with
Dᵀu = −gradient, are linear in λ. Each round adds knots where |u| > λw and drops those whose jumps
close; it stops when none is left to add, which is the KKT condition. `knots` follows the pieces
from one event to the next (Tibshirani and Taylor 2011, The solution path of the generalized lasso).
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from tlambda.errors import InputError, SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.generalized_lasso.face import (
    Face,
    FaceFit,
    System,
    penalty_term,
    signal_matrix,
)
from tlambda.solvers.quadratic.generalized_lasso.splines import broken_line
from tlambda.util.arrays import Array, Indices, squared_norms
from tlambda.util.threads import cached_property

TIE = 1e-12
"""Two values of λ this close, relatively, are one; so are a dual variable and its bound."""

NEAR_TIE = 1e-9
"""Knots this close in both λ and t are reported once."""

KNOTS_LIMIT = 1_250_000_000
"""The most coefficients that `knots` returns, which take 10 GB."""

LARGE = 500
"""With more rows and columns than this, dense factors are slower than a prox or a sparse solver."""

ROUNDS = 10_000


class GeneralizedActiveSet(Engine):
    name, is_exact = "trend", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._system = system = System(self.model)
        top = Face(system, np.zeros(system.term.weights.size, np.int8))
        # The null model costs nothing, and taking it out keeps digits. In this basis it has ties.
        basis = top.basis.matrix.toarray()
        self._origin = top.basis.dot(np.linalg.lstsq(basis, self.model.free_fit)[0])
        self._target = self.design.residuals(self._origin)
        self._top = self._last = FaceFit(top, self._target, 0.0)

    @classmethod
    def accepts(cls, model: Model) -> bool:
        design = model.design
        has_rival = model.offers("prox") or not (design.is_dense or penalty_term(model).order)
        is_small = min(design.matrix.shape) <= LARGE
        return is_small or not has_rival or signal_matrix(model) is not None

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        return signal_matrix(model) is None

    def penalized(self, lam: float) -> Solution:
        return self._solution(self._solve(lam))

    def least_squares(self) -> Solution:
        return self._unique_least_squares or self._root(lambda fit: 0.0)

    def constrained(self, t: float) -> Solution:
        if (fit := self._unique_least_squares) and t >= self._system.term.value(fit.coef):
            return fit
        return self._root(lambda fit: fit.lam + (fit.terms.sum() - t) / fit.face.rate)

    def residual(self, rss: float) -> Solution:
        def crossing(fit: FaceFit) -> float:
            surplus = squared_norms(fit.residual) + self.design.offset - rss
            return float(np.sqrt(np.maximum(fit.lam**2 - 2 * surplus / fit.face.rate, 0.0)))

        return self._root(crossing)

    def knots(self) -> list[Solution]:
        """The solutions where the path bends. Their coefficients are the rows of one array."""
        p, solutions = self.design.p, list[Solution]()
        self._require_room((1 + self._system.term.order**2) * min(self.design.matrix.shape) // 2)
        coefs = np.empty((0, p))
        for count, solution in enumerate(self._follow_path()):
            if count == len(coefs):
                self._require_room(count)
                coefs.resize((count + 64 + count // 32, p), refcheck=False)
            coefs[count] = solution.coef
            solutions.append(solution._replace(coef=np.empty(0)))
        coefs.resize((len(solutions), p), refcheck=False)
        return [each._replace(coef=row) for each, row in zip(solutions, coefs, strict=True)]

    def _follow_path(self) -> Iterator[Solution]:
        """Yield the solution at each knot. Tied events are taken singly, and no face twice."""
        face, lam, t, seen = self._top.face, np.inf, 0.0, set[int]()
        while True:
            events, sides = self._events(face)
            while events[j := int(events.argmax())] > 0:
                following = face.with_signs(j, 0.0 if face.signs[j] else sides[j])
                key = hash(following.signs.tobytes())
                if key not in seen and not following.is_singular:
                    break
                events[j] = 0.0
            else:
                yield self._unique_least_squares or self._solution(self._drop_all(face, 0.0))
                return
            if events[j] < lam * (1 - TIE):
                fit = self._drop_all(following if face.signs[j] else face, events[j])
                # Rounding splits ties a little, but a weak column can move far in as short a step.
                if fit.lam < lam * (1 - NEAR_TIE) or fit.terms.sum() > t * (1 + NEAR_TIE):
                    lam, t = fit.lam, fit.terms.sum()
                    yield self._solution(fit)
            face = following
            seen.add(key)

    def _events(self, face: Face) -> tuple[Array, Array]:
        """The λ at which each row would join or leave the knots, or 0, and its sign on joining."""
        base, slope = FaceFit(face, self._target, 0.0), FaceFit(face, 0 * self._target, 1.0)
        sides = np.sign(base.dual) * (not base.is_least_squares)
        closing = 1 - sides * slope.dual
        with np.errstate(all="ignore"):
            events = np.where(closing > TIE, sides * base.dual / closing, 0.0)
            leaves = (base.terms < -base.rounding) & (slope.terms > 0)
            events[face.knots] = np.where(leaves, -base.terms / slope.terms, 0.0)
        return events, sides

    def _require_room(self, count: int) -> None:
        if count * self.design.p > KNOTS_LIMIT:
            raise InputError(
                f"knots() needs about {count:,} fits of {self.design.p:,} coefficients, past "
                f"its limit of {KNOTS_LIMIT:,} numbers; use path(), which is as exact at any lams"
            )

    @cached_property
    def _unique_least_squares(self) -> Solution | None:
        system, rows = self._system, self._system.term.weights.size
        if self.design.matrix.shape[0] < rows + system.free_rank:
            return None
        if (face := Face(system, np.ones(rows, np.int8))).is_singular:
            return None
        coef = self._origin
        for _ in range(2):  # the second time removes the rounding error of adding the origin
            coef = coef + FaceFit(face, self.design.residuals(coef), 0.0).coef
        return Solution(coef, 0.0, rows + system.free_rank)

    def _root(self, crossing: Callable[[FaceFit], float]) -> Solution:
        """The solution at a level, by Newton's method on λ within a bracket.

        `crossing` is the λ at which a fit's face meets the level.
        """
        low, high = 0.0, float(np.abs(self._top.dual).max())
        fit = self._last if self._last.lam else self._solve(high / 2)
        for _ in range(ROUNDS):
            lam = crossing(fit) if fit.face.rate > 0 else 0.0
            if lam <= TIE * fit.lam:
                end = FaceFit(fit.face, self._target, 0.0)
                if end.is_least_squares and (end.terms >= -end.rounding).all():
                    return self._solution(self._drop_all(fit.face, 0.0))
            low, high = (fit.lam, high) if lam > fit.lam else (low, fit.lam)
            if abs(lam - fit.lam) <= TIE * fit.lam or high - low <= TIE * high:
                return self._solution(fit)
            probe = lam if low < lam < high else (low * high) ** 0.5
            before, fit = fit, self._solve(max(probe, high / 10))
            if fit.lam == lam and np.array_equal(fit.face.signs, before.face.signs):
                return self._solution(fit)
        raise SolverError(f"no λ between {low:g} and {high:g} meets the constraint")

    def _solve(self, lam: float) -> FaceFit:
        """The minimum at λ, starting from the last face."""
        fit = self._drop_all(self._last.face, lam)
        for _ in range(ROUNDS):
            room = max(self.design.n - 1 - fit.face.basis.size, 1)
            peaks = _peaks(fit.dual, lam * (1 + TIE))[:room]
            if not peaks.size or not (better := self._descend(fit, peaks)):
                self._last = fit
                return fit
            fit = better
        raise SolverError(f"the knots did not settle at lam={lam:.10g}")

    def _descend(self, start: FaceFit, added: Indices) -> FaceFit | None:
        """A fit with a lower objective and the `added` knots; None if rounding allows none.

        Distant knots hardly interact, so each stretch first takes its own step. That is kept only
        if the objective falls; one step for all knots is sure to lower it.
        """
        grown = start.face.with_signs(added, np.sign(start.dual[added]))
        radius = max(self._system.term.order, 1)
        while _rise(start, fit := self._drop_in_turn(grown, start, radius)) >= 0:
            if radius >= grown.knots.size:
                return None
            radius *= 4
        return fit

    def _drop_in_turn(self, face: Face, start: FaceFit, radius: int) -> FaceFit:
        """The minimum on part of a face, found by dropping each knot whose jump closes on the way.

        Knots within `radius` of each other take the same step.
        """
        terms = np.zeros(face.signs.size)
        terms[start.face.knots] = start.terms
        while (fit := FaceFit(face, self._target, start.lam)).closed.any():
            now = np.maximum(terms[face.knots], 0.0)
            ratios = now / np.maximum(now - np.minimum(fit.terms, 0.0), 1e-300)
            steps = minimum_filter1d(np.where(fit.closed, ratios, 1.0), 2 * radius + 1)
            terms[face.knots] += steps * (fit.terms - now)
            face = face.with_signs(face.knots[fit.closed & (ratios <= steps)], 0.0)
        return fit

    def _drop_all(self, face: Face, lam: float) -> FaceFit:
        """The minimum on some part of a face, with every jump of the right sign."""
        radius = 0.01
        while (fit := FaceFit(face, self._target, lam)).closed.any():
            # A run of knots on a smooth curve would wear away one at a time, so neighbours go too.
            face = face.with_signs(face.knots[maximum_filter1d(fit.closed, 1 + 2 * int(radius))], 0)
            radius = min(1.5 * radius, face.knots.size)
        return fit

    def _solution(self, fit: FaceFit) -> Solution:
        coef, knots = self._origin + fit.coef, fit.face.knots
        if self._system.term.order == 2 and self._system.is_banded:
            coef = broken_line(coef, knots)
        t, dual_norm = float(fit.terms.sum()), float(np.abs(fit.dual).max())
        return Solution(
            coef, fit.lam, knots.size + self._system.free_rank, t=t, dual_norm=dual_norm
        )


def _peaks(dual: Array, bound: float) -> Indices:
    """The highest point of each stretch where the dual is past its bound, the worst first."""
    over = np.flatnonzero(np.abs(dual) > bound)
    sizes, sides = np.abs(dual[over]), np.sign(dual[over])
    is_first = (np.diff(over, prepend=-2) > 1) | (np.diff(sides, prepend=0) != 0)
    stretch = np.cumsum(is_first) - 1
    highest = np.flatnonzero(sizes == np.maximum.reduceat(sizes, np.flatnonzero(is_first))[stretch])
    highest = highest[np.diff(stretch[highest], prepend=-1) > 0]
    peaks: Indices = over[highest[np.argsort(-sizes[highest])]]
    return peaks


def _rise(old: FaceFit, new: FaceFit) -> float:
    """The change in the objective, from its gradient at `old`, as the two values would cancel."""
    slack = old.lam - (new.face.signs * old.dual)[new.face.knots]
    return float(squared_norms(new.residual - old.residual) + slack @ new.terms)

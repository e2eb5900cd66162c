"""√RSS has the solutions of RSS: where that has the multiplier μ, this has λ = μ/(2√RSS).

A budget or a bound on the loss is that of least squares. For a given λ, μ is found by the secant
method. Fits that interpolate lie at a kink of the loss, and most are left to the cone program.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from weakref import WeakKeyDictionary

import numpy as np

from tlambda.duality import bounds
from tlambda.duality.ends import Ends
from tlambda.duality.face import face_of
from tlambda.duality.solve import multipliers, solve
from tlambda.duality.solver import Request, Solver
from tlambda.errors import InputError, SolverError
from tlambda.results.face import Face
from tlambda.results.solution import Certified, DualPoint, Form, Solution
from tlambda.solvers.base import Planned
from tlambda.util.arrays import Array, Indices, Mask
from tlambda.util.threads import cached_property

INTERPOLATES = 1e-6
"""Below this share of its first value, √RSS is taken to be at its kink."""

ACCURACY, MAX_ROUNDS = 1e-12, 100
"""The relative error to which a λ is met, and the most paths that this may take."""

_SQUARES: "WeakKeyDictionary[Ends, Ends]" = WeakKeyDictionary()
"""Each model's least-squares twin, which keeps its factors and its ends between calls."""


class RootOfSquares(Planned):
    name, is_exact = "least squares", True

    def __init__(self, ends: Ends, request: Request) -> None:
        super().__init__(ends, request)
        if ends not in _SQUARES:
            _SQUARES[ends] = ends.on(replace(self.model.design, sample=None))
        self._squares = _SQUARES[ends]

    def penalized(self, lam: float) -> Solution:
        if (fit := next(self.penalized_path([lam]), None)) is None:
            raise SolverError("the fit interpolates")
        return fit

    def penalized_path(self, lams: Sequence[float]) -> Iterator[Solution]:
        for at, point in enumerate(self._roots(lams)):
            if (fit := self._converted(point, lams[at])) is None:
                yield from self._interpolating(point, lams[at:])
                return
            yield fit

    def constrained_path(self, ts: Sequence[float]) -> Iterable[Solution | None]:
        fits = map(self._converted, self._solved("constrained", ts) if ts else [])
        return takewhile(bool, fits)

    def residual(self, bound: float) -> Solution:
        if bound > 0 and (fit := self._converted(self._solved("residual", [bound**2])[0])):
            return fit
        raise SolverError("the fit interpolates")

    def null_fit(self) -> Solution | None:
        return self._converted(self._solved("penalized", [np.inf])[0])

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        return self._converted(self._least_squares)

    def highest_multiplier(self, fit: Solution, t: float) -> float | None:
        if self._interpolates(point := self._solved("constrained", [t])[0]):
            return None
        return float(multipliers(self._squares, t, point.solution)[1] / (2 * point.loss**0.5))

    def budgets(self, fit: Solution) -> tuple[float, float] | None:
        """√RSS is linear only along its residual, which only a fit that interpolates follows."""
        return None if self._interpolates(self._least_squares) or fit.t is None else (fit.t, fit.t)

    def with_dual_point(self, lam: float, start: Solution) -> Solution | None:
        return self.penalized(lam) if 0 < lam < np.inf else None

    def _solved(self, form: Form, levels: Iterable[float]) -> list[Certified]:
        return solve(self._squares, form, np.fromiter(levels, float), self.request.for_a_step())

    @cached_property
    def _least_squares(self) -> Certified:
        return self._solved("penalized", [0.0])[0]

    def _interpolates(self, point: Certified) -> bool:
        return bool(point.loss <= (INTERPOLATES * self.model.sample.size) ** 2)

    def _converted(self, point: Certified, lam: float | None = None) -> Solution | None:
        """A least-squares answer under this loss, at a λ if one is meant; None at the kink."""
        own, length = point.solution, float(np.sqrt(point.loss))
        is_free = own.lam == 0 or own.lam_max == 0
        if self._interpolates(point) and (own.duals or not is_free):
            return None
        # Near 0, an error ε in RSS is one of up to √ε in its root.
        factor = 1 / (max(2 * length, (point.certificate.gap * point.unit) ** 0.5) or 1.0)
        fit = point.under_another_loss(
            length, lam / own.lam if lam and not is_free and own.lam_max is None else factor
        )
        fit = fit._replace(lam=fit.lam if lam is None else lam)
        if is_free or own.lam_max is not None:
            return fit._replace(df=own.face.df if own.df is None and own.face else own.df)
        return fit._replace(face=_RootFace(self._squares, own))

    def _roots(self, lams: Sequence[float]) -> list[Certified]:
        """For each λ the least-squares fit with 4·RSS/μ² = 1/λ², or else one that interpolates.

        All advance together by the secant method in 1/μ², which on a straight piece of the lasso's
        path is exact.
        """
        wanted, found = np.array(lams) ** -2.0, dict[int, Certified]()
        points, mus = list[Certified](), 2 * np.array(lams) * self.model.sample.size
        pending = np.arange(len(lams))
        for _ in range(MAX_ROUNDS if lams else 0):
            points += self._solved("penalized", np.unique(mus))
            points.sort(key=lambda point: -point.solution.lam)
            tried = np.array([point.solution.lam for point in points]) ** -2.0
            reached = 4 * np.array([point.loss for point in points]) * tried
            nearest, is_met, guesses = _secants(tried, reached, wanted[pending])
            found |= {i: points[j] for i, j in zip(pending[is_met], nearest[is_met], strict=True)}
            if self._interpolates(points[-1]):
                is_past = ~is_met & (wanted[pending] > reached.max())
                found |= dict.fromkeys(pending[is_past], next(filter(self._interpolates, points)))
                is_met |= is_past
            if is_met.all():
                break
            pending, mus = pending[~is_met], guesses[~is_met] ** -0.5
        return [found[i] for i in takewhile(found.__contains__, range(len(lams)))]

    def _interpolating(self, near: Certified, lams: Sequence[float]) -> Iterator[Solution]:
        """The exact fit of least g. The direction of a nearly exact fit's residual proves it."""
        if self.model.subject_to or not self._interpolates(exact := self._least_squares):
            return
        model, coef = self._squares.model, exact.solution.coef
        # That direction is constant on the last piece of the path, with most digits at its start.
        tries = self._solved("penalized", near.solution.lam * np.geomspace(1e3, 10, 3))
        near = next((p for p in tries if (np.sign(p.solution.coef) == np.sign(coef)).all()), near)
        residual = model.design.residuals(coef)
        way = model.unexplained(model.design.residuals(near.solution.coef))
        way, length = way / np.linalg.norm(way), float(np.linalg.norm(residual))
        flat = face_of(model, Solution(coef, 1e-300))  # the loss is infinitely curved beside g
        for lam in lams:
            w = -min(lam * 2 * np.sqrt(near.loss) / near.solution.lam, 1.0) * way
            gradients, noise = model.design.matrix.tdot(w[None]), model.design.rounding(coef[None])
            slopes = bounds.Slopes(gradients, lambda s, w=w: length + s * (w @ residual), 0 * noise)  # type: ignore[misc]
            with np.errstate(all="ignore"):
                (gap,) = bounds.duality_gaps(model, coef[None], np.r_[lam], np.r_[exact.t], slopes)
            dual = DualPoint(coef, lam * exact.t - abs(gap), 0.0, True, length)
            yield Solution(coef, lam, dual=dual, face=flat, solver=exact.solution.solver)


class _RootFace(Face):
    """From the face of least squares, whose hat matrix is S.

    μ moves with the residual, whose direction is u, and that adds (‖Su‖² − uᵀSu)/(1 − uᵀSu) to df.
    """

    def __init__(self, squares: Ends, fit: Solution) -> None:
        self._squares, self._fit = squares, fit

    @cached_property
    def df(self) -> float | None:
        design, fit, face = self._squares.model.design, self._fit, self._fit.face
        if face is None and fit.df is not None:  # its engine knew df, but g has no closed form
            with suppress(SolverError, InputError):
                face = self._squares.ask(Solver.with_dual_point, fit.lam, fit).face

        df = face.df if fit.df is None and face else fit.df
        if df is None or not (response := face and face.response):
            return None
        # S·r is the change in the fit, −μ·A·db/dμ.
        moved, rss = design.matrix.dot(response[0]), design.rss(fit.coef)
        along = moved @ design.residuals(fit.coef) / rss
        extra = (moved @ moved / rss - along) / (1 - along)
        return float(df + extra)


@np.errstate(all="ignore")  # a secant that is flat gives no guess inside its bracket
def _secants(tried: Array, reached: Array, wanted: Array) -> tuple[Indices, Mask, Array]:
    """For each wanted value: the nearest try, whether that is its root, and the next guess.

    `reached` rises with `tried`, from 0 at 0, up to rounding. The guess is the secant through the
    two nearest tries, if that is inside the bracket and not far beyond the tries.
    """
    # Two entries at each end, so that every bracket has a neighbour on either side.
    x, y = np.r_[0, 0, tried, np.inf, np.inf], np.r_[-np.inf, 0, reached, np.inf, np.inf]
    above = np.searchsorted(np.maximum.accumulate(y), wanted)
    below = np.searchsorted(np.minimum.accumulate(y[::-1])[::-1], wanted) - 1
    low, high, around = x[below], x[above], above[:, None] + np.arange(-2, 2)
    order = np.argsort(np.abs(y[around] - wanted[:, None]))
    near, other = np.take_along_axis(around, order[:, :2], 1).T
    is_met = (np.abs(y[near] / wanted - 1) <= ACCURACY) | (high <= low * (1 + ACCURACY))
    guess = x[near] + (wanted - y[near]) * (x[other] - x[near]) / (y[other] - y[near])
    least, most = np.where(low, low, high / 100), np.where(low, np.minimum(high, 100 * low), high)
    otherwise = np.where(high == np.inf, most, np.sqrt(least * most))
    return near - 2, is_met, np.where((least < guess) & (guess < most), guess, otherwise)

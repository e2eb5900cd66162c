"""The expected size of the coefficients, and solving again where the answer has another size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tlambda.conic.program import ConeProgram, Equilibrated, Point
from tlambda.data.design import Design
from tlambda.model import Model
from tlambda.util.arrays import Array, Mask
from tlambda.util.tolerances import ESTIMATED_TOL, KKT_TOL, NEARLY_EXACT

SMALLER, LARGER = 30.0, 8.0
"""A scaling serves answers this many times smaller, or larger, than it expected."""

DEEPEST_STEP = 1e-6
"""An answer smaller than this share of its scaling may be only a solver's error."""

FURTHEST = 20.0
"""The most that a warm start may magnify the differences between earlier answers."""

ROUNDS = 6
"""The most solves of one problem, each under the scaling that the last one suggests."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """How far the answer b is expected to lie from the model's free fit, by three measures."""

    radius: float
    """The largest change in a coefficient."""
    spread: float
    """The largest change in one column's contribution to the fit."""
    fit_length: float
    """The change in the fit."""

    @classmethod
    def of_data(cls, model: Model) -> "Scaling":
        """The scaling before any answer is known, from what one feature alone could fit."""
        norms = model.design.matrix.norms
        fit_length = float(np.linalg.norm(model.design.residuals(model.free_fit)))
        if fit_length == 0 or not norms.any():
            spread = float(norms.max()) or 1.0
            return cls(1.0, spread, spread)
        return cls(fit_length / norms[norms > 0].min(), fit_length, fit_length)

    @classmethod
    def around(cls, model: Model, coef: Array, before: "Scaling | None" = None) -> "Scaling":
        """Fitted to an answer, which was found under the scaling `before`."""
        step, matrix = coef - model.free_fit, model.design.matrix
        if before is None and not step.any():
            return cls.of_data(model)
        radius, spread = np.abs(step).max(), np.abs(matrix.norms * step).max()
        if before is not None:
            radius = max(radius, DEEPEST_STEP * before.radius)
            spread = max(spread, DEEPEST_STEP * before.spread)
        spread = spread or radius
        fit_length = np.linalg.norm(matrix.dot(step))
        if fit_length <= DEEPEST_STEP**2 * spread:  # a step that the data cannot see
            fit_length = spread
        return cls(float(radius), float(spread), float(fit_length))

    def sizes(self, design: Design) -> Array:
        """The plausible size of each coefficient: held back by the data, or by the penalty."""
        sizes: Array = 1 / np.hypot(design.matrix.norms / self.spread, 1 / self.radius)
        return sizes


class Rescaled:
    """A model's cone program, kept equilibrated for its latest answer, `point`."""

    def __init__(
        self,
        model: Model,
        natural: ConeProgram,
        scaling: Scaling | None = None,
        like: ConeProgram | None = None,
        columns: Mask | slice = slice(None),
    ) -> None:
        """`like` has the same variables, in constraints that tell their sizes better. The program
        may have only some `columns` of the model, whose other coefficients are 0."""
        self.model, self.natural, self._like, self.columns = model, natural, like, columns

        self.point: Point | None = None
        self.rescale(scaling or Scaling.of_data(model))

    def rescale(self, scaling: Scaling, start: Point | None = None) -> None:
        """`start` is in natural units, and its auxiliary variables are sized as they are."""
        self.scaling, sizes = scaling, scaling.sizes(self.model.design)[self.columns]
        if self.natural.links.size:  # the intercepts and the fitted values come next
            length = max(scaling.fit_length, Scaling.of_data(self.model).fit_length)
            each = length / self.model.design.transform.total_weight**0.5
            sizes = np.pad(sizes, (0, self.natural.fitted.stop - sizes.size), constant_values=each)
        least = np.zeros(self.natural.size)
        if start is not None:
            least[sizes.size :] = np.abs(start.x[sizes.size :])
        if self._like is not None:
            sizes = Equilibrated(self._like, sizes, least).units
        self.frame = Equilibrated(self.natural, sizes, least)
        self.point = None if start is None else self.frame.from_natural(start)
        self._earlier: list[Point] = []

    def warm_start(self, lam: float | None, t: float | None) -> Point | None:
        """The polynomial through the latest answers on one face, at λ or else at t.

        If the face is flat and still the right one, that is the solution itself.
        """
        if self.point is None or len(self._earlier) < 2:
            return self.point
        points, level = self._earlier, lam if t is None else t
        levels = np.array([at.lam if t is None else self.program.g(at.x) for at in points])
        others = ~np.eye(levels.size, dtype=bool)
        with np.errstate(all="ignore"):  # Lagrange's weights
            weights = np.prod((level - levels) / (levels[:, None] - levels), axis=1, where=others)
        if not np.abs(weights).sum() < FURTHEST:
            return self.point
        x, z, w, guess, _ = (weights @ np.array(parts) for parts in zip(*points, strict=True))
        return Point(x, z, w, float(guess), self.point.error) if guess > 0 else self.point

    @property
    def program(self) -> ConeProgram:
        return self.frame.program

    @property
    def centre(self) -> Array:
        """The free fit, as a value of the program's variables."""
        free = self.model.free_fit[self.columns] * (not self.natural.links.size)
        return np.pad(free, (0, self.program.size - free.size)) / self.frame.units

    def coef(self, point: Point) -> Array:
        coef = np.zeros(self.model.design.p)
        coef[self.columns] = (point.x * self.frame.units)[: coef[self.columns].size]
        return coef

    def solve(self, method: Callable[[], Point]) -> Point:
        """Run a method on `program` until its answer has the size that the scaling expects."""
        design = self.model.design
        before: tuple[Scaling, Equilibrated, Point] | None = None
        for rounds_left in reversed(range(ROUNDS)):
            self.point = point = method()
            if before and NEARLY_EXACT < before[-1].error <= ESTIMATED_TOL < point.error:
                # The unfinished answer had the size of its own error, and was no guide.
                self.scaling, self.frame, self.point = before
                return before[-1]
            before = self.scaling, self.frame, point
            coef = self.coef(point)
            wanted = Scaling.around(self.model, coef, self.scaling)
            ratios = self.scaling.sizes(design) / wanted.sizes(design)
            is_free_fit = point.error <= KKT_TOL and np.allclose(
                coef, self.model.free_fit, 1e-12, 0
            )
            serves = (
                ratios.min() >= 1 / LARGER
                and ratios.max() <= SMALLER
                and abs(point.x).max() < 1e6 * max(abs(self.centre).max(), 1)
            )
            is_slack = point.lam == 0 and point.error > ESTIMATED_TOL
            if (
                serves
                or is_free_fit
                or is_slack
                or not rounds_left
                or not np.isfinite(ratios).all()
            ):
                break
            self.rescale(wanted, self.frame.to_natural(point))
        alike = [at for at in self._earlier[-2:] if np.array_equal(_zeros(at), _zeros(point))]
        self._earlier = [*alike, point] if point.error <= KKT_TOL else []
        return point


def _zeros(point: Point) -> Mask:
    return np.equal(np.append(point.x, point.z), 0)

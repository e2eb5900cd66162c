"""A model's cone programs: that of g, on some of its columns, with the loss attached.

Least squares is attached as the matrix A and the target y. Any other loss is compiled as a
function of the fitted values, which equations then link to the coefficients.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic.compiler import Compiled
from tlambda.conic.cones import Zero
from tlambda.conic.evaluate import Evaluator
from tlambda.conic.exact import solve_at
from tlambda.conic.multipliers import Conditions, linear_sizes
from tlambda.conic.program import ConeProgram, Equilibrated, Point
from tlambda.conic.scaling import Rescaled, Scaling
from tlambda.conic.subset import Subset
from tlambda.forms.formulas import require_room
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import cached_property, exclusive


class Programs(ABC):
    """Coefficients outside `columns` are held at 0."""

    intercepts: int
    """How many of a program's variables are intercepts."""
    fitted = 0
    """How many of its last variables are in the units of the fitted values."""
    rows = 0
    """How many of its last rows are the loss's."""
    links = 0, 0
    """How many of those link the fitted values, and how many after them the levels."""

    def __init__(self, model: Model, columns: Mask | None = None) -> None:
        self.model = model
        self.columns = np.ones(model.design.p, bool) if columns is None else columns
        self.p = int(np.count_nonzero(self.columns))
        self._subsets: dict[Compiled, Subset] = {}

    @staticmethod
    def of(model: Model, columns: Mask | None = None) -> "Programs":
        return (WithSquares if model.loss.is_quadratic else WithCones)(model, columns)

    def subset(self, written: Compiled) -> Subset:
        """The part of a compiled g that these columns need."""
        if written not in self._subsets:
            self._subsets[written] = Subset(written.program, self.columns)
        return self._subsets[written]

    def rescaled(
        self, g: ConeProgram, scaling: Scaling | None = None, like: ConeProgram | None = None
    ) -> Rescaled:
        """g's program with the loss attached, ready to be solved."""
        require_room(self.model.design.matrix, self.columns)
        return Rescaled(self.model, self.with_loss(g), scaling, like, self.columns, self.fitted)

    def solution(
        self, rescaled: Rescaled, point: Point, written: Compiled | None = None
    ) -> Solution:
        """A point in the model's units, with the duals of the constraints in `written`."""
        natural = rescaled.frame.to_natural(point)
        duals, shift = self.duals(written, natural.z) if written else (), self.shift(natural.x)
        coef = rescaled.coef(point)
        return Solution(coef, point.lam, None, False, duals, start=natural, shift=shift)

    def duals(self, written: Compiled, z: Array) -> tuple[Any, ...]:
        """The side constraints' multipliers, from z in natural units."""
        return written.duals(self.subset(written).lift_rows(z))

    def interpolating(self, g: ConeProgram, coef: Array) -> Rescaled:
        """g's program with the fitted values held at those of `coef`, in place of the loss."""
        if (space := self.model.design.row_space) is None:
            g = WithSquares(self.model, self.columns).with_loss(g)
            y = self.model.design.matrix.dot(coef)
        else:
            rows = space.right * space.units
            g, y = replace(g, A=rows[:, self.columns]), rows @ coef
        return Rescaled(self.model, replace(g, y=y, interpolates=True), columns=self.columns)

    @abstractmethod
    def with_loss(self, g: ConeProgram) -> ConeProgram:
        """g's program with the loss. Its rows, and its coefficients, still come first."""

    @abstractmethod
    def gradient(self, natural: Point) -> Array:
        """The subgradient of L that a point's multipliers give, in the columns left out too."""

    def conditions(self, g: ConeProgram, fit: Solution, gradient: Array | None) -> Conditions:
        """The conditions for an exact fit of these programs to be a solution at some λ.

        They are those of g alone if the loss has a `gradient` there, and not a kink.
        """
        assert gradient is not None
        frame, (x, *_) = solve_at(g, fit.coef[self.columns], self._sizes(fit.coef))
        gradient = np.pad(gradient, (0, x.size - self.p)) * frame.units
        sizes = linear_sizes(frame.program, x, frame.program.g.slope(x)).stationarity
        own = fit.start.z[fit.start.z.size - self.rows :]
        return Conditions(frame, x, gradient, 0 * x, float(np.max(np.abs(gradient) / sizes)), own)

    def _sizes(self, coef: Array) -> Array:
        """The plausible size of each coefficient, beside these."""
        model = self.model
        scaling = Scaling.of_data(model)
        return (Evaluator(model).sizes(coef) if coef.any() else scaling.sizes(model.design))[
            self.columns
        ]

    def shift(self, x: Array) -> Any:
        """What x adds to the design's own intercepts."""
        return 0.0


class WithSquares(Programs):
    """Sparse data is centred by one free variable for each response, after the coefficients."""

    def with_loss(self, g: ConeProgram) -> ConeProgram:
        entries, left, _ = self._parts
        if left.size:
            size, added = g.size + self.intercepts, self.p + np.arange(self.intercepts)
            g = g.with_variables(_selection(np.delete(np.arange(size), added), size))
            entries = sparse.hstack([entries, -left])
        A = entries.tocsr() if sparse.issparse(entries) else entries
        return replace(g, A=A, y=self.model.design.target)

    @cached_property
    def _parts(self) -> Any:
        matrix = self.model.design.matrix
        return (matrix if self.columns.all() else matrix.take(np.flatnonzero(self.columns))).parts()

    @property
    def intercepts(self) -> int:  # type: ignore[override]
        return int(self._parts.left.shape[1])

    def gradient(self, natural: Point) -> Array:
        return self.model.design.matrix.tdot(natural.w)


class WithCones(Programs):
    """The last variables are the fitted values, a level for each response, and the intercepts.

    The last rows say X·b + level = fitted and level = intercept − origin·b, so X stays sparse.
    """

    def __init__(self, model: Model, columns: Mask | None = None) -> None:
        super().__init__(model, columns)
        self.sample = sample = model.sample
        self.intercepts = sample.intercepts(model.design.transform.intercept)
        self.fitted = sample.base.size + sample.K + self.intercepts
        self.links, self._shifts = (sample.base.size, sample.K), np.eye(sample.K, self.intercepts)

    @property
    def rows(self) -> int:  # type: ignore[override]
        return self.loss.h.size

    def with_loss(self, g: ConeProgram) -> ConeProgram:
        return joined(g, self.loss, self.p)

    def conditions(self, g: ConeProgram, fit: Solution, gradient: Array | None) -> Conditions:
        if gradient is not None:
            return super().conditions(g, fit, gradient)
        # The fit's program may have had other rows and variables between g's and the loss's.
        natural, own = self.with_loss(g), fit.start.x[self.p - self.loss.size :]
        x, z = np.append(fit.start.x[: g.size], own), np.abs(fit.start.z[-self.rows :])
        frame = Equilibrated(natural, self._sizes(0 * fit.coef), np.abs(x))
        assert frame.program.loss is not None
        x, terms = x / frame.units, natural.abs_Gt @ np.pad(z, (g.h.size, 0)) * frame.units
        of_loss, of_g = frame.program.loss.slope(x), frame.program.g.slope(x)
        lam = (np.abs(of_loss).sum() or 1.0) / (np.abs(of_g).sum() or 1.0)
        return Conditions(frame, x, of_loss, terms, float(lam), np.zeros(0))

    @cached_property
    def loss(self) -> ConeProgram:
        """The least loss as a program of its own, whose `g` is the loss."""
        sample, own, K = self.sample, _compiled_loss(self.model), self.sample.K
        n, one, features = sample.base.size, sparse.eye_array(K), self.columns.reshape(-1, K).any(1)
        X, origin, ones = (
            sparse.kron(sparse.csr_array(part), one, "csr")
            for part in (sample.X[:, features], sample.origin[None, features], np.ones((n // K, 1)))
        )
        kept, allowed = self.columns[features.repeat(K)], ~self.model.penalty.excluded[self.columns]
        X, origin = X[:, kept] @ sparse.diags_array(1.0 * allowed), origin[:, kept]
        links = sparse.block_array(
            [
                [X, -sparse.eye_array(n, own.size, k=own.size - n), ones, None],
                [origin, None, one, sparse.csr_array(-self._shifts)],
            ]
        )
        own = own.with_variables(
            _selection(self.p + np.roll(np.arange(own.size), n), links.shape[1])
        )
        G = sparse.vstack([own.G, links], format="csr")
        G.eliminate_zeros()
        return ConeProgram(own.g, G, np.pad(own.h, (0, n + K)), (*own.cones, Zero(n + K)))

    def gradient(self, natural: Point) -> Array:
        sample = self.sample
        w = natural.z[-sample.base.size - sample.K :].reshape(-1, sample.K)
        gradient = np.ravel(sample.X.T @ w[:-1] + np.outer(sample.origin, w[-1]))
        return gradient * ~self.model.penalty.excluded

    def shift(self, x: Array) -> Any:
        return (self._shifts @ x[x.size - self.intercepts :]).squeeze()


def joined(g: ConeProgram, loss: ConeProgram, p: int) -> ConeProgram:
    """One program with the objectives and constraints of two, which share p leading variables."""
    size = g.size + loss.size - p
    loss = loss.with_variables(_selection(np.r_[:p, g.size : size], size))
    g = g.with_variables(_selection(np.arange(g.size), size))
    G = sparse.vstack([g.G, loss.G], format="csr")
    return ConeProgram(g.g, G, np.append(g.h, loss.h), (*g.cones, *loss.cones), loss.g)


_LOSSES: "WeakKeyDictionary[Model, ConeProgram]" = WeakKeyDictionary()


@exclusive
def _compiled_loss(model: Model) -> ConeProgram:
    """The least loss as a program in the fitted values alone."""
    if model not in _LOSSES:
        fitted = cp.Variable((sample := model.sample).base.size)
        eta = sample.base + fitted.reshape(sample.base.shape, "C")
        _LOSSES[model] = Compiled(
            fitted, sample.loss.total(eta, sample.y, sample.weights), []
        ).program
    return _LOSSES[model]


def _selection(places: Any, size: int) -> Any:
    """The matrix that picks these entries from a vector of `size`."""
    return sparse.eye_array(size, format="csr")[places]

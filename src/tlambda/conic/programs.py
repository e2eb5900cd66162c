"""A model's cone programs: that of g, on some of its columns, with the loss attached.

Least squares is attached as the matrix A and the target y. Any other loss is a function of the
fitted values, which A links to the coefficients: a smooth objective, or cones that cvxpy compiles.
The variables are the coefficients, then the loss's own, and last those of g. The rows of g come
first.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic.compiler import Compiled
from tlambda.conic.evaluate import Evaluator
from tlambda.conic.exact import solve_at
from tlambda.conic.multipliers import Conditions, linear_sizes
from tlambda.conic.program import ConeProgram, Equilibrated, Point, Quadratic
from tlambda.conic.scaling import Rescaled, Scaling
from tlambda.conic.smooth_cost import SmoothCost, has_diagonal_hessian
from tlambda.conic.subset import Subset
from tlambda.forms.formulas import require_room
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import cached_property, exclusive


class Programs(ABC):
    """Coefficients outside `columns` are held at 0."""

    def __init__(self, model: Model, columns: Mask | None = None) -> None:
        self.model = model
        self.columns = np.ones(model.design.p, bool) if columns is None else columns
        self.p = int(np.count_nonzero(self.columns))
        self._subsets: dict[Compiled, Subset] = {}

    @staticmethod
    def of(model: Model, columns: Mask | None = None, for_cvxpy: bool = False) -> "Programs":
        """The quickest kind for this model; or, `for_cvxpy`, one that its solvers can take."""
        if model.loss.is_quadratic:
            return WithSquares(model, columns)
        is_smooth = has_diagonal_hessian(model.loss) and not for_cvxpy
        return (WithCost if is_smooth else WithCones)(model, columns)

    @property
    @abstractmethod
    def loss(self) -> ConeProgram:
        """The least loss as a program of its own, in which g is 0."""

    @abstractmethod
    def gradient(self, w: Array) -> Array:
        """The subgradient of L that a point's multipliers give, in the columns left out too."""

    def shift(self, x: Array, coef: Array) -> Any:
        """What x, whose coefficients these are, adds to the design's own intercepts."""
        return 0.0

    def subset(self, written: Compiled) -> Subset:
        """The part of a compiled g that these columns need."""
        if written not in self._subsets:
            self._subsets[written] = Subset(written.program, self.columns)
        return self._subsets[written]

    def with_loss(self, g: ConeProgram, loss: ConeProgram | None = None) -> ConeProgram:
        """g's program joined to the loss's, or to another on the same leading variables."""
        loss = loss or self.loss
        size = loss.size + g.size - self.p
        identity = sparse.eye_array(size, format="csr")
        g = g.with_variables(identity[np.r_[: self.p, loss.size : size]])
        loss = loss.with_variables(identity[: loss.size])
        G, h = sparse.vstack([g.G, loss.G], format="csr"), np.append(g.h, loss.h)
        return replace(loss, g=g.g, G=G, h=h, cones=(*g.cones, *loss.cones))

    def rescaled(
        self, g: ConeProgram, scaling: Scaling | None = None, like: ConeProgram | None = None
    ) -> Rescaled:
        """g's program with the loss attached, ready to be solved."""
        require_room(self.model.design.matrix, self.columns)
        return Rescaled(self.model, self.with_loss(g), scaling, like, self.columns)

    def interpolating(self, g: ConeProgram, coef: Array) -> Rescaled:
        """g's program with the fitted values held at those of `coef`, in place of the loss."""
        if (space := self.model.design.row_space) is None:
            g = WithSquares(self.model, self.columns).with_loss(g)
            y = self.model.design.matrix.dot(coef)
        else:
            rows = space.right * space.units
            g, y = replace(g, A=rows[:, self.columns]), rows @ coef
        return Rescaled(self.model, replace(g, y=y, interpolates=True), columns=self.columns)

    def solution(
        self, rescaled: Rescaled, point: Point, written: Compiled | None = None
    ) -> Solution:
        """A point in the model's units, with the duals of the constraints in `written`."""
        natural, coef = rescaled.frame.to_natural(point), rescaled.coef(point)
        duals = self.duals(written, natural.z) if written else ()
        shift = self.shift(natural.x, coef) if rescaled.natural.links.size else 0.0
        return Solution(coef, point.lam, None, False, duals, start=natural, shift=shift)

    def duals(self, written: Compiled, z: Array) -> tuple[Any, ...]:
        """The side constraints' multipliers, from z in natural units."""
        return written.duals(self.subset(written).lift_rows(z))

    def start_from(self, point: Point, other: "Programs", written: Compiled) -> Point:
        """A point of the programs on other columns, as one of these."""
        own = point.x[other.p : other.loss.size]
        of_g = point._replace(x=np.delete(point.x, np.s_[other.p : other.loss.size]))
        moved = self.subset(written).start_from(of_g, other.subset(written))
        return moved._replace(x=np.insert(moved.x, self.p, own))

    def conditions(self, g: ConeProgram, fit: Solution, gradient: Array | None) -> Conditions:
        """The conditions for an exact fit of these programs to be a solution at some λ.

        They are those of g alone if the loss has a `gradient` there, and not a kink.
        """
        model, (x, z, w, *_) = self.model, fit.start
        sizes, own = Scaling.of_data(model).sizes(model.design), z[z.size - self.loss.h.size :]
        if gradient is not None:
            sizes = Evaluator(model).sizes(fit.coef) if fit.coef.any() else sizes
            frame, (x, *_) = solve_at(g, fit.coef[self.columns], sizes[self.columns])
            gradient = np.pad(gradient, (0, x.size - self.p)) * frame.units
            terms = linear_sizes(frame.program, x, frame.program.g.slope(x)).stationarity
            lam = float(np.max(np.abs(gradient) / terms))
            return Conditions(frame, x, gradient, 0 * x, lam, np.append(own, w))
        # The fit's program may have had other variables between the loss's and g's.
        natural = self.with_loss(g).with_links_as_rows()
        x = np.append(x[: self.loss.size], x[x.size - g.size + self.p :])
        frame = Equilibrated(natural, sizes[self.columns], np.abs(x))
        terms = natural.abs_Gt @ np.abs(np.r_[0 * g.h, own, w]) * frame.units
        of_g = frame.program.g.slope(x := x / frame.units)
        of_loss = frame.program.slope(x, 0.0)
        lam = float((np.abs(of_loss).sum() or 1.0) / (np.abs(of_g).sum() or 1.0))
        return Conditions(frame, x, of_loss, terms, lam, np.zeros(0))


class WithSquares(Programs):
    """Sparse data is centred by one free variable for each response."""

    @cached_property
    def loss(self) -> ConeProgram:
        design, columns = self.model.design, np.flatnonzero(self.columns)
        A, left, _ = (design.matrix if self.columns.all() else design.matrix.take(columns)).parts()
        A = sparse.hstack([A, -left]) if left.size else A
        return replace(
            _empty(A.shape[1]), A=A.tocsr() if sparse.issparse(A) else A, y=design.target
        )

    def gradient(self, w: Array) -> Array:
        return self.model.design.matrix.tdot(w)


class WithLinks(Programs):
    """The loss's variables are the free intercepts, the fitted values, and any others."""

    @abstractmethod
    def _of_fitted_values(self) -> ConeProgram:
        """The least loss as a program whose first variables are the fitted values."""

    @cached_property
    def loss(self) -> ConeProgram:
        sample, K, own = self.model.sample, self.model.sample.K, self._of_fitted_values()
        features, ones = self.columns.reshape(-1, K).any(axis=1), np.ones((len(sample.y), 1))
        X, count = sample.X[:, features], sample.intercepts(self.model.design.transform.intercept)
        kept = np.append(self.columns[features.repeat(K)], np.arange(K) < count)
        if K > 1 or sample.is_sparse:
            A = sparse.kron(sparse.hstack([sparse.csr_array(X), ones]), sparse.eye_array(K), "csr")
        else:
            A = np.hstack([X, ones])
        A = A[:, kept] * np.pad(
            ~self.model.penalty.excluded[self.columns], (0, count), constant_values=1
        )
        n, p = A.shape
        own = own.with_variables(sparse.eye_array(own.size, p + own.size, k=p, format="csr"))
        A = sparse.csr_array(A) if sparse.issparse(A) else A
        return replace(own, A=A, y=np.zeros(n), links=np.ones(n))

    def gradient(self, w: Array) -> Array:
        sample = self.model.sample
        return np.ravel(sample.X.T @ w.reshape(-1, sample.K)) * ~self.model.penalty.excluded

    def shift(self, x: Array, coef: Array) -> Any:
        sample, levels = self.model.sample, x[self.p : self.loss.p]
        return np.pad(
            levels, (0, sample.K - levels.size)
        ).squeeze() + sample.origin @ sample.shaped(coef)


class WithCones(WithLinks):
    def _of_fitted_values(self) -> ConeProgram:
        own = compiled_loss(self.model)
        return replace(own, g=_empty(own.size).g, loss=own.g)


class WithCost(WithLinks):
    def _of_fitted_values(self) -> ConeProgram:
        n = self.model.sample.base.size
        return replace(
            _empty(n), loss=SmoothCost(self.model.sample, sparse.eye_array(n, format="csr"))
        )


def _empty(size: int) -> ConeProgram:
    """A program with so many variables, and nothing else."""
    return ConeProgram(
        Quadratic.linear(np.zeros(size)), sparse.csr_array((0, size)), np.zeros(0), ()
    )


_LOSSES: "WeakKeyDictionary[Model, ConeProgram]" = WeakKeyDictionary()


@exclusive
def compiled_loss(model: Model) -> ConeProgram:
    """The least loss as a program in the fitted values alone."""
    if model not in _LOSSES:
        fitted = cp.Variable((sample := model.sample).base.size)
        eta = sample.base + fitted.reshape(sample.base.shape, "C")
        _LOSSES[model] = Compiled(
            fitted, sample.loss.total(eta, sample.y, sample.weights), []
        ).program
    return _LOSSES[model]

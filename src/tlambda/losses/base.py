"""A loss is a convex function L(η) of the linear predictor, written once as a cvxpy expression."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.util.arrays import Array, Indices, as_floats, as_vector, require_finite
from tlambda.util.tolerances import ROUNDING, SOLVER_NOISE


class OneOutcomeError(InputError):
    """The rows that count have one class, or only zero counts, so no intercept is finite."""


def bulk(values: Array) -> tuple[Any, Any]:
    """Each column's median, and a distance from it that takes in all but gross outliers."""
    if values.ndim == 2:
        return tuple(np.transpose([bulk(column) for column in values.T]))
    apart = np.abs(values - (centre := np.median(values)))
    return centre, 10 * np.median(apart[apart > 0]) if apart.any() else 0.0


class Loss(ABC):
    """L = Σ wᵢ·ℓ(ηᵢ, yᵢ), for η = b₀ + X·b + offset. With several responses, ℓ sums over them."""

    name: ClassVar[str] = "custom"
    is_strictly_convex: ClassVar[bool] = False
    """Whether each λ is known to have one η."""
    is_shift_invariant: ClassVar[bool] = False
    """Whether ℓ ignores a constant that is added to all of a row's η."""
    separation: ClassVar[str] = (
        "the loss falls for ever along some direction (separation, or a monotone likelihood)"
    )
    """Why L may have no minimum, for a message; empty if it always has one."""
    growth: ClassVar[float] = 1.0
    """L grows as this power of the number of rows."""
    is_likelihood: ClassVar[bool] = False
    """Whether L/φ is known to be minus a log-likelihood, up to a term in y and the dispersion φ."""
    dispersion_terms: ClassVar[Any] = None
    """A method of η and y whose mean over the rows estimates φ; None where φ is 1."""

    @property
    def is_quadratic(self) -> bool:
        """Whether L is RSS, so that a design alone gives it, and tall data can be reduced."""
        return False

    @property
    def given(self) -> "Loss":
        """The loss itself, without what `reading.py` has recognised in it."""
        return self

    @abstractmethod
    def expression(self, eta: Any, y: Array) -> Any:
        """ℓ of each row, or of each entry, in cvxpy; or one scalar, which is the whole loss.

        It may be `(expression, constraints)`, and is then minimized over any variables of its own.
        """

    def parts(self, eta: Any, y: Array) -> tuple[Any, list[Any]]:
        """The expression, and its constraints."""
        if not isinstance(written := self.expression(eta, y), tuple) or len(written) != 2:
            return written, []
        terms, constraints = written
        return terms, list(constraints) if isinstance(constraints, Sequence) else [constraints]

    def total(self, eta: Any, y: Array, weights: Array) -> Any:
        """L in cvxpy, which is infinite where the loss's constraints fail."""
        terms, constraints = self.parts(eta, y)
        total = cp.sum(weights @ terms) if terms.ndim else terms
        return total + cp.transforms.indicator(constraints) if constraints else total

    def value(self, eta: Array, y: Array, weights: Any = None) -> Any:
        """L in NumPy."""
        total = self.total(cp.Constant(eta), y, np.ones(len(y)) if weights is None else weights)
        if not total.variables():
            return float(total.value)
        tight = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], SOLVER_NOISE / 100)
        return float(cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL, **tight))

    def least_terms(self, y: Array) -> Any:
        """The least ℓ that any η approaches, for each row or each entry."""
        return np.zeros(len(y))

    def saturated(self, y: Array, weights: Array) -> float:
        """The least L that any η approaches."""
        return float(np.sum(weights @ self.least_terms(y)))

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        """Return each c in −log(density of y) = ℓ/φ + c, for the dispersion φ; 0 if unknown."""
        return 0 * y

    def on(self, y: Array, weights: Array) -> "Loss":
        """The loss for these rows, with anything that it prepares from them."""
        return self

    def stratified(self, y: Any, strata: Any) -> Any:
        """y with each row's stratum."""
        raise InputError(f"strata is only for Cox's loss, and this problem has loss {self}")

    def takes_labels(self, y: Any) -> bool:
        """Whether this y, as the user gave it, may name a class in each row."""
        return False

    def encode(self, y: Any) -> tuple[Array, Any]:
        """y as checked numbers, and its classes or None. With classes, y is 0, 1, … in them."""
        numbers = as_floats(y, "y")
        if numbers.ndim != 2 or numbers.shape[1] < 2:
            return as_vector(numbers, "y"), None
        require_finite(numbers, "y")
        return numbers.copy(), None

    def responses(self, y: Any, classes: Any) -> tuple[str, ...] | None:
        """The names of the columns of η, if it has several. y is as the user gave it."""
        if len(shape := np.shape(y)) < 2 or shape[1] < 2:
            return None
        return tuple(map(str, getattr(y, "columns", [f"y{k}" for k in range(shape[1])])))

    def require_fit(self, y: Array, intercept: bool) -> None:  # noqa: B027
        """Refuse rows of positive weight on which no λ gives a fit."""

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        """η − offset for a model that nearly fits every row. It gives a start, and units."""
        centre, spread = bulk(y - offset)
        return np.clip(y - offset, centre - spread, centre + spread)

    @staticmethod
    def predict(eta: Array) -> Array:
        """The inverse of the link."""
        return eta

    def inverse_link(self, y: Array) -> Callable[[Array], Array] | None:
        """The function from η to a prediction of these y; None if it is not known."""
        return self.predict if self.predict is not Loss.predict or self.is_least_at(y) else None

    @np.errstate(all="ignore")  # η = y may lie at the edge of the loss's domain, or outside it
    def is_least_at(self, y: Array) -> bool:
        """Whether η = y minimizes the loss. By convexity, it is enough to look nearby."""
        steps = 1e-4 * np.where(y, y, np.abs(y).mean() or 1.0)
        noise = np.random.default_rng(0).normal(size=y.shape)
        etas = (y + steps * way for way in (0, 1, -1, noise, -noise))
        if self.total(cp.Constant(y), y, np.ones(len(y))).variables():  # a solver's values
            least, *nearby = (self.value(eta, y) for eta in etas)
            return bool(min(nearby) >= least - 100 * SOLVER_NOISE * (1 + abs(least)))
        least, *nearby = (self.parts(cp.Constant(eta), y)[0].value for eta in etas)
        is_lower = np.less(nearby, least - ROUNDING * np.abs(least))
        return bool(np.isfinite(np.fmax.reduce(least, axis=None)) and not is_lower.any())

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({listed})"


class ConjugateLoss(Loss):
    """A sum over rows whose conjugate is known. Its methods are unweighted, and batched."""

    @abstractmethod
    def terms(self, eta: Array, y: Array) -> Array:
        """ℓ(η)."""

    @abstractmethod
    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        """The limits of ℓ′ as η falls and as it rises, between which the conjugate ℓ* is finite."""

    @abstractmethod
    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        """ℓ(η) + ℓ*(w) − w·η, for w within `slopes`. It is 0 at w = ℓ′(η), and else positive."""

    def value(self, eta: Array, y: Array, weights: Any = None) -> Any:
        terms = self.terms(eta, y)
        return float(np.sum(terms if weights is None else weights @ terms))


class SmoothLoss(ConjugateLoss):
    """A loss with a continuous gradient."""

    @abstractmethod
    def gradient(self, eta: Array, y: Array) -> Array:
        """ℓ′(η)."""

    @abstractmethod
    def hessian(self, eta: Array, y: Array) -> Array:
        """q, for which ℓ″(η)·d = q·relative(q, d)."""

    def relative(self, q: Array, change: Array) -> Array:
        """The part of a change in η that ℓ does not ignore."""
        return change

    def hessian_times(self, eta: Array, q: Array, change: Array) -> Array:
        """ℓ″(η)·change, given its q."""
        return q * self.relative(q, change)

    def least_curvature(self, eta: Array, q: Array) -> float:
        """The least curvature of any term of L."""
        return float(q.min())

    def diagonal(self, q: Array) -> Array:
        """The diagonal of ℓ″, given its q."""
        return q

    def has_least(self, K: int) -> Any:
        """For each row's K entries of η, whether a loss that levels off attains its least value."""
        return np.False_

    def step_scale(self, eta: Array, y: Array) -> Any:
        """A change in η that is large for this loss."""
        return 1.0


class CoupledLoss(SmoothLoss):
    """A smooth loss that compares rows, and so ignores a constant added to all of η.

    The loss that `on` returns divides L and its derivatives by the rows' weights, so that they
    read as those of a sum over rows. Its q only bounds the Hessian, which is an operator.
    """

    @abstractmethod
    def gram(self, eta: Array, X: Any, basis: Array | None = None) -> Array:
        """Zᵀ·∇²L(η)·Z, for Z = X·basis or X itself."""

    @abstractmethod
    def gap_bound(self, eta: Array, step: Array, shrink: float) -> float:
        """A bound on L(η) + L*(w) − w·η, for w = shrink·(∇L − ∇²L·step)."""

    @abstractmethod
    def rivals(self, change: Array) -> tuple[Indices, Indices]:
        """Pairs of rows. L never rises along a change in η if no second row gains on its first."""

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        raise TypeError(f"the gap of {self} is not a sum over rows; use gap_bound")

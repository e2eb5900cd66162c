"""A solver's answer, before and after it is certified."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from tlambda.results.certificate import Certificate
from tlambda.results.face import Face
from tlambda.util.arrays import Array
from tlambda.util.tolerances import RIGOROUS_TOL

T = TypeVar("T")

Form = Literal["constrained", "penalized", "residual"]
LEVEL_NAMES: dict[Form, str] = {"constrained": "t", "penalized": "lam", "residual": "rss"}


@dataclass(frozen=True)
class SolverStats:
    """What a cvxpy solve cost, summed over the rounds of a lazy or rescaled model."""

    status: str
    compile_seconds: float
    solve_seconds: float
    iterations: int
    variables: int
    constraints: int
    nonzeros: int

    def after(self, earlier: "SolverStats | None") -> "SolverStats":
        """These figures, with the time and iterations of an earlier round added."""
        if earlier is None:
            return self
        return replace(
            self,
            compile_seconds=self.compile_seconds + earlier.compile_seconds,
            solve_seconds=self.solve_seconds + earlier.solve_seconds,
            iterations=self.iterations + earlier.iterations,
        )


class Attempt(NamedTuple):
    """One method that was tried on the way to a fit, and what came of it."""

    method: str
    outcome: str


class Deferred(Generic[T]):
    """A figure that may cost more than its fit. It holds the data only until it is first read."""

    def __init__(self, find: Callable[[], T | None], is_pickled: bool = True) -> None:
        """Pickling finds it; or, unless `is_pickled`, leaves it unknown."""
        self._held: Callable[[], T | None] | T | None = find
        self._is_pickled = is_pickled

    def __call__(self) -> T | None:
        held = self._held
        self._held = value = held() if callable(held) else held
        return value

    def __getstate__(self) -> dict[str, T | None]:
        return {"_held": None if callable(self._held) and not self._is_pickled else self()}


def found(figure: "Deferred[T] | T | None") -> T | None:
    """The figure itself, found now if it was deferred."""
    return figure() if isinstance(figure, Deferred) else figure


Df = Deferred[float] | float | None


class DualPoint(NamedTuple):
    """A proof that L(b) + λ·g(b) >= L₀ + value, for every b that is allowed.

    It is two bounds whose slopes v cancel: λ·g(b) >= value − v·(b − coef), and
    L(b) >= L₀ + v·(b − coef). L₀ is `loss` or, under least squares, follows from `w`.
    """

    coef: Array
    value: float
    rounding: float
    """The rounding error in `value`."""
    rigorous: bool
    """Whether it is dual feasible to rounding error."""
    loss: float | None = None
    w: Any = None
    """The gradient of RSS in the fitted values, on the reduced design."""

    def scaled(self, ratio: float) -> "DualPoint":
        """The dual point for a nearby λ, which is `ratio` times its own."""
        if self.loss is None:
            return self._replace(w=ratio * self.w, value=ratio * self.value)
        return self._replace(value=ratio * self.value - abs((1 - ratio) * self.value))


class Solution(NamedTuple):
    coef: Array
    """The scaled coefficients."""
    lam: float
    df: float | None = None
    """The degrees of freedom, where the method has them at no cost; otherwise `face` gives them."""
    exact_zeros: bool = True
    duals: tuple[Any, ...] = ()
    """The multipliers of the side constraints."""
    stats: SolverStats | None = None
    lam_max: float | None = None
    """Set on the fit at t_min, which is certified at this λ for every larger one."""
    t: float | None = None
    """g, where the engine has digits of it that rounding `coef` loses, or it takes a solve."""
    dual_norm: float | None = None
    """The solver's own dual norm of ∇L. Like `t`, it is used only if it agrees to rounding."""
    highest_lam: float | None = None
    """Where `lam` is its budget's lowest multiplier: the highest, or NaN if not yet found."""
    dual: DualPoint | None = None
    start: Any = None
    """The cone program's variables, from which Newton's method can go on."""
    shift: Any = 0.0
    """What a loss other than the squared one adds to the design's own intercept, or intercepts."""
    face: Face | None = None
    solver: str = ""
    """What produced it. Left empty, that is the solver that was asked."""
    attempts: tuple[Attempt, ...] = ()
    """The methods tried before `solver`, with their outcomes."""
    slope: tuple[Array, Array] | None = None
    """A subgradient w of the loss in the fitted values, and Aᵀw, from the solver's own check."""

    def recorded(self, face: Face | None, solver: str, attempts: tuple[Attempt, ...]) -> "Solution":
        """A copy with this face and history, and without `slope`. It is quicker than `_replace`."""
        return tuple.__new__(Solution, (*self[:-4], face, solver, attempts, None))


class Certified(NamedTuple):
    solution: Solution
    t: float
    loss: float
    certificate: Certificate
    is_sharp: bool
    """Whether λ is accepted: by a gap small beside λ·g, a dual point, or an exact solver."""
    unit: float
    """What the certificate's gap is relative to."""
    ts: Any = None
    lams: Any = None
    """For a list of penalties, each one's g and λ. `t` and `solution.lam` are then of a sum."""

    def under_another_loss(self, loss: float, factor: float, is_rigorous: bool = True) -> Solution:
        """This least-squares answer, for a loss whose gradient here is `factor` times that of RSS.

        `loss` is a lower bound on that loss here. The certificate becomes the dual point.
        """
        fit, proof, unit = self.solution, self.certificate, factor * self.unit
        lam, lam_max = factor * fit.lam, fit.lam_max and factor * fit.lam_max
        value = (lam * self.t if lam and lam_max is None else 0.0) - proof.gap * unit
        rounding = proof.tol * unit if proof.rigorous and proof.tol > RIGOROUS_TOL else 0.0
        dual = DualPoint(fit.coef, value, rounding, proof.rigorous and is_rigorous, loss)
        return Solution(
            fit.coef,
            lam,
            exact_zeros=fit.exact_zeros,
            duals=tuple(_times(factor, each) for each in fit.duals),
            lam_max=lam_max,
            t=self.t,
            highest_lam=fit.highest_lam and factor * fit.highest_lam,
            dual=dual,
            solver=fit.solver,
            attempts=fit.attempts[:-1],  # the last is still open
        )


def _times(factor: float, dual: Any) -> Any:
    """A multiple of a constraint's multiplier, which for a cone is a list of arrays."""
    if isinstance(dual, list):
        return [factor * part for part in dual]
    return None if dual is None else factor * dual

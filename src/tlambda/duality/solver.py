"""What the map between t and λ asks of a solver. `solvers/plan.py` says which ones a model has."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tlambda.conic import backend
from tlambda.errors import InputError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, as_number


@dataclass(frozen=True)
class Request:
    """How to solve: the keywords of `Problem.constrained` and its kin."""

    solver: str = "auto"
    encoding: str | None = None
    polish: bool = True
    tol: float | None = None
    by_root: bool = False
    """Have a cvxpy solver meet a budget by root-finding on penalized solves."""
    near: Solution | None = None
    """An exact answer at or near the level: a warm start, and a dual point for the certificate."""
    accuracy: float = backend.TIGHTEST
    """The cvxpy solver's own stopping tolerance."""
    needs_lam: bool = True
    """Whether a budget's λ is reported, and so must be accurate. A fold needs only the fit."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", str(self.solver).lower())
        if self.solver not in ("auto", "native", "cvxpy"):
            backend.require_installed(self.solver)
        if self.tol is not None and not 0 < as_number(self.tol, "tol") < 1:
            raise InputError(f"tol={self.tol} must be between 0 and 1")
        if self.solver == "native" and self.encoding is not None:
            raise InputError("encoding= needs a cvxpy solver; drop it, or use solver='cvxpy'")

    @property
    def is_ours(self) -> bool:
        """Whether the library's own methods are asked for, rather than cvxpy's solvers."""
        return self.solver in ("auto", "native") and self.encoding is None

    def for_a_step(self) -> "Request":
        """The request for a least-squares problem that is solved on the way to another loss's."""
        return Request("native" if self.solver == "native" else "auto", needs_lam=self.needs_lam)


class Least(NamedTuple):
    """A minimizer of g."""

    coef: Array
    t: float
    noise: float
    """The error in t."""
    error: float
    """Its relative KKT residual."""
    state: Any
    """Whatever its solver needs to go on from it."""


class Solver:
    """Solves one model at several levels, warm-starting as it likes.

    Every method is optional, and returns None where the solver has no way to the answer. The map
    then root-finds on `penalized`, or asks the next solver of the plan. One that gets stuck raises
    `SolverError`. Solvers do not certify their answers.
    """

    name: str
    model: Model
    """The model as it is solved, which may be on the reduced design."""
    noise = 0.0
    """The relative error in g of its answers, where that is above rounding."""
    is_exact = False
    """Whether it ends on a direct solve, and so is right to rounding error on any data."""
    is_foreign = False
    """Whether its answers are another program's, to be judged and returned as they are."""

    def start_from(self, solution: Solution) -> None:
        """Begin the next solve at a nearby answer, which may lack exact zeros."""

    # The three forms.

    def penalized(self, lam: float) -> Solution:
        """min L(b) + λ·g(b), for 0 < λ < inf. Calls may come in any order of λ."""
        raise NotImplementedError

    def constrained(self, t: float) -> Solution | None:
        """min L(b) subject to g(b) <= t, with the lowest λ. t is above t_min, and may be slack."""
        return None

    def residual(self, bound: float) -> Solution | None:
        """min g(b) subject to L(b) <= bound, for a bound below the loss at t_min."""
        return None

    def penalized_path(self, lams: Sequence[float]) -> Iterable[Solution | None]:
        """`penalized` at falling λ, or None for a λ to be solved alone. It may stop short."""
        return [None] * len(lams)

    def constrained_path(self, ts: Sequence[float]) -> Iterable[Solution | None]:
        """`constrained` at rising budgets, or None for one to be solved alone. It may be lazy."""
        return [None] * len(ts)

    def knots(self) -> list[Solution] | None:
        """The solutions at which a piecewise linear path bends, from lam_max down to 0."""
        return None

    # The ends.

    def least_penalty(self) -> Least | None:
        """A minimizer of g under the side constraints."""
        return None

    def null_fit(self) -> Solution | None:
        """The fit of least loss among the minimizers of g. It may have `lam_max` set already."""
        return None

    def with_lam_max(self, null_fit: Solution) -> Solution | None:
        """The null fit, with the least λ at which it is a solution."""
        return None

    def has_minimum(self) -> bool | None:
        """Whether the loss attains its least value."""
        return None

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        """The fit of least g among those of least loss, of which `fit` may be one."""
        return None

    # More about a solution.

    def with_lowest_lam(self, fit: Solution, t: float) -> Solution | None:
        """A penalized fit that spends the budget t, with the least λ at which it is a solution."""
        return None

    def highest_multiplier(self, fit: Solution, t: float) -> float | None:
        """The greatest λ at which the fit for the budget t is a solution."""
        return None

    def budgets(self, fit: Solution) -> tuple[float, float] | None:
        """The least and the greatest g among the solutions at a fit's λ."""
        return None

    def is_unique(self, fit: Solution, holds_g: bool) -> bool | None:
        """Whether no other b solves the fit's λ; with `holds_g`, no other that has the same g."""
        return None

    def with_dual_point(self, lam: float, start: Solution) -> Solution | None:
        """The exact solution at λ, found from `start`, with its `dual`."""
        return None


class Method(NamedTuple):
    """One entry of a plan. Its solvers are built only if it is reached."""

    name: str
    kind: type[Solver]
    solver: Callable[[], Solver]
    first: Callable[[], Solver] | None = None
    """The cvxpy solver whose answers `solver` finishes."""
    is_affordable: bool = True
    """Whether it is small enough to be tried once another method has failed."""

"""An engine's answer, before it is certified."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from tlambda.util.arrays import Array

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


class Solution(NamedTuple):
    coef: Array
    """The scaled coefficients."""
    lam: float
    df: float | None = None
    """Degrees of freedom, the intercept not counted, where the engine knows them."""
    exact_zeros: bool = True
    duals: tuple[Any, ...] = ()
    """The multipliers of the side constraints."""
    stats: SolverStats | None = None
    lam_max: float | None = None
    """Set on the fit at t_min, which is certified at this λ for every larger one."""
    drift: float | None = None
    """Set on a fit found as a limit in λ: an estimate of its error in RSS."""
    t: float | None = None
    """g, where the engine has digits of it that rounding `coef` loses, as with high differences."""
    dual_norm: float | None = None
    """Likewise the gradient's dual norm. A certificate takes either only within that rounding."""

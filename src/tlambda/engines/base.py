"""What the duality module and the dispatcher ask of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tlambda.solution import Solution
from tlambda.task import Task


class Engine(ABC):
    """Solves one task at several levels, warm-starting as it likes.

    Only `penalized` is required. The other solves return None where an engine has no direct
    method, and the duality module then root-finds on `penalized` or turns to cvxpy. An engine
    that gets stuck raises `SolverError`; it need not certify, but should go well past `tol`,
    because the gap bounds the fitted values and not the coefficients.
    """

    name: str

    def __init__(self, task: Task, tol: float) -> None:
        self.task, self.design, self.penalty, self.tol = task, task.design, task.penalty, tol

    @abstractmethod
    def penalized(self, lam: float) -> Solution:
        """min RSS + λ·g(b), for 0 < λ < inf. Calls may come in any order of λ."""

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        """`penalized` at each of a falling sequence."""
        return [self.penalized(lam) for lam in lams]

    def constrained(self, t: float) -> Solution | None:
        """min RSS subject to g(b) <= t, for t > t_min. A slack t gives `least_squares`."""
        return None

    def residual(self, rss: float) -> Solution | None:
        """min g(b) subject to RSS <= rss, for a bound that binds."""
        return None

    def least_squares(self) -> Solution | None:
        """The least-squares solution of least g, at λ = 0."""
        return None

    def start_from(self, solution: Solution) -> None:  # noqa: B027
        """Begin the next solve at another solver's answer, which has no exact zeros."""

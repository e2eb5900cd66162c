"""What the plan asks of a solver; and the base of the native engines for least squares."""

from collections.abc import Sequence
from typing import Self

from tlambda.duality.ends import Ends
from tlambda.duality.solver import Request, Solver
from tlambda.model import Model
from tlambda.penalties.structure import Structure
from tlambda.results.solution import Form, Solution
from tlambda.util.tolerances import RIGOROUS_TOL


class Planned(Solver):
    """A solver that a table of `plan.py` names."""

    may_stop_short = False
    """Whether the next solver in its table should follow it."""
    is_complete = False
    """Whether it turns to the cone program by itself, which then need not follow it."""

    def __init__(self, ends: Ends, request: Request) -> None:
        self.ends, self.model, self.request = ends, ends.model.reduced, request

    @classmethod
    def of(cls, ends: Ends, request: Request, points: int) -> Self:
        """A solver for a call that will ask for so many levels."""
        return cls(ends, request)

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Whether it can take this data, given that the loss and the penalty suit it."""
        return True

    @classmethod
    def pays(cls, model: Model, form: Form | None, request: Request, points: int) -> bool:
        """Whether it is worth trying for such a call."""
        return True


class Engine(Planned):
    """A native solver for least squares, which needs only `penalized`.

    It should go well past `tol`, because the gap bounds the fitted values and not the coefficients.
    """

    def __init__(self, model: Model, tol: float, points: int) -> None:
        """`points` is how many levels the caller means to ask for."""
        self.model = model.reduced if self.prefers_reduced(model, points) else model
        self.design, self.penalty, self.tol = self.model.design, model.penalty, tol

    @classmethod
    def of(cls, ends: Ends, request: Request, points: int) -> Self:
        return cls(ends.model, request.tol or RIGOROUS_TOL, points)

    @property
    def structure(self) -> Structure:
        """The known terms of g, which an engine has if it was chosen for them."""
        assert self.model.structure is not None
        return self.model.structure

    @staticmethod
    def is_one_small_fit(model: Model, points: int) -> bool:
        """Whether a few passes over the rows cost less than setting up their factor."""
        return points == 1 and model.design.base.stored < 50_000

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        """Whether tall data is worth reducing to its triangular factor first.

        Nearly square data gains little, and is often so ill-conditioned as to need a slow QR.
        """
        n, p = model.design.base.shape
        return p <= 100 or 2 * n >= 3 * p

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        return [self.penalized(lam) for lam in lams]

    def least_squares(self) -> Solution | None:
        """The least-squares solution of least g, if the engine has a direct way to it."""
        return None

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        found = self.least_squares() if self.model.trusted else None
        return found and found._replace(solver=found.solver or self.name)

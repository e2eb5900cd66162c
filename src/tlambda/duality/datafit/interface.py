"""What the certificate and the face ask of the loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tlambda.data.matrix import Matrix
from tlambda.duality.bounds import Slopes
from tlambda.model import Model
from tlambda.results.solution import DualPoint, Solution
from tlambda.util.arrays import Array


class Datafit(ABC):
    """L at a batch of solutions. Each array has an entry or a row for each of them."""

    def __init__(self, model: Model, solutions: Sequence[Solution]) -> None:
        self.model, self.design, self.solutions = model, model.design, solutions
        self.coefs = np.array([solution.coef for solution in solutions])

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """How many solutions like these to work on at once."""

    @property
    @abstractmethod
    def losses(self) -> Array:
        """L."""

    @property
    @abstractmethod
    def loss_rounding(self) -> Array:
        """The rounding error in L."""

    @property
    def gap_rounding(self) -> Array:
        """The rounding error in a closed-form duality gap, where `units` do not allow for it."""
        return np.zeros(len(self.coefs))

    @abstractmethod
    def units(self, penalty_terms: Array) -> Array:
        """What each gap is relative to, given λ·(t − t_min), which is NaN at an end of the path."""

    @property
    @abstractmethod
    def slopes(self) -> Slopes | None:
        """A dual point at each solution; None if the conjugate of L has no closed form."""

    def loss_gap(self, i: int, dual: DualPoint) -> tuple[float, float]:
        """L at solution i less the L₀ of a dual point, and the rounding error in their gap."""
        assert dual.loss is not None
        return float(self.losses[i] - dual.loss), dual.rounding

    @abstractmethod
    def tighter_gaps(
        self, i: int, lam: float, t: float, near: Solution | None
    ) -> Iterator[tuple[float, float]]:
        """Costlier duality gaps for solution i, each with its rounding error."""

    # At the first solution alone.

    @abstractmethod
    def hessian_root(self, basis: Any) -> Matrix | None:
        """R with 2RᵀR = N·∇²L·Nᵀ, for the rows N of a sparse `basis` and the best intercepts.

        It is None if it would be too large, or if the loss has kinks.
        """

    @property
    def cancels(self) -> bool:
        """Whether the terms of X·b cancel so far that rounding errors in X could matter."""
        return False

    def gradient_error(self, direction: Array) -> float:
        """The error that rounding the entries of X makes in the slope of L along a direction."""
        return 0.0

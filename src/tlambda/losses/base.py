"""A loss is a convex function L(η) of the fitted values, written once as a cvxpy expression."""

from abc import ABC, abstractmethod
from typing import Any

from tlambda.util.arrays import Array


class Loss(ABC):
    """The NumPy methods take one vector η, or many as rows."""

    @abstractmethod
    def expression(self, eta: Any, y: Array) -> Any:
        """L(η) in cvxpy."""

    @abstractmethod
    def value(self, eta: Array, y: Array) -> Array:
        """L(η)."""

    @abstractmethod
    def gradient(self, eta: Array, y: Array) -> Array:
        """∇L(η)."""

    @abstractmethod
    def fenchel_gap(self, eta: Array, y: Array, w: Array) -> Array:
        """L(η) + L*(w) − w·η, for L* the conjugate. It is 0 at w = ∇L(η), and else positive."""

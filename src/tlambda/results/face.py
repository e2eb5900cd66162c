"""The face of a solution, on which the problem is smooth and the solution has derivatives.

Near a solution, b keeps its zeros, ties and active constraints, and rows at a kink of the loss
stay there. For a basis N of the directions left free, let H = Nᵀ(∇²L + λ·∇²g)N. Then
db/dλ = −N·H⁻¹·Nᵀ∇g, and the degrees of freedom are the trace of H⁻¹·Nᵀ∇²L·N.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from tlambda.util.arrays import Array


class Inverse(NamedTuple):
    """H⁻¹, with the intercepts at their best. Vectors are rows, in the basis N."""

    basis: Any
    """Nᵀ, as a sparse matrix."""
    gradient: Array
    """Nᵀ∇g."""
    solve: Callable[[Array], Array]
    root: Array | None = None
    """W with WᵀW = H⁻¹, where that is at hand."""


class Face(ABC):
    """Each figure is computed when first read, and is None where that would cost too much."""

    error_in_t = 0.0
    """How far the solution's own KKT residuals could move t."""
    size_of_t = 0.0
    """The size of the terms of g, where they cancel."""

    @property
    @abstractmethod
    def df(self) -> float | None:
        """The degrees of freedom of the penalized form, without the intercepts."""

    @property
    def response(self) -> tuple[Array, float] | None:
        """−λ·db/dλ and −λ·dt/dλ."""
        return None

    def inverse(self) -> Inverse | None:
        """H⁻¹, newly factored: a face is kept with its fit, and so holds no factor."""
        return None

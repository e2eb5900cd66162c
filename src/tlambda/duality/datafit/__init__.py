"""The loss at some solutions, as the certificate and the face need it."""

from tlambda.duality.datafit.interface import Datafit
from tlambda.duality.datafit.rows import RowsFit
from tlambda.duality.datafit.squares import SquaresFit
from tlambda.model import Model
from tlambda.results.solution import Solution

__all__ = ["Datafit", "datafit"]


def datafit(model: Model, *solutions: Solution) -> Datafit:
    """A quadratic loss is known from the design alone, and any other from its rows."""
    return (SquaresFit if model.loss.is_quadratic else RowsFit)(model, solutions)

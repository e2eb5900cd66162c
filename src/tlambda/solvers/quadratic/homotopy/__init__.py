"""The lasso's exact, piecewise linear path."""

from tlambda.solvers.quadratic.homotopy.engine import Homotopy

__all__ = ["Homotopy"]

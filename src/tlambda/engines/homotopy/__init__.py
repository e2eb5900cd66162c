"""The lasso's exact, piecewise linear path."""

from tlambda.engines.homotopy.engine import Homotopy

__all__ = ["Homotopy"]

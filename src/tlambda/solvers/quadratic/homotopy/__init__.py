"""The lasso's exact, piecewise linear path."""

from tlambda.solvers.quadratic.homotopy.engine import Homotopy
from tlambda.solvers.quadratic.homotopy.sparse import Relaxation

__all__ = ["Homotopy", "Relaxation"]

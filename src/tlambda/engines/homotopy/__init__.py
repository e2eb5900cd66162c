"""The lasso's exact, piecewise linear path."""

from tlambda.engines.homotopy.engine import Homotopy
from tlambda.engines.homotopy.sparse import Relaxation

__all__ = ["Homotopy", "Relaxation"]

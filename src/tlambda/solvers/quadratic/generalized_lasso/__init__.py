"""The exact generalized lasso, where D has full row rank: trend filtering, and fusion on trees."""

from tlambda.solvers.quadratic.generalized_lasso.engine import GeneralizedActiveSet

__all__ = ["GeneralizedActiveSet"]

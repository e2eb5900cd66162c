"""Paths under a smooth loss and a blockwise penalty, several values of λ at a time."""

from tlambda.solvers.batch_newton.engine import BatchNewton
from tlambda.solvers.batch_newton.objective import Objective

__all__ = ["BatchNewton", "Objective"]

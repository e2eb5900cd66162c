"""Paths under a smooth loss and a blockwise penalty, several values of λ at a time."""

from tlambda.solvers.batch_newton.engine import BatchNewton

__all__ = ["BatchNewton"]

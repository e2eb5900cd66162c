"""Paths under a smooth loss and a blockwise penalty, several values of λ at a time."""

from tlambda.solvers.batch_newton.solver import Batches

__all__ = ["Batches"]

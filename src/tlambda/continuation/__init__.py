"""Solve a cone program from the answer to a nearby one, which interior-point solvers cannot do."""

from tlambda.continuation.follower import Follower

__all__ = ["Follower"]

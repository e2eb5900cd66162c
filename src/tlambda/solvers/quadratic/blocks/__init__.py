"""Block coordinate descent, for the elastic net and for groups."""

from tlambda.solvers.quadratic.blocks.engine import BlockDescent

__all__ = ["BlockDescent"]

"""The map between t and λ that suits a model's loss."""

import numpy as np

from tlambda.duality.ends import Ends
from tlambda.duality.general import LossMap, ends_of
from tlambda.duality.solve import solve
from tlambda.results.solution import Certified, Form
from tlambda.solvers.plan import Request
from tlambda.util.arrays import Array

__all__ = ["ends_of", "solve_any", "t_max_of"]


def solve_any(ends: Ends, form: Form, levels: Array, request: Request) -> list[Certified]:
    if isinstance(ends, LossMap):
        return ends.solve(form, levels.tolist(), request)
    return solve(ends, form, levels, request)


def t_max_of(ends: Ends) -> float:
    """From a certified fit."""
    if isinstance(ends, LossMap):
        return ends.t_max
    return float(max(solve(ends, "penalized", np.zeros(1), Request())[0].t, ends.floor.t_min))

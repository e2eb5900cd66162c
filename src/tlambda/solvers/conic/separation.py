"""Whether a smooth loss has no minimum, as when a hyperplane separates two classes.

The loss falls for ever along a direction if that moves some rows' η towards the side on which
their loss levels off, and moves no other row. Finding one is a linear program (Albert and
Anderson, 1984). Directions form a cone, so the greatest mean movement up to 1 is 0 or 1.
"""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.forms.formulas import product, require_room
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.engine import compiled
from tlambda.solvers.conic.posed import Posed
from tlambda.solvers.conic.program import Equilibrated
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive


@exclusive
def is_separated(model: Model, holds_g: bool) -> bool:
    """Among the directions that the constraints allow; with `holds_g`, those that keep g down."""
    sample, matrix = model.sample, model.design.matrix
    assert isinstance(sample.loss, SmoothLoss)
    low, high = (np.broadcast_to(slope, sample.y.shape) for slope in sample.loss.slopes(sample.y))
    sides = 1.0 * (high == 0) - (low == 0)
    basis = model.null_space if holds_g else None
    if not sides.any() or (basis is not None and basis.size == 0):
        return False
    length = np.sqrt(sample.weights.sum())
    if basis is None:
        require_room(matrix)
        direction, constraints = _directions(model, holds_g, length / _nonzero(matrix.norms))
        fitted, links = product(matrix, direction)
    else:
        columns, constraints, links = matrix.dot(basis.T).T, [], []
        sizes = _nonzero(np.linalg.norm(matrix.norms[:, None] * basis, axis=0))
        fitted = columns * (length / sizes) @ cp.Variable(sizes.size)
    moved = fitted[sample.rows] / np.sqrt(sample.weights)
    moved = moved + cp.Variable() if model.design.transform.intercept else moved
    margins = cp.multiply(sides[sides != 0], moved[sides != 0])
    constraints += [*links, margins >= 0, cp.mean(margins) <= 1]
    constraints += [] if sides.all() else [moved[sides == 0] == 0]
    problem = cp.Problem(cp.Maximize(cp.mean(margins)), constraints)
    backend.solve(problem, "highs" if problem.is_lp() else "clarabel")
    return bool(problem.value > 0.5)


def _directions(model: Model, holds_g: bool, sizes: Array) -> tuple[Any, list[Any]]:
    """The recession cone: the same constraints without their constants."""
    natural = compiled(model, holds_g)[0].program
    frame = Equilibrated(replace(natural, h=0 * natural.h), sizes)
    program = frame.program
    posed = Posed(program, 0 * program.c, 1.0)
    constraints = [*posed.constraints, program.c / (np.abs(program.c).max() or 1.0) @ posed.x <= 0]
    if program.P.nnz:
        squares = program.P[np.diff(program.P.indptr) > 0]
        constraints.append(squares / abs(squares).sum(axis=1)[:, None] @ posed.x == 0)
    return cp.multiply(frame.units[: sizes.size], posed.x[: sizes.size]), constraints


def _nonzero(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)

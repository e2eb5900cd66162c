"""The outline of {b : g(b) <= t} in two coefficients, from g's cvxpy expression alone."""

from contextlib import suppress
from itertools import pairwise

import cvxpy as cp
import numpy as np

from tlambda.forms.formulas import Budget, Terms
from tlambda.model import Model
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.rescaling import Balancer
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

FLATNESS = 1e-4
"""How far the set may bulge past an edge of its outline, as a share of `reach`."""


@exclusive
def outline(model: Model, t: float, inside: Array, reach: float) -> Array:
    """Corners, anticlockwise, of the part that meets the side constraints within inside ± reach.

    The point of a convex set that lies furthest beyond an edge found so far is a new corner, so
    a polygon is exact after a few solves, and only curves take more. `inside` is in the set.
    """
    terms, x, direction = Terms.of(model), cp.Variable(2), cp.Parameter(2)
    written = [*Budget.of(model, terms, t, None).constraints, *terms.side]
    balancer = Balancer(terms.b, inside + reach * x, inside, np.full(2, reach))
    balancer.size_variables(written)
    constraints = [balancer.constraint(constraint)[0] for constraint in written]
    program = cp.Problem(cp.Maximize(direction @ x), [*constraints, x <= 1, x >= -1])

    def furthest(towards: Array) -> Array:
        direction.value = towards
        with suppress(backend.NoAnswerError):  # a set with no interior may defeat the solver
            backend.solve(program, "clarabel", 1e-9)
            return np.array(x.value)
        return np.zeros(2)

    def corners_from(start: Array, end: Array) -> list[Array]:
        length = np.linalg.norm(end - start)
        if length > FLATNESS:
            outward = np.array([end[1] - start[1], start[0] - end[0]]) / length
            corner = furthest(outward)
            if outward @ (corner - start) > FLATNESS:
                return corners_from(start, corner) + corners_from(corner, end)
        return [start]

    first = [furthest(np.array(towards)) for towards in ([1, 0], [0, 1], [-1, 0], [0, -1])]
    corners = [c for edge in pairwise([*first, first[0]]) for c in corners_from(*edge)]
    return inside + reach * np.array(corners)

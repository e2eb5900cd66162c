"""Two coefficients: the outline of {b : g(b) <= t}, and the contours of RSS."""

from contextlib import suppress
from itertools import pairwise

import cvxpy as cp
import numpy as np

from tlambda.conic import backend
from tlambda.conic.compiler import compiled
from tlambda.conic.posed import Posed
from tlambda.conic.program import Equilibrated
from tlambda.data.design import Design
from tlambda.problem import Problem
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

FLATNESS = 1e-4
"""How far the set may bulge past an edge of its outline, as a share of `half_width`."""


@exclusive
def outline(problem: Problem, t: float, inside: Array, half_width: float) -> Array:
    """Return the corners, anticlockwise, of the feasible set within inside ± half_width.

    The point of a convex set that lies furthest beyond an edge found so far is a new corner, so
    a polygon is exact after a few solves, and only curves take more. `inside` is in the set.
    """
    natural = compiled(problem._model).program
    frame = Equilibrated(natural, np.full(2, half_width))
    posed, direction = Posed(frame.program, np.zeros(natural.size), half_width), cp.Parameter(2)
    x = (cp.multiply(frame.units[:2], posed.x[:2]) - inside) / half_width
    constraints = [posed.g <= posed.level_of(t), *posed.constraints, x <= 1, x >= -1]
    program = cp.Problem(cp.Maximize(direction @ x), constraints)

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
    return inside + half_width * np.array(corners)


def contour(design: Design, step: Array, span: float) -> tuple[Array, bool]:
    """Return the points d of a contour of RSS about its centre, and whether it passes `step`.

    It is ‖A·d‖ = ‖A·step‖, or, where that is 0, an ellipse that suits a picture of width `span`.
    """
    matrix = np.vstack([design.matrix.rows(), np.zeros(2)])  # so that one row has two directions
    _, stretch, directions = np.linalg.svd(matrix, full_matrices=False)
    touches = bool(np.linalg.norm(matrix @ step) > 1e-6 * span * stretch[0])
    radius = np.linalg.norm(matrix @ step) if touches else 0.2 * span * stretch[0]
    angles = np.linspace(0, 2 * np.pi, 721)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    # Where RSS is flat in one direction, a very long ellipse stands for two parallel lines.
    return circle * radius / np.maximum(stretch, radius / (1e3 * span) or 1.0) @ directions, touches

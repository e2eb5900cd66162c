"""Semismooth Newton on the optimality conditions, from the previous answer."""

from typing import Any, NamedTuple

import numpy as np

from tlambda.solvers.conic.program import Program
from tlambda.util.arrays import Array

HALVINGS = 10

DAMPING, LEAST_DAMPING = 1e-4, 1e-7
"""As a share of the error; and a floor, near the square root of rounding, for a stable factor."""

STILL = 1e-8
"""On collinear data a tiny misfit can hide a large error, which then shows in the step."""


class Answer(NamedTuple):
    """The fields that cvxpy reads from an answer of Clarabel's."""

    x: Array
    z: Array
    obj_val: float
    iterations: int
    status: str = "Solved"
    solve_time: float | None = None


class Follower:
    """Follows the solution of one program as its numbers change."""

    def __init__(self) -> None:
        self._start: tuple[Array, Array] | None = None
        self._program: Program | None = None
        self._steps = self._failures = self._rests = 0

    def remember(self, answer: Any) -> None:
        self._start = np.asarray(answer.x), np.asarray(answer.z)
        # A step costs about one of Clarabel's iterations, so more steps than those cannot pay.
        if not isinstance(answer, Answer):
            self._steps = answer.iterations

    def solve(self, data: dict[str, Any], eps: float) -> Answer | None:
        """An answer that meets the optimality conditions to `eps`, or None."""
        dims, shape = data["dims"], (data["c"].size, data["b"].size)
        if self._start is None or tuple(map(len, self._start)) != shape:
            return None
        if dims.zero + dims.nonneg + sum(dims.soc) < data["b"].size:  # other kinds of cone
            return None
        if self._rests:
            self._rests -= 1
            return None
        self._program = Program(data, self._program)
        answer = _newton(self._program, *self._start, eps, self._steps)
        # Where it keeps failing it is tried ever more rarely, and so costs next to nothing.
        self._failures = 0 if answer else self._failures + 1
        self._rests = 2**self._failures // 2 - 1 if self._failures else 0
        return answer


def _newton(program: Program, x: Array, z: Array, eps: float, most: int) -> Answer | None:
    """Steps that change many constraints at once may raise the error, but not past the first's."""
    point, ceiling = program.at(x, z), np.inf
    allowed = eps * np.abs(np.concatenate([x, z, program.q])).max(initial=1.0)
    for steps in range(1, most + 1):
        damping = min(max(DAMPING * point.error, LEAST_DAMPING), 1.0)
        dx, dz = program.newton_step(point, damping)
        trials = (program.at(point.x + dx / 2**k, point.z + dz / 2**k) for k in range(HALVINGS))
        moved = next((trial for trial in trials if trial.error < ceiling), None)
        if moved is None:
            return None
        point, ceiling = moved, max(moved.error, 10 * allowed) if steps == 1 else ceiling
        if np.abs(point.misfit).max() <= allowed and _is_still(dx, x) and _is_still(dz, z):
            return Answer(point.x, point.z, program.objective(point.x), steps)
    return None


def _is_still(step: Array, values: Array) -> bool:
    return bool((np.abs(step) <= STILL * np.maximum(np.abs(values), 1)).all())

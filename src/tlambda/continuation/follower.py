"""Semismooth Newton on the optimality conditions, from the previous answer."""

from typing import Any, NamedTuple

import numpy as np

from tlambda.arrays import Array
from tlambda.continuation.program import Iterate, Program

STEPS = 20
"""They cost about as much as a cold solve. Most answers take three to six."""

HALVINGS = 20

DAMPING, LEAST_DAMPING = 1e-4, 1e-7
"""As a share of the error; and a floor, near the square root of rounding, for a stable factor."""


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
        self._failures = self._rests = 0

    def remember(self, answer: Any) -> None:
        self._start = np.asarray(answer.x), np.asarray(answer.z)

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
        answer = _newton(self._program, *self._start, eps)
        # Where it keeps failing it is tried ever more rarely, and so costs next to nothing.
        self._failures = 0 if answer else self._failures + 1
        self._rests = 2**self._failures // 2 - 1 if self._failures else 0
        return answer


def _newton(program: Program, x: Array, z: Array, eps: float) -> Answer | None:
    """Steps that change many constraints at once may raise the error, but not past the first's."""
    point, ceiling = program.at(x, z), np.inf
    for steps in range(STEPS):
        size = max(1.0, *(np.abs(v).max(initial=0) for v in (point.x, point.z, program.q)))
        if np.abs(point.misfit).max() <= eps * size:
            return Answer(point.x, point.z, program.objective(point.x), steps)
        damping = float(np.clip(DAMPING * point.error, LEAST_DAMPING, 1.0))
        moved = _moved(program, point, *program.newton_step(point, damping), ceiling)
        if moved is None:
            return None
        point, ceiling = moved, ceiling if steps else moved.error
    return None


def _moved(program: Program, point: Iterate, dx: Array, dz: Array, most: float) -> Iterate | None:
    """The longest of the halved steps that ends with an error below `most`."""
    trials = (program.at(point.x + dx / 2**k, point.z + dz / 2**k) for k in range(HALVINGS))
    return next((trial for trial in trials if trial.error < most), None)

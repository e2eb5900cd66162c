"""Read cvxpy constraints that are bounds on single coefficients."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.face import unit_rows
from tlambda.penalties.tree import UnknownError, affine, name_of, require, written
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import exclusive


@exclusive
def read_box(subject_to: Callable[[Any], Any], p: int) -> "Box | None":
    """The side constraints as a `Box`, if they are bounds and nothing else."""
    with suppress(UnknownError):
        b, rules = written(subject_to, p)
        constraints = list(rules) if isinstance(rules, Iterable) else [rules]
        return Box(b, constraints) if constraints else None
    return None


class Box:
    """lower <= b <= upper, from constraints whose every row is a·bⱼ <= limit."""

    def __init__(self, b: Any, constraints: Iterable[Any]) -> None:
        self.bounds = np.outer([-np.inf, np.inf], np.ones(b.size))
        """The lower bounds and the upper, as two rows."""
        # Each bound's multiplier goes to one entry of one constraint, the first that sets it.
        self._entries, self._factors = np.zeros((2, b.size), np.intp), np.zeros((2, b.size))
        self._shapes, self._ends = [], [0]
        for constraint in constraints:
            for e, sign in _not_positive(constraint):
                D, shift = affine([e], b)
                counts = np.diff(D.indptr)
                require(np.where(counts, (counts == 1) & ~np.isnan(shift), shift <= 0).all())
                rows = np.flatnonzero(counts)
                entries = self._ends[-1] + rows % constraint.size
                self._tighten(entries, sign, D.indices, D.data, -shift[rows])
            self._shapes.append(constraint.shape)
            self._ends.append(self._ends[-1] + constraint.size)

    def _tighten(self, entries: Indices, sign: float, columns: Any, a: Any, limits: Any) -> None:
        """Take in those of the rows a·b[columns] <= limits that are tighter than the bounds."""
        sides, extents = (a > 0).astype(np.intp), limits / np.abs(a)
        rows = np.argsort(extents, kind="stable")
        rows = rows[np.unique((2 * columns + sides)[rows], return_index=True)[1]]
        rows = rows[(extents < np.sign(a) * self.bounds[sides, columns])[rows]]
        at = sides[rows], columns[rows]
        self.bounds[at], self._factors[at] = (limits / a + 0.0)[rows], sign / np.abs(a[rows])
        self._entries[at] = entries[rows]

    def duals(self, of_bounds: Array) -> list[tuple[Any, ...]]:
        """The constraints' multipliers for each fit, given a row a fit of the finite bounds'."""
        held = np.isfinite(self.bounds)
        spread = unit_rows(self._entries[held], self._ends[-1], self._factors[held])
        flat = np.ascontiguousarray(of_bounds @ spread)
        parts = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        each = [
            flat[:, i:j].reshape(-1, *shape) if shape else flat[:, i].tolist()
            for i, j, shape in parts
        ]
        return list(zip(*each, strict=True))


def _not_positive(constraint: Any) -> list[tuple[Any, float]]:
    """The expressions that a constraint holds at or below 0, and their signs in its multiplier."""
    name = name_of(constraint)
    require(name in ("Inequality", "Equality", "NonNeg"))
    left, right = (cp.Constant(0), *constraint.args) if name == "NonNeg" else constraint.args
    if name == "Equality":
        return [(left - right, 1.0), (right - left, -1.0)]
    # An extreme holds entry by entry only against one number, and not against another extreme.
    if constraint.size == 1 and left.is_constant() and name_of(right) == "min":
        right = right.args[0]
    elif constraint.size == 1 and name_of(left) in ("max", "norm_inf"):
        left = left.args[0] if name_of(left) == "max" else cp.abs(left.args[0])
    sides = (left.args[0], -left.args[0]) if name_of(left) == "abs" else (left,)
    return [(side - right, 1.0) for side in sides]

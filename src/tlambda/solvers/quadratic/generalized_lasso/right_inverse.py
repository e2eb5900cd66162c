"""b = N·α + H·θ, where D·N = 0 and D·H = I: the change of variable that makes ‖Db‖₁ = ‖θ‖₁."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from tlambda.util.arrays import Array, Indices


def right_inverse(D: Any) -> Any:
    """The matrix [N H]. Elimination is exact for a tree, so fused coefficients come out equal."""
    rows, p = D.shape
    is_free = linalg.lu(D.T.toarray(), p_indices=True)[0] >= rows
    square = np.vstack([np.eye(p)[is_free], D.toarray()])
    return sparse.csc_array(np.linalg.inv(square))


class InverseColumns:
    """The basis B = [N H[:, knots]] of the b with Db = 0 off the knots. See `Splines`."""

    def __init__(self, knots: Indices, inverse: Any, free: int) -> None:
        self._inverse, self._free, self.size = inverse, free, free + knots.size
        self.matrix = inverse[:, np.append(np.arange(free), free + knots)]
        self._knots = knots

    def dot(self, c: Array) -> Array:
        return self.matrix @ c  # type: ignore[no-any-return]

    def tdot(self, v: Array) -> Array:
        return self.matrix.T @ v  # type: ignore[no-any-return]

    def sums(self, v: Array) -> Array:
        return abs(self.matrix).T @ v  # type: ignore[no-any-return]

    def jumps(self, c: Array) -> Array:
        return c[self._free :]

    def jumps_transposed(self, u: Array) -> Array:
        return np.append(np.zeros(self._free), u)

    def jump_errors(self, errors: Array) -> Array:
        """The most that errors of these sizes in c can change the jumps.

        The columns overlap, so each may be √p times the length of what it adds to the rest.
        """
        return errors[self._free :] * self.matrix.shape[0] ** 0.5  # type: ignore[no-any-return]

    def dual(self, v: Array, at_knots: Array) -> Array:
        u: Array = (self._inverse.T @ v)[self._free :]
        u[self._knots] = at_knots
        return u

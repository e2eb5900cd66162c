"""Anderson extrapolation (Walker and Ni, 2011) of many fixed-point iterations, one in each row.

That of `quadratic.sweeps` is compiled, and follows one iteration from inside its loop.
"""

import numpy as np

from tlambda.util.arrays import Array, Indices

MEMORY = 6


class Anderson:
    def __init__(self, shape: tuple[int, ...], norms: Array) -> None:
        self.changes = np.zeros((2, shape[0], MEMORY, shape[1]))
        """The differences between successive steps, and between their targets."""
        self.last, self.norms, self.count = np.full((2, *shape), np.nan), norms, 0

    def interrupt(self) -> None:
        """The function has changed by a constant, so only differences still hold."""
        self.last[:] = np.nan

    def forget(self, rows: Indices) -> None:
        self.changes[:, rows], self.last[:, rows] = 0.0, np.nan

    def __call__(self, rows: Indices, theta: Array, target: Array) -> Array:
        """The combination of the last few targets whose steps cancel best, with these signs."""
        new = np.array([(target - theta) * self.norms, target])
        self.changes[:, rows, self.count % MEMORY] = np.nan_to_num(new - self.last[:, rows])
        self.last[:, rows], self.count = new, self.count + 1
        steps, targets = self.changes[:, rows]
        products = steps @ steps.swapaxes(1, 2)
        diagonal = np.einsum("bii->bi", products)
        diagonal += 1e-8 * diagonal + (diagonal == 0)
        mix = np.linalg.solve(products, steps @ new[0, :, :, None])
        mixed = target - (mix.swapaxes(1, 2) @ targets)[:, 0]
        return np.where(mixed * target > 0, mixed, target)

"""Linear interpolation whose second differences are exactly 0 between the nodes."""

import numpy as np

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled


def broken_line(nodes: Indices, heights: Array) -> Array:
    """Heights and slopes are whole multiples of one power of two, so that their sums are exact."""
    grain = np.spacing(1.001 * np.abs(heights).max())
    line = np.empty(nodes[-1] + 1)
    _join(nodes, heights / grain, line)
    return line * grain  # type: ignore[no-any-return]


@compiled
def _join(nodes: Indices, heights: Array, line: Array) -> None:
    line[0] = np.rint(heights[0])
    for k in range(1, nodes.size):
        start, stop = nodes[k - 1], nodes[k]
        slope = np.rint((heights[k] - line[start]) / (stop - start))
        for i in range(start, stop):
            line[i + 1] = line[i] + slope

"""Over-relaxed coordinate descent for the lasso on sparse columns, A = entries − left·rightᵀ."""

from typing import Any

from tlambda.util.arrays import Array
from tlambda.util.jit import vectorized


@vectorized
def relax(
    csc: tuple[Array, Any, Any],
    right: Array,
    total_weight: float,
    steps: Array,
    bounds: Array,
    coef: Array,
    residual: Array,
    changes: Array,
    sweeps: int,
) -> None:
    """Update `coef` and `residual` = z − entries·coef; `changes` gets the last sweep's moves.

    Coordinate j moves by steps[j] times its correlation, soft-thresholded at bounds[j].
    """
    values, rows, starts = csc
    shift = 0.0
    for j in range(coef.size):
        shift += right[j] * coef[j]
    for _ in range(sweeps):
        for j in range(coef.size):
            pull = total_weight * right[j] * shift
            for at in range(starts[j], starts[j + 1]):
                pull += values[at] * residual[rows[at]]
            moved, threshold = coef[j] + steps[j] * pull, steps[j] * bounds[j]
            moved -= min(max(moved, -threshold), threshold)
            change = changes[j] = moved - coef[j]
            if change:
                coef[j], shift = moved, shift + right[j] * change
                for at in range(starts[j], starts[j + 1]):
                    residual[rows[at]] -= change * values[at]

"""The lasso at given values of μ = λ/2, by moving columns in and out of a tableau.

Every step lowers the objective, so it may start anywhere, and ties need no special care. Each
function that changes the active set returns its new size k.
"""

import numpy as np

from tlambda.solvers.quadratic.homotopy.tableau import (
    Q,
    Tableau,
    U,
    account_for_row,
    back_substitute,
    cholesky_row,
    clear,
    column_norm,
    dot,
    forward_substitute,
    recompute_base,
    recompute_slope,
    reflect,
    rotate_out,
    swap_columns,
)
from tlambda.util.arrays import EPS, Array
from tlambda.util.jit import kernel, vectorized

ROUNDING = 8 * EPS
AT_KNOT = 1e-12
"""A λ this close to a knot, relatively, is taken to be on it."""
SMALL_PIVOT = 1e-3
"""A column this close to the active span is past the Gram matrix, and may be dependent."""
NEEDS_REFLECTIONS = -1


@kernel
def append_column(t: Tableau, k: int, at: int) -> int:
    rows, j = t.rows, t.order[at]
    if k == len(rows):
        return NEEDS_REFLECTIONS
    swap_columns(rows, t.order, k if t.gram.size else len(rows), k, at)
    if t.gram.size:
        cholesky_row(rows, t.gram, t.order, k)
        pivot, row = np.sqrt(rows[k, k]), rows[k]
        if not pivot > SMALL_PIVOT * t.norms[j]:
            return NEEDS_REFLECTIONS
        row[Q] = t.base[j]
        for c in range(k, row.size):
            row[c] /= pivot
    else:
        reflect(rows, k, t.work)
    rows[k, U] = (t.weights[j] * t.signs[j] - t.slope[j]) / rows[k, k]
    account_for_row(t, k, 1.0)
    if not t.gram.size:
        recompute_base(t, k + 1)
    return k + 1


@kernel
def delete_column(t: Tableau, k: int, at: int) -> int:
    j = t.order[at]
    t.coef[j], t.base[j], t.slope[j] = 0.0, 0.0, t.weights[j] * t.signs[j]
    rotate_out(t.rows, t.order, k, at)
    k -= 1
    account_for_row(t, k, -1.0)
    if not t.gram.size:
        recompute_base(t, k)
    if not t.gram.size or abs(t.rows[k, U]) > 10 * column_norm(t.rows[:k], t.order.size + 1):
        recompute_slope(t, k)
    return k


@kernel
def move_to_first_zero(t: Tableau, k: int, direction: Array, limit: float) -> tuple[int, float]:
    """Step until a penalized coefficient reaches 0: its position (or −1), and the step taken."""
    order, coef, signs, weights = t.order, t.coef, t.signs, t.weights
    blocking, step = -1, limit
    for i in range(k):
        j = order[i]
        if weights[j] and signs[j] * direction[i] < 0 and abs(coef[j] / direction[i]) < step:
            blocking, step = i, abs(coef[j] / direction[i])
    if step < np.inf:
        for i in range(k):
            coef[order[i]] += step * direction[i]
    return blocking, step


@kernel
def refit(t: Tableau, k: int, mu: float) -> int:
    """Minimize over the active columns, deleting those whose sign would change on the way."""
    rows, order, coef = t.rows, t.order, t.coef
    best, direction = t.work, t.spare
    while True:
        for i in range(k):
            best[i] = rows[i, Q] - mu * rows[i, U]
        back_substitute(rows, k, best)
        for i in range(k):
            direction[i] = best[i] - coef[order[i]]
        blocking, _ = move_to_first_zero(t, k, direction, 1.0)
        if blocking < 0:
            break
        k = delete_column(t, k, blocking)
    for i in range(k):
        coef[order[i]] = best[i]
    return k


@kernel
def worst_violator(t: Tableau, k: int, mu: float, is_first: bool) -> int:
    """The position of the column whose correlation is furthest past its bound, or −1.

    The first search of a round gives each violator its sign. Later ones keep to those columns
    and signs, which ensures that the round's refit makes progress.
    """
    order, signs, base, slope = t.order, t.signs, t.base, t.slope
    weights, norms, distances, noise = t.weights, t.norms, t.distances, t.noise
    worst, largest = -1, 0.0
    for c in range(k, order.size):
        j = order[c]
        if not (is_first or signs[j]):
            continue
        blur = noise[0] * distances[j] + noise[1] * norms[j]
        pull = mu * slope[j] + (base[j] if abs(base[j]) > blur else 0.0)
        bound = mu * weights[j] * (1 + AT_KNOT) + noise[2] * norms[j]
        bound += blur if abs(base[j]) > blur else 0.0
        if is_first:
            signs[j] = np.sign(pull) if abs(pull) > bound else 0.0
        if signs[j] * pull - bound > largest * norms[j]:
            worst, largest = c, (signs[j] * pull - bound) / norms[j]
    return worst


@kernel
def is_dependent(t: Tableau, k: int, at: int, tolerance: float) -> bool:
    """Whether a column is A_S·x, to rounding. If so, x is left in `work`."""
    j, x = t.order[at], t.work
    if t.gram.size or t.distances[j] > SMALL_PIVOT * t.norms[j]:
        return False
    for i in range(k):
        x[i] = t.rows[i, at]
    back_substitute(t.rows, k, x)
    size = t.norms[j] ** 2
    for i in range(k):
        size += (x[i] * t.norms[t.order[i]]) ** 2
    rounding = tolerance * np.sqrt(size)
    for i in range(k):
        x[i] = x[i] if abs(x[i]) * t.norms[t.order[i]] > rounding else 0.0
    return bool(t.distances[j] <= rounding)


@kernel
def exchange_column(t: Tableau, k: int, at: int) -> int:
    """Trade the dependent column A_S·x for an active one, where the same fit then costs less."""
    j, x, saving = t.order[at], t.work, 0.0
    for i in range(k, len(t.rows)):
        t.rows[i, at] = 0.0
    t.base[j] = t.distances[j] = 0.0
    for i in range(k):
        x[i] *= -t.signs[j]
        saving -= x[i] * t.weights[t.order[i]] * t.signs[t.order[i]]
    if saving <= t.weights[j] * (1 + AT_KNOT):
        t.slope[j] = t.signs[j] * max(saving, -t.weights[j])
        return k
    blocking, step = move_to_first_zero(t, k, x, np.inf)
    t.coef[j] = step * t.signs[j]
    return append_column(t, delete_column(t, k, blocking), at)


@kernel
def measure_noise(t: Tableau, k: int, mu: float, scale: float, unit: float) -> float:
    """Fill in `noise`, and return how far the objective is below ‖z‖²."""
    rows, order, coef, norms, noise = t.rows, t.order, t.coef, t.norms, t.noise
    spread = gain = squares = 0.0
    for i in range(k):
        spread += abs(coef[order[i]]) * norms[order[i]]
        gain += (rows[i, Q] - mu * rows[i, U]) ** 2
        squares += (mu * rows[i, U]) ** 2
    noise[0], noise[1] = unit * (scale + spread), unit * t.distances[-1]
    noise[2] = unit * np.sqrt(squares)
    return gain


@kernel
def negligible_column(t: Tableau, k: int, mu: float) -> int:
    """The position of a coefficient that is 0 but for rounding, as at a knot, or −1."""
    order, coef, norms, weights, noise, x = t.order, t.coef, t.norms, t.weights, t.noise, t.work
    for i in range(k - 1, -1, -1):
        j = order[i]
        if weights[j] and abs(coef[j]) * norms[j] <= 1e6 * noise[0]:
            clear(x)
            x[i] = 1.0
            forward_substitute(t.rows, k, x)
            distance = 1 / np.sqrt(dot(x[:k], x[:k]))
            blur = noise[0] * (norms[j] if t.gram.size else distance) + noise[2] * norms[j]
            if abs(coef[j]) * distance**2 <= (blur + AT_KNOT * mu * weights[j]) / 2:
                return i
    return -1


@vectorized
def descend(
    t: Tableau, k: int, mus: Array, coefs: Array, scale: float, tolerance: float, steps: int
) -> tuple[int, int]:
    """Solve at each μ into a row of `coefs`; return k and how many were done within `steps`.

    `scale` is ‖z‖, and `tolerance` decides rank. With `steps` = 0 no column may enter.
    """
    may_enter = steps > 0
    for point in range(mus.size):
        mu, best, unit, is_settled = mus[point], -1.0, ROUNDING, False
        while not is_settled:
            k = refit(t, k, mu)
            gain = measure_noise(t, k, mu, scale, unit)
            if gain <= best:
                unit *= 1.25  # rounding is steering, so widen the margins until it stops
            elif may_enter and steps <= 0:
                return k, point
            best, is_settled = max(best, gain), True
            for added in range(min(4 + k // 8, 64) if may_enter else 0):
                at = worst_violator(t, k, mu, added == 0)
                if at < 0:
                    break
                is_settled, steps = False, steps - 1
                if is_dependent(t, k, at, tolerance):
                    k = exchange_column(t, k, at)
                    break
                k = append_column(t, k, at)
                if k == NEEDS_REFLECTIONS:
                    return k, point
        at = negligible_column(t, k, mu)
        while at >= 0:
            k = refit(t, delete_column(t, k, at), mu)
            at = negligible_column(t, k, mu)
        for i in range(k):
            coefs[point, t.order[i]] = t.coef[t.order[i]]
    return k, mus.size

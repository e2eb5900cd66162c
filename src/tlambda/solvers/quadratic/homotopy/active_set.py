"""The lasso at given values of λ, by moving columns in and out of a tableau.

An active-set method (Osborne, Presnell and Turlach, "On the LASSO and its dual", 2000). Every step
lowers the objective, so it may start anywhere, and ties need no special care. It stops when no
correlation exceeds its bound by more than rounding error. Each function that changes the active
set returns its new size k.
"""

import numpy as np

from tlambda.solvers.blockwise.vectors import back_substitute, clear, dot, forward_substitute
from tlambda.solvers.quadratic.homotopy import tableau as qr
from tlambda.solvers.quadratic.homotopy.tableau import Q, Tableau, U
from tlambda.util.arrays import Array
from tlambda.util.jit import kernel, vectorized
from tlambda.util.tolerances import ROUNDING

AT_KNOT = 1e-12
"""A λ this close to a knot, relatively, is taken to be on it."""
SMALL_PIVOT = 1e-3
"""A column this close to the active span is too close for the Gram matrix to resolve."""
NEEDS_REFLECTIONS = -1
NEWTON_STEPS = 12


@kernel
def append_column(t: Tableau, k: int, at: int) -> int:
    """Make the column at position `at` active. Return the new k, or `NEEDS_REFLECTIONS`."""
    rows, j = t.rows, t.order[at]
    if k == len(rows):
        return NEEDS_REFLECTIONS
    qr.swap_columns(rows, t.order, k if t.gram.size else len(rows), k, at)
    if t.gram.size:
        qr.cholesky_row(rows, t.gram, t.order, k)
        pivot, row = np.sqrt(rows[k, k]), rows[k]
        if not pivot > SMALL_PIVOT * t.norms[j]:
            return NEEDS_REFLECTIONS
        row[Q] = t.base[j]
        for c in range(k, row.size):
            row[c] /= pivot
    else:
        qr.reflect(rows, k, t.work)
    rows[k, U] = (t.limits[j] * t.signs[j] - t.slope[j]) / rows[k, k]
    qr.account_for_row(t, k, 1.0)
    if not t.gram.size:
        qr.recompute_base(t, k + 1)
    return k + 1


@kernel
def delete_column(t: Tableau, k: int, at: int) -> int:
    """Make the column at position `at` inactive, and return the new k."""
    j = t.order[at]
    t.coef[j], t.base[j], t.slope[j] = 0.0, 0.0, t.limits[j] * t.signs[j]
    qr.rotate_out(t.rows, t.order, k, at)
    k -= 1
    qr.account_for_row(t, k, -1.0)
    if not t.gram.size:
        qr.recompute_base(t, k)
    if not t.gram.size or abs(t.rows[k, U]) > 10 * qr.column_norm(t.rows[:k], t.order.size + 1):
        qr.recompute_slope(t, k)
    return k


@kernel
def move_to_first_zero(t: Tableau, k: int, direction: Array, limit: float) -> tuple[int, float]:
    """Step until a penalized coefficient reaches 0: its position (or −1), and the step taken."""
    order, coef, signs, limits = t.order, t.coef, t.signs, t.limits
    blocking, step = -1, limit
    for i in range(k):
        j = order[i]
        if limits[j] and signs[j] * direction[i] < 0 and abs(coef[j] / direction[i]) < step:
            blocking, step = i, abs(coef[j] / direction[i])
    if step < np.inf:
        for i in range(k):
            coef[order[i]] += step * direction[i]
    return blocking, step


@kernel
def refit(t: Tableau, k: int, lam: float) -> int:
    """Minimize over the active columns, deleting those whose sign would change on the way."""
    rows, order, coef = t.rows, t.order, t.coef
    best, direction = t.work, t.spare
    while True:
        for i in range(k):
            best[i] = rows[i, Q] - lam * rows[i, U]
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
def worst_violator(t: Tableau, k: int, lam: float, is_first: bool) -> int:
    """The position of the column whose correlation is furthest past its bound, or −1.

    The first search of a round gives each violator its sign. Later ones keep to those columns
    and signs, which ensures that the round's refit makes progress.
    """
    order, signs, base, slope = t.order, t.signs, t.base, t.slope
    limits, norms, distances, rounding = t.limits, t.norms, t.distances, t.rounding
    worst, largest = -1, 0.0
    for c in range(k, order.size):
        j = order[c]
        if not (is_first or signs[j]):
            continue
        error = rounding[0] * distances[j] + rounding[1] * norms[j]
        correlation = lam * slope[j] + (base[j] if abs(base[j]) > error else 0.0)
        bound = lam * limits[j] * (1 + AT_KNOT) + rounding[2] * norms[j]
        bound += error if abs(base[j]) > error else 0.0
        if is_first:
            feasible = min(max(correlation, t.cone[0, j]), t.cone[1, j])
            signs[j] = np.sign(feasible) if abs(feasible) > bound else 0.0
        if signs[j] * correlation - bound > largest * norms[j]:
            worst, largest = c, (signs[j] * correlation - bound) / norms[j]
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
    error = tolerance * np.sqrt(size)
    for i in range(k):
        x[i] = x[i] if abs(x[i]) * t.norms[t.order[i]] > error else 0.0
    return bool(t.distances[j] <= error)


@kernel
def exchange_column(t: Tableau, k: int, at: int) -> int:
    """Trade the dependent column A_S·x for an active one, where the same fit then costs less."""
    j, x, saving = t.order[at], t.work, 0.0
    for i in range(k, len(t.rows)):
        t.rows[i, at] = 0.0
    t.base[j] = t.distances[j] = 0.0
    for i in range(k):
        x[i] *= -t.signs[j]
        saving -= x[i] * t.limits[t.order[i]] * t.signs[t.order[i]]
    if saving <= t.limits[j] * (1 + AT_KNOT):
        t.slope[j] = t.signs[j] * max(saving, -t.limits[j])
        return k
    blocking, step = move_to_first_zero(t, k, x, np.inf)
    t.coef[j] = step * t.signs[j]
    return append_column(t, delete_column(t, k, blocking), at)


@kernel
def measure_rounding(t: Tableau, k: int, lam: float, target_norm: float, unit: float) -> float:
    """Fill in `rounding`, and return how far the objective is below ‖z‖²."""
    rows, order, coef, norms, rounding = t.rows, t.order, t.coef, t.norms, t.rounding
    spread = gain = squares = 0.0
    for i in range(k):
        spread += abs(coef[order[i]]) * norms[order[i]]
        gain += (rows[i, Q] - lam * rows[i, U]) ** 2
        squares += (lam * rows[i, U]) ** 2
    rounding[0], rounding[1] = unit * (target_norm + spread), unit * t.distances[-1]
    rounding[2] = unit * np.sqrt(squares)
    return gain


@kernel
def negligible_column(t: Tableau, k: int, lam: float) -> int:
    """The position of a coefficient that is 0 but for rounding, as at a knot, or −1."""
    order, coef, norms, limits, rounding, x = t.order, t.coef, t.norms, t.limits, t.rounding, t.work
    for i in range(k - 1, -1, -1):
        j = order[i]
        if limits[j] and abs(coef[j]) * norms[j] <= 1e6 * rounding[0]:
            clear(x)
            x[i] = 1.0
            forward_substitute(t.rows, k, x)
            distance = 1 / np.sqrt(dot(x[:k], x[:k]))
            error = rounding[0] * (norms[j] if t.gram.size else distance) + rounding[2] * norms[j]
            if abs(coef[j]) * distance**2 <= (error + AT_KNOT * lam * limits[j]) / 2:
                return i
    return -1


@kernel
def settle(
    t: Tableau,
    k: int,
    lam: float,
    target_norm: float,
    tolerance: float,
    steps: int,
    may_enter: bool,
) -> tuple[int, int]:
    """Refit, and add violators, until none is left. Returns k, and the steps left or else −1."""
    best, unit, is_settled = -1.0, ROUNDING, False
    while not is_settled:
        k = refit(t, k, lam)
        gain = measure_rounding(t, k, lam, target_norm, unit)
        if gain <= best:
            unit *= 1.25  # no progress: rounding error decides the moves, so allow for more
        elif may_enter and steps <= 0:
            return k, -1
        best, is_settled = max(best, gain), True
        for added in range(min(4 + k // 8, 64) if may_enter else 0):
            at = worst_violator(t, k, lam, added == 0)
            if at < 0:
                break
            is_settled, steps = False, steps - 1
            if is_dependent(t, k, at, tolerance):
                k = exchange_column(t, k, at)
                break
            k = append_column(t, k, at)
            if k == NEEDS_REFLECTIONS:
                return k, 0
    return k, max(steps, 0)


@kernel
def lam_for_budget(t: Tableau, k: int, budget: float) -> float:
    """The λ at which the present signs meet a budget. With them, g = 2·u·(q − λu)."""
    product = square = 0.0
    for i in range(k):
        product += t.rows[i, U] * t.rows[i, Q]
        square += t.rows[i, U] ** 2
    return (product - budget / 2) / square if square else 0.0


@vectorized
def solve(
    t: Tableau,
    k: int,
    lams: Array,
    budgets: Array,
    coefs: Array,
    target_norm: float,
    tolerance: float,
    steps: int,
) -> tuple[int, int]:
    """Solve at each λ into a row of `coefs`; return k and how many were done within `steps`.

    `target_norm` is ‖z‖, and `tolerance` decides rank. With `steps` = 0 no column may enter.
    Given `budgets`, each λ is a guess, which Newton's method replaces, down to half of the last.
    """
    may_enter, lowest = steps > 0, lams[-1] / 2
    for point in range(lams.size):
        lam = lams[point]
        for newton_step in range(NEWTON_STEPS if budgets.size else 1):
            if budgets.size:
                lam = max(lam_for_budget(t, k, budgets[point]), lowest)
                if newton_step and lam == lams[point]:
                    break
            lams[point] = lam
            k, steps = settle(t, k, lam, target_norm, tolerance, steps, may_enter)
            if k == NEEDS_REFLECTIONS or steps < 0:
                return k, point
        at = negligible_column(t, k, lam)
        while at >= 0:
            k = refit(t, delete_column(t, k, at), lam)
            at = negligible_column(t, k, lam)
        for i in range(k):
            coefs[point, t.order[i]] = t.coef[t.order[i]]
    return k, lams.size

"""A partial QR factorization of [A | z] that columns enter and leave.

The lasso's KKT conditions are |aⱼᵀr| ≤ λ·limitⱼ, for limits = w/2. With the active columns S first,
A_S = QR and the first k rows hold [R | QᵀA_rest | q | u], where q = Qᵀz and Rᵀu = limits·signs.
On those signs,

    b_S = R⁻¹(q − λu)    and    Aᵀr = base + λ·slope.

A new row comes from the Gram matrix, which is quick, or from a Householder reflection of the
rows below, which does not square the condition number (Golub and Van Loan, "Matrix Computations").
"""

from typing import NamedTuple

import numpy as np

from tlambda.solvers.blockwise.vectors import add_multiple, clear, forward_substitute
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import kernel

Q, U = -2, -1
"""The columns of `rows` that hold q and u."""


class Tableau(NamedTuple):
    """The factorization and its vectors.

    `rows`, `work` and `spare` are indexed by position, and the rest by `order[position]`.
    """

    rows: Array
    gram: Array
    """AᵀA; or empty, where the rows come from reflections."""
    order: Indices
    limits: Array
    cone: Array
    """Lower and upper bounds, each 0 or infinite. A correlation may point past one freely."""
    norms: Array
    signs: Array
    coef: Array
    base: Array
    slope: Array
    distances: Array
    """A bound on each column's distance from the span of S, and last the residual's length."""
    work: Array
    spare: Array
    rounding: Array
    """The rounding error in three lengths: of the fit, of the residual and of λu."""


@kernel
def column_norm(rows: Array, column: int) -> float:
    total = 0.0
    for i in range(len(rows)):
        total += rows[i, column] * rows[i, column]
    return float(np.sqrt(total))


@kernel
def swap_columns(rows: Array, order: Indices, height: int, a: int, b: int) -> None:
    order[a], order[b] = order[b], order[a]
    for i in range(height):
        rows[i, a], rows[i, b] = rows[i, b], rows[i, a]


@kernel
def cholesky_row(rows: Array, gram: Array, order: Indices, k: int) -> None:
    """Fill in row k of the factor, not yet divided by its pivot."""
    row, products = rows[k, k:Q], gram[order[k]]
    for c in range(order.size):
        rows[k, c] = products[order[c]] if c >= k else 0.0
    for i in range(k):
        add_multiple(row, -rows[i, k], rows[i, k:Q])


@kernel
def reflect(rows: Array, k: int, work: Array) -> None:
    """Zero column k below the diagonal, by a Householder reflection of the rows from k on."""
    pivot = -np.copysign(column_norm(rows[k:], k), rows[k, k])
    rows[k, k] -= pivot
    products = work[k + 1 : U]
    clear(products)
    for i in range(k, len(rows)):
        add_multiple(products, rows[i, k] / rows[k, k], rows[i, k + 1 : U])
    for i in range(k, len(rows)):
        add_multiple(rows[i, k + 1 : U], rows[i, k] / pivot, products)
        rows[i, k] = 0.0
    rows[k, k] = pivot


@kernel
def rotate_out(rows: Array, order: Indices, k: int, at: int) -> None:
    """Move column `at` to the last active place, and mend the triangle by Givens rotations."""
    for c in range(at, k - 1):
        order[c], order[c + 1] = order[c + 1], order[c]
    for i in range(k):
        moved, shifted = rows[i, at], rows[i, max(at, i - 1) : k]
        for c in range(shifted.size - 1):
            shifted[c] = shifted[c + 1]
        rows[i, k - 1] = moved
        if i > at:
            upper, lower = rows[i - 1, i - 1 :], rows[i, i - 1 :]
            length = np.hypot(upper[0], lower[0])
            cos, sin = upper[0] / length, lower[0] / length
            for c in range(upper.size):
                x, y = upper[c], lower[c]
                upper[c], lower[c] = cos * x + sin * y, cos * y - sin * x
            lower[0] = 0.0


@kernel
def account_for_row(t: Tableau, i: int, direction: float) -> None:
    """Update the correlations as row i joins the triangle (+1) or leaves it (−1)."""
    row, order, base, slope = t.rows[i], t.order, t.base, t.slope
    q, u = direction * row[Q], direction * row[U]
    for c in range(i, order.size):
        base[order[c]] -= q * row[c]
        slope[order[c]] += u * row[c]


@kernel
def recompute_slope(t: Tableau, k: int) -> None:
    """Recompute u and the slopes, free of the rounding that updates have left."""
    rows, order, work = t.rows, t.order, t.work
    for c in range(order.size):
        work[c] = t.limits[order[c]] * t.signs[order[c]] if c < k else 0.0
    forward_substitute(rows, k, work)
    for i in range(k):
        rows[i, U] = work[i]
        add_multiple(work[k:Q], work[i], rows[i, k:Q])
    for c in range(k, order.size):
        t.slope[order[c]] = work[c]


@kernel
def recompute_base(t: Tableau, k: int) -> None:
    """Recompute the correlations at λ = 0 and the distances, from the rows below the triangle."""
    rows, order = t.rows, t.order
    products, squares = t.work[k:Q], t.spare[k:Q]
    clear(products)
    clear(squares)
    for i in range(k, len(rows)):
        row, q = rows[i, k:Q], rows[i, Q]
        for c in range(row.size):
            products[c] += q * row[c]
            squares[c] += row[c] ** 2
    for c in range(k, order.size):
        t.base[order[c]], t.distances[order[c]] = products[c - k], np.sqrt(squares[c - k])
    t.distances[-1] = column_norm(rows[k:], order.size)

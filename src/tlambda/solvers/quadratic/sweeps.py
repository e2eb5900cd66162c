"""min ‖z − A·b‖² + λ·g(b) by sweeps of block coordinate descent, in compiled code.

Each sweep is combined with the last few by Anderson acceleration, where that lowers the objective.
Sweeps are bound by the speed of memory, so they run in single precision, on the change from an
*anchor* at which the gradient is exact, as in iterative refinement. It stops after a sweep from an
anchor in which every KKT residual is within `Subproblem.tolerance`.
"""

from typing import Any, NamedTuple

import numpy as np

from tlambda.data.matrix import DenseMatrix, Matrix
from tlambda.solvers.blockwise.anderson import MEMORY, anderson_correction, anderson_weights
from tlambda.solvers.blockwise.columns import Columns, add_step, hessian_dot
from tlambda.solvers.blockwise.sweep import ENTRY_MARGIN, Quadratic, sweep, total
from tlambda.solvers.blockwise.vectors import add_multiple, assign, clear, dot
from tlambda.solvers.quadratic.columns import aligned, columns_of, unrolled
from tlambda.util.arrays import Array
from tlambda.util.jit import kernel, vectorized
from tlambda.util.tolerances import ROUNDING

LARGEST_WEIGHT = 1e4
"""Larger weights would so magnify the states' rounding that a rise could pass for a fall."""

DRIFT, DROP, GRAM_DROP = 32, 5e-5, 2e-3
"""A new anchor is due after so many sweeps, or once the error has fallen by a factor. A Gram matrix
squares the condition number, so in single precision it holds for fewer digits."""

QUICK = 200
"""A λ that takes more sweeps than this is left to a method that can take Newton steps."""

SECANT_STEPS, FAR = 10, 1e3
"""The most steps for a budget, and the most lengths of the secant that one may go."""

LEAD = 1e-3
"""After a relative step of δ in λ, the descent stops at a precision of LEAD·δ²."""


class Work(NamedTuple):
    """The data, and what a descent keeps between sweeps."""

    exact: Columns
    single: Quadratic
    """The loss around the anchor."""
    first_shift: int
    """Where the shifts start in a state of `single`."""
    norms: Array
    residuals: Array
    """The state of `exact` at b = 0, which holds −z; and room for another."""
    target_norm: float
    anchor_error: Array
    """One number: the error of the sweep from the anchor."""
    coefs: Array
    """The history of the coefficients, as in `anderson`."""
    states: Any
    """The history of the state of `single`, for the step since the anchor."""
    moves: Array
    """The history of a sweep's moves, times `norms`."""
    products: Array
    """The work space of `anderson_weights`, and last the weights."""

    @classmethod
    def of(cls, matrix: Matrix, gram: Array | None, target: Array, metric: Array) -> "Work":
        if isinstance(matrix, DenseMatrix) and gram is None:  # transposed once, for both precisions
            matrix = DenseMatrix(np.asfortranarray(matrix.array), matrix.norms)
        (base, K, _), m = unrolled(matrix), matrix.shape[1]
        size, z = float(np.linalg.norm(target)) or 1.0, target.reshape(-1, K).T
        (exact, _), (H, first) = columns_of(matrix, gram), columns_of(matrix, gram, size)
        single = Quadratic(H, metric, np.zeros(m), np.zeros(m), np.zeros(m), np.zeros((3, m)))
        residuals = np.tile(np.append(-(z if gram is None else base.tdot(z)), np.zeros(K)), (2, 1))
        coefs, moves = np.zeros((2, 3 + MEMORY, m))
        history = coefs, aligned(3 + MEMORY, first + K), moves, np.zeros((2 * MEMORY + 1, MEMORY))
        return cls(exact, single, first, matrix.norms, residuals, size, np.zeros(1), *history)


@kernel
def set_anchor(work: Work, margin: float) -> None:
    """Anchor at the current coefficients: find the exact gradient, with this share as margin."""
    coef, state, q = work.coefs[0], work.residuals[1], work.single
    assign(state, work.residuals[0])
    for j in range(coef.size):
        if coef[j]:
            add_step(work.exact, j, coef[j], state)
    for j in range(coef.size):
        q.gradient[j] = hessian_dot(work.exact, j, state)
        q.margins[j] = margin * abs(q.gradient[j]) + ROUNDING * work.target_norm * work.norms[j]
    add_multiple(work.states[1], -1.0, work.states[0])
    clear(work.states[0])


@kernel
def sweep_error(work: Work, precision: float) -> float:
    """Record the last sweep's moves, and return its largest KKT residual over what is tolerated."""
    coef, q, norms, size = work.coefs[0], work.single, work.norms, work.target_norm
    spread = largest = error = 0.0
    for j in range(coef.size):
        work.moves[0, j] = (coef[j] - q.before[j]) * q.hessian.units[j]
        spread += abs(coef[j]) * norms[j]
        largest = max(largest, abs(q.gradient[j]) * (coef[j] != q.before[j]))
    rounding = ROUNDING * (size + spread)
    for j in range(coef.size):
        allowed = precision * min(2 * size * norms[j], largest) + rounding * norms[j]
        residual = q.metric[j] * abs(coef[j] - q.before[j])
        if residual > error * allowed:
            error = residual / allowed
    return error if spread < np.inf else np.inf


@kernel
def extrapolate(work: Work, g: Any, lam: float, turn: int) -> None:
    """Take the Anderson step, unless it would raise the objective."""
    at, weights = (turn - 1) % MEMORY, work.products[-1, : min(turn, MEMORY)]
    anderson_weights(work.moves, work.products, at, weights)
    anderson_correction(work.coefs, weights, at)
    anderson_correction(work.states, weights, at)
    if not dot(weights, weights) <= LARGEST_WEIGHT**2:
        return
    coef, trial, state, change = work.coefs[0], work.coefs[2], work.states[0], work.states[2]
    add_multiple(trial, 1.0, coef)
    before, H = lam * total(g, coef), work.single.hessian
    rise, squares = lam * total(g, trial) - before, 0.0
    for j in range(coef.size):
        step, own = trial[j] - coef[j], H.spans[j, 3]
        rise += work.single.gradient[j] * step
        if H.is_gram:
            squares += step * H.units[j] * (2 * state[own] + change[own])
    for i in range(0 if H.is_gram else state.size):
        squares += change[i] * (2 * state[i] + change[i]) * (1 if i < work.first_shift else -1)
    rise += H.gain / 2 * squares
    if rise <= 4 * ROUNDING * abs(before):
        assign(coef, trial)
        add_multiple(state, 1.0, change)


@kernel
def descend(work: Work, g: Any, lam: float, precision: float, first: int, last: int) -> float:
    """Run sweeps number `first` to `last`, or until the error is at most 1; return the error."""
    turn, error, drop = first, np.inf, GRAM_DROP if work.exact.is_gram else DROP
    while turn < last or error <= 1:
        if turn > 0:
            extrapolate(work, g, lam, turn - 1)
        is_anchored = turn % DRIFT == 0 or error <= max(drop * work.anchor_error[0], 1)
        margin = min(3 * precision * max(error, 1.0), ENTRY_MARGIN)
        if is_anchored:
            set_anchor(work, margin)
        is_full = is_anchored or turn in (3, 9, 27)  # blocks enter mostly at first
        sweep(work.single, g, lam, work.coefs[0], work.states[0], is_full, 0.0)
        error = sweep_error(work, precision)
        if is_anchored:
            work.anchor_error[0] = error
            if error <= 1 and margin <= 3 * precision:
                break
        turn += 1
    return error


@vectorized
def solve(
    work: Work, g: Any, lams: Array, coefs: Array, precision: float, turns: Any
) -> tuple[int, float]:
    """Solve at each λ into a row of `coefs`. Return how many were solved, and the last error.

    Each gets the sweeps from turns[0] to turns[1]. The first two rows hold their starts, and the
    others start on the line through the two before.
    """
    coef, error = work.coefs[0], 0.0
    for i in range(lams.size):
        assign(coef, coefs[i])
        if i >= 2:
            before = lams[i - 1] - lams[i - 2]
            share = min((lams[i] - lams[i - 1]) / before, 2.0) if before else 0.0
            for j in range(coef.size):
                near = coefs[i - 1, j]
                coef[j] = near + share * (near - coefs[i - 2, j]) if near else 0.0
        error = descend(work, g, lams[i], precision, turns[0], turns[1])
        assign(coefs[i], coef)
        if not error <= 1:
            return i, error
    return lams.size, error


@vectorized
def meet_budgets(work: Work, g: Any, lams: Array, ts: Array, coefs: Array, precision: float) -> int:
    """Meet each budget from the third on, by the secant method in λ; return how many are met.

    The first two of `lams`, `ts` and `coefs` are known solutions, and the others are filled in.
    Each descent is only a little more accurate than the secant step before it.
    """
    coef = work.coefs[0]
    for i in range(2, ts.size):
        # The secant runs from an older solution, in row i, to the newest, in `coef`.
        assign(coefs[i], coefs[i - 2])
        assign(coef, coefs[i - 1])
        lams[i], old_t, lam, t, asked = lams[i - 2], ts[i - 2], lams[i - 1], ts[i - 1], 1.0
        for step in range(SECANT_STEPS + 1):
            share = (ts[i] - t) / (t - old_t) if t != ts[i] else 0.0
            new = lam + share * (lam - lams[i])
            if step == SECANT_STEPS or not (lam / 4 < new < 4 * lam and abs(share) < FAR):
                return i - 2
            for j in range(coef.size):
                near = coef[j]
                coef[j], coefs[i, j] = near + share * (near - coefs[i, j]) if near else 0.0, near
            if asked == precision and abs(new / lam - 1) <= 2 * precision and abs(share) <= 2:
                break  # this step is below the descent's own error
            asked = max(precision, LEAD * (new / lam - 1) ** 2)
            if not descend(work, g, new, asked, 0, QUICK) <= 1:
                return i - 2
            lams[i], old_t, lam, t = lam, t, new, total(g, coef)
        lams[i] = new
        assign(coefs[i], coef)
    return ts.size - 2

"""min ‖z − A·b‖² + λ·g(b), for a g that is a sum over blocks of coefficients, in compiled code.

Block coordinate descent (Tseng, "Convergence of a block coordinate descent method for
nondifferentiable minimization", 2001). Each sweep is combined with the last few by Anderson
acceleration, where that lowers the objective.

Sweeps are bound by the speed of memory, so they run in single precision, on the change from an
*anchor* at which the gradient is exact, as in iterative refinement. It stops after a sweep from an
anchor in which every KKT residual is within `Subproblem.tolerance`.

g is any NamedTuple with the methods `minimize_block` and `value`, and with `starts`: block k holds
the coefficients starts[k] to starts[k + 1].
"""

from typing import Any, NamedTuple

import numpy as np

from tlambda.data.matrix import DenseMatrix, Matrix
from tlambda.solvers.blockwise import ENTRY_MARGIN
from tlambda.solvers.blockwise.anderson import MEMORY, anderson_correction, anderson_weights
from tlambda.solvers.blockwise.vectors import add_multiple, assign, clear, dot, soft
from tlambda.solvers.quadratic.columns import (
    Columns,
    added_squares,
    aligned,
    correlation,
    subtract_column,
    unrolled,
)
from tlambda.util.arrays import Array
from tlambda.util.jit import dispatched, kernel, vectorized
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
    single: Columns
    norms: Array
    target: Array
    """The state of `exact` at b = 0, and room for another."""
    target_norm: float
    anchor: Array
    """The gradient at the anchor."""
    anchor_error: Array
    """One number: the error of the sweep from the anchor."""
    coefs: Array
    """The history of the coefficients, as in `anderson`."""
    states: Any
    """The history of the change in the state of `single` since the anchor, over ‖z‖."""
    moves: Array
    """The history of a sweep's moves, times `norms`."""
    products: Array
    """The work space of `anderson_weights`, and last the weights."""
    scratch: Array
    """The gradient, the block's minimizer, the KKT residual, and where each coefficient rests.
    Then the first three again, for a trial."""

    @classmethod
    def of(cls, matrix: Matrix, gram: Array | None, target: Array) -> "Work":
        if isinstance(matrix, DenseMatrix) and gram is None:  # transposed once, for both precisions
            matrix = DenseMatrix(np.asfortranarray(matrix.array), matrix.norms)
        (base, K, _), m = unrolled(matrix), matrix.shape[1]
        exact, single = Columns.of(matrix, gram), Columns.of(matrix, gram, is_single=True)
        state = target.reshape(-1, K).T if gram is None else base.tdot(target.reshape(-1, K).T)
        targets = np.tile(np.append(state, np.zeros(K)), (2, 1))
        size, (coefs, moves) = float(np.linalg.norm(target)) or 1.0, np.zeros((2, 3 + MEMORY, m))
        history = coefs, aligned(3 + MEMORY, single.first_shift + K), moves
        room = np.zeros((2 * MEMORY + 1, MEMORY)), np.zeros((7, m))
        anchor = np.zeros(m), np.zeros(1)
        return cls(exact, single, matrix.norms, targets, size, *anchor, *history, *room)


@dispatched
def minimize_block(g: Any, k: int, lam: float, coef: Array, scratch: Array) -> None:
    """Step towards the minimum over block k, given the loss's gradient in scratch[0].

    The new coefficients go in scratch[1], and the change that they make in the gradient, or a bound
    on it, in scratch[2].
    """


@dispatched
def value(g: Any, coef: Array) -> Any:
    """g(b)."""


@kernel
def set_anchor(work: Work) -> None:
    """Make the current coefficients the anchor, and compute the gradient there exactly."""
    coef, state = work.coefs[0], work.target[1]
    assign(state, work.target[0])
    for j in range(coef.size):
        if coef[j]:
            subtract_column(work.exact, j, coef[j], state)
    for j in range(coef.size):
        work.anchor[j] = -2 * correlation(work.exact, j, state)
    add_multiple(work.states[1], -1.0, work.states[0])
    clear(work.states[0])


@kernel
def keep_at_zero(work: Work, g: Any, k: int, lam: float, margin: float) -> None:
    """Cancel a block's step from 0 if a slightly smaller gradient would not have moved it."""
    coef, scratch, trial = work.coefs[0], work.scratch, work.scratch[4:]
    block = range(g.starts[k], g.starts[k + 1])
    for j in block:
        if coef[j]:
            return
        rounding = ROUNDING * work.target_norm * work.norms[j]
        trial[0, j] = soft(scratch[0, j], margin * abs(scratch[0, j]) + rounding)
    minimize_block(g, k, lam, coef, trial)
    for j in block:
        if trial[1, j]:
            return
    for j in block:
        scratch[1, j] = scratch[2, j] = 0.0


@kernel
def sweep(work: Work, g: Any, lam: float, precision: float, margin: float, is_full: bool) -> float:
    """Update each block once, and return the largest KKT residual over what is tolerated.

    Unless `is_full`, it skips the blocks that did not move at their last visit, as at a kink. A
    block leaves 0 only if its gradient is past its threshold by the share `margin`.
    """
    coef, state, moves, scratch = work.coefs[0], work.states[0], work.moves[0], work.scratch
    gradient, new, kkt, rests = scratch[0], scratch[1], scratch[2], scratch[3]
    A, norms, size, largest = work.single, work.norms, work.target_norm, 0.0
    clear(moves)
    clear(kkt)
    for k in range(g.starts.size - 1):
        block, is_resting = range(g.starts[k], g.starts[k + 1]), not is_full
        for j in block:
            is_resting &= coef[j] == rests[j]
        if is_resting:
            continue
        for j in block:
            gradient[j] = work.anchor[j] - 2 * size * norms[j] * correlation(A, j, state)
        minimize_block(g, k, lam, coef, scratch)
        if not coef[g.starts[k]] and (new[g.starts[k]] or len(block) > 1):
            keep_at_zero(work, g, k, lam, margin)
        for j in block:
            rests[j], move = coef[j], new[j] - coef[j]
            if move:
                coef[j], moves[j], rests[j] = new[j], move * (norms[j] / size), np.nan
                subtract_column(A, j, moves[j], state)
                largest = max(largest, abs(gradient[j]))
    spread = error = 0.0
    for j in range(coef.size):
        spread += abs(coef[j]) * norms[j]
    rounding = ROUNDING * (size + spread)
    for j in range(coef.size):
        allowed = precision * min(2 * size * norms[j], largest) + rounding * norms[j]
        if abs(kkt[j]) > error * allowed:
            error = abs(kkt[j]) / allowed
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
    before, step = lam * value(g, coef), work.moves[2]
    rise = lam * value(g, trial) - before
    for j in range(coef.size):
        step[j] = (trial[j] - coef[j]) * (work.norms[j] / work.target_norm)
        rise += work.anchor[j] * (trial[j] - coef[j])
    rise += work.target_norm**2 * added_squares(work.single, step, state, change)
    if rise <= 4 * ROUNDING * abs(before):
        assign(coef, trial)
        add_multiple(state, 1.0, change)


@kernel
def descend(work: Work, g: Any, lam: float, precision: float, first: int, last: int) -> float:
    """Run sweeps number `first` to `last`, or until the error is at most 1; return the error."""
    turn, error, drop = first, np.inf, GRAM_DROP if work.single.by_gram else DROP
    while turn < last or error <= 1:
        if turn > 0:
            extrapolate(work, g, lam, turn - 1)
        is_anchored = turn % DRIFT == 0 or error <= max(drop * work.anchor_error[0], 1)
        if is_anchored:
            set_anchor(work)
        # Blocks enter mostly at first, so full sweeps become rarer.
        margin = min(3 * precision * max(error, 1.0), ENTRY_MARGIN)
        error = sweep(work, g, lam, precision, margin, is_anchored or turn in (3, 9, 27))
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
            lams[i], old_t, lam, t = lam, t, new, value(g, coef)
        lams[i] = new
        assign(coefs[i], coef)
    return ts.size - 2

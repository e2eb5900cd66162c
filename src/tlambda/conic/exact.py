"""Solve a cone program to rounding error: find a point near the solution, and finish it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from tlambda.conic.backend import NoAnswerError
from tlambda.conic.cones import Zero
from tlambda.conic.interior import interior_points
from tlambda.conic.newton import finish
from tlambda.conic.posed import Posed
from tlambda.conic.program import ConeProgram, Equilibrated, Point, Quadratic
from tlambda.conic.smooth_cost import SmoothCost
from tlambda.results.solution import Attempt
from tlambda.util.arrays import Array
from tlambda.util.tolerances import ESTIMATED_TOL, KKT_TOL, NEARLY_EXACT, SLACK

EARLY_PATIENCE, WARM_PATIENCE, PATIENCE = 1, 4, 16
"""How many Newton steps may fail to halve the error: while the interior-point method can still
come nearer, from the answer at another level, and from any other start."""

CLARABEL_LIMIT = 3_000_000
"""On more entries of X than this Clarabel takes minutes, so it does not follow a near answer."""

QUICK = 40_000
"""Under a loss with cones of its own, Clarabel is the quicker on up to this many rows × columns."""

DEAR = 1000
"""From this many rows, the last digits are not worth Clarabel or many semidefinite steps."""

WARM_DEPTH = 0.003
"""How far into the cones a warm start is moved, to restart the interior-point method."""


@np.errstate(all="ignore")  # a wild iterate gets an error of inf, and is dropped
def solve_exactly(
    program: ConeProgram,
    lam: float | None,
    t: float | None = None,
    warm: Point | None = None,
    centre: Array | None = None,
    log: list[Attempt] | None = None,
) -> Point:
    """The best point found at λ, or else at the budget t, where λ = 0 suggests that t is slack.

    The program is equilibrated about `centre`. Each start is recorded in `log`.
    """
    if program.bound is not None and isinstance(program.loss, Quadratic):
        # The bound is a budget for the program in which L and g change places.
        swapped = replace(program, g=program.loss, loss=program.g, bound=None)
        warm = warm and _per_lam(warm)
        return _per_lam(solve_exactly(swapped, None, program.bound, warm, centre, log))
    found, log = list[Point](), [] if log is None else log
    try:
        for name, start, patience in _starts(program, lam, t, warm, centre, found):
            point = finish(program, start, t, patience)
            is_exact = point.error <= KKT_TOL
            outcome = "gave the start" if is_exact else "Newton refinement did not converge"
            log.append(Attempt(name, outcome))
            if is_exact:
                return point
            if t is None or point.lam > 0:
                found.append(point)
            elif name != "warm start":
                if program.g(start.x) < t - SLACK * (abs(t) + program.g.terms(start.x)):
                    return point
                found.append(point._replace(error=max(point.error, NEARLY_EXACT)))
    except NoAnswerError as error:
        if not any(program.has_squares or point.error < ESTIMATED_TOL for point in found):
            raise
        log.append(Attempt("clarabel", str(error)))
    if not found:
        raise NoAnswerError("no λ > 0 that meets the budget")
    return min(found, key=lambda point: point.error)


def _per_lam(point: Point) -> Point:
    """The same point for the objective g + L/λ. It is of no use if λ is 0."""
    x, z, w, lam, error = point
    return Point(x, z / lam, w / lam, 1 / lam, error) if lam else Point(x, z, w, 1.0)


def _starts(
    program: ConeProgram,
    lam: float | None,
    t: float | None,
    warm: Point | None,
    centre: Array | None,
    found: list[Point],
) -> Iterator[tuple[str, Point, int]]:
    """Points near the solution, the cheapest first, with the patience that each deserves.

    `found` holds what the caller has made of them so far.
    """
    # A large semidefinite cone makes each step dear, and is often too degenerate to be finished.
    is_dear = program.is_semidefinite and program.h.size > DEAR
    last = EARLY_PATIENCE if is_dear else PATIENCE
    is_quick = isinstance(program.loss, Quadratic) and program.y.size * program.p <= QUICK
    # Clarabel's supernodal factor also suits variables that are all linked.
    is_quick |= program.is_entangled and not isinstance(program.loss, SmoothCost)
    if warm is not None and (lam is not None or warm.lam > 0):
        near = warm if lam is None else warm._replace(lam=lam)
        # Newton's method finds another vertex of a linear program at once, or seldom at all.
        patience = EARLY_PATIENCE if is_quick and program.is_linear else WARM_PATIENCE
        yield "warm start", near, patience if warm.error < np.inf else PATIENCE
        if warm.error <= KKT_TOL and not is_quick:
            for point, is_last in interior_points(program, near, t, WARM_DEPTH):
                yield "warm interior point", point, last if is_last else EARLY_PATIENCE

    cold = program.start(np.zeros(program.size) if centre is None else centre, 0.0)
    if lam is None:  # a guess, at which the slopes of L and of g are alike
        slope = float(np.abs(cold.w @ program.A).sum() + program.norms @ program.norms)
        slope = program.loss.variation if program.loss else slope
        lam = slope / program.g.variation or 1.0
    if is_quick:
        with suppress(NoAnswerError):
            yield "clarabel", _by_clarabel(program, cold.x, lam, t), WARM_PATIENCE
    for point, is_last in interior_points(program, cold._replace(lam=lam), t):
        if is_last or not is_dear:
            yield "interior point", point, last if is_last else EARLY_PATIENCE

    least = min((point.error for point in found), default=np.inf)
    if least < ESTIMATED_TOL and (is_dear or program.A.size > CLARABEL_LIMIT):
        return
    if least <= NEARLY_EXACT and program.h.size > DEAR:
        return
    if isinstance(program.loss, SmoothCost):  # which cvxpy cannot be given
        return
    yield "clarabel", _by_clarabel(program, cold.x, lam, t), PATIENCE


def _by_clarabel(program: ConeProgram, centre: Array, lam: float, t: float | None) -> Point:
    posed = Posed(program, centre, float(np.linalg.norm(program.norms)) or 1.0, is_once=True)
    if program.bound is not None:
        return posed.solve("residual", program.bound)[0]
    if t is None:
        return posed.solve("penalized", lam)[0]
    point = posed.solve("constrained", t)[0]
    return point._replace(lam=point.lam or 1e-12 * lam)


def solve_at(program: ConeProgram, coef: Array, sizes: Array) -> tuple[Equilibrated, Point]:
    """The least g over the auxiliary variables, with the coefficients held at `coef`."""
    frame = Equilibrated(program, sizes)
    program, p, held = frame.program, coef.size, coef / frame.units[: coef.size]
    G = sparse.vstack([sparse.eye_array(p, program.size), program.G], format="csr")
    fixed = replace(program, G=G, h=np.append(held, program.h), cones=(Zero(p), *program.cones))
    point = solve_exactly(fixed, 1.0, centre=np.pad(held, (0, program.size - p)))
    return frame, point._replace(z=point.z[p:])

"""Solve a cone program to rounding error: find a point near the solution, and finish it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from tlambda.results.solution import Attempt
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.cones import Zero
from tlambda.solvers.conic.interior import interior_point, is_symmetric
from tlambda.solvers.conic.newton import finish
from tlambda.solvers.conic.posed import Posed
from tlambda.solvers.conic.program import ConeProgram, Equilibrated, Point
from tlambda.util.arrays import Array
from tlambda.util.tolerances import KKT_TOL

WARM_STEPS, COLD_STEPS = 10, 25
"""Newton steps from another level's solution, and from a point near this one."""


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
    cold = program.start(0 * program.c if centre is None else centre, 0.0)
    slope = float(np.abs(cold.w @ program.A).sum() + program.norms @ program.norms)
    guess = slope / (program.g_terms(1 + 0 * cold.x) - abs(program.constant) or 1.0) or 1.0
    cold = cold._replace(lam=guess if lam is None else lam)

    def starts() -> Iterator[tuple[str, Point, int]]:
        if warm is not None and (lam is not None or warm.lam > 0):
            yield "warm start", warm if lam is None else warm._replace(lam=lam), WARM_STEPS
        if is_symmetric(program):
            yield "interior point", interior_point(program, cold, t), COLD_STEPS
        reach = float(np.linalg.norm(program.norms)) or 1.0
        posed = Posed(program, cold.x, reach)
        point = (
            posed.solve("penalized", cold.lam) if t is None else posed.solve("constrained", t)
        )[0]
        yield (
            "clarabel",
            point._replace(lam=point.lam or 1e-12 * cold.lam * (t is not None)),
            COLD_STEPS,
        )

    best = None
    try:
        for name, start, steps in starts():
            point = finish(program, start, t, steps)
            is_slack = t is not None and point.lam == 0 and name != "warm start"
            if log is not None:
                log.append(
                    Attempt(
                        name,
                        "gave the start"
                        if point.error <= KKT_TOL
                        else "gave a start that Newton's method could not finish",
                    )
                )
            if point.error <= KKT_TOL or is_slack:
                return point
            best = point if best is None or point.error < best.error else best
    except NoAnswerError as error:
        if best is None or (not program.has_loss and not best.error < 1e-6):
            raise
        if log is not None:
            log.append(Attempt("clarabel", str(error)))
    assert best is not None
    return best


def solve_at(program: ConeProgram, coef: Array, sizes: Array) -> tuple[Equilibrated, Point]:
    """The least g over the auxiliary variables, with the coefficients held at `coef`."""
    frame = Equilibrated(program, sizes)
    program, p, held = frame.program, coef.size, coef / frame.units[: coef.size]
    G = sparse.vstack([sparse.eye_array(p, program.c.size), program.G], format="csr")
    fixed = replace(program, G=G, h=np.append(held, program.h), cones=(Zero(p), *program.cones))
    point = solve_exactly(fixed, 1.0, centre=np.pad(held, (0, program.c.size - p)))
    return frame, point._replace(z=point.z[p:])

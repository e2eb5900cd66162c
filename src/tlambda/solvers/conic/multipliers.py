"""The ends of the map, and the multipliers of a budget, from the optimality conditions.

At a solution x the valid λ are those with ∇L + λ·∇g + Gᵀz = 0 for some z that is complementary
to the slacks. That is itself a cone program, in (λ, z), and the data enters only through ∇L.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tlambda.errors import SolverError
from tlambda.solvers.conic.cones import Nonnegative, Zero
from tlambda.solvers.conic.exact import solve_exactly
from tlambda.solvers.conic.kkt import Sizes
from tlambda.solvers.conic.newton import Face
from tlambda.solvers.conic.program import ConeProgram, Equilibrated, Point
from tlambda.solvers.conic.scaling import LARGER, ROUNDS
from tlambda.util.arrays import Array
from tlambda.util.tolerances import KKT_TOL, LAM_ACCURACY, NEARLY_EXACT


class Minimizers:
    """All minimizers of g: by any one solution's multipliers, the x with P·x fixed and s ⟂ z."""

    def __init__(self, program: ConeProgram, least: Point) -> None:
        sizes, slack = Sizes.at(program, least), program.h - program.G @ least.x
        face = Face(program, slack, least.z, sizes, bias=-NEARLY_EXACT)
        squares = program.P[np.diff(program.P.indptr) > 0]
        self.rows = sparse.vstack([face.binding, face.rows("inactive")], format="csr")
        """The combinations of the slacks that follow those of `squares` in `program`."""
        fixed = Zero(squares.shape[0] + face.binding.shape[0])
        self.program = replace(
            program,
            P=0 * program.P[:, :],
            c=0 * program.c,
            G=sparse.vstack([squares, self.rows @ program.G], format="csr"),
            h=np.append(squares @ least.x, self.rows @ program.h),
            cones=(fixed, *(cone for cone, _ in face.cones("inactive") if cone)),
        )


def loss_gradient(program: ConeProgram, point: Point, p: int) -> Array:
    """∇L as the multipliers balance it, so that it is exactly 0 wherever nothing holds b back."""
    z = np.where(np.abs(point.z) > KKT_TOL / 10 * Sizes.at(program, point).z, point.z, 0.0)
    balance = point.lam * (program.P @ point.x + program.c) + program.Gt @ z
    return np.where(np.arange(balance.size) < p, -balance, 0.0)


def extreme_multiplier(
    program: ConeProgram, point: Point, fixed: Array, varying: Array, size: float, sign: float
) -> tuple[float, Array]:
    """The least (sign 1) or greatest (−1) μ >= 0 with fixed + μ·varying + Gᵀz = 0, and that z.

    z is complementary to the slacks at `point`, and about as large as its own. μ is about `size`.
    """
    sizes = Sizes.at(program, point)
    face = Face(program, program.h - program.G @ point.x, 0 * point.z, sizes, bias=KKT_TOL)
    active = face.rows("active")
    balance = sparse.hstack([varying[:, None], (active @ program.G).T], format="csr")
    kinds = [(Nonnegative(1), 1), *face.cones("active")]
    is_bounded = np.repeat([cone is not None for cone, _ in kinds], [count for _, count in kinds])
    count = is_bounded.size
    G = sparse.vstack([balance, -sparse.eye_array(count, format="csr")[is_bounded]], format="csr")
    G.eliminate_zeros()
    cones = Zero(fixed.size), *(cone for cone, _ in kinds if cone)
    h = np.pad(-fixed, (0, is_bounded.sum()))
    natural = ConeProgram(
        sparse.csr_array((count, count)), sign * np.eye(1, count)[0], 0.0, G, h, cones
    )
    units = np.append(size, face.constraints.multipliers[: count - 1])
    for _ in range(ROUNDS):  # constraints may absorb most of the gradient, and μ then be far larger
        frame = Equilibrated(natural, units)
        found = frame.to_natural(solve_exactly(frame.program, 1.0))
        if found.error <= KKT_TOL or (np.abs(found.x) <= LARGER * units).all():
            break
        units = np.maximum(units, np.abs(found.x))
    if not found.error <= LAM_ACCURACY / 100:
        raise SolverError(f"the optimality conditions gave λ only to {found.error:.0e}")
    return float(found.x[0]) * (found.x[0] > NEARLY_EXACT * size), found.x[1:] @ active

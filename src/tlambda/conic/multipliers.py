"""The ends of the map, and the multipliers of a budget, from the optimality conditions.

At a solution x the valid λ are those with ∇L + λ·∇g + Gᵀz = 0 for some z that is complementary
to the slacks. That is itself a cone program, in (λ, z), and the data enters only through ∇L.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tlambda.conic.cones import Nonnegative, Power, Zero
from tlambda.conic.exact import solve_exactly
from tlambda.conic.kkt import Sizes
from tlambda.conic.newton import ConeFace
from tlambda.conic.program import ConeProgram, Equilibrated, Point
from tlambda.errors import SolverError
from tlambda.util.arrays import EPS, Array
from tlambda.util.tolerances import KKT_TOL, LAM_ACCURACY, NEARLY_EXACT


class Minimizers:
    """The set of all minimizers of g, as the constraints of `program`.

    Given one minimizer and its multipliers z, they are the feasible x with its P·x and s ⟂ z.
    """

    def __init__(self, program: ConeProgram, least: Point) -> None:
        sizes = Sizes.at(program, least)
        face, slack = _face(program, least.x, least.z, sizes, bias=-NEARLY_EXACT)
        squares = program.P[np.diff(program.P.indptr) > 0]
        self.rows = face.rows("active", "curved", "inactive")
        """The last constraints of `program`, as combinations of the original slacks."""
        self.rows.data[np.abs(self.rows.data) < KKT_TOL] = 0.0  # no variable is sized by noise
        fixed = Zero(squares.shape[0] + face.binding.shape[0])
        # A curved face is known only roughly, so it is moved to pass through the minimizer.
        shift = self.rows @ slack
        shift[face.binding.shape[0] :] = 0.0
        shift[np.abs(shift) <= KKT_TOL * (abs(self.rows) @ sizes.slack)] = 0.0
        self.program = replace(
            program,
            P=0 * program.P[:, :],
            c=0 * program.c,
            G=sparse.vstack([squares, self.rows @ program.G], format="csr"),
            h=np.append(squares @ least.x, self.rows @ program.h - shift),
            cones=(fixed, *(cone for cone, _ in face.cones("inactive") if cone)),
        )

    def natural(self, frame: Equilibrated) -> ConeProgram:
        """`program`, with its variables in the units that they had before `frame`."""
        G = (self.program.G @ sparse.diags_array(1 / frame.units)).tocsr()
        return replace(self.program, G=G)


def _face(
    program: ConeProgram, x: Array, z: Array, sizes: Sizes, bias: float
) -> tuple[ConeFace, Array]:
    """The face at x, and its slack. Where a power is level to rounding error, it is at 0.

    No tolerance on the KKT conditions holds u near 0 in |u|⁶, whose slope is tiny even at 0.01.
    """
    slack, z = program.slack(x), z.copy()
    normals = ConeFace(program, slack, z, sizes, bias).z
    for at in (at for cone, at in program.blocks if isinstance(cone, Power)):
        is_large = np.abs(normals[at]) > NEARLY_EXACT * normals[at].max(axis=1, keepdims=True)
        level = at[is_large.sum(axis=1) == 1]
        is_large = is_large[is_large.sum(axis=1) == 1]
        slack[level[:, 2]] = slack[level[is_large]] = z[level[~is_large]] = 0.0
    return ConeFace(program, slack, z, sizes, bias), slack


def loss_gradient(program: ConeProgram, point: Point, sizes: Sizes, p: int) -> Array:
    """∇L as −(λ·∇g + Gᵀz), which unlike Aᵀw is exactly 0 where no g or constraint acts on b."""
    z = np.where(np.abs(point.z) > KKT_TOL / 10 * sizes.z, point.z, 0.0)
    balance = point.lam * program.slope(point.x) + program.Gt @ z
    return np.where(np.arange(balance.size) < p, -balance, 0.0)


def extreme_multiplier(
    program: ConeProgram,
    x: Array,
    fixed: Array,
    varying: Array,
    size: float,
    sign: float,
    terms: Array | float = 0.0,
) -> tuple[float, Array]:
    """The least (sign 1) or greatest (−1) μ >= 0 with fixed + μ·varying + Gᵀz = 0, and that z.

    z is complementary to the slacks at x. μ is expected to be `size`, or larger if constraints
    take up the largest entries of `varying`. `terms` sizes the terms of Gᵀz, where known.
    """
    smallest, first = np.abs(varying).min(where=varying != 0, initial=np.inf), size
    while True:
        try:
            mu, z, error = _extreme_multiplier(program, x, fixed, varying, size, sign, terms)
            break
        except SolverError:  # only the smaller entries of `varying` may be left to size μ
            if not size * smallest < np.abs(fixed).max():
                raise
            size *= 1e5
    if size > first and not max(error, EPS) * size <= LAM_ACCURACY * mu:  # it is relative to size
        raise SolverError("the optimality conditions did not give λ")
    return mu, z


def _extreme_multiplier(
    program: ConeProgram,
    x: Array,
    fixed: Array,
    varying: Array,
    size: float,
    sign: float,
    terms: Array | float,
) -> tuple[float, Array, float]:
    """One try, as a cone program in μ and the multipliers active at x; and its KKT error."""
    costs = (linear_sizes(program, x, part).stationarity for part in (fixed, size * varying))
    sizes = linear_sizes(program, x, np.add(*costs) + terms)
    face = _face(program, x, 0 * program.h, sizes, bias=KKT_TOL)[0]
    active, kinds = face.rows("active"), [(Nonnegative(1), 1), *face.cones("active")]
    active.data[np.abs(active.data) < EPS**2] = 0.0  # a corner of a smooth cone is only approached
    is_bounded = np.repeat([cone is not None for cone, _ in kinds], [count for _, count in kinds])
    count = is_bounded.size
    stationarity = sparse.hstack([varying[:, None], (active @ program.G).T], format="csr")
    G = sparse.vstack(
        [stationarity, -sparse.eye_array(count, format="csr")[is_bounded]], format="csr"
    )
    G.eliminate_zeros()
    h, cones = np.pad(-fixed, (0, is_bounded.sum())), (Zero(x.size), *(k for k, _ in kinds if k))
    natural = ConeProgram(
        sparse.csr_array((count, count)), sign * np.eye(1, count)[0], 0.0, G, h, cones
    )
    frame = Equilibrated(natural, np.append(size, face.constraints.multipliers[: count - 1]))
    found = frame.to_natural(solve_exactly(frame.program, 1.0))
    if not found.error <= LAM_ACCURACY / 1e3:
        raise SolverError(f"the optimality conditions gave λ only to {found.error:.0e}")
    return float(found.x[0]) * (found.x[0] > NEARLY_EXACT * size), found.x[1:] @ active, found.error


def linear_sizes(program: ConeProgram, x: Array, costs: Array) -> Sizes:
    """The sizes at x, were the objective linear with these costs."""
    linear = ConeProgram(0 * program.P, costs, 0.0, program.G, program.h, program.cones)
    return Sizes.at(linear, linear.start(x, 1.0))

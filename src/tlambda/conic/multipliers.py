"""The ends of the map, and the multipliers of a budget, from the optimality conditions.

At a solution x the valid λ are those with ∇L + λ·∇g + Gᵀz = 0 for some z that is complementary
to the slacks. That is itself a cone program, in (λ, z), and the data enters only through ∇L.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tlambda.conic.cones import Nonnegative, Power, Zero
from tlambda.conic.exact import solve_exactly
from tlambda.conic.kkt import Sizes, filled_by_cone
from tlambda.conic.newton import ActiveSet
from tlambda.conic.program import ConeProgram, Equilibrated, Point, Quadratic
from tlambda.errors import SolverError
from tlambda.util.arrays import EPS, Array, Mask, reciprocal
from tlambda.util.tolerances import KKT_TOL, LAM_ACCURACY, NEARLY_EXACT


class Conditions(NamedTuple):
    """The terms of ∇L + λ·∇g + Gᵀz = 0 at a solution x of an equilibrated program."""

    frame: Equilibrated
    x: Array
    gradient: Array
    """∇L."""
    terms: Array
    """The size of the loss's own terms in Gᵀz."""
    lam: float
    """A λ at which g weighs as much as L."""
    fixed: Array
    """The multipliers of any rows that were left out. In all, z has those of g, the loss and w."""

    def highest_lam(self, lam: float) -> tuple[float, Array]:
        """The greatest λ that meets the conditions, given one that does; and its natural z."""
        program, x = self.frame.program, self.x
        slope, size = program.g.slope(x), lam or self.lam
        highest, z = extreme_multiplier(program, x, self.gradient, slope, size, -1, self.terms)
        if highest < lam - size / 1e3:  # as a degenerate face can make it
            raise SolverError("the interval found for λ leaves out a λ that is known to serve")
        return highest, np.append(self.frame.natural_z(z), self.fixed)

    def lam_max(self) -> tuple[float, Array | None]:
        """The least λ that meets them, as 1/τ for the greatest τ with τ·∇L + ∇g + Gᵀz = 0."""
        program, x, slope = self.frame.program, self.x, self.frame.program.g.slope(self.x)
        size, terms = 1 / self.lam, self.terms / self.lam
        tau, z = extreme_multiplier(program, x, slope, self.gradient, size, -1, terms)
        if tau == 0:
            return np.inf, None
        # Without a slope of g, every multiple of τ serves.
        return 1 / tau if slope.any() else 0.0, np.append(self.frame.natural_z(z / tau), self.fixed)


class Minimizers:
    """The set of all minimizers of loss + λ·g, as the constraints of `program`.

    Given one minimizer and its multipliers z, they are the feasible x with its P·x and s ⟂ z.
    """

    def __init__(self, program: ConeProgram, least: Point) -> None:
        sizes = Sizes.at(program, least)
        face, slack = _face(program, least.x, least.z, sizes, bias=-NEARLY_EXACT)
        hessian = program.hessian(least.x, least.lam)
        squares = hessian[np.diff(hessian.indptr) > 0]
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
            g=Quadratic.linear(np.zeros(program.size)),
            loss=None,
            bound=None,
            G=sparse.vstack([squares, self.rows @ program.G], format="csr"),
            h=np.append(squares @ least.x, self.rows @ program.h - shift),
            cones=(fixed, *(cone for cone, _ in face.cones("inactive") if cone)),
        )

    def natural(self, frame: Equilibrated) -> ConeProgram:
        """`program`, with its variables in the units that they had before `frame`."""
        return self.program.in_units(1 / frame.units)


def _face(
    program: ConeProgram, x: Array, z: Array, sizes: Sizes, bias: float
) -> tuple[ActiveSet, Array]:
    """The face at x, and its slack. Where a power is level to rounding error, it is at 0.

    No tolerance on the KKT conditions holds u near 0 in |u|⁶, whose slope is tiny even at 0.01.
    """
    slack, z = program.slack(x), z.copy()
    normals = ActiveSet(program, slack, z, sizes, bias).z
    for at in (at for cone, at in program.blocks if isinstance(cone, Power)):
        is_large = np.abs(normals[at]) > NEARLY_EXACT * normals[at].max(axis=1, keepdims=True)
        level = at[is_large.sum(axis=1) == 1]
        is_large = is_large[is_large.sum(axis=1) == 1]
        slack[level[:, 2]] = slack[level[is_large]] = z[level[~is_large]] = 0.0
    return ActiveSet(program, slack, z, sizes, bias), slack


def extreme_multiplier(
    program: ConeProgram,
    x: Array,
    fixed: Array,
    varying: Array,
    size: float,
    sign: float,
    terms: Array,
) -> tuple[float, Array]:
    """The least (sign 1) or greatest (−1) μ >= 0 with fixed + μ·varying + Gᵀz = 0, and that z.

    z is complementary to the slacks at x. μ is expected to be `size`, or larger if constraints
    take up the largest entries of `varying`. `terms` sizes the terms of Gᵀz.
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
    terms: Array,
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
    natural = ConeProgram(Quadratic.linear(sign * np.eye(1, count)[0]), G, h, cones)
    frame = Equilibrated(natural, np.append(size, face.constraints.multipliers[: count - 1]))
    start = _by_ratio_test(natural, is_bounded, sign)
    found = frame.to_natural(
        solve_exactly(frame.program, 1.0, warm=start and frame.from_natural(start))
    )
    if not found.error <= LAM_ACCURACY / 1e3:
        raise SolverError(f"the optimality conditions gave λ only to {found.error:.0e}")
    return float(found.x[0]) * (found.x[0] > NEARLY_EXACT * size), found.x[1:] @ active, found.error


def _by_ratio_test(program: ConeProgram, is_bounded: Mask, sign: float) -> Point | None:
    """The solution at a simple vertex, where μ fixes z, up to the first multiplier that reaches 0.

    The interval of μ is then often too thin for the interior-point method.
    """
    m, bounded = program.size - 1, np.flatnonzero(is_bounded)
    if program.cones[0].count != m or any(cone.dim > 1 for cone in program.cones):
        return None
    equations = program.G[:m]
    try:
        factor = splu(equations[:, 1:].T)  # the few long equations are then eliminated last
    except RuntimeError:  # singular
        return None
    rights = np.column_stack([program.h[:m], -equations[:, [0]].toarray()])
    origin, slope = np.vstack([[0, 1], factor.solve(rights, "T")]).T
    if not (falling := bounded[sign * slope[bounded] > 0]).size:
        return None
    limits = -origin[falling] / slope[falling]
    first = np.argmax(sign * limits)
    price = (np.arange(m + 1) == falling[first]) / abs(slope[falling[first]])
    z = np.append(factor.solve(price[1:]), price[bounded])
    return Point(origin + limits[first] * slope, z, np.zeros(0), 1.0)


def linear_sizes(program: ConeProgram, x: Array, costs: Array) -> Sizes:
    """The sizes at x, were the objective linear with these costs, and each cone to bear its own."""
    linear = ConeProgram(Quadratic.linear(costs), program.G, program.h, program.cones)
    z = filled_by_cone(linear, reciprocal(linear.abs_G @ reciprocal(np.abs(costs))))
    return Sizes.at(linear, linear.start(x, 1.0)._replace(z=z))

"""An equilibrated cone program, posed in each form for any of cvxpy's solvers.

Solvers call wrong answers optimal, and feasible problems infeasible, when units are odd. Here the
variables, the objective and each constraint are of size 1. No atom of the user's is rewritten.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from tlambda.forms import formulas
from tlambda.results.solution import Form, SolverStats
from tlambda.solvers.conic import backend, cones
from tlambda.solvers.conic.program import ConeProgram, Point
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import exclusive

TETHER = 1e-6
"""A solver runs off along any free ray, such as a constant column's, unless it costs this much."""


class Posed:
    """Each form is compiled once, with its level as a cvxpy Parameter."""

    @exclusive
    def __init__(
        self,
        program: ConeProgram,
        centre: Array,
        reach: float,
        solver: str = "clarabel",
        whiten: bool = False,
    ) -> None:
        """The answer is expected near `centre`, with a fit about `reach` from that of `centre`."""
        self.program, self.solver, self._centre, self._reach = program, solver, centre, reach
        self._u, p = cp.Variable(centre.size), program.p
        self._basis = _whitening(program.A / reach) if whiten else sparse.eye_array(p)
        step = self._u
        if whiten:
            step = (
                sparse.block_diag([self._basis, sparse.eye_array(centre.size - p)], "csr") @ self._u
            )
        self.x = step + centre if centre.any() else step
        self._cones = [self._constraints(cone, at) for cone, at in program.blocks]
        self.constraints = [constraint for some in self._cones for constraint in some]
        self._g_size = program.g_terms(np.ones(centre.size)) - abs(program.constant) or 1.0
        self.g = program.c / self._g_size @ self.x
        if program.P.nnz:
            self.g += cp.sum_squares(_root(program.P / (2 * self._g_size)) @ self.x)
        self._residual = program.y - program.A @ centre[:p]
        self._loss_size = reach * max(reach, float(np.linalg.norm(self._residual)))
        self._level, self._problems = cp.Parameter(), dict[Form, Any]()

    def level_of(self, t: float) -> float:
        """The value of `g` at which the program's g is t."""
        return (t - self.program.constant) / self._g_size

    @exclusive
    def problem(self, form: Form) -> Any:
        if form not in self._problems:
            self._problems[form] = self._pose(form)
        return self._problems[form]

    @exclusive
    def solve(
        self, form: Form, level: float, eps: float = backend.TIGHTEST
    ) -> tuple[Point, SolverStats]:
        """The level of the residual form bounds ‖y − A·x‖², without any constant."""
        problem, program, unit = self.problem(form), self.program, self._loss_size
        is_g_alone = not program.has_loss
        if form == "penalized":
            self._weight.value = level * self._g_size / unit
        else:
            self._level.value = self.level_of(level) if form == "constrained" else level**-0.5
        stats, lam = backend.solve(problem, self.solver, eps), level
        dual = (
            0.0
            if form == "penalized"
            else max(float(np.sum(problem.constraints[0].dual_value)), 0.0)
        )
        if form == "constrained":
            lam = dual * unit / self._g_size
        elif form == "residual":  # the bound is on the norm, and the loss is its square
            lam = 2 * level / (max(dual, 1e-300) * self._g_size)
        if form == "residual" or is_g_alone:
            unit = lam * self._g_size
        z = [_dual(cone, some) for (cone, _), some in zip(program.blocks, self._cones, strict=True)]
        point = program.start(np.array(self.x.value), lam)._replace(
            z=unit * np.concatenate([[], *z])
        )
        if program.interpolates:
            point = point._replace(w=unit / self._reach * problem.constraints[0].dual_value)
        return point, stats

    def _pose(self, form: Form) -> Any:
        program, self._weight = self.program, getattr(self, "_weight", cp.Parameter(nonneg=True))
        if not program.y.size:
            return cp.Problem(cp.Minimize(self.g), self.constraints)
        moved, residual = (program.A @ self._basis) @ self._u[: program.p], self._residual
        if program.interpolates:
            return formulas.residual(
                self.g, (moved - residual) / self._reach == 0, self.constraints
            )
        if form == "residual":
            bound = cp.norm2(self._level * (moved - residual)) <= 1
            return formulas.residual(self.g, bound, self.constraints)
        # Of the residual, what the answer cannot reach enters as a slope, not as a square.
        share, root = self._reach**2 / self._loss_size, np.sqrt(self._loss_size)
        misfit = (moved - share * residual) / root
        if (dead := np.flatnonzero(program.norms == 0)).size:
            misfit = cp.hstack([misfit, TETHER * self._u[dead]])
        slope = 2 * (1 - share) / self._loss_size * (residual @ program.A) @ self._basis
        loss = cp.sum_squares(misfit) - slope @ self._u[: program.p]
        if form == "penalized":
            return formulas.penalized(loss, self.g, self._weight, self.constraints)
        return formulas.constrained(loss, [self.g <= self._level], self.constraints)

    def _constraints(self, cone: cones.Cone, at: Indices) -> list[Any]:
        def slack(rows: Indices) -> Any:
            return self.program.h[rows.ravel()] - self.program.G[rows.ravel()] @ self.x

        match cone:
            case cones.Zero():
                return [-slack(at) == 0]
            case cones.SecondOrder() if cone.dim > 1:
                tails = cp.reshape(slack(at[:, 1:]), (cone.count, cone.dim - 1), order="C")
                return [cp.SOC(slack(at[:, 0]), tails, axis=1)]
            case cones.Exponential():
                return [cp.ExpCone(*map(slack, at.T))]
            case cones.Power():
                kind = cp.constraints.PowCone3DApprox if self.solver == "ecos" else cp.PowCone3D
                return [kind(*map(slack, at.T), cone.alpha)]
            case cones.Semidefinite():
                shape = cone.order, cone.order
                return [cp.reshape(cone.unpack @ slack(rows), shape, order="C") >> 0 for rows in at]
        return [slack(at) >= 0]


def _dual(cone: cones.Cone, constraints: list[Any]) -> Array:
    duals = [constraint.dual_value for constraint in constraints]
    if isinstance(cone, cones.Semidefinite):
        return np.concatenate([np.ravel(dual) @ cone.unpack for dual in duals])
    parts = duals[0] if isinstance(duals[0], list) else duals
    if any(part is None for part in parts):  # cvxpy gives none for a cone that it has rewritten
        return np.zeros(cone.count * cone.dim)
    return np.hstack([np.reshape(part, (cone.count, -1)) for part in parts]).ravel()


def _whitening(A: Any) -> Array:
    """T such that A·T, stacked on T, has orthonormal columns."""
    identity = np.eye(A.shape[1])
    stacked = np.vstack([A.toarray() if sparse.issparse(A) else A, identity])
    return linalg.solve_triangular(np.linalg.qr(stacked, mode="r"), identity)  # type: ignore[no-any-return]


def _root(P: Any) -> Any:
    """R with RᵀR = P, which cvxpy leaves diagonal except for a quadratic form."""
    diagonal, lengths = P.diagonal(), np.diff(P.indptr)
    identity = sparse.eye_array(diagonal.size, format="csr")
    alone, coupled = identity[lengths == 1] * np.sqrt(diagonal), identity[lengths > 1]
    units = np.sqrt(diagonal[lengths > 1])
    values, vectors = np.linalg.eigh((coupled @ P @ coupled.T).toarray() / units / units[:, None])
    factor = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * units
    return sparse.vstack([alone, sparse.csr_array(factor) @ coupled], format="csr")

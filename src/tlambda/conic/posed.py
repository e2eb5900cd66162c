"""An equilibrated cone program, posed in each form for any of cvxpy's solvers.

Solvers call wrong answers optimal, and feasible problems infeasible, when units are odd. Here the
variables, the objective and each constraint are of size 1. No atom of the user's is rewritten.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from tlambda.conic import backend, cones
from tlambda.conic.program import ConeProgram, Point, Quadratic
from tlambda.forms import formulas
from tlambda.results.solution import Form, SolverStats
from tlambda.util.arrays import Array, Indices, as_dense
from tlambda.util.threads import exclusive


class Posed:
    """Each form is compiled once, with its level as a cvxpy Parameter.

    The solver's variable is the step from `centre`, in a basis that may be whitened.
    """

    @exclusive
    def __init__(
        self,
        program: ConeProgram,
        centre: Array,
        fit_length: float,
        solver: str = "clarabel",
        whiten: bool = False,
        is_once: bool = False,
    ) -> None:
        """The answer is expected near `centre`, with a fit about `fit_length` away from its.

        `is_once` says that only one level will be solved, which compiles faster.
        """
        self._is_once = is_once
        self.program, self.solver, self._fit_length = program, solver, fit_length
        self._u = step = cp.Variable(centre.size)
        self._A = program.A
        if whiten:
            basis = _whitening(program.A / fit_length)
            self._A, rest = program.A @ basis, sparse.eye_array(centre.size - program.p)
            step = sparse.block_diag([basis, rest], "csr") @ step
        self.x = step + centre if centre.any() else step

        self._cones = [self._in_cone(cone, at) for cone, at in program.blocks]
        self.constraints = [constraint for some in self._cones for constraint in some]
        if program.links.size:
            links = program.data_matrix / program.links.max()
            self.constraints.append(links @ self.x[: links.shape[1]] == 0)
        self._g_size, self.g = program.g.variation, self._normalized(program.g)

        self._residual = program.y - program.A @ centre[: program.p]
        self._loss_size = fit_length * max(fit_length, float(np.linalg.norm(self._residual)))
        if program.loss:
            self._loss_size = program.loss.variation
        self._lam, self._level = cp.Parameter(nonneg=True), cp.Parameter()
        self._problems: dict[Form, Any] = {}

    def level_of(self, t: float) -> float:
        """The value of `g` at which the program's g is t."""
        return (t - self.program.g.constant) / self._g_size

    def _normalized(self, function: Quadratic) -> Any:
        """The function in cvxpy, less its constant and divided by its `variation`."""
        linear = function.c / function.variation @ self.x
        if not function.P.nnz:
            return linear
        return linear + cp.sum_squares(square_root(function.P / (2 * function.variation)) @ self.x)

    @exclusive
    def problem(self, form: Form) -> Any:
        """Its first constraint is the form's own bound, if it has one."""
        if form not in self._problems:
            self._problems[form] = self._pose(form)
        return self._problems[form]

    @exclusive
    def solve(
        self, form: Form, level: float, eps: float = backend.TIGHTEST
    ) -> tuple[Point, SolverStats]:
        """The solver's answer to a form, and what it cost."""
        problem, program = self.problem(form), self.program
        if form == "penalized":
            self._lam.value = level * self._g_size / self._loss_size
        elif form == "constrained":
            self._level.value = self.level_of(level)
        elif isinstance(program.loss, Quadratic):
            self._level.value = (level - program.loss.constant) / self._loss_size
        else:
            self._level.value = level**-0.5
        stats = backend.solve(problem, self.solver, eps, self._is_once)

        lam = level if form == "penalized" else self._multiplier(form, level)
        minimizes_g = form == "residual" or not (program.has_squares or program.loss)
        objective_size = lam * self._g_size if minimizes_g else self._loss_size
        z = np.concatenate([[], *map(_dual, (cone for cone, _ in program.blocks), self._cones)])
        point = program.start(np.array(self.x.value), lam)._replace(z=objective_size * z)
        if program.links.size:
            point = point._replace(
                w=objective_size / program.links.max() * self.constraints[-1].dual_value
            )
        elif program.interpolates:
            w = objective_size / self._fit_length * problem.constraints[0].dual_value
            point = point._replace(w=w)
        return point, stats

    def _multiplier(self, form: Form, level: float) -> float:
        """λ, from the dual of the bound on g or on the loss."""
        dual = max(float(np.sum(self.problem(form).constraints[0].dual_value)), 0.0)
        if form == "constrained":
            return dual * self._loss_size / self._g_size
        # Under least squares the bound is on the residual's norm, and the loss is its square.
        size = self._loss_size if self.program.loss else 2 * level
        return size / (max(dual, 1e-300) * self._g_size)

    def _pose(self, form: Form) -> Any:
        program = self.program
        if isinstance(program.loss, Quadratic):
            loss = self._normalized(program.loss)
            bound = loss <= self._level
        elif program.has_squares or program.interpolates:
            misfit = self._A @ (step := self._u[: program.p]) - self._residual
            if program.interpolates:
                return formulas.residual(self.g, misfit / self._fit_length == 0, self.constraints)
            loss, bound = self._squares(step), cp.norm2(self._level * misfit) <= 1
        else:
            return cp.Problem(cp.Minimize(self.g), self.constraints)
        if form == "residual":
            return formulas.residual(self.g, bound, self.constraints)
        if form == "penalized":
            return formulas.penalized(loss, self.g, self._lam, self.constraints)
        return formulas.constrained(loss, [self.g <= self._level], self.constraints)

    def _squares(self, step: Any) -> Any:
        """‖r − A·step‖², less a constant.

        The part of r that the step cannot remove enters as a slope, since its square would swamp
        the rest.
        """
        residual, size = self._residual, self._loss_size
        share = self._fit_length**2 / size
        misfit = (self._A @ step - share * residual) / np.sqrt(size)
        return cp.sum_squares(misfit) - 2 * (1 - share) / size * (residual @ self._A) @ step

    def _in_cone(self, cone: cones.Cone, rows: Indices) -> list[Any]:
        """These rows of h − G·x in the cone, as cvxpy constraints."""

        def slack(at: Indices) -> Any:
            return self.program.h[at.ravel()] - self.program.G[at.ravel()] @ self.x

        match cone:
            case cones.Zero():
                return [-slack(rows) == 0]
            case cones.SecondOrder() if cone.dim > 1:
                tails = cp.reshape(slack(rows[:, 1:]), (cone.count, cone.dim - 1), order="C")
                return [cp.SOC(slack(rows[:, 0]), tails, axis=1)]
            case cones.Exponential():
                return [cp.ExpCone(*map(slack, rows.T))]
            case cones.Power() if self.solver == "ecos":  # it has only second-order cones
                return [
                    cp.abs(slack(at[2:])) <= cp.geo_mean(slack(at[:2]), [alpha, 1 - alpha])
                    for at, alpha in zip(rows, cone.alpha, strict=True)
                ]
            case cones.Power():
                return [cp.PowCone3D(*map(slack, rows.T), cone.alpha)]
            case cones.Semidefinite():
                shape = cone.order, cone.order
                return [cp.reshape(cone.unpack @ slack(at), shape, order="C") >> 0 for at in rows]
        return [slack(rows) >= 0]


def _dual(cone: cones.Cone, constraints: list[Any]) -> Array:
    duals = [constraint.dual_value for constraint in constraints]
    if isinstance(cone, cones.Semidefinite):
        return np.concatenate([np.ravel(dual) @ cone.unpack for dual in duals])
    if isinstance(cone, cones.Power) and not isinstance(constraints[0], cp.PowCone3D):
        return np.zeros(cone.count * cone.dim)  # cvxpy gives none for a cone that it has rewritten
    parts = duals[0] if isinstance(duals[0], list) else duals
    return np.hstack([np.reshape(part, (cone.count, -1)) for part in parts]).ravel()


def _whitening(A: Any) -> Array:
    """T such that A·T, stacked on T, has orthonormal columns."""
    identity = np.eye(A.shape[1])
    stacked = np.vstack([as_dense(A), identity])
    return linalg.solve_triangular(np.linalg.qr(stacked, mode="r"), identity)  # type: ignore[no-any-return]


def square_root(P: Any) -> Any:
    """R with RᵀR = P, which cvxpy leaves diagonal except for a quadratic form."""
    diagonal, lengths = P.diagonal(), np.diff(P.indptr)
    identity = sparse.eye_array(diagonal.size, format="csr")
    alone, coupled = identity[lengths == 1] * np.sqrt(diagonal), identity[lengths > 1]
    units = np.sqrt(diagonal[lengths > 1])
    values, vectors = np.linalg.eigh((coupled @ P @ coupled.T).toarray() / units / units[:, None])
    factor = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * units
    return sparse.vstack([alone, sparse.csr_array(factor) @ coupled], format="csr")

"""Any convex loss as a cone program of its own, joined to that of g by the coefficients.

The loss's variables are b, any that its expression needs, the fitted values with their link to X,
and last the intercept. The joint program has no least-squares term, only an objective.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic import backend
from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled
from tlambda.conic.cones import Nonnegative, SecondOrder, Zero
from tlambda.conic.exact import solve_exactly
from tlambda.conic.kkt import KKT, LEAST_DAMPING, Sizes
from tlambda.conic.multipliers import Minimizers, extreme_multiplier
from tlambda.conic.newton import ConeFace, finish
from tlambda.conic.posed import Posed, square_root
from tlambda.conic.program import ConeProgram, Equilibrated, Point
from tlambda.conic.scaling import Rescaled, Scaling
from tlambda.conic.subset import Subset
from tlambda.errors import InputError, SolverError
from tlambda.forms.formulas import require_room
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.cone import ConeEngine, compiled, with_exact_ties
from tlambda.solvers.cvxpy_route import within_budget
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import ESTIMATED_TOL, KKT_TOL, NEARLY_EXACT

SIDES = (1e-3, -1e-3, 3e-5, -3e-5)
"""Far enough from a kink to be solved; the nearer pair is for where kinks are crowded."""


ROUGH = 1e-4
"""The accuracy of an answer that serves only to choose columns."""


class Answer(NamedTuple):
    solution: Solution
    bound: float
    """A lower bound on the objective, from the multipliers."""
    solver: Rescaled
    point: Point
    gradient: Array
    """The subgradient of L that the multipliers give, in the columns left out too."""


class Joint:
    """The forms and the ends under any loss, each finished on its active face."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.columns: Mask = np.ones(model.design.p, bool)
        """The coefficients that may leave 0. Replace it, and do not change it in place."""
        self._scaling: Scaling | None = None
        self._last: tuple[Point, Subset] | None = None
        self._loss: tuple[Mask, ConeProgram] | None = None

    @property
    def p(self) -> int:
        return int(np.count_nonzero(self.columns))

    def penalized(self, lam: float, is_rough: bool = False) -> Answer:
        g, count = compiled(self.model)
        own = self._within(g)

        def pose(share: float) -> ConeProgram:
            return self._join(_times(own.program, lam * (1 + share)), self.loss_program)

        if is_rough:
            return self._answer(*self._roughly(pose(0.0)), lam, tol=np.inf)
        return self._answer(*self._across_kinks(pose, own), lam, g, count)

    def constrained(self, t: float, t_min: float, is_rough: bool = False) -> Answer:
        """The budget is the last row, and its multiplier is any of the valid λ."""
        g, count = compiled(self.model)
        linear = _epigraph((own := self._within(g)).program)
        joint, c = self._join(_times(linear, 0), self.loss_program), linear.c
        row = sparse.csr_array(np.pad(c, (0, joint.c.size - c.size))[None])
        G, cones = sparse.vstack([joint.G, row], format="csr"), (*joint.cones, Nonnegative(1))

        def pose(share: float) -> ConeProgram:
            budget = t + share * (t - t_min) - g.program.constant
            return replace(joint, G=G, h=np.append(joint.h, budget), cones=cones)

        solver, point = self._roughly(pose(0.0)) if is_rough else self._across_kinks(pose, own)
        z = solver.frame.natural_z(point.z)
        lam, tol = max(float(z[-1]), 0.0), np.inf if is_rough else NEARLY_EXACT
        return self._answer(solver, point, lam, g, count, tol, z[:-1])

    def residual(self, bound: float) -> Answer:
        """Only as a start for `constrained`, so it need not be exact. g has the weight 1."""
        joint = self._join(self._g, self._linked(self._compiled_loss(bound).program))
        return self._answer(*self._solve(joint), 1.0, tol=ESTIMATED_TOL)

    def multiplier(self, answer: Answer, sign: int, size: float) -> Answer:
        """A `constrained` answer with its least (sign 1) or greatest (−1) λ, near `size`."""
        whole, point, frame = answer.solver.program, answer.point, answer.solver.frame
        program = replace(whole, G=whole.G[:-1], h=whole.h[:-1], cones=whole.cones[:-1])
        of_g = answer.solver.natural.G[[-1]].toarray()[0] * frame.units
        terms = program.abs_Gt @ np.abs(point.z[:-1])
        of_loss = whole.P @ point.x + whole.c
        lam, z = extreme_multiplier(program, point.x, of_loss, of_g, size, sign, terms)
        if sign * (lam - answer.solution.lam) > size / 1e3:  # as a degenerate face can make it
            raise SolverError("the interval found for λ leaves out a λ that is known to serve")
        gradient = self._gradient(frame.natural_z(np.append(z, 0.0))[:-1])
        return answer._replace(solution=answer.solution._replace(lam=lam), gradient=gradient)

    def null_fit(self) -> Answer:
        """The least loss among the minimizers of g."""
        alone = Rescaled(self.model, self._g, columns=self.columns)
        least = alone.solve(lambda: solve_exactly(alone.program, 1.0, centre=alone.centre))
        same = self._join(_minimizers(alone, least), self.loss_program)
        return self._answer(*self._solve(same), np.inf)

    def at_lam_max(self, null_fit: Answer) -> Answer:
        """With λ = 1/τ, for the greatest τ with τ·∇L + ∇g + Gᵀz = 0. λ must be positive."""
        g, sizes = self._g, Scaling.of_data(self.model).sizes(self.model.design)[self.columns]
        parts = (
            self._join(_times(g, 0), self.loss_program),
            self._join(g, _times(self.loss_program, 0)),
        )
        x, z, *_ = null_fit.solver.frame.to_natural(null_fit.point)
        frame = Equilibrated(parts[0], sizes, np.abs(x))
        of_loss, of_g = ((part.P @ x + part.c) * frame.units for part in parts)
        size = (np.abs(of_g).sum() or 1.0) / (np.abs(of_loss).sum() or 1.0)
        z = np.pad(np.abs(z[-self.loss_program.h.size :]), (g.h.size, 0))
        terms = size * (parts[0].abs_Gt @ z) * frame.units
        tau, z = extreme_multiplier(frame.program, x / frame.units, of_g, of_loss, size, -1, terms)
        if not tau:
            return null_fit
        fit, z = null_fit.solution._replace(lam=1 / tau), frame.natural_z(z / tau)
        return null_fit._replace(solution=fit, gradient=self._gradient(z))

    def least_loss(self) -> Answer:
        """Within g's domain."""
        domain, count = compiled(self.model, has_g=False)
        joint = self._join(self._within(domain).program, self.loss_program)
        return self._answer(*self._solve(joint), 0.0, domain, count)

    def unpenalized(self) -> Answer:
        """First the least loss, then the least g among its minimizers."""
        fit = self.least_loss()
        same = self._join(self._g, _minimizers(fit.solver, fit.point))
        best = self._answer(*self._solve(same), 0.0).solution
        return fit._replace(solution=fit.solution._replace(coef=best.coef, shift=best.shift))

    def df(self, answer: Answer) -> float:
        """The trace of −∂(X·b)/∂offset, less the intercepts, on the face of a penalized answer.

        For a smooth loss it is the df of weighted least squares, and for quantile loss the number
        of rows that are interpolated (Li and Zhu, 2008).
        """
        program, point = answer.solver.program, answer.point
        sample, count = self.model.sample, self._shifts.shape[1]
        p = answer.solution.coef[answer.solver.columns].size
        sizes, (rows, width) = Sizes.at(program, point), program.G.shape
        face = ConeFace(program, program.slack(point.x), point.z, sizes, bias=KKT_TOL)
        system = KKT(program, 1.0, face.constraints, sizes, LEAST_DAMPING)
        of_fit, df = np.r_[:p, width - count - sample.K : width], -float(count)
        for link in range(rows - sample.K - sample.base.size, rows - sample.K):
            moved = face.binding @ np.eye(1, rows, link)[0]
            step = system.solve(np.pad(moved, (width, 0)), KKT_TOL)
            df += program.G[[link]].toarray()[0, of_fit] @ step[of_fit]
        return max(0.0, round(df, 6))

    def extreme_solution(self, answer: Answer, sign: int) -> Answer:
        """Of all the `penalized` solutions, that of least g (sign 1), or of least loss (−1)."""
        same = _minimizers(answer.solver, answer.point)
        wanted = self._join(_times(self._g, sign > 0), _times(self.loss_program, sign < 0))
        solver, point = self._solve(replace(same, P=wanted.P, c=wanted.c))
        return self._answer(solver, point, answer.solution.lam, tol=ESTIMATED_TOL)

    @exclusive
    def by_cvxpy(
        self, form: Form, level: float, solver: str, encoding: str | None, eps: float
    ) -> Solution:
        """A cvxpy solver's own answer to the form, and its own multiplier."""

        def with_loss(g: Compiled, count: int) -> Solution:
            joint = self._join(self._within(g).program, self.loss_program)
            return self._raw(joint, solver, eps, g, count)[0]

        if form == "constrained":
            return within_budget(self.model, level, encoding, with_loss)
        g, count = compiled(self.model, has_g=form == "residual" or level > 0)
        own = self._within(g).program
        if form == "penalized":
            joint = self._join(_times(own, level), self.loss_program)
            return self._raw(joint, solver, eps, g, count)[0]._replace(lam=level)
        bounded = self._compiled_loss(level)
        fit, z = self._raw(self._join(own, self._linked(bounded.program)), solver, eps, g, count)
        dual = bounded.duals(z[own.h.size :][: bounded.program.h.size])[0]
        return fit._replace(lam=1 / max(dual, 1e-300))

    def _raw(
        self, natural: ConeProgram, name: str, eps: float, g: Compiled, count: int
    ) -> tuple[Solution, Array]:
        solver, stats = self._rescaled(natural), list[SolverStats]()

        def method() -> Point:
            posed = Posed(solver.program, np.zeros(natural.c.size), 1.0, name)
            if name == "osqp":
                backend.require_quadratic(posed.problem("penalized"), "this loss and penalty")
            point, latest = posed.solve("penalized", 1.0, eps)
            stats.append(latest.after(stats[-1] if stats else None))
            return point

        point = solver.solve(method)
        self._scaling = solver.scaling
        solution = self._solution(solver, point, 0.0, g, count)
        return solution._replace(stats=stats[-1], solver=name), solver.frame.natural_z(point.z)

    def _roughly(self, natural: ConeProgram) -> tuple[Rescaled, Point]:
        """Once, since so rough an answer is no guide to a better scaling."""
        solver = self._rescaled(natural)
        return solver, _by_clarabel(solver.program, ROUGH)

    def _across_kinks(
        self, pose: Callable[[float], ConeProgram], g: Subset
    ) -> tuple[Rescaled, Point]:
        """`pose` joins g to the loss, and moves the level by a share of itself.

        Just beside a kink, an interior point cannot tell which of two faces holds the solution.
        Each face reaches the kink from its own side, so a solution further out is a warm start.
        """
        last = self._last
        warm = g.start_from(*last) if last and last[1].whole is g.whole else None
        solver, point = self._solve(pose(0.0), warm)
        for share in SIDES:
            if point.error <= KKT_TOL:
                break
            other, near = self._solve(pose(share))
            start = solver.frame.from_natural(other.frame.to_natural(near))
            with np.errstate(all="ignore"):
                found = finish(solver.program, start, None, 4)
            point = min(point, found, key=lambda candidate: candidate.error)
        self._last = solver.frame.to_natural(point), g
        return solver, point

    def _rescaled(self, natural: ConeProgram) -> Rescaled:
        fitted = self.model.sample.base.size + sum(self._shifts.shape)
        return Rescaled(self.model, natural, self._scaling, columns=self.columns, fitted=fitted)

    def _solve(self, natural: ConeProgram, warm: Point | None = None) -> tuple[Rescaled, Point]:
        solver = self._rescaled(natural)
        if warm and (warm.x.size, warm.z.size) == (natural.c.size, natural.h.size):
            with np.errstate(all="ignore"):
                near = finish(solver.program, solver.frame.from_natural(warm), None, 2)
            solver.point = near if near.error <= KKT_TOL else None

        def method() -> Point:
            start = solver.point
            with suppress(NoAnswerError):  # with X among the constraints, Clarabel is the quickest
                if start is None or start.error > NEARLY_EXACT:
                    start = _by_clarabel(solver.program, backend.TIGHTEST)
            return solve_exactly(solver.program, 1.0, None, start)

        try:
            point = solver.solve(method)
        except NoAnswerError as error:
            if error.status.startswith("unbounded"):
                raise InputError(
                    f"loss {self.model.sample.loss} falls without bound at this level, so there "
                    "is no fit; use a smaller t or a larger lam, or add a constraint"
                ) from None
            raise
        if point.error <= NEARLY_EXACT:
            self._scaling = solver.scaling
        return solver, point

    def _answer(
        self,
        solver: Rescaled,
        point: Point,
        lam: float,
        g: Compiled | None = None,
        count: int = 0,
        tol: float = NEARLY_EXACT,
        z: Array | None = None,
    ) -> Answer:
        """`z` is for `_gradient`, where other rows follow those of the link."""
        program = solver.program
        if not point.error <= tol:
            raise SolverError(f"the optimality conditions were met only to {point.error:.0e}")
        bound = program.g(point.x) - point.z @ (program.h - program.G @ point.x)
        bound -= np.abs(program.stationarity(point)) @ Sizes.at(program, point).x
        solution = self._solution(solver, point, lam, g, count)
        solution = solution._replace(coef=with_exact_ties(solution.coef), exact_zeros=True)
        gradient = self._gradient(solver.frame.natural_z(point.z) if z is None else z)
        return Answer(solution, float(bound), solver, point, gradient)

    def _solution(
        self, solver: Rescaled, point: Point, lam: float, g: Compiled | None, count: int
    ) -> Solution:
        natural = solver.frame.to_natural(point)
        duals: tuple[Any, ...] = ()
        if g and count:
            duals = tuple(g.duals(self._within(g).lift(natural).z[: g.program.h.size])[:count])
        shift = self._shifts @ natural.x[natural.x.size - self._shifts.shape[1] :]
        coef = solver.coef(point)
        return Solution(
            coef, lam, None, False, duals, solver=ConeEngine.name, shift=shift.squeeze()
        )

    def _within(self, g: Compiled) -> Subset:
        return Subset(g.program, self.columns)

    @property
    def _g(self) -> ConeProgram:
        return self._within(compiled(self.model)[0]).program

    @property
    def loss_program(self) -> ConeProgram:
        if self._loss is None or self._loss[0] is not self.columns:
            self._loss = self.columns, self._linked(self._in_fitted_values)
        return self._loss[1]

    @cached_property
    def _in_fitted_values(self) -> ConeProgram:
        return self._compiled_loss().program

    @exclusive
    def _compiled_loss(self, level: float | None = None) -> Compiled:
        """min L, or else L <= level, in the fitted values alone."""
        sample = self.model.sample
        fitted = cp.Variable(sample.base.size)
        eta = sample.base + fitted.reshape(sample.base.shape, "C")
        loss = sample.loss.total(eta, sample.y, sample.weights)
        return Compiled(fitted, *((loss, []) if level is None else (0, [loss <= level])))

    def _linked(self, own: ConeProgram) -> ConeProgram:
        """With X·b + level = fitted, and level = shift − origin·b; so sparse X stays sparse."""
        require_room(self.model.design.matrix, self.columns)
        sample, p, K = self.model.sample, self.p, self.model.sample.K
        n, one, features = sample.base.size, sparse.eye_array(K), self.columns.reshape(-1, K).any(1)
        X, origin, ones = (
            sparse.kron(sparse.csr_array(part), one, "csr")
            for part in (sample.X[:, features], sample.origin[None, features], np.ones((n // K, 1)))
        )
        kept, allowed = self.columns[features.repeat(K)], ~self.model.penalty.excluded[self.columns]
        X, origin = X[:, kept] @ sparse.diags_array(1.0 * allowed), origin[:, kept]
        order = np.roll(np.arange(own.c.size), -n)
        own = replace(own, P=own.P[order][:, order], c=own.c[order], G=own.G[:, order])
        G = sparse.block_array(
            [
                [None, own.G, None, None],
                [X, -sparse.eye_array(n, own.c.size, k=own.c.size - n), ones, None],
                [origin, None, one, sparse.csr_array(-self._shifts)],
            ],
            format="csr",
        )
        G.eliminate_zeros()
        added = K + self._shifts.shape[1]
        P = sparse.block_diag([sparse.csr_array((p, p)), own.P, sparse.csr_array((added, added))])
        h, cones = np.pad(own.h, (0, n + K)), (*own.cones, Zero(n + K))
        return ConeProgram(P.tocsr(), np.pad(own.c, (p, added)), own.constant, G, h, cones)

    def _gradient(self, z: Array) -> Array:
        """From multipliers in natural units, the last of which are those of the link."""
        sample = self.model.sample
        w = z[-sample.base.size - sample.K :].reshape(-1, sample.K)
        return np.ravel(sample.X.T @ w[:-1] + np.outer(sample.origin, w[-1]))

    @cached_property
    def _shifts(self) -> Array:
        """The K shifts from the free intercepts."""
        return np.eye(
            self.model.sample.K, self.model.sample.intercepts(self.model.design.transform.intercept)
        )

    def _join(self, first: ConeProgram, second: ConeProgram) -> ConeProgram:
        """The sum of the objectives under both sets of constraints. They share only b."""
        p, size = self.p, first.c.size + second.c.size - self.p
        identity = sparse.eye_array(size, format="csr")
        ours, theirs = identity[: first.c.size], identity[np.r_[:p, first.c.size : size]]
        return ConeProgram(
            (ours.T @ first.P @ ours + theirs.T @ second.P @ theirs).tocsr(),
            first.c @ ours + second.c @ theirs,
            first.constant + second.constant,
            sparse.vstack([first.G @ ours, second.G @ theirs], format="csr"),
            np.append(first.h, second.h),
            (*first.cones, *second.cones),
        )


def _times(program: ConeProgram, factor: Any) -> ConeProgram:
    factor = float(factor)
    return replace(
        program, P=factor * program.P, c=factor * program.c, constant=factor * program.constant
    )


def _epigraph(g: ConeProgram) -> ConeProgram:
    """The same g with a linear objective, which a single row can bound."""
    if not g.P.nnz:
        return g
    # A new variable u >= ½xᵀPx, as ‖(1 − u, √(2P)·x)‖ <= 1 + u.
    root, u = square_root(2 * g.P), sparse.csr_array([[-1.0], [1.0]])
    G = sparse.block_array([[g.G, None], [None, u], [root, None]], format="csr")
    h = np.concatenate([g.h, [1.0, 1.0], np.zeros(root.shape[0])])
    cones = (*g.cones, SecondOrder(1, 2 + root.shape[0], rotated=True))
    return ConeProgram(
        sparse.csr_array(2 * G.shape[1:]), np.append(g.c, 1), g.constant, G, h, cones
    )


def _by_clarabel(program: ConeProgram, eps: float) -> Point:
    return Posed(program, 0 * program.c, 1.0).solve("penalized", 1.0, eps)[0]


def _minimizers(solver: Rescaled, point: Point) -> ConeProgram:
    """All solutions of a solved program, as constraints in natural units."""
    return replace(Minimizers(solver.program, point).natural(solver.frame), constant=0.0)

"""Any convex loss as a cone program of its own, joined to that of g by the coefficients.

The loss's variables are b, the fitted values with their link to X, any that its expression needs,
and last the intercept. The joint program has no least-squares term, only an objective.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.errors import InputError, SolverError
from tlambda.forms.formulas import Terms, require_room
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.compiler import Compiled
from tlambda.solvers.conic.cones import Nonnegative, Zero
from tlambda.solvers.conic.cvxpy_route import within_budget
from tlambda.solvers.conic.engine import ConeEngine, compiled, with_exact_ties
from tlambda.solvers.conic.exact import solve_exactly
from tlambda.solvers.conic.kkt import KKT, LEAST_DAMPING, Sizes
from tlambda.solvers.conic.multipliers import Minimizers, extreme_multiplier
from tlambda.solvers.conic.newton import Face, finish
from tlambda.solvers.conic.posed import Posed
from tlambda.solvers.conic.program import ConeProgram, Equilibrated, Point
from tlambda.solvers.conic.scaling import Rescaled, Scaling
from tlambda.solvers.conic.subset import Subset
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import ESTIMATED_TOL, KKT_TOL, NEARLY_EXACT

SIDES = (1e-3, -1e-3, 3e-5, -3e-5)
"""Far enough from a kink to be solved; the nearer pair is for where kinks are crowded."""


class Answer(NamedTuple):
    solution: Solution
    bound: float
    """A lower bound on the objective, from the multipliers."""
    solver: Rescaled
    point: Point


class Joint:
    """The forms and the ends under any loss, each finished on its active face."""

    def __init__(self, model: Model) -> None:
        require_room(model.design.matrix)
        self.model, self.p = model, model.design.p
        self._scaling: Scaling | None = None
        self._last: Point | None = None
        self.held = np.zeros(0, np.intp)
        """The coefficients that `by_cvxpy` leaves out, at 0."""

    def penalized(self, lam: float) -> Answer:
        g, count = compiled(self.model)

        def pose(share: float) -> ConeProgram:
            return self._join(_times(g.program, lam * (1 + share)), self.loss_program)

        return self._answer(*self._across_kinks(pose), lam, g, count)

    def constrained(self, t: float, t_min: float) -> Answer:
        """The budget is the last row, and its multiplier is any of the valid λ."""
        g, count = self._linear_g
        joint = self._join(_times(g.program, 0), self.loss_program)
        row = sparse.csr_array(np.pad(g.program.c, (0, joint.c.size - g.program.c.size))[None])
        G, cones = sparse.vstack([joint.G, row], format="csr"), (*joint.cones, Nonnegative(1))

        def pose(share: float) -> ConeProgram:
            budget = t + share * (t - t_min) - g.program.constant
            return replace(joint, G=G, h=np.append(joint.h, budget), cones=cones)

        answer = self._answer(*self._across_kinks(pose), 0.0, g, count)
        lam = max(float(answer.solver.frame.to_natural(answer.point).z[-1]), 0.0)
        return answer._replace(solution=answer.solution._replace(lam=lam))

    def residual(self, bound: float) -> Answer:
        """Only as a start for `constrained`, so it need not be exact."""
        bounded = self._compiled_loss(bound)[1]
        joint = self._join(compiled(self.model)[0].program, bounded)
        return self._answer(*self._solve(joint), 0.0, tol=ESTIMATED_TOL)

    def multiplier(self, answer: Answer, sign: int, size: float) -> float:
        """The least (sign 1) or the greatest (−1) λ of a `constrained` answer, near `size`."""
        whole, point, g = answer.solver.program, answer.point, self._linear_g[0].program
        program = replace(whole, G=whole.G[:-1], h=whole.h[:-1], cones=whole.cones[:-1])
        of_g = np.pad(g.c, (0, whole.c.size - g.c.size)) * answer.solver.frame.units
        terms = program.abs_Gt @ np.abs(point.z[:-1])
        of_loss = whole.P @ point.x + whole.c
        return extreme_multiplier(program, point.x, of_loss, of_g, size, sign, terms)[0]

    def null_fit(self) -> Answer:
        """The least loss among the minimizers of g."""
        least, size = ConeEngine(self.model).least_penalty(), compiled(self.model)[0].program.c.size
        same = _minimizers(least.solver, least.point)
        own = np.r_[: self.p, same.c.size - size + self.p : same.c.size]  # not sparse X's centring
        same = replace(same, P=same.P[own][:, own], c=same.c[own], G=same.G[:, own])
        return self._answer(*self._solve(self._join(same, self.loss_program)), np.inf)

    def lam_max(self, null_fit: Answer) -> float:
        """1/τ, for the greatest τ with τ·∇L + ∇g + Gᵀz = 0. It must be known to be positive."""
        g, sizes = compiled(self.model)[0].program, Scaling.of_data(self.model)
        parts = (
            self._join(_times(g, 0), self.loss_program),
            self._join(g, _times(self.loss_program, 0)),
        )
        x, z, *_ = null_fit.solver.frame.to_natural(null_fit.point)
        frame = Equilibrated(parts[0], sizes.sizes(self.model.design), np.abs(x))
        of_loss, of_g = ((part.P @ x + part.c) * frame.units for part in parts)
        size = (np.abs(of_g).sum() or 1.0) / (np.abs(of_loss).sum() or 1.0)
        z = np.pad(np.abs(z[-self.loss_program.h.size :]), (g.h.size, 0))
        terms = size * (parts[0].abs_Gt @ z) * frame.units
        tau = extreme_multiplier(frame.program, x / frame.units, of_g, of_loss, size, -1, terms)[0]
        return 1 / tau if tau else np.inf

    def unpenalized(self) -> Answer:
        """First the least loss, then the least g among its minimizers."""
        domain, count = compiled(self.model, has_g=False)
        fit = self._answer(
            *self._solve(self._join(domain.program, self.loss_program)), 0.0, domain, count
        )
        same = self._join(compiled(self.model)[0].program, _minimizers(fit.solver, fit.point))
        best = self._answer(*self._solve(same), 0.0)
        return best._replace(
            solution=best.solution._replace(duals=fit.solution.duals), bound=fit.bound
        )

    def df(self, lam: float) -> float:
        """The trace of −∂(X·b)/∂offset, less the intercepts, on the face of the solution at λ.

        For a smooth loss it is the df of weighted least squares, and for quantile loss the number
        of rows that are interpolated (Li and Zhu, 2008).
        """
        if lam == 0:
            domain = compiled(self.model, has_g=False)[0].program
            solver, point = self._solve(self._join(domain, self.loss_program))
        else:
            solver, point = (self.penalized(lam) if lam < np.inf else self.null_fit())[2:]
        program, sample, count = solver.program, self.model.sample, self._shifts.shape[1]
        sizes, (rows, width) = Sizes.at(program, point), program.G.shape
        face = Face(program, program.slack(point.x), point.z, sizes, bias=KKT_TOL)
        system = KKT(program, 1.0, face.constraints, sizes, LEAST_DAMPING)
        of_fit, df = np.r_[: self.p, width - count - sample.K : width], -float(count)
        for link in range(rows - sample.K - sample.base.size, rows - sample.K):
            moved = face.binding @ np.eye(1, rows, link)[0]
            step = system.solve(np.pad(moved, (width, 0)), KKT_TOL)
            df += program.G[[link]].toarray()[0, of_fit] @ step[of_fit]
        return max(0.0, round(df, 6))

    def extreme_solution(self, answer: Answer, sign: int) -> Answer:
        """Of all the `penalized` solutions, that of least g (sign 1), or of least loss (−1)."""
        g, same = compiled(self.model)[0].program, _minimizers(answer.solver, answer.point)
        wanted = self._join(_times(g, sign > 0), _times(self.loss_program, sign < 0))
        solver, point = self._solve(replace(same, P=wanted.P, c=wanted.c))
        return self._answer(solver, point, answer.solution.lam, tol=ESTIMATED_TOL)

    @exclusive
    def by_cvxpy(
        self, form: Form, level: float, solver: str, encoding: str | None, eps: float
    ) -> Solution:
        """A cvxpy solver's own answer to the form, and its own multiplier."""

        def with_loss(g: Compiled, count: int) -> Solution:
            return self._raw(self._join(g.program, self.loss_program), solver, eps, g, count)[0]

        if form == "constrained":
            return within_budget(self.model, level, encoding, with_loss)
        g, count = compiled(self.model, has_g=form == "residual" or level > 0)
        if form == "penalized":
            joint = self._join(_times(g.program, level), self.loss_program)
            return self._raw(joint, solver, eps, g, count)[0]._replace(lam=level)
        written, bounded = self._compiled_loss(level)
        fit, z = self._raw(self._join(g.program, bounded), solver, eps, g, count)
        dual = written.duals(z[g.program.h.size :][: written.program.h.size])[0]
        return fit._replace(lam=1 / max(dual, 1e-300))

    def _raw(
        self, natural: ConeProgram, name: str, eps: float, g: Compiled, count: int
    ) -> tuple[Solution, Array]:
        solver, stats = Rescaled(self.model, natural, self._scaling), list[SolverStats]()

        def method() -> Point:
            subset = Subset(solver.program, self.held)
            posed = Posed(subset.program, np.zeros(subset.program.c.size), 1.0, name)
            if name == "osqp":
                backend.require_quadratic(posed.problem("penalized"), "this loss and penalty")
            point, latest = posed.solve("penalized", 1.0, eps)
            stats.append(latest.after(stats[-1] if stats else None))
            return subset.lift(point)

        point = solver.solve(method)
        self._scaling = solver.scaling
        solution = self._solution(solver, point, 0.0, g, count)
        return solution._replace(stats=stats[-1], solver=name), solver.frame.to_natural(point).z

    def _across_kinks(self, pose: Callable[[float], ConeProgram]) -> tuple[Rescaled, Point]:
        """`pose` moves the level by a share of itself.

        Just beside a kink, an interior point cannot tell which of two faces holds the solution.
        Each face reaches the kink from its own side, so a solution further out is a warm start.
        """
        solver, point = self._solve(pose(0.0), self._last)
        for share in SIDES:
            if point.error <= KKT_TOL:
                break
            other, near = self._solve(pose(share))
            start = solver.frame.from_natural(other.frame.to_natural(near))
            with np.errstate(all="ignore"):
                found = finish(solver.program, start, None, 4)
            point = min(point, found, key=lambda candidate: candidate.error)
        self._last = solver.frame.to_natural(point)
        return solver, point

    def _solve(self, natural: ConeProgram, warm: Point | None = None) -> tuple[Rescaled, Point]:
        solver = Rescaled(self.model, natural, self._scaling)
        if warm and (warm.x.size, warm.z.size) == (natural.c.size, natural.h.size):
            with np.errstate(all="ignore"):
                near = finish(solver.program, solver.frame.from_natural(warm), None, 2)
            solver.point = near if near.error <= KKT_TOL else None

        def method() -> Point:
            start = solver.point
            with suppress(NoAnswerError):  # with X among the constraints, Clarabel is the quickest
                if start is None or start.error > NEARLY_EXACT:
                    start = Posed(solver.program, 0 * solver.centre, 1.0).solve("penalized", 1.0)[0]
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
    ) -> Answer:
        program = solver.program
        if not point.error <= tol:
            raise SolverError(f"the optimality conditions were met only to {point.error:.0e}")
        bound = program.g(point.x) - point.z @ (program.h - program.G @ point.x)
        bound -= np.abs(program.stationarity(point)) @ Sizes.at(program, point).x
        solution = self._solution(solver, point, lam, g, count)
        solution = solution._replace(coef=with_exact_ties(solution.coef), exact_zeros=True)
        return Answer(solution, float(bound), solver, point)

    def _solution(
        self, solver: Rescaled, point: Point, lam: float, g: Compiled | None, count: int
    ) -> Solution:
        natural = solver.frame.to_natural(point)
        duals = tuple(g.duals(natural.z[: g.program.h.size])[:count]) if g and count else ()
        shift = self._shifts @ natural.x[natural.x.size - self._shifts.shape[1] :]
        coef = natural.x[: self.p]
        return Solution(
            coef, lam, None, False, duals, solver=ConeEngine.name, shift=shift.squeeze()
        )

    @cached_property
    @exclusive
    def _linear_g(self) -> tuple[Compiled, int]:
        """g with a linear objective, which a single row can bound."""
        if not compiled(self.model)[0].program.P.nnz:
            return compiled(self.model)
        terms, top = Terms.of(self.model), cp.Variable()
        constraints = [*terms.side, *terms.auxiliary, terms.g <= top]
        return Compiled(terms.b, top, constraints), len(terms.side)

    @cached_property
    def loss_program(self) -> ConeProgram:
        return self._compiled_loss()[1]

    @exclusive
    def _compiled_loss(self, level: float | None = None) -> tuple[Compiled, ConeProgram]:
        """min L, or else L <= level: in the fitted values alone, and then linked to b."""
        sample, p, K = self.model.sample, self.p, self.model.sample.K
        fitted = cp.Variable(n := sample.base.size)
        eta = sample.base + fitted.reshape(sample.base.shape, "C")
        loss = sample.loss.total(eta, sample.y, sample.weights)
        written = Compiled(fitted, *((loss, []) if level is None else (0, [loss <= level])))
        own, one = written.program, sparse.eye_array(K)

        # X·b + level = fitted, and level = shift − origin·b; so sparse X stays sparse.
        X, origin, ones = (
            sparse.kron(sparse.csr_array(part), one, "csr")
            for part in (sample.X, sample.origin[None], np.ones((n // K, 1)))
        )
        X = X @ sparse.diags_array(1.0 - self.model.penalty.excluded)
        G = sparse.block_array(
            [
                [None, own.G, None, None],
                [X, -sparse.eye_array(n, own.c.size), ones, None],
                [origin, None, one, sparse.csr_array(-self._shifts)],
            ],
            format="csr",
        )
        G.eliminate_zeros()
        added = K + self._shifts.shape[1]
        P = sparse.block_diag([sparse.csr_array((p, p)), own.P, sparse.csr_array((added, added))])
        h, cones = np.pad(own.h, (0, n + K)), (*own.cones, Zero(n + K))
        return written, ConeProgram(P.tocsr(), np.pad(own.c, (p, added)), own.constant, G, h, cones)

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


def _minimizers(solver: Rescaled, point: Point) -> ConeProgram:
    """All solutions of a solved program, as constraints in natural units."""
    return replace(Minimizers(solver.program, point).natural(solver.frame), constant=0.0)

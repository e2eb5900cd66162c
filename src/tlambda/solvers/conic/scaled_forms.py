"""A form rewritten in a zoom's units, compiled once and solved at any level."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.data.matrix import SparseMatrix
from tlambda.forms import formulas
from tlambda.forms.formulas import Budget, Terms
from tlambda.model import Model
from tlambda.results.solution import Solution, SolverStats
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.follower import Follower
from tlambda.solvers.conic.rescaling import Balancer
from tlambda.solvers.conic.scaling import Zoom
from tlambda.util.arrays import Array

LAZY_ROUNDS = 2000

TETHER = 1e-6
"""An interior-point solver runs off along any free ray, and the next zoom would follow it. A
constant column's coefficient is such a ray, so it is charged this much in the residual."""


class ScaledForms:
    """b = centre + T·u, with RSS, g and every constraint divided by their sizes.

    Each method builds its cvxpy problem on first use and keeps it, with the level as a Parameter.
    With `follow`, each form's solve starts from its last one.
    """

    def __init__(
        self,
        model: Model,
        zoom: Zoom,
        solver: str,
        eps: float = backend.TIGHTEST,
        whiten: bool = False,
        follow: bool = False,
    ) -> None:
        design = model.design
        formulas.require_room(design.matrix)
        self.model, self.zoom, self.solver, self.eps = model, zoom, solver, eps
        self.terms = terms = Terms.of(model, masked=True)
        sizes = zoom.sizes(design)
        self.basis = zoom.whitening(design) if whiten else sparse.diags_array(sizes, format="csc")
        self.u = cp.Variable(design.p)
        step = self.basis @ self.u
        b = step + zoom.centre if zoom.centre.any() else step
        self.balancer = Balancer(terms.b, b, zoom.centre, sizes)
        self.balancer.size_variables([*terms.auxiliary, *terms.side])

        g = self.balancer.visit(terms.g)
        self.g_size = g.variation or g.size
        self.g = g.expression / self.g_size
        self.auxiliary = self._balanced(terms.auxiliary)[0]
        self.side, self.side_sizes = self._balanced(terms.side)
        self.rss_size = zoom.rss_size(design)
        self._level = cp.Parameter(nonneg=True)
        self._problems: dict[str, Any] = {}
        self._followers = defaultdict[str, Follower](Follower) if follow else None

    def penalized(self, lam: float) -> Solution:
        if "penalized" not in self._problems:
            self._problems["penalized"] = self._penalized(*self._rss())
        self._level.value = lam * self.g_size / self.rss_size
        stats = self._solve(self._problems["penalized"], "penalized")
        return self._answer(stats, lam, self.rss_size)

    def minorant(self, coef: Array, pull: Array, lam: float) -> Array:
        """argmin ‖A(b − coef)‖² − pull·b + λ·g(b)."""
        design, root = self.model.design, np.sqrt(self.rss_size)
        key = "minorant" if lam else "minorant at 0"
        if key not in self._problems:
            aim, slope = cp.Parameter(design.target.size), cp.Parameter(design.p)
            fitted, links = self._fitted(root)
            rss = cp.sum_squares(fitted - aim) - slope @ self.u
            self._problems[key] = (
                (self._penalized if lam else self._unpenalized)(rss, links),
                aim,
                slope,
            )
        problem, aim, slope = self._problems[key]
        aim.value = design.matrix.dot(coef - self.zoom.centre) / root
        slope.value = pull @ self.basis / self.rss_size
        self._level.value = lam * self.g_size / self.rss_size
        self._solve(problem, key)
        return self._coef()

    def constrained(self, t: float, encoding: str | None) -> Solution:
        problem, budget, constraints, sizes = self._constrained(t, encoding)
        stats = None
        for _ in range(LAZY_ROUNDS):
            stats = self._solve(problem, None if budget.tighten else "constrained").after(stats)
            tighter = budget.tighten and budget.tighten(self._coef())
            if not tighter:
                lam = budget.multiplier(_duals(constraints, sizes, self.rss_size))
                return self._answer(stats, lam, self.rss_size)
            problem, budget, constraints, sizes = self._with_budget(Budget.written(tighter))
        raise NoAnswerError(f"a violated budget after {LAZY_ROUNDS} rounds")

    def residual(self, rss: float) -> Solution:
        problem, bound, radius = self._residual(rss)
        stats = self._solve(problem, "residual")
        # The bound is on the norm, and RSS is its square.
        lam = 2 * radius**2 / (max(float(np.sum(bound.dual_value)), 1e-300) * self.g_size)
        return self._answer(stats, lam, lam * self.g_size)

    def least_rss(self) -> Solution:
        """Least squares within the side constraints and g's domain."""
        return self._answer(self._solve(self._unpenalized(*self._rss())), 0.0, self.rss_size)

    def least_penalty(self, fitting_like: Array | None = None) -> Solution:
        """The least g, optionally among coefficients with the same fitted values as these."""
        same = [] if fitting_like is None else self._same_fit(fitting_like - self.zoom.centre)
        problem = cp.Problem(cp.Minimize(self.g + 0 * cp.sum(self.u)), self._always(same))
        return self._answer(self._solve(problem), 0.0, 0.0)

    def require_support(self, form: str, level: float, encoding: str | None) -> None:
        """Refuse a solver or an encoding that cannot take this form."""
        if form == "penalized":
            self._level.value = 1.0
            problem = self._problems[form] = self._penalized(*self._rss())
        elif form == "constrained":
            problem = self._constrained(level, encoding)[0]
        else:
            problem = self._residual(level)[0]
        what = f"the {form} form of {self.model.penalty}"
        backend.require_support(problem, self.solver, what)

    def _penalized(self, rss: Any, links: list[Any]) -> Any:
        return formulas.penalized(rss, self.g, self._level, self._always(links))

    def _unpenalized(self, rss: Any, links: list[Any]) -> Any:
        domain = self._balanced(self.terms.g.domain)[0]
        return formulas.constrained(rss, domain, self._always(links))

    def _constrained(self, t: float, encoding: str | None) -> tuple[Any, Budget, list[Any], Any]:
        if encoding is not None:
            return self._with_budget(Budget.of(self.model, self.terms, t, encoding))
        if "constrained" not in self._problems:
            rss, links = self._rss()
            limit = cp.Parameter()
            budget = Budget([self.g <= limit], lambda duals: duals[0])
            problem = formulas.constrained(rss, budget.constraints, self._always(links))
            self._problems["constrained"] = problem, budget, limit
        problem, budget, limit = self._problems["constrained"]
        limit.value = t / self.g_size
        return problem, budget, budget.constraints, [self.g_size]

    def _with_budget(self, budget: Budget) -> tuple[Any, Budget, list[Any], Any]:
        self.balancer.size_variables(budget.constraints)
        constraints, sizes = self._balanced(budget.constraints)
        rss, links = self._rss()
        problem = formulas.constrained(rss, constraints, [*self.side, *links])
        return problem, budget, constraints, sizes

    def _residual(self, rss: float) -> tuple[Any, Any, float]:
        design = self.model.design
        radius = float(np.sqrt(rss - design.offset))
        fitted, links = self._fitted(radius)
        bound = cp.norm2(fitted - design.residuals(self.zoom.centre) / radius) <= 1
        return formulas.residual(self.g, bound, self._always(links)), bound, radius

    def _rss(self) -> tuple[Any, list[Any]]:
        """RSS less a constant. What the zoom cannot reach enters as a slope, not as a square."""
        residual, root = self.model.design.residuals(self.zoom.centre), np.sqrt(self.rss_size)
        share = self.zoom.reach**2 / self.rss_size
        fitted, links = self._fitted(root)
        misfit = fitted - share * residual / root
        if (dead := np.flatnonzero(self.model.design.matrix.norms == 0)).size:
            misfit = cp.hstack([misfit, TETHER * self.u[dead]])
        pull = self.model.design.matrix.tdot(2 * (1 - share) * residual)
        return cp.sum_squares(misfit) - (pull @ self.basis / self.rss_size) @ self.u, links

    def _fitted(self, unit: float) -> tuple[Any, list[Any]]:
        """A(b − centre)/unit."""
        matrix, basis = self.model.design.matrix, self.basis / unit
        if isinstance(matrix, SparseMatrix) and sparse.issparse(basis):
            scaled = replace(matrix, entries=matrix.entries @ basis, right=matrix.right @ basis)
            return formulas.product(scaled, self.u)
        return (matrix.rows() @ basis) @ self.u, []

    def _same_fit(self, step: Array) -> list[Any]:
        design, space = self.model.design, self.model.design.row_space
        if space is None:
            fitted, links = self._fitted(self.zoom.reach)
            return [fitted == design.matrix.dot(step) / self.zoom.reach, *links]
        rows = space.right * space.units / self.zoom.spread
        return [(rows @ self.basis) @ self.u == rows @ step] if space.rank else []

    def _balanced(self, constraints: list[Any]) -> tuple[list[Any], list[Any]]:
        pairs = [self.balancer.constraint(constraint) for constraint in constraints]
        return [constraint for constraint, _ in pairs], [size for _, size in pairs]

    def _always(self, extra: list[Any]) -> list[Any]:
        return [*self.auxiliary, *self.side, *extra]

    def _solve(self, problem: Any, series: str | None = None) -> SolverStats:
        follower = self._followers[series] if series and self._followers is not None else None
        return backend.solve(problem, self.solver, self.eps, follower)

    def _coef(self) -> Array:
        coef: Array = self.zoom.centre + self.basis @ self.u.value
        return coef

    def _answer(self, stats: SolverStats, lam: float, objective_size: float) -> Solution:
        duals = tuple(_duals(self.side, self.side_sizes, objective_size))
        return Solution(self._coef(), lam, exact_zeros=False, duals=duals, stats=stats)


def _duals(constraints: list[Any], sizes: list[Any], objective_size: float) -> list[Any]:
    """Multipliers as the unscaled problem has them: a float for a scalar constraint."""

    def unscaled(dual: Any, size: Any, shape: tuple[int, ...] | None) -> Any:
        if isinstance(dual, list):  # a cone has a dual for each of its parts
            return [unscaled(part, size, None) for part in dual]
        value = np.asarray(dual) * objective_size / size
        return value.item() if shape == () and value.size == 1 else value

    return [unscaled(c.dual_value, s, c.shape) for c, s in zip(constraints, sizes, strict=True)]

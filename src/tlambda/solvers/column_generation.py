"""The cone program of wide data, solved on the few columns that a sparse answer needs.

Problem: that of `ConeSolver`, for a g that depends on |b| alone and has a prox with exact zeros.
Method: column generation (Gilmore and Gomory, 1961). The multipliers of an answer on some columns
give ∇L in all of them, and the columns that break the optimality conditions most are added.
Rough answers choose the columns, so that one exact solve is usually enough.
Stopping rule: the prox of λ·g at b − ∇L is 0 in every column left out. It is then b itself, so b
and its multipliers solve the whole problem.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from tlambda.conic.compiler import compiled
from tlambda.conic.posed import Posed
from tlambda.conic.programs import Programs
from tlambda.duality.ends import Ends
from tlambda.duality.solver import Request
from tlambda.errors import SolverError
from tlambda.forms.formulas import MODEL_LIMIT
from tlambda.model import Model
from tlambda.results.solution import Form, Solution
from tlambda.solvers.cone import ConeSolver
from tlambda.util.arrays import Array, Mask, reciprocal
from tlambda.util.tolerances import RIGOROUS_TOL

FIRST = 60
"""The columns to begin with, and the fewest that one round may add."""

DENSE = 1000
"""Tall data with up to this many columns is solved whole, by its normal equations."""

NEAR = 0.8
"""A column that would enter at this share of λ is worth having."""

FEW = 0.05
"""A rough answer ends the search if the columns that it lacks are this share of those it has."""

ROUGH = 1e-4
"""The accuracy of an answer that serves only to choose columns."""


class ColumnGeneration(ConeSolver):
    """Each solve starts from the columns of the last."""

    def __init__(self, ends: Ends, request: Request) -> None:
        super().__init__(ends, request)
        assert self.model.structure is not None
        self._structure, self._whole = self.model.structure, ConeSolver(ends, request)
        self.programs = Programs.of(self.model, self._structure.unpenalized, for_cvxpy=True)
        self._add(self.model.design.correlations)

    @classmethod
    def accepts(cls, model: Model) -> bool:
        g, p = model.structure, model.design.p
        is_narrow = p <= max(2 * FIRST, min(model.design.n, DENSE))
        if is_narrow or not (g and g.is_absolute and g.offers("prox")):
            return False
        return g.offers("dual_norm") or g.lam_max(np.where(g.unpenalized, 0.0, 1.0)) < np.inf

    def start_from(self, solution: Solution) -> None:
        if solution.exact_zeros and solution.coef[~self.programs.columns].any():
            self._use(self.programs.columns | (solution.coef != 0))
        super().start_from(solution)

    def penalized(self, lam: float) -> Solution:
        self._choose_columns("penalized", lam)
        return self._grown(partial(super().penalized, lam))

    def _within_budget(self, t: float) -> Solution:
        self._choose_columns("constrained", t)
        return self._grown(partial(super()._within_budget, t))

    def _within_bound(self, bound: float) -> Solution:
        self._choose_columns("residual", bound)
        return self._grown(partial(super()._within_bound, bound))

    def with_lam_max(self, null_fit: Solution) -> Solution:
        return self._grown(partial(super().with_lam_max, null_fit))

    def highest_multiplier(self, fit: Solution, t: float) -> float:
        if fit.lam == 0:
            return self._whole.highest_multiplier(fit, t)
        self.start_from(fit)
        return self._grown(partial(self._with_highest_lam, fit, t)).lam

    def unpenalized(self, fit: Solution | None = None) -> Solution:
        return self._whole.unpenalized()

    def _choose_columns(self, form: Form, level: float) -> None:
        """Keep the columns that are in use, or near it, in a rough answer at this level."""

        def roughly() -> Solution:
            main = self._main
            posed = Posed(main.program, main.centre, main.scaling.fit_length, is_once=True)
            constant = self.model.design.offset * (form == "residual" and main.natural.has_squares)
            return self.programs.solution(main, posed.solve(form, level - constant, ROUGH)[0])

        while not self.programs.columns.all():
            with suppress(SolverError):
                if (near := self._step(self._grown(roughly, FEW), NEAR) != 0).any():
                    self._use(near | self._structure.unpenalized)
                return
            entries = self.model.design.matrix.stored * self.programs.columns.mean()
            if form != "residual" or 2 * entries > MODEL_LIMIT:
                return
            self._add(self.model.design.correlations)  # these were too few to meet the bound

    def _grown(self, solve: Callable[[], Solution], missing: float = 0.0) -> Solution:
        """The answer once the columns that would still enter are at most this share of them."""
        while not (columns := self.programs.columns).all():
            if not (fit := solve()).lam and not self._is_own(fit):
                return fit  # the fit at t_max, which has had every column
            # The margin leaves every other solution, too, within these columns.
            entering = self._step(fit, 1 - RIGOROUS_TOL)[~columns]
            if np.count_nonzero(entering) <= missing * self.programs.p:
                return fit
            step = self._step(fit, NEAR)
            self._add(step, step != 0)
        return solve()

    def _step(self, fit: Solution, share: float) -> Array:
        """The proximal gradient step at this share of the answer's λ."""
        if fit.lam == np.inf:
            return fit.coef
        gradient = self.programs.gradient(fit.start.w)
        return self.model.penalty.prox(fit.coef - gradient, share * fit.lam)

    def _add(self, v: Array, candidates: Mask | bool = True) -> None:
        """At most double the columns, by the groups in which v is largest."""
        columns, groups = self.programs.columns.copy(), self._structure.groups
        squares = (v * reciprocal(self.model.design.matrix.norms)) ** 2
        scores = (groups.sums(squares) / np.bincount(groups.labels))[groups.labels]
        new = np.flatnonzero(candidates & ~columns)
        columns[new[np.argsort(-scores[new], kind="stable")[: max(self.programs.p, FIRST)]]] = True
        self._use(columns)

    def _use(self, columns: Mask) -> None:
        """Go on with other columns, from the last answer."""
        if np.array_equal(columns, self.programs.columns):
            return
        before, old = self.programs, vars(self).pop("_main", None)
        self.programs = Programs.of(self.model, columns, for_cvxpy=True)
        if old:
            start = old.point and old.frame.to_natural(old.point)
            start = start and self.programs.start_from(start, before, compiled(self.model))
            self._main.rescale(old.scaling, start)

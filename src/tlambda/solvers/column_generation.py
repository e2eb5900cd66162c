"""The joint cone program of wide data, solved on the few columns that a sparse answer needs.

Problem: that of `Joint`, for a g that depends on |b| alone and has a prox with exact zeros.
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

from tlambda.errors import InputError, SolverError
from tlambda.forms.formulas import require_room
from tlambda.model import Model
from tlambda.solvers.joint import Answer, Joint
from tlambda.util.arrays import Array, Mask, reciprocal
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import RIGOROUS_TOL

FIRST = 60
"""The columns to begin with, and the fewest that one round may add."""

NEAR = 0.85
"""A column that would enter at this share of λ is worth having."""

FEW = 0.05
"""A rough answer ends the search if the columns that it lacks are this share of those it has."""


class ColumnGeneration:
    """Each solve starts from the columns of the last. Where g suits no search, it has them all."""

    def __init__(self, model: Model) -> None:
        self.model, self.joint = model, Joint(model)
        self._g = model.structure if _has_sparse_answers(model) else None
        if self._g:
            self.joint.columns = self._g.unpenalized
            self._add_correlated()

    def penalized(self, lam: float) -> Answer:
        if lam == np.inf:
            return self._null_fit
        if lam == 0:
            return Joint(self.model).least_loss()
        return self._solve(partial(self.joint.penalized, lam))

    def constrained(self, t: float, t_min: float, sign: int = 1, size: float = 0.0) -> Answer:
        """With the least (sign 1) or the greatest (−1) λ, which may be expected near `size`."""
        solve = partial(self.joint.constrained, t, t_min)
        answer = self._solve(solve)
        if not (size := size or answer.solution.lam):
            return answer

        def extreme() -> Answer:
            return self.joint.multiplier(self._renewed(answer, solve), sign, size)

        lam = self._grown(extreme).solution.lam
        return answer._replace(solution=answer.solution._replace(lam=lam))

    def residual(self, bound: float) -> Answer:
        return self._grown(partial(self.joint.residual, bound))

    def lam_max(self) -> float:
        null_fit = partial(self._renewed, self._null_fit, self.joint.null_fit)
        return self._grown(lambda: self.joint.at_lam_max(null_fit())).solution.lam

    @cached_property
    def _null_fit(self) -> Answer:
        return self.joint.null_fit()

    def _renewed(self, answer: Answer, solve: Callable[[], Answer]) -> Answer:
        return answer if answer.solver.columns is self.joint.columns else solve()

    def _solve(self, solve: Callable[[bool], Answer]) -> Answer:
        """`solve` is told whether to be rough."""
        if self._g:
            with suppress(SolverError):
                if (near := self._step(self._grown(partial(solve, True), FEW), NEAR) != 0).any():
                    self.joint.columns = near | self._g.unpenalized
        return self._grown(partial(solve, False))

    def _grown(self, solve: Callable[[], Answer], missing: float = 0.0) -> Answer:
        """Add columns until those that would still enter are at most this share of them."""
        while not (columns := self.joint.columns).all():
            try:
                answer = solve()
            except SolverError as error:  # as where these columns cannot meet a bound on the loss
                self._add_correlated()
                try:
                    require_room(self.model.design.matrix, self.joint.columns)
                except InputError:
                    raise error from None
                continue
            # The margin leaves every other solution, too, within these columns.
            entering = self._step(answer, 1 - RIGOROUS_TOL)[~columns]
            if np.count_nonzero(entering) <= missing * self.joint.p:
                return answer
            step = self._step(answer, NEAR)
            self._add(step, step != 0)
        return solve()

    def _step(self, answer: Answer, share: float) -> Array:
        """The proximal gradient step at this share of the answer's λ."""
        fit = answer.solution
        if fit.lam == np.inf:
            return fit.coef
        return self.model.penalty.prox(fit.coef - answer.gradient, share * fit.lam)

    def _add_correlated(self) -> None:
        self._add(self.model.design.correlations, ~self.joint.columns)

    def _add(self, v: Array, candidates: Mask) -> None:
        """At most double the columns, by the groups in which v is largest."""
        assert self._g is not None
        columns, groups = self.joint.columns.copy(), self._g.groups
        squares = (v * reciprocal(self.model.design.matrix.norms)) ** 2
        scores = (groups.sums(squares) / np.bincount(groups.labels))[groups.labels]
        new = np.flatnonzero(candidates & ~columns)
        columns[new[np.argsort(-scores[new], kind="stable")[: max(self.joint.p, FIRST)]]] = True
        self.joint.columns = columns


def _has_sparse_answers(model: Model) -> bool:
    g, p = model.structure, model.design.p
    if p <= 2 * FIRST or not (g and g.is_absolute and g.offers("prox")):
        return False
    return g.offers("dual_norm") or g.lam_max(np.where(g.unpenalized, 0.0, 1.0)) < np.inf

"""min ‖z − A·b‖² + λ·g(b), where g is a sum of absolute values, squares and group norms.

Block coordinate descent, and where that is slow, Newton steps: on the support, or on the dual where
the support outnumbers the rows. It stops on the KKT residual.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tlambda.data.matrix import DenseMatrix, Matrix, SparseMatrix
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.solvers.blockwise.anderson import Anderson
from tlambda.solvers.blockwise.descent import RoughDescent, entry_margins
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.quadratic import sweeps
from tlambda.solvers.quadratic.blocks.axes import LARGEST_BLOCK, Axes, rotated
from tlambda.solvers.quadratic.blocks.dual_newton import dual_newton, is_curved
from tlambda.solvers.quadratic.columns import columns_of, unrolled
from tlambda.solvers.quadratic.descent import CoordinateDescent
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES, Descent
from tlambda.solvers.quadratic.working_set import BATCH, FEW, WorkingSetEngine
from tlambda.util.arrays import Array, Indices
from tlambda.util.products import SMALL
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL

CHEAP = 4e5
"""Up to this cost of one sweep, a whole path returns soon enough for Ctrl-C to be heard."""

DESCENTS = 24
"""A λ that takes more descents than this on sparse columns is left to Newton's method."""


class BlockSubproblem(CoordinateDescent):
    def __init__(self, model: Model, columns: Indices, axes: Axes) -> None:
        super().__init__(model, columns)
        assert model.structure is not None
        self.grouping = self.blocks = Grouping.on(model.structure, columns)
        self._known_axes = axes

    @cached_property
    def _metric_and_axes(self) -> tuple[Array, Any]:
        g, multiples, axes = self.grouping, np.ones(self.columns.size), None
        if g.has_groups:
            multiples, axes = self._known_axes.of(self.matrix, g, self.columns)
        if (is_large := g.sizes > LARGEST_BLOCK).any():
            multiples[is_large[g.labels]] = self.lipschitz(self.norms) / 2
        return 2 * multiples * self.norms**2, axes

    @property
    def metric(self) -> Array:
        return self._metric_and_axes[0]

    @cached_property
    def swept(self) -> tuple[Matrix, Array | None]:
        axes = self._metric_and_axes[1]
        return super().swept if axes is None else rotated(*super().swept, axes)

    def value(self, coef: Array) -> float:
        return float(self.grouping.value(coef))

    def error(self, coefs: Array, gradients: Array, lams: Any, precision: float) -> Any:
        """Each row's largest KKT residual, as a multiple of what is tolerated."""
        allowed = self.tolerance(gradients, precision) + self.rounding(coefs)
        return (np.abs(self.grouping.kkt_residual(coefs, gradients, lams)) / allowed).max(axis=-1)

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        iterates = super().descend(self._rotated(coef), lam, precision)
        return ((self._rotated(x, back=True), error) for x, error in iterates)

    def follow(self, starts: Array, lams: Sequence[float], precision: float) -> Array:
        A, levels = self.matrix, np.array(lams[: len(starts)], dtype=float)[:, None]
        is_large = self.design.matrix.stored > SMALL
        if isinstance(A, SparseMatrix) and is_large and not self.grouping.has_groups:
            return self._follow_sparse(A, starts, levels, precision)
        if len(lams) > 2 and self._suits_one_factor(starts):
            return self._follow_dual(starts, levels, precision)
        if len(lams) <= 2 or self.sweep_cost > CHEAP:
            return starts[:0]
        coefs = np.zeros((len(lams), self.columns.size))
        coefs[:2] = self._rotated(starts[:2])
        done, _ = self.sweep(np.array(lams, dtype=float), coefs, precision, (0, sweeps.QUICK))
        return self._rotated(coefs[:done], back=True)

    def _follow_sparse(
        self, A: SparseMatrix, starts: Array, lams: Array, precision: float
    ) -> Array:
        """The leading solutions that come from sweeping the columns once for all the λ."""
        (H, n), g, coefs, rows = columns_of(A), self.grouping, starts.copy(), np.arange(len(starts))
        step = RoughDescent(g, H, n + 1, least=self.norms[:, None] ** 2)
        anderson = Anderson(rows.size, self.norms, g.l1 > 0)
        for _ in range(DESCENTS):
            gradients, rounding = self.gradient(coefs, by_residual=True), self.rounding(coefs)
            residuals = g.kkt_residual(coefs, gradients, lams)
            is_solved = np.abs(residuals) <= self.tolerance(gradients, precision) + rounding
            if not (rows := np.flatnonzero(~is_solved.all(axis=1))).size:
                return coefs
            margins = entry_margins(coefs, gradients, residuals, self.norms, rounding)
            target = step(coefs[rows], gradients[rows], margins[rows], lams[rows], rows)
            coefs[rows] = anderson(rows, coefs[rows], target)
        return coefs[: rows[0]]

    def _suits_one_factor(self, starts: Array) -> bool:
        """Whether one dual factor would serve all of these guesses.

        A coefficient that enters alone changes the factor, unless it is one of very many.
        """
        g, is_deep = self.grouping, int(np.count_nonzero(starts[0])) > 2 * self.target.size
        return self._is_wide(starts[-1]) and (not g.l1.any() if g.radii.any() else is_deep)

    def _follow_dual(
        self, starts: Array, lams: Array, precision: float, ts: Array | None = None
    ) -> Array:
        """The leading solutions that `dual_newton` finds, refactoring for any that do not converge.

        For budgets `ts`, `lams` is overwritten.
        """
        coefs, rest = starts.copy(), np.arange(len(starts))
        for _ in range(3):
            levels, budgets = lams[rest], None if ts is None else ts[rest]
            found = self._by_dual(coefs[rest], levels, precision, budgets)
            gradients = self.gradient(found, by_residual=True)
            is_solved = self.error(found, gradients, levels, precision) <= 1
            if budgets is not None:
                is_solved &= np.abs(self.grouping.value(found) / budgets - 1) <= KKT_TOL
            coefs[rest], lams[rest] = found, np.where(levels > 0, levels, lams[rest])
            if not (rest := rest[~is_solved]).size:
                return coefs
            if ts is not None and rest.size < 3:  # too few to trace a curve
                break
        return coefs[: rest[0]]

    def _by_dual(self, coefs: Array, lams: Array, precision: float, ts: Any = None) -> Array:
        """The result of `dual_newton`, or the guesses `coefs` if it fails."""
        g = self.grouping
        sizes = lams * g.gradient(coefs)  # at the minimum, those of the loss's gradient
        allowed = self.tolerance(sizes, precision) + self.rounding(coefs)
        tolerances = (allowed / self.norms).min(axis=1) / 2
        with suppress(SolverError):
            return dual_newton(self.matrix, self.target, g, coefs, lams, tolerances, ts)
        return coefs

    def meet_budgets(self, starts: Array, lams: Array, ts: Array, precision: float) -> Array:
        if (
            4 < ts.size <= BATCH + 2
            and self.grouping.radii.any()
            and self._suits_one_factor(starts)
        ):
            # So deep in the path, b and λ are nearly linear in t.
            shares = ((ts[2:] - ts[1]) / (ts[1] - ts[0]))[:, None]
            levels = np.maximum(lams[1] + shares * (lams[1] - lams[0]), lams[2:, None] / 2)
            guesses = starts[1] + shares * (starts[1] - starts[0])
            if len(coefs := self._follow_dual(guesses, levels, precision, ts[2:])):
                lams[2:] = levels.ravel()
                return coefs
        coefs = np.zeros((ts.size if self.sweep_cost <= CHEAP else 3, self.columns.size))
        coefs[:2] = self._rotated(starts)
        done = sweeps.meet_budgets(self.work, self.blocks, lams, ts[: len(coefs)], coefs, precision)
        return self._rotated(coefs[2 : 2 + done], back=True)

    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        if self._is_wide(coef):
            coef, has_helped = self._dual_step(coef, lam, precision)
            if has_helped or self.face_cost(int(np.count_nonzero(coef))) == np.inf:
                return coef
        support = np.flatnonzero(coef)
        hessian = self.hessian_of(support)
        hessian += lam * self.grouping.take(support).hessian(coef[support])
        return self.step_on_face(coef, lam, self.grouping.face(coef), hessian)

    def _dual_step(self, coef: Array, lam: float, precision: float) -> tuple[Array, bool]:
        """The point after a step on the dual, and whether it cut the KKT residual tenfold."""
        gradient = self.gradient(coef)
        (found,) = self._by_dual(coef[None], np.array([[lam]]), precision)
        new = self.backtracked(coef, gradient, found - coef, lam)
        wanted = max(self.error(coef, gradient, lam, precision) / 10, 1)
        return new, self.error(new, self.gradient(new), lam, precision) <= wanted

    def newton_cost(self, coef: Array) -> float:
        m = int(np.count_nonzero(coef))
        return self.rows_cost(m) if self._is_wide(coef) else self.face_cost(m)

    def _is_wide(self, coef: Array) -> bool:
        """Whether the support outnumbers the rows, and g curves on all of it.

        With several responses, the groups must be the rows of B.
        """
        (base, K, columns), g, m = unrolled(self.matrix), self.grouping, np.count_nonzero(coef)
        n, p = base.shape
        fits = isinstance(base, DenseMatrix) and FEW < m > n * K and n**2 <= DENSE_ENTRIES
        is_by_rows = K == 1 or (columns.size == K * p and (g.labels == columns // K).all())
        return bool(fits and is_curved(g) and is_by_rows)

    def _rotated(self, coefs: Array, back: bool = False) -> Array:
        """The coefficients along the groups' own axes, or `back` from those axes."""
        axes = self._metric_and_axes[1]
        return coefs if axes is None else ((self._back if back else axes) @ coefs.T).T

    @cached_property
    def _back(self) -> Any:
        return self._metric_and_axes[1].T


class BlockDescent(WorkingSetEngine[BlockSubproblem]):
    name = "blocks"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._groups = groups = self.structure.groups
        self._order = np.argsort(groups.labels, kind="stable")
        self._axes = Axes(groups.labels, may_rotate=self.design.is_dense)

    def restrict(self, chosen: Indices) -> BlockSubproblem:
        labels, is_chosen = self._groups.labels, np.zeros(self._groups.weights.size, dtype=bool)
        is_chosen[labels[chosen]] = True
        return BlockSubproblem(self.model, self._order[is_chosen[labels[self._order]]], self._axes)

    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        """The KKT violation of each coefficient's group at 0, so that groups enter whole."""
        groups, excess = self._groups, np.abs(gradient) - lam * self.structure.l1
        excess.clip(min=0.0, out=excess)
        if not groups.weights.any():
            return excess
        return (groups.norms(excess) - lam * groups.weights).clip(min=0.0)[groups.labels]  # type: ignore[no-any-return]

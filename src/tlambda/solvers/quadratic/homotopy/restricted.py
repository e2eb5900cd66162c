"""The lasso restricted to some columns, held as a tableau."""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from tlambda.data.design import Design
from tlambda.data.triangular import compressed_rows
from tlambda.errors import SolverError
from tlambda.solvers.quadratic.homotopy import active_set
from tlambda.solvers.quadratic.homotopy.active_set import SMALL_PIVOT
from tlambda.solvers.quadratic.homotopy.tableau import Q, Tableau, U
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import soonest

GRAM_CONDITION = 2e3
"""Past this condition number, its square would cost the coefficients their ninth digit."""

MOST_COLUMNS = 20_000
"""The largest working set. Its Gram matrix takes 3 GB."""

WORK_PER_CALL = 500_000_000
"""Compiled code returns after about this many operations, so that Ctrl-C is heard."""

NO_BUDGETS = np.zeros(0)

solve_triangular = partial(linalg.solve_triangular, check_finite=False)


class IllConditionedError(Exception):
    """The Gram matrix cannot resolve the active columns."""


class Restricted:
    """The lasso on sorted `columns`. They include the support of `coef`, which is independent."""

    def __init__(
        self,
        design: Design,
        limits: Array,
        cone: Array,
        columns: Indices,
        coef: Array,
        by_gram: bool,
    ) -> None:
        if columns.size > MOST_COLUMNS and by_gram:
            raise SolverError(
                f"the exact lasso would need {columns.size} columns at once, past its limit of "
                f"{MOST_COLUMNS}; use a larger lam or a smaller t"
            )
        self.design, self.columns = design, columns
        self.is_complete = columns.size == design.p
        self.matrix = design.matrix if self.is_complete else design.matrix.take(columns)
        coef, limits, norms = coef[columns], limits[columns], self.matrix.norms
        self.size = k = int(np.count_nonzero(coef))
        order, signs = np.argsort(coef == 0, kind="stable"), np.sign(coef)
        gram = np.ascontiguousarray(self.matrix.gram()) if by_gram else np.zeros((0, 0))
        correlations = design.correlations[columns]
        rows = self._eliminated(gram, correlations, order) if by_gram else self._reflected(order)
        base, slope = correlations.copy(), np.zeros(columns.size)
        scratch = np.zeros(columns.size + 2), np.zeros(columns.size + 2), np.zeros(3)
        distances = np.append(norms, 0.0)
        fixed = limits, cone.take(columns, axis=1), norms.copy()
        self.tableau = Tableau(
            rows, gram, order, *fixed, signs, coef, base, slope, distances, *scratch
        )
        if k:
            base[order] -= rows[:k, Q] @ rows[:k, :Q]
            rows[:k, U] = solve_triangular(rows[:k, :k], (limits * signs)[order[:k]], trans="T")
            slope[order] = rows[:k, U] @ rows[:k, :Q]
        if not by_gram:
            base[order] = rows[k:, Q] @ rows[k:, :Q]
            distances[np.append(order, -1)] = np.linalg.norm(rows[k:, :U], axis=0)

    def _eliminated(self, gram: Array, correlations: Array, order: Indices) -> Array:
        """The tableau's rows, from the Cholesky factor of the active columns' Gram matrix."""
        k, m = self.size, order.size
        rows = np.zeros((max(k, min(m, self.matrix.shape[0])), m + 2))
        if k:
            active, products = order[:k], gram[order[:k]]
            # LAPACK's lower factor of the transpose is R, with no reordering in memory.
            lower, failed = lapack.dpotrf(products.take(active, 1).T, lower=True, overwrite_a=True)
            if failed or (lower.diagonal() <= SMALL_PIVOT * self.matrix.norms[active]).any():
                raise IllConditionedError
            rest = np.column_stack([products.take(order[k:], 1), correlations[active]])
            rows[:k, :k], rows[:k, k:U] = lower.T, solve_triangular(lower, rest, lower=True)
        return rows

    def _reflected(self, order: Indices) -> Array:
        """The tableau's rows, from a QR factorization of all the columns."""
        rows = compressed_rows(self.matrix.take(order), self.design.target)
        return np.ascontiguousarray(np.column_stack([rows, np.zeros(len(rows))]))

    def solve(self, lams: Array, budgets: Array = NO_BUDGETS, may_enter: bool = True) -> Array:
        """The coefficients of these columns at each λ, a row each. `budgets` overwrite `lams`."""
        tableau, design = self.tableau, self.design
        coefs = np.zeros((lams.size, self.columns.size))
        target_norm = float(np.linalg.norm(design.target))
        steps = max(WORK_PER_CALL // tableau.rows.size, 8) if may_enter else 0
        m, done, taken = self.columns.size, 0, 0
        solve = soonest(active_set.solve, (lams.size + m) * (m + 20) ** 2)
        while done < lams.size:
            rest = lams[done:], budgets[done:], coefs[done:]
            self.size, solved = solve(
                tableau, self.size, *rest, target_norm, design.tolerance, steps
            )
            if self.size == active_set.NEEDS_REFLECTIONS:
                raise IllConditionedError
            done, taken = done + solved, 0 if solved else taken + steps
            if taken > 1000 * m:
                raise SolverError(f"the active set did not settle at lam={lams[done]:.10g}")
        if tableau.gram.size and self._condition() > GRAM_CONDITION:
            raise IllConditionedError
        return coefs

    def _condition(self) -> float:
        """An estimate of the condition number of the active columns, scaled to length 1."""
        k, tableau = self.size, self.tableau
        if k < 2:
            return 1.0
        factor = tableau.rows[:k, :k] / tableau.norms[tableau.order[:k]]
        # The 1-norm overstates it by about √k.
        reciprocal = lapack.dtrcon(factor.T, norm="I", uplo="L")[0] * np.sqrt(k)
        return float(1 / reciprocal) if reciprocal else np.inf

    def direction(self) -> Array:
        """−db/dλ."""
        k, tableau = self.size, self.tableau
        direction = np.zeros(self.columns.size)
        if k:
            factor, u = tableau.rows[:k, :k], tableau.rows[:k, U]
            direction[tableau.order[:k]] = blas.dtrsv(factor.T, u, lower=True, trans=1)
        return direction

    def embed(self, values: Array) -> Array:
        """Values for all p columns, with zeros for those left out."""
        if self.is_complete:
            return values
        wide = np.zeros((*values.shape[:-1], self.design.p))
        wide[..., self.columns] = values
        return wide

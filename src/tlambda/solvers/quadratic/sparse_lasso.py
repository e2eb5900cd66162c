"""The lasso on large sparse data, where the homotopy's dense factor would be slow.

Coordinate descent solves it for λ > 0, as it does any sum over blocks. Only the knots and the fit
at λ = 0 need the homotopy.
"""

from dataclasses import replace

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.blocks.engine import BlockDescent
from tlambda.solvers.quadratic.homotopy.engine import Homotopy, lasso_df
from tlambda.solvers.quadratic.separable import Separable
from tlambda.util.arrays import reciprocal


class SparseLassoEnds(Engine):
    """What the lasso adds to an engine of coordinate descent."""

    @classmethod
    def accepts(cls, model: Model) -> bool:
        is_large = min(model.design.matrix.shape) > SPARSE_FACTOR_LIMIT
        return is_large and not model.design.is_dense and Homotopy.accepts(model)

    def least_squares(self) -> Solution:
        """The fit at λ = 0, by LSMR if it is unique, which recovering random coefficients shows."""
        assert self.model.lasso is not None
        design, norms = self.design, self.design.matrix.norms
        if design.transform.n > np.count_nonzero(norms):
            probe = np.random.default_rng(0).normal(size=design.p) * reciprocal(norms)
            recovered = replace(design, target=design.matrix.dot(probe)).ordinary_solution
            is_unique = (np.abs(recovered - probe) * norms).max() < 1e-8
            coef = design.ordinary_solution
            if is_unique and (coef == np.clip(coef, *self.model.lasso[1])).all():
                return Solution(coef, 0.0, lasso_df(self.model, coef))
        return Homotopy(self.model, self.tol, 100).least_squares()


class SparseLasso(SparseLassoEnds, BlockDescent):
    """The lasso with no side constraints."""


class SignedSparseLasso(SparseLassoEnds, Separable):
    """The lasso with signs."""

"""Several responses under a g that is a sum over single entries: one problem for each response.

They share X and its factors, and each is solved to its own rounding error, whatever its units.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import cast

import numpy as np

from tlambda.data.design import Design
from tlambda.data.kronecker import KroneckerMatrix
from tlambda.model import Model
from tlambda.penalties import Lasso, Ridge
from tlambda.penalties.applied import Applied
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.plan import native_engine


class ByResponse(Engine):
    name = "by response"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        parts = starmap(self._part, enumerate(self.design.each_response()))
        self._engines = [cast(Engine, native_engine(part, tol, points)) for part in parts]
        self.is_exact = all(engine.is_exact for engine in self._engines)

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return isinstance(model.design.matrix, KroneckerMatrix)

    def _part(self, k: int, design: Design) -> Model:
        """The model of response k alone."""
        known, own = self.structure, slice(k, None, self.design.transform.K)
        l1, l2, excluded = known.l1[own], known.l2[own], np.where(known.excluded[own], np.inf, 0)
        g = Lasso(l1 + excluded) + Ridge(l2) if l1.any() else Ridge(l2 + excluded)
        return Model(design, Applied(g, design.transform.features))

    def start_from(self, solution: Solution) -> None:
        for k, engine in enumerate(self._engines):
            engine.start_from(Solution(solution.coef[k :: len(self._engines)].copy(), solution.lam))

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        paths = [engine.penalized_path(lams) for engine in self._engines]
        return list(map(self._joined, zip(*paths, strict=True)))

    def least_squares(self) -> Solution | None:
        parts = [part for engine in self._engines if (part := engine.least_squares())]
        return self._joined(parts) if len(parts) == len(self._engines) else None

    def _joined(self, parts: Sequence[Solution]) -> Solution:
        """One solution from those of the responses."""
        coef = np.column_stack([part.coef for part in parts]).ravel()
        dfs = [part.df for part in parts if part.df is not None]
        df = sum(dfs) if len(dfs) == len(parts) else None
        return Solution(coef, parts[0].lam, df, solver=self._engines[0].name)

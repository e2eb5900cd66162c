"""AIC and BIC along a path, from its RSS and degrees of freedom."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tlambda.errors import InputError, require_instance
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies import grids
from tlambda.studies.refit import require_same_data
from tlambda.util.arrays import Array, as_number, read_only

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Criteria(Displayed):
    """n·log(2πσ²) + RSS/σ² + c·df at each point of `path`: c = 2 for AIC and log n for BIC.

    `at_edge` says whether either is least at an end of `path` beyond which the path goes on.
    """

    aic: Array
    bic: Array
    noise_variance: float
    path: Path
    at_edge: bool

    @property
    def best_aic(self) -> Fit:
        return self.path[self._least(self.aic)]

    @property
    def best_bic(self) -> Fit:
        return self.path[self._least(self.bic)]

    def _least(self, values: Array) -> int:
        return grids.least(values, self.path.lams)

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: lam, t, rss, df, aic and bic."""
        import pandas as pd

        path = self.path
        columns = {"lam": path.lams, "t": path.ts, "rss": path.rss, "df": path.dfs}
        return pd.DataFrame({**columns, "aic": self.aic, "bic": self.bic})

    def summary(self) -> Summary:
        path, chosen = self.path, {"aic": self._least(self.aic), "bic": self._least(self.bic)}
        return Summary(
            f"{path.setting.penalty}, information criteria",
            [
                ("noise_variance", self.noise_variance),
                ("points", len(path)),
                *[grids.EDGE_NOTE] * self.at_edge,
            ],
            ["least", "point", "lam", "t", "df", "aic", "bic"],
            [
                [name, i, path.lams[i], path.ts[i], path.dfs[i], self.aic[i], self.bic[i]]
                for name, i in chosen.items()
            ],
        )


def information_criteria(
    problem: Problem, path: Path | None = None, noise_variance: float | None = None
) -> Criteria:
    """AIC and BIC for Gaussian noise of one variance σ². A weight counts as that many rows.

    Args:
        path: fits of this problem; by default on a grid of λ that grows until it holds both minima.
        noise_variance: σ². By default it is least squares' RSS over its residual degrees of
            freedom, which needs more rows than features.
    """
    require_instance(problem, Problem, "problem")
    problem.design.require_squared("information_criteria", "use cross_validate")
    problem._require_one("information_criteria", "use cross_validate")
    variance = _estimated_variance(problem) if noise_variance is None else noise_variance
    if not 0 < as_number(variance, "noise_variance") < np.inf:
        raise InputError(f"noise_variance={variance} must be positive and finite")
    n = problem.design.transform.total_weight * problem.design.transform.K
    if n <= 1:
        raise InputError(f"the weights count rows, but sum to {n:g}; scale them to sum to n")

    def loss_and_df(_: object, path: Path) -> Array:
        return np.array([path.losses, [_df(fit) for fit in path]])

    def with_cost(scores: Array) -> Array:
        return np.asarray(scores[0] + variance * np.outer([2, np.log(n)], scores[1]))

    if path is None:
        _, path, scores = grids.search(problem, "lam", loss_and_df, with_cost, 0.1 * variance)
    else:
        require_same_data(problem, path, Path)
        scores = loss_and_df(None, path)
    aic, bic = read_only(n * np.log(2 * np.pi * variance) + with_cost(scores) / variance)
    at_edge = any(grids.is_at_edge(problem, path, values, path.lams) for values in (aic, bic))
    return Criteria(aic, bic, float(variance), path, at_edge)


def _df(fit: Fit) -> float:
    df, has_constraints = fit.df, fit.setting.has_side_constraints
    if df is None:
        whose = fit.setting.penalty + " with side constraints" * has_constraints
        size = "" if fit.support is None else f", with {fit.support.size} nonzero coefficients"
        raise InputError(
            f"the degrees of freedom of {whose} are not known at lam={fit.lam:.7g}{size}, so "
            "neither are AIC and BIC; use tl.cross_validate"
        )
    return float(df)


def _estimated_variance(problem: Problem) -> float:
    design, transform = problem.design, problem.design.transform
    remedy = "pass noise_variance, or use tl.cross_validate"
    space = design.row_space
    used = (design.p if space is None else space.rank) + transform.intercept * transform.K
    if min(transform.n, transform.total_weight) * transform.K <= used:
        raise InputError(
            f"least squares spends {used} degrees of freedom on {transform.n} rows of total weight "
            f"{transform.total_weight:g}, which leaves none to estimate the noise; {remedy}"
        )
    rss = float(design.rss(design.ordinary_solution))
    if rss <= design.tolerance**2 * design.tss:
        raise InputError(f"least squares fits y exactly, so the noise has no estimate; {remedy}")
    return rss / (transform.total_weight * transform.K - used)

"""AIC and BIC along a path, from its losses and degrees of freedom."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tlambda.data.design import Design
from tlambda.duality.levels import one_of
from tlambda.errors import InputError, blaming, require_instance
from tlambda.losses.cox import Cox, spells
from tlambda.penalties import Ridge
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies import grids
from tlambda.studies.refit import require_same_data
from tlambda.util.arrays import Array, as_number, read_only
from tlambda.util.tolerances import RIGOROUS_TOL

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Criteria(Displayed):
    """−2·log-likelihood + c·df at each point of `path`: c = 2 for AIC and log n for BIC.

    `at_edge` says whether either is least at an end of `path` beyond which the path goes on.
    """

    aic: Array
    bic: Array
    dispersion: float
    path: Path
    at_edge: bool

    @property
    def noise_variance(self) -> float | None:
        """σ², which is the dispersion under squared loss; None under any other."""
        return self.dispersion if self.path.setting.is_squared else None

    @property
    def best_aic(self) -> Fit:
        return self.path[self._least(self.aic)]

    @property
    def best_bic(self) -> Fit:
        return self.path[self._least(self.bic)]

    def _least(self, values: Array) -> int:
        return grids.least(values, self.path.lams)

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: lam, t, rss or loss, df, aic and bic."""
        import pandas as pd

        path = self.path
        columns = {"lam": path.lams, "t": path.ts, path.setting.loss_label: path.losses}
        return pd.DataFrame({**columns, "df": path.dfs, "aic": self.aic, "bic": self.bic})

    def summary(self) -> Summary:
        path, chosen = self.path, {"aic": self._least(self.aic), "bic": self._least(self.bic)}
        return Summary(
            f"{path.setting.title}, information criteria",
            [
                ("noise_variance" if path.setting.is_squared else "dispersion", self.dispersion),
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
    problem: Problem,
    path: Path | None = None,
    noise_variance: float | None = None,
    *,
    dispersion: float | None = None,
) -> Criteria:
    """Return AIC and BIC along a path. A weight counts as that many rows.

    Args:
        path: fits of this problem; by default on a grid of λ that grows until it holds both minima.
        noise_variance: σ², which is what squared loss calls the dispersion.
        dispersion: φ, where L/φ is minus the log-likelihood. It is 1 for classes, counts and Cox's
            loss. Otherwise it is estimated from the unpenalized fit, which needs more rows than
            features. For a likelihood of your own, give it.
    """
    require_instance(problem, Problem, "problem")
    problem._require_one("information_criteria", "use cross_validate")
    design, loss = problem.design, problem.loss
    if noise_variance is not None:
        design.require_squared("noise_variance", "give dispersion instead")
        one_of(noise_variance, dispersion, ("noise_variance", "dispersion"))
    name = "noise_variance" if loss.is_quadratic else "dispersion"
    given = dispersion if noise_variance is None else noise_variance
    phi = _estimated_dispersion(problem, name) if given is None else as_number(given, name)
    if not 0 < phi < np.inf:
        raise InputError(f"{name}={phi} must be positive and finite")
    if (n := _observations(design)) <= 1:
        raise InputError(
            f"the weights sum to {n:g}; for AIC and BIC, scale them to sum to the number of rows"
        )
    if loss.is_quadratic:
        unit, constant, resolution = phi, n * np.log(2 * np.pi * phi), 0.1 * phi
    else:
        normalizer = design.as_sample().scan(lambda r: r.total(loss.log_normalizer(r.y, phi)))
        unit, constant, resolution = phi / 2, 2 * normalizer, None

    def loss_and_df(_: object, path: Path) -> Array:
        return np.array([path.losses, [_df(fit) for fit in path]])

    def with_cost(scores: Array) -> Array:
        return np.asarray(scores[0] + unit * np.outer([2, np.log(n)], scores[1]))

    if path is None:
        _, path, scores = grids.search(problem, "lam", loss_and_df, with_cost, resolution)
    else:
        require_same_data(problem, path, Path)
        scores = loss_and_df(None, path)
    aic, bic = read_only(constant + with_cost(scores) / unit)
    at_edge = any(grids.is_at_edge(problem, path, values, path.lams) for values in (aic, bic))
    return Criteria(aic, bic, phi, path, at_edge)


def _observations(design: Design) -> float:
    """Return BIC's n: the weight of all the responses, or under Cox's loss that of the events."""
    if isinstance(design.loss, Cox):
        rows = design.as_sample()
        return rows.total(spells(rows.y)[:, 2])
    return design.transform.total_weight * (design.transform.K if design.classes is None else 1)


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


def _estimated_dispersion(problem: Problem, name: str) -> float:
    """Return φ from the unpenalized fit, as a sum over its residual degrees of freedom."""
    design, transform, loss = problem.design, problem.design.transform, problem.loss
    if not (loss.is_quadratic or loss.is_likelihood):
        raise InputError(
            f"AIC and BIC need a likelihood, and loss {loss} is not known to be one; use "
            "tl.cross_validate, or pass dispersion=1 if the loss is minus a log-likelihood"
        )
    if not (loss.is_quadratic or loss.dispersion_terms):
        return 1.0
    remedy = f"pass {name}, or use tl.cross_validate"
    space = design.row_space
    used = (design.p if space is None else space.rank) + transform.intercept * transform.K
    if min(transform.n, transform.total_weight) * transform.K <= used:
        raise InputError(
            f"the unpenalized fit has {used} parameters for {transform.n} rows of total weight "
            f"{transform.total_weight:g}, so the noise cannot be estimated; {remedy}"
        )
    if loss.is_quadratic:
        total, least = float(design.rss(design.ordinary_solution)), design.tolerance**2 * design.tss
    else:
        with blaming(f"in the unpenalized fit that estimates the dispersion (or {remedy})"):
            fit = Problem.from_design(design, Ridge()).penalized(0.0)
        coef, least = fit.scaled_coef.ravel(), RIGOROUS_TOL * design.loss_size
        shift = fit.intercept - transform.unscale(coef)[1]
        total = design.as_sample().scan(
            lambda rows: rows.total(loss.dispersion_terms(rows.eta(coef, shift), rows.y))
        )
    if total <= least:
        raise InputError(f"X fits y exactly, so the noise cannot be estimated; {remedy}")
    return total / (transform.total_weight * transform.K - used)

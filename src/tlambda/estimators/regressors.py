"""Regression at a given t or λ, or at one chosen by cross-validation."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from tlambda.data.design import Design
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.estimators.base import FixedLevelEstimator, PenalizedEstimator
from tlambda.model import SideConstraints
from tlambda.penalties import Lasso, Penalty
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.studies.cross_validate import cross_validate
from tlambda.studies.grids import Over
from tlambda.util.arrays import Array


class _Regressor(RegressorMixin, PenalizedEstimator):  # type: ignore[misc]
    def _keep(self, fit: Fit) -> Self:
        self.fit_, self.t_, self.lam_ = fit, fit.t, fit.lam
        self.coef_, self.intercept_ = fit.coef, fit.intercept
        return self

    def predict(self, X: Any) -> Array:
        """b₀ + X·coef."""
        X = self._new_rows(X)
        return self.fit_.predict(X)


class RegularizedRegressor(_Regressor, FixedLevelEstimator):
    """min RSS(b) subject to g(b) <= t, or min RSS(b) + λ·g(b).

    Give a penalty (the lasso if None) and exactly one of `t` and `lam`. With none of the three
    it is the lasso at λ = 1. The other arguments are those of `Problem` and its solves.

    Attributes:
        fit_: the certified `Fit`; `coef_`, `intercept_`, `t_` and `lam_` come from it.
    """

    _default_penalty, _default_lam = Lasso(), 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are not normalized: weight 2 is a repeated row."""
        X, y = self._checked(X, y)
        design = Design.from_data(
            X, y, intercept=self.intercept, scale=self.scale, weights=sample_weight
        )
        return self._keep(self._solve(design))


class RegularizedRegressorCV(_Regressor):
    """The fit on all rows at the level with the least cross-validated error.

    Args:
        penalty: g; the lasso if None.
        over: what is held fixed across folds: "lam", "t" or "fraction".
        cv: a number of shuffled folds, a scikit-learn splitter or a list of (train, test) rows.
        rule: "best", or "one_se" for the most regularized fit within a standard error of it.
        grid: the levels to try; by default those of `tlambda.cross_validate`.

    Attributes:
        fit_: the chosen `Fit`; `coef_`, `intercept_`, `t_` and `lam_` come from it.
        cv_: the whole result of `tlambda.cross_validate`.
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        over: Over = "lam",
        cv: Any = 10,
        rule: str = "best",
        grid: Any = None,
        seed: int = 0,
        intercept: bool = True,
        scale: Scale = "none",
        subject_to: SideConstraints | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.over, self.cv, self.rule = penalty, over, cv, rule
        self.grid, self.seed, self.n_jobs = grid, seed, n_jobs
        self.intercept, self.scale, self.subject_to = intercept, scale, subject_to

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` labels the rows for a splitter that needs it, such as `GroupKFold`."""
        if self.rule not in ("best", "one_se"):
            raise InputError(f"rule={self.rule!r} is unknown; use 'best' or 'one_se'")
        X, y = self._checked(X, y, ensure_min_samples=2)
        penalty = Lasso() if self.penalty is None else self.penalty
        problem = Problem(X, y, penalty, self.intercept, self.scale, sample_weight, self.subject_to)
        self.cv_ = cross_validate(
            problem, self.over, self.cv, self.seed, self.grid, self.n_jobs, groups=groups
        )
        return self._keep(getattr(self.cv_, self.rule))

"""The two ways in which an estimator under any loss gets its level: given, or cross-validated."""

from abc import abstractmethod
from typing import Any, Self

from sklearn.utils import get_tags

from tlambda.data.design import Design
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.estimators.base import FixedLevelEstimator, PenalizedEstimator
from tlambda.losses import Loss
from tlambda.model import SideConstraints
from tlambda.penalties import Lasso
from tlambda.problem import Penalties, Problem
from tlambda.results.fit import Fit
from tlambda.studies.cross_validate import cross_validate
from tlambda.studies.grids import Over


class LossEstimator(PenalizedEstimator):
    loss: Loss | str | None

    @abstractmethod
    def _posed(self, y: Any) -> tuple[Any, Loss]:
        """The target to fit, and the loss."""

    def _design(self, X: Any, y: Any, weights: Any, offset: Any, **checks: Any) -> Design:
        X, y = self._checked(X, y, **checks, multi_output=get_tags(self).target_tags.multi_output)
        y, loss = self._posed(y)
        return Design.from_data(
            X,
            y,
            intercept=self.intercept,
            scale=self.scale,
            weights=weights,
            loss=loss,
            offset=offset,
        )

    def _keep(self, fit: Fit) -> Self:
        self.fit_, self.t_, self.lam_ = fit, fit.t, fit.lam
        self.coef_: Any = fit.coef.T  # scikit-learn has a row for each response or class
        self.intercept_: Any = fit.intercept
        return self


class GivenLevel(LossEstimator, FixedLevelEstimator):
    _default_penalty, _default_lam = Lasso(), 1.0

    def __init__(
        self,
        penalty: Penalties | None = None,
        t: Any = None,
        lam: Any = None,
        *,
        loss: Loss | str | None = None,
        intercept: bool = True,
        scale: Scale = "none",
        subject_to: SideConstraints | None = None,
        solver: str = "auto",
        tol: float | None = None,
    ) -> None:
        self.penalty, self.t, self.lam, self.loss = penalty, t, lam, loss
        self.intercept, self.scale, self.subject_to = intercept, scale, subject_to
        self.solver, self.tol = solver, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Weights are not normalized: weight 2 is a repeated row."""
        return self._keep(self._solve(self._design(X, y, sample_weight, offset)))


class ChosenLevel(LossEstimator):
    def __init__(
        self,
        penalty: Penalties | None = None,
        *,
        loss: Loss | str | None = None,
        over: Over = "lam",
        cv: Any = 10,
        rule: str = "best",
        scoring: Any = None,
        grid: Any = None,
        seed: int = 0,
        intercept: bool = True,
        scale: Scale = "none",
        subject_to: SideConstraints | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.over, self.cv, self.rule = penalty, over, cv, rule
        self.loss, self.scoring = loss, scoring
        self.grid, self.seed, self.n_jobs = grid, seed, n_jobs
        self.intercept, self.scale, self.subject_to = intercept, scale, subject_to

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        """`groups` labels the rows for a splitter that needs it, such as `GroupKFold`."""
        if self.rule not in ("best", "one_se"):
            raise InputError(f"rule={self.rule!r} is unknown; use 'best' or 'one_se'")
        design = self._design(X, y, sample_weight, offset, ensure_min_samples=2)
        penalty = Lasso() if self.penalty is None else self.penalty
        problem = Problem.from_design(design, penalty, self.subject_to)
        how = self.over, self.cv, self.seed, self.grid, self.n_jobs
        self.cv_ = cross_validate(problem, *how, groups=groups, scoring=self.scoring)
        return self._keep(getattr(self.cv_, self.rule))

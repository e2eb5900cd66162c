"""The two ways in which an estimator under any loss gets its level: given, or cross-validated."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from tlambda.data.design import Design
from tlambda.data.features import is_frame
from tlambda.data.frames import split_frame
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
    __metadata_request__score = {"offset": True}  # noqa: RUF012

    @abstractmethod
    def _posed(self, y: Any, weights: Any) -> tuple[Any, Any, Loss]:
        """The target to fit, the rows' weights and the loss."""

    def _fit(
        self,
        solve: Callable[[Design], Fit],
        X: Any,
        y: Any,
        weights: Any,
        offset: Any,
        strata: Any,
        **checks: Any,
    ) -> Self:
        X, y = self._checked(X, y, **checks, multi_output=get_tags(self).target_tags.multi_output)
        (y, weights, loss), name = self._posed(y, weights), offset
        self._strata_column: str | None = None
        if isinstance(name, str) and is_frame(X):
            X, offset = split_frame(X, name)
        if isinstance(strata, str) and is_frame(X):
            self._strata_column, (X, strata) = strata, split_frame(X, strata, labels=True)
        options: Any = {"intercept": self.intercept, "scale": self.scale, "loss": loss}
        design = Design.from_data(X, y, weights=weights, offset=offset, strata=strata, **options)
        return self._keep(solve(design.with_offset_column(name)))

    def _require_offset(self, offset: Any) -> None:
        """A score without the offset of the fit would judge another model."""
        check_is_fitted(self)
        if offset is None and self._needs_offset:
            raise InputError(
                "this model was fitted with an offset, so score needs one too. In a search, turn "
                "on scikit-learn's metadata routing, or keep the offset in a column of X and give "
                "fit that column's name"
            )

    def _keep(self, fit: Fit) -> Self:
        self.fit_, self.t_, self.lam_ = fit, fit.t, fit.lam
        transform = fit.setting.transform
        self._needs_offset = transform.has_offset and transform.features.marks.offset is None
        self.coef_: Any = fit.coef.T  # scikit-learn has a row for each response or class
        self.intercept_: Any = fit.intercept
        return self


@dataclass(eq=False, repr=False)
class GivenLevel(LossEstimator, FixedLevelEstimator):
    _default_penalty, _default_lam = Lasso(), 1.0

    penalty: Penalties | None = None
    t: Any = None
    lam: Any = None
    _: KW_ONLY
    loss: Loss | str | None = None
    intercept: bool = True
    scale: Scale = "none"
    subject_to: SideConstraints | None = None
    solver: str = "auto"
    tol: float | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None
    ) -> Self:
        """Weights are not normalized. `offset`, and `strata` under Cox's loss, may name columns."""
        return self._fit(self._solve, X, y, sample_weight, offset, strata)


@dataclass(eq=False, repr=False)
class ChosenLevel(LossEstimator):
    penalty: Penalties | None = None
    _: KW_ONLY
    loss: Loss | str | None = None
    over: Over = "lam"
    cv: Any = 10
    rule: str = "best"
    scoring: Any = None
    grid: Any = None
    seed: int = 0
    intercept: bool = True
    scale: Scale = "none"
    subject_to: SideConstraints | None = None
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        strata: Any = None,
    ) -> Self:
        """`groups` labels the rows for a splitter that needs it, such as `GroupKFold`."""
        if self.rule not in ("best", "one_se"):
            raise InputError(f"rule={self.rule!r} is unknown; use 'best' or 'one_se'")
        choose = partial(self._choose, groups)
        return self._fit(choose, X, y, sample_weight, offset, strata, ensure_min_samples=2)

    def _choose(self, groups: Any, design: Design) -> Fit:
        penalty = Lasso() if self.penalty is None else self.penalty
        problem = Problem.from_design(design, penalty, self.subject_to)
        how = self.over, self.cv, self.seed, self.grid, self.n_jobs
        self.cv_ = cross_validate(problem, *how, groups=groups, scoring=self.scoring)
        return self.cv_.best if self.rule == "best" else self.cv_.one_se

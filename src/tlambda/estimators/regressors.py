"""Regression at a given t or λ, or at one chosen by cross-validation."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_consistent_length

from tlambda.data.frames import split_frame
from tlambda.errors import InputError
from tlambda.estimators.levels import ChosenLevel, GivenLevel, LossEstimator
from tlambda.losses import LOSSES, Cox, Loss, as_loss
from tlambda.losses.log_link import LogLink
from tlambda.studies.concordance import concordance
from tlambda.studies.scoring import require_mean
from tlambda.util.arrays import Array, as_vector


class _Regressor(RegressorMixin, LossEstimator):  # type: ignore[misc]
    def _posed(self, y: Any, weights: Any) -> tuple[Any, Any, Loss]:
        loss = as_loss(self.loss or "squared")
        if loss.takes_labels(y) and loss.encode(y)[1] is not None:
            raise InputError(f"loss={loss.name!r} predicts a class; use RegularizedClassifier")
        return y, weights, loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        kind = LOSSES.get(self.loss, Loss) if isinstance(self.loss, str) else type(self.loss)
        tags.target_tags.positive_only = issubclass(kind, LogLink)
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any, offset: Any = None) -> Array:
        """b₀ + X·coef + offset; or the loss's inverse link of that, such as its exponential."""
        X = self._new_rows(X)
        return self.fit_.predict(X, offset)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None
    ) -> float:
        """R² of `predict`; or under Cox's loss its concordance, within any `strata`.

        A model that was fitted with an offset needs one here too.
        """
        self._require_offset(offset)
        if isinstance(loss := as_loss(self.loss or "squared"), Cox):
            eta = self.fit_.linear_predictor(self._new_rows(X), offset)
            if isinstance(strata := self._strata_column if strata is None else strata, str):
                strata = split_frame(X, strata, labels=True)[1]
            y = loss.encode(y)[0] if strata is None else loss.stratified(y, strata)
            weights = (
                np.ones(len(y))
                if sample_weight is None
                else as_vector(sample_weight, "sample_weight")
            )
            check_consistent_length(eta, y, weights)
            return concordance(eta, y, weights)
        predictions = self.predict(X, offset)
        score = float(r2_score(y, predictions, sample_weight=sample_weight))
        numbers = np.asarray(y, dtype=float).reshape(predictions.shape)
        require_mean(self.fit_.setting, loss, numbers)
        return score


class RegularizedRegressor(_Regressor, GivenLevel):
    """min L(b) subject to g(b) <= t, or min L(b) + λ·g(b). L is RSS unless `loss` is given.

    Give a penalty (the lasso if None) and exactly one of `t` and `lam`. With none of the three
    it is the lasso at λ = 1. The other arguments are those of `Problem` and its solves.

    Attributes:
        fit_: the certified `Fit`; `coef_`, `intercept_`, `t_` and `lam_` come from it.
        coef_: for K responses it is (K, features), as in scikit-learn.
    """


class RegularizedRegressorCV(_Regressor, ChosenLevel):
    """The fit on all rows at the level with the least cross-validated error.

    Args:
        penalty: g; the lasso if None.
        loss: L; squared if None.
        over: what is held fixed across folds: "lam", "t" or "fraction".
        cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or
            "loo" for `tlambda.leave_one_out`.
        rule: "best", or "one_se" for the most regularized fit within a standard error of it.
        scoring: a scikit-learn scorer or its name; by default the held-out loss.
        grid: the levels to try; by default those of `tlambda.cross_validate`.

    Attributes:
        fit_: the chosen `Fit`; `coef_`, `intercept_`, `t_` and `lam_` come from it.
        cv_: the whole result of `tlambda.cross_validate`.
    """

"""Classes, by logistic, multinomial or hinge loss, or by a loss of your own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from tlambda.data.design import Design
from tlambda.data.features import learn_features
from tlambda.errors import InputError
from tlambda.estimators.classifier import checked_weights, indicators, row_weights
from tlambda.estimators.levels import ChosenLevel, GivenLevel, LossEstimator
from tlambda.losses import Logistic, Loss, as_loss
from tlambda.losses.base import OneOutcomeError
from tlambda.losses.function import FunctionLoss
from tlambda.results.fit import Fit
from tlambda.studies.scoring import NEVER, class_scores, decisions, log_chances
from tlambda.util.arrays import Array


class _OnTwoClasses(FunctionLoss):
    """A user's loss that knows y to hold labels, so that folds and scorers do too."""

    def encode(self, y: Any) -> tuple[Array, Any]:
        return Logistic().encode(y)


class _Classifier(ClassifierMixin, LossEstimator):  # type: ignore[misc]
    class_weight: Any
    fit_: Any

    def _posed(self, y: Any, weights: Any) -> tuple[Any, Any, Loss]:
        self.classes_, columns = indicators(y)
        weights = row_weights(self.class_weight, self.classes_, columns, weights)
        self._seen = checked_weights(weights, len(columns)) @ columns > 0
        is_binary = self.classes_.size == 2
        loss = as_loss(self.loss or ("logistic" if is_binary else "multinomial"))
        if loss.name not in ("logistic", "multinomial", "hinge", "custom"):
            raise InputError(
                f"loss {loss} does not classify; use 'logistic', 'multinomial', 'hinge' or "
                "tl.loss(function)"
            )
        if not is_binary and loss.name != "multinomial":
            raise InputError(
                f"Only binary classification is supported by loss {loss}, and y has "
                f"{self.classes_.size} classes; use loss='multinomial'"
            )
        if isinstance(loss, FunctionLoss):
            return y, weights, _OnTwoClasses(**vars(loss))
        return columns[:, 1] if loss.name == "custom" else y, weights, loss

    def _fit(self, solve: Callable[[Design], Fit], X: Any, *rest: Any, **checks: Any) -> Self:
        """A class of no weight stays in `classes_`, with coefficients 0 and probability 0."""
        try:
            super()._fit(solve, X, *rest, **checks)
        except OneOutcomeError:  # the one class that has weight is certain, whatever the penalty
            self.fit_, self.t_, self.lam_, self._needs_offset = None, None, None, False
            self.coef_, self.intercept_ = np.zeros(learn_features(X)[1].count), 0.0
        coef, intercept = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        self.coef_, self.intercept_ = coef, intercept
        if self.fit_ is None or not (self._seen.all() or self._seen.size == 2):
            self.coef_ = np.zeros((self._seen.size, coef.shape[1]))
            self.intercept_ = np.full(self._seen.size, NEVER)
            self.coef_[self._seen], self.intercept_[self._seen] = coef, intercept
            if self._seen.size == 2:
                self.coef_, self.intercept_ = coef, np.diff(self.intercept_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._loss_name() in (None, "multinomial")
        return tags

    def _loss_name(self) -> Any:
        return getattr(self.loss, "name", self.loss)

    def _has_probabilities(self) -> bool:
        has_link = getattr(self.loss, "mean", None) is not None
        return has_link or self._loss_name() in (None, "logistic", "multinomial")

    def _scores(self, X: Any, offset: Any) -> Array:
        X = self._new_rows(X)
        if self.fit_ is None:
            return np.tile(np.where(self._seen, 0.0, NEVER), (X.shape[0], 1))
        return class_scores(self.fit_, X, offset, self._seen | (self._seen.size == 2))

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """η for each class; for two, one number that is positive for `classes_[1]`."""
        return decisions(self._scores(X, offset))

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest class."""
        likeliest = self._scores(X, offset).argmax(axis=1)
        return self.classes_[likeliest]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """(rows, classes): the log of the probability of each of `classes_`."""
        scores = self._scores(X, offset)
        return log_chances(self.fit_ and self.fit_.setting, scores)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """(rows, classes): the probability of each of `classes_`."""
        return np.asarray(np.exp(self.predict_log_proba(X, offset)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy. A model that was fitted with an offset needs one here too."""
        self._require_offset(offset)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class RegularizedClassifier(_Classifier, GivenLevel):
    """Logistic regression under a budget t or a multiplier λ; multinomial past two classes.

    The arguments are those of `RegularizedRegressor`, and scikit-learn's `class_weight`. Hinge
    loss takes two classes. So does a `tl.loss`, which sees y as 0 or 1, and has `predict_proba`
    only if its `predict` gives the probability of the second.

    Attributes:
        fit_: the certified `Fit`, with `t_` and `lam_`; None if one class has all the weight.
        coef_: (classes, features), or (1, features) for logistic loss; `intercept_` matches.
    """

    class_weight: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class RegularizedClassifierCV(_Classifier, ChosenLevel):
    """`RegularizedClassifier` at the level with the least cross-validated error.

    The arguments are those of `RegularizedRegressorCV`, and `class_weight`, which weights the
    held-out rows too. A number of folds is stratified.
    """

    class_weight: Any = None

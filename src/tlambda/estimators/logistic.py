"""Classes, by logistic or multinomial loss, or by a loss of your own."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from tlambda.errors import InputError
from tlambda.estimators.classifier import indicators
from tlambda.estimators.levels import ChosenLevel, GivenLevel, LossEstimator
from tlambda.losses import Logistic, Loss, as_loss
from tlambda.losses.function import FunctionLoss
from tlambda.results.fit import Fit
from tlambda.util.arrays import Array


class _OnTwoClasses(FunctionLoss):
    """A user's loss that knows y to hold labels, so that folds and scorers do too."""

    def encode(self, y: Any) -> tuple[Array, Any]:
        return Logistic().encode(y)


class _Classifier(ClassifierMixin, LossEstimator):  # type: ignore[misc]
    def _posed(self, y: Any) -> tuple[Any, Loss]:
        self.classes_, columns = indicators(y)
        is_binary = self.classes_.size == 2
        loss = as_loss(self.loss or ("logistic" if is_binary else "multinomial"))
        if loss.name not in ("logistic", "multinomial", "custom"):
            raise InputError(
                f"loss {loss} does not classify; use 'logistic', 'multinomial' or tl.loss(function)"
            )
        if not is_binary and loss.name != "multinomial":
            raise InputError(
                f"Only binary classification is supported by loss {loss}, and y has "
                f"{self.classes_.size} classes; use loss='multinomial'"
            )
        if isinstance(loss, FunctionLoss):
            return y, _OnTwoClasses(loss.function, loss.label, loss.columns)
        return columns[:, 1] if loss.name == "custom" else y, loss

    def _keep(self, fit: Fit) -> Self:
        super()._keep(fit)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(fit.intercept)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._loss_name() in (None, "multinomial")
        return tags

    def _loss_name(self) -> Any:
        return getattr(self.loss, "name", self.loss)

    def _has_probabilities(self) -> bool:
        return self._loss_name() in (None, "logistic", "multinomial")

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """η for each class; for two, one number that is positive for `classes_[1]`."""
        X = self._new_rows(X)
        eta = self.fit_.linear_predictor(X, offset)
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    def _scores(self, X: Any, offset: Any) -> Array:
        eta = self.decision_function(X, offset)
        return np.column_stack([np.zeros(len(eta)), eta]) if eta.ndim == 1 else eta

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest class."""
        likeliest = self._scores(X, offset).argmax(axis=1)
        return self.classes_[likeliest]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """(rows, classes): the probability of each of `classes_`."""
        return np.asarray(softmax(self._scores(X, offset), axis=1))


class RegularizedClassifier(_Classifier, GivenLevel):
    """Logistic regression under a budget t or a multiplier λ; multinomial past two classes.

    The arguments are those of `RegularizedRegressor`. A `tl.loss`, such as the hinge, takes two
    classes, sees y as 0 or 1 and has no `predict_proba`.

    Attributes:
        fit_: the certified `Fit`; `t_` and `lam_` come from it.
        coef_: (classes, features), or (1, features) for logistic loss; `intercept_` matches.
    """


class RegularizedClassifierCV(_Classifier, ChosenLevel):
    """`RegularizedClassifier` at the level with the least cross-validated error.

    The arguments are those of `RegularizedRegressorCV`. A number of folds is stratified.
    """

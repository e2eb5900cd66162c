"""Two classes, by logistic loss or by a loss of your own."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from tlambda.errors import InputError
from tlambda.estimators.classifier import indicators
from tlambda.estimators.levels import ChosenLevel, GivenLevel, LossEstimator
from tlambda.losses import Logistic, Loss, as_loss
from tlambda.results.fit import Fit
from tlambda.util.arrays import Array


class _Classifier(ClassifierMixin, LossEstimator):  # type: ignore[misc]
    def _posed(self, y: Any, weights: Any) -> tuple[Any, Loss]:
        loss = as_loss(self.loss or "logistic")
        if loss.name not in ("logistic", "custom"):
            raise InputError(f"loss {loss} does not classify; use 'logistic' or tl.loss(function)")
        classes, columns = indicators(y)
        if classes.size > 2:
            raise InputError(
                f"Only binary classification is supported, and y has {classes.size} classes; use "
                "IndicatorClassifier, or wrap this in scikit-learn's OneVsRestClassifier"
            )
        self.classes_ = classes
        return y if isinstance(loss, Logistic) else columns[:, 1], loss

    def _keep(self, fit: Fit) -> Self:
        super()._keep(fit)
        self.coef_, self.intercept_ = fit.coef[None], np.array([fit.intercept])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _is_logistic(self) -> bool:
        return self.loss in (None, "logistic") or isinstance(self.loss, Logistic)

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """η, which is positive for `classes_[1]`."""
        X = self._new_rows(X)
        return self.fit_.linear_predictor(X, offset)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likelier class."""
        is_later = self.decision_function(X, offset) > 0
        return self.classes_[is_later.astype(int)]

    @available_if(_is_logistic)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """(rows, 2): the probability of each of `classes_`."""
        return np.asarray(expit(np.multiply.outer(self.decision_function(X, offset), [-1, 1])))


class RegularizedClassifier(_Classifier, GivenLevel):
    """Logistic regression under a budget t or a multiplier λ, for two classes.

    The arguments are those of `RegularizedRegressor`. A `tl.loss`, such as the hinge, sees y as 0
    or 1 and has no `predict_proba`.

    Attributes:
        fit_: the certified `Fit`; `t_` and `lam_` come from it.
        coef_: (1, features); `intercept_` has one entry.
    """


class RegularizedClassifierCV(_Classifier, ChosenLevel):
    """`RegularizedClassifier` at the level with the least cross-validated error.

    The arguments are those of `RegularizedRegressorCV`. A number of folds is stratified.
    """

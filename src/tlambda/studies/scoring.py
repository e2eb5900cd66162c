"""A scikit-learn scorer, applied to fits."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, log_loss, make_scorer

from tlambda.errors import InputError, users_code
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.util.arrays import Array


def checked_scorer(scoring: Any, classes: Any) -> Any:
    if scoring == "neg_log_loss" and classes is not None:  # a fold's test rows may lack a class
        how = {"response_method": "predict_proba", "greater_is_better": False}
        return make_scorer(log_loss, labels=classes, **how)
    try:
        return get_scorer(scoring)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"scoring={scoring!r} is unknown; use a name from sklearn.metrics.get_scorer_names(), "
            "or a function of (estimator, X, y)"
        ) from error


def scores(scorer: Any, path: Path, X: Any, y: Any, offset: Array, weights: Array) -> Array:
    """Each fit's score on these rows."""
    kind = _Regressor if path.classes is None else _Classifier
    options = {"sample_weight": weights} if (weights != 1).any() else {}
    with users_code("the scorer failed on a fold", "choose one that suits the loss and the folds"):
        found = np.array([scorer(kind(fit, offset), X, y, **options) for fit in path], dtype=float)
    if np.isnan(found).any():
        raise InputError("the scorer gave NaN on a fold, which may lack a class; use fewer folds")
    return found


class _Fitted(BaseEstimator):  # type: ignore[misc]
    def __init__(self, result: Fit, offset: Array) -> None:
        self.result, self.offset = result, offset
        self.coef_, self.intercept_ = result.coef.T, result.intercept

    def decision_function(self, X: Any) -> Array:
        return self.result.linear_predictor(X, self.offset)


class _Regressor(RegressorMixin, _Fitted):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return self.result.predict(X, self.offset)


class _Classifier(ClassifierMixin, _Fitted):  # type: ignore[misc]
    @property
    def classes_(self) -> Any:
        return self.result.classes

    def predict_proba(self, X: Any) -> Array:
        chances = self.result.predict(X, self.offset)
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> Any:
        eta = self.decision_function(X)
        return self.classes_[eta.argmax(axis=1) if eta.ndim == 2 else (eta > 0).astype(int)]

"""A scikit-learn scorer, applied to fits."""

import warnings
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from tlambda.errors import InputError, users_code
from tlambda.losses import Logistic, Loss
from tlambda.results.fit import Fit, Setting, no_inverse_link
from tlambda.results.path import Path
from tlambda.studies.held_out import Rows
from tlambda.util.arrays import Array

NEVER = -1e30
"""The η of a class that a fit has not seen. It is finite, since metrics refuse infinities."""

_TAKE_LABELS = {
    "neg_log_loss": metrics.log_loss,
    "neg_brier_score": metrics.brier_score_loss,
    "d2_log_loss_score": metrics.d2_log_loss_score,
    "d2_brier_score": metrics.d2_brier_score,
    "top_k_accuracy": metrics.top_k_accuracy_score,
}
"""These must be told the classes, since a fold's test rows may lack some."""

_OF_NUMBERS = ("_error", "_deviance", "r2", "explained_variance", "_error_score")
"""How the names of the regression scorers end."""


class Scorer:
    """A scorer or its name, which sees a problem's fits as regressors or as classifiers."""

    def __init__(self, scoring: Any, setting: Setting, loss: Loss, y: Array) -> None:
        name = scoring if isinstance(scoring, str) else ""
        self.classes, of_classes = setting.classes, bool(name) and not name.endswith(_OF_NUMBERS)
        if self.classes is None:
            require_mean(setting, loss, y)
            # Proportions, and columns of 0 and 1, are both numbers and classes.
            is_classes = of_classes if name else np.isin(y, (0, 1)).all()
            if isinstance(loss, Logistic) and is_classes:
                self.classes = np.arange(2)
        # Named scorers take the label 1 for the positive class, and fail if there is none.
        self.labels: Any = self.classes
        if (
            of_classes
            and self.classes is not None
            and (name in _TAKE_LABELS or 1 not in list(self.classes))
        ):
            self.labels = np.arange(self.classes.size)
        if name in _TAKE_LABELS and self.labels is not None:
            how = {"response_method": "predict_proba", "greater_is_better": name[:4] != "neg_"}
            scoring = metrics.make_scorer(_TAKE_LABELS[name], labels=self.labels, **how)
        try:
            self.scorer = metrics.get_scorer(scoring)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"scoring={scoring!r} is unknown; use a name from "
                "sklearn.metrics.get_scorer_names(), or a function of (estimator, X, y)"
            ) from error

    def __call__(self, path: Path, rows: Rows) -> Array:
        """Each fit's score on these rows."""
        kind: Any = _Regressor
        if self.classes is not None:
            if (rows.y % 1).any():
                rows = _by_outcome(rows)
            kind = _Classifier if rows.y.ndim == 1 else _Multilabel
            rows = rows._replace(y=self.labels[rows.y.astype(int)])
        models = [kind(fit, rows.offset, self) for fit in path]
        with users_code("the scorer failed on a fold", "choose one that suits the loss and folds"):
            found = np.array([self._score(model, rows) for model in models], dtype=float)
        if np.isnan(found).any():
            raise InputError(
                "the scorer gave NaN on a fold, which may lack a class; use fewer folds"
            )
        return found

    def _score(self, model: Any, rows: Rows) -> Any:
        if (rows.weights != 1).any():
            try:
                return self.scorer(model, rows.X, rows.y, sample_weight=rows.weights)
            except (TypeError, ValueError) as error:
                if "sample_weight" not in str(error):
                    raise
                warnings.warn(
                    "the scorer takes no sample_weight, so it is unweighted", stacklevel=1
                )
        return self.scorer(model, rows.X, rows.y)


def require_mean(setting: Setting, loss: Loss, y: Array) -> None:
    """Refuse to score predictions that are not on the scale of y."""
    link = setting.inverse_link
    if link is None or (link is Loss.predict and not loss.is_least_at(y)):
        raise no_inverse_link(loss)


def _by_outcome(rows: Rows) -> Rows:
    """Each proportion as a row of failures and a row of successes, weighted by their counts."""
    if rows.y.ndim > 1:
        raise InputError("several columns of proportions have no classes; use a regression scorer")
    weights = np.outer(rows.weights, [1, 0]) + np.outer(rows.weights * rows.y, [-1, 1])
    places, outcomes = np.nonzero(weights)
    return rows.take(places)._replace(y=outcomes.astype(float), weights=weights[places, outcomes])


def class_scores(fit: Fit, X: Any, offset: Any, seen: Any) -> Array:
    """(rows, classes): η of each class, where `seen` marks those that the fit knows."""
    if np.shape(offset)[1:] == seen.shape:
        offset = np.asarray(offset)[:, seen]
    eta = np.asarray(fit.linear_predictor(X, offset))
    scores = np.full((len(eta), seen.size), NEVER)
    scores[:, seen] = eta if eta.ndim == 2 else np.outer(eta, [0, 1])
    return scores


def decisions(scores: Array) -> Array:
    """Class scores as scikit-learn has them: for two classes, the second less the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def log_chances(setting: Setting | None, scores: Array) -> Array:
    """The log of each class's probability: by the softmax, or by a user's inverse link."""
    if setting and setting.loss_name == "hinge":
        raise InputError("hinge loss gives no probabilities; score its labels, as by 'accuracy'")
    if setting is None or setting.loss_name != "custom":
        return np.asarray(log_softmax(scores, axis=1))
    if setting.inverse_link is None:
        raise no_inverse_link(setting.loss)
    chances = setting.inverse_link(decisions(scores))
    if ((chances < 0) | (chances > 1)).any():
        raise InputError(f"the inverse link of loss {setting.loss} does not give probabilities")
    with np.errstate(divide="ignore"):
        return np.log(np.column_stack([1 - chances, chances]))


class _Fitted(BaseEstimator):  # type: ignore[misc]
    def __init__(self, result: Fit, offset: Array, scorer: Scorer) -> None:
        self.result, self.offset, self.scorer = result, offset, scorer
        self.coef_, self.intercept_ = result.coef.T, result.intercept

    def decision_function(self, X: Any) -> Array:
        return self.result.linear_predictor(X, self.offset)


class _Regressor(RegressorMixin, _Fitted):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return self.result.predict(X, self.offset)


class _Classifier(ClassifierMixin, _Fitted):  # type: ignore[misc]
    @property
    def classes_(self) -> Any:
        return self.scorer.labels

    def _scores(self, X: Any) -> Array:
        classes, known = self.scorer.classes, self.result.classes
        seen = np.isin(classes, classes if known is None else known)
        return class_scores(self.result, X, self.offset, seen)

    def decision_function(self, X: Any) -> Array:
        return decisions(self._scores(X))

    def predict_proba(self, X: Any) -> Array:
        return np.exp(log_chances(self.result.setting, self._scores(X)))

    def predict(self, X: Any) -> Any:
        return self.classes_[self._scores(X).argmax(axis=1)]


class _Multilabel(ClassifierMixin, _Fitted):  # type: ignore[misc]
    @property
    def classes_(self) -> Any:
        return [np.arange(2)] * len(self.coef_)

    def predict_proba(self, X: Any) -> Array:
        return self.result.predict(X, self.offset)

    def predict(self, X: Any) -> Any:
        return (self.decision_function(X) > 0).astype(int)

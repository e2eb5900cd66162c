"""Classification by regression on indicator columns."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from tlambda.data.design import Design
from tlambda.data.features import learn_features
from tlambda.data.stream import one_per_row
from tlambda.data.transform import Scale, check_options
from tlambda.errors import InputError
from tlambda.estimators.base import FixedLevelEstimator
from tlambda.model import SideConstraints
from tlambda.penalties import Nuclear, Ridge, RowGroups
from tlambda.penalties.learned import is_learned
from tlambda.problem import Penalties
from tlambda.studies.scoring import decisions
from tlambda.util.arrays import Array, as_vector, reciprocal


@dataclass(eq=False, repr=False)
class IndicatorClassifier(ClassifierMixin, FixedLevelEstimator):  # type: ignore[misc]
    """Regress the 0/1 indicator of each class on X, and predict the largest fitted value.

    With no penalty, t or λ it is least squares. Otherwise give a penalty (ridge if None) and
    exactly one of `t` and `lam`, which applies to each class's regression. With `shared=True` the
    classes are fitted together, under one penalty on the p × K matrix, such as `RowGroups()`.
    `class_weight` is as in scikit-learn. The other arguments are those of `Problem` and its solves.

    Attributes:
        fits_: a certified `Fit` for each of `classes_`; if `shared`, one for them all.
        coef_: (classes, features); `intercept_` has one entry per class.
    """

    _default_penalty, _default_lam = Ridge(), 0.0

    penalty: Penalties | None = None
    t: Any = None
    lam: Any = None
    _: KW_ONLY
    intercept: bool = True
    scale: Scale = "none"
    subject_to: SideConstraints | None = None
    solver: str = "auto"
    tol: float | None = None
    shared: bool = False
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are not normalized: weight 2 is a repeated row."""
        X, y = self._checked(X, y)
        classes, columns = indicators(y)
        X, features = learn_features(X, y, sample_weight)
        sample_weight = row_weights(self.class_weight, classes, columns, sample_weight)
        options = features, self.intercept, self.scale, sample_weight
        check_options(self.intercept, self.scale)
        if self.shared:
            designs = [Design.from_numbers(X, columns, *options)]
        elif isinstance(self.penalty, RowGroups | Nuclear):
            raise InputError(f"{self.penalty} penalizes all the classes at once; pass shared=True")
        elif is_learned(self.penalty):  # it needs the rows
            designs = [Design.from_numbers(X, column, *options) for column in columns.T]
        else:
            designs = Design.from_numbers(X, columns, *options).each_response()
        if sample_weight is not None:
            _require_two(classes[as_vector(sample_weight, "weights") @ columns > 0])
        self.fits_ = [self._solve(design) for design in designs]
        self.classes_ = classes
        self.coef_ = np.vstack([fit.coef.T for fit in self.fits_])
        self.intercept_ = np.hstack([fit.intercept for fit in self.fits_])
        return self

    def predict_indicators(self, X: Any) -> Array:
        """(rows, classes): the fitted indicators. They are not probabilities."""
        X = self._new_rows(X)
        setting = self.fits_[0].setting
        coefs = self.coef_.T if setting.transform.responses else self.coef_
        return setting.predict(X, coefs, self.intercept_)

    def decision_function(self, X: Any) -> Array:
        """The fitted indicators; for two classes, the second minus the first."""
        return decisions(self.predict_indicators(X))

    def predict(self, X: Any) -> Any:
        """The class whose fitted indicator is largest."""
        largest = self.predict_indicators(X).argmax(axis=1)
        return self.classes_[largest]


def indicators(y: Any) -> tuple[Any, Array]:
    """The sorted classes, and a 0/1 column for each."""
    try:
        labels = column_or_1d(y)
        with np.errstate(invalid="ignore"):  # scikit-learn casts NaN before it refuses it
            check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold one class per row, with none missing ({error})") from error
    _require_two(classes)
    return classes, (codes[:, None] == np.arange(classes.size)).astype(float)


def checked_weights(weights: Any, n: int) -> Any:
    given = np.ones(n) if weights is None else weights
    return one_per_row(as_vector(given, "weights", nonnegative=True), "weights", n)


def row_weights(class_weight: Any, classes: Any, columns: Array, weights: Any) -> Any:
    """The rows' weights times those of their classes. "balanced" gives each class equal weight."""
    if class_weight is None:
        return weights
    weights = checked_weights(weights, len(columns))
    totals = weights @ columns
    if isinstance(class_weight, str) and class_weight == "balanced":  # among those of any weight
        return (
            weights
            * (columns @ reciprocal(totals))
            * totals.sum()
            / max(np.count_nonzero(totals), 1)
        )
    try:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    except (TypeError, ValueError) as error:
        raise InputError(f"class_weight={class_weight!r} cannot be used ({error})") from error
    return weights * (columns @ as_vector(factors, "class_weight", nonnegative=True))


def _require_two(classes: Any) -> None:
    if classes.size < 2:
        raise InputError(
            f"y has at most one class, {classes.tolist()}, in rows of positive weight; "
            "a classifier needs at least two"
        )

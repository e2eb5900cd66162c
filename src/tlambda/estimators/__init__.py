"""scikit-learn estimators for any penalty."""

from tlambda.estimators.classifier import IndicatorClassifier
from tlambda.estimators.logistic import RegularizedClassifier, RegularizedClassifierCV
from tlambda.estimators.regressors import RegularizedRegressor, RegularizedRegressorCV

__all__ = [
    "IndicatorClassifier",
    "RegularizedClassifier",
    "RegularizedClassifierCV",
    "RegularizedRegressor",
    "RegularizedRegressorCV",
]

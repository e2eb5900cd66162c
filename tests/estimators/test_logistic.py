"""The classifiers' class weights, rare classes and offsets, against scikit-learn."""

import numpy as np
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import tlambda as tl
from tlambda.estimators import IndicatorClassifier, RegularizedClassifier, RegularizedClassifierCV

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(60, 3)), RANDOM.uniform(0.5, 2, 60)
THREE = np.digitize(X[:, 0] + RANDOM.normal(size=60), [0, 1.5])
EXACT = {"C": 0.5, "solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.parametrize("y", [THREE, THREE // 2], ids=["three", "two"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 4}])
def test_class_weights_and_log_probabilities(class_weight, y):
    theirs = LogisticRegression(class_weight=class_weight, **EXACT).fit(X, y, WEIGHTS)
    for ours in RegularizedClassifier(lam=1), RegularizedClassifierCV(grid=[1], cv=2):
        ours.set_params(penalty=tl.Ridge(), class_weight=class_weight).fit(X, y, WEIGHTS)
        assert ours.predict_log_proba(X) == pytest.approx(theirs.predict_log_proba(X))
    by_indicators = IndicatorClassifier(lam=1, class_weight=class_weight).fit(X, y)
    assert (
        by_indicators.predict(X) == RidgeClassifier(class_weight=class_weight).fit(X, y).predict(X)
    ).all()


def test_a_class_weight_that_cannot_be_used():
    for class_weight in "even", {7: 2}, {0: -1}:
        with pytest.raises(tl.InputError, match="class_weight"):
            RegularizedClassifier(class_weight=class_weight).fit(X, THREE)


def test_a_class_of_weight_zero_has_probability_zero():
    ours = RegularizedClassifier(tl.Ridge(), lam=2).fit(X, THREE, THREE != 1)
    theirs = LogisticRegression(**EXACT).fit(X[THREE != 1], THREE[THREE != 1])
    assert ours.predict_proba(X) == pytest.approx(np.insert(theirs.predict_proba(X), 1, 0, axis=1))
    assert ours.decision_function(X) == pytest.approx(X @ ours.coef_.T + ours.intercept_)


@pytest.mark.parametrize("y", [THREE, THREE // 2], ids=["three", "two"])
def test_a_class_that_has_all_the_weight_is_certain(y):
    ours = RegularizedClassifier().fit(X, y, y == 1)
    assert (ours.predict_proba(X)[:, 1] == 1).all()
    assert ours.decision_function(X) == pytest.approx(
        (X @ ours.coef_.T + ours.intercept_).squeeze()
    )


@pytest.mark.parametrize("common", [THREE // 2, 0 * THREE], ids=["three", "two"])
def test_bagging_with_a_rare_class(common):
    y = np.r_[2, 2, common[2:]]
    ours, theirs = (
        BaggingClassifier(model, 20, random_state=0).fit(X, y).predict_proba(X)
        for model in (RegularizedClassifier(tl.Ridge(), lam=1), LogisticRegression(C=0.5))
    )
    assert ours == pytest.approx(theirs, abs=2e-3)


def test_the_score_takes_the_offset():
    y, offset = THREE // 2, 40 * (THREE // 2) - 20 + 30 * (np.arange(60) == THREE.argmin())
    ours = RegularizedClassifier(lam=1e3, intercept=False).fit(X, y, offset=offset)
    assert ours.score(X, y, offset=offset) == 59 / 60
    with pytest.raises(tl.InputError, match="fitted with an offset"):
        ours.score(X, y)

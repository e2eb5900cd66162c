"""Scorers give what they give for scikit-learn's own models on the same folds."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import tlambda as tl
from tlambda.estimators import RegularizedClassifierCV, RegularizedRegressor

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(60, 3)), RANDOM.integers(2, 9, 60)
MARKS = 1 * (RANDOM.random((60, 3)) < expit(X))
PAIRS = list(KFold(3).split(X))
THEIRS = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12)  # λ = 1.5 on all the rows


def scores(y, scoring, loss="logistic", lam=1.5, folds=PAIRS, **options):
    problem = tl.Problem(X, y, tl.Ridge(), loss=loss, **options)
    return -tl.cross_validate(problem, folds=folds, grid=[lam], scoring=scoring).errors[:, 0]


@pytest.mark.parametrize("scoring", ["f1", "average_precision", "roc_auc", "neg_brier_score"])
@pytest.mark.parametrize(("loss", "lam"), [("logistic", 1.5), ("multinomial", 3)])
def test_two_classes_with_text_labels(loss, lam, scoring):
    expected = cross_val_score(THEIRS, X, MARKS[:, 0], cv=PAIRS, scoring=scoring)
    assert scores(np.where(MARKS[:, 0], "yes", "no"), scoring, loss, lam) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scoring", "metric", "sign"),
    [
        ("neg_brier_score", metrics.brier_score_loss, -1),
        ("top_k_accuracy", metrics.top_k_accuracy_score, 1),
    ],
)
def test_test_rows_that_lack_a_class(scoring, metric, sign):
    y = np.r_[2, 2, MARKS[2:, 0]]
    expected = [
        sign * metric(y[b], THEIRS.fit(X[a], y[a]).predict_proba(X[b]), labels=[0, 1, 2])
        for a, b in PAIRS[1:]
    ]
    assert scores(y, scoring, "multinomial", folds=PAIRS[1:]) == pytest.approx(expected)


def test_a_regression_scorer_sees_the_labels_themselves():
    y, scoring = 10 * MARKS[:, 0], "neg_mean_absolute_error"
    assert scores(y, scoring) == pytest.approx(
        cross_val_score(THEIRS, X, y, cv=PAIRS, scoring=scoring)
    )


def test_a_class_that_a_fold_never_saw_has_probability_zero():
    y, (train, test) = np.r_[0, 0, 1 + MARKS[2:, 0]], PAIRS[0]
    chances = np.c_[np.zeros(20), THEIRS.fit(X[train], y[train]).predict_proba(X[test])]
    assert scores(y, "accuracy", "multinomial", 3)[0] == THEIRS.score(X[test], y[test])
    brier = metrics.brier_score_loss(y[test], chances)
    assert scores(y, "neg_brier_score", "multinomial", 3)[0] == pytest.approx(-brier)


@pytest.mark.parametrize("columns", [2, 3])
@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "roc_auc", "average_precision"])
def test_several_logistic_responses_are_multilabel(scoring, columns):
    y = MARKS[:, :columns]
    expected = cross_val_score(OneVsRestClassifier(THEIRS), X, y, cv=PAIRS, scoring=scoring)
    assert scores(y, scoring) == pytest.approx(expected)


def test_proportions_are_scored_as_trials_or_as_numbers():
    y, (train, test) = MARKS.mean(axis=1), PAIRS[0]
    chances = (
        tl.Problem(X[train], y[train], tl.Ridge(), loss="logistic").penalized(1).predict(X[test])
    )
    auc = metrics.roc_auc_score(MARKS[test].ravel(), chances.repeat(3))
    assert scores(y, "roc_auc")[0] == pytest.approx(auc)
    assert scores(y, "r2")[0] == pytest.approx(metrics.r2_score(y[test], chances))


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda m, X, y: -abs(m.predict(X) - y).max()])
def test_a_scorer_that_takes_no_weights(scoring):
    y, (train, test) = X[:, 0] + MARKS[:, 1], PAIRS[0]
    theirs = Ridge(1.5 * WEIGHTS[train].sum() / WEIGHTS.sum()).fit(
        X[train], y[train], WEIGHTS[train]
    )
    with pytest.warns(UserWarning, match="unweighted"):
        found = scores(y, scoring, "squared", weights=WEIGHTS)[0]
    assert found == pytest.approx(-abs(theirs.predict(X[test]) - y[test]).max())


def test_a_users_loss_is_scored_through_its_inverse_link():
    def poisson(eta, y):
        return cp.exp(eta) - cp.multiply(y, eta)

    class Poisson(tl.losses.Loss):
        expression = staticmethod(poisson)

    own = scores(WEIGHTS, "neg_mean_poisson_deviance", tl.loss(poisson, predict=np.exp))
    assert own == pytest.approx(scores(WEIGHTS, "neg_mean_poisson_deviance", "poisson"))
    for loss in tl.loss(poisson), Poisson():
        with pytest.raises(tl.InputError, match="linear_predictor"):
            scores(WEIGHTS, "r2", loss)
        with pytest.raises(tl.InputError, match="linear_predictor"):
            RegularizedRegressor(lam=1, loss=loss).fit(X, WEIGHTS).score(X, WEIGHTS)


def test_a_users_classifier_has_probabilities_only_through_its_inverse_link():
    def chosen(**link):
        loss = tl.loss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta), **link)
        options = {"cv": PAIRS, "grid": [1.5], "scoring": "neg_log_loss"}
        return RegularizedClassifierCV(tl.Ridge(), loss=loss, **options).fit(X, MARKS[:, 0])

    expected = cross_val_score(THEIRS, X, MARKS[:, 0], cv=PAIRS, scoring="neg_log_loss")
    model = chosen(predict=expit)
    assert -model.cv_.errors[:, 0] == pytest.approx(expected)
    assert model.predict_proba(X)[:, 1] == pytest.approx(expit(model.decision_function(X)))
    with pytest.raises(tl.InputError, match="inverse link"):
        chosen()

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from reference import error, regression
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tlambda as tl
from tlambda.estimators import RegularizedRegressor, RegularizedRegressorCV

X, y = regression(60, 8, noise=3)
LAMS = np.geomspace(300, 1, 12)


def test_weights_and_both_forms():
    weights = np.arange(60) % 3
    expected = linear_model.Ridge(alpha=7).fit(X, y, weights)
    for level in {"lam": 7}, {"t": expected.coef_ @ expected.coef_}:
        model = RegularizedRegressor(tl.Ridge(), **level).fit(X, y, weights)
        assert error(model.predict(X), expected.predict(X)) < 1e-8
        assert model.lam_ == pytest.approx(7)


@pytest.mark.parametrize(("level", "message"), [({}, "neither"), ({"t": 1, "lam": 1}, "both")])
def test_exactly_one_level(level, message):
    with pytest.raises(tl.InputError, match=message):
        RegularizedRegressor(tl.Lasso(), **level).fit(X, y)


def test_a_users_penalty_and_constraints():
    own = tl.penalty(lambda b: cp.norm1(b))
    model = clone(RegularizedRegressor(own, lam=12, subject_to=lambda b: [b >= 0]))
    expected = linear_model.Lasso(alpha=0.1, positive=True, tol=1e-12).fit(X, y)
    assert error(model.fit(X, y).coef_, expected.coef_) < 1e-5


def test_grid_search_in_a_pipeline_scores_as_scikit_learns_own():
    def scores(model, level, levels, ratio):
        pipeline = make_pipeline(StandardScaler(), model)
        name = pipeline.steps[1][0]
        grid = [{f"{name}__{level}": [v], f"{name}__{ratio}": [0.2, 0.9]} for v in levels]
        return GridSearchCV(pipeline, grid, cv=3).fit(X, y).cv_results_["mean_test_score"]

    ours = scores(RegularizedRegressor(tl.ElasticNet(0.5)), "lam", [8, 40], "penalty__l1_ratio")
    theirs = scores(linear_model.ElasticNet(tol=1e-12), "alpha", [0.1, 0.5], "l1_ratio")
    assert error(ours, theirs) < 1e-7


def test_grid_search_over_budgets():
    search = GridSearchCV(RegularizedRegressor(tl.Lasso()), {"t": [0.01, 4]}, cv=3).fit(X, y)
    assert np.abs(search.best_estimator_.coef_).sum() == pytest.approx(4)


def test_cross_validation_chooses_as_lasso_cv_does():
    folds = KFold(5, shuffle=True, random_state=1)
    expected = linear_model.LassoCV(alphas=LAMS / 120, cv=folds, tol=1e-12).fit(X, y)
    model = RegularizedRegressorCV(grid=LAMS, cv=folds).fit(X, y)
    assert model.lam_ == pytest.approx(120 * expected.alpha_)
    assert error(model.coef_, expected.coef_) < 1e-7
    assert model.set_params(rule="one_se").fit(X, y).lam_ > 120 * expected.alpha_


def test_groups_reach_the_splitter():
    groups = np.arange(60) % 4
    folds = list(GroupKFold(4).split(X, y, groups))
    expected = linear_model.LassoCV(alphas=LAMS / 120, cv=folds, tol=1e-12).fit(X, y)
    model = RegularizedRegressorCV(grid=LAMS, cv=GroupKFold(4)).fit(X, y, groups=groups)
    assert error(model.cv_.mean, expected.mse_path_.mean(axis=1)) < 1e-7
    with pytest.raises(tl.InputError, match="groups"):
        RegularizedRegressorCV().fit(X, y, groups=groups)


def test_unknown_rule():
    with pytest.raises(tl.InputError, match="rule='min'"):
        RegularizedRegressorCV(rule="min").fit(X, y)


def test_a_search_scores_with_the_offset():
    offset = 1 - X[:, 0]  # so that without it the empty model looks best
    counts = np.random.default_rng(0).poisson(np.exp(offset + 0.8 * X[:, 0]))
    model, grid = RegularizedRegressor(tl.Lasso(), loss="poisson"), {"lam": [5, 1e5]}
    expected = []
    for train, test in KFold(3).split(X):
        part = tl.Problem(X[train], counts[train], tl.Lasso(), loss="poisson", offset=offset[train])
        means = part.penalized(5).predict(X[test], offset[test])
        expected.append(sklearn.metrics.r2_score(counts[test], means))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = GridSearchCV(clone(model).set_fit_request(offset=True), grid, cv=3)
        routed.fit(X, counts, offset=offset)
    frame = pd.DataFrame(X).add_prefix("x").assign(e=offset)
    named = GridSearchCV(model, grid, cv=3, scoring="r2").fit(frame, counts, offset="e")
    for search in routed, named:
        assert search.cv_results_["mean_test_score"][0] == pytest.approx(np.mean(expected))
    with pytest.raises(tl.InputError, match="fitted with an offset"):
        GridSearchCV(model, grid, error_score="raise").fit(X, counts, offset=offset)


def test_proportions_are_regressed_and_labels_are_not():
    model, x = RegularizedRegressor(lam=0, loss="logistic"), [[0], [1]]
    assert model.fit(x, [0.04, 0.06], [50, 50]).predict(x) == pytest.approx([0.04, 0.06])
    with pytest.raises(tl.InputError, match="use RegularizedClassifier"):
        model.fit(x, [0, 1])

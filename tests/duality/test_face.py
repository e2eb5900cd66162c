"""Degrees of freedom and uniqueness, from the face of a solution."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from reference import opaque, regression
from scipy import sparse

import tlambda as tl

HINGE = tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
MEDIAN = tl.loss(lambda eta, y: cp.abs(y - eta) / 2)


def by_differences(X, y, penalty, lam, loss):
    """The trace of −∂(b₀ + X·b)/∂offset, less the intercept."""

    def fitted(offset):
        fit = tl.Problem(X, y, penalty, loss=loss, offset=offset).penalized(lam)
        return fit.linear_predictor(X)

    steps = 1e-5 * np.eye(len(y))
    return sum((fitted(-h) - fitted(h)) @ h for h in steps) / 2e-10 - 1


@pytest.mark.parametrize(
    ("shape", "penalty", "lam", "loss"),
    [
        ((14, 5), tl.Lasso() + tl.FusedLasso() + 0.1 * tl.Ridge(), 3, "squared"),
        ((8, 20), tl.GroupLasso(np.arange(20) // 4) + 0.1 * tl.Ridge(), 2, "squared"),
        ((8, 20), tl.Berhu(0.1), 0.3, "squared"),
        ((8, 12), tl.Norm(1.5), 2, "squared"),
        ((14, 5), tl.Ridge(), 1, "sqrt"),
        ((8, 12), tl.Ridge(), 3, "sqrt"),
        ((12, 4), opaque(cp.sum_squares), 1, "sqrt"),
        ((14, 5), tl.GroupLasso([0, 0, 1, 1, 1]), 0.5, "logistic"),
        ((12, 4), tl.Ridge(), 1, "quantile"),
    ],
    ids=repr,
)
def test_df_is_the_divergence_of_the_fit(shape, penalty, lam, loss):
    X, y = regression(*shape)
    y = y > np.median(y) if loss == "logistic" else y
    df = tl.Problem(X, y, penalty, loss=loss).penalized(lam).df
    assert df == pytest.approx(by_differences(X, y, penalty, lam, loss), abs=1e-4)


def test_tied_rows_at_a_kink_share_their_leverage():
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((60, 15)) < 0.4)
    y = np.round(X[:, :3].sum(axis=1) + 0.6 * random.normal(size=60))
    named, written = (
        tl.Problem(X, y, tl.Lasso(), loss=loss).penalized(0.7) for loss in ("quantile", MEDIAN)
    )
    assert named.df == written.df == named.support.size
    empty = tl.Problem(X, np.arange(60) % 7 == 0, tl.Lasso(), loss=HINGE).penalized(1000)
    assert (empty.support.size, empty.df) == (0, 0)


def test_a_loss_that_ignores_the_intercept_spends_no_df_on_it():
    def cox(eta, y):
        time, status = y.T
        return sum(cp.log_sum_exp(eta[time >= t]) for t in time[status == 1]) - status @ eta

    X, y = regression(16, 3)
    survival = np.c_[np.exp(y / 4) + np.arange(16) % 3, np.arange(16) % 4 > 0]
    fit = tl.Problem(X, survival, tl.Lasso(), loss=tl.loss(cox)).penalized(0.01)
    assert (fit.df, fit.intercept) == (3, 0)


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Slope(np.ones(2400)), tl.ElasticNet(1.0)])
def test_repeated_columns_count_once(penalty):
    X = sparse.random_array((2100, 1200), density=0.002, rng=0, format="csc")
    y = X[:, :5].sum(axis=1) + 0.01 * np.random.default_rng(0).normal(size=2100)
    once = tl.Problem(X, y, tl.Lasso()).penalized(0.05)
    twice = tl.Problem(sparse.hstack([X, X]), y, penalty).penalized(0.05)
    assert (twice.df, once.unique, twice.unique) == (once.support.size, True, False)


def factor_data():
    random = np.random.default_rng(3)
    levels = np.arange(120) % 10
    return np.eye(10)[levels], 3.0 * levels + 0.1 * random.normal(size=120)


@pytest.mark.parametrize("penalty", [tl.Lasso(), opaque(cp.norm1)], ids=repr)
def test_an_even_number_of_dummies_leaves_the_median_free(penalty):
    X, y = factor_data()
    even, odd = tl.Problem(X, y, penalty), tl.Problem(X[X[:, 9] == 0, :9], y[X[:, 9] == 0], penalty)
    assert [even.penalized(1).unique, odd.penalized(1).unique] == [False, True]
    assert [even.constrained(73).unique, odd.constrained(59).unique] == [False, True]
    assert "unique" in str(even.penalized(1)) and "unique" not in str(odd.penalized(1))


def test_what_else_is_unique():
    (X, y), (wide, z) = regression(30, 5), regression(20, 150)
    twice = np.c_[X, X[:, 0]]
    for data, target, penalty, loss, lam, is_unique in [
        (wide, z, tl.Lasso(), "squared", 3, True),
        (wide, z, tl.GroupLasso(np.arange(150) // 10), "squared", 3, True),
        (wide, z > 0, tl.Lasso(), "logistic", 1, True),
        (wide, z, tl.Lasso(), "squared", 0, False),
        (X, y, tl.Lasso(), "squared", 0, True),
        (twice, y, tl.Ridge(), "squared", 3, True),
        (twice, y, tl.Lasso(), "squared", 3, False),
        (twice, y, tl.Lasso(), "squared", 1e6, True),
        (X, y, tl.Lasso(), "quantile", 1.234, True),
        (twice, y, tl.Lasso(), "quantile", 1.234, False),
        (X, np.arange(30) % 3, tl.FusedLasso(), "multinomial", 0.5, False),
    ]:
        fit = tl.Problem(data, target, penalty, loss=loss).penalized(lam)
        assert fit.unique is is_unique, (data.shape, penalty, loss, lam)


def test_a_budget_picks_one_fit_from_the_many_at_its_lam():
    problem = tl.Problem(*regression(30, 5), tl.Lasso(), loss="quantile")
    fit = problem.constrained(0.4321)
    assert (fit.unique, problem.penalized(fit.lam).unique) == (True, False)


def test_a_pickled_fit_keeps_what_was_read():
    fit = tl.Problem(*factor_data(), tl.Berhu()).penalized(1)
    assert pickle.loads(pickle.dumps(fit)).unique is None
    found = fit.df, fit.unique
    assert ((copy := pickle.loads(pickle.dumps(fit))).df, copy.unique) == found

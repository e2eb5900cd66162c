"""An infinite weight gives the fit without its feature."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression
from scipy import sparse

import tlambda as tl

W = np.array([1, np.inf, 0, 2, np.inf, np.inf, 1])
KEPT = np.inf > W
GROUPS = np.array([0, 1, 0, 2, 1, 1, 2])
D = np.diff(np.eye(7), axis=0)
HUBER = opaque(lambda b: cp.sum(cp.huber(b)))

PAIRS = [
    (tl.Lasso(W), tl.Lasso(W[KEPT])),
    (tl.Ridge(W), tl.Ridge(W[KEPT])),
    (tl.GroupLasso(GROUPS, {0: 1, 1: np.inf, 2: 3}), tl.GroupLasso(GROUPS[KEPT], [1, 3])),
    (2 * tl.Lasso(W) + tl.Ridge(), 2 * tl.Lasso(W[KEPT]) + tl.Ridge()),
    (tl.Ridge(W) + tl.Tikhonov(D), tl.Ridge(W[KEPT]) + tl.Tikhonov(D[:, KEPT])),
    (tl.Lasso(W) + tl.FusedLasso(), tl.Lasso(W[KEPT]) + tl.GeneralizedLasso(D[:, KEPT])),
    (tl.Lasso(W) + HUBER, tl.Lasso(W[KEPT]) + HUBER),
]
each_pair = pytest.mark.parametrize(("penalty", "rest"), PAIRS, ids=[repr(g) for g, _ in PAIRS])


def assert_same(fit, right, accuracy=1e-6):
    assert not fit.coef[~KEPT].any()
    assert error(fit.coef[KEPT], right.coef) < accuracy
    assert fit.t == pytest.approx(right.t, rel=accuracy, abs=1e-9)


@each_pair
@pytest.mark.parametrize(("n", "kind"), [(30, np.array), (4, np.array), (30, sparse.csc_array)])
def test_every_form(penalty, rest, n, kind):
    X, y = regression(n, 7)
    problem, twin = tl.Problem(kind(X), y, penalty), tl.Problem(kind(X[:, KEPT]), y, rest)
    assert (problem.t_max, problem.lam_max) == pytest.approx((twin.t_max, twin.lam_max), rel=1e-5)
    assert_same(problem.penalized(0), twin.penalized(0))
    fit, right = (each.constrained(twin.t_max / 2) for each in (problem, twin))
    assert_same(fit, right)
    assert fit.solver == right.solver and fit.df == pytest.approx(right.df)
    assert_same(problem.penalized(right.lam, "cvxpy", polish=False), right, 1e-4)
    for name in penalty.encodings:
        assert_same(problem.constrained(right.t, encoding=name, polish=False), right, 1e-4)


@each_pair
def test_the_studies(penalty, rest):
    X, y = regression(30, 7)
    problem, twin = tl.Problem(X, y, penalty), tl.Problem(X[:, KEPT], y, rest)
    assert tl.verify(problem, t=twin.t_max / 2).ok
    ours, right = (tl.cross_validate(each, folds=3, grid=[9, 1]) for each in (problem, twin))
    assert ours.mean == pytest.approx(right.mean, rel=1e-6)
    if (fit := problem.penalized(3)).support is not None:
        assert_same(tl.refit(problem, fit), tl.refit(twin, twin.penalized(3)))


def test_side_constraints_cannot_spend_an_excluded_feature():
    X, y = regression(30, 7)
    problem, twin = (
        tl.Problem(X[:, kept], y, tl.Lasso(W[kept]), subject_to=lambda b: [cp.sum(b) == 50])
        for kept in (slice(None), KEPT)
    )
    assert_same(problem.penalized(3), twin.penalized(3))


def test_ridge_studies_and_a_saved_fit(tmp_path):
    X, y = regression(30, 7)
    problem, twin = tl.Problem(X, y, tl.Ridge(W)), tl.Problem(X[:, KEPT], y, tl.Ridge(W[KEPT]))
    ours, right = (tl.leave_one_out(each, [9, 1]) for each in (problem, twin))
    assert ours.mean == pytest.approx(right.mean)
    tl.save(fit := problem.penalized(3), tmp_path / "fit.json")
    assert np.array_equal(tl.load(tmp_path / "fit.json").predict(X), fit.predict(X))


def test_every_feature_may_be_excluded():
    X, y = regression(30, 3)
    fit = tl.Problem(X, y, tl.Lasso([np.inf] * 3)).penalized(0)
    assert not fit.coef.any() and fit.intercept == pytest.approx(y.mean())


def test_the_closed_forms():
    assert tl.Lasso(W).value(np.ones(7)) == np.inf and tl.Lasso(W).value(1.0 * KEPT) == 4
    assert "prox against the expression" in tl.check_penalty(tl.Lasso(W))

import mpmath
import numpy as np
import pytest
from exact import NEARLY_DEPENDENT, hard_data, nearly_dependent, stacked_ridge
from reference import error, regression
from scipy import sparse
from sklearn.linear_model import RidgeCV

import tlambda as tl


def by_refits(X, y, penalty, lams, weights, intercept):
    squares = []
    for i in range(y.size):
        rest = np.arange(y.size) != i
        problem = tl.Problem(X[rest], y[rest], penalty, intercept, weights=weights[rest])
        squares.append((y[i] - problem.path(lams=lams).predict(X[[i]])[0]) ** 2)
    return weights @ squares / weights.sum()


def test_three_integers():
    problem = tl.Problem([[1], [2], [3]], [1, 2, 2], tl.Ridge(), intercept=False)
    assert tl.leave_one_out(problem, [1]).mean[0] == pytest.approx(0.286853, abs=5e-7)


@pytest.mark.parametrize("shape", [(14, 5), (9, 20), (9, 8)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", ["ridge", "weighted", "tikhonov"])
def test_equals_n_refits(shape, intercept, name):
    X, y = regression(*shape)
    n, p = shape
    penalty = {
        "ridge": tl.Ridge(),
        "weighted": tl.Ridge(np.arange(p)),
        "tikhonov": tl.Tikhonov(np.diff(np.eye(p), axis=0)),
    }[name]
    lams, weights = [1, 0, 1e-9, 30, np.inf], np.r_[0, 1 + np.arange(n - 1) % 3]
    expected = by_refits(X, y, penalty, lams, weights, intercept)
    for data in (X, sparse.csr_array(X)):
        found = tl.leave_one_out(tl.Problem(data, y, penalty, intercept, weights=weights), lams)
        assert found.mean == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("kind", ["units", "polynomial"])
def test_equals_n_refits_on_hard_columns(kind):
    X, y = hard_data(kind)
    lams = [1e8, 1, 1e-8, 1e-16]
    found = tl.leave_one_out(tl.Problem(X, y, tl.Ridge()), lams)
    assert found.mean == pytest.approx(by_refits(X, y, tl.Ridge(), lams, np.ones(30), True), 1e-6)


@pytest.mark.parametrize("shape", [(150, 40), (40, 150)])
def test_default_grid_against_scikit_learn(shape):
    X, y = regression(*shape)
    problem = tl.Problem(X, y, tl.Ridge())
    found = tl.leave_one_out(problem)
    peer = RidgeCV(found.lams, store_cv_results=True).fit(X, y)
    assert error(found.mean, peer.cv_results_.mean(axis=0)) < 1e-8
    assert found.best.lam == peer.alpha_
    assert error(found.best.coef, peer.coef_) < 1e-8
    path, n = problem.path(lams=found.lams), y.size
    assert found.gcv == pytest.approx(path.rss / n / (1 - (path.dfs + 1) / n) ** 2, rel=1e-7)
    assert list(found.to_frame()) == ["lam", "df", "mean", "gcv"]
    assert "best lam" in repr(found)


def by_exact_refits(X, y, lam, weights, intercept):
    """The normal equations of each refit, in 80 digits."""
    with mpmath.workdps(80):
        A, z = mpmath.matrix(np.c_[X, np.ones((y.size, int(intercept)))]), mpmath.matrix(y)
        ridge, total = mpmath.diag([lam] * X.shape[1] + [0] * intercept), 0
        for i, weight in enumerate(weights):
            weighted = A.T * mpmath.diag(np.where(np.arange(y.size) == i, 0, weights).tolist())
            coef = mpmath.lu_solve(weighted * A + ridge, weighted * z)
            total += weight * (z[i] - (A[i, :] * coef)[0]) ** 2
        return float(total / weights.sum())


@pytest.mark.parametrize("heavy", [[1e6], [1e12], [1e12, 3e11], [1e-12]], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(12, 3), (6, 8)])
def test_rows_of_extreme_weight(shape, intercept, heavy):
    X, y = regression(*shape)
    weights, lams = np.ones(y.size), [1e-3, 1, 1e6, 1e13]
    weights[2 : 2 + len(heavy)] = heavy
    found = tl.leave_one_out(tl.Problem(X, y, tl.Ridge(), intercept, weights=weights), lams)
    expected = [by_exact_refits(X, y, lam, weights, intercept) for lam in lams]
    assert found.mean == pytest.approx(expected, rel=1e-7)


def test_a_row_that_nothing_else_predicts_is_refused():
    X, y = regression(10, 3)
    X[:, 0] = np.arange(10) == 4
    with pytest.raises(tl.InputError, match="row 4"):
        tl.leave_one_out(tl.Problem(X, y, tl.Ridge([0, 1, 1])))


def test_tikhonov_on_extreme_units_is_refused():
    problem = tl.Problem(*hard_data("units"), tl.Tikhonov(np.diff(np.eye(10), axis=0)))
    with pytest.raises(tl.InputError, match="scale='standard'"):
        tl.leave_one_out(problem)


@pytest.mark.parametrize("case", NEARLY_DEPENDENT, ids=str)
def test_equals_n_refits_on_nearly_dependent_data(case):
    (X, y), lam, errors = nearly_dependent(*case), 1e-3, []
    for i in range(y.size):
        A, z = np.delete(X, i, axis=0), np.delete(y, i)
        errors.append(y[i] - z.mean() - (X[i] - A.mean(axis=0)) @ stacked_ridge(A, z, lam))
    found = tl.leave_one_out(tl.Problem(X, y, tl.Ridge()), [lam])
    assert found.mean[0] == pytest.approx(np.mean(np.square(errors)), rel=1e-8)

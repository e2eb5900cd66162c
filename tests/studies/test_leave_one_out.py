import mpmath
import numpy as np
import pytest
from exact import NEARLY_DEPENDENT, hard_data, nearly_dependent, stacked_ridge
from reference import error, regression
from scipy import sparse
from sklearn.linear_model import RidgeCV

import tlambda as tl
from tlambda.estimators import RegularizedClassifierCV, RegularizedRegressorCV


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


def test_tikhonov_where_one_svd_cannot_serve():
    (X, y), penalty, lams = hard_data("units"), tl.Tikhonov(np.diff(np.eye(10), axis=0)), [30, 1]
    found = tl.leave_one_out(tl.Problem(X, y, penalty), lams)
    assert found.exact
    assert found.mean == pytest.approx(by_refits(X, y, penalty, lams, np.ones(30), True), 1e-6)


def test_tikhonov_with_too_many_columns_to_factor(monkeypatch):
    monkeypatch.setattr("tlambda.penalties.term_sum.DENSE_LIMIT", 4)
    (X, y), penalty = regression(14, 5), tl.Tikhonov(np.diff(np.eye(5), axis=0))
    expected = by_refits(X, y, penalty, [2], np.ones(14), True)
    assert tl.leave_one_out(tl.Problem(X, y, penalty), [2]).mean == pytest.approx(expected)
    with pytest.raises(tl.InputError, match="columns, and this problem has 5"):
        tl.ridge_svd(tl.Problem(X, y, penalty))


@pytest.mark.parametrize("case", NEARLY_DEPENDENT, ids=str)
def test_equals_n_refits_on_nearly_dependent_data(case):
    (X, y), lam, errors = nearly_dependent(*case), 1e-3, []
    for i in range(y.size):
        A, z = np.delete(X, i, axis=0), np.delete(y, i)
        errors.append(y[i] - z.mean() - (X[i] - A.mean(axis=0)) @ stacked_ridge(A, z, lam))
    found = tl.leave_one_out(tl.Problem(X, y, tl.Ridge()), [lam])
    assert found.mean[0] == pytest.approx(np.mean(np.square(errors)), rel=1e-8)


def refitted(X, y, penalty, loss, weights, **level):
    """Each row's loss above its least, from the fit to the other rows."""
    losses = []
    for i in range(len(y)):
        rest, one = np.arange(len(y)) != i, tl.losses.as_loss(loss)
        problem = tl.Problem(X[rest], y[rest], penalty, weights=weights[rest], loss=loss)
        eta, row = problem.path(**level)[0].linear_predictor(X[[i]]), 1.0 * y[[i]]
        losses.append(one.value(eta, row, np.ones(1)) - one.saturated(row, np.ones(1)))
    return np.array(losses)


GROUPS, FUSED = tl.GroupLasso(np.arange(12) // 3), tl.Lasso() + tl.FusedLasso()


@pytest.mark.parametrize("over", ["lams", "ts"])
@pytest.mark.parametrize(
    ("penalty", "loss"),
    [
        (tl.Lasso(), "squared"),
        (tl.Ridge(), "logistic"),
        (GROUPS, "two"),
        (FUSED, "logistic"),
        (GROUPS, "poisson"),
        (tl.ElasticNet(0.5), tl.losses.Huber(3)),
        (tl.RowGroups(), "multinomial"),
        ([tl.Lasso(), tl.Ridge()], "squared"),
    ],
    ids=str,
)
def test_any_penalty_and_smooth_loss_is_near_n_refits(penalty, loss, over):
    X, y = regression(60, 12, noise=2)
    ranks, weights = np.argsort(np.argsort(y)), 1.0 + np.arange(60) % 2
    y = {
        "two": np.c_[y, X[:, 0] - y],
        "logistic": ranks // 30,
        "multinomial": ranks // 20,
        "poisson": ranks // 12,
    }.get(loss, y)
    lam, loss = 2 if penalty is FUSED else 8, "squared" if loss == "two" else loss
    problem = tl.Problem(X, y, penalty, weights=weights, loss=loss)
    fit = problem.penalized([lam, lam] if isinstance(penalty, list) else lam)
    level = {over: [fit.lam if over == "lams" else fit.t]}
    found, expected = (
        tl.leave_one_out(problem, **level),
        refitted(X, y, penalty, loss, weights, **level),
    )
    optimism = np.average(expected, weights=weights) - (fit.loss - problem.design.least_loss) / 90
    assert not found.exact and optimism > 0.1 * found.mean[0]
    assert found.mean[0] == pytest.approx(
        np.average(expected, weights=weights), abs=0.15 * optimism
    )
    assert found.gcv[0] == pytest.approx(found.mean[0], abs=0.4 * optimism)
    assert np.median(np.abs(found.errors[:, 0] / (expected + 1e-12) - 1)) < 0.03


def test_the_lasso_is_exact_while_its_support_stays():
    X, y = regression(40, 3, noise=0.1)
    y, ones = y + X @ [3, -3, 3], np.ones(40)
    problem = tl.Problem(X, y, tl.Lasso())
    fit = problem.penalized(5)
    for level, df in ({"lams": [5]}, 4), ({"ts": [fit.t]}, 3):
        found = tl.leave_one_out(problem, **level)
        assert found.errors[:, 0] == pytest.approx(
            refitted(X, y, tl.Lasso(), "squared", ones, **level)
        )
        assert found.gcv[0] == pytest.approx(fit.rss / 40 / (1 - df / 40) ** 2)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_row_of_leverage_one_is_refitted_in_the_same_scales(kind):
    X, y = regression(20, 4)
    X[:, 0], y[7] = np.arange(20) == 7, y[7] + 30
    offset, rest, scales = np.arange(20) / 9, np.arange(20) != 7, X.std(axis=0)
    options = {"subject_to": lambda b: [b[1] >= 2], "offset": offset}
    found = tl.leave_one_out(
        tl.Problem(kind(X), y, tl.Lasso(), scale="standard", **options), [1, 3]
    )
    others = tl.Problem(X[rest], y[rest], tl.Lasso(scales), **options | {"offset": offset[rest]})
    assert found.errors[7] == pytest.approx((y[7] - others.path([1, 3]).predict(X, offset)[7]) ** 2)


def test_a_fit_that_interpolates_is_refitted_for_every_row():
    X, y = regression(8, 20)
    found = tl.leave_one_out(tl.Problem(X, y, tl.Lasso()), [1e-3, 0])
    assert found.mean == pytest.approx(by_refits(X, y, tl.Lasso(), [1e-3, 0], np.ones(8), True))
    assert np.isnan(found.gcv).all()


def test_the_estimators_and_comparisons_leave_one_out():
    X, y = regression(40, 6)
    found = tl.leave_one_out(problem := tl.Problem(X, y, tl.Lasso()))
    assert RegularizedRegressorCV(cv="loo").fit(X, y).lam_ == found.best.lam
    assert RegularizedRegressorCV(cv="loo", rule="one_se").fit(X, y).lam_ > found.best.lam
    classes = tl.leave_one_out(tl.Problem(X, y > 0, tl.Ridge(), loss="logistic"), [9, 3, 1, 0.3])
    model = RegularizedClassifierCV(tl.Ridge(), cv="loo", grid=classes.lams).fit(X, y > 0)
    assert model.lam_ == classes.best.lam
    both = tl.cross_validate({"a": problem, "b": tl.Problem(X, y, tl.Ridge())}, "t", "loo")
    assert both["a"].best.t == pytest.approx(found.best.t, rel=0.2) and not both["b"].exact


def test_what_leaving_one_out_cannot_take():
    X, y = regression(12, 3)
    for problem, cause in (
        (tl.Problem(X, y, tl.Lasso(), loss="quantile"), "smooth sum"),
        (tl.Problem(X, np.c_[np.exp(y), np.ones(12)], tl.Lasso(), loss="cox"), "smooth sum"),
        (tl.Problem.from_chunks([(X, y)], tl.Lasso()), "streamed"),
    ):
        with pytest.raises(tl.InputError, match=cause):
            tl.leave_one_out(problem)
    with pytest.raises(tl.InputError, match="scoring"):
        tl.cross_validate(tl.Problem(X, y, tl.Lasso()), folds="loo", scoring="r2")

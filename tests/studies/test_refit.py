import numpy as np
import pandas as pd
import pytest
from reference import error, regression
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import tlambda as tl


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array, pd.DataFrame, None])
@pytest.mark.parametrize("shape", [(60, 9), (20, 30)])
def test_it_is_least_squares_on_the_support(shape, holder):
    X, y = regression(*shape)
    X, weights = X * np.arange(1, shape[1] + 1) + 2, 1 + np.arange(len(y)) % 2
    if holder is None:
        problem = tl.Problem.from_chunks([(X, y, weights)], tl.Lasso(), scale="standard")
    else:
        problem = tl.Problem(holder(X), y, tl.Lasso(), scale="standard", weights=weights)
    fit = problem.penalized(0.15 * problem.lam_max)
    refit, chosen = tl.refit(problem, fit), X[:, fit.support]
    expected = LinearRegression().fit(chosen, y, weights).predict(chosen)
    assert 0 < refit.df == fit.support.size < shape[1]
    assert (refit.support == fit.support).all()
    assert refit.feature_names == fit.feature_names
    assert error(refit.predict(X), expected) < 1e-10
    assert refit.rss == pytest.approx(weights @ (y - expected) ** 2)
    assert (refit.lam, refit.t) == (0, pytest.approx(np.abs(refit.scaled_coef).sum()))


def test_an_empty_support_predicts_the_mean():
    X, y = regression(20, 3)
    problem = tl.Problem(X, y, tl.Lasso())
    refit = tl.refit(problem, problem.constrained(0))
    assert refit.predict(X) == pytest.approx(np.full(20, y.mean()))
    assert (refit.df, refit.rss) == (0, pytest.approx(20 * y.var()))


def test_refusals():
    X, y = regression(20, 3)
    problem = tl.Problem(X, y, tl.Lasso())
    signed = tl.Problem(X, y, tl.Lasso(), subject_to=lambda b: [b >= 0])
    for arguments, message in [
        ((problem, problem.penalized(9, solver="clarabel", polish=False)), "no exact zeros"),
        ((signed, signed.penalized(1)), "side constraints"),
        ((problem, problem.path(lams=[1])), "must be a Fit, not a Path"),
        ((problem, tl.Problem(X[1:], y[1:], tl.Lasso()).penalized(1)), "other data"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            tl.refit(*arguments)


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array, None])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_it_is_maximum_likelihood_on_the_support(loss, holder):
    X, y = regression(90, 9, noise=3)
    X, y, weights = X + 2, 1 * (y > 1), 1 + np.arange(90) % 2
    options = {"scale": "standard", "loss": loss}
    if holder is None:
        problem = tl.Problem.from_chunks([(X, y, weights)], tl.Lasso(), **options)
    else:
        problem = tl.Problem(holder(X), y, tl.Lasso(), weights=weights, **options)
    fit = problem.penalized(0.4 * problem.lam_max)
    theirs = LogisticRegression(C=1e30) if loss == "logistic" else PoissonRegressor(alpha=0)
    theirs.set_params(solver="newton-cholesky", tol=1e-12).fit(X[:, fit.support], y, weights)
    refit = tl.refit(problem, fit)
    assert 0 < refit.df == fit.support.size < 9
    assert error(refit.coef[fit.support], theirs.coef_.ravel()) < 1e-7
    assert error(refit.intercept, theirs.intercept_) < 1e-7
    empty = tl.refit(problem, problem.constrained(0))
    assert empty.predict(X) == pytest.approx(np.full(90, np.average(y, weights=weights)))


@pytest.mark.parametrize("loss", ["multinomial", "cox", "gamma", "quantile"])
def test_any_loss_gives_the_fit_on_those_columns(loss):
    X, y = regression(91, 9, noise=3)
    times = np.c_[np.exp(-y / 9), np.arange(91) % 4 > 0]
    y = {"multinomial": np.digitize(y, [0, 2]), "cox": times}.get(loss, np.exp(y / 4))
    penalty = tl.RowGroups() if loss == "multinomial" else tl.Lasso()
    problem = tl.Problem(X, y, penalty, loss=loss)
    fit = problem.penalized(0.5 * problem.lam_max)
    chosen = X[:, fit.support]
    expected = tl.Problem(chosen, y, tl.Ridge(), loss=loss).penalized(0).predict(chosen)
    assert fit.support.size < 9 and error(tl.refit(problem, fit).predict(X), expected) < 1e-7


def test_a_support_that_separates_the_classes_has_no_refit():
    X = regression(30, 3)[0]
    problem = tl.Problem(X, X[:, 0] > 0, tl.Lasso(), loss="logistic")
    with pytest.raises(tl.TlambdaError, match=r"refit on .* separat"):
        tl.refit(problem, problem.penalized(3))

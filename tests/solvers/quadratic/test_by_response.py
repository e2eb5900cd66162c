import numpy as np
import pytest
from reference import error, regression

import tlambda as tl

WEIGHTS = np.r_[0, np.inf, np.ones(28)]


@pytest.mark.parametrize("n", [20, 80])
@pytest.mark.parametrize(
    "penalty", [tl.Lasso(), tl.Lasso(WEIGHTS), tl.Ridge(WEIGHTS), tl.ElasticNet()], ids=repr
)
def test_each_response_is_fitted_as_if_alone_whatever_its_units(penalty, n):
    X, _ = regression(n, 30)
    Y = (X[:, :4] + np.random.default_rng(0).normal(size=(n, 4))) * [1e4, 1, 1e-4, 0]
    fit = tl.Problem(X, Y, penalty).penalized(1e-3, "native")
    alone = [tl.Problem(X, y, penalty).penalized(1e-3, "native") for y in Y.T]
    assert all(error(fit.coef[:, k], alone[k].coef) < 1e-8 for k in range(3))
    assert not fit.coef[:, 3].any()


def test_df_is_the_sum_of_the_ridge_fits():
    X, _ = regression(20, 30)
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    fit = tl.Problem(X, X[:, :3] ** 2, tl.Ridge()).penalized(5.0)
    assert fit.df == pytest.approx(3 * np.sum(squares / (squares + 5)), rel=1e-10)

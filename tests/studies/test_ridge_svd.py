import pickle

import numpy as np
import pytest
from reference import error, regression

import tlambda as tl


@pytest.mark.parametrize("shape", [(40, 8), (8, 20), (120, 50), (45, 130)])
def test_matches_numpy(shape):
    X, y = regression(*shape)
    svd, rank = tl.ridge_svd(tl.Problem(X, y, tl.Ridge())), min(shape[0] - 1, shape[1])
    _, values, right = np.linalg.svd(X - X.mean(axis=0))
    assert error(svd.singular_values, values[:rank]) < 1e-12
    assert error(np.abs(right[:rank] @ svd.directions), np.eye(rank)) < 1e-8
    assert error(svd.shrinkage(3), values[:rank] ** 2 / (values[:rank] ** 2 + 3)) < 1e-11
    assert "singular value" in repr(pickle.loads(pickle.dumps(svd)))


@pytest.mark.parametrize("shape", [(40, 8), (8, 20), (120, 50)])
@pytest.mark.parametrize("free", [0, 2])
def test_components_and_df_agree_with_the_fit(shape, free):
    X, y = regression(*shape)
    penalty = tl.Ridge(np.r_[np.zeros(free), np.linspace(1, 2, shape[1] - free)])
    problem = tl.Problem(X, y, penalty, scale="standard", weights=1 + np.arange(y.size) % 3)
    svd, fit = tl.ridge_svd(problem), problem.penalized(7)
    fitted = problem.penalized(np.inf).predict(X) + svd.components(7).sum(axis=1)
    assert error(fitted, fit.predict(X)) < 1e-11
    assert svd.df(7) == pytest.approx(fit.df)
    assert svd.lam_for_df(fit.df) == pytest.approx(7, rel=1e-9)
    assert (svd.lam_for_df(free), svd.lam_for_df(svd.df(0))) == (np.inf, 0)


def test_bad_input_is_named():
    X, y = regression(20, 4)
    svd = tl.ridge_svd(tl.Problem(X, y, tl.Ridge()))
    with pytest.raises(tl.InputError, match="from 0 to 4"):
        svd.lam_for_df(5)
    with pytest.raises(tl.InputError, match="negative"):
        svd.shrinkage(-1)
    with pytest.raises(tl.InputError, match="Lasso"):
        tl.ridge_svd(tl.Problem(X, y, tl.Lasso()))

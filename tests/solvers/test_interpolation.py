import cvxpy as cp
import numpy as np
import pytest
from reference import regression

import tlambda as tl
from tlambda.data.features import Features


@pytest.mark.parametrize(
    "penalty",
    [
        tl.ElasticNet(0.5),
        tl.GroupLasso(np.arange(30) // 3),
        tl.Slope(np.linspace(2, 1, 30)),
        tl.Norm(1.5),
        tl.penalty(lambda b: cp.norm1(b - 0.1)),
    ],
    ids=repr,
)
def test_t_max_is_the_least_g_among_interpolants(penalty):
    X, y = regression(10, 30)
    b, g = cp.Variable(30), penalty.bind(Features(30)).expression
    fits = (X - X.mean(axis=0))[1:] @ b == (y - y.mean())[1:]
    least = cp.Problem(cp.Minimize(g(b)), [fits]).solve(cp.CLARABEL)
    fit = tl.Problem(X, y, penalty).constrained(1e9)
    assert (fit.solver, fit.lam, fit.df) == ("multipliers", 0, 9)
    assert fit.t == pytest.approx(least, rel=1e-6)
    assert fit.predict(X) == pytest.approx(y, abs=1e-11)

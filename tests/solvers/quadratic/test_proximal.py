import cvxpy as cp
import numpy as np
import pytest
from reference import diabetes, error, opaque, regression

import tlambda as tl

SQUARES = opaque(cp.sum_squares, prox=lambda v, step: v / (1 + 2 * step))


def ridge(X, y, lam):
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(lam) * np.eye(X.shape[1])])
    q, r = np.linalg.qr(stacked)
    return np.linalg.solve(r, q[: len(y)].T @ (y - y.mean()))


def polynomial():
    x = np.linspace(0, 1, 40)
    return x[:, None] ** np.arange(1, 11), np.sin(6 * x)


@pytest.mark.parametrize("data", [diabetes, polynomial])
@pytest.mark.parametrize("lam", [1e-5, 1e-2, 1e3, 1e12])
def test_a_bare_prox_converges_on_ill_conditioned_data(data, lam):
    X, y = data()
    assert error(tl.Problem(X, y, SQUARES).penalized(lam, "native").coef, ridge(X, y, lam)) < 1e-8


@pytest.mark.parametrize("spread", [2, 4, 6, 8])
def test_a_stalled_iterate_is_never_returned(spread):
    X, y = regression(30, 6)
    X *= np.logspace(-spread, spread, 6)
    try:
        fit = tl.Problem(X, y, SQUARES).penalized(0.1, "native")
    except tl.SolverError:
        assert spread > 2
    else:
        assert error(fit.coef, ridge(X, y, 0.1)) < 1e-7


def test_a_prox_that_is_not_sparse_outgrows_the_working_set():
    X, y = regression(20, 700)
    assert error(tl.Problem(X, y, SQUARES).penalized(5, "native").coef, ridge(X, y, 5)) < 1e-8


def test_a_projection_that_excludes_zero():
    X, y = regression(30, 300)

    def simplex(v, step):
        levels = (np.cumsum(np.sort(v)[::-1]) - 1) / np.arange(1, v.size + 1)
        return np.maximum(v - levels.max(), 0)

    penalty = opaque(lambda b: (0 * cp.sum(b), [b >= 0, cp.sum(b) == 1]), prox=simplex)
    b = cp.Variable(300)
    cp.Problem(cp.Minimize(cp.sum_squares(y - X @ b)), [b >= 0, cp.sum(b) == 1]).solve("CLARABEL")
    fit = tl.Problem(X, y, penalty, intercept=False).penalized(1.0, "native")
    assert error(fit.coef, b.value) < 1e-5


def test_data_too_large_to_factor_takes_gradient_steps(monkeypatch):
    monkeypatch.setattr("tlambda.solvers.quadratic.proximal.FACTOR_LIMIT", 0)
    X, y = regression(30, 60)
    assert error(tl.Problem(X, y, SQUARES).penalized(5, "native").coef, ridge(X, y, 5)) < 1e-8


def test_a_faint_fused_lasso_on_a_few_strong_factors():
    X, y = regression(40, 250)
    X = X / 30 + X[:, :3] @ X[:3]
    problem = tl.Problem(X, y, tl.Lasso() + tl.FusedLasso(), intercept=False)
    fit, b = problem.penalized(2e-4 * problem.lam_max, "native"), cp.Variable(250)
    objective = cp.sum_squares(y - X @ b) + fit.lam * (cp.norm1(b) + cp.tv(b))
    least = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert fit.rss + fit.lam * fit.t == pytest.approx(least, rel=1e-6)

import cvxpy as cp
import numpy as np
import pytest
from reference import error
from scipy import sparse

import tlambda as tl


def signal(n):
    x = np.linspace(0, 1, n)
    return np.sin(12 * x) + (x > 0.5) + 0.3 * np.random.default_rng(0).normal(size=n)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("order", [0, 1])
def test_a_path_matches_cvxpy(order, is_weighted):
    y, d = signal(150), np.full(150, -2.0)
    w = np.random.default_rng(1).uniform(0.1, 5, 150) if is_weighted else np.ones(150)
    problem = tl.Problem(sparse.diags_array(d), y, tl.TrendFilter(order), False, weights=w)
    path = problem.path(points=5, ratio=1e-5, solver="native")
    for lam, coef in zip(path.lams[1:], path.coefs[1:], strict=True):
        b = cp.Variable(150)
        objective = w @ (y - cp.multiply(d, b)) ** 2 + lam * cp.norm1(cp.diff(b, order + 1))
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
        assert error(coef, b.value) < 1e-6


@pytest.mark.parametrize("share", [0.999, 1e-3, 1e-7])
@pytest.mark.parametrize("order", [0, 1])
def test_a_long_signal_is_certified_with_exact_pieces(order, share):
    problem = tl.Problem(sparse.eye_array(100_000), signal(100_000), tl.TrendFilter(order), False)
    fit = problem.penalized(share * problem.lam_max, "native")
    assert fit.certificate.rigorous
    assert fit.certificate.gap < 1e-8
    assert fit.df == order + 1 + np.count_nonzero(np.diff(fit.coef, order + 1))


@pytest.mark.parametrize("order", [0, 1])
def test_the_three_forms_agree(order):
    y = signal(3000)
    problem = tl.Problem(sparse.eye_array(3000), y, tl.TrendFilter(order), intercept=False)
    fit = problem.penalized(1e-3 * problem.lam_max, "native")
    for other in (problem.constrained(fit.t, "native"), problem.residual(fit.rss, "native")):
        assert other.lam == pytest.approx(fit.lam, rel=1e-8)
        assert error(other.coef, fit.coef) < 1e-9
    assert error(problem.penalized(0).coef, y) < 1e-15

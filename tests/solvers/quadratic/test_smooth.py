"""Smooth separable penalties, against closed forms, cvxpy and the cone program."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression
from scipy import sparse

import tlambda as tl

CURVED = {
    "bridge": lambda b: cp.sum(cp.abs(b) ** 1.5),
    "nearly lasso": lambda b: cp.sum(cp.abs(b) ** 1.1),
    "quartic": lambda b: cp.sum(b**4),
    "lasso + power of a norm": lambda b: cp.norm1(b) + cp.pnorm(b[1:], 1.5) ** 1.5,
    "log cosh": lambda b: cp.sum(cp.log_sum_exp(cp.vstack([5 * b, -5 * b]), axis=0)),
    "exp of abs": lambda b: cp.sum(cp.exp(cp.abs(b))),
    "divergence": lambda b: cp.sum(cp.kl_div(b, 0.5)),
    "barrier": lambda b: -cp.sum(cp.log(3 - b) + cp.log1p(b / 3)),
    "reciprocal": lambda b: cp.sum(cp.inv_pos(b + 1) + b),
    "1.5-norm": lambda b: 2 * cp.pnorm(b, 1.5),
    "4-norm": lambda b: cp.pnorm(b, 4),
}


@pytest.mark.parametrize("shape", [(40, 6), (10, 25)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", CURVED)
def test_it_matches_the_cone_program(name, shape):
    X, y = regression(*shape)
    problem = tl.Problem(X, y, tl.penalty(CURVED[name]))
    fit, right = problem.penalized(5.0), tl.Problem(X, y, opaque(CURVED[name])).penalized(5.0)
    assert (fit.solver, right.solver) == ("smooth", "newton") and fit.certificate.rigorous
    assert error(fit.coef, right.coef) < 1e-9
    assert fit.df == pytest.approx(right.df, abs=1e-6)
    assert problem.constrained(fit.t).lam == pytest.approx(5.0, rel=1e-8)


def test_orthogonal_columns_have_a_closed_form():
    """2(b − y) + λ·1.5·√b = 0 is a quadratic in √b."""
    y = np.array([1e-6, 0.3, 2.0, 1e3])
    problem = tl.Problem(sparse.eye_array(4), y, tl.penalty(CURVED["bridge"]), intercept=False)
    roots = 2 * y / (0.75 + np.sqrt(0.75**2 + 4 * y))
    assert problem.penalized(1.0).coef == pytest.approx(roots**2, rel=1e-12)


@pytest.mark.parametrize("make", [tl.penalty, opaque])
@pytest.mark.parametrize(
    ("name", "t_min", "has_kink"),
    [("reciprocal", 6, False), ("exp of abs", 6, True), ("divergence", 0, False)],
)
def test_the_ends(make, name, t_min, has_kink):
    X, y = regression(40, 6)
    problem = tl.Problem(X, y, make(CURVED[name]))
    assert problem.t_min == pytest.approx(t_min, abs=1e-12)
    lam_max = tl.Problem(X, y, tl.Lasso()).lam_max if has_kink else np.inf
    assert problem.lam_max == pytest.approx(lam_max, rel=1e-9)


def test_bounds_and_their_multipliers():
    X, y = regression(12, 30)
    b, g = cp.Variable(30), CURVED["bridge"]
    sides, loss = [b >= 0, b <= 0.4], cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ b)
    cp.Problem(cp.Minimize(loss + 2 * g(b)), sides).solve(cp.CLARABEL)
    fit = tl.Problem(X, y, tl.penalty(g), subject_to=lambda b: [b >= 0, b <= 0.4]).penalized(2.0)
    assert fit.solver == "smooth" and {0.0, 0.4} <= set(fit.coef)
    assert error(fit.coef, b.value) < 1e-3
    assert error(fit.duals[1], sides[1].dual_value) < 1e-3


def test_a_norm_up_to_lam_max():
    X, y = regression(15, 40)
    problem = tl.Problem(X, y, tl.Norm(1.5))
    path = problem.path(lams=problem.lam_max * np.array([1 - 1e-7, 0.9, 0.1, 1e-4]))
    for fit in path:
        gradient = 2 * (X - X.mean(axis=0)).T @ (y - fit.predict(X))
        slopes = np.sign(fit.coef) * np.sqrt(np.abs(fit.coef) / fit.t)
        assert fit.solver == "smooth" and error(gradient / fit.lam, slopes) < 1e-8


@pytest.mark.parametrize(
    ("g", "t_min"),
    [
        (lambda b: cp.sum(cp.exp(b)), 0),
        (lambda b: cp.sum(cp.logistic(b) - b) + 5, 5),
        (lambda b: cp.sum(cp.inv_pos(b)) + cp.abs(b[0] - 1), 1),
    ],
)
def test_a_least_g_that_is_never_attained(g, t_min):
    X, y = regression(40, 6)
    problem, b = tl.Problem(X, y, tl.penalty(g)), cp.Variable(6)
    assert problem.t_min == pytest.approx(t_min, abs=1e-12) and problem.lam_max == np.inf
    loss = cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ b)
    objective, fit = (
        cp.Problem(cp.Minimize(loss + 9 * g(b))).solve(cp.CLARABEL),
        problem.penalized(9),
    )
    assert fit.solver == "smooth" and fit.rss + 9 * fit.t == pytest.approx(objective, rel=1e-7)
    assert problem.constrained(fit.t).lam == pytest.approx(9, rel=1e-8)

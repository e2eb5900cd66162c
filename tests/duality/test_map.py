import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression

import tlambda as tl

PENALTIES = [tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.4), tl.FusedLasso(), tl.Berhu(0.5)]
SHAPES = [(30, 8), (8, 15)]


def kinked(b):
    return cp.sum(cp.maximum(cp.abs(b), 2 * cp.abs(b) - 1))


def kinked_prox(v, step):
    size = np.abs(v)
    return np.sign(v) * np.maximum(np.clip(size - step, 0, 1), size - 2 * step)


@pytest.mark.parametrize("prox", [None, kinked_prox])
def test_a_kink_in_g_has_an_interval_of_multipliers(prox):
    problem = tl.Problem([[1]], [3], opaque(kinked, prox=prox), intercept=False)
    assert problem.multipliers(1) == pytest.approx((2, 4), rel=1e-6)
    assert problem.multipliers(2) == pytest.approx((1.5, 1.5), rel=1e-6)
    lowest = problem.lambda_star(1), problem.constrained(1).lam, problem.residual(4).lam
    assert lowest == pytest.approx((2, 2, 2), rel=1e-6)


def test_a_side_constraint_makes_a_kink():
    problem = tl.Problem(np.eye(2), [5, 1], tl.Lasso(), False, subject_to=lambda b: [b[0] <= 2])
    assert problem.multipliers(2) == pytest.approx((2, 6), rel=1e-6)
    assert problem.constrained(2).duals == pytest.approx((4,), rel=1e-6)


def test_a_corner_holds_least_squares_for_a_range_of_lam():
    problem = tl.Problem([[1]], [5], tl.Lasso(), False, subject_to=lambda b: [b <= 2])
    assert problem.multipliers(2) == pytest.approx((0, 6), rel=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_round_trips(penalty, shape):
    problem = tl.Problem(*regression(*shape, seed=3), penalty)
    ts = problem.t_max * np.sort(np.random.default_rng(0).uniform(0.001, 0.999, 6))
    lams = [problem.lambda_star(t) for t in ts]
    assert (np.diff(lams) < 0).all()
    np.testing.assert_allclose([problem.budget(lam) for lam in lams], ts, rtol=1e-7)
    fit = problem.penalized(lams[2])
    assert problem.residual(fit.rss).lam == pytest.approx(fit.lam, rel=1e-6)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(("penalty", "degree"), [(tl.Lasso(), 1), (tl.Ridge(), 2)], ids=repr)
@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1e-8, 1), (1e8, 1), (1, 1e-8), (1, 1e8), (1e8, 1e-8)]
)
def test_units_rescale_the_answer_and_nothing_else(penalty, degree, x_unit, y_unit, solver):
    X, y = regression(30, 8)
    base, unit = tl.Problem(X, y, penalty).constrained(3), y_unit / x_unit
    fit = tl.Problem(X * x_unit, y * y_unit, penalty).constrained(3 * unit**degree, solver)
    assert error(fit.coef / unit, base.coef) < 1e-10
    assert fit.lam * unit**degree / y_unit**2 == pytest.approx(base.lam, rel=1e-9)
    assert list(fit.support) == list(base.support)


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge()], ids=repr)
def test_standard_scaling_makes_kilometres_and_metres_predict_alike(penalty):
    km, y = regression(30, 4)
    metres = km * [1000, 1, 1000, 1]
    fits = [tl.Problem(X, y, penalty, scale="standard").constrained(2) for X in (km, metres)]
    assert error(fits[0].predict(km), fits[1].predict(metres)) < 1e-12


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_the_ends_of_the_residual_form(solver):
    problem = tl.Problem(np.eye(3)[:, :2], [3, -2, 1], tl.Lasso(), intercept=False)
    slack, tight = problem.residual(20, solver), problem.residual(1, solver)
    assert (slack.t, slack.lam, tight.t, tight.lam) == pytest.approx((0, 6, 5, 0))
    assert problem.residual(3, solver).coef == pytest.approx([2, -1])
    with pytest.raises(tl.InfeasibleError, match="rss >= 1"):
        problem.residual(0.9, solver)


def test_a_faint_multiplier_is_right_without_a_formula():
    problem = tl.Problem(np.eye(3), [3, -2, 0.5], opaque(cp.norm1), intercept=False)
    assert problem.constrained(5.499997).lam == pytest.approx(2e-6, rel=1e-5)


def test_multipliers_are_plain_floats():
    problem = tl.Problem(np.eye(2), [3.0, 1.0], tl.Lasso(), intercept=False, scale="none")
    assert repr(problem.multipliers(1.0)) == "(4.0, 4.0)"

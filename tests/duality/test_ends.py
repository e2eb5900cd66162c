import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression
from scipy.optimize import linprog, nnls
from sklearn.datasets import load_digits

import tlambda as tl

X, Y = regression(40, 6)
A, Z = X - X.mean(axis=0), Y - Y.mean()
C = np.linspace(-1, 1, 6)


def posed(g, **options):
    return tl.Problem(X, Y, g if isinstance(g, tl.Penalty) else opaque(g), **options)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge(), opaque(cp.norm1)], ids=repr)
def test_a_slack_budget_is_least_squares_at_exactly_zero(penalty, solver):
    problem = posed(penalty)
    for t in (problem.t_max, 2 * problem.t_max, 1e30, np.inf):
        fit = problem.constrained(t, solver)
        assert fit.lam == 0.0 and not fit.binding
        assert error(fit.coef, np.linalg.lstsq(A, Z)[0]) < 1e-10
    assert problem.multipliers(2 * problem.t_max) == (0, 0)


def test_a_zero_budget_gives_lam_max():
    lam_max = 2 * np.abs(A.T @ Z).max()
    assert posed(tl.Lasso()).multipliers(0) == (pytest.approx(lam_max, rel=1e-12), np.inf)
    assert posed(tl.Ridge()).lambda_star(0) == np.inf
    assert not posed(tl.Ridge()).penalized(np.inf).coef.any()


@pytest.mark.parametrize("penalty", [tl.Lasso(), opaque(cp.norm1)], ids=repr)
def test_wide_t_max_is_basis_pursuit(penalty):
    X, y = regression(10, 25)
    A, z = X - X.mean(axis=0), y - y.mean()
    pursuit = linprog(np.ones(50), A_eq=np.hstack([A, -A])[1:], b_eq=z[1:]).fun
    problem = tl.Problem(X, y, penalty)
    assert problem.t_max == pytest.approx(pursuit, rel=1e-8)
    assert problem.constrained(1.5 * pursuit).t == pytest.approx(pursuit, rel=1e-8)
    assert problem.lambda_star(problem.t_max) == 0 < problem.lambda_star(0.999 * pursuit)


def test_t_min_need_not_be_zero():
    problem = posed(lambda b: cp.norm1(b - C) + cp.norm1(b))
    assert problem.t_min == pytest.approx(np.abs(C).sum(), rel=1e-9)
    with pytest.raises(tl.InfeasibleError, match=r"t_min=3\.6"):
        problem.constrained(3.5)
    # g is least on the box between 0 and c, so the fit there is bounded least squares.
    b = cp.Variable(6)
    box = [b >= np.minimum(C, 0), b <= np.maximum(C, 0)]
    cp.Problem(cp.Minimize(cp.sum_squares(Z - A @ b)), box).solve("CLARABEL")
    assert error(problem.constrained(3.6).coef, b.value) < 1e-6


def test_lam_max_of_a_shifted_norm():
    expected = 2 * np.abs(A.T @ (Z - A @ C)).max()
    assert posed(lambda b: cp.norm1(b - C)).lam_max == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("centre", "least"), [(1e4, 0), (1e4, 1e5), (30, 7), (3, 50)])
def test_the_fit_at_t_min_does_not_overshoot_a_kink(centre, least):
    problem = tl.Problem(X, Y, opaque(lambda b: cp.norm1(b - centre) + least))
    assert error(problem.constrained(least).coef, np.full(6, centre)) < 1e-8
    assert problem.lam_max == pytest.approx(2 * abs(A.T @ (Z - centre * A.sum(axis=1))).max(), 1e-5)


@pytest.mark.parametrize("subject_to", [None, lambda b: [b >= 0]], ids=["free", "positive"])
def test_the_fit_at_lam_max_is_the_fit_at_t_min(subject_to):
    problem = tl.Problem(X, Y, opaque(cp.norm1), subject_to=subject_to)
    assert abs(problem.penalized(problem.lam_max).coef).max() < 1e-9


@pytest.mark.parametrize("solver", ["clarabel", "ecos"])
def test_a_constant_column_does_not_run_off_along_a_free_ray(solver):
    pytest.importorskip(solver)
    digits = load_digits()
    data, y = digits.data[:200, :20], digits.target[:200]
    problem = tl.Problem(
        data, y, tl.TrendFilter(1), scale="standard", subject_to=lambda b: [cp.diff(b) >= 0]
    )
    # An increasing b is a constant plus steps, none of them negative.
    steps = np.cumsum((data - data.mean(axis=0))[:, ::-1], axis=1)
    least = nnls(np.column_stack([steps, -steps[:, -1]]), y - y.mean())[1] ** 2
    fit = problem.penalized(0, solver)
    assert fit.rss == pytest.approx(least, rel=1e-8) and np.diff(fit.coef).min() > -1e-8


def test_negative_entropy():
    problem = posed(lambda b: -cp.sum(cp.entr(b)))
    assert problem.t_min == pytest.approx(-6 / np.e, rel=1e-8)
    assert problem.lam_max == np.inf
    assert error(problem.constrained(problem.t_min).coef, np.full(6, 1 / np.e)) < 1e-6
    # Its domain, b >= 0, still holds at λ = 0.
    assert error(problem.penalized(0).coef, nnls(A, Z)[0]) < 1e-7
    assert problem.budget(problem.lambda_star(-1)) == pytest.approx(-1, rel=1e-6)


@pytest.mark.parametrize("subject_to", [None, lambda b: [cp.sum(b) == 0]], ids=["free", "sum 0"])
def test_least_squares_at_the_corner_of_the_domain(subject_to):
    entropy = opaque(lambda b: -cp.sum(cp.entr(b)))
    problem = tl.Problem(np.eye(3), [-1, -2, -3], entropy, False, subject_to=subject_to)
    fit = problem.constrained(1)
    assert problem.t_max == pytest.approx(0, abs=1e-8)
    assert fit.lam == 0 and fit.rss == pytest.approx(14)


def test_the_lasso_is_constant_on_the_simplex():
    problem = posed(tl.Lasso(), subject_to=lambda b: [b >= 0, cp.sum(b) == 1])
    assert (problem.t_min, problem.t_max) == pytest.approx((1, 1), rel=1e-9)
    assert problem.lam_max == problem.constrained(1).lam == 0
    assert len(problem.path()) == 1


@pytest.mark.parametrize(
    "g", [lambda b: cp.sum(cp.huber(b)), cp.sum_squares, lambda b: cp.sum(cp.abs(b) ** 1.1)]
)
def test_a_smooth_minimum_is_never_reached(g):
    assert posed(g).lam_max == np.inf


def test_a_side_constraint_makes_ridge_reach_its_minimum():
    problem = tl.Problem([[1]], [3], tl.Ridge(), intercept=False, subject_to=lambda b: [b >= 1])
    assert (problem.t_min, problem.lam_max) == pytest.approx((1, 2), rel=1e-6)


def test_lam_max_on_a_cycle_is_a_linear_program():
    edges = [(i, (i + 1) % 6) for i in range(6)]
    D, ones = np.eye(6) - np.roll(np.eye(6), 1, axis=1), A.sum(axis=1)
    pull = 2 * A.T @ (Z - ones * (ones @ Z) / (ones @ ones))
    bounds = np.block([[np.eye(6), -np.ones((6, 1))], [-np.eye(6), -np.ones((6, 1))]])
    balance = np.column_stack([D.T, np.zeros(6)])
    least = linprog(np.eye(7)[6], bounds, np.zeros(12), balance[1:], pull[1:], (None, None)).fun
    assert posed(tl.FusedLasso(edges)).lam_max == pytest.approx(least, rel=1e-7)


def test_a_t_min_that_is_not_attained_is_refused():
    problem = posed(lambda b: cp.sum(cp.exp(b)))
    assert (problem.t_min, problem.lam_max) == (0, np.inf)
    with pytest.raises(tl.InfeasibleError, match="never attains"):
        problem.constrained(0)
    assert problem.constrained(3).t == pytest.approx(3, rel=1e-7)


@pytest.mark.parametrize("g", [cp.sum, lambda b: -cp.sum(cp.log(b)), lambda b: cp.max(b)])
def test_unbounded_below(g):
    with pytest.raises(tl.InputError, match="unbounded below"):
        posed(g).penalized(1)


def test_contradictory_constraints():
    with pytest.raises(tl.InfeasibleError, match="contradict"):
        posed(tl.Lasso(), subject_to=lambda b: [b >= 1, cp.sum(b) <= 1]).penalized(1)


@pytest.mark.parametrize("side", [None, lambda b: [cp.sum(b) == 0.3]])
def test_the_fit_at_the_least_divergence_is_the_prior(side):
    problem = posed(lambda b: cp.sum(cp.kl_div(b, 0.05)), subject_to=side)
    assert problem.penalized(np.inf).coef == pytest.approx(np.full(6, 0.05), rel=1e-9)
    assert problem.lam_max == np.inf


@pytest.mark.parametrize("q", [2.5, 6])
def test_a_minimum_that_is_flat_to_rounding_error(q):
    problem = posed(lambda b: cp.sum(cp.abs(cp.diff(b)) ** q))
    level = A.sum(axis=1) @ Z / np.sum(A.sum(axis=1) ** 2)
    assert problem.penalized(np.inf).coef == pytest.approx(np.full(6, level), rel=1e-10)
    assert problem.lam_max == np.inf

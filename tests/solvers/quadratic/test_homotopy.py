import cvxpy as cp
import numpy as np
import pytest
from exact import HARD_KINDS, exact_lasso, hard_data
from reference import diabetes, error, load, problem_of, regression
from scipy import sparse
from scipy.optimize import linprog
from sklearn.linear_model import Lasso, lars_path

import tlambda as tl
from tlambda.data import design
from tlambda.results.solution import Solution
from tlambda.solvers.quadratic import sparse_lasso
from tlambda.solvers.quadratic.homotopy import Homotopy, restricted

SHAPES = [(60, 12), (30, 400), (150, 140), (500, 240)]


def lasso(X, y, weights=None, **options):
    return tl.Problem(X, y, tl.Lasso(weights), **options)


def lars(X, y):
    alphas, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=5000)
    return 2 * y.size * alphas, coefs.T


@pytest.mark.parametrize("case", load("knots.json"))
def test_reference_knots_in_every_form(case):
    problem = problem_of(case)
    for fit, knot in zip(problem.knots(), case["knots"], strict=True):
        for found in (fit, problem.penalized(knot["lam"]), problem.constrained(knot["t"])):
            assert error(found.coef, knot["coef"]) < 1e-9
            assert np.array_equal(found.coef == 0, np.array(knot["coef"]) == 0)
            assert found.lam == pytest.approx(knot["lam"], rel=1e-8)
            assert found.t == pytest.approx(knot["t"], rel=1e-8)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_three_forms_match_lars(shape, kind):
    X, y = regression(*shape)
    lams, coefs = lars(X, y)
    last = int(0.8 * lams.size)
    lams, coefs = (lams[:last] + lams[1 : last + 1]) / 2, (coefs[:last] + coefs[1 : last + 1]) / 2
    problem = lasso(kind(X), y)
    path = problem.path(lams=lams, solver="native")
    assert error(path.coefs, coefs) < 1e-9
    assert np.array_equal(path.dfs, np.count_nonzero(np.abs(coefs) > 1e-13, axis=1))
    for i in (0, last // 3, last - 1):
        for fit in (
            problem.penalized(lams[i], solver="native"),
            problem.constrained(path.ts[i], solver="native"),
            problem.residual(path.rss[i], solver="native"),
        ):
            assert error(fit.coef, coefs[i]) < 1e-9
            assert fit.lam == pytest.approx(lams[i], rel=1e-8)


@pytest.mark.parametrize("shape", [(60, 12), (20, 300)])
def test_knots_match_lars(shape):
    X, y = regression(*shape, rho=0.9)
    lams, coefs = lars(X, y)
    knots = lasso(X, y).knots()
    assert error(knots.lams, lams) < 1e-9
    assert error(knots.coefs, coefs) < 1e-8


def test_any_order_of_lam():
    X, y = regression(30, 400)
    problem = lasso(X, y)
    path = problem.path(points=12)
    engine = Homotopy(problem._model, 1e-8, 1)
    for i in np.random.default_rng(0).permutation(12):
        assert error(engine.penalized(path.lams[i]).coef, path.coefs[i]) < 1e-10


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_columns_against_extended_precision(kind):
    X, y = hard_data(kind)
    problem = lasso(X, y, intercept=False)
    for lam in problem.lam_max * np.geomspace(0.5, 1e-20, 8):
        coef = problem.penalized(lam, solver="native").coef
        assert error(coef, exact_lasso(X, y, np.sign(coef), lam)) < 1e-8


@pytest.mark.parametrize("shape", [(15, 40), (25, 500)])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_least_squares_is_basis_pursuit(shape, noise):
    X, y = regression(*shape, noise=noise)
    A, z = X - X.mean(axis=0), y - y.mean()
    parts = linprog(np.ones(2 * shape[1]), A_eq=np.hstack([A, -A]), b_eq=z).x.reshape(2, -1)
    expected = parts[0] - parts[1]
    for lam in (0, 1e-30):
        fit = lasso(X, y).penalized(lam, solver="native")
        assert error(fit.coef, expected) < 1e-8
        assert np.array_equal(fit.coef != 0, np.abs(expected) > 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_ties_dependent_columns_and_free_features(seed):
    random = np.random.default_rng(seed)
    X = random.integers(-1, 2, size=(8, 6)).astype(float)
    X = np.column_stack([X, X[:, 0], -X[:, 1], X[:, 2] + X[:, 3], np.zeros(8), 2 * X[:, 4]])
    y, weights = random.integers(-3, 4, size=8), random.choice([0, 1, 1, 1, 1, 2], size=11)
    knots = lasso(X, y, weights, intercept=False).knots()
    assert (np.diff(knots.lams) < 0).all()
    b, lam = cp.Variable(11), cp.Parameter(nonneg=True)
    model = cp.Problem(cp.Minimize(cp.sum_squares(y - X @ b) + lam * (weights @ cp.abs(b))))
    for i in range(len(knots) - 1):
        lam.value, middle = knots.lams[i : i + 2].mean(), knots.coefs[i : i + 2].mean(axis=0)
        objective = np.sum((y - X @ middle) ** 2) + lam.value * weights @ np.abs(middle)
        assert objective == pytest.approx(model.solve("CLARABEL"), rel=1e-7)


@pytest.mark.parametrize("distance", [1e-4, 1e-7, 1e-10])
def test_knots_where_nearly_equal_columns_trade_places(distance):
    X, y = regression(20, 30)
    X = np.hstack([X, X + distance * np.random.default_rng(1).normal(size=X.shape)])
    problem = lasso(X, y)
    knots = problem.knots()
    between = problem.path(lams=(knots.lams[1:] + knots.lams[:-1]) / 2)
    assert error(between.ts, (knots.ts[1:] + knots.ts[:-1]) / 2) < 1e-7


@pytest.mark.parametrize("t", [1e-9, 1e-15, 1e-200])
def test_a_tiny_budget_keeps_its_digits(t):
    X, y = diabetes()
    fit = lasso(X, y, scale="standard").constrained(t, solver="native")
    assert error(fit.scaled_coef, t * np.eye(10)[2]) < 1e-14


@pytest.mark.parametrize("shape", [(60, 12), (30, 400)])
def test_polish_repairs_a_wrong_support(shape):
    problem = lasso(*regression(*shape))
    fit = problem.penalized(problem.lam_max / 50)
    noisy = fit.coef + 1e-4 * np.random.default_rng(0).normal(size=shape[1])
    noisy[0], noisy[1] = 0.0, -noisy[1]
    for solve in (lambda e: e.penalized(fit.lam), lambda e: e.constrained(fit.t)):
        engine = Homotopy(problem._model, 1e-8, 1)
        engine.start_from(Solution(noisy, 1.01 * fit.lam))
        coef = solve(engine).coef
        assert error(coef, fit.coef) < 1e-10
        assert np.array_equal(coef == 0, fit.coef == 0)


def test_polish_keeps_the_solvers_choice_among_equal_columns():
    problem = lasso([[1, 1, 0], [0, 0, 1]], [3, 2], intercept=False)
    engine = Homotopy(problem._model, 1e-8, 1)
    engine.start_from(Solution(np.array([1e-9, 2.001, 0.999]), 2.0))
    assert engine.penalized(2.0).coef == pytest.approx([0, 2, 1], abs=1e-14)


def test_returning_to_python_changes_nothing(monkeypatch):
    problem = lasso(*regression(150, 140))
    expected = problem.path().coefs
    monkeypatch.setattr(restricted, "WORK_PER_CALL", 1)
    assert error(problem.path().coefs, expected) < 1e-12


@pytest.fixture(scope="module")
def large_sparse():
    random = np.random.default_rng(0)
    X = sparse.random_array((2100, 4000), density=0.004, format="csc", rng=random)
    return X, X[:, :30] @ random.normal(size=30) + 2 + 0.1 * random.normal(size=2100)


def test_large_sparse_matches_scikit_learn(large_sparse):
    X, y = large_sparse
    weights = 1.0 + np.arange(y.size) % 3
    problem = tl.Problem(X, y, tl.Lasso(), weights=weights)
    path = problem.path(points=20, ratio=0.03, solver="native")
    peer = Lasso(path.lams[-1] / 2 / weights.sum(), tol=1e-13).fit(X, y, weights)
    for fit in (path[-1], problem.constrained(path.ts[-1]), problem.residual(path.rss[-1])):
        assert fit.solver == "blocks"
        assert error(fit.coef, peer.coef_) < 1e-8


def test_large_sparse_with_signs_matches_scikit_learn(large_sparse):
    X, y = large_sparse
    problem = tl.Problem(X, y, tl.Lasso(), subject_to=lambda b: [b >= 0])
    fit = problem.penalized(problem.lam_max / 30)
    peer = Lasso(fit.lam / 2 / y.size, positive=True, tol=1e-13).fit(X, y)
    assert fit.solver == "separable"
    assert error(fit.coef, peer.coef_) < 1e-8


@pytest.mark.parametrize("duplicate", [False, True])
def test_least_squares_on_large_tall_sparse_data(duplicate, monkeypatch):
    monkeypatch.setattr(sparse_lasso, "SPARSE_FACTOR_LIMIT", 10)
    monkeypatch.setattr(design, "SPARSE_FACTOR_LIMIT", 10)
    random = np.random.default_rng(0)
    X = sparse.random_array((3000, 110), density=0.05, format="csc", rng=random)
    y = random.normal(size=3000)
    expected = np.linalg.lstsq(X.toarray(), y)[0]
    if duplicate:  # the doubled column fits as well for half the cost
        X, expected = sparse.hstack([X, 2 * X[:, [0]]]), np.r_[0, expected[1:], expected[0] / 2]
    fit = lasso(X, y, intercept=False).penalized(0, solver="native")
    assert error(fit.coef, expected) < 1e-9


@pytest.mark.parametrize("share", [0.05, 1e-3])
def test_one_level_on_many_columns_is_on_the_path(share, monkeypatch):
    X, y = regression(60, 400)
    problem = lasso(np.hstack([X, X[:, :50]]), y)
    lam = share * problem.lam_max
    on_path = problem.path(lams=[2 * lam, lam], solver="native")[1]
    monkeypatch.setattr("tlambda.solvers.quadratic.homotopy.engine.LARGE", 0)
    for fit in problem.penalized(lam, "native"), problem.constrained(on_path.t, "native"):
        assert (fit.solver, fit.df) == ("homotopy", on_path.df)
        assert (fit.lam, fit.t, fit.rss) == pytest.approx((lam, on_path.t, on_path.rss), rel=1e-9)
    assert problem.constrained(1e-100, "native").t == pytest.approx(1e-100, rel=1e-12, abs=0)


@pytest.mark.parametrize("shape", [(150, 140), (120, 200), (40, 400)])
@pytest.mark.parametrize("knot", [30, -20])
def test_a_start_from_coordinate_descent_ends_at_lars(shape, knot, monkeypatch):
    monkeypatch.setattr("tlambda.solvers.quadratic.homotopy.engine.LARGE", 0)
    X, y = regression(*shape)
    lam, coef = (each[knot - 1 : knot + 1].mean(axis=0) for each in lars(X, y))
    problem = lasso(X, y)
    for fit in problem.penalized(lam, "native"), problem.constrained(np.abs(coef).sum(), "native"):
        assert error(fit.coef, coef) < 1e-9
        assert fit.lam == pytest.approx(lam, rel=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_t_max_where_rows_repeat_is_that_of_a_linear_program(seed):
    """No fit is perfect, so on the last piece every correlation is rounding error."""
    X = 1.0 * (regression(110, 300, seed, rho=0.99)[0] > 1.2)
    X, y = X - X.mean(axis=0), np.random.default_rng(seed).normal(size=110)
    fitted = X @ np.linalg.lstsq(X, y, rcond=1e-10)[0]
    right = linprog(np.ones(600), A_eq=np.hstack([X, -X]), b_eq=fitted).fun
    fit = lasso(X, y).penalized(0, "native")
    assert (fit.t, fit.rss) == pytest.approx((right, np.sum((y - y.mean() - fitted) ** 2)), 1e-7)


@pytest.mark.parametrize("seed", [7, 8, 11])
def test_a_perfect_fit_ends_the_path_among_nearly_equal_columns(seed):
    random, X = np.random.default_rng(seed), regression(60, 40, seed)[0]
    X = np.hstack([X, X + 1e-7 * np.random.default_rng(seed + 100).normal(size=X.shape)])
    coef = random.normal(size=10)
    fit = lasso(X, X[:, random.choice(80, 10, replace=False)] @ coef).penalized(0, "native")
    assert fit.solver == "homotopy"
    assert fit.t == pytest.approx(np.abs(coef).sum(), rel=1e-6)

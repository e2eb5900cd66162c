"""Bounds and piecewise quadratic penalties, against planted solutions and plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from exact import exact_tikhonov, hard_data
from reference import error, regression
from scipy import sparse
from scipy.optimize import lsq_linear, nnls

import tlambda as tl

PENALTIES = {
    "huber": lambda b: cp.sum(cp.huber(b, 0.3)),
    "shifted": lambda b: cp.norm1(b - np.linspace(-0.2, 0.2, b.size)),
    "hinges": lambda b: cp.sum(cp.maximum(b, -2 * b, 3 * b - 1)),
    "dead zone": lambda b: cp.sum_squares(cp.pos(cp.abs(b) - 0.01)) + cp.sum(cp.pos(b)),
    "ridge": cp.sum_squares,
    "elastic net": lambda b: cp.norm1(b) + cp.sum_squares(b),
}
SIDES = {
    "signs": lambda b: [b >= 0],
    "box": lambda b: [cp.abs(b[1:]) <= 0.4, b[:3] >= 0.1, b[5] == 0.2],
}


def by_cvxpy(X, y, g, lam, subject_to):
    b, b0 = cp.Variable(X.shape[1]), cp.Variable()
    side = subject_to(b)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - b0 - X @ b) + lam * g(b)), side)
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return b.value, problem.value, [constraint.dual_value for constraint in side]


@pytest.mark.parametrize("shape", [(60, 12), (20, 220), "sparse"])
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", PENALTIES)
def test_every_form_matches_cvxpy(name, side, shape):
    X, y = regression(*((50, 260) if shape == "sparse" else shape))
    if shape == "sparse":
        X = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.1))
    problem = tl.Problem(X, y, tl.penalty(PENALTIES[name]), subject_to=SIDES[side])
    coef, objective, _ = by_cvxpy(X, y, PENALTIES[name], 2.0, SIDES[side])
    fit = problem.penalized(2.0, "native")
    assert fit.solver == "separable" and fit.certificate.rigorous
    assert fit.rss + 2 * fit.t == pytest.approx(objective, rel=1e-8)
    assert error(X @ fit.coef, X @ coef) < 1e-4
    for other in (problem.constrained(fit.t, "native"), problem.residual(fit.rss, "native")):
        assert other.lam == pytest.approx(2.0, rel=1e-7)
        assert error(X @ other.coef, X @ fit.coef) < 1e-8


def test_hubers_pieces_beside_timestamps():
    units = np.array([1e10, 8, 0.3, 1e-4, 1, 1])
    X, lam = regression(50, 6, rho=0.9)[0] * units, 0.01
    coef, slopes = np.array([1e-10, 0.2, -3, 2e4, 0, -0.5]), np.array([2e-10, 0.4, -2, 2, -70, -1])
    q, r = np.linalg.qr(X)
    y = X @ coef + q @ np.linalg.solve(r.T, lam / 2 * slopes)
    huber = tl.penalty(lambda b: cp.sum(cp.huber(b)))
    problem = tl.Problem(X, y, huber, intercept=False, subject_to=lambda b: [b[4] >= 0])
    fit = problem.penalized(lam)
    assert fit.coef == pytest.approx(coef, rel=1e-8, abs=0)
    assert fit.duals[0] == pytest.approx(70 * lam, rel=1e-8)


def test_a_box_with_far_more_free_coefficients_than_rows():
    X, residual = regression(30, 2000)
    lam, correlations = 50.0, X.T @ residual
    high = np.quantile(correlations / lam, 0.9)
    coef = np.clip(correlations / lam, 0, high)
    options = {"intercept": False, "subject_to": lambda b: [b <= high, b >= 0]}
    fit = tl.Problem(X, X @ coef + residual, tl.Ridge(), **options).penalized(lam)
    assert error(fit.coef, coef) < 1e-8
    assert np.array_equal(fit.coef == 0, coef == 0)
    assert np.array_equal(fit.coef == high, coef == high)
    assert error(fit.duals[0] - fit.duals[1], 2 * (correlations - lam * coef)) < 1e-8
    values = np.linalg.svd(X[:, (coef > 0) & (coef < high)], compute_uv=False)
    assert fit.df == pytest.approx(np.sum(values**2 / (values**2 + lam)))


@pytest.mark.parametrize("kind", ["units", "polynomial", "collinear"])
def test_hard_columns_against_extended_precision(kind):
    X, y = hard_data(kind)
    problem = tl.Problem(X, y, tl.Ridge(), intercept=False, subject_to=lambda b: [b >= -1e12])
    for lam in (1.0, 1e-6, 1e-12):
        assert error(problem.penalized(lam).coef, exact_tikhonov(X, y, np.eye(10), lam)) < 1e-8


@pytest.mark.parametrize("name", ["huber", "hinges", "elastic net"])
def test_df_is_the_divergence_of_the_fitted_values(name):
    X, y = regression(15, 9)

    def fit(target):
        penalty = tl.penalty(PENALTIES[name])
        return tl.Problem(X, target, penalty, False, subject_to=SIDES["box"]).penalized(3.0)

    start = fit(y)
    moves = [X[i] @ (fit(y + 1e-6 * e).coef - start.coef) for i, e in enumerate(np.eye(15))]
    assert start.df == pytest.approx(sum(moves) / 1e-6, rel=1e-4)


@pytest.mark.parametrize(
    "subject_to",
    [
        lambda b: [b[4:] <= 0.01, -2 * b[:4] <= 0.02, b[0] == 0.03],
        lambda b: [cp.norm_inf(b) <= 0.02],
        lambda b: [cp.min(b) >= 0.01, cp.max(b[2:]) <= 0.05],
        lambda b: [cp.NonNeg(b.reshape((2, 4), order="F") - np.arange(8).reshape(2, 4) / 100)],
        lambda b: [b >= -np.inf, cp.abs(b - 0.01) <= np.linspace(0.01, 0.02, 8), b <= 5],
    ],
)
def test_duals_and_bounds_are_in_the_order_shapes_and_units_of_subject_to(subject_to):
    X, y = regression(40, 8)
    X *= np.geomspace(1, 300, 8)
    problem = tl.Problem(X, y, tl.Ridge(), scale="standard", subject_to=subject_to)
    fit, scales = problem.penalized(5.0, "native"), problem.design.transform.x_scale
    coef, _, duals = by_cvxpy(X, y, lambda b: cp.sum_squares(cp.multiply(scales, b)), 5, subject_to)
    assert error(fit.coef, coef) < 1e-6
    assert all(
        constraint.value(tolerance=1e-17) for constraint in subject_to(cp.Constant(fit.coef))
    )
    for found, dual in zip(fit.duals, duals, strict=True):
        assert np.shape(found) == np.shape(dual)
        assert found == pytest.approx(dual, rel=1e-5, abs=1e-4)


def test_the_ends_are_least_squares_within_bounds():
    X, y = regression(40, 8)
    dead_zone = tl.penalty(lambda b: cp.sum(cp.pos(cp.abs(b) - 0.1)))
    problem = tl.Problem(X, y, dead_zone, intercept=False, subject_to=lambda b: [b >= -0.3])
    lowest = lsq_linear(X, y, (-0.1, 0.1), "bvls").x
    assert error(problem.constrained(0).coef, lowest) < 1e-10
    assert problem.lam_max == pytest.approx(2 * np.abs(X.T @ (y - X @ lowest)).max(), rel=1e-10)
    assert error(problem.penalized(0).coef, lsq_linear(X, y, (-0.3, np.inf), "bvls").x) < 1e-10


@pytest.mark.parametrize("shape", [(60, 12), (20, 300)])
def test_the_lasso_with_signs_has_exact_knots(shape):
    X, y = regression(*shape, rho=0.9)
    signs = np.random.default_rng(0).choice([-1, 0, 1], shape[1])
    options = {"intercept": False, "subject_to": lambda b: [b[signs > 0] >= 0, b[signs < 0] <= 0]}
    problem = tl.Problem(X, y, tl.Lasso(), **options)
    knots = problem.knots()
    for i in np.linspace(0, len(knots) - 2, 5).astype(int):
        lam, middle = knots.lams[i : i + 2].mean(), knots.coefs[i : i + 2].mean(axis=0)
        slopes, used = 2 * X.T @ (y - X @ middle) / lam, middle != 0
        assert slopes[used] == pytest.approx(np.sign(middle[used]), abs=1e-8)
        assert np.where(signs, signs * slopes, abs(slopes)).max() <= 1 + 1e-8
        assert (signs * middle >= 0).all()
        fit = problem.constrained(np.abs(middle).sum())
        assert fit.solver == "homotopy" and fit.certificate.rigorous
        assert fit.lam == pytest.approx(lam, rel=1e-9)
        assert fit.df == used.sum()


def test_the_nonnegative_lasso_ends_at_nonnegative_least_squares():
    X, y = regression(60, 12)
    problem = tl.Problem(X, y, tl.Lasso(), intercept=False, subject_to=SIDES["signs"])
    assert problem.lam_max == pytest.approx(2 * (X.T @ y).max(), rel=1e-14)
    assert error(problem.penalized(0).coef, nnls(X, y)[0]) < 1e-12


@pytest.mark.parametrize("free", [[1], []], ids=["free", "held at 0 or above"])
def test_signs_beside_unpenalized_and_excluded_features(free):
    X, y = regression(30, 6)
    weights, held = np.array([1, 0, 2, np.inf, 1, 1]), np.delete(np.arange(6), free)
    fit = tl.Problem(X, y, tl.Lasso(weights), subject_to=lambda b: [b[held] >= 0]).penalized(4.0)
    finite = np.nan_to_num(weights, posinf=0)
    coef = by_cvxpy(X, y, lambda b: finite @ cp.abs(b), 4, lambda b: [b[held] >= 0, b[3] == 0])[0]
    assert fit.solver == ("homotopy" if free else "separable") and fit.certificate.rigorous
    assert error(fit.coef, coef) < 1e-7

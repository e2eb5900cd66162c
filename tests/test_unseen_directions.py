"""Directions that X cannot see and g leaves free, along which no rounding noise may be fitted."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

import tlambda as tl

TIGHT = {"solver": cp.CLARABEL, "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def ordered_factor(seed, levels):
    """Every dummy of a factor, two responses, and second differences over uneven levels."""
    random = np.random.default_rng(seed)
    X = np.eye(levels)[np.r_[:levels, random.integers(levels, size=200 - levels)]]
    signal = X @ np.sin(np.arange(levels) * 6 / levels)
    gaps = random.integers(1, 4, levels)[1:]
    D = np.diff(np.diff(np.eye(levels), axis=0) / gaps[:, None], axis=0)
    return X, (signal / signal.std())[:, None] + random.normal(size=(200, 2)), D


def plain_fit(X, y, g, lam):
    b = cp.Variable(X.shape[1])  # the dummies span the intercept, and g leaves it free
    cp.Problem(cp.Minimize(cp.sum_squares(y - X @ b) + lam * g(b))).solve(**TIGHT)
    return X @ b.value


@pytest.mark.parametrize(("seed", "levels"), [(4, 52), (1, 30), (2, 90), (7, 150)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_uneven_differences_on_every_dummy(seed, levels, layout):
    X, Y, D = ordered_factor(seed, levels)
    y, problem = Y[:, 0], tl.Problem(layout(X), Y[:, 0], tl.GeneralizedLasso(D))
    fit = problem.penalized(4)
    assert abs(fit.predict(X) - plain_fit(X, y, lambda b: cp.norm1(D @ b), 4)).max() < 1e-6
    assert abs(fit.coef).max() < 100 and fit.unique is False

    lines = X @ np.linalg.svd(D)[2][-2:].T
    residual = y - lines @ np.linalg.lstsq(lines, y)[0]
    duals = np.linalg.lstsq(D.T, 2 * X.T @ residual)[0]
    assert problem.lam_max == pytest.approx(abs(duals).max(), rel=1e-6)

    smooth = tl.Problem(layout(X), y, tl.Tikhonov(D)).penalized(4)
    right = X @ np.linalg.solve(X.T @ X + 4 * D.T @ D, X.T @ y)
    assert abs(smooth.predict(X) - right).max() < 1e-7


def test_a_trend_filter_with_two_responses():
    X, Y, _ = ordered_factor(3, 45)
    right = [plain_fit(X, y, lambda b: cp.norm1(cp.diff(b, 2)), 4) for y in Y.T]
    fit = tl.Problem(X, Y, tl.TrendFilter(1)).penalized(4)
    assert abs(fit.predict(X) - np.transpose(right)).max() < 1e-6


def test_the_shift_that_multinomial_loss_ignores():
    random = np.random.default_rng(1)
    X, D = random.normal(size=(100, 45)), np.diff(np.eye(45), 2, axis=0)
    y, B = (X[:, :3] + random.gumbel(size=(100, 3))).argmax(axis=1), cp.Variable((45, 3))
    eta = X @ B + np.ones((100, 1)) @ cp.Variable((1, 3))
    loss = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], eta))
    cp.Problem(cp.Minimize(loss + 8 * cp.sum_squares(D @ B))).solve(**TIGHT)
    fit = tl.Problem(X, y, tl.Tikhonov(D), loss="multinomial").penalized(8)
    assert abs(fit.predict(X) - softmax(eta.value, axis=1)).max() < 2e-5


def test_a_faint_direction_that_is_real_is_still_fitted():
    """The rows sum to 1 only to seven digits, and y follows the rest."""
    X, Y, D = ordered_factor(0, 12)
    X = X * (1 + 1e-7 * Y[:, 1:])
    lines = np.c_[X @ np.linalg.svd(D)[2][-2:].T, np.ones(200)]
    right = lines @ np.linalg.lstsq(lines, Y[:, 1], rcond=1e-14)[0]
    fit = tl.Problem(X, Y[:, 1], tl.Tikhonov(D)).constrained(0)
    assert abs(fit.predict(X) - right).max() < 1e-5

"""A user's loss on wide data, against cvxpy on all the columns."""

import cvxpy as cp
import numpy as np
import pytest
from reference import regression
from scipy import sparse
from scipy.optimize import linprog

import tlambda as tl
from tlambda.conic import schur
from tlambda.conic.programs import WithCones
from tlambda.solvers import column_generation

N, P = 24, 60
X, Y = regression(N, P)
X = X * (np.random.default_rng(1).random((N, P)) < 0.6)
SIGNS = np.sign(Y - np.quantile(Y, 0.6))
FACTORS = np.r_[0, np.inf, np.linspace(0.5, 2, P - 2)]


def hinge(eta, y):
    return cp.pos(1 - cp.multiply(y, eta))


def curved_hinge(eta, y):
    return cp.square(hinge(eta, y)) + hinge(eta, y) / 10


@pytest.fixture(autouse=True)
def widths(monkeypatch):
    """The number of columns in each program, where the first has two."""
    monkeypatch.setattr(column_generation, "FIRST", 2)
    seen, attach = [], WithCones.with_loss
    monkeypatch.setattr(WithCones, "with_loss", lambda *a: seen.append(a[0].p) or attach(*a))
    return seen


def plain(loss, g, y, lam=None, t=None):
    """The least objective, and the budget's multiplier."""
    b, level = cp.Variable((P, *y.shape[1:])), cp.Variable(y.shape[1:])
    written = g.expression(b)
    value, rules = written if isinstance(written, tuple) else (written, [])
    total = cp.sum(loss(X @ b + cp.vstack([level] * N).reshape(y.shape, "C"), y))
    budget = [] if t is None else [value <= t]
    problem = cp.Problem(cp.Minimize(total + (lam or 0) * value), [*budget, *rules])
    return problem.solve(cp.CLARABEL), budget and budget[0].dual_value


@pytest.mark.parametrize(
    ("loss", "g", "data", "y"),
    [
        (hinge, tl.Lasso(FACTORS), sparse.csr_array(X), SIGNS),
        (curved_hinge, tl.ElasticNet(0.9), X, SIGNS),
        (curved_hinge, tl.GroupLasso(np.arange(P) // 3), X, SIGNS),
        (curved_hinge, tl.RowGroups(), X, np.column_stack([SIGNS, SIGNS[::-1]])),
    ],
)
def test_every_form_solves_the_whole_problem(loss, g, data, y, widths):
    problem = tl.Problem(data, y, g, loss=tl.loss(loss, columns=y.size // N))
    for fit in problem.path(lams=problem.lam_max * np.array([0.5, 0.45])):
        least = plain(loss, g, y, lam=fit.lam)[0]
        assert fit.loss + fit.lam * fit.t == pytest.approx(least, rel=1e-7)
    fit = problem.constrained(0.9 * fit.t)
    least, lam = plain(loss, g, y, t=fit.t)
    assert (fit.loss, fit.lam) == (pytest.approx(least, rel=1e-7), pytest.approx(lam, rel=1e-3))
    assert problem.residual(fit.loss).t == pytest.approx(fit.t)
    assert max(widths) < fit.coef.size


def test_lam_max_is_the_least_over_all_subgradients():
    """At b = 0 the larger class lies on the kink, so its slopes are free from 0 to 1."""
    slopes = (SIGNS[:, None] * X).T
    bounds = [(0, 1) if sign < 0 else (1, 1) for sign in SIGNS] + [(0, None)]
    rows = np.c_[np.vstack([slopes, -slopes]), -np.ones(2 * P)]
    least = linprog(np.eye(N + 1)[N], rows, np.zeros(2 * P), [[*SIGNS, 0]], [0], bounds).fun
    assert tl.Problem(X, SIGNS, tl.Lasso(), loss=tl.loss(hinge)).lam_max == pytest.approx(least)


def test_kinks_and_df_are_those_of_the_simplex_method():
    ours = tl.Problem(X, Y, tl.Lasso(), loss=tl.loss(lambda eta, y: cp.abs(y - eta) / 2))
    exact = tl.Problem(X, Y, tl.Lasso(), loss="quantile")
    fit = exact.penalized(exact.lam_max / 2)
    low, high = exact.multipliers(fit.t)
    assert ours.multipliers(fit.t) == pytest.approx((low, high))
    assert ours.budgets(low) == pytest.approx(exact.budgets(low))
    assert ours.penalized(fit.lam).df == fit.support.size


def test_wide_data_under_a_kinked_loss_goes_to_the_schur_complement(monkeypatch):
    monkeypatch.setattr(column_generation, "FIRST", 200)
    built, build = [], schur.SchurComplement
    monkeypatch.setattr(schur, "SchurComplement", lambda *a: built.append(1) or build(*a))
    X, y = regression(70, 250)
    loss = tl.loss(lambda eta, y: cp.norm1(y - eta) / 2)
    ours = tl.Problem(X, y, tl.Lasso(), loss=loss).penalized(3)
    assert built
    exact = tl.Problem(X, y, tl.Lasso(), loss=tl.losses.Quantile(0.5)).penalized(3)
    assert ours.coef == pytest.approx(exact.coef, abs=1e-9)
    assert ours.df == pytest.approx(exact.df)

"""Penalties that leave some features alone, where no closed form says so."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression

import tlambda as tl

W = np.array([0, 0, 1, 1, 2, 2.0])
X, Y = regression(40, 6)


@pytest.mark.parametrize("shape", [(40, 9), (12, 18)])
@pytest.mark.parametrize("kind", ["lasso", "ridge", "group", "shifted", "fixed"])
def test_their_units_do_not_matter(kind, shape):
    X, y = regression(*shape)
    p = shape[1]
    X, w = X * 10.0 ** np.resize([-4, 3, 4, -2, 0, 1, -3, 2, -1], p), 1.0 * (np.arange(p) > 1)
    if kind == "shifted":
        twin = tl.Problem(X, y - 1e-4 * X @ w, tl.Lasso(w))
        problem = tl.Problem(X, y, opaque(lambda b: cp.norm1(b[2:] - 1e-4)))
    elif kind == "fixed":
        twin = tl.Problem(X[:, 1:], y - 1e4 * X[:, 0], tl.Lasso(w[1:]))
        problem = tl.Problem(X, y, tl.Lasso(w), subject_to=lambda b: [b[0] == 1e4])
    else:
        groups = tl.GroupLasso(np.arange(p) // 2, w[::2])
        twin = tl.Problem(X, y, {"lasso": tl.Lasso(w), "ridge": tl.Ridge(w), "group": groups}[kind])
        squares = kind == "ridge" and (lambda b: w @ cp.square(b))
        problem = tl.Problem(X, y, opaque(squares or twin._model.penalty.expression))
    assert problem.lam_max == pytest.approx(twin.lam_max, rel=1e-5)
    right = twin.constrained(1e-4 * twin.t_max)
    for fit in problem.constrained(right.t), problem.penalized(right.lam):
        assert (fit.lam, fit.rss) == pytest.approx((right.lam, right.rss), rel=1e-5)


@pytest.mark.parametrize("penalty", [tl.Lasso(W), tl.Ridge(W)], ids=repr)
@pytest.mark.parametrize("kind", ["signs", "bound", "simplex"])
def test_a_zero_budget_with_side_constraints_fits_them_alone(penalty, kind):
    y = X[:, :4].sum(axis=1) + 0.1 * Y
    side, offset, columns = {
        "signs": (lambda b: [b >= 0], [0, 0], [[1, 0], [0, 1]]),
        "bound": (lambda b: [b[0] >= 3], [3, 0], [[0], [1]]),
        "simplex": (lambda b: [b >= 0, cp.sum(b) == 1], [1, 0], [[-1], [1]]),
    }[kind]
    free = np.linalg.lstsq(X[:, :2] @ columns, y - X[:, :2] @ offset)[0]
    problem = tl.Problem(X, y, penalty, intercept=False, subject_to=side)
    fit = problem.constrained(0)
    assert problem.t_min == fit.t == 0 and not fit.coef[2:].any()
    assert error(fit.coef[:2], offset + columns @ free) < 1e-7


def test_a_constraint_in_the_penalty_holds_though_its_value_leaves_it_out():
    capped = opaque(lambda b: (cp.norm1(b[1:]), [b[0] <= 1]), lambda b: np.abs(b[1:]).sum())
    fit = tl.Problem(X, Y, capped).penalized(5)
    rest = tl.Problem(X[:, 1:], Y - X[:, 0], tl.Lasso()).penalized(5)
    assert error(fit.coef, [1, *rest.coef]) < 1e-7


def test_a_penalty_that_ignores_everything_is_least_squares():
    problem = tl.Problem(X, Y, opaque(lambda b: 0 * cp.norm1(b)), intercept=False)
    assert problem.t_max == problem.lam_max == 0
    assert error(problem.penalized(3).coef, np.linalg.lstsq(X, Y)[0]) < 1e-9

"""Data with no fit is refused by its cause, and data that is only awkward works."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import tlambda as tl

APART = [[-1], [-1], [1], [1]], [0, 0, 1, 1]


def logistic(X, y, penalty=None, **options):
    return tl.Problem(X, y, penalty or tl.Lasso(), loss="logistic", **options)


@pytest.mark.parametrize("t", [np.log(7), 20, 100])
def test_every_budget_binds_on_separated_classes(t):
    problem, lam = logistic(*APART), 4 / (1 + np.exp(t))
    assert (problem.t_max, problem.lam_max) == (np.inf, pytest.approx(2))
    assert problem.lambda_star(t) == pytest.approx(lam, rel=1e-9, abs=0)
    assert problem.budget(lam) == pytest.approx(t, rel=1e-9)


@pytest.mark.parametrize(
    ("X", "y", "loss"),
    [
        (*APART, "logistic"),
        ([[-1], [0], [0], [1]], [0, 0, 1, 1], "logistic"),
        ([[0], [0], [1], [1]], [3, 5, 0, 0], "poisson"),
    ],
)
def test_separation_is_named(X, y, loss):
    problem = tl.Problem(X, y, tl.Ridge(), loss=loss)
    with pytest.raises(tl.InputError, match=r"lam=0.*separation"):
        problem.penalized(0)
    assert len(problem.path(points=7)) == 7
    boxed = tl.Problem(X, y, tl.Lasso(), loss=loss, subject_to=lambda b: [cp.abs(b) <= 3])
    assert boxed.t_max == pytest.approx(3)
    free = np.column_stack([X, [1, 2, 2, 1]])
    for penalty in (tl.Lasso([0, 1]), tl.penalty(lambda b: cp.exp(cp.abs(b[1])))):
        with pytest.raises(tl.InputError, match=r"any t or lam.*separation"):
            tl.Problem(free, y, penalty, loss=loss).penalized(1)


@pytest.mark.parametrize("lam", [1e-16, 1e-30])
def test_a_row_of_vanishing_loss_still_fixes_its_coefficient(lam):
    problem = logistic([[0], [0], [0], [1]], [0, 1, 0, 1])
    assert problem.budget(lam) == pytest.approx(np.log(2 / lam), rel=1e-9)


def test_a_slight_overlap_or_a_constraint_is_not_separation():
    assert logistic([[-1], [1e-4], [0], [1]], [0, 0, 1, 1]).t_max < np.inf
    assert logistic(*APART, subject_to=lambda b: [b <= 0]).t_max == 0


def test_breast_cancer_in_its_own_units():
    X, y = load_breast_cancer(return_X_y=True)
    problem = logistic(X, y)
    path = problem.path(points=12, ratio=1e-7)
    gradients = X.T @ (path.predict(X) - y[:, None])
    assert np.abs(gradients).max(axis=0) == pytest.approx(path.lams, rel=1e-6)
    assert all(fit.certificate.rigorous for fit in path)
    assert problem.t_max == np.inf


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (2.5, 7.0)])
def test_any_two_labels(labels):
    frame = pd.DataFrame({"x": [0] * 4 + [1] * 4, "y": np.take(labels, [1, 0, 0, 0, 1, 1, 1, 0])})
    fit = tl.Problem.from_frame(frame, "y", tl.Lasso(), loss="logistic").penalized(0.5)
    assert tuple(fit.classes) == labels
    assert fit.predict(frame.iloc[[0, -1]]) == pytest.approx([3 / 8, 5 / 8])
    assert fit.linear_predictor([[0]], offset=[1]) == pytest.approx(np.log(3 / 5) + 1)


def test_a_class_with_one_row_and_columns_in_the_thousands():
    fit = logistic([[10], [10], [11], [11], [12]], [1, 0, 1, 1, 1]).penalized(5)
    assert (fit.coef[0], fit.intercept) == (0, pytest.approx(np.log(4)))
    counts = tl.Problem([[0], [0], [5000], [5000]], [0, 2, 399, 401], tl.Lasso(), loss="poisson")
    assert counts.penalized(1e4).predict([[0], [5000]]) == pytest.approx([2, 399])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 1, 1], {"loss": "logistic"}, "one class"),
        ([0, 1, 1], {"loss": "logistic", "weights": [0, 1, 1]}, "one class"),
        ([0, 1, 2], {"loss": "logistic"}, "3 different values"),
        (["a", None, "b"], {"loss": "logistic"}, "missing value.*row 1"),
        (["a", np.nan, "b"], {"loss": "logistic"}, "missing value.*row 1"),
        ([0, 0, 0], {"loss": "poisson"}, "all counts in y are zero"),
        ([0, -1, 2], {"loss": "poisson"}, r"y\[1\] is -1"),
        ([0, 1, 2], {"loss": "cauchy"}, "not available"),
        ([1, 1, 1], {"loss": "multinomial"}, "one class"),
        ([0, 1, 2], {"loss": "multinomial", "weights": [0, 1, 0]}, "one class"),
        ([0, 0.5, 2], {"loss": "logistic"}, "proportions from 0 to 1"),
        (2 * np.eye(3), {"loss": "logistic"}, "from 0 to 1"),
        (np.eye(3, 4), {"loss": "poisson"}, "column 3 of y are zero"),
        ([0, 1, 2], {"offset": [1, 2]}, "offset has length 2"),
        ([0, 1, 2], {"offset": [1, 2, np.inf]}, "offset contains infinity"),
        ([0, 1, 2], {"loss": tl.loss(lambda eta, y: cp.sqrt(eta))}, "not convex"),
        ([0, 1, 2], {"loss": tl.loss(lambda eta, y: eta[:2])}, "one value a row"),
        ([0, 1, 2], {"loss": tl.loss(lambda eta: eta)}, "failed on a cvxpy vector"),
        ([0, 1, 2], {"loss": tl.loss(lambda e, y: cp.norm(e)), "weights": [1, 2, 1]}, "no weights"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.Problem([[0], [1], [2]], y, tl.Lasso(), **options)


def test_bad_parameters():
    with pytest.raises(tl.InputError, match="tau=1 "):
        tl.losses.Quantile(1)
    with pytest.raises(tl.InputError, match="m=0 "):
        tl.losses.Huber(0)


@pytest.mark.parametrize(
    "call",
    [
        lambda problem: problem.residual(rss=1),
        lambda problem: tl.convert(problem.penalized(1), "celer"),
        tl.ridge_svd,
        lambda problem: tl.plot.geometry(problem),
    ],
)
def test_what_is_only_about_least_squares_refuses(call):
    with pytest.raises(tl.InputError, match=r"squared loss|no equivalent of loss"):
        call(logistic([[0, 1], [1, 1], [2, 0], [1, 3]], [0, 1, 0, 1], tl.Ridge()))


def test_a_users_loss_is_tested_for_separation():
    def cox(eta, y):
        return sum(cp.log_sum_exp(eta[y >= time]) for time in y) - cp.sum(eta)

    def at_zero(loss, X=APART[0], y=APART[1]):
        return tl.Problem(X, y, tl.Lasso(), False, loss=tl.loss(loss)).penalized(0)

    def exponential(eta, y):
        return cp.exp(cp.multiply(1 - 2 * y, eta))

    for separated in (exponential,), (cox, [[3], [2], [1]], [1, 2, 3]):
        with pytest.raises(tl.InputError, match=r"lam=0.*separation"):
            at_zero(*separated)
    assert at_zero(cox, [[3], [1], [2]], [1, 2, 3]).t < np.inf
    # These reach their least value, so the fit is that of least g.
    assert at_zero(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta))).t == pytest.approx(1)
    assert at_zero(lambda eta, y: cp.maximum(exponential(eta, y), 0.1)).t == pytest.approx(
        np.log(10)
    )


def test_side_constraints_have_duals_at_t_min():
    X, y = [[0, 1], [1, 1], [2, 0], [1, 3]], [3.0, 2.5, 0.0, 4.0]
    problem = tl.Problem(
        X, y, tl.Lasso(), loss="quantile", subject_to=lambda b: [b[0] >= 0, b[1] <= 9]
    )
    assert problem.constrained(0).duals[1] == 0


def test_separation_among_many_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 2)), random.random(3000) < 0.5
    assert logistic(X, y).t_max < np.inf
    assert logistic(np.column_stack([X, np.arange(3000) == 2999]), y).t_max == np.inf

"""Multinomial loss, and the others on several responses, against models written here for cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import tlambda as tl

N, P, K = 24, 3, 3
RANDOM = np.random.default_rng(2)
X = RANDOM.normal(size=(N, P)) * (RANDOM.random((N, P)) < 0.8) * [1, 3, 0.5]
ETA = X @ RANDOM.normal(size=(P, K)) / 2
WEIGHTS, OFFSET = RANDOM.uniform(0.5, 3, N) * (np.arange(N) > 0), RANDOM.normal(size=(N, K)) / 3
CLASSES, NOISY = (
    (ETA + RANDOM.gumbel(size=(N, K))).argmax(axis=1),
    ETA + RANDOM.standard_t(3, (N, K)),
)


def crammer_singer(eta, y):
    marks = np.eye(K)[y.astype(int)]
    return cp.max(eta + 1 - marks, axis=1) - cp.sum(cp.multiply(marks, eta), axis=1)


def row_maxima(b):
    return cp.sum(cp.max(cp.abs(b), axis=1))


LOSSES = {
    "multinomial": ("multinomial", CLASSES, lambda e, y: cp.log_sum_exp(e, 1) - e[range(N), y]),
    "logistic": ("logistic", 1.0 * (NOISY > 0), lambda e, y: cp.logistic(e) - cp.multiply(y, e)),
    "poisson": ("poisson", RANDOM.poisson(np.exp(ETA)), lambda e, y: cp.exp(e) - cp.multiply(y, e)),
    "huber": ("huber", NOISY, lambda e, y: cp.huber(y - e)),
    "quantile": ("quantile", NOISY, lambda e, y: cp.abs(y - e) / 2),
    "sqrt": ("sqrt", NOISY, lambda e, y: cp.square(y - e)),
    "own": (tl.loss(crammer_singer, columns=K), CLASSES, crammer_singer),
}
PENALTIES = {
    "lasso": (tl.Lasso(), lambda b: cp.sum(cp.abs(b)), None),
    "rows": (tl.RowGroups(), lambda b: cp.sum(cp.norm(b, 2, axis=1)), None),
    "nuclear": (tl.Nuclear(), cp.normNuc, None),
    "own": (tl.penalty(row_maxima), row_maxima, lambda b: [b[:, 2] == 0]),
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    ("name", "penalty"),
    [*(("multinomial", g) for g in PENALTIES), *((name, "rows") for name in list(LOSSES)[1:])],
)
def test_three_forms_match_cvxpy(name, penalty):
    (loss, y, written), (ours, g, side) = LOSSES[name], PENALTIES[penalty]
    data = sparse.csr_array(X) if penalty in ("lasso", "own") else X
    problem = tl.Problem(data, y, ours, weights=WEIGHTS, subject_to=side, loss=loss, offset=OFFSET)
    lam, b, b0 = problem.lam_max / 4, cp.Variable((P, K)), cp.Variable((1, K))
    eta = np.ones((N, 1)) @ b0 + X @ b + OFFSET
    total = cp.sum(WEIGHTS @ written(eta, y))
    if name == "sqrt":
        total = cp.norm(cp.multiply(np.sqrt(WEIGHTS)[:, None], y - eta), "fro")
    least = cp.Problem(cp.Minimize(total + lam * g(b)), side(b) if side else []).solve("CLARABEL")
    fit = problem.penalized(lam)
    assert fit.loss + lam * fit.t == pytest.approx(least, rel=1e-7)
    assert fit.coef == pytest.approx(b.value, abs=1e-3)
    assert fit.certificate.rigorous
    if name == "multinomial":
        assert fit.intercept == pytest.approx(b0.value[0] - b0.value.mean(), abs=1e-3)
    for other in (problem.constrained(fit.t), problem.residual(loss=fit.loss)):
        assert other.coef == pytest.approx(fit.coef, abs=1e-8)
    low, high = problem.multipliers(fit.t)
    assert low * (1 - 1e-8) <= lam <= high * (1 + 1e-8)
    assert problem.to_cvxpy(lam=lam)[0].solve("CLARABEL") == pytest.approx(least, rel=1e-6)


def test_the_ends_of_a_multinomial_lasso():
    marks = np.eye(K)[np.arange(N) % K]
    problem = tl.Problem(X, marks.argmax(axis=1), tl.Lasso(), loss="multinomial")
    assert problem.lam_max == pytest.approx(np.abs(X.T @ (marks - marks.mean(axis=0))).max())
    slack = problem.constrained(1e3)
    assert (slack.lam, slack.t, slack.df) == (0, problem.t_max, P * (K - 1))
    assert X.T @ (slack.predict(X) - marks) == pytest.approx(0, abs=1e-10)
    assert np.median(slack.coef, axis=1) == pytest.approx(0)  # the shift of least g
    assert tl.verify(problem, t=problem.t_max / 2)


def test_one_class_that_stands_apart_is_separation():
    X, y = load_iris(return_X_y=True)
    problem = tl.Problem(X, y, tl.RowGroups(), loss="multinomial")
    with pytest.raises(tl.InputError, match=r"lam=0.*separation"):
        problem.penalized(0)
    assert problem.t_max == np.inf
    assert tl.Problem(X[50:], y[50:], tl.Ridge(), loss="multinomial").t_max < np.inf


def test_two_classes_are_logistic_regression_and_a_class_may_have_one_row():
    two, one = (
        tl.Problem(X, CLASSES > 0, tl.Ridge(), loss=loss).penalized(lam)
        for loss, lam in (("multinomial", 2), ("logistic", 1))
    )
    assert two.predict(X)[:, 1] == pytest.approx(one.predict(X))
    assert two.df == pytest.approx(one.df)
    labels = np.where(np.arange(N) == 3, "rare", np.take(["a", "b", "c"], CLASSES))
    fit = tl.Problem(1000 * X, labels, tl.Lasso(), loss="multinomial").penalized(100)
    assert list(fit.classes) == ["a", "b", "c", "rare"]
    assert fit.predict(1000 * X).sum(axis=0)[-1] == pytest.approx(1)

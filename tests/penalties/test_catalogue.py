import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl

W = np.array([1, 0, 2, 0.5, 1, 3])
GROUPS = np.array(["b", "a", "b", "c", "a", "b"])
D = np.random.default_rng(0).normal(size=(4, 6))
EDGES = [(0, 1), (1, 2), (2, 0), (4, 5)]


def l1(b):
    return np.abs(b).sum()


def by_group(b, weights=(2**0.5, 3**0.5, 1)):
    return sum(
        w * np.linalg.norm(b[label == GROUPS]) for w, label in zip(weights, "abc", strict=True)
    )


FORMULAS = [
    (tl.Ridge(), lambda b: b @ b),
    (tl.Ridge(W), lambda b: W @ b**2),
    (tl.Lasso(), l1),
    (tl.Lasso(W), lambda b: W @ np.abs(b)),
    (tl.ElasticNet(0.3), lambda b: 0.3 * l1(b) + 0.35 * b @ b),
    (tl.ElasticNet(0), lambda b: b @ b / 2),
    (tl.GroupLasso(GROUPS), by_group),
    (tl.GroupLasso(GROUPS, {"c": 1, "b": 0, "a": 2}), lambda b: by_group(b, (2, 0, 1))),
    (tl.SparseGroupLasso(GROUPS, 0.4), lambda b: 0.4 * l1(b) + 0.6 * by_group(b)),
    (tl.FusedLasso(), lambda b: l1(b[1:] - b[:-1])),
    (tl.FusedLasso(EDGES), lambda b: sum(abs(b[i] - b[j]) for i, j in EDGES)),
    (tl.GeneralizedLasso(D), lambda b: l1(D @ b)),
    (tl.TrendFilter(1), lambda b: l1(b[2:] - 2 * b[1:-1] + b[:-2])),
    (tl.TrendFilter(2), lambda b: l1(np.convolve(b, [1, -3, 3, -1], "valid"))),
    (tl.Tikhonov(D), lambda b: b @ D.T @ D @ b),
    (
        tl.Slope([4, 3, 3, 1, 0, 0]),
        lambda b: np.dot([4, 3, 3, 1, 0, 0], sorted(abs(b), reverse=True)),
    ),
    (tl.Norm(1.5), lambda b: (np.abs(b) ** 1.5).sum() ** (1 / 1.5)),
    (tl.Norm(2), np.linalg.norm),
    (tl.Norm(np.inf), lambda b: max(abs(b))),
    (tl.RowGroups(W), lambda b: W @ np.abs(b)),
    (tl.Nuclear(), np.linalg.norm),
    (tl.Berhu(0.5), lambda b: np.where(abs(b) <= 0.5, abs(b), b**2 + 0.25).sum()),
    (0.3 * tl.Lasso() + tl.FusedLasso(), lambda b: 0.3 * l1(b) + l1(np.diff(b))),
    (np.float64(2) * tl.Ridge(), lambda b: 2 * b @ b),
]


@pytest.mark.parametrize(("penalty", "formula"), FORMULAS, ids=[repr(p) for p, _ in FORMULAS])
def test_laws(penalty, formula):
    assert "round trip with p > n" in tl.check_penalty(penalty, formula, p=6)


def test_every_exported_penalty_is_checked_and_named():
    exported = {
        kind
        for kind in vars(tl).values()
        if isinstance(kind, type) and issubclass(kind, tl.Penalty)
    }
    assert exported - {tl.Penalty} == set(tl.penalties.CATALOGUE.values())
    assert exported - {tl.Penalty} <= {type(penalty) for penalty, _ in FORMULAS}


@pytest.mark.parametrize("penalty", [tl.Lasso(W), tl.Ridge(W)], ids=repr)
def test_a_zero_weight_leaves_a_feature_free(penalty):
    X, y = regression(30, 6)
    fit = tl.Problem(X, y, penalty).constrained(0)
    assert error(fit.coef, np.eye(6)[1] * np.polyfit(X[:, 1], y, 1)[0]) < 1e-12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tl.Lasso([1, 2]), "length 2, but there are 6"),
        (lambda: tl.Ridge([1, -1, 1, 1, 1, 1]), "negative"),
        (lambda: tl.GroupLasso([0, 0, 1]), "groups has length 3"),
        (lambda: tl.GroupLasso(GROUPS, [1, 2]), "3 groups"),
        (lambda: tl.GroupLasso([[0, 1], [2, 3, 4, 5]]), "one label per feature"),
        (lambda: tl.Slope([1, 2, 3, 4, 5, 6]), "non-increasing"),
        (lambda: tl.ElasticNet(1.5), "between 0 and 1"),
        (lambda: tl.FusedLasso([(0, 6)]), "feature 6"),
        (lambda: tl.Tikhonov(np.eye(3)), "3 columns"),
        (lambda: tl.Norm(0.5), "not convex"),
        (lambda: -1 * tl.Lasso(), "positive"),
        (lambda: tl.Lasso, "instance"),
        (lambda: tl.penalty(lambda b: cp.sum(cp.sqrt(b))), "not convex"),
        (lambda: tl.penalty(cp.abs), "scalar"),
        (lambda: tl.penalty(lambda b: 1.0), "cvxpy expression"),
        (lambda: tl.penalty(lambda b: np.ones(3) @ b), "failed on a cvxpy variable of length 6"),
        (lambda: tl.penalty(cp.norm1, value=lambda b: b @ b), "value .* disagrees"),
        (lambda: tl.penalty(cp.sum_squares, prox=lambda v, s: v / (1 + s)), "prox .* disagrees"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(tl.InputError, match=message):
        tl.Problem(*regression(10, 6), make())

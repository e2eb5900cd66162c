"""Sums of known penalties are known."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl

P = 12
W = np.resize([1, 0, 2, 0.5, 0, 3, 1], P)
V = np.resize([0, 0, 1, 4, 0.1], P)
GROUPS = np.arange(P) // 3
FALLING = np.linspace(2, 0.1, P)
SECOND = np.diff(np.eye(P), 2, axis=0)

SUMS = [
    (0.5 * tl.Lasso() + 0.25 * tl.Ridge(), "blocks"),
    (tl.Lasso(W) + 2 * tl.Lasso(V), "homotopy"),
    (tl.Lasso(W) + tl.Ridge(V), "blocks"),
    (tl.Lasso() + tl.Ridge(V), "blocks"),
    (tl.Lasso(W) + tl.GroupLasso(GROUPS, [1, 0, 2, 0.3]), "blocks"),
    (tl.Lasso(W) + tl.GroupLasso(GROUPS, [1, 0, 2, 0.3]) + tl.Ridge(V), "blocks"),
    (tl.Lasso() + tl.GroupLasso(GROUPS) + tl.Ridge(), "blocks"),
    (tl.GroupLasso(GROUPS) + tl.Ridge(V + 0.1), "blocks"),
    (tl.GroupLasso(GROUPS, [1, 1, 0, 0]) + tl.GroupLasso(np.arange(P) // 6, [0, 2]), "blocks"),
    (tl.Ridge(V) + tl.Tikhonov(SECOND), "spectral"),
    (tl.Lasso() + tl.Slope(FALLING), "proximal"),
    (tl.Lasso(W) + tl.Norm(np.inf), "proximal"),
    (tl.Slope(FALLING) + tl.Ridge(), "proximal"),
    (0.3 * tl.Lasso() + tl.FusedLasso(), "proximal"),
    (tl.ElasticNet() + tl.FusedLasso(), "proximal"),
    (tl.Ridge() + tl.FusedLasso(), "proximal"),
    (tl.Berhu(0.4) + tl.Ridge(V) + tl.Lasso(W), "separable"),
    (tl.Lasso() + 0 * tl.penalty(lambda b: cp.sum(cp.exp(b))), "homotopy"),
]
each_sum = pytest.mark.parametrize(("penalty", "engine"), SUMS, ids=[repr(g) for g, _ in SUMS])


@each_sum
@pytest.mark.parametrize("n", [40, 8])
def test_a_sum_is_solved_natively_with_a_rigorous_gap(penalty, engine, n):
    X, y = regression(n, P)
    problem = tl.Problem(X, y, penalty)
    for lam in 0.5, 4:
        fit = problem.penalized(lam, solver="native")
        assert fit.solver == engine and fit.certificate.rigorous and fit.support is not None
        plain, b = problem.to_cvxpy(lam=lam)
        plain.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        assert fit.rss + lam * fit.t == pytest.approx(plain.value, rel=1e-7)
        assert error(X @ fit.coef, X @ b.value) < 1e-4
    assert problem.constrained(fit.t).rss == pytest.approx(fit.rss, rel=1e-7)


@each_sum
def test_its_closed_forms_obey_the_laws(penalty, engine):
    laws = tl.check_penalty(penalty, p=P)
    assert {"dual_norm against the expression", "conjugate against the expression"} & set(laws)


def test_the_elastic_net_as_a_sum_is_the_same_to_the_last_digit():
    X, y = regression(30, 60)
    named = tl.Problem(X, y, tl.ElasticNet(0.5)).path(points=10)
    summed = tl.Problem(X, y, 0.5 * tl.Lasso() + 0.25 * tl.Ridge()).path(points=10)
    assert np.array_equal(named.coefs, summed.coefs) and np.array_equal(named.dfs, summed.dfs)


@pytest.mark.parametrize(
    ("penalty", "order"),
    [
        (tl.FusedLasso([(j, j + 1) for j in range(P - 1)]), 1),
        (2 * tl.TrendFilter(2) + tl.TrendFilter(2), 3),
        (tl.GeneralizedLasso(-np.arange(1, P - 1)[:, None] * SECOND), 2),
        (tl.GeneralizedLasso(SECOND + 1e-9 * np.eye(P - 2, P)), 0),
        (tl.Lasso() + tl.FusedLasso(), 0),
    ],
    ids=repr,
)
def test_differences_are_told_from_other_matrices(penalty, order):
    term = tl.Problem(*regression(20, P), penalty)._model.structure.generalized_lasso
    b = np.random.default_rng(0).normal(size=P)
    assert term.order == order
    assert term.weights @ np.abs(term.matrix @ b) == pytest.approx(penalty.expression(b).value)


def test_overlapping_groups_have_no_prox():
    penalty = tl.GroupLasso(GROUPS) + tl.GroupLasso(np.arange(P) // 4)
    assert penalty.offers("value") and penalty.offers("null_space") and not penalty.offers("prox")


def test_the_dual_norm_of_a_sum_is_exact_for_weights_of_any_size():
    random = np.random.default_rng(0)
    l1, norms = 10.0 ** random.uniform(-8, 8, (2, P))
    v = (l1 + norms) * (1 - 1e-6 * random.random((20, P)))
    found = (tl.Lasso(l1) + tl.GroupLasso(np.arange(P), norms)).dual_norm(v)
    assert found == pytest.approx((v / (l1 + norms)).max(axis=1), rel=1e-13)

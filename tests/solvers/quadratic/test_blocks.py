import pickle

import numpy as np
import pytest
from reference import error, regression
from scipy import sparse
from sklearn.linear_model import ElasticNet

import tlambda as tl
from tlambda.solvers.quadratic.blocks.engine import BlockSubproblem


def planted(X, coef, subgradient, lam):
    """The y for which coef is the exact solution: 2Xᵀ(y − X·coef) = λ·subgradient."""
    q, r = np.linalg.qr(X)
    return X @ coef + q @ np.linalg.solve(r.T, lam / 2 * subgradient)


def test_groups_in_mixed_units():
    units = 10.0 ** np.array([0, 6, 3, 0, 5, 1])
    X = regression(30, 6, rho=0.99)[0] * units
    coef = np.array([1, -2, 3, 0, 0, 0]) / units
    subgradient = np.append(coef[:3] / np.linalg.norm(coef), [0.3, -0.5, 0.1])
    penalty = tl.GroupLasso([0, 0, 0, 1, 1, 1], [1, 1])
    problem = tl.Problem(X, planted(X, coef, subgradient, 0.5), penalty, intercept=False)
    fit = problem.penalized(0.5, "native")
    assert fit.coef == pytest.approx(coef, rel=1e-9, abs=0)


def test_elastic_net_with_far_more_features_in_use_than_rows():
    X, y = regression(20, 5000)
    fit = tl.Problem(X, y, tl.ElasticNet(1e-4), intercept=False).penalized(0.1, "native")
    used, signs = X[:, fit.coef != 0], np.sign(fit.coef[fit.coef != 0])
    ridge, shift = 0.1 * (1 - 1e-4) / 2, 1e-4 / (1 - 1e-4) * signs
    exact = used.T @ np.linalg.solve(used @ used.T + ridge * np.eye(20), y + used @ shift) - shift
    assert signs.size > 4000
    assert error(fit.coef[fit.coef != 0], exact) < 1e-9


THREES = [0, 1, 2, 3] * 3
FREE = tl.Lasso([0] + [1] * 11) + tl.Ridge([0] + [1] * 11)


@pytest.mark.parametrize(("n", "lam"), [(15, 12.0), (5, 0.3)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("penalty", "responses"),
    [
        (tl.ElasticNet(0.1), ()),
        (FREE, ()),
        (tl.GroupLasso(THREES), ()),
        (tl.GroupLasso(THREES) + tl.Ridge(np.arange(12)), ()),
        (tl.SparseGroupLasso(THREES, 0.1), ()),
        (tl.RowGroups(), (3,)),
    ],
    ids=repr,
)
def test_df_is_the_divergence_of_the_fitted_values(penalty, responses, n, lam):
    X = regression(n, 12)[0]
    y = 3 * np.random.default_rng(0).normal(size=(n, *responses))

    def fit(target):
        return tl.Problem(X, target, penalty, intercept=False).penalized(lam, "native")

    here, nudges = fit(y), np.eye(y.size).reshape(-1, *y.shape)
    moves = [np.vdot(e, X @ (fit(y + 1e-6 * e).coef - here.coef)) for e in nudges]
    assert here.df == pytest.approx(sum(moves) / 1e-6, rel=1e-4)


def test_every_point_of_a_path_has_df_and_pickles_without_the_data():
    X, y = regression(200, 600)
    problem = tl.Problem(X, y, tl.ElasticNet(0.1))
    path = problem.path(points=5)
    used, ridge = (X - X.mean(axis=0))[:, path[-1].support], 0.9 * path.lams[-1] / 2
    squares = np.linalg.svd(used, compute_uv=False) ** 2
    stored = pickle.dumps(path)
    assert used.shape[1] > 200 and len(stored) < X.nbytes / 5
    for dfs in path.dfs, pickle.loads(stored).dfs:
        assert np.isfinite(dfs).all()
        assert dfs[-1] == pytest.approx(np.sum(squares / (squares + ridge)), rel=1e-9)


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_columns_beyond_the_range_of_single_precision(size):
    X, y = regression(40, 300)
    penalty = tl.GroupLasso(np.arange(300) // 3)
    usual, extreme = (
        tl.Problem(X * s, y, penalty).path(points=9, solver="native") for s in (1, size)
    )
    assert error(extreme.coefs * size, usual.coefs) < 1e-7


@pytest.mark.parametrize("kind", ["factors", "mixed units", "duplicates"])
@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_small_lam_on_wide_data_from_a_cold_start(kind, size):
    X, y = regression(40, 400)
    X = {
        "factors": X / 10 + X[:, :3] @ X[:3],
        "mixed units": X * np.geomspace(1e-3, 1e3, 400),
        "duplicates": np.tile(X[:, :200], 2),
    }[kind]
    groups = tl.GroupLasso(np.arange(400) // size, np.ones(400 // size))
    problem = tl.Problem(X, y, tl.ElasticNet(0.7) if size == 1 else groups, intercept=False)
    lam = 1e-4 * problem.lam_max
    b = problem.penalized(lam, "native").coef
    # Stationarity: no group's gradient exceeds its weight, and those in use meet it.
    slope, weight = 2 * X.T @ (y - X @ b) / lam, 1.0
    if size == 1:
        slope, weight = slope - 0.3 * b, 0.7
    b, slope = b.reshape(-1, size), slope.reshape(-1, size)
    lengths = np.linalg.norm(b, axis=1, keepdims=True)
    used = lengths.ravel() > 0
    assert np.linalg.norm(slope, axis=1).max() <= weight * (1 + 1e-7)
    assert slope[used] == pytest.approx(weight * b[used] / lengths[used], abs=1e-7)


@pytest.mark.parametrize("size", [1e-60, 1.0, 1e60])
def test_a_deep_path_of_groups_shares_factors_and_meets_the_kkt_conditions(size, monkeypatch):
    X, y = regression(40, 600, noise=3.0)
    labels, solved, original = np.arange(600) % 60, [], BlockSubproblem._follow_dual

    def counted(*arguments):
        solved.extend(coefs := original(*arguments))
        return coefs

    monkeypatch.setattr(BlockSubproblem, "_follow_dual", counted)
    problem = tl.Problem(X, size * y, tl.GroupLasso(labels))
    path = problem.path(solver="native")
    assert len(solved) > 40
    solved.clear()
    by_budget = problem.path(ts=path.ts, solver="native")
    assert len(solved) > 30
    assert by_budget.ts == pytest.approx(path.ts, rel=1e-12, abs=0)
    assert by_budget.lams == pytest.approx(path.lams, rel=1e-6, abs=0)
    for fit in (*path, *by_budget):
        v = (2 * (size * y - fit.predict(X)) @ X / fit.lam / np.sqrt(10)).reshape(10, 60)
        b = fit.coef.reshape(10, 60)
        used = b.any(axis=0)
        assert np.linalg.norm(v, axis=0).max() < 1 + 1e-8
        assert np.allclose(v[:, used], b[:, used] / np.linalg.norm(b[:, used], axis=0), 0, 1e-8)


def test_a_deep_path_of_row_groups_is_solved_on_the_dual(monkeypatch):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(40, 600)), random.normal(size=(40, 4))
    problem = tl.Problem(X, Y, tl.RowGroups())
    lams, solved, original = (
        problem.lam_max * np.geomspace(1, 0.01),
        [],
        BlockSubproblem._follow_dual,
    )

    def counted(*arguments):
        solved.extend(coefs := original(*arguments))
        return coefs

    monkeypatch.setattr(BlockSubproblem, "_follow_dual", counted)
    path = problem.path(lams=lams)
    assert len(solved) > 30
    for fit in path[1:]:
        v, sizes = 2 * X.T @ (Y - fit.predict(X)) / fit.lam, np.linalg.norm(fit.coef, axis=1)
        assert np.linalg.norm(v, axis=1).max() < 1 + 1e-8
        assert np.allclose(v[sizes > 0], fit.coef[sizes > 0] / sizes[sizes > 0, None], 0, 1e-8)


def test_a_path_of_nets_near_ridge_agrees_with_scikit_learn():
    X, y = regression(30, 500, noise=3.0)
    path = tl.Problem(X, y, tl.ElasticNet(0.05)).path(solver="native")
    for fit in path[[60, 80, 99]]:
        peer = ElasticNet(fit.lam / 2 / y.size, l1_ratio=0.05, tol=1e-14, max_iter=10**5).fit(X, y)
        assert error(fit.coef, peer.coef_) < 1e-7


@pytest.mark.parametrize("seed", [333, 552, 573])
def test_small_groups_in_unequal_units_are_solved_natively(seed):
    """Their axes mix columns of unequal rounding, and a group of one has no curvature."""
    random = np.random.default_rng(seed)
    n, p = random.integers(8, 80), random.integers(3, 30)
    X = random.normal(size=(n, p)) + random.uniform(0, 5) * random.normal(size=(n, 1))
    X *= 10 ** random.uniform(-1, 1, p) if seed % 2 else 1
    y = X[:, :3].sum(axis=1) + random.normal(size=n)
    problem = tl.Problem(X, y, tl.GroupLasso(random.integers(0, 5, p)))
    lam = problem.lam_max * 10 ** random.uniform(-4, 0)
    right = problem.penalized(lam, "clarabel", polish=False)
    fit = problem.penalized(lam, "native")
    assert error(fit.coef, right.coef) < 1e-4
    assert problem.constrained(fit.t, "native").lam == pytest.approx(lam, rel=1e-6)


def test_lam_max_as_another_program_rounds_it_is_still_the_end():
    problem = tl.Problem(*regression(40, 10), tl.ElasticNet(0.5))
    fit = problem.penalized(problem.lam_max * (1 - 1e-15))
    assert (fit.solver, fit.t) == ("closed form", 0)


def test_a_net_whose_squares_are_negligible_is_the_lasso():
    X, y = regression(30, 120)
    lasso = tl.Problem(X, y, tl.Lasso()).path()
    path = tl.Problem(1e30 * X, y, tl.ElasticNet(0.5)).path(2e30 * lasso.lams, solver="native")
    assert error(1e30 * path.coefs, lasso.coefs) < 1e-7


@pytest.mark.parametrize("size", [1e-40, 1.0])
def test_a_path_on_one_hot_columns_meets_the_kkt_conditions_in_lanes(size, monkeypatch):
    monkeypatch.delattr("tlambda.solvers.quadratic.subproblem.Subproblem.minimize")
    random, n = np.random.default_rng(0), 4000
    levels = [random.zipf(1.3, n) % count for count in 5 * 2 ** np.arange(10)]
    X = sparse.hstack([sparse.csc_array((np.ones(n), (np.arange(n), each))) for each in levels])
    y = X @ (random.normal(size=X.shape[1]) * (random.random(X.shape[1]) < 0.2))
    y, weights = size * (y + random.normal(size=n)), random.uniform(0.5, 2, n)
    path = tl.Problem(X, y, tl.Lasso(), weights=weights).path(points=30, ratio=0.01)
    assert np.count_nonzero(path[-1].coef) > 50
    for fit in path[1:]:
        slopes = 2 * weights * (y - X @ fit.coef - fit.intercept) @ X / fit.lam
        assert fit.solver == "blocks"
        assert np.abs(slopes).max() < 1 + 1e-7
        assert slopes[fit.coef != 0] == pytest.approx(np.sign(fit.coef[fit.coef != 0]), abs=1e-7)

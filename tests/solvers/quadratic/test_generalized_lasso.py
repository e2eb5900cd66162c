import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from reference import error, regression
from scipy import sparse

import tlambda as tl
from tlambda.solvers.quadratic.generalized_lasso import GeneralizedActiveSet
from tlambda.studies.trace import knots_of

exact = np.vectorize(mp.mpf, otypes=[object])


def signal(n):
    x = np.linspace(0, 1, n)
    return np.sin(12 * x) + (x > 0.5) + 0.3 * np.random.default_rng(0).normal(size=n)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("order", [0, 1])
def test_a_path_matches_cvxpy(order, is_weighted):
    y, d = signal(150), np.full(150, -2.0)
    w = np.random.default_rng(1).uniform(0.1, 5, 150) if is_weighted else np.ones(150)
    problem = tl.Problem(sparse.diags_array(d), y, tl.TrendFilter(order), False, weights=w)
    path = problem.path(points=5, ratio=1e-5, solver="native")
    for lam, coef in zip(path.lams[1:], path.coefs[1:], strict=True):
        b = cp.Variable(150)
        objective = w @ (y - cp.multiply(d, b)) ** 2 + lam * cp.norm1(cp.diff(b, order + 1))
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
        assert error(coef, b.value) < 1e-6


@pytest.mark.parametrize("share", [0.999, 1e-3, 1e-7])
@pytest.mark.parametrize("order", [0, 1])
def test_a_long_signal_is_certified_with_exact_pieces(order, share):
    problem = tl.Problem(sparse.eye_array(100_000), signal(100_000), tl.TrendFilter(order), False)
    fit = problem.penalized(share * problem.lam_max, "native")
    assert fit.certificate.rigorous
    assert fit.certificate.gap < 1e-8
    assert fit.df == order + 1 + np.count_nonzero(np.diff(fit.coef, order + 1))


@pytest.mark.parametrize("order", [0, 1])
def test_the_three_forms_agree(order):
    y = signal(3000)
    problem = tl.Problem(sparse.eye_array(3000), y, tl.TrendFilter(order), intercept=False)
    fit = problem.penalized(1e-3 * problem.lam_max, "native")
    for other in (problem.constrained(fit.t, "native"), problem.residual(fit.rss, "native")):
        assert other.lam == pytest.approx(fit.lam, rel=1e-8)
        assert error(other.coef, fit.coef) < 1e-9
    assert error(problem.penalized(0).coef, y) < 1e-15


def on_face(A, z, basis, slopes, lam):
    """The minimum over b = basis·c of RSS + λ·slopes·c, and −∇RSS there, in mpmath."""
    images = basis if A is None else A @ basis
    gram, right = images.T @ images, images.T @ z - lam * slopes / 2
    c = np.array(list(mp.lu_solve(mp.matrix(gram.tolist()), mp.matrix(right.tolist()))))
    residual = z - images @ c
    return c, 2 * (residual if A is None else A.T @ residual)


def assert_optimal(A, z, order, knots, signs, fit):
    """The KKT conditions on the given knots, in the truncated power basis, with 80 digits."""
    m, p = order + 1, fit.coef.size
    with mp.workdps(80):
        starts = np.append(np.arange(m), knots + m)
        basis = np.equal.outer(np.arange(p), starts).astype(int).astype(object)
        for _ in range(m):
            basis = basis.cumsum(axis=0)
        lam, slopes = mp.mpf(fit.lam), np.append(np.zeros(m), signs).astype(object)
        c, dual = on_face(A, exact(z), basis, slopes, lam)
        for _ in range(m):
            dual = dual.cumsum()
        assert (signs * c[m:] > 0).all()
        assert np.abs(dual).max() <= lam * (1 + 1e-10)
        assert error(fit.scaled_coef, basis @ c) < 1e-9
        assert fit.t == pytest.approx(float(slopes @ c), rel=1e-9)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_high_orders_on_a_long_signal_meet_the_kkt_conditions(order):
    y = signal(10_000)
    problem = tl.Problem(sparse.eye_array(10_000), y, tl.TrendFilter(order), intercept=False)
    fit = problem.penalized(1e-3 * problem.lam_max)
    engine = GeneralizedActiveSet(problem._model, 1e-8, 1)
    face = engine._solve(fit.lam).face  # only a guess: these differences of coef are all rounding
    assert_optimal(None, y, order, face.knots, face.signs[face.knots], fit)
    assert fit.df == face.knots.size + order + 1
    assert fit.certificate.rigorous
    assert fit.certificate.gap < 1e-8


@pytest.mark.parametrize("order", [0, 1, 2, 3])
@pytest.mark.parametrize("n", [12, 60])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_columns_in_mixed_units(order, n, kind):
    X, y = regression(n, 24)
    random = np.random.default_rng(order)
    X, w = (X + 1) * 10 ** random.uniform(-4, 4, 24), random.uniform(0.2, 3, n)
    problem = tl.Problem(kind(X), y, tl.TrendFilter(order), weights=w)
    knots = problem.knots()
    fit = problem.constrained(knots.ts[-3:-1].mean())
    assert fit.lam == pytest.approx(knots.lams[-3:-1].mean(), rel=1e-6)
    jumps = np.diff(fit.coef, order + 1)
    at = np.sort(np.argsort(-np.abs(jumps))[: int(fit.df) - order - 1])
    with mp.workdps(80):
        table, w = exact(np.column_stack([X, y])), exact(w)
        table = (table - w @ table / w.sum()) * w[:, None] ** 0.5
    assert_optimal(table[:, :-1], table[:, -1], order, at, np.sign(jumps[at]), fit)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("kind", [sparse.eye_array, np.eye])
@pytest.mark.parametrize("intercept", [False, True])
def test_there_and_back(order, kind, intercept):
    problem = tl.Problem(kind(300), signal(300), tl.TrendFilter(order), intercept)
    for lam in problem.lam_max * np.geomspace(0.5, 1e-8, 4):
        fit = problem.penalized(lam)
        assert problem.constrained(fit.t).lam == pytest.approx(lam, rel=1e-9)
        assert problem.lambda_star(fit.t) == pytest.approx(lam, rel=1e-9)
        assert problem.residual(fit.rss).lam == pytest.approx(lam, rel=1e-8)


def test_a_weak_column():
    D = np.diff(np.eye(3), axis=0)
    problem = tl.Problem(np.diag([1, 1e-6, 1]), [0, 0, 4], tl.GeneralizedLasso(D), intercept=False)
    assert error(problem.penalized(2).coef, [1, 1, 3]) < 1e-11


EDGES = np.array([(i // 3, i + 1) for i in range(15)])
MATRICES = {
    "chain": np.diff(np.eye(16), axis=0),
    "weighted cubic": np.diff(np.eye(16), 4, axis=0) * np.arange(1, 13)[:, None],
    "tree": np.eye(16)[EDGES[:, 0]] - np.eye(16)[EDGES[:, 1]],
    "any": np.random.default_rng(0).normal(size=(13, 16)),
    "square": np.eye(16) - 0.5 * np.eye(16, k=1),
}
DESIGNS = {
    "tall": regression(40, 16)[0],
    "wide": regression(9, 16)[0],
    "repeated and empty columns": regression(30, 12)[0][:, [0, 0, *range(12), 3, 3]]
    * (np.arange(16) != 6),
    "identity": np.eye(16),
    "uneven diagonal": np.diag(np.geomspace(0.1, 10, 16)),
    "repeated and missing points": np.eye(16)[np.random.default_rng(0).integers(0, 16, 20)],
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("matrix", MATRICES)
def test_the_path_is_straight_between_its_knots(matrix, design):
    X, D = DESIGNS[design], MATRICES[matrix]
    y = np.random.default_rng(1).integers(0, 4, len(X))  # whole numbers make events tie
    problem = tl.Problem(X, y, tl.GeneralizedLasso(D))
    knots = problem.knots()
    assert knots.lams[0] == pytest.approx(problem.lam_max, rel=1e-10)
    assert knots.ts[-1] == pytest.approx(problem.t_max, rel=1e-10)
    assert (np.diff(knots.lams) < 0).all()
    middles = problem.path((knots.lams[1:] + knots.lams[:-1]) / 2, solver="native")
    assert error(middles.ts, (knots.ts[1:] + knots.ts[:-1]) / 2) < 1e-10

    fit, b, b0 = middles[len(middles) // 2], cp.Variable(16), cp.Variable()
    objective = cp.sum_squares(y - b0 - X @ b) + fit.lam * cp.norm1(D @ b)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    assert error(fit.predict(X), X @ b.value + b0.value) < 1e-6
    if matrix in ("chain", "tree"):
        absorbed = np.ptp(X.sum(axis=1)) == 0
        jumps = np.count_nonzero(knots.coefs[:-1] @ D.T, axis=1)
        assert knots.dfs[:-1].tolist() == (jumps + 1 - absorbed).tolist()


@pytest.mark.parametrize("order", [0, 2])
def test_df_is_the_divergence(order):
    X, y, penalty = np.eye(30), signal(30), tl.TrendFilter(order)
    fit = tl.Problem(X, y, penalty).penalized(0.3)
    moved = [tl.Problem(X, y + 1e-6 * row, penalty).penalized(0.3).predict(X) for row in X]
    assert np.trace(moved - fit.predict(X)) / 1e-6 == pytest.approx(fit.df + 1, abs=1e-6)


def test_a_fused_signal_gains_one_piece_at_each_knot():
    knots = tl.Problem(sparse.eye_array(500), signal(500), tl.FusedLasso(), False).knots()
    assert np.count_nonzero(np.diff(knots.coefs), axis=1).tolist() == list(range(500))


def test_knots_that_could_not_fit_in_memory_are_refused():
    problem = tl.Problem(sparse.eye_array(100_000), signal(100_000), tl.FusedLasso())
    with pytest.raises(tl.InputError, match="limit of 1,250,000,000 numbers; use path"):
        problem.knots()


def test_events_that_tie_by_symmetry_are_one_knot():
    half = np.cos(np.arange(60) / 10)
    y = np.append(half[::-1], half)
    knots = tl.Problem(sparse.eye_array(120), y, tl.TrendFilter(1), intercept=False).knots()
    assert (knots.lams[1:] < knots.lams[:-1] * (1 - 1e-9)).all()
    assert error(knots.coefs, knots.coefs[:, ::-1]) < 1e-10
    assert knots_of(knots).tolist() == list(range(len(knots) - 1))


def test_tall_sparse_rows_match_their_dense_factor(monkeypatch):
    random = np.random.default_rng(0)
    X = sparse.random_array((2500, 30), density=0.1, rng=random)
    y = X @ np.sin(np.arange(30) / 4) + random.normal(size=2500)
    expected = tl.Problem(X.toarray(), y, tl.TrendFilter(2)).path(points=5)
    monkeypatch.setattr(GeneralizedActiveSet, "prefers_reduced", lambda *_: False)
    path = tl.Problem(X, y, tl.TrendFilter(2)).path(points=5, solver="native")
    assert error(path.coefs, expected.coefs) < 1e-10

"""The quick methods for paths, against the conditions for a minimum as written here."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit, softmax

import tlambda as tl
from tlambda.solvers.batch_newton import engine, steps

N, P = 80, 120
RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(N, P)).cumsum(axis=1) * (RANDOM.random((N, P)) < 0.3) / 8
ETA = X[:, [3, 50, 90, 110]] * [4, 2, -2, 1]
WEIGHTS, NOISY = (
    RANDOM.uniform(0.5, 2, N) * (np.arange(N) > 1),
    ETA.sum(axis=1) + RANDOM.normal(size=N),
)
FACTORS = np.r_[0, np.inf, RANDOM.uniform(0.5, 2, P - 2)]
TARGETS = {
    "logistic": (1.0 * (NOISY > 0), lambda eta, y: expit(eta) - y),
    "poisson": (RANDOM.poisson(np.exp(ETA[:, 0])), lambda eta, y: np.exp(eta) - y),
    "huber": (NOISY, lambda eta, y: 2 * np.clip(eta - y, -1, 1)),
    "multinomial": (
        (ETA + RANDOM.gumbel(size=ETA.shape)).argmax(axis=1),
        lambda eta, y: softmax(eta, axis=1) - np.eye(4)[y],
    ),
}
MODES = {"double": {}, "single": {"LARGE": 0}, "columns": {"WIDE": 0, "FEW_ENTRIES": 10}}
MODES["single columns"] = MODES["single"] | MODES["columns"]


@pytest.mark.parametrize(
    ("loss", "kind", "mode"),
    [
        ("logistic", "lasso", "single"),
        ("logistic", "net", "columns"),
        ("poisson", "lasso", "double"),
        ("multinomial", "rows", "columns"),
        ("multinomial", "rows", "single columns"),
        ("huber", "net", "single"),
        ("multinomial", "lasso", "single"),
        ("multinomial", "rows", "double"),
    ],
)
def test_batches_meet_the_kkt_conditions(loss, kind, mode, monkeypatch):
    for name, value in MODES[mode].items():
        monkeypatch.setattr(engine if name == "LARGE" else steps, name, value)
    (y, slope), data = TARGETS[loss], X if "single" in mode else sparse.csr_array(X)
    penalty = {"lasso": tl.Lasso(FACTORS), "net": tl.ElasticNet(0.8), "rows": tl.RowGroups()}[kind]
    problem = tl.Problem(data, y, penalty, weights=WEIGHTS, loss=loss)
    path = problem.path(points=20, ratio=0.05)
    by_budget = problem.path(ts=path.ts)
    assert by_budget.lams == pytest.approx(path.lams, rel=1e-7)
    for fit in [*path[1:], by_budget[-1]]:
        assert (fit.solver, fit.certificate.rigorous) == ("batch newton", True)
        b, w = fit.coef.reshape(P, -1), WEIGHTS * slope(fit.linear_predictor(X), y).T
        assert w.sum(axis=-1) == pytest.approx(0, abs=1e-7)
        v = -(w @ X).T.reshape(P, -1) / fit.lam - 0.2 * b * (kind == "net")
        lengths = np.linalg.norm(b, axis=1, keepdims=True) + 0 * b if kind == "rows" else np.abs(b)
        sizes = np.linalg.norm(v, axis=1, keepdims=True) if kind == "rows" else np.abs(v)
        bounds = 0 * b + {"lasso": FACTORS[:, None], "net": 0.8, "rows": 1}[kind]
        assert (sizes <= bounds + 1e-7).all()
        used = lengths > 0
        assert v[used] == pytest.approx(bounds[used] * b[used] / lengths[used], abs=1e-7)
    monkeypatch.setattr("tlambda.solvers.batch_newton.solver.SMALL", np.inf)
    assert path[8].df == pytest.approx(problem.penalized(path.lams[8]).df)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("multinomial", tl.Lasso()), ("multinomial", tl.RowGroups()), ("poisson", tl.Lasso())],
)
def test_batches_solve_word_counts_at_a_small_lam(loss, penalty, monkeypatch):
    """Most words are in one or two rows, so the Hessian is nearly singular and changes fast."""
    monkeypatch.setattr("tlambda.solvers.batch_newton.solver.SMALL", 0)
    monkeypatch.setattr(steps, "FEW_ENTRIES", 120)
    random, n, p = np.random.default_rng(1), 250, 800
    topics, words = random.integers(4, size=n), random.zipf(1.25, (n, 20)) % p
    words[::2, 0] = 50 + topics[::2]
    x = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(20), words.ravel())), (n, p))
    y = topics if loss == "multinomial" else random.poisson(np.exp(topics / 2 - 1))
    problem = tl.Problem(x, y, penalty, loss=loss)
    fit = problem.penalized(problem.lam_max / 2000)
    assert (fit.solver, fit.certificate.rigorous) == ("batch newton", True)
    v = -x.T @ TARGETS[loss][1](fit.linear_predictor(x), y) / fit.lam
    order = 2 if isinstance(penalty, tl.RowGroups) else np.inf
    assert np.linalg.norm(v.reshape(p, -1), order, axis=1).max() == pytest.approx(1)
    assert np.sum(v * fit.coef) == pytest.approx(fit.t)


def test_dependent_columns_count_once_in_df():
    path = tl.Problem(X[:, [3, 50, 3, 90]], NOISY > 0, tl.Lasso(), loss="logistic").path(points=5)
    assert path[-1].df == 3


@pytest.mark.parametrize("ties", [False, True])
def test_the_simplex_method_is_the_linear_program(ties):
    x, y = (sparse.csr_array(X.round()), NOISY.round()) if ties else (X, NOISY)
    problem = tl.Problem(x, y, tl.Lasso(FACTORS), weights=WEIGHTS, loss=tl.losses.Quantile(0.3))
    columns = sparse.hstack(
        [np.ones((N, 1)), sparse.csr_array(x)[:, np.inf > FACTORS], sparse.eye_array(N)]
    )
    g = np.tile(np.r_[0, FACTORS[np.inf > FACTORS], np.zeros(N)], 2)
    loss, rows = (
        np.r_[[0] * P, 0.3 * WEIGHTS, [0] * P, 0.7 * WEIGHTS],
        sparse.hstack([columns, -columns]),
    )
    path = problem.path(points=12)
    for fit in path[::4]:
        least = linprog(loss + fit.lam * g, A_eq=rows, b_eq=y).fun
        assert (fit.solver, fit.loss + fit.lam * fit.t) == ("simplex", pytest.approx(least))
    t = 0.4 * path.ts[-1]
    fit, best = problem.constrained(t), linprog(loss, [g], [t], rows, y)
    assert (fit.loss, fit.lam) == pytest.approx((best.fun, -best.ineqlin.marginals[0]))
    least = linprog(loss, A_eq=rows, b_eq=y).fun
    assert problem.constrained(1e9).solver == "simplex"
    assert problem.t_max == pytest.approx(linprog(g, [loss], [least + 1e-11], rows, y).fun)


def test_a_square_root_path_runs_on_to_basis_pursuit():
    x, y = X[:15], NOISY[:15]
    path = tl.Problem(x, y, tl.Lasso(), intercept=False, loss="sqrt").path(points=20)
    assert {fit.solver for fit in path[1:]} == {"homotopy"}
    for fit in path[1:4]:
        assert np.abs(x.T @ (y - x @ fit.coef)).max() / fit.loss == pytest.approx(fit.lam, 1e-10)
    assert path.ts[-1] == pytest.approx(
        linprog(np.ones(2 * P), A_eq=np.hstack([x, -x]), b_eq=y).fun
    )


def test_a_users_loss_has_the_path_and_the_df_of_ours():
    own = tl.loss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta))
    theirs, ours = (
        tl.Problem(X[:30, 50:54], NOISY[:30] > 0, tl.Ridge(), loss=loss).path(lams=[3, 2, 1])
        for loss in (own, "logistic")
    )
    assert theirs.coefs == pytest.approx(ours.coefs)
    assert theirs.dfs == pytest.approx(ours.dfs, abs=1e-5)


def test_quantile_df_is_the_number_of_rows_that_are_interpolated():
    for penalty in tl.Lasso(), tl.Ridge():
        fit = tl.Problem(X[:, 40:55], NOISY, penalty, loss="quantile").penalized(1)
        assert fit.df + 1 == np.isclose(fit.predict(X[:, 40:55]), NOISY, 0, 1e-10).sum()


@pytest.mark.parametrize("penalty", [tl.Lasso(np.arange(12) > 1), tl.ElasticNet(0.5), tl.Ridge()])
@pytest.mark.parametrize(("lower", "upper"), [(0, np.inf), (-0.1, 0.3)])
def test_batches_keep_within_bounds(penalty, lower, upper):
    random = np.random.default_rng(1)
    X = random.normal(size=(90, 12)) + random.normal(size=(90, 1))
    y = X @ np.resize([1, -1, 0.3], 12) + random.logistic(size=90) > 0

    def within(b):
        return [b >= lower] + [b <= upper] * (upper < np.inf)

    problem = tl.Problem(X, y, penalty, subject_to=within, loss="logistic")
    path = problem.path(lams=np.geomspace(8, 0.3, 6))
    for fit in *path[::5], problem.path(ts=path.ts[1:4])[1]:
        b, level = cp.Variable(12), cp.Variable()
        loss = cp.sum(cp.logistic(cp.multiply(1 - 2 * y, X @ b + level)))
        cp.Problem(cp.Minimize(loss + fit.lam * penalty.expression(b)), within(b)).solve("CLARABEL")
        assert fit.solver == "batch newton" and fit.coef == pytest.approx(b.value, abs=1e-4)
        assert fit.df == pytest.approx(problem.penalized(fit.lam).df)

"""Cox's loss, against a partial likelihood that lists each risk set."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import softmax
from typer.testing import CliRunner

import tlambda as tl
from tlambda.cli import app
from tlambda.estimators import RegularizedRegressor, RegularizedRegressorCV
from tlambda.losses import Cox


def survival(n=60, p=5, starts=True, seed=0):
    """X, y with tied times, and the other arguments that go by row."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) + 2
    stop = np.ceil(12 * random.exponential(np.exp(X[:, 1] - X[:, 0])) ** 0.5)
    start = np.floor(stop * random.random(n)) * (random.random(n) < 0.7)
    y = np.column_stack([start, stop, random.random(n) < 0.7])
    rows = {
        "weights": random.uniform(0.5, 3, n) * (np.arange(n) != 3),
        "offset": random.normal(size=n) / 2,
        "strata": random.choice(["a", "b"], n),
    }
    return X, y if starts else y[:, 1:], rows


def naive(eta, y, ties="efron", weights=None, strata=None, offset=0.0):
    """L with its gradient and Hessian in η."""
    n, eta = len(y), eta + offset
    w = np.ones(n) if weights is None else weights
    strata = np.zeros(n) if strata is None else strata
    start, (stop, status) = y[:, 0] if y.shape[1] == 3 else -np.inf, y.T[-2:]
    is_event = (status == 1) & (w > 0)
    value, gradient, hessian = -(w * status) @ eta, -w * status, np.zeros((n, n))
    for stratum, time in set(zip(strata[is_event], stop[is_event], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop) & (w > 0)
        dying = at_risk & is_event & (stop == time)
        for k in range(dying.sum()):
            counted = w * (1 - dying * (ties == "efron") * k / dying.sum())
            logs, p = eta[at_risk] + np.log(counted[at_risk]), np.zeros(n)
            p[at_risk], count = softmax(logs), w[dying].mean()
            value, gradient = value + count * np.logaddexp.reduce(logs), gradient + count * p
            hessian += count * (np.diag(p) - np.outer(p, p))
    return value, gradient, hessian


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("starts", [False, True])
@pytest.mark.parametrize("spread", [1, 1000])
def test_value_and_derivatives(ties, starts, spread):
    for seed in range(5):
        X, y, rows = survival(4 + 30 * seed, starts=starts, seed=seed)
        w, eta = rows["weights"] + 0.1, spread * rows["offset"]
        value, gradient, hessian = naive(eta, y, ties, w, rows["strata"])
        table = Cox().stratified(y, rows["strata"])
        loss = Cox(ties).on(table, w)
        assert loss.value(eta, table, w) == pytest.approx(value, rel=1e-12)
        assert w * loss.gradient(eta, table) == pytest.approx(gradient, abs=1e-10)
        assert loss.gram(eta, X) == pytest.approx(X.T @ hessian @ X, abs=1e-9)
        least = naive(-100 * y[:, -2] + 50 * y[:, -1], y, ties, w, rows["strata"])[0]
        assert loss.saturated(table, w) == pytest.approx(least, abs=1e-8)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("shape", [(60, 5), (30, 70)])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array])
def test_a_lasso_path_meets_the_kkt_conditions(ties, shape, kind):
    X, y, rows = survival(*shape)
    problem = tl.Problem(kind(X), y, tl.Lasso(), loss=Cox(ties), **rows)
    path = problem.path(points=12)
    middle = path[5]
    others = problem.penalized(middle.lam), problem.constrained(middle.t)
    for fit in *path, *others, problem.residual(middle.loss):
        value, gradient, _ = naive(X @ fit.coef, y, ties, **rows)
        slopes, used = -gradient @ X / fit.lam, fit.coef != 0
        assert np.abs(slopes).max() <= 1 + 1e-7
        assert slopes[used] == pytest.approx(np.sign(fit.coef[used]), abs=1e-7)
        assert (fit.loss, fit.intercept, fit.df) == (pytest.approx(value), 0, used.sum())
        assert fit.certificate.passed
        assert fit.certificate.rigorous
    assert others[1].lam == pytest.approx(middle.lam)


@pytest.mark.parametrize(
    ("penalty", "subject_to"),
    [
        (tl.Ridge(), None),
        (tl.Lasso(weights=[0, 1, 1, 1, 1]), None),
        (tl.GroupLasso([0, 0, 1, 1, 2]), None),
        (tl.FusedLasso(), None),
        (tl.Lasso(), lambda b: [b >= 0]),
        (tl.penalty(lambda b: cp.norm(b, 3) + cp.max(b)), lambda b: [cp.sum(b) == 0.1]),
    ],
)
def test_any_penalty_agrees_with_cvxpy(penalty, subject_to):
    pytest.importorskip("ecos")
    X, y, rows = survival()
    problem = tl.Problem(X, y, penalty, subject_to=subject_to, loss="cox", **rows)
    fit, (plain, b) = problem.penalized(4), problem.to_cvxpy(lam=4)
    assert plain.solve("ECOS") == pytest.approx(fit.loss + 4 * fit.t)
    assert b.value == pytest.approx(fit.coef, abs=1e-3)
    assert problem.path(lams=[8, 4])[1].coef == pytest.approx(fit.coef, abs=1e-6)
    assert tl.verify(problem, t=fit.t)


def test_ridge_df_is_the_trace_of_the_hat_matrix():
    X, y, rows = survival()
    problem = tl.Problem(X, y, tl.Ridge(), loss="cox", **rows)
    for fit in problem.penalized(9), problem.path(lams=[20, 9])[1]:
        H = X.T @ naive(X @ fit.coef, y, **rows)[2] @ X
        assert fit.df == pytest.approx(np.trace(np.linalg.solve(H + 18 * np.eye(5), H)))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_gap_bound_is_above_the_fenchel_gap(ties):
    _, y, rows = survival(25)
    w, eta, random = rows["weights"] + 0.1, rows["offset"], np.random.default_rng(1)
    value, gradient, hessian = naive(eta, y, ties, w)
    for shrink, size in (0.5, 0), (0.999, 0), (1, 0.2), (0.9, 0.2):
        step, other = size * random.uniform(-1, 1, 25), eta.copy()
        dual = shrink * (gradient - hessian @ step)
        for _ in range(30):  # Newton's method for the conjugate
            lowest, slopes, curvature = naive(other, y, ties, w)
            other -= np.linalg.lstsq(curvature, slopes - dual, 1e-10)[0].clip(-1, 1)
        gap = value - lowest + dual @ (other - eta)
        assert 0 < gap <= Cox(ties).on(y, w).gap_bound(eta, step, shrink) < 100 * gap


def test_a_feature_that_is_constant_in_each_stratum_stays_zero():
    X, y, rows = survival()
    whole = tl.Problem(np.c_[X, rows["strata"] == "a"], y, tl.Lasso(), loss="cox", **rows)
    fit, without = whole.penalized(0), tl.Problem(X, y, tl.Lasso(), loss="cox", **rows).penalized(0)
    assert naive(X @ without.coef, y, **rows)[1] @ X == pytest.approx(0, abs=1e-9)
    assert fit.coef == pytest.approx([*without.coef, 0])
    assert (fit.df, fit.unique, without.unique) == (5, False, True)
    assert whole.t_max == pytest.approx(without.t)


@pytest.mark.parametrize("starts", [False, True])
def test_a_monotone_likelihood_has_no_unpenalized_fit(starts):
    X, y, _ = survival(starts=starts)
    X[:, 4] = y[:, -2] <= 4
    y[y[:, -2] <= 4, -1] = 1
    problem = tl.Problem(X, y, tl.Lasso(), loss="cox")
    assert problem.t_max == np.inf
    assert problem.constrained(12).lam > 0
    with pytest.raises(tl.InputError, match="monotone likelihood"):
        problem.penalized(0)
    with pytest.raises(tl.InputError, match="monotone likelihood"):
        tl.Problem(X, y, tl.Lasso(weights=[1, 1, 1, 1, 0]), loss="cox").penalized(1)


def test_separation_agrees_with_a_program_on_all_pairs():
    seen = set()
    for seed in range(16):
        X, y, rows = survival(14, 4, seed=seed)
        (start, stop, status), strata = y.T[:, :, None], rows["strata"]
        at_risk = (stop > start.T) & (stop <= stop.T) & np.equal.outer(strata, strata)
        i, j = np.nonzero(status * at_risk)
        D = X[i] - X[j]
        seen.add(is_separated := linprog(-D.sum(0), -D, 0 * i, bounds=(-1, 1)).fun < -1e-6)
        problem = tl.Problem(X, y, tl.Lasso(), loss="cox", strata=strata)
        assert (problem.t_max == np.inf) == is_separated
    assert seen == {False, True}


def test_cross_validation_is_verweij_and_van_houwelingens():
    X, y, rows = survival()
    tests, errors = np.arange(60).reshape(3, 20), 0.0
    folds = [(np.setdiff1d(np.arange(60), test), test) for test in tests]
    for train, _ in folds:
        own = {name: values[train] for name, values in rows.items()}
        eta = X @ tl.Problem(X[train], y[train], tl.Lasso(), loss="cox", **own).constrained(1).coef
        errors += naive(eta, y, **rows)[0] - naive(eta[train], y[train], **own)[0]
    problem = tl.Problem(X, y, tl.Lasso(), loss="cox", **rows)
    study = tl.cross_validate(problem, over="t", folds=folds, grid=[1])
    assert study.mean == pytest.approx([errors / rows["weights"].sum()])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[1, 1], [2, 2], [3, 1]], {}, "row 1 of y is 2.*R's 1 and 2"),
        ([[1, 5], [0, 2], [1, 3]], {}, "status in row 0 of y is 5"),
        ([[0, 1, 1], [3, 2, 0], [0, 3, 1]], {}, "row 1 of y stops at 2.*start at 3"),
        ([[1, 0], [2, 0], [3, 0]], {}, "no event"),
        ([[1, 1], [2, 0], [3, 0]], {"weights": [0, 1, 1]}, "no event"),
        ([1, 2, 3], {}, r"\(time, status\)"),
        ([[1, 1], [2, 0], [3, 0]], {"strata": [1, 2]}, "strata has 2 entries"),
        ([1, 2, 3], {"strata": [1, 2, 2], "loss": "poisson"}, "only for Cox"),
    ],
)
def test_bad_data_is_named(y, options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.Problem(np.eye(3), y, tl.Lasso(), **{"loss": "cox"} | options)


def test_strata_may_be_a_column_in_frames_estimators_and_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, rows = survival()
    fit = tl.Problem(X, y, tl.Lasso(), loss="cox", strata=rows["strata"]).penalized(2)
    right, target = pytest.approx(np.exp(X @ fit.coef)), ["start", "stop", "status"]
    frame = pd.DataFrame(np.c_[X, y], columns=[*"abcde", *target]).assign(site=rows["strata"])
    problem = tl.Problem.from_frame(frame, target, tl.Lasso(), loss="cox", strata="site")
    assert problem.penalized(2).predict(frame) == right

    inputs, (start, stop, status) = frame.drop(columns=target), y.T[:, :, None]
    model = RegularizedRegressorCV(loss="cox", cv=3, grid=[2]).fit(inputs, y, strata="site")
    assert pickle.loads(pickle.dumps(model)).predict(inputs) == right
    outlives = (stop < stop.T) | ((stop == stop.T) & (status.T == 0))
    pairs = (status == 1) & outlives & (stop > start.T) & np.equal.outer(*[rows["strata"]] * 2)
    is_higher = np.greater.outer(*[X @ fit.coef] * 2)
    assert model.score(inputs, y) == pytest.approx(is_higher[pairs].mean())
    assert RegularizedRegressor(tl.Lasso(), t=0, loss="cox").fit(X, y).score(X, y) == 0.5

    frame.to_csv("data.csv", index=False)
    data = "data.csv --target start,stop,status --loss cox --strata site"
    lines = f"fit {data} --lam 2 --save m.json", f"report {data} --output r.html", f"cv {data}"
    for line in *lines, "predict m.json data.csv --json":
        assert (result := CliRunner().invoke(app, line)).exit_code == 0, result.output
    assert json.loads(result.stdout)["predictions"] == right
    assert tl.load("m.json").setting.loss_parameters == {"ties": "efron"}


def test_a_wide_path_stays_exact_in_single_precision():
    X, y, _ = survival(300, 1500, starts=False)
    y[:, 0] += np.random.default_rng(0).random(300)
    path = tl.Problem(X, y, tl.Lasso(), loss="cox").path(points=50)
    assert {fit.solver for fit in path} == {"batch newton"}
    assert np.abs(naive(X @ path[-1].coef, y)[1] @ X).max() == pytest.approx(path[-1].lam, 1e-8)


@pytest.mark.parametrize(
    ("shape", "penalty"), [((150, 130), tl.Lasso()), ((60, 900), tl.ElasticNet(0.01))]
)
def test_a_nearly_monotone_likelihood_keeps_the_fast_method(shape, penalty):
    X, y, _ = survival(*shape, starts=False)
    y[:, 0] += np.random.default_rng(0).random(len(y))
    problem = tl.Problem(X, y, penalty, loss="cox")
    path = problem.path() if shape[0] > shape[1] else problem.path(lams=[2, 1])
    assert {fit.solver for fit in path} == {"batch newton"}


def test_chunks_are_refused():
    with pytest.raises(tl.InputError, match="all its rows in memory"):
        tl.Problem.from_chunks([survival()[:2]], tl.Lasso(), loss="cox")

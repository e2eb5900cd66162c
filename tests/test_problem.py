import dataclasses
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from reference import SOLVERS, error, regression
from scipy import sparse

import tlambda as tl

X, Y = regression(30, 5)
LASSO = tl.Problem(X, Y, tl.Lasso())
HUBER = tl.penalty(lambda b: cp.sum(cp.huber(b)))


def l1(**options):
    return tl.Problem(X, Y, tl.penalty(cp.norm1, **options))


def encoded(encoding):
    return l1(encodings={"mine": encoding}).constrained(1, encoding="mine")


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


def spoiled(array, value):
    copy = array.copy()
    copy.flat[7] = value
    return copy


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.Problem(spoiled(X, np.nan), Y, tl.Lasso()), "X contains NaN.*row 1, column 2"),
        (
            lambda: tl.Problem(sparse.csr_array(spoiled(X, np.inf)), Y, tl.Lasso()),
            "infinity.*row 1",
        ),
        (lambda: tl.Problem(X, spoiled(Y, np.inf), tl.Lasso()), "y contains infinity at row 7"),
        (lambda: tl.Problem(X, Y[1:], tl.Lasso()), "30 rows but y has length 29"),
        (lambda: tl.Problem(X[:0], Y[:0], tl.Lasso()), "empty"),
        (lambda: tl.Problem(Y, Y, tl.Lasso()), "two-dimensional"),
        (lambda: tl.Problem(X + 1j, Y, tl.Lasso()), "real numbers"),
        (lambda: tl.Problem(X * 1e200, Y, tl.Lasso()), "units"),
        (lambda: tl.Problem(X, Y, tl.Lasso(), weights=-np.ones(30)), "negative"),
        (lambda: tl.Problem(X, Y, tl.Lasso(), weights=np.zeros(30)), "all zero"),
        (lambda: tl.Problem(X, Y, tl.Lasso(), scale="unit"), "'unit' is unknown"),
        (
            lambda: tl.Problem(X, Y, tl.Lasso(), subject_to=lambda b: [cp.norm1(b) >= 1]),
            "not convex",
        ),
        (lambda: LASSO.constrained(-1), "t=-1 .* use t >= 0"),
        (lambda: LASSO.constrained(np.nan), "NaN"),
        (lambda: LASSO.penalized(-1), "lam=-1 is negative"),
        (lambda: LASSO.penalized([1, 2]), "one number"),
        (lambda: LASSO.penalized(1, solver="simplex"), "'simplex' is unknown.*clarabel"),
        (lambda: LASSO.constrained(1, encoding="squared"), "'squared' is unknown.*split"),
        (lambda: LASSO.path(lams=[1], ts=[1]), "exactly one"),
        (lambda: LASSO.to_cvxpy(), "exactly one"),
        (lambda: LASSO.penalized(1).predict(X[:, :3]), "3 columns"),
        (lambda: LASSO.penalized(1).predict(spoiled(X, np.nan)), "NaN"),
        (lambda: tl.Problem(X, Y, tl.Ridge()).knots(), "is curved"),
        (lambda: tl.Problem(X, Y, tl.Norm(30)).penalized(1, "native"), "no native engine"),
        (lambda: LASSO.constrained(10**400), "too large"),
        (lambda: LASSO.path(points=10**10), "from 1 to 1,000,000"),
        (lambda: LASSO.path(points=3)[3], "from 0 to 2"),
        (lambda: LASSO.path(points=3)[1.0], "from 0 to 2"),
        (lambda: LASSO.to_cvxpy(lam=np.inf), "t_min"),
        (lambda: LASSO.to_cvxpy(lam=1, encoding="split"), "drop encoding"),
        (lambda: LASSO.penalized(1).predict(sparse.csr_array(X + 1j)), "real numbers"),
        (lambda: tl.Problem(X, Y, tl.Lasso(), subject_to=lambda b: [b >= np.nan]), "is NaN"),
        (lambda: l1(value=np.abs), "value of penalty norm1 failed"),
        (lambda: l1(prox=lambda v: v), "prox of penalty norm1 failed.*TypeError"),
        (lambda: l1(dual_norm=lambda v: 0.1 * abs(v).max()), "dual_norm .* disagrees"),
        (lambda: l1(dual_norm=lambda v: 1.1 * abs(v).max()), "dual_norm .* disagrees"),
        (lambda: l1(dual_norm=np.linalg.norm, prox=soft), "dual_norm .* disagrees"),
        (lambda: encoded(lambda b: None), "encoding 'mine' .* failed"),
        (lambda: encoded(lambda b, t: ([cp.norm1(b) >= t], sum)), "encoding is not convex"),
        (lambda: encoded(lambda b, t: ([cp.norm1(b) <= t], lambda d: d[1])), "map to λ failed"),
        (lambda: tl.check_penalty(tl.Lasso(), reference=3), "reference.*not callable"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tl.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "study",
    ["verify", "compare", "cross_validate", "information_criteria", "leave_one_out", "ridge_svd"],
)
def test_a_study_names_a_fit_given_for_its_problem(study):
    with pytest.raises(tl.InputError, match="problem must be a Problem, not a Fit"):
        getattr(tl, study)(LASSO.penalized(1))


@pytest.mark.parametrize("prox", [None, soft])
def test_a_right_dual_norm_is_accepted(prox):
    problem = l1(dual_norm=lambda v: abs(v).max(), prox=prox)
    assert problem.lam_max == pytest.approx(2 * abs(X.T @ (Y - Y.mean())).max())


@pytest.mark.parametrize("key", [slice(1, 3), slice(None, None, -1), [2, 0]], ids=str)
def test_part_of_a_path_is_a_path(key):
    lams = np.array([50.0, 20, 5, 1])
    part, alone = LASSO.path(lams)[key], LASSO.path(lams[key])
    assert error(part.to_frame().to_numpy(), alone.to_frame().to_numpy()) < 1e-12
    assert [fit.lam for fit in part] == list(lams[key])


def test_a_model_far_past_memory_is_refused(monkeypatch):
    monkeypatch.setattr("tlambda.forms.formulas.MODEL_LIMIT", 20)
    with pytest.raises(tl.InputError, match="past the limit"):
        LASSO.penalized(1, "clarabel")


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
def test_weights_are_repeated_rows_scaled_as_by_hand(scale, intercept, layout):
    counts = np.random.default_rng(0).integers(0, 4, 30)
    raw = np.where(X > 0, X, 0) + np.array([0, 0, 0, 0, 100])
    rows, y = np.repeat(raw, counts, axis=0), np.repeat(Y, counts)
    unit = {"none": np.ones(5), "standard": rows.std(axis=0), "minmax": np.ptp(rows, axis=0)}[scale]
    A, z = (rows - intercept * rows.mean(axis=0)) / unit, y - intercept * y.mean()
    b = np.linalg.solve(A.T @ A + 3 * np.eye(5), A.T @ z)
    fit = tl.Problem(layout(raw), Y, tl.Ridge(), intercept, scale, counts).penalized(3)
    assert error(fit.scaled_coef, b) < 1e-9 and error(fit.coef, b / unit) < 1e-9
    assert fit.rss == pytest.approx(np.sum((y - fit.predict(rows)) ** 2))


@pytest.mark.parametrize("penalty", [tl.Norm(3), tl.TrendFilter(1), HUBER], ids=repr)
def test_sparse_and_wide_through_cvxpy(penalty):
    S = sparse.random_array((30, 40), density=0.2, rng=0)
    fits = [
        tl.Problem(data, Y, penalty, scale="standard").constrained(2) for data in (S, S.toarray())
    ]
    assert error(fits[0].predict(S), fits[1].predict(S)) < 1e-6


def test_paths_keep_the_order_given():
    path = LASSO.path(lams=[1, 50, 0, 1e9, 1])
    assert list(path.lams) == [1, 50, 0, 1e9, 1] and path.coefs.shape == (5, 5)
    assert error(path[1].coef, LASSO.penalized(50).coef) < 1e-12
    assert LASSO.path(ts=[2, 1e9, 0]).ts == pytest.approx([2, LASSO.t_max, 0])


def test_default_grids():
    lasso, ridge = LASSO.path(), tl.Problem(X, Y, tl.Ridge()).path()
    assert lasso.lams == pytest.approx(np.geomspace(1, 1e-4, 100) * LASSO.lam_max)
    assert ridge.ts == pytest.approx(np.linspace(0, ridge.ts[-1], 100))
    assert (ridge.lams[0], ridge.lams[-1]) == (np.inf, 0)
    assert len(tl.Problem(X, np.ones(30), tl.Lasso()).path()) == 1


def test_results_are_frozen_and_pickle_without_their_functions():
    fit = tl.Problem(X, Y, HUBER, subject_to=lambda b: [b >= -1]).penalized(1)
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.lam = 2
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 2


def test_names_stay_text_when_displayed():
    frame = pd.DataFrame(X[:, :2], columns=["<b>x</b>", "a\x1b[31m"])
    fit = tl.Problem(frame, Y, tl.Ridge()).penalized(1)
    assert "&lt;b&gt;x" in fit._repr_html_() and "<b>" not in fit._repr_html_()
    assert "\x1b" not in repr(fit)


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge(), tl.ElasticNet(), HUBER], ids=repr)
def test_threads_and_call_order_change_no_bit(penalty):
    calls = [("constrained", 2, "auto"), ("penalized", 9, "clarabel"), ("residual", 99, "auto")]
    calls += [("penalized", 0, "auto"), ("constrained", 0, "auto"), ("constrained", 1, "clarabel")]

    def run(problem, call):
        return getattr(problem, call[0])(*call[1:]).coef.tolist()

    alone = [run(tl.Problem(X, Y, penalty), call) for call in calls]
    shared = tl.Problem(X, Y, penalty)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda call: run(shared, call), calls[::-1] * 2)) == alone[::-1] * 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("layout", [np.array, sparse.csc_array])
def test_the_callers_arrays_are_neither_changed_nor_kept(layout, intercept):
    data, y, weights, costs = layout(X), Y.copy(), np.ones(30), np.ones(5)
    problem = tl.Problem(data, y, tl.Lasso(costs), intercept, weights=weights)
    assert not abs(data - X).any() and (y == Y).all()
    for array in (data.data if sparse.issparse(data) else data, y, weights, costs):
        array *= 3
    assert (
        error(problem.penalized(9).coef, tl.Problem(X, Y, tl.Lasso(), intercept).penalized(9).coef)
        < 1e-12
    )


def test_nothing_is_printed_or_warned(capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for solver in SOLVERS:
            tl.Problem(X, Y, tl.Ridge()).penalized(1, solver)
            LASSO.constrained(1, solver, "lazy_signs")
    assert capfd.readouterr() == ("", "")


def test_import_loads_no_heavy_library():
    heavy = "numba pandas sklearn matplotlib duckdb dask rich narwhals"
    code = f"import sys, tlambda; sys.exit(str(set({heavy!r}.split()) & set(sys.modules)))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        == "set()\n"
    )


def test_a_fraction_is_of_the_way_from_t_min_to_t_max():
    # g runs from 1, at the bound, to 3 at least squares.
    options = {"intercept": False, "subject_to": lambda b: [b >= 1]}
    problem = tl.Problem([[1.0]], [3.0], tl.Lasso(), **options)
    fits = [problem.constrained(fraction=s) for s in (0, 0.25, 1)]
    assert [(fit.t, fit.lam) for fit in fits] == [(1, 4), (1.5, 3), (3, 0)]
    path = problem.path(ts=[1.5, 2])
    assert path.fractions.tolist() == [0.25, 0.5]
    with pytest.raises(tl.InputError, match="from 0 to 1"):
        problem.constrained(fraction=40)
    with pytest.raises(tl.InputError, match="no longer exists"):
        _ = pickle.loads(pickle.dumps(path)).fractions

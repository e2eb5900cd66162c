import cvxpy as cp
import joblib
import numpy as np
import pytest
from reference import SOLVERS, diabetes, opaque, regression

import tlambda as tl
from tlambda.conic.backend import TESTED

LABELS = ["form", "encoding", "solver"]


def small(penalty, p=4, **options):
    return tl.Problem(*regression(30, p), penalty, **options)


def row(frame, *labels):
    return frame.set_index(LABELS).sort_index().loc[labels]


@pytest.fixture(scope="module")
def lasso():
    problem = small(tl.Lasso())
    return problem, tl.compare(problem, t=3)


def test_every_combination_is_one_row(lasso):
    _, frame = lasso
    written = [("constrained", name) for name in ("norm", "split", "signs", "lazy_signs")]
    models = [*written, ("penalized", ""), ("residual", "")]
    expected = [(*model, solver) for model in models for solver in TESTED]
    expected += [(form, "", "native") for form in ("constrained", "penalized", "residual")]
    assert sorted(frame[LABELS].itertuples(index=False, name=None)) == sorted(expected)


def test_all_that_ran_found_the_same_fit(lasso):
    problem, frame = lasso
    ran = frame[frame["gap"].notna()]
    assert len(ran) == 3 + 6 * len(SOLVERS) - 1
    assert ran[["distance", "coef_distance", "lam_error", "budget_violation"]].max().max() < 1e-3
    assert (ran["solve_seconds"] > 0).all()
    assert (ran["compile_seconds"] + ran["solve_seconds"] <= ran["total_seconds"]).all()
    fit = problem.constrained(3)
    assert frame.attrs == pytest.approx({"t": 3, "lam": fit.lam, "rss": fit.rss})


def test_a_row_is_the_solvers_own_answer(lasso):
    problem, frame = lasso
    own = problem.constrained(3, solver="osqp", encoding="split", polish=False)
    best, found = problem.constrained(3), row(frame, "constrained", "split", "osqp")
    assert found["iterations"] == own.stats.iterations
    distance = np.linalg.norm(own.coef - best.coef) / np.linalg.norm(best.coef)
    assert found["coef_distance"] == pytest.approx(distance, rel=1e-2, abs=1e-15)
    assert found["lam_error"] == pytest.approx(abs(own.lam / best.lam - 1), rel=1e-2, abs=1e-15)


def test_sign_rows_double_with_each_feature():
    frames = [
        tl.compare(small(tl.Lasso(), p), t=3, solvers="clarabel", encodings="signs") for p in (6, 7)
    ]
    assert frames[1]["constraints"][0] - frames[0]["constraints"][0] == 2**7 - 2**6 + 1


def test_what_cannot_run_gives_its_reason():
    frame = tl.compare(small(tl.Ridge()), lam=5, solvers=["OSQP"])
    assert frame["status"].tolist() == ["unsupported", "unsupported", "ok", "unsupported"]
    assert "clarabel" in frame["reason"][0]
    assert frame["gap"].isna().tolist() == [True, True, False, True]


def test_slow_sign_rows_wait_to_be_named():
    slow = row(tl.compare(small(tl.Lasso(), 13), t=1, solvers="osqp"), "constrained", "signs")
    assert slow["status"].item() == "skipped"
    named = tl.compare(small(tl.Lasso(), 13), t=1, solvers="osqp", encodings="signs")
    assert named["constraints"][0] > 2**13
    refused = tl.compare(small(tl.Lasso(), 19), t=1, solvers="clarabel", encodings="signs")
    assert "lazy_signs" in refused["reason"][0]


def test_a_default_solver_that_is_absent_has_rows_that_say_so(monkeypatch):
    monkeypatch.setattr("tlambda.conic.backend.installed", lambda: ("clarabel", "osqp"))
    frame = tl.compare(small(tl.Ridge()), lam=5, encodings="norm")
    assert row(frame, "penalized", "", "ecos")["status"] == "unsupported"
    assert row(frame, "penalized", "", "clarabel")["status"] == "ok"


def test_osqp_on_much_data_waits_to_be_named(monkeypatch):
    monkeypatch.setattr("tlambda.studies.compare.OSQP_LIMIT", 10)
    for solvers, status in ((None, "skipped"), ("osqp", "ok")):
        frame = tl.compare(small(tl.Ridge()), lam=5, solvers=solvers, encodings="norm")
        assert row(frame, "penalized", "", "osqp")["status"] == status


def test_a_users_encodings_are_judged():
    def box(factor, lam_factor):
        return lambda b, t: ([cp.abs(b) <= factor * t], lambda duals: lam_factor * duals[0].sum())

    encodings = {"box": box(1, 1), "double": box(1, 2), "loose": box(1.1, 1)}
    penalty = opaque(cp.norm_inf, encodings=encodings | {"broken": lambda b, t: 1 / 0})
    frame = tl.compare(small(penalty), t=1, solvers=["native", "clarabel"])
    frame = frame[frame["form"] == "constrained"].set_index("encoding")
    assert frame["status"].to_dict() == {
        "": "unsupported",
        "direct": "ok",
        "box": "ok",
        "double": "inaccurate",
        "loose": "inaccurate",
        "broken": "failed",
    }
    assert frame.loc["double", "lam_error"] == pytest.approx(1, rel=1e-5)
    assert frame.loc["loose", "budget_violation"] == pytest.approx(0.1, rel=1e-5)
    assert "ZeroDivisionError" in frame.loc["broken", "reason"]


def test_any_multiplier_of_a_kink_is_right():
    kinked = tl.penalty(lambda b: cp.sum(cp.maximum(cp.abs(b), 2 * cp.abs(b) - 1)))
    frame = tl.compare(tl.Problem([[1.0]], [3.0], kinked, intercept=False), t=1, solvers="clarabel")
    assert 2.01 < frame["lam"][0] < 4
    assert frame["lam_error"][0] == 0


def test_other_coefficients_with_the_same_fit_are_no_distance_away():
    X, y = regression(30, 3)
    problem = tl.Problem(np.column_stack([X, X[:, 0]]), y, tl.Lasso())
    assert tl.compare(problem, t=3, solvers="clarabel", encodings="norm")["distance"].max() < 1e-6


def test_a_common_accuracy_is_reached_in_fewer_iterations():
    problem = tl.Problem(*diabetes(), tl.Lasso(), scale="standard")
    options = {"t": 50, "solvers": ["native", "clarabel"], "encodings": "norm"}
    rough, fine = (tl.compare(problem, accuracy=a, **options) for a in (1e-3, 1e-7))
    assert rough["gap"].max() <= 1e-3 and fine["gap"].max() <= 1e-7
    assert (rough["iterations"].dropna() < fine["iterations"].dropna()).all()
    assert (rough["stopping_tol"].dropna() > fine["stopping_tol"].dropna()).all()


@pytest.mark.parametrize("level", [{"t": 0}, {"lam": np.inf}, {"t": np.inf}, {"lam": 0}])
def test_no_solver_is_credited_with_an_end(level):
    frame = tl.compare(small(tl.Ridge()), solvers="clarabel", **level)
    assert frame["status"].iloc[-1] == "skipped"
    assert (frame["iterations"].notna() == (frame["status"] == "ok")).all()
    assert not (frame["status"] == "inaccurate").any()


def test_rows_run_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    problem, options = small(tl.penalty(lambda b: cp.norm1(b))), {"t": 3, "solvers": "clarabel"}
    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, **cluster), joblib.parallel_config("dask"):
        spread = tl.compare(problem, n_jobs=2, **options)
    columns = [*LABELS, "status", "iterations", "lam"]
    assert spread[columns].equals(tl.compare(problem, **options)[columns])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "neither"),
        ({"t": 1, "lam": 1}, "both"),
        ({"t": -1}, "t_min"),
        ({"t": 1, "accuracy": 0}, "accuracy=0"),
        ({"t": 1, "solvers": "simplex"}, "simplex"),
        ({"t": 1, "solvers": []}, "solvers is empty"),
        ({"t": 1, "encodings": ["squared"]}, "squared"),
        ({"t": 1, "n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.compare(small(tl.Lasso()), **options)

import subprocess
import sys

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from reference import error, regression

import tlambda as tl

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


def table(n=90):
    X, y = regression(n, 3)
    frame = pd.DataFrame(X + np.array([1e9, 0, 0]), columns=["a", "b", "c"])
    frame["kind"] = np.repeat(["oak", "ash", "elm"], n // 3)
    return frame, y + (frame["kind"] == "ash").to_numpy()


def assert_same(problem, expected):
    fit, reference = problem.penalized(4), expected.penalized(4)
    assert fit.feature_names == reference.feature_names
    assert error(fit.coef, reference.coef) < 1e-9
    assert [fit.rss, fit.intercept] == pytest.approx([reference.rss, reference.intercept], rel=1e-9)


@pytest.mark.parametrize("lazy", [True, False])
def test_arrays_with_unaligned_chunks(lazy):
    X, y = regression(100, 4)
    X[:, 0] += 1e9
    weights = np.arange(100) % 3
    ys, ws = (da.from_array(y[:, None], 33), da.from_array(weights, 70)) if lazy else (y, weights)
    blocks = da.from_array(X, ((0, 30, 0, *[5] * 14), (3, 1)))
    problem = tl.Problem(blocks, ys, tl.Ridge(), scale="standard", weights=ws)
    assert_same(problem, tl.Problem(X, y, tl.Ridge(), scale="standard", weights=weights))


def test_chunks_of_unknown_length():
    X, y = regression(60, 3)
    lazy_X, lazy_y = da.from_array(X, (20, 3)), da.from_array(y, 20)
    problem = tl.Problem(lazy_X[lazy_y > 0], lazy_y[lazy_y > 0], tl.Ridge())
    assert_same(problem, tl.Problem(X[y > 0], y[y > 0], tl.Ridge()))


def test_a_frame_whose_levels_are_in_different_partitions():
    frame, y = table()
    expected = tl.Problem(frame, y, tl.Ridge())
    lazy_y = dd.from_pandas(pd.Series(y), npartitions=2)
    assert_same(tl.Problem(dd.from_pandas(frame, npartitions=5), lazy_y, tl.Ridge()), expected)
    chunks = [(frame[at : at + 30], y[at : at + 30]) for at in (0, 30, 60)]
    assert_same(tl.Problem.from_chunks(chunks, tl.Ridge()), expected)


def test_predictions_stay_lazy():
    frame, y = table()
    path = tl.Problem(frame, y, tl.Ridge()).path(lams=[1, 2])
    for result in (path, path[0]):
        lazy = result.predict(dd.from_pandas(frame, npartitions=4))
        assert isinstance(lazy, da.Array)
        assert lazy.shape == result.predict(frame).shape
        assert error(lazy.compute(), result.predict(frame)) < 1e-6  # means of 1e9 cancel
    lazy = path[0].predict(dd.from_pandas(frame, npartitions=4), offset=y)
    assert error(lazy.compute(), path[0].predict(frame) + y) < 1e-6


def test_errors_name_the_row_in_the_whole():
    X, y = regression(40, 3)
    lazy = da.from_array(X, (10, 3))
    for arguments, message in [
        ((lazy, da.from_array(y[1:])), "40 rows but y has length 39"),
        ((lazy, da.ones((40, 2, 2))), "y must be one-dimensional"),
        ((lazy[:, 0], y), "two-dimensional"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            tl.Problem(*arguments, tl.Ridge())
    X[27, 1] = np.nan
    restarting = dd.from_pandas(pd.DataFrame(X), npartitions=4).reset_index(drop=True)
    for holder in (da.from_array(X, (10, 3)), restarting):
        with pytest.raises(tl.InputError, match=r"NaN.* at row 27"):
            tl.Problem(holder, y, tl.Ridge())


def test_a_cluster_reduces_a_shuffled_frame_and_runs_the_folds():
    frame, y = table()
    penalty = tl.penalty(lambda b: cp.sum_squares(b))
    expected = tl.Problem(frame, y, tl.Ridge())
    errors = tl.cross_validate(expected, folds=3, grid=[4]).errors
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        lazy = dd.from_pandas(frame.assign(y=y), npartitions=6)
        mixed = lazy.shuffle("b")
        assert_same(tl.Problem(mixed.drop(columns="y"), mixed["y"], tl.Ridge()), expected)
        problem = tl.Problem(lazy.drop(columns="y"), lazy["y"], penalty)
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
            cv = tl.cross_validate(problem, folds=3, grid=[4])
    assert error(cv.errors, errors) < 1e-6
    names = " ".join(str(model["key"]) for model in stream.data)
    assert "reduce" in names
    assert "_fold_errors" in names


def test_dask_is_not_imported_for_other_data():
    code = (
        "import sys, tlambda as tl; tl.Problem([[1], [2]], [1, 2], tl.Ridge());"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_series_without_a_name_is_a_vector():
    X, y = regression(30, 3)
    frame, series = dd.from_pandas(pd.DataFrame(X), 2), dd.from_pandas(pd.Series(y), 2)
    fit = tl.Problem(frame, series, tl.Ridge(), intercept=False).penalized(1)
    assert error(fit.coef, np.linalg.solve(X.T @ X + np.eye(3), X.T @ y)) < 1e-9

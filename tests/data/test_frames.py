import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tlambda as tl
from tlambda.data.features import Features

N = 40
LIBRARIES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def table(colours=("red", "green", "blue")):
    random = np.random.default_rng(0)
    size, kind, flag = random.normal(size=N), np.arange(N) % 3, random.random(N) < 0.5
    y = 2 * size + np.array([3.0, 0, -1])[kind] + flag + random.normal(size=N)
    return {"size": size, "colour": [colours[k] for k in kind], "flag": flag, "y": y}


def ridge(frame, **options):
    return tl.Problem.from_frame(frame, "y", tl.Ridge(), **options).penalized(3)


@LIBRARIES
def test_a_frame_gives_the_closed_form_on_indicators(make):
    data = table()
    indicators = [np.array(data["colour"]) == level for level in ("blue", "green", "red")]
    X = np.column_stack([data["size"], *indicators, data["flag"]])
    A = X - X.mean(axis=0)
    expected = np.linalg.solve(A.T @ A + 3 * np.eye(5), A.T @ data["y"])
    fit = pickle.loads(pickle.dumps(ridge(make(data))))
    assert fit.feature_names == ("size", "colour=blue", "colour=green", "colour=red", "flag")
    assert fit.setting.transform.features.groups.tolist() == [0, 1, 1, 1, 2]
    np.testing.assert_allclose(fit.coef, expected, atol=1e-9)
    backward = make(dict(reversed(data.items())))
    np.testing.assert_allclose(fit.predict(backward), A @ expected + data["y"].mean(), atol=1e-9)


def test_the_fit_does_not_depend_on_which_level_sorts_first():
    frames = [pd.DataFrame(table(names)) for names in ("abc", "cab")]
    np.testing.assert_allclose(*(ridge(frame).predict(frame) for frame in frames), atol=1e-9)


@LIBRARIES
def test_prediction_names_what_is_wrong(make):
    fit = ridge(make(table()))
    with pytest.raises(tl.InputError, match="'colour' has the unseen level 'pink' at row 1"):
        fit.predict(make(table(("red", "pink", "blue"))))
    with pytest.raises(tl.InputError, match="no column 'flag'"):
        fit.predict(make({"size": [1.0], "colour": ["red"]}))
    with pytest.raises(tl.InputError, match="'size' has the text 'big' at row 0"):
        fit.predict(make({"size": ["big"], "colour": ["red"], "flag": [True]}))


@LIBRARIES
@pytest.mark.parametrize("name", ["size", "colour", "flag", "y"])
def test_a_missing_value_is_named_by_column_and_row(make, name):
    data = table()
    data[name] = np.array(data[name]).tolist()
    data[name][7] = None
    with pytest.raises(tl.InputError, match=f"'{name}' has a missing value.* row 7"):
        ridge(make(data))


@LIBRARIES
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["oops"] + [str(i % 3) for i in range(N - 1)], "also the text 'oops'"),
        ([str(i) for i in range(N)], "numbers written as text"),
        ([f"{i % 15} kg" for i in range(N)], "numbers with text"),
        ([f"P{i}" for i in range(N)], "identifier"),
        ([f"2020-01-0{1 + i % 2}" for i in range(N)], "dates"),
        (["3 Jan 2020"] * N, "dates"),
        (np.arange(N).astype("datetime64[ms]"), "dates"),
        ([[1, 2]] * N, "neither numbers nor text"),
    ],
)
def test_only_categories_become_indicators(make, values, cause):
    with pytest.raises(tl.InputError, match=f"'odd'.*{cause}"):
        ridge(make(table() | {"odd": values}))


def test_declared_categories_are_coded_as_observed():
    frame = pd.DataFrame({"dose": pd.Categorical([10, 2, 10], categories=[2, 5, 10])})
    assert Features.of_frame(frame).names == ("dose=10", "dose=2")
    names = pl.DataFrame({"id": [f"P{i}" for i in range(N)]}).cast(pl.Categorical)
    assert Features.of_frame(names).count == N


def test_numbers_of_any_pandas_type_are_numbers():
    frame = pd.DataFrame({"a": [Decimal("1.5"), 2], "b": pd.array([3, 4]), 0: [True, False]})
    frame["a"] = frame["a"].map(Decimal)
    features = Features.of_frame(frame.astype({0: object}))
    assert features.names == ("a", "b", "0")
    assert features.encode(frame).tolist() == [[1.5, 3, 1], [2, 4, 0]]


def test_names_must_be_distinct():
    with pytest.raises(tl.InputError, match="2 columns are called 'a'"):
        tl.Problem(pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], tl.Ridge())
    with pytest.raises(tl.InputError, match="2 features are called 'a=b'"):
        tl.Problem(pd.DataFrame({"a": ["b"], "a=b": [1]}), [1], tl.Ridge())


def test_a_series_in_another_order_is_refused():
    frame = pd.DataFrame(table())
    X, y = frame.drop(columns="y"), frame["y"]
    with pytest.raises(tl.InputError, match=r"y\.loc\[X\.index\]"):
        tl.Problem(X, y[::-1], tl.Ridge())
    with pytest.raises(tl.InputError, match=r"weights\.loc"):
        ridge(frame, weights=y[::-1].abs())


@LIBRARIES
def test_a_column_of_weights_repeats_rows(make):
    weights = 1 + np.arange(N) % 2
    repeated = {name: np.repeat(values, weights) for name, values in table().items()}
    fit = ridge(make(table() | {"w": weights}), weights="w")
    np.testing.assert_allclose(fit.coef, ridge(make(repeated)).coef, atol=1e-9)


def test_a_dask_frame_gives_the_same_fit():
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(table() | {"w": 1 + np.arange(N) % 2}).sort_values("colour")
    fit = ridge(dd.from_pandas(frame, npartitions=3, sort=False), weights="w")
    expected = ridge(frame, weights="w")
    assert fit.feature_names == expected.feature_names
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-9)


def test_too_many_indicators_are_refused():
    frame = pd.DataFrame({"id": pd.Categorical(range(30_000)), "y": 1.0})
    with pytest.raises(tl.InputError, match=r"past the limit.*'id'"):
        ridge(frame)


def test_a_new_offset_in_another_order_is_refused():
    frame = pd.DataFrame({"a": [1.0, 2.0, 4.0]})
    fit = tl.Problem(frame, [1, 0, 2], tl.Lasso(), offset=frame.a).penalized(1)
    with pytest.raises(tl.InputError, match="offset has the row labels of X in another order"):
        fit.predict(frame, offset=frame.a[::-1])

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tlambda as tl


@pytest.mark.parametrize(
    ("x", "names"),
    [
        ([1, 2, 3], ["x", "x^2"]),
        (np.array([[1], [2], [3]]), ["x", "x^2"]),
        (pd.Series([1, 2, 3]), ["x", "x^2"]),
        (pd.Series([1, 2, 3], name="age", dtype="Int8"), ["age", "age^2"]),
        (pd.Series([1, 2.0, 3], dtype=object), ["x", "x^2"]),
        (pl.Series([1, 2, 3]).cast(pl.Decimal(5, 1)), ["x", "x^2"]),
        (pd.DataFrame([1, 2, 3]), ["0", "0^2"]),
        (pl.Series([1, 2, 3]), ["x", "x^2"]),
        (pl.Series("age", [1, 2, 3]), ["age", "age^2"]),
    ],
)
def test_one_column(x, names):
    frame = tl.polynomial(x, 2)
    assert list(frame.columns) == names
    assert frame.to_numpy().tolist() == [[1, 1], [2, 4], [3, 9]]


def test_several_columns():
    frame = tl.polynomial([[2, 3]], 2)
    assert frame.iloc[0].to_dict() == {"x0": 2, "x0^2": 4, "x1": 3, "x1^2": 9}


@pytest.mark.parametrize("library", [pd, pl])
def test_text_is_kept(library):
    frame = tl.polynomial(library.DataFrame({"a": [2, 3], "kind": ["u", "v"]}), 2)
    assert isinstance(frame, library.DataFrame)
    assert list(frame.columns) == ["a", "a^2", "kind"]
    assert frame.to_numpy().tolist() == [[2, 4, "u"], [3, 9, "v"]]


def test_index_is_kept():
    given = pd.DataFrame({"a": [2, 3, 4], "kind": ["u", "v", "w"]}, index=[7, 7, 5])
    pd.testing.assert_frame_equal(tl.polynomial(given, 1), given.astype({"a": float}))


@pytest.mark.parametrize("wrap", [np.array, pd.Series, pl.Series])
def test_integers_do_not_overflow(wrap):
    assert tl.polynomial(wrap([2020]), 10)["x^10"][0] == pytest.approx(2020**10, rel=1e-15)


def test_fit_recovers_a_cubic():
    x = np.linspace(-2, 3, 20)
    fit = tl.Problem(tl.polynomial(x, 3), 1 + 2 * x - x**3, tl.Ridge()).penalized(0)
    np.testing.assert_allclose([fit.intercept, *fit.coef], [1, 2, 0, -1], atol=1e-10)


@pytest.mark.parametrize(
    ("x", "degree", "message"),
    [
        ([1], 0, "degree=0"),
        ([1], 2.5, "degree=2.5"),
        ([1], 10**9, "from 1 to 1000"),
        (np.broadcast_to(0.0, (2000, 1000)), 1000, "past the limit"),
        ([1e200], 2, r"x\^2 overflows"),
        (["a"], 2, "real numbers"),
        (3, 2, "shape"),
        (pd.DataFrame({"a": [1], "a^2": [2]}), 2, "2 columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 2, "2 columns"),
    ],
)
def test_bad_input(x, degree, message):
    with pytest.raises(tl.InputError, match=message):
        tl.polynomial(x, degree)

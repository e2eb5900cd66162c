import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse.linalg import aslinearoperator
from sklearn.model_selection import KFold, cross_val_predict

import tlambda as tl
from tlambda.data.misreads import LastRow
from tlambda.estimators import RegularizedRegressor

N = 24
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(5, 2, (N, 3)), columns=["a", "b", "y"])


def pose(frame, **options):
    return tl.Problem.from_frame(frame, "y", tl.Ridge(), **options)


def in_polars(frame, **options):
    return pose(pl.from_pandas(frame), **options)


def in_chunks(frame, **options):
    parts = [frame[at : at + 8] for at in range(0, len(frame), 8)]
    return tl.Problem.from_chunks(
        [(p.drop(columns="y"), p["y"]) for p in parts], tl.Ridge(), **options
    )


def in_dask(frame, **options):
    return pose(pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3), **options)


HOLDERS = pytest.mark.parametrize("holder", [pose, in_polars, in_chunks, in_dask])


def with_text(values):
    return NUMBERS.assign(odd=np.repeat(values, N // len(values)))


AMOUNTS = (
    "${},000|{}%|{},5 %|-£{}.50|{}.000,00 €|R$ {}|USD {}|{} CHF|¥{}|₹{},00,000|{}00円|"
    "{} zł|kr. {},-|({},000)|$({}.5)|{}00-|−{}|{},000,000|{} kg|{}kg|${}.5M|{}k|{}°C|"
    "{}％|%{}|{} euros"
)


@pytest.mark.parametrize(
    "form",
    AMOUNTS.split("|"),
)
def test_a_few_amounts_are_not_categories(form):
    with pytest.raises(tl.InputError, match=r"'odd' mixes numbers with text"):
        pose(with_text([form.format(k) for k in (1, 2, 3)]))


CLASSES = (
    "1st 2nd 3rd|Q1 Q2|18-25 26-40 65+|2WD 4WD|1A 1B 2A|<=50K >50K|$ $$|A+ A A-|"
    "$0-$9 $10-$19|none 1 many|v1.0 v2.0"
)


@pytest.mark.parametrize(
    "levels",
    CLASSES.split("|"),
)
def test_classes_with_digits_are_categories(levels):
    assert pose(with_text(levels.split())).design.p == 2 + len(levels.split())


@HOLDERS
@pytest.mark.parametrize("other", ["Red", "red ", "ｒｅｄ", "red.", "red\N{ZERO WIDTH SPACE}"])
def test_two_spellings_of_a_label_are_refused_unless_declared(holder, other):
    frame = with_text(["red", "blue", other])
    with pytest.raises(tl.InputError, match=r"'odd' has .*differ only in case"):
        holder(frame)
    assert holder(frame.astype({"odd": "category"})).design.p == 5


@HOLDERS
def test_the_two_forms_of_an_accent_are_one_level(holder):
    frame = with_text(["caf\u00e9", "tea", "cafe\u0301"])
    fit = holder(frame).penalized(1)
    clean = with_text(["caf\u00e9", "tea", "caf\u00e9"])
    np.testing.assert_allclose(fit.predict(frame), pose(clean).penalized(1).predict(clean))


@HOLDERS
@pytest.mark.parametrize("summed", [["a", "b", "y"], ["y"], ["a", "b"]])
def test_a_last_row_of_totals_is_refused(holder, summed):
    frame = with_text(["red", "blue"])
    frame.loc[N] = {**NUMBERS.mean(), **NUMBERS[summed].sum().round(1), "odd": "All"}
    with pytest.raises(tl.InputError, match="the last row holds the totals"):
        holder(frame)
    assert holder(frame[::-1].reset_index(drop=True)).design.transform.n == N + 1


def test_ordinary_rows_are_not_taken_for_totals():
    random, k = np.random.default_rng(0), np.arange(12.0)
    tables = [np.c_[2**k, 3 * 2**k], np.c_[k, k**9], np.c_[[1, 2, 3], [2, 4, 6]], np.eye(9)]
    for n in [5, 10, 40] * 100:
        tables += [random.normal(size=(n, 3)), random.poisson(0.3, (n, 30))]
    for table in tables:
        LastRow.of(table).refuse_totals(str(table))


@pytest.mark.parametrize("holder", [pose, in_chunks, in_dask, "enum"])
def test_a_declared_level_that_the_rows_lack_adds_nothing(holder, tmp_path):
    frame = with_text(["a", "b"]).astype({"odd": pd.CategoricalDtype(["a", "b", "c"])})
    if holder == "enum":
        problem = pose(pl.from_pandas(frame).cast({"odd": pl.Enum(["a", "b", "c"])}))
    else:
        problem = holder(frame)
    tl.save(problem.penalized(1), tmp_path / "model.json")
    fit = tl.load(tmp_path / "model.json")
    expected = fit.intercept + NUMBERS[["a", "b"]] @ fit.coef[:2]
    np.testing.assert_allclose(fit.predict(frame.assign(odd="c")), expected)
    with pytest.raises(tl.InputError, match="unseen level 'd'"):
        fit.predict(frame.assign(odd="d"))


def test_a_declared_level_survives_a_fold_that_lacks_it():
    X = pd.DataFrame({"x": NUMBERS["a"], "kind": pd.Categorical(["a", "b"] * 11 + ["a", "c"])})
    model = RegularizedRegressor(tl.Lasso(), lam=5)
    predicted = cross_val_predict(model, X, NUMBERS["y"], cv=KFold(4))
    model.fit(X[:18], NUMBERS["y"][:18])
    assert predicted[-1] == pytest.approx(model.intercept_ + model.coef_[0] * X["x"].iloc[-1])


@pytest.mark.parametrize("levels", [["x", "y", "z"], [3, 1, 2]])
def test_a_dask_column_whose_categories_are_not_yet_known(levels):
    frame = with_text(levels)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    lazy = lazy.astype({"odd": "category"})
    fit, expected = pose(lazy).penalized(1), pose(frame.astype({"odd": "category"})).penalized(1)
    assert fit.feature_names == expected.feature_names
    np.testing.assert_allclose(fit.predict(lazy).compute(), expected.predict(frame))


def in_arrays(frame, **options):
    return tl.Problem(frame[["a", "b"]].to_numpy(), frame["y"].array, tl.Ridge(), **options)


@pytest.mark.parametrize("door", [pose, in_polars, in_chunks, in_dask, in_arrays])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["yes", "no"] * 11 + ["Yes"] * 2, "differ only in case"),
        ([f"${k % 12}.50" for k in range(N)], "currency"),
        (["0", "1"] * 11 + ["?"] * 2, "also the text"),
    ],
)
def test_a_targets_labels_are_checked_unless_categorical(door, labels, cause):
    with pytest.raises(tl.InputError, match=f"^y .*{cause}"):
        door(NUMBERS.assign(y=labels), loss="multinomial")
    problem = door(NUMBERS.assign(y=pd.Categorical(labels)), loss="multinomial")
    assert problem.design.transform.responses == tuple(sorted(set(labels)))


@pytest.mark.parametrize("door", [pose, in_polars, in_chunks, in_dask])
@pytest.mark.parametrize("labels", [["1.1", "1.10", "2"], [0, 1, 2], [False, True]], ids=str)
def test_classes_keep_their_names(door, labels):
    problem = door(NUMBERS.assign(y=labels * (N // len(labels))), loss="multinomial")
    assert problem.design.transform.responses == tuple(map(str, labels))


def test_a_linear_operator_is_refused_by_name():
    operator, y = aslinearoperator(np.eye(N)), NUMBERS["y"]
    for use in (
        lambda: tl.Problem(operator, y, tl.Ridge()),
        lambda: tl.GeneralizedLasso(operator),
        lambda: RegularizedRegressor().fit(operator, y),
    ):
        with pytest.raises(tl.InputError, match=r"is a LinearOperator.*sparse matrix"):
            use()

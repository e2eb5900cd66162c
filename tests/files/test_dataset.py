import csv
import datetime

import numpy as np
import pandas as pd
import pytest
from reference import DIABETES, FOLDER, diabetes, needs_reference

import tlambda as tl
from tlambda.files import dataset, table
from tlambda.files.dataset import DataFile, Roles, read_dataset

CLEAN = DIABETES.read_text()
HEADER, *LINES = CLEAN.splitlines()
NAMES = tuple(HEADER.split(",")[:-1])


def joined(*lines):
    return "".join(f"{line}\n" for line in lines)


def read(path, roles=None, **options):
    return read_dataset(DataFile(path, **options), roles or Roles("y"))


def assert_holds(design, X, y, weights=None):
    """The design has the normal equations of these arrays."""
    weights = np.ones(len(y)) if weights is None else weights
    A, z = (a - np.average(a, 0, weights) for a in (np.array(X, float), np.array(y, float)))
    assert design.transform.n == len(y)
    np.testing.assert_allclose(design.transform.x_mean, np.average(X, 0, weights), rtol=1e-12)
    np.testing.assert_allclose(design.correlations, A.T @ (weights * z), rtol=1e-10, atol=1e-9)


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


SPELLINGS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": joined(
        *('"' + line.replace(",", '","').replace(".", ",") + '"' for line in [HEADER, *LINES])
    ),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 100),
    "blank rows": joined("", HEADER, "", *LINES[:9], "  ", "," * 10, *LINES[9:], "", ""),
    "title": joined("Diabetes, 442 patients", "", "target,y", HEADER, *LINES),
    "padded title": joined("Diabetes" + "," * 10, HEADER, *LINES),
    "semicolons under a title with commas": joined(
        "Diabetes, y, 442 patients", CLEAN.replace(",", ";").replace(".", ",")
    ),
    "a title that is the target's name": joined("y", HEADER, *LINES),
    "spaces and case": CLEAN.replace(",y", ", Y ").replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": joined(f",{HEADER}", *(f"{i},{line}" for i, line in enumerate(LINES))),
    "reread index": joined(f"Unnamed: 0,{HEADER}", *(f"{i},{x}" for i, x in enumerate(LINES))),
    "R row names": joined(f'"",{HEADER}', *(f'"p{i}",{line}' for i, line in enumerate(LINES))),
    "R short header": joined(HEADER, *(f'"{i + 1}",{line}' for i, line in enumerate(LINES))),
}


@pytest.mark.parametrize("block", [2000, table.BLOCK_CELLS], ids=["large", "small"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_data(write, spelling, block, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_CELLS", block)
    design, _ = read(write(SPELLINGS[spelling]))
    assert design.transform.features.names == NAMES
    assert_holds(design, *diabetes())


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_name_is_no_pattern(tmp_path, suffix):
    folder = tmp_path / "y=1"
    folder.mkdir()
    frame = pd.read_csv(DIABETES).sample(frac=1, random_state=0)
    for name, rows in (("a[1]*", frame), ("a1", frame[:5])):
        (rows.to_csv if suffix == ".csv" else rows.to_parquet)(folder / (name + suffix))
    assert_holds(read(folder / f"a[1]*{suffix}")[0], *diabetes())


def test_semicolons_with_commas_in_the_header(write):
    design, _ = read(write("a, cm;b, kg;y\n1,5;2,5;3,5\n2,5;0,5;4,5\n"))
    assert design.transform.features.names == ("a, cm", "b, kg")
    assert_holds(design, [[1.5, 2.5], [2.5, 0.5]], [3.5, 4.5])


def test_the_target_s_name_in_a_cell_is_no_header(write):
    assert_holds(read(write("x,y\nu;y;v,2\nw,3\n"))[0], [[1, 0], [0, 1]], [2, 3])


@pytest.mark.parametrize("delimiter", ",;")
def test_120_000_columns(write, delimiter):
    values = np.random.default_rng(0).integers(100, size=(3, 120_001)) / 4
    rows = [[*(f"gene_number_{j}" for j in range(120_000)), "y"], *values.tolist()]
    design, _ = read(write(joined(*(delimiter.join(map(str, row)) for row in rows))))
    assert_holds(design, values[:, :-1], values[:, -1])


def saved(frame, path):
    writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    writers[path.suffix](path, index=False)
    return path


FORMATS = pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])


@FORMATS
def test_names_that_differ_in_case_are_different_columns(tmp_path, name):
    columns = {"nested": [{"PRICE": [1]}] * 2, "price": [1, 2], "PRICE": [5, 3], "PRICE_1": [0, 7]}
    path = saved(pd.DataFrame(columns), tmp_path / name)
    design, _ = read(path, Roles("PRICE", drop=["nested"]))
    assert design.transform.features.names == ("price", "PRICE_1")
    assert_holds(design, [[1, 0], [2, 7]], [5, 3])
    with pytest.raises(tl.InputError, match="names columns 2 and 3"):
        read(path, Roles("Price"))


@FORMATS
@pytest.mark.parametrize("label", ["Total", None])
def test_a_row_of_totals_is_refused_or_dropped(tmp_path, name, label):
    frame = pd.read_csv(DIABETES)[:30].assign(kind=["a", "b"] * 15)
    totals = frame.sum(numeric_only=True).to_frame().T.assign(kind=label)
    frame.loc[3, "bmi"] = np.nan
    path = saved(pd.concat([frame, totals]), tmp_path / name)
    with pytest.raises(tl.InputError, match=r"row 3[12].* holds the totals"):
        read(path, Roles("y", drop=["bmi"]))
    with pytest.raises(tl.InputError, match="holds the totals"):
        read(path, Roles("y", drop=["kind"]), drop_missing=True)
    if label is None:
        assert read(path, drop_missing=True)[0].transform.n == 29


def test_a_label_in_a_numeric_column_of_the_totals(write):
    sums = pd.read_csv(DIABETES).sum().tolist()
    with pytest.raises(tl.InputError, match=r"row 443 \(line 444\) holds the totals"):
        read(write(CLEAN + ",".join(map(str, ["Total", *sums[1:]]))))


def test_a_single_column_may_have_decimal_commas(write):
    fit = tl.Problem(pd.DataFrame({"x": [0, 1]}), [0, 2], tl.Ridge()).penalized(0)
    for text in ("x\n1,5\n2,25\n", "x\n1.500\n2.250\n"):
        np.testing.assert_allclose(dataset.predict_file(fit, DataFile(write(text)))[0], [3, 4.5])


def test_a_workbook_is_searched_for_the_table(tmp_path):
    frame, path = pd.read_csv(DIABETES), tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="all", startrow=2, startcol=1)
        frame[:5].rename(columns={"y": "z"}).to_excel(book, sheet_name="few")
    assert_holds(read(path)[0], *diabetes())
    with pytest.raises(tl.InputError, match="'all', 'few' all fit; choose one with --sheet"):
        read(path, Roles("bmi"))
    assert read(path, Roles("bmi"), sheet="few")[0].transform.n == 5


def test_a_named_decimal_mark_leaves_a_workbook_s_true_numbers_alone(tmp_path):
    path = tmp_path / "mixed.xlsx"
    pd.DataFrame({"x": [1.234, "1.234,5"], "y": [2, 3]}).to_excel(path, index=False)
    assert_holds(read(path, decimal=",")[0], [[1.234], [1234.5]], [2, 3])


@needs_reference
def test_text_columns_are_read_as_in_a_frame():
    path = FOLDER / "data" / "hitters.csv"
    design, _ = read(path, Roles("salary"))
    frame = pd.get_dummies(pd.read_csv(path), prefix_sep="=", dtype=float)
    assert design.p == 22
    assert_holds(design, frame[list(design.transform.features.names)], frame["Salary"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("y\n1\n2\n", "no column is left"),
        ("x,z\n1,2\n", "'y' is not a column; there are 'x', 'z'"),
        ("x,x,y\n1,2,3\n", "2 columns are called 'x'"),
        ("x,y,y\n1,2,3\n", "names columns 2 and 3"),
        ("x,y\n1,2\n\n,3\n", r"'x' has a missing value at row 3 \(line 4\).*--drop-missing"),
        ("x,y\na,2\nNA,3\n", "'x' has a missing value at row 2"),
        ("x,y\n1,2\n2,3\noops,4\n", "'x' has 'oops' at row 3"),
        ("x,y\n1,2\ninf,3\n", "'x' has 'inf' at row 2"),
        ("x,y\n1,a\n2,b\n", "'y' has 'a' at row 1"),
        ("x,y\n1,2\n# 2,3\n3,4\n", "'x' has '# 2' at row 2"),
        ("x,z,y\n1,2,3\n1,2\n1,2,3\n", "row 2 .* has 2 cells"),
        ("x,y\n1,2\n1,234,5\n3,4\n", "row 2 .* has 3 cells"),
        ("x,y\n1,5,2\n1,7,5\n", "column 1 has values but no name"),
        (",x,y\n1.5,1,2\n2.5,2,3\n", "--drop column1"),
        ('x,y\n1,2\n"2,3\n4,5\n', "stray quotation mark"),
        ("x,y\n1,2\n(2.5),3\n", "row 2.*minus sign in front"),
        ("x,y\na,1\nb,2\nTotal,3\n", "'Total' in one row.*totals"),
        ("x y\n1 2\n", "'y' is not a column.*--delimiter"),
        ("y,a;y\n1,2;3\n", "delimiters ',', ';' all fit; choose one with --delimiter"),
        (joined("x,y", *(f'"${i % 3 + 1},000",{i}' for i in range(9))), r"currency.*'\$1,000'"),
        ("x,y\nRed,1\nblue,2\nred,3\n", "'Red' and 'red'.*--categorical 'x'"),
        ("x;y\n1.234;2\n315;3\n", "'1.234' may be a fraction.*--decimal"),
        ('x,y\n"1,234",2\n315,3\n', "'1,234' may be a fraction.*--decimal"),
        ("x;y\n1.234;2,5\n315;3\n", "'1.234' at row 1.*--decimal"),
        ("x,y\n01.02.2020,2\n02.02.2020,3\n", "'x' holds dates.*--drop 'x'"),
        (joined("x,y", *(f"P{i},{i}" for i in range(300))), "identifier.*--categorical 'x'"),
        (joined("x,y", *(f"{i % 20} kg,{i}" for i in range(99))), "numbers with text"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(write, text, cause):
    with pytest.raises(tl.InputError, match=cause):
        read(write(text))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"x,y\n\xe9\xff,2\n")
    with pytest.raises(tl.InputError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "options", "x"),
    [
        ("x;y\n1.234;2\n1.234,5;3\n", {"decimal": ","}, [1234, 1234.5]),
        ("x;y\n1.234;2\n-1,234.5;3\n", {"decimal": "."}, [1.234, -1234.5]),
        ("x;y\n1\u00a0234,5;2\n1,234;3\n", {}, [1234.5, 1.234]),
        ("x,y\n1.234,2\n315,3\n", {}, [1.234, 315]),
        ("x,y\nTRUE,2\nfalse,3\n", {}, [1, 0]),
        ("x y\n1  2\n5 3\n", {"delimiter": " "}, [1, 5]),
        ("x,y\n1,2\n?,0\n-99,0\n5,3\n", {"missing": ["?", "-99"], "drop_missing": True}, [1, 5]),
    ],
)
def test_numbers_have_their_values(write, text, options, x):
    assert_holds(read(write(text), **options)[0], np.c_[x], [2, 3])


def test_dropped_rows_are_counted_and_leave_no_level(write):
    path = write("x,kind,unused,y\n1,a,,2\n,b,,3\n4,c,,7\n5,,,NA\n")
    design, notes = read(path, Roles("y", drop=["unused"]), drop_missing=True)
    assert notes == ["dropped 2 rows with missing values (1 in 'x', 1 in 'kind', 1 in 'y')"]
    assert_holds(design, [[1, 1, 0], [4, 0, 1]], [2, 7])
    with pytest.raises(tl.InputError, match=r"every row .* 'unused'"):
        read(path, drop_missing=True)


def test_columns_take_their_roles(write):
    path = write('"a,b",code,c,w,label,y\n1,7,2,1,1_2,2\n2,9,3,3,1_2,5\n')
    roles = Roles("y", ["code,C", "a,b", "label"], categorical=["code"], weights="w", degree=2)
    design, _ = read(path, roles)
    names = ("code=7", "code=9", "c", "c^2", "a,b", "a,b^2", "label=1_2")
    assert design.transform.features.names == names
    assert_holds(design, [[1, 0, 2, 4, 1, 1, 1], [0, 1, 3, 9, 2, 4, 1]], [2, 5], np.array([1, 3]))
    with pytest.raises(tl.InputError, match="only one of"):
        read(path, Roles("y", ["c,y"]))


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "typed.parquet"
    columns = {"region": ["NA", "EU"], "flag": [True, False], "zip": ["021", "100"], "y": [1, 2]}
    pd.DataFrame(columns | {"day": datetime.date(2020, 1, 2), "gap": [1, None]}).to_parquet(path)
    design, _ = read(path, Roles("y", drop=["zip,day,gap"]))
    assert design.transform.features.names == ("region=EU", "region=NA", "flag")
    for name, cause in (("zip", "as text"), ("day", "dates"), ("gap", "missing value at row 2")):
        with pytest.raises(tl.InputError, match=cause):
            read(path, Roles("y", [name]))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(dataset, "STREAM_CELLS", 1000)
    monkeypatch.setattr(table, "BLOCK_CELLS", 2000)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_large_file_streams_to_the_same_answers(tmp_path, small_blocks, suffix):
    random, n = np.random.default_rng(0), 5000
    frame = pd.DataFrame(random.random((n, 4)), columns=["a", "b", "w", "y"])
    frame["kind"] = np.repeat(["early", "late"], [n - 100, 100])
    frame.loc[[3, 4000], "b"] = np.nan
    path = tmp_path / f"large{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    design, notes = read(path, Roles("y", weights="w"), drop_missing=True)
    assert design.matrix.shape[0] < 10
    assert notes == ["dropped 2 rows with missing values (2 in 'b')"]
    problems = (
        tl.Problem.from_design(design, tl.Ridge()),
        tl.Problem.from_frame(frame.dropna(), "y", tl.Ridge(), weights="w"),
    )
    streamed, whole = (tl.cross_validate(problem, folds=3, grid=[5.0]) for problem in problems)
    np.testing.assert_allclose(streamed.best.coef, whole.best.coef, rtol=1e-9)
    np.testing.assert_allclose(streamed.mean, whole.mean, rtol=1e-9)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((cell, "row 3001") for cell in ("oops", "1_2", "+-1", "1;2", "1e999", "")),
        ("1.234", "--decimal"),
        ('"1"2', "line 3002 .* stray quotation mark"),
    ],
)
def test_a_late_cell_is_checked_like_an_early_one(write, small_blocks, cell, cause):
    with pytest.raises(tl.InputError, match=cause):
        read(write(joined("x;y", *(f"{i};1" for i in range(3000)), f"{cell};1")))


def test_quoted_cells_in_a_large_file(write, small_blocks):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "y"])
    frame.insert(1, "kind", ["a_1", "b.2"] * 1500)
    frame.loc[[666, 2500], "kind"] = ["two\nlines", 'c, "d"']  # the first crosses a block's end
    design, _ = read(write(frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)))
    coded = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    assert_holds(design, coded[list(design.transform.features.names)], frame["y"])


def test_totals_are_found_in_a_streamed_file(write, small_blocks):
    with pytest.raises(tl.InputError, match=r"row 3001 .* holds the totals"):
        read(write(joined("x,y", *(f"{i},2" for i in range(3000)), f"{1500 * 2999},6000")))


def classes_of(write, labels, loss="multinomial", **roles):
    path = write(joined("x,y", *(f"{i % 7},{label}" for i, label in enumerate(labels))))
    return read_dataset(DataFile(path), Roles("y", **roles), loss=loss)[0].sample.classes.tolist()


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["1.1", "1.10", "2.1"], "'1.1' and '1.10', which are one number"),
        (["01", "1", "2"], "'01' and '1', which are one number"),
        (["Yes", "no", "yes"], "differ only in case"),
        (["$1", "$2", "$3"], "currency"),
        (["2024-01-01", "2024-01-02"], "dates"),
    ],
)
def test_doubtful_classes_need_to_be_declared(write, labels, cause, loss):
    with pytest.raises(tl.InputError, match=f"{cause}.*--categorical 'y'"):
        classes_of(write, labels * 9, loss)
    assert classes_of(write, labels * 9, categorical=["y"]) == labels


def test_two_ways_to_write_one_class(write):
    assert str(classes_of(write, ["1", "1.0", "2", "10"] * 5)) == "[1, 2, 10]"
    assert classes_of(write, ["TRUE", "true", "FALSE"] * 5) == [0, 1]
    assert classes_of(write, ["cafe\u0301", "caf\u00e9", "tea"] * 5) == ["caf\u00e9", "tea"]


def test_the_classes_of_a_large_file_with_a_blank_row(write, small_blocks):
    labels = ["1", "2", "3"] * 900
    assert classes_of(write, [*labels, "1\n,", "3"]) == [1, 2, 3]
    with pytest.raises(tl.InputError, match="'2' and '2e0', which are one number"):
        classes_of(write, [*labels, "2e0"])

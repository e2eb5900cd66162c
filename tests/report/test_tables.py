import csv
import io

import numpy as np
import pandas as pd
import pytest
import reference
from reference import arrays, needs_reference, published, regression

import tlambda as tl

FORMULAS = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "\r=1", "  =1"]


def read(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_csv_keeps_every_digit_and_runs_no_formula():
    frame = pd.DataFrame({"=x": -np.arange(7) / 7, "text": FORMULAS}, index=FORMULAS)
    header, *body = read(tl.to_csv(frame))
    assert header == ["index", "'=x", "text"]
    assert [float(row[1]) for row in body] == frame["=x"].tolist()
    assert [row[0] for row in body] == [row[2] for row in body] == [f"'{f}" for f in FORMULAS]


def test_markdown_renders_to_the_same_text():
    from markdown_it import MarkdownIt

    names = ["a|b", "<b>x</b>", "*a*", "_a_", "`c`", "[l](u)", "$x_1$", "a\\", "&amp;", "~~s~~"]
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(tl.to_markdown(pd.DataFrame({"年齢": names})))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for parts in cells for part in parts} == {"text"}
    assert ["".join(part.content for part in parts) for parts in cells] == ["年齢", *names]


def test_latex_of_a_small_table():
    frame = pd.DataFrame(
        {
            "a_b": ["50% & $x^2$", "[1] \\input{f}", "<a--b>\n", None],
            "gap": [1.23456e-9, -0.5, np.inf, np.nan],
            "n": [1, 20, 1234567890, 4],
            "rss": [1263985.79, 12.3456, -0.0, 2e10],
        }
    )
    assert tl.to_latex(frame, digits=3).splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"a\_b & gap & n & rss \\",
        r"\midrule",
        r"50\% \& \$x\textasciicircum{}2\$ & $1.23 \times 10^{-9}$ & $1$ & $1263986$ \\",
        r"{[}1{]} \textbackslash{}input\{f\} & $-0.5$ & $20$ & $12.3$ \\",
        r"\textless{}a-{}-{}b\textgreater{}\textbackslash{}n & $\infty$ & $1234567890$ & $0$ \\",
        r" &  & $4$ & $2 \times 10^{10}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_results_export_with_their_names(tmp_path):
    X, y = regression(20, 2)
    problem = tl.Problem(pd.DataFrame(X, columns=["t", "=a"]), y, tl.Ridge())
    fit = problem.penalized(1.0)
    tl.export(fit, tmp_path / "fit.CSV")
    saved = pd.read_csv(tmp_path / "fit.CSV", converters={"coef": float})
    assert saved["feature"].tolist() == ["t", "'=a"]
    assert saved["coef"].tolist() == fit.coef.tolist()
    header, first = read(tl.to_csv(problem.path(lams=[1.0])))
    assert header[-2:] == ["t", "'=a"]
    assert list(map(float, first[-2:])) == pytest.approx(fit.coef)


def test_row_numbers_are_dropped_and_labels_kept():
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1, 2], "c": [True, False]})
    assert tl.to_markdown(frame[1:]) == "| a | b | c |\n| :--- | ---: | :--- |\n| y | 2 | False |\n"
    assert read(tl.to_csv(frame.set_index(["a", "b"]))) == read(tl.to_csv(frame))
    assert read(tl.to_csv(frame[:0])) == [["a", "b", "c"]]
    polars = pytest.importorskip("polars")
    assert tl.to_latex(polars.DataFrame(frame.to_dict("list"))) == tl.to_latex(frame)


def test_a_failure_damages_no_file(tmp_path):
    kept = tmp_path / "kept.tex"
    kept.write_text("before")
    with pytest.raises(tl.InputError, match="data frame"):
        tl.export([1, 2], kept)
    with pytest.raises(tl.InputError, match=r"\.csv, \.md, \.tex"):
        tl.export(pd.DataFrame({"a": [1]}), tmp_path / "table.xlsx")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(kept, "before")]


def test_named_fits_stand_side_by_side():
    """On X = I ridge halves y at λ = 1, and the lasso takes 1/2 from it."""
    X = pd.DataFrame(np.eye(2), columns=["=a", "b_1"])
    fits = {
        "+ridge": tl.Problem(X, [3, 1], tl.Ridge(), intercept=False).penalized(1),
        "l1 & 50%": tl.Problem(X[["b_1"]], [3, 1], tl.Lasso(), intercept=False).penalized(1),
    }
    table = pd.read_csv(io.StringIO(tl.to_csv(fits)), index_col="term")
    assert list(table) == ["'+ridge", "l1 & 50%"]
    assert list(table.index) == ["intercept", "'=a", "b_1", "t", "lam", "df", "rss"]
    expected = [[0, 0], [1.5, np.nan], [0.5, 0.5], [2.5, 0.5], [1, 1], [1, 1], [2.5, 9.25]]
    np.testing.assert_allclose(table, expected)
    assert r"term & +ridge & l1 \& 50\% \\" in tl.to_latex(fits)
    with pytest.raises(tl.InputError, match=r"table\['a'\] must be a Fit"):
        tl.to_markdown({"a": [1, 2]})


@needs_reference
def test_the_prostate_comparison_of_the_elements_of_statistical_learning():
    cases = {name: published(f"esl-table-3.3-{name}") for name in ("ls", "ridge", "lasso")}
    everyone = reference.table("prostate.csv")[cases["ls"]["features"]]
    (X, y), (X_test, y_test) = (arrays(cases["ls"], key) for key in ("data", "test_data"))
    X, y = np.vstack([X, X_test]), np.append(y, y_test)
    X, train, test = (
        (X - everyone.mean().values) / everyone.std().values,
        *np.split(np.r_[:97], [67]),
    )

    def problems(rows):
        ridge = tl.Problem(X[rows], y[rows], tl.Ridge())
        lasso = tl.Problem(X[rows], y[rows], tl.Lasso(), scale="standard")
        return {"ls": ridge, "ridge": ridge, "lasso": lasso}

    lams = {name: case.get("lam", 0) for name, case in cases.items()}
    fits = {name: problem.penalized(lams[name]) for name, problem in problems(train).items()}
    table = pd.read_csv(io.StringIO(tl.to_csv(fits)))
    grid = {name: [lam * 97 / 67] for name, lam in lams.items()}
    study = tl.cross_validate(problems(np.r_[:97]), folds=[(train, test)], grid=grid).to_frame()
    for name, case in cases.items():
        within = 2.1e-3 if name == "ridge" else 5e-4  # no recipe gives every digit of its ridge
        assert table[name][1:9].tolist() == pytest.approx(case["printed"]["coef"], abs=within)
        assert study["mean"][name] == pytest.approx(case["printed"]["test_mse"], abs=within)

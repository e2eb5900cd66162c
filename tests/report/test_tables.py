import csv
import io

import numpy as np
import pandas as pd
import pytest
from reference import regression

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

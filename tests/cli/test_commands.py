import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import DIABETES, diabetes
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from typer.testing import CliRunner

import tlambda as tl
from tlambda.cli import app

# As Python does outside pytest, or the command would print those of Matplotlib 3.9's import.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

DATA = "data.csv --target y --scale standard"
X, Y = diabetes()
Z = (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copy(DIABETES, tmp_path / "data.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), env={"COLUMNS": "80"})
    assert result.exit_code == status, result.output
    return result


def record(line):
    return json.loads(run(f"{line} --json").stdout, parse_constant=pytest.fail)


def scaled(fit):
    return list(fit["scaled_coef"].values())


def lasso(lam):
    return Lasso(lam / (2 * len(Y)), tol=1e-12, max_iter=10**5).fit(Z, Y)


def test_the_three_forms_print_the_same_fit():
    fit = record(f"fit {DATA} --t 50")
    expected = lasso(fit["lam"])
    assert np.abs(expected.coef_).sum() == pytest.approx(50)
    assert fit["rss"] == pytest.approx(((Y - expected.predict(Z)) ** 2).sum())
    np.testing.assert_allclose(
        X @ list(fit["coef"].values()) + fit["intercept"], expected.predict(Z)
    )
    for level in (f"--lam {fit['lam']}", f"--rss {fit['rss']}", "--t 50 --encoding split"):
        np.testing.assert_allclose(scaled(record(f"fit {DATA} {level}")), scaled(fit), atol=1e-6)


def test_infinity_is_a_string_in_json():
    assert record(f"fit {DATA} --penalty ridge --t 0")["lam"] == "inf"


def test_verify_fits_80_columns_and_its_status_is_its_verdict():
    lines = run(f"verify {DATA} --penalty lasso --t 50").stdout.splitlines()
    assert "equivalent" in lines[0]
    assert max(map(len, lines)) <= 80
    assert json.loads(run(f"verify {DATA} --t 50 --lam 9000 --json", 1).stdout)["ok"] is False


def test_an_uncertified_answer_has_status_3(monkeypatch):
    fit = tl.Problem(X, Y, tl.Ridge()).penalized(1)
    rough = replace(fit, certificate=tl.Certificate(1e-3, 0, True, 1e-8))
    monkeypatch.setattr(tl.Problem, "penalized", lambda *arguments: rough)
    assert "NOT within" in run(f"fit {DATA} --lam 1 --no-polish", 3).stdout


def test_a_path_keeps_its_order_and_is_written_and_drawn():
    path = record(f"path {DATA} --t 50,10 --output path.csv --plot path.svg")
    assert path["ts"] == pytest.approx([50, 10])
    np.testing.assert_allclose(pd.read_csv("path.csv")[path["feature_names"]], path["coefs"])
    assert "bmi" in Path("path.svg").read_text()
    assert len(record(f"path {DATA} --knots")["lams"]) == 13  # Efron et al.: 12 steps


def test_compare_lists_what_cannot_run():
    text = run(f"compare {DATA} --penalty ridge --t 50 --solver native,osqp -o table.tex").stdout
    assert "unsupported" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "osqp" in Path("table.tex").read_text()


def test_cv_saves_the_fit_it_chose():
    cv = record(f"cv {DATA} --folds 3 --save model.json --one-se")
    expected = tl.cross_validate(tl.Problem(X, Y, tl.Lasso(), scale="standard"), folds=3)
    np.testing.assert_allclose(cv["mean"], expected.mean)
    assert tl.load("model.json").lam == cv["one_se"]["lam"] > cv["best"]["lam"]


def test_report_writes_a_page():
    run(f"report {DATA} --t 10 --features bmi,bp,s5")
    page = Path("data-report.html").read_text()
    assert all(text in page for text in ("y in data.csv", "bmi", "the same fit"))


def test_a_saved_polynomial_predicts_from_the_raw_column():
    run("fit data.csv --target y --features bmi --degree 3 --lam 0 --save model.json")
    Path("new.csv").write_text("note; BMI\na;20,5\nb;\nc;30\n")
    result = run("predict model.json new.csv --drop-missing")
    expected = np.polyval(np.polyfit(X[:, 2], Y, 3), [20.5, np.nan, 30])
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout))["prediction"], expected)
    assert "dropped 1 row" in result.stderr


def test_predict_names_an_unseen_level():
    Path("kinds.csv").write_text("kind,y\na,1\nb,3\n")
    Path("new.csv").write_text("kind\nb\nc\n")
    run("fit kinds.csv --target y --lam 0 --save model.json")
    assert record("predict model.json kinds.csv")["predictions"] == pytest.approx([1, 3])
    assert "unseen level 'c' at line 3" in run("predict model.json new.csv", 2).stderr


def test_built_in_penalties_take_parameters():
    fit = record(f"fit {DATA} --penalty elastic-net --param l1_ratio=0.3 --lam 884")
    expected = ElasticNet(alpha=1, l1_ratio=0.3, tol=1e-12).fit(Z, Y)
    np.testing.assert_allclose(scaled(fit), expected.coef_, atol=1e-6)
    np.savetxt("L.csv", 2 * np.eye(10), delimiter=",")
    for penalty in ("tikhonov --param L=@L.csv", "ridge --param weights=4" + ",4" * 9):
        fit = record(f"fit {DATA} --penalty {penalty} --lam 5")
        np.testing.assert_allclose(scaled(fit), Ridge(20).fit(Z, Y).coef_, atol=1e-6)


def test_an_infinite_weight_excludes_its_column():
    fit = record(f"fit {DATA} --features age,bmi --param weights=inf,1 --lam 884 --save model.json")
    np.testing.assert_allclose(scaled(fit), [0, *Lasso(1).fit(Z[:, [2]], Y).coef_])
    assert len(record("predict model.json data.csv")["predictions"]) == len(Y)


MINE = """import cvxpy as cp, tlambda as tl
print("loading")
ready = tl.penalty(lambda b: 4 * cp.sum_squares(b))
def plain(b, k=1):
    return k * cp.sum_squares(b)
broken = tl.penalty(cp.norm1, prox=lambda v, step: 1 / 0)
"""


@pytest.mark.parametrize("penalty", ["mine.py:ready", "mine.py:plain --param k=4"])
def test_a_penalty_from_a_file(penalty):
    Path("mine.py").write_text(MINE)
    fit = record(f"fit {DATA} --penalty {penalty} --lam 5")
    np.testing.assert_allclose(scaled(fit), Ridge(20).fit(Z, Y).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("def (", "g", "SyntaxError"),
        ("\n1 / 0", "g", "mine.py, line 2: ZeroDivisionError"),
        ("raise SystemExit(0)", "g", "SystemExit"),
        ("g = 3", "g", "type int"),
        (MINE, "g", "its penalties: ready, broken"),
        (MINE, "broken", "ZeroDivisionError"),
    ],
)
def test_a_fault_in_a_penalty_file_is_bad_input(source, name, cause):
    Path("mine.py").write_text(source)
    assert cause in run(f"fit {DATA} --penalty mine.py:{name} --lam 5", 2).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"fit {DATA}", "exactly one of --t"),
        (f"fit {DATA} --t 1 --lam 1", "exactly one of --t"),
        (f"fit {DATA} --t -1", "t=-1"),
        (f"fit {DATA} --t nan", "NaN"),
        (f"fit {DATA} --t 1 --solver magic", "magic"),
        (f"fit {DATA} --t 1 --scale magic", "magic"),
        (f"fit {DATA} --t 1 --drop magic", "'magic' is not a column"),
        (f"fit {DATA} --t 1 --penalty magic", "elastic_net"),
        (f"fit {DATA} --t 1 --penalty slope", "--param weights="),
        (f"fit {DATA} --t 1 --param magic=1", "magic"),
        (f"fit {DATA} --t 1 --plot picture.doc", "picture format"),
        (f"fit {DATA} --t 1 --save nowhere/model.json", "no folder"),
        (f"fit {DATA} --t 1 --save a.csv -o a.csv", "twice"),
        (f"fit {DATA} --t 1 --save ./data.csv", "it is an input"),
        (f"path {DATA} -o link.csv", "it is an input"),
        (f"report {DATA} -o data.csv", "it is an input"),
        ("predict model.json data.csv -o data.csv", "it is an input"),
        (f"path {DATA} --t 1,x", "separated by commas"),
        (f"cv {DATA} --folds 500", "442"),
        ("fit absent.csv --target y --t 1", "no such file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(line, cause):
    os.link("data.csv", "link.csv")
    result = run(line, 2)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert Path("data.csv").read_bytes() == DIABETES.read_bytes()


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, 130), (tl.SolverError, 3), (ZeroDivisionError, 3)]
)
def test_no_failure_is_a_traceback(monkeypatch, error, status):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(tl.Problem, "constrained", fail)
    assert run(f"fit {DATA} --t 1", status).stderr.startswith("error: ")


def test_names_stay_text():
    Path("odd.csv").write_text("[/bold],:smile:,=1+1,\x1b[2J,y\n1,2,3,4,5\n2,1,5,3,4\n")
    text = run("fit odd.csv --target y --penalty ridge --lam 1 -o fit.csv").stdout
    assert all(name in text for name in ("[/bold]", ":smile:", r"\x1b[2J"))
    assert "'=1+1" in Path("fit.csv").read_text()


@pytest.mark.parametrize("command", ["fit", "verify", "path", "compare", "cv", "report", "predict"])
def test_help_has_examples(command):
    assert f"    tlambda {command} " in run(f"{command} --help").stdout


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "tlambda", *f"fit {DATA} --penalty ridge --t 1".split()]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, timeout=300)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("command", ["fit --lam 1", "cv --folds 3"])
def test_a_saved_model_reads_as_its_data_was_read(command):
    rows = [f"{k}.{k}00,5;{2 * k + k % 3}" for k in range(1, 10)]
    Path("old.csv").write_text("\n".join(["x;y", *rows, "-999;3", "?;4"]))
    marks = "--missing -999 --missing ? --decimal ,"
    run(f"{command} old.csv --target y {marks} --drop-missing --save first.json")
    tl.save(fit := tl.load("first.json"), "model.json")
    Path("new.csv").write_text("x\n1.234\n-999,0\n?\n")
    assert "missing value at row 2" in run("predict model.json new.csv", 2).stderr
    result = run("predict model.json new.csv --drop-missing --json")
    assert json.loads(result.stdout)["predictions"] == [*fit.predict([[1234]]), None, None]
    assert "the model's --missing '-999' --missing '?' --decimal ','" in result.stderr
    Path("new.csv").write_text("x\n1.234\n-999\n")
    predictions = record("predict model.json new.csv --decimal . --missing NA")["predictions"]
    assert predictions == pytest.approx(fit.predict([[1.234], [-999]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufeff# L\r\n2;0;\r\n \r\n0;2;\r\n;;\r\n", None),
        ('"2"\t"0"\n0\t2', None),
        ("2,0;0\n0;2,0\n", "'2,0'"),
        ("a,b\n2,0\n0,2\n", "no header"),
        ("2,0\n#DIV/0!,1\n0,2\n", "'#DIV/0!'"),
        ("\n", "empty"),
    ],
)
def test_a_matrix_from_a_file(text, cause):
    Path("L.csv").write_bytes(text.encode())
    line = f"fit {DATA} --features age,sex --penalty tikhonov --param L=@L.csv --lam 5"
    if cause:
        assert cause in run(line, 2).stderr
    else:
        np.testing.assert_allclose(scaled(record(line)), Ridge(20).fit(Z[:, :2], Y).coef_)


def test_compiling_is_announced_once_and_loads_no_numba_early():
    program = """
import contextlib, sys, tlambda.cli
with contextlib.suppress(SystemExit):
    tlambda.cli.main()
assert "numba" not in sys.modules
from tlambda.util.jit import compiled
compiled(lambda: 1)(), compiled(lambda: 2)()
"""
    done = subprocess.run(
        [sys.executable, "-c", program, "--help"], capture_output=True, timeout=300
    )
    assert (done.returncode, done.stderr.count(b"note: compiling")) == (0, 1)


def test_cv_compares_penalties_each_with_its_parameters():
    nets = "--penalty elastic_net --param l1_ratio=0.2 --penalty elastic_net --param 3.l1_ratio=0.9"
    line = f"cv {DATA} --penalty ridge {nets} --folds 3 --grid 1,300"
    found = record(f"{line} --save model.json -o table.csv --plot cv.svg")
    penalties = [tl.Ridge(), tl.ElasticNet(0.2), tl.ElasticNet(0.9)]
    assert list(found["problems"]) == ["ridge", *map(repr, penalties[1:])]
    for cv, penalty in zip(found["problems"].values(), penalties, strict=True):
        problem = tl.Problem(X, Y, penalty, scale="standard")
        assert cv["mean"] == pytest.approx(tl.cross_validate(problem, folds=3, grid=[1, 300]).mean)
    table = pd.read_csv("table.csv", index_col="problem")
    assert table["difference"].idxmin() == found["best"]
    assert tl.load("model.json").lam == table["lam"][found["best"]]


def test_two_budgets():
    both = f"{DATA} --penalty lasso,ridge"
    fit = record(f"fit {both} --t 50,800 --save model.json")
    l1, l2 = np.divide(fit["lam"], [2 * len(Y), len(Y)])
    expected = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12).fit(Z, Y)
    assert [np.abs(expected.coef_).sum(), expected.coef_ @ expected.coef_] == pytest.approx(
        [50, 800]
    )
    assert record("predict model.json data.csv")["predictions"] == pytest.approx(
        expected.predict(Z)
    )
    assert record(f"verify {DATA} --penalty lasso --penalty ridge --t 50 --t 800")["ok"]
    path = record(f"path {both} --t 20,100 --t 50,800 --plot path.svg --against lam2")
    assert path["lams"][1] == pytest.approx(fit["lam"])
    run(f"cv {both} --folds 2 --grid 1,1 --grid 900,1 --grid 1,90 --plot cv.svg")
    assert "λ of Ridge()" in Path("cv.svg").read_text()
    assert "1 values for 2" in run(f"fit {both} --t 50", 2).stderr


def test_several_targets():
    run("fit data.csv --target y,bmi --penalty ridge --lam 5 --save model.json --plot fit.svg")
    others = np.delete(X, 2, axis=1)
    expected = Ridge(5).fit(others, np.c_[Y, X[:, 2]]).predict(others)
    table = pd.read_csv(io.StringIO(run("predict model.json data.csv").stdout))
    assert list(table) == ["y", "bmi"]
    np.testing.assert_allclose(table, expected)


def test_the_shrinkage_factor():
    t_max = np.abs(Ridge(0).fit(Z, Y).coef_).sum()
    assert record(f"fit {DATA} --fraction 0.4")["t"] == pytest.approx(0.4 * t_max)
    run(f"path {DATA} --against fraction --plot path.svg")
    assert "shrinkage factor" in Path("path.svg").read_text()


def test_columns_of_very_unequal_spread_get_a_note():
    Path("units.csv").write_text("mm,km,flat,y\n0,1,7,2\n303,0,7,3\n0,2,7,5\n")
    line = "units.csv --target y --lam 1"
    assert "'mm' is 175 times that of 'km'" in run(f"report {line}").stderr
    assert "--scale standard" in Path("units-report.html").read_text()
    assert "spread" not in run(f"fit {line} --scale standard").stderr
    assert "spread" not in run("fit data.csv --target y --lam 1").stderr  # 69 times


def test_cv_leaves_one_out_and_searches():
    found = record(f"cv {DATA} --penalty ridge --folds loo --grid 1,100")
    assert found["exact"] and len(found["gcv"]) == 2
    assert len(record(f"cv {DATA} --penalty lasso,ridge --folds 2 --grid search")["grid"]) > 12
    assert "loo" in run(f"cv {DATA} --folds many", 2).stderr

"""The manual's code and the examples run as written."""

import re
import runpy
import shutil

import cvxpy as cp
import joblib
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from reference import ROOT, diabetes

import tlambda as tl

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    X, y = diabetes()
    names = {"np": np, "cp": cp, "tl": tl, "X": X, "y": y}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(name, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", [name])
    with joblib.parallel_config("sequential"):  # workers take seconds to start
        runpy.run_path(f"examples/{name}", run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.rglob("*.p[nd][gf]"))

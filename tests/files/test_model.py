import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import diabetes

import tlambda as tl

VERSION_1 = Path(__file__).with_name("model_v1.json")
VERSION_2 = Path(__file__).with_name("model_v2.json")


@pytest.mark.parametrize("file", [VERSION_1, VERSION_2], ids=["1", "2"])
def test_a_file_of_each_version_predicts_and_loses_nothing(file, tmp_path):
    X, y = np.array([[1, 0, 1], [2, 1, 0], [3, 0, 1], [4, 1, 0]]), np.array([2, 3, 7, 8])
    A = X - X.mean(axis=0)
    expected = A @ np.linalg.solve(A.T @ A + np.eye(3), A.T @ y) + y.mean()
    frame = pd.DataFrame({"colour": ["red", "blue"] * 2, "size": X[:, 0]})
    np.testing.assert_allclose(tl.load(file).predict(frame), expected, rtol=1e-9)
    tl.save(tl.load(file), path := tmp_path / "again.json")
    old, new = json.loads(file.read_text()), json.loads(path.read_text())
    for before, after in zip(old.pop("columns"), new["columns"], strict=True):
        assert before.items() <= after.items()
    assert (old | {"version": 4}).items() <= new.items()


def test_version_4_holds_a_matrix_and_several_budgets():
    fit = tl.load(VERSION_2.with_name("model_v4.json"))
    assert fit.predict([[1, 0], [0, 1]]) == pytest.approx(np.array([[0.75, 1], [0, 0]]))
    assert (fit.t.tolist(), fit.lam.tolist()) == (pytest.approx([1.25, 1.5625]), [5, 1])


def test_version_3_holds_a_loss_and_its_classes():
    fit = tl.load(VERSION_2.with_name("model_v3.json"))
    assert (list(fit.classes), fit.rss) == (["no", "yes"], None)
    assert fit.predict(pd.DataFrame({"x": [0, 1]})) == pytest.approx([3 / 8, 5 / 8])


def test_a_loaded_model_refuses_its_mark_for_missing_in_a_frame():
    with pytest.raises(tl.InputError, match=r"'size' has a missing value.* row 1"):
        tl.load(VERSION_2).predict(pd.DataFrame({"colour": "red", "size": [1, -999]}))


def test_either_spelling_of_an_accent_finds_a_saved_level(tmp_path):
    (path := tmp_path / "model.json").write_text(VERSION_1.read_text().replace("red", r"re\u0301d"))
    frame = pd.DataFrame({"colour": ["re\u0301d", "r\u00e9d"], "size": 1})
    expected = tl.load(VERSION_1).predict(frame.assign(colour="red"))
    np.testing.assert_array_equal(tl.load(path).predict(frame), expected)


@pytest.mark.parametrize(
    "penalty",
    [
        tl.Lasso([1, np.inf, 0]),
        tl.GroupLasso([4, 4, 7], {4: np.inf, 7: 2.0}),
        tl.GroupLasso(["inf", "a", "a"], {"inf": 1.0, "a": np.inf}),
    ],
    ids=str,
)
def test_infinite_weights_and_group_labels_return(tmp_path, penalty):
    X, y = diabetes()
    fit = tl.Problem(X[:, :3], y, penalty).penalized(100)
    tl.save(fit, path := tmp_path / "model.json")
    np.testing.assert_equal(tl.load(path).setting.penalty_parameters, penalty.parameters)
    np.testing.assert_equal(tl.convert(tl.load(path), "skglm"), tl.convert(fit, "skglm"))


@pytest.mark.parametrize(
    ("penalty", "t"),
    [(tl.Ridge(), 0), (tl.ElasticNet(0.3), 50), (tl.Norm(np.inf), 5), (tl.Tikhonov(np.eye(10)), 9)],
    ids=str,
)
def test_a_fit_returns_exactly(tmp_path, penalty, t):
    X, y = diabetes()
    fit = tl.Problem(X, y, penalty, scale="standard").constrained(t)
    tl.save(fit, path := tmp_path / "model.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = tl.load(path)
    assert np.array_equal(loaded.predict(X), fit.predict(X))
    assert (loaded.lam, loaded.certificate) == (fit.lam, fit.certificate)
    assert repr(loaded) == repr(fit)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"form": "Penalized"}, "form is 'Penalized'"),
        ({"t": float("nan")}, "t is nan, not a number"),
        ({"version": 5}, "version 5.*upgrade"),
        ({"format": "other"}, "not a saved model"),
        ({"intercept": None}, "damaged: intercept"),
        ({"intercept": "inf"}, "damaged: intercept"),
        ({"coef": {"size": 1.0}}, "damaged"),
        ({"coef": {"size": 1, "colour=red": 1, "colour=green": 1}}, "'colour=blue' is missing"),
        ({"coef": {"size": 1, "colour=red": 1, "colour=blue": None}}, "not a number"),
        ({"columns": [3]}, "damaged"),
    ],
)
def test_an_altered_file_is_refused(tmp_path, change, cause):
    (path := tmp_path / "model.json").write_text(
        json.dumps(json.loads(VERSION_1.read_text()) | change)
    )
    with pytest.raises(tl.InputError, match=cause):
        tl.load(path)


def test_a_cut_or_absent_file_is_refused(tmp_path):
    with pytest.raises(tl.InputError, match="cannot read"):
        tl.load(path := tmp_path / "model.json")
    path.write_text(VERSION_1.read_text()[:200])
    with pytest.raises(tl.InputError, match="damaged"):
        tl.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(self, content):
        self.write_text("half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(tl.InputError, match="No space"):
        tl.save(tl.load(VERSION_1), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

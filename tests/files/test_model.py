import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import diabetes

import tlambda as tl

VERSION_1 = Path(__file__).with_name("model_v1.json")


def test_a_version_1_file_still_predicts():
    X, y = np.array([[1, 0, 1], [2, 1, 0], [3, 0, 1], [4, 1, 0]]), np.array([2, 3, 7, 8])
    A = X - X.mean(axis=0)
    expected = A @ np.linalg.solve(A.T @ A + np.eye(3), A.T @ y) + y.mean()
    frame = pd.DataFrame({"colour": ["red", "blue"] * 2, "size": X[:, 0]})
    np.testing.assert_allclose(tl.load(VERSION_1).predict(frame), expected, rtol=1e-9)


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
        ({"version": 2}, "version 2.*upgrade"),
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

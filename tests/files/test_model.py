import json
from pathlib import Path

import cvxpy as cp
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
    assert (old | {"version": 5}).items() <= new.items()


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
        ({"version": 6}, "version 6.*upgrade"),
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


def test_version_5_holds_the_duals_of_a_cone_and_of_a_complex_equality():
    """The point (3, 4, 2) was projected on ‖b[:2]‖ ≤ 1 and (1 + i)·b₂ = 0, without a penalty."""
    fit = tl.load(VERSION_2.with_name("model_v5.json"))
    assert fit.coef == pytest.approx([0.6, 0.8, 0])
    assert np.hstack(fit.duals[0]) == pytest.approx([8, -4.8, -6.4])
    assert fit.duals[1].real + fit.duals[1].imag == pytest.approx(4)


def saved_again(fit, folder):
    tl.save(fit, folder / "model.json")
    return tl.load(folder / "model.json")


FOURIER = np.fft.fft(np.eye(4))
X4, Y4 = diabetes()[0][:40, :4] / 20, diabetes()[1][:40] / 100


@pytest.mark.parametrize(
    "side",
    [
        lambda b: [cp.SOC(0.2 * b[2], b[:2]), b[3] >= 0],
        lambda b: [cp.ExpCone(b[1], 1, b[0])],
        lambda b: [(FOURIER @ b)[1] == 0],
        lambda b: [(FOURIER @ b)[1:3] == 0],
    ],
    ids=["second-order", "exponential", "complex", "complex vector"],
)
def test_every_kind_of_dual_returns(tmp_path, side):
    fit = tl.Problem(X4, Y4, tl.Ridge(), subject_to=side).penalized(1)
    np.testing.assert_equal(saved_again(fit, tmp_path).duals, fit.duals)


def test_a_complex_dual_satisfies_the_kkt_conditions():
    fit = tl.Problem(X4, Y4, tl.Ridge(), subject_to=lambda b: [FOURIER[1] @ b == 0]).penalized(1)
    gradient = 2 * X4.T @ (fit.predict(X4) - Y4) + 2 * fit.coef
    assert -gradient == pytest.approx((fit.duals[0].conjugate() * FOURIER[1]).real)


@pytest.mark.parametrize("name", ["mine", "multinomial", "squared"])
def test_a_loss_of_ones_own_may_have_any_name(tmp_path, name):
    members = {"name": name, "expression": lambda self, eta, y: cp.abs(eta - y)}
    problem = tl.Problem(X4, Y4, tl.Ridge(), loss=type("Mine", (tl.losses.Loss,), members)())
    loaded = saved_again(fit := problem.penalized(1), tmp_path)
    assert loaded.predict(X4) == pytest.approx(X4 @ fit.coef + fit.intercept)
    assert loaded.rss is None


def test_an_older_file_with_the_name_of_a_loss_of_ones_own_opens(tmp_path):
    old = json.loads(VERSION_2.with_name("model_v4.json").read_text()) | {"loss_name": "mine"}
    (path := tmp_path / "model.json").write_text(json.dumps(old))
    assert tl.load(path).linear_predictor([[1, 0]]) == pytest.approx(np.array([[0.75, 1]]))


@pytest.mark.parametrize("kind", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]"])
def test_times_as_classes_are_not_saved_as_numbers(tmp_path, kind):
    fit = tl.Problem(X4, (np.arange(40) % 2).astype(kind), tl.Ridge(), loss="logistic").penalized(1)
    with pytest.raises(tl.InputError, match="text or numbers"):
        tl.save(fit, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_dates_as_group_labels_are_saved_as_text(tmp_path):
    fit = tl.Problem(X4, Y4, tl.GroupLasso(np.array([0, 0, 1, 1], "datetime64[D]"))).penalized(1)
    assert tl.convert(saved_again(fit, tmp_path), "skglm")["groups"] == [[0, 1], [2, 3]]

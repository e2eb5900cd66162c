"""Cross-validation, estimators, files and commands under other losses, against scikit-learn."""

import json
import pickle
import shlex
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.svm import SVC
from typer.testing import CliRunner

import tlambda as tl
from tlambda.cli import app
from tlambda.estimators import RegularizedClassifier, RegularizedClassifierCV, RegularizedRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3)) + np.array([0, 20, 0])
LABELS = np.where(X[:, 0] + RANDOM.normal(size=60) > 0.4, "ill", "fit")
EXPOSURE = RANDOM.uniform(1, 4, 60)
COUNTS = RANDOM.poisson(EXPOSURE * np.exp(X[:, 0] / 2))


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line))
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.assign(y=LABELS).to_csv("labels.csv", index=False)
    frame.assign(y=COUNTS, e=np.log(EXPOSURE)).to_csv("counts.csv", index=False)


@pytest.mark.parametrize("data", [X, sparse.csr_array(X)])
def test_cross_validation_is_stratified_and_on_the_held_out_loss(data):
    problem = tl.Problem(data, LABELS, tl.Ridge(), loss="logistic")
    study, expected = tl.cross_validate(problem, folds=3, grid=[3.0]), []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, LABELS):
        theirs = LogisticRegression(C=1 / (2 * 3 * 40 / 60), solver="newton-cholesky", tol=1e-12)
        theirs.fit(X[train], LABELS[train])
        expected.append(log_loss(LABELS[test], theirs.predict_proba(X[test])))
    assert study.errors[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy", "neg_brier_score", "r2"])
def test_a_scorer(scoring):
    loss, y = ("squared", COUNTS) if scoring == "r2" else ("logistic", LABELS == "ill")
    kind, folds = RegularizedRegressor if scoring == "r2" else RegularizedClassifier, KFold(3)
    problem = tl.Problem(X, y, tl.Lasso(), scale="standard", loss=loss)
    study = tl.cross_validate(problem, "t", folds, grid=[0.7], scoring=scoring)
    scores = cross_val_score(kind(t=0.7, scale="standard"), X, y, cv=folds, scoring=scoring)
    assert -study.errors[:, 0] == pytest.approx(scores)


def test_an_exposure_is_an_offset_or_a_weight():
    by_offset = tl.Problem(X, COUNTS, tl.Ridge(), loss="poisson", offset=np.log(EXPOSURE))
    by_weight = tl.Problem(X, COUNTS / EXPOSURE, tl.Ridge(), loss="poisson", weights=EXPOSURE)
    assert by_offset.penalized(5).coef == pytest.approx(by_weight.penalized(5).coef)
    train, test = np.arange(40), np.arange(40, 60)
    study = tl.cross_validate(by_offset, "t", [(train, test)], grid=[0.1])
    part = tl.Problem(X[:40], COUNTS[:40], tl.Ridge(), loss="poisson", offset=np.log(EXPOSURE[:40]))
    rates = part.constrained(0.1).predict(X[40:]) * EXPOSURE[40:]
    assert study.errors[0, 0] == pytest.approx(mean_poisson_deviance(COUNTS[40:], rates) / 2)


@pytest.mark.parametrize(
    ("loss", "y", "penalty", "theirs"),
    [
        ("logistic", LABELS, tl.Ridge(), LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        ("poisson", COUNTS, tl.Ridge(), PoissonRegressor(solver="newton-cholesky", tol=1e-12)),
        (tl.losses.Quantile(0.7), EXPOSURE + X[:, 0], tl.Lasso(), QuantileRegressor()),
    ],
)
def test_convert(loss, y, penalty, theirs):
    problem = tl.Problem(X, y, penalty, loss=loss)
    fit = problem.penalized(2.0)
    arguments = tl.convert(fit, "sklearn")
    assert theirs.set_params(**arguments).fit(X, y).coef_.ravel() == pytest.approx(fit.coef)
    assert tl.convert_from("sklearn", problem, **arguments) == {"lam": pytest.approx(2)}


def test_the_classifiers():
    ours = RegularizedClassifierCV(tl.Ridge(), cv=3).fit(X, LABELS)
    theirs = LogisticRegression(C=1 / (2 * ours.lam_), solver="newton-cholesky", tol=1e-12)
    assert ours.predict_proba(X) == pytest.approx(theirs.fit(X, LABELS).predict_proba(X))
    assert not ours.cv_.at_edge
    hinge = tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
    machine = RegularizedClassifier(tl.Ridge(), lam=0.5, loss=hinge).fit(X, LABELS)
    svc = SVC(kernel="linear", tol=1e-9).fit(X, LABELS)
    assert machine.coef_ == pytest.approx(svc.coef_, abs=1e-3)
    assert not hasattr(machine, "predict_proba")


def test_a_loss_has_parameters_that_can_be_searched():
    estimator = RegularizedRegressor(lam=1, loss="huber").set_params(loss__m=1e6)
    assert estimator.get_params()["loss__m"] == 1e6
    squared = RegularizedRegressor(lam=1).fit(X, COUNTS)
    assert estimator.fit(X, COUNTS).coef_ == pytest.approx(squared.coef_)


def test_a_fit_is_saved_with_its_loss(tmp_path):
    fit = tl.Problem(X, LABELS, tl.Lasso(), loss="logistic").penalized(2)
    tl.save(fit, tmp_path / "model.json")
    loaded = tl.load(tmp_path / "model.json")
    assert (loaded.loss, loaded.rss, list(loaded.classes)) == (fit.loss, None, ["fit", "ill"])
    assert (loaded.predict(X) == fit.predict(X)).all()
    own = tl.Problem(X, COUNTS, tl.Lasso(), loss=tl.loss(lambda e, y: cp.abs(y - e))).penalized(2)
    assert (pickle.loads(pickle.dumps(own)).predict(X) == own.predict(X)).all()


def test_commands_take_labels_offsets_and_parameters(files, tmp_path):
    def predictions(line, file):
        run(f"fit {file} --target y --lam 2 --save model.json {line}")
        return json.loads(run(f"predict model.json {file} --json").stdout)["predictions"]

    def expected(y, loss, offset=None):
        fit = tl.Problem(X, y, tl.Lasso(), loss=loss, offset=offset).penalized(2)
        return pytest.approx(fit.predict(X, offset))

    assert predictions("--loss logistic", "labels.csv") == expected(LABELS, "logistic")
    rates = expected(COUNTS, "poisson", np.log(EXPOSURE))
    assert predictions("--loss poisson --offset e", "counts.csv") == rates
    robust = expected(COUNTS, tl.losses.Huber(2))
    assert predictions("--loss huber --loss-param m=2 --drop e", "counts.csv") == robust
    (tmp_path / "mine.py").write_text("import cvxpy\ndef f(e, y, m): return cvxpy.huber(y - e, m)")
    assert predictions("--loss mine.py:f --loss-param m=2 --drop e", "counts.csv") == robust
    (tmp_path / "log.py").write_text(
        "import cvxpy as cp\ndef f(e, y): return cp.exp(e) - cp.multiply(y, e)"
    )
    run("fit counts.csv --target y --lam 2 --save model.json --loss log.py:f --offset e")
    assert "--linear-predictor" in run("predict model.json counts.csv", 2).output
    etas = json.loads(run("predict model.json counts.csv --json --linear-predictor").stdout)
    assert np.exp(etas["predictions"]) == rates
    assert "--max-loss" in run("fit counts.csv --target y --loss huber --rss 9", 2).output
    assert "tau=2" in run("cv counts.csv --target y --loss quantile --loss-param tau=2", 2).output


def test_commands_log_an_exposure_and_predict_labels(files):
    frame = pd.read_csv("counts.csv").assign(e=EXPOSURE)
    frame.to_csv("years.csv", index=False)
    run("fit years.csv --target y --lam 2 --loss tweedie --exposure e --save model.json")
    fit = tl.Problem(X, COUNTS, tl.Lasso(), loss="tweedie", offset=np.log(EXPOSURE)).penalized(2)
    right = pytest.approx(fit.predict(X) * EXPOSURE)
    assert json.loads(run("predict model.json years.csv --json").stdout)["predictions"] == right
    assert tl.load("model.json").predict(frame) == right
    assert "has no log" in run("fit counts.csv --target e --lam 2 --exposure y", 2).output
    run("fit labels.csv --target y --lam 2 --loss hinge --save model.json")
    labels = tl.Problem(X, LABELS, tl.Lasso(), loss="hinge").penalized(2).predict(X)
    assert run("predict model.json labels.csv").stdout.split()[1:] == labels.tolist()


def test_the_report_draws_every_plot(files, tmp_path):
    run("report labels.csv --target y --loss logistic --lam 2 -o page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Logistic()" in page
    assert not any(text in page for text in ("Not drawn", " RSS", "dRSS", ">rss<"))


def test_verify_on_separable_data(files):
    load_breast_cancer(as_frame=True).frame.to_csv("cancer.csv", index=False)
    line = "verify cancer.csv --target target --loss logistic --scale standard"
    assert json.loads(run(f"{line} --t 5 --json").stdout)["verdict"] == "equivalent"
    assert "separation" in run(f"{line} --lam 0", 2).output

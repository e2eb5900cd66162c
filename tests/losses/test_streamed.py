"""Smooth losses on chunks, files and a Dask cluster give the answers that they give in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.model_selection import KFold
from typer.testing import CliRunner

import tlambda as tl
from tlambda.cli import app
from tlambda.conic import separation
from tlambda.files import dataset
from tlambda.solvers import proximal_newton

N = 90
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 3)) * [1, 50, 1] + [0, 1e6, 0]
WEIGHTS, OFFSET = RANDOM.uniform(0.5, 2, N) * (np.arange(N) % 7 > 0), RANDOM.normal(size=N) / 4
NOISY = X[:, 0] + RANDOM.standard_t(3, N)
TARGETS = {
    "logistic": np.where(NOISY > 0, "yes", "no"),
    "multinomial": np.array(["a", "b", "c"])[np.digitize(NOISY, [-0.7, 0.7])],
    "poisson": RANDOM.poisson(np.exp(X[:, [0, 2]] / 2)),
    "huber": NOISY,
    "sqrt": NOISY,
    "squared": np.column_stack([NOISY, X[:, 2] + NOISY**2]),
}
CUTS = [slice(0, 1), slice(1, 1), slice(1, 40), slice(40, N)]


def assert_same(fit, expected):
    assert fit.scaled_coef == pytest.approx(expected.scaled_coef, abs=1e-9)
    assert fit.predict(X) == pytest.approx(expected.predict(X), rel=1e-8, abs=1e-8)
    assert (fit.lam, fit.loss, fit.df) == pytest.approx((expected.lam, expected.loss, expected.df))
    assert fit.certificate.rigorous


@pytest.mark.parametrize("loss", TARGETS)
def test_chunks(loss):
    y, options = TARGETS[loss], {"scale": "standard", "loss": loss}
    chunks = [(sparse.csr_array(X[c]), y[c], WEIGHTS[c], OFFSET[c]) for c in CUTS]
    streamed = tl.Problem.from_chunks(chunks, tl.Lasso(), **options)
    whole = tl.Problem(X, y, tl.Lasso(), weights=WEIGHTS, offset=OFFSET, **options)
    assert (streamed.lam_max, streamed.t_max) == pytest.approx((whole.lam_max, whole.t_max))
    assert_same(streamed.constrained(fraction=0.5), whole.constrained(fraction=0.5))
    grid = [whole.lam_max / 4]
    studies = [tl.cross_validate(each, folds=KFold(2), grid=grid) for each in (streamed, whole)]
    assert studies[0].errors == pytest.approx(studies[1].errors)


def test_a_fold_with_no_weight_is_left_out():
    y, weights = TARGETS["logistic"], 1.0 * (np.arange(N) >= N // 3)
    streamed = tl.Problem.from_chunks([(X, y, weights)], tl.Ridge(), loss="logistic")
    whole = tl.Problem(X, y, tl.Ridge(), weights=weights, loss="logistic")
    studies = [tl.cross_validate(each, folds=KFold(3), grid=[1.0]) for each in (streamed, whole)]
    assert studies[0].errors == pytest.approx(studies[1].errors)


def test_a_pass_for_each_newton_step(monkeypatch):
    passes, steps, solve = [], [], proximal_newton.solve_at

    def chunks():
        passes.append(1)
        return [(X[c], TARGETS["logistic"][c]) for c in CUTS]

    problem = tl.Problem.from_chunks(chunks, tl.Lasso(), scale="standard", loss="logistic")
    lam = problem.penalized(problem.lam_max / 3).lam
    passes.clear()
    monkeypatch.setattr(proximal_newton, "solve_at", lambda *a: steps.append(1) or solve(*a))
    problem.penalized(lam)
    assert len(passes) == len(steps) + 3  # the first model, and two for the certificate


def test_separation_is_found_from_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(separation, "ROWS", 4)
    apart = X[:, 0] + X[:, 2] > 0
    for y, is_separated in (
        (apart, True),
        (apart ^ (np.abs(X[:, 0] + X[:, 2]).argmax() == np.arange(N)), False),
    ):
        problem = tl.Problem.from_chunks([(X[c], y[c]) for c in CUTS], tl.Lasso(), loss="logistic")
        assert (problem.t_max == np.inf) == is_separated


def test_what_cannot_be_streamed_is_refused():
    chunks = [(X, NOISY)]
    with pytest.raises(tl.InputError, match="an iterator runs only once"):
        tl.Problem.from_chunks(iter(chunks), tl.Lasso(), loss="huber")
    with pytest.raises(tl.InputError, match="not known to be a smooth"):
        tl.Problem.from_chunks(chunks, tl.Lasso(), loss="quantile")
    with pytest.raises(tl.InputError, match="one class"):
        tl.Problem.from_chunks([(X, NOISY > 0, 1.0 * (NOISY > 0))], tl.Lasso(), loss="logistic")
    problem = tl.Problem.from_chunks(chunks, tl.Lasso(), loss="huber")
    with pytest.raises(tl.InputError, match="need the rows in memory"):
        problem.penalized(1, solver="clarabel")
    problem.penalized(1)
    chunks[0] = X, NOISY + 1
    with pytest.raises(tl.InputError, match="has changed"):
        problem.penalized(2)


def test_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "STREAM_CELLS", 10)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=TARGETS["multinomial"], e=OFFSET)
    frame.to_csv(file := tmp_path / "data.csv", index=False)
    roles = dataset.Roles("y", offset="e")
    assert dataset.read_dataset(dataset.DataFile(file), roles, loss="multinomial")[0].source
    line = f"fit {file} --target y --offset e --loss multinomial --lam 3 --save {tmp_path}/m.json"
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, result.output
    whole = tl.Problem(X, frame["y"], tl.Lasso(), loss="multinomial", offset=OFFSET)
    assert_same(tl.load(tmp_path / "m.json"), whole.penalized(3))


def test_a_cluster():
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=TARGETS["logistic"])
    lazy, options = da.from_array(X, (50, 3)), {"scale": "standard", "offset": OFFSET}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=2, processes=False, **local) as cluster, Client(cluster):
        classes = tl.Problem.from_frame(dd.from_pandas(frame, 2), "y", tl.Lasso(), loss="logistic")
        counts = da.from_array(TARGETS["poisson"], (30, 1))
        rates = tl.Problem(lazy, counts, tl.RowGroups(), loss="poisson", **options)
        fits = classes.constrained(0.5), rates.penalized(5)
    whole = tl.Problem.from_frame(frame, "y", tl.Lasso(), loss="logistic")
    assert_same(fits[0], whole.constrained(0.5))
    whole = tl.Problem(X, TARGETS["poisson"], tl.RowGroups(), loss="poisson", **options)
    assert_same(fits[1], whole.penalized(5))

"""Proportions, classes of weight 0, inverse links and named offsets."""

import pickle

import cvxpy as cp
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax

import tlambda as tl

RANDOM = np.random.default_rng(1)
X, TRIALS = RANDOM.normal(size=(30, 3)), RANDOM.integers(1, 40, 30)
SHARES = RANDOM.binomial(TRIALS, expit(-2 + X[:, 0])) / TRIALS
AMOUNTS = RANDOM.gamma(5, 600 * np.exp(X[:, 0] / 2))


def gamma(eta, y):
    return cp.multiply(y, cp.exp(-eta)) + eta


def in_chunks(X, y, penalty, weights, **options):
    chunks = [(X[at : at + 2], y[at : at + 2], weights[at : at + 2]) for at in range(0, len(X), 2)]
    return tl.Problem.from_chunks(chunks, penalty, **options)


def in_dask(X, y, penalty, **options):
    return tl.Problem(da.from_array(X, 16), da.from_array(y, 20), penalty, **options)


def reloaded(fit, folder):
    tl.save(fit, folder / "model.json")
    return tl.load(folder / "model.json")


@pytest.mark.parametrize("build", [tl.Problem, in_chunks, in_dask])
def test_proportions_agree_with_glmnet(build):
    order = np.argsort(SHARES)  # so that some chunks hold only zeros
    problem = build(X[order], SHARES[order], tl.Lasso(), weights=TRIALS[order], loss="logistic")
    assert problem.penalized(2).coef == pytest.approx([1.050390, 0, 0.057737], abs=1e-5)


@pytest.mark.parametrize("y", [SHARES, np.c_[SHARES, 1 - SHARES**2]], ids=["vector", "matrix"])
def test_a_proportion_is_a_row_for_each_outcome(y):
    problem = tl.Problem(X, y, tl.Lasso(), weights=TRIALS, loss="logistic")
    path, share = problem.path(points=12), y.reshape(30, -1)[:, -1]
    weights = np.r_[TRIALS * share, TRIALS * (1 - share)]
    rows = tl.Problem(np.r_[X, X], np.arange(60) < 30, tl.Lasso(), weights=weights, loss="logistic")
    expected = rows.path(lams=path.lams).coefs
    assert path.coefs.reshape(12, 3, -1)[..., -1] == pytest.approx(expected, abs=1e-7)
    assert path.classes is None
    assert tl.verify(problem, t=1)


def test_two_proportions_are_not_labels(tmp_path):
    problem = tl.Problem([[0], [1]], [0.04, 0.06], tl.Ridge(), weights=[500, 500], loss="logistic")
    assert reloaded(problem.penalized(0), tmp_path).predict([[0], [1]]) == pytest.approx(
        [0.04, 0.06]
    )
    assert problem.penalized(1e-6).predict([[0], [1]]) == pytest.approx([0.04, 0.06], abs=1e-6)


@pytest.mark.parametrize("build", [tl.Problem, in_chunks])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_of_weight_zero_is_absent(loss, build):
    y = np.resize(list("abc"), 30)
    fit = build(X, y, tl.Ridge(), weights=1.0 * (y != "b"), loss=loss).penalized(1)
    without = tl.Problem(X[y != "b"], y[y != "b"], tl.Ridge(), loss=loss).penalized(1)
    assert list(fit.classes) == ["a", "c"]
    assert fit.predict(X) == pytest.approx(without.predict(X))


def test_a_printed_logistic_result_names_its_class():
    problem = tl.Problem(X, np.resize(["case", "control"], 30), tl.Lasso(), loss="logistic")
    for result in problem.penalized(1), problem.path(lams=[1]):
        assert "for 'control' against 'case'" in str(result)


def test_an_inverse_link_predicts_and_is_saved_if_it_has_a_name(tmp_path):
    def fitted(**link):
        return tl.Problem(X, AMOUNTS, tl.Ridge(), loss=tl.loss(gamma, **link)).penalized(1)

    fit, unnamed, without = fitted(predict=np.exp), fitted(predict=lambda e: np.e**e), fitted()
    for each in fit, unnamed, reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        assert np.mean(AMOUNTS / each.predict(X)) == pytest.approx(1)  # the intercept's equation
    for each in without, reloaded(without, tmp_path), reloaded(unnamed, tmp_path):
        assert each.linear_predictor(X) == pytest.approx(np.log(fit.predict(X)))
        with pytest.raises(tl.InputError, match="linear_predictor"):
            each.predict(X)
    with pytest.raises(tl.InputError, match="predict='exp'"):
        tl.loss(gamma, predict="exp")


def test_an_inverse_link_sees_one_fit_at_a_time():
    loss = tl.loss(lambda e, y: cp.square(e - y), columns=3, predict=lambda e: softmax(e, axis=1))
    path = tl.Problem(X, X**2, tl.Ridge(), loss=loss).path(lams=[9, 1])
    assert path.predict(X) == pytest.approx(softmax(path.linear_predictor(X), axis=2))


def test_a_subclass_predicts_by_its_own_method(tmp_path):
    class Gamma(tl.losses.Loss):
        expression, predict = staticmethod(gamma), staticmethod(np.exp)

    fit = tl.Problem(X, AMOUNTS, tl.Ridge(), loss=Gamma()).penalized(1)
    assert np.mean(AMOUNTS / reloaded(fit, tmp_path).predict(X)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("expression", "y", "is_least"),
    [
        (lambda eta, y: cp.abs(y - eta), 1e-9 * AMOUNTS, True),
        (lambda eta, y: cp.norm(y - eta, 3), AMOUNTS, True),
        (lambda eta, y: cp.pos(cp.abs(y - eta) - 1), AMOUNTS, True),
        (lambda eta, y: cp.square(eta) - 2 * cp.multiply(y, eta), AMOUNTS, True),
        (lambda eta, y: eta - cp.multiply(y, cp.log(eta)), SHARES, True),
        (lambda eta, y: cp.exp(eta) - cp.multiply(y, eta), AMOUNTS, False),
        (lambda eta, y: cp.square(np.log(y) - eta), AMOUNTS, False),
        (lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)), 1.0 * (SHARES > 0.1), False),
        (lambda eta, y: cp.square(y[:, 0] - eta), X, False),
    ],
)
def test_eta_is_the_prediction_only_of_a_loss_that_is_least_at_y(expression, y, is_least):
    assert (tl.loss(expression).inverse_link(y) is not None) == is_least


def test_a_named_offset_is_read_from_the_frame(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=AMOUNTS, e=np.log(TRIALS))
    problem = tl.Problem.from_frame(frame, "y", tl.Ridge(), loss="poisson", offset="e")
    fit, chosen = problem.penalized(1), tl.cross_validate(problem, folds=2, grid=[1]).best
    tables = frame, dd.from_pandas(frame, 2), pl.DataFrame(frame.to_dict("list"))
    for each, table in zip([fit, chosen, reloaded(fit, tmp_path)], tables, strict=True):
        assert np.asarray(each.predict(table)).sum() == pytest.approx(AMOUNTS.sum())
    rates = np.exp(fit.intercept + X @ fit.coef)
    assert fit.predict(frame.drop(columns="e")) == pytest.approx(rates)
    assert fit.predict(frame, offset=np.zeros(30)) == pytest.approx(rates)
    assert problem.path(lams=[1]).predict(frame)[:, 0] == pytest.approx(rates * TRIALS)


def test_a_subclass_with_no_inverse_link_predicts_only_if_it_is_least_at_y():
    class Counts(tl.losses.Loss):
        name = "counts"

        def expression(self, eta, y):
            return cp.exp(eta) - cp.multiply(y, eta)

    class Quartic(Counts):
        def expression(self, eta, y):
            return cp.power(y - eta, 4)

    rows, counts = np.eye(4)[:, :2], np.array([3.0, 1, 2, 2])
    with pytest.raises(tl.InputError, match="inverse link"):
        tl.Problem(rows, counts, tl.Ridge(), loss=Counts()).penalized(1).predict(rows)
    fit = tl.Problem(rows, counts, tl.Ridge(), loss=Quartic()).penalized(1)
    assert fit.predict(rows) == pytest.approx(rows @ fit.coef + fit.intercept)

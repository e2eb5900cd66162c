"""Gamma, Tweedie, negative binomial and hinge loss, beside other programs."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from reference import FOLDER
from scipy import optimize
from sklearn import linear_model, metrics, svm

import tlambda as tl
from tlambda.estimators import RegularizedClassifier, RegularizedRegressor
from tlambda.losses import Gamma, Hinge, NegativeBinomial, Tweedie

random = np.random.default_rng(0)
X = random.normal(size=(90, 4))
MEAN = np.exp(X @ [0.6, -0.4, 0, 0.2])
AMOUNTS, COUNTS = random.gamma(2, MEAN / 2), random.poisson(MEAN * random.gamma(2, 0.5, 90))
CLAIMS, WEIGHTS = AMOUNTS * COUNTS, random.uniform(0.5, 2, 90)
LABELS = np.where(AMOUNTS > 1, "large", "small")

FAMILIES = {
    "gamma": (Gamma(), AMOUNTS, lambda eta, y: y * np.exp(-eta) + eta),
    "tweedie": (
        Tweedie(1.3),
        CLAIMS,
        lambda eta, y: y * np.exp(-0.3 * eta) / 0.3 + np.exp(0.7 * eta) / 0.7,
    ),
    "negative binomial": (
        NegativeBinomial(2.5),
        COUNTS,
        lambda eta, y: (y + 2.5) * np.log(2.5 + np.exp(eta)) - y * eta,
    ),
}


@pytest.mark.parametrize(("loss", "y", "formula"), FAMILIES.values(), ids=FAMILIES)
def test_all_forms_minimize_the_formula(loss, y, formula):
    offset = X[:, 0] ** 2 / 5

    def objective(x):
        return WEIGHTS @ formula(x[4] + X @ x[:4] + offset, y) + 3 * x[:4].sum()

    bounds = [(0, None)] * 4 + [(None, None)]
    right = optimize.minimize(objective, np.zeros(5), jac="cs", bounds=bounds, tol=1e-14)
    options = {"weights": WEIGHTS, "loss": loss, "offset": offset}
    problem = tl.Problem(X, y, tl.Lasso(), subject_to=lambda b: [b >= 0], **options)
    fit = problem.penalized(3)
    assert fit.loss + 3 * fit.t == pytest.approx(right.fun, 1e-11)
    for each in fit, problem.constrained(fit.t), problem.residual(fit.loss):
        assert each.coef == pytest.approx(right.x[:4], abs=1e-6) and each.certificate.rigorous
    assert fit.predict(X) == pytest.approx(np.exp(X @ right.x[:4] + right.x[4]), 1e-5)
    assert tl.verify(problem, t=fit.t)


@pytest.mark.parametrize(
    ("loss", "y", "theirs"),
    [
        (Gamma(), AMOUNTS, linear_model.GammaRegressor(tol=1e-12, solver="newton-cholesky")),
        (Tweedie(1.7), CLAIMS, linear_model.TweedieRegressor(tol=1e-12, solver="newton-cholesky")),
        (Hinge(), LABELS, svm.SVC(tol=1e-9)),
    ],
)
def test_scikit_learn_reaches_the_converted_fit(loss, y, theirs, tmp_path):
    problem = tl.Problem(X, y, tl.Ridge(), weights=WEIGHTS, loss=loss)
    tl.save(problem.penalized(2), tmp_path / "model.json")
    fit = tl.load(tmp_path / "model.json")
    theirs.set_params(**tl.convert(fit, "sklearn")).fit(X, y, sample_weight=WEIGHTS)
    assert fit.coef == pytest.approx(theirs.coef_.ravel(), abs=1e-5)
    assert fit.predict(X) == pytest.approx(theirs.predict(X))
    assert tl.convert_from("sklearn", problem, **theirs.get_params()) == pytest.approx({"lam": 2})
    kind = RegularizedClassifier if loss.name == "hinge" else RegularizedRegressor
    ours = kind(tl.Ridge(), lam=2, loss=loss).fit(X, y, WEIGHTS)
    assert ours.predict(X) == pytest.approx(theirs.predict(X))


def test_the_held_out_error_is_half_the_deviance():
    train, test = np.arange(60), np.arange(60, 90)
    problem = tl.Problem(X, CLAIMS, tl.Lasso(), weights=WEIGHTS, loss="tweedie")
    study = tl.cross_validate(problem, folds=[(train, test)] * 2, grid=[2.0], over="t")
    alone = tl.Problem(X[train], CLAIMS[train], tl.Lasso(), weights=WEIGHTS[train], loss="tweedie")
    means = alone.constrained(2).predict(X[test])
    right = metrics.mean_tweedie_deviance(
        CLAIMS[test], means, sample_weight=WEIGHTS[test], power=1.5
    )
    assert study.mean == pytest.approx([right / 2])


def test_negative_binomial_loss_solves_the_score_equations_of_quine():
    if not (file := FOLDER / "losses/data/quine.csv").exists():
        pytest.skip("the reference data is absent")
    days = (frame := pd.read_csv(file)).pop("days").to_numpy()
    means = (
        tl.Problem(frame, days, tl.Lasso(), loss=NegativeBinomial(1.27)).penalized(0).predict(frame)
    )
    scores = frame.assign(one=1).T @ ((days - means) / (1 + means / 1.27))
    assert np.abs(scores).max() < 1e-9


def test_a_group_of_zeros_has_no_unpenalized_fit():
    group = np.c_[X, (COUNTS == 0) & (X[:, 0] < 0)]
    for loss in "tweedie", "negative_binomial":
        assert tl.Problem(group, COUNTS, tl.Lasso(), loss=loss).t_max == np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tweedie(2), "between 1 and 2"),
        (lambda: NegativeBinomial(0), "theta=0 must be positive"),
        (lambda: tl.Problem(X, CLAIMS, tl.Lasso(), loss="gamma"), "must be positive"),
        (lambda: tl.Problem(X, -CLAIMS, tl.Lasso(), loss="tweedie"), "cannot be negative"),
        (lambda: tl.Problem(X, 0 * COUNTS, tl.Lasso(), loss="negative_binomial"), "are zero"),
        (lambda: tl.Problem(X, COUNTS, tl.Lasso(), loss="hinge"), "takes two classes"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(tl.InputError, match=message):
        make()


@pytest.mark.parametrize(
    "loss",
    ["poisson", "tweedie", tl.loss(lambda e, y: cp.exp(e) - cp.multiply(y, e), predict=np.exp)],
)
def test_an_exposure_that_was_not_logged_is_named(loss):
    days = np.linspace(1, 365, 90)
    with pytest.raises(tl.InputError, match="not logged"):
        tl.Problem(X, COUNTS, tl.Lasso(), loss=loss, offset=days)
    with pytest.raises(tl.InputError, match="not logged"):
        tl.Problem.from_chunks([(X, COUNTS, None, days)], tl.Lasso(), loss=loss)


def test_the_multipliers_of_a_kink_under_hinge_loss_are_the_slopes_of_the_least_loss():
    random, (n, p) = np.random.default_rng(3), (600, 12)
    X = random.normal(size=(n, p))
    signs = np.sign(X[:, :4].sum(axis=1) + random.normal(size=n))
    problem = tl.Problem(X, signs, tl.Lasso(), loss="hinge")
    t, margins = problem.penalized(20.0).t, signs[:, None] * np.c_[X, np.ones(n)]
    spent = np.r_[np.ones(p), 0, np.ones(p), np.zeros(n + 1)]
    rows = np.vstack([np.c_[-margins, margins, -np.eye(n)], spent])
    costs = np.r_[np.zeros(2 * p + 2), np.ones(n)]
    solved = (optimize.linprog(costs, rows, np.r_[-np.ones(n), t + h]) for h in (1e-5, -1e-5))
    slopes = [-each.ineqlin.marginals[-1] for each in solved]
    assert slopes[0] < 20 < slopes[1]
    assert problem.multipliers(t) == pytest.approx(slopes, rel=1e-8)

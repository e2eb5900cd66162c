"""What a fold's error is, how folds are averaged, and which folds count."""

import cvxpy as cp
import joblib
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, kl_div, logsumexp
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import tlambda as tl

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(36, 3))
COUNTS, WEIGHTS = RANDOM.poisson(np.exp(1 + X[:, 0])), RANDOM.uniform(0.5, 3, 36)
PAIRS = list(ms.KFold(3).split(X))


def streamed(X, y, penalty, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    chunks = [(X[at : at + 16], y[at : at + 16], weights[at : at + 16]) for at in (0, 16, 32)]
    return tl.Problem.from_chunks(chunks, penalty, **options)


def in_sparse(X, y, penalty, **options):
    return tl.Problem(sparse.csr_array(X), y, penalty, **options)


def poisson(eta, y):
    return cp.exp(eta) - cp.multiply(y, eta)


def errors(problem, folds=PAIRS, **options):
    return tl.cross_validate(problem, "t", folds, grid=[0.3], **options).errors[:, 0]


def test_the_one_se_rule_under_poisson_loss_agrees_with_glmnet():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 8))
    y = random.poisson(np.exp(1.5 + 0.5 * X[:, 0] - 0.3 * X[:, 1]))
    folds = ms.PredefinedSplit(np.arange(200) % 10)
    fit = tl.cross_validate(tl.Problem(X, y, tl.Lasso(), loss="poisson"), folds=folds).one_se
    assert fit.coef[:2] == pytest.approx([0.429734, -0.261248], abs=0.02)


def test_leaving_out_weighted_rows_agrees_with_glmnet():
    random = np.random.default_rng(3)
    X, weights = random.normal(size=(40, 4)), np.repeat([1.0, 50], [30, 10])
    y = X[:, 0] + 5 * random.normal(size=40) / np.sqrt(weights)
    cv = tl.cross_validate(tl.Problem(X, y, tl.Lasso(), weights=weights), folds=40, grid=[80, 20])
    assert cv.mean == pytest.approx([1.750013, 1.811410], abs=1e-5)


@pytest.mark.parametrize("build", [tl.Problem, in_sparse, streamed])
@pytest.mark.parametrize("y", [COUNTS, np.c_[COUNTS, COUNTS // 3]], ids=["vector", "matrix"])
@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_the_error_is_half_the_mean_deviance(loss, y, build):
    y, expected = y / y.max() if loss == "logistic" else y, []
    for train, test in PAIRS:
        part = tl.Problem(X[train], y[train], tl.Ridge(), weights=WEIGHTS[train], loss=loss)
        means = part.constrained(0.3).predict(X[test])
        halves = kl_div(y[test], means) + (loss == "logistic" and kl_div(1 - y[test], 1 - means))
        expected.append(np.average(halves, axis=0, weights=WEIGHTS[test]).sum())
    assert errors(build(X, y, tl.Ridge(), weights=WEIGHTS, loss=loss)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("expression", "size"),
    [
        (poisson, 1),
        (poisson, 100),
        (lambda eta, y: poisson(eta, y) + y**2, 1),
        (lambda eta, y: cp.sum(poisson(eta, y)), 1),
        (lambda eta, y: cp.mean(poisson(eta, y)), 1),
    ],
    ids=["rows", "large", "term in y", "sum", "mean"],
)
def test_a_users_loss_is_taken_above_its_least_value(expression, size):
    own, named = (
        tl.Problem(X, size * COUNTS, tl.Ridge(), loss=loss)
        for loss in (tl.loss(expression), "poisson")
    )
    assert errors(own) == pytest.approx(errors(named), rel=1e-5)


@pytest.mark.parametrize("join", [sum, cp.hstack], ids=["scalar", "one value a row"])
def test_a_loss_that_couples_rows_is_the_whole_less_the_training_rows(join):
    def cox(eta, y):
        return join(
            [d * (cp.log_sum_exp(eta[y[:, 0] >= t]) - eta[i]) for i, (t, d) in enumerate(y)]
        )

    def partial_loss(eta, y):
        return sum(d * (logsumexp(eta[y[:, 0] >= t]) - e) for e, (t, d) in zip(eta, y, strict=True))

    x, y = X[:12], np.c_[np.exp(X[:12, 1] - X[:12, 0]), np.arange(12) % 4 > 0]
    pairs, expected = [(np.arange(1, 12), [0]), (np.arange(8), [9, 10])], []
    for train, test in pairs:
        fit = tl.Problem(x[train], y[train], tl.Lasso(), False, loss=tl.loss(cox)).constrained(0.3)
        eta, both = x @ fit.coef, np.r_[train, test]
        gain = partial_loss(eta[both], y[both]) - partial_loss(eta[train], y[train])
        expected.append(gain / len(test))
    whole = tl.Problem(x, y, tl.Lasso(), False, loss=tl.loss(cox))
    assert errors(whole, pairs) == pytest.approx(expected)


@pytest.mark.parametrize("build", [tl.Problem, streamed])
def test_a_class_that_a_fold_never_saw_is_left_out_of_its_loss(build):
    y = np.where(np.arange(36) < 2, "a", np.where(RANDOM.random(36) < expit(X[:, 0]), "b", "c"))
    problem = build(X, y, tl.Ridge(), loss="multinomial")
    cv = tl.cross_validate(problem, folds=PAIRS, grid=[3])
    # Multinomial ridge on two classes is logistic ridge at half the λ.
    theirs = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(X[12:], y[12:])
    assert cv.errors[0, 0] == pytest.approx(log_loss(y[2:12], theirs.predict_proba(X[2:12])))
    assert cv.weights.tolist() == [10, 12, 12]


def test_an_offset_for_each_class_follows_the_classes_of_a_fold():
    y, offset = np.r_[0, 0, 1 + np.arange(34) % 2], X**2
    whole = tl.Problem(X, y, tl.Ridge(), loss="multinomial", offset=offset)
    rest = tl.Problem(X[2:], y[2:], tl.Ridge(), loss="multinomial", offset=offset[2:, 1:])
    assert errors(whole)[0] == pytest.approx(errors(rest, [(range(10, 34), range(10))])[0])


@pytest.mark.parametrize("build", [tl.Problem, streamed])
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson"])
def test_a_fold_that_trains_on_one_outcome_is_left_out(loss, build):
    problem = build(X, 1 * (np.arange(36) < 3), tl.Ridge(), loss=loss)
    assert errors(problem) == pytest.approx(errors(problem, PAIRS[1:]))
    with pytest.raises(tl.InputError, match="two classes, or a positive count"):
        errors(problem, PAIRS[:1])


@pytest.mark.parametrize(("loss", "columns"), [("poisson", 1), ("poisson", 2), ("logistic", 2)])
def test_a_number_of_folds_spreads_a_rare_outcome(loss, columns):
    y = np.c_[np.zeros(36), COUNTS > 2][:, :columns]
    y[next(ms.KFold(3, shuffle=True, random_state=0).split(X))[1][:3], 0] = 1
    cv = tl.cross_validate(tl.Problem(X, y, tl.Lasso(), loss=loss), folds=3, grid=[1])
    assert cv.weights.tolist() == [12, 12, 12]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_multiprocessing_backend(n_jobs):
    problem = tl.Problem(X, COUNTS, tl.penalty(lambda b: cp.norm1(b)))
    expected = errors(problem)
    with joblib.parallel_config(backend="multiprocessing"):
        assert errors(problem, n_jobs=n_jobs, progress=True) == pytest.approx(expected)

"""Every derivative, against central differences of refits."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from reference import regression
from scipy import sparse

import tlambda as tl

X, Y = regression(24, 6, seed=3)
X = X * np.arange(1, 7) + 2
RNG = np.random.default_rng(0)
WEIGHTS, OFFSET = np.r_[0, RNG.uniform(0.5, 2, 23)], RNG.normal(size=24) / 5
CLASSES, NOISY = np.argsort(np.argsort(Y + RNG.normal(size=24))) // 8, Y + 2 * RNG.normal(size=24)
WIDE = np.c_[X, RNG.normal(size=(24, 34))]
TARGETS = {
    "squared": Y,
    "logistic": np.median(NOISY) < NOISY,
    "poisson": np.round(np.exp(Y / Y.std())),
    "huber": Y,
    "quantile": Y,
    "hinge": np.median(NOISY) < NOISY,
    "sqrt": Y,
    "multinomial": CLASSES,
    "cox": np.c_[np.exp(-NOISY / 3), np.arange(24) % 4 > 0],
    "two": np.c_[Y, NOISY],
}
GROUPS, RING = tl.GroupLasso([0, 0, 1, 1, 2, 2]), np.eye(6) - np.roll(np.eye(6), 1, axis=1)
PENALTIES = {
    "lasso": tl.Lasso(),
    "ridge": tl.Ridge(),
    "groups": GROUPS,
    "fused": tl.Lasso() + tl.FusedLasso(),
    "ring": tl.GeneralizedLasso(RING),
    "tikhonov": tl.Tikhonov(RING[:4]),
    "own": tl.penalty(lambda b: cp.norm2(b[:4]) + cp.norm2(b[2:])),
}


def posing(penalty, loss="squared", data=X, **options):
    named = "squared" if loss == "two" else loss
    options = {"weights": WEIGHTS, "scale": "standard", "loss": named} | options
    return lambda offset=OFFSET: tl.Problem(data, TARGETS[loss], penalty, offset=offset, **options)


def check(pose, form, level, rows=(0, 1, 5, 11, 17), tolerance=2e-5):
    problem, step = pose(), 1e-5
    fit = getattr(problem, form)(level)
    found = tl.sensitivity(problem, fit)
    assert not found.at_knot
    for k, way in enumerate(np.eye(np.size(level))):
        change = (step * way * level).reshape(np.shape(level))
        above, below = (getattr(problem, form)(level + sign * change) for sign in (1, -1))
        for name in "coef", "intercept", "t", "lam", "loss":
            ours = getattr(found, name)[k] if np.ndim(level) else getattr(found, name)
            expected = np.subtract(getattr(above, name), getattr(below, name)) / (2 * step)
            size = np.abs(expected).max() + np.abs(getattr(fit, name)).max() / 100
            assert np.shape(ours) == expected.shape
            assert ours * np.ravel(level)[k] == pytest.approx(expected, abs=tolerance * size), name
    for i in rows:
        total = 0.0
        for way in np.eye(np.size(fit.intercept)):
            change = step * np.outer(np.arange(24) == i, way).squeeze()
            offsets = ((OFFSET + sign * change.T).T for sign in (1, -1))
            above, below = (getattr(pose(offset), form)(level) for offset in offsets)
            etas = (each.linear_predictor(WIDE[[i], : len(fit.coef)]) for each in (below, above))
            total += np.subtract(*etas).ravel() @ way / (2 * step)
        assert found.leverage[i] == pytest.approx(total, abs=tolerance)
    return found


def middle(pose, form):
    """A level at which some coefficients are in, and the loss is far from its least."""
    problem = pose()
    fit = problem.constrained(0.37 * problem.penalized(0.3).t)
    return {"penalized": 1.03 * fit.lam, "constrained": fit.t, "residual": fit.loss}[form]


FORMS = "penalized", "constrained", "residual"


@pytest.mark.parametrize(("name", "form"), [*product(PENALTIES, FORMS[:2]), ("groups", "residual")])
def test_each_penalty(name, form):
    pose = posing(PENALTIES[name])
    check(pose, form, middle(pose, form), rows=(0, 1, 5))


@pytest.mark.parametrize(
    ("loss", "name", "form"),
    [
        *product(list(TARGETS)[1:], ["lasso"], FORMS[:2]),
        *product(["logistic", "quantile", "multinomial", "sqrt"], ["own"], FORMS[1:]),
    ],
)
def test_each_loss(loss, name, form):
    several = loss in ("two", "multinomial")
    penalty = PENALTIES[name] if name == "lasso" or not several else tl.RowGroups()
    pose = posing(penalty, loss)
    check(pose, form, middle(pose, form), rows=(1, 5))


@pytest.mark.parametrize(
    "options",
    [
        {"subject_to": lambda b: [cp.sum(b) == 0]},
        {"subject_to": lambda b: [b >= -0.01]},
        {"subject_to": lambda b: [cp.norm2(b[:3]) <= 0.05], "loss": "logistic"},
        {"intercept": False},
        {"intercept": False, "loss": "poisson"},
        {"data": sparse.csr_array(X)},
        {"data": sparse.csr_array(X), "loss": "logistic"},
        {"data": sparse.csr_array(X), "loss": "quantile"},
        {"data": WIDE},
        {"data": WIDE, "loss": "logistic"},
    ],
    ids=lambda options: "-".join(options),
)
def test_side_constraints_and_kinds_of_data(options):
    pose = posing(tl.ElasticNet(0.1), **options)
    check(pose, "constrained", middle(pose, "constrained"), rows=(1, 5))


@pytest.mark.parametrize("form", ["penalized", "constrained"])
@pytest.mark.parametrize(
    ("other", "loss"), [("ridge", "squared"), ("groups", "logistic"), ("ring", "quantile")]
)
def test_a_list_of_penalties(other, loss, form):
    pose, lams = posing([tl.Lasso(), PENALTIES[other]], loss), np.array([0.7, 0.9])
    ts = pose().penalized(lams).t * [0.98, 0.983]
    check(pose, form, lams if form == "penalized" else ts, rows=(1, 5))


def test_the_lasso_has_one_degree_of_freedom_less_at_a_fixed_budget():
    problem = tl.Problem(X, Y, tl.Lasso())
    fit = problem.penalized(30)
    k = fit.support.size
    assert tl.sensitivity(problem, fit).df == k == fit.df
    assert tl.sensitivity(problem, problem.constrained(fit.t)).df == k - 1
    assert "derivatives of the penalized form" in repr(tl.sensitivity(problem, fit))


def test_at_a_knot_the_derivatives_are_those_of_the_more_regularized_side():
    problem = tl.Problem(X, Y, tl.Lasso())
    knots = problem.knots()
    for i in range(1, len(knots) - 1):
        chord = knots.coefs[i] - knots.coefs[i - 1]
        for fit, levels in (
            (problem.penalized(knots.lams[i]), knots.lams),
            (problem.constrained(knots.ts[i]), knots.ts),
        ):
            found = tl.sensitivity(problem, fit)
            assert found.at_knot
            assert found.coef == pytest.approx(chord / (levels[i] - levels[i - 1]), abs=1e-9)


@pytest.mark.parametrize("name", ["lasso", "ridge", "tikhonov", "ring"])
def test_the_ends(name):
    problem = tl.Problem(X, Y, PENALTIES[name])
    Q = np.linalg.qr(np.c_[X, np.ones(24)])[0]
    slack = tl.sensitivity(problem, problem.constrained(2 * problem.t_max))
    assert not slack.coef.any() and slack.df == 6
    assert slack.leverage == pytest.approx((Q**2).sum(axis=1))
    free, near = problem.penalized(0), problem.penalized(1e-5)
    expected = (near.coef - free.coef) / 1e-5
    assert tl.sensitivity(problem, free).coef == pytest.approx(expected, 1e-3, 1e-8)
    null = tl.sensitivity(problem, problem.penalized(np.inf))
    assert not null.coef.any() and null.df == {"tikhonov": 2, "ring": 1}.get(name, 0)


def test_the_least_budget():
    problem = tl.Problem(X, Y, tl.Lasso())
    found = tl.sensitivity(problem, problem.constrained(0))
    assert found.at_knot and found.coef == pytest.approx(problem.constrained(1e-3).coef / 1e-3)
    ridge = tl.Problem(X, Y, tl.Ridge())
    with pytest.raises(tl.InputError, match="no derivative"):
        tl.sensitivity(ridge, ridge.constrained(0))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_streamed_data_has_derivatives_but_no_leverages(loss):
    y = TARGETS[loss]
    streamed = tl.Problem.from_chunks([(X[:9], y[:9]), (X[9:], y[9:])], GROUPS, loss=loss)
    whole = tl.Problem(X, y, GROUPS, loss=loss)
    ours, right = (tl.sensitivity(each, each.penalized(2)) for each in (streamed, whole))
    assert ours.coef == pytest.approx(right.coef) and ours.leverage is None
    assert ours.intercept == pytest.approx(right.intercept)


def test_a_fit_of_another_problem_is_refused():
    problem = tl.Problem(X, Y, tl.Lasso())
    for other in tl.Problem(X, NOISY, tl.Lasso()), tl.Problem(X, Y, tl.Ridge()):
        with pytest.raises(tl.InputError, match="pass"):
            tl.sensitivity(problem, other.penalized(1))


@pytest.mark.parametrize("form", FORMS[:2])
def test_the_nuclear_norm(form):
    pose = posing(tl.Nuclear(), "two")
    check(pose, form, middle(pose, form), rows=(1,))


def test_a_budget_picks_one_of_many_solutions_of_hubers_loss():
    def huber(offset=OFFSET):
        return tl.Problem(X, Y, tl.Lasso(), loss=tl.losses.Huber(0.01), offset=offset)

    found = check(huber, "constrained", 0.8)
    assert abs(found.lam) < 1e-9 and found.df == found.fit.support.size - 1


def test_a_fit_that_interpolates_has_leverages_of_one():
    for penalty in tl.Ridge(), tl.Lasso():
        problem = tl.Problem(WIDE, Y, penalty)
        found = tl.sensitivity(problem, problem.penalized(0))
        assert found.leverage == pytest.approx(np.ones(24), abs=1e-5)


def test_a_linear_program_stands_still_between_its_jumps():
    problem = tl.Problem(X, Y, tl.Lasso(), loss="quantile")
    still = tl.sensitivity(problem, problem.penalized(1e6))
    assert not still.at_knot and still.df == 0
    assert tl.sensitivity(problem, problem.penalized(problem.lambda_star(0.8))).at_knot

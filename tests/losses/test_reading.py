"""A loss that is written as an expression has the answers and the routes of a named one."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.model_selection import KFold

import tlambda as tl
from tlambda.losses import Huber, Logistic, Poisson
from tlambda.losses.reading import SmoothReadLoss, read
from tlambda.penalties.composite import Composite

random = np.random.default_rng(0)
X = random.normal(size=(80, 5)) * (random.random((80, 5)) < 0.7)
ETA, WEIGHTS = X @ [1, -0.5, 0, 0, 0.3], random.integers(0, 3, 80)
Y, COUNTS = ETA + random.standard_t(3, 80), 1.0 * random.poisson(np.exp(ETA))
ONES, FOLDS = 1.0 * (Y > 0), KFold(2)

PAIRS = {
    "logistic": (lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta), Logistic(), ONES),
    "poisson": (lambda eta, y: cp.exp(eta) - cp.multiply(y, eta), Poisson(), 1e6 * COUNTS),
    "huber": (lambda eta, y: cp.huber(y - eta, 5e4), Huber(5e4), 3e5 + 1e5 * Y),
}


def huber_by_constraints(eta, y):
    inner, outer = cp.Variable(len(y)), cp.Variable(len(y))
    return cp.square(inner) + 2 * cp.abs(outer), [inner + outer == y - eta]


@pytest.mark.parametrize(("expression", "named", "y"), PAIRS.values(), ids=PAIRS)
def test_every_route_gives_the_named_fit(expression, named, y):
    right = tl.Problem(X, y, tl.Lasso(), weights=WEIGHTS, loss=named)
    lams, own = right.lam_max * np.array([0.5, 0.2, 0.05]), tl.loss(expression)
    path, errors = right.path(lams=lams), tl.cross_validate(right, folds=FOLDS, grid=lams).mean
    for data in X, sparse.csr_array(X):
        problem = tl.Problem(data, y, tl.Lasso(), weights=WEIGHTS, loss=own)
        ours = problem.path(lams=lams)
        assert ours.coefs == pytest.approx(path.coefs) and ours.losses == pytest.approx(path.losses)
        assert all(fit.solver == "batch newton" and fit.certificate.rigorous for fit in ours)
        assert problem.constrained(path[1].t).lam == pytest.approx(lams[1])
    assert tl.cross_validate(problem, folds=FOLDS, grid=lams).mean == pytest.approx(errors)
    chunks = [(X[rows], y[rows], WEIGHTS[rows]) for rows in (slice(30), slice(30, None))]
    lazy = da.from_array(X, (40, 5)), da.from_array(y, 40)
    for streamed in (
        tl.Problem.from_chunks(chunks, tl.Lasso(), loss=own),
        tl.Problem(*lazy, tl.Lasso(), weights=da.from_array(WEIGHTS, 40), loss=own),
    ):
        assert streamed.penalized(lams[1]).coef == pytest.approx(path[1].coef)


@pytest.mark.parametrize(("expression", "named", "y"), PAIRS.values(), ids=PAIRS)
def test_the_fenchel_gap_is_bounded_above(expression, named, y):
    loss, y = read(tl.loss(expression), y, 1), y[:, None]
    eta = named.rough_predictor(y, 0 * y) * (1 + ETA[:, None] / 9)
    for shrink in 0, 0.5, 0.999:
        w = shrink * named.gradient(eta, y)
        bound, gap = (each.fenchel_gaps(eta, y, w) for each in (loss, named))
        assert (bound >= gap * (1 - 1e-6)).all() and np.isfinite(bound).all()
    assert bound.sum() < 5 * gap.sum()


@pytest.mark.parametrize(
    ("expression", "is_smooth"),
    [
        (lambda e, y: cp.norm(cp.vstack([y - e, np.ones(len(y))]), axis=0), True),
        (lambda e, y: cp.log_sum_exp(cp.vstack([y - e, e - y]), axis=0), True),
        (lambda e, y: cp.square(cp.pos(1 - cp.multiply(y, e))), True),
        (lambda e, y: cp.norm(cp.vstack([y - e, e - y]), axis=0), False),
        (lambda e, y: cp.abs(y - e) + cp.exp(e), False),
        (lambda e, y: cp.abs(y - e) ** 1.5, False),
        (lambda e, y: (cp.square(y - e), [e >= 0]), False),
        (lambda e, y: cp.sum_squares(cp.diff(y - e)), False),
    ],
)
def test_what_counts_as_smooth(expression, is_smooth):
    assert isinstance(read(tl.loss(expression), Y, 1), SmoothReadLoss) == is_smooth


def test_confident_rows_keep_their_digits():
    own, named = (
        tl.Problem(X, 1.0 * (ETA > 0.1), tl.Lasso(), loss=loss).penalized(1e-9)
        for loss in (tl.loss(PAIRS["logistic"][0]), "logistic")
    )
    assert own.coef == pytest.approx(named.coef) and own.loss == pytest.approx(named.loss, 1e-6, 0)


def test_a_term_in_y_alone_is_weighted_with_its_row():
    loss = tl.loss(lambda eta, y: cp.square(y - eta) + y**3)
    fit = tl.Problem(X, Y, tl.Lasso(), weights=WEIGHTS, loss=loss).penalized(3)
    assert fit.loss == pytest.approx(WEIGHTS @ ((Y - fit.predict(X)) ** 2 + Y**3))
    assert fit.solver == "homotopy"


def test_a_misread_loss_is_solved_as_written(monkeypatch):
    of = Composite.of
    monkeypatch.setattr(Composite, "of", lambda f: of(f.times(2.0)))
    problem = tl.Problem(X, Y, tl.Lasso(), loss=tl.loss(lambda eta, y: cp.huber(y - eta)))
    right = tl.Problem(X, Y, tl.Lasso(), loss="huber").penalized(9)
    assert problem.penalized(9).coef == pytest.approx(right.coef)
    assert not tl.verify(problem, t=right.t)


def test_a_mean_over_rows_is_not_streamed():
    loss = tl.loss(lambda eta, y: cp.sum_squares(y - eta) / len(y))
    with pytest.raises(tl.InputError, match="smooth sum over rows"):
        tl.Problem.from_chunks([(X, Y)], tl.Lasso(), loss=loss)


def test_a_loss_may_have_variables_of_its_own():
    own = tl.Problem(X, Y, tl.Lasso(), weights=WEIGHTS, loss=tl.loss(huber_by_constraints))
    right = tl.Problem(X, Y, tl.Lasso(), weights=WEIGHTS, loss="huber").penalized(9)
    for fit in own.penalized(9), own.constrained(right.t), own.residual(right.loss):
        assert fit.predict(X) == pytest.approx(right.predict(X))
        assert (fit.lam, fit.loss) == pytest.approx((9, right.loss))


def test_a_loss_may_constrain_eta():
    loss = tl.loss(lambda eta, y: (cp.square(y - eta), [eta >= -1]))
    fit = tl.Problem(X, Y, tl.Ridge(), False, loss=loss).penalized(2)
    right = optimize.minimize(
        lambda b: np.sum((Y - X @ b) ** 2) + 2 * b @ b,
        np.zeros(5),
        constraints=optimize.LinearConstraint(X, -1),
        tol=1e-12,
    )
    assert fit.coef == pytest.approx(right.x, abs=1e-6)


def test_a_loss_that_reaches_zero_on_separable_classes_has_a_finite_t_max():
    random = np.random.default_rng(0)
    data, signs = random.normal(size=(20, 40)), np.sign(random.normal(size=20))
    loss = tl.loss(lambda eta, y: cp.square(cp.pos(1 - cp.multiply(y, eta))))
    b = cp.Variable(40)
    margins = cp.multiply(signs, data @ b + cp.Variable())
    least = cp.Problem(cp.Minimize(cp.norm1(b)), [margins >= 1]).solve("CLARABEL")
    problem = tl.Problem(data, signs, tl.Lasso(), loss=loss)
    assert problem.t_max == pytest.approx(least)
    assert problem.constrained(2 * least).lam == 0


def test_a_slack_budget_under_a_flat_loss_gives_the_least_penalty_with_no_loss():
    random, b = np.random.default_rng(0), cp.Variable(90)
    X, y = random.normal(size=(20, 90)), random.choice([-1.0, 1.0], 20)
    loss = tl.loss(lambda eta, y: cp.square(cp.pos(1 - cp.multiply(y, eta))))
    fit = tl.Problem(X, y, tl.penalty(lambda b: cp.sum(cp.huber(b, 0.05))), loss=loss).constrained(
        9
    )
    margins = [cp.multiply(y, X @ b + cp.Variable()) >= 1]
    least = cp.Problem(cp.Minimize(cp.sum(cp.huber(b, 0.05))), margins).solve("CLARABEL")
    assert (fit.lam, fit.t) == (0, pytest.approx(least, rel=1e-6))

"""Which methods a model is given, and what each of them is for."""

import cvxpy as cp
import numpy as np
import pytest
from reference import regression
from scipy import sparse

import tlambda as tl
from tlambda.solvers.batch_newton.engine import BatchNewton
from tlambda.solvers.cone import ConeSolver
from tlambda.solvers.proximal_newton import ProximalNewton

X, Y = regression(40, 4)


@pytest.mark.parametrize("solver", ["auto", "native"])
def test_no_fallback_is_tried_on_a_model_too_large_for_it(solver, monkeypatch):
    words = sparse.random_array((3000, 10000), density=0.003, rng=0, format="csr")
    problem = tl.Problem(words, np.arange(3000) % 10, tl.Lasso(), loss="multinomial")
    monkeypatch.setattr(BatchNewton, "path", lambda *_: [])
    with pytest.raises(tl.SolverError, match=r"Tried batch newton: stopped short of it\. "):
        problem.penalized(problem.lam_max / 2, solver)


@pytest.mark.parametrize(
    ("loss", "finisher"),
    [("logistic", ProximalNewton), ("quantile", ConeSolver), ("sqrt", ConeSolver)],
)
def test_a_named_solver_gives_the_start_under_any_loss(loss, finisher, monkeypatch):
    starts, start_from = [], finisher.start_from
    monkeypatch.setattr(finisher, "start_from", lambda *a: starts.append(a[1]) or start_from(*a))
    problem = tl.Problem(X, Y > 0 if loss == "logistic" else Y, tl.Lasso(), loss=loss)
    fit = problem.penalized(0.7, "clarabel")
    assert fit.attempts[0] == ("clarabel", "gave the start") and starts[0].stats is fit.stats
    assert starts[0].coef == pytest.approx(fit.coef, abs=1e-5)
    assert fit.coef == pytest.approx(problem.penalized(0.7).coef, abs=1e-10)


@pytest.mark.parametrize("g", [lambda b: cp.pnorm(b, 3), lambda b: cp.sum(cp.abs(b) ** 1.5)])
def test_ecos_takes_powers(g):
    pytest.importorskip("ecos")
    b = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ b - cp.Variable()) + 10 * g(b))).solve("ECOS")
    problem = tl.Problem(X, Y, tl.penalty(g))
    for polish in True, False:
        assert problem.penalized(10, "ecos", polish).coef == pytest.approx(b.value, abs=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "quantile", "sqrt"])
@pytest.mark.parametrize("rule", [lambda b: [b >= 0], lambda b: [cp.sum(b) == 0]])
def test_zeros_are_exact_at_lam_max_under_side_constraints(loss, rule):
    data, y = regression(60, 16)
    y = y > 0 if loss in ("logistic", "poisson") else y
    problem = tl.Problem(data, y, tl.GroupLasso(np.arange(16) // 4), subject_to=rule, loss=loss)
    assert [fit.support.size > 0 for fit in problem.path(points=2, ratio=0.5)] == [False, True]


def test_side_constraints_cannot_make_a_norm_separate_the_classes():
    random = np.random.default_rng(0)
    counts = 1.0 * random.poisson(1, size=(30, 6))
    y, B = (counts[:, :3] + random.gumbel(size=(30, 3))).argmax(axis=1), cp.Variable((6, 3))
    eta = counts @ B + np.ones((30, 1)) @ cp.Variable((1, 3))
    loss = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], eta))

    def rule(B):
        return [cp.sum(B, axis=0) == 0]

    least = cp.Problem(cp.Minimize(loss + 2 * cp.normNuc(B)), rule(B)).solve(cp.SCS, eps=1e-9)
    fit = tl.Problem(counts, y, tl.Nuclear(), loss="multinomial", subject_to=rule).penalized(2)
    assert fit.loss + 2 * fit.t == pytest.approx(least, rel=1e-6)


def test_lam_max_of_a_smooth_loss_in_cones():
    random = np.random.default_rng(2)
    counts = 1.0 * random.poisson(1, size=(40, 20))
    y, b = random.gamma(3, np.exp(0.5 * counts[:, 0]) / 3), cp.Variable(20)
    g = 2 * cp.sum(cp.norm(cp.reshape(b, (5, 4), order="C"), axis=1)) + cp.norm1(cp.diff(b))
    right = cp.Problem(cp.Maximize((y / y.mean() - 1) @ counts @ b), [g <= 1, cp.sum(b) == 0])
    gamma = tl.loss(lambda eta, y: cp.multiply(y, cp.exp(-eta)) + eta)
    penalty = tl.GroupLasso(np.arange(20) // 4) + tl.FusedLasso()
    problem = tl.Problem(counts, y, penalty, subject_to=lambda b: [cp.sum(b) == 0], loss=gamma)
    assert problem.lam_max == pytest.approx(right.solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_singular_simplex_basis_leaks_no_warning():
    random = np.random.default_rng(0)
    data = random.integers(0, 3, (200, 5)) * 1.0
    data, _ = np.c_[data, data[:, 0]], random.integers(0, 3, 200)
    y = np.where(random.random(200) < 0.8, 0, random.exponential(1 + data[:, 0]).round(1))
    study = tl.cross_validate(tl.Problem(data, y, tl.Lasso(), loss="quantile"), folds=5)
    assert np.isfinite(study.mean).all()


def test_the_cone_solver_takes_over_where_newton_stalls_on_a_flat_loss(monkeypatch):
    def stall(*_):
        raise tl.SolverError("stalled")

    monkeypatch.setattr(ProximalNewton, "penalized", stall)
    fit = tl.Problem(X, Y, tl.Lasso() + tl.FusedLasso(), loss=tl.losses.Huber(0.2)).penalized(1.0)
    b, b0 = cp.Variable(4), cp.Variable()
    objective = cp.sum(cp.huber(Y - b0 - X @ b, 0.2)) + cp.norm1(b) + cp.norm1(cp.diff(b))
    assert fit.loss + fit.t == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(), rel=1e-6)

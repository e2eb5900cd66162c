"""Paths on the cvxpy route, whose later points come from Newton's method."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, opaque, regression
from scipy.optimize import nnls

import tlambda as tl
from tlambda.solvers.conic import follower
from tlambda.solvers.conic.follower import Follower

X, Y = regression(80, 40)
TWINS = [
    tl.Lasso(),
    tl.Ridge(),
    tl.Berhu(0.7),
    tl.GroupLasso(np.arange(40) // 4),
    tl.Lasso() + tl.FusedLasso(),
]


@pytest.fixture
def followed(monkeypatch):
    """For each solve of a fit, whether Newton's method gave the answer."""
    solve, outcomes = Follower.solve, []

    def watched(self, data, eps):
        answer = solve(self, data, eps)
        if eps == tl.solvers.conic.backend.TIGHTEST:  # a certificate's solve is looser
            outcomes.append(answer is not None)
        return answer

    monkeypatch.setattr(Follower, "solve", watched)
    return outcomes


@pytest.mark.parametrize("levels", ["ts", "lams"])
@pytest.mark.parametrize("rows", [80, 25], ids=["tall", "wide"])
@pytest.mark.parametrize("penalty", TWINS, ids=lambda g: g.name)
def test_a_followed_path_matches_the_built_in_twin(penalty, rows, levels, followed):
    twin = tl.Problem(X[:rows], Y[:rows], penalty)
    right = twin.path(ts=twin.t_max * np.linspace(0.3, 0.7, 12), solver="clarabel")
    problem = tl.Problem(X[:rows], Y[:rows], opaque(penalty.expression))
    path = problem.path(**{levels: getattr(right, levels)})
    assert error(path.coefs, right.coefs) < 1e-6
    assert path.lams == pytest.approx(right.lams, rel=1e-6)
    if (penalty.name, levels) != ("Ridge", "lams"):  # which is one linear solve for Clarabel
        assert sum(followed) >= 8


def test_side_constraints_and_their_duals_are_followed(followed):
    problem = tl.Problem(X, Y, tl.Lasso(), intercept=False, subject_to=lambda b: [b >= 0])
    for fit in problem.path(lams=np.geomspace(100, 10, 8)):
        coef = nnls(X, Y - fit.lam / 2 * np.linalg.pinv(X).sum(axis=0))[0]
        assert error(fit.coef, coef) < 1e-9
        # At 0 the lasso's own kink takes a share, so only the least multiplier is known.
        least = np.maximum(2 * X.T @ (X @ coef - Y) - fit.lam, 0)
        assert (fit.duals[0] >= least - 1e-7).all() and (fit.duals[0][coef > 0] < 1e-7).all()
    assert sum(followed) >= 6


def test_collinear_data_costs_no_digits(followed):
    collinear = np.hstack([X[:, :20], X[:, :20] + 1e-4 * X[:, 20:]])
    lams = np.geomspace(1e-3, 3e-4, 8)
    right = tl.Problem(collinear, Y, tl.ElasticNet()).path(lams=lams)
    path = tl.Problem(collinear, Y, opaque(tl.ElasticNet().expression)).path(lams=lams)
    assert sum(followed) >= 4
    assert error(path.coefs[2:], right.coefs[2:]) < 1e-8


@pytest.mark.parametrize("options", [{"solver": "clarabel"}, {"polish": False}])
def test_a_solver_asked_for_gives_every_answer_itself(options, followed):
    path = tl.Problem(X, Y, opaque(cp.norm1)).path(ts=[3, 3.1, 3.2], **options)
    assert path.ts == pytest.approx([3, 3.1, 3.2]) and not followed


def test_other_cones_are_left_to_the_solver(followed):
    problem = tl.Problem(X, Y, opaque(lambda b: cp.sum(cp.exp(b) + cp.exp(-b))))
    for fit in problem.path(lams=[10, 9, 8]):
        pull = X.T @ (Y - fit.predict(X))
        assert error(fit.lam * np.sinh(fit.coef), pull) < 1e-5
    assert followed and not any(followed)


def test_useless_steps_fall_back_to_the_solver_and_become_rare(monkeypatch):
    starts = []

    def useless(self, point, damping):
        starts.append(point.x.size)
        return np.nan * point.x, np.nan * point.z

    monkeypatch.setattr(follower.Program, "newton_step", useless)
    ts = np.linspace(1, 7, 16)
    path = tl.Problem(X, Y, opaque(cp.norm1)).path(ts=ts)
    assert error(path.coefs, tl.Problem(X, Y, tl.Lasso()).path(ts=ts).coefs) < 1e-6
    assert 0 < len(starts) <= 4

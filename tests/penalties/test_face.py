"""Each closed-form face against differences of the penalty's own expression."""

import cvxpy as cp
import numpy as np
import pytest
from reference import regression

import tlambda as tl
from tlambda.data.features import Features
from tlambda.penalties.applied import Applied
from tlambda.solvers.quadratic.proximal import ProximalSubproblem

B = np.array([0.0, 0.0, 0.0, 1.5, 1.5, 0.0, -0.3, 0.7, -1.5, 0.2, 0.2, 0.0])
P = B.size
W = np.resize([1, 0, 2, 0.5, 3], P)
GROUPS = np.arange(P) // 3
FALLING = np.linspace(2, 0.1, P)

STRUCTURES = [
    (tl.Lasso(), 7),
    (tl.Lasso(W), 9),
    (tl.Lasso(np.where(np.arange(P) == 1, np.inf, W)), 8),
    (tl.Ridge(), 12),
    (tl.Ridge(np.where(np.arange(P) == 0, np.inf, W)), 11),
    (tl.ElasticNet(), 7),
    (tl.GroupLasso(GROUPS), 9),
    (tl.GroupLasso(GROUPS, [0, 1, 2, 0]), 12),
    (tl.GroupLasso(GROUPS) + tl.Lasso(W) + tl.Ridge(W), 8),
    (tl.Norm(1.5), 7),
    (tl.Norm(3), 12),
    (tl.Norm(3) + tl.ElasticNet(), 7),
    (tl.Berhu(0.5), 7),
    (tl.FusedLasso(), 8),
    (tl.FusedLasso() + tl.ElasticNet(), 5),
    (tl.Slope(FALLING), 4),
    (tl.Slope(FALLING) + tl.Lasso(W) + tl.Ridge(), 4),
    (tl.Norm(np.inf), 10),
    (tl.Norm(np.inf) + tl.Lasso(W), 7),
]
SEPARABLE = [
    (lambda b: cp.norm1(b - 0.2) + cp.sum(cp.huber(b, 0.5)), 10),
    (lambda b: cp.sum(cp.exp(b)) + cp.norm1(b), 7),
    (lambda b: (cp.sum_squares(b), [b <= 1.5, b >= -2]), 10),
]


def check(piece, penalty, m):
    def g(u):
        written = penalty.expression(cp.Constant(B + u @ piece.basis))
        return (written[0] if isinstance(written, tuple) else written).value

    assert piece.basis.shape == (m, P) and (piece.room > 0).all()
    assert piece.edges.shape == (piece.room.size, m)
    h = 1e-4
    for u in np.random.default_rng(0).normal(size=(5, m)):
        ahead, here, behind = g(h * u), g(0 * u), g(-h * u)
        assert (ahead - behind) / (2 * h) == pytest.approx(piece.gradient @ u, abs=1e-5)
        curvature = piece.curvature @ u**2 - np.sum((piece.rays @ u) ** 2)
        assert (ahead - 2 * here + behind) / h**2 == pytest.approx(curvature, abs=1e-3)
        assert u @ piece.hessian() @ u == pytest.approx(curvature)


@pytest.mark.parametrize(("penalty", "m"), STRUCTURES, ids=repr)
def test_a_structure_has_the_derivatives_of_its_expression(penalty, m):
    applied = Applied(penalty, Features(P))
    assert applied.offers("face")
    check(applied.structure.face(B), applied.written, m)
    at_zero = applied.structure.face(0 * B)
    assert not at_zero.gradient.any() and np.isfinite(at_zero.hessian()).all()


@pytest.mark.parametrize(("g", "m"), SEPARABLE)
def test_so_has_a_separable_penalty(g, m):
    check(Applied(tl.penalty(g), Features(P)).piecewise.piece(B), tl.penalty(g), m)


@pytest.mark.parametrize("penalty", [tl.Lasso(W), tl.FusedLasso() + tl.Lasso(), tl.Slope(FALLING)])
def test_a_polyhedral_penalty_is_linear_as_far_as_the_first_edge(penalty):
    g = Applied(penalty, Features(P)).structure
    piece = g.face(B)
    for u in np.random.default_rng(0).normal(size=(20, piece.gradient.size)):
        u /= (-piece.edges @ u / piece.room).max()
        assert g.value(B + u @ piece.basis) == pytest.approx(g.value(B) + piece.gradient @ u)
        assert g.value(B + 1.01 * u @ piece.basis) > g.value(B) + 1.01 * piece.gradient @ u


@pytest.mark.parametrize(
    "penalty", [tl.FusedLasso() + tl.ElasticNet(), tl.Slope(FALLING) + tl.Ridge()]
)
def test_one_newton_step_on_a_quadratic_face_is_exact(penalty):
    problem = tl.Problem(*regression(30, P), penalty)
    best = problem.penalized(3.0).coef
    on_all = ProximalSubproblem(problem._model, np.arange(P), None)
    assert on_all.newton_step(1.01 * best, 3.0, 0.0) == pytest.approx(best, abs=1e-9)

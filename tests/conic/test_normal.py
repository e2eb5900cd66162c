"""Tall and sparse programs, whose steps are solved by normal equations, against plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import tlambda as tl
from tlambda.conic.cholesky import Band, Cholesky
from tlambda.conic.kkt import KKT

RANDOM = np.random.default_rng(0)
TALL, DENSE = RANDOM.normal(size=(300, 20)), RANDOM.normal(size=(120, 70))
BLUR = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(16, 16))
BLUR = sparse.kron(BLUR, BLUR, "csr")
ROOT = np.linalg.cholesky(np.corrcoef(TALL[:30, :8].T)).T

LOSSES = {
    "squared": lambda eta, y: cp.square(y - eta),
    "Huber": lambda eta, y: cp.huber(y - eta),
    "hinge": lambda eta, y: cp.pos(1 - cp.multiply(np.sign(y), eta)),
    "logistic": lambda eta, y: cp.logistic(-cp.multiply(np.sign(y), eta)),
}


def overlapping(b):
    return sum(cp.norm(b[k : k + 10]) for k in (0, 5, 10))


@pytest.mark.parametrize(
    ("loss", "X", "g"),
    [
        ("hinge", TALL, lambda b: cp.norm1(b) + cp.tv(b)),
        ("Huber", TALL, overlapping),
        ("logistic", TALL, overlapping),
        ("squared", BLUR, lambda b: cp.tv(b.reshape((16, 16), "C"))),
        ("hinge", RANDOM.normal(size=(150, 70)), lambda b: cp.norm1(DENSE @ b) / 10),
        ("logistic", TALL[:, :8], lambda b: 4 * cp.normNuc(ROOT @ cp.diag(b))),
    ],
)
def test_each_form_is_solved_without_clarabel(loss, X, g, monkeypatch):
    (n, p), random, reduced = X.shape, np.random.default_rng(1), []
    y = X @ np.repeat([1.0, 0.0], p // 2) + random.normal(size=n)
    monkeypatch.setattr("tlambda.conic.kkt.REDUCED_FROM", 0)
    monkeypatch.setattr("tlambda.conic.exact.QUICK", 0)
    make = KKT._normal_equations
    monkeypatch.setattr(
        KKT, "_normal_equations", lambda *a, **k: reduced.append(1) or make(*a, **k)
    )
    own = "squared" if loss == "squared" else tl.loss(LOSSES[loss])
    problem = tl.Problem(X, y, tl.penalty(g), loss=own)
    fit, b = problem.penalized(3.0), cp.Variable(p)
    objective = cp.sum(LOSSES[loss](X @ b + cp.Variable(), y)) + 3 * g(b)
    least = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert reduced
    assert fit.certificate.gap < 1e-9
    assert "clarabel" not in [attempt.method for attempt in fit.attempts]
    assert fit.loss + 3 * fit.t == pytest.approx(least, rel=1e-7)
    assert problem.constrained(fit.t).loss == pytest.approx(fit.loss, rel=1e-9)
    assert problem.residual(fit.loss).t == pytest.approx(fit.t, rel=1e-9)


def test_a_shuffled_band_with_a_full_row_is_solved_by_its_band():
    random = np.random.default_rng(2)
    matrix = np.diag(np.full(300, 9.0)) + np.eye(300, k=2) + np.eye(300, k=-2)
    matrix[7, :] = matrix[:, 7] = 0.1
    matrix[7, 7], order, right = 50.0, random.permutation(300), random.normal(size=(300, 2))
    matrix = matrix[order][:, order]
    band = Band(stored := sparse.csr_array(matrix))
    assert (band.width, order[band.border].tolist()) == (1, [7])
    assert Cholesky(stored, band).solve(right) == pytest.approx(np.linalg.solve(matrix, right))

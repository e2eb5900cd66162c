"""What is read from an expression, against cvxpy's values and a search on a fine grid."""

import cvxpy as cp
import numpy as np
import pytest

import tlambda as tl
from tlambda.penalties.separable import read_separable, separable

C, W = np.array([0.5, -1.0, 0.0]), np.array([1.0, 0.0, 2.5])
SEPARABLE = [
    lambda b: W @ cp.huber(2 * b - C, 0.7),
    lambda b: cp.sum(cp.huber(b, 0.5, 2.0)) + 3,
    lambda b: cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - 1)) / 2,
    lambda b: cp.mean(cp.scalene(b - C, 1, 0.2)) + cp.quad_form(b, np.diag(W)),
    lambda b: cp.sum(cp.max(cp.vstack([b, -2 * b, 3 * b - 1]), axis=0)),
    lambda b: cp.sum(cp.maximum(cp.square(b - C), cp.abs(b), 2 * b**2 - 1)),
    lambda b: cp.norm(b[:2] - 1) ** 2 - cp.minimum(b[2], 0, 1 - b[2]) + b[0] / 2,
    lambda b: sum(cp.abs(b[0] - c) for c in (1, 2, 2, -1)) + cp.pos(cp.huber(b[1]) - 2),
    lambda b: W @ cp.abs(b - C) ** 1.5 + cp.norm1(b),
    lambda b: cp.sum(cp.exp(cp.huber(b)) + cp.logistic(-3 * b) + cp.pos(b - 1) ** 3),
]
OTHER = [
    lambda b: cp.sum(cp.huber(cp.diff(b))),
    lambda b: cp.max(cp.abs(b)),
    lambda b: cp.norm(b),
    lambda b: cp.sum(cp.square(cp.square(b))),
    lambda b: cp.sum(cp.exp(cp.abs(b) ** 3)),
    lambda b: cp.log_sum_exp(b),
    lambda b: cp.sum(cp.huber(b, cp.Parameter(nonneg=True, value=1.0))),
    lambda b: cp.sum(cp.huber(b - cp.Variable(3))),
    lambda b: cp.quad_over_lin(b[:2], b[2]),
    lambda b: (cp.norm1(b), [cp.sum(b) == 1]),
]


@pytest.mark.parametrize("g", SEPARABLE)
def test_values_are_cvxpys(g):
    points = 2 * np.random.default_rng(0).normal(size=(30, 3))
    expected = [g(cp.Constant(x)).value for x in points]
    assert read_separable(tl.penalty(g), 3).value(points) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("g", SEPARABLE)
def test_the_prox_the_conjugate_and_the_slopes_agree_with_the_values(g):
    f, grid = read_separable(tl.penalty(g), 3).within(-2, 3), np.linspace(-2, 3, 50_001)
    values = np.array([f[np.array([j])].value(grid[:, None]) for j in range(3)])
    for v in 3 * np.random.default_rng(0).normal(size=(5, 3)):
        x, gains = f.argmin(v, 1.0), np.outer(v, grid) - values
        assert x == pytest.approx(grid[(gains - grid**2 / 2).argmax(axis=1)], abs=2e-4)
        assert f.conjugate(v) == pytest.approx(gains.max(axis=1).sum(), abs=2e-3)
        left, right = f.subdifferential(x)
        assert ((left - 1e-12 <= v - x) & (v - x <= right + 1e-12)).all()


@pytest.mark.parametrize("g", OTHER)
def test_nothing_else_is_read(g):
    assert read_separable(tl.penalty(g), 3) is None


def test_a_distant_minimum_keeps_its_digits():
    far = np.array([1e9 + 0.1, -3e-9, 0.7])
    f = read_separable(tl.penalty(lambda b: cp.sum(cp.huber(b - far))), 3)
    assert np.array_equal(f.minimizers, [far, far])
    assert f.value(far + np.array([2.0**-10, 0, 0])) == 2.0**-20


@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (lambda e, y: cp.multiply(y, cp.exp(-e)) + e, lambda e, y: 1 - y * np.exp(-e)),
        (lambda e, y: cp.logistic(e) - cp.multiply(y, e), lambda e, y: 1 / (1 + np.exp(-e)) - y),
        (lambda e, y: cp.huber(e - y), lambda e, y: 2 * np.clip(e - y, -1, 1)),
    ],
)
def test_a_vector_with_a_constant_for_each_row_is_read_as_its_sum(loss, slope):
    random, eta = np.random.default_rng(0), cp.Variable(2000)
    y, x = random.poisson(1.0, eta.size) * random.random(eta.size), random.normal(size=eta.size)
    assert separable(loss(eta, y), eta).slopes(x) == pytest.approx(slope(x, y), abs=1e-12)

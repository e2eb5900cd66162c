"""Each cone's faces against Moreau's decomposition, found by cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tlambda.conic import cones

COUNT = 40
ALPHA = np.linspace(0.2, 0.8, COUNT)


def matrix(v):
    a, b, c = v[1] / 2**0.5, v[2] / 2**0.5, v[4] / 2**0.5
    return cp.bmat([[v[0], a, b], [a, v[3], c], [b, c, v[5]]])


CONES = {
    "zero": (cones.Zero(COUNT), lambda s: [s == 0]),
    "nonnegative": (cones.Nonnegative(COUNT), lambda s: [s >= 0]),
    "second order": (cones.SecondOrder(COUNT, 3), lambda s: [cp.SOC(s[:, 0], s[:, 1:], axis=1)]),
    "exponential": (cones.Exponential(COUNT, 3), lambda s: [cp.ExpCone(s[:, 0], s[:, 1], s[:, 2])]),
    "power": (
        cones.Power(COUNT, 3, alpha=ALPHA),
        lambda s: [cp.PowCone3D(s[:, 0], s[:, 1], s[:, 2], ALPHA)],
    ),
    "semidefinite": (
        cones.Semidefinite(COUNT, 6),
        lambda s: [matrix(s[i]) >> 0 for i in range(COUNT)],
    ),
}


def project(name, v):
    s = cp.Variable(v.shape)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(s - v)), CONES[name][1](s))
    problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return s.value


def draw(name):
    cone = CONES[name][0]
    v = np.random.default_rng(0).normal(size=(COUNT, cone.dim))
    return cone, v, np.arange(v.size).reshape(v.shape)


pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("name", CONES)
def test_a_complementary_pair_is_kept_and_made_exact(name):
    cone, v, at = draw(name)
    right = project(name, v)
    s, z, directions = cone.split(right, right - v, at)
    assert_allclose(s, right, atol=1e-4)
    assert_allclose(z, right - v, atol=1e-4)
    assert_allclose((s * z).sum(axis=1), 0, atol=1e-14)
    for kind, zero in ("active", s), ("inactive", z):
        rows = cones.stack([each.rows for each in directions if each.kind == kind], v.size)
        assert_allclose(rows @ zero.ravel(), 0, atol=1e-14)
    assert (
        np.linalg.matrix_rank(cones.stack([d.rows for d in directions], v.size).toarray()) == v.size
    )


@pytest.mark.parametrize("name", CONES)
def test_an_automorphism_and_its_inverse_keep_points_in_the_cone(name):
    cone, v, at = draw(name)
    sizes = np.random.default_rng(1).uniform(0.3, 4, v.shape)
    scale = cones.stack([cone.automorphism(sizes, at)], v.size).toarray()
    for each in scale, np.linalg.inv(scale):
        image = (each @ project(name, v).ravel()).reshape(v.shape)
        assert_allclose(project(name, image), image, atol=1e-3)

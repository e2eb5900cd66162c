import cvxpy as cp
import numpy as np
import pytest

from tlambda.solvers.conic.cones import FLATTEST, Cones

CONES = Cones(1, 2, [3, 1, 4, 2])
POINTS = [
    *np.random.default_rng(0).normal(size=(6, 13)),
    np.array([1, -1, 1, 5, 1, 1, 2, -5, 1, 1, 1, 3, 0.0]),  # inside, opposite, and on an axis
]


@pytest.mark.parametrize("w", POINTS)
def test_the_projection_is_the_nearest_point(w):
    z = cp.Variable(13)
    inside = [z[1:3] >= 0, z[6] >= 0]
    inside += [cp.norm(z[head + 1 : end]) <= z[head] for head, end in [(3, 6), (7, 11), (11, 13)]]
    least = cp.Problem(cp.Minimize(cp.sum_squares(z - w)), inside).solve("CLARABEL")
    z.value = CONES.project(w)
    assert all(constraint.value(1e-14) for constraint in inside)
    assert np.sum((z.value - w) ** 2) == pytest.approx(least, abs=1e-7)


@pytest.mark.parametrize("w", POINTS)
def test_the_inverse_slope_inverts_finite_differences(w):
    steps, slope = 1e-6 * np.eye(13), CONES.inverse_slope(w)
    differences = np.array([CONES.project(w + h) - CONES.project(w - h) for h in steps]) / 2e-6
    inverse = np.array([CONES.times(slope, unit) for unit in np.eye(13)])
    assert np.abs(np.linalg.inv(inverse) - differences).max() < 10 * FLATTEST

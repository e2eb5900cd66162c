import numpy as np
import pytest
from reference import regression

import tlambda as tl

GRID = np.arange(48)
BLUR = np.exp(-(np.subtract.outer(GRID, GRID) ** 2) / 12) / 6
SIGNAL = 1.0 * (abs(GRID - 20) < 9)
BLURRED = BLUR @ SIGNAL + 0.02 * np.random.default_rng(0).normal(size=48)


def curvature(losses, ts, step):
    """By central differences, along an even grid of log λ."""
    dx, dy = (np.gradient(np.log(each), step) for each in (losses, ts))
    return (dx * np.gradient(dy, step) - dy * np.gradient(dx, step)) / np.hypot(dx, dy) ** 3


def test_the_corner_of_ridge_is_that_of_the_filter_factors():
    (U, d, _), lams = np.linalg.svd(BLUR), np.geomspace(1e-7, 10, 4001)[:, None]
    scores = U.T @ BLURRED / (d**2 + lams)
    sums = (np.sum((factor * scores) ** 2, axis=1) for factor in (lams, d))
    expected = curvature(*sums, np.log(1e8) / 4000)
    curve = tl.l_curve(tl.Problem(BLUR, BLURRED, tl.Ridge(), intercept=False))
    assert curve.corner.lam == pytest.approx(lams[expected.argmax(), 0], rel=0.03)
    assert curve.curvature.max() == pytest.approx(expected.max(), rel=1e-3)
    assert not curve.at_edge and "corner lam" in repr(curve)
    ax = tl.plot.l_curve(curve, tl.plot.offscreen())
    assert ax.lines[1].get_xydata().tolist() == [[curve.corner.rss, curve.corner.t]]
    assert ax.get_xscale() == ax.get_yscale() == "log"


@pytest.mark.parametrize(
    ("penalty", "options"),
    [
        (tl.FusedLasso(), {}),
        (tl.Tikhonov(np.diff(np.eye(48), axis=0)), {"subject_to": lambda b: [b >= 0]}),
        (tl.Ridge(), {"loss": "poisson"}),
    ],
)
def test_the_curvature_is_that_of_differences(penalty, options):
    problem = tl.Problem(BLUR, abs(BLURRED), penalty, **options)
    curve = tl.l_curve(problem, 0.02 * np.exp(1e-3 * np.arange(5)))
    expected = curvature(curve.losses, curve.ts, -1e-3)[2]
    assert curve.curvature[2] == pytest.approx(expected, rel=1e-4)


def test_the_corner_of_total_variation_recovers_a_step():
    curve = tl.l_curve(tl.Problem(BLUR, BLURRED, tl.FusedLasso(), intercept=False))
    assert np.abs(curve.corner.coef - SIGNAL).mean() < 0.03


def test_no_corner_is_marked_at_an_end_and_bad_input_is_refused():
    X, y = regression(30, 3)
    curve = tl.l_curve(tl.Problem(X, y, tl.Ridge()), [1e4, 1e3, 1e2])
    assert curve.at_edge and len(tl.plot.l_curve(curve, tl.plot.offscreen()).lines) == 1
    with pytest.raises(tl.InputError, match="between 0 and lam_max"):
        tl.l_curve(tl.Problem(X, y, tl.Lasso()), [0, 1e9])
    with pytest.raises(tl.InputError, match="smooth loss"):
        tl.l_curve(tl.Problem(X, y, tl.Lasso(), loss="quantile"))


@pytest.mark.parametrize("noise", [1e-4, 0.4])
def test_the_default_grid_holds_the_corner_and_stops_soon_after(noise):
    y = BLUR @ SIGNAL + noise * np.random.default_rng(0).normal(size=48)
    problem = tl.Problem(BLUR, y, tl.Ridge(), intercept=False)
    curve, dense = tl.l_curve(problem), tl.l_curve(problem, np.geomspace(1e-10, 10, 150))
    assert curve.corner.lam == pytest.approx(dense.corner.lam, rel=0.15)
    assert curve.path.lams[-1] > 1e-6 * curve.corner.lam

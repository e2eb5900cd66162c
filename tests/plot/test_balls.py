import cvxpy as cp
import numpy as np
import pytest
from reference import regression

import tlambda as tl
from tlambda import plot

X, Y = regression(30, 2)


def area(corners):
    x, y = corners.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def with_auxiliary(b):
    bound = cp.Variable()
    return bound, [b <= bound, -bound <= b]


@pytest.mark.parametrize(
    ("penalty", "g", "expected"),
    [
        (tl.Lasso(), lambda b: np.abs(b).sum(1), 2),
        (tl.Ridge(), lambda b: (b**2).sum(1), np.pi),
        (tl.penalty(with_auxiliary), lambda b: np.abs(b).max(1), 4),
    ],
)
def test_the_contour_through_the_fit_touches_the_ball(penalty, g, expected):
    problem = tl.Problem(X, Y, penalty, intercept=False)
    ax = plot.geometry(problem, t=1, ax=plot.offscreen())
    ball = ax.patches[0].get_xy()
    assert g(ball) == pytest.approx(1, rel=1e-5)
    assert area(ball) == pytest.approx(expected, rel=3e-3)
    lines = {line.get_label().split(",")[0]: line.get_xydata() for line in ax.lines}
    fit, contour = problem.constrained(1), lines["contour of RSS"]
    assert ((Y - contour @ X.T) ** 2).sum(1) == pytest.approx(fit.rss)
    assert 1 - 1e-6 < g(contour).min() < 1.02
    assert lines["fit"][0] == pytest.approx(fit.coef)
    assert lines["least squares"][0] == pytest.approx(np.linalg.lstsq(X, Y)[0])


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_change_the_shape(unit):
    ax = plot.geometry(tl.Problem(X, unit * Y, tl.Lasso()), t=unit, ax=plot.offscreen())
    assert area(ax.patches[0].get_xy() / unit) == pytest.approx(2, rel=1e-5)


def test_an_unbounded_ball_runs_out_of_the_picture():
    ax = plot.geometry(tl.Problem(X, Y, tl.FusedLasso()), t=1, ax=plot.offscreen())
    strip = ax.patches[0].get_path()
    view = np.random.default_rng(0).uniform(
        *zip(ax.get_xlim(), ax.get_ylim(), strict=True), (500, 2)
    )
    assert (strip.contains_points(view) == (np.abs(view[:, 0] - view[:, 1]) <= 1)).all()


def test_side_constraints_cut_the_ball():
    problem = tl.Problem(X, Y, tl.Lasso(), subject_to=lambda b: [b >= 0])
    ball, allowed = plot.geometry(problem, t=1, ax=plot.offscreen()).patches
    assert [area(ball.get_xy()), area(allowed.get_xy())] == pytest.approx([2, 0.5], rel=1e-5)


def test_other_than_two_features_are_refused():
    with pytest.raises(tl.InputError, match="two features, but the problem has 3"):
        plot.geometry(tl.Problem(*regression(10, 3), tl.Lasso()), t=1)

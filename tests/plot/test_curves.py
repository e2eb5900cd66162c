"""With X = I, the lasso soft-thresholds y and ridge divides it by 1 + λ."""

import cvxpy as cp
import numpy as np
import pytest

import tlambda as tl
from tlambda import plot


def problem(penalty):
    return tl.Problem(np.eye(2), [3.0, 1.0], penalty, intercept=False)


def labelled(ax, start):
    return next(line for line in ax.lines if line.get_label().startswith(start)).get_xydata()


def test_the_lassos_multiplier_bends_at_the_knots():
    ax = plot.lambda_curve(problem(tl.Lasso()), t=1, ax=plot.offscreen())
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[0, 6], [1, 4], [2, 2], [4, 0]]))
    assert labelled(ax, "knots")[:, 0] == pytest.approx([0, 2])
    assert labelled(ax, "t = 1, λ = 4")[0] == pytest.approx([1, 4])


def test_ridges_multiplier_leaves_out_its_ends():
    ax = plot.lambda_curve(problem(tl.Ridge()), ax=plot.offscreen())
    ts, lams = ax.lines[0].get_data()
    assert ax.get_yscale() == "log" and ts.size > 50
    assert lams == pytest.approx(np.sqrt(10 / ts) - 1)


def test_the_tangent_touches_the_exact_curve():
    ax = plot.tradeoff(problem(tl.Lasso()), lam=4, ax=plot.offscreen())
    ts, rss = labelled(ax, "least RSS").T
    assert rss == pytest.approx(np.where(ts < 2, (3 - ts) ** 2 + 1, (4 - ts) ** 2 / 2))
    ts, heights = labelled(ax, "tangent").T
    assert ts[0] < 1 < ts[1] and heights == pytest.approx(5 - 4 * (ts - 1))


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge()])
def test_a_slack_budget_has_a_level_tangent(penalty):
    ax = plot.tradeoff(problem(penalty), t=20, ax=plot.offscreen())
    assert labelled(ax, "tangent") == pytest.approx(np.array([[0, 0], [20, 0]]))
    assert labelled(ax, "least RSS")[-1] == pytest.approx([20, 0])


def test_an_infinite_multiplier_has_an_upright_tangent():
    ax = plot.tradeoff(problem(tl.Ridge()), t=0, ax=plot.offscreen())
    assert labelled(ax, "tangent of slope −λ = −∞")[:, 0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("g", "ends"),
    [
        (lambda b: cp.maximum(cp.abs(b), 2 * cp.abs(b) - 1), [4, 2]),
        (lambda b: cp.maximum(b**2, 2 * b**2 - 1), [2, 1]),
    ],
)
def test_a_kink_is_drawn_whole(g, ends):
    """At b = 1, −RSS′ = 4 is λ times either slope of g."""
    kinked = tl.Problem([[1]], [3], tl.penalty(lambda b: cp.sum(g(b))), intercept=False)
    ts, lams = plot.lambda_curve(kinked, ax=plot.offscreen()).lines[0].get_data()
    assert lams[np.isclose(ts, 1)][[0, -1]] == pytest.approx(ends)


@pytest.mark.parametrize("draw", [plot.lambda_curve, plot.tradeoff])
def test_each_curve_takes_the_next_colour_and_matplotlib_s_keywords(draw):
    ax = draw(problem(tl.Lasso()), t=1, ax=plot.offscreen(), label="first")
    draw(problem(tl.Lasso()), t=1, ax=ax, label="second", lw=3)
    draw(problem(tl.Lasso()), t=1, ax=ax, label="third", c="pink")
    first, second, third = (line for line in ax.lines if line.get_label().isalpha())
    assert [line.get_color() for line in (first, second, third)] == [
        *plot.style.COLOURS[:2],
        "pink",
    ]
    assert second.get_linewidth() == 3
    with pytest.raises(tl.InputError, match="thickness"):
        draw(problem(tl.Lasso()), t=1, ax=ax, thickness=3)


def test_under_quantile_loss_the_multiplier_is_a_staircase():
    median = tl.Problem(np.eye(2), [3, -1], tl.Lasso(weights=[1, 2]), False, loss="quantile")
    ax = plot.lambda_curve(median, t=1, ax=plot.offscreen())
    ts, lams = ax.lines[0].get_data()
    assert ts == pytest.approx([0, 1, 3, 3, 5, 5])
    assert lams == pytest.approx([0.5, 0.5, 0.5, 0.25, 0.25, 0])
    assert labelled(ax, "knots")[:, 0] == pytest.approx([0, 3, 5])
    ts, losses = labelled(plot.tradeoff(median, ax=plot.offscreen()), "least").T
    assert losses == pytest.approx(np.interp(ts, [0, 3, 5], [2, 0.5, 0]))
    lams, first = plot.path(median, "lam", plot.offscreen()).lines[0].get_data()
    assert first[lams < 0.49] == pytest.approx(3) and first[0] == 0

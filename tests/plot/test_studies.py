import numpy as np
import pandas as pd
import pytest
from reference import regression

import tlambda as tl
from tlambda import plot

X, Y = regression(30, 4)


def test_shrinkage_factors_are_those_of_the_svd():
    squares = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    ax = plot.shrinkage(tl.Problem(X, Y, tl.Ridge()), [0, 10, np.inf], plot.offscreen())
    expected = np.array([np.ones(4), squares / (squares + 10), np.zeros(4)])
    assert np.array([line.get_ydata() for line in ax.lines]) == pytest.approx(expected)


@pytest.mark.parametrize(("over", "grid"), [("lam", [30, 0, np.inf, 3]), ("t", [6, 0, 3])])
def test_the_cv_curve_marks_both_choices(over, grid):
    cv = tl.cross_validate(tl.Problem(X, Y, tl.Lasso()), over, folds=3, grid=grid)
    ax = plot.cross_validation(cv, plot.offscreen())
    points = [list(pair) for pair in zip(cv.grid, cv.mean, strict=True)]
    assert ax.lines[0].get_xydata().tolist() == sorted(p for p in points if p[0] < np.inf)
    marks = [line.get_xydata()[0].tolist() for line in ax.lines[-2:]]
    assert marks == [points[cv.best_index], points[cv.one_se_index]]
    assert min(ax.get_xlim()) <= 0 and ax.xaxis_inverted() == (over == "lam")


def test_the_comparison_shows_times_and_what_did_not_run():
    frame = tl.compare(tl.Problem(X, Y, tl.Ridge()), t=1, solvers="osqp")
    ax = plot.comparison(frame, plot.offscreen())
    times = [line.get_xydata().tolist() for line in ax.lines]
    assert times == [[[frame[f"{part}_seconds"][2], 2]] for part in ("compile", "solve")]
    assert ax.get_yticklabels()[2].get_text() == "penalized, osqp"
    assert ax.child_axes[0].get_yticklabels()[0].get_text() == "unsupported"
    with pytest.raises(tl.InputError, match="no column 'form'"):
        plot.comparison(pd.DataFrame())


def test_named_problems_are_overlaid():
    problems = {"lasso": tl.Problem(X, Y, tl.Lasso()), "ridge": tl.Problem(X, Y, tl.Ridge())}
    study = tl.cross_validate(problems, folds=3, grid=[0, 3, 30])
    ax = plot.cross_validation(study, plot.offscreen(), against="df")
    lines, names = ax.get_legend_handles_labels()
    assert names == [*problems, "least error", "within one standard error"]
    assert lines[0].get_color() != lines[1].get_color()
    for line, cv in zip(lines[:2], study.values(), strict=True):
        assert line.get_xydata().T.tolist() == [cv.path.dfs.tolist(), cv.mean.tolist()]


def test_two_penalties_are_contours():
    problem = tl.Problem(X, Y, [tl.Lasso(), tl.Ridge()])
    cv = tl.cross_validate(problem, folds=2, grid=[(a, b) for a in (0, 3, 30) for b in (1, 10)])
    ax = plot.cross_validation(cv, plot.offscreen())
    assert ax.collections[0].levels[[0, -1]] == pytest.approx([cv.mean.min(), cv.mean.max()])
    assert ax.lines[0].get_xydata()[0].tolist() == cv.best.lam.tolist()
    assert ax.xaxis_inverted() and ax.yaxis_inverted()
    ax = plot.tradeoff(problem, t=(3, 4), ax=plot.offscreen(), path=cv.path)
    assert ax.collections[0].zmin == cv.path.losses.min()
    with pytest.raises(tl.InputError, match="one line"):
        plot.tradeoff(problem, ax=plot.offscreen(), path=cv.path[:2])


def test_stability_names_the_selected_features_and_shades_their_levels():
    study = tl.stability(tl.Problem(*regression(80, 40, rho=0), tl.Lasso()), subsamples=6)
    ax = plot.stability(study, 0.9, ax=plot.offscreen())
    lines, names = ax.get_legend_handles_labels()
    assert names[:4] == ["x0", "x1", "x2", "not selected"]
    assert lines[1].get_xydata().T.tolist() == [
        study.grid.tolist(),
        study.frequencies[:, 1].tolist(),
    ]
    shaded = ax.patches[0].get_bbox()
    assert shaded.xmin == pytest.approx(study.grid[study.sizes**2 <= 32].min())

from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from reference import diabetes, regression
from sklearn.linear_model import lars_path

import tlambda as tl
from tlambda import plot

NAMES = ["$x_1$", "_a", "<b>", "Ωμέγα", r"$\frac$", "50% \\ {"]


def drawn_knots(ax):
    marks = [c for c in ax.collections if c.get_gid() == "knots"]
    return [segment[0, 0] for c in marks for segment in c.get_segments()]


def collide(ax, texts):
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in texts]
    return any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_lasso_path_and_its_knots_are_those_of_lars():
    X, y = diabetes()
    X = (X - X.mean(0)) / X.std(0)
    coefs = lars_path(X, y - y.mean(), method="lasso")[2]
    ax = plot.path(tl.Problem(X, y, tl.Lasso()), ax=plot.offscreen())
    ts = np.abs(coefs).sum(0)
    assert np.array([line.get_ydata() for line in ax.lines]) == pytest.approx(coefs, abs=1e-8)
    assert ax.lines[0].get_xdata() == pytest.approx(ts)
    assert drawn_knots(ax) == pytest.approx(ts[:-1])
    assert not collide(ax, ax.texts)


def test_a_grid_has_no_knots_and_is_drawn_in_order():
    path = tl.Problem(*regression(30, 4), tl.Lasso()).path(lams=[5, np.inf, 0, 100])
    ax = plot.path(path, "lam", plot.offscreen())
    assert ax.lines[0].get_xdata().tolist() == [100, 5, 0]
    assert ax.lines[0].get_ydata().tolist() == path.coefs[[3, 0, 2], 0].tolist()
    assert ax.get_xlim() == pytest.approx((100, 0)) and not drawn_knots(ax)
    grid = tl.Problem(*regression(30, 4), tl.Lasso()).path(points=20)
    assert not drawn_knots(plot.path(grid, ax=plot.offscreen()))


def test_between_knots_a_logarithmic_axis_shows_true_fits():
    problem = tl.Problem(*regression(30, 4), tl.Lasso())
    lams, values = plot.path(problem.knots(), "lam", plot.offscreen()).lines[1].get_data()
    assert lams.size > 100
    assert values[::20] == pytest.approx(problem.path(lams=lams[::20]).coefs[:, 1], abs=1e-9)


def test_df_is_drawn_only_where_it_is_known():
    X, y = regression(30, 3)
    ax = plot.path(tl.Problem(X, y, tl.Ridge()), "df", plot.offscreen())
    assert ax.lines[0].get_xdata()[[0, -1]] == pytest.approx([0, 3])
    path = tl.Problem(X, y, tl.penalty(cp.norm1)).path(points=2, solver="cvxpy", polish=False)
    with pytest.raises(tl.InputError, match="against='t'"):
        plot.path(path, "df")
    with pytest.raises(tl.InputError, match="against='alpha'"):
        plot.path(path, "alpha")


def test_of_thousands_of_features_the_largest_are_named():
    path = tl.Problem(*regression(20, 2000), tl.Ridge()).path(lams=[1e4, 1e3, 1e2])
    largest = {f"x{j}" for j in np.argsort(-np.abs(path.coefs[-1]))[:10]}
    ax = plot.path(path, ax=plot.offscreen())
    assert len(ax.lines) + len(ax.collections[0].get_segments()) == 2000
    assert largest <= {text.get_text() for text in ax.texts} and not collide(ax, ax.texts)
    ax = plot.coefficients(path[-1], plot.offscreen(), kind="bars")
    names = ax.get_yticklabels()
    assert largest <= {text.get_text() for text in names} and not collide(ax, names)
    columns = [int(text.get_text()[1:]) for text in names]
    assert [bar.get_width() for bar in ax.patches] == path.coefs[-1, columns].tolist()


def test_names_are_drawn_as_written(tmp_path):
    from xml.etree import ElementTree

    X, y = regression(30, len(NAMES))
    path = tl.Problem(pd.DataFrame(X, columns=NAMES), y, tl.Ridge()).path(lams=[10, 1])
    for ax in (plot.path(path, ax=plot.offscreen()), plot.coefficients(path[0], plot.offscreen())):
        plot.save(ax, tmp_path / "names.svg")
        assert set(NAMES) <= set(ElementTree.parse(tmp_path / "names.svg").getroot().itertext())


def test_many_ordered_coefficients_are_a_profile():
    X, y = regression(30, 60)
    waves = np.arange(900, 1020, 2)
    spectrum = tl.Problem(pd.DataFrame(X, columns=waves), y, tl.Lasso()).penalized(20)
    ax = plot.coefficients(spectrum, plot.offscreen())
    assert ax.lines[-1].get_xydata().T.tolist() == [waves.tolist(), spectrum.coef.tolist()]
    for penalty, is_profile in (tl.Ridge(), True), (tl.FusedLasso(), True), (tl.Lasso(), False):
        ax = plot.coefficients(tl.Problem(X, y, penalty).penalized(20), plot.offscreen())
        assert bool(ax.patches) != is_profile


def test_named_fits_and_labelled_paths_share_axes(tmp_path):
    from xml.etree import ElementTree

    problem = tl.Problem(*regression(30, 3), tl.Ridge())
    fits = {name: problem.penalized(10.0**i) for i, name in enumerate(NAMES)}
    ax = plot.coefficients(fits, plot.offscreen())
    assert [bars.datavalues.tolist() for bars in ax.containers] == [
        fit.coef.tolist() for fit in fits.values()
    ]
    plot.save(ax, tmp_path / "a.svg")
    texts = ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    assert set(NAMES) <= set(map(str.strip, texts))
    ax = plot.path(problem, ax=plot.offscreen(), label="one")
    one, other = plot.path(problem, ax=ax, label="other", ls=":").lines
    assert one.get_color() != other.get_color() and other.get_linestyle() == ":"


def test_the_shrinkage_factor_and_several_responses():
    X, y = regression(30, 3)
    Y = np.column_stack([y, y**2])
    problem = tl.Problem(X, Y, tl.RowGroups())
    path, fit = problem.path(points=4, ratio=0.1), problem.constrained(fraction=0.4)
    t_max = np.linalg.norm(np.linalg.lstsq(X - X.mean(0), Y)[0], axis=1).sum()
    first, *_, mark = plot.path(path, "fraction", plot.offscreen(), mark=fit).lines
    assert first.get_xdata() == pytest.approx(path.ts / t_max)
    assert first.get_ydata() == pytest.approx(np.hypot(*path.coefs[:, 0].T))
    assert mark.get_xdata() == pytest.approx([0.4, 0.4])
    bars = plot.coefficients(fit, plot.offscreen()).containers
    assert {b.get_label(): b.datavalues.tolist() for b in bars} == {
        "y0": fit.coef[:, 0].tolist(),
        "y1": fit.coef[:, 1].tolist(),
    }


def test_the_legend_names_the_knots_and_the_mark_but_no_feature():
    problem = tl.Problem(np.eye(3), [3.0, 2.0, 1.0], tl.Lasso(), intercept=False)
    ax = plot.path(problem.knots(), ax=plot.offscreen(), mark=problem.penalized(1.0))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["knots", "marked fit"]

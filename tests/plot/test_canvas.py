import subprocess
import sys

import matplotlib
import pytest
from reference import regression

import tlambda as tl
from tlambda import plot


@pytest.fixture
def fit():
    return tl.Problem(*regression(20, 3), tl.Ridge()).penalized(1.0)


def test_matplotlib_waits_until_it_is_wanted():
    script = (
        "import sys, tlambda as tl; assert 'matplotlib' not in sys.modules;"
        "tl.plot.offscreen(); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_axes_pyplot_can_show_the_picture(fit):
    from matplotlib import pyplot

    ax = plot.coefficients(fit)
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_saving_changes_no_setting(fit, tmp_path, name, start):
    before = dict(matplotlib.rcParams)
    plot.save(plot.coefficients(fit, plot.offscreen()), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert dict(matplotlib.rcParams) == before


def test_a_bad_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "data.csv").write_text("before")
    with pytest.raises(tl.InputError, match="picture format"):
        plot.save(plot.offscreen(), tmp_path / "data.csv")
    with pytest.raises(tl.InputError, match="no folder"):
        plot.save(plot.offscreen(), tmp_path / "absent" / "a.png")
    assert (tmp_path / "data.csv").read_text() == "before"

import matplotlib
import pytest
from reference import regression

import tlambda as tl


@pytest.fixture
def fit():
    return tl.Problem(*regression(20, 3), tl.Ridge()).penalized(1.0)


def test_without_axes_pyplot_can_show_the_picture(fit):
    from matplotlib import pyplot

    ax = tl.plot.coefficients(fit)
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_saving_changes_no_setting(fit, tmp_path, name, start):
    before = dict(matplotlib.rcParams)
    tl.plot.save(tl.plot.coefficients(fit, tl.plot.offscreen()), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert dict(matplotlib.rcParams) == before


def test_a_bad_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "data.csv").write_text("before")
    with pytest.raises(tl.InputError, match="picture format"):
        tl.plot.save(tl.plot.offscreen(), tmp_path / "data.csv")
    with pytest.raises(tl.InputError, match="no folder"):
        tl.plot.save(tl.plot.offscreen(), tmp_path / "absent" / "a.png")
    assert (tmp_path / "data.csv").read_text() == "before"

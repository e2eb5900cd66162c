import pytest

from tlambda.util.progress import spinner


@pytest.mark.parametrize("show", [True, False])
def test_a_spinner_shows_the_time_on_standard_error_only(show, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with spinner("Fitting", show):
        print("result")
    out, err = capsys.readouterr()
    assert out == "result\n" and ("Fitting" in err and "0:00:00" in err if show else err == "")

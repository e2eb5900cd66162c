import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import cvxpy as cp
import pandas as pd
import pytest
from matplotlib import pyplot
from reference import regression

import tlambda as tl

NAMES = ["<script>x()</script>", "$x_1$ & 年齢"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def named(penalty):
    X, y = regression(30, 2)
    return tl.Problem(pd.DataFrame(X, columns=NAMES), y, penalty)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_page_is_whole_and_names_stay_text():
    problem, before = named(tl.Lasso()), pyplot.get_fignums()
    page = Page(tl.html_report(problem, t=2, title="<i>Mine</i>"))
    assert not page.tags & {"script", "i", "link"}
    assert {*NAMES, "<i>Mine</i>", "Equivalent", f"{problem.lambda_star(2):.7g}"} <= {*page.texts}
    assert f"cvxpy {cp.__version__}" in page.text and "cross-validation" not in page.text
    assert [link.split(",")[0] for link in page.links] == ["data:image/svg+xml;base64"] * 5
    picture = ElementTree.fromstring(base64.b64decode(page.links[0].split(",")[1]))
    assert set(NAMES) <= set(picture.itertext())
    assert pyplot.get_fignums() == before


def test_with_no_level_cross_validation_chooses_one():
    problem = tl.Problem(*regression(30, 3), tl.Ridge())
    page = Page(tl.html_report(problem))
    assert "10-fold cross-validation" in page.text
    assert f"λ = {tl.cross_validate(problem).best.lam:.7g}" in page.text
    assert len(page.links) == 6


def test_what_cannot_be_done_is_said(monkeypatch):
    def refuse(*args, **options):
        raise tl.SolverError("no answer")

    monkeypatch.setattr("tlambda.report.page.verify", refuse)
    monkeypatch.setattr("tlambda.report.page.trace", refuse)
    page = Page(tl.html_report(tl.Problem(*regression(20, 600), tl.Lasso()), lam=50))
    assert "Not verified : no answer" in page.text and "Not drawn: no answer" in page.text
    assert "of 600; the rest are 0" in page.text


def test_both_levels_are_refused():
    with pytest.raises(tl.InputError, match="both"):
        tl.html_report(named(tl.Lasso()), t=1, lam=1)

import numpy as np
import pytest
from scipy import sparse

import tlambda as tl
from tlambda.duality.root import RootFinder

PENALTIES = {
    "slope": lambda p: tl.Slope(np.linspace(2, 1, p)),
    "slope with ties": lambda p: tl.Slope(np.repeat([2, 1], p // 2)),
    "slope and ridge": lambda p: tl.Slope(np.linspace(2, 1, p)) + tl.Ridge(),
    "berhu": lambda p: tl.Berhu(0.3),
    "sparse fusion": lambda p: tl.Lasso() + tl.FusedLasso(),
}


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize(("n", "p", "density"), [(80, 12, 1), (50, 160, 1), (120, 40, 0.2)])
def test_faces_meet_the_budgets_of_a_penalized_path(name, n, p, density, monkeypatch):
    random = np.random.default_rng(n)
    X = (random.normal(size=(n, p)) + random.normal(size=(n, 1))) * (
        random.random((n, p)) < density
    )
    y = X[:, :6] @ random.normal(size=6) + random.normal(size=n)
    problem = tl.Problem(X if density == 1 else sparse.csc_array(X), y, PENALTIES[name](p))
    expected = problem.path(lams=problem.lam_max * np.geomspace(0.9, 0.02, 40))
    searches, root = [], RootFinder.root
    monkeypatch.setattr(RootFinder, "root", lambda *args: searches.append(0) or root(*args))
    path = problem.path(ts=expected.ts)
    np.testing.assert_allclose(path.lams, expected.lams, rtol=1e-7)
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-7)
    np.testing.assert_array_equal(path.coefs == 0, expected.coefs == 0)
    assert len(searches) <= 5


@pytest.mark.parametrize("name", ["slope", "berhu"])
def test_a_path_of_budgets_may_repeat_and_run_past_t_max(name):
    random = np.random.default_rng(0)
    problem = tl.Problem(random.normal(size=(40, 6)), random.normal(size=40), PENALTIES[name](6))
    fractions = np.array([0.1, 0.2, 0.3, 0.3, 0.6, 0.99, 1.01, 2])
    ts = fractions * tl.Problem.from_design(problem.design, problem.penalty).t_max
    for t, fit in zip(ts, problem.path(ts=ts), strict=True):
        alone = problem.constrained(t, solver="cvxpy")
        np.testing.assert_allclose(fit.coef, alone.coef, atol=1e-9)
        assert fit.lam == pytest.approx(alone.lam, rel=1e-7)

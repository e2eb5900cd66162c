import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl
from tlambda.penalties.slope import _odd_even_merge_sort


@pytest.mark.parametrize("p", [2, 3, 7, 16, 17, 401])
def test_the_network_sorts(p):
    given = np.random.default_rng(p).normal(size=(p, 200))
    x = given.copy()
    for i, j in _odd_even_merge_sort(p):
        x[i], x[j] = np.minimum(x[i], x[j]), np.maximum(x[i], x[j])
    assert np.array_equal(x, np.sort(given, axis=0))


def test_the_cvxpy_model_is_far_smaller_than_p_squared():
    problem = tl.Problem(*regression(5, 1000), tl.Slope(np.linspace(2, 1, 1000)))
    assert problem.to_cvxpy(lam=1)[0].get_problem_data(cp.CLARABEL)[0]["A"].shape[1] < 60_000


def test_cvxpy_and_the_native_engine_agree_on_many_distinct_weights():
    problem = tl.Problem(*regression(20, 140), tl.Slope(np.linspace(2, 0, 140)))
    right = problem.penalized(problem.lam_max / 5)
    fit = problem.constrained(right.t, "clarabel", polish=False)
    assert error(fit.coef, right.coef) < 1e-5 and fit.lam == pytest.approx(right.lam, rel=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_side_constraint_that_the_fit_meets_changes_nothing(loss, monkeypatch):
    """The network's variables are all linked, so a dense factor of them would take minutes."""
    monkeypatch.setattr("tlambda.conic.normal.NormalEquations", None)
    X, y = regression(200, 140)
    y, slope = y if loss == "squared" else y > np.median(y), tl.Slope(np.linspace(2, 1, 140))
    free = tl.Problem(X, y, slope, loss=loss)
    right = free.penalized(free.lam_max / 5)
    held = tl.Problem(X, y, slope, loss=loss, subject_to=lambda b: [b.sum() == right.coef.sum()])
    assert error(held.penalized(right.lam).coef, right.coef) < 1e-7

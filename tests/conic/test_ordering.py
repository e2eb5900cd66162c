import cvxpy as cp
import numpy as np
import pytest
from reference import regression

import tlambda as tl
from tlambda.conic.evaluate import Evaluator
from tlambda.results.solution import Solution
from tlambda.solvers.cone import ordered

W = np.linspace(2, 1, 120)


@pytest.mark.parametrize(
    "penalty",
    [tl.Slope(W), 3 * tl.Slope(W), tl.penalty(lambda b: cp.dotsort(cp.abs(b), W[49::-1]))],
)
def test_the_bounds_meet_at_the_solution_and_enclose_g_elsewhere(penalty):
    problem = tl.Problem(*regression(30, 120), penalty)
    fit, other = problem.penalized(problem.lam_max / 10), np.random.default_rng(0).normal(size=120)
    low, high = (
        Evaluator(ordered(problem._model, Solution(fit.coef, fit.lam), bound)).written_value
        for bound in ("lower", "upper")
    )
    assert [low(fit.coef), high(fit.coef)] == pytest.approx([fit.t] * 2, rel=1e-9)
    assert low(other) < penalty.expression(cp.Constant(other)).value < high(other)


def test_duplicated_columns_need_no_larger_model():
    X, y = regression(30, 120)
    X[:, 1] = X[:, 0]
    problem = tl.Problem(X, y, tl.Slope(W))
    result = tl.verify(problem, lam=problem.lam_max / 10)
    assert result.ok and result.witnesses[0].fit.stats.variables < 400

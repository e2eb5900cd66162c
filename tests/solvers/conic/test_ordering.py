import cvxpy as cp
import numpy as np
import pytest
from reference import regression

import tlambda as tl
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.solvers.conic.ordering import ordered_as

W = np.linspace(2, 1, 120)


@pytest.mark.parametrize(
    "penalty",
    [tl.Slope(W), 3 * tl.Slope(W), tl.penalty(lambda b: cp.dotsort(cp.abs(b), W[49::-1]))],
)
def test_the_relaxation_is_exact_at_the_solution_and_lower_elsewhere(penalty):
    problem = tl.Problem(*regression(30, 120), penalty)
    fit, other = problem.penalized(problem.lam_max / 10), np.random.default_rng(0).normal(size=120)
    relaxed = Evaluator(ordered_as(problem._model, fit.coef))
    assert relaxed.written_value(fit.coef) == pytest.approx(fit.t, rel=1e-9)
    assert relaxed.written_value(other) < penalty.expression(cp.Constant(other)).value

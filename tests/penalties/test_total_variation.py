import cvxpy as cp
import numpy as np
import pytest

from tlambda.penalties.total_variation import total_variation_prox


@pytest.mark.parametrize("step", [0.01, 0.4, 3.0])
def test_matches_cvxpy(step):
    v = np.random.default_rng(0).normal(size=40).cumsum()
    x = cp.Variable(40)
    cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + step * cp.tv(x))).solve(
        "CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12
    )
    assert total_variation_prox(v, step) == pytest.approx(x.value, abs=1e-7)


@pytest.mark.parametrize("step", [0.0, 1e-300, 1e-9, 0.5, 1.0, 30.0, 1e300])
@pytest.mark.parametrize("size", [1, 2, 3, 5000])
def test_optimality_conditions_hold_with_exact_runs(size, step):
    v = np.random.default_rng(size).integers(0, 4, size).astype(float)  # many ties
    x = total_variation_prox(v, step)
    dual, jumps = np.cumsum(x - v), np.diff(x)
    assert abs(dual[-1]) < 1e-10
    assert (np.abs(dual[:-1]) <= step + 1e-10).all()
    assert dual[:-1][jumps != 0] == pytest.approx(step * np.sign(jumps[jumps != 0]), abs=1e-10)

"""The interval of multipliers at a kink of a separable penalty."""

import cvxpy as cp
import numpy as np
import pytest

import tlambda as tl


@pytest.mark.parametrize(
    ("seed", "is_boxed", "m"),
    [(0, True, np.inf), (7, True, np.inf), (4, False, np.inf), (0, True, 2.0)],
)
def test_a_path_of_budgets_reports_the_lowest_multiplier_at_a_kink(seed, is_boxed, m):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 4))
    y = 2 * X @ rng.normal(size=4) + rng.normal(size=30)
    loss = "squared" if m == np.inf else tl.losses.Huber(m)
    if is_boxed:
        problem = tl.Problem(
            X, y, tl.Lasso(), subject_to=lambda b: [b <= 0.5, b >= -0.5], loss=loss
        )
    else:
        problem = tl.Problem(X, y, tl.penalty(lambda b: cp.sum(cp.pos(cp.abs(b) - 1) + cp.abs(b))))
    ts = np.arange(1, 8 if is_boxed else 17) / 4
    for t, fit in zip(ts, problem.path(ts=ts), strict=True):
        # λ*(t) is continuous from the right, where it has its lowest value.
        assert fit.lam == pytest.approx(problem.constrained(t + 1e-8).lam, rel=1e-5)
        assert fit.t == pytest.approx(t, rel=1e-10)

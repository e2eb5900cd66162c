import pickle

import cvxpy as cp
import numpy as np
import pytest
from reference import HARD_CASES, diabetes, problem_of, regression

import tlambda as tl
from tlambda.solvers.conic.engine import Conic

PLAIN = tl.Problem(np.eye(3), [3, -2, 0.5], tl.Lasso(), intercept=False)


@pytest.mark.parametrize("case", HARD_CASES)
def test_true_pairs(case):
    result = tl.verify(problem_of(case), t=case["t"], lam=case["lam"])
    assert result.ok, result
    assert result.unique == case.get("unique", True)


def test_lam_three_ways():
    result = tl.verify(tl.Problem(*diabetes(), tl.Lasso(), scale="standard"), t=49.4)
    lams = result.lam_dual, result.lam_root, result.lam_slope
    assert lams == pytest.approx([10055.7438728064] * 3, rel=1e-6)  # from R's lasso2
    assert set(result.to_frame().encoding.dropna()) == set(tl.Lasso().encodings)
    assert [w.fit.support is None for w in result.witnesses] == [True] * 5 + [False]
    assert pickle.loads(pickle.dumps(result)).ok


@pytest.mark.parametrize(("t", "lam"), [(3, 2.1), (3, 2.0001), (0, 5.9), (6, 0.01), (1e-3, 100)])
def test_false_pairs(t, lam):
    result = tl.verify(PLAIN, t=t, lam=lam)
    assert (result.verdict, result.ok) == ("different", False)


def test_either_level_alone():
    assert tl.verify(PLAIN, lam=2).t == pytest.approx(3)
    assert all(tl.verify(PLAIN, **level).ok for level in ({"lam": 0}, {"lam": 50}, {"t": 99}))
    assert tl.verify(tl.Problem(*regression(9, 3), tl.Ridge()), t=0).ok


def test_a_pair_rounded_for_print():
    assert not tl.verify(PLAIN, t=3.0, lam=2.01).ok
    assert tl.verify(PLAIN, t=3.0, lam=2.01, rtol=5e-3).ok
    assert not tl.verify(PLAIN, t=3.0, lam=2.1, rtol=5e-3).ok


def test_any_multiplier_of_a_kink_is_accepted():
    problem = tl.Problem(np.eye(2), [5, 1], tl.Lasso(), False, subject_to=lambda b: [b[0] <= 2])
    assert [tl.verify(problem, 2, lam).ok for lam in (1.9, 2, 4, 6, 6.1)] == [0, 1, 1, 1, 0]


def test_a_wrong_encoding_is_different():
    loose = {"loose": lambda b, t: ([cp.norm1(b) <= 1.1 * t], sum)}
    result = tl.verify(tl.Problem(*regression(20, 4), tl.penalty(cp.norm1, encodings=loose)), t=2)
    assert result.verdict == "different" and "loose" in result.reason


def test_an_inaccurate_solver_is_inconclusive(monkeypatch):
    honest = Conic.constrained

    def careless(self, t):
        solution = honest(self, t)
        return solution._replace(coef=0.9 * solution.coef)

    monkeypatch.setattr(Conic, "constrained", careless)
    result = tl.verify(PLAIN, t=3)
    assert result.verdict == "inconclusive" and "inaccurate" in result.reason


def test_a_g_that_is_zero_by_cancellation_is_no_difference():
    X = regression(30, 4)[0]
    problem = tl.Problem(X, X @ [4, 3, 2, 1], tl.FusedLasso(), subject_to=lambda b: cp.diff(b) >= 0)
    assert problem.t_max < 1e-9 and tl.verify(problem, t=problem.t_max / 2).ok

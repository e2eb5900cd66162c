"""What tlambda assumes of each cvxpy solver."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from reference import error, regression
from sklearn.linear_model import Lasso

import tlambda as tl
from tlambda.conic.backend import installed

ENDLESS_SOLVE = """
import signal, sys
import cvxpy as cp, numpy as np
from tlambda.conic import backend

solver, limit = sys.argv[1:]
backend._OPTIONS[solver] = lambda eps: {"eps_abs": 1e-300, "eps_rel": 1e-300, limit: 10**9}
X, b = np.random.default_rng(0).normal(size=(30, 60)), cp.Variable(60)
problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ b - 1) + cp.norm1(b)))
backend._compile(problem, solver)
signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
print(flush=True)
backend.solve(problem, solver)
"""


def interrupted(program, *arguments, patience):
    """The exit status after Ctrl-C, sent a second after the program prints its first line."""
    command = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            return child.wait(patience)
        finally:
            child.kill()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("solver", "limit"), [("osqp", "max_iter"), ("scs", "max_iters")])
def test_ctrl_c_reaches_the_program_rather_than_starting_another_solve(solver, limit):
    assert interrupted(ENDLESS_SOLVE, solver, limit, patience=30) == 130


LONG_SOLVE = """
import sys
import cvxpy as cp, numpy as np
from tlambda.conic import backend

X, b = np.random.default_rng(0).normal(size=(600, 1500)), cp.Variable(1500)
problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ b - 1) + cp.norm1(b)))
backend.SMALL_MODEL, backend.LARGE_MODEL = np.inf, float(sys.argv[1])
backend._compile(problem, "clarabel")
try:
    print(flush=True)
    backend.solve(problem, "clarabel")
except KeyboardInterrupt:
    raise SystemExit(130)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("large", ["inf", "0"])
def test_ctrl_c_does_not_wait_for_clarabel(large):
    assert interrupted(LONG_SOLVE, large, patience=4) == 130


def test_a_process_gives_the_same_answer_as_a_thread(monkeypatch):
    problem = tl.Problem(*regression(20, 8), tl.Lasso())
    here = problem.constrained(3, "clarabel", polish=False)
    monkeypatch.setattr("tlambda.conic.backend.LARGE_MODEL", 0)
    there = problem.constrained(3, "clarabel", polish=False)
    assert np.array_equal(here.coef, there.coef) and here.lam == there.lam


@pytest.mark.parametrize("solver", [name for name in ("scs", "highs") if name in installed()])
@pytest.mark.parametrize("shape", [(50, 8), (20, 40)])
def test_other_solvers_pass_the_certificate_unpolished(solver, shape):
    X, y = regression(*shape)
    expected = Lasso(alpha=0.1, tol=1e-14, max_iter=10**6).fit(X, y).coef_
    fit = tl.Problem(X, y, tl.Lasso()).constrained(
        np.abs(expected).sum(), solver=solver, polish=False
    )
    assert fit.certificate.passed
    assert error(fit.coef, expected) < 1e-7
    assert fit.lam == pytest.approx(2 * len(y) * 0.1, rel=1e-7)

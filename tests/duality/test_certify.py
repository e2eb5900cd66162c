import cvxpy as cp
import numpy as np
import pytest
from exact import exact_lasso
from reference import error, opaque, regression

import tlambda as tl
from tlambda.duality.certify import Certifier
from tlambda.duality.solver import Request
from tlambda.results.solution import Solution
from tlambda.solvers import plan
from tlambda.solvers.closed_form import ClosedForm
from tlambda.solvers.cone import ConeSolver
from tlambda.solvers.cvxpy_route import CvxpyRoute


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


def judged(problem, form, level, coef, lam):
    certifier = Certifier(problem._ends, ClosedForm(problem._ends, Request()))
    return certifier.certify(form, np.array([level]), [Solution(coef, lam)])[0].certificate


@pytest.mark.parametrize("shape", [(60, 8), (8, 14), (200, 40)])
@pytest.mark.parametrize(
    "penalty",
    [
        tl.Lasso(),
        tl.Ridge(),
        tl.ElasticNet(),
        tl.FusedLasso(),
        opaque(cp.norm1),
        opaque(cp.norm1, prox=soft),
    ],
    ids=repr,
)
def test_the_gap_of_a_wrong_answer_is_at_least_its_true_excess(penalty, shape):
    problem = tl.Problem(*regression(*shape), penalty)
    fit, design = problem.penalized(5), problem.design
    wrong = fit.coef + 0.02 * np.random.default_rng(0).normal(size=shape[1])
    g = problem._model.penalty.expression(cp.Constant(wrong)).value
    excess = design.rss(wrong) + 5 * g - fit.rss - 5 * fit.t
    certificate = judged(problem, "penalized", 5, wrong, 5)
    assert not certificate.passed
    assert certificate.gap >= excess / (design.tss - problem.penalized(0).rss)
    assert certificate.rigorous


def test_a_large_residual_hides_nothing():
    problem = tl.Problem(np.eye(3)[:, :2], [3, -2, 1e7], tl.Lasso(), intercept=False)
    assert judged(problem, "penalized", 2, np.array([2.0, -1.0]), 2).passed
    assert not judged(problem, "penalized", 2, np.array([2.001, -1.0]), 2).passed


def test_a_budget_must_be_met_and_spent_at_the_right_lam():
    problem = tl.Problem(np.eye(2), [3, -2], tl.Lasso(), intercept=False)
    coef = np.array([2.0, -1.0])
    assert judged(problem, "constrained", 3, coef, 2).passed
    assert judged(problem, "constrained", 2.9, coef, 2).infeasibility == pytest.approx(0.1 / 2.9)
    assert not judged(problem, "constrained", 3.1, coef, 2).passed
    assert not judged(problem, "constrained", 3, coef, 2.1).passed


def test_a_fit_that_misses_its_tolerance_is_never_returned_as_good(monkeypatch):
    def careless(honest):
        def penalized(self, lam):
            solution = honest(self, lam)
            return solution._replace(coef=1.05 * solution.coef)

        return penalized

    for engine in (ConeSolver, CvxpyRoute):
        monkeypatch.setattr(engine, "penalized", careless(engine.penalized))
    problem = tl.Problem(*regression(30, 5), tl.penalty(lambda b: cp.pnorm(cp.diff(b), 1.5)))
    with pytest.raises(tl.SolverError, match=r"Tried newton: gap"):
        problem.penalized(5)
    assert not problem.penalized(5, "clarabel", polish=False).certificate.passed


def test_auto_turns_to_the_cone_program_when_the_native_engine_fails(monkeypatch):
    problem = tl.Problem(*regression(30, 5), tl.Berhu())
    right = problem.penalized(5)
    kind = type(plan.native_engine(problem._model, 1e-8, 1))
    monkeypatch.setattr(kind, "penalized_path", lambda self, lams: [Solution(np.ones(5), 5)])
    monkeypatch.setattr(kind, "penalized", lambda self, lam: Solution(np.ones(5), lam))
    fit = problem.penalized(5)
    assert fit.solver == "newton" != right.solver == fit.attempts[0].method
    assert "NOT within" in fit.attempts[0].outcome and fit.attempts[-1] == ("newton", "passed")
    assert fit.coef == pytest.approx(right.coef, abs=1e-7)


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_vast_rounding_floor_passes_no_wrong_answer(scale, seed):
    """At condition 1e11 the rigorous gap proves nothing, and iterative engines stop far short."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 3, (30, 1)) ** np.arange(1, 13)
    y = X[:, :2].sum(axis=1) + random.normal(size=30)
    problem = tl.Problem(X, y, tl.ElasticNet(0.5), intercept=False, scale=scale)
    fit = problem.penalized(lam := 1 / problem.t_max)
    # The elastic net is the lasso on more rows.
    A = np.vstack([X / problem.design.transform.x_scale, np.sqrt(lam / 4) * np.eye(12)])
    z = np.append(y, np.zeros(12))
    right = exact_lasso(A, z, np.sign(fit.scaled_coef), lam / 2)
    assert error(fit.scaled_coef, right) < 1e-3


def test_vast_coefficients_do_not_excuse_a_gap_by_their_own_rounding():
    X, y = regression(30, 3)
    problem = tl.Problem(np.hstack([X, X[:, :1]]), y, tl.Lasso())
    coef = problem.penalized(0).coef + np.array([1e14, 0.1, 0, -1e14])
    assert not judged(problem, "penalized", 0.0, coef, 0.0).passed


def test_a_perfect_fit_to_a_constant_passes_where_b_cannot_be_0():
    X = regression(8, 20)[0]
    fit = tl.Problem(X, np.ones(8), tl.Lasso(), subject_to=lambda b: [cp.sum(b) == 1]).penalized(0)
    assert (fit.coef.sum(), fit.rss) == pytest.approx((1, 0), abs=1e-9)

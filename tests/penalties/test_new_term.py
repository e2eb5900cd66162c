"""A new catalogue penalty needs only a term with a value and a prox."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Term

P = 6
X, Y = regression(30, P)
W = np.array([1, 0, 2, np.inf, 1, 3])


class SquaredSum(Term):
    """w·‖x‖₁², which is no norm."""

    is_absolute = True

    def f(self, x):
        return self.weights[0] * np.abs(x).sum(axis=-1) ** 2

    def prox(self, v, step):
        sums, counts = np.cumsum(np.sort(abs(v))[::-1]), np.arange(1, v.size + 1)
        threshold = np.max(sums / (counts + 0.5 / (step * self.weights[0]))) if step else 0.0
        return np.sign(v) * np.maximum(abs(v) - threshold, 0)


class Tilted(Term):
    """w·‖Qx‖₁ for a reflection Q: a norm that does not ignore signs."""

    def _reflected(self, x):
        return x - 2 * x.mean(axis=-1, keepdims=True)

    def f(self, x):
        return self.weights[0] * np.abs(self._reflected(x)).sum(axis=-1)

    def prox(self, v, step):
        u, most = self._reflected(v), step * self.weights[0]
        return self._reflected(u - np.clip(u, -most, most))

    def dual_norm(self, v):
        return np.abs(self._reflected(v)).max(axis=-1) / self.weights[0]


class Exclusive(Catalogued):
    def expression(self, b):
        return cp.norm1(b) ** 2

    def _structure(self, p):
        return Structure(p, [SquaredSum(np.ones(p))])


class Reflected(Catalogued):
    def expression(self, b):
        return cp.norm1(b - 2 * cp.mean(b))

    def _structure(self, p):
        return Structure(p, [Tilted(np.ones(p))])


CASES = [
    (Exclusive(), "proximal"),
    (Exclusive() + 2 * Exclusive() + tl.Lasso(W) + tl.Ridge(), "proximal"),
    (Reflected(), "proximal"),
    (3 * Reflected() + tl.Ridge(), "proximal"),
    (Reflected() + tl.Lasso(), "newton"),
]


@pytest.mark.parametrize(("penalty", "solver"), CASES, ids=repr)
def test_it_adds_scales_and_is_solved_by_its_prox_where_that_holds(penalty, solver):
    tl.check_penalty(penalty, p=P)
    problem = tl.Problem(X, Y, penalty)
    plain, b = problem.to_cvxpy(lam=5)
    plain.solve("CLARABEL")
    fit = problem.penalized(5)
    assert fit.solver == solver and error(fit.coef, b.value) < 1e-4


@pytest.mark.parametrize("penalty", [Exclusive(), Reflected()], ids=repr)
def test_on_several_responses_it_is_summed_over_them(penalty):
    both = tl.Problem(X, np.column_stack([Y, Y[::-1]]), penalty).penalized(5)
    each = [tl.Problem(X, y, penalty).penalized(5) for y in (Y, Y[::-1])]
    assert error(both.coef.T, [fit.coef for fit in each]) < 1e-6
    assert both.t == pytest.approx(each[0].t + each[1].t, rel=1e-6)

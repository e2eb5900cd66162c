"""A cvxpy Parameter that changes never gives the fit of its old value."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl

X, Y = regression(30, 4)
USES = {
    "penalty": lambda a: {"penalty": tl.penalty(lambda b: a * cp.norm1(b))},
    "inside an atom": lambda a: {"penalty": tl.penalty(lambda b: cp.sum(cp.huber(b, a)))},
    "own constraint": lambda a: {"penalty": tl.penalty(lambda b: (cp.norm1(b), [b <= a]))},
    "subject_to": lambda a: {"penalty": tl.Lasso(), "subject_to": lambda b: [b[0] <= a]},
    "loss": lambda a: {"penalty": tl.Lasso(), "loss": tl.loss(lambda e, y: cp.huber(e - y, a))},
}
CALLS = [
    lambda problem: problem.penalized(5),
    lambda problem: problem.lam_max,
    lambda problem: problem.budgets(5),
    lambda problem: problem.multipliers(1),
    lambda problem: problem.path(points=3),
    lambda problem: tl.verify(problem, t=1),
    lambda problem: tl.cross_validate(problem, folds=2, grid=[5, 1]),
]


@pytest.mark.parametrize("use", USES)
def test_a_change_is_refused_and_a_new_problem_has_the_new_value(use):
    a = cp.Parameter(nonneg=True, value=0.5)
    problem = tl.Problem(X, Y, **USES[use](a))
    first = problem.penalized(5).coef
    a.value = 2.0
    for call in CALLS:
        with pytest.raises(tl.InputError, match="Parameter has changed"):
            call(problem)
    right = tl.Problem(X, Y, **USES[use](2.0)).penalized(5).coef
    again = tl.Problem.from_design(problem.design, problem.penalty, problem.subject_to)
    assert error(again.penalized(5).coef, right) < 1e-6 < error(first, right)
    a.value = 0.5
    assert np.array_equal(problem.penalized(5).coef, first)


def test_one_entry_in_a_list_of_penalties():
    w = cp.Parameter(4, nonneg=True, value=np.ones(4))
    problem = tl.Problem(X, Y, [tl.Ridge(), tl.penalty(lambda b: w @ cp.abs(b))])
    w.value[2] = 3.0
    with pytest.raises(tl.InputError, match="Parameter has changed"):
        problem.penalized([1, 1])


def test_an_encoding_is_written_again_at_each_call():
    a = cp.Parameter(nonneg=True, value=1.0)
    encodings = {"mine": lambda b, t: ([a * cp.norm1(b) <= t], lambda duals: a.value * duals[0])}
    problem = tl.Problem(X, Y, tl.penalty(cp.norm1, encodings=encodings))
    problem.constrained(2, encoding="mine", polish=False)
    a.value = 2.0
    assert problem.constrained(2, encoding="mine", polish=False).t == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("use", ["penalty", "subject_to", "loss"])
def test_a_parameter_needs_a_value(use):
    with pytest.raises(tl.InputError, match="Parameter with no value"):
        tl.Problem(X, Y, **USES[use](cp.Parameter(nonneg=True)))

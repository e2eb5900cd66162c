"""A penalty is solved as it is written, whatever it inherits."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression

import tlambda as tl

X, Y = regression(30, 6)
PARENTS = [
    (tl.Lasso, ()),
    (tl.Ridge, ()),
    (tl.ElasticNet, (1.0,)),
    (tl.GroupLasso, ()),
    (tl.SparseGroupLasso, (None, 0.0)),
    (tl.Slope, (np.ones(6),)),
    (tl.Berhu, ()),
    (tl.FusedLasso, ()),
    (tl.TrendFilter, (0,)),
    (tl.GeneralizedLasso, (np.eye(6),)),
    (tl.Tikhonov, (np.eye(6),)),
    (tl.Norm, (2,)),
]


def net(b):
    return cp.norm1(b) + 5 * cp.sum_squares(b)


def shifted_huber(b):
    return cp.sum(cp.huber(b - 1))


def plain(g, lam):
    b = cp.Variable(6)
    cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ b) + lam * g(b))).solve("CLARABEL")
    return b.value


def fitted(penalty, lam):
    return tl.Problem(X, Y, penalty, intercept=False).penalized(lam).coef


@pytest.mark.parametrize(("parent", "arguments"), PARENTS)
@pytest.mark.parametrize("g", [net, shifted_huber])
def test_an_overridden_expression_inherits_nothing(parent, arguments, g):
    subclass = type("Mine", (parent,), {"expression": lambda self, b: g(b)})(*arguments)
    instance = parent(*arguments)
    instance.expression = g
    for penalty in subclass, instance:
        assert not (penalty.offers("value") or penalty.offers("prox") or penalty.encodings)
        assert error(fitted(penalty, 8), plain(g, 8)) < 1e-4
    assert error(fitted(2 * subclass + 0 * tl.Ridge(), 4), plain(g, 8)) < 1e-4
    assert tl.Problem(X, Y, instance).penalized(8).setting.penalty_name is None


def test_a_patched_class(monkeypatch):
    monkeypatch.setattr(tl.Lasso, "expression", lambda self, b: net(b))
    assert error(fitted(tl.Lasso(), 8), plain(net, 8)) < 1e-4


def test_a_users_own_parent():
    class Parent(tl.Penalty):
        def expression(self, b):
            return cp.norm1(b)

        def dual_norm(self, v):
            return np.abs(v).max()

    class Child(Parent):
        def expression(self, b):
            return shifted_huber(b)

    assert Parent().offers("dual_norm") and not Child().offers("dual_norm")
    assert error(fitted(Child(), 8), plain(shifted_huber, 8)) < 1e-4


def test_a_subclass_with_the_same_expression_keeps_everything():
    class ByColumn(tl.GroupLasso):
        def __init__(self, size):
            super().__init__(weights=np.full(6, size))

    assert error(fitted(ByColumn(2.0), 8), fitted(tl.Lasso(), 16)) < 1e-9


@pytest.mark.parametrize("method", ["value", "prox"])
def test_an_overridden_closed_form_is_checked(method):
    wrong = type("Mine", (tl.Lasso,), {method: lambda self, v, *step: 2 * v if step else v @ v})
    with pytest.raises(tl.InputError, match=f"{method} of penalty Mine"):
        tl.Problem(X, Y, wrong())


@pytest.mark.parametrize(
    "penalty", [tl.FusedLasso(), tl.Norm(np.inf), tl.ElasticNet(0), 2 * tl.GroupLasso()], ids=repr
)
def test_messages_show_a_penalty_as_it_was_written(penalty):
    with pytest.raises(tl.InputError) as raised:
        tl.Problem(X, Y, penalty).constrained(1, encoding="absent")
    assert f"for {penalty};" in str(raised.value)

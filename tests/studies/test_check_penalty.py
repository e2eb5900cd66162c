from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from reference import opaque

import tlambda as tl


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


def test_a_right_penalty_passes_at_the_length_it_needs():
    w = np.arange(1.0, 10.0)
    penalty = tl.penalty(lambda b: w @ cp.abs(b), prox=lambda v, step: soft(v, step * w))
    assert "prox against the expression" in tl.check_penalty(penalty, lambda b: w @ np.abs(b))


@pytest.mark.parametrize(
    ("penalty", "law"),
    [
        (tl.penalty(cp.norm2), "reference"),
        (tl.penalty(cp.norm1, prox=lambda v, step: soft(v, 1.01 * step)), "prox"),
        (tl.penalty(cp.norm1, value=lambda b: np.abs(b).max()), "value"),
        (tl.penalty(cp.norm1, dual_norm=np.linalg.norm), "dual_norm"),
        (tl.penalty(lambda b: -cp.norm1(b)), "not convex"),
        (
            tl.penalty(
                cp.norm1, encodings={"half": lambda b, t: ([cp.norm1(b) / 2 <= t / 2], sum)}
            ),
            "encoding 'half'",
        ),
    ],
)
def test_a_broken_law_is_named(penalty, law):
    with pytest.raises(tl.InputError, match=law):
        tl.check_penalty(penalty, reference=lambda b: np.abs(b).sum())


def huber(m, prox):
    return tl.penalty(lambda b: cp.sum(cp.huber(b, m)), prox=prox)


def huber_prox(m):
    return lambda v, step: v - np.clip(2 * step * v / (1 + 2 * step), -2 * step * m, 2 * step * m)


def lifted(b):
    sizes = cp.Variable(b.size)
    return cp.sum(sizes), [b <= sizes, -b <= sizes]


@pytest.mark.parametrize("m", [1e-4, 10, 1e4])
def test_a_prox_must_be_right_at_every_size(m):
    assert "prox against the expression" in tl.check_penalty(huber(m, huber_prox(m)))
    for wrong in lambda v, step: v / (1 + 2 * step), lambda v, step: soft(v, 2 * m * step):
        with pytest.raises(tl.InputError, match="law 'prox"):
            tl.check_penalty(huber(m, wrong))


@pytest.mark.parametrize(
    "make",
    [partial(tl.penalty, cp.norm1), partial(opaque, cp.norm1, prox=soft), partial(opaque, lifted)],
)
@pytest.mark.parametrize("factor", [0.9, 0.999, 1.001, 1.1])
def test_a_dual_norm_that_is_slightly_off(make, factor):
    wrong = make(dual_norm=lambda v: factor * np.abs(v).max())
    with pytest.raises(tl.InputError, match="law 'dual_norm"):
        tl.check_penalty(wrong)
    with pytest.raises(tl.InputError, match=r"dual_norm .* disagrees"):
        tl.Problem(np.eye(3), [1, 2, 4], wrong)


def test_only_a_norm_has_a_dual_norm():
    bent = tl.penalty(
        lambda b: cp.sum(cp.maximum(cp.abs(b), 2 * cp.abs(b) - 1e3)),
        dual_norm=lambda v: np.abs(v).max(),
    )
    with pytest.raises(tl.InputError, match="as for a norm"):
        tl.check_penalty(bent)


@pytest.mark.parametrize(
    "penalty",
    [
        opaque(lifted, value=lambda b: np.abs(b).sum(), prox=soft, dual_norm=lambda v: max(abs(v))),
        opaque(lambda b: (cp.norm1(b), [b >= 0]), prox=lambda v, s: (v - s).clip(0)),
        opaque(lambda b: (cp.norm1(b), [cp.abs(b) <= 2]), prox=lambda v, s: soft(v, s).clip(-2, 2)),
        opaque(lambda b: 1e4 * cp.norm1(b), prox=lambda v, s: soft(v, 1e4 * s)),
        opaque(lambda b: cp.norm1(b - 1) + 7, prox=lambda v, s: 1 + soft(v - 1, s)),
        opaque(lambda b: cp.sum(cp.exp(b) + cp.exp(-b) - 2), lambda b: sum(2 * np.cosh(b) - 2)),
    ],
)
def test_right_functions_pass_at_every_size(penalty):
    assert "round trip" in tl.check_penalty(penalty)

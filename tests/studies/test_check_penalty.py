import cvxpy as cp
import numpy as np
import pytest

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

"""What the compiler reads of cvxpy beyond its documented interface."""

import cvxpy as cp
import numpy as np
import pytest

from tlambda.conic import cones
from tlambda.conic.compiler import Compiled
from tlambda.conic.exact import solve_exactly
from tlambda.forms.atoms import exact_power
from tlambda.penalties.domain import domain


def check_internals():
    other, b, M = cp.Variable(), cp.Variable(2), cp.Variable((3, 3), symmetric=True)
    root = cp.sqrt(b[0])
    assert type(exact_power(root)).__name__ == "Power", "power's classes"
    assert type(exact_power(cp.pnorm(b, 3))).__name__ == "Pnorm", "pnorm's"
    assert len(domain(root)) == 1, "Atom._domain"

    g = other + cp.sum_squares(b - [1, 5]) + cp.exp(b[0]) - root + cp.norm(b) + cp.trace(M) + 7
    constraints = [other == 2, b[1] <= 3, M >> np.diag([1.0, 2, 3]) + b[0]]
    compiled = Compiled(b, g, constraints, len(constraints))
    kinds = {type(cone) for cone, _ in compiled.program.blocks}
    assert kinds == {
        *(cones.Zero, cones.Nonnegative, cones.SecondOrder),
        *(cones.Semidefinite, cones.Exponential, cones.Power),
    }, "the sizes of the cones"

    point = solve_exactly(compiled.program, 1.0)
    least = cp.Problem(cp.Minimize(g), constraints).solve("CLARABEL")
    duals = [constraint.dual_value for constraint in constraints]
    assert point.x[:2] == pytest.approx(b.value, abs=1e-4), "the columns of b"
    assert compiled.program.g(point.x) == pytest.approx(least), "the constant and the rows' order"
    for ours, right in zip(compiled.duals(point.z), duals, strict=True):
        assert ours == pytest.approx(right, abs=1e-4), "the inversion of SCS's duals"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cvxpys_internals_are_as_the_compiler_expects():
    try:
        check_internals()
    except Exception as error:
        pytest.fail(
            f"cvxpy {cp.__version__} has changed something that conic/compiler.py reads; "
            f"adapt that file, or cap cvxpy in pyproject.toml. The symptom: {error!r}"
        )

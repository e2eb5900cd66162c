"""Equal forms of cvxpy's atoms that give smaller or better cone programs.

A *rule* takes one node of an expression, and returns what replaces it, or None to keep it. Rules
see atoms and not penalties, so they serve a user's expression as they do a built-in one.
"""

from collections.abc import Callable
from operator import is_
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import PowerApprox
from cvxpy.atoms.pnorm import PnormApprox
from cvxpy.transforms import indicator

from tlambda.errors import SolverError
from tlambda.penalties.domain import takes_any_sign
from tlambda.util.arrays import Array

SORTED_LIMIT = 150
"""The most terms of a `dotsort` on chosen columns; cvxpy's model has their square in rows."""


def rewritten(node: Any, rule: Callable[[Any], Any]) -> Any:
    """Return an expression or a constraint with the rule applied, from its leaves up."""
    if not isinstance(node, Atom | cp.Constraint | indicator):
        return node
    args = [rewritten(arg, rule) for arg in node.args]
    if not all(map(is_, args, node.args)):
        # The `copy` of an indicator fails in cvxpy 1.9.
        new = indicator(args, node.err_tol) if isinstance(node, indicator) else node.copy(args)
        node = new if new.is_dcp() else node  # a new form may hide a sign that this atom needs
    return node if (new := rule(node)) is None else new


def exact_power(node: Any) -> Any:
    """Write a power or a p-norm with one power cone, where cvxpy would nest many cones.

    Nested cones have no clear face at 0, which is where the ends of a path lie.
    """
    if type(node) is PnormApprox and node.p != 2:
        return cp.pnorm(node.args[0], float(node.p), node.axis, node.keepdims, approx=False)
    if type(node) is not PowerApprox or not node.variables() or node.p.value in (0, 1, 2):
        return None
    # Its value has the exponent as written, not the fraction that cvxpy would solve with.
    x, p = node.args[0], float(node.p.value)
    if takes_any_sign(node):
        x = -x if x.is_nonpos() else x
    elif p % 2 == 0 and not x.is_nonneg():
        p = np.nextafter(p, np.inf)  # an even exact power would lose the domain x >= 0
    return cp.power(x, p, approx=False)


def sorted_sum(node: Any) -> tuple[Any, Array] | None:
    """Return the vector x and the falling weights w >= 0, if a node is Σ wᵢx₍ᵢ₎."""
    if type(node) is not cp.dotsort or node.size > 1 or not node.variables():
        return None
    x, weights = cp.vec(node.args[0], order="C"), np.sort(node.args[1].value, axis=None)[::-1]
    return (x, np.pad(weights, (0, x.size - weights.size))) if weights[-1] >= 0 else None


def sorted_without_zeros(node: Any) -> Any:
    """Write dotsort(|v|, w) on only the entries of v that are not 0 at the variables' values.

    If those values are random, the other entries are 0 always, and get the least weights.
    """
    found = sorted_sum(node)
    if not found or type(sizes := node.args[0]) is not cp.abs or sizes.value is None:
        return None
    kept, weights = np.flatnonzero(sizes.value), found[1]
    if kept.size * np.unique(weights[: kept.size]).size > SORTED_LIMIT**2:
        raise SolverError(f"a sorted sum of {kept.size} terms is too large for a plain model")
    if not 0 < kept.size < sizes.size:
        return None
    return cp.dotsort(cp.abs(cp.vec(sizes.args[0], order="C")[kept]), weights[: kept.size])

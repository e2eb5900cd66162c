"""Where a cvxpy expression is finite."""

from typing import Any

import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.transforms import indicator


def domain(node: Any) -> list[Any]:
    """The constraints that cvxpy adds when it solves with this expression or constraint.

    Its own `domain` fails on an indicator, and confines x**2.0 to x >= 0.
    """
    if isinstance(node, Atom):
        own = [] if isinstance(node, Power) and takes_any_sign(node) else node._domain()
    else:
        own = node.args if isinstance(node, indicator) else []
    return [c for c in own if c.variables()] + [c for arg in node.args for c in domain(arg)]


def takes_any_sign(power: Any) -> bool:
    """Whether cvxpy lets the argument of a power atom be negative."""
    p = float(power.p.value)
    return p > 1 and (np.log2(p) % 1 if type(power) is PowerApprox else p % 2) == 0

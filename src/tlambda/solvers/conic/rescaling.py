"""Rewrite cvxpy expressions so that every atom sees arguments of size 1.

cvxpy gives each nonlinear atom variables and cones of its own, out of reach of any change of
the outer variable. ‖b‖² with b near 1e6 becomes a cone that compares 1e12 with 1, and solvers
call it infeasible. Written as s²·‖b/s‖² it is the same function, and a well-scaled cone.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from scipy import sparse

from tlambda.errors import InputError
from tlambda.util.arrays import Array

FAR = 1e4
"""Kinks beyond this many radii are moved in to it: an answer so far out is solved again."""


class Sized(NamedTuple):
    """An expression, with its values at the zoom's centre and at a typical point."""

    expression: Any
    centre: Any
    probe: Any

    @property
    def magnitudes(self) -> Any:
        return np.maximum(_finite_abs(self.centre), _finite_abs(self.probe))

    @property
    def size(self) -> float:
        return float(self.magnitudes.max()) or 1.0

    @property
    def variation(self) -> float:
        return float(_finite_abs(self.probe - self.centre).max())


class Balancer:
    """Replaces b in expressions and constraints, and rescales their atoms as it goes."""

    def __init__(self, b: Any, replacement: Any, centre: Array, sizes: Array) -> None:
        self._random = np.random.default_rng(0)
        self._radius = float(sizes.max())
        self._seen = {id(b): (b, Sized(replacement, centre, centre + self._typical(sizes)))}

    def size_variables(self, constraints: Sequence[Any]) -> None:
        """Give auxiliary variables the size of whatever their constraints compare them with."""
        for constraint in constraints:
            for known, unknown in permutations(constraint.args, 2):
                unsized = [v for v in unknown.variables() if id(v) not in self._seen]
                ready = all(id(v) in self._seen for v in known.variables())
                if unsized and ready and (other := self.visit(known)).magnitudes.any():
                    for variable in unsized:
                        self._seen[id(variable)] = variable, self._variable(variable, other.size)

    def constraint(self, constraint: Any) -> tuple[Any, Any]:
        """The constraint divided by its size, and that size, which also divides its dual."""
        sides = [self.visit(side) for side in constraint.args]
        size: Any = max(float(side.magnitudes.max()) for side in sides) or 1.0
        if isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
            size = row_sizes(sides)
            return constraint.copy([_times(1 / size, side.expression) for side in sides]), size
        return constraint.copy([side.expression / size for side in sides]), size

    def visit(self, node: Any) -> Sized:
        if id(node) not in self._seen:
            self._seen[id(node)] = node, self._rewrite(node)  # holding node keeps its id unique
        return self._seen[id(node)][1]

    def _typical(self, sizes: Any) -> Any:
        # Positive, to lie in the usual domains; uneven, so that differences are not 0.
        return sizes * self._random.uniform(0.3, 1.0, np.shape(sizes))

    def _variable(self, variable: Any, size: float) -> Sized:
        size = 1.0 if variable.attributes.get("bounds") is not None else size
        fresh = cp.Variable(variable.shape, **variable.attributes)
        sizes = np.full(variable.shape, size)
        return Sized(size * fresh, np.zeros(variable.shape), self._typical(sizes))

    def _rewrite(self, node: Any) -> Sized:
        if isinstance(node, cp.Variable):
            return self._variable(node, self._radius)
        if not node.variables():
            return Sized(node, node.value, node.value)
        if not isinstance(node, Atom):
            raise InputError(
                f"cvxpy's {type(node).__name__} hides its constraints; have the penalty return "
                "(expression, constraints) instead"
            )
        args = [self.visit(arg) for arg in node.args]
        centre = _numeric(node, [arg.centre for arg in args])
        probe = _numeric(node, [arg.probe for arg in args])
        plain = Sized(None, centre, probe)
        if isinstance(node, cp.maximum | cp.minimum):
            return _balance_extremum(node, args, plain)
        if node.is_atom_affine():
            return plain._replace(expression=node.copy([arg.expression for arg in args]))
        return plain._replace(expression=self._balance(node, args))

    def _balance(self, atom: Any, args: list[Sized]) -> Any:
        kind, x, s = type(atom).__name__.lower(), args[0].expression, args[0].size
        if kind.startswith("huber") and atom.M.is_constant():
            return s**2 * cp.huber(x / s, min(float(atom.M.value) / s, FAR))
        if kind == "entr":
            return s * cp.entr(x / s) - np.log(s) * x
        if kind == "log":
            return cp.log(x / s) + np.log(s)
        degrees = self._degrees(atom, args)
        sizes = [arg.size if degree else 1.0 for arg, degree in zip(args, degrees, strict=True)]
        inner = [
            a.expression / s if s != 1 else a.expression for a, s in zip(args, sizes, strict=True)
        ]
        return float(np.prod(np.power(sizes, degrees))) * atom.copy(inner)

    def _degrees(self, atom: Any, args: list[Sized]) -> list[float]:
        """For each argument the k with f(.., s·x, ..) = sᵏ·f(.., x, ..), by trial; else 0."""
        varying = [bool(arg.variables()) for arg in atom.args]
        point = [
            self._typical(np.ones(node.shape)) if varies else arg.probe
            for node, arg, varies in zip(atom.args, args, varying, strict=True)
        ]

        def degree(i: int) -> float:
            base, *others = (
                np.sum(_numeric(atom, [*point[:i], s * point[i], *point[i + 1 :]]))
                for s in (1.0, 2.0, 2.0**-10)
            )
            up, down = np.log2(np.divide(others, base)) / [1, -10]
            return round(float(down), 12) if abs(up - down) < 1e-9 else 0.0

        return [degree(i) if varies else 0.0 for i, varies in enumerate(varying)]


def row_sizes(sides: list[Sized]) -> Any:
    """The size of each row of an elementwise constraint."""
    sizes = np.maximum(sides[0].magnitudes, sides[1].magnitudes)
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _balance_extremum(atom: Any, args: list[Sized], plain: Sized) -> Sized:
    """max(x, y) = s·max(x/s, y/s), with an argument that is far from winning moved nearer."""
    sign = 1.0 if isinstance(atom, cp.maximum) else -1.0
    variation = max(arg.variation for arg in args)
    s = max(float(plain.magnitudes.max()), variation) or 1.0
    scaled = []
    for arg in args:
        shift = np.nan_to_num(np.maximum(sign * (plain.centre - arg.centre) - FAR * s, 0), posinf=0)
        moved = arg.expression + sign * shift if shift.any() else arg.expression
        scaled.append(moved / s)
    # The probe may have missed the kink, but the atoms above should still expect movement.
    probe = plain.probe if plain.variation else plain.centre + sign * variation
    return Sized(s * atom.copy(scaled), plain.centre, probe)


def _numeric(atom: Any, values: list[Any]) -> Any:
    try:
        result = atom.numeric([v if sparse.issparse(v) else np.asarray(v) for v in values])
        return np.reshape(result.toarray() if sparse.issparse(result) else result, atom.shape)
    except (ValueError, ArithmeticError):  # outside the atom's domain, so its size is unknown
        return np.full(atom.shape, np.nan)


def _finite_abs(values: Any) -> Any:
    return np.nan_to_num(np.abs(values), nan=0.0, posinf=0.0)


def _times(factors: Any, expression: Any) -> Any:
    return cp.multiply(factors, expression) if np.ndim(factors) else float(factors) * expression

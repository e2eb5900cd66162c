"""A penalty is a convex function g, written once as a cvxpy expression."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, Self

import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.util.arrays import Array, Indices

Encoding = Callable[[Any, float], Sequence[Any]]
"""(b, t) -> (constraints, to_lam), where `to_lam` maps the list of their duals to λ.

A lazy encoding adds a third item: a function of the solved b that returns a tighter
encoding's result, or None once b is within the budget.
"""


@dataclass(frozen=True, eq=False)
class Blocks:
    """g(b) = Σ l1ⱼ|bⱼ| + Σ l2ⱼ bⱼ² + Σ group_weightsₖ‖b[groups == k]‖₂."""

    l1: Array
    l2: Array
    groups: Indices
    group_weights: Array


@dataclass(frozen=True, eq=False)
class Face:
    """Where g is smooth around b: the points b + u·basis with room + edges·u > 0.

    `basis` and `edges` are SciPy CSR arrays. `gradient` is that of g in u.
    """

    basis: Any
    gradient: Array
    edges: Any
    room: Array


class Penalty(ABC):
    """A convex function g of the scaled coefficients. It holds neither t nor λ.

    Write `expression`. Every other method is optional and buys speed or rigour;
    `tlambda.check_penalty` tests that they agree with the expression.
    """

    direct_encoding: str = "direct"
    """What the plain constraint g(b) <= t is called among the encodings."""

    @abstractmethod
    def expression(self, b: Any) -> Any:
        """g(b) in cvxpy: an expression, or `(expression, constraints)` with auxiliary variables."""

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        """Hand-written forms of g(b) <= t, by name."""
        return {}

    def value(self, b: Array) -> Any:
        """g(b) in NumPy."""
        raise NotImplementedError

    def prox(self, v: Array, step: float) -> Array:
        """argmin ½‖x − v‖² + step·g(x)."""
        raise NotImplementedError

    def dual_norm(self, v: Array) -> Any:
        """max v·b subject to g(b) <= 1, for a norm g; v is orthogonal to `null_space`."""
        raise NotImplementedError

    def conjugate(self, v: Array) -> Any:
        """max v·b − g(b), where that is finite for every v orthogonal to `null_space`."""
        raise NotImplementedError

    def null_space(self, p: int) -> Array:
        """A p × k basis of where g is 0, for a g that is positive everywhere else."""
        raise NotImplementedError

    def lam_max(self, v: Array) -> float:
        """The least λ for which v is a subgradient of λ·g at 0, where g is not a norm."""
        raise NotImplementedError

    def df(self, b: Array) -> Any:
        """The degrees of freedom of an exact solution b, where b alone tells them."""
        raise NotImplementedError

    def l1_weights(self, p: int) -> Array:
        """w, where g(b) = Σ wⱼ|bⱼ|."""
        raise NotImplementedError

    def quadratic_root(self, p: int) -> Array:
        """L, where g(b) = ‖Lb‖²; a vector stands for a diagonal L."""
        raise NotImplementedError

    def blocks(self, p: int) -> Blocks:
        """g as a sum of absolute values, squares and group norms."""
        raise NotImplementedError

    def kink_weight(self) -> float:
        """c, where g(b) = c·Σ|bᵢ₋₁ − 2bᵢ + bᵢ₊₁|."""
        raise NotImplementedError

    def face(self, b: Array) -> Face:
        """The linear piece of g on which b lies, for Newton's method."""
        raise NotImplementedError

    def offers(self, method: str) -> bool:
        """Whether one of the optional methods is available."""
        return getattr(type(self), method) is not getattr(Penalty, method)

    def bind(self, features: Features) -> "Penalty":
        """This penalty for the given columns, or an error if it does not fit them."""
        return self

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, read from the attributes of the same names."""
        names = _argument_names(type(self))
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed."""
        if unknown := set(changes) - set(self.parameters):
            known = ", ".join(self.parameters) or "none"
            raise InputError(f"{self.name} has no parameter {min(unknown)!r}; it has: {known}")
        return type(self)(**self.parameters | changes)

    def __repr__(self) -> str:
        shown = (f"{k}={_brief(v)}" for k, v in self.parameters.items() if v is not None)
        return f"{self.name}({', '.join(shown)})"

    def __add__(self, other: "Penalty") -> "Penalty":
        from tlambda.penalties.algebra import Sum

        return Sum(self, other) if isinstance(other, Penalty) else NotImplemented

    def __radd__(self, other: int) -> "Penalty":
        return self if other == 0 else NotImplemented  # so that sum(penalties) works

    def __mul__(self, factor: Any) -> "Penalty":
        from tlambda.penalties.algebra import Multiple

        if not isinstance(factor, Real):
            return NotImplemented
        return Multiple(float(factor), self)

    __rmul__ = __mul__

    # What the library may assume without checking. All false for a user's own penalty.

    vectorized: bool = False
    """`value`, `dual_norm`, `conjugate` and `df` also take many vectors, as rows."""
    trusted: bool = False
    """The optional methods are known to agree with the expression."""
    absolute: bool = False
    """g depends on the coefficients only through their absolute values."""
    smooth_rays: bool = False
    """g is differentiable along rays from 0, so a binding budget has one multiplier."""


class Catalogued(Penalty):
    """A built-in penalty: the tests run `check_penalty` on each."""

    vectorized = True
    trusted = True
    absolute = True
    smooth_rays = True


def for_each(penalty: Penalty, method: str, rows: Array) -> Array:
    """One of a penalty's scalar functions, on every row."""
    function = getattr(penalty, method)
    values = function(rows) if penalty.vectorized else [function(row.copy()) for row in rows]
    return np.asarray(values, dtype=float).reshape(len(rows))


def expression_parts(penalty: Penalty, b: Any) -> tuple[Any, list[Any]]:
    """g(b) and the constraints on its auxiliary variables."""
    written = penalty.expression(b)
    if isinstance(written, tuple) and len(written) == 2:
        expression, constraints = written
        return expression, list(constraints) if isinstance(constraints, Sequence) else [constraints]
    return written, []


def encoding_names(penalty: Penalty) -> list[str]:
    """Every way to write this penalty's budget, the plain one first."""
    return list(dict.fromkeys([penalty.direct_encoding, *penalty.encodings]))


def written_encoding(penalty: Penalty, name: str | None) -> str | None:
    """The key in `penalty.encodings` that a user asked for; None for the plain g(b) <= t."""
    if name is not None and name not in encoding_names(penalty):
        known = ", ".join(encoding_names(penalty))
        raise InputError(f"encoding={name!r} is unknown for {penalty}; use one of: {known}")
    return name if name in penalty.encodings else None


@cache
def _argument_names(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def _brief(value: Any) -> str:
    shape = getattr(value, "shape", (len(value),) if isinstance(value, list | tuple) else ())
    if len(shape) > 1 or (shape and shape[0] > 6):
        return f"<{' × '.join(map(str, shape))} values>"
    return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)

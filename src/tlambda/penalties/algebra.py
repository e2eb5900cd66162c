"""Sums and positive multiples of penalties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from tlambda.data.features import Features
from tlambda.penalties.arguments import positive
from tlambda.penalties.base import Blocks, Encoding, Face, Penalty, expression_parts
from tlambda.util.arrays import Array

_TRAITS = ("vectorized", "trusted", "absolute", "smooth_rays")


class Multiple(Penalty):
    """g(b) = factor·penalty(b). It offers whatever `penalty` does."""

    def __init__(self, factor: float, penalty: Penalty) -> None:
        self.factor, self.penalty = positive(factor, "a penalty's factor"), penalty
        for trait in (*_TRAITS, "direct_encoding"):
            setattr(self, trait, getattr(penalty, trait))

    def __repr__(self) -> str:
        inner = f"({self.penalty})" if isinstance(self.penalty, Sum) else self.penalty
        return f"{self.factor:g} * {inner}"

    def bind(self, features: Features) -> Penalty:
        return Multiple(self.factor, self.penalty.bind(features))

    def offers(self, method: str) -> bool:
        return super().offers(method) and self.penalty.offers(method)

    def expression(self, b: Any) -> Any:
        expression, constraints = expression_parts(self.penalty, b)
        return (self.factor * expression, constraints) if constraints else self.factor * expression

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        return {name: partial(self._encode, how) for name, how in self.penalty.encodings.items()}

    def _encode(self, encoding: Encoding, b: Any, t: float) -> Sequence[Any]:
        def rescaled(encoded: Any) -> Any:
            if encoded is None:
                return None
            constraints, to_lam, *lazy = encoded
            tighten = [lambda coef: rescaled(lazy[0](coef))] if lazy else []
            return constraints, lambda duals: to_lam(duals) / self.factor, *tighten

        return tuple(rescaled(encoding(b, t / self.factor)))

    def value(self, b: Array) -> Any:
        return self.factor * self.penalty.value(b)

    def prox(self, v: Array, step: float) -> Array:
        return self.penalty.prox(v, step * self.factor)

    def dual_norm(self, v: Array) -> Any:
        return self.penalty.dual_norm(v) / self.factor

    def conjugate(self, v: Array) -> Any:
        return self.factor * self.penalty.conjugate(v / self.factor)

    def null_space(self, p: int) -> Array:
        return self.penalty.null_space(p)

    def lam_max(self, v: Array) -> float:
        return self.penalty.lam_max(v) / self.factor

    def df(self, b: Array) -> Any:
        return self.penalty.df(b)

    def l1_weights(self, p: int) -> Array:
        return self.factor * self.penalty.l1_weights(p)

    def quadratic_root(self, p: int) -> Array:
        return float(np.sqrt(self.factor)) * self.penalty.quadratic_root(p)

    def kink_weight(self) -> float:
        return self.factor * self.penalty.kink_weight()

    def face(self, b: Array) -> Face:
        c, inner = self.factor, self.penalty.face(b)
        return replace(inner, gradient=c * inner.gradient)

    def blocks(self, p: int) -> Blocks:
        c, inner = self.factor, self.penalty.blocks(p)
        return Blocks(c * inner.l1, c * inner.l2, inner.groups, c * inner.group_weights)


class Sum(Penalty):
    """g(b) = left(b) + right(b)."""

    def __init__(self, left: Penalty, right: Penalty) -> None:
        self.left, self.right = left, right
        for trait in _TRAITS:
            setattr(self, trait, getattr(left, trait) and getattr(right, trait))

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"

    def bind(self, features: Features) -> Penalty:
        return Sum(self.left.bind(features), self.right.bind(features))

    def offers(self, method: str) -> bool:
        return super().offers(method) and self.left.offers(method) and self.right.offers(method)

    def expression(self, b: Any) -> Any:
        left, left_constraints = expression_parts(self.left, b)
        right, right_constraints = expression_parts(self.right, b)
        constraints = left_constraints + right_constraints
        return (left + right, constraints) if constraints else left + right

    def value(self, b: Array) -> Any:
        return self.left.value(b) + self.right.value(b)

    def null_space(self, p: int) -> Array:
        left, right = self.left.null_space(p), self.right.null_space(p)
        if not (left.size and right.size):
            return np.zeros((p, 0))
        shared: Array = linalg.null_space(np.hstack([left, -right]), rcond=1e-10)
        return left @ shared[: left.shape[1]]

"""g(b) = Σ wⱼ|bⱼ|, and four ways to write its budget."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import (
    coordinate_basis,
    optional_weights,
    reciprocal,
    require_length,
)
from tlambda.penalties.base import Catalogued, Encoding
from tlambda.util.arrays import Array, soft_threshold

SIGNS_LIMIT = 18
LAZY_SIGNS_LIMIT = 200


class Lasso(Catalogued):
    """g(b) = Σ wⱼ|bⱼ|. Weights default to 1; a zero weight leaves a feature unpenalized."""

    direct_encoding = "norm"

    def __init__(self, weights: Any = None) -> None:
        self.weights = optional_weights(weights)

    def bind(self, features: Features) -> "Lasso":
        require_length(self.weights, features.count, "weights")
        return self

    def l1_weights(self, p: int) -> Array:
        return np.ones(p) if self.weights is None else self.weights

    def expression(self, b: Any) -> Any:
        return cp.norm1(b if self.weights is None else cp.multiply(self.weights, b))

    def value(self, b: Array) -> Any:
        return np.abs(b) @ self.l1_weights(b.shape[-1])

    def prox(self, v: Array, step: float) -> Array:
        return soft_threshold(v, step * self.l1_weights(v.size))

    def dual_norm(self, v: Array) -> Any:
        weighted = v if self.weights is None else v * reciprocal(self.weights)
        return np.maximum(weighted.max(axis=-1), -weighted.min(axis=-1))

    def null_space(self, p: int) -> Array:
        return coordinate_basis(self.l1_weights(p) == 0)

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        return {
            "norm": self._norm,
            "split": self._split,
            "signs": self._signs,
            "lazy_signs": self._lazy_signs,
        }

    def _norm(self, b: Any, t: float) -> tuple[Any, ...]:
        return [self.expression(b) <= t], lambda duals: duals[0]

    def _split(self, b: Any, t: float) -> tuple[Any, ...]:
        """b = b⁺ − b⁻, with both parts non-negative."""
        plus, minus = cp.Variable(b.size, nonneg=True), cp.Variable(b.size, nonneg=True)
        budget = self.l1_weights(b.size) @ (plus + minus) <= t
        return [budget, b == plus - minus], lambda duals: duals[0]

    def _signs(self, b: Any, t: float) -> tuple[Any, ...]:
        """s·b <= t for all 2^p sign vectors s."""
        p = b.size
        if p > SIGNS_LIMIT:
            raise InputError(
                f"encoding='signs' needs 2^{p} rows for p={p}, past its limit of p={SIGNS_LIMIT}; "
                "use encoding='lazy_signs', which adds only the violated rows"
            )
        bits = (np.arange(2**p)[:, None] >> np.arange(p)) & 1
        return self._sign_rows(1.0 - 2.0 * bits, b, t)

    def _lazy_signs(self, b: Any, t: float) -> tuple[Any, ...]:
        """Only the rows that some solution has violated; the most violated one is sign(b)."""
        if b.size > LAZY_SIGNS_LIMIT:
            raise InputError(
                f"encoding='lazy_signs' needs too many rounds for p={b.size}, past its limit of "
                f"p={LAZY_SIGNS_LIMIT}; use encoding='norm' or 'split'"
            )

        def with_rows(signs: Array) -> tuple[Any, ...]:
            def tighten(coef: Array) -> tuple[Any, ...] | None:
                row = np.where(coef < 0, -1.0, 1.0)
                if self.value(coef) <= t * (1 + 1e-9) or (signs == row).all(axis=1).any():
                    return None
                return with_rows(np.vstack([signs, row]))

            return *self._sign_rows(signs, b, t), tighten

        return with_rows(np.ones((1, b.size)))

    def _sign_rows(self, signs: Array, b: Any, t: float) -> tuple[Any, ...]:
        """The rows' multipliers are not unique, but their sum is λ."""
        return [(signs * self.l1_weights(b.size)) @ b <= t], lambda duals: np.sum(duals[0])

"""g(b) = Σ wⱼ|bⱼ|, and four ways to write its budget."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.penalties.arguments import (
    finite,
    held_at_zero,
)
from tlambda.penalties.base import Encoding, as_written
from tlambda.penalties.terms import Absolute
from tlambda.penalties.weighted import Weighted
from tlambda.util.arrays import Array

SIGNS_LIMIT = 18
LAZY_SIGNS_LIMIT = 200


class Lasso(Weighted):
    """g(b) = Σ wⱼ|bⱼ|. Weights default to 1; 0 leaves a feature unpenalized, inf excludes it.

    On a matrix it sums over every entry, with a weight for each feature or for each entry.
    """

    direct_encoding = "norm"
    _term = Absolute

    def _finite_weights(self, p: int) -> Array:
        return np.ones(p) if self.weights is None else finite(self.weights)

    def _encodings(self) -> Mapping[str, Encoding]:
        return {
            "norm": partial(as_written, self),
            "split": self._split,
            "signs": self._signs,
            "lazy_signs": self._lazy_signs,
        }

    def _split(self, b: Any, t: float) -> tuple[Any, ...]:
        """The budget on b⁺ + b⁻, where b = b⁺ − b⁻ and both parts are non-negative."""
        plus, minus = cp.Variable(b.size, nonneg=True), cp.Variable(b.size, nonneg=True)
        budget = self._finite_weights(b.size) @ (plus + minus) <= t
        return [budget, b == plus - minus, *held_at_zero(b, self.weights)], lambda duals: duals[0]

    def _signs(self, b: Any, t: float) -> tuple[Any, ...]:
        """The budget as s·b <= t for all 2^p sign vectors s."""
        p = b.size
        if p > SIGNS_LIMIT:
            raise InputError(
                f"encoding='signs' needs 2^{p} rows for p={p}, past its limit of p={SIGNS_LIMIT}; "
                "use encoding='lazy_signs', which adds only the violated rows"
            )
        bits = (np.arange(2**p)[:, None] >> np.arange(p)) & 1
        return self._sign_rows(1.0 - 2.0 * bits, b, t)

    def _lazy_signs(self, b: Any, t: float) -> tuple[Any, ...]:
        """The sign rows that a solution has violated, each the sign of that solution."""
        if b.size > LAZY_SIGNS_LIMIT:
            raise InputError(
                f"encoding='lazy_signs' needs too many rounds for p={b.size}, past its limit of "
                f"p={LAZY_SIGNS_LIMIT}; use encoding='norm' or 'split'"
            )

        def with_rows(signs: Array) -> tuple[Any, ...]:
            def tighten(coef: Array) -> tuple[Any, ...] | None:
                row = np.where(coef < 0, -1.0, 1.0)
                g = self._finite_weights(b.size) @ np.abs(coef)
                if g <= t * (1 + 1e-9) or (signs == row).all(axis=1).any():
                    return None
                return with_rows(np.vstack([signs, row]))

            return *self._sign_rows(signs, b, t), tighten

        return with_rows(np.ones((1, b.size)))

    def _sign_rows(self, signs: Array, b: Any, t: float) -> tuple[Any, ...]:
        """The budget as s·b <= t for some sign vectors. λ is the sum of the rows' multipliers."""
        rows = (signs * self._finite_weights(b.size)) @ b <= t
        return [rows, *held_at_zero(b, self.weights)], lambda duals: np.sum(duals[0])

"""Penalties on a p × K matrix, as solvers see them: functions of its p·K entries, row by row."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import (
    Catalogued,
    Encoding,
    Multiple,
    Penalty,
    Reader,
    Sum,
    direct_encoding,
    expression_parts,
    joined,
    valid_encodings,
)
from tlambda.penalties.known import Function, Known
from tlambda.penalties.structure import Structure


def flattened(penalty: Penalty, K: int) -> Penalty:
    """The penalty as a function of the entries of a matrix of K columns, as one vector.

    A user's penalty sees the whole matrix. A built-in one for vectors sums over its columns.
    """
    if type(penalty) in (Sum, Multiple):
        return penalty.mapped(partial(flattened, K=K))  # type: ignore[attr-defined, no-any-return]
    if penalty._defines("_for_columns"):
        return penalty._for_columns(K)
    if K == 1:
        return penalty
    return Columnwise(penalty, K) if penalty._defines("_structure") else Reshaped(penalty, K)


def as_matrix(b: Any, K: int) -> Any:
    """A cvxpy vector as a matrix of K columns, row by row."""
    return cp.reshape(b, (b.size // K, K), order="C")


class Reshaped(Penalty):
    """g(B), for a g that was written for a matrix."""

    def __init__(self, penalty: Penalty, K: int) -> None:
        self.penalty, self.K = penalty, K
        self.direct_encoding = direct_encoding(penalty)

    def expression(self, b: Any) -> Any:
        return joined(*expression_parts(self.penalty, as_matrix(b, self.K)))

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        def encode(encoding: Encoding, b: Any, t: float) -> Any:
            return encoding(as_matrix(b, self.K), t)

        return {name: partial(encode, how) for name, how in valid_encodings(self.penalty).items()}

    def _known(self, p: int, read: Reader | None) -> Known:
        own = Penalty._known(self.penalty, p, None).own
        flat = {name: partial(self._call, name, function) for name, function in own.items()}
        return Known(read(self, p) if read else None, flat)

    def _call(self, method: str, function: Function, v: Any, *step: float) -> Any:
        """One of the user's methods, which takes a matrix, on a vector."""
        result = function(v if method == "null_space" else v.reshape(-1, self.K), *step)
        return np.ravel(result) if method == "prox" else result


class Columnwise(Catalogued):
    """Σₖ g(B[:, k])."""

    def __init__(self, penalty: Any, K: int) -> None:
        self.penalty, self.K = penalty, K

    def expression(self, b: Any) -> Any:
        parts = [expression_parts(self.penalty, b[k :: self.K]) for k in range(self.K)]
        return joined(cp.sum([g for g, _ in parts]), [c for _, some in parts for c in some])

    def _structure(self, p: int) -> Structure:
        one: Structure = self.penalty._structure(p // self.K)
        terms = [each for term in one.terms for each in term.in_each_column(self.K)]
        bounds = (np.repeat(np.broadcast_to(end, one.p), self.K) for end in (one.lower, one.upper))
        return Structure(p, terms, *bounds)

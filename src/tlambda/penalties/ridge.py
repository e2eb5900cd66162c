"""g(b) = Σ wⱼbⱼ²."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import Catalogued, Encoding, as_written, expression_parts
from tlambda.penalties.terms import Squares
from tlambda.penalties.weighted import Weighted


class Ridge(Weighted):
    """g(b) = Σ wⱼbⱼ². Weights default to 1; 0 leaves a feature unpenalized, inf excludes it.

    On a matrix it sums over every entry, with a weight for each feature or for each entry.
    """

    direct_encoding = "squared"
    _term = Squares

    def _encodings(self) -> Mapping[str, Encoding]:
        return quadratic_encodings(self)


def quadratic_encodings(penalty: Catalogued) -> Mapping[str, Encoding]:
    """The two ways to write a budget on an expression `cp.sum_squares(Lb)`."""
    return {"norm": partial(_norm, penalty), "squared": partial(as_written, penalty)}


def _norm(penalty: Catalogued, b: Any, t: float) -> tuple[Any, ...]:
    """The encoding ‖Lb‖ <= √t. λ belongs to the squared norm, hence the chain rule."""
    (g, zeros), radius = expression_parts(penalty, b), np.sqrt(t)
    return [cp.norm2(g.args[0]) <= radius, *zeros], lambda duals: duals[0] / (2 * radius)

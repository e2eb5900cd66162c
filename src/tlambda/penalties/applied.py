"""A penalty applied to given features, as solvers and certificates see it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.base import (
    Encoding,
    Penalty,
    Reader,
    direct_encoding,
    expression_parts,
    joined,
    valid_encodings,
)
from tlambda.penalties.known import METHODS, Known
from tlambda.penalties.matrices import flattened
from tlambda.penalties.piecewise import Piecewise, Univariate
from tlambda.penalties.reading import read, read_exclusions
from tlambda.penalties.separable import read_separable
from tlambda.util.arrays import Mask
from tlambda.util.threads import cached_property


class Applied(Penalty):
    """The user's expression and name, with every closed form that holds for that expression.

    With K columns of coefficients it is a function of all p entries, as one vector.
    """

    face: Any
    conjugate_gauge: Any

    def __init__(
        self, penalty: Penalty, features: Features, recognise: bool = True, K: int = 1
    ) -> None:
        self.given, self.features, self.recognises, self.K = penalty, features, recognise, K
        self.p = p = features.count * K
        self.written = flattened(penalty.bind(features), K)
        self.known = self.written._known(p, None)
        self.is_users = self.known.structure is None
        """Whether some part of it declares no structure, so that any it has was recognised."""
        if self.is_users and recognise:
            self.known = self.written._known(p, read)
        if not recognise:
            self.known = replace(self.known, own={})
        self.structure = self.known.structure
        self.direct_encoding = direct_encoding(self.written)
        self.excluded: Mask = (self.structure or read_exclusions(self.written, p)).excluded
        """The coefficients that it holds at 0, as an infinite weight does."""
        self.trusted = self.structure is not None and not self.known.in_use
        """Whether all its closed forms are the library's. A user's may be wrong."""
        self.absolute = self.structure is not None and self.structure.is_absolute
        """Whether g is known to depend only on the coefficients' absolute values."""
        self.smooth_rays = self.structure is not None and self.structure.has_smooth_rays
        """Whether g is known to be differentiable along rays, so a budget has one multiplier."""
        for method in (*METHODS, "face", "conjugate_gauge"):
            if function := self.known.in_use.get(method) or getattr(self.structure, method, None):
                setattr(self, method, function)

    def offers(self, method: str) -> bool:
        return self.known.offers(method)

    def expression(self, b: Any) -> Any:
        return joined(*expression_parts(self.written, b))

    def _known(self, p: int, read: Reader | None) -> Known:
        """What was found on binding, so that as a term of a sum it is not read again."""
        return self.known if read else self.written._known(p, None)

    @cached_property
    def encodings(self) -> Mapping[str, Encoding]:
        return valid_encodings(self.written)

    @cached_property
    def piecewise(self) -> Univariate | None:
        """g as one function for each coefficient, where it is separable."""
        if self.structure and self.structure.is_lasso:
            sizes = abs(Piecewise.affine(self.structure.l1, np.zeros(self.p)))
            return sizes.within(self.structure.lower, self.structure.upper)
        terms = self.structure.terms if self.structure else []
        may_be = all(term.is_separable and not term.order for term in terms)
        if not (self.recognises and may_be):
            return None
        return read_separable(self.written, self.p)

    def __repr__(self) -> str:
        return repr(self.given)

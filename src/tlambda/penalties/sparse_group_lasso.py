"""g(b) = a·lasso + (1 − a)·group lasso."""

from typing import Any

from tlambda.data.features import Features
from tlambda.penalties.arguments import fraction
from tlambda.penalties.base import Catalogued, Penalty, changed
from tlambda.penalties.group_lasso import GroupLasso
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.structure import Structure


class SparseGroupLasso(Catalogued):
    """g(b) = a·Σ|bⱼ| + (1 − a)·Σ √size_g·‖b_g‖₂, with a = `l1_ratio`."""

    def __init__(self, groups: Any = None, l1_ratio: float = 0.5) -> None:
        self.groups = GroupLasso(groups).groups
        self.l1_ratio = fraction(l1_ratio, "l1_ratio")

    def bind(self, features: Features) -> Penalty:
        return changed(self, groups=GroupLasso(self.groups).bind(features).groups)

    def expression(self, b: Any) -> Any:
        a = self.l1_ratio
        return (a * Lasso() + (1 - a) * GroupLasso(self.groups)).expression(b)

    def _structure(self, p: int) -> Structure:
        a = self.l1_ratio
        return a * Lasso()._structure(p) + (1 - a) * GroupLasso(self.groups)._structure(p)

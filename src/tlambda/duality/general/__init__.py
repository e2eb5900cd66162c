"""The map between t and λ under losses other than the squared one."""

from tlambda.duality.ends import Ends
from tlambda.duality.general.base import LossMap
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.general.smooth import SmoothMap
from tlambda.duality.general.square_root import SquareRootMap
from tlambda.losses import SquareRoot
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model

__all__ = ["LossMap", "ends_of"]


def ends_of(model: Model) -> Ends:
    if model.design.sample is None:
        return Ends(model)
    if isinstance(model.sample.loss, SmoothLoss):
        return SmoothMap(model)
    return SquareRootMap(model) if isinstance(model.sample.loss, SquareRoot) else ConicMap(model)

"""The map between t and λ that suits a model's loss."""

import numpy as np

from tlambda.duality.conditioning import require_accurate_t_max
from tlambda.duality.ends import Ends
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.general.quantile import QuantileMap
from tlambda.duality.general.smooth import SmoothMap
from tlambda.duality.general.square_root import SquareRootMap
from tlambda.duality.solve import solve
from tlambda.losses import Quantile, SquareRoot
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model
from tlambda.solvers.plan import Request

MAPS: dict[type, type[Ends]] = {
    SmoothLoss: SmoothMap,
    SquareRoot: SquareRootMap,
    Quantile: QuantileMap,
}


def ends_of(model: Model) -> Ends:
    if model.design.sample is None:
        return Ends(model)
    kinds = (kind for loss, kind in MAPS.items() if isinstance(model.sample.loss, loss))
    return next(kinds, ConicMap)(model)


def t_max_of(ends: Ends, is_reported: bool = False) -> float:
    """From a certified fit. One that is reported must be accurate too."""
    if ends.model.design.sample:
        return ends.t_max
    (point,) = solve(ends, "penalized", np.zeros(1), Request())
    if is_reported:
        require_accurate_t_max(ends)
    return float(max(point.t, ends.floor.t_min))

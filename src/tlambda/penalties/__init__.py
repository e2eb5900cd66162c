"""The catalogue, one penalty a file, and the mechanism that users' penalties share with it."""

import re

from tlambda.penalties.base import Penalty
from tlambda.penalties.berhu import Berhu
from tlambda.penalties.elastic_net import ElasticNet
from tlambda.penalties.function import penalty
from tlambda.penalties.fused_lasso import FusedLasso
from tlambda.penalties.generalized_lasso import GeneralizedLasso
from tlambda.penalties.group_lasso import GroupLasso
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.learned import learned
from tlambda.penalties.norm import Norm
from tlambda.penalties.nuclear import Nuclear
from tlambda.penalties.ridge import Ridge
from tlambda.penalties.row_groups import RowGroups
from tlambda.penalties.slope import Slope
from tlambda.penalties.sparse_group_lasso import SparseGroupLasso
from tlambda.penalties.tikhonov import Tikhonov
from tlambda.penalties.trend_filter import TrendFilter

CATALOGUE: dict[str, type[Penalty]] = {
    re.sub("(?<=.)(?=[A-Z])", "_", name).lower(): kind
    for name, kind in sorted(globals().items())
    if isinstance(kind, type) and kind is not Penalty
}
"""Every penalty imported above, by its name at the command line, such as "group_lasso"."""

__all__ = [
    "CATALOGUE",
    "Berhu",
    "ElasticNet",
    "FusedLasso",
    "GeneralizedLasso",
    "GroupLasso",
    "Lasso",
    "Norm",
    "Nuclear",
    "Penalty",
    "Ridge",
    "RowGroups",
    "Slope",
    "SparseGroupLasso",
    "Tikhonov",
    "TrendFilter",
    "learned",
    "penalty",
]

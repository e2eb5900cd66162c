"""The catalogue, one penalty a file, and the mechanism that users' penalties share with it."""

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
    "berhu": Berhu,
    "elastic_net": ElasticNet,
    "fused_lasso": FusedLasso,
    "generalized_lasso": GeneralizedLasso,
    "group_lasso": GroupLasso,
    "lasso": Lasso,
    "norm": Norm,
    "nuclear": Nuclear,
    "ridge": Ridge,
    "row_groups": RowGroups,
    "slope": Slope,
    "sparse_group_lasso": SparseGroupLasso,
    "tikhonov": Tikhonov,
    "trend_filter": TrendFilter,
}
"""Every built-in penalty, by its name at the command line."""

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

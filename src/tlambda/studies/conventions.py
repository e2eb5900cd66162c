"""Other libraries' arguments for the penalized problem RSS(b) + λ·g(b).

Most of them minimize RSS/(2W) + strength·g, where W is the total weight, or n without weights.
Each function here returns None for a penalty that its library lacks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import InputError
from tlambda.penalties import GroupLasso
from tlambda.results.fit import Setting

Arguments = dict[str, Any]


def response_scale(setting: Setting) -> float:
    """What glmnet divides y by, which weakens its ridge part by the same factor."""
    if setting.tss == 0:
        raise InputError("y is constant, and glmnet refuses that; there is no equivalent setting")
    return float(np.sqrt(setting.tss / setting.transform.total_weight))


def _strength(setting: Setting, lam: float) -> float:
    return lam / (2 * setting.transform.total_weight)


def _groups(setting: Setting) -> tuple[list[list[int]], Any]:
    """The features of each group, and the groups' weights."""
    given = setting.penalty_parameters
    penalty = GroupLasso(given["groups"], given.get("weights")).bind(setting.transform.features)
    members = np.split(np.argsort(penalty.index, kind="stable"), np.cumsum(penalty.sizes)[:-1])
    return [group.tolist() for group in members], np.array(penalty.group_weights)


def _sklearn(setting: Setting, lam: float) -> Arguments | None:
    match setting.penalty_name, setting.penalty_parameters:
        case "lasso", {"weights": None}:
            return {"alpha": _strength(setting, lam)}
        case "ridge", {"weights": None}:
            return {"alpha": lam}
        case "elastic_net", {"l1_ratio": a}:
            return {"alpha": _strength(setting, lam), "l1_ratio": a}
    return None


def _celer(setting: Setting, lam: float) -> Arguments | None:
    alpha = _strength(setting, lam)
    match setting.penalty_name, setting.penalty_parameters:
        case "lasso", {"weights": weights} if weights is not None:
            return {"alpha": alpha, "weights": np.array(weights)}
        case "group_lasso", _:
            groups, weights = _groups(setting)
            return {"alpha": alpha, "groups": groups, "weights": weights}
        case "ridge", _:
            return None
    return _sklearn(setting, lam)


def _skglm(setting: Setting, lam: float) -> Arguments | None:
    alpha = _strength(setting, lam)
    match setting.penalty_name, setting.penalty_parameters:
        case "ridge", {"weights": None}:
            return {"alpha": 2 * alpha, "l1_ratio": 0.0}
        case "slope", {"weights": weights}:
            return {"alpha": alpha, "alphas": np.array(weights)}
        case "sparse_group_lasso", {"l1_ratio": a}:
            groups, weights = _groups(setting)
            return {
                "alpha": alpha,
                "weights_groups": (1 - a) * weights,
                "weights_features": np.full(sum(map(len, groups)), a),
                "grp_ptr": np.cumsum([0, *map(len, groups)], dtype=np.int32),
                "grp_indices": np.concatenate(groups, dtype=np.int32),
            }
    return _celer(setting, lam)


def _sortedl1(setting: Setting, lam: float) -> Arguments | None:
    if setting.penalty_name != "slope":
        return None
    weights = np.array(setting.penalty_parameters["weights"])
    return {"alpha": _strength(setting, lam), "lam": weights}


def _glmnet(setting: Setting, lam: float) -> Arguments | None:
    match setting.penalty_name, setting.penalty_parameters:
        case "lasso", {"weights": factors}:
            l1, l2 = 1.0, 0.0
        case "ridge", {"weights": factors}:
            l1, l2 = 0.0, 2.0
        case "elastic_net", {"l1_ratio": a}:
            l1, l2, factors = a, 1 - a, None
        case _:
            return None
    total = l1 + l2 * response_scale(setting)
    arguments: Arguments = {"lambda": _strength(setting, lam) * total, "alpha": l1 / total}
    if factors is not None:  # glmnet rescales them to a mean of 1
        arguments["lambda"] *= float(np.mean(factors))
        arguments["penalty.factor"] = np.array(factors)
    return arguments | {"standardize": setting.transform.scale == "standard"}


class Convention(NamedTuple):
    arguments: Callable[[Setting, float], Arguments | None]
    penalties: str
    """Those that it shares with us, for a message."""
    level: str = "alpha"
    """The one argument that is proportional to λ."""
    intercept: str = "fit_intercept"


CONVENTIONS = {
    "sklearn": Convention(_sklearn, "Lasso(), Ridge() and ElasticNet"),
    "glmnet": Convention(_glmnet, "Lasso, Ridge and ElasticNet", "lambda", "intercept"),
    "skglm": Convention(
        _skglm, "Lasso, Ridge(), ElasticNet, GroupLasso, SparseGroupLasso and Slope"
    ),
    "celer": Convention(_celer, "Lasso, ElasticNet and GroupLasso"),
    "sortedl1": Convention(_sortedl1, "Slope"),
}

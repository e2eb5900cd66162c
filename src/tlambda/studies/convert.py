"""A fit's level in another library's terms, and theirs in ours.

Most of them minimize RSS/(2W) + strength·g, where W is the total weight, or n without weights.
Under other losses it is L/W + strength·g.
"""

import math
from collections.abc import Callable, Sized
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import InputError, require_instance
from tlambda.penalties import GroupLasso
from tlambda.problem import Problem
from tlambda.results.fit import Fit, Setting
from tlambda.util.arrays import as_number

Arguments = dict[str, Any]
_SPELLINGS = {
    "lambda_": "lambda",
    "penalty_factor": "penalty.factor",
    "type_multinomial": "type.multinomial",
}
"""Keywords for the names that Python cannot write."""
_FAMILIES = {"logistic": "binomial", "multinomial": "multinomial", "poisson": "poisson"}
"""glmnet's."""
_OTHER_LOSSES = {"glmnet": [*_FAMILIES], "sklearn": [*_FAMILIES, "quantile"]}


def convert(fit: Fit, to: str) -> Arguments:
    """The arguments with which another library reaches the same fit, such as {"alpha": 0.1}.

    Give that library the same sample weights and the columns as the problem scaled them
    (glmnet does scale="standard" itself); for spgl1, also centre X and y. Where it cannot
    reach the same fit, this raises `InputError`.

    Args:
        fit: a fit in any form.
        to: "sklearn", "glmnet", "skglm", "celer", "sortedl1" or "spgl1".
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a Fit, such as path[i], not a {type(fit).__name__}")
    library = _library(to, fit.setting)
    if library == "spgl1":
        return {"tau": fit.t, "sigma": float(np.sqrt(fit.loss))} | _spgl1_weights(fit.setting)
    if fit.lam == np.inf:
        raise InputError(f"this fit has lam=inf, which {library} cannot take; use a larger budget")
    _require_unique(fit.setting, fit.lam, library)
    arguments = _arguments(library, fit.setting, fit.lam)
    needs_saga = library == "sklearn" and "C" in arguments and arguments["l1_ratio"] > 0
    return arguments | {"solver": "saga"} if needs_saga else arguments


def convert_from(library: str, problem: Problem, **theirs: Any) -> dict[str, float]:
    """Our level for another library's arguments: {"lam": …}, or {"t": …} or {"rss": …} for spgl1.

    Their level is needed: `alpha`, `C`, glmnet's `lambda_`, or spgl1's `tau` or `sigma`. Any other
    argument that `convert` returns may be given too, and must then describe `problem`.
    """
    require_instance(problem, Problem, "problem")
    setting = problem._setting
    library = _library(library, setting)
    theirs = {_SPELLINGS.get(name, name): value for name, value in theirs.items()}
    if library == "spgl1":
        return _from_spgl1(setting, theirs)

    convention = _CONVENTIONS[library]
    expected = {convention.intercept: True} | _arguments(library, setting, 1.0)
    name = "C" if "C" in expected else convention.level
    level, per_lam = _pop_level(theirs, name, library), expected.pop(name)
    if name == "C":  # the reciprocal of a strength
        level, per_lam = 1 / level if level else np.inf, 1 / per_lam
    if library == "glmnet":
        _require_same_mix(setting, theirs.get("alpha"), expected["alpha"])
    elif setting.penalty_name == "lasso" and setting.is_squared:
        expected["l1_ratio"] = 1.0
    _require_same_problem(theirs, expected | ({"solver": "saga"} if name == "C" else {}))
    _require_unique(setting, level, library)
    return {"lam": level / per_lam}


def _library(name: str, setting: Setting) -> str:
    library = str(name).lower().replace("scikit-learn", "sklearn")
    if library not in (known := [*_CONVENTIONS, "spgl1"]):
        raise InputError(f"the library {name!r} is unknown; use one of: {', '.join(known)}")
    if not setting.is_squared and setting.loss_name not in _OTHER_LOSSES.get(library, ()):
        raise InputError(f"convert has no equivalent of loss {setting.loss} in {library}")
    if setting.several:
        raise InputError(f"a list of penalties has no equivalent in {library}; convert one penalty")
    takes_columns = library in _OTHER_LOSSES and setting.loss_name in ("squared", "multinomial")
    if setting.transform.responses and not takes_columns:
        raise InputError(
            f"convert has no equivalent of several responses under loss {setting.loss} in "
            f"{library}; convert a problem with one response"
        )
    if setting.has_side_constraints:
        raise InputError(f"subject_to has no equivalent in {library}; convert a problem without it")
    return library


def _require_unique(setting: Setting, lam: float, library: str) -> None:
    transform = setting.transform
    if lam == 0 and transform.features.count > transform.n - transform.intercept:
        raise InputError(
            f"at lam=0 these {transform.n} rows have many exact fits, and {library} does not "
            "choose the one of least penalty; use lam > 0"
        )


def _arguments(library: str, setting: Setting, lam: float) -> Arguments:
    convention = _CONVENTIONS[library]
    arguments = convention.arguments(setting, lam)
    if arguments is None:
        is_plain = setting.is_squared and not setting.transform.responses
        known = f", which has {convention.penalties}" if is_plain else ""
        raise InputError(f"{setting.title} has no equivalent in {library}{known}")
    if obstacle := _obstacle(library, setting, arguments):
        raise InputError(f"{library} cannot give the same fit: {obstacle}")
    return arguments if setting.transform.intercept else arguments | {convention.intercept: False}


def _obstacle(library: str, setting: Setting, arguments: Arguments) -> str | None:
    """Why a library that has this penalty would still refuse the problem, or solve another."""
    transform, names = setting.transform, setting.transform.features.names
    weights: Any = arguments.get("weights", arguments.get("penalty.factor", np.ones(1)))
    match library:
        case _ if transform.has_offset and library != "glmnet" and not setting.is_squared:
            return "it takes no offset"
        case "sklearn" if setting.loss_name == "multinomial" and transform.K == 2:
            return "for two classes it fits one column of coefficients; use loss='logistic'"
        case "glmnet" if np.shape(weights) not in ((1,), (len(names),)):
            return "it takes one penalty weight for each feature"
        case "glmnet" if transform.constant:
            return (
                f"it drops the constant column {names[transform.constant[0]]!r} even without an "
                "intercept; remove that column, and fit an intercept"
            )
        case "glmnet" if len(names) < 2:
            return "it needs at least two features"
        case "glmnet" if not weights.any() or np.isinf(weights).all():
            return "it needs a feature that is not excluded, and one that is penalized"
        case "celer" if not weights.all():
            return "it refuses a penalty weight of 0; skglm takes one"
        case "celer" if arguments.get("l1_ratio") == 0:
            return "it refuses l1_ratio=0; skglm and sklearn take it"
        case "celer" | "sortedl1" if transform.fractional_weights:
            return "it takes no row weights, and rows can be repeated only a whole number of times"
        case "sortedl1" if transform.intercept and setting.tss == 0:
            return "it refuses a constant y"
    return None


def _spgl1_weights(setting: Setting) -> Arguments:
    weights = setting.penalty_parameters.get("weights")
    if setting.penalty_name != "lasso" or not (
        weights is None or all(0 < w < np.inf for w in weights)
    ):
        raise InputError(
            f"{setting.penalty} has no equivalent in spgl1, which has Lasso with positive, finite "
            "weights"
        )
    return {} if weights is None else {"weights": np.array(weights)}


def _from_spgl1(setting: Setting, theirs: Arguments) -> dict[str, float]:
    levels = {name: _pop_level(theirs, name, "spgl1") for name in {"tau", "sigma"} & set(theirs)}
    _require_same_problem(theirs, _spgl1_weights(setting))
    if not levels:
        raise InputError("give spgl1's tau= or sigma=")
    # spgl1 reads tau = 0 as "not given", and otherwise ignores sigma.
    if levels.get("tau") or "sigma" not in levels:
        return {"t": levels["tau"]}
    return {"rss": levels["sigma"] ** 2}


def _pop_level(theirs: Arguments, name: str, library: str) -> float:
    if name not in theirs:
        keyword = "lambda_" if name == "lambda" else name
        raise InputError(f"give {library}'s {name}, as {keyword}=...")
    level = as_number(theirs.pop(name), name)
    if level < 0:
        raise InputError(f"{name}={level:g} is negative; use {name} >= 0")
    return level


def _require_same_mix(setting: Setting, alpha: Any, expected: float) -> None:
    """glmnet's alpha is not `l1_ratio`, so say which penalty it does stand for."""
    if alpha is None and setting.penalty_name == "elastic_net":
        raise InputError("give glmnet's alpha too: for an elastic net it is not our l1_ratio")
    if alpha is None or _same(alpha := as_number(alpha, "alpha"), expected):
        return
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha={alpha:g} must be between 0 and 1")
    l1_ratio = alpha / (alpha + (1 - alpha) / _response_scale(setting))
    raise InputError(
        f"glmnet's alpha={alpha:g} is not {setting.penalty}: glmnet divides its ridge part by "
        f"sd(y). Pose the problem with ElasticNet(l1_ratio={l1_ratio!r})"
    )


def _require_same_problem(theirs: Arguments, expected: Arguments) -> None:
    for name, value in theirs.items():
        if name not in expected:
            known = ", ".join(expected) or "nothing"
            raise InputError(f"{name} does not apply here; beside the level, give only: {known}")
        if not _same(value, expected[name]):
            raise InputError(
                f"{name}={value!r} describes another problem: this one has {name}="
                f"{expected[name]!r}; change the problem to match"
            )


def _same(given: Any, expected: Any) -> bool:
    """For a number, or nested lists of them such as groups."""
    if isinstance(expected, str):
        return bool(given == expected)
    if isinstance(expected, list | np.ndarray):
        alike = isinstance(given, Sized) and len(given) == len(expected)
        return alike and all(map(_same, given, expected))
    return isinstance(given, Real | np.bool_) and math.isclose(given, expected)


def _response_scale(setting: Setting) -> float:
    """What glmnet divides y by, which weakens its ridge part by the same factor."""
    if not setting.is_squared or setting.transform.responses:
        return 1.0
    if setting.tss == 0:
        raise InputError("y is constant, and glmnet refuses that; there is no equivalent setting")
    return float(np.sqrt(setting.tss / setting.transform.total_weight))


def _strength(setting: Setting, lam: float) -> float:
    return lam / ((2 if setting.is_squared else 1) * setting.transform.total_weight)


def _groups(setting: Setting) -> tuple[list[list[int]], Any]:
    """The features of each group, and the groups' weights."""
    given = setting.penalty_parameters
    penalty = GroupLasso(given["groups"], given.get("weights")).bind(setting.transform.features)
    members = np.split(np.argsort(penalty.index, kind="stable"), np.cumsum(penalty.sizes)[:-1])
    return [group.tolist() for group in members], np.array(penalty.group_weights)


def _sklearn_by_loss(setting: Setting, lam: float) -> Arguments | None:
    """For LogisticRegression, PoissonRegressor and QuantileRegressor."""
    inverse = 1 / lam if lam else np.inf
    match setting.loss_name, setting.penalty_name, setting.penalty_parameters:
        case "logistic" | "multinomial", "lasso", {"weights": None}:
            return {"C": inverse, "l1_ratio": 1.0}
        case "logistic" | "multinomial", "ridge", {"weights": None}:
            return {"C": inverse / 2, "l1_ratio": 0.0}
        case "logistic" | "multinomial", "elastic_net", {"l1_ratio": a}:
            return {"C": inverse, "l1_ratio": a}
        case "poisson", "ridge", {"weights": None}:
            return {"alpha": 2 * _strength(setting, lam)}
        case "quantile", "lasso", {"weights": None}:
            return {"alpha": _strength(setting, lam), "quantile": setting.loss_parameters["tau"]}
    return None


def _sklearn(setting: Setting, lam: float) -> Arguments | None:
    if not setting.is_squared:
        return _sklearn_by_loss(setting, lam)
    match setting.penalty_name, setting.penalty_parameters:
        case "lasso" | "row_groups", {"weights": None}:  # the latter for MultiTaskLasso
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
    family = _FAMILIES.get(setting.loss_name, "mgaussian" if setting.transform.responses else None)
    match setting.penalty_name, setting.penalty_parameters:
        case "lasso" | "elastic_net", _ if family == "mgaussian":  # which is always grouped
            return None
        case "lasso" | "row_groups", {"weights": factors}:
            l1, l2 = 1.0, 0.0
        case "ridge", {"weights": factors}:
            l1, l2 = 0.0, 2.0
        case "elastic_net", {"l1_ratio": a}:
            l1, l2, factors = a, 1 - a, None
        case _:
            return None
    total = l1 + l2 * _response_scale(setting)
    arguments: Arguments = {"lambda": _strength(setting, lam) * total, "alpha": l1 / total}
    if factors is not None:  # glmnet rescales them to a mean of 1, with an excluded one as 1
        arguments["lambda"] *= float(np.where(np.isinf(factors), 1.0, factors).mean())
        arguments["penalty.factor"] = np.array(factors)
    if family:
        arguments["family"] = family
    if family == "multinomial":
        is_grouped = setting.penalty_name == "row_groups"
        arguments["type.multinomial"] = "grouped" if is_grouped else "ungrouped"
    return arguments | {"standardize": setting.transform.scale == "standard"}


class _Convention(NamedTuple):
    arguments: Callable[[Setting, float], Arguments | None]
    """For RSS + λ·g; None for a penalty that the library lacks."""
    penalties: str
    """Those that it shares with us, for a message."""
    level: str = "alpha"
    """The one argument that is proportional to λ."""
    intercept: str = "fit_intercept"


_CONVENTIONS = {
    "sklearn": _Convention(_sklearn, "Lasso(), Ridge() and ElasticNet"),
    "glmnet": _Convention(_glmnet, "Lasso, Ridge and ElasticNet", "lambda", "intercept"),
    "skglm": _Convention(
        _skglm, "Lasso, Ridge(), ElasticNet, GroupLasso, SparseGroupLasso and Slope"
    ),
    "celer": _Convention(_celer, "Lasso, ElasticNet and GroupLasso"),
    "sortedl1": _Convention(_sortedl1, "Slope"),
}

"""A fit's level in another library's terms, and theirs in ours.

Most of them minimize RSS/(2W) + strength·g, where W is the total weight, or n without weights.
Under other losses it is L/W + strength·g.
"""

import math
from collections.abc import Callable, Collection, Sized
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import InputError, require_instance
from tlambda.penalties import GroupLasso
from tlambda.problem import Problem
from tlambda.results.fit import Fit, Setting
from tlambda.util.arrays import as_floats, as_number

Arguments = dict[str, Any]
_SOLVER_OPTIONS = (
    "copy_X dual eps fit_path intercept_scaling max_epochs max_iter n_jobs p0 precompute prune "
    "random_state selection solver solver_options tol verbose warm_start ws_strategy "
    "control lambda.min.ratio maxit nlambda thresh trace.it type.gaussian type.logistic "
    "active_set_niters bp_tol dec_tol fid iter_lim ls_tol max_matvec n_prev_vals opt_tol step_max "
    "step_min subspace_min verbosity x0 "
    "break_ties cache_size coef0 decision_function_shape degree gamma probability shrinking"
)
"""The other libraries' arguments that change how they solve a problem, and not the problem."""
_DEFAULTS: Arguments = {
    **dict.fromkeys(["class_weight", "exclude", "jitter", "offset"]),
    **dict.fromkeys(["iscomplex", "positive", "relax", "standardize.response"], False),
    "lower.limits": -np.inf,
    "upper.limits": np.inf,
    "centering": "none",
    "scaling": "none",
}
"""Their arguments that convert only at these values, which are their defaults."""
_FAMILIES = {
    "logistic": "binomial",
    "multinomial": "multinomial",
    "poisson": "poisson",
    "cox": "cox",
    "gamma": "Gamma(link = 'log')",
    "tweedie": "statmod::tweedie(var.power = {power!r}, link.power = 0)",
    "negative_binomial": "MASS::negative.binomial({theta!r})",
}
"""glmnet's name for each loss, or the R call that makes its family."""
_OTHER_LOSSES = {
    "glmnet": [*_FAMILIES],
    "sklearn": [*_FAMILIES.keys() - {"cox"}, "quantile", "hinge"],
}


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
    needs_saga = library == "sklearn" and arguments.get("l1_ratio") and "C" in arguments
    return arguments | {"solver": "saga"} if needs_saga else arguments


def convert_from(library: str, problem: Problem, **theirs: Any) -> dict[str, float]:
    """Our level for another library's arguments: {"lam": …}, or {"t": …} or {"rss": …} for spgl1.

    Their level is needed: `alpha`, `C`, glmnet's `lambda_`, or spgl1's `tau` or `sigma`. Other
    arguments, such as an estimator's `get_params()`, may be given too, and must then describe
    `problem`. Those that only steer their solver are ignored.
    """
    require_instance(problem, Problem, "problem")
    setting = problem._setting
    library = _library(library, setting)
    if library == "glmnet":  # Python cannot write lambda or penalty.factor as a keyword
        theirs = {name.rstrip("_").replace("_", "."): value for name, value in theirs.items()}
    if library == "spgl1":
        return _from_spgl1(setting, theirs)

    convention = _CONVENTIONS[library]
    expected = {convention.intercept: True} | _arguments(library, setting, 1.0)
    name = "C" if "C" in expected else convention.level
    if name == "C" and setting.loss_name != "hinge":
        _read_alpha_as_c(theirs)
    elif library == "sklearn" and not setting.is_squared:
        expected["l1_ratio"] = float(setting.penalty_name == "lasso")
    level, per_lam = _pop_level(theirs, name, library), expected.pop(name)
    if name == "C":  # the reciprocal of a strength
        level, per_lam = 1 / level if level else np.inf, 1 / per_lam
        if setting.loss_name != "hinge":
            _read_logistic(setting, theirs, expected["l1_ratio"])
    if theirs.get("link") == "auto":  # which is the log, at any power that converts
        del theirs["link"]
    if library == "glmnet":
        weights = problem.design.weights
        expected = {"family": "gaussian", "weights": 1.0 if weights is None else weights} | expected
        level *= _read_glmnet(setting, theirs, expected, level)
    elif setting.penalty_name in ("lasso", "row_groups") and setting.is_squared:
        expected = {"l1_ratio": 1.0, "weights": 1.0} | expected
    _require_same_problem(theirs, expected)
    _require_unique(setting, level, library)
    return {"lam": level / per_lam}


def _library(name: str, setting: Setting) -> str:
    """The library's name as a key. Refuses one that lacks the problem's loss or constraints."""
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
    """Refuse λ = 0 on wide data, where each library picks its own exact fit."""
    transform = setting.transform
    if lam == 0 and transform.features.count > transform.n - transform.intercept:
        raise InputError(
            f"at lam=0 these {transform.n} rows have many exact fits, and {library} does not "
            "choose the one of least penalty; use lam > 0"
        )


def _arguments(library: str, setting: Setting, lam: float) -> Arguments:
    """The library's arguments for this problem at λ. Refuses a problem that it cannot solve."""
    convention = _CONVENTIONS[library]
    arguments = convention.arguments(setting, lam)
    if arguments is None:
        is_plain = setting.is_squared and not setting.transform.responses
        known = f", which has {convention.penalties}" if is_plain else ""
        raise InputError(f"{setting.title} has no equivalent in {library}{known}")
    if obstacle := _obstacle(library, setting, arguments):
        raise InputError(f"{library} cannot give the same fit: {obstacle}")
    is_default = setting.transform.intercept or setting.loss_name == "cox"  # which takes none
    return arguments if is_default else arguments | {convention.intercept: False}


def _obstacle(library: str, setting: Setting, arguments: Arguments) -> str | None:
    """Why a library that has this penalty would refuse the problem or solve another; else None."""
    transform, names = setting.transform, setting.transform.features.names
    weights: Any = arguments.get("weights", arguments.get("penalty.factor", np.ones(1)))
    match library:
        case _ if transform.has_offset and library != "glmnet" and not setting.is_squared:
            return "it takes no offset"
        case "sklearn" if setting.loss_name == "multinomial" and transform.K == 2:
            return "for two classes it fits one column of coefficients; use loss='logistic'"
        case "sklearn" if setting.loss_name == "logistic" and setting.classes is None:
            return "it takes classes, and not proportions"
        case "glmnet" if setting.has_one_row_class:
            return "it refuses a class that has only one row"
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
    _require_same_problem(theirs, {"weights": 1.0} | _spgl1_weights(setting))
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


def _read_alpha_as_c(theirs: Arguments) -> None:
    """From scikit-learn 1.10, LogisticRegression has `alpha` = 1/C, unless C itself is set."""
    if theirs.get("C", "deprecated") == "deprecated" and "alpha" in theirs:
        alpha = _pop_level(theirs, "alpha", "sklearn")
        theirs["C"] = 1 / alpha if alpha else np.inf
    elif theirs.get("alpha") == 1:  # its default
        del theirs["alpha"]


def _read_logistic(setting: Setting, theirs: Arguments, l1_ratio: float) -> None:
    """Turn LogisticRegression's older `penalty` into `l1_ratio`; refuse a solver that differs."""
    penalty, solver = theirs.pop("penalty", "deprecated"), theirs.get("solver", "saga")
    if penalty in ("l1", "l2"):
        theirs["l1_ratio"] = float(penalty == "l1")
    elif penalty not in ("deprecated", "elasticnet"):
        raise InputError(f"penalty={penalty!r} ignores C; without a penalty, use lam=0")
    if solver == "liblinear" and setting.transform.intercept:
        raise InputError(
            "solver='liblinear' describes another problem, since it penalizes the intercept; "
            "use solver='saga'"
        )
    if l1_ratio > 0 and solver not in ("saga", "liblinear", "auto"):
        raise InputError(
            f"solver={solver!r} fits only ridge, and not {setting.penalty}; use solver='saga', or "
            "pose the problem with Ridge()"
        )


def _read_glmnet(setting: Setting, theirs: Arguments, expected: Arguments, level: float) -> float:
    """The factor that takes glmnet's lambda to the one for our own penalty weights.

    Checks its `alpha`, which is not `l1_ratio`, and names the penalty that it does stand for.
    """
    ours = expected.setdefault("penalty.factor", np.ones(setting.transform.features.count))
    factors = as_floats(theirs.get("penalty.factor", ours), "penalty_factor")
    ratio = factors[np.isfinite(factors)].sum() / ours[np.isfinite(ours)].sum()
    if ratio > 0 and _same(factors / ratio, ours):  # glmnet rescales them
        theirs.pop("penalty.factor", None)
    grouping = theirs.get("type.multinomial", expected.get("type.multinomial"))
    is_grouped = expected["family"] == "mgaussian" or (
        expected["family"] == "multinomial" and grouping == "grouped"
    )
    if expected["family"] != "multinomial" or expected["alpha"] == 0:  # then it has no effect
        theirs.pop("type.multinomial", None)
    if "alpha" not in theirs and setting.penalty_name == "elastic_net":
        raise InputError("give glmnet's alpha too: for an elastic net it is not our l1_ratio")
    alpha = as_number(theirs.pop("alpha", expected["alpha"]), "alpha")
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha={alpha:g} must be between 0 and 1")
    if not _same(alpha, expected["alpha"]):
        ridge, lasso = (
            (1 - alpha) / _response_scale(setting),
            "RowGroups" if is_grouped else "Lasso",
        )
        w = "" if (factors == factors[0]).all() else "w"
        advice = f"ElasticNet(l1_ratio={alpha / (alpha + ridge)!r})"
        if alpha in (0, 1):
            advice = f"{lasso if alpha else 'Ridge'}({w})"
        elif is_grouped or w:
            advice = f"{alpha!r} * {lasso}({w}) + {ridge / 2!r} * Ridge({w}), and use "
            advice += f"lam={level / _strength(setting, 1.0)!r}"
        raise InputError(
            f"glmnet's alpha={alpha:g} is not {setting.penalty}. Pose the problem with {advice}"
            + (w and "; w is penalty.factor, rescaled to a mean of 1")
        )
    return float(ratio * _mean_factor(ours) / _mean_factor(factors)) if ratio > 0 else 1.0


def _mean_factor(factors: Any) -> float:
    """What glmnet divides its penalty.factor by: their mean, with an excluded feature's as 1."""
    return float(np.where(np.isinf(factors), 1.0, factors).mean())


def _require_same_problem(theirs: Arguments, expected: Arguments) -> None:
    """Refuse an argument of theirs that is unknown, or that describes another problem."""
    for name, value in theirs.items():
        if name in expected:
            if not _same(1.0 if name == "weights" and value is None else value, expected[name]):
                raise InputError(
                    f"{name}={value!r} describes another problem: this one has {name}="
                    f"{expected[name]!r}; change one of them to match"
                )
        elif name in _DEFAULTS:
            if not _same(value, _DEFAULTS[name]):
                raise InputError(f"{name}={value!r} does not convert; only {_DEFAULTS[name]} does")
        elif name not in _SOLVER_OPTIONS.split():
            known = ", ".join(expected)
            raise InputError(f"{name} does not apply here; beside the level, give only: {known}")


def _same(given: Any, expected: Any) -> bool:
    """Whether two values, or nested lists of them, agree. A number stands for a list of itself."""
    if expected is None or isinstance(expected, str):
        return isinstance(given, type(expected)) and given == expected
    if isinstance(given, Collection) and not isinstance(given, str):
        each: Any = expected if isinstance(expected, Sized) else [expected] * len(given)
        return len(given) == len(each) and all(map(_same, given, each))
    if isinstance(expected, Sized):
        return _same([given] * len(expected), expected)
    return isinstance(given, Real | np.bool_) and math.isclose(given, expected)


def _response_scale(setting: Setting) -> float:
    """The sd(y) that glmnet divides y by, and so its ridge part; 1 where it does not scale y."""
    if not setting.is_squared or setting.transform.responses:
        return 1.0
    if setting.tss == 0:
        raise InputError("y is constant, and glmnet refuses that; there is no equivalent setting")
    return float(np.sqrt(setting.tss / setting.transform.total_weight))


def _strength(setting: Setting, lam: float) -> float:
    """λ as the multiplier of g beside the mean loss, or beside half the mean squared error."""
    return lam / ((2 if setting.is_squared else 1) * setting.transform.total_weight)


def _groups(setting: Setting) -> tuple[list[list[int]], Any]:
    """The features of each group, and the groups' weights."""
    given = setting.penalty_parameters
    penalty = GroupLasso(given["groups"], given.get("weights")).bind(setting.transform.features)
    members = np.split(np.argsort(penalty.index, kind="stable"), np.cumsum(penalty.sizes)[:-1])
    return [group.tolist() for group in members], np.array(penalty.group_weights)


def _sklearn_by_loss(setting: Setting, lam: float) -> Arguments | None:
    """The arguments of LogisticRegression, SVC, or the regressor named for the loss; or None."""
    inverse = 1 / lam if lam else np.inf
    match setting.loss_name, setting.penalty_name, setting.penalty_parameters:
        case "logistic" | "multinomial", "lasso", {"weights": None}:
            return {"C": inverse, "l1_ratio": 1.0}
        case "logistic" | "multinomial", "ridge", {"weights": None}:
            return {"C": inverse / 2, "l1_ratio": 0.0}
        case "logistic" | "multinomial", "elastic_net", {"l1_ratio": a}:
            return {"C": inverse, "l1_ratio": a}
        case "hinge", "ridge", {"weights": None} if setting.transform.intercept:
            return {"C": inverse / 2, "kernel": "linear"}
        case "tweedie", "ridge", {"weights": None}:
            return {"alpha": 2 * _strength(setting, lam), "link": "log"} | setting.loss_parameters
        case "poisson" | "gamma", "ridge", {"weights": None}:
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
    if factors is not None:
        arguments["lambda"] *= _mean_factor(factors)
        arguments["penalty.factor"] = np.array(factors)
    if family:
        arguments["family"] = family.format(**setting.loss_parameters)
    if family == "cox":
        arguments["cox.ties"] = setting.loss_parameters["ties"]
    if family == "multinomial":
        is_grouped = setting.penalty_name == "row_groups"
        arguments["type.multinomial"] = "grouped" if is_grouped else "ungrouped"
    return arguments | {"standardize": setting.transform.scale == "standard"}


class _Convention(NamedTuple):
    """How one library names and scales its arguments."""

    arguments: Callable[[Setting, float], Arguments | None]
    """Gives its arguments for L + λ·g, or None for a penalty that it lacks."""
    penalties: str
    """The penalties that it shares with tlambda, for a message."""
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

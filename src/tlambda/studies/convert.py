"""A fit's level in another library's terms, and theirs in ours."""

import math
from collections.abc import Sized
from numbers import Real
from typing import Any

import numpy as np

from tlambda.errors import InputError, require_instance
from tlambda.problem import Problem
from tlambda.results.fit import Fit, Setting
from tlambda.studies.conventions import CONVENTIONS, Arguments, response_scale
from tlambda.util.arrays import as_number

LIBRARIES = (*CONVENTIONS, "spgl1")
_SPELLINGS = {"lambda_": "lambda", "penalty_factor": "penalty.factor"}
"""Keywords for the names that Python cannot write."""


def convert(fit: Fit, to: str) -> Arguments:
    """The arguments with which another library reaches the same fit, such as {"alpha": 0.1}.

    Give that library the same sample weights and the columns as the problem scaled them
    (glmnet does scale="standard" itself); for spgl1, also centre X and y.

    Args:
        fit: a fit in any form.
        to: "sklearn", "glmnet", "skglm", "celer", "sortedl1" or "spgl1".
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a Fit, such as path[i], not a {type(fit).__name__}")
    library = _library(to, fit.setting)
    if library == "spgl1":
        return {"tau": fit.t, "sigma": float(np.sqrt(fit.rss))} | _spgl1_weights(fit.setting)
    if fit.lam == np.inf:
        raise InputError(f"this fit has lam=inf, which {library} cannot take; use a larger budget")
    return _arguments(library, fit.setting, fit.lam)


def convert_from(library: str, problem: Problem, **theirs: Any) -> dict[str, float]:
    """Our level for another library's arguments: {"lam": …}, or {"t": …} or {"rss": …} for spgl1.

    Their level is needed: `alpha`, glmnet's `lambda_`, or spgl1's `tau` or `sigma`. Any other
    argument that `convert` returns may be given too, and must then describe `problem`.
    """
    require_instance(problem, Problem, "problem")
    setting = problem._setting
    library = _library(library, setting)
    theirs = {_SPELLINGS.get(name, name): value for name, value in theirs.items()}
    if library == "spgl1":
        return _from_spgl1(setting, theirs)

    convention = CONVENTIONS[library]
    expected = {convention.intercept: True} | _arguments(library, setting, 1.0)
    level = _pop_level(theirs, convention.level, library)
    per_lam = expected.pop(convention.level)
    if library == "glmnet":
        _require_same_mix(setting, theirs.get("alpha"), expected["alpha"])
    elif setting.penalty_name == "lasso":
        expected["l1_ratio"] = 1.0
    _require_same_problem(theirs, expected)
    return {"lam": level / per_lam}


def _library(name: str, setting: Setting) -> str:
    library = str(name).lower().replace("scikit-learn", "sklearn")
    if library not in LIBRARIES:
        raise InputError(f"the library {name!r} is unknown; use one of: {', '.join(LIBRARIES)}")
    if setting.has_side_constraints:
        raise InputError(f"subject_to has no equivalent in {library}; convert a problem without it")
    return library


def _arguments(library: str, setting: Setting, lam: float) -> Arguments:
    convention = CONVENTIONS[library]
    arguments = convention.arguments(setting, lam)
    if arguments is None:
        raise InputError(
            f"{setting.penalty} has no equivalent in {library}, which has {convention.penalties}"
        )
    return arguments if setting.transform.intercept else arguments | {convention.intercept: False}


def _spgl1_weights(setting: Setting) -> Arguments:
    weights = setting.penalty_parameters.get("weights")
    if setting.penalty_name != "lasso" or (weights is not None and not weights.all()):
        raise InputError(
            f"{setting.penalty} has no equivalent in spgl1, which has Lasso with positive weights"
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
    l1_ratio = alpha / (alpha + (1 - alpha) / response_scale(setting))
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
    if isinstance(expected, list | np.ndarray):
        alike = isinstance(given, Sized) and len(given) == len(expected)
        return alike and all(map(_same, given, expected))
    return isinstance(given, Real | np.bool_) and math.isclose(given, expected)

"""A fit as a versioned JSON file, which holds numbers and names and no code."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from scipy import sparse

from tlambda.data.columns import Column, Marks
from tlambda.data.features import Features
from tlambda.data.transform import Transform, check_options
from tlambda.errors import InputError
from tlambda.losses import INVERSE_LINKS, LOSSES
from tlambda.results.certificate import Certificate
from tlambda.results.fit import Fit, Setting
from tlambda.results.solution import Form
from tlambda.util.arrays import Array, as_vector, read_only, require_finite
from tlambda.util.output import write_atomically

FORMAT, VERSION = "tlambda-model", 5
T = TypeVar("T")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit as JSON. If that fails, any file already there is left as it was."""
    if not isinstance(fit, Fit):
        raise InputError(f"only a Fit, such as path[0], can be saved; not a {type(fit).__name__}")
    setting, transform = fit.setting, fit.setting.transform
    columns = transform.features.columns
    if (classes := fit.classes) is not None and (
        classes.dtype.kind in "mM"
        or not all(isinstance(c, str | int | float) for c in _plain(classes))
    ):
        raise InputError(f"classes {classes} cannot be saved; use text or numbers as labels")
    parameters = {k: v for k, v in setting.penalty_parameters.items() if not sparse.issparse(v)}
    record = fit_record(fit) | {
        "exact_zeros": fit.exact_zeros,
        "duals": fit.duals,
        "penalties": setting.several,
        "penalty_name": setting.penalty_name,
        "penalty_parameters": parameters,
        "has_side_constraints": setting.has_side_constraints,
        "columns": columns and [asdict(column) for column in columns],
        "missing": transform.features.marks.missing,
        "decimal": transform.features.marks.decimal,
        "offset_column": transform.features.marks.offset,
        "is_exposure": transform.features.marks.is_exposure,
        "has_offset": transform.has_offset,
        "loss_name": setting.loss_name,
        "loss_parameters": setting.loss_parameters,
        "inverse_link": next(
            (n for n, f in INVERSE_LINKS.items() if f is setting.inverse_link), None
        ),
        "constant": transform.constant,
        "fractional_weights": transform.fractional_weights,
        "x_mean": transform.x_mean,
        "x_scale": transform.x_scale,
        "y_mean": transform.y_mean,
        "total_weight": transform.total_weight,
        "tss": setting.tss,
        "has_one_row_class": setting.has_one_row_class,
    }
    try:  # nothing is written that `load` would refuse
        text = to_json({"format": FORMAT, "version": VERSION} | record)
        _fit(json.loads(text))
    except _MALFORMED as error:
        raise InputError(f"this fit cannot be saved: {error}") from error
    write_atomically(path, text)


def fit_record(fit: Fit) -> dict[str, Any]:
    """A fit's main results as a dictionary, as `--json` prints them."""
    transform = fit.setting.transform
    return {
        "penalty": fit.setting.penalty,
        "form": fit.form,
        "t": fit.t,
        "lam": fit.lam,
        "rss": fit.rss,
        "loss": fit.loss,
        "loss_function": fit.setting.loss,
        "classes": fit.classes,
        "responses": transform.responses,
        "df": fit.df,
        "unique": fit.unique,
        "intercept": fit.intercept,
        "coef": dict(zip(fit.feature_names, fit.coef, strict=True)),
        "scaled_coef": dict(zip(fit.feature_names, fit.scaled_coef, strict=True)),
        "scale": transform.scale,
        "has_intercept": transform.intercept,
        "rows": transform.n,
        "solver": fit.solver,
        "certificate": asdict(fit.certificate),
    }


def to_json(value: Any) -> str:
    """The value as strict JSON text: an infinity is "inf" or "-inf", and NaN is null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False, default=str) + "\n"


def _plain(value: Any) -> Any:
    """The value with its arrays, mappings and special numbers in types that JSON has."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain({"real": value.real, "imag": value.imag})
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `save` or `tlambda fit --save` wrote. It predicts as the original did."""
    try:
        record = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a saved model: {error}") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved model; write one with `tlambda fit --save`")
    try:
        if _typed(record, "version", int) <= VERSION:
            return _fit(_upgraded(record))
    except _MALFORMED as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {reason}") from error
    raise InputError(
        f"{path} is a model of version {record['version']}, and this tlambda reads up to "
        f"version {VERSION}; upgrade tlambda"
    )


_ADDED: dict[int, dict[str, Any]] = {
    2: {"missing": None, "decimal": None, "constant": [], "fractional_weights": False},
    3: {
        "loss_function": "Squared()",
        "loss_name": "squared",
        "loss_parameters": {},
        "classes": None,
        "has_offset": False,
        "offset_column": None,
    },
    4: {"responses": [], "penalties": []},
    5: {"has_one_row_class": False, "is_exposure": False},
}
"""The fields that each version added, with the values that older models imply."""


def _upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """A saved record of any version, with the fields of the current one."""
    version = record["version"]
    if version < 2 and record["columns"]:
        record["columns"] = [column | {"unused": []} for column in record["columns"]]
    if version < 3:
        record["loss"] = record["rss"]
    for newer in range(version + 1, VERSION + 1):
        record |= _ADDED[newer]
    if version < 5 and record["loss_name"] not in LOSSES:  # a subclass of Loss wrote its own name
        record["loss_name"] = "custom"
    if version < 5:
        links = {"logistic": "expit", "multinomial": "softmax", "poisson": "exp"}
        record["inverse_link"] = links.get(record["loss_name"], "identity")
    return record


def _fit(record: dict[str, Any]) -> Fit:
    setting, proof = _setting(record), _typed(record, "certificate", dict)
    gap, infeasibility, tol = (_number(proof, key) for key in ("gap", "infeasibility", "tol"))
    names, each = setting.transform.features.names, setting.transform.shape[1:]
    levels = (len(setting.several),) if setting.several else ()
    if record["form"] not in get_args(Form):
        raise ValueError(f"form is {record['form']!r}")
    intercept = _numbers(record, "intercept", each)
    require_finite(np.ravel(intercept), "intercept")
    return Fit(
        coef=_per_feature(record, "coef", names, each),
        intercept=intercept,
        scaled_coef=_per_feature(record, "scaled_coef", names, each),
        t=_numbers(record, "t", levels),
        lam=_numbers(record, "lam", levels),
        loss=_number(record, "loss"),
        _unique=None if record.get("unique") is None else record["unique"] is True,
        _df=None if record["df"] is None else _number(record, "df"),
        certificate=Certificate(gap, infeasibility, _typed(proof, "rigorous", bool), tol),
        duals=tuple(map(_dual, record["duals"])),
        form=record["form"],
        solver=_typed(record, "solver", str),
        stats=None,
        exact_zeros=_typed(record, "exact_zeros", bool),
        setting=setting,
    )


def _dual(saved: Any) -> Any:
    """A constraint's multiplier: None, a number, an array, or a cone's list of unlike arrays."""
    if isinstance(saved, list):
        return _stacked(list(map(_dual, saved)))
    if isinstance(saved, dict):
        return complex(_number(saved, "real"), _number(saved, "imag"))
    return None if saved is None else float(saved)


def _stacked(items: list[Any]) -> Any:
    """The items as one array; or as they are, if their shapes differ."""
    try:
        return np.array(items)
    except ValueError:
        return items


def _setting(record: dict[str, Any]) -> Setting:
    features = Features(len(_typed(record, "coef", dict)))
    if record["columns"] is not None:
        columns = (_column(column, features.count) for column in record["columns"])
        offset = record["offset_column"] and _typed(record, "offset_column", str)
        marks = _texts(record, "missing"), record["decimal"], offset
        features = Features.of_columns(columns, Marks(*marks, _typed(record, "is_exposure", bool)))
    if (loss := _typed(record, "loss_name", str)) not in (*LOSSES, "custom"):
        raise ValueError(f"loss_name is {loss!r}")
    classes, responses = record["classes"], _texts(record, "responses") or ()
    count = {"multinomial": len(responses), "logistic": classes and 2, "hinge": 2}.get(loss)
    if count is not None and np.shape(classes) != (count,):
        raise ValueError(f"classes is {classes!r}")
    link = record["inverse_link"]
    check_options(record["has_intercept"], record["scale"])
    transform = Transform(
        features=features,
        intercept=record["has_intercept"],
        scale=record["scale"],
        x_mean=_per_feature(record, "x_mean", features.names),
        x_scale=_per_feature(record, "x_scale", features.names),
        y_mean=_numbers(record, "y_mean", (len(responses),) if responses else ()),
        n=_typed(record, "rows", int),
        total_weight=_number(record, "total_weight"),
        constant=tuple(range(features.count)[j] for j in _typed(record, "constant", list)),
        fractional_weights=_typed(record, "fractional_weights", bool),
        has_offset=_typed(record, "has_offset", bool),
        responses=responses,
    )
    return Setting(
        transform=transform,
        tss=_number(record, "tss"),
        penalty=_typed(record, "penalty", str),
        penalty_name=record["penalty_name"],
        penalty_parameters=_parameters(record["penalty_parameters"]),
        has_side_constraints=_typed(record, "has_side_constraints", bool),
        loss=_typed(record, "loss_function", str),
        loss_name=loss,
        inverse_link=None if link is None else INVERSE_LINKS[link],
        loss_parameters=_typed(record, "loss_parameters", dict),
        classes=np.array(classes) if np.ndim(classes) else None,
        several=_texts(record, "penalties") or (),
        has_one_row_class=_typed(record, "has_one_row_class", bool),
    )


def _parameters(saved: dict[str, Any]) -> dict[str, Any]:
    """A penalty's saved parameters, with the infinities and group labels that JSON made text."""
    labels = {str(label): label for label in saved.get("groups") or ()}

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {labels.get(key, key): restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return _stacked(list(map(restored, value)))
        return np.inf if value == "inf" else value

    parameters = {name: restored(value) for name, value in saved.items()}
    return parameters | ({"groups": _stacked(saved["groups"])} if labels else {})


def _column(record: dict[str, Any], most: int) -> Column:
    if not 1 <= (degree := _typed(record, "degree", int)) <= most:
        raise ValueError(f"degree is {degree}")
    levels, unused = _texts(record, "levels"), _texts(record, "unused") or ()
    return Column(_typed(record, "name", str), levels, degree, unused)


def _texts(record: dict[str, Any], key: str) -> tuple[str, ...] | None:
    return None if record[key] is None else tuple(map(str, _typed(record, key, list)))


def _per_feature(
    record: dict[str, Any], key: str, names: tuple[str, ...], each: tuple[int, ...] = ()
) -> Array:
    """The array under `key`, saved as a list in order or as a mapping by feature name.

    Each feature's value has the shape `each`.
    """
    values = record[key]
    if len(values) != len(names):
        raise ValueError(f"{key} has {len(values)} entries for {len(names)} features")
    ordered = [_numbers(values, n, each) for n in names] if isinstance(values, dict) else values
    return read_only(as_vector(np.ravel(ordered), key).reshape(len(names), *each))


def _numbers(record: dict[str, Any], key: str, shape: tuple[int, ...]) -> Any:
    """The number under `key`; or, for a `shape` of one length, the array of that many."""
    if not shape:
        return _number(record, key)
    if (len(values := _typed(record, key, list)),) != shape:
        raise ValueError(f"{key} has {len(values)} entries, not {shape[0]}")
    return read_only(np.array([_number({key: value}, key) for value in values]))


def _number(record: dict[str, Any], key: str) -> float:
    value = record[key]
    if (type(value) not in (int, float) and value not in ("inf", "-inf")) or value != value:
        raise TypeError(f"{key} is {value!r}, not a number")
    return float(value)


def _typed(record: dict[str, Any], key: str, kind: type[T]) -> T:
    value = record[key]
    if not isinstance(value, kind):
        raise TypeError(f"{key} is {value!r}, not of type {kind.__name__}")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a name occurs twice in one object")
    return record

"""Certified points become a Path, in the data's own units."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tlambda.losses import LOSSES
from tlambda.losses.reading import ReadLoss
from tlambda.model import Model
from tlambda.penalties import CATALOGUE
from tlambda.results.fit import Setting
from tlambda.results.path import Path, Provenance
from tlambda.results.solution import Certified, Deferred, Form
from tlambda.util.arrays import Array, read_only

_NAMES = {kind: name for name, kind in CATALOGUE.items()}


def describe(model: Model, given: Any, built: Any) -> Setting:
    """The `Setting` of a result. `built` is the penalty `given`, with its learned parts set."""
    name = (
        _NAMES.get(type(built)) if type(built) in _NAMES and built._defines("_structure") else None
    )
    parameters = built.parameters if name else {}
    several = tuple(map(repr, given)) if isinstance(given, list) else ()
    design, constrained = model.design, model.subject_to is not None
    loss, classes = design.loss, design.classes
    is_ours = type(loss) in LOSSES.values()
    kind = next((known for known, base in LOSSES.items() if isinstance(loss, base)), "custom")
    lone = (
        classes is not None
        and design.y is not None
        and 1 in np.unique(design.y, return_counts=True)[1]
    )
    of_loss = repr(loss), kind, loss.parameters if is_ours else {}, classes
    of_penalty = repr(given), name, parameters, constrained
    y = model.loss.y if isinstance(model.loss, ReadLoss) else design.y  # a stream keeps a few
    link = loss.predict if is_ours or y is None else loss.inverse_link(y)
    return Setting(design.transform, design.tss, *of_penalty, *of_loss, several, lone, link)


def assemble(
    model: Model, setting: Setting, form: Form, points: Sequence[Certified], problem: Any
) -> Path:
    """The points as a `Path` in the data's units. `problem()` is the Problem, or None if freed."""
    solutions = [point.solution for point in points]
    scaled = _stacked([solution.coef for solution in solutions])
    scaled[:, model.penalty.excluded] = 0.0
    scaled += 0.0  # no −0.0
    (coefs, intercepts), shape = setting.transform.unscale(scaled), setting.transform.shape
    if model.box and model.bounds is not None:  # scaling a bound there and back may round it
        for bound, given in zip(model.bounds, model.box.bounds, strict=True):
            coefs = np.where((scaled == bound).reshape(coefs.shape), given.reshape(shape), coefs)
    for i, solution in enumerate(solutions):
        intercepts[i] += solution.shift
    if not model.loss.is_quadratic and model.sample.ignores_shift:  # then their sum is 0
        intercepts -= (
            intercepts.reshape(len(points), -1).mean(axis=1).reshape(-1, *[1] * (len(shape) - 1))
        )
    scaled = scaled.reshape(coefs.shape)
    levels = [(p.lams, p.ts) if setting.several else (p.solution.lam, p.t) for p in points]
    lams, ts = np.array(levels, dtype=float).swapaxes(0, 1)
    losses = np.array([point.loss for point in points])
    provenance = tuple(_provenance(model, point) for point in points)
    for array in (lams, ts, coefs, intercepts, scaled, losses):
        read_only(array)
    return Path(lams, ts, coefs, intercepts, scaled, losses, provenance, form, setting, problem)


def _provenance(model: Model, point: Certified) -> Provenance:
    """How a point was reached, with a df that may be found only when it is read."""
    fit, df = point.solution, point.solution.df
    if df is None and fit.exact_zeros and "df" in model.penalty.known.in_use and model.offers("df"):
        df = float(model.penalty.df(fit.coef)) if model.has_gradient else None  # a user's own
    deferred = Deferred(partial(getattr, fit.face, "df")) if df is None and fit.face else df
    history = fit.duals, fit.solver, fit.attempts, fit.stats, fit.exact_zeros
    return Provenance(point.certificate, *history, deferred, fit.lam_max, fit.shift)


def _stacked(rows: Sequence[Array]) -> Array:
    """Without a copy where they are the rows of one array already, as gigabytes of knots are."""
    whole = rows[0].base
    if not isinstance(whole, np.ndarray) or whole.shape != (len(rows), rows[0].size):
        return np.array(rows)
    is_whole = len(rows) > 1 and whole.flags.carray and all(map(np.may_share_memory, rows, whole))
    return whole if is_whole else np.array(rows)

"""Certified points become a Path, in the data's own units."""

from collections.abc import Sequence

import numpy as np

from tlambda.losses import LOSSES, SquareRoot
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model
from tlambda.penalties import CATALOGUE
from tlambda.penalties.base import Penalty
from tlambda.results.fit import Setting
from tlambda.results.path import Path, Provenance
from tlambda.results.solution import Certified, Form, Solution
from tlambda.util.arrays import read_only

_NAMES = {kind: name for name, kind in CATALOGUE.items()}


def describe(model: Model, penalty: Penalty) -> Setting:
    """`penalty` is as the user gave it, before it was bound to the features."""
    name = _NAMES.get(type(penalty)) if penalty._defines("_structure") else None
    parameters = penalty.parameters if name else {}
    design, constrained = model.design, model.subject_to is not None
    loss, classes = design.loss, design.sample and design.sample.classes
    is_ours = type(loss) in LOSSES.values()
    of_loss = repr(loss), loss.name, loss.parameters if is_ours else {}, classes
    return Setting(
        design.transform, design.tss, repr(penalty), name, parameters, constrained, *of_loss
    )


def assemble(model: Model, setting: Setting, form: Form, points: Sequence[Certified]) -> Path:
    solutions = [point.solution for point in points]
    scaled = np.array([solution.coef for solution in solutions])
    scaled[:, model.penalty.excluded] = 0.0
    scaled += 0.0  # no −0.0
    coefs, intercepts = setting.transform.unscale(scaled)
    if model.box and model.bounds is not None:  # scaling a bound there and back may round it
        for bound, given in zip(model.bounds, model.box.bounds, strict=True):
            coefs = np.where(scaled == bound, given, coefs)
    intercepts = intercepts + [solution.shift for solution in solutions]
    dfs = np.array([_df(model, solution) for solution in solutions], dtype=float)
    lams = np.array([solution.lam for solution in solutions], dtype=float)
    ts, losses = np.array([(point.t, point.loss) for point in points]).T
    provenance = tuple(
        Provenance(point.certificate, s.duals, s.solver, s.attempts, s.stats, s.exact_zeros)
        for point, s in zip(points, solutions, strict=True)
    )
    for array in (lams, ts, coefs, intercepts, scaled, losses, dfs):
        read_only(array)
    return Path(lams, ts, coefs, intercepts, scaled, losses, dfs, provenance, form, setting)


def _df(model: Model, solution: Solution) -> float | None:
    has_df = model.design.sample is None or isinstance(model.design.loss, SmoothLoss | SquareRoot)
    if has_df and solution.df is None and solution.exact_zeros and model.offers("df"):
        return float(model.penalty.df(solution.coef))
    return solution.df

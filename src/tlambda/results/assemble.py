"""Certified points become a Path, in the data's own units."""

from collections.abc import Sequence

import numpy as np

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
    return Setting(design.transform, design.tss, repr(penalty), name, parameters, constrained)


def assemble(model: Model, setting: Setting, form: Form, points: Sequence[Certified]) -> Path:
    solutions = [point.solution for point in points]
    scaled = np.array([solution.coef for solution in solutions])
    scaled[:, model.penalty.excluded] = 0.0
    scaled += 0.0  # no −0.0
    coefs, intercepts = setting.transform.unscale(scaled)
    if model.box and model.bounds is not None:  # scaling a bound there and back may round it
        for bound, given in zip(model.bounds, model.box.bounds, strict=True):
            coefs = np.where(scaled == bound, given, coefs)
    dfs = np.array([_df(model, solution) for solution in solutions], dtype=float)
    lams = np.array([solution.lam for solution in solutions], dtype=float)
    ts, rss = np.array([(point.t, point.loss) for point in points]).T
    provenance = tuple(
        Provenance(point.certificate, s.duals, s.solver, s.attempts, s.stats, s.exact_zeros)
        for point, s in zip(points, solutions, strict=True)
    )
    for array in (lams, ts, coefs, intercepts, scaled, rss, dfs):
        read_only(array)
    return Path(lams, ts, coefs, intercepts, scaled, rss, dfs, provenance, form, setting)


def _df(model: Model, solution: Solution) -> float | None:
    if solution.df is None and solution.exact_zeros and model.offers("df"):
        return float(model.penalty.df(solution.coef))
    return solution.df

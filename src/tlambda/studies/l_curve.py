"""The L-curve, log t against log L, and its corner (Hansen and O'Leary, 1993).

Since dL/dλ = −λ·dt/dλ, its slope is −1/m for m = λ·t/L. So its curvature needs only the first
derivative r = −λ·dt/dλ, which the face gives: κ = m·(t/r − 1 − m)/(1 + m²)^(3/2).
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlambda.duality.levels import DECADES, NEAR_END, checked_levels, natural_lam
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.grids import loss_at_t_min, merged
from tlambda.studies.tangent import tangents
from tlambda.util.arrays import EPS, Array, read_only

DECADE = np.logspace(0.25, 1, 4)


@dataclass(frozen=True, eq=False, repr=False)
class LCurve(Displayed):
    """A path as the curve of log t against log L, each less its least possible value.

    Attributes:
        path: the fits, by falling λ.
        losses: L at each, above that of a perfect fit.
        ts: t at each, above `t_min`.
        curvature: positive where the curve bends as an L does.
    """

    path: Path
    losses: Array
    ts: Array
    curvature: Array

    @property
    def corner_index(self) -> int:
        return int(np.nan_to_num(self.curvature, nan=-np.inf).argmax())

    @property
    def corner(self) -> Fit:
        """The fit of greatest curvature."""
        return self.path[self.corner_index]

    @property
    def at_edge(self) -> bool:
        """Whether the curvature is greatest at an end, so that the curve shows no corner."""
        return self.corner_index in (0, len(self.path) - 1)

    def summary(self) -> Summary:
        path = self.path
        facts: list[tuple[str, Any]] = [
            ("corner lam", self.corner.lam),
            ("corner t", self.corner.t),
        ]
        facts += [("warning", "the curvature is greatest at an end of the grid")] * self.at_edge
        rows = np.c_[path.lams, path.ts, path.losses, self.curvature].tolist()
        header = ["lam", "t", path.setting.loss_label, "curvature"]
        return Summary(f"{path.setting.title}, L-curve", facts, header, rows)


def l_curve(problem: Problem, lams: Any = None) -> LCurve:
    """Return the L-curve and its exact curvature, at those `lams` that lie between 0 and `lam_max`.

    By default λ falls until the curve has passed its corner or ended, and is refined at the corner.
    """
    require_instance(problem, Problem, "problem")
    problem._require_one("l_curve", "add the penalties into one")
    if not problem._model.has_gradient:
        raise InputError(f"l_curve needs a smooth loss, not {problem.loss}; use tl.cross_validate")
    top = problem.lam_max if problem.lam_max < np.inf else 100 * natural_lam(problem._ends)
    levels = top / DECADE if lams is None else np.unique(checked_levels("penalized", lams))[::-1]
    if not (levels := levels[(levels > 0) & (levels < problem.lam_max)]).size:
        raise InputError(f"the L-curve needs a λ between 0 and lam_max={problem.lam_max:g}")
    curve = _extended(problem, None, levels)
    if lams is None:
        with suppress(SolverError):  # the curve then ends there, and `at_edge` tells if it matters
            most = loss_at_t_min(problem) if problem.lam_max == np.inf else None
            # Start where most of the fit is gone, which is before any corner.
            while most is not None and curve.path.losses[0] < (most + curve.path.losses[-1]) / 2:
                curve = _extended(problem, curve, curve.path.lams[0] * DECADE)
            while not _is_complete(curve):
                curve = _extended(problem, curve, curve.path.lams[-1] / DECADE)
            for _ in range(0 if curve.at_edge else 2):
                around = curve.path.lams[curve.corner_index + np.array([-1, 1])]
                curve = _extended(problem, curve, np.geomspace(around[0], around[1], 8)[1:-1])
    return curve


@np.errstate(divide="ignore", invalid="ignore")
def _extended(problem: Problem, curve: LCurve | None, lams: Array) -> LCurve:
    """Return the curve with these points too."""
    path = problem.path(lams=lams)
    rates = lams * [abs(tangent.rates.item()) for tangent in tangents(problem, path)]
    losses, ts = path.losses - problem.design.least_loss, path.ts - problem.t_min
    m = lams * ts / losses
    columns = np.array([losses, ts, m * (ts / rates - 1 - m) / (1 + m**2) ** 1.5])
    if curve:
        path, order = merged(curve.path, path)
        columns = np.hstack([[curve.losses, curve.ts, curve.curvature], columns])[:, order]
    return LCurve(path, *read_only(columns))


def _is_complete(curve: LCurve) -> bool:
    """Whether t or L has stopped changing, or the curve has risen well past a corner."""
    ts, losses, i = curve.ts, curve.losses, curve.corner_index
    is_steep = curve.path.lams[-1] * ts[-1] < losses[-1]
    has_risen = curve.curvature[i] > 0 and is_steep and ts[-1] > 30 * ts[i]
    has_ended = ts[-1] <= (1 + NEAR_END) * ts[-DECADE.size] or losses[-1] <= EPS * losses[0]
    is_long = ts.size >= DECADES * DECADE.size
    return bool(has_ended or is_long or has_risen)

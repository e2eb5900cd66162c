"""Leave-one-out and generalized cross-validation for ridge, from one SVD and no refits."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.duality.levels import checked_levels
from tlambda.errors import InputError, require_instance
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.solvers.quadratic.spectral.spectrum import Spectrum
from tlambda.studies.ridge_svd import free_directions, left_vectors, spectrum_of
from tlambda.util.arrays import EPS, Array, read_only, squared_norms

if TYPE_CHECKING:
    import pandas as pd

FULL_LEVERAGE = 1e-9
"""A row whose least-squares leverage is this close to 1 is taken to be fitted exactly."""


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Displayed):
    """The error of predicting each row from the others, along λ.

    Attributes:
        mean: the weighted mean square of the leave-one-out errors, at each λ.
        gcv: the same with every leverage replaced by their mean.
        dfs: degrees of freedom, the intercept not counted.
        best: the fit to all the rows at `lams[best_index]`, where `mean` is least.
    """

    lams: Array
    mean: Array
    gcv: Array
    dfs: Array
    best_index: int
    best: Fit

    def to_frame(self) -> "pd.DataFrame":
        """One row per λ: lam, df, mean and gcv."""
        import pandas as pd

        return pd.DataFrame({"lam": self.lams, "df": self.dfs, "mean": self.mean, "gcv": self.gcv})

    def summary(self) -> Summary:
        facts = [("best lam", self.best.lam), ("mean square", float(self.mean[self.best_index]))]
        facts += [("best lam by GCV", float(self.lams[self.gcv.argmin()]))]
        rows = np.column_stack([self.lams, self.dfs, self.mean, self.gcv]).tolist()
        return Summary("Leave-one-out error", facts, ["lam", "df", "mean", "gcv"], rows)


def leave_one_out(problem: Problem, lams: Any = None) -> LeaveOneOut:
    """eᵢ = rᵢ/(1 − hᵢᵢ), which equals n refits that hold λ and the columns' scales fixed.

    A row is left out with its whole weight. By default `lams` are 100 values that span the
    squared singular values.
    """
    require_instance(problem, Problem, "problem")
    if problem.design.source is not None:
        raise InputError(
            "leave_one_out needs the rows, which streamed data does not keep; use cross_validate"
        )
    lams = None if lams is None else checked_levels("penalized", lams).copy()
    spectrum = spectrum_of(problem, "leave_one_out", 0.0 if lams is None else lams.min())
    lams = _default_lams(spectrum.values) if lams is None else lams
    mean, gcv = _mean_squares(problem, spectrum, lams)
    best = int(np.lexsort((-lams, mean))[0])
    fit = problem.penalized(lams[best])
    dfs = read_only(spectrum.df(lams))
    return LeaveOneOut(read_only(lams), read_only(mean), read_only(gcv), dfs, best, fit)


def _default_lams(values: Array) -> Array:
    if values.size == 0:
        return np.zeros(1)
    return np.geomspace(1e3 * values[0] ** 2, 1e-4 * values[-1] ** 2, 100)


def _mean_squares(problem: Problem, spectrum: Spectrum, lams: Array) -> tuple[Array, Array]:
    """rᵢ and 1 − hᵢᵢ are their least-squares values plus what λ takes away, so nothing cancels."""
    design, transform = problem.design, problem.design.transform
    left, room = left_vectors(problem, spectrum), _room_beside_free_fit(problem)
    target = problem._model.unexplained(design.target)
    scores = target @ left
    leftover = target - left @ scores
    # Every term is proportional to λ in a row that least squares fits exactly, so a λ too small
    # to matter gives the limit at 0.
    squares = spectrum.values**2
    levels = np.clip(lams, EPS**2 * squares.min(initial=1.0), squares.max(initial=1.0) / EPS**2)
    lost = levels[:, None] / (levels[:, None] + squares)
    residuals = (lost * scores) @ left.T
    complements = lost @ (left**2).T
    room -= squared_norms(left)
    # A residual is of the order of the room's square root, so it shows a room too small to see.
    is_inexact = np.maximum(room, np.abs(leftover) / (np.linalg.norm(target) or 1)) > FULL_LEVERAGE
    residuals += np.where(is_inexact, leftover, 0.0)
    complements += np.where(is_inexact, np.maximum(room, 0), 0.0)
    freedom = transform.n - transform.intercept - spectrum.form.free_rank - squares.size
    gcv = squared_norms(residuals) / ((freedom + lost.sum(axis=1)) / transform.n) ** 2
    residuals /= complements
    return squared_norms(residuals) / transform.total_weight, gcv / transform.total_weight


def _room_beside_free_fit(problem: Problem) -> Array:
    """1 less each row's leverage from the intercept and the unpenalized features."""
    room: Array = 1 - squared_norms(free_directions(problem))
    if room.min() <= FULL_LEVERAGE:
        raise InputError(
            f"row {room.argmin()} alone decides the intercept or an unpenalized coefficient, so "
            "the other rows cannot predict it; add rows, or penalize that feature"
        )
    return room

"""Leave-one-out and generalized cross-validation for ridge, from one SVD and no refits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.data.design import Design
from tlambda.duality.levels import checked_levels
from tlambda.errors import InputError, require_instance
from tlambda.penalties.learned import is_learned
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.solvers.quadratic.spectral.spectrum import Spectrum
from tlambda.studies import grids
from tlambda.studies.ridge_svd import free_directions, left_vectors, spectrum_of
from tlambda.util.arrays import EPS, Array, read_only, squared_norms

if TYPE_CHECKING:
    import pandas as pd

IN_SPAN = 1e-9
"""A row of ordinary weight whose unit vector is this near the span of X is fitted exactly."""


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Displayed):
    """The error of predicting each row from the others, along λ.

    Attributes:
        mean: the weighted mean square of the leave-one-out errors, at each λ.
        gcv: the same with every leverage replaced by their mean.
        dfs: degrees of freedom, the intercept not counted.
        best: the fit to all the rows at `lams[best_index]`, where `mean` is least.
        at_edge: whether that is an end of `lams` beyond which the error could still change.
    """

    lams: Array
    mean: Array
    gcv: Array
    dfs: Array
    best_index: int
    best: Fit
    at_edge: bool

    def to_frame(self) -> "pd.DataFrame":
        """One row per λ: lam, df, mean and gcv."""
        import pandas as pd

        return pd.DataFrame({"lam": self.lams, "df": self.dfs, "mean": self.mean, "gcv": self.gcv})

    def summary(self) -> Summary:
        facts: list[tuple[str, Any]]
        facts = [("best lam", self.best.lam), ("mean square", float(self.mean[self.best_index]))]
        facts += [("best lam by GCV", float(self.lams[self.gcv.argmin()]))]
        facts += [grids.EDGE_NOTE] * self.at_edge
        rows = np.column_stack([self.lams, self.dfs, self.mean, self.gcv]).tolist()
        return Summary("Leave-one-out error", facts, ["lam", "df", "mean", "gcv"], rows)


def leave_one_out(problem: Problem, lams: Any = None) -> LeaveOneOut:
    """eᵢ = rᵢ/(1 − hᵢᵢ), which equals n refits that hold λ and the columns' scales fixed.

    A row is left out with its whole weight. By default `lams` span the squared singular
    values, and go on until they hold the minimum.
    """
    require_instance(problem, Problem, "problem")
    problem.design.require_squared("leave_one_out", "use cross_validate")
    if (
        is_learned(problem.penalty)
        or problem._setting.several
        or problem.design.transform.responses
    ):
        raise InputError(
            "leave_one_out takes one response and one fixed penalty; use cross_validate"
        )
    if problem.design.source is not None:
        raise InputError(
            "leave_one_out needs the rows, which streamed data does not keep; use cross_validate"
        )
    lams = None if lams is None else checked_levels("penalized", lams).copy()
    spectrum = spectrum_of(problem, "leave_one_out", 0.0 if lams is None else lams.min())
    errors = _error_curves(problem, spectrum)
    lams = _default_lams(spectrum.values, errors) if lams is None else lams
    mean, gcv = read_only(errors(lams))
    best, dfs = grids.least(mean, lams), read_only(spectrum.df(lams))
    at_edge = any(_beyond(lams, mean, errors(np.array([np.inf, 0]))[0]))
    return LeaveOneOut(
        read_only(lams), mean, gcv, dfs, best, problem.penalized(lams[best]), at_edge
    )


def _beyond(lams: Array, errors: Array, limits: Array) -> tuple[bool, bool]:
    """Whether the least error is at the largest λ, or at the smallest, and short of its limit."""
    best = grids.least(errors, lams)
    at_end = lams[best] == np.array([lams.max(), lams.min()])
    above, below = at_end & ~np.isclose(limits, errors[best], rtol=grids.ENDED, atol=0)
    return bool(above), bool(below)


def _default_lams(values: Array, errors: Callable[[Array], Array]) -> Array:
    if values.size == 0:
        return np.zeros(1)
    high, low = 1e3 * values[0] ** 2, 1e-4 * values[-1] ** 2
    lams = np.geomspace(high, low, max(grids.POINTS, int(8 * np.log10(high / low))))
    curves, limits = errors(lams), errors(np.array([np.inf, 0]))
    for _ in range(grids.MAX_ROUNDS):
        above, below = np.any(
            [_beyond(lams, *pair) for pair in zip(curves, limits, strict=True)], 0
        )
        if not (above or below):
            break
        more = lams.max() * grids.DECADE if above else lams.min() / grids.DECADE
        lams, curves = np.append(lams, more), np.hstack([curves, errors(more)])
    return np.sort(lams)[::-1]


def _error_curves(problem: Problem, spectrum: Spectrum) -> Callable[[Array], Array]:
    """From λ to the leave-one-out and GCV errors, a row each.

    rᵢ and 1 − hᵢᵢ are their least-squares values plus what λ takes away, so nothing cancels.
    """
    design, transform = problem.design, problem.design.transform
    left, free = left_vectors(problem, spectrum), free_directions(problem)
    if not (complement := _least_squares(design, free)[1]).all():
        raise InputError(
            f"row {complement.argmin()} alone decides the intercept or an unpenalized coefficient, "
            "so the other rows cannot predict it; add rows, or penalize that feature"
        )
    residual, complement = _least_squares(design, np.hstack([free, left]))
    scores, squares = (design.target - free @ (design.target @ free)) @ left, spectrum.values**2
    freedom = transform.n - free.shape[1] - squares.size

    def errors(lams: Array) -> Array:
        # Every term is proportional to λ in a row that least squares fits exactly, so a λ too
        # small to matter gives the limit at 0.
        levels = np.clip(lams, EPS**2 * squares.min(initial=1), squares.max(initial=1) / EPS**2)
        lost = levels[:, None] / (levels[:, None] + squares)
        residuals = residual + (lost * scores) @ left.T
        gcv = squared_norms(residuals) / ((freedom + lost.sum(axis=1)) / transform.n) ** 2
        residuals /= complement + lost @ (left**2).T
        return np.array([squared_norms(residuals), gcv]) / transform.total_weight

    return errors


def _least_squares(design: Design, basis: Array) -> tuple[Array, Array]:
    """Each row's rᵢ and 1 − hᵢᵢ, for least squares on orthonormal columns Q.

    Where the leverage is near 1 the subtraction cancels. But with v = (I − QQᵀ)·eᵢ they are also
    v·r and ‖v‖², which keep their digits.
    """
    weights = np.ones(len(basis)) if design.weights is None else design.weights
    if basis.shape[1] >= design.transform.n:  # every row that counts is fitted exactly
        return np.zeros(len(basis)), 1.0 * (weights == 0)
    residual, complement = design.target - basis @ (design.target @ basis), 1 - squared_norms(basis)
    rows = np.flatnonzero(complement < 1e-3)
    vectors = -basis[rows] @ basis.T
    vectors[np.arange(rows.size), rows] += 1
    vectors -= (vectors @ basis) @ basis.T
    # The distance of a row from the span shrinks with the root of its weight.
    heavy = np.maximum(weights[rows] / weights[weights > 0].min(), 1)
    vectors[squared_norms(vectors) <= np.maximum(IN_SPAN**2 / heavy, (64 * EPS) ** 2)] = 0.0
    residual[rows], complement[rows] = vectors @ residual, squared_norms(vectors)
    return residual, complement

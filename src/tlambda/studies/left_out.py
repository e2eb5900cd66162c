"""Each row's loss when it is left out, from the fit to all the rows.

Problem: for each row i, ℓ(ηᵢ) at the fit to the other rows, with λ or t and the scales fixed.
Method: one Newton step on the fit's face (Rad and Maleki, "A scalable estimate of the out-of-sample
    prediction error via approximate leave-one-out", 2020). With Qᵢ = xᵢᵀN·H⁻¹·Nᵀxᵢ it moves ηᵢ by
    (I − Qᵢ·ℓ″ᵢ)⁻¹·Qᵢ·ℓ′ᵢ, which is exact for ridge. GCV takes the mean of Q and of the leverage.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tlambda.data.design import Design
from tlambda.duality.solver import Request
from tlambda.errors import InputError, blaming
from tlambda.losses.base import CoupledLoss
from tlambda.penalties.learned import is_learned
from tlambda.problem import Problem
from tlambda.results.path import Path
from tlambda.solvers.quadratic.spectral.spectrum import Spectrum
from tlambda.studies.grids import Over
from tlambda.studies.ridge_svd import free_directions, left_vectors, spectrum_of
from tlambda.studies.tangent import Tangent, tangents
from tlambda.util.arrays import EPS, Array, Mask, squared_norms

IN_SPAN = 1e-9
"""A row of ordinary weight whose unit vector is this near the span of X is fitted exactly."""

HIGH_LEVERAGE = 0.99
"""Past this leverage one step is no guide to the fit without the row, so that is solved."""


def left_out_errors(problem: Problem, over: Over, grid: Any) -> Callable[[Array, Path], Array]:
    """Return a function of levels and their fits, which gives each row's errors, and then GCV."""
    model = problem._model
    if is_learned(problem.penalty):
        raise InputError("leave-one-out takes a fixed penalty, not a learned one; use folds")
    if problem.design.y is None:
        raise InputError(
            "leave-one-out needs the rows, which streamed data does not keep; use folds"
        )
    if not model.has_gradient or isinstance(model.loss, CoupledLoss):
        raise InputError(
            f"leave-one-out needs a loss that is a smooth sum over rows, unlike {problem.loss}; "
            "use folds"
        )
    spectrum = None
    with suppress(InputError):  # it is not ridge, or one SVD cannot serve
        if over == "lam":
            spectrum = spectrum_of(problem, "leave_one_out", 0.0 if grid is None else grid.min())
    if spectrum:
        by_svd = _by_svd(problem, spectrum)
        return lambda lams, _: by_svd(lams)
    return partial(_by_faces, problem, over)


def _by_faces(problem: Problem, over: Over, levels: Array, path: Path) -> Array:
    sample = problem._model.sample
    if over != "lam":  # a slack budget may bind once a row is left out
        path = replace(path, form="constrained", ts=levels if over == "t" else path.ts)
    y, errors, is_high = sample.columns_of_y, [], []
    for tangent in tangents(problem, path):
        etas, high = _stepped(tangent)
        with np.errstate(over="ignore"):
            errors.append(tangent.loss.terms(etas, y).sum(axis=2))
        is_high.append(high)
    own, by_gcv = np.transpose(errors, (1, 2, 0))
    for i, points in enumerate(np.transpose(is_high)):
        if points.any():
            etas = np.tile(tangent.eta, (points.sum(), 1, 1))
            etas[:, i] = _refitted(problem, i, path[np.flatnonzero(points)])
            own[i, points] = tangent.loss.terms(etas, y)[:, i].sum(axis=1)
    least = sample.loss.least_terms(sample.y).reshape(len(y), -1).sum(axis=1, keepdims=True)
    return np.vstack([own - least, np.average(by_gcv - least, 0, sample.weights)])


def _stepped(tangent: Tangent) -> tuple[Array, Mask]:
    """η with each row left out, and GCV's η; and the rows whose leverage is too high."""
    if not tangent.has_leverages:
        raise InputError(
            "this fit has too many rows and free coefficients for leverages; use folds"
        )
    sample, loss, eta = tangent.model.sample, tangent.loss, tangent.eta
    y, one = sample.columns_of_y, np.eye(sample.K)
    Q, slopes = tangent.variances() * sample.weights[:, None, None], loss.gradient(eta, y)
    J = loss.hessian_times(*np.broadcast_arrays(eta[:, None], loss.hessian(eta, y)[:, None], Q))
    is_high = (J[:, 0, 0] if sample.K == 1 else np.linalg.eigvals(J).real.max(1)) > HIGH_LEVERAGE
    kept, moves = np.where(is_high[:, None, None], one, one - J), np.matvec(Q, slopes)
    moves = moves / kept[:, 0] if sample.K == 1 else np.linalg.solve(kept, moves[..., None])[..., 0]
    # Where every leverage is 1 the residuals are rounding errors, and GCV is not defined.
    share = 1 - np.trace(J.mean(axis=0)) / (sample.K - sample.ignores_shift)
    by_gcv = slopes @ Q.mean(axis=0) / share if share > IN_SPAN else np.nan
    return np.array([eta + moves, eta + by_gcv]), is_high


def _refitted(problem: Problem, i: int, path: Path) -> Array:
    """Row i's η at each level of the path, from the other rows in the same scales."""
    sample, whole = problem.design.as_sample(), problem.design.transform
    rest, scales = np.delete(np.arange(len(sample.y)), i), whole.x_scale
    X, y, weights, offset = (a[rest] for a in (sample.X, sample.y, sample.weights, sample.offset))
    with blaming(f"without row {sample.rows[i]}"):
        if sample.classes is not None and sample.y[i] not in y:
            raise InputError("its class has no rows, so it cannot be predicted; use folds")
        options = whole.features, whole.intercept, "none", weights, problem.loss, offset
        design = Design.from_numbers(X, y, *options)  # type: ignore[arg-type]
        means = design.transform.x_mean * scales
        transform = replace(design.transform, scale=whole.scale, x_mean=means, x_scale=scales)
        design = replace(design, transform=transform)
        others = Problem.from_design(design, problem.penalty, problem.subject_to)
        levels = path.lams if path.form == "penalized" else path.ts
        fits = others._solve(path.form, levels, Request(needs_lam=False))
    etas = fits.linear_predictor(sample.X[[i]] * scales, sample.offset[[i]])
    return etas.reshape(len(path), -1)


def _by_svd(problem: Problem, spectrum: Spectrum) -> Callable[[Array], Array]:
    """Ridge's errors from one SVD, as a function of λ.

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

    rows, weights = problem._model.sample.rows, problem._model.sample.weights[:, None]

    def errors(lams: Array) -> Array:
        # Every term is proportional to λ in a row that least squares fits exactly, so a λ too
        # small to matter gives the limit at 0.
        levels = np.clip(lams, EPS**2 * squares.min(initial=1), squares.max(initial=1) / EPS**2)
        lost = levels[:, None] / (levels[:, None] + squares)
        residuals = residual + (lost * scores) @ left.T
        gcv = squared_norms(residuals) / ((freedom + lost.sum(axis=1)) / transform.n) ** 2
        residuals /= complement + lost @ (left**2).T
        return np.vstack([residuals.T[rows] ** 2 / weights, gcv / transform.total_weight])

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

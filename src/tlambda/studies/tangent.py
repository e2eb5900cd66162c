"""How a fit moves on its face as its multipliers, or the offsets of its rows, change."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.conic.face import ConeFace
from tlambda.duality.face import PieceFace, face_of
from tlambda.duality.solver import Request, Solver
from tlambda.errors import SolverError
from tlambda.losses import Huber
from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.model import Model
from tlambda.problem import Problem
from tlambda.results.face import Face
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.results.solution import Solution
from tlambda.solvers.plan import ends_of
from tlambda.util.arrays import Array, reciprocal
from tlambda.util.threads import cached_property

IMAGE_LIMIT = 50_000_000
"""Leverages need X·N as a dense matrix, which may have this many entries or as many as X."""

_SQUARES = Huber(float(np.finfo(float).max / 4))
"""Squared loss, with the derivatives that a `SmoothLoss` has."""


def tangents(problem: Problem, path: Path) -> Iterator["Tangent"]:
    """The tangent at each fit: on a closed form's face, or else on that of the cone program."""
    cone: Solver | None = None
    for fit in path:
        model, lam, t, coef = problem._model, fit.lam, fit.t, fit.scaled_coef.ravel()
        if problem._several:
            (model, lam), cone = problem._several.posed("penalized", fit.lam), None
            binds = (fit.lam > 0) & (fit.lam < np.inf)
            t = float(fit.lam[binds] @ fit.t[binds])
        shift = fit.intercept - fit.setting.transform.unscale(coef)[1]
        # At either end the face is that of a λ too small, or too large, to change any digit.
        # On wide data H is then nearly singular, which leaves fewer digits.
        share = 1e-12 if model.design.n > model.design.p else 1e-9
        tiny = share * model.design.loss_size / (abs(t) or 1.0)
        start = Solution(coef, min(lam or tiny, 1e100), None, fit.exact_zeros, shift=shift)
        face = face_of(model.reduced, start) if model.has_gradient else None
        # Unless the loss is strictly convex, a budget may pick one of many solutions at its λ.
        holds_t = fit.form != "penalized" and 0 < lam < np.inf and not model.loss.is_strictly_convex
        if not isinstance(face, PieceFace) or (holds_t and not face.is_regular()):
            if cone is None:
                ends = ends_of(model) if problem._several else problem._ends
                cone = [*ends.plan(ends, None, Request(), 1)][-1].solver()
                cone.start_from(start)
            found = cone.constrained(t) if holds_t else None
            face = (found or (cone.penalized(start.lam) if lam < np.inf else cone.null_fit())).face  # type: ignore[union-attr]
        yield Tangent(problem, model, fit, start, face)


class Tangent:
    """Derivatives with respect to λ, with a row for each penalty, and those in the offsets.

    θ is the flat coefficients followed by the K levels of η, as in a `Sample`.
    """

    def __init__(
        self, problem: Problem, model: Model, fit: Fit, at: Solution, face: Face | None
    ) -> None:
        if face is None or (inverse := face.inverse()) is None:
            raise SolverError(
                f"the fit of {fit.setting.penalty} has no derivatives that can be computed: its "
                "face is too large to factor, or was not found exactly; use differences of fits"
            )
        self.problem, self.model, self.fit, self._at = problem, model, fit, at
        self._inverse, self.lams = inverse, np.atleast_1d(fit.lam)
        # Where H may be infinite, or singular but for a budget, only the KKT system serves.
        is_flat = not (model.loss.is_strictly_convex or isinstance(model.loss, CoupledLoss))
        needs_kkt = not model.has_gradient or (is_flat and fit.form != "penalized")
        self._cone = face if isinstance(face, ConeFace) and needs_kkt else None

    @cached_property
    def _gradients(self) -> Array:
        """Each Nᵀ∇g; 0 for a penalty that its λ holds at its least value."""
        basis, gradients = self._inverse.basis, self._inverse.gradient[None]
        if several := self.problem._several:
            each = [Evaluator(ends.model).subgradient(self._at.coef) for ends in several.alone]
            gradients = np.array(each) @ basis.T
        return np.asarray(gradients * (self.lams < np.inf)[:, None])

    @cached_property
    def _steps(self) -> Array:
        return -self._inverse.solve(self._gradients)

    @property
    def rates(self) -> Array:
        """−dt/dλ, a symmetric matrix."""
        return -self._steps @ self._gradients.T

    @property
    def lam_by_level(self) -> Array:
        """The derivative of λ in the level of the fit's form."""
        if self.fit.form == "penalized":
            return np.eye(self.lams.size)
        return self._lam_by_t * (1 if self.fit.form == "constrained" else -reciprocal(self.lams))

    @cached_property
    def _lam_by_t(self) -> Array:
        """dλ/dt; 0 for a budget that is slack."""
        units = reciprocal(np.sqrt(np.abs(self.rates.diagonal()))) * (self.lams > 0)
        return -np.linalg.pinv(self.rates * units * units[:, None]) * units * units[:, None]

    def coefficients(self) -> tuple[Array, Array]:
        """d(coef)/dλ and d(intercept)/dλ, in the data's units."""
        model, transform = self.model, self.fit.setting.transform
        moves = self._steps @ self._inverse.basis
        coefs, intercepts = transform.unscale(moves)
        intercepts = (intercepts - transform.y_mean).reshape(len(moves), -1)
        if not model.loss.is_quadratic:
            origin = np.kron(model.sample.origin[:, None], np.eye(transform.K))
            intercepts += self._thetas[:, -transform.K :] + moves @ origin
            intercepts -= model.sample.ignores_shift * intercepts.mean(axis=1, keepdims=True)
        return coefs, intercepts.reshape(len(moves), *transform.shape[1:])

    @property
    def has_leverages(self) -> bool:
        """Whether the rows are in memory, and few enough."""
        design = self.model.design
        size = design.n * self._inverse.basis.shape[0]
        return design.y is not None and size <= max(IMAGE_LIMIT, 2 * design.matrix.stored)

    def leverages(self) -> Array | None:
        """−∂(b₀ + xᵢ·b)/∂offsetᵢ for each row of positive weight; None if they cost too much."""
        if not self.has_leverages:
            return None
        sample, form, weights = self.model.sample, self.fit.form, self.model.sample.weights[:, None]
        if self._cone:
            held = (self.lams > 0) & (self.lams < np.inf) & (form != "penalized")
            found = self._cone.leverages(self._gradients[held], self.lams[held])
            if found is None:
                return None
            own, slopes = (each.reshape(len(weights), -1) for each in (found, self._cone.point.w))
        else:
            own = weights * sum((V * self._hessian_times(Z)).sum(axis=0) for Z, V in self._pairs)
            slopes = weights * self.loss.gradient(self.eta, sample.columns_of_y)
        if form == "residual":  # at fixed t an offset changes L by its slope, which is then undone
            own = own + slopes * self._moves[0] * self.lam_by_level
        return np.asarray(own.sum(axis=1))

    def variances(self) -> Array:
        """xᵢᵀN·H⁻¹·Nᵀxᵢ at fixed λ or t, with the intercepts, as a K × K matrix for each row."""
        return np.asarray(sum(np.einsum("rik,ril->ikl", Z, V) for Z, V in self._pairs))

    @property
    def loss(self) -> SmoothLoss:
        return _SQUARES if self.model.loss.is_quadratic else self.model.sample.smooth

    @cached_property
    def eta(self) -> Any:
        """η as a matrix of K columns."""
        return self.model.sample.etas(self._at.coef[None], [self._at.shift])[0]

    def _hessian_times(self, changes: Array, rows: Any = None) -> Any:
        """ℓ″ times each change in η, on all the rows or on one block of a stream."""
        eta = self.eta if rows is None else rows.etas(self._at.coef[None], [self._at.shift])[0]
        rows = rows or self.model.sample
        q = self.loss.hessian(eta, rows.columns_of_y)
        return self.loss.hessian_times(*np.broadcast_arrays(eta, q, changes))

    @cached_property
    def _levels(self) -> tuple[Any, Array]:
        """The change in the best levels with each coefficient; and their own inverse Hessian."""
        sample, transform, p = self.model.sample, self.fit.setting.transform, self._at.coef.size
        count, one = sample.intercepts(transform.intercept), np.eye(K := sample.K)
        if self.model.loss.is_quadratic or not count:
            means = sample.origin - (count == 0) * transform.x_mean / transform.x_scale
            return -np.kron(means[:, None], one), one[:count, :count] / (2 * transform.total_weight)

        def visit(rows: Any) -> Any:
            units = np.broadcast_to(one[:count, None], (count, len(rows.y), K))
            return rows.gradients(self._hessian_times(units, rows))

        hessian = sample.scan(visit)
        inverse = np.linalg.pinv(hessian[:, p : p + count])
        return -hessian[:, :p].T @ inverse @ one[:count], inverse

    @cached_property
    def _pairs(self) -> list[tuple[Array, Array]]:
        """Changes Z in η, each with its H⁻¹·Z: along the face, along the levels, and along dη/dλ,
        which a budget takes away."""
        sample, (levels, inverse), basis = self.model.sample, self._levels, self._inverse.basis
        root, shape = self._inverse.root, (len(sample.y), sample.K)
        # Along the rows of its root H⁻¹ is I, which saves two of the three products with the rows.
        directions = basis.toarray() if root is None else root @ basis
        Z = V = np.zeros((0, *shape))
        if m := len(directions):
            Z = V = sample.moves(np.hstack([directions, directions @ levels]))
        if root is None:
            V = self._inverse.solve(Z.reshape(m, sample.base.size).T).T.reshape(Z.shape)
        units = np.broadcast_to(np.eye(sample.K)[: len(inverse), None], (len(inverse), *shape))
        pairs = [(Z, V), (units, np.tensordot(inverse, units, 1))]
        if self.fit.form != "penalized":
            pairs.append((self._moves, np.tensordot(self._lam_by_t, self._moves, 1)))
        return pairs

    @cached_property
    def _thetas(self) -> Array:
        """dθ/dλ."""
        moves = self._steps @ self._inverse.basis
        if not self._cone:
            return np.hstack([moves, moves @ self._levels[0]])
        levels = self._cone.intercept_rates(self._gradients)
        return np.hstack([moves, levels @ np.eye(levels.shape[1], self.model.sample.K)])

    @cached_property
    def _moves(self) -> Any:
        """dη/dλ."""
        return self.model.sample.moves(self._thetas)

"""Ā = U·diag(d)·Vᵀ, which gives every λ at once: u = V·diag(d/(d² + λ))·Uᵀz̄."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from tlambda.data.row_space import RowSpace
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.solvers.quadratic.spectral.standard_form import StandardForm
from tlambda.util.arrays import EPS, Array
from tlambda.util.threads import cached_property

GRAM_CONDITION = 1e6
"""The largest condition number of Gram + λI that leaves the coefficients nine digits."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The positive singular values, largest first. One of U and V may be left implicit."""

    form: StandardForm
    values: Array
    u_rows: Array | None
    v_rows: Array | None
    least_lam: float = 0.0
    """Below this λ it is not accurate."""

    @cached_property
    def left(self) -> Array:
        """Uᵀ."""
        if self.u_rows is not None:
            return self.u_rows
        return self.form.dot(self.right / self.values[:, None])

    @cached_property
    def right(self) -> Array:
        """Vᵀ."""
        if self.v_rows is not None:
            return self.v_rows
        return self.form.tdot(self.left / self.values[:, None])

    @cached_property
    def scores(self) -> Array:
        """Uᵀz̄."""
        if self.u_rows is not None:
            return self.u_rows @ self.form.target
        return self.right @ self.form.correlations / self.values

    def shrinkage(self, lams: Array | float) -> Array:
        """d²/(d² + λ), a row for each λ."""
        return self.values**2 / np.add.outer(lams, self.values**2)

    def df(self, lams: Array | float) -> Array:
        return np.asarray(self.shrinkage(lams).sum(axis=-1) + self.form.free_rank)

    def coefs(self, lams: Array) -> Array:
        """b at each λ, a row each."""
        duals = self.scores / np.add.outer(lams, self.values**2)
        if self.v_rows is None:
            return self.form.coef(self.form.tdot(duals @ self.left))
        return self.form.coef((duals * self.values) @ self.v_rows)

    def lams_for_budgets(self, ts: Sequence[float], guess: float) -> list[float]:
        """The roots of ‖u(λ)‖² = t, or 0 where t is slack."""
        return _secular_roots(self.values * self.scores, self.values**2, np.sqrt(ts), guess)

    def lam_for_surplus(self, surplus: float, guess: float) -> float:
        """The λ at which RSS is this far above its least value: the same equation, in 1/λ."""
        if surplus <= 0:
            return 0.0
        poles = self.values**-2.0
        (root,) = _secular_roots(
            self.scores * poles, poles, np.sqrt([surplus]), guess and 1 / guess
        )
        return 1 / root if root else np.inf


_EIGENPAIRS: "WeakKeyDictionary[Model, tuple[Array, Array]]" = WeakKeyDictionary()


def by_eigenvalues(form: StandardForm) -> Spectrum:
    """The spectrum from the smaller Gram matrix. It is quick, but loses small singular values."""
    if form.model not in _EIGENPAIRS:
        _EIGENPAIRS[form.model] = np.linalg.eigh(form.gram().T)
    squares, vectors = _EIGENPAIRS[form.model]
    largest = max(squares[-1], form.norms.max() ** 2)
    rank = min(form.greatest_rank, np.count_nonzero(squares > 64 * EPS * largest))
    squares, rows = squares[::-1][:rank], vectors.T[::-1][:rank].copy()
    smallest = squares.min(initial=np.inf) if rank == form.greatest_rank else 0.0
    least_lam = max(largest / GRAM_CONDITION - smallest, 0.0)
    if least_lam > 0:
        least_lam = max(least_lam, largest * _least_relative_lam(form, vectors.T[::-1][rank:]))
    if form.is_wide:
        return Spectrum(form, np.sqrt(squares), rows, None, least_lam)
    rows[:, form.norms == 0] = 0.0
    return Spectrum(form, np.sqrt(squares), None, rows, least_lam)


def _least_relative_lam(form: StandardForm, dropped: Array) -> float:
    """The least λ/d₁² at which leaving out these vectors leaves the coefficients nine digits.

    Their d² is lost in rounding, but d may not be: their share of Āᵀz̄, over λ, belongs in u.
    """
    correlations = form.correlations
    unseen = form.tdot(dropped @ form.target @ dropped) if form.is_wide else dropped @ correlations
    error, allowed = linalg.norm(unseen), 1e-9 * linalg.norm(correlations)
    return float(error / (allowed - error)) if error < allowed else np.inf


def by_svd(form: StandardForm) -> Spectrum:
    """The spectrum by an SVD, with the rank decided on columns of unit length."""
    space = RowSpace.of(form.array(), form.model.design.tolerance, form.norms)
    rank = min(space.rank, form.greatest_rank)
    if rank == 0:
        return Spectrum(form, np.zeros(0), space.left.T[:0], space.right[:0])
    core = space.values[:rank, None] * space.right[:rank] * space.units
    sizes = form.norms[form.norms > 0]
    left, values, right = _graded_svd(core) if sizes.max() > 30 * sizes.min() else _svd(core)
    right[:, form.norms == 0] = 0.0
    return Spectrum(form, values, left.T @ space.left.T[:rank], right)


def _svd(array: Array) -> tuple[Array, Array, Array]:
    return linalg.svd(array, full_matrices=False, check_finite=False)  # type: ignore[no-any-return]


def _graded_svd(array: Array) -> tuple[Array, Array, Array]:
    """U, d and Vᵀ by one-sided Jacobi, which keeps the digits of small singular values."""
    values, right, left, work, _, failed = lapack.dgejsv(array.T, joba=2, jobr=0, jobt=0, jobp=1)
    if failed:
        raise SolverError("the singular value decomposition did not converge")
    values *= work[0] / work[1]
    # A large column magnifies the rounding in a small singular vector: take that back out.
    for _ in range(3):
        right -= right @ np.triu(left.T @ (array @ right) / values[:, None], 1)
    return left, values, right.T


def _secular_roots(weights: Array, poles: Array, radii: Array, start: float) -> list[float]:
    """Each x >= 0 with ‖weights/(poles + x)‖ = radius, by Newton's method on the reciprocal.

    That is concave and nearly linear, so after at most one step the iterates rise to the root.
    """
    x = np.full(radii.size, start if weights.any() else 0.0)
    for iteration in range(200 if weights.any() else 0):
        inverses = 1 / np.add.outer(x, poles)
        largest = np.abs(terms := weights * inverses).max(axis=1)
        squares = (terms / largest[:, None]) ** 2  # which can neither overflow nor all vanish
        sums = squares.sum(axis=1)
        steps = (largest * np.sqrt(sums) / radii - 1) * sums / np.vecdot(squares, inverses)
        if not (moves := (steps > 2 * EPS * x) | (iteration < 2)).any():
            break
        x = np.maximum(x + moves * steps, 0.0)
    return list(x.tolist())

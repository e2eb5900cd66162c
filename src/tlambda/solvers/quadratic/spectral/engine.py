"""All three forms of g(b) = ‖Lb‖², each by the cheapest factorization that is accurate."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.spectral import one_lam
from tlambda.solvers.quadratic.spectral.spectrum import Spectrum, by_eigenvalues, by_svd
from tlambda.solvers.quadratic.spectral.standard_form import StandardForm
from tlambda.util.arrays import EPS

FEW_POINTS = 3
SMALL = 30
"""With no more rows or columns than this, the full SVD costs nothing worth saving."""
MIXED_UNITS = 1e4
"""Past this `unit_ratio`, the standard form has lost too much of the small columns."""


class Spectral(Engine):
    name = "spectral"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.form, self._points, self._guess = StandardForm(self.model), points, 0.0
        self._mixes_units = self.form.unit_ratio > MIXED_UNITS
        side = min(self.form.shape)
        self._uses_gram = side > SMALL and (self.design.is_dense or side <= SPARSE_FACTOR_LIMIT)

    def start_from(self, solution: Solution) -> None:
        """Newton's method on the secular equation begins at the solver's multiplier."""
        self._guess = solution.lam if 0 < solution.lam < np.inf else 0.0

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        if self._points <= FEW_POINTS and self._uses_gram and not self._mixes_units:
            quick = [solution for lam in lams if (solution := one_lam.by_cholesky(self.form, lam))]
            if len(quick) == len(lams):
                return quick
        return self._without_cholesky(lams)

    def _without_cholesky(self, lams: Sequence[float]) -> list[Solution]:
        if self._mixes_units:
            return one_lam.by_stacking(self.form, lams)
        if spectrum := self.spectrum(min(lams)):
            return _solutions(spectrum, lams)
        return [one_lam.by_iteration(self.form, lam) for lam in lams]

    def least_squares(self) -> Solution:
        return self._without_cholesky([0.0])[0]

    def constrained(self, t: float) -> Solution | None:
        if self._mixes_units:
            slack = self.least_squares()
            return slack if t >= self.penalty.value(slack.coef) * (1 - 64 * EPS) else None
        return self._root(lambda spectrum: spectrum.lam_for_budget(t, self._guess))

    def residual(self, rss: float) -> Solution | None:
        most = float(self.form.target @ self.form.target) + self.design.offset

        def lam_of(spectrum: Spectrum) -> float:
            least = most - float(spectrum.scores @ spectrum.scores)
            if rss < 1e-4 * most:  # the subtraction has cancelled the digits that matter
                least = float(self.design.rss(spectrum.coefs(np.zeros(1))[0]))
            return spectrum.lam_for_surplus(rss - least, self._guess)

        return self._root(lam_of)

    def spectrum(self, lam: float) -> Spectrum | None:
        """One that is accurate from λ up; None where that would make large sparse data dense."""
        if self._uses_gram and lam >= self._rough.least_lam:
            return self._rough
        return self._exact

    @cached_property
    def _rough(self) -> Spectrum:
        return by_eigenvalues(self.form)

    @cached_property
    def _exact(self) -> Spectrum | None:
        fits = self.design.is_dense or self.form.root.ndim == 2
        n, p = self.form.shape
        return by_svd(self.form) if fits or n * p <= SPARSE_FACTOR_LIMIT**2 else None

    def _root(self, lam_of: Callable[[Spectrum], float]) -> Solution | None:
        spectrum = None if self._mixes_units else self.spectrum(np.inf)
        if spectrum and lam_of(spectrum) < spectrum.least_lam:
            spectrum = self._exact
        return _solutions(spectrum, [lam_of(spectrum)])[0] if spectrum else None


def _solutions(spectrum: Spectrum, lams: Sequence[float]) -> list[Solution]:
    levels = np.array(lams, dtype=float)
    return list(map(Solution, spectrum.coefs(levels), lams, spectrum.df(levels).tolist()))

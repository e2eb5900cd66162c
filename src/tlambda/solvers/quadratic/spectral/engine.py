"""All three forms of g(b) = ‖Lb‖², each by the cheapest factorization that is accurate.

The problem is put in standard form, and solved by Cholesky at a few λ or by the SVD at many. A
budget or a residual bound is a secular equation in λ (Hansen, "Rank-Deficient and Discrete
Ill-Posed Problems", 1998). That, and LSMR on large sparse data, iterate down to rounding error.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from tlambda.data.design import SPARSE_FACTOR_LIMIT, iterative_least_squares
from tlambda.data.row_space import RowSpace
from tlambda.duality.solver import Request
from tlambda.model import Model
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.spectral.spectrum import (
    GRAM_CONDITION,
    Spectrum,
    by_eigenvalues,
    by_svd,
)
from tlambda.solvers.quadratic.spectral.standard_form import StandardForm
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.threads import cached_property, one_pool

FEW_POINTS = 3
SPARSE_FROM = 500
"""With more columns than this, making a sparse X and a sparse L dense costs the most."""
SMALL = 30
"""With no more rows or columns than this, the full SVD costs nothing worth saving."""
MIXED_UNITS = 1e4
"""Past this `unit_ratio`, the standard form has lost too much of the small columns."""


class Spectral(Engine):
    name, is_exact = "spectral", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.form, self._points, self._guess = StandardForm(self.model), points, 0.0
        self._mixes_units = self.form.unit_ratio > MIXED_UNITS
        side = min(self.form.shape)
        self._uses_gram = side > SMALL and (self.design.is_dense or side <= SPARSE_FACTOR_LIMIT)

    @classmethod
    def pays(cls, model: Model, form: Form | None, request: Request, points: int) -> bool:
        """Not for a few fits to large sparse data, which the cone program keeps sparse."""
        is_large = not model.design.is_dense and model.design.p > SPARSE_FROM
        is_diagonal = model.structure is not None and model.structure.is_absolute
        return is_diagonal or not (is_large and points <= 30 and request.solver == "auto")

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        return super().prefers_reduced(model, points) and not cls.is_one_small_fit(model, points)

    def start_from(self, solution: Solution) -> None:
        """Start Newton's method on the secular equation at this solution's λ."""
        self._guess = solution.lam if 0 < solution.lam < np.inf else 0.0

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        if self._points <= FEW_POINTS and self._uses_gram and not self._mixes_units:
            quick = [solution for lam in lams if (solution := _by_cholesky(self.form, lam))]
            if len(quick) == len(lams):
                return quick
        return self._without_cholesky(lams)

    def _without_cholesky(self, lams: Sequence[float]) -> list[Solution]:
        if self._mixes_units:
            return _by_stacking(self.form, lams)
        if spectrum := self.spectrum(min(lams)):
            return _solutions(spectrum, lams)
        return [_by_iteration(self.form, lam) for lam in lams]

    def least_squares(self) -> Solution:
        return self._without_cholesky([0.0])[0]

    def constrained(self, t: float) -> Solution | None:
        if self._mixes_units:
            slack = self.least_squares()
            return slack if t >= self.penalty.value(slack.coef) * (1 - 64 * EPS) else None
        return next(iter(self.constrained_path([t])))

    def constrained_path(self, ts: Sequence[float]) -> Iterable[Solution | None]:
        found = self._roots(lambda s: s.lams_for_budgets(ts, self._guess)) if ts else []
        return found or super().constrained_path(ts)

    def residual(self, rss: float) -> Solution | None:
        most = float(self.form.target @ self.form.target) + self.design.offset

        def lam_of(spectrum: Spectrum) -> float:
            least = most - float(spectrum.scores @ spectrum.scores)
            if rss < 1e-4 * most:  # the subtraction has cancelled the digits that matter
                least = float(self.design.rss(spectrum.coefs(np.zeros(1))[0]))
            return spectrum.lam_for_surplus(rss - least, self._guess)

        return next(iter(self._roots(lambda spectrum: [lam_of(spectrum)])), None)

    def spectrum(self, lam: float) -> Spectrum | None:
        """A spectrum that is accurate from λ up; None if it would make large sparse data dense."""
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

    def _roots(self, lams_of: Callable[[Spectrum], list[float]]) -> list[Solution]:
        """The solutions at the λ that `lams_of` finds; none if no spectrum is accurate enough."""
        spectrum = None if self._mixes_units else self.spectrum(np.inf)
        lams = lams_of(spectrum) if spectrum else []
        if spectrum and min(lams) < spectrum.least_lam and (spectrum := self._exact):
            lams = lams_of(spectrum)
        return _solutions(spectrum, lams) if spectrum else []


def _solutions(spectrum: Spectrum, lams: Sequence[float]) -> list[Solution]:
    levels = np.array(lams, dtype=float)
    return list(map(Solution, spectrum.coefs(levels), lams, spectrum.df(levels).tolist()))


@one_pool
def _by_cholesky(form: StandardForm, lam: float) -> Solution | None:
    """The solution at λ by Cholesky; None if Gram + λI is too ill-conditioned, even scaled."""
    gram = form.gram()
    gram = gram if gram.flags.f_contiguous else gram.T
    size = len(gram)
    sizes = np.full(size, form.norms @ form.norms / size) if form.is_wide else form.norms**2
    gram.flat[:: size + 1] += lam
    factor, failed = lapack.dpotrf(gram, lower=True, overwrite_a=True)
    if failed:
        return None
    right = form.target if form.is_wide else form.correlations
    solved = lapack.dpotrs(factor, right, lower=True)[0]
    inverse_diagonal = squared_norms(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T)
    # The trace of the equilibrated inverse stands in for the condition number.
    if inverse_diagonal @ (sizes + lam) > GRAM_CONDITION:
        return None
    df = form.free_rank + max(float((1 - lam * inverse_diagonal).sum()), 0.0)
    return Solution(form.coef(form.tdot(solved) if form.is_wide else solved), lam, df)


def _by_stacking(form: StandardForm, lams: Sequence[float]) -> list[Solution]:
    """The solutions by least squares on A over √λ·L, which keeps columns of unequal units apart.

    Sorted rows and pivoted columns make QR accurate however unequal both are (Powell and Reid), so
    λ = 0 is simply a λ too small to move the fit.
    """
    design = form.model.design.reduced
    space = design.row_space or RowSpace.of(design.matrix.rows(), design.tolerance)
    data = space.values[:, None] * space.right * space.units
    root = np.vstack([form.root, _unseen_directions(form) * linalg.norm(form.root)])
    target = np.append(design.target @ space.left, np.zeros(len(root)))
    vanishing = EPS * space.values.min() * space.units.min() / linalg.norm(root)

    def solve(lam: float) -> Solution:
        stacked = np.vstack([data, max(np.sqrt(lam), vanishing) * root])
        order = np.argsort(-np.abs(stacked).max(axis=1))
        q, r, pivots = linalg.qr(stacked[order], mode="economic", pivoting=True)
        coef = linalg.solve_triangular(r, target[order] @ q)[np.argsort(pivots)]
        return Solution(coef, lam, float(squared_norms(q[order < space.rank]).sum()))

    return list(map(solve, lams))


def _unseen_directions(form: StandardForm) -> Array:
    """Orthonormal rows spanning the changes in b that alter neither the fit nor g."""
    basis, free = form.model.null_space, form.model.free_space
    if basis is None or free is None or free.rank == basis.shape[1]:
        return np.zeros((0, form.model.design.p))
    unseen = basis @ (linalg.null_space(free.right) / free.units[:, None])
    return np.linalg.qr(unseen)[0].T


def _by_iteration(form: StandardForm, lam: float) -> Solution:
    """The solution at λ by LSMR on Ā over √λ·I, for sparse data with no small side.

    Scaling the columns speeds it up, except where a small λ alone decides between solutions.
    """
    typical = np.median(form.norms[form.norms > 0] ** 2) if form.norms.any() else 0.0
    is_decisive = lam > (0.1 if form.is_wide else 1e-6) * typical
    units = np.sqrt(form.norms**2 + lam) if is_decisive else np.ones(form.shape[1])
    return Solution(form.coef(iterative_least_squares(form, form.target, units, lam)), lam)

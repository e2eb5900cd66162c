"""Ridge as shrinkage along the principal directions of the data."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use

from tlambda.duality.levels import checked_level
from tlambda.errors import InputError, require_instance
from tlambda.penalties.term_sum import DENSE_LIMIT
from tlambda.penalties.terms import Squares
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.solvers.quadratic.spectral import Spectral
from tlambda.solvers.quadratic.spectral.spectrum import GRAM_CONDITION, Spectrum
from tlambda.util.arrays import Array, as_number, read_only
from tlambda.util.tolerances import RIGOROUS_TOL

UNIT_RATIO_LIMIT = 1e7
"""A matrix L adds columns together, which past this leaves the small ones under nine digits."""


@dataclass(frozen=True, eq=False, repr=False)
class RidgeSVD(Displayed):
    """A = U·diag(d)·Vᵀ for the centred, scaled, weighted data A, cut to its rank.

    Attributes:
        singular_values: d, largest first.
        directions: V, a column for each singular value, in scaled coefficients.
        scores: Uᵀy, how much of the centred y lies along each component.
        left: U, a row for each row of the data; None for streamed data.
        free_df: the degrees of freedom of the unpenalized features.
    """

    singular_values: Array
    directions: Array
    scores: Array
    left: Array | None
    free_df: int

    def shrinkage(self, lam: float) -> Array:
        """Return dⱼ²/(dⱼ² + λ), the share of each component that ridge keeps."""
        squares = self.singular_values**2
        return squares / (squares + checked_level("penalized", lam))

    def components(self, lam: float) -> Array:
        """Return each component's part of each row's fitted value, less the fit at λ = inf."""
        if self.left is None:
            raise InputError("components() needs the rows, which streamed data does not keep")
        return self.left * (self.shrinkage(lam) * self.scores)

    def df(self, lam: float) -> float:
        """Return Σ dⱼ²/(dⱼ² + λ), plus `free_df`. The intercept is not counted."""
        return float(self.shrinkage(lam).sum()) + self.free_df

    def lam_for_df(self, df: float) -> float:
        """Return the λ with this many degrees of freedom."""
        values, df = self.singular_values, as_number(df, "df")
        kept, lost = df - self.free_df, self.free_df + values.size - df
        if kept < 0 or lost < 0:
            raise InputError(
                f"df={df:g} cannot be reached; use a df from {self.free_df} to {self.df(0):g}"
            )
        if lost == 0 or kept == 0:
            return np.inf if lost else 0.0
        # The root if every singular value were the smallest, or the largest.
        low, high = np.log(lost / kept) + 2 * np.log(values[[-1, 0]])
        root = scipy.optimize.brentq(
            lambda x: self.df(np.exp(x)) - df, low - 10, high + 10, xtol=1e-14
        )
        return float(np.exp(root))

    def summary(self) -> Summary:
        values = self.singular_values.tolist()
        rows = [[j, d, d * d, abs(float(self.scores[j]))] for j, d in enumerate(values)]
        header = ["component", "singular value", "lam that halves it", "size in y"]
        return Summary("Ridge through the SVD", [("rank", len(values))], header, rows)


def ridge_svd(problem: Problem) -> RidgeSVD:
    """Return the singular values and principal directions of a ridge or Tikhonov problem.

    With penalty weights, a matrix L or unpenalized features, they are those of the equivalent
    plain ridge problem, and the directions are orthonormal in the penalty's inner product.
    """
    require_instance(problem, Problem, "problem")
    design, spectrum = problem.design, spectrum_of(problem, "ridge_svd")
    directions, left = spectrum.form.move(spectrum.right).T, None
    if design.source is None:
        left = left_vectors(problem, spectrum)
        if design.weights is not None:
            roots = np.sqrt(design.weights)[:, None]
            left = read_only(
                np.divide(left, roots, out=np.full_like(left, np.nan), where=roots > 0)
            )
    values, scores = read_only(spectrum.values), read_only(spectrum.scores)
    return RidgeSVD(values, read_only(directions), scores, left, spectrum.form.free_rank)


def is_ridge(problem: Problem) -> bool:
    """Whether g(b) = ‖Lb‖², for one response under squared loss and no side constraints."""
    is_single = not (problem.design.transform.responses or problem._several)
    return is_single and problem.loss.is_quadratic and problem._model.is_quadratic


def spectrum_of(problem: Problem, caller: str, lam: float = 0.0) -> Spectrum:
    """Return a ridge problem's SVD, accurate from λ up; refuse any other in `caller`'s name."""
    problem.design.require_squared(caller)
    problem._require_one(caller, "use cross_validate")
    if problem.design.transform.responses:
        raise InputError(f"{caller} takes one response; pose a problem for each column of y")
    known = problem._model.structure
    if known and known._has_only(Squares) and not known.is_quadratic:
        raise InputError(
            f"{caller} factors the penalty's matrix densely, which it does for at most "
            f"{DENSE_LIMIT:,} columns, and this problem has {known.p:,}; use path()"
        )
    if not is_ridge(problem):
        given = "subject_to" if problem.subject_to else f"penalty {problem.penalty}"
        raise InputError(
            f"{caller} needs tl.Ridge or tl.Tikhonov with no side constraints, but the problem "
            f"has {given}; path() and cross_validate take any problem"
        )
    engine = Spectral(problem._model, RIGOROUS_TOL, points=100)
    if engine.form.unit_ratio > UNIT_RATIO_LIMIT:
        raise InputError(
            f"{caller} cannot apply L to columns whose sizes differ by a factor of "
            f"{engine.form.unit_ratio:.1e}, past its limit of {UNIT_RATIO_LIMIT:g}; use "
            "scale='standard', or cross_validate"
        )
    spectrum = engine.spectrum(lam)
    if spectrum is None:
        n, p = problem.design.matrix.shape
        raise InputError(
            f"{caller} needs a dense SVD, too large for this sparse X of {n} × {p}; pass "
            "X.toarray() if it fits in memory, or use cross_validate"
        )
    return spectrum


def left_vectors(problem: Problem, spectrum: Spectrum) -> Array:
    """Return U on the problem's own rows, even where the SVD is of their triangular factor."""
    values, design = spectrum.values, problem.design
    if spectrum.form.model.design is design:
        left = spectrum.left.T
    else:
        left = design.matrix.dot(spectrum.form.move(spectrum.right / values[:, None])).T
    is_even = values.max(initial=0) ** 2 <= GRAM_CONDITION * values.min(initial=np.inf) ** 2
    if is_even and design.weights is None:
        return left
    # Small singular values, and heavy rows, cost U its orthogonality to itself and the free fit.
    free = free_directions(problem)
    basis, triangle = np.linalg.qr(np.hstack([free, left]))
    return np.asarray(basis * np.copysign(1.0, triangle.diagonal()))[:, free.shape[1] :]


def free_directions(problem: Problem) -> Array:
    """Return an orthonormal basis of what the intercept and the unpenalized features can fit."""
    design, free = problem.design, problem._model.free_space
    weights = np.ones(design.target.size) if design.weights is None else design.weights
    level = np.sqrt(weights / design.transform.total_weight)[:, None]
    return np.hstack([level[:, : design.transform.intercept], free.left if free else level[:, :0]])

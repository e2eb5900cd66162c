"""RSS(b) = ‖target − matrix·b‖² + offset: the data as every engine sees it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from tlambda.data.centring import centre, constant_columns, divisors, is_constant
from tlambda.data.columns import Marks
from tlambda.data.factor import Factor
from tlambda.data.features import Features, is_frame, learn_features
from tlambda.data.kronecker import KroneckerMatrix
from tlambda.data.matrix import DenseMatrix, Matrix
from tlambda.data.misreads import LastRow, is_categorical, require_classes
from tlambda.data.offsets import checked_offset, require_logged
from tlambda.data.row_space import RowSpace, rank_tolerance
from tlambda.data.sample import Sample, without_idle_classes
from tlambda.data.stream import Chunks, Source, Stream, chunk_stream, one_per_row
from tlambda.data.stream_dask import dask_stream, is_dask
from tlambda.data.stream_sample import Outcomes, StreamedSample
from tlambda.data.transform import Scale, Transform, check_options
from tlambda.data.triangular import triangular_factor
from tlambda.errors import InputError
from tlambda.losses import Loss, Squared, as_loss
from tlambda.losses.base import CoupledLoss
from tlambda.losses.reading import read
from tlambda.util.arrays import EPS, Array, as_vector, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, residual_rounding

SPARSE_FACTOR_LIMIT = 2000
"""Sparse data with more columns than this is never reduced to a dense factor."""

REPEATED_SVD_LIMIT = 20_000_000
"""The most entries in the SVD of X ⊗ I."""


@dataclass(frozen=True, eq=False)
class Design:
    """Checked, centred, scaled and weighted data. It shares no memory with the caller's."""

    matrix: Matrix
    target: Array
    transform: Transform
    offset: float = 0.0
    weights: Array | None = None
    """The rows' weights, whose square roots are already in `matrix` and `target`."""
    y: Array | None = None
    """As it was given, for splitters that stratify."""
    source: Source | None = None
    """Set for streamed data, whose own rows are not those of `matrix`."""
    sample: Sample | None = None
    """Set under any loss but the squared one. `target` is then only a rough linear predictor."""

    @classmethod
    def from_data(
        cls,
        X: Any,
        y: Any,
        *,
        intercept: bool = True,
        scale: Scale = "none",
        weights: Any = None,
        loss: Loss | str = "squared",
        offset: Any = None,
        strata: Any = None,
    ) -> "Design":
        """From whatever a user may pass as X."""
        check_options(intercept, scale)
        loss = as_loss(loss)
        given, y = y, y if strata is None else loss.stratified(y, strata)
        if is_dask(X):
            return cls.from_stream(dask_stream(X, y, weights, offset), intercept, scale, loss)
        numeric, features = learn_features(X, given, weights, offset, strata)
        design = cls.from_numbers(numeric, y, features, intercept, scale, weights, loss, offset)
        if is_frame(X) and design.y is not None:
            LastRow.of(numeric, design.y).refuse_totals("the last row")
        return design

    @classmethod
    def from_chunks(
        cls,
        chunks: Chunks,
        intercept: bool,
        scale: Scale,
        features: Features | None = None,
        loss: Loss | str = "squared",
    ) -> "Design":
        check_options(intercept, scale)
        return cls.from_stream(chunk_stream(chunks, features), intercept, scale, as_loss(loss))

    @classmethod
    def from_numbers(
        cls,
        X: Any,
        y: Any,
        features: Features,
        intercept: bool,
        scale: Scale,
        weights: Any,
        loss: Loss | str = "squared",
        offset: Any = None,
    ) -> "Design":
        """From a float64 array or a sparse matrix whose columns are `features`."""
        n, p = X.shape
        _require_some(n, p)
        loss = as_loss(loss)
        if weights is not None:
            weights = one_per_row(as_vector(weights, "weights", nonnegative=True), "weights", n)
            y, offset = without_idle_classes(loss, y, weights, offset)
        given, (y, classes) = y, loss.encode(y)
        one_per_row(y if y.ndim == 1 else y[:, 0], "y", n)
        responses, has_offset = loss.responses(given, classes) or (), offset is not None
        offset = checked_offset(offset, n, len(responses))
        counted = n if weights is None else int(np.count_nonzero(weights))
        _require_counted(counted)
        require_logged(loss, offset)
        known = read(loss, y, len(responses) or 1)
        rough = known.rough_predictor(y, offset).reshape(n, -1)
        target, y_mean, *_ = centre(rough, weights, intercept, name="y")
        z = target.rows().ravel()
        matrix, x_mean, x_scale, correlations = centre(
            X, weights, intercept, scale, z=None if responses else z
        )
        total = float(n if weights is None else weights.sum())
        scaling = (
            features,
            bool(intercept),
            scale,
            x_mean,
            x_scale,
            y_mean if responses else y_mean.item(),
        )
        constant = () if intercept else constant_columns(X, weights)
        fractional = weights is not None and bool((weights % 1).any())
        transform = Transform(*scaling, counted, total, constant, fractional, has_offset, responses)
        sample = None
        if type(loss) is not Squared:
            sample = Sample.of(known, matrix, y, weights, offset, transform.y_mean, classes)
            loss.require_fit(sample.y, transform.intercept)
        if responses:
            matrix = KroneckerMatrix.of(matrix, len(responses))
        design = cls(matrix, z, transform, weights=weights, y=y, sample=sample)
        if correlations is not None:
            vars(design)["correlations"] = correlations
        return design

    @classmethod
    def from_stream(cls, stream: Stream, intercept: bool, scale: Scale, loss: Loss) -> "Design":
        """All targets but the last ride in the factor as columns of X."""
        outcomes, p = Outcomes.of(stream, loss, intercept), stream.features.count
        source = Source(stream, outcomes.targets)
        _require_some(source.length, p)
        _require_counted(source.whole.n)
        design = cls.from_factor(source.whole, stream.features, intercept, scale)
        transform = replace(design.transform, has_offset=source.first.has_offset)
        if responses := source.first.responses:
            rows, means, scales = design.matrix.rows(), transform.x_mean, transform.x_scale
            target = np.column_stack([rows[:, p:] * scales[p:], design.target]).ravel()
            matrix = KroneckerMatrix.of(design.matrix.take(np.arange(p)), len(responses))
            design = replace(design, matrix=matrix, target=target)
            transform = replace(
                transform,
                x_mean=means[:p],
                x_scale=scales[:p],
                y_mean=np.append(means[p:], transform.y_mean),
                constant=tuple(j for j in transform.constant if j < p),
                responses=responses,
            )
        sample = None if type(loss) is Squared else StreamedSample(stream, outcomes, transform)
        return replace(design, transform=transform, source=source, sample=sample)

    @classmethod
    def from_factor(
        cls,
        factor: Factor,
        features: Features,
        intercept: bool,
        scale: Scale,
        shift: Array | float = 0.0,
    ) -> "Design":
        """From reduced rows. `shift` was taken off them earlier, and has left its rounding."""
        low, high = factor.low, factor.high
        constant = is_constant(low, high) | is_constant(low + shift, high + shift)
        rows, offset = factor.centred()
        rows[:, constant] = 0.0
        with np.errstate(all="ignore"):  # `centre` names a column whose squares overflow
            sd = np.sqrt(squared_norms(rows.T) / factor.weight)
        x_scale = divisors(scale, sd, low, np.where(constant, low, high))[:-1]
        mean = factor.origin + factor.drift
        if not intercept:
            rows, offset, mean = factor.about(0.0), 0.0, np.zeros_like(mean)
        unscaled = centre(rows[:, :-1], None, False).matrix
        target = centre(rows[:, -1:], None, False, name="y").matrix.rows().ravel()
        array = unscaled.rows() if scale == "none" else unscaled.rows() / x_scale
        matrix = DenseMatrix(array, unscaled.norms / x_scale)
        scaling = (features, bool(intercept), scale, mean[:-1], x_scale, float(mean[-1]))
        fixed = () if intercept else np.flatnonzero(((low == high) & (low + shift != 0))[:-1])
        fractional = abs(factor.weight - round(factor.weight)) > 1e-9 * factor.weight
        transform = Transform(*scaling, factor.n, factor.weight, tuple(map(int, fixed)), fractional)
        return cls(matrix, target, transform, 0.0 if constant[-1] else offset)

    def require_classes(self, y: Any) -> None:
        """Refuse labels in the user's y that look misread. A stream has checked its own."""
        if self.sample and self.y is not None and not is_categorical(y):
            require_classes(self.sample.classes, self.y)

    def with_offset_column(self, name: Any) -> "Design":
        """The same design, whose fits read their offset from this column of a frame, if named."""
        if not isinstance(name, str):
            return self
        features = replace(self.transform.features, marks=Marks(offset=name))
        return replace(self, transform=replace(self.transform, features=features))

    @cached_property
    def p(self) -> int:
        """The number of coefficients: features times responses."""
        return self.matrix.shape[1]

    @property
    def n(self) -> int:
        """The number of residuals that count: rows times responses."""
        return self.transform.n * self.transform.K

    @property
    def freedom(self) -> int:
        """`n` less the intercepts, which bounds the rank of the matrix."""
        return self.n - self.transform.intercept * self.transform.K

    @cached_property
    def base(self) -> Matrix:
        """The matrix with one column a feature, whatever the number of responses."""
        return self.matrix.base if isinstance(self.matrix, KroneckerMatrix) else self.matrix

    @property
    def loss(self) -> Loss:
        return self.sample.loss.given if self.sample else Squared()

    @property
    def classes(self) -> Any:
        """The sorted labels, under a loss for classes; otherwise None."""
        return self.sample.classes if self.sample else None

    @property
    def loss_size(self) -> float:
        """About as much loss as features could remove."""
        return self.sample.size if self.sample else self.tss

    @property
    def least_loss(self) -> float:
        """The loss of a perfect fit."""
        return self.sample.saturated if self.sample else 0.0

    @property
    def is_signal(self) -> bool:
        """Whether X is a sparse diagonal matrix, whose columns no centring makes dependent."""
        return self.matrix.diagonal() is not None

    def require_squared(self, what: str, remedy: str = "") -> None:
        if self.sample is not None:
            raise InputError(
                f"{what} is only for squared loss, and this problem has loss {self.loss}"
                + (remedy and f"; {remedy}")
            )

    @cached_property
    def is_dense(self) -> bool:
        return isinstance(self.matrix, DenseMatrix)

    @property
    def tolerance(self) -> float:
        """The rank tolerance for this much data."""
        return rank_tolerance(self.transform.n, self.base.shape[1])

    @cached_property
    def tss(self) -> float:
        """RSS at b = 0."""
        return float(self.target @ self.target) + self.offset

    @cached_property
    def correlations(self) -> Array:
        """Aᵀz."""
        return self.matrix.tdot(self.target)

    def residuals(self, coefs: Array) -> Array:
        return self.target - self.matrix.dot(coefs)

    def rounding(self, coefs: Array) -> Any:
        """The rounding error in the length of each residual."""
        return residual_rounding(np.sqrt(self.tss), np.abs(coefs) @ self.matrix.norms)

    def rss(self, coefs: Array) -> Array:
        return squared_norms(self.residuals(coefs)) + self.offset

    @property
    def reduced(self) -> "Design":
        """The same RSS from p rows, where the data has more; otherwise this design itself."""
        return self._square if self._is_reducible else self

    @property
    def _is_reducible(self) -> bool:
        n, p = self.base.shape
        return n > p and (isinstance(self.base, DenseMatrix) or p <= SPARSE_FACTOR_LIMIT)

    def _factored(self) -> tuple[Matrix, Array, Array]:
        """The triangular factor of `base`, and each response's target and constant on it."""
        if not isinstance(self.matrix, KroneckerMatrix):
            return triangular_factor(self.matrix, self.target, self.correlations)
        columns = self.target.reshape(-1, self.matrix.K)
        return triangular_factor(self.base, columns, self.base.tdot(columns.T).T)

    @cached_property
    def _square(self) -> "Design":
        matrix, target, constants = self._factored()
        if isinstance(self.matrix, KroneckerMatrix):
            matrix = replace(self.matrix, base=matrix)
        return Design(matrix, target.ravel(), self.transform, self.offset + float(constants.sum()))

    def each_response(self) -> list["Design"]:
        """Several responses in memory as a design each, with one factor and one SVD for all."""
        K, means = self.transform.K, self.transform.y_mean.tolist()
        unreduced = self.base, self.target.reshape(-1, K), np.zeros(K)
        matrix, columns, constants = self._factored() if self._is_reducible else unreduced
        parts = [
            (matrix, target.copy(), replace(self.transform, responses=(), y_mean=mean), constant)
            for target, mean, constant in zip(columns.T, means, constants.tolist(), strict=True)
        ]
        first = Design(*parts[0])
        return [first, *(_Sibling(*part, first=first) for part in parts[1:])]

    def as_sample(self) -> Sample:
        """The rows of data in memory. Under squared loss, `target` is √w·(y − offset − mean)."""
        if self.sample:
            return self.sample
        assert self.y is not None
        y, weights, mean = self.y, self.weights, self.transform.y_mean
        offset = 0 * y
        if self.transform.has_offset:
            roots = 1.0 if weights is None else np.sqrt(weights + (weights == 0))
            offset = y - mean - (self.target.reshape(y.shape).T / roots).T
        return Sample.of(self.loss, self.base, y, weights, offset, mean, None)

    @cached_property
    def row_space(self) -> RowSpace | None:
        """The SVD of `reduced`, or None where only a large sparse matrix is at hand."""
        if self.reduced is not self:
            return self.reduced.row_space
        (n, p), matrix = self.matrix.shape, self.matrix
        if isinstance(matrix, KroneckerMatrix) and matrix.is_whole and n * p <= REPEATED_SVD_LIMIT:
            one = replace(self, matrix=matrix.base, target=self.target[:: matrix.K]).row_space
            return one and one.repeated(matrix.K)
        if not self.is_dense and n * p > max(4 * self.matrix.stored, 250_000):
            return None
        return RowSpace.of(self.matrix.rows(), self.tolerance, self.matrix.norms)

    @cached_property
    def curved_space(self) -> tuple[Array, Array]:
        """The directions of b that a loss which couples rows can see, whose images are orthonormal;
        and the matrix that gives the coordinates of any b in them."""
        space, rows = self.row_space, self.as_sample()
        assert space is not None
        assert isinstance(rows.loss, CoupledLoss)
        basis = (space.right / space.units).T / space.values
        values, vectors = np.linalg.eigh(rows.loss.gram(0 * rows.base, rows.X, basis))
        seen = vectors[:, values > KKT_TOL * values.max(initial=1.0)]
        coordinates = seen.T * space.values @ space.right
        is_seen = np.linalg.norm(coordinates, axis=0) > KKT_TOL
        return basis @ seen, coordinates * space.units * is_seen

    @property
    def has_full_rank(self) -> bool:
        """Whether least squares is known to have one solution."""
        if self.freedom < self.p:
            return False
        if self.matrix.diagonal() is not None:
            return True
        return self.row_space is not None and self.row_space.rank == self.p

    @cached_property
    def ordinary_solution(self) -> Array:
        """One minimizer of RSS, whatever its penalty."""
        if self.row_space is None:
            return self.iterate_least_squares(self.target)
        return self.row_space.solve(self.reduced.target)

    def removable(self, coef: Array) -> float:
        """RSS(b) minus the least RSS, without subtracting them."""
        residual = self.reduced.residuals(coef)
        if self.row_space is None:
            return float(squared_norms(self.matrix.dot(self.iterate_least_squares(residual))))
        return float(squared_norms(residual @ self.row_space.left))

    def iterate_least_squares(self, target: Array) -> Array:
        """A minimizer of ‖target − A·b‖ by LSMR, which needs no factor."""
        norms = self.matrix.norms
        return iterative_least_squares(self.matrix, target, np.where(norms > 0, norms, np.inf))


@dataclass(frozen=True, eq=False)
class _Sibling(Design):
    """Another target on the matrix of `first`, whose SVD it borrows if it needs one."""

    first: Design = field(kw_only=True)

    @cached_property
    def row_space(self) -> RowSpace | None:
        # A model that excludes features puts another matrix in a copy of this design.
        return self.first.row_space if self.matrix is self.first.matrix else super().row_space


def iterative_least_squares(matrix: Any, target: Array, units: Array, lam: float = 0.0) -> Array:
    """argmin ‖target − matrix·b‖² + λ‖b‖², by LSMR on the columns divided by `units`."""
    (n, p), damping = matrix.shape, np.sqrt(lam) / units
    operator = LinearOperator(
        (n + p, p),
        lambda v: np.append(matrix.dot(v / units), damping * v),
        lambda r: matrix.tdot(r[:n]) / units + damping * r[n:],
        dtype=float,
    )
    padded, steps = np.append(target, np.zeros(p)), 20 * min(n, p) + 100
    scaled: Array = lsmr(operator, padded, atol=EPS, btol=EPS, conlim=0, maxiter=steps)[0]
    return scaled / units


def _require_some(n: int, p: int) -> None:
    if n == 0 or p == 0:
        raise InputError(f"X is empty: it has {n} rows and {p} columns")


def _require_counted(n: int) -> None:
    if n == 0:
        raise InputError("weights are all zero; at least one row needs a positive weight")

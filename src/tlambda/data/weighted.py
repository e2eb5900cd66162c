"""A quadratic model of a smooth loss, written as the least-squares problem that engines take."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.data.centring import centre
from tlambda.data.design import Design
from tlambda.data.factor import Factor, merge, require_room
from tlambda.data.matrix import BLOCK_ENTRIES, DenseMatrix
from tlambda.data.sample import Sample
from tlambda.losses.base import CoupledLoss
from tlambda.util.arrays import Array, as_dense, reciprocal
from tlambda.util.tolerances import ROUNDING


class Expansion(NamedTuple):
    """ℓ(η + d) − ℓ(η) ≈ gradient·d + ½Σ curvature·relative(d)², for each of some rows."""

    eta: Array
    gradient: Array
    curvature: Array
    coef: Array


def least_squares_design(
    design: Design, expand: Callable[[Sample], Expansion], factor: Factor | None = None
) -> tuple[Design, Callable[[Array], Any]]:
    """The design without the intercepts, and their best `shift` as a function of b.

    The columns keep the problem's scale. `factor` is that of all the rows, if it is at hand.
    """
    assert design.sample is not None
    sample, transform, K = design.sample, design.transform, design.sample.K
    if isinstance(sample.loss, CoupledLoss):
        return _coupled_design(design, sample, sample.loss, expand(sample)), lambda coef: 0.0
    if K == 1 and design.source is None:
        eta, gradient, curvature, _ = expand(sample)
        weights = sample.weights * curvature / 2
        working = eta - sample.base - gradient * reciprocal(curvature)
        matrix, means, *_ = centre(sample.X, weights, transform.intercept)
        target, (mean,), *_ = centre(working[:, None], weights, transform.intercept, name="y")
        weighted = Design(matrix, target.rows().ravel(), transform, weights=weights)
        return weighted, lambda coef: float(mean + (sample.origin - means) @ coef)

    factor = factor or sample.scan(partial(factor_of, expand), lambda *both: merge(both))
    ones, rows = np.hsplit(factor.about(0.0), [K])
    count = sample.intercepts(transform.intercept)
    basis, triangle = np.linalg.qr(ones[:, :count])
    sizes, shares = np.linalg.norm(rows, axis=0), np.zeros((count, rows.shape[1]))
    for _ in range(2):  # the second projection removes what cancellation left
        shares += (along := basis.T @ rows)
        rows = rows - basis @ along
    rows[:, np.linalg.norm(rows, axis=0) <= ROUNDING * sizes] = 0.0
    means = np.pad(np.linalg.lstsq(triangle, shares, rcond=0)[0], ((0, K - count), (0, 0)))

    def shift_of(coef: Array) -> Any:
        level = means[:, -1] - means[:, :-1] @ coef + sample.origin @ sample.shaped(coef)
        return level if K > 1 else level.item()

    return Design(DenseMatrix.of(rows[:, :-1].copy()), rows[:, -1].copy(), transform), shift_of


def _coupled_design(design: Design, rows: Sample, loss: CoupledLoss, at: Expansion) -> Design:
    """A root of the Hessian, found on orthonormal columns so that X's condition is not squared."""
    basis, coordinates = design.curved_space
    values, vectors = np.linalg.eigh(loss.gram(at.eta, rows.X, basis) / 2)
    roots = np.sqrt(np.maximum(values, ROUNDING * values.max(initial=ROUNDING)))
    slopes = (rows.weights * at.gradient) @ rows.X @ basis @ vectors
    matrix = (vectors * roots).T @ coordinates
    target = matrix @ at.coef - slopes / (2 * roots)
    matrix = np.pad(matrix, ((0, 1), (0, 0)))  # there may be no direction
    return Design(DenseMatrix.of(matrix), np.append(target, 0.0), design.transform)


def factor_of(expand: Callable[[Sample], Expansion], rows: Sample) -> Factor:
    """The factor of [Rᵢ ⊗ (1, xᵢ) | working response], for RᵢᵀRᵢ half of row i's Hessian."""
    (n, p), K, loss = rows.X.shape, rows.K, rows.smooth
    require_room(n * K, width := (p + 1) * K + 1)
    X = rows.X.tocsr() if sparse.issparse(rows.X) else rows.X
    eta, gradient, q, _ = expand(rows)
    working = loss.relative(q, eta - rows.base) - gradient * reciprocal(q)
    working, q = working.reshape(n, K), q.reshape(n, K)

    def piece(some: slice) -> Factor:
        block = as_dense(X[some])
        roots = np.sqrt(rows.weights[some, None] * q[some] / 2)
        units = np.broadcast_to(np.eye(K), (len(block), K, K))
        R = loss.relative(q[some, None], units).swapaxes(1, 2) * roots[:, :, None]
        table = np.empty((len(block), K, width))
        table[..., :K], table[..., -1] = R, roots * working[some]
        for k in range(K):
            np.multiply(R[..., k, None], block[:, None], out=table[..., K + k : -1 : K])
        return Factor.of(table.reshape(-1, width), None)

    step = max(BLOCK_ENTRIES // (K * width), 2 * p + 4)
    pieces = (piece(slice(start, start + step)) for start in range(0, n or 1, step))
    return reduce(lambda *both: merge(both), pieces)

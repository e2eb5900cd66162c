"""Tall data as a square problem: ‖z − A·b‖² = ‖c − R·b‖² + a constant."""

from contextlib import nullcontext

import numpy as np
from scipy.linalg import lapack

from tlambda.data.matrix import BLOCK_ENTRIES, DenseMatrix, Matrix
from tlambda.util.arrays import Array, squared_norms
from tlambda.util.threads import one_pool


def triangular_factor(
    matrix: Matrix, target: Array, correlations: Array
) -> tuple[Matrix, Array, Array]:
    """R, c and the constant, given Aᵀz: by Cholesky where that is safe, else by QR.

    z may have several columns, and each then has its own c and constant.
    """
    p, gram = matrix.shape[1], matrix.gram()
    factor = safe_cholesky(gram.copy(), matrix.norms)
    if factor is None:
        rows = compressed_rows(matrix, target)
        rotated = rows[:p, p:].reshape(correlations.shape)
        rest = np.sum(rows[p:, p:] ** 2, axis=0).reshape(target.shape[1:])
        return DenseMatrix(rows[:p, :p].copy(), matrix.norms), rotated.copy(), rest
    solvable = factor + np.diag(matrix.norms == 0)
    rotated = lapack.dtrtrs(solvable, correlations, trans=1)[0]
    total = squared_norms(target.T)
    constant = total - squared_norms(rotated.T)
    if np.any(constant < 1e-3 * total):  # the subtraction cancelled
        residual = target - matrix.dot(lapack.dtrtrs(solvable, rotated)[0].T).T
        constant = squared_norms(residual.T)
    return DenseMatrix(factor, matrix.norms, gram), rotated, constant


@one_pool
def safe_cholesky(gram: Array, norms: Array) -> Array | None:
    """R with RᵀR = gram, or None where squaring the condition number has cost too many digits.

    `gram` is overwritten. A column of norm 0 gives a zero row and column.
    """
    dead = np.flatnonzero(norms == 0)
    units = np.where(norms > 0, norms, 1.0)
    gram /= units
    gram /= units[:, None]
    gram[dead, dead] = 1.0
    factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    # dtrcon works in the 1-norm, which typically overstates the condition number by √p.
    if failed or lapack.dtrcon(factor)[0] * 100 * np.sqrt(norms.size) < 1:
        return None
    factor *= norms
    return factor  # type: ignore[no-any-return]


def fold_rows(factor: Array, rows: Array) -> Array:
    """The triangular factor of a square upper-triangular `factor` stacked on more `rows`."""
    block = min(32, factor.shape[1])
    with one_pool if rows.size < BLOCK_ENTRIES / 4 else nullcontext():  # large ones repay threads
        return lapack.dtpqrt(0, block, factor, rows)[0]  # type: ignore[no-any-return]


def compressed_rows(matrix: Matrix, target: Array) -> Array:
    """The upper-triangular Householder factor of [A | z], which is at most square."""
    n, p = matrix.shape
    if n <= p:
        return np.asarray(np.linalg.qr(np.column_stack([matrix.rows(), target]), mode="r"))
    factor = np.zeros(2 * (p + target[0].size,))
    step = max(p, BLOCK_ENTRIES // max(p, 1))
    for start in range(0, n, step):
        rows = slice(start, start + step)
        factor = fold_rows(factor, np.column_stack([matrix.rows(rows), target[rows]]))
    return factor

"""Ways to solve one λ at a time without the SVD."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, lsmr

from tlambda.data.row_space import RowSpace
from tlambda.results.solution import Solution
from tlambda.solvers.quadratic.spectral.spectrum import GRAM_CONDITION
from tlambda.solvers.quadratic.spectral.standard_form import StandardForm
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.threads import one_pool


@one_pool
def by_cholesky(form: StandardForm, lam: float) -> Solution | None:
    """None where Gram + λI is too ill-conditioned, even with its diagonal made 1."""
    gram = form.gram()
    gram = gram if gram.flags.f_contiguous else gram.T
    size = len(gram)
    sizes = np.full(size, form.norms @ form.norms / size) if form.is_wide else form.norms**2
    gram[np.diag_indices(size)] += lam
    factor, failed = lapack.dpotrf(gram, lower=True, overwrite_a=True)
    if failed:
        return None
    right = form.target if form.is_wide else form.tdot(form.target)
    solved = lapack.dpotrs(factor, right, lower=True)[0]
    inverse_diagonal = squared_norms(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T)
    # The trace of the equilibrated inverse stands in for the condition number.
    if inverse_diagonal @ (sizes + lam) > GRAM_CONDITION:
        return None
    df = form.free_rank + max(float((1 - lam * inverse_diagonal).sum()), 0.0)
    return Solution(form.coef(form.tdot(solved) if form.is_wide else solved), lam, df)


def by_stacking(form: StandardForm, lams: Sequence[float]) -> list[Solution]:
    """Least squares on A over √λ·L, which unlike Ā keeps columns of unequal units apart.

    Sorted rows and pivoted columns make QR accurate however unequal both are (Powell and Reid),
    so λ = 0 is simply a λ too small to move the fit.
    """
    design = form.model.design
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


def by_iteration(form: StandardForm, lam: float) -> Solution:
    """LSMR on Ā over √λ·I, for sparse data with no small side.

    Scaling the columns speeds it up, except where a small λ alone decides between solutions.
    """
    rows, columns = form.shape
    typical = np.median(form.norms[form.norms > 0] ** 2) if form.norms.any() else 0.0
    is_decisive = lam > (0.1 if form.is_wide else 1e-6) * typical
    units = np.sqrt(form.norms**2 + lam) if is_decisive else np.ones(columns)
    damping = np.sqrt(lam) / units
    operator = LinearOperator(
        (rows + columns, columns),
        lambda v: np.append(form.dot(v / units), damping * v),
        lambda r: form.tdot(r[:rows]) / units + damping * r[rows:],
        dtype=float,
    )
    target: Array = np.append(form.target, np.zeros(columns))
    steps = 20 * min(form.shape) + 100
    scaled = lsmr(operator, target, atol=EPS, btol=EPS, conlim=0, maxiter=steps)[0]
    return Solution(form.coef(scaled / units), lam)

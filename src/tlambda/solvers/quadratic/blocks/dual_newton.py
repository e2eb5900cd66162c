"""min ‖z − A·b‖² + λ·g(b) by Newton's method on the dual, for several λ with one n × n factor.

At the minimum b = scales·u, for u = soft(2Aᵀr, λ·l1), so a step in r needs only the factor of
M = I + 2A·diag(scales)·Aᵀ, however large the support. Under squares, scales = 1/(λ·l2). Under group
norms, scales = ‖bₖ‖/(λ·radiusₖ), and those lengths are found along with r, by sequential quadratic
programming (Nocedal and Wright, "Numerical Optimization", chapter 18). Every matrix is formed once,
in the midst of the λ. It stops when z − A·b − r and the groups' KKT residuals are within a
tolerance, or stop falling.

With K responses whose groups are the rows of B, M is one n × n matrix for all of them.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix
from tlambda.errors import SolverError
from tlambda.solvers.blockwise.cholesky import damped_cholesky, solve_triangular
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.schur import SchurSteps
from tlambda.solvers.quadratic.blocks.axes import combined
from tlambda.solvers.quadratic.columns import unrolled
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES
from tlambda.util.arrays import Array, reciprocal, soft_threshold, squared_norms

ITERATIONS, STALLED = 16, 0.8
"""The most steps on one factor, and the share of the error that a step may leave."""

NEAR = 0.93
"""A group at 0 may enter if it would at this share of λ."""

SINGLE_PRECISION = 1e6
"""Up to this trace, rounding M to float32 does not slow convergence."""


def is_curved(g: Grouping) -> bool:
    """Whether there are norms everywhere, or else squares everywhere, as the method needs."""
    return bool((g.radii.all() and not g.l2.any()) or (g.l2.all() and not g.radii.any()))


@np.errstate(all="ignore")  # a step that overflows is not taken
def dual_newton(
    A: Matrix,
    target: Array,
    g: Grouping,
    coefs: Array,
    lams: Array,
    tolerances: Array,
    budgets: Array | None = None,
) -> Array:
    """The coefficients at each of a column of λ, improved from the guesses `coefs`.

    `tolerances` are lengths of a residual. Under group norms there may be `budgets`. `lams` are
    then guesses too, and are overwritten.
    """

    def shrunk(residuals: Array) -> Array:
        v = A.tdot(2 * residuals)
        return soft_threshold(v, lams * g.l1) if g.l1.any() else v

    has_norms, residuals = g.radii.any(), target - A.dot(coefs)
    scales = g.lengths(coefs) / (lams * g.radii) if has_norms else 1 / (lams * g.l2)
    M, groups = RowFactor(A, scales * (coefs != 0)), None
    # A lone guess lies on no line of solutions, and its errors swamp its u until r has moved.
    delay = 1 if len(lams) == 1 else 0
    for turn in range(ITERATIONS):
        u = shrunk(residuals)
        mismatch = target - residuals - A.dot(found := scales * u)
        if has_norms and turn == delay:
            groups = Lengths(A, M, g, g.norms(coefs), u, lams)
        # A column seldom has more than a quarter of the mismatch along it.
        errors = np.sqrt(squared_norms(mismatch)) / 4
        if groups:
            errors = np.maximum(errors, groups.error(gradient := groups.gradient(u)))
        if budgets is not None:
            shares = budgets / g.value(found)
            errors += np.abs(shares - 1) * np.linalg.norm(target) / 4
            found *= shares[:, None]
        error = (errors / tolerances).max()
        if not turn:
            least = error
        elif error < STALLED * least or error <= 1:
            coefs, least = found, error
            if error <= 1:
                break
        elif turn > 2:  # the first errors are mostly the start's
            break
        whitened = M.solve(mismatch, "T")
        whitened = groups.step(gradient, whitened) if groups else whitened
        residuals += M.solve(whitened, "N") / M.multiples
        if groups:
            if budgets is not None and turn:
                groups.meet(budgets, residuals)
            scales = groups.scales()
    return coefs


class RowFactor:
    """The Cholesky factor F of M at the mean scales. Each λ's own M is about a multiple of FᵀF."""

    def __init__(self, A: Matrix, scales: Array) -> None:
        base, K, _ = unrolled(A)
        scales = 2 * scales[:, ::K]
        traces, roots = scales @ base.norms**2 + 1e-300, np.sqrt(scales.mean(axis=0))
        self.dtype = np.float32 if traces.mean() < SINGLE_PRECISION else np.float64
        used = np.flatnonzero(roots)
        weights = sparse.csr_array(
            (roots[used], used, np.arange(used.size + 1)), (used.size, roots.size)
        )
        scaled = combined(base.rows(), weights, self.dtype)
        hessian = scaled @ scaled.T
        hessian.flat[:: len(hessian) + 1] += 1
        self.factor = damped_cholesky(hessian)
        share = np.mean(self.factor.diagonal() ** -2.0)  # about that of I in M
        self.multiples = share + (1 - share) * traces[:, None] / traces.mean()

    def solve(self, rows: Array, trans: str) -> Any:
        """Each row times F⁻¹ for "T", or F⁻ᵀ for "N". Scaling keeps float32 within its range."""
        size, n = np.abs(rows).max() or 1.0, len(self.factor)
        columns = rows.reshape(len(rows), n, -1).mT.reshape(-1, n).T / size
        found = solve_triangular(self.factor, columns, trans).T.reshape(len(rows), -1, n)
        return np.multiply(found.mT, size, dtype=float, order="C").reshape(rows.shape)


class Lengths:
    """The norms ‖bₖ‖ of the groups in or near the support. They solve a lasso."""

    def __init__(
        self, A: Matrix, M: RowFactor, g: Grouping, lengths: Array, u: Array, lams: Array
    ) -> None:
        self.g, self.lams, self.multiples, radii = g, lams, M.multiples, g.radii[g.starts[:-1]]
        self.near = near = np.flatnonzero(
            (lengths + (g.norms(u) > NEAR * lams * radii)).any(axis=0)
        )
        if near.size**2 > DENSE_ENTRIES:
            raise SolverError("too many groups are near the support for Newton's method")
        self.values, zeros = lengths[:, near], np.zeros(near.size)
        self.lasso = Grouping.of(radii[near], zeros, zeros, near)
        directions = u.sum(axis=0) * reciprocal(g.lengths(u.sum(axis=0)))
        units = g.norms(directions * A.norms) + 1e-300  # about the lengths of A·directions
        # A group's image A·direction is a combination of the columns, times a row of K `mixes`.
        base, K, _ = unrolled(A)
        weights = directions if K == 1 else np.ones(units.size)
        rays = sparse.csr_array(
            (weights / units[g.labels[::K]], np.arange(weights.size), g.starts // K)
        )
        images = solve_triangular(M.factor, combined(base.rows(), rays[near], M.dtype), "T")
        self.units, self.images = units[near], images * units[near]
        self.mixes = directions.reshape(-1, K)[near].T if K > 1 else np.ones((1, near.size))
        mixes: Any = self.mixes.astype(M.dtype)
        hessian = (images.T @ images) * (2 * mixes.T @ mixes)
        lam = float(np.mean(M.multiples * lams))
        self.steps = SchurSteps(hessian, self.units, self.lasso, self.values, lam)

    def gradient(self, u: Array) -> Array:
        """The loss's gradient in the group norms."""
        return -self.g.norms(u)[:, self.near]

    def error(self, gradient: Array) -> Any:
        """The length of a change in r that would account for the KKT residual."""
        kkt = self.lasso.kkt_residual(self.values, gradient, self.lams)
        return (np.abs(kkt) / (2 * self.units)).max(axis=1, initial=0.0)

    def step(self, gradient: Array, whitened: Array) -> Array:
        """Take a Newton step in the norms, and return the whitened mismatch that remains."""
        mismatch = whitened.reshape(len(whitened), len(self.images), -1)
        along = (np.tensordot(mismatch, self.images, (1, 0)) * self.mixes).sum(axis=1)
        old, slopes = self.values, self.multiples * gradient - 2 * along
        self.values = self.steps(old, slopes, 0 * old, self.multiples * self.lams).clip(min=0.0)
        moves = np.tensordot((self.values - old)[:, None] * self.mixes, self.images, (2, 1))
        return whitened - moves.mT.reshape(whitened.shape)

    def meet(self, budgets: Array, residuals: Array) -> None:
        """Move each row's norms, r and λ to its budget, along the curve through all the rows."""
        misses = (budgets - self.values @ self.lasso.l1)[:, None]
        for rows in (self.values, residuals, self.lams):
            rows += misses * np.gradient(rows, budgets, axis=0) * (rows != 0)

    def scales(self) -> Array:
        """The scales ‖bₖ‖/(λ·radiusₖ), for each coefficient and each λ."""
        scales = np.zeros((len(self.lams), self.g.starts.size - 1))
        scales[:, self.near] = self.values.clip(min=0.0) / (self.lams * self.lasso.l1)
        return scales.take(self.g.labels, axis=1)

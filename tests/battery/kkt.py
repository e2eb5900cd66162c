"""The judge of middling problems: the KKT conditions at the coefficients that were returned.

Clarabel looks for the subgradients and multipliers. A coefficient is at a kink of g or at a bound
of 0 only if it is exactly 0, so one that is nearly 0 fails.
"""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
from battery.terms import UndecidedError
from scipy import linalg, sparse


class Local:
    """Terms near x: the derivatives of the smooth ones, and the rows at a kink or a bound."""

    def __init__(self, terms, x, near, exact_zeros):
        def is_active(D, c):
            is_exact = exact_zeros & ((D != 0).sum(axis=1) == 1) & (c == 0)
            return abs(D @ x - c) <= np.where(is_exact, 0, near)

        def rows(parts, active):
            return [
                (w[keep], D[keep], c[keep])
                for w, D, c in parts
                if (keep := is_active(D, c) == active).any()
            ]

        norms = {True: [], False: []}
        for w, D, c in terms.norms:
            norms[is_active(D, c).all()].append((w, D, c))
        smooth = replace(terms, absolutes=rows(terms.absolutes, False), norms=norms[False])
        _, self.gradient, self.hessian = smooth.expansion(x)
        self.boxes, self.balls, self.below, self.equal = (
            [w[:, None] * D for w, D, _ in parts]
            for parts in (
                rows(terms.absolutes, True),
                norms[True],
                rows(terms.below, True),
                terms.equal,
            )
        )
        self.fixed = np.vstack([0 * x, *self.boxes, *self.balls, *self.below, *self.equal])

    def subgradient(self, factor, constraints):
        """Any subgradient times `factor`, plus any normal of the constraints, in cvxpy."""
        total = factor * cp.Constant(self.gradient)
        for kind in ("boxes", "balls", "below", "equal"):
            for D in getattr(self, kind):
                u = cp.Variable(len(D), nonneg=kind == "below")
                total = total + sparse.csr_array(D.T) @ u
                if kind in ("boxes", "balls"):
                    constraints.append((cp.abs(u) if kind == "boxes" else cp.norm(u)) <= factor)
        return total


def minimum(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        with warnings.catch_warnings(action="ignore"):
            problem.solve("CLARABEL", tol_feas=1e-10, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    except cp.SolverError as error:
        raise UndecidedError("Clarabel failed on the KKT conditions") from error
    return problem.value


class KktJudge:
    def __init__(self, case):
        self.case = case

    def _local(self, fit):
        """L and g near the fit, and the size of g's slope. Vast coefficients loosen nothing."""
        case, x = self.case, self.case.point(fit)
        near = 1e-11 * np.clip(abs(fit.coef).max(), 1e-3 * case.typical, 1e4 * case.typical)
        loss, g = Local(case.loss, x, 1e-9 * case.unit, False), Local(case.g, x, near, True)
        return loss, g, max(abs(g.gradient).max(), bool(g.boxes or g.balls)) or case.typical

    def _is_stationary(self, loss, of_loss, g, of_g, free=0):
        constraints = []
        total = loss.subgradient(of_loss, constraints) + g.subgradient(of_g, constraints) + free
        return minimum(cp.norm_inf(total), constraints) <= 1e-6

    def is_t_min(self, t, lowest):
        loss, g, slope = self._local(lowest)
        is_same = abs(t - lowest.t) <= 1e-9 * (abs(t) + self.case.typical * slope)
        return is_same and self._is_stationary(loss, 0, g, 1 / max(slope, self.case.typical))

    def is_t_max(self, t, fit):
        """Whether the fit has the least loss, and the least g of those that do."""
        loss, g, slope = self._local(fit)
        # The fits of least loss agree wherever the loss curves. Elsewhere it is an exact penalty.
        curved = np.c_[linalg.orth(loss.hessian, 1e-12), 0 * g.gradient]
        weight, free = cp.Variable(bounds=[0, 1e6]), curved @ cp.Variable(curved.shape[1])
        return (
            abs(t - fit.t) <= 1e-6 * t + 1e-12
            and self.is_solution(fit)
            and self._is_stationary(loss, weight / self.case.gradient_size, g, 1 / slope, free)
        )

    def is_lam_max(self, lam, lowest):
        """Whether λ is the least at which the fit at t_min meets the conditions."""
        loss, g, _ = self._local(lowest)
        size, least, constraints = self.case.gradient_size, cp.Variable(nonneg=True), []
        if abs(g.gradient).max() <= 1e-11 * self.case.typical:  # rounding, at a smooth minimum
            g.gradient *= 0
        total = loss.subgradient(1 / size, constraints) + g.subgradient(least, constraints)
        right = size * minimum(least, [*constraints, total == 0])
        return lam == right or abs(lam - right) <= 1e-6 * lam + 1e-9 * size < np.inf

    def is_solution(self, fit):
        loss, g, slope = self._local(fit)
        size = max(fit.lam * slope, 1e-3 * self.case.gradient_size)
        return self._is_stationary(loss, 1 / size, g, fit.lam / size)

    def is_multiplier(self, fit, t):
        return self.is_solution(fit)

    def df(self, fit):
        """The trace of −∂η/∂offset on the face, less the intercept.

        Rows at a kink add their rank, and the rest is smooth in the directions that they leave.
        """
        loss, g, _ = self._local(fit)
        face = linalg.null_space(g.fixed, 1e-11)
        left = linalg.null_space(np.vstack([g.fixed, loss.fixed]), 1e-11)
        curve, bend = (left.T @ each.hessian @ left for each in (loss, g))
        size = abs(loss.hessian).max() + fit.lam * abs(g.hessian).max()
        inverse = linalg.pinvh(curve + fit.lam * bend, atol=1e-12 * size, rtol=0)
        at_kinks = face.shape[1] - left.shape[1]
        return at_kinks + np.trace(inverse @ curve) - max(1, self.case.K - 1)

"""L + λ·g in θ, which holds the coefficients in order of their groups, and then the intercepts."""

from collections.abc import Sequence

import numpy as np

from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.util.arrays import Array, Indices


class Objective:
    """Coefficients that are excluded, or whose columns are 0, have no entry in θ."""

    def __init__(self, model: Model) -> None:
        assert model.penalty.structure is not None and model.bounds is not None
        known, design, sample = model.penalty.structure, model.design, model.sample
        self.sample, self.loss = sample, sample.smooth
        self.y, self.weights = sample.columns_of_y, sample.weights[:, None]
        groups, self.p, K = known.groups, design.p, sample.K
        order = np.argsort(groups.labels, kind="stable")
        order = order[design.matrix.norms[order] > 0]
        count = sample.intercepts(design.transform.intercept)
        *parts, _, labels, starts = Grouping.on(known, order)
        l1, l2, radii = (np.pad(part, (0, count)) for part in parts)
        bounds = np.hstack([model.bounds[:, order], np.outer([-np.inf, np.inf], np.ones(count))])
        labels = np.append(labels, starts.size + np.arange(count))
        self.g = Grouping.of(l1, l2, radii, labels, np.ascontiguousarray(bounds))
        self.free = np.flatnonzero(self.g.slopes + self.g.l2 == 0)
        self.entries = np.append(order, self.p + np.arange(count))
        self.norms = np.append(design.matrix.norms[order], [self.weights.sum() ** 0.5] * count)
        self.exact = WorkingSet(sample.X, np.ones(self.p // K), K, *np.divmod(self.entries, K))

    def eta(self, theta: Array) -> Array:
        used = np.flatnonzero(theta.any(axis=0))
        eta = self.exact.take(used, 0.25).product(theta[:, used])
        eta += self.sample.base.reshape(len(self.y), -1)
        return eta

    def theta(self, fits: Sequence[Solution]) -> Array:
        sample, thetas = self.sample, []
        for fit in fits:
            level = np.atleast_1d(fit.shift - sample.origin @ sample.shaped(fit.coef))
            thetas.append(np.append(fit.coef, level - level[-1] * self.loss.is_shift_invariant))
        return np.array(thetas)[:, self.entries]

    def solution(self, found: Array, lam: float, df: int | None) -> Solution:
        sample, theta = self.sample, np.zeros(self.p + self.sample.K)
        theta[self.entries] = found
        coef, level = theta[: self.p], theta[self.p :].reshape(sample.base.shape[1:])
        shift = level + sample.origin @ sample.shaped(coef)
        return Solution(coef, lam, df, solver="batch newton", shift=shift)

    def intercepts(self, used: Indices) -> int:
        return int(np.count_nonzero(self.entries[used] >= self.p))

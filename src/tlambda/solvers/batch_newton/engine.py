"""min L(b) + λ·g(b) along a path, for a smooth L and a g of absolute values, squares and groups.

Method: proximal Newton (Lee, Sun and Saunders, 2014) on a working set, for a batch of neighbouring
    λ at once: one matrix product gives all their gradients, and one Hessian serves them all. After
    each round of steps all columns are checked, and the batch slides past the λ that are solved.
    For budgets, each λ is one more unknown.
Stopping rule: each entry's KKT residual is within a small share of λ, or its own rounding error.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import SolverError
from tlambda.losses.base import CoupledLoss
from tlambda.results.solution import Solution
from tlambda.solvers.batch_newton.batch import Batch
from tlambda.solvers.batch_newton.objective import Objective
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.util.arrays import Array, Indices, Mask, reciprocal
from tlambda.util.lanes import LANES
from tlambda.util.threads import cached_property, one_pool

BATCH, SPAN = 12, 2.5
"""The most values of λ in a batch, and the greatest ratio between them."""

ROUNDS = 10
"""How many rounds in a row may solve nothing. Each halves the batch."""

STEPS = 10
"""The most steps to a rough solution, and again from there to a fine one."""

SLOW, MOST_EFFORT = 1e-2, 8
"""A round that leaves this share of its error shows that coordinate descent is slow on this data.
Later rounds then double the effort in `steps_for`, up to this limit."""

ROUGH, FINE, FINEST = 1e-3, 2e-9, 1e-12
"""KKT residuals, relative to λ."""

FEW = 100
"""This many entries may always enter at once. A set this small is solved to more digits."""

GROWTH, SHARE = 3, 0.35
"""The most that may enter: this multiple of the last round's, or this share of those used."""

MARGIN = 0.9
"""Entries that would enter at this share of λ are taken too, which saves rounds."""

SINGLE = 5e-7
"""The relative error of a product in single precision."""

LARGE = 2e7
"""Where the Hessian takes more multiplications than this, steps are in single precision."""


class Iterate(NamedTuple):
    lam: float
    theta: Array
    gradient: Array
    df: int | None = None
    t: float = 0.0


class BatchNewton:
    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self._entered, self._effort = objective, tol, 0, 1
        self.sample, self.g, self.norms = objective.sample, objective.g, objective.norms
        self.exact, self.n = objective.exact, len(objective.y)

    @one_pool
    @np.errstate(all="ignore")  # a step that overflows is too long, and is cut
    def path(self, levels: Sequence[float], null: Solution, are_budgets: bool) -> list[Solution]:
        """Solutions at falling λ or rising budgets. It stops at the first that stalls."""
        objective, theta = self.objective, self.objective.theta([null])
        slopes = objective.weights * objective.loss.gradient(objective.eta(theta), objective.y)
        solved = [Iterate(null.lam, theta[0], self.exact.gradient(slopes)[0])]
        left = np.array(levels if are_budgets else _with_steps(null.lam, levels))
        solutions, pending, rounds = list[Solution](), list[Iterate](), 0
        with suppress(SolverError):
            while left.size and rounds < ROUNDS:
                # With few rows for each coefficient, the Hessian changes faster along the path.
                known, used = (solved + pending)[-2:], np.count_nonzero(solved[-1].theta)
                size = BATCH if self.n > 10 * used and not self.sample.is_sparse else LANES
                batch = left[: min(size, self.sample.room) >> rounds or 1]
                lams = self._multipliers(known, batch) if are_budgets else batch.copy()
                lams[: len(pending)] = [iterate.lam for iterate in pending[: lams.size]]
                lams = lams[np.cumprod(lams * SPAN >= lams[0], dtype=bool)]
                if isinstance(objective.loss, CoupledLoss) and self.n <= 10 * used:
                    known, lams = self._within_reach(known, lams)
                budgets, is_asked = batch[: lams.size], np.isin(batch[: lams.size], levels)
                found, count = self._round(
                    lams, budgets if are_budgets else None, is_asked, known, pending
                )
                wanted = compress(found[:count], is_asked)
                solutions += [objective.solution(it.theta, it.lam, it.df) for it in wanted]
                solved, pending = (solved + found[:count])[-2:], found[count:]
                left, rounds = left[count:], 0 if count else rounds + 1
        vars(self).pop("_single", None)  # its memory is needed for the certificates
        return solutions

    def _within_reach(self, known: list[Iterate], lams: Array) -> tuple[list[Iterate], Array]:
        """The λ up to the first whose guess has a greater objective than the nearest iterate; or
        if there are none, that iterate alone and one λ. A bad guess would spoil the Hessian."""
        theta = np.vstack([known[-1].theta, _extrapolated(known, lams)[0]])
        losses, ts = self.sample.summands(self.objective.eta(theta)), self.g.value(theta)
        count = np.cumprod(losses[1:] - losses[0] <= lams * (ts[0] - ts[1:])).sum()
        return (known, lams[:count]) if count else (known[-1:], lams[:1])

    def _multipliers(self, known: list[Iterate], budgets: Array) -> Array:
        """A guess at each budget's λ, with log λ linear in t; 0 for those too far to guess."""
        far, near = known[0], known[-1]
        if near.lam == np.inf:  # then b is about −∇L/(λ·l2)
            lams = np.sqrt(
                self.g.unblocked(0.0, near.gradient) ** 2 @ reciprocal(self.g.l2) / 2 / budgets[:1]
            )
        elif far.t < near.t and near.lam < far.lam < np.inf:
            lams = near.lam * (near.lam / far.lam) ** ((budgets - near.t) / (near.t - far.t))
            lams[0] = max(lams[0], near.lam / SPAN)
        else:
            lams = np.array([0.8 * near.lam])
        return np.pad(lams, (0, budgets.size - lams.size))

    @np.errstate(all="ignore")
    def null_fit(self) -> list[Solution]:
        """The least loss with only the unpenalized entries, unless that stalls."""
        free, theta = self.objective.free, np.zeros(self.norms.size)
        if not free.size:
            return [self.objective.solution(theta, np.inf, 0)]
        columns, g, norms = self.exact.take(free, 1.0), self.g.take(free), self.norms[free]
        with suppress(SolverError):
            for _ in range(ROUNDS):
                batch = Batch(self.sample, columns, g, norms, theta[None, free], np.ones((1, 1)))
                batch.converge(0.0, STEPS)
                theta[free] = batch.theta[0]
                if batch.errors(0.0)[0] <= 1:
                    return [self.objective.solution(theta, np.inf, self._rank(batch, 0, free))]
        return []

    def _round(
        self,
        lams: Array,
        budgets: Array | None,
        is_asked: Mask,
        known: list[Iterate],
        pending: list[Iterate],
    ) -> tuple[list[Iterate], int]:
        """A batch's iterates on one working set, and how many of the first are solved."""
        (theta, ahead), pending = _extrapolated(known, lams), pending[: lams.size]
        for row, iterate in zip(theta, pending, strict=False):
            row[:] = iterate.theta
        theta = theta.clip(*self.g.bounds)
        chosen = self._chosen(theta, [known[-1], *pending[:1], ahead], lams[-1])
        is_large = self.n * chosen.size**2 > LARGE
        fine = min(FINE if is_large or chosen.size > FEW else FINEST, self.tol / 5)
        precision = np.where(is_asked, fine, ROUGH)[:, None]
        whole, exact = self.exact, self.exact.take(chosen, 0.25)
        g, norms, quick = self.g.take(chosen), self.norms[chosen], exact
        if is_large and not self.sample.is_sparse:
            whole = self._single
            quick = whole.take(chosen, 0.8) if exact.X is self.exact.X else exact.single(norms)
        batch = Batch(
            self.sample,
            quick,
            g,
            norms,
            theta[:, chosen],
            lams[:, None],
            budgets,
            self.exact.peaks[chosen],
            self._effort,
        )

        error = SINGLE * (batch.gradient_bound + batch.drift)
        if quick is not exact and (error > batch.allowed(ROUGH)).any():
            batch.refresh(exact)

        first_error = batch.errors(precision)[0]
        # A λ that is still far off, or needs other columns, is left for the next round.
        batch.converge(precision, STEPS, enough=ROUGH / 2)
        batch.refresh(exact)
        gradient, slopes = whole.gradient(batch.slopes), batch.slopes.copy("K")
        near = self._near(chosen, gradient, batch.lams)
        if count := self._count_solved(batch, ROUGH, near, gradient[:, near]):
            precision[count:] = np.inf
            batch.converge(precision, STEPS)
            if (SINGLE * batch.drift > batch.allowed(precision)).any():
                batch.refresh(exact)
                batch.converge(precision, STEPS)
            # The other columns' gradients have changed by no more than Cauchy and Schwarz allow.
            uncertainty = batch.length(batch.slopes - slopes) + SINGLE * batch.length(slopes)
            near = self._near(chosen, gradient[:count], batch.lams[:count], uncertainty[:count])
            gradient[:, near] = self.exact.take(near, 0.25).gradient(batch.slopes)
            count = min(count, self._count_solved(batch, precision, near, gradient[:, near]))
        if batch.errors(precision)[0] > max(SLOW * first_error, 1):
            self._effort = min(2 * self._effort, MOST_EFFORT)
        self._entered = int(np.sum(batch.theta.any(axis=0) & ~theta[:, chosen].any(axis=0)))
        theta[:, chosen], ts = batch.theta, g.value(batch.theta)
        dfs = [self._rank(batch, i, chosen) if i < count else None for i in range(lams.size)]
        return list(map(Iterate, batch.lams.ravel().tolist(), theta, gradient, dfs, ts)), count

    def _near(
        self, chosen: Indices, gradient: Array, lams: Array, uncertainty: Array | float = 0.0
    ) -> Indices:
        """The entries outside the working set that may violate the KKT conditions.

        Each gradient may be wrong by `uncertainty` times its column's norm.
        """
        largest = (np.abs(self.g.unblocked(0.0, gradient)) / lams).max(axis=0)
        largest += np.max(uncertainty / lams) * self.norms
        is_near = self.g.excess(largest) > 0
        is_near[chosen] = False
        return np.flatnonzero(is_near)

    def _count_solved(self, batch: Batch, precision: Any, near: Indices, gradient: Array) -> int:
        """How many leading rows meet `precision`, on the working set and on the entries `near`."""
        g = self.g.take(near)
        is_whole = g.excess(g.unblocked(0.0, gradient) / batch.lams) <= precision
        return int(np.cumprod(is_whole.all(axis=1) & (batch.errors(precision) <= 1)).sum())

    def _chosen(self, theta: Array, guides: list[Iterate], lam: float) -> Indices:
        """The next working set: the groups in use, and the worst violators at the `guides`."""
        is_used = self.g.lengths(1.0 * (theta.any(axis=0) | (self.g.slopes == 0))) > 0
        # A gradient may stay as it is while λ falls, or fall with it. This takes the mean.
        scaled = [it.gradient / np.sqrt(min(it.lam, SPAN**2 * lam) * lam) for it in guides]
        sizes = np.abs(self.g.unblocked(0.0, np.array(scaled)))
        excess = self.g.excess(sizes.max(axis=0) / MARGIN) * ~is_used
        room = max(FEW, int(GROWTH * self._entered), int(SHARE * is_used.sum()))
        least = np.partition(excess, -room)[-room] if np.count_nonzero(excess) > room else 0.0
        return np.flatnonzero(is_used | ((excess > 0) & (excess >= least)))

    def _rank(self, batch: Batch, row: int, chosen: Indices) -> int | None:
        """The degrees of freedom, where g is flat and the batch's own factor gives their rank."""
        g, theta = batch.g, batch.theta[row]
        is_used = ((theta != 0) | (g.slopes == 0)) & g.is_inside(theta)
        if g.l2.any() or g.radii.any() or (rank := batch.step.rank(is_used)) is None:
            return None
        is_flat = is_used[batch.quick.full_rows].all(axis=1) & self.sample.loss.is_shift_invariant
        return rank - int(is_flat.sum()) - self.objective.intercepts(chosen[is_used])

    @cached_property
    def _single(self) -> WorkingSet:
        return self.exact.single(self.norms)


def _extrapolated(known: list[Iterate], lams: Array) -> tuple[Array, Iterate]:
    """Guesses at θ for each λ, and at the iterate for the last.

    θ is linear in log λ but keeps its signs, and the gradient is linear in λ.
    """
    far, near = known[0], known[-1]
    theta, used = np.tile(near.theta, (lams.size, 1)), np.flatnonzero(near.theta)
    if not near.lam < far.lam < np.inf:
        return theta, near
    shares = np.minimum(np.log(lams / near.lam) / np.log(near.lam / far.lam), 2 * BATCH)
    guesses = near.theta[used] + np.outer(shares, near.theta[used] - far.theta[used])
    theta[:, used] = np.where(guesses * near.theta[used] > 0, guesses, 0.0)
    share = min((lams[-1] - near.lam) / (near.lam - far.lam), 2 * BATCH)
    gradient = near.gradient + share * (near.gradient - far.gradient)
    return theta, Iterate(lams[-1], theta[-1], gradient)


def _with_steps(start: float, lams: Sequence[float]) -> list[float]:
    """`lams` with further values between them, so that λ never falls by much more than half.

    A longer fall would make the last solution a poor warm start.
    """
    levels = list[float]()
    for lam in lams:
        while start < np.inf and (start := start / 2) > 1.2 * lam:
            levels.append(start)
        levels.append(start := lam)
    return levels

"""Sums over the risk sets of a partial likelihood, with no subtraction.

Each sum is a node of a graph whose leaves are the rows' w·exp η, and whose other nodes each add
two earlier ones. Nested risk sets make one chain, of running sums. With start times, the rows
whose intervals share a point make a chain on each side of it, as in an interval tree
(Edelsbrunner, 1980), and a risk set adds at most log n chains. A pass up the graph gives L, and a
pass back down its gradient, or the product of its Hessian with some columns.
"""

import math
from typing import Any

import numpy as np

from tlambda.util.arrays import Array, Indices, as_dense
from tlambda.util.jit import compiled, vectorized

WIDEST = 500.0
"""Where η spans more than this, exp η could underflow, so the sums are kept as logarithms."""

BLOCK = 48
"""How many columns go through the graph at once."""


class RiskSets:
    """L = Σ counts·log(sum at `nodes`) − w·η + constants, with one term for each row of `events`.

    Node n + j is the sum at children[j, 0] plus factors[j] times that at children[j, 1].
    """

    def __init__(self, y: Array, weights: Array, is_efron: bool) -> None:
        """y has the columns start, stop, status and stratum."""
        self.n = self.size = len(y)
        self.weights, self._joins = weights, list[tuple[Any, Any]]()
        ranks = np.unique(y[:, :2], return_inverse=True)[1].reshape(-1, 2)
        start, stop = ranks.T + (origin := y[:, 3].astype(int) * 2 * self.n)
        events = np.flatnonzero(y[:, 2])
        self.events = events = events[np.argsort(stop[events], kind="stable")]
        times, self.firsts, self.time, sizes = np.unique(stop[events], True, True, True)
        # Each row is at risk at the times of events from `low` up to `high`.
        first, low, high = np.searchsorted(times, [origin - 1, start, stop], "right")
        totals, sizes = np.bincount(self.time, weights[events])[self.time], sizes[self.time]
        fractions = 1 - is_efron * (np.arange(events.size) - self.firsts[self.time]) / sizes
        self.counts = totals / sizes if is_efron else weights[events]
        self.least = np.log(fractions * totals)

        # Efron's method counts the events that tie by a falling fraction, so they are added last.
        tied = np.flatnonzero(is_efron & (sizes > 1))
        high[events[tied]] -= 1
        self.nodes = self._at_risk(first, low, high, times.size)[self.time]
        lasts = np.searchsorted(self.time[tied], self.time[tied], "right") - 1
        together = self._chain(events[tied], self.time[tied])[lasts]
        self.constants = np.where(self.nodes < 0, np.log(fractions), 0.0)
        self.nodes[tied] = self._joined(self.nodes[tied], together, fractions[tied])
        children, self.factors = map(np.concatenate, zip(*self._joins, strict=True))
        self.children = children.astype(np.uint32)
        self.masses: Any = np.bincount(self.nodes, self.counts, self.size)
        del self._joins

    def _at_risk(self, first: Indices, low: Indices, high: Indices, count: int) -> Indices:
        """The node of each time's risk set, or −1 for none. A stratum's times begin at `first`."""
        levels = np.where(low == first, -1, np.frexp((low - 1) ^ (high - 1))[1] - 1)
        centres = np.where(low == first, low, (high - 1) >> levels << levels)
        nodes, times = np.full(count, -1), np.arange(count)
        sides = (low, centres, times), (-high, -centres, -times - 1)  # the second is mirrored
        for level in np.unique(levels[low < high]):
            for far, near, at in sides:
                rows = np.flatnonzero((levels == level) & (low < high) & (far < near))
                if (rows := rows[np.argsort(far[rows], kind="stable")]).size:
                    last = np.searchsorted(far[rows], at, "right") - 1
                    met = (last >= 0) & (at < near[rows[last]])
                    nodes[met] = self._joined(nodes[met], self._chain(rows, near[rows])[last[met]])
        return nodes

    def _chain(self, rows: Indices, groups: Indices) -> Indices:
        """The nodes of the running sums over these rows, which start again with each group."""
        later, nodes = np.flatnonzero(groups[1:] == groups[:-1]) + 1, rows.copy()
        nodes[later] = self.size + np.arange(later.size)
        self._joined(nodes[later - 1], rows[later])
        return nodes

    def _joined(self, left: Indices, right: Indices, factors: Any = 1.0) -> Indices:
        """New nodes for left + factors·right; or `right` itself, where `left` is −1."""
        new, nodes = np.flatnonzero(left >= 0), right.copy()
        nodes[new], self.size = self.size + np.arange(new.size), self.size + new.size
        self._joins.append((np.c_[left, right][new], np.broadcast_to(factors, left.shape)[new]))
        return nodes

    def _leaves(self, etas: Array) -> Array | None:
        """w·exp(η − its greatest entry), along the last axis; None if that could underflow."""
        leaves: Array = np.subtract(etas, etas.max(axis=-1, keepdims=True), order="C")
        if leaves.min() < -WIDEST:
            return None
        np.exp(leaves, out=leaves)
        leaves *= self.weights
        return leaves

    def _in_logs(self, eta: Array) -> tuple[Array, Array, Array]:
        """Each node's log sum, its children's shares in it, and the events that it expects."""
        logs, masses = np.zeros(self.size), self.masses.copy()
        logs[: self.n], shares = (
            eta - eta.max() + np.log(self.weights),
            np.empty(self.children.shape),
        )
        _share(self.children, self.factors, logs, shares, masses)
        return logs + eta.max(), shares, masses

    def expected(self, etas: Array) -> Array:
        """The number of events that each row expects, for each row of `etas`."""
        if (leaves := self._leaves(etas)) is None:
            return np.array([self._in_logs(eta)[2][: self.n] for eta in etas])
        _expect(self.children, self.factors, self.masses, leaves, np.empty(self.size))
        return leaves

    def logs(self, eta: Array) -> Array:
        """The log of the sum over each event's risk set."""
        if (leaves := self._leaves(eta)) is None:
            return self._in_logs(eta)[0][self.nodes] + self.constants
        _add_up(self.children, self.factors, leaves, sums := np.empty(self.size))
        return np.log(sums[self.nodes]) + (eta.max() + self.constants)  # type: ignore[no-any-return]

    def curvatures(self, eta: Array) -> tuple[Array, Array]:
        """The children's shares; and c, for which dᵀ·∇²L·d = Σ c·(the gap between the children's
        mean d)², by the law of total variance."""
        _, shares, masses = self._in_logs(eta)
        return shares, masses[self.n :] * shares[:, 0] * shares[:, 1]

    def highest(self, eta: Array) -> Indices:
        """The row of greatest η in each event's risk set."""
        shares = self.curvatures(eta * (1e14 / (np.abs(eta).max() or 1.0)))[0]
        leads = np.r_[: self.n, np.where(shares[:, 0] > 0.5, *self.children.T)]
        for _ in range(self.size.bit_length()):
            leads = leads[leads]
        return leads[self.nodes]  # type: ignore[no-any-return]

    def gram(self, eta: Array, X: Any, basis: Array | None = None) -> Array:
        """Zᵀ·∇²L·Z in the precision of X, for Z = X·basis or X itself."""
        m = (X if basis is None else basis).shape[1]
        gram, curvatures = np.empty((m, m), X.dtype), self.curvatures(eta)
        for j in range(0, m, BLOCK):
            block = X[:, j : j + BLOCK] if basis is None else X @ basis[:, j : j + BLOCK]
            bent = self.product(curvatures, as_dense(block))
            part = X[:, j:].T @ bent if basis is None else basis[:, j:].T @ (X.T @ bent)
            gram[j:, j : j + BLOCK], gram[j : j + BLOCK, j:] = part, part.T
        return gram

    def product(self, curvatures: tuple[Array, Array], columns: Array) -> Array:
        """∇²L·columns."""
        shares, sizes = (each.astype(columns.dtype) for each in curvatures)
        result, step = np.empty_like(columns), max(BLOCK // round(self.size / self.n), 8)
        for j in range(0, columns.shape[1], step):  # fewer at once where the graph is large
            some = columns[:, j : j + step]
            means, bent = np.zeros((2, self.size, some.shape[1]), some.dtype)
            means[: self.n] = some
            _bend(self.children, shares, sizes, means, bent)
            result[:, j : j + step] = bent[: self.n]
            del means, bent
        return result


@vectorized
def _add_up(children: Any, factors: Array, leaves: Array, sums: Array) -> None:
    """Put the sum at each node in `sums`."""
    for i in range(leaves.size):
        sums[i] = leaves[i]
    inner = sums[leaves.size :]
    for j in range(factors.size):
        inner[j] = sums[children[j, 0]] + factors[j] * sums[children[j, 1]]


@vectorized
def _expect(children: Any, factors: Array, own: Array, batch: Array, work: Array) -> None:
    """Multiply each row of leaves by the derivative in them of Σ own·log(sums)."""
    inner = work[batch.shape[1] :]
    for row in range(len(batch)):
        leaves = batch[row]
        _add_up(children, factors, leaves, work)
        for i in range(own.size):
            work[i] = own[i] / work[i]
        for j in range(factors.size - 1, -1, -1):
            hazard = inner[j]
            work[children[j, 0]] += hazard
            work[children[j, 1]] += factors[j] * hazard
        for i in range(leaves.size):
            leaves[i] *= work[i]


@compiled
def _share(children: Any, factors: Array, logs: Array, shares: Array, masses: Array) -> None:
    """Fill in the inner nodes' `logs` and `shares`, and pass `masses` down by those shares."""
    n = logs.size - factors.size
    for j in range(factors.size):
        a, b = logs[children[j, 0]], logs[children[j, 1]]
        top = max(a, b)
        a, b = math.exp(a - top), factors[j] * math.exp(b - top)
        logs[n + j], shares[j, 0], shares[j, 1] = top + math.log(a + b), a / (a + b), b / (a + b)
    for j in range(factors.size - 1, -1, -1):
        for side in range(2):
            masses[children[j, side]] += shares[j, side] * masses[n + j]


@vectorized
def _bend(children: Any, shares: Array, curvatures: Array, means: Array, result: Array) -> None:
    """Add ∇²L·columns to the leaves of `result`, for the columns in the leaves of `means`."""
    n = len(means) - len(shares)
    for j in range(len(shares)):
        left, right, mean = means[children[j, 0]], means[children[j, 1]], means[n + j]
        share = shares[j, 1]
        for k in range(mean.size):
            mean[k] = left[k] + share * (right[k] - left[k])
    for j in range(len(shares) - 1, -1, -1):
        for side in range(2):
            child, other = children[j, side], children[j, 1 - side]
            share, curvature = shares[j, side], curvatures[j]
            into, above, own, rest = result[child], result[n + j], means[child], means[other]
            for k in range(into.size):
                into[k] += share * above[k] + curvature * (own[k] - rest[k])

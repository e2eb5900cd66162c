"""The quantile lasso, min Σ wᵢ·ρ(yᵢ − ηᵢ) + λ·Σ l1ⱼ|bⱼ|, which is a linear program.

Method: the simplex method of Barrodale and Roberts (1973), in which a pivot passes as many kinks as
    lower the objective, with steepest-edge pricing. Each λ starts from the last basis, on a dense
    tableau of a working set of columns. The pivots see y slightly perturbed, so that ties cannot
    make them cycle; the vertex is then solved from its basis and the true y.
Stopping rule: no edge descends, and no other column's gradient exceeds its λ.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from tlambda.errors import SolverError
from tlambda.losses.base import bulk
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, Indices, largest, reciprocal
from tlambda.util.jit import kernel, vectorized
from tlambda.util.threads import one_pool
from tlambda.util.tolerances import KKT_TOL, ROUNDING

PERTURBATION = 1e-11
"""Relative to the spread of y. It is well above the rounding error in the pivots."""

TABLEAU_LIMIT = 20_000_000
"""The most entries of sparse X that may be made dense, unless it stores as many already."""

ROUNDS, FEW = 100, 50
"""The most tableaux for one λ, and the fewest columns that each may add."""


class Vertex(NamedTuple):
    fit: Solution
    """Its `slope` has a subgradient of each row's ρ, at which the conditions for a minimum hold."""
    t: float


class Simplex:
    """A basis is as many `rows`, whose residuals are 0, as `columns`. Column p is the intercept."""

    def __init__(self, model: Model) -> None:
        assert model.structure is not None
        self.sample = sample = model.sample
        design, self.tau = model.design, sample.loss.parameters["tau"]
        self.z, self.l1 = sample.y - sample.base, np.append(model.structure.l1, 0.0)
        length = np.sqrt(sample.weights.sum())
        self.norms = np.append(design.matrix.norms, length * design.transform.intercept)
        noise = np.random.default_rng(0).uniform(-1, 1, self.z.size)
        self.perturbed = self.z + PERTURBATION * (bulk(self.z)[1] or 1.0) * noise
        self.rows = self.columns = np.zeros(0, np.intp)
        self.correlations, self.lam, self.top = np.zeros(self.l1.size), np.inf, np.inf
        self.known = list[Vertex]()
        """The vertices found so far, without their slopes."""
        self.null = self.vertex(np.inf)
        sizes = np.abs(self.correlations) * reciprocal(self.l1) * (self.norms > 0)
        self.top = self.lam = float(sizes.max())
        """No less than lam_max."""

    @one_pool
    def vertex(self, lam: float) -> Vertex:
        while self.known and self.lam > 4 * max(lam, 1e-3 * self.top):
            self.vertex(self.lam / 3)  # a long fall in one step would take in too many columns
        costs = np.multiply(lam, self.l1, out=0 * self.l1, where=self.l1 > 0)
        self.lam = min(lam, self.top)
        for _ in range(ROUNDS):
            held = self._entering(costs)
            signs = self._pivot(held, costs)
            vertex = self._solved(lam, costs, signs)
            excess = np.abs(self.correlations) - costs - ROUNDING * self.norms * self.norms[-1]
            excess[np.r_[held, self.columns]] = 0.0
            if not (excess[self.norms > 0] > 0).any():
                self.known.append(Vertex(vertex.fit._replace(slope=None), vertex.t))
                return vertex
        raise SolverError(f"the simplex method did not finish at lam={lam:.10g}")

    def slope(self, inner: Vertex, outer: Vertex) -> float:
        """−ΔL/Δt. Rows that keep their side are differenced in η, so outliers cost no digits."""
        sample, a, b = self.sample, inner.fit, outer.fit
        step = b.coef - a.coef
        before = sample.y - sample.eta(a.coef, a.shift)
        moved = sample.X @ step + (b.shift - a.shift - sample.origin @ step)
        slopes = self.tau - (before < 0)
        crossed = np.maximum(np.where(before < 0, 1, -1) * (before - moved), 0)
        return float(sample.weights @ (slopes * moved - crossed) / (outer.t - inner.t))

    def _entering(self, costs: Array) -> Indices:
        """The columns outside the basis that are nearest to entering it."""
        excess = np.maximum(np.abs(self.correlations) - 0.8 * costs, 0) * reciprocal(self.norms)
        excess[self.l1 == 0] = np.inf
        excess[self.columns] = excess[self.norms == 0] = 0.0
        return largest(excess, max(FEW, self.columns.size))

    def dense(self, columns: Indices) -> Array:
        """These columns, each as a dense row."""
        X, is_one = self.sample.X, columns == self.l1.size - 1
        if sparse.issparse(X) and X.shape[0] * columns.size > max(TABLEAU_LIMIT, X.nnz):
            raise SolverError("the tableau would make too much of X dense")
        taken = X[:, columns * ~is_one].T
        dense: Array = taken.toarray() if sparse.issparse(taken) else np.ascontiguousarray(taken)
        dense[is_one] = 1.0
        return dense

    def _factor(self, basic: Array) -> tuple[Array, Array]:
        """The LU factors of the basis, with its columns divided by their norms."""
        if not (square := basic[:, self.rows].T / self.norms[self.columns]).size:
            return square, np.zeros(0, np.int32)
        factor, pivots, is_singular = linalg.lapack.dgetrf(square)
        if is_singular:
            raise SolverError("the basis became singular")
        return factor, pivots

    def _pivot(self, held: Indices, costs: Array) -> Array:
        """Move to the best basis within the working set. It returns the sign of each residual, and
        then of each coefficient."""
        n, m, rows = self.z.size, self.rows.size, self.rows
        basic, others = self.dense(self.columns), self.dense(held)
        right = np.vstack([-self.perturbed[rows], np.eye(m), others[:, rows]])
        inverse = linalg.lu_solve(self._factor(basic), right.T, check_finite=False).T
        inverse /= -self.norms[self.columns]
        # Row 0 holds the variables that are not 0; each other row, their rates along one edge.
        table = -inverse @ basic
        table[0] += self.perturbed
        table[1 + m :] -= others
        table[:, rows] = inverse
        del basic, others
        inside, outside = np.arange(n), np.append(rows, n + held)
        inside[rows] = n + self.columns
        weights = self.sample.weights
        noise = np.append(0 * weights, KKT_TOL * self.norms * np.sqrt(weights.sum()))
        prices = np.array(
            [*(np.append(s * weights, costs) for s in (self.tau, 1 - self.tau)), noise]
        )
        work, order = np.empty((5, max(n, outside.size))), np.empty(n, np.intp)
        if outside.size:
            _descend(table[1:], table[0], inside, outside, prices, work, order)
        self.rows, self.columns = outside[outside < n], inside[inside >= n] - n
        signs = np.zeros(n + costs.size)
        signs[inside] = np.where(table[0] > 0, 1.0, -1.0)
        return signs

    def _solved(self, lam: float, costs: Array, signs: Array) -> Vertex:
        sample, n, columns, rows = self.sample, self.z.size, self.columns, self.rows
        factor, theta = self._factor(basic := self.dense(columns)), np.zeros(costs.size)
        shares = linalg.lu_solve(factor, self.z[rows], check_finite=False)
        shares[np.abs(shares) <= KKT_TOL * np.abs(shares).max(initial=self._least)] = 0.0
        theta[columns] = shares / self.norms[columns]
        duals = sample.weights * (self.tau - (signs[:n] < 0)) * (signs[:n] != 0)
        unmet = (costs[columns] * signs[n + columns] - basic @ duals) / self.norms[columns]
        duals[rows] = linalg.lu_solve(factor, unmet, trans=1, check_finite=False)
        if not np.isfinite(duals).all():
            raise SolverError("the basis became singular")
        self.correlations = np.append(duals @ sample.X, duals.sum())
        coef, df = theta[:-1], int(np.count_nonzero(theta[:-1]))
        shift, slope = (
            theta[-1] + sample.origin @ coef,
            (-duals / sample.weights, -self.correlations),
        )
        fit = Solution(coef, lam, df, shift=shift, solver="simplex", slope=slope)
        return Vertex(fit, float(self.l1 @ np.abs(theta)))

    @property
    def _least(self) -> float:
        return float(
            np.abs(self.z[self.rows]).max(initial=0.0) * np.sqrt(self.sample.weights.sum())
        )


@vectorized
def _descend(
    table: Array,
    values: Array,
    inside: Indices,
    outside: Indices,
    prices: Array,
    work: Array,
    order: Indices,
) -> None:
    """Pivot until no edge descends. A variable v costs prices[0]·v, or below 0 prices[1]·|v|.

    A gain below prices[2] is rounding error, as all of it is for a column that repeats another.
    The variables `inside` have the `values`. Those `outside` are 0, and have a row of `table` each.
    """
    n, slopes, jumps, rates, lengths = values.size, work[0], work[1], work[2], work[3]
    j = i = -1
    for _ in range(50 * (n + outside.size)):
        for k in range(n):
            up, down = prices[0, inside[k]], prices[1, inside[k]]
            slopes[k], jumps[k] = up if values[k] > 0 else -down, up + down
        _eliminate(table, j, i, slopes, jumps, rates, lengths)
        j, steepest, sign, fall = -1, 0.0, 0.0, 0.0
        for k in range(outside.size):
            up, down = prices[0, outside[k]], prices[1, outside[k]]
            gain = max(-rates[k] - up, rates[k] - down)
            length = np.sqrt(lengths[k] + (up + down) ** 2)
            if gain > max(
                steepest * length, 4 * ROUNDING * np.sqrt(n) * length, prices[2, outside[k]]
            ):
                j, steepest, sign, fall = k, gain / length, -np.sign(rates[k]), gain
        if j < 0:
            return
        i = _last_kink(table[j], sign, fall, values, jumps, work[4], order)
        if i < 0:
            return
        step = -values[i] / table[j, i]
        for k in range(n):
            values[k] += step * table[j, k]
        values[i], inside[i], outside[j] = step, outside[j], inside[i]


@kernel
def _eliminate(
    table: Array, j: int, i: int, slopes: Array, jumps: Array, rates: Array, lengths: Array
) -> None:
    """Pivot on table[j, i], unless j is −1; and price each edge while it is in the cache."""
    pivot = table[j]
    if j >= 0:
        scale, pivot[i] = 1 / pivot[i], 1.0
        for at in range(pivot.size):
            pivot[at] *= scale
    for k in range(len(table)):
        row, factor, rate, length = table[k], 0.0, 0.0, 0.0
        if j >= 0 and k != j:
            factor, row[i] = row[i], 0.0
            for at in range(row.size):
                row[at] = entry = row[at] - factor * pivot[at]
                rate += entry * slopes[at]
                length += (entry * jumps[at]) ** 2
        else:
            for at in range(row.size):
                rate += row[at] * slopes[at]
                length += (row[at] * jumps[at]) ** 2
        rates[k], lengths[k] = rate, length


@kernel
def _last_kink(
    rates: Array,
    sign: float,
    fall: float,
    values: Array,
    jumps: Array,
    times: Array,
    order: Indices,
) -> int:
    """The variable at whose zero the objective stops falling: a weighted quantile, by selection."""
    low = high = 0
    for k in range(values.size):
        times[k], order[high] = -sign * values[k] / rates[k], k
        high += (jumps[k] > 0) & (rates[k] != 0) & ((values[k] > 0) == (sign * rates[k] < 0))
    last = -1
    while low < high:
        middle = (low + high) // 2
        chosen, order[middle], split, passed = order[middle], order[high - 1], low, 0.0
        for at in range(low, high - 1):
            k = order[at]
            if times[k] < times[chosen]:
                order[at], order[split] = order[split], k
                split, passed = split + 1, passed + jumps[k] * abs(rates[k])
        order[high - 1], order[split] = order[split], chosen
        if passed >= fall:
            high = split
        else:
            last, low, fall = chosen, split + 1, fall - passed - jumps[chosen] * abs(rates[chosen])
            if fall <= 0:
                break
    return last

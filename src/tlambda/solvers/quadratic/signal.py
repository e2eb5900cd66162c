"""Engines for a diagonal A, where the coefficients are a smoothed copy of the target."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import maximum_filter1d

from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.broken_line import broken_line
from tlambda.util.arrays import EPS, Array, Indices

ROUNDS = 1000


class Signal(Engine):
    """RSS(b) = Σ weightsᵢ(signalᵢ − bᵢ)²."""

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._weights = self.design.matrix.norms**2
        self._signal = self.design.target / self.design.matrix.tdot(np.ones(self.design.p))

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return model.design.matrix.diagonal() is not None

    def least_squares(self) -> Solution | None:
        is_finite_everywhere = self.model.null_space is not None
        return Solution(self._signal, 0.0, df=self.design.p) if is_finite_everywhere else None


class OneProx(Signal):
    """With equal weights the problem is the definition of the prox."""

    name = "prox"

    @classmethod
    def accepts(cls, model: Model) -> bool:
        norms = model.design.matrix.norms
        return super().accepts(model) and bool(np.ptp(norms) <= 4 * EPS * norms[0])

    def penalized(self, lam: float) -> Solution:
        return Solution(self.penalty.prox(self._signal.copy(), lam / 2 / self._weights[0]), lam)


class LinearTrend(Signal):
    """An active set of kinks. Given them and their signs, the fit is one tridiagonal solve.

    Nodes are the kinks and the two ends; a broken line is held as its heights there.
    """

    name = "trend"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._signs = np.zeros(self.design.p)
        """Where the last solution bends up (+1) and down (−1)."""
        self._places = np.arange(self.design.p)
        self._rest = self._signal - model.free_fit
        """A line costs nothing, and taking it out keeps digits."""

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return model.design.p > 2 and super().accepts(model)

    def penalized(self, lam: float) -> Solution:
        mu = lam / 2 * self.structure.terms[0].weights[0]
        signs, line = self._drop_all_wrong(self._signs, mu)
        seen = set()
        for _ in range(ROUNDS):
            grown = self._with_new_kinks(signs, line, mu)
            # Each round lowers the objective, so only rounding can bring a set of kinks back.
            if np.array_equal(grown, signs) or (key := hash(grown.tobytes())) in seen:
                self._signs, nodes = signs, _nodes(signs)
                coef = broken_line(nodes, (line + self.model.free_fit)[nodes])
                return Solution(coef, lam, df=nodes.size)
            seen.add(key)
            bold = self._drop_all_wrong(grown, mu)
            is_better = self._rise(signs, line, *bold, mu) < 0
            signs, line = bold if is_better else self._drop_in_turn(grown, line, mu)
        raise SolverError(f"the kinks did not settle at lam={lam:.10g}")

    def _fit(self, signs: Array, mu: float) -> Array:
        """The best broken line if each kink is charged μ·sign·bend, in a basis of hat functions."""
        nodes, w = _nodes(signs), self._weights
        widths, starts = np.diff(nodes), nodes[:-1]
        counts = np.append(widths[:-1], widths[-1] + 1)
        rising = (self._places - np.repeat(starts, counts)) / np.repeat(widths, counts)
        left, right = w * (1 - rising), w * rising

        def to_nodes(lefts: Array, rights: Array) -> Array:
            sums = np.add.reduceat(lefts, starts), np.add.reduceat(rights, starts)
            totals: Array = np.append(sums[0], 0) + np.append(0, sums[1])
            return totals

        above = np.append(0, np.add.reduceat(left * rising, starts))
        bands = [above, to_nodes(left * (1 - rising), right * rising)]
        charges = np.diff(np.diff(signs[nodes]) / widths, prepend=0, append=0)
        pull = to_nodes(left * self._rest, right * self._rest) - mu * charges
        line: Array = np.interp(self._places, nodes, solveh_banded(bands, pull, check_finite=False))
        return line

    def _with_new_kinks(self, signs: Array, line: Array, mu: float) -> Array:
        """One more kink at the peak of each stretch where the dual u, Dᵀu = Aᵀr, passes ±μ."""
        nodes, pull = _nodes(signs), self._weights * (self._rest - line)
        dual = np.append(0, np.cumsum(np.cumsum(pull))[:-1])
        # The dual is known at the nodes, which cancels the rounding that the sums have gathered.
        dual -= np.interp(self._places, nodes, dual[nodes] - mu * signs[nodes])
        over = np.flatnonzero((np.abs(dual) > mu * (1 + 1e-12)) & (signs == 0))
        sizes, sides, grown = np.abs(dual[over]), np.sign(dual[over]), signs.copy()
        is_first = (np.diff(over, prepend=-2) > 1) | (np.diff(sides, prepend=0) != 0)
        peaks = np.maximum.reduceat(sizes, np.flatnonzero(is_first))
        is_peak = sizes == peaks[np.cumsum(is_first) - 1]
        grown[over[is_peak]] = sides[is_peak]
        return grown

    def _drop_all_wrong(self, signs: Array, mu: float) -> tuple[Array, Array]:
        """Refit without the kinks that bend against their sign: quick, but it may overshoot."""
        signs, reach = signs.copy(), 0.01
        while True:
            line = self._fit(signs, mu)
            kinks, bends = _bends(signs, line)
            if (bends > 0).all():
                return signs, line
            # A run of kinks on a smooth curve would wear away one at a time, so neighbours go too.
            signs[kinks[maximum_filter1d(bends <= 0, 1 + 2 * int(reach))]] = 0.0
            reach = min(1.5 * reach, kinks.size)

    def _drop_in_turn(self, signs: Array, line: Array, mu: float) -> tuple[Array, Array]:
        """Move toward the refit only until a kink straightens, which never raises the objective."""
        signs = signs.copy()
        held = np.maximum(_bends(signs, line)[1], 1e-300)
        while True:
            line = self._fit(signs, mu)
            kinks, bends = _bends(signs, line)
            if not (wrong := np.flatnonzero(bends <= 0)).size:
                return signs, line
            shares = held[wrong] / (held[wrong] - bends[wrong])
            first = wrong[shares <= shares.min() + 1e-6]  # new kinks all straighten at once
            held = np.maximum(np.delete(held + shares.min() * (bends - held), first), 1e-300)
            signs[kinks[first]] = 0.0

    def _rise(self, signs: Array, line: Array, new_signs: Array, new: Array, mu: float) -> float:
        """The change in the objective, from its slope at `line`, as the values would cancel."""
        charged = _bends(new_signs, new)[1].sum() - _bends(signs, line)[1].sum()
        return float(
            mu * charged - (self._weights * (new - line)) @ (self._rest - (new + line) / 2)
        )


def _nodes(signs: Array) -> Indices:
    return np.concatenate([[0], np.flatnonzero(signs), [signs.size - 1]])


def _bends(signs: Array, line: Array) -> tuple[Indices, Array]:
    """The kinks, and the change of slope at each in the direction of its sign."""
    nodes = _nodes(signs)
    return nodes[1:-1], signs[nodes[1:-1]] * np.diff(np.diff(line[nodes]) / np.diff(nodes))

"""Discrete splines: the b of length p whose m-th differences Db are 0 except at given knots.

They are held in the B-spline basis, which is local, and well conditioned however long the pieces
are; the truncated powers have a condition number near pᵐ. Setting b to 0 outside 0..p − 1 adds m
knots at each end. The recurrences are de Boor's, with x shifted by one at each degree (discrete
B-splines: Schumaker, Spline Functions: Basic Theory).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled


class Splines:
    """The basis B of the splines with the given knots, which are rows of D. b = B·c."""

    def __init__(self, knots: Indices, p: int, m: int) -> None:
        self.m, self.size = m, (size := knots.size + m)
        self._knots = t = np.concatenate([np.arange(-m, 0), knots, np.arange(p - m, p + m)])
        self._spans = [(t[m : size + k] - t[m - k : size]) / k for k in range(m - 1, 0, -1)]
        # Row i of B is `_rows[i]`, from column `_first[i]` on. The last rows overhang, with zeros.
        self._first, self._rows = np.empty(p, np.intp), np.empty((p, m))
        _evaluate_basis(t, self._first, self._rows)

    @property
    def matrix(self) -> sparse.csr_array:
        columns = np.minimum(self._first[:, None] + np.arange(self.m), self.size - 1)
        starts = np.arange(0, columns.size + 1, self.m)
        return sparse.csr_array((self._rows.ravel(), columns.ravel(), starts))

    def dot(self, c: Array) -> Array:
        b = np.empty(self._first.size)
        _multiply(self._first, self._rows, self._padded(c), b)
        return b

    def tdot(self, v: Array) -> Array:
        c = np.zeros(self.size + self.m)
        _multiply_transposed(self._first, self._rows, v, c)
        return c[: self.size]

    def sums(self, v: Array) -> Array:
        """|B|ᵀ·v."""
        return self.tdot(v)

    def jumps(self, c: Array) -> Array:
        """D·B·c at the knots, with digits that differences of B·c would lose."""
        for span in self._spans:
            c = (c[1:] - c[:-1]) / span
        return c[1:] - c[:-1]

    def jumps_transposed(self, u: Array) -> Array:
        """The gradient of u·jumps(c)."""
        for span in [np.ones(1), *reversed(self._spans)]:
            padded = np.concatenate([[0.0], u / span, [0.0]])
            u = padded[:-1] - padded[1:]
        return u

    def jump_errors(self, errors: Array) -> Array:
        """The most that errors of these sizes in c can change the jumps."""
        return np.abs(self.jumps(errors * (1 - 2 * (np.arange(self.size) & 1))))

    def dual(self, v: Array, at_knots: Array) -> Array:
        """The u with Dᵀu = v, given its values at the knots."""
        m, u = self.m, np.empty(v.size)
        known = np.concatenate([np.zeros(m), at_knots, np.zeros(m)])
        _sum_locally(self._knots, known, (-1) ** m * v, u, np.empty(v.size), np.empty(m))
        return u[:-m]

    def solver(self, weights: Array, ridge: Array) -> Callable[[Array], Array]:
        """Multiplication by the inverse of Bᵀ·diag(weights)·B + diag(ridge)."""
        band, pivots = np.zeros((self.size + self.m, self.m)), np.append(ridge, np.zeros(self.m))
        _givens(self._first, self._rows.copy(), weights, band, pivots)

        def solve(v: Array) -> Array:
            _substitute(band, pivots, x := self._padded(v))
            return x[: v.size]

        return solve

    def _padded(self, c: Array) -> Array:
        return np.concatenate([c, np.zeros(self.m)])


def broken_line(values: Array, knots: Indices) -> Array:
    """A linear spline, rounded so that its second differences are exactly 0 between the knots.

    Heights and slopes become whole multiples of one power of two, so that their sums are exact.
    """
    unit = np.spacing(1.001 * np.abs(values).max())
    line = np.rint(values / unit)
    _join(np.append(knots + 1, values.size - 1), line)
    return line * unit  # type: ignore[no-any-return]


@compiled
def _join(corners: Indices, line: Array) -> None:
    """Make `line` straight between its corners, with whole slopes."""
    start = 0
    for stop in corners:
        slope = np.rint((line[stop] - line[start]) / (stop - start))
        for i in range(start, stop):
            line[i + 1] = line[i] + slope
        start = stop


@compiled
def _evaluate_basis(t: Indices, first: Indices, rows: Array) -> None:
    """Fill in the rows of B for the knots t, by de Boor's recurrence."""
    m, piece = rows.shape[1], 0
    for x in range(first.size):
        while t[piece + 1] < x:
            piece += 1
        first[x], rows[x, 0] = piece - m + 1, 1.0
        for degree in range(1, m):
            carry = 0.0
            for i in range(degree):
                left, right = t[piece + 1 + i - degree], t[piece + 1 + i]
                share = rows[x, i] / (right - left)
                rows[x, i] = carry + share * (right - x + degree)
                carry = share * (x - degree - left)
            rows[x, degree] = carry


@compiled
def _multiply(first: Indices, rows: Array, c: Array, b: Array) -> None:
    for x in range(first.size):
        total = 0.0
        for i in range(rows.shape[1]):
            total += rows[x, i] * c[first[x] + i]
        b[x] = total


@compiled
def _multiply_transposed(first: Indices, rows: Array, v: Array, c: Array) -> None:
    for x in range(first.size):
        for i in range(rows.shape[1]):
            c[first[x] + i] += rows[x, i] * v[x]


@compiled
def _givens(first: Indices, rows: Array, weights: Array, band: Array, pivots: Array) -> None:
    """Factor Bᵀ·diag(weights)·B as UᵀPU, for a unit upper `band` U and `pivots` P.

    Gentleman's rotations, unlike Cholesky's method, stand weights of very different sizes.
    """
    m = rows.shape[1]
    for x in range(first.size):
        weight = weights[x]
        for i in range(m):
            j, entry = first[x] + i, rows[x, i]
            if weight * entry * entry == 0:
                continue
            inverse = 1 / (pivots[j] + weight * entry * entry)
            cosine, sine = pivots[j] * inverse, weight * entry * inverse
            pivots[j] += weight * entry * entry
            weight *= cosine
            for k in range(1, m - i):
                below = rows[x, i + k]
                rows[x, i + k] -= entry * band[j, k]
                band[j, k] = cosine * band[j, k] + sine * below


@compiled
def _substitute(band: Array, pivots: Array, x: Array) -> None:
    """Overwrite x with (UᵀPU)⁻¹x. LAPACK's banded solver would cost a BLAS call for every row."""
    m = band.shape[1]
    for j in range(x.size - m):
        for k in range(1, m):
            x[j + k] -= band[j, k] * x[j]
    for j in range(x.size - m - 1, -1, -1):
        total = x[j] / pivots[j]
        for k in range(m - 1, 0, -1):
            total -= band[j, k] * x[j + k]
        x[j] = total


@compiled
def _sum_locally(t: Indices, known: Array, v: Array, u: Array, sums: Array, newton: Array) -> None:
    """Fill in u by m running sums of v, plus the polynomial that the m nearest knots fix.

    Sums over the whole length would magnify the rounding error in v by pᵐ.
    """
    m = newton.size
    for piece in range(m - 1, known.size - m):
        if t[piece] >= 0:
            u[t[piece]] = known[piece]
        if t[piece + 1] == t[piece] + 1:
            continue
        low = piece - (m - 1) // 2
        for level in range(m):
            total, terms = 0.0, sums if level else v
            for x in range(max(t[low] + 1, 0), t[max(low + m - 1, piece + 1)] + 1):
                total = sums[x] = total + terms[x]
        for i in range(m):
            newton[i] = known[low + i] - (sums[t[low + i]] if i and t[low + i] >= 0 else 0.0)
        for level in range(1, m):
            for i in range(m - 1, level - 1, -1):
                newton[i] = (newton[i] - newton[i - 1]) / (t[low + i] - t[low + i - level])
        for x in range(t[piece] + 1, t[piece + 1]):
            total = 0.0
            for i in range(m - 1, -1, -1):
                total = total * (x - t[low + i]) + newton[i]
            u[x] = sums[x] + total

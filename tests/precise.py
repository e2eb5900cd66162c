"""A reference solver in 200-digit arithmetic, which shares nothing with the library.

It minimizes ‖y − Xb‖² + λ·g(b) by Newton's method, with each norm smoothed to √(‖·‖² + ε²) and each
constraint charged (violation)²/ε, as ε falls to 1e-66. Every input is taken as the exact number
that its float stands for.
"""

from dataclasses import dataclass, field
from decimal import Decimal, localcontext

import numpy as np

precise = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


@dataclass
class Terms:
    """g = Σ w‖Dx − c‖ + Σ w‖Dx − c‖² + Σ w‖(Dx − c)₊‖² + linear·x, as lists of (w, D, c).

    x is b and then any auxiliary variables. The constraints are Dx <= c and Dx = c, as (D, c).
    """

    norms: list = field(default_factory=list)
    squares: list = field(default_factory=list)
    hinges: list = field(default_factory=list)
    linear: np.ndarray | None = None
    below: list = field(default_factory=list)
    equal: list = field(default_factory=list)


def absolute(D, c=0.0, w=1.0):
    """w·‖Dx − c‖₁ as a list of norms."""
    return [(w, row[None], shift) for row, shift in zip(D, np.broadcast_to(c, len(D)), strict=True)]


class Reference:
    def __init__(self, X, y, terms):
        """The intercept is free."""
        self.p = X.shape[1]
        self.size = self.p if terms.linear is None else terms.linear.size

        def exact(*parts):
            *w, D, c = parts
            D = np.pad(D, ((0, 0), (0, self.size - D.shape[1])))
            return *map(Decimal, w), precise(D), precise(np.broadcast_to(c, len(D)))

        self.terms = {
            k: [exact(*part) for part in v] for k, v in vars(terms).items() if k != "linear"
        }
        self.linear = precise(np.zeros(self.size) if terms.linear is None else terms.linear)
        with localcontext(prec=200):
            A, z = exact(X, y)
            A, z = A - A.sum(axis=0) / len(z), z - z.sum() / len(z)
            self.gram, self.correlations = A.T @ A, z @ A
        self._x = precise(np.zeros(self.size))

    def solve(self, lam):
        """b and g(b)."""
        with localcontext(prec=200):
            x = self._x
            for power in range(2, 67, 4):
                x = self._minimize(x, Decimal(lam), Decimal(10) ** -power)
            self._x = x
            return x[: self.p].astype(float), float(self._g(x, Decimal(0))[0])

    def moves(self, lam, other):
        """Whether the loss differs between two values of λ by more than the smoothing explains."""
        with localcontext(prec=200):
            first, second = (self.solve(level) and self._x for level in (lam, other))
            change = (first - second) @ (self.gram @ (first + second) - 2 * self.correlations)
            return abs(change) > Decimal("1e-39") * (
                1 + abs(self.correlations - self.gram @ first).max()
            )

    def _g(self, x, eps, derivatives=False):
        value, gradient, hessian = self.linear @ x, self.linear.copy(), 0 * self.gram
        for w, D, c in self.terms["norms"]:
            v = D @ x - c
            length = (v @ v + eps**2).sqrt()
            value += w * length
            if derivatives:
                slope = v @ D / length
                gradient += w * slope
                hessian = hessian + w / length * (D.T @ D - np.outer(slope, slope))
        squares = [(*part, False) for part in self.terms["squares"]]
        squares += [(*part, True) for part in self.terms["hinges"]]
        return _add_squares(squares, x, value, gradient, hessian, derivatives)

    def _objective(self, x, lam, eps, derivatives=False):
        g, slope, bend = self._g(x, eps, derivatives)
        pulled = self.gram @ x
        # The charge dwarfs both the loss and the penalty, in any units.
        charge = (1 + lam + self.gram.max()) / eps
        charged = [(charge, *part, True) for part in self.terms["below"]]
        charged += [(charge, *part, False) for part in self.terms["equal"]]
        value = (pulled - 2 * self.correlations) @ x + lam * g
        gradient = 2 * (pulled - self.correlations) + lam * slope
        return _add_squares(charged, x, value, gradient, 2 * self.gram + lam * bend, derivatives)

    def _minimize(self, x, lam, eps):
        for _ in range(3000):
            value, gradient, hessian = self._objective(x, lam, eps, True)
            step = _solve(
                hessian + np.diag(hessian.diagonal() * Decimal("1e-150") + Decimal("1e-100")),
                -gradient,
            )
            decrease = -gradient @ step
            if decrease <= min(lam, 1) * eps / 10**6:
                return x + step
            while self._objective(x + step, lam, eps)[0] > value + gradient @ step / 100:
                step = step / 3
            x = x + step
        raise ArithmeticError("the reference did not converge")


def _add_squares(squares, x, value, gradient, hessian, derivatives):
    for w, D, c, is_hinge in squares:
        v = D @ x - c
        D, v = (D[v > 0], v[v > 0]) if is_hinge else (D, v)
        if v.size:
            value += w * (v @ v)
            if derivatives:
                gradient, hessian = gradient + 2 * w * (v @ D), hessian + 2 * w * (D.T @ D)
    return value, gradient, hessian


def _solve(matrix, right):
    """Gauss-Jordan elimination, for a positive definite matrix."""
    table = np.column_stack([matrix, right])
    for k in range(len(right)):
        row = table[k] / table[k, k]
        table = table - np.outer(table[:, k], row)
        table[k] = row
    return table[:, -1]

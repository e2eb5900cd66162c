"""Losses and penalties written out as sums of simple terms, in floats or in decimals.

They are functions of x, which is b row by row, then the intercepts, then one auxiliary variable.
"""

from dataclasses import dataclass, field

import numpy as np


class UndecidedError(Exception):
    """The judge itself failed, which says nothing of the answer."""


@dataclass
class Terms:
    """A convex function and its constraints. Each part is a list of (w, D, c), for v = Dx − c."""

    absolutes: list = field(default_factory=list)  # Σ wᵢ|vᵢ|
    norms: list = field(default_factory=list)  # ‖w·v‖
    squares: list = field(default_factory=list)  # Σ wᵢvᵢ²
    hinges: list = field(default_factory=list)  # Σ wᵢ·max(vᵢ, 0)²
    linear: list = field(default_factory=list)  # Σ wᵢvᵢ
    exps: list = field(default_factory=list)  # Σ wᵢ·exp vᵢ
    log_sum_exps: list = field(default_factory=list)  # Σ wᵢ·log Σₖ exp vᵢₖ, for equal runs of rows
    below: list = field(default_factory=list)  # v <= 0
    equal: list = field(default_factory=list)  # v = 0

    def __add__(self, other):
        return Terms(**{kind: parts + vars(other)[kind] for kind, parts in vars(self).items()})

    def mapped(self, function):
        """The terms with `function(w, D, c)` in place of each part."""
        return Terms(**{k: [function(*part) for part in parts] for k, parts in vars(self).items()})

    def padded(self, size):
        """The terms with `size` columns in each D, and with each w and c an array."""
        return self.mapped(
            lambda w, D, c: (
                w if np.ndim(w) else np.full(len(D), float(w)),
                np.pad(D, ((0, 0), (0, size - D.shape[1]))),
                np.broadcast_to(c, len(D)),
            )
        )

    def expansion(self, x, eps=0, derivatives=True):
        """The value, gradient and Hessian at x, with each norm smoothed to √(‖·‖² + ε²)."""
        value, gradient, hessian = 0 * x[0], 0 * x, derivatives and 0 * np.outer(x, x)
        for kind, function in OF_V.items():
            for w, D, c in vars(self)[kind]:
                part, slope, curve = function(w, D @ x - c, eps, derivatives)
                value += part
                if derivatives:
                    gradient, hessian = gradient + slope @ D, hessian + curve(D)
        return value, gradient, hessian

    def value(self, x, eps=0):
        return self.expansion(x, eps, False)[0]


def _diagonal(h):
    return lambda D: D[h != 0].T @ (h[:, None] * D)[h != 0]


def _absolutes(w, v, eps, derivatives):
    size = np.sqrt(v * v + eps * eps)
    if not derivatives:
        return w @ size, None, None
    return w @ size, w * v / size, _diagonal(w * eps * eps / size**3)


def _norm(w, v, eps, derivatives):
    length = np.sqrt((w * v) @ (w * v) + eps * eps)
    slope = w * w * v / length if derivatives else None
    return length, slope, lambda D: (_diagonal(w * w)(D) - np.outer(slope @ D, slope @ D)) / length


def _squares(w, v, *_):
    return w @ (v * v), 2 * w * v, _diagonal(2 * w)


def _exp(v):
    return np.exp(np.clip(v, 0 * v - 600, 0 * v + 600))  # the bounds have the type of v


def _exps(w, v, *_):
    parts = w * _exp(v)
    return parts.sum(), parts, _diagonal(parts)


def _log_sum_exps(w, v, *_):
    v = v.reshape(len(w), -1)
    top = v.max(axis=1, keepdims=True)
    odds = _exp(v - top)
    total = odds.sum(axis=1, keepdims=True)
    logs = np.array([each.ln() for each in total[:, 0]]) if v.dtype == object else np.log(total)
    slope = (w[:, None] * odds / total).ravel()

    def curve(D):
        means = ((odds / total)[..., None] * D.reshape(*v.shape, -1)).sum(axis=1)
        return _diagonal(slope)(D - np.repeat(means, v.shape[1], axis=0))

    return w @ (logs.ravel() + top[:, 0]), slope, curve


OF_V = {
    "absolutes": _absolutes,
    "norms": _norm,
    "squares": _squares,
    "hinges": lambda w, v, *_: _squares(np.where(v > 0, w, 0), v),
    "linear": lambda w, v, *_: (w @ v, w, lambda D: 0),
    "exps": _exps,
    "log_sum_exps": _log_sum_exps,
}

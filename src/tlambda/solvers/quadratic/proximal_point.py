"""Newton's method for a penalty known only by its prox, where gradient steps are too slow.

The proximal point argmin ½‖z − A·b‖² + μ·g(b) + ‖b − b₀‖²/(2σ) is b(r) = prox(b₀ + σ·Aᵀr, σ·μ)
at the root of r − z + A·b(r), which is the gradient of a smooth convex function of r. A large σ
makes it all but the solution (Li, Sun and Toh, 2018).
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from tlambda.util.arrays import EPS, Array

Prox = Callable[[Array], Array]

NUDGE = 1e-7
"""The relative size of the finite differences that stand in for the derivative of the prox."""


def proximal_point(
    rows: Array, target: Array, prox: Prox, sigma: float, centre: Array, residual: Array
) -> tuple[Array, Array]:
    """b and r, from a guess at r. `rows` is A, and `prox` already has the step σ·μ."""

    def mismatch(residual: Array) -> Array:
        return residual - target + rows @ prox(centre + sigma * (residual @ rows))

    for _ in range(20):
        v = centre + sigma * (residual @ rows)
        coef = prox(v)
        gradient = residual - target + rows @ coef
        rounding = EPS * np.linalg.norm(np.abs(rows) @ np.abs(v))
        # Stop once what is left to gain is small beside the move already made.
        if np.linalg.norm(gradient) <= rounding + 0.01 * np.linalg.norm(coef - centre) / sigma**0.5:
            break
        values, vectors = np.linalg.eigh(_derivatives(prox, v, coef, rows) @ rows.T)
        direction = vectors @ (-gradient @ vectors / (1 + sigma * np.maximum(values, 0)))
        if not (share := _line_minimum(mismatch, residual, direction)):
            break
        residual = residual + share * direction
    return prox(centre + sigma * (residual @ rows)), residual


def _derivatives(prox: Prox, v: Array, at_v: Array, directions: Array) -> Array:
    sizes = np.abs(directions).max(axis=1)
    nudges = NUDGE * (np.abs(v).max() or 1.0) / np.where(sizes > 0, sizes, 1.0)
    return np.array([(prox(v + h * d) - at_v) / h for h, d in zip(nudges, directions, strict=True)])


def _line_minimum(gradient: Callable[[Array], Array], start: Array, direction: Array) -> float:
    """The best share of `direction` up to 1, found from slopes, as g's value may be unknown."""

    def slope(share: float) -> float:
        return float(gradient(start + share * direction) @ direction)

    if not (first := slope(0.0)) < 0:
        return 0.0
    if not slope(1.0) > -0.01 * first:
        return 1.0
    return float(brentq(slope, 0.0, 1.0, xtol=1e-14, rtol=1e-3, disp=False))

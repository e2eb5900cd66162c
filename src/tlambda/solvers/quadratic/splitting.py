"""min ‖z − A·b‖² + g(b) from the prox of g, by Douglas–Rachford splitting.

Lions and Mercier, "Splitting algorithms for the sum of two nonlinear operators", 1979. The loss has
a prox too, from the eigenvectors of AᵀA, so large curvatures do not shorten the step as they do in
a gradient method. The caller stops it.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import blas

from tlambda.data.matrix import Matrix
from tlambda.util.arrays import Array

Prox = Callable[[Array, float], Array]

ROUND = 24
"""Steps between two exact gradients."""

RELAXATION = 1.8

SINGLE, LONGEST = 1e3, 1e10
"""Up to these products of step and curvature, single and double precision keep it stable."""


class Splitting:
    """The eigenvectors of AᵀA, and the iteration that uses them."""

    def __init__(self, matrix: Matrix) -> None:
        n, k = matrix.shape
        values, vectors = np.linalg.eigh(matrix.row_gram(np.ones(k)) if n < k else matrix.gram())
        kept = values > values[-1] * 1e-13
        rows = vectors.T[kept]
        self._rows = matrix.tdot(rows / np.sqrt(values[kept, None])) if n < k else rows
        self._single, self._curvatures = self._rows.astype(np.float32), 2 * values[kept]
        self._largest = float(self._curvatures.max(initial=0.0)) or 1.0

    def iterates(
        self,
        coef: Array,
        gradient: Array,
        step: float,
        gradient_at: Callable[[Array], Array],
        prox: Prox,
    ) -> Iterator[tuple[Array, Array, float]]:
        """Yield b, ∇L and the next step length after each round.

        The loss's prox acts on the change from the last exact gradient, so that its rounding moves
        no fixed point. The step follows ‖Δb‖/‖Δ∇L‖, which estimates the best one: the reciprocal
        of the geometric mean of the extreme curvatures.
        """
        subgradient = -gradient
        while True:
            anchor, before, step = coef, gradient, min(step, LONGEST / self._largest)
            shares, ahead = 1 - 1 / (1 + step * self._curvatures), anchor + step * gradient
            rows = self._single if step * self._largest < SINGLE else self._rows
            coef = prox(v := coef + step * subgradient, step)
            for _ in range(ROUND):
                w = 2 * coef - v - ahead
                size = blas.dnrm2(w) or 1.0
                scores = shares * (rows @ (w / size).astype(rows.dtype))
                w -= np.float64(size) * (scores.astype(rows.dtype) @ rows)
                v = v + RELAXATION * (anchor - coef + w)
                coef = prox(v, step)
            subgradient, gradient = (v - coef) / step, gradient_at(coef)
            if (moved := blas.dnrm2(coef - anchor)) and (change := blas.dnrm2(gradient - before)):
                step *= float(np.clip(np.sqrt(moved / change / step), 0.3, 3))
            yield coef, gradient, step

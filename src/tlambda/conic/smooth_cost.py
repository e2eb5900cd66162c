"""A smooth loss as the objective of a cone program, with no cones of its own.

Its gradient and Hessian enter the interior-point and Newton steps directly.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.conic.program import Quadratic
from tlambda.data.sample import Sample
from tlambda.losses.base import CoupledLoss, Loss, SmoothLoss
from tlambda.util.arrays import Array


def has_diagonal_hessian(loss: Loss) -> bool:
    """Whether each entry of η has a loss of its own, with a positive second derivative."""
    is_coupled = isinstance(loss, CoupledLoss) or loss.is_shift_invariant
    return isinstance(loss, SmoothLoss) and loss.is_strictly_convex and not is_coupled


class SmoothCost:
    """L at η = base + pick·x, for a sparse `pick`."""

    def __init__(self, sample: Sample, pick: Any) -> None:
        self.sample, self.pick = sample, pick
        self._last: tuple[Array, Quadratic] | None = None

    def through(self, M: Any) -> "SmoothCost":
        """The function u ↦ self(M·u), for a sparse M."""
        return SmoothCost(self.sample, sparse.csr_array(self.pick @ M))

    @property
    def variation(self) -> float:
        """How much it may change when every variable moves by 1."""
        return self.at(np.zeros(self.pick.shape[1])).variation

    def __call__(self, x: Array) -> float:
        return self.at(x)(x)

    def at(self, x: Array) -> Quadratic:
        """The quadratic with its value, gradient and Hessian at x."""
        if self._last is None or self._last[0] is not x:
            sample, eta = self.sample, self._eta(x)
            curvatures = self._weighted(sample.smooth.hessian(eta, sample.y))
            P = sparse.csr_array(self.pick.T @ (self.pick * curvatures[:, None]))
            slope, bend = self._slopes(eta) @ self.pick, P @ x
            value = sample.loss.value(eta, sample.y, sample.weights)
            self._last = x, Quadratic(P, slope - bend, value - x @ (slope - bend / 2))
        return self._last[1]

    def trusted_share(self, x: Array, step: Array) -> float:
        """The first of 1, ½, ¼, … of the step on which the mean curvature has at most tripled.

        Where the loss is nearly straight, a step that moves no η by more than 1 is always trusted.
        """
        eta, move = self._eta(x), (self.pick @ step).reshape(self.sample.base.shape)
        slopes, expected, share = self._slopes(eta), 3 * step @ (self.at(x).P @ step), 1.0
        while share * np.abs(move).max() > 1:
            if (self._slopes(eta + share * move) - slopes) @ move.ravel() <= share * expected:
                break
            share /= 2
        return share

    def _eta(self, x: Array) -> Any:
        return self.sample.base + (self.pick @ x).reshape(self.sample.base.shape)

    def _slopes(self, eta: Array) -> Any:
        return self._weighted(self.sample.smooth.gradient(eta, self.sample.y))

    def _weighted(self, terms: Array) -> Any:
        return (terms.T * self.sample.weights).T.ravel()

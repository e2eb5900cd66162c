"""Units in which the answer, and everything about it, is of size 1."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tlambda.data.design import Design
from tlambda.model import Model
from tlambda.util.arrays import Array

MISMATCH = 30.0
"""A zoom serves answers up to this factor smaller than it expected."""

OVERSHOOT = 8.0
"""And up to this factor larger: the cone of a square loses digits quickly past its unit."""

DEEPEST_STEP = 1e-6
"""An answer smaller than this share of its zoom may be a solver's dust."""

WHITENING_LIMIT = 1000
"""The most features for which the dense change of variable is affordable."""


def whitening_choices(design: Design) -> tuple[bool, ...]:
    """The cheap diagonal change of variable first, then the dense one if it is affordable."""
    n, p = design.reduced.matrix.shape
    return (False, True) if p <= WHITENING_LIMIT and n <= 2 * WHITENING_LIMIT else (False,)


@dataclass(frozen=True, eq=False)
class Zoom:
    """Where the answer b is expected: about this far from `centre`, by three measures."""

    centre: Array
    radii: Array
    """The largest |bⱼ − centreⱼ|; for a penalized feature, among the penalized ones only."""
    spread: float
    """The largest ‖aⱼ‖·|bⱼ − centreⱼ|."""
    reach: float
    """‖A(b − centre)‖."""

    @classmethod
    def of_data(cls, model: Model) -> "Zoom":
        """As far as a single feature could usefully go."""
        norms = model.design.matrix.norms
        reach = float(np.linalg.norm(model.design.residuals(model.free_fit)))
        if reach == 0 or not norms.any():
            return cls.of_units(model)
        alone = np.divide(reach, norms, out=np.zeros_like(norms), where=norms > 0)
        return cls(model.free_fit, _radii(model, alone), reach, reach)

    @classmethod
    def of_units(cls, model: Model) -> "Zoom":
        """Coefficients of size 1, for answers that g or the side constraints dictate."""
        spread = float(model.design.matrix.norms.max()) or 1.0
        return cls(model.free_fit, np.ones(model.design.p), spread, spread)

    @classmethod
    def around(cls, model: Model, coef: Array, before: "Zoom | None" = None) -> "Zoom":
        """Fitted to an answer, which was found under the zoom `before`."""
        step, matrix = coef - model.free_fit, model.design.matrix
        if before is None and not step.any():
            return cls.of_data(model)
        radii, spread = _radii(model, np.abs(step)), np.abs(matrix.norms * step).max()
        if before is not None:
            radii = np.maximum(radii, DEEPEST_STEP * before.radii)
            spread = max(spread, DEEPEST_STEP * before.spread)
        spread = spread or radii.max()
        reach = np.linalg.norm(matrix.dot(step))
        if reach <= DEEPEST_STEP**2 * spread:  # a step that the data cannot see
            reach = spread
        return cls(model.free_fit, radii, float(spread), float(reach))

    def serves(self, other: "Zoom") -> bool:
        ratios = np.append(self.radii / other.radii, self.spread / other.spread)
        return bool(ratios.min() >= 1 / OVERSHOOT and ratios.max() <= MISMATCH)

    def sizes(self, design: Design) -> Array:
        """The plausible size of each coefficient: held back by the data, or by the penalty."""
        sizes: Array = 1 / np.hypot(design.matrix.norms / self.spread, 1 / self.radii)
        return sizes

    def whitening(self, design: Design) -> Array:
        """T such that b = centre + T·u makes A, stacked on a ridge of these radii, orthonormal."""
        stacked = np.vstack([design.matrix.rows() / self.reach, np.diag(1 / self.radii)])
        inverse: Array = linalg.solve_triangular(np.linalg.qr(stacked, mode="r"), np.eye(design.p))
        return inverse

    def rss_size(self, design: Design) -> float:
        """How much RSS changes within this zoom."""
        return self.reach * max(self.reach, float(np.linalg.norm(design.residuals(self.centre))))


def _radii(model: Model, distances: Array) -> Array:
    """An unpenalized coefficient in small units is vast, and says nothing of the size of g."""
    norms, free = model.design.matrix.norms, model.unpenalized
    if not norms[~free].any():
        return np.full(free.size, distances.max())
    dust = DEEPEST_STEP * (norms * distances).max() / norms[~free].max()
    penalized = distances[~free].max(initial=dust) or distances.max()
    radii: Array = np.where(free, distances.max(), penalized)
    return radii

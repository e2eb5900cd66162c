"""The way back from the scaled problem to the data's own units."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.util.arrays import Array

Scale = Literal["none", "standard", "minmax"]


@dataclass(frozen=True, eq=False)
class Transform:
    """coef = b / x_scale and intercept = y_mean − x_mean·coef. Plain data, so it pickles."""

    features: Features
    intercept: bool
    scale: Scale
    x_mean: Array
    """Zeros without an intercept, as is `y_mean`."""
    x_scale: Array
    y_mean: Any
    """A number, or one for each of `responses`."""
    n: int
    """The number of rows of positive weight."""
    total_weight: float
    constant: tuple[int, ...] = ()
    """Without an intercept, the features that stand in for one: constant, and not 0."""
    fractional_weights: bool = False
    """Whether the weights are known to be more than counts of repeated rows."""
    has_offset: bool = False
    responses: tuple[str, ...] = ()
    """The names of the responses or classes, where the coefficients are a matrix."""

    @property
    def K(self) -> int:
        """The number of columns of coefficients."""
        return len(self.responses) or 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The coefficients' shape: (p,) or (p, K). Solvers see them flat, row by row."""
        return (self.x_scale.size, self.K) if self.responses else (self.x_scale.size,)

    @property
    def units(self) -> Array:
        """`x_scale` for each of the flat coefficients."""
        return np.repeat(self.x_scale, self.K)

    def unscale(self, scaled_coefs: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts in the data's units and shapes, from flat ones."""
        coefs = scaled_coefs if self.scale == "none" else scaled_coefs / self.units
        coefs = coefs.reshape(*coefs.shape[:-1], *self.shape)
        means = self.x_mean @ coefs if self.responses else coefs @ self.x_mean
        return coefs, np.asarray(self.y_mean - means)


def check_options(intercept: object, scale: object) -> None:
    if not isinstance(intercept, bool | np.bool_):
        raise InputError(f"intercept={intercept!r} must be True or False")
    if scale not in get_args(Scale):
        raise InputError(f"scale={scale!r} is unknown; use 'none', 'standard' or 'minmax'")

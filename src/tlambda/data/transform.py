"""The way back from the scaled problem to the data's own units."""

from dataclasses import dataclass
from typing import Literal, get_args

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
    y_mean: float
    n: int
    """The number of rows of positive weight."""
    total_weight: float
    constant: tuple[int, ...] = ()
    """Without an intercept, the features that stand in for one: constant, and not 0."""
    fractional_weights: bool = False
    """Whether the weights are known to be more than counts of repeated rows."""
    has_offset: bool = False

    def unscale(self, scaled_coefs: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts in the data's units."""
        coefs = scaled_coefs if self.scale == "none" else scaled_coefs / self.x_scale
        return coefs, np.asarray(self.y_mean - coefs @ self.x_mean)


def check_options(intercept: object, scale: object) -> None:
    if not isinstance(intercept, bool | np.bool_):
        raise InputError(f"intercept={intercept!r} must be True or False")
    if scale not in get_args(Scale):
        raise InputError(f"scale={scale!r} is unknown; use 'none', 'standard' or 'minmax'")

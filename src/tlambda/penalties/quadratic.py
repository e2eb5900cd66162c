"""What ridge and Tikhonov share: g(b) = ‖Lb‖², whose budget can be written two ways."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import Catalogued, Encoding
from tlambda.util.arrays import Array


class Quadratic(Catalogued):
    direct_encoding = "squared"

    @abstractmethod
    def _image(self, b: Any) -> Any:
        """Lb in cvxpy."""

    def expression(self, b: Any) -> Any:
        return cp.sum_squares(self._image(b))

    def lam_max(self, v: Array) -> float:
        return np.inf if v.any() else 0.0

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        return {"norm": self._norm, "squared": self._squared}

    def _norm(self, b: Any, t: float) -> tuple[Any, ...]:
        """‖Lb‖ <= √t. λ belongs to the squared norm, hence the chain rule."""
        radius = np.sqrt(t)
        return [cp.norm2(self._image(b)) <= radius], lambda duals: duals[0] / (2 * radius)

    def _squared(self, b: Any, t: float) -> tuple[Any, ...]:
        return [self.expression(b) <= t], lambda duals: duals[0]

"""g(b) = ‖Lb‖²."""

from functools import cached_property
from typing import Any

from scipy import linalg

from tlambda.data.features import Features
from tlambda.penalties.arguments import DENSE_LIMIT, kernel_basis, operator, require_columns
from tlambda.penalties.quadratic import Quadratic
from tlambda.util.arrays import Array, squared_norms


class Tikhonov(Quadratic):
    """g(b) = ‖Lb‖₂², for any dense or sparse matrix L with one column per feature."""

    absolute = False

    def __init__(self, L: Any) -> None:
        self.L = operator(L, "L")

    def bind(self, features: Features) -> "Tikhonov":
        require_columns(self.L, features.count, "L")
        return self

    def offers(self, method: str) -> bool:
        needs_dense = method in ("quadratic_root", "conjugate", "null_space")
        return super().offers(method) and not (needs_dense and self.L.shape[1] > DENSE_LIMIT)

    def _image(self, b: Any) -> Any:
        return self.L @ b

    def quadratic_root(self, p: int) -> Array:
        return self.L.toarray()  # type: ignore[no-any-return]

    def value(self, b: Array) -> Any:
        return squared_norms(b @ self.L.T)

    def conjugate(self, v: Array) -> Any:
        return squared_norms(v @ self._inverse) / 4

    def null_space(self, p: int) -> Array:
        return kernel_basis(self.L)

    @cached_property
    def _inverse(self) -> Any:
        return linalg.pinv(self.L.toarray())

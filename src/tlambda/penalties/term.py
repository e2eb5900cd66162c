"""One summand of a penalty's structure, and the closed forms that it may offer.

A new kind of term subclasses `Term` in its penalty's own file, as `slope.py` does.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields, replace
from math import comb
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from tlambda.penalties.face import Piece
from tlambda.util.arrays import Array, Mask, reciprocal, soft_threshold
from tlambda.util.threads import cached_property


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """f(Db − c), for a convex f that is linear in `weights`, which are finite and not negative.

    f(x) is 0 where the `penalized` entries of x are 0, and positive elsewhere. Only `f` must be
    written. Any other parameter of f is a further dataclass field, and a single number.
    """

    weights: Array
    """By default, one for each entry of x."""
    _: KW_ONLY
    D: Any = None
    """A SciPy CSR array, or None for the differences of `order`."""
    order: int = 0
    """Differences of order 0 are the coefficients themselves."""
    c: Array | None = None

    is_absolute: ClassVar[bool] = False
    """Whether f(x) depends only on |x|. Its prox then also serves beside a lasso."""
    is_separable: ClassVar[bool] = False
    """Whether f(x) is a sum of functions of single entries."""
    has_dead_zone: ClassVar[bool] = False
    """Whether f is, after all, 0 at some other points near 0."""
    keeps_signs: ClassVar[bool] = False
    """Whether the edges of its faces already stop every coefficient at 0."""

    @abstractmethod
    def f(self, x: Array) -> Any:
        """f along the last axis of x."""

    # The optional closed forms. They are used only where the term is plain: f(b).

    def prox(self, v: Array, step: float) -> Array:
        """argmin ½‖x − v‖² + step·f(x), for one vector v."""
        raise NotImplementedError

    def dual_norm(self, v: Array) -> Any:
        """max v·x subject to f(x) <= 1, along the last axis. Writing it declares f a norm."""
        raise NotImplementedError

    def face(self, b: Array) -> Piece:
        """The smooth piece of the term on which b lies. Entries of its basis are 1 or −1."""
        raise NotImplementedError

    def conjugate_at(self, x: Array) -> Any:
        """x·∇f(x) − f(x), the conjugate at ∇f(x), for a smooth f whose `shrink` takes a = 0."""
        raise NotImplementedError

    def offers(self, method: str) -> bool:
        """Whether one of the optional closed forms applies to this term."""
        return self.is_plain and self.defines(method)

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether this kind of term has written one of the optional closed forms."""
        return getattr(cls, method) is not getattr(Term, method)

    # The prox beside a lasso and a ridge. `l1` and `a` are each one number, or one an entry.

    def can_shrink(self, l1: Any, a: Any) -> bool:
        """Whether `shrink` is right for such weights."""
        return self.offers("prox") and np.ndim(a) == 0 and (self.is_absolute or not np.any(l1))

    def shrink(self, v: Array, l1: Any, a: Any, step: Any) -> Array:
        """argmin ½Σ aᵢxᵢ² − v·x + step·(Σ l1ᵢ|xᵢ| + f(x)). Each row of v may have its own step."""
        return by_row(self.prox, divided(thresholded(v, l1, step), a), step / a)

    # What follows from the above.

    @property
    def penalized(self) -> Mask:
        """The rows of Db on which f depends."""
        return self.weights > 0

    @cached_property
    def is_plain(self) -> bool:
        """Whether the term is f(b)."""
        return self.D is None and self.order == 0 and self.c is None

    @cached_property
    def matrix(self) -> Any:
        """D as a CSR array, also where it is implicit."""
        if self.D is not None:
            return self.D
        k, rows = self.order, self.penalized.size
        stencil = [(-1.0) ** (k - i) * comb(k, i) for i in range(k + 1)]
        return sparse.diags_array(stencil, offsets=range(k + 1), shape=(rows, rows + k)).tocsr()

    def value(self, b: Array) -> Any:
        """f(Db − c), for one b or a row for each."""
        x = np.diff(b, self.order) if self.D is None else (self.D @ b.T).T
        return self.f(x if self.c is None else x - self.c)

    def scaled(self, factor: float) -> Self:
        """This term times a number."""
        return replace(self, weights=factor * self.weights)

    def plus(self, other: Self) -> Self | None:
        """The sum with a term of the same kind and the same Db − c; None if it is not one term."""
        is_alike = all(vars(self)[f.name] == vars(other)[f.name] for f in fields(self)[1:])
        return replace(self, weights=self.weights + other.weights) if is_alike else None

    def simplified(self) -> list["Term"]:
        """The same function, in terms that are as plain as they can be."""
        return [self]

    def in_each_column(self, K: int) -> list["Term"]:
        """Terms that add this one up over the K columns of a matrix, which is held row by row."""
        if not self.is_separable:
            whole = sparse.kron(self.matrix, sparse.eye_array(K), "csr")
            return [replace(self, D=whole[k::K], order=0) for k in range(K)]
        return [self._repeated(K)]

    def _repeated(self, K: int) -> Self:
        """The term with each weight and each row of D taken K times, once for each column."""
        D = None if self.is_plain else sparse.kron(self.matrix, sparse.eye_array(K), "csr")
        return replace(self, weights=np.repeat(self.weights, K), D=D, order=0)

    def _permutation(self) -> float | None:
        """s, where D only reorders b, changes signs and multiplies by s; otherwise None."""
        D = self.D
        if D is None or self.c is not None or (np.diff(D.indptr) != 1).any():
            return None
        is_onto = (np.bincount(D.indices, minlength=D.shape[1]) == 1).all()
        return abs(float(D.data[0])) if is_onto and not np.ptp(np.abs(D.data)) else None


class Symmetric(Term):
    """A norm that ignores the order and the signs of x."""

    is_absolute = True

    def simplified(self) -> list[Term]:
        scale = self._permutation()
        return [replace(self, D=None).scaled(scale) if scale else self]


def one_if_equal(weights: Array) -> Any:
    """The weights as one number if they are all equal, which is quicker to compute with."""
    return float(weights[0]) if weights.min() == weights.max() else weights


def thresholded(v: Array, l1: Any, step: Any) -> Array:
    """The prox of step·Σ l1ᵢ|xᵢ|."""
    return soft_threshold(v, step * l1) if isinstance(l1, np.ndarray) or l1 else v


def divided(v: Array, a: Any) -> Array:
    """v/a, and 0 where a is 0."""
    if isinstance(a, np.ndarray) or a == 0:
        return v * reciprocal(a)
    return v if a == 1 else v / a


def by_row(prox: Any, v: Array, step: Any) -> Array:
    """A prox that takes one vector, applied to v or to each of its rows."""
    if v.ndim == 1:
        return prox(np.ascontiguousarray(v, dtype=float), float(step))  # type: ignore[no-any-return]
    steps = np.broadcast_to(step, (len(v), 1)).ravel()
    return np.array([by_row(prox, row, each) for row, each in zip(v, steps, strict=True)])

"""A model as a cone program, and its equilibration.

    minimize ‖y − A·x[:p]‖² + λ·g(x)  subject to  s = h − G·x in K,  g(x) = ½xᵀPx + cᵀx + constant

x is the coefficients and then the auxiliary variables. Only g and the constraints pass through
cvxpy's compiler; A and y are attached afterwards. The KKT conditions are

    Aᵀw + λ·∇g(x) + Gᵀz = 0,  w = 2(A·x[:p] − y),  s in K,  z in K's dual,  s·z = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from tlambda.conic.cones import (
    Cone,
    Rows,
    Semidefinite,
    blocks,
    dense_stack,
    power_of_two,
    stack,
)
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property

DENSE_SIZE = 160
"""Up to this many equations, dense matrices are the quickest."""


class Point(NamedTuple):
    """Primal and dual variables."""

    x: Array
    z: Array
    w: Array
    lam: float
    error: float = np.inf
    """The largest KKT residual, relative to the size of the terms in its equation."""


@dataclass(frozen=True, eq=False)
class ConeProgram:
    P: Any
    c: Array
    constant: float
    G: Any
    h: Array
    cones: tuple[Cone, ...]
    A: Any = field(default_factory=lambda: np.zeros((0, 0)))
    """Dense or sparse."""
    y: Array = field(default_factory=lambda: np.zeros(0))
    interpolates: bool = False
    """Whether A·x[:p] = y is a constraint, with multiplier w, in place of the loss."""

    @property
    def p(self) -> int:
        return int(self.A.shape[1])

    @property
    def has_loss(self) -> bool:
        return self.y.size > 0 and not self.interpolates

    @property
    def is_semidefinite(self) -> bool:
        return any(isinstance(cone, Semidefinite) for cone, _ in self.blocks)

    def g(self, x: Array) -> float:
        return float(x @ (self.quick.P @ x / 2 + self.c) + self.constant)

    def g_terms(self, x: Array) -> float:
        """The size of the terms of g(x), which its rounding error is relative to."""
        return float(abs(x) @ (self.abs_P @ abs(x) / 2 + abs(self.c)) + abs(self.constant))

    def slope(self, x: Array) -> Array:
        """∇g."""
        return self.quick.P @ x + self.c  # type: ignore[no-any-return]

    def slack(self, x: Array) -> Array:
        return self.h - self.quick.G @ x  # type: ignore[no-any-return]

    def stationarity(self, point: Point) -> Array:
        """The gradient of the Lagrangian."""
        gradient: Array = point.lam * self.slope(point.x) + self.Gt @ point.z
        gradient[: self.p] += point.w @ self.A
        return gradient

    def misfit(self, point: Point) -> Array:
        """The residual of the equation that defines w."""
        return self.y - self.A @ point.x[: self.p] + self.data_compliance * point.w  # type: ignore[no-any-return]

    def start(self, x: Array, lam: float) -> Point:
        """The point at x whose constraints have no multipliers yet."""
        w = 0 * self.y if self.interpolates else 2 * (self.A @ x[: self.p] - self.y)
        return Point(x, 0 * self.h, w, lam)

    @property
    def data_compliance(self) -> float:
        """The δ in A·x[:p] − y = δ·w."""
        return 0.0 if self.interpolates else 0.5

    @cached_property
    def norms(self) -> Array:
        """The length of each column of A."""
        return np.sqrt(np.asarray((self.A * self.A).sum(axis=0)))  # type: ignore[no-any-return]

    @cached_property
    def is_small(self) -> bool:
        return self.c.size + self.h.size + self.y.size < DENSE_SIZE

    @cached_property
    def quick(self) -> "ConeProgram":
        """The same, with dense matrices if it is small: a call to SciPy then costs the most."""
        return replace(self, P=self.P.toarray(), G=self.G.toarray()) if self.is_small else self

    def stack(self, parts: Sequence[Rows], width: int) -> Any:
        """Combinations of the slacks, in the format of `quick`."""
        return (dense_stack if self.is_small else stack)(parts, width)

    @cached_property
    def Gt(self) -> Any:
        return self.quick.G.T if self.is_small else self.G.T.tocsr()

    @cached_property
    def abs_G(self) -> Any:
        return abs(self.quick.G)

    @cached_property
    def abs_Gt(self) -> Any:
        return abs(self.Gt)

    @cached_property
    def inverse_Gt(self) -> Any:
        """The reciprocals of the entries of |G|ᵀ, over their number in each row."""
        inverse = abs(self.G.T).tocsr().power(-1)
        inverse.data /= np.repeat(*[np.diff(inverse.indptr)] * 2)
        return inverse.toarray() if self.is_small else inverse

    @cached_property
    def abs_P(self) -> Any:
        return abs(self.quick.P)

    @cached_property
    def blocks(self) -> list[tuple[Cone, Any]]:
        """Each set of like cones with `at`, its rows of G, in an array of shape (count, dim)."""
        return list(blocks(self.cones))


class Equilibrated:
    """The same program in units in which each variable and each slack is of size about 1.

    The units before it are called natural, and x in those is `units` times x in these.
    The factors are powers of two, so bounds, ties and zeros stay exact.
    """

    def __init__(self, natural: ConeProgram, sizes: Array, least: Array | float = 0.0) -> None:
        """`sizes` are the leading variables'. The rest are inferred, and none is below `least`."""
        m = natural.h.size
        basis = stack([cone.frame(at) for cone, at in natural.blocks], m)
        G, h = basis @ natural.G, basis @ natural.h
        self.units = power_of_two(np.maximum(_inferred_sizes(natural, G, h, sizes), least))
        rows = abs(G) @ self.units + np.abs(h)
        # Rows may be scaled only by a map that takes their cone onto itself.
        scale = stack([c.automorphism(c.complete(rows[at]), at) for c, at in natural.blocks], m)
        columns, leading = sparse.diags_array(self.units), self.units[: natural.p]
        self._rows_t = (scale @ basis).T
        self.program = replace(
            natural,
            P=(columns @ natural.P @ columns).tocsr(),
            c=natural.c * self.units,
            G=(scale @ G @ columns).tocsr(),
            h=scale @ h,
            A=(natural.A * leading).tocsr()
            if sparse.issparse(natural.A)
            else np.multiply(natural.A, leading, order="F"),
        )

    def to_natural(self, point: Point) -> Point:
        return point._replace(x=point.x * self.units, z=self.natural_z(point.z))

    def natural_z(self, z: Array) -> Array:
        return self._rows_t @ z  # type: ignore[no-any-return]

    def from_natural(self, point: Point) -> Point:
        z = np.atleast_1d(spsolve(self._rows_t.tocsc(), point.z)) if point.z.size else point.z
        return point._replace(x=point.x / self.units, z=z)


def _inferred_sizes(program: ConeProgram, G: Any, h: Array, leading: Array) -> Array:
    """Each auxiliary variable is as large as whatever its constraints compare it with."""
    sizes, entries = np.pad(leading, (0, program.c.size - leading.size)), abs(G).tocoo()
    entries.eliminate_zeros()
    while (unknown := sizes[entries.col] == 0).any():
        is_known = np.bincount(entries.row[unknown], minlength=h.size) == 0
        rows = entries @ sizes + is_known * np.abs(h)  # a loose bound says nothing of a size
        for cone, at in program.blocks:
            rows[at] = cone.complete(rows[at])
        if not (found := rows[entries.row[unknown]] / entries.data[unknown]).any():
            break
        np.maximum.at(sizes, entries.col[unknown], found)
    return np.where(sizes > 0, sizes, leading.max())

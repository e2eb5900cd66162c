"""A model as a cone program, and its equilibration.

    minimize L(x) + λ·g(x)  subject to  s = h − G·x in K,  where L(x) = ‖y − A·x[:p]‖² + loss(x)

x is the coefficients and then the auxiliary variables, and `g` is quadratic in it. Least squares
is all in A and y. Any other loss is a function `loss` of the fitted values f, which follow x[:p]
and obey A·x[:p] = F·f with multiplier w; it may bring variables and cones of its own. The KKT
conditions are

    Aᵀw + ∇loss(x) + λ·∇g(x) + Gᵀz = 0,  s in K,  z in K's dual,  s·z = 0,

where least squares has w = 2(A·x[:p] − y).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from tlambda.conic.cones import (
    Cone,
    Nonnegative,
    Rows,
    Semidefinite,
    Zero,
    blocks,
    dense_stack,
    power_of_two,
    stack,
)
from tlambda.util.arrays import Array, as_dense
from tlambda.util.threads import cached_property

DENSE_ROW = 60
"""A row with more entries than this is kept out of the sparse factor, by `schur`."""

DEPTH = 16
"""Sizes are inferred through this many constraints in a row. Each costs a pass over all of G."""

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
class Quadratic:
    """The function ½xᵀPx + cᵀx + constant, for a sparse P."""

    P: Any
    c: Array
    constant: float = 0.0

    @classmethod
    def linear(cls, c: Array) -> "Quadratic":
        return cls(sparse.csr_array((c.size, c.size)), c)

    def __call__(self, x: Array) -> float:
        return float(x @ (self.slope(x) + self.c) / 2 + self.constant)

    def terms(self, x: Array) -> float:
        """The size of the terms of its value at x, which its rounding error is relative to."""
        return self.absolute(abs(x))

    @property
    def variation(self) -> float:
        """How much it may change when every variable moves by 1; or 1, if it is constant."""
        return self.terms(np.ones(self.c.size)) - abs(self.constant) or 1.0

    def slope(self, x: Array) -> Any:
        """Its gradient at x."""
        return self.bend(x) + self.c

    def bend(self, x: Array) -> Any:
        """P·x."""
        return self._quick_P @ x if self.P.nnz else 0.0

    def at(self, x: Array) -> "Quadratic":
        """The quadratic that matches it at x, which is itself."""
        return self

    def trusted_share(self, x: Array, step: Array) -> float:
        """How much of a step from x its quadratic there can be trusted for."""
        return 1.0

    def through(self, M: Any) -> "Quadratic":
        """The function u ↦ self(M·u), for a sparse M."""
        if not self.P.nnz:
            return replace(Quadratic.linear(self.c @ M), constant=self.constant)
        return Quadratic((M.T @ self.P @ M).tocsr(), self.c @ M, self.constant)

    @cached_property
    def absolute(self) -> "Quadratic":
        """The same with the absolute values of its coefficients."""
        return Quadratic(abs(self.P) if self.P.nnz else self.P, abs(self.c), abs(self.constant))

    @cached_property
    def _quick_P(self) -> Any:
        return self.P.toarray() if self.c.size < DENSE_SIZE else self.P


class Cost(Protocol):
    """A smooth convex function of x, with these methods of `Quadratic`."""

    @property
    def variation(self) -> float: ...
    def __call__(self, x: Array) -> float: ...
    def at(self, x: Array) -> Quadratic: ...
    def trusted_share(self, x: Array, step: Array) -> float: ...
    def through(self, M: Any) -> "Cost": ...


@dataclass(frozen=True, eq=False)
class ConeProgram:
    g: Quadratic
    G: Any
    h: Array
    cones: tuple[Cone, ...]
    loss: Cost | None = None
    A: Any = field(default_factory=lambda: np.zeros((0, 0)))
    """Dense or sparse."""
    y: Array = field(default_factory=lambda: np.zeros(0))
    interpolates: bool = False
    """Whether A·x[:p] = y is a constraint, with multiplier w, in place of the loss."""
    links: Array = field(default_factory=lambda: np.zeros(0))
    """The diagonal of F, or nothing if there are no fitted values among the variables."""
    bound: float | None = None
    """The value that L must have, if λ is to be found from that."""

    @property
    def p(self) -> int:
        return int(self.A.shape[1])

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.g.c.size

    @property
    def has_squares(self) -> bool:
        return self.y.size > self.links.size and not self.interpolates

    @property
    def is_polyhedral(self) -> bool:
        return all(isinstance(cone, Zero | Nonnegative) for cone, _ in self.blocks)

    @property
    def is_linear(self) -> bool:
        loss = self.loss
        is_flat = isinstance(loss, Quadratic) and not (loss.P.nnz or self.g.P.nnz)
        return is_flat and self.is_polyhedral

    @property
    def is_semidefinite(self) -> bool:
        return any(isinstance(cone, Semidefinite) for cone, _ in self.blocks)

    @cached_property
    def is_entangled(self) -> bool:
        """Whether far more auxiliary variables than coefficients are all linked by short rows.

        Those of a sorting network are. They cannot be eliminated term by term, as most can.
        """
        G, many = self.G[:, self.fitted.stop :], 10 * self.p or np.inf
        if self.is_small or G.shape[1] <= many:
            return False
        short = abs(G[np.diff(G.indptr) <= DENSE_ROW])
        return bool(np.bincount(connected_components(short.T @ short)[1]).max() > many)

    def objective(self, x: Array, lam: float) -> list[tuple[float, Quadratic]]:
        """The terms of loss + λ·g, as quadratics that match them at x, each with its weight."""
        return [(lam, self.g), (1.0, self.loss.at(x))] if self.loss else [(lam, self.g)]

    def slope(self, x: Array, lam: float) -> Any:
        """The gradient of loss + λ·g."""
        return sum(weight * term.slope(x) for weight, term in self.objective(x, lam))

    def hessian(self, x: Array, lam: float) -> Any:
        """The sparse Hessian of loss + λ·g."""
        parts = [weight * term.P for weight, term in self.objective(x, lam) if term.P.nnz]
        return sum(parts[1:], parts[0]) if parts else self.g.P

    def trusted_share(self, x: Array, step: Array) -> float:
        """How much of a step from x the loss's quadratic there can be trusted for."""
        return self.loss.trusted_share(x, step) if self.loss else 1.0

    def with_variables(self, embed: Any) -> "ConeProgram":
        """The same program in new variables u, for x = embed·u. A and F are left as they are."""
        loss = self.loss and self.loss.through(embed)
        return replace(self, g=self.g.through(embed), loss=loss, G=sparse.csr_array(self.G @ embed))

    def in_units(self, units: Array) -> "ConeProgram":
        """The same program in the variables x/units."""
        A, leading = self.A, units[: self.p]
        A = (A * leading).tocsr() if sparse.issparse(A) else np.multiply(A, leading, order="F")
        scaled = self.with_variables(sparse.diags_array(units))
        return replace(scaled, A=A, links=self.links * units[self.fitted])

    @cached_property
    def gram(self) -> Any:
        """AᵀA."""
        return (self.A.T @ self.A).T  # by rows, if it is sparse

    def slack(self, x: Array) -> Array:
        return self.h - self.quick_G @ x  # type: ignore[no-any-return]

    def stationarity(self, point: Point) -> Array:
        """The gradient of the Lagrangian."""
        gradient: Array = self.slope(point.x, point.lam) + self.Gt @ point.z
        return gradient + self.data_transposed(point.w)

    def data(self, x: Array) -> Any:
        """A·x[:p] − F·f."""
        product = self.A @ x[: self.p]
        return product - self.links * x[self.fitted] if self.links.size else product

    def data_transposed(self, w: Array) -> Array:
        """The gradient of w·`data` in x."""
        gradient = np.zeros(self.size)
        gradient[: self.p], gradient[self.fitted] = w @ self.A, -self.links * w[: self.links.size]
        return gradient

    @property
    def fitted(self) -> slice:
        """Where the fitted values f are in x."""
        return slice(self.p, self.p + self.links.size)

    @cached_property
    def data_matrix(self) -> Any:
        """[A, −F], as a sparse matrix if there is an F."""
        if not self.links.size:
            return self.A
        return sparse.hstack([sparse.csr_array(self.A), sparse.diags_array(-self.links)], "csr")

    @cached_property
    def dense_data(self) -> Array:
        """[A, −F] as an array."""
        matrix = self.data_matrix
        return np.asfortranarray(as_dense(matrix))

    def with_links_as_rows(self) -> "ConeProgram":
        """The same program, with the links as its last rows of G."""
        rows, n = self.data_matrix.copy(), self.links.size
        rows.resize(n, self.size)
        G, cones = sparse.vstack([self.G, rows], format="csr"), (*self.cones, Zero(n))
        return ConeProgram(self.g, G, np.pad(self.h, (0, n)), cones, self.loss)

    def total_loss(self, x: Array) -> tuple[float, Array, float]:
        """L(x), its gradient, and the size of its terms."""
        if self.loss:
            loss = self.loss.at(x)
            return loss(x), loss.slope(x), loss.terms(x)
        residual, terms = (
            self.data(x) - self.y,
            np.linalg.norm(self.y) + self.norms @ abs(x[: self.p]),
        )
        rss = float(residual @ residual)
        return rss, self.data_transposed(2 * residual), float(terms) * rss**0.5

    def bound_error(self, x: Array) -> Array:
        """How far L(x) is from its bound, beside its terms; empty if it has none."""
        if self.bound is None:
            return np.zeros(0)
        loss, _, terms = self.total_loss(x)
        return np.array([(self.bound - loss) / (terms + abs(self.bound))])

    def misfit(self, point: Point) -> Array:
        """The residual of the equation that defines w."""
        return self.y - self.data(point.x) + self.data_compliance * point.w  # type: ignore[no-any-return]

    def start(self, x: Array, lam: float) -> Point:
        """The point at x whose constraints have no multipliers yet."""
        w = 2 * (self.data(x) - self.y) if self.has_squares else 0 * self.y
        return Point(x, 0 * self.h, w, lam)

    @property
    def data_compliance(self) -> float:
        """The δ in A·x[:p] − y = δ·w."""
        return 0.5 if self.has_squares else 0.0

    @cached_property
    def norms(self) -> Array:
        """The length of each column of A."""
        return np.sqrt(np.asarray((self.A * self.A).sum(axis=0)))  # type: ignore[no-any-return]

    @cached_property
    def is_small(self) -> bool:
        return self.size + self.h.size + self.y.size < DENSE_SIZE

    @cached_property
    def quick_G(self) -> Any:
        """G, as a dense array if the program is small: a call to SciPy then costs the most."""
        return self.G.toarray() if self.is_small else self.G

    def stack(self, parts: Sequence[Rows], width: int) -> Any:
        """Combinations of the slacks, in the format of `quick_G`."""
        return (dense_stack if self.is_small else stack)(parts, width)

    @cached_property
    def Gt(self) -> Any:
        return self.quick_G.T if self.is_small else self.G.T.tocsr()

    @cached_property
    def abs_G(self) -> Any:
        return abs(self.quick_G)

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

        self._rows_t = (scale @ basis).T
        self.program = replace(natural, G=scale @ G, h=scale @ h).in_units(self.units)

    def to_natural(self, point: Point) -> Point:
        return point._replace(x=point.x * self.units, z=self.natural_z(point.z))

    def natural_z(self, z: Array) -> Array:
        return self._rows_t @ z  # type: ignore[no-any-return]

    def from_natural(self, point: Point) -> Point:
        z = np.atleast_1d(spsolve(self._rows_t.tocsc(), point.z)) if point.z.size else point.z
        return point._replace(x=point.x / self.units, z=z)


def _inferred_sizes(program: ConeProgram, G: Any, h: Array, leading: Array) -> Array:
    """Each auxiliary variable is as large as whatever its constraints compare it with."""
    sizes, entries = np.pad(leading, (0, program.size - leading.size)), abs(G).tocoo()
    entries.eliminate_zeros()
    for _ in range(DEPTH):
        if not (unknown := sizes[entries.col] == 0).any():
            break
        is_known = np.bincount(entries.row[unknown], minlength=h.size) == 0
        rows = entries @ sizes + is_known * np.abs(h)  # a loose bound says nothing of a size
        for cone, at in program.blocks:
            rows[at] = cone.complete(rows[at])
        if not (found := rows[entries.row[unknown]] / entries.data[unknown]).any():
            break
        np.maximum.at(sizes, entries.col[unknown], found)
    return np.where(sizes > 0, sizes, leading.max())

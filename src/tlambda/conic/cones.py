"""The convex cones of a cone program, and the faces on which a solution can lie.

A slack s in a cone K and its multiplier z in the dual cone are complementary if s·z = 0. Such a
pair splits the cone's space into three sets of directions:

- active: s is 0 along them, and z is a combination of them;
- curved: along the boundary, where a change in z turns s by −compliance times as much;
- inactive: z is 0 along them, and s is a combination of them.

Each class holds `count` cones of one dimension, and works on arrays with a row for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.util.arrays import Array, Indices, Mask, row_dots, squared_norms
from tlambda.util.threads import cached_property


class Rows(NamedTuple):
    """Rows of a sparse matrix with equally many entries, held along the last axis."""

    values: Array
    columns: Indices


class Directions(NamedTuple):
    kind: Literal["active", "curved", "inactive"]
    rows: Rows
    cone: "Cone | None" = None
    """Where the coordinates of z (if active) or of s (if inactive) lie; None for anywhere."""
    compliance: Array | None = None


Split = tuple[Array, Array, list[Directions]]
"""A complementary pair (s, z), and its directions."""


def stack(parts: Sequence[Rows], width: int) -> Any:
    """The rows as one CSR array."""
    none = np.zeros(0, dtype=np.intp)
    lengths = [np.full(c.size // c.shape[-1], c.shape[-1]) for _, c in parts]
    starts = np.concatenate([[0], *lengths]).cumsum()
    values = np.concatenate([none, *(values.ravel() for values, _ in parts)], dtype=float)
    columns = np.concatenate([none, *(columns.ravel() for _, columns in parts)])
    return sparse.csr_array((values, columns, starts), shape=(starts.size - 1, width))


def dense_stack(parts: Sequence[Rows], width: int) -> Array:
    """The same as an array."""
    blocks = [np.zeros((0, width))]
    for values, columns in parts:
        blocks.append(block := np.zeros((columns.size // columns.shape[-1], width)))
        shape = len(block), columns.shape[-1]
        block[np.arange(len(block))[:, None], columns.reshape(shape)] = values.reshape(shape)
    return np.concatenate(blocks)


def with_heads(multiples: Array, at: Indices) -> Rows:
    """Each coordinate of a cone but the first, plus a multiple of the first."""
    values, columns = np.ones((*multiples.shape, 2)), np.empty((*multiples.shape, 2), np.intp)
    values[..., 0], columns[..., 0], columns[..., 1] = multiples, at[:, :1], at[:, 1:]
    return Rows(values, columns)


def power_of_two(sizes: Array) -> Array:
    """Scaling by these is exact."""
    return np.ldexp(1.0, np.frexp(np.where(sizes > 0, sizes, 1.0))[1] - 1)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Cone(ABC):
    count: int
    dim: int = 1

    @abstractmethod
    def split(self, s: Array, z: Array, at: Indices) -> Split:
        """The complementary pair nearest to s and z, which are of size 1 and in the rows `at`."""

    @cached_property
    def axis(self) -> Array:
        """A direction inside both the cone and its dual."""
        return np.eye(1, self.dim)[0]  # type: ignore[no-any-return]

    def take(self, chosen: Mask) -> "Cone":
        return type(self)(int(np.count_nonzero(chosen)), self.dim)

    def frame(self, at: Indices) -> Rows:
        """The coordinates in which `complete` and `automorphism` take sizes."""
        return _identity(at)

    def complete(self, sizes: Array) -> Array:
        """Typical sizes of the coordinates, with those that are unknown (0) inferred."""
        return np.where(sizes > 0, sizes, np.linalg.norm(sizes, axis=1, keepdims=True))

    def automorphism(self, sizes: Array, at: Indices) -> Rows:
        """A map of the cone onto itself that takes points of these sizes to size 1."""
        return _diagonal(np.ones(at.shape) / power_of_two(sizes.max(axis=1, keepdims=True)), at)

    def _whole(self, kind: Any, chosen: Mask, at: Indices) -> Directions:
        at = at[chosen]
        return Directions(kind, _identity(at), self.take(chosen))


class Zero(Cone):
    """s = 0."""

    def split(self, s: Array, z: Array, at: Indices) -> Split:
        return 0 * s, z, [Directions("active", _identity(at))]


class Nonnegative(Cone):
    """s >= 0."""

    def split(self, s: Array, z: Array, at: Indices) -> Split:
        active = (z > s)[:, 0]
        directions = [self._whole("active", active, at), self._whole("inactive", ~active, at)]
        return np.maximum(s, 0) * ~active[:, None], np.maximum(z, 0) * active[:, None], directions


@dataclass(frozen=True, eq=False)
class SecondOrder(Cone):
    """‖s[1:]‖ <= s[0]."""

    rotated: bool = False
    """Whether it bounds a square: ‖s[2:]‖² <= a·b, where a, b = s[0] ± s[1] differ in size."""

    def split(self, s: Array, z: Array, at: Indices) -> Split:
        """By Moreau's decomposition of z − s."""
        w = z - s
        length = np.sqrt(squared_norms(w[:, 1:]))
        high, low = w[:, 0] + length, w[:, 0] - length
        vertex = low > 0
        inside = ~vertex & (high <= 0)
        edge = ~(vertex | inside)
        s, z = -w * inside[:, None], w * vertex[:, None]
        normal, places, high, low = w[edge] / length[edge, None], at[edge], high[edge], low[edge]
        ray = -normal
        normal[:, 0] = ray[:, 0] = 1.0
        s[edge], z[edge] = -low[:, None] / 2 * ray, high[:, None] / 2 * normal
        tangents, compliance = with_heads(normal[:, 1:], places), (-low / high).repeat(self.dim - 1)
        corners = [self._whole("active", vertex, at), self._whole("inactive", inside, at)]
        return s, z, corners + _edge(Rows(normal, places), Rows(ray, places), tangents, compliance)

    def frame(self, at: Indices) -> Rows:
        return _rotation(np.ones(at.shape), at) if self.rotated else _identity(at)

    def complete(self, sizes: Array) -> Array:
        if not self.rotated:
            return super().complete(sizes)
        three = np.column_stack([sizes[:, :2], np.linalg.norm(sizes[:, 2:], axis=1)])
        filled = _complete_mean(three, 0.5)
        return np.where(sizes > 0, sizes, filled[:, np.minimum(np.arange(self.dim), 2)])

    def automorphism(self, sizes: Array, at: Indices) -> Rows:
        if not self.rotated:
            return super().automorphism(sizes, at)
        roots = power_of_two(np.sqrt(sizes[:, :2]))
        rest = np.ones(at[:, 2:].shape) / roots.prod(axis=1, keepdims=True)
        return _rotation(np.hstack([0.5 / roots**2, rest]), at)


class Smooth(Cone):
    """A cone in three dimensions whose boundary is a curve of rays."""

    @abstractmethod
    def _guesses(self, s: Array, z: Array) -> list[Array]:
        """The parameter of the ray, as each pair of coordinates of s or z gives it."""

    @abstractmethod
    def _curve(self, angle: Array, w: Array) -> tuple[Array, Array, Array, Array]:
        """The ray and its normal, each with its derivative, scaled not to overflow. w is z − s."""

    @abstractmethod
    def _contains(self, s: Array) -> Mask: ...

    @abstractmethod
    def _to_dual(self) -> Array:
        """Matrices that map the cone onto its dual."""

    def contains(self, v: Array, is_dual: bool = False) -> Mask:
        return self._contains(np.einsum("...ij,...j->...i", self._from_dual, v) if is_dual else v)

    @cached_property
    def _from_dual(self) -> Array:
        return np.asarray(np.linalg.inv(self._to_dual()), float)

    @np.errstate(all="ignore")
    def split(self, s: Array, z: Array, at: Indices) -> Split:
        guesses = np.clip(np.nan_to_num(self._guesses(s, z)), -1e15, 1e15)
        rays, normals = (_unit(v) for v in self._curve(guesses, z - s)[:2])
        near_s, near_z = (
            np.maximum(row_dots(v, u), 0)[..., None] * u for v, u in ((s, rays), (z, normals))
        )
        distances = squared_norms(s - near_s) + squared_norms(z - near_z)
        best = distances.argmin(axis=0), np.arange(self.count)
        ray, normal, distance = rays[best], normals[best], distances[best]
        along, across = row_dots(s - z, ray), row_dots(z - s, normal)

        to_dual = np.broadcast_to(self._to_dual(), (self.count, 3, 3))
        has_s, has_z = self.contains(s), self.contains(z, is_dual=True)
        vertex = (along <= 0) & (across > 0) | has_z & (
            squared_norms(s) <= np.fmin(distance, squared_norms(z))
        )
        inside = ~vertex & ((across <= 0) | has_s & (squared_norms(z) <= distance))
        edge = ~(vertex | inside)

        raw_ray, raw_normal, turn_s, turn_z = self._curve(guesses[best], z - s)
        tangent = np.cross(ray, normal)
        bend = -row_dots(tangent, turn_s) / row_dots(tangent, turn_z)
        bend *= np.linalg.norm(raw_normal, axis=1) / np.linalg.norm(raw_ray, axis=1)
        compliance = np.clip(np.nan_to_num(np.abs(bend * along / across)), 0, 1e30)[edge]

        s = np.where((inside & has_s)[:, None], s, near_s[best]) * ~vertex[:, None]
        z = np.where((vertex & has_z)[:, None], z, near_z[best]) * ~inside[:, None]
        spans = Rows(to_dual[vertex].mT, np.broadcast_to(at[vertex, None], (vertex.sum(), 3, 3)))
        corners = [
            Directions("active", spans, self.take(vertex)),
            self._whole("inactive", inside, at),
        ]
        normals_, rays_, tangents = (Rows(v[edge], at[edge]) for v in (normal, ray, tangent))
        return s, z, corners + _edge(normals_, rays_, tangents, compliance)


class Exponential(Smooth):
    """s[1]·exp(s[0]/s[1]) <= s[2]."""

    @cached_property
    def axis(self) -> Array:
        return np.array([-1.0, 0.5, 1.25])

    def split(self, s: Array, z: Array, at: Indices) -> Split:
        """Besides its curve of rays, the cone has the flat face s[0] <= 0 = s[1] <= s[2]."""
        curved_s, curved_z, directions = super().split(s, z, at)
        signs = np.array([-1.0, 1, 1])
        held = signs * (z - s) > 0
        flat_s, flat_z = s * ~held, z * held
        distances = [
            squared_norms(s - a) + squared_norms(z - b)
            for a, b in ((flat_s, flat_z), (curved_s, curved_z))
        ]
        flat = ~held[:, 0] & held[:, 1] & (distances[0] < 1e-6 * distances[1])
        if not flat.any():
            return curved_s, curved_z, directions
        others: Any = self.take(~flat)
        directions = Smooth.split(others, s[~flat], z[~flat], at[~flat])[2]
        for kind, chosen in ("active", flat[:, None] & held), ("inactive", flat[:, None] & ~held):
            rows = _diagonal((signs * chosen)[chosen], at[chosen])
            directions.append(Directions(kind, rows, Nonnegative(int(chosen.sum()))))  # type: ignore[arg-type]
        curved_s[flat], curved_z[flat] = flat_s[flat], flat_z[flat]
        return curved_s, curved_z, directions

    def complete(self, sizes: Array) -> Array:
        first_known = np.where(sizes[:, 1] > 0, sizes[:, 1], sizes.max(axis=1))
        return np.where(sizes > 0, sizes, first_known[:, None])

    def automorphism(self, sizes: Array, at: Indices) -> Rows:
        y, z = power_of_two(sizes[:, 1:]).T
        values = np.array([[1 / y, np.log(y / z) / y], [1 / y, 0 * y], [1 / z, 0 * y]])
        return Rows(values.transpose(2, 0, 1), at[:, [[0, 1], [1, 0], [2, 0]]])

    def _guesses(self, s: Array, z: Array) -> list[Array]:
        (x, y, t), (u, v, w) = s.T, z.T
        return [x / y, np.log(t / y), np.log(-u / w), 1 - v / u]

    def _curve(self, angle: Array, w: Array) -> tuple[Array, Array, Array, Array]:
        up, down, zero = np.exp(np.minimum(angle, 0)), np.exp(-np.maximum(angle, 0)), 0 * angle
        ray, normal = [angle * down, down, up], [-up, (angle - 1) * up, down]
        vectors = ray, normal, [down, zero, up], [-up, angle * up, zero]
        return tuple(np.stack(v, -1) for v in vectors)  # type: ignore[return-value]

    def _contains(self, s: Array) -> Mask:
        return (s[:, 1] > 0) & (s[:, 1] * np.exp(s[:, 0] / s[:, 1]) <= s[:, 2])

    def _to_dual(self) -> Array:
        return np.array([[0.0, -1, 0], [-1, -1, 0], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Power(Smooth):
    """|s[2]| <= s[0]^α · s[1]^(1 − α)."""

    alpha: Array = field(kw_only=True)

    @cached_property
    def axis(self) -> Array:
        return np.array([1.0, 1.0, 0.0])

    def take(self, chosen: Mask) -> Cone:
        return Power(int(chosen.sum()), 3, alpha=self.alpha[chosen])

    def complete(self, sizes: Array) -> Array:
        return _complete_mean(sizes, self.alpha)

    def automorphism(self, sizes: Array, at: Indices) -> Rows:
        x, y = power_of_two(sizes[:, :2]).T
        return _diagonal(1 / np.column_stack([x, y, x**self.alpha * y ** (1 - self.alpha)]), at)

    def _guesses(self, s: Array, z: Array) -> list[Array]:
        a, b = self.alpha, 1 - self.alpha
        (x, y, t), (u, v, w) = np.log(np.abs(s.T)), np.log(np.abs(z.T))
        angles = [(x - t) / b, (t - y) / a, (np.log(a) + w - u) / b, (v - w - np.log(b)) / a]
        limit = 230 / np.minimum(a, b)  # where what should be 0 is under 1e-100
        return [np.clip(angle, -limit, limit) for angle in angles]

    def _curve(self, angle: Array, w: Array) -> tuple[Array, Array, Array, Array]:
        a, b = self.alpha, 1 - self.alpha
        sign, zero = np.where(w[:, 2] > 0, -1.0, 1.0), 0 * angle
        logs = np.array([b * angle, -a * angle, zero])
        (x, y, t), (u, v, r) = np.exp(logs - logs.max(axis=0)), np.exp(logs.min(axis=0) - logs)
        ray, normal = [x, y, sign * t], [a * u, b * v, -sign * r]
        vectors = ray, normal, [b * x, -a * y, zero], [-a * b * u, a * b * v, zero]
        return tuple(np.stack(v, -1) for v in vectors)  # type: ignore[return-value]

    def _contains(self, s: Array) -> Mask:
        x, y, t = s.T
        return (x > 0) & (y > 0) & (np.abs(t) <= x**self.alpha * y ** (1 - self.alpha))  # type: ignore[no-any-return]

    def _to_dual(self) -> Array:
        scales = np.column_stack([self.alpha, 1 - self.alpha, np.ones(self.count)])
        return scales[:, None] * np.eye(3)  # type: ignore[no-any-return]


class Semidefinite(Cone):
    """Positive semidefinite matrices, as upper triangles with √2 on the off-diagonal entries."""

    @property
    def order(self) -> int:
        return int(np.sqrt(2 * self.dim))

    @cached_property
    def axis(self) -> Array:
        return np.equal(*np.triu_indices(self.order)).astype(float)

    @cached_property
    def unpack(self) -> Any:
        """The isometry from triangles to flattened matrices."""
        (i, j), k = np.triu_indices(self.order), self.order
        halves = np.tile(np.where(i == j, 0.5, 0.5**0.5), 2)
        places = np.append(i * k + j, j * k + i), np.tile(np.arange(self.dim), 2)
        return sparse.csr_array((halves, places), shape=(k * k, self.dim))

    def matrices(self, triangles: Array) -> Array:
        return (triangles @ self.unpack.T).reshape(-1, self.order, self.order)  # type: ignore[no-any-return]

    def triangles(self, matrices: Array) -> Array:
        return matrices.reshape(len(matrices), -1) @ self.unpack  # type: ignore[no-any-return]

    def congruence(self, Q: Array) -> Array:
        """For each matrix Q, the map S ↦ Q·S·Qᵀ as a matrix that acts on triangles."""
        i, j = np.triu_indices(self.order)
        scales = np.where(i == j, 0.5**0.5, 1.0)
        first, second = Q[..., i, :] * scales[:, None], Q[..., j, :]
        T: Array = np.empty((*Q.shape[:-2], self.dim, self.dim))
        for k, start in enumerate(np.flatnonzero(i == j)):  # by rows of S, which stay in cache
            own = slice(start, start + self.order - k)
            T[..., own] = first[..., [k]] * second[..., k:] + first[..., k:] * second[..., [k]]
        T *= scales
        return T

    def split(self, s: Array, z: Array, at: Indices) -> Split:
        """By Moreau's decomposition of z − s, in the basis of its eigenvectors."""
        (i, j), s, z, directions = np.triu_indices(self.order), s.copy(), z.copy(), []
        for c, (values, vectors) in enumerate(
            zip(*np.linalg.eigh(self.matrices(z - s)), strict=True)
        ):
            places, basis = at[c], self.congruence(vectors.T)
            s[c], z[c] = (np.maximum(sign * values, 0) @ basis[i == j] for sign in (-1, 1))
            active, inactive = values[i] > 0, values[j] <= 0
            curved = ~(active | inactive)
            rows = [
                Rows(basis[m], np.tile(places, (m.sum(), 1))) for m in (active, inactive, curved)
            ]
            directions += [
                Directions("active", rows[0], Semidefinite(int(active.any()), int(active.sum()))),
                Directions(
                    "inactive", rows[1], Semidefinite(int(inactive.any()), int(inactive.sum()))
                ),
                Directions("curved", rows[2], compliance=-values[i[curved]] / values[j[curved]]),
            ]
        return s, z, directions


def blocks(cones: Sequence[Cone]) -> Iterator[tuple[Cone, Indices]]:
    """Each set of cones with the numbers of its rows."""
    start = 0
    for cone in cones:
        stop = start + cone.count * cone.dim
        if stop > start:
            yield cone, np.arange(start, stop).reshape(cone.count, cone.dim)
        start = stop


def _edge(normals: Rows, rays: Rows, tangents: Rows, compliance: Array) -> list[Directions]:
    """The directions where both s and z lie on the boundary."""
    half_lines = Nonnegative(len(normals.values))
    return [
        Directions("active", normals, half_lines),
        Directions("inactive", rays, half_lines),
        Directions("curved", tangents, compliance=compliance),
    ]


def _diagonal(values: Array, at: Indices) -> Rows:
    return Rows(values[..., None], at[..., None])


def _identity(at: Indices) -> Rows:
    return _diagonal(np.ones(at.shape), at)


def _rotation(scales: Array, at: Indices) -> Rows:
    """Scale the coordinates, then replace the first two by their sum and their difference."""
    values, columns = np.stack([scales, 0 * scales], -1), np.stack([at, at], -1)
    values[:, :2], columns[:, :2] = scales[:, None, :2] * [[1, 1], [1, -1]], at[:, None, :2]
    return Rows(values, columns)


@np.errstate(all="ignore")
def _complete_mean(sizes: Array, alpha: Array | float) -> Array:
    """Sizes (x, y, t) with t = x^α · y^(1 − α), from any two of them or from t alone."""
    x, y, t = sizes.T
    x = np.where(x > 0, x, np.where(y > 0, t * (t / y) ** (1 / alpha - 1), t))
    y = np.where(y > 0, y, np.where(x > 0, t * (t / x) ** (alpha / (1 - alpha)), t))
    return np.column_stack([x, y, np.where(t > 0, t, x**alpha * y ** (1 - alpha))])


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)  # type: ignore[no-any-return]

"""Each cone's part of an interior-point step.

A scaling is a matrix W with Wᵀ·z = W⁻¹·s = `point`. In its coordinates the linearized
complementarity condition is ds + dz = goal. Second-order and semidefinite cones have that of
Nesterov and Todd (1997). Exponential and power cones have a quasi-Newton scaling and a third-order
corrector, after Dahl and Andersen (2022).
"""

import numpy as np

from tlambda.conic.cones import Cone, Power, Rows, Semidefinite, Smooth, with_heads
from tlambda.util.arrays import EPS, Array, Indices, row_dots, squared_norms

SHARES = np.append([1.25, 1.1, 1.0, 0.95, 0.9, 0.85], 0.8 ** np.arange(1, 40))
"""The multiples of a step that are tried in a smooth cone. Near the solution, about 1 fits."""


def scaling(
    cone: Cone, s: Array, z: Array, at: Indices
) -> "NesterovTodd | Congruence | QuasiNewton":
    if isinstance(cone, Semidefinite):
        return Congruence(cone, s, z, at)
    return QuasiNewton(cone, s, z, at) if isinstance(cone, Smooth) else NesterovTodd(s, z, at)


def distance_outside(cone: Cone, v: Array, is_dual: bool = False) -> Array:
    """The multiple of the cone's axis that takes v into it; to a factor of 2 for a smooth one."""
    if isinstance(cone, Semidefinite):
        return np.maximum(-np.linalg.eigvalsh(cone.matrices(v))[:, 0], 0)  # type: ignore[no-any-return]
    if not isinstance(cone, Smooth):
        return np.maximum(_tail(v) - v[:, 0], 0)
    distance, size = np.zeros(len(v)), np.abs(v).max(axis=1)
    for share in 2.0 ** np.arange(-12, 4):
        is_outside = ~cone.contains(v + distance[:, None] * cone.axis, is_dual)
        distance[is_outside] = share * size[is_outside]
    return distance


class NesterovTodd:
    """For second-order cones; those of dimension 1 are half-lines."""

    def __init__(self, s: Array, z: Array, at: Indices) -> None:
        self.at = at
        s_size, z_size = _hyperbolic_norm(s), _hyperbolic_norm(z)
        s_unit, z_unit = s / s_size[:, None], z / z_size[:, None]
        self._w = np.hstack([s_unit[:, :1] + z_unit[:, :1], s_unit[:, 1:] - z_unit[:, 1:]])
        self._w /= np.sqrt(2 + 2 * row_dots(s_unit, z_unit))[:, None]
        self._eta = np.sqrt(s_size / z_size)[:, None]
        self.point = self.times(z)

        # W⁻² = Tᵀ·T/η², where T has one full row and is otherwise nearly the identity.
        head, tail = self._w[:, :1], self._w[:, 1:]
        lean = 1 / (head + 0.5**0.5)
        full = np.hstack([(2 * head - lean) / 2**0.5, -(2**0.5) * tail])
        self.rows = [Rows(full, at), with_heads(-lean * tail, at)]
        squares = self._eta[:, 0] ** 2
        self.compliance = np.append(squares, np.repeat(squares, tail.shape[1]))
        self._lean = lean

    def yielding(self, dv: Array) -> Array:
        """W²·dz, from the multipliers dv of `rows`. From dz itself it would have no digits left."""
        tail, moves = self._w[:, 1:], self.compliance * dv
        rest = moves[len(tail) :].reshape(tail.shape)
        head = (moves[: len(tail)] + 2**0.5 * row_dots(tail, rest))[:, None]
        return np.hstack([head, rest + self._lean * tail * head])

    def times(self, v: Array) -> Array:
        head, tail = self._w[:, :1], self._w[:, 1:]
        along = row_dots(tail, v[:, 1:])[:, None]
        rest = v[:, 1:] + tail * (v[:, :1] + along / (1 + head))
        return self._eta * np.hstack([head * v[:, :1] + along, rest])

    def corrector(self, ds: Array, dz: Array, target: Array) -> Array:
        """The scaled ds + dz that reaches s∘z = target, given the predictor's second-order term."""
        v = self.point
        wanted = -_jordan(v, v) - _jordan(self._over(ds), self.times(dz))
        wanted[:, 0] += target
        head = _hyperbolic_dot(v, wanted) / _hyperbolic_norm(v) ** 2
        return np.column_stack([head, (wanted[:, 1:] - head[:, None] * v[:, 1:]) / v[:, :1]])

    def room(self, ds: Array, dz: Array) -> float:
        """The longest multiple of a step that stays in the cones."""
        return min(self._room(self._over(ds)), self._room(self.times(dz)))

    def _over(self, ds: Array) -> Array:
        """W⁻¹·ds."""
        flip = np.where(np.arange(ds.shape[1]), -1.0, 1.0)
        return flip * self.times(flip * ds) / self._eta**2  # type: ignore[no-any-return]

    def _room(self, step: Array) -> float:
        size = _hyperbolic_norm(self.point)[:, None]
        v, step = self.point / size, step / size
        head = _hyperbolic_dot(v, step)
        tail = step[:, 1:] - ((head + step[:, 0]) / (v[:, 0] + 1))[:, None] * v[:, 1:]
        closing = float((np.sqrt(squared_norms(tail)) - head).max())
        return np.inf if closing <= 0 else 1 / closing


class Congruence:
    """For semidefinite cones: W·V = R·V·Rᵀ, where R⁻¹·S·R⁻ᵀ = Rᵀ·Z·R is diagonal."""

    def __init__(self, cone: Semidefinite, s: Array, z: Array, at: Indices) -> None:
        self.cone, self.at, (i, j) = cone, at, np.triu_indices(cone.order)
        of_s, of_z = (np.linalg.cholesky(cone.matrices(v)) for v in (s, z))
        left, self._values, right = np.linalg.svd(of_z.mT @ of_s)
        self._roots = roots = np.sqrt(self._values)[:, None]
        self._R, self._inverse = of_s @ right.mT / roots, (of_z @ left / roots).mT
        # In the eigenbasis of R·Rᵀ each direction has a compliance of its own, as a half-line has.
        self._basis, sizes, _ = np.linalg.svd(self._R)
        T, self.compliance = (
            cone.congruence(self._basis.mT),
            np.ravel(sizes[:, i] * sizes[:, j]) ** 2,
        )
        self.rows = [Rows(T, np.broadcast_to(at[:, None], T.shape))]
        self.point = cone.triangles(self._values[:, None] * np.eye(cone.order))

    def times(self, v: Array) -> Array:
        return self.cone.triangles(self._R @ self.cone.matrices(v) @ self._R.mT)

    def yielding(self, dv: Array) -> Array:
        moves = self.cone.matrices((self.compliance * dv).reshape(self.at.shape))
        return self.cone.triangles(self._basis @ moves @ self._basis.mT)

    def corrector(self, ds: Array, dz: Array, target: Array) -> Array:
        values, order, second = (
            self._values[:, None],
            self.cone.order,
            np.matmul(*self._scaled(ds, dz)),
        )
        wanted = (target[:, None, None] / order - values**2) * np.eye(order) - second
        return self.cone.triangles(2 * wanted / (values + values.mT))

    def room(self, ds: Array, dz: Array) -> float:
        closing = -np.linalg.eigvalsh(self._scaled(ds, dz) / self._roots / self._roots.mT).min()
        return np.inf if closing <= 0 else 1 / float(closing)

    def _scaled(self, ds: Array, dz: Array) -> Array:
        pairs = (self._inverse, ds), (self._R.mT, dz)
        return np.array([Q @ self.cone.matrices(v) @ Q.mT for Q, v in pairs])


class QuasiNewton:
    """W⁻ᵀ·W⁻¹ is the barrier's Hessian, with the BFGS update that makes it map s to z."""

    def __init__(self, cone: Smooth, s: Array, z: Array, at: Indices) -> None:
        self.cone, self.s, self.z, self.at = cone, s, z, at
        self._descent, rows = _barrier(cone, s)
        self._root = root = np.linalg.qr(rows, mode="r")
        self._inverse = inverse = np.linalg.inv(root)

        # In the barrier's own coordinates the Hessian is the identity, and nothing is large.
        mu = row_dots(s, z)[:, None] / 3
        u, v = np.matvec(root, s), np.vecmat(z, inverse) / mu
        hessian = np.eye(3) + (v[:, :, None] * v[:, None] - u[:, :, None] * u[:, None]) / 3
        T = np.sqrt(mu)[..., None] * np.linalg.cholesky(hessian).mT @ root
        self.rows = [Rows(T, np.broadcast_to(at[:, None], T.shape))]
        self.compliance, self._W = np.ones(at.size), np.linalg.inv(T)
        self.point = self.scaled(z)

    def times(self, v: Array) -> Array:
        return np.matvec(self._W, v)  # type: ignore[no-any-return]

    def yielding(self, dv: Array) -> Array:
        return self.times(dv.reshape(-1, 3))

    def scaled(self, dz: Array) -> Array:
        return np.vecmat(dz, self._W)  # type: ignore[no-any-return]

    def corrector(self, ds: Array, dz: Array, target: Array) -> Array:
        """The third derivative of the barrier is a central difference of its Hessian."""
        other = np.matvec(self._inverse, np.vecmat(dz, self._inverse))
        step = 0.01 / (np.linalg.norm(np.matvec(self._root, ds), axis=1, keepdims=True) + EPS)
        sides = (_barrier(self.cone, self.s + k * step * ds)[1] for k in (1, -1))
        ahead, behind = (np.vecmat(np.matvec(rows, other), rows) for rows in sides)
        third = (ahead - behind) / (2 * step)
        return self.scaled(target[:, None] / 3 * self._descent - self.z + third / 2)

    def room(self, ds: Array, dz: Array) -> float:
        """By backtracking, and with a margin: this scaling is poor near the boundary."""
        for share in SHARES:
            is_inside = self.cone.contains(self.s + share * ds)
            if is_inside.all() and self.cone.contains(self.z + share * dz, is_dual=True).all():
                return 0.97 * float(share)
        return 0.0


def _barrier(cone: Smooth, s: Array) -> tuple[Array, Array]:
    """Minus its gradient, and rows whose outer products add up to its Hessian."""
    (x, y, t), zero, one = s.T, 0 * s[:, 0], 1 + 0 * s[:, 0]
    if isinstance(cone, Power):  # −log(m − t) − log(m + t) − b·log x − a·log y, for m = xᵃ·yᵇ
        a, b = cone.alpha, 1 - cone.alpha
        m = x**a * y**b
        sides = [np.array([a * m / x, b * m / y, k * one]) / (m + k * t) for k in (-1, 1)]
        bend = np.array([1 / x, -1 / y, zero]) * m * np.sqrt(2 * a * b / (m - t) / (m + t))
        slope = sum(sides) + np.array([b / x, a / y, zero])
        rows = [*sides, bend, [np.sqrt(b) / x, zero, zero], [zero, np.sqrt(a) / y, zero]]
    else:  # −log(y·log(t/y) − x) − log y − log t
        inside = y * (log := np.log(t / y)) - x
        side = np.array([-one, log - 1, y / t]) / inside
        bend = np.array([zero, one, -y / t]) / np.sqrt(y * inside)
        slope = side + np.array([zero, 1 / y, 1 / t])
        rows = [side, bend, [zero, 1 / y, zero], [zero, zero, 1 / t]]
    return slope.T, np.array(rows).transpose(2, 0, 1)


def _tail(v: Array) -> Array:
    return np.sqrt(squared_norms(v[:, 1:]))


def _hyperbolic_dot(a: Array, b: Array) -> Array:
    return a[:, 0] * b[:, 0] - row_dots(a[:, 1:], b[:, 1:])


def _hyperbolic_norm(v: Array) -> Array:
    tail = _tail(v)
    return np.sqrt((v[:, 0] - tail) * (v[:, 0] + tail))


def _jordan(a: Array, b: Array) -> Array:
    return np.column_stack([row_dots(a, b), a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:]])

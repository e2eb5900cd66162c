"""The face of a cone program's solution: the smallest one that holds it."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import structural_rank

from tlambda.conic.kkt import KKT, LEAST_DAMPING, Constraints, Sizes
from tlambda.conic.newton import ActiveSet, finish
from tlambda.conic.program import Point
from tlambda.conic.programs import Programs
from tlambda.conic.scaling import Rescaled
from tlambda.penalties.face import unit_rows
from tlambda.results.face import Face, Inverse
from tlambda.util.arrays import EPS, Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, LAM_ACCURACY, NEARLY_EXACT

DF_LIMIT = 3e8
"""df takes a solve for each row, so it is left unknown past this many rows × variables."""

SOFT = 1e-8
"""The compliance of a kink of the loss. Tied rows then share their leverage, and g stays hard."""


class ConeFace(Face):
    def __init__(self, programs: Programs, rescaled: Rescaled, point: Point) -> None:
        self.program, self.point, self._units = rescaled.program, point, rescaled.frame.units
        self.columns, self._p = programs.columns, programs.p
        self._first_of_loss = self.program.h.size - programs.loss.h.size
        self.sizes = Sizes.at(self.program, point)

    @property
    def _active(self) -> ActiveSet:
        program, point = self.program, self.point
        return ActiveSet(program, program.slack(point.x), point.z, self.sizes, bias=KKT_TOL)

    @cached_property
    def gradient(self) -> Array | None:
        """∇L in the program's variables, or None if the loss is at a kink.

        It is taken as the other terms balance it, which is exactly 0 where nothing else acts on b.
        """
        program, (x, z, _, lam, _), first = self.program, self.point, self._first_of_loss
        if self._is_at_a_kink:
            return None
        is_counted = (np.abs(z) > KKT_TOL / 10 * self.sizes.z) & (np.arange(z.size) < first)
        balance = lam * program.g.slope(x) + program.Gt @ (z * is_counted)
        return np.where(np.arange(x.size) < self._p, -balance, 0.0)

    @cached_property
    def _is_at_a_kink(self) -> bool:
        """Whether the loss's active rows outnumber the variables that fix their multipliers."""
        program, first = self.program, self._first_of_loss
        if not program.links.size or first == program.h.size:
            return False
        rows = self._active.rows("active")
        rows = rows[np.flatnonzero(np.diff(rows[:, first:].indptr))] @ program.G
        return bool(
            structural_rank(sparse.csr_matrix(rows[:, program.fitted.stop :])) < rows.shape[0]
        )

    @property
    def natural_gradient(self) -> Array | None:
        """`gradient` in the coefficients' own units."""
        return None if self.gradient is None else (self.gradient / self._units)[: self._p]

    @cached_property
    def df(self) -> float | None:
        """The sum of the rows' leverages. It is a whole number unless both g and L are curved."""
        program, (x, _, _, lam, _), active = self.program, self.point, self._active
        if (system := self._hat_system(active.constraints)) is None:
            return None
        curved = active.rows("curved").indices < self._first_of_loss
        is_flat = not (curved.any() or (program.g.P.nnz and lam))
        is_flat |= bool(program.loss and not (program.loss.at(x).P.nnz or (~curved).any()))
        df = system.trace(0.1 if is_flat else 1e-5)
        is_whole = abs(df - round(df)) < (0.1 if is_flat else 1e-9)
        return max(float(round(df) if is_whole else df) - (program.p - self._p), 0.0)

    def leverages(self, gradients: Array, lams: Array) -> Array | None:
        """Each row's leverage, kinks of the loss included, with some penalties held at their t."""
        own, rows = self._active.constraints, np.zeros((lams.size, self.program.size))
        rows[:, : self._p] = gradients * self._units[: self._p]
        B = sparse.vstack([sparse.csr_array(own.B), sparse.csr_array(rows)], format="csr")
        more = 0 * lams, np.abs(rows) @ self.sizes.x, lams
        system = self._hat_system(Constraints(B, *map(np.append, own[1:], more)))
        return None if system is None else system.leverages()

    def _hat_system(self, rows: Constraints) -> KKT | None:
        program, point, sizes = self.program, self.point, self.sizes
        if point.error > NEARLY_EXACT or program.y.size * program.size > DF_LIMIT:
            return None
        # Where the solution is not unique, b stays and the fitted values follow the offset.
        is_held = (np.arange(point.x.size) < program.p) * bool(program.links.size)
        spring = SOFT / 10 * is_held * sizes.stationarity / sizes.x
        damping = LEAST_DAMPING / 10 if program.links.size else LEAST_DAMPING
        system = KKT(program, point, rows, sizes, damping, spring)
        if self._is_at_a_kink:
            system.soften(SOFT)
        return system

    def inverse(self) -> Inverse | None:
        """H⁻¹ on all the program's coefficients, among which the KKT system finds the face."""
        program, (x, z, _, lam, error), p = self.program, self.point, self._p
        if error > NEARLY_EXACT:
            return None
        system, units = self._system(), self._units[:p]

        def solve(tilts: Array) -> Array:
            # H⁻¹ may be vast along what the tilts do not span, so they are not just unit vectors.
            mix, few = np.linalg.qr(tilts) if len(tilts) > p else (np.eye(len(tilts)), tilts)
            return np.asarray(mix @ self._steps(system, few)[:, :p] * units)

        of_g = z * (np.arange(z.size) < self._first_of_loss) / (lam or 1.0)
        gradient = (program.g.slope(x) + program.Gt @ of_g)[:p] / units
        return Inverse(unit_rows(np.flatnonzero(self.columns), self.columns.size), gradient, solve)

    def intercept_rates(self, gradients: Array) -> Array:
        """The derivative in λ of the program's intercepts, for the penalty with each gradient."""
        own = slice(self._p, self.program.p)
        return -self._steps(self._system(), gradients)[:, own] * self._units[own]

    def _system(self) -> KKT:
        return KKT(self.program, self.point, self._active.constraints, self.sizes, LEAST_DAMPING)

    def _steps(self, system: KKT, tilts: Array) -> Array:
        """−d(x, ν, w) for each linear term tilt·b that is added to the objective."""
        right = np.zeros((system.units.size, len(tilts)))
        right[: self._p] = (tilts * self._units[: self._p]).T
        return system.solve_each(right).T

    @property
    def response(self) -> tuple[Array, float]:
        (move, rate, *_), coef = self._derivatives, np.zeros(self.columns.size)
        coef[self.columns] = self.point.lam * (move[: self._units.size] * self._units)[: self._p]
        return coef, rate

    @cached_property
    def _derivatives(self) -> tuple[Array, float, float, float]:
        """−d(x, ν, w)/dλ; −λ·dt/dλ; the damping's part of that; and the size of the first."""
        program, point, system = self.program, self.point, self._system()
        slope = program.g.slope(point.x)
        move = system.solve(np.pad(slope, (0, system.units.size - slope.size)), KKT_TOL)
        rate, by_damping = slope @ move[: slope.size], system.damping_share(move)
        size = float(np.linalg.norm(move * system.terms))
        return move, point.lam * float(rate), point.lam * by_damping, size

    @property
    def may_be_kink(self) -> bool:
        """Whether t stands still as λ moves, but for the damping: other multipliers may serve."""
        _, rate, by_damping, _ = self._derivatives
        # Along an edge of a linear program, t moves freely and the damping alone holds it back.
        return rate <= min(1e3 * by_damping, self.size_of_t) + LAM_ACCURACY / 100 * self.size_of_t

    @property
    def size_of_t(self) -> float:  # type: ignore[override]
        return self.program.g.terms(self.point.x)

    @property
    def error_in_t(self) -> float:  # type: ignore[override]
        program, point = self.program, self.point
        if point.error > LAM_ACCURACY / 100 and not program.is_semidefinite:
            return np.inf  # the face is then in doubt, and so are the derivatives on it
        residual = point.error if point.error > KKT_TOL else finish(program, point, None, -1).error
        return max(residual, EPS) * self._derivatives[3]

"""The face of a cone program's solution: the smallest one that holds it."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import structural_rank

from tlambda.conic.kkt import KKT, LEAST_DAMPING, Sizes
from tlambda.conic.newton import ActiveSet, finish
from tlambda.conic.program import Point
from tlambda.conic.programs import Programs
from tlambda.conic.scaling import Rescaled
from tlambda.results.face import Face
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
        program, (x, _, _, lam, error), active = self.program, self.point, self._active
        if error > NEARLY_EXACT or program.y.size * program.size > DF_LIMIT:
            return None
        curved = active.rows("curved").indices < self._first_of_loss
        is_flat = not (curved.any() or (program.g.P.nnz and lam))
        is_flat |= bool(program.loss and not (program.loss.at(x).P.nnz or (~curved).any()))
        # Where the solution is not unique, b stays and the fitted values follow the offset.
        is_held = (np.arange(x.size) < program.p) * bool(program.links.size)
        spring = SOFT / 10 * is_held * self.sizes.stationarity / self.sizes.x
        damping = LEAST_DAMPING / 10 if program.links.size else LEAST_DAMPING
        system = KKT(program, self.point, active.constraints, self.sizes, damping, spring)
        df = system.leverage(0.1 if is_flat else 1e-5, SOFT * self._is_at_a_kink)
        is_whole = abs(df - round(df)) < (0.1 if is_flat else 1e-9)
        return max(float(round(df) if is_whole else df) - (program.p - self._p), 0.0)

    @property
    def response(self) -> tuple[Array, float]:
        (move, rate, *_), coef = self._derivatives, np.zeros(self.columns.size)
        coef[self.columns] = self.point.lam * (move[: self._units.size] * self._units)[: self._p]
        return coef, rate

    @cached_property
    def _derivatives(self) -> tuple[Array, float, float, float]:
        """−d(x, ν, w)/dλ; −λ·dt/dλ; the damping's part of that; and the size of the first."""
        program, point = self.program, self.point
        system = KKT(program, point, self._active.constraints, self.sizes, LEAST_DAMPING)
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

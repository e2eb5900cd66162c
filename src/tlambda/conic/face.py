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
        self.columns, self._intercepts = programs.columns, programs.intercepts
        self._links, self._loss_rows = programs.links, programs.rows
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
        program, (x, z, _, lam, _), (n, K) = self.program, self.point, self._links
        first = program.h.size - self._loss_rows
        if n:  # the loss's multipliers are unique if each of its active rows has its own variable
            rows = self._active.rows("active")
            rows = rows[np.flatnonzero(np.diff(rows[:, first : -n - K].indptr))]
            rows = (rows @ program.G)[:, : -n - K - self._intercepts]
            if structural_rank(sparse.csr_matrix(rows)) < rows.shape[0]:
                return None
        is_counted = (np.abs(z) > KKT_TOL / 10 * self.sizes.z) & (np.arange(z.size) < first)
        balance = lam * program.g.slope(x) + program.Gt @ (z * is_counted)
        return np.where(np.arange(x.size) < np.count_nonzero(self.columns), -balance, 0.0)

    @property
    def natural_gradient(self) -> Array | None:
        """`gradient` in the coefficients' own units."""
        p = np.count_nonzero(self.columns)
        return None if self.gradient is None else (self.gradient / self._units)[:p]

    @cached_property
    def df(self) -> float | None:
        """The sum of the rows' leverages. It is a whole number unless both g and L are curved."""
        program, (n, K), active = self.program, self._links, self._active
        if self.point.error > NEARLY_EXACT or (n or program.y.size) * program.size > DF_LIMIT:
            return None
        rows, damping, spring = active.constraints, LEAST_DAMPING, np.zeros(program.size)
        if n:  # the equations that link the fitted values are the last that are active
            places = active.rows("active").shape[0] - n - K + np.arange(n)
            rows.compliance[places] = (SOFT * rows.terms / rows.multipliers)[places]
            is_kept = np.zeros(program.size)  # the coefficients, the levels and the intercepts
            is_kept[: np.count_nonzero(self.columns)] = is_kept[-K - self._intercepts :] = 1.0
            # Where the solution is not unique, they stay and the fitted values follow the offset.
            spring = SOFT / 10 * is_kept * self.sizes.stationarity / self.sizes.x
            data, damping = program.G[-n - K : -K] @ sparse.diags_array(is_kept), damping / 10
        else:
            places, data = rows.terms.size + np.arange(program.y.size), program.A
        curved = active.rows("curved").indices < program.h.size - self._loss_rows
        is_flat = not (curved.any() or (program.g.P.nnz and self.point.lam))
        is_flat |= bool(program.loss and not (program.loss.P.nnz or (~curved).any()))
        system = KKT(program, self.point.lam, rows, self.sizes, damping, spring)
        df = system.leverage(program.size + places, data, 0.1 if is_flat else 1e-5)
        is_whole = abs(df - round(df)) < (0.1 if is_flat else 1e-9)
        return max(float(round(df) if is_whole else df) - self._intercepts, 0.0)

    @property
    def response(self) -> tuple[Array, float]:
        (move, rate, *_), coef = self._derivatives, np.zeros(self.columns.size)
        p = np.count_nonzero(self.columns)
        coef[self.columns] = self.point.lam * move[:p] * self._units[:p]
        return coef, rate

    @cached_property
    def _derivatives(self) -> tuple[Array, float, float, float]:
        """−d(x, ν, w)/dλ; −λ·dt/dλ; the damping's part of that; and the size of the first."""
        program, point = self.program, self.point
        system = KKT(program, point.lam, self._active.constraints, self.sizes, LEAST_DAMPING)
        slope = program.g.slope(point.x)
        move = system.solve(np.pad(slope, (0, system.units.size - slope.size)), KKT_TOL)
        rate, by_damping = slope @ move[: slope.size], system.damping_share(move)
        size = float(np.linalg.norm(move * system.terms))
        return move, point.lam * float(rate), point.lam * by_damping, size

    @property
    def may_be_kink(self) -> bool:
        """Whether t stands still as λ moves, but for the damping: other multipliers may serve."""
        _, rate, by_damping, _ = self._derivatives
        return rate <= 1e3 * by_damping + LAM_ACCURACY / 100 * self.size_of_t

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

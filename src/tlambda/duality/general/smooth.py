"""A smooth loss: the map is that of its quadratic model at the solution.

The exact method is `proximal_newton`, and the quick one `BatchNewton`. The joint cone program
takes what neither can: many classes on wide sparse data, and solutions that may not be unique.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.data.matrix import BLOCK_ENTRIES
from tlambda.data.sample import Sample
from tlambda.data.weighted import Expansion, least_squares_design
from tlambda.duality import solve
from tlambda.duality.ends import Ends
from tlambda.duality.general.base import LossMap, Quick, solved
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.general.gaps import duality_gaps
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.plan import Request
from tlambda.solvers.proximal_newton import MAX_STEPS, Predictor, Step, proximal_newton
from tlambda.solvers.separation import ROWS
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import (
    ESTIMATED_TOL,
    KKT_TOL,
    LAM_ACCURACY,
    RIGOROUS_TOL,
)

if TYPE_CHECKING:
    from tlambda.solvers.batch_newton import Objective

SMALL = 50_000
"""Up to this many entries in a quadratic model, one level is not worth a working set."""

HASTY = 15
"""Newton's method seldom takes more steps to a minimum that exists."""


class SmoothMap(LossMap):
    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        sample, design = self.model.sample, self.model.design
        if sample.K > 1 and design.p > SPARSE_FACTOR_LIMIT and sample.is_sparse:
            return ConicMap(self.model)._optimum(form, level, start)
        step = self._newton(form, level, start)
        if form == "penalized" and level == 0 and self._may_be_flat(step.point.solution):
            return ConicMap(self.model)._optimum(form, level, start)
        return self._certify(step)

    @cached_property
    def has_minimum(self) -> bool:
        """On tall data, finding one is far quicker than the linear program. Rows whose curvature
        has all but vanished could hide a separation, so then it proves nothing."""
        sample, design = self.model.sample, self.model.design
        if sample.loss.separation and design.n > max(ROWS, 2 * design.p):
            with suppress(SolverError):
                end = self._newton("penalized", 0.0, None, HASTY).end
                if sample.scan(lambda rows: end.expand(rows).curvature.min(), min) > 1e-10:
                    return True
        return super().has_minimum

    def _newton(
        self, form: Form, level: float, start: Certified | None, steps: int = MAX_STEPS
    ) -> Step:
        def least_squares(quadratic: Model) -> Certified:
            return solved(self._ends_of(quadratic), form, [level])[0]

        return proximal_newton(self.model, start and start.solution, least_squares, steps)

    def _ends_of(self, quadratic: Model) -> Ends:
        """The least g is known already, and is the same for every quadratic model."""
        ends = Ends(quadratic)
        vars(ends)["floor"] = self.floor
        return ends

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        if not self.model.may_have_kinks:
            return point.solution.lam
        quadratic = self._newton("constrained", t, point).quadratic
        return solve.multipliers(self._ends_of(quadratic), t, Request())[1]

    def _budgets(self, point: Certified) -> tuple[float, float]:
        if self._may_be_flat(point.solution):
            return ConicMap(self.model)._budgets(point)
        return point.t, point.t

    def _may_be_flat(self, fit: Solution) -> bool:
        """Whether η could move without moving any row in which the loss has curvature."""
        sample, design = self.model.sample, self.model.design
        if sample.loss.is_strictly_convex:
            return False
        curved = partial(_curved_rows, Predictor(fit.coef, fit.shift))
        count = sample.scan(lambda rows: np.atleast_1d(curved(rows).curvature.sum(axis=0)))
        if (count == design.transform.n).all():
            return False
        if not count.all() or design.row_space is None:
            return True
        space = least_squares_design(design, curved)[0].row_space
        return space is None or space.rank < design.row_space.rank

    def _certify(self, step: Step) -> Certified:
        """The quadratic model's dual point serves L too, at the cost of L's own Fenchel gap."""
        point, proof = step.point, step.point.certificate
        fit, unit = point.solution, self.unit(point)

        def gaps(shrinks: Array) -> Array:
            return _checked(
                self.model.sample.scan(partial(_model_gap, step.start, step.end, shrinks.item()))
            )

        is_at_end = fit.lam == 0 or fit.lam_max is not None
        rigorous, gap = proof.rigorous and (is_at_end or fit.dual is not None), np.inf
        if proof.rigorous and not rigorous:
            design = step.quadratic.design
            w = -2 * design.residuals(fit.coef[None])
            gap = max(duality_gaps(step.quadratic, [point], w, gaps).item() / unit, proof.gap)
            rigorous = gap <= RIGOROUS_TOL
        if not gap <= RIGOROUS_TOL:
            gap = proof.gap + gaps(np.ones(1)).item() / unit
        tol = max(proof.tol, RIGOROUS_TOL if rigorous else ESTIMATED_TOL)
        return point._replace(
            certificate=replace(proof, gap=float(gap), rigorous=bool(rigorous), tol=tol)
        )

    def _quick(self, form: Form, points: int, is_warm: bool = False) -> Quick | None:
        """`BatchNewton` takes a blockwise g on data in memory."""
        model, design = self.model, self.model.design
        is_blockwise = model.structure is not None and model.structure.is_blockwise
        K = model.sample.K
        is_large = design.matrix.stored * K > SMALL and (K > 1 or not is_warm)
        pays = form != "residual" and (points > 1 or is_large)
        suits = is_blockwise and model.trusted and design.source is None
        return Quick("batch newton", self._by_batches) if suits and pays else None

    def _by_batches(self, form: Form, levels: list[float], tol: float) -> Iterator[Certified]:
        from tlambda.solvers.batch_newton import BatchNewton, Objective  # loads Numba

        design, engine = self.model.design, BatchNewton(Objective(self.model), tol)
        if not 0 < levels[0] < np.inf:
            fits = engine.null_fit() if levels[0] else []
        else:
            null = self._at_t_min.solution
            fits = engine.path(levels, null, form == "constrained") if null.lam else []
        step = min(self.model.sample.room, max(BLOCK_ENTRIES // design.p, 8))
        for at in range(0, len(fits), step):
            yield from self._certify_batch(
                engine.objective, fits[at : at + step], form, levels[at:]
            )

    @np.errstate(all="ignore")
    def _certify_batch(
        self, objective: "Objective", fits: list[Solution], form: Form, levels: list[float]
    ) -> Iterator[Certified]:
        """With ∇L as the dual point. The gap must be small beside λ·g too, to vouch for λ."""
        model, sample = self.model, self.model.sample
        loss, y, (eta, slopes) = sample.smooth, objective.y, objective.dual_points(fits)
        w = sample.in_design_rows(slopes)
        if fits[0].lam == np.inf:
            v = -model.design.matrix.tdot(w[0])
            if not (np.abs(v) > LAM_ACCURACY * np.linalg.norm(w) * model.design.matrix.norms).any():
                return  # lam_max may be exactly 0
            formula = model.penalty.lam_max if model.offers("lam_max") else model.penalty.dual_norm
            fits = [fits[0]._replace(lam_max=float(formula(v)))]
        ts = model.penalty.value(np.array([fit.coef for fit in fits]))
        losses = (sample.weights @ loss.terms(eta, y)).sum(axis=1)
        points = [self._unproved(*each) for each in zip(fits, ts, losses, strict=True)]

        def gaps(shrinks: Array) -> Array:
            w = shrinks[:, None, None] * slopes
            return _checked(_fenchel_gaps(sample, eta, y, w, np.abs(w)))

        found = duality_gaps(model, points, w, gaps)
        for point, gap, level in zip(points, found, levels, strict=False):
            is_sharp = level == np.inf or gap <= LAM_ACCURACY * point.solution.lam * point.t
            is_sharp &= not (form == "constrained" and self._is_near_an_end(point))
            yield self._with_gap(point, gap, form, level)._replace(is_sharp=bool(is_sharp))


def _curved_rows(fit: Predictor, rows: Sample) -> Expansion:
    """Curvature 1 where the loss has some, even after a nudge, and else 0."""
    loss, eta = rows.smooth, rows.eta(fit.coef, fit.shift)
    nudge = RIGOROUS_TOL * loss.step_scale(eta, rows.y)
    least = np.minimum(*(loss.hessian(eta + sign * nudge, rows.y) for sign in (1, -1)))
    return Expansion(rows.base, 0 * eta, np.sign(least))


def _model_gap(start: Predictor, fit: Predictor, shrink: float, rows: Sample) -> Array:
    """`_fenchel_gaps` for a multiple of the quadratic model's gradient at its solution."""
    loss, (eta, gradient, curvature) = rows.smooth, start.expand(rows)
    new = rows.eta(fit.coef, fit.shift)
    slopes = gradient + curvature * loss.relative(curvature, new - eta)
    sizes = np.abs(slopes) + loss.diagonal(curvature) * np.abs(new)
    new, w, sizes = (each.reshape(1, len(eta), -1) for each in (new, shrink * slopes, sizes))
    return _fenchel_gaps(rows, new, rows.y.reshape(len(eta), -1), w, sizes)


def _fenchel_gaps(rows: Sample, eta: Array, y: Array, w: Array, sizes: Array) -> Array:
    """For each of a batch: L(η) + L*(w) − w·η, with w moved into the domain of L*; and by how much
    that move exceeds the rounding error in w, whose terms have these `sizes`."""
    inside = np.clip(w, *rows.smooth.slopes(eta, y))
    terms = rows.smooth.fenchel_gaps(eta, y, inside), np.abs(w - inside) - 1e2 * KKT_TOL * sizes
    return np.array([(rows.weights @ each).sum(axis=1) for each in terms])


def _checked(sums: Array) -> Array:
    gaps, outside = sums
    return np.where(outside <= 0, np.maximum(gaps, 0), np.inf)

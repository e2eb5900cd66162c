"""A smooth loss: the map is that of its quadratic model at the solution."""

from dataclasses import replace
from typing import Any

import numpy as np

from tlambda.data.centring import centre
from tlambda.duality import bounds, separable, solve
from tlambda.duality.ends import Ends
from tlambda.duality.general.base import LossMap
from tlambda.duality.general.conic import ConicMap
from tlambda.errors import InputError
from tlambda.losses import Squared
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model
from tlambda.results.solution import Certified, Form
from tlambda.solvers.conic.separation import is_separated
from tlambda.solvers.plan import Request
from tlambda.solvers.proximal_newton import Step, proximal_newton
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ESTIMATED_TOL, KKT_TOL, RIGOROUS_TOL, residual_rounding


class SmoothMap(LossMap):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.sample.loss, SmoothLoss)
        self.loss = model.sample.loss

    @cached_property
    def has_minimum(self) -> bool:
        return not is_separated(self.model, holds_g=False)

    @cached_property
    def _has_penalized_minimum(self) -> bool:
        return not is_separated(self.model, holds_g=True)

    def _require_minimum(self, lam: float) -> None:
        if not self._has_penalized_minimum:
            raise InputError(
                f"there is no fit at any t or lam: in the directions that {self.model.penalty} "
                f"leaves free, {self.loss.separation}; penalize them too, as by adding tl.Ridge()"
            )
        if lam == 0 and not self.has_minimum:
            raise InputError(
                f"there is no fit at lam=0, and t_max is inf: {self.loss.separation}, so the "
                "coefficients grow without bound; use lam > 0 or a finite t"
            )

    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        step = self._newton(form, level, start)
        if form == "penalized" and level == 0 and self._may_be_flat(step.eta):
            return ConicMap(self.model)._optimum(form, level, start)
        return self._certify(step)

    def _newton(self, form: Form, level: float, start: Certified | None) -> Step:
        sample = self.model.sample
        eta = sample.eta(start.solution.coef, start.solution.shift) if start else sample.base

        def least_squares(quadratic: Model) -> Certified:
            return solve.solve(self._ends_of(quadratic), form, np.array([level]), Request())[0]

        return proximal_newton(self.model, eta, least_squares)

    def _ends_of(self, quadratic: Model) -> Ends:
        ends = Ends(quadratic)
        vars(ends)["floor"] = self.floor
        return ends

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        if not self.model.may_have_kinks:
            return point.solution.lam
        quadratic = self._newton("constrained", t, point).quadratic
        return solve.multipliers(self._ends_of(quadratic), t, Request())[1]

    def _budgets(self, point: Certified) -> tuple[float, float]:
        if self._may_be_flat(self.model.sample.eta(point.solution.coef, point.solution.shift)):
            return ConicMap(self.model)._budgets(point)
        return point.t, point.t

    def _may_be_flat(self, eta: Array) -> bool:
        """Whether η could move without moving any row in which the loss has curvature."""
        sample, design = self.model.sample, self.model.design
        nudge = RIGOROUS_TOL * self.loss.step_scale(eta, sample.y)
        curved = np.minimum(*(self.loss.hessian(eta + s * nudge, sample.y) for s in (1, -1))) > 0
        if self.loss.is_strictly_convex or curved.all():
            return False
        if not curved.any() or design.row_space is None:
            return True
        matrix = centre(sample.X, curved.astype(float), design.transform.intercept, "none")[0]
        space = replace(design, matrix=matrix, target=0 * eta, sample=None).row_space
        return space is None or space.rank < design.row_space.rank

    def _certify(self, step: Step) -> Certified:
        """The quadratic model's dual point serves L too, at the cost of L's own Fenchel gap."""
        sample, fit, proof = self.model.sample, step.point.solution, step.point.certificate
        point = step.point._replace(loss=sample.value(fit.coef, fit.shift))
        unit, conjugate = self._unit(point), _Conjugate(self.model, step)
        gap = proof.gap + conjugate.gap(step.gradient) / unit
        is_at_end = fit.lam == 0 or fit.lam_max is not None
        rigorous = proof.rigorous and (is_at_end or fit.dual is not None)
        if proof.rigorous and not rigorous:
            closed = _closed_form_gap(replace(step.quadratic, loss=conjugate), point) / unit
            if rigorous := closed <= RIGOROUS_TOL:
                gap = max(closed, proof.gap)
        tol = max(proof.tol, RIGOROUS_TOL if rigorous else ESTIMATED_TOL)
        return point._replace(
            certificate=replace(proof, gap=float(gap), rigorous=bool(rigorous), tol=tol)
        )


@np.errstate(all="ignore")
def _closed_form_gap(model: Model, point: Certified) -> float:
    design, coefs = model.design, point.solution.coef[None]
    lams, fitted = np.array([point.solution.lam]), design.matrix.dot(coefs)
    w = model.loss.gradient(fitted, design.target)
    if model.piecewise and not model.lasso:
        noise = 2 * residual_rounding(np.sqrt(design.tss), np.abs(coefs) @ design.matrix.norms)
        return float(
            separable.duality_gaps(model, model.piecewise, coefs, lams, fitted, w, noise)[0]
        )
    if model.lasso or bounds.has_closed_form(model):
        return float(bounds.duality_gaps(model, coefs, lams, np.array([point.t]), fitted, w)[0])
    return np.inf


class _Conjugate(Squared):
    """L's own Fenchel gap, for dual points that are written for its quadratic model."""

    def __init__(self, model: Model, step: Step) -> None:
        self.sample, self.step = model.sample, step

    def gap(self, slopes: Array) -> float:
        loss, y, weights = self.sample.loss, self.sample.y, self.sample.weights
        assert isinstance(loss, SmoothLoss)
        inside = np.clip(slopes, *loss.slopes(y))
        if not weights @ np.abs(slopes - inside) <= 1e2 * KKT_TOL * self._size:
            return np.inf
        return max(float(weights @ loss.fenchel_gaps(self.step.eta, y, inside)), 0.0)

    @property
    def _size(self) -> float:
        """That of the terms of the model's gradient."""
        curvature, eta = self.step.quadratic.design.weights, np.abs(self.step.eta)
        return float(self.sample.weights @ np.abs(self.step.gradient) + curvature @ eta)

    def fenchel_gap(self, eta: Array, y: Array, w: Array) -> Any:
        weights = self.step.quadratic.design.weights
        assert weights is not None
        return np.array([self.gap(row * np.sqrt(weights) / self.sample.weights) for row in w])

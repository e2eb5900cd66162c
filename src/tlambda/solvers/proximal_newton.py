"""Any smooth loss, by a sequence of weighted least-squares problems.

Problem: the penalized or the constrained form, for L = Σ wᵢ·ℓ(ηᵢ) with a continuous gradient.
Method: proximal Newton (Lee, Sun and Saunders, 2014). Each step solves the same form for the
    quadratic model of L, and a line search follows. Rows of little curvature are damped, as by
    Levenberg and Marquardt, since Huber's outliers have none.
Stopping rule: at the model's solution, the model's gradient is that of L to rounding error. Its
    zeros, λ, multipliers and df are then those of L.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tlambda.data.centring import centre
from tlambda.data.design import Design
from tlambda.errors import SolverError
from tlambda.losses.base import SmoothLoss
from tlambda.model import Model
from tlambda.results.solution import Certified
from tlambda.util.arrays import Array
from tlambda.util.tolerances import NEARLY_EXACT, ROUNDING

MAX_STEPS = 400
"""On separated classes a step adds about 1 to the margin, whose exponential must stay in range."""

LEAST_DAMPING = 1e-6
"""With less, the working response of an outlier would swamp the digits of the others."""

LEAST_CURVATURE = 1e-150

SETTLED = 1e-5
"""The last step moves no row's η by more than this share, and leaves an error of its square."""


class Step(NamedTuple):
    """The solution of one quadratic model."""

    quadratic: Model
    point: Certified
    eta: Array
    gradient: Array
    """The model's, in each row's η and without the row's weight."""


def proximal_newton(model: Model, eta: Array, solve: Callable[[Model], Certified]) -> Step:
    """From any η. `solve` answers the form in hand for a least-squares model."""
    sample = model.sample
    loss, y, weights = sample.loss, sample.y, sample.weights
    assert isinstance(loss, SmoothLoss)
    damping, last_error = LEAST_DAMPING, np.inf
    for _ in range(MAX_STEPS):
        gradient, hessian = loss.gradient(eta, y), loss.hessian(eta, y) + LEAST_CURVATURE
        floor = damping * np.abs(gradient) / loss.step_scale(eta, y)
        curvature = np.maximum(hessian, floor)
        step = _solve_model(model, eta, gradient, curvature, solve)
        with np.errstate(over="ignore", invalid="ignore"):  # such a step is too long, and is cut
            miss = loss.gradient(step.eta, y) - step.gradient
            size = weights @ (gradient**2 / curvature + curvature * eta**2)
            error = np.sqrt(weights @ (miss**2 / curvature) / (size or 1.0))
            length = _step_length(model, eta, step, curvature) if not error < NEARLY_EXACT else 1.0
        is_undamped = damping == LEAST_DAMPING or (floor <= hessian).all()
        # A row of vanishing curvature is lost in `error`, yet may be all that fixes a coefficient.
        reach = SETTLED * (loss.step_scale(eta, y) + np.abs(eta))
        is_settled = is_undamped and (np.abs(step.eta - eta) <= reach).all()
        if is_settled and (error <= 4 * ROUNDING or last_error / 2 < error < NEARLY_EXACT):
            return step
        eta, last_error = eta + length * (step.eta - eta), error
        damping = float(np.clip(damping * (0.01 if length == 1 else 4 / length), LEAST_DAMPING, 1))
    raise SolverError(
        f"Newton's method on {loss} did not converge in {MAX_STEPS} steps, as happens when λ is "
        "too small for double precision"
    )


def _solve_model(
    model: Model, eta: Array, gradient: Array, curvature: Array, solve: Callable[[Model], Certified]
) -> Step:
    """Centring by the new weights absorbs the intercept. The columns keep the problem's scale."""
    sample, transform = model.sample, model.design.transform
    weights, working = sample.weights * curvature / 2, eta - sample.base - gradient / curvature
    matrix, means, _ = centre(sample.X, weights, transform.intercept, "none")
    target, (mean,), _ = centre(working[:, None], weights, transform.intercept, "none", "y")
    design = Design(matrix, target.rows().ravel(), transform, weights=weights)
    point = solve(quadratic := replace(model, design=design))
    coef = point.solution.coef
    solution = point.solution._replace(shift=float(mean + (sample.origin - means) @ coef))
    new = sample.eta(coef, solution.shift)
    return Step(
        quadratic, point._replace(solution=solution), new, gradient + curvature * (new - eta)
    )


def _step_length(model: Model, eta: Array, step: Step, curvature: Array) -> float:
    """The first of 1, ½, ¼, … that lowers the objective by a fair share of the model's promise.

    The model's optimality bounds the change in λ·g by its gradient, and two slopes of the convex L
    bound the change in L. So g is never evaluated, and no values of L are subtracted.
    """
    sample, direction = model.sample, step.eta - eta
    loss = sample.loss
    assert isinstance(loss, SmoothLoss)
    weighted = sample.weights * direction

    def slope(length: float) -> float:
        return float((loss.gradient(eta + length * direction, sample.y) - step.gradient) @ weighted)

    length, decrement = 1.0, weighted @ (curvature * direction)
    while length > ROUNDING and not slope(length / 2) + slope(length) <= -0.1 * decrement:
        length /= 2
    return length

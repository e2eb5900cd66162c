"""The lower end for a penalty with no closed form, found as a limit of ordinary solves.

Solving at t_min itself would be degenerate: the feasible set has no interior, and any large
number is a valid dual.
"""

from typing import NamedTuple

import numpy as np

from tlambda.errors import SolverError
from tlambda.results.solution import Solution
from tlambda.solvers.base import GeneralEngine, unbounded_error
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.util.arrays import EPS, Array

ACCURACY = 1e-9
"""How well a solver finds a value of g, relative to g's variation."""

STRAY = 1e-7
"""A violation of the side constraints past which a solver's answer is no guide."""

STEPS = 40


class Floor(NamedTuple):
    """The least value of g."""

    t_min: float
    noise: float = 0.0
    attained: bool = True
    at_zero: bool = False
    """Whether b = 0 attains it, which makes it exact."""


def least_value(engine: GeneralEngine) -> Floor:
    evaluator, p = Evaluator(engine.model), engine.design.p

    def along(ray: Array, *multiples: float) -> Array:
        points = [multiple * ray for multiple in multiples]
        return np.array([evaluator.value(b) if evaluator.allows(b) else np.nan for b in points])

    at_zero = float(along(np.zeros(p), 0)[0])
    if at_zero == 0 and evaluator.is_nonnegative():
        return Floor(0.0, at_zero=True)
    candidates = engine.least_penalty()
    # A solver proves unboundedness only along straight lines, and so misses −log b.
    for ray in [] if evaluator.solves else [*candidates, np.ones(p), -np.ones(p)]:
        first, second = -np.diff(along(ray, 1e30, 1e60, 1e90))
        if second >= first / 2 > 0:
            raise unbounded_error(engine.model)
    candidates = [b for b in candidates if evaluator.violation(b) <= 1e3 * ACCURACY]
    if not candidates:
        raise SolverError(f"{engine.name} could not minimize penalty {engine.penalty} by itself")
    best = min(candidates, key=evaluator.value)
    t_min = evaluator.value(best)
    if not evaluator.solves:
        further = along(best, 1, 2, 4, 1e30)
        if (np.diff(further[:3]) < -1e-6 * np.abs(further[:2])).all() and further[3] <= further[2]:
            return Floor(0.0 if abs(further[3]) < EPS * abs(t_min) else further[3], attained=False)
    variation = engine.scales_at(best)[1]
    noise = ACCURACY * max(abs(t_min), variation)
    if at_zero <= t_min + noise:
        return Floor(at_zero, 8 * EPS * abs(at_zero), at_zero=True)
    # The penalized coefficients may be dust, with the side constraints met by the others.
    bare = np.where(engine.model.unpenalized, best, 0.0)
    exact = evaluator.value(bare) if evaluator.violation(bare) <= ACCURACY else np.inf
    return Floor(exact if -noise <= t_min - exact <= 1e-5 * variation else t_min, noise)


def limit_fit(engine: GeneralEngine, floor: Floor, start: Solution) -> Solution | None:
    """b(λ) as λ grows without end, from the least-squares fit; None if it runs away."""
    model, design, evaluator = engine.model, engine.design, Evaluator(engine.model)

    def bare(coef: Array, within: float) -> Array | None:
        """The exact limit, if coef is that near it and its penalized coefficients are all 0."""
        exact = np.where(model.unpenalized, coef, 0.0) if model.subject_to else model.free_fit
        if _distance(engine, coef, exact) > within or evaluator.violation(exact) > ACCURACY:
            return None
        return exact if abs(evaluator.value(exact) - floor.t_min) <= floor.noise else None

    current, step, limit, was_lost = start, np.inf, None, False
    for _ in range(STEPS):
        rss_size, g_size = engine.scales_at(current.coef)
        before, last_step = current, step
        current = engine.penalized(10 * max(current.lam, rss_size / g_size))
        if limit is not None and evaluator.violation(current.coef) > STRAY:
            return limit  # λ has outgrown the solver; the certificate judges how near it came
        step = _distance(engine, current.coef, before.coef)
        if (exact := bare(current.coef, 1e-8)) is not None:
            return current._replace(coef=exact, drift=0.0)
        ratio = min(step / last_step, 0.5) if last_step else 0.0
        coef = current.coef + (current.coef - before.coef) * ratio / (1 - ratio)
        if (exact := bare(coef, max(1e-7, step / 100))) is not None:
            coef = exact
        # The extrapolation's error is of second order in the step.
        drift = abs(float(design.rss(coef) - design.rss(current.coef))) * min(step, 1.0)
        if last_step < np.inf:
            limit = current._replace(coef=coef, drift=drift)
        g = evaluator.value(current.coef)
        is_lost = limit is not None and g - floor.t_min < ACCURACY / 10 * abs(floor.t_min)
        # After a stride that ended on a kink, extrapolating overshoots; the next step is nil.
        if is_lost and (was_lost or evaluator.value(coef) <= g + floor.noise):
            return limit
        if step <= 1e-6 and g - floor.t_min <= 1e-6 * g_size:
            return limit or current._replace(coef=coef, drift=drift)
        was_lost = is_lost
    return None


def limit_multiplier(engine: GeneralEngine, floor: Floor, anchor: Array, span: float) -> Solution:
    """The solution nearest t_min, with λ*(t) extrapolated to t_min: inf if it keeps growing.

    `span` is t_max − t_min. A kink in g makes λ* level off, and a smooth minimum does not. A
    kink finer than the last budget tried is taken for smooth, so inf is a heuristic.
    """
    # Zooming in costs no digits where g is measured from its minimum; elsewhere noise stops it.
    zoomable = floor.t_min == 0 and np.array_equal(anchor, engine.model.free_fit)
    g_size = engine.scales_at(anchor)[1]
    smallest = 0.0 if zoomable else 1e-7 * min(max(g_size, abs(floor.t_min)), 100 * span)
    nearest = 1e-15 if not anchor.any() else 1e-9
    excess = min(span, 1e10 * (smallest or span)) / 10
    evaluator = Evaluator(engine.model)
    lams: list[float] = []
    limit, best, best_change = np.nan, np.nan, np.inf
    while len(lams) < STEPS and (excess >= smallest or len(lams) < 3):
        try:
            solution = engine.constrained(floor.t_min + excess)
            spent = evaluator.value(solution.coef) - floor.t_min
        except SolverError:
            if len(lams) < 3:
                raise
            break
        if len(lams) >= 3 and abs(spent - excess) > excess / 100:
            break  # the budget has sunk into the solver's noise
        lams.append(solution.lam)
        before, limit = limit, _aitken(lams)
        distance = _distance(engine, solution.coef, anchor)
        # Noise grows as the budget shrinks, so the steadiest extrapolation beats the last.
        if distance <= 1e-3 and abs(limit - before) < best_change:
            best, best_change = limit, abs(limit - before)
        if best_change <= 1e-8 * best or (distance <= nearest and len(lams) >= 3):
            break
        excess /= 100 if zoomable else 10
    return solution._replace(lam=best if best_change <= 1e-5 * best else limit)


def _aitken(values: list[float]) -> float:
    """The limit of an increasing sequence whose steps shrink geometrically."""
    if len(values) < 3:
        return np.nan
    earlier, later = np.diff(values[-3:]).tolist()
    if later <= 0 or earlier <= 0:
        return values[-1]
    if later >= 0.9 * earlier:
        return np.inf if later > 1e-5 * values[-1] else values[-2]
    return values[-1] + later**2 / (earlier - later)


def _distance(engine: GeneralEngine, coef: Array, other: Array) -> float:
    """The largest change in one column's contribution, relative to the size of the fit."""
    norms = engine.design.matrix.norms
    size = max(np.linalg.norm(engine.design.target), np.abs(norms * coef).max())
    return float(np.abs(norms * (coef - other)).max() / size) if size else 0.0

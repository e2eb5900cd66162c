"""Both forms for a list of penalties, each reduced to a form with one.

Penalized, the one penalty is Σ λₖ·gₖ. Constrained, the λ are found by ascent on such solves where
the sum has a native engine. Otherwise all budgets but one become side constraints of the cone
program, whose multipliers are then the other λ.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.data.features import Features
from tlambda.duality.ends import Ends
from tlambda.duality.several.ascent import ascend
from tlambda.duality.solve import solve_at
from tlambda.duality.solver import Request
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.forms.formulas import listed
from tlambda.model import Model
from tlambda.penalties.applied import Applied
from tlambda.penalties.base import Multiple, expression_parts
from tlambda.results.display import cell
from tlambda.results.solution import Attempt, Certified, Form
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import BUDGET_ACCURACY


class Several:
    def __init__(self, models: Sequence[Model], ends_of: Callable[[Model], Ends]) -> None:
        """One model for each penalty, alike in all else. `ends_of` gives a model its plan."""
        self._ends_of = ends_of
        self.penalties = [model.penalty for model in models]
        self.model = replace(models[0], penalty=self._sum(np.ones(len(models))), _about_g={})
        """With their plain sum. Its design has lost the features that any of them excludes."""
        self.alone: list[Ends] = [ends_of(replace(m, design=self.model.design)) for m in models]
        """The ends of each without the others."""

    def solve(self, form: Form, rows: Array, request: Request) -> list[Certified]:
        """A certified solution for each row of levels, with its `ts` and `lams`."""
        if request.encoding is not None:
            raise InputError(
                "encoding= is for one penalty, not a list; drop it, or pass a single penalty"
            )
        points: list[Certified] = []
        hessian = np.zeros(2 * (len(self.penalties),))
        for row in rows:
            try:
                if form == "penalized":
                    points.append(self._penalized(row, request, points[-1] if points else None))
                else:
                    points.append(self._constrained(row, request, _nearest(points, row), hessian))
            except SolverError as error:
                name = "lam" if form == "penalized" else "t"
                raise SolverError(f"at {name}={cell(row)}, {error}") from error
        return points

    def posed(self, form: Form, row: Array) -> tuple[Model, float]:
        """A model with one penalty, and the level at which it has the same solution."""
        if form == "constrained":
            first = self._first(row)
            return self._held(first, row), float(row[first].sum())
        if not row.any():  # as with one penalty: of the fits of least loss, that of least g
            return self.model, 0.0
        if (row == np.inf).all():
            return self.model, np.inf
        # A λ of 0 leaves its penalty's domain in force, and one of inf allows only the least g.
        limits = np.where(row == np.inf, self._least, np.nan)
        limits[(row == 0) & self._has_domain] = np.inf
        if not (weights := np.where(row < np.inf, row, 0.0)).any():
            return self._held(row == np.inf, limits), np.inf
        return self._held(weights, limits), 1.0

    def _penalized(self, lams: Array, request: Request, near: Certified | None) -> Certified:
        model, level = self.posed("penalized", lams)
        return self._labelled(self._solve(model, "penalized", level, request, near), lams)

    def _constrained(
        self, ts: Array, request: Request, near: Certified | None, hessian: Array
    ) -> Certified:
        is_lowest, tried = self._are_lowest(ts), tuple[Attempt, ...]()
        try:
            if (ts == np.inf).all():
                return self._penalized(np.zeros(ts.size), request, near)
            if request.is_ours and self._is_native and not is_lowest.any():
                with suppress(SolverError):  # as where these budgets are all slack
                    if near and (near.lams < np.inf).all() and near.lams[ts < np.inf].any():
                        return self._by_ascent(ts, request, near, hessian)
                try:
                    hessian[:] = 0.0
                    return self._by_ascent(ts, request, self._surrogate(ts, request, near), hessian)
                except SolverError as error:
                    if request.solver == "native":
                        raise
                    tried = (Attempt("dual ascent", str(error)),)
            point = self._as_side_constraints(ts, request)
        except InfeasibleError as error:
            raise InfeasibleError(
                f"the budgets t={cell(ts)} cannot hold together, though each can alone: no "
                "coefficients meet them all; raise one of them"
            ) from error
        attempts = tried + point.solution.attempts
        return point._replace(solution=point.solution._replace(attempts=attempts))

    def _by_ascent(self, ts: Array, request: Request, point: Certified, known: Array) -> Certified:
        """From a penalized fit. `known` is the Hessian −∂g/∂λ there, or 0; it is updated."""
        spans, counted = ts - self._least, ts < np.inf
        block, units = np.ix_(counted, counted), np.outer(spans[counted], spans[counted])

        def excess(lams: Array) -> Array:
            nonlocal point
            whole = np.zeros(ts.size)
            whole[counted] = lams / spans[counted]
            if not np.allclose(whole, point.lams, 1e-15, 0):
                point = self._penalized(whole, request, point)
            return np.asarray((point.ts[counted] - ts[counted]) / spans[counted])

        start = point.lams[counted] * spans[counted]
        lams, hessian = ascend(excess, start, known[block] / units if known.any() else None)
        known[block] = 0.0 if hessian is None else hessian * units
        misses = excess(lams)  # which leaves the solution in `point`
        # λ·(t − t_min) is less than what the gap is relative to, so this errs on the safe side.
        slackness = float(lams @ np.abs(misses) / (lams.sum() or 1.0))
        proof = point.certificate
        over = max(proof.infeasibility, float(misses.max()))
        proof = replace(proof, gap=proof.gap + slackness, infeasibility=over)
        if not proof.passed:
            raise SolverError(str(proof))
        return point._replace(certificate=proof)

    def _surrogate(self, ts: Array, request: Request, near: Certified | None) -> Certified:
        """The fit under one weighted sum of the budgets. Its multipliers are of the right size."""
        weights = 1 / (ts - self._least)
        for _ in range(12):
            model, total = self.posed("penalized", weights)[0], weights @ np.where(weights, ts, 0)
            point = self._solve(model, "constrained", float(total), request, near)
            point = self._labelled(point, np.where(weights, point.solution.lam, 0) * weights)
            is_over = point.ts > ts + BUDGET_ACCURACY * np.abs(ts)
            if point.lams.any() or not is_over.any():
                break
            weights = weights * np.where(is_over, 10, 1)  # the sum is slack, but not each part
        if not np.isfinite(point.lams).all():
            raise SolverError(
                "only one fit meets all the budgets, and it has no finite λ; raise a budget"
            )
        return point

    def _as_side_constraints(self, ts: Array, request: Request) -> Certified:
        first, (model, level) = self._first(ts), self.posed("constrained", ts)
        point = self._solve(model, "constrained", level, request, None)
        others, lams = ~first & (ts < np.inf), np.where(first, point.solution.lam, 0.0)
        lams[others] = [max(np.sum(dual), 0.0) for dual in point.solution.duals[: others.sum()]]
        point = self._labelled(point, lams)
        # df is that of the penalized form, in which the other g are free to move too.
        if point.solution.exact_zeros and lams[others].any():
            free = self._penalized(lams, Request(), point).solution
            point = point._replace(solution=point.solution._replace(df=free.df, face=free.face))
        return point

    def _first(self, ts: Array) -> Mask:
        """The budgets whose sum stays the budget: any at t_min, which is no strict constraint."""
        is_lowest = self._are_lowest(ts)
        return is_lowest if is_lowest.any() else np.arange(ts.size) == np.argmax(ts < np.inf)

    def _are_lowest(self, ts: Array) -> Mask:
        def is_lowest(ends: Ends, t: float) -> bool:
            try:
                return ends.is_lowest(t)
            except InfeasibleError as error:
                raise InfeasibleError(f"for penalty {ends.model.penalty}, {error}") from error

        return np.array(list(map(is_lowest, self.alone, ts)))

    def _solve(
        self, model: Model, form: Form, level: float, request: Request, near: Certified | None
    ) -> Certified:
        if near and request.is_ours:
            start = near.solution._replace(
                lam=1.0, t=None, dual=None, start=None, lam_max=None, face=None
            )
            request = replace(request, near=start)
        return solve_at(self._ends_of(model), form, level, request)

    def _labelled(self, point: Certified, lams: Array) -> Certified:
        """With each penalty's own t and λ, and the duals of the user's constraints alone."""
        fit = point.solution
        ts = np.array([Evaluator(ends.model).checked_value(fit.coef) for ends in self.alone])
        duals = fit.duals[len(fit.duals) - self._side_count :]
        ts = np.maximum(ts, self._least)
        return point._replace(solution=fit._replace(duals=duals), ts=ts, lams=lams)

    def _sum(self, weights: Iterable[float]) -> Applied:
        terms = [Multiple(w, g) for w, g in zip(weights, self.penalties, strict=True) if w]
        recognise = all(g.recognises for g in self.penalties)
        return Applied(reduce(add, terms), Features(self.penalties[0].p), recognise)

    def _held(self, weights: Any, limits: Array) -> Model:
        """Σ wₖ·gₖ, subject to gₖ <= limitₖ for those of weight 0 whose limit is not NaN."""
        model = replace(self.model, penalty=self._sum(1.0 * weights), _about_g={})
        has_rule = np.isfinite(limits) | (self._has_domain & (limits == np.inf))
        if not (held := np.flatnonzero(has_rule & (weights == 0))).size:
            return model
        rules = partial(self._constraints, [self.penalties[k] for k in held], limits[held])
        return replace(model, design=self._unitless, subject_to=rules, _about_g={})

    def _constraints(self, penalties: list[Applied], limits: Array, b: Any) -> list[Any]:
        """The finite budgets come first, and the user's constraints last."""
        budgets, rules = [], []
        for penalty, t in zip(penalties, limits, strict=True):
            g, auxiliary = expression_parts(penalty, b)
            if t == 0 and (known := penalty.structure) and known.is_centred:
                # g <= 0 may have no multiplier, but the equations that it amounts to have.
                rules += [term.matrix[term.penalized] @ b == 0 for term in known.terms]
            elif t < np.inf:
                budgets.append(g <= t)
            else:
                rules += [rule for rule in g.domain if rule.is_dcp()]
            rules += auxiliary
        users, transform = self.model.subject_to, self.model.design.transform
        if users is not None:
            rules += listed(users(b if transform.scale == "none" else b / transform.units))
        return budgets + rules

    @cached_property
    def _unitless(self) -> Any:
        """The design on which side constraints see the scaled coefficients, as each g must."""
        design, transform = self.model.design, self.model.design.transform
        if transform.scale == "none":
            return design
        mean, ones = transform.x_mean / transform.x_scale, np.ones(transform.x_scale.size)
        return replace(
            design, transform=replace(transform, scale="none", x_mean=mean, x_scale=ones)
        )

    @cached_property
    def _least(self) -> Array:
        return np.array([ends.floor.t_min for ends in self.alone])

    @cached_property
    @exclusive
    def _has_domain(self) -> Mask:
        def is_limited(penalty: Applied) -> bool:
            g, auxiliary = expression_parts(penalty, cp.Variable(penalty.p))
            return bool(auxiliary or g.domain)

        return np.array([g.structure is None and is_limited(g) for g in self.penalties])

    @cached_property
    @exclusive
    def _side_count(self) -> int:
        users = self.model.subject_to
        return len(listed(users(cp.Variable(self.model.design.p)))) if users else 0

    @cached_property
    def _is_native(self) -> bool:
        """Whether the loss has a gradient, and a native solver takes the sum of the penalties."""
        with suppress(InputError):
            ends = self._ends_of(self.model)
            return self.model.has_gradient and any(
                ends.plan(ends, "penalized", Request("native"), 1)
            )
        return False


def _nearest(points: list[Certified], ts: Array) -> Certified | None:
    """The last of the fits that come nearest to spending each budget, or to leaving it slack."""

    def miss(point: Certified) -> float:
        with np.errstate(invalid="ignore"):
            over = np.nan_to_num((point.ts - ts) / (np.abs(point.ts) + np.abs(ts)), nan=-1.0)
        return float(np.where(point.lams > 0, np.abs(over), over).max())

    return min(points[:-200:-1], key=miss, default=None)

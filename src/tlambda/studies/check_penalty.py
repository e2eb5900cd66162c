"""The laws that every penalty obeys, tested against cvxpy."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.design import Design
from tlambda.errors import InputError, TlambdaError, users_code
from tlambda.forms.formulas import Terms
from tlambda.model import Model
from tlambda.penalties.base import Penalty
from tlambda.penalties.bound import Bound
from tlambda.problem import Problem
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive
from tlambda.validation import require_convex, require_penalty

SIZES = (0.1, 1.0, 10.0)
RTOL = 1e-5

Comparisons = Iterator[tuple[Any, Any]]
"""Pairs of what the penalty says and what is right."""


def check_penalty(
    penalty: Penalty, reference: Callable[[Array], float] | None = None, p: int | None = None
) -> tuple[str, ...]:
    """Test a penalty, and raise an `InputError` that names the first law it breaks.

    Args:
        penalty: the penalty to test.
        reference: g in NumPy, written independently of the expression.
        p: the number of features; by default 6, or the nearest that the penalty accepts.

    Returns:
        The names of the laws that were tested.
    """
    require_penalty(penalty)
    bench = _Bench(_model(penalty, p) if p else _any_model(penalty))
    laws: dict[str, Callable[[], Comparisons]] = {}
    if reference is not None:
        laws["value of the expression against the reference"] = lambda: bench.value(reference)
    offered = {
        "value": lambda: bench.value(bench.penalty.value),
        "prox": bench.prox,
        "dual_norm": bench.dual_norm,
        "conjugate": bench.conjugate,
    }
    laws |= {
        f"{name} against the expression": law
        for name, law in offered.items()
        if bench.penalty.offers(name)
    }
    p = bench.model.design.p
    laws["round trip"] = lambda: bench.round_trip(3 * p)
    laws["round trip with p > n"] = lambda: bench.round_trip(max(2 * p // 3, 1))
    for name in bench.penalty.encodings:
        if p <= 12 or not bench.penalty.trusted:
            laws[f"encoding {name!r}"] = partial(bench.encoding, name)

    require_convex(bench.model)
    for name, law in laws.items():
        try:
            with users_code("a function failed", "see help(tl.check_penalty)"):
                broken = next((pair for pair in law() if not _close(*pair)), None)
        except TlambdaError as error:
            raise InputError(f"penalty {penalty} breaks the law '{name}': {error}") from error
        if broken:
            got, right = (np.array2string(np.asarray(x), precision=7, threshold=8) for x in broken)
            raise InputError(f"penalty {penalty} breaks the law '{name}': got {got}, not {right}")
    return "convexity", *laws


def _model(penalty: Penalty, p: int) -> Model:
    design = Design.from_data(np.ones((1, p)), [1.0], intercept=False)
    return Model(design, Bound(penalty, design.transform.features))


@exclusive
def _any_model(penalty: Penalty) -> Model:
    lengths = [np.shape(value)[-1] for value in penalty.parameters.values() if np.ndim(value)]
    for p in [6, *lengths, *range(5, 1, -1), *range(7, 201), 1]:
        with suppress(Exception):  # the user's own code, which may raise anything
            Terms.of(model := _model(penalty, p))
            return model
    return _model(penalty, 6)  # whose error the convexity law reports


def _close(got: Any, right: Any) -> bool:
    if np.shape(got) != np.shape(right):
        return False
    scale = np.max(np.abs(right), where=np.isfinite(right), initial=0.1)
    return bool(np.isclose(got, right, rtol=0, atol=RTOL * scale).all())


def _minimum(objective: Any, constraints: list[Any]) -> float:
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        backend.solve(problem, "clarabel")
    except backend.NoAnswerError as error:
        if error.status.startswith("unbounded"):
            return -np.inf
        raise
    return float(problem.solution.opt_val)


class _Bench:
    def __init__(self, model: Model) -> None:
        self.model, self.penalty = model, model.penalty
        self._evaluator, self._random = Evaluator(model), np.random.default_rng(1)

    def _points(self) -> Iterator[Array]:
        for size in SIZES:
            v = size * self._random.normal(size=self.model.design.p)
            yield from (v, np.abs(v))

    def _dual_points(self) -> Iterator[Array]:
        offered = self.penalty.offers("null_space")
        for v in self._points():
            basis = self.penalty.null_space(v.size) if offered else np.zeros((v.size, 0))
            yield v - basis @ np.linalg.lstsq(basis, v)[0]

    @exclusive
    def _support(self, v: Array) -> float:
        terms = Terms.of(self.model)
        return -_minimum(-v @ terms.b, [terms.g <= 1, *terms.auxiliary])

    @exclusive
    def _conjugate(self, v: Array) -> float:
        terms = Terms.of(self.model)
        return -_minimum(terms.g - v @ terms.b, terms.auxiliary)

    def value(self, function: Callable[[Array], float]) -> Comparisons:
        for v in self._points():
            if np.isfinite(written := self._evaluator.written_value(v)):
                yield np.squeeze(function(v.copy())), written

    def prox(self) -> Comparisons:
        for v, step in zip(self._points(), (0.02, 0.3, 0.3, 2.0, 0.7, 5.0), strict=True):
            yield self.penalty.prox(v.copy(), step), self._evaluator.written_prox(v, step)

    def dual_norm(self) -> Comparisons:
        return ((self.penalty.dual_norm(v.copy()), self._support(v)) for v in self._dual_points())

    def conjugate(self) -> Comparisons:
        return ((self.penalty.conjugate(v.copy()), self._conjugate(v)) for v in self._dual_points())

    def _problem(self, n: int) -> tuple[Problem, float]:
        """Random data, and a budget halfway between its ends."""
        X = self._random.normal(size=(n, self.model.design.p))
        y = X @ (2 * self._random.normal(size=X.shape[1])) + self._random.normal(size=n)
        problem = Problem(X, y, self.penalty.given, intercept=False)
        span = problem.t_max - problem.t_min
        return problem, problem.t_min + (span / 2 if span < np.inf else 1.0)

    def round_trip(self, n: int) -> Comparisons:
        problem, t = self._problem(n)
        fit, fitted = problem.constrained(t, "cvxpy"), problem.design.matrix.dot
        back = problem.penalized(problem.lambda_star(t))
        yield back.t, t
        yield back.lam, fit.lam
        yield fitted(back.scaled_coef), fitted(fit.scaled_coef)

    def encoding(self, name: str) -> Comparisons:
        problem, t = self._problem(3 * self.model.design.p)
        fit = problem.constrained(t, "cvxpy", name, polish=False)
        yield fit.coef, problem.constrained(t).coef
        yield fit.lam, np.clip(fit.lam, *problem.multipliers(t))

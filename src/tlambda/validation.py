"""Checks on what a user wrote, so that a mistake is named instead of solved."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic import backend
from tlambda.conic.evaluate import Evaluator
from tlambda.data.design import Design
from tlambda.errors import InputError, SolverError, users_code
from tlambda.forms.formulas import Terms, require_constraints
from tlambda.losses import LOSSES
from tlambda.model import Model
from tlambda.penalties.applied import Applied
from tlambda.penalties.base import Penalty
from tlambda.penalties.matrices import as_matrix
from tlambda.util.arrays import EPS, Array, as_dense
from tlambda.util.threads import cached_property, exclusive

RTOL = 1e-5
"""By how much a penalty's own function may differ from its expression."""

NOISE = 1e-8
"""The error in a value of g that takes a solve, relative to the size of the problem."""

Breaches = Iterator[tuple[Any, Any]]
"""Pairs of what the penalty says and what is right, where they differ."""


def require_penalty(penalty: Any) -> None:
    if not isinstance(penalty, Penalty):
        raise InputError(
            f"penalty={penalty!r} is not a Penalty; pass an instance such as tl.Lasso(), or wrap "
            "a function with tl.penalty(function)"
        )


def checked_model(design: Design, penalty: Penalty, subject_to: Any) -> Model:
    require_penalty(penalty)
    if subject_to is not None and not callable(subject_to):
        raise InputError("subject_to must be a function, such as lambda b: [b >= 0]")
    K = design.transform.K
    if subject_to is not None and K > 1:
        subject_to = partial(_on_matrix, subject_to, K)
    model = Model(design, Applied(penalty, design.transform.features, K=K), subject_to)
    if subject_to is not None or not model.penalty.trusted:
        require_convex(model)
    if type(design.loss) not in LOSSES.values() and not design.source:  # a stream's was read
        _require_convex_loss(design)
    if model.penalty.known.own:
        _spot_check(model.penalty)
    return model


@exclusive
def parameter_values(models: list[Model]) -> list[Any]:
    """The present values of the cvxpy Parameters in the penalties, `subject_to` and the loss."""
    written, design = [], models[0].design
    for model in models:
        if model.subject_to is not None or not model.penalty.trusted:
            terms = Terms.of(model)
            written += [terms.g, *terms.auxiliary, *terms.side]
    if type(design.loss) not in LOSSES.values() and not design.source:
        rows = models[0].sample
        written.append(design.loss.total(cp.Variable(rows.base.shape), rows.y, rows.weights))
    values = (parameter.value for each in written for parameter in each.parameters())
    return [np.array(as_dense(v)).tolist() for v in values]


def _on_matrix(subject_to: Any, K: int, b: Any) -> Any:
    return subject_to(as_matrix(b, K))


@exclusive
def require_convex(model: Model) -> None:
    """g must be one convex scalar, and every constraint convex."""
    whose = f"penalty {model.penalty}" + (" or subject_to" if model.subject_to else "")
    shape = model.design.transform.shape
    size = f"shape {shape}" if shape[1:] else f"length {model.design.p}"
    symptom = f"{whose} failed on a cvxpy variable of {size}"
    with users_code(symptom, "write it with cvxpy's functions"):
        terms = Terms.of(model)
    g, name = terms.g, f"penalty {model.penalty}"
    if not isinstance(g, cp.Expression):
        raise InputError(f"{name} must return a cvxpy expression, not {type(g).__name__}")
    if g.size != 1:
        raise InputError(f"{name} must be a scalar, but has shape {g.shape}; wrap it in cp.sum")
    if not g.is_convex():
        raise InputError(
            f"{name} is not convex by cvxpy's DCP rules (its curvature is {g.curvature.lower()}); "
            "if it is convex, write it with atoms that show it, such as cp.norm or cp.sum_squares"
        )
    require_constraints(terms.auxiliary, name)
    require_constraints(terms.side, "subject_to")
    written = cp.Problem(cp.Minimize(g), [*terms.auxiliary, *terms.side])
    if written.is_mixed_integer():
        raise InputError(f"{whose} has an integer variable, which is not convex")
    if any(parameter.value is None for parameter in written.parameters()):
        raise InputError(f"{whose} has a cvxpy Parameter with no value")
    for value in (constant.value for constant in written.constants()):
        if np.isnan(value.data if sparse.issparse(value) else value).any():
            raise InputError(f"{whose} has a constant that is NaN; use inf for an absent bound")


@exclusive
def _require_convex_loss(design: Design) -> None:
    sample = design.as_sample()
    name, eta = f"loss {design.loss}", cp.Variable(sample.base.shape)
    terms, constraints = design.loss.parts(eta, sample.y)
    if not isinstance(terms, cp.Expression):
        raise InputError(f"{name} must return a cvxpy expression, not {type(terms).__name__}")
    if terms.shape not in ((), eta.shape[:1], eta.shape):
        raise InputError(
            f"{name} must give one value a row or one scalar, but has shape {terms.shape}"
        )
    if not terms.is_convex():
        raise InputError(
            f"{name} is not convex in eta by cvxpy's DCP rules; use atoms that show it"
        )
    require_constraints(constraints, name)
    written = cp.Problem(cp.Minimize(cp.sum(terms)), constraints)
    if any(parameter.value is None for parameter in written.parameters()):
        raise InputError(f"{name} has a cvxpy Parameter with no value")
    ids = {variable.id for variable in written.variables()}
    if eta.id not in ids or (len(ids) > 1 and not constraints) or written.is_mixed_integer():
        raise InputError(
            f"{name} must depend on eta, and on no other cvxpy variable unless that is continuous "
            "and the loss returns (expression, constraints)"
        )
    if terms.shape == () and design.weights is not None and (design.weights != 1).any():
        raise InputError(f"{name} is one scalar, so it takes no weights; return one value a row")


def _spot_check(penalty: Applied) -> None:
    """A quick look at a user's own functions, so that a slip is named before any fit."""
    random = np.random.default_rng(0)
    for size in (0.3, 3.0):
        laws = Laws(penalty, size * random.normal(size=penalty.p), thorough=False)
        for method in ("value", "prox", "dual_norm"):
            what = f"the {method} of penalty {penalty}"
            with users_code(f"{what} failed on a NumPy vector", "see help(tl.penalty)"):
                if (own := penalty.known.own.get(method)) and any(getattr(laws, method)(own)):
                    raise InputError(
                        f"{what} disagrees with its expression; tl.check_penalty(penalty) tests "
                        "it in full"
                    )


class Laws:
    """What ties each optional method to the expression, tried at one vector v.

    Where it can, a law rests on values of g and not on a solver's accuracy, so that it holds for
    v of any size. Unless `thorough`, a cvxpy solve is avoided wherever that is possible.
    """

    def __init__(self, penalty: Applied, v: Array, thorough: bool) -> None:
        self.penalty, self.v, self.thorough = penalty, v, thorough
        self.size = float(np.abs(v).max())
        design = Design.from_data(np.ones((1, v.size)), [self.size], intercept=False)
        self._model = Model(design, penalty)  # the data only sets the units of the tolerances
        self._evaluator = Evaluator(self._model)

    def value(self, function: Callable[[Array], Any]) -> Breaches:
        """It is the value of the expression, within g's domain."""
        right = self._written(self.v)
        with np.errstate(over="ignore"):
            got = np.reshape(function(self.v.copy()), ()) if np.isfinite(right) else np.inf
        has_overflowed = np.all(got == np.inf) and self.size > 100
        if np.isfinite(right) and not (has_overflowed or is_close(got, right, self._noise / RTOL)):
            yield got, right

    def prox(self, function: Callable[[Array, float], Array]) -> Breaches:
        """No other point has a lower cost: neither its neighbours nor a solver's answer."""
        v = self.v
        for step in self._steps():
            x = np.asarray(function(v.copy(), step))
            if x.shape != v.shape or not np.isfinite(x).all():
                yield x, f"{v.size} finite numbers"
            rivals = [x + s * way for way in (v - x, x) for s in (0.02, -0.02)]
            rivals = [*(self._solved_prox(step) if self.thorough else []), *rivals]
            rivals = [z for z in rivals if not is_close(x, z, self.size)]
            # A user's value is quick, but may ignore g's domain, so the expression confirms.
            quick = self._better(self._evaluator.value, x, rivals, step)
            yield from ((x, z) for z in self._better(self._written, x, quick, step))

    def dual_norm(self, function: Callable[[Array], Any]) -> Breaches:
        """It is the largest v·b with g(b) <= 1, and so is 1 at a subgradient of g."""
        v = self._without_null_space(self.v)
        got = function(v.copy())
        if got == np.inf and not self.thorough:  # a seminorm, whose dual norm is not used
            return
        if self.thorough or not self.penalty.offers("prox"):
            unit = v / (np.abs(v).max() or 1.0)
            least, _ = self._minimum(lambda terms: (-unit @ terms.b, [terms.g <= 1]))
            right = -least * np.abs(v).max()
        else:
            step = self._steps()[0]  # too short to reach 0
            got, right = function((self.v - self.penalty.prox(self.v.copy(), step)) / step), 1.0
        if not is_close(got, right, 0.0):
            yield got, right
        if self.thorough:  # only a norm has one
            g, scaled = self._written(self.v), self.size * self._written(self.v / self.size)
            if not np.isnan(g + scaled) and not is_close(g, scaled, self._noise / RTOL):
                yield f"g(v) = {g:.7g}", f"{scaled:.7g}, as for a norm"

    def conjugate(self, function: Callable[[Array], Any]) -> Breaches:
        """g*(u) = u·x − g(x), where u is a subgradient at x (Fenchel and Young)."""
        for step in self._steps():
            if self.penalty.offers("prox"):
                points = [self.penalty.prox(self.v.copy(), step)]
            else:
                points = self._solved_prox(step) if 0.01 < self.size < 100 else []
            for x in points:
                # Slightly shrunk, so that rounding leaves it where the conjugate is finite.
                u = (1 - RTOL / 100) * self._without_null_space((self.v - x) / step)
                got, right = function(u.copy()), u @ x - self._written(x)
                if np.isfinite(right) and not is_close(got, right, np.abs(u) @ np.abs(self.v)):
                    yield got, right

    def _steps(self) -> list[float]:
        """Steps at which the prox moves v by a fair share of its length, whatever that is."""
        g = abs(self._written(self.v))
        natural = float(self.v @ self.v) / g if 0 < g < np.inf else self.size
        return [0.3 * natural, 0.03 * natural, 0.7] if self.thorough else [0.3 * natural]

    def _better(
        self, g: Callable[[Array], float], x: Array, rivals: list[Array], step: float
    ) -> list[Array]:
        """The rivals whose cost is below that of x by more than the error in g."""
        with np.errstate(all="ignore"), suppress(SolverError):
            at_x = g(x) if rivals else 0.0

            def gain(z: Array, at_z: float) -> Any:
                error = NOISE * self.size**2 + step * (NOISE * abs(at_z) + self._noise)
                return (x - z) @ ((x + z) / 2 - self.v) + step * (at_x - at_z) - error

            return [z for z in rivals if gain(z, g(z)) > 0]
        return []

    def _written(self, b: Array) -> float:
        """g from the expression; NaN where a solver cannot tell."""
        with np.errstate(all="ignore"), suppress(SolverError):
            return self._evaluator.written_value(b)
        return np.nan

    @cached_property
    @exclusive
    def _noise(self) -> float:
        """The absolute error in g: a solver's if it has variables, else that of cancellation."""
        terms = Terms.of(self._model)
        has_variables = any(x is not terms.b for x in terms.g.variables())
        return NOISE if has_variables else 100 * EPS * self.v.size

    def _without_null_space(self, v: Array) -> Array:
        if not self.penalty.offers("null_space"):
            return v
        basis = self.penalty.null_space(v.size)
        return v - basis @ np.linalg.lstsq(basis, v)[0]

    def _solved_prox(self, step: float) -> list[Array]:
        """A solver's answer, if it finds one."""
        size, v = self.size, self.v

        def problem(terms: Terms) -> tuple[Any, list[Any]]:
            return cp.sum_squares((terms.b - v) / size) / 2 + step / size**2 * terms.g, []

        with suppress(SolverError):
            x = self._minimum(problem)[1]
            return [] if x is None else [x]
        return []

    @exclusive
    def _minimum(self, pose: Callable[[Terms], tuple[Any, list[Any]]]) -> tuple[float, Any]:
        terms = Terms.of(self._model)
        objective, constraints = pose(terms)
        problem = cp.Problem(cp.Minimize(objective), [*constraints, *terms.auxiliary])
        try:
            backend.solve(problem, "clarabel")
        except backend.NoAnswerError as error:
            if error.status.startswith("unbounded"):
                return -np.inf, None
            raise
        return float(problem.solution.opt_val), terms.b.value


def is_close(got: Any, right: Any, scale: Any = 0.1) -> bool:
    """Whether they agree to `RTOL` of the largest right entry, or of `scale` if that is larger."""
    if np.shape(got) != np.shape(right):
        return False
    scale = np.max(np.abs(right), where=np.isfinite(right), initial=scale)
    return bool(np.isclose(got, right, rtol=0, atol=RTOL * scale).all())

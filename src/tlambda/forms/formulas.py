"""The three forms, as they are written on paper."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix
from tlambda.errors import InputError, users_code
from tlambda.forms.atoms import rewritten, sorted_without_zeros
from tlambda.model import Model
from tlambda.penalties.base import expression_parts, written_encoding
from tlambda.results.solution import Form
from tlambda.util.arrays import Mask
from tlambda.util.threads import exclusive

MODEL_LIMIT = 25_000_000
"""The most entries of X in a cvxpy model; compiling takes about 250 bytes for each."""


@dataclass(frozen=True)
class Terms:
    """The parts of a model as cvxpy objects in b, the scaled coefficients."""

    b: Any
    g: Any
    auxiliary: list[Any]
    """The constraints on g's own variables."""
    side: list[Any]

    @classmethod
    def of(cls, model: Model, b: Any = None) -> "Terms":
        """Call the user's functions on b, which is by default a new variable."""
        b = cp.Variable(model.design.p, name="b") if b is None else b
        g, auxiliary = expression_parts(model.penalty, b)
        side = []
        if model.subject_to is not None:
            transform = model.design.transform
            written = model.subject_to(b if transform.scale == "none" else b / transform.units)
            side = listed(written)
        return cls(b, g, auxiliary, side)

    @classmethod
    def on_columns(cls, model: Model, columns: Mask) -> "Terms":
        """Return the terms with the constant 0 for each coefficient outside `columns`."""
        count = columns.sum()
        free = cp.Variable(count, value=np.random.default_rng(0).uniform(1, 2, count))
        placed = sparse.eye_array(columns.size, format="csc")[:, columns] @ free
        terms = cls.of(model, free if columns.all() else placed)
        g, *side = (rewritten(each, sorted_without_zeros) for each in (terms.g, *terms.side))
        return cls(terms.b, g, terms.auxiliary, side)


@dataclass(frozen=True)
class Budget:
    """g(b) <= t in some encoding."""

    constraints: list[Any]
    to_lam: Callable[[list[Any]], Any]
    tighten: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, model: Model, terms: Terms, t: Any, encoding: str | None) -> "Budget":
        if encoding is None:
            return cls([terms.g <= t, *terms.auxiliary], lambda duals: duals[0])
        with users_code(f"encoding {encoding!r} of {model.penalty} failed", "it takes (b, t)"):
            return cls.written(model.penalty.encodings[encoding](terms.b, t))

    @classmethod
    def written(cls, encoded: Any) -> "Budget":
        if not (isinstance(encoded, Sequence) and len(encoded) in (2, 3) and callable(encoded[1])):
            raise InputError(
                "an encoding must return (constraints, to_lam), such as "
                "([cp.norm1(b) <= t], lambda duals: duals[0])"
            )
        constraints = listed(encoded[0])
        require_constraints(constraints, "an encoding")
        return cls(constraints, *encoded[1:])

    def multiplier(self, duals: list[Any]) -> float:
        with users_code("an encoding's map to λ failed", "it takes one dual for each constraint"):
            if np.isnan(lam := float(np.sum(self.to_lam(duals)))):
                raise ValueError("it gave NaN")
        return max(lam, 0.0)


def encoding_for(model: Model, form: Form, name: str | None) -> str | None:
    """Return a named encoding's key in the penalty's `encodings`; None for plain g(b) <= t."""
    if name is not None and form != "constrained":
        raise InputError("an encoding is a way to write a budget; give t, or drop encoding")
    return written_encoding(model.penalty, name)


def require_constraints(constraints: list[Any], whose: str) -> None:
    for i, constraint in enumerate(constraints):
        if not isinstance(constraint, cp.Constraint):
            raise InputError(
                f"{whose} must give a list of cvxpy constraints, but item {i} is {constraint!r}"
            )
        if not constraint.is_dcp():
            raise InputError(f"constraint {i} of {whose} is not convex by cvxpy's DCP rules")


def listed(constraints: Any) -> list[Any]:
    return list(constraints) if isinstance(constraints, Iterable) else [constraints]


def penalized(loss: Any, g: Any, lam: Any, constraints: list[Any]) -> Any:
    """Return the cvxpy problem min L(b) + λ·g(b)."""
    return cp.Problem(cp.Minimize(loss + lam * g), constraints)


def constrained(loss: Any, budget: list[Any], constraints: list[Any]) -> Any:
    """Return the cvxpy problem min L(b) subject to g(b) <= t."""
    return cp.Problem(cp.Minimize(loss), [*budget, *constraints])


def residual(g: Any, bound: Any, constraints: list[Any]) -> Any:
    """Return the cvxpy problem min g(b) subject to L(b) <= s."""
    return cp.Problem(cp.Minimize(g), [bound, *constraints])


def product(matrix: Matrix, b: Any) -> tuple[Any, list[Any]]:
    """Return A·b in cvxpy, and any constraint that keeps a centred sparse A sparse."""
    entries, left, right = matrix.parts()
    if not len(right):
        return entries @ b, []
    shift, length = cp.Variable(len(right), name="shift"), np.linalg.norm(left[:, 0])
    return entries @ b - (left / length) @ shift, [shift == (length * right) @ b]


def require_room(matrix: Matrix, columns: Mask | None = None) -> None:
    """Refuse a matrix whose chosen columns are too large for a cvxpy model."""
    if not (columns is None or columns.all()):
        matrix = matrix.take(np.flatnonzero(columns))
    if matrix.stored > MODEL_LIMIT:
        raise InputError(
            f"a cvxpy model of this data would hold {matrix.stored:,} entries of X, past the limit "
            f"of {MODEL_LIMIT:,}; use a penalty with a prox and no side constraints, under "
            "solver='auto', or fewer features"
        )


@exclusive
def plain_model(
    model: Model, form: Form, level: float, encoding: str | None, columns: Mask | None = None
) -> tuple[Any, Terms]:
    """Return the constrained or the penalized form as a cvxpy problem, and its terms.

    Nothing is rescaled or recompiled. Coefficients outside `columns` are the constant 0.
    """
    design = model.design
    require_room(design.matrix, columns)
    terms = Terms.of(model) if columns is None else Terms.on_columns(model, columns)
    if design.loss.is_quadratic:
        fitted, links = product(design.matrix, terms.b)
        loss = model.loss.expression(fitted, design.target)
        loss = loss + design.offset if design.offset else loss
    else:
        shift, links = cp.Variable(model.sample.K, name="intercept"), []
        loss = model.sample.expression(terms.b, shift if design.transform.intercept else 0 * shift)
    if form == "penalized":
        if level == np.inf:
            raise InputError("lam=inf cannot be written in cvxpy; use t=problem.t_min")
        return penalized(loss, terms.g, level, [*terms.auxiliary, *terms.side, *links]), terms
    budget = Budget.of(model, terms, level, encoding)
    if budget.tighten:
        raise InputError(
            f"encoding={encoding!r} solves a series of models, so it has no single one; "
            "choose another"
        )
    return constrained(loss, budget.constraints, [*terms.side, *links]), terms

"""Whether a loss has no minimum, as when a hyperplane separates two classes.

The loss falls for ever along a direction if that moves some rows' η towards the side on which
their loss levels off, and moves no other row. Finding one is a linear program (Albert and
Anderson, 1984). Directions form a cone, so the greatest mean movement up to 1 is 0 or 1. Rows
become constraints only once a direction breaks them, so they need not fit in memory.

A loss that is only an expression has the same test on its cone program: a minimum exists unless
some curved cone's slack can grow without end at no cost (Slater's condition for the dual).
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic import backend
from tlambda.conic.compiler import compiled
from tlambda.conic.cones import Exponential, Nonnegative, Zero
from tlambda.conic.posed import Posed
from tlambda.conic.program import ConeProgram, Equilibrated
from tlambda.conic.programs import WithCones
from tlambda.data.sample import Sample
from tlambda.errors import SolverError
from tlambda.forms.formulas import require_room
from tlambda.losses.base import CoupledLoss, Loss, SmoothLoss
from tlambda.model import Model
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

ROWS = 2000
"""How many rows become constraints at a time."""

BROKEN = 1e-9
"""A row breaks a direction whose mean movement is 1, if it moves the wrong way by more."""


class _Rows(NamedTuple):
    X: Any
    sides: Array
    """For each entry of η, the way in which its loss levels off: −1, 1, or 0 for neither."""
    breaches: Array


def is_separated(model: Model, holds_g: bool) -> bool:
    """Whether the loss is found to fall for ever along a direction that the constraints allow.

    With `holds_g`, g may not rise along it. A test that fails finds nothing, and leaves the matter
    to the fit's own certificate.
    """
    if not model.loss.separation or (
        holds_g and (free := _free(model)) is not None and not free.size
    ):
        return False
    with suppress(SolverError):  # curved cones may leave the directions no interior
        return (_by_rows if isinstance(model.loss, SmoothLoss) else _by_cones)(model, holds_g)
    return False


def _free(model: Model) -> Array | None:
    """A basis of the directions along which g does not rise, whatever the side constraints."""
    penalty = model.penalty
    return (
        penalty.null_space(model.design.p)
        if penalty.trusted and penalty.offers("null_space")
        else None
    )


def _by_rows(model: Model, holds_g: bool) -> bool:
    sample = model.sample
    sums, count = np.split(sample.scan(_total_margin), [-1])
    coef, shift = np.zeros(model.design.p), np.zeros(sample.K)
    held = sample.scan(partial(_worst, coef, shift), _worst_of) if count else None
    if held and holds_g and _free(model) is None:  # usually g alone allows no direction
        if compiled(model).program.is_semidefinite and not _by_rows(model, False):  # far cheaper
            return False
        few = np.unique(held.sides, return_index=True, axis=0)[1]  # to hold the intercepts
        if not _direction(model, True, _Rows(*(part[few] for part in held)), sums / count):
            return False
    while held and (found := _direction(model, holds_g, held, sums / count)):
        worst = sample.scan(partial(_worst, *found), _worst_of)
        moved = held.X @ sample.shaped(found[0]) + found[1]
        if worst.breaches.max() <= max(BROKEN, 2 * _breaches(sample.loss, held.sides, moved).max()):
            return True
        held = _stacked(held, worst)
    return False


def _sides(rows: Sample) -> Array:
    eta = np.zeros((len(rows.y), rows.K))
    low, high = rows.smooth.slopes(eta, rows.columns_of_y)
    return eta + (high <= 0) - (low >= 0)  # type: ignore[no-any-return]


def _margins(loss: Loss, sides: Array) -> tuple[Any, Any]:
    """Maps from a flat change in η to what must not fall, and to what must stay 0."""
    K, sides, entries = sides.shape[1], sides.ravel(), sparse.eye_array(sides.size, format="csr")
    if loss.is_shift_invariant:  # each other class is measured against the row's own
        entries = entries - entries[np.repeat(np.flatnonzero(sides > 0), K)]
        return -entries[sides < 0], entries[:0]
    return (sparse.diags_array(sides) @ entries)[sides != 0], entries[sides == 0]


def _total_margin(rows: Sample) -> Array:
    """As a linear function of the coefficients and shifts; and last, the number of margins."""
    if isinstance(rows.loss, CoupledLoss):  # −∇L adds up all the margins, with positive weights
        pulls = -rows.weights / rows.weights.mean() * rows.loss.gradient(0 * rows.base, rows.y)
        return np.r_[pulls @ rows.X, 0.0, len(pulls)]  # type: ignore[no-any-return]
    margins = _margins(rows.loss, _sides(rows) * ~rows.smooth.has_least(rows.K))[0]
    pulls = margins.sum(axis=0).reshape(-1, rows.K)
    return np.r_[np.ravel(rows.X.T @ pulls), pulls.sum(axis=0), margins.shape[0]]  # type: ignore[no-any-return]


def _breaches(loss: Loss, sides: Array, moved: Array) -> Array:
    K, breaches = sides.shape[1], np.zeros(len(sides))
    margins, fixed = _margins(loss, sides)
    for part, sizes in (margins, -margins @ moved.ravel()), (fixed, abs(fixed @ moved.ravel())):
        np.maximum.at(breaches, part.indices[part.indptr[:-1]] // K, sizes)
    return breaches


def _worst(coef: Array, shift: Array, rows: Sample) -> _Rows:
    if isinstance(rows.loss, CoupledLoss):  # whose margins are differences between rows
        first, second = rows.loss.rivals(moved := rows.X @ coef)
        chosen = np.argsort(leads := moved[first] - moved[second], kind="stable")[:ROWS]
        X = sparse.csr_array(rows.X[first[chosen]] - rows.X[second[chosen]])
        return _Rows(X, np.ones((chosen.size, 1)), np.maximum(-leads[chosen], 0.0))
    breaches = _breaches(rows.loss, sides := _sides(rows), rows.X @ rows.shaped(coef) + shift)
    return _first(_Rows(rows.X, sides, breaches))


def _worst_of(first: _Rows, second: _Rows) -> _Rows:
    return _first(_stacked(first, second))


def _first(rows: _Rows) -> _Rows:
    chosen = np.argsort(-rows.breaches)[:ROWS]
    return _Rows(sparse.csr_array(rows.X[chosen]), rows.sides[chosen], rows.breaches[chosen])


def _stacked(first: _Rows, second: _Rows) -> _Rows:
    X = sparse.vstack([first.X, second.X], format="csr")
    return _Rows(X, *map(np.concatenate, zip(first[1:], second[1:], strict=True)))


@exclusive
def _direction(model: Model, holds_g: bool, held: _Rows, mean: Array) -> tuple[Array, Array] | None:
    """Coefficients and shifts whose mean margin is 1, and which break none of the held rows."""
    K, (b, constraints) = model.sample.K, _allowed(model, holds_g)
    shift = cp.Variable(K) * float(model.sample.intercepts(model.design.transform.intercept) > 0)
    X = sparse.kron(
        sparse.hstack([held.X, np.ones((len(held.sides), 1))]), sparse.eye_array(K), "csr"
    )
    theta, (margins, fixed) = cp.hstack([b, shift]), _margins(model.sample.loss, held.sides)
    constraints += [margins @ X @ theta >= 0] if margins.shape[0] else []
    constraints += [fixed @ X @ theta == 0] if fixed.shape[0] else []
    return (b.value, shift.value) if _reaches_one(mean @ theta, constraints) else None


@exclusive
def _by_cones(model: Model, holds_g: bool) -> bool:
    free, sample = _free(model) if holds_g else None, model.sample
    joint = WithCones(model, None if free is None else np.abs(free).sum(axis=1) > 0)
    program, sizes = joint.loss.with_links_as_rows(), _sizes(model)[joint.columns]
    program = replace(program, g=program.loss, loss=None)  # type: ignore[arg-type]
    growth = sparse.vstack(
        [sparse.csr_array((0, program.size))]
        + [
            -sparse.kron(sparse.eye_array(len(at)), cone.axis[None]) @ program.G[at.ravel()]
            for cone, at in program.blocks
            if not isinstance(cone, Zero | Nonnegative)
        ]
    )
    if not growth.shape[0]:  # a linear or quadratic program attains its infimum
        return False
    b, constraints = _allowed(model, holds_g)
    x, own = _recession(program, sizes)
    mean, is_same = growth.mean(axis=0) @ x, (x[: joint.p] - b[joint.columns]) / sizes == 0
    if not _reaches_one(mean, [*constraints, *own, is_same]):
        return False
    # Such a cone may have ceased to matter, as under a maximum. So the loss itself is asked too.
    rates = growth @ x.value
    ray, coef = x.value / rates[rates > 1e-4 * rates.max()].min(), np.zeros(b.size)
    coef[joint.columns] = ray[: joint.p]
    shift = joint.shift(ray, coef)
    near, far = (sample.value(length * coef, length * shift) for length in (8, 16))
    return not near - far <= BROKEN * sample.size


def _reaches_one(mean: Any, constraints: list[Any]) -> bool:
    problem = cp.Problem(cp.Maximize(mean), [*constraints, mean <= 1])
    backend.solve(problem, "highs" if problem.is_lp() else "clarabel")
    return bool(problem.value > 0.5)


def _allowed(model: Model, holds_g: bool) -> tuple[Any, list[Any]]:
    """A direction of the coefficients, and the constraints on it."""
    basis, sizes = _free(model) if holds_g else None, _sizes(model)
    if basis is not None:
        lengths = np.linalg.norm(basis / sizes[:, None], axis=0)
        free = basis / lengths @ cp.Variable(lengths.size)
        if model.subject_to is None:
            return free, []
    require_room(model.design.matrix)
    x, constraints = _recession(compiled(model, holds_g and basis is None).program, sizes)
    b = x[: model.design.p]
    return b, constraints if basis is None else [*constraints, (b - free) / sizes == 0]


def _sizes(model: Model) -> Array:
    """The size of each coefficient that moves η by about 1."""
    norms = model.design.matrix.norms
    return np.sqrt(model.design.transform.total_weight) / np.where(norms > 0, norms, 1.0)  # type: ignore[no-any-return]


def _recession(natural: ConeProgram, sizes: Array) -> tuple[Any, list[Any]]:
    """The directions that are allowed for ever, and along which the objective does not rise."""
    parts, cones = [natural.G[:0]], []
    for cone, at in natural.blocks:
        if isinstance(cone, Exponential) and not natural.G[at[:, 1]].nnz:
            parts += [-natural.G[at[:, 0]], natural.G[at[:, 2]]]  # exp(x) <= z is linear there
            cone = Nonnegative(2 * len(at))
        else:
            parts.append(natural.G[at.ravel()])
        cones.append(cone)
    G = sparse.vstack(parts, format="csr")
    frame = Equilibrated(replace(natural, G=G, h=0 * G.sum(axis=1), cones=tuple(cones)), sizes)
    program = frame.program
    posed, P, c = Posed(program, np.zeros(program.size), 1.0), program.g.P, program.g.c
    constraints = [*posed.constraints, c / (np.abs(c).max() or 1.0) @ posed.x <= 0]
    if P.nnz:
        squares = P[np.diff(P.indptr) > 0]
        constraints.append(squares / abs(squares).sum(axis=1)[:, None] @ posed.x == 0)
    return cp.multiply(frame.units, posed.x), constraints

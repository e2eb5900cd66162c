"""Recognise a cvxpy expression that is a sum of functions of single entries of its variable.

Affine atoms may mix entries freely, but each entry of any other atom's argument must depend on
one entry at most, and be piecewise quadratic in it. Constants may differ from entry to entry.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import Penalty, expression_parts
from tlambda.penalties.box import Box
from tlambda.penalties.domain import domain
from tlambda.penalties.piecewise import CURVES, Piecewise, Univariate
from tlambda.penalties.tree import (
    NORMS,
    Leaf,
    UnknownError,
    Weights,
    constant_of,
    leaves,
    members_of,
    places,
    require,
    written,
)
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import exclusive

MOST_PIECES = 100
"""Reading takes time of order the square of this."""

Entries = tuple[Indices, Piecewise]
"""Entry i of an expression is fᵢ(b[columnsᵢ]). A constant's column is −1."""


class Summands(NamedTuple):
    """weightsᵢ·φ(fᵢ(b[columnsᵢ])), each of which adds to the entry rowsᵢ of an expression."""

    rows: Indices
    columns: Indices
    weights: Array
    f: Piecewise
    curve: tuple[str, float] | None
    """φ, as one of `CURVES` and its exponent; None where there is no φ."""


@exclusive
def read_separable(penalty: Penalty, p: int) -> Univariate | None:
    """g, within any bounds that it sets itself, as one function for each coefficient."""
    with suppress(UnknownError):
        b, (g, constraints) = written(partial(expression_parts, penalty), p)
        return separable(g, b, constraints)
    return None


@exclusive
def separable(e: Any, b: Any, constraints: Sequence[Any] = ()) -> Univariate | None:
    """The sum of the entries of e as one function for each entry of the vector variable b.

    It is None unless that sum is separable and the constraints are bounds. It overwrites b's value.
    """
    with suppress(UnknownError):
        each = Weights.picking(np.arange(e.size))
        whole = _whole(list(_summands(e, b, each)), b.size, e.size)
        implied = [constraint for constraint in domain(e) if constraint.is_dcp()]
        lower, upper = Box(b, implied).bounds
        for x in np.outer([1e-3, 1.0, 1e3], np.random.default_rng(0).normal(size=b.size)):
            inward = np.fmin(abs(x), (upper - lower) / 2)
            x = np.where(x <= lower, lower + inward, np.where(x >= upper, upper - inward, x))
            b.value = x  # in case cvxpy's atoms come to mean something else
            right = np.sum(e.value)  # NaN where an overflow has a weight of 0
            require(np.isnan(right) or np.isclose(whole.value(x), right, 1e-9, 0))
        return whole.within(lower, upper).within(*Box(b, constraints).bounds)
    return None


def _whole(summands: list[Summands], p: int, size: int) -> Univariate:
    """The summands of `size` entries, as p functions. A constant stays with its own entry."""
    zero = Summands(np.zeros(1, int), np.zeros(1, int), np.ones(1), _constants(np.zeros(1)), None)
    entries, columns, f = _joined([each for each in summands if not each.curve] or [zero])
    quadratic = _summed(f, np.where(columns < 0, entries * p // size, columns), p)
    require(np.isfinite(quadratic.pieces).all())
    if not any(each.curve for each in summands):
        return quadratic
    from tlambda.penalties.composite import POWER, Composite  # loads Numba

    used = np.flatnonzero(quadratic.pieces[1:].any(axis=(0, 2)))
    parts = [(used, np.tile([1.0, POWER, 1.0], (used.size, 1)), quadratic[used])]
    for entries, own, w, inner, curve in summands:
        if curve:
            require(np.isfinite(w).all() and np.isfinite(inner.pieces).all())
            curves = np.column_stack(np.broadcast_arrays(w, CURVES.index(curve[0]), curve[1]))
            parts.append((np.where(own < 0, entries * p // size, own), curves, inner))
    owners, rows, inners = zip(*parts, strict=True)
    bounds = quadratic.lower, quadratic.upper
    return Composite(np.concatenate(owners), np.vstack(rows), Piecewise.stacked(inners), *bounds)


def _joined(summands: Iterable[Summands]) -> tuple[Indices, Indices, Piecewise]:
    """The rows, the columns and the weighted functions of all, which must have no φ."""
    rows, columns, weights, fs, curves = zip(*summands, strict=True)
    require(not any(curves))
    f = Piecewise.stacked(fs).times(np.concatenate(weights))
    return np.concatenate(rows), np.concatenate(columns), f


def _summands(e: Any, b: Any, weights: Weights) -> Iterator[Summands]:
    """The summands of weights·e."""
    for leaf in leaves(e, b, weights):
        if (simpler := _rewritten(leaf, b)) is not None:
            yield from _summands(simpler, b, leaf.weights)
            continue
        is_constant = leaf.name == "constant"  # those of one row add up to one
        rows, k, w, _ = leaf.weights._replace(
            columns=leaf.weights.columns * (not is_constant)
        ).merged()
        is_curve = leaf.name in CURVES and leaf.exponent != 2
        if leaf.name == "variable":
            yield Summands(rows, k, w, Piecewise.affine(np.ones(k.size), np.zeros(k.size)), None)
        elif is_constant:
            yield Summands(rows, np.full(k.size, -1), w, _constants(np.ones(k.size)), None)
        else:
            columns, f = _entries(leaf.x, b) if is_curve else _elementwise(leaf, b)
            curve = (leaf.name, leaf.exponent) if is_curve else None
            yield Summands(rows, columns[k], w, f[k], curve)


def _rewritten(leaf: Leaf, b: Any) -> Any:
    """A leaf's atom in terms of simpler ones, or None."""
    _, name, x, atom, exponent = leaf
    if name == "power":
        require(exponent != 0)
        return x if exponent == 1 else None
    if name == "log1p":
        return cp.log(1 + x)
    if name == "log_sum_exp":
        require(x.size == 2 * atom.size)
        first, second = (cp.vec(x, order="C")[k] for k in members_of(atom).T)
        return first + cp.logistic(second - first)
    if name in NORMS and atom.p == 2:  # such as √(1 + x²); one that reaches 0 has a kink there
        squares = cp.sum(cp.square(x), atom.axis, keepdims=atom.keepdims)
        f = _entries(squares, b)[1]
        require((f._heights(f.argmin(0.0, ties=0.0)) > 0).all())
        return cp.sqrt(squares)
    if name in ("rel_entr", "kl_div"):
        y = atom.args[1]
        require(x.is_constant() or y.is_constant())
        relative = -cp.entr(x) - cp.multiply(x, cp.log(y))
        return relative - x + y if name == "kl_div" else relative
    return None


def _elementwise(leaf: Leaf, b: Any) -> Entries:
    """The entries of a leaf's atom, which must be piecewise quadratic."""
    _, name, x, atom, _ = leaf
    if name in ("maximum", "minimum"):
        return _extreme(name, [_entries(each, b, atom.shape) for each in atom.args])
    require(name in ("abs", "power", "max", "min", "huber", "HuberAtom", "HuberPerspectiveAtom"))
    columns, f = _entries(x, b)
    if name == "abs":
        return columns, abs(f)
    if name in ("max", "min"):
        require(x.size <= MOST_PIECES * atom.size)
        return _extreme(name, [(columns[k], f[k]) for k in members_of(atom).T])
    require(f.is_linear)
    if name == "power":
        return columns, f.squared()
    scale = np.broadcast_to(constant_of(atom.args[1]) if atom.args[1:] else 1.0, atom.shape).ravel()
    require(atom.shape == x.shape and (scale > 0).all())
    excess = (abs(f) - _constants(constant_of(atom.M) * scale)).maximum(_constants(0 * scale))
    return columns, (f.squared() - excess.squared()).times(1 / scale)


def _extreme(name: str, operands: list[Entries]) -> Entries:
    """The maximum or the minimum, entry by entry, of operands that depend on the same columns."""
    each, sign = np.array([own for own, _ in operands]), 1.0 if name.startswith("max") else -1.0
    require(((each == each.max(axis=0)) | (each < 0)).all())
    largest = reduce(Piecewise.maximum, (f.times(sign) for _, f in operands))
    return each.max(axis=0), largest.times(sign)


def _entries(e: Any, b: Any, shape: Any = None) -> Entries:
    """The entries of e, broadcast to `shape`. Each must depend on one entry of b at most."""
    picked = np.broadcast_to(places(e), shape or e.shape).ravel()
    rows, own, f = _joined(_summands(e, b, Weights.picking(picked)))
    columns = np.full(picked.size, -1)
    np.maximum.at(columns, rows, own)
    require(((own == columns[rows]) | (own < 0)).all())
    return columns, _summed(f, rows, picked.size)


def _summed(f: Piecewise, labels: Indices, size: int) -> Piecewise:
    """The sum of the functions of each label, unless it has too many pieces."""
    require(np.bincount(labels, np.isfinite(f.knots).sum(axis=1), 1).max() <= MOST_PIECES)
    return f.summed(labels, size)


def _constants(values: Any) -> Piecewise:
    return Piecewise.affine(np.zeros(values.size), values)

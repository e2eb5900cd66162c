"""Read a cvxpy expression that is a sum of functions of single coefficients.

Affine atoms may mix coefficients freely, but each entry of any other atom's argument must depend
on one coefficient at most, and be piecewise quadratic in it. As in `reading`, whatever is not
certain stays a cone program.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.penalties.base import Penalty, expression_parts
from tlambda.penalties.domain import domain
from tlambda.penalties.piecewise import Piecewise, Univariate
from tlambda.penalties.reading import (
    NORMS,
    POWERS,
    Box,
    Reader,
    UnknownError,
    constant_of,
    labels_of,
    linear_parts,
    name_of,
    require,
)
from tlambda.util.arrays import Indices
from tlambda.util.threads import exclusive
from tlambda.util.tolerances import ROUNDING

MOST_PIECES = 100
"""Reading takes time of order the square of this."""

Entries = tuple[Indices, Piecewise]
"""Entry i of an expression is fᵢ(b[columnsᵢ]). A constant's column is −1."""


class Leaf(NamedTuple):
    """matrix·φ(entries), where φ is one of `composite.CURVES` and its exponent, or is absent."""

    matrix: Any
    entries: Entries
    curve: tuple[str, float] | None = None


@exclusive
def read_separable(penalty: Penalty, p: int) -> Univariate | None:
    """g, within any bounds that it sets itself, as one function for each coefficient."""
    reader = Reader(p)
    with suppress(UnknownError), np.errstate(all="ignore"):
        g, constraints = reader.written(lambda b: expression_parts(penalty, b))
        whole = _whole(list(_leaves(g, reader.b, sparse.eye_array(1))), p)
        implied = [constraint for constraint in domain(g) if constraint.is_dcp()]
        lower, upper = Box(reader, implied).bounds
        for x in np.outer([1e-3, 1.0, 1e3], np.random.default_rng(0).normal(size=p)):
            inward = np.fmin(abs(x), (upper - lower) / 2)
            x = np.where(x <= lower, lower + inward, np.where(x >= upper, upper - inward, x))
            reader.b.value = x  # in case cvxpy's atoms come to mean something else
            require(np.isclose(whole.value(x), g.value, 1e-9, 0))
        return whole.within(*Box(reader, [*constraints, *implied]).bounds)
    return None


def _whole(leaves: list[Leaf], p: int) -> Univariate:
    """The sum of leaves that have one row."""
    plain = [leaf for leaf in leaves if not leaf.curve]
    _, columns, f = _terms(
        plain or [Leaf(np.ones((1, 1)), (np.zeros(1, int), _constants(np.zeros(1))))]
    )
    quadratic = _summed(f, np.maximum(columns, 0), p)
    require(np.isfinite(quadratic.pieces).all())
    if len(plain) == len(leaves):
        return quadratic
    from tlambda.penalties.composite import CURVES, POWER, Composite  # loads Numba

    used = np.flatnonzero(quadratic.pieces[1:].any(axis=(0, 2)))
    parts = [(used, np.tile([1.0, POWER, 1.0], (used.size, 1)), quadratic[used])]
    for matrix, (own, inner), curve in leaves:
        if curve:
            _, k, w = sparse.find(matrix)
            curves = np.column_stack(np.broadcast_arrays(w, CURVES.index(curve[0]), curve[1]))
            parts.append((np.maximum(own[k], 0), curves, inner[k]))
    owners, rows, inners = zip(*parts, strict=True)
    bounds = quadratic.lower, quadratic.upper
    return Composite(np.concatenate(owners), np.vstack(rows), Piecewise.stacked(inners), *bounds)


def _terms(leaves: list[Leaf]) -> tuple[Indices, Indices, Piecewise]:
    """Their sum as terms fᵢ(b[columnsᵢ]), each of which adds to one row."""
    require(not any(leaf.curve for leaf in leaves))
    parts: list[Any] = [(*sparse.find(leaf.matrix), *leaf.entries) for leaf in leaves]
    rows = np.concatenate([i for i, *_ in parts])
    columns = np.concatenate([own[k] for _, k, _, own, _ in parts])
    return rows, columns, Piecewise.stacked([f[k].times(w) for _, k, w, _, f in parts])


def _leaves(e: Any, b: Any, matrix: Any) -> Iterator[Leaf]:
    """Those that add up to matrix·e. None is an affine atom."""
    name = name_of(e)
    if e is b:
        identity = Piecewise.affine(np.ones(b.size), np.zeros(b.size))
        yield Leaf(matrix, (np.arange(b.size), identity))
    elif e.is_constant():
        yield Leaf(matrix, (np.full(e.size, -1), _constants(constant_of(e).ravel())))
    elif name == "norm1":
        columns, f = _entries(e.args[0], b)
        yield Leaf(sparse.csc_array(matrix)[:, labels_of(e)], (columns, abs(f)))
    elif name == "quad_over_lin":
        require(e.args[1].size == 1 and (divisor := constant_of(e.args[1]).item()) > 0)
        yield Leaf(sparse.csc_array(matrix)[:, labels_of(e)] / divisor, _squares(e.args[0], b))
    elif name in POWERS and name_of(norm := e.args[0]) in NORMS:
        require(np.isclose(q := float(constant_of(e.p)), float(norm.p), ROUNDING, 0) and q > 1)
        each = cp.power(norm.args[0] if q == 2 else cp.abs(norm.args[0]), q)
        yield from _leaves(each, b, sparse.csc_array(matrix)[:, labels_of(norm)])
    elif name == "QuadForm":
        P = sparse.csr_array(constant_of(e.args[1], dense=False))
        require(P.count_nonzero() == np.count_nonzero(P.diagonal()))
        yield Leaf(matrix @ P.diagonal()[None], _squares(e.args[0], b))
    elif name in POWERS and (q := float(constant_of(e.p))) != 2:
        require(q != 0)
        yield Leaf(matrix, _entries(e.args[0], b), None if q == 1 else ("power", q))
    elif name in ("exp", "log", "entr", "logistic"):
        yield Leaf(matrix, _entries(e.args[0], b), (name, 0.0))
    elif (simpler := _rewritten(e)) is not None:
        yield from _leaves(simpler, b, matrix)
    elif entries := _elementwise(e, b):
        yield Leaf(matrix, entries)
    else:
        for part, arg in linear_parts(e):
            yield from _leaves(arg, b, matrix @ part)


def _rewritten(e: Any) -> Any:
    """An atom in terms of those that `_leaves` knows, or None."""
    name = name_of(e)
    if name == "log1p":
        return cp.log(1 + e.args[0])
    if name == "log_sum_exp":
        flat = cp.vec(e.args[0], order="C")
        require(flat.size == 2 * e.size)
        first, second = np.argsort(labels_of(e), kind="stable").reshape(-1, 2).T
        return flat[first] + cp.logistic(flat[second] - flat[first])
    if name in ("rel_entr", "kl_div"):
        x, y = e.args
        require(x.is_constant() or y.is_constant())
        relative = -cp.entr(x) - cp.multiply(x, cp.log(y))
        return relative - x + y if name == "kl_div" else relative
    return None


def _elementwise(e: Any, b: Any) -> Entries | None:
    name = name_of(e)
    if name in POWERS:
        return _squares(e.args[0], b)
    if name == "abs":
        columns, f = _entries(e.args[0], b)
        return columns, abs(f)
    if name in ("huber", "HuberAtom", "HuberPerspectiveAtom"):
        columns, f = _entries(e.args[0], b)
        scale = np.broadcast_to(constant_of(e.args[1]) if e.args[1:] else 1.0, e.shape).ravel()
        require(e.shape == e.args[0].shape and f.is_linear and (scale > 0).all())
        excess = (abs(f) - _constants(constant_of(e.M) * scale)).maximum(_constants(0 * scale))
        return columns, (f.squared() - excess.squared()).times(1 / scale)
    if name in ("maximum", "minimum"):
        operands = [_entries(arg, b, np.broadcast_to(_places(arg), e.shape)) for arg in e.args]
    elif name in ("max", "min"):
        whole, f = _entries(e.args[0], b)
        members = np.argsort(labels_of(e), kind="stable").reshape(e.size, -1)
        require(members.shape[1] <= MOST_PIECES)
        operands = [(whole[k], f[k]) for k in members.T]
    else:
        return None
    each, sign = np.array([own for own, _ in operands]), 1.0 if name.startswith("max") else -1.0
    require(((each == each.max(axis=0)) | (each < 0)).all())
    largest = reduce(Piecewise.maximum, (f.times(sign) for _, f in operands))
    return each.max(axis=0), largest.times(sign)


def _entries(e: Any, b: Any, places: Any = None) -> Entries:
    """Those at `places`; by default all."""
    places = np.ravel(_places(e) if places is None else places)
    rows, own, f = _terms(list(_leaves(e, b, sparse.eye_array(e.size, format="csr")[places])))
    columns = np.full(places.size, -1)
    np.maximum.at(columns, rows, own)
    require(((own == columns[rows]) | (own < 0)).all())
    return columns, _summed(f, rows, places.size)


def _summed(f: Piecewise, labels: Indices, size: int) -> Piecewise:
    require(np.bincount(labels, np.isfinite(f.knots).sum(axis=1), 1).max() <= MOST_PIECES)
    return f.summed(labels, size)


def _squares(e: Any, b: Any) -> Entries:
    columns, f = _entries(e, b)
    require(f.is_linear)
    return columns, f.squared()


def _places(e: Any) -> Any:
    return np.arange(e.size).reshape(e.shape)


def _constants(values: Any) -> Piecewise:
    return Piecewise.affine(np.zeros(values.size), values)

"""Read a cvxpy expression that is a sum of piecewise quadratic functions of single coefficients.

Affine atoms may mix coefficients freely, but each entry of any other atom's argument must depend
on one coefficient at most. As in `reading`, whatever is not certain stays a cone program.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.penalties.base import Penalty, expression_parts
from tlambda.penalties.piecewise import Piecewise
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

MOST_PIECES = 100
"""Reading takes time of order the square of this."""

Entries = tuple[Indices, Piecewise]
"""Entry i of an expression is fᵢ(b[columnsᵢ]). A constant's column is −1."""


@exclusive
def read_separable(penalty: Penalty, p: int) -> Piecewise | None:
    """g, within any bounds that it sets itself, as one function for each coefficient."""
    reader = Reader(p)
    with suppress(UnknownError):
        g, constraints = reader.written(lambda b: expression_parts(penalty, b))
        _, columns, f = _terms(g, reader.b, sparse.eye_array(1))
        whole = _summed(f, np.maximum(columns, 0), p)
        for x in np.outer([1e-3, 1.0, 1e3], np.random.default_rng(0).normal(size=p)):
            reader.b.value = x  # in case cvxpy's atoms come to mean something else
            require(
                np.isfinite(whole.pieces).all() and np.isclose(whole.value(x), g.value, 1e-9, 0)
            )
        return whole.within(*Box(reader, constraints).bounds)
    return None


def _terms(e: Any, b: Any, matrix: Any) -> tuple[Indices, Indices, Piecewise]:
    """matrix·e as terms fᵢ(b[columnsᵢ]), each of which adds to one row."""
    parts: list[Any] = [
        (*sparse.find(weights), *entries) for weights, entries in _leaves(e, b, matrix)
    ]
    rows = np.concatenate([i for i, *_ in parts])
    columns = np.concatenate([own[k] for _, k, _, own, _ in parts])
    return rows, columns, Piecewise.stacked([f[k].times(w) for _, k, w, _, f in parts])


def _leaves(e: Any, b: Any, matrix: Any) -> Iterator[tuple[Any, Entries]]:
    """Pairs (M, x) with matrix·e = Σ M·x, where no x is an affine atom."""
    name = name_of(e)
    if e is b:
        yield matrix, (np.arange(b.size), Piecewise.affine(np.ones(b.size), np.zeros(b.size)))
    elif e.is_constant():
        yield matrix, (np.full(e.size, -1), _constants(constant_of(e).ravel()))
    elif name == "norm1":
        columns, f = _entries(e.args[0], b)
        yield sparse.csc_array(matrix)[:, labels_of(e)], (columns, abs(f))
    elif name == "quad_over_lin":
        require(e.args[1].size == 1 and (divisor := constant_of(e.args[1]).item()) > 0)
        yield sparse.csc_array(matrix)[:, labels_of(e)] / divisor, _squares(e.args[0], b)
    elif name in POWERS and name_of(e.args[0]) in NORMS:
        require(constant_of(e.p) == e.args[0].p == 2)
        yield sparse.csc_array(matrix)[:, labels_of(e.args[0])], _squares(e.args[0].args[0], b)
    elif name == "QuadForm":
        P = sparse.csr_array(constant_of(e.args[1], dense=False))
        require(P.count_nonzero() == np.count_nonzero(P.diagonal()))
        yield matrix @ P.diagonal()[None], _squares(e.args[0], b)
    elif entries := _elementwise(e, b):
        yield matrix, entries
    else:
        for part, arg in linear_parts(e):
            yield from _leaves(arg, b, matrix @ part)


def _elementwise(e: Any, b: Any) -> Entries | None:
    name = name_of(e)
    if name in POWERS:
        require(constant_of(e.p) == 2)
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
    rows, own, f = _terms(e, b, sparse.eye_array(e.size, format="csr")[places])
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

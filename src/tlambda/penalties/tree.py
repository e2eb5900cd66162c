"""The one walk over a cvxpy expression, on which all that is recognised in it rests.

Weights pass down from the root through affine atoms, until they reach the variable, a constant or
another atom. An atom is known by its exact class. Whatever is not certain raises `UnknownError`,
and the expression then stays a cone program.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from tlambda.penalties.term_sum import DENSE_LIMIT
from tlambda.util.arrays import Array, Indices
from tlambda.util.tolerances import ROUNDING

REARRANGING = {"index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"}
STACKING = {"Hstack", "Vstack", "Concatenate"}
POWERS, NORMS = {"power", "Power", "PowerApprox"}, {"Pnorm", "PnormApprox"}


class UnknownError(Exception):
    """The expression is not recognised with certainty."""


class Weights(NamedTuple):
    """A sparse matrix with a column for each entry of an expression, in C order.

    It is held as plain arrays, in which repeats add up, since SciPy's would be slow to make for
    each of thousands of small slices.
    """

    rows: Indices
    columns: Indices
    values: Array
    is_monotone: Any = True
    """Whether no factor on the way here was negative, so that a convex atom stays convex."""

    @classmethod
    def of(cls, matrix: Any, is_monotone: bool) -> "Weights":
        """The entries of a SciPy sparse array."""
        entries = matrix.tocoo()
        return cls(entries.row, entries.col, entries.data, is_monotone)

    @classmethod
    def picking(cls, entries: Any, first_row: int = 0) -> "Weights":
        """A row for each of these entries."""
        return cls(first_row + np.arange(entries.size), entries, np.ones(entries.size))

    @classmethod
    def summing(cls, e: Any) -> "Weights":
        """One row, which adds up the entries of e."""
        return cls(np.zeros(e.size, np.intp), np.arange(e.size), np.ones(e.size))

    def moved(self, sources: Any) -> "Weights":
        """The weights on x, for an expression whose entry i is x[sourcesᵢ]."""
        columns = sources.ravel()[self.columns].astype(np.intp, copy=False)
        return Weights(self.rows, columns, self.values, self.is_monotone)

    def times(self, factors: Any) -> "Weights":
        """The weights on x, for an expression factors·x, with one factor or one an entry."""
        values = self.values * (factors[self.columns] if np.ndim(factors) else factors)
        return self._replace(values=values, is_monotone=self.is_monotone and np.all(factors >= 0))

    def spread(self, members: Indices) -> "Weights":
        """The weights on x, for an expression whose entry i is the sum of x[membersᵢ]."""
        rows, columns, values, is_monotone = self.merged()
        k = members.shape[1]
        return Weights(rows.repeat(k), members[columns].ravel(), values.repeat(k), is_monotone)

    def through(self, matrix: Any) -> "Weights":
        """The weights on x, for an expression matrix·x, where the matrix is sparse."""
        product = self.matrix(self.rows.max(initial=0) + 1, matrix.shape[0]) @ matrix
        return Weights.of(product, self.is_monotone and (matrix.data >= 0).all())

    def merged(self) -> "Weights":
        """The same matrix, without repeats or zeros."""
        if self.rows.size < 2 and self.values.all():
            return self
        matrix = self.matrix(self.rows.max() + 1, self.columns.max() + 1)
        matrix.eliminate_zeros()
        return Weights.of(matrix, self.is_monotone)

    def matrix(self, *shape: Any) -> Any:
        """The same matrix as a CSR array."""
        return sparse.csr_array((self.values, (self.rows, self.columns)), shape)


class Leaf(NamedTuple):
    """weights·atom(x), where `name` is the atom's class or one of these, taken entry by entry.

    "variable" is b. "abs" is |x|, and "power" is x to the `exponent`, however they were written.
    For "constant", the weights have been multiplied by it already.
    """

    weights: Weights
    name: str
    x: Any = None
    atom: Any = None
    exponent: float = 0.0


def written(function: Callable[[Any], Any], p: int) -> tuple[Any, Any]:
    """A new variable b of length p, and what a user's function makes of it."""
    try:
        return (b := cp.Variable(p)), function(b)
    except Exception as error:  # the user's own code; validation names the mistake
        raise UnknownError from error


def leaves(e: Any, b: Any, w: Weights) -> Iterator[Leaf]:
    """The leaves that add up to w·e, for an expression e in the variable b."""
    name, args = name_of(e), e.args
    if e is b:
        yield Leaf(w, "variable")
    elif e.is_constant():
        yield Leaf(w.times(constant_of(e).ravel()), "constant")
    elif name == "norm1":
        yield Leaf(w.spread(members_of(e)), "abs", args[0])
    elif name in POWERS:
        yield _power(w, args[0], float(constant_of(e.p)))
    elif name == "quad_over_lin":
        require(args[1].size == 1 and (divisor := constant_of(args[1]).item()) > 0)
        yield _power(w.times(1 / divisor).spread(members_of(e)), args[0], 2)
    elif name == "QuadForm":
        P, x = sparse.csr_array(constant_of(args[1], dense=False)), cp.vec(args[0], order="C")
        if P.count_nonzero() == np.count_nonzero(P.diagonal()):
            yield _power(w.spread(places(x)[None]).times(P.diagonal()), args[0], 2)
        else:
            yield from leaves(cp.sum_squares(_root(P) @ x), b, w)
    elif parts := _passed_down(e, w):
        for x, weights in parts:
            yield from leaves(x, b, weights)
    else:
        require(args)
        yield Leaf(w, name, args[0], e)


def affine(xs: Sequence[Any], b: Any) -> tuple[Any, Any]:
    """D, a CSR array, and the shift with which the entries of all the xs are Db + shift."""
    found: dict[str, list[Any]] = {"variable": [], "constant": []}
    size, none = 0, np.zeros(0, np.intp)
    for x in xs:
        for leaf in leaves(x, b, Weights.picking(np.arange(x.size), size)):
            require(leaf.name in found)
            found[leaf.name].append(leaf.weights[:3])
        size += x.size
    linear, constant = (
        Weights(*map(np.concatenate, zip(3 * [none], *parts, strict=True)))
        for parts in found.values()
    )
    D = linear.matrix(size, b.size)
    D.eliminate_zeros()
    return D, 1.0 * np.bincount(constant.rows, constant.values, size)


def _power(w: Weights, x: Any, q: float) -> Leaf:
    """The leaf of x^q. The q-th power of a q-norm is a sum of powers of its entries."""
    if name_of(x) in NORMS and q > 1 and abs(q - float(x.p)) <= ROUNDING * q:
        w, x = w.spread(members_of(x)), x.args[0] if q == 2 else cp.abs(x.args[0])
    return Leaf(w, "power", x, exponent=q)


def _passed_down(e: Any, w: Weights) -> list[tuple[Any, Weights]]:
    """The arguments of an affine atom, each with its share of w; empty for any other atom."""
    name, args = name_of(e), e.args
    if name in REARRANGING:
        return [(args[0], w.moved(e.numeric([places(args[0])])))]
    if name in STACKING:
        starts = list(accumulate((x.size for x in args), initial=0))
        w = w.moved(e.numeric([places(x) + i for x, i in zip(args, starts, strict=False)]))
        order = np.argsort(w.columns, kind="stable")
        shares = np.split(order, np.searchsorted(w.columns[order], starts[1:-1]))
        return [
            (x, Weights(w.rows[k], w.columns[k] - start, w.values[k], w.is_monotone))
            for x, start, k in zip(args, starts, shares, strict=False)
        ]
    if name == "AddExpression":
        return [(x, _broadcast(w, x, e)) for x in args]
    if name == "NegExpression":
        return [(args[0], w.times(-1.0))]
    if name == "Sum":
        return [(args[0], w.spread(members_of(e)))]
    if name in ("multiply", "DivExpression"):
        x, factor = args[::-1] if name == "multiply" and args[0].is_constant() else args
        factors = (constant_of(factor) + np.zeros(e.shape)).ravel()
        require(np.isfinite(factors).all() and (name == "multiply" or factors.all()))
        return [(x, _broadcast(w.times(factors if name == "multiply" else 1 / factors), x, e))]
    if name != "MulExpression":
        return []
    left, right = args
    require(left.ndim in (1, 2) and right.ndim in (1, 2))
    if left.is_constant():
        matrix = constant_of(left, dense=False).reshape(-1, right.shape[0])
        pair, x = (matrix, sparse.eye_array(right.size // right.shape[0])), right
    else:
        matrix = constant_of(right, dense=False).reshape(left.shape[-1], -1).T
        pair, x = (sparse.eye_array(left.size // left.shape[-1]), matrix), left
    return [(x, w.through(sparse.csr_array(matrix if x.ndim == 1 else sparse.kron(*pair))))]


def _broadcast(w: Weights, x: Any, e: Any) -> Weights:
    """The weights on x, which is broadcast to the shape of e."""
    return w if x.size == e.size else w.moved(np.broadcast_to(places(x), e.shape))


def _root(P: Any) -> Any:
    """L with LᵀL = P to rounding, by pivoted Cholesky once P has a unit diagonal."""
    p = P.shape[0]
    require(p <= DENSE_LIMIT and np.isfinite(P.data).all() and (P.diagonal() >= 0).all())
    sizes = np.sqrt(P.diagonal() + (P.diagonal() == 0))
    unit = (P + P.T).toarray() / 2 / sizes / sizes[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(unit, tol=p * ROUNDING)
    root = np.triu(factor[:rank])[:, np.argsort(pivots)]
    rest = pivots[rank:] - 1
    left_over = unit[np.ix_(rest, rest)] - root[:, rest].T @ root[:, rest]
    require(rank and (np.abs(left_over) <= 2 * p * ROUNDING).all())
    return sparse.csr_array(root * sizes)


def name_of(item: Any) -> str:
    """The name of one of cvxpy's own classes; "" for a user's subclass, which may mean anything."""
    return type(item).__name__ if type(item).__module__.startswith("cvxpy.") else ""


def require(condition: Any) -> None:
    """Give up reading unless the condition holds."""
    if not condition:
        raise UnknownError


def constant_of(e: Any, dense: bool = True) -> Any:
    """The real value of a constant expression. One with a Parameter is refused: it may change."""
    require(name_of(e) == "Constant" or (e.is_constant() and not e.parameters()))
    value = e.value
    require(not np.iscomplexobj(value))
    if sparse.issparse(value):
        return value.toarray().astype(float) if dense else sparse.coo_array(value, dtype=float)
    return np.asarray(value, dtype=float).reshape(e.shape)


def places(e: Any) -> Any:
    """The position of each entry of an expression in C order, in the expression's shape."""
    return np.arange(e.size).reshape(e.shape)


def members_of(e: Any) -> Any:
    """A row for each entry of a reduction, such as a sum, with the places that it reduces."""
    members = places(e.args[0])
    if (axis := getattr(e, "axis", None)) is not None:
        members = np.moveaxis(members, axis, range(-np.size(axis), 0))
    return members.reshape(e.size, -1)

"""Read a cvxpy expression into a structure, by walking its tree once.

Weights pass down from the root through affine atoms, until they reach a known convex atom of an
affine function of b. An atom is known by its exact class, and every argument of it is read.
Anything else makes the whole expression unknown, and it stays a cone program.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from tlambda.penalties.base import Penalty, expression_parts
from tlambda.penalties.singular import SingularValues
from tlambda.penalties.structure import DENSE_LIMIT, Structure
from tlambda.penalties.terms import Absolute, Excess, Groups, Sorted, Squares, Term, norm
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import exclusive
from tlambda.util.tolerances import ROUNDING

REARRANGING = {"index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"}
STACKING = {"Hstack", "Vstack", "Concatenate"}
POWERS, NORMS = {"power", "Power", "PowerApprox"}, {"Pnorm", "PnormApprox"}


class UnknownError(Exception):
    """The expression is not recognised with certainty."""


class Affine(NamedTuple):
    """The entries of an expression, in C order, as Db + shift."""

    D: Any
    """A CSR array; or, as is far quicker for many small slices, the positions in b."""
    shift: Array


@exclusive
def read(penalty: Penalty, p: int) -> Structure | None:
    """The structure of a penalty's expression, if it has one with no bounds but exclusions."""
    reader = Reader(p)
    with suppress(UnknownError):
        g, constraints = reader.written(lambda b: expression_parts(penalty, b))
        require(isinstance(g, cp.Expression) and g.size == 1)
        reader.collect(g, np.ones(1))
        structure = Structure(p, reader.terms(), *Box(reader, constraints).bounds)
        return None if structure.has_bounds else structure
    return None


@exclusive
def read_exclusions(penalty: Penalty, p: int) -> Structure:
    """Those of a penalty's own constraints that are bounds, whatever else it says."""
    reader, bounds = Reader(p), Structure(p)
    with suppress(UnknownError):
        for constraint in reader.written(lambda b: expression_parts(penalty, b))[1]:
            with suppress(UnknownError):
                bounds += Structure(p, [], *Box(reader, [constraint]).bounds)
    return bounds


@exclusive
def read_box(subject_to: Callable[[Any], Any], p: int) -> "Box | None":
    """Side constraints that are bounds and nothing else."""
    reader = Reader(p)
    with suppress(UnknownError):
        written = reader.written(subject_to)
        constraints = list(written) if isinstance(written, Iterable) else [written]
        return Box(reader, constraints) if constraints else None
    return None


class Reader:
    def __init__(self, p: int) -> None:
        self.p, self.b = p, cp.Variable(p)
        self._affine = {id(self.b): (self.b, Affine(np.arange(p), np.zeros(p)))}
        self._found: list[tuple[Term, Affine]] = []

    def written(self, function: Callable[[Any], Any]) -> Any:
        try:
            return function(self.b)
        except Exception as error:  # the user's own code; validation names the mistake
            raise UnknownError from error

    def collect(self, e: Any, w: Array) -> None:
        """Record the terms of Σ wᵢeᵢ, for w >= 0 in the C order of e's entries."""
        name, args = name_of(e), e.args
        if name == "abs":
            self._found.append((Absolute(w), self.affine(*args)))
        elif name == "norm1":
            self._magnitudes(args[0], w[labels_of(e)])
        elif name in POWERS:
            require(constant_of(e.p) == 2)
            self._squares(args[0], w)
        elif name == "quad_over_lin":
            x, divisor = args
            require(divisor.size == 1 and constant_of(divisor) > 0)
            self._squares(x, w[labels_of(e)] / constant_of(divisor).item())
        elif name == "QuadForm":
            x, root = self.affine(args[0]), _root(constant_of(args[1], dense=False))
            self._found.append((Squares(np.full(root.shape[0], w[0])), self._product(root, x)))
        elif name in NORMS and e.p == 2:
            self._found.append((Groups(w, labels_of(e)), self._unsigned(*args)))
        elif name in {*NORMS, "norm_inf"}:
            q = np.inf if name == "norm_inf" else float(e.p)
            require(q >= 1 and e.size == 1)
            self._found.append((norm(q, args[0].size).scaled(w[0]), self._unsigned(*args)))
        elif name == "normNuc":
            term = SingularValues(np.full(args[0].size, w[0]), args[0].shape[1])
            self._found.append((term, self.affine(*args)))
        elif name in ("max", "sum_largest", "dotsort"):
            require(name_of(args[0]) == "abs" and e.size == 1)
            self._found.append((Sorted(w[0] * _ranked_weights(e)), self._unsigned(args[0])))
        elif e.is_constant() or e is self.b:
            require(not (w.any() and constant_of(e).any()))
        else:
            for arg, weights in _passed_down(e, w):
                self.collect(arg, weights)

    def _magnitudes(self, x: Any, w: Array) -> None:
        """Σ wᵢ|xᵢ|."""
        if x.is_affine():
            self._found.append((Absolute(w), self.affine(x)))
        else:
            self.collect(x, w)  # whatever is recognised is not negative

    def _squares(self, x: Any, w: Array) -> None:
        """Σ wᵢxᵢ², where x may also be a Euclidean norm, or pos(abs(·) − knot)."""
        if name_of(x) in NORMS and x.p == 2:
            self._found.append((Squares(w[labels_of(x)]), self._unsigned(*x.args)))
        elif name_of(x) == "maximum":
            require(len(x.args) == 2 and not constant_of(x.args[1]).any())
            require(name_of(x.args[0]) == "AddExpression" and len(x.args[0].args) == 2)
            size, offset = x.args[0].args
            knots = np.unique(-constant_of(offset))
            require(name_of(size) == "abs" and size.shape == x.shape)
            require(knots.size == 1 and 0 <= knots[0] < np.inf)
            self._found.append((Excess(w, float(knots[0])), self._unsigned(size)))
        else:
            self._found.append((Squares(w), self._unsigned(x)))

    def _unsigned(self, x: Any) -> Affine:
        """The argument of a function that ignores signs."""
        return self.affine(x.args[0] if name_of(x) == "abs" else x)

    def affine(self, e: Any) -> Affine:
        if id(e) not in self._affine:  # differences share subtrees; holding e keeps its id unique
            self._affine[id(e)] = e, self._read_affine(e)
        return self._affine[id(e)][1]

    def _read_affine(self, e: Any) -> Affine:
        if name_of(e) in REARRANGING:
            x = self.affine(*e.args)
            if isinstance(x.D, np.ndarray):
                columns = np.ravel(e.numeric([x.D.reshape(e.args[0].shape)])).astype(np.intp)
                return Affine(columns, np.zeros(columns.size))
        if e.is_constant():
            return Affine(sparse.csr_array((e.size, self.p)), constant_of(e).ravel())
        parts = [self._product(matrix, self.affine(arg)) for matrix, arg in linear_parts(e)]
        return Affine(sum(x.D for x in parts), np.sum([x.shift for x in parts], axis=0))

    def _product(self, matrix: Any, x: Affine) -> Affine:
        return Affine(matrix @ self._matrix(x.D), matrix @ x.shift)

    def _matrix(self, D: Any) -> Any:
        return _selection(D, self.p) if isinstance(D, np.ndarray) else D

    def terms(self) -> list[Term]:
        """Groups, and short sums of powers, become one term of each kind."""
        batches = defaultdict(list)
        for i, (term, x) in enumerate(self._found):
            is_short = isinstance(term, Absolute | Squares) and 2 * x.shift.size <= self.p
            batches[type(term) if is_short or isinstance(term, Groups) else i].append((term, x))
        return [self._stacked(*zip(*batch, strict=True)) for batch in batches.values()]

    def _stacked(self, terms: tuple[Any, ...], xs: tuple[Affine, ...]) -> Term:
        if all(isinstance(x.D, np.ndarray) for x in xs):
            D = self._matrix(np.concatenate([x.D for x in xs]))
        else:
            D = sparse.vstack([self._matrix(x.D) for x in xs], format="csr")
            D.eliminate_zeros()
        shift = np.concatenate([x.shift for x in xs])
        weights = np.concatenate([term.weights for term in terms])
        require(all(np.isfinite(numbers).all() for numbers in (D.data, shift, weights)))
        whole: Term = replace(terms[0], weights=weights, D=D, c=-shift if shift.any() else None)
        if not isinstance(whole, Groups):
            return whole
        starts = np.cumsum([0, *(term.weights.size for term in terms[:-1])])
        labels = [start + term.labels for start, term in zip(starts, terms, strict=True)]
        return replace(whole, labels=np.concatenate(labels))

    def rows(self, e: Any) -> tuple[Indices, Indices, Array, Array]:
        """e <= 0 as a·b[columns] <= limits: the entries of e that matter, columns, a and limits."""
        x = self.affine(e)
        D = self._matrix(x.D).tocoo()
        D.eliminate_zeros()
        counts = np.bincount(D.row, minlength=e.size)
        require(np.where(counts, (counts == 1) & ~np.isnan(x.shift), x.shift <= 0).all())
        return D.row, D.col, D.data, -x.shift[D.row]


class Box:
    """lower <= b <= upper, from constraints whose every row is a·bⱼ <= limit."""

    def __init__(self, reader: Reader, constraints: list[Any]) -> None:
        self.bounds = np.outer([-np.inf, np.inf], np.ones(reader.p))
        """The lower and the upper."""
        # Each bound's multiplier goes to one entry of one constraint, the first that sets it.
        self._entries, self._factors = np.zeros((2, reader.p), np.intp), np.zeros((2, reader.p))
        self._shapes, self._ends = [], [0]
        for constraint in constraints:
            for e, sign in _not_positive(constraint):
                entries, *rows = reader.rows(e)
                self._tighten(self._ends[-1] + entries % constraint.size, sign, *rows)
            self._shapes.append(constraint.shape)
            self._ends.append(self._ends[-1] + constraint.size)

    def _tighten(self, entries: Indices, sign: float, columns: Any, a: Any, limits: Any) -> None:
        sides, reach = (a > 0).astype(np.intp), limits / np.abs(a)
        rows = np.argsort(reach, kind="stable")
        rows = rows[np.unique((2 * columns + sides)[rows], return_index=True)[1]]
        rows = rows[(reach < np.sign(a) * self.bounds[sides, columns])[rows]]
        at = sides[rows], columns[rows]
        self.bounds[at], self._factors[at] = (limits / a + 0.0)[rows], sign / np.abs(a[rows])
        self._entries[at] = entries[rows]

    def duals(self, of_bounds: Array) -> list[tuple[Any, ...]]:
        """The constraints' multipliers, from a row for each fit of those of the finite bounds."""
        held = np.isfinite(self.bounds)
        spread = _selection(self._entries[held], self._ends[-1]) * self._factors[held][:, None]
        flat = np.ascontiguousarray(of_bounds @ spread)
        parts = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        each = [
            flat[:, i:j].reshape(-1, *shape) if shape else flat[:, i].tolist()
            for i, j, shape in parts
        ]
        return list(zip(*each, strict=True))


def _not_positive(constraint: Any) -> list[tuple[Any, float]]:
    """The expressions that a constraint holds at or below 0, and their signs in its multiplier."""
    name = name_of(constraint)
    require(name in ("Inequality", "Equality", "NonNeg"))
    left, right = (cp.Constant(0), *constraint.args) if name == "NonNeg" else constraint.args
    if name == "Equality":
        return [(left - right, 1.0), (right - left, -1.0)]
    # An extreme holds entry by entry only against one number, and not against another extreme.
    if constraint.size == 1 and left.is_constant() and name_of(right) == "min":
        right = right.args[0]
    elif constraint.size == 1 and name_of(left) in ("max", "norm_inf"):
        left = left.args[0] if name_of(left) == "max" else cp.abs(left.args[0])
    sides = (left.args[0], -left.args[0]) if name_of(left) == "abs" else (left,)
    return [(side - right, 1.0) for side in sides]


def _passed_down(e: Any, w: Array) -> list[tuple[Any, Array]]:
    """The weights Mᵀw on each argument of an affine atom, whose M must not be negative.

    Sums over thousands of groups use the first three cases, which build no matrix.
    """
    name, args = name_of(e), e.args
    is_entrywise = all(arg.shape == e.shape for arg in args)
    if name == "AddExpression" and is_entrywise:
        return [(arg, w) for arg in args]
    if name in ("multiply", "DivExpression") and is_entrywise:
        x, factors = _factors(e)
        require(factors.min() >= 0)
        return [(x, factors * w)]
    if name in REARRANGING | STACKING:
        sources, spans = _sources(e)
        sums: Any = np.bincount(sources, w, spans[-1].stop)
        return [(arg, sums[span]) for span, arg in zip(spans, args, strict=True)]
    parts = linear_parts(e)
    require(all(((matrix.data >= 0) & (matrix.data < np.inf)).all() for matrix, _ in parts))
    return [(arg, matrix.T @ w) for matrix, arg in parts]


def linear_parts(e: Any) -> list[tuple[Any, Any]]:
    """Pairs (M, x) with e = Σ M·x, for an affine atom e and the entries of each in C order."""
    name, args = name_of(e), e.args
    if name in REARRANGING | STACKING:
        sources, spans = _sources(e)
        whole = _selection(sources, spans[-1].stop).tocsc()
        return [(whole[:, span].tocsr(), arg) for span, arg in zip(spans, args, strict=True)]
    if name == "AddExpression":
        return [(_broadcast(arg, e), arg) for arg in args]
    if name == "NegExpression":
        return [(-_broadcast(args[0], e), args[0])]
    if name == "Sum":
        return [(_selection(labels_of(e), e.size).T.tocsr(), args[0])]
    if name in ("multiply", "DivExpression"):
        x, factors = _factors(e)
        return [((sparse.diags_array(factors) @ _broadcast(x, e)).tocsr(), x)]
    require(name == "MulExpression" and all(arg.ndim in (1, 2) for arg in args))
    left, right = args
    if left.is_constant():
        matrix = constant_of(left, dense=False).reshape(-1, right.shape[0])
        pair, x = (matrix, sparse.eye_array(right.size // right.shape[0])), right
    else:
        matrix = constant_of(right, dense=False).reshape(left.shape[-1], -1).T
        pair, x = (sparse.eye_array(left.size // left.shape[-1]), matrix), left
    return [(sparse.csr_array(matrix if x.ndim == 1 else sparse.kron(*pair)), x)]


def _sources(e: Any) -> tuple[Any, list[slice]]:
    """Where each entry of a rearrangement lies in its joined arguments, and their spans."""
    ends = list(accumulate((arg.size for arg in e.args), initial=0))
    spans = list(map(slice, ends, ends[1:]))
    places = [
        np.arange(s.start, s.stop).reshape(x.shape) for s, x in zip(spans, e.args, strict=True)
    ]
    return np.ravel(e.numeric(places)).astype(np.intp), spans


def _factors(e: Any) -> tuple[Any, Array]:
    """x and the constants that multiply its entries, for a product or a quotient."""
    is_product = name_of(e) == "multiply"
    x, factor = e.args[::-1] if is_product and e.args[0].is_constant() else e.args
    factors = (constant_of(factor) + np.zeros(e.shape)).ravel()
    require(np.isfinite(factors).all() and (is_product or factors.all()))
    return x, factors if is_product else 1 / factors


def _ranked_weights(e: Any) -> Any:
    """The weights that an atom puts on its argument's entries, the largest entry first."""
    size = e.args[0].size
    if name_of(e) != "dotsort":
        return np.clip((e.k if name_of(e) == "sum_largest" else 1.0) - np.arange(size), 0.0, 1.0)
    given = constant_of(e.args[1]).ravel()
    require((given >= 0).all())
    return np.pad(np.sort(given)[::-1], (0, size - given.size))


def _root(P: Any) -> Any:
    """L with LᵀL = P to rounding, by pivoted Cholesky once P has a unit diagonal."""
    P = sparse.csr_array((P + P.T) / 2)
    require(np.isfinite(P.data).all() and (P.diagonal() >= 0).all())
    sizes, p = np.sqrt(P.diagonal()), P.shape[0]
    if P.count_nonzero() == np.count_nonzero(sizes):
        return sparse.diags_array(sizes, format="csr")
    require(p <= DENSE_LIMIT)
    sizes[sizes == 0] = 1.0
    unit = P.toarray() / sizes / sizes[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(unit, tol=p * ROUNDING)
    root = np.triu(factor[:rank])[:, np.argsort(pivots)]
    rest = pivots[rank:] - 1
    left_over = unit[np.ix_(rest, rest)] - root[:, rest].T @ root[:, rest]
    require((np.abs(left_over) <= 2 * p * ROUNDING).all())
    return sparse.csr_array(root * sizes)


def name_of(item: Any) -> str:
    """The name of one of cvxpy's own classes. A user's subclass may mean anything."""
    return type(item).__name__ if type(item).__module__.startswith("cvxpy.") else ""


def require(condition: Any) -> None:
    if not condition:
        raise UnknownError


def constant_of(e: Any, dense: bool = True) -> Any:
    """A Parameter is no constant here: its value may change."""
    require(name_of(e) == "Constant" or (e.is_constant() and not e.parameters()))
    value = e.value
    require(not np.iscomplexobj(value))
    if sparse.issparse(value):
        return value.toarray().astype(float) if dense else sparse.coo_array(value, dtype=float)
    return np.asarray(value, dtype=float).reshape(e.shape)


def labels_of(e: Any) -> Any:
    """For each entry of the argument of a reduction, the entry of the result that it goes to."""
    x, axis = e.args[0], getattr(e, "axis", None)
    if axis is None:
        return np.zeros(x.size, dtype=np.intp)
    kept = np.array(x.shape)
    kept[np.ravel(axis)] = 1
    return np.broadcast_to(np.arange(e.size).reshape(kept), x.shape).ravel()


def _broadcast(x: Any, e: Any) -> Any:
    return _selection(np.broadcast_to(np.arange(x.size).reshape(x.shape), e.shape).ravel(), x.size)


def _selection(columns: Any, width: int) -> Any:
    rows = columns.size
    return sparse.csr_array((np.ones(rows), columns, np.arange(rows + 1)), (rows, width), copy=True)

"""Recognise a structure in a cvxpy expression.

Each leaf of the expression must be a known convex atom of an affine function of b, with weights
that are not negative. Anything else makes the whole expression unknown.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import Penalty, expression_parts
from tlambda.penalties.berhu import Excess
from tlambda.penalties.box import Box
from tlambda.penalties.norm import norm
from tlambda.penalties.nuclear import SingularValues
from tlambda.penalties.slope import Sorted
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Term
from tlambda.penalties.terms import Absolute, Groups, Power, Squares
from tlambda.penalties.tree import (
    NORMS,
    Leaf,
    UnknownError,
    Weights,
    affine,
    constant_of,
    leaves,
    members_of,
    name_of,
    require,
    written,
)
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive


@exclusive
def read(penalty: Penalty, p: int) -> Structure | None:
    """The structure of a penalty's expression, if it has one with no bounds but exclusions."""
    with suppress(UnknownError):
        b, (g, constraints) = written(partial(expression_parts, penalty), p)
        require(isinstance(g, cp.Expression) and g.size == 1)
        batches = defaultdict(list)  # groups, and short sums of powers, become one term a kind
        for i, (term, x) in enumerate(_terms(g, b, Weights.summing(g))):
            is_short = isinstance(term, Power) and 2 * x.size <= p
            batches[type(term) if is_short or isinstance(term, Groups) else i].append((term, x))
        terms = [_stacked(b, *zip(*batch, strict=True)) for batch in batches.values()]
        structure = Structure(p, terms, *Box(b, constraints).bounds)
        return None if structure.has_bounds else structure
    return None


@exclusive
def read_exclusions(penalty: Penalty, p: int) -> Structure:
    """A structure with no terms, and the bounds that a penalty's own constraints set."""
    bounds = Structure(p)
    with suppress(UnknownError):
        b, (_, constraints) = written(partial(expression_parts, penalty), p)
        for constraint in constraints:
            with suppress(UnknownError):
                bounds += Structure(p, [], *Box(b, [constraint]).bounds)
    return bounds


def _terms(e: Any, b: Any, weights: Weights) -> Iterator[tuple[Term, Any]]:
    """The terms f(x) that add up to weights·e, each with its argument x."""
    for leaf in leaves(e, b, weights):
        if leaf.name in ("constant", "variable"):
            require(not leaf.weights.values.any())
        elif leaf.name == "abs" and not leaf.x.is_affine():
            yield from _terms(leaf.x, b, leaf.weights)  # whatever is recognised is not negative
        else:
            require(leaf.weights.is_monotone)
            size = (leaf.x if leaf.atom is None else leaf.atom).size
            term, x = _term(
                leaf, 1.0 * np.bincount(leaf.weights.columns, leaf.weights.values, size)
            )
            ignores_signs = term.is_absolute and name_of(x) == "abs"
            yield term, x.args[0] if ignores_signs else x


def _term(leaf: Leaf, w: Any) -> tuple[Term, Any]:
    """The term that one leaf is, given a weight for each of its entries, and its argument."""
    _, name, x, atom, exponent = leaf
    if name == "abs":
        return Absolute(w), x
    if exponent == 2:
        return _excess(x, w) if name_of(x) == "maximum" else (Squares(w), x)
    if name in NORMS and atom.p == 2:
        members = members_of(atom)
        return Groups(w, members.argsort(axis=None) // members.shape[1]), x
    require(w.size == 1)
    if name in {*NORMS, "norm_inf"}:
        require((q := np.inf if name == "norm_inf" else float(atom.p)) >= 1)
        return norm(q, x.size).scaled(w[0]), x
    if name == "normNuc" and x.ndim == 2:
        return SingularValues(np.full(x.size, w[0]), x.shape[1]), x
    require(name in ("max", "sum_largest", "dotsort") and name_of(x) == "abs")
    if name != "dotsort":
        return Sorted(w[0] * np.clip(getattr(atom, "k", 1.0) - np.arange(x.size), 0, 1)), x
    require((given := np.sort(constant_of(atom.args[1]), axis=None))[0] >= 0)
    return Sorted(w[0] * np.pad(given[::-1], (0, x.size - given.size))), x


def _excess(x: Any, w: Array) -> tuple[Term, Any]:
    """The term Σ wᵢxᵢ² for x = pos(abs(·) − knot), and its argument."""
    require(len(x.args) == 2 and not constant_of(x.args[1]).any())
    require(name_of(x.args[0]) == "AddExpression" and len(x.args[0].args) == 2)
    size, offset = x.args[0].args
    knots = np.unique(-constant_of(offset))
    require(name_of(size) == "abs" and size.shape == x.shape)
    require(knots.size == 1 and 0 <= knots[0] < np.inf)
    return Excess(w, float(knots[0])), size


def _stacked(b: Any, terms: tuple[Any, ...], xs: tuple[Any, ...]) -> Term:
    """The sum of like terms of the affine expressions xs, as one term f(Db − c)."""
    D, shift = affine(xs, b)
    weights = np.concatenate([term.weights for term in terms])
    require(all(np.isfinite(numbers).all() for numbers in (D.data, shift, weights)))
    whole: Term = replace(terms[0], weights=weights, D=D, c=-shift if shift.any() else None)
    if not isinstance(whole, Groups):
        return whole
    starts = np.cumsum([0, *(term.weights.size for term in terms[:-1])])
    labels = [start + term.labels for start, term in zip(starts, terms, strict=True)]
    return replace(whole, labels=np.concatenate(labels))

"""The cone program of g on some of its columns, with the other coefficients held at 0."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tlambda.conic.program import ConeProgram, Point, Quadratic
from tlambda.util.arrays import Array, Mask


class Subset:
    """`program` is what is left of the whole, and `lift` takes its points back."""

    def __init__(self, whole: ConeProgram, columns: Mask) -> None:
        """`columns` says which of the leading variables, the coefficients, are kept."""
        self.whole = self.program = whole
        self.variables, self._rows = np.ones(whole.size, bool), np.ones(whole.h.size, bool)
        if columns.all():
            return
        self.variables, self._rows = kept, rows = _needed(whole, columns)
        self.program = replace(
            whole,
            g=Quadratic(whole.g.P[kept][:, kept], whole.g.c[kept], whole.g.constant),
            G=whole.G[rows][:, kept],
            h=whole.h[rows],
            cones=tuple(cone.take(rows[at[:, 0]]) for cone, at in whole.blocks),
        )

    def lift(self, point: Point) -> Point:
        """A point of the whole, with 0 for the unknown multipliers of the cones left out.

        Any variables and rows that follow those of `program` stay as they are.
        """
        return point._replace(x=_spread(point.x, self.variables), z=self.lift_rows(point.z))

    def lift_rows(self, z: Array) -> Array:
        return _spread(z, self._rows)

    def start_from(self, point: Point, other: "Subset") -> Point:
        """A point of another subset, with new coefficients on the face that holds them at 0."""
        x, z, *_ = other.lift(point)
        for cone, at in self.whole.blocks:
            z[at[~other._rows[at[:, 0]]]] = 1e-100 * cone.axis
        return point._replace(x=_taken(x, self.variables), z=_taken(z, self._rows))


def _spread(values: Array, kept: Mask) -> Array:
    spread = np.zeros(values.size + np.count_nonzero(~kept))
    spread[np.pad(kept, (0, spread.size - kept.size), constant_values=True)] = values
    return spread


def _taken(values: Array, kept: Mask) -> Array:
    return np.delete(values, np.flatnonzero(~kept))


def _needed(program: ConeProgram, columns: Mask) -> tuple[Mask, Mask]:
    """The variables and rows that still matter when only these coefficients may leave 0.

    Variables that share a cone or a square are linked. A linked set with no free coefficient and
    no constant, such as the u of |0| <= u, is homogeneous: its least cost is 0, at 0.
    """
    free = np.pad(columns, (0, program.size - columns.size), constant_values=True)
    firsts = [np.repeat(at[:, 0], cone.dim) for cone, at in program.blocks]
    first = np.concatenate([np.zeros(0, np.intp), *firsts])  # a cone goes by its first row
    G, P, size = program.G.tocoo(), program.g.P.tocoo(), free.size
    ends = np.hstack([[G.col, size + first[G.row]], [P.col, P.row]])
    ends = ends[:, np.append(free[G.col], free[P.col] & free[P.row])]
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), 2 * (size + first.size,))
    labels = connected_components(graph, directed=False)[1]
    of_variable, of_row = labels[:size], labels[size + first]
    anchors = np.append(of_variable[: columns.size], of_row[program.h != 0])
    variables = free & np.isin(of_variable, anchors)
    return variables, np.isin(of_row, of_variable[variables])

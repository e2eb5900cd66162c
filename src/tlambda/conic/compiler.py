"""A cvxpy expression and constraints as a `ConeProgram`: the one reader of cvxpy's matrices.

They are asked for in SCS's documented format, whose cones are exactly those of `cones.py`.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.conic import cones
from tlambda.conic.program import ConeProgram, Quadratic
from tlambda.errors import InfeasibleError, InputError
from tlambda.forms.atoms import exact_power, rewritten
from tlambda.forms.formulas import Terms
from tlambda.model import Model
from tlambda.penalties.domain import domain
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import exclusive

SEMIDEFINITE_LIMIT = 150
"""A solver holds a dense block of rows⁴/4 numbers for such a cone: 1 GB at this many."""


class Compiled:
    """min g subject to the constraints, with the variable b first. It holds no data."""

    @exclusive
    def __init__(self, b: Any, g: Any, constraints: Sequence[Any], reported: int = 0) -> None:
        """`duals` gives the multipliers of the first `reported` constraints."""
        self.reported = reported
        g, *self._constraints = (rewritten(each, exact_power) for each in (g, *constraints))
        keep_b = b[0] == b[0]  # even where nothing else mentions it
        problem = cp.Problem(cp.Minimize(g), [*self._constraints, keep_b])
        try:
            data, self._chain, self._inverse = problem.get_problem_data(
                cp.SCS, ignore_dpp=True, solver_opts={}
            )
        except (cp.SolverError, ValueError, NotImplementedError) as error:
            raise InputError(f"cvxpy cannot write this as a cone program: {error}") from error
        self._shape = data["A"].shape
        own = data[cp.settings.PARAM_PROB].var_id_to_col[b.id] + np.arange(b.size)
        columns = np.append(own, np.delete(np.arange(self._shape[1]), own))
        G, h = sparse.csr_array(data["A"])[:, columns], data["b"]
        G.eliminate_zeros()
        found = _cones(data["dims"], G, h)
        self._rows = np.concatenate([rows.ravel() for _, rows in found])
        P = sparse.csr_array(data.get("P", (columns.size, columns.size)))[columns][:, columns]
        P.eliminate_zeros()
        constant = float(self._inverse[-1][cp.settings.OFFSET])
        kinds = tuple(cone for cone, _ in found)
        objective = Quadratic(P, data["c"][columns], constant)
        self.program = ConeProgram(objective, G[self._rows], h[self._rows], kinds)

    @exclusive
    def duals(self, z: Array) -> tuple[Any, ...]:
        """Each reported constraint's multiplier as cvxpy gives it, but a number for a scalar."""
        if not self.reported:
            return ()
        y = np.zeros(self._shape[0])
        y[self._rows] = z[: self._rows.size]
        info = dict.fromkeys(["solve_time", "setup_time", "iter", "pobj"], 0) | {"status_val": 1}
        raw = {"x": np.zeros(self._shape[1]), "y": y, "info": info}
        found = self._chain.invert(raw, self._inverse).dual_vars

        def shaped(constraint: Any) -> Any:
            if constraint.id not in found:
                return None
            constraint.save_dual_value(found[constraint.id])
            dual = constraint.dual_value
            is_scalar = constraint.shape == () and len(constraint.args) < 3
            return np.sum(dual).item() if is_scalar and not isinstance(dual, list) else dual

        return tuple(map(shaped, self._constraints[: self.reported]))


_COMPILED: "WeakKeyDictionary[Any, dict[Any, Compiled]]" = WeakKeyDictionary()


@exclusive
def compiled(model: Model, has_g: bool = True) -> Compiled:
    """The model's g, or only its domain, under the side constraints, whose duals it reports."""
    known = _COMPILED.setdefault(model.penalty, {})
    if (key := (has_g, model.subject_to is None)) not in known:
        terms = Terms.of(model)
        implied = [] if has_g else [c for c in domain(terms.g) if c.is_dcp()]
        constraints = [*terms.side, *terms.auxiliary, *implied]
        known[key] = Compiled(terms.b, terms.g if has_g else 0, constraints, len(terms.side))
    return known[key]


def _cones(dims: Any, G: Any, h: Array) -> list[tuple[cones.Cone, Indices]]:
    """Cones of one kind and size together, each with its rows. Empty rows are dropped."""
    if (side := round(sum(k**4 for k in dims.psd) ** 0.25)) > SEMIDEFINITE_LIMIT:
        raise InputError(
            f"the cvxpy model has the equivalent of a semidefinite cone of {side:,} rows, past the "
            f"limit of {SEMIDEFINITE_LIMIT}; use fewer features, or solver='native' where there is "
            "a prox"
        )
    sizes = np.array([*dims.soc, *(k * (k + 1) // 2 for k in dims.psd)], dtype=int)
    linear = dims.zero + dims.nonneg
    starts, flat = linear + np.cumsum(sizes) - sizes, np.arange(linear)
    is_empty, is_equality = np.diff(G.indptr)[:linear] == 0, flat < dims.zero
    is_void = is_empty | np.isinf(h[:linear])
    if (is_void & np.where(is_equality, h[:linear] != 0, h[:linear] < 0)).any():
        raise InfeasibleError("the constraints are infeasible: one holds for no coefficients")
    equal, signed = flat[is_equality & ~is_void], flat[~is_equality & ~is_void]
    found = [(cones.Zero(equal.size), equal), (cones.Nonnegative(signed.size), signed)]

    is_norm = np.arange(sizes.size) < len(dims.soc)
    for size in np.unique(sizes[is_norm]).tolist():
        rows = starts[is_norm & (sizes == size), None] + np.arange(size)
        found.append((cones.SecondOrder(len(rows), size), rows))
    for start, size in zip(starts[~is_norm], sizes[~is_norm].tolist(), strict=True):
        found.append((cones.Semidefinite(1, size), start + np.arange(size)))
    rest = np.arange(linear + sizes.sum(), h.size)
    found.append((cones.Exponential(dims.exp, 3), rest[: 3 * dims.exp]))
    found.append((cones.Power(len(dims.p3d), 3, alpha=np.array(dims.p3d)), rest[3 * dims.exp :]))
    return [part for cone, rows in found for part in _with_rotations(cone, rows, G, h)]


def _with_rotations(
    cone: cones.Cone, rows: Indices, G: Any, h: Array
) -> list[tuple[cones.Cone, Indices]]:
    """cvxpy writes v² <= a·b with the rows a + b and a − b, which share all their variables."""
    if not isinstance(cone, cones.SecondOrder) or cone.dim < 3:
        return [(cone, rows)]
    first, second = (sparse.hstack([G[at], h[at, None]], format="csr") for at in rows.T[:2])
    is_rotated = (abs(abs(first) - abs(second)).sum(axis=1) == 0) & (
        abs(first - second).sum(axis=1) > 0
    )
    kinds = {True: rows[is_rotated], False: rows[~is_rotated]}
    return [(cones.SecondOrder(len(at), cone.dim, flag), at) for flag, at in kinds.items()]

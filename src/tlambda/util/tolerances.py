"""The tolerances that define results, and the one model of rounding error.

Numbers that only tune speed stay beside the code that they tune.
"""

from typing import Any

from tlambda.util.arrays import EPS

RIGOROUS_TOL = 1e-8
"""The relative duality gap that a fit must reach, where a dual-feasible point proves it."""

ESTIMATED_TOL = 1e-6
"""The same where the gap is only an estimate, and for a solver's own unpolished answer."""

LOOSEST_TOL = 1e-4
"""Rounding error may raise a certificate's tolerance this far, and no further."""

KKT_TOL = 1e-13
"""A solution is exact if each KKT residual is this small beside the terms of its equation."""

NEARLY_EXACT = 1e3 * KKT_TOL
"""Up to this KKT error a point is on its face, and only rounding kept it from `KKT_TOL`."""

LAM_ACCURACY, BUDGET_ACCURACY = 1e-6, 1e-12
"""A budget's λ is this near to its true value at some budget this near to the one given."""

SLACK = 1e-6
"""With λ at 0, a budget that leaves this share of g's terms unspent is taken not to bind."""

NEAR_SLACK = 1e-5
"""Below this share of its natural size, λ may really be 0, so t_max is found to decide."""

PAST_T_MAX = 1e-10
"""A budget this far above t_max, relatively, has no multiplier but 0."""

LEAST_UNIT = 1e-4
"""Under another loss, a gap is relative to no less than this share of the loss's size."""

LAST_STEP = 1e-9
"""A Newton step this small beside the coefficients leaves only rounding error."""

AGREEMENT_TOL = 1e-6
"""Two answers this close, in fitted values, g or λ, are the same to `verify` and `compare`."""

SOLVER_NOISE = 1e-10
"""The relative error in the objective that a cvxpy solver at its tightest may leave."""

ROUNDING = 8 * EPS
"""The relative error of a computed sum or product, measured against the size of its terms."""


def residual_rounding(target_norm: Any, spread: Any) -> Any:
    """The rounding error in ‖z − A·b‖, given ‖z‖ and the spread Σ ‖aⱼ‖·|bⱼ| of the terms of A·b."""
    return ROUNDING * (target_norm + spread)

"""Whether a fit's coefficients are the only optimal ones."""

from contextlib import suppress

import numpy as np

from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.face import PieceFace
from tlambda.duality.solver import Solver
from tlambda.errors import InputError, SolverError
from tlambda.losses.base import CoupledLoss
from tlambda.model import Model
from tlambda.results.solution import Form, Solution
from tlambda.util.tolerances import LAM_ACCURACY


def is_unique(ends: Ends, form: Form, fit: Solution) -> bool | None:
    """Whether an exact fit is the only solution of its form; None if that cannot be told."""
    model, design, known = ends.model, ends.model.design, ends.model.penalty.structure
    if not fit.exact_zeros:
        return None
    if fit.lam and known and (known.l2 + known.excluded).all():  # g is strictly convex
        return True
    # A strictly convex loss has one η, and so the columns of X decide.
    has_one_eta = model.loss.is_strictly_convex and not model.loss.is_shift_invariant
    if isinstance(model.loss, CoupledLoss):  # which may not see every direction, as with strata
        space = design.row_space
        has_one_eta = space is not None and len(design.curved_space[1]) == space.rank
    if not fit.lam:
        if (space := design.row_space) is None or not model.loss.is_strictly_convex:
            return None
        if has_one_eta and space.rank == np.count_nonzero(~model.penalty.excluded):
            return True
        return False if form == "penalized" and model.null_space is not None else None
    if fit.lam == np.inf:
        fit = fit._replace(lam=2 * (fit.lam_max or np.inf))
    if fit.lam == np.inf:
        if not (has_one_eta and model.null_space is not None):
            return None
        return not model.free_space or model.free_space.rank == model.null_space.shape[1]
    if (found := _by_closed_form(model, fit)) is not None:
        return found
    if has_one_eta and design.has_full_rank:
        return True
    with suppress(SolverError, InputError):  # as where the cone program would be too large
        return ends.ask(Solver.is_unique, fit, form != "penalized")
    return None


def _by_closed_form(model: Model, fit: Solution) -> bool | None:
    """From the Hessian on the fit's own piece of g, and on the widest piece that could serve.

    That one is where a proximal gradient step lands if λ is slightly lowered.
    """
    if model.piece(fit.coef) is None or (slopes := datafit(model, fit).slopes) is None:
        return None
    if not model.loss.is_strictly_convex:
        return None
    step = 0.5 / (model.design.matrix.norms.max() ** 2 or 1.0)
    v, weight = fit.coef - step * slopes.gradients[0], step * fit.lam * (1 - LAM_ACCURACY)
    g = model.piecewise
    moved = g.argmin(v / weight, 1 / weight) if g else model.penalty.prox(v, weight)
    widest, own = PieceFace(model, fit, model.piece(moved)), PieceFace(model, fit)
    if widest.dimension >= own.dimension and widest.is_regular():
        return True
    return False if own.is_regular() is False else None

"""The unpenalized fit on the features that a fit selected."""

from dataclasses import replace

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.data.design import Design
from tlambda.data.features import Features
from tlambda.errors import InputError, blaming, require_instance
from tlambda.penalties import Ridge
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.util.arrays import Indices, read_only


def refit(problem: Problem, fit: Fit) -> Fit:
    """Return the unpenalized fit on the support of `fit`: its selection, without shrinkage.

    The result has every feature of the problem, λ = 0, and t = g(b). Where the selected columns
    are dependent, it is the solution of least norm. Its certificate is for that smaller problem.
    """
    require_instance(problem, Problem, "problem")
    require_same_data(problem, fit, Fit)
    if problem.subject_to is not None:
        raise InputError(
            "refit ignores side constraints, so it could break them; to allow that, pass "
            "tl.Problem.from_design(problem.design, problem.penalty)"
        )
    if fit.support is None:
        raise InputError(
            f"this fit of {fit.setting.penalty} by {fit.solver} has no exact zeros, so its support "
            "is unknown; use solver='auto' and a penalty with a prox"
        )
    design, scaled = problem.design, np.zeros(fit.coef.shape)
    columns = fit.support if fit.support.size else np.arange(1)
    if design.source and design.sample:  # each pass reads every column, so exclude the others
        columns = np.arange(len(scaled))
    else:
        design = _columns(design, columns)
    only_selected = Ridge(np.where(fit.coef[columns] == 0, np.inf, 1))
    with blaming(f"in the refit on {fit.support.size} features"):
        narrow = Problem.from_design(design, only_selected).penalized(0.0)
    scaled[columns] = narrow.scaled_coef
    t = problem._end(lambda ends: Evaluator(ends.model).value(scaled.ravel()))
    return replace(
        narrow,
        coef=read_only(problem.design.transform.unscale(scaled.ravel())[0]),
        scaled_coef=read_only(scaled),
        t=t,
        lam=np.zeros(t.size) if problem._several else 0.0,
        solver="refit on the support",
        exact_zeros=True,
        setting=problem._setting,
    )


def require_same_data(problem: Problem, result: Fit | Path, kind: type) -> None:
    """Refuse a result that is not for this problem's data and loss."""
    name = kind.__name__.lower()
    require_instance(result, kind, name)
    setting = result.setting
    ours, theirs = problem.design.transform, setting.transform
    alike = (ours.features, ours.n) == (theirs.features, theirs.n)
    if not (
        alike
        and setting.loss == problem._setting.loss
        and np.isclose(setting.tss, problem.design.tss, rtol=1e-9, atol=0)
    ):
        raise InputError(
            f"{name} comes from other data or another loss; pass one that this problem returned"
        )


def _columns(design: Design, columns: Indices) -> Design:
    """Return the design with only these features."""
    transform = replace(
        design.transform,
        features=Features(columns.size),
        x_mean=design.transform.x_mean[columns],
        x_scale=design.transform.x_scale[columns],
    )
    entries = np.add.outer(transform.K * columns, np.arange(transform.K)).ravel()
    rows = design.sample
    rows = rows and replace(rows, X=rows.X[:, columns], origin=rows.origin[columns])
    matrix = design.matrix.take(entries)
    return Design(
        matrix, design.target, transform, design.offset, design.weights, design.y, None, rows
    )

"""Choose λ, t or t/t_max by the error on held-out rows."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tlambda.errors import InputError, TlambdaError, require_instance
from tlambda.model import SideConstraints
from tlambda.penalties.base import Penalty
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies import grids
from tlambda.studies.folds import Fold, RowFold, make_folds, row_count
from tlambda.studies.grids import Over
from tlambda.studies.splits import make_splits
from tlambda.util.arrays import Array, read_only
from tlambda.util.progress import run_all

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Displayed):
    """Held-out errors along a grid, and the fits on all the data that they choose.

    Attributes:
        over: what the grid holds: "lam", "t" or "fraction".
        errors: (folds, points), each fold's mean loss on its test rows, or else minus its score.
        path: the fit on all the data at each point of the grid.
        at_edge: whether the least error is at an end of the grid beyond which the path goes on.
    """

    over: Over
    grid: Array
    errors: Array
    path: Path
    at_edge: bool
    measure: str = "mean squared error"
    """What `errors` holds."""

    @property
    def mean(self) -> Array:
        """The mean of the folds' errors."""
        mean: Array = self.errors.mean(axis=0)
        return mean

    @property
    def se(self) -> Array:
        """The standard error of `mean`; NaN where there is one fold."""
        folds = len(self.errors)
        if folds == 1:
            return np.full(self.grid.size, np.nan)
        se: Array = self.errors.std(axis=0, ddof=1) / np.sqrt(folds)
        return se

    @property
    def best_index(self) -> int:
        return grids.least(self.mean, grids.strength(self.over, self.grid))

    @property
    def one_se_index(self) -> int:
        ceiling = self.mean.min() + np.nan_to_num(self.se[self.best_index])
        return grids.least(self.mean > ceiling, grids.strength(self.over, self.grid))

    @property
    def best(self) -> Fit:
        """The fit of least mean error; among ties, the most regularized."""
        return self.path[self.best_index]

    @property
    def one_se(self) -> Fit:
        """The most regularized fit whose mean error is within one standard error of the least."""
        return self.path[self.one_se_index]

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: the grid, the rest of lam and t, then df, mean and se."""
        import pandas as pd

        path = self.path
        columns = {"lam": path.lams, "t": path.ts, "df": path.dfs, "mean": self.mean, "se": self.se}
        columns.pop(self.over, None)
        return pd.DataFrame({self.over: self.grid, **columns})

    def summary(self) -> Summary:
        path, chosen = self.path, {"best": self.best_index, "one_se": self.one_se_index}
        return Summary(
            f"{path.setting.title}, cross-validated over {self.over}",
            [
                ("folds", len(self.errors)),
                ("points", self.grid.size),
                *[grids.EDGE_NOTE] * self.at_edge,
            ],
            ["choice", "point", "lam", "t", "df", "mean", "se"],
            [
                [name, i, path.lams[i], path.ts[i], path[i].df, self.mean[i], self.se[i]]
                for name, i in chosen.items()
            ],
        )


def cross_validate(
    problem: Problem,
    over: Over = "lam",
    folds: Any = 10,
    seed: int = 0,
    grid: Any = None,
    n_jobs: int | None = None,
    progress: bool = False,
    *,
    groups: Any = None,
    solver: str = "auto",
    tol: float | None = None,
    scoring: Any = None,
) -> CrossValidation:
    """The held-out mean loss along a grid. Each fold learns its own centring and scaling.

    Args:
        over: what the folds share. "lam" is λ per unit of weight, so a fold with nine tenths of
            the weight solves 0.9·λ; "t" is the budget; "fraction" is t/t_max, by each fold's t_max.
        folds: a number of shuffled folds, a scikit-learn splitter, or pairs (train, test) of rows.
        seed: shuffles a number of folds as `KFold(shuffle=True, random_state=seed)` does;
            under logistic loss, as `StratifiedKFold` does.
        grid: the values to try, in any order; by default 100, and more until they hold the minimum.
        n_jobs: how many folds joblib solves at once.
        progress: whether to show a bar on standard error.
        groups: one label per row, for a splitter such as `GroupKFold`.
        scoring: a scikit-learn scorer or its name, such as "roc_auc", in place of the loss.
    """
    require_instance(problem, Problem, "problem")
    if over not in get_args(Over):
        raise InputError(f"over={over!r} is unknown; use 'lam', 't' or 'fraction'")
    design = problem.design
    options: dict[str, Any] = {"solver": solver, "tol": tol}
    grid = None if grid is None else grids.checked_grid(over, grid)
    scorer, measure = None, "mean loss" if design.sample else "mean squared error"
    if scoring is not None:
        from tlambda.studies.scoring import checked_scorer

        scorer = checked_scorer(scoring)
        measure = f"minus {scoring if isinstance(scoring, str) else 'the score'}"
    has_classes = problem._setting.classes is not None
    splits = make_splits(folds, seed, groups, row_count(design), design.y, has_classes)
    whole, each_fold = make_folds(design, splits, scorer)
    if whole is not design:
        problem = Problem.from_design(whole, problem.penalty, problem.subject_to)
    weight = design.transform.total_weight

    def held_out(levels: Array, _: Path) -> Array:
        setup = problem.penalty, problem.subject_to, over, levels, weight, options
        jobs = (partial(_fold_errors, fold, *setup) for fold in each_fold())
        if errors := run_all(jobs, splits.count, "Cross-validating", n_jobs, progress):
            return np.array(errors)
        raise InputError("no fold has a test row of positive weight; use other folds")

    if grid is None and (design.sample or scorer is not None):
        grid, path, errors = grids.extend_at_edge(problem, over, held_out, **options)
    elif grid is None:
        grid, path, errors = grids.search(
            problem, over, held_out, lambda e: weight * e.mean(axis=0)[None], solver=solver, tol=tol
        )
    else:
        path = grids.solve_grid(problem, over, grid, **options)
        errors = held_out(grid, path)
    at_edge = grids.is_at_edge(problem, path, errors.mean(axis=0), grids.strength(over, grid))
    return CrossValidation(over, read_only(grid), read_only(errors), path, at_edge, measure)


def _fold_errors(
    fold: Fold | RowFold,
    penalty: Penalty,
    subject_to: SideConstraints | None,
    over: Over,
    levels: Array,
    whole_weight: float,
    options: dict[str, Any],
) -> Array:
    problem = Problem.from_design(fold.train, penalty, subject_to)
    if over == "lam":
        growth = fold.train.loss.growth
        levels = levels / whole_weight**growth * fold.train.transform.total_weight**growth
    elif over == "t":  # under side constraints, a fold's own scaling moves t_min
        levels = np.maximum(levels, problem.t_min)
    try:
        path = grids.solve_grid(problem, over, levels, **options)
    except TlambdaError as error:
        raise type(error)(f"in a fold of the cross-validation, {error}") from error
    return fold.errors(path)

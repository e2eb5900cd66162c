"""Choose λ, t or t/t_max by the error on held-out rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from math import isclose
from typing import TYPE_CHECKING, Any, get_args, overload

import numpy as np

from tlambda.duality.levels import checked_levels, one_of
from tlambda.errors import InputError, blaming, require_instance
from tlambda.model import SideConstraints
from tlambda.penalties.base import Penalty
from tlambda.penalties.learned import is_learned
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies import grids
from tlambda.studies.folds import Fold, RowFold, make_folds, row_count
from tlambda.studies.grids import Over
from tlambda.studies.left_out import left_out_errors
from tlambda.studies.search import descend, with_slopes
from tlambda.studies.splits import Splits, make_splits
from tlambda.studies.stream_folds import StreamFold
from tlambda.util.arrays import Array, read_only
from tlambda.util.progress import run_all

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Displayed):
    """Held-out errors along a grid, and the fits on all the data that they choose.

    Attributes:
        over: what the grid holds: "lam", "t" or "fraction".
        grid: (points,); for a list of penalties, one row a point.
        errors: (folds, points), each fold's mean loss on its test rows, above that of a perfect
            prediction; or else minus its score.
        weights: (folds,), the weight of each fold's test rows, by which it counts.
        path: the fit on all the data at each point of the grid.
        at_edge: whether the least error is at an end of the grid beyond which the path goes on.
    """

    over: Over
    grid: Array
    errors: Array
    weights: Array
    path: Path
    at_edge: bool
    measure: str = "mean squared error"
    """What `errors` holds."""

    @property
    def mean(self) -> Array:
        """The weighted mean of the folds' errors."""
        return _mean(self.errors, self.weights)

    @property
    def se(self) -> Array:
        """The standard error of `mean`; NaN where there is one fold."""
        return _standard_error(self.errors, self.weights)

    @property
    def best_index(self) -> int:
        return grids.least(self.mean, self._strengths)

    @property
    def one_se_index(self) -> int:
        ceiling = self.mean.min() + np.nan_to_num(self.se[self.best_index])
        return grids.least(self.mean > ceiling, self._strengths)

    @property
    def _strengths(self) -> Array:
        """Of several budgets, those that leave the greater loss regularize more."""
        return grids.strength(self.over, self.grid) if self.grid.ndim == 1 else self.path.losses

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
        levels = {self.over: self.grid, "lam": path.lams, "t": path.ts} | {self.over: self.grid}
        columns = [pair for name in levels for pair in path.setting.named(name, levels[name])]
        return pd.DataFrame(dict(columns, df=path.dfs, mean=self.mean, se=self.se))

    def summary(self) -> Summary:
        path, chosen = self.path, {"best": self.best_index, "one_se": self.one_se_index}
        return Summary(
            f"{path.setting.title}, cross-validated over {self.over}",
            [
                ("folds", len(self.errors)),
                ("points", len(self.grid)),
                *[grids.EDGE_NOTE] * self.at_edge,
            ],
            ["choice", "point", "lam", "t", "df", "mean", "se"],
            [
                [name, i, path.lams[i], path.ts[i], path[i].df, self.mean[i], self.se[i]]
                for name, i in chosen.items()
            ],
        )


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(CrossValidation):
    """A `CrossValidation` with a fold for each row of positive weight.

    Attributes:
        gcv: `mean` with every leverage replaced by their mean; NaN where all of them are 1.
        exact: whether the errors equal those of n refits, as for ridge over λ. Otherwise they come
            from one Newton step for each row, or from a refit where its leverage is above 0.99.
    """

    gcv: Array = field(kw_only=True)
    exact: bool = field(kw_only=True)

    @property
    def lams(self) -> Array:
        return self.path.lams

    @property
    def dfs(self) -> Array:
        """The degrees of freedom of the penalized form."""
        return self.path.dfs

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: the grid, df, mean and gcv."""
        levels = dict(self.path.setting.named(self.over, self.grid))
        return super().to_frame()[[*levels, "df", "mean"]].assign(gcv=self.gcv)

    def summary(self) -> Summary:
        summary, by_gcv = super().summary(), self.grid[grids.least(self.gcv, self._strengths)]
        kind = "leave-one-out", "exact" if self.exact else "approximate"
        return replace(summary, facts=[*summary.facts, kind, (f"best {self.over} by GCV", by_gcv)])


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidations(Displayed, Mapping[str, CrossValidation]):
    """A `CrossValidation` for each name, all on the same folds."""

    results: dict[str, CrossValidation]

    def __getitem__(self, name: str) -> CrossValidation:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def to_frame(self) -> "pd.DataFrame":
        """One row per problem, at its `best`: lam, t, df, nonzero, mean and se.

        Then `difference`, its mean error less the least of all, and `difference_se`. That is taken
        fold by fold, so what makes a fold hard for every problem cancels.
        """
        import pandas as pd

        levels = pd.DataFrame([named_levels(cv.best) for cv in self.values()]).sort_index(axis=1)
        rest = pd.DataFrame(self._rows())
        return pd.concat([levels, rest], axis=1).set_index(pd.Index(list(self), name="problem"))

    def summary(self) -> Summary:
        winner, header = self[self.best], ["df", "mean", "se", "difference", "difference_se"]
        facts = [("error", winner.measure), ("folds", len(winner.errors)), ("best", self.best)]
        facts += [("warning", f"for {n}, {grids.EDGE_NOTE[1]}") for n in self if self[n].at_edge]
        rows = [
            [name, cv.grid[cv.best_index], *map(row.get, header)]
            for (name, cv), row in zip(self.items(), self._rows(), strict=True)
        ]
        return Summary("Compared on the same folds", facts, ["problem", winner.over, *header], rows)

    @property
    def best(self) -> str:
        """The name of the problem that reaches the least mean error."""
        return min(self, key=lambda name: self[name].mean.min())

    def _rows(self) -> Iterator[dict[str, Any]]:
        winner = self[self.best]
        for cv in self.values():
            fit = cv.best
            paired = cv.errors[:, cv.best_index] - winner.errors[:, winner.best_index]
            yield {
                "df": fit.df,
                "nonzero": None if fit.support is None else fit.support.size,
                "mean": cv.mean[cv.best_index],
                "se": cv.se[cv.best_index],
                "difference": float(_mean(paired, cv.weights)),
                "difference_se": float(_standard_error(paired, cv.weights)),
            }


@overload
def cross_validate(problem: Problem, *args: Any, **options: Any) -> CrossValidation: ...


@overload
def cross_validate(
    problem: Mapping[str, Problem], *args: Any, **options: Any
) -> CrossValidations: ...


def cross_validate(
    problem: Problem | Mapping[str, Problem],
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
) -> CrossValidation | CrossValidations:
    """The held-out mean loss along a grid. Each fold learns its own centring and scaling.

    Args:
        problem: one, or a dictionary of named problems to compare on the same folds.
        over: what the folds share. "lam" is λ per unit of weight, so a fold with nine tenths of
            the weight solves 0.9·λ; "t" is the budget; "fraction" is t/t_max, by each fold's t_max.
        folds: a number of shuffled folds, a scikit-learn splitter, or pairs (train, test) of rows.
            "loo" is `leave_one_out`.
        seed: shuffles a number of folds as `KFold(shuffle=True, random_state=seed)` does;
            for classes in memory, as `StratifiedKFold` does.
        grid: the values to try, in any order; by default 100, and more until they hold the minimum.
            For a list of penalties, one row a point; or "search", the default for three or more,
            which follows the error's gradient. A dictionary gives named problems their own.
        n_jobs: how many folds joblib solves at once.
        progress: whether to show a bar on standard error.
        groups: one label per row, for a splitter such as `GroupKFold`.
        scoring: a scikit-learn scorer or its name, such as "roc_auc", in place of the loss.
    """
    if over not in get_args(Over):
        raise InputError(f"over={over!r} is unknown; use 'lam', 't' or 'fraction'")
    named = dict(problem) if isinstance(problem, Mapping) else {"": problem}
    _require_comparable(named, scoring)
    given = grid if isinstance(grid, Mapping) else dict.fromkeys(named, grid)
    if unknown := [name for name in given if name not in named]:
        raise InputError(f"grid has the key {unknown[0]!r}, which names no problem; remove it")
    # The loss that asks most of its training rows decides the folds.
    first = max(
        named.values(),
        key=lambda each: (each._setting.classes is not None, bool(each.loss.separation)),
    )
    splits = None
    if not (isinstance(folds, str) and folds == "loo"):
        splits = make_splits(folds, seed, groups, row_count(first.design), first.design)
    elif groups is not None or scoring is not None:
        raise InputError("leave-one-out takes no groups or scoring; give a number of folds")
    run = partial(run_all, n_jobs=n_jobs, progress=progress)
    options, results = {"solver": solver, "tol": tol}, {}
    for name, each in named.items():
        with blaming(f"in problem {name!r}") if len(named) > 1 else nullcontext():
            levels = grids.checked_grid(each, over, given.get(name))
            results[name] = (
                _on_splits(each, over, levels, splits, scoring, run, options)
                if splits
                else _on_each_row(each, over, levels, options)
            )
    if len({len(cv.errors) for cv in results.values()}) > 1:
        raise InputError(
            "a fold's training rows have one class or only zero counts, which only some of the "
            "problems can fit; use other folds"
        )
    return CrossValidations(results) if isinstance(problem, Mapping) else results[""]


def leave_one_out(problem: Problem, lams: Any = None, ts: Any = None) -> LeaveOneOut:
    """Return the loss in predicting each row from the others, along λ or t, without n refits.

    It takes any penalty, and any loss that is a smooth sum over rows. A row is left out with its
    whole weight, and the level and the columns' scales stay fixed. The default grid is of λ, and
    goes on until it holds the minima of `mean` and `gcv`.
    """
    require_instance(problem, Problem, "problem")
    if lams is None and ts is None:
        return _on_each_row(problem, "lam", None, {})
    form, levels = one_of(ts, lams, ("ts", "lams"))
    levels = checked_levels(form, levels, len(problem._setting.several)).copy()
    return _on_each_row(problem, "lam" if ts is None else "t", levels, {})


def _on_each_row(problem: Problem, over: Over, grid: Any, options: dict[str, Any]) -> LeaveOneOut:
    if isinstance(grid, str):
        raise InputError("leave-one-out has no gradient to search by; give a grid, or folds")
    errors_at, model = left_out_errors(problem, over, grid), problem._model
    weights = model.sample.weights.copy()

    def curves(errors: Array) -> Array:
        both = np.array([_mean(errors[:-1], weights), errors[-1]])
        return np.asarray(np.nan_to_num(both, nan=np.inf) * weights.sum())

    grid, path, errors = _along_grid(problem, over, grid, errors_at, curves, True, options)
    at_edge = grids.is_at_edge(problem, path, curves(errors)[0], grids.strength(over, grid))
    exact = over == "lam" and model.loss.is_quadratic and model.is_quadratic
    measure = "mean squared error" if model.loss.is_quadratic else "mean loss"
    arrays = grid, errors[:-1], weights, errors[-1]
    grid, errors, weights, gcv = map(read_only, arrays)
    return LeaveOneOut(over, grid, errors, weights, path, at_edge, measure, gcv=gcv, exact=exact)


def _along_grid(
    problem: Problem,
    over: Over,
    grid: Array | None,
    score: Callable[[Array, Path], Array],
    curves: Callable[[Array], Array],
    is_loss: bool,
    options: dict[str, Any],
) -> tuple[Array, Path, Array]:
    """The given grid or else the default, with its fits and their scores, as in `grids.search`."""
    if grid is not None:
        path = grids.solve_grid(problem, over, grid, **options)
    elif problem._setting.several:
        grid, path = grids.crossed_grid(problem, over, **options)
    else:
        resolution = np.inf if is_loss and problem.loss.is_quadratic else None
        return grids.search(problem, over, score, curves, resolution, **options)
    return grid, path, score(grid, path)


def _on_splits(
    problem: Problem,
    over: Over,
    grid: Any,
    splits: Splits,
    scoring: Any,
    run: Callable[..., list[tuple[Array, float]]],
    options: dict[str, Any],
) -> CrossValidation:
    design, weight = problem.design, problem.design.transform.total_weight
    scorer, measure = None, "mean loss" if not design.loss.is_quadratic else "mean squared error"
    if scoring is not None:
        from tlambda.studies.scoring import Scorer

        if design.y is None:
            raise InputError("a scorer needs the rows, which streamed data does not keep")
        scorer = Scorer(scoring, problem._setting, problem.loss, design.as_sample().y)
        measure = f"minus {scoring if isinstance(scoring, str) else 'the score'}"
    whole, each_fold = make_folds(design, splits, scorer, is_learned(problem.penalty))
    if whole is not design:
        problem = Problem.from_design(whole, problem.penalty, problem.subject_to)

    weights = np.zeros(0)

    def held_out(levels: Array, _: Path | None = None, has_slopes: bool = False) -> Array:
        nonlocal weights
        setup = problem.penalty, problem.subject_to, over, levels, weight, options, has_slopes
        jobs = (partial(_fold_errors, fold, *setup) for fold in each_fold())
        done = run(jobs, total=splits.count, title="Cross-validating")
        if not (tested := [each for each in done if each[1]]):
            raise InputError(
                "no fold has a test row of positive weight, and training rows that can be fitted "
                "(with two classes, or a positive count); use other folds"
            )
        errors, weights = map(np.array, zip(*tested, strict=True))
        return errors

    def curves(errors: Array) -> Array:
        return weight * _mean(errors, weights)[None]

    if isinstance(grid, str) or (grid is None and len(problem._setting.several) > 2):
        grid, errors, at_edge = descend(problem, over, held_out, curves, options)
        path = grids.solve_grid(problem, over, grid, **options)
    else:
        grid, path, errors = _along_grid(problem, over, grid, held_out, curves, not scorer, options)
        at_edge = grids.is_at_edge(problem, path, curves(errors)[0], grids.strength(over, grid))
    return CrossValidation(
        over, read_only(grid), read_only(errors), read_only(weights), path, at_edge, measure
    )


def _fold_errors(
    fold: Fold | RowFold | StreamFold,
    penalty: Penalty,
    subject_to: SideConstraints | None,
    over: Over,
    levels: Array,
    whole_weight: float,
    options: dict[str, Any],
    has_slopes: bool,
) -> tuple[Array, float]:
    """The fold's error at each level, and its test weight. `has_slopes` is as in `with_slopes`."""
    with blaming("in a fold of the cross-validation"):
        setup = fold.train, penalty, subject_to, over, levels, whole_weight
        problem, path = grids.solve_fold(*setup, needs_lam=has_slopes, **options)
        if has_slopes:
            return with_slopes(fold, problem, path, options)
    return fold.errors(path)


def _require_comparable(named: dict[str, Problem], scoring: Any) -> None:
    """Paired differences need one measure of error, on the same rows."""
    if not named:
        raise InputError("problem is an empty dictionary; give at least one name and its Problem")
    for name, problem in named.items():
        require_instance(problem, Problem, f"problem {name!r}" if name else "problem")
    (first_name, first), *others = named.items()
    for name, other in others:
        pair = f"problems {first_name!r} and {name!r}"
        if not _have_same_rows(first, other):
            raise InputError(f"{pair} differ in y or its weights; pose them on the same rows")
        if scoring is None and other._setting.loss != first._setting.loss:
            raise InputError(
                f"{pair} have different losses, {first.loss} and {other.loss}; judge both by one "
                "scorer, such as scoring='neg_mean_squared_error'"
            )


def _have_same_rows(one: Problem, other: Problem) -> bool:
    def rows(problem: Problem) -> tuple[Any, Any]:
        design, classes = problem.design, problem._setting.classes
        assert design.y is not None
        y = design.y if classes is None else classes[design.y.astype(int)]
        return y, np.ones(len(y)) if design.weights is None else design.weights

    if one.design.y is not None and other.design.y is not None:
        return all(map(np.array_equal, rows(one), rows(other)))
    # Streamed rows are not kept, so what is known of their sums must do.
    a, b = (problem.design.transform for problem in (one, other))
    pairs = [(row_count(one.design), row_count(other.design)), (a.total_weight, b.total_weight)]
    is_plain = one._setting.is_squared and other._setting.is_squared
    if is_plain and a.intercept == b.intercept and not (a.has_offset or b.has_offset):
        pairs.append((one.design.tss, other.design.tss))
    return all(isclose(x, y, rel_tol=1e-9) for x, y in pairs)


def named_levels(fit: Fit) -> dict[str, Any]:
    return dict(fit.setting.named("t", fit.t) + fit.setting.named("lam", fit.lam))


def _mean(errors: Array, weights: Array) -> Array:
    """The weighted mean over the folds. Points with equal errors get exactly equal means."""
    return np.asarray(np.average(errors, axis=0, weights=weights))


def _standard_error(errors: Array, weights: Array) -> Array:
    """The standard error of `_mean`, as in glmnet; NaN where there is one fold."""
    if len(errors) == 1:
        return np.full(errors.shape[1:], np.nan)
    return np.sqrt(_mean((errors - _mean(errors, weights)) ** 2, weights) / (len(errors) - 1))

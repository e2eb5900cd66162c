"""Stability selection (Meinshausen and Bühlmann, 2010), on complementary halves of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.data.design import Design
from tlambda.duality.levels import checked_levels, default_grid, one_of
from tlambda.errors import InputError, blaming, require_instance, require_whole_number
from tlambda.penalties.learned import is_learned
from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Setting
from tlambda.studies import grids
from tlambda.studies.folds import make_folds, row_count
from tlambda.studies.splits import checked_seed, make_splits
from tlambda.util.arrays import Array, Indices, Mask, as_number, read_only
from tlambda.util.progress import run_all

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Displayed):
    """How often each feature is selected on half of the rows, along a path.

    Attributes:
        over: what the grid holds: "lam" or "t".
        grid: the levels, from the most regularized to the least.
        frequencies: (levels, features), the share of the half-samples that select each feature.
        sizes: the mean number of features that a half-sample has selected up to each level.
        subsamples: how many half-samples were fitted. One with a single class is left out.
    """

    over: grids.Over
    grid: Array
    frequencies: Array
    sizes: Array
    subsamples: int
    setting: Setting

    def controlled(self, threshold: float = 0.75, false_positives: float = 1.0) -> Mask:
        """Return at which levels size²/((2·threshold − 1)·p) is at most `false_positives`.

        That is Meinshausen and Bühlmann's bound on the expected number of false selections.
        """
        if not 0.5 < as_number(threshold, "threshold") <= 1:
            raise InputError(f"threshold={threshold} must be above 0.5 and at most 1")
        if not as_number(false_positives, "false_positives") > 0:
            raise InputError(f"false_positives={false_positives} must be positive")
        most = false_positives * (2 * threshold - 1) * self.frequencies.shape[1]
        return np.asarray(self.sizes**2 <= most)

    def selected(self, threshold: float = 0.75, false_positives: float = 1.0) -> Indices:
        """Return the features whose frequency reaches `threshold` at a `controlled` level."""
        levels = self.controlled(threshold, false_positives)
        return np.flatnonzero((self.frequencies[levels] >= threshold).any(axis=0))

    def to_frame(self) -> "pd.DataFrame":
        """Return the frequencies, with a row for each level and a column for each feature."""
        import pandas as pd

        names = list(self.setting.transform.features.names)
        return pd.DataFrame(self.frequencies, pd.Index(self.grid, name=self.over), names)

    def summary(self) -> Summary:
        names, levels = self.setting.transform.features.names, self.controlled()
        facts = [("subsamples", self.subsamples), ("levels", self.grid.size)]
        facts += [("levels with at most 1 false selection expected", int(levels.sum()))]
        return Summary(
            f"{self.setting.title}, features selected in 75% of half-samples",
            facts,
            ["feature", "frequency"],
            [[names[j], self.frequencies[levels, j].max()] for j in self.selected()],
        )


def stability(
    problem: Problem,
    lams: Any = None,
    ts: Any = None,
    subsamples: int = 100,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Stability:
    """Return how often each feature is selected on random halves of the rows, at each level.

    Args:
        lams: multipliers for the whole data, so each half solves half of each. By default, 40 from
            `lam_max` down to a hundredth of it.
        ts: budgets, in place of `lams`.
        subsamples: the number of halves. Each random split gives two, stratified by any classes.
        n_jobs: how many halves joblib solves at once.
        progress: whether to show a bar on standard error.
    """
    require_instance(problem, Problem, "problem")
    problem._require_one("stability", "add the penalties into one")
    require_whole_number(subsamples, "subsamples", 2)
    is_default, design = lams is None and ts is None, problem.design
    form, levels = (
        default_grid(problem._ends, 40, 0.01) if is_default else one_of(ts, lams, ("ts", "lams"))
    )
    over: grids.Over = "lam" if form == "penalized" else "t"
    grid = np.unique(checked_levels(form, levels))[:: -1 if over == "lam" else 1]

    def halves() -> Iterator[Design]:
        for each in np.random.default_rng(checked_seed(seed)).integers(
            2**32, size=(subsamples + 1) // 2
        ):
            splits = make_splits(2, each, None, row_count(design), design)
            folds = make_folds(design, splits, None, is_learned(problem.penalty))[1]()
            yield from (fold.train for fold in folds)

    setup = problem.penalty, problem.subject_to, over, grid, design.transform.total_weight
    jobs = (partial(_supports, half, *setup) for half in islice(halves(), subsamples))
    if not (supports := run_all(jobs, subsamples, "Subsampling", n_jobs, progress)):
        raise InputError("no half of the rows has both classes, or a positive count; add rows")
    frequencies = read_only(sum(supports, np.zeros(1)) / len(supports))
    sizes = np.mean([np.logical_or.accumulate(each).sum(axis=1) for each in supports], axis=0)
    return Stability(
        over, read_only(grid), frequencies, read_only(sizes), len(supports), problem._setting
    )


def _supports(half: Design, *setup: Any) -> Mask:
    """Return whether each feature is selected at each level, on one half of the rows."""
    with blaming("on half of the rows"):
        _, path = grids.solve_fold(half, *setup)
    if not all(point.exact_zeros for point in path.provenance):
        raise InputError(
            f"fits of {path.setting.penalty} have no exact zeros, so they select nothing"
        )
    return np.asarray(path.coefs.reshape(*path.coefs.shape[:2], -1).any(axis=2))

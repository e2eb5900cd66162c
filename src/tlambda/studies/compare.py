"""One problem in every form, encoding and solver, side by side."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tlambda.duality.levels import checked_level, one_of
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.penalties.base import encoding_names, written_encoding
from tlambda.penalties.lasso import LAZY_SIGNS_LIMIT, SIGNS_LIMIT
from tlambda.problem import Problem
from tlambda.results.solution import LEVEL_NAMES
from tlambda.solvers.conic.backend import TESTED, require_installed
from tlambda.studies.parallel import run_all
from tlambda.studies.trial import COLUMNS, Target, Trial
from tlambda.util.arrays import as_number

if TYPE_CHECKING:
    import pandas as pd

OSQP_LIMIT = 50_000
"""Past this many entries of X, OSQP's tens of thousands of steps take minutes."""

_SLOW = {
    # The numbers of features that an encoding accepts but takes long over: (others, OSQP).
    "signs": (range(15, SIGNS_LIMIT + 1), range(13, SIGNS_LIMIT + 1)),
    "lazy_signs": (range(51, LAZY_SIGNS_LIMIT + 1), range(21, LAZY_SIGNS_LIMIT + 1)),
}


def compare(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    *,
    accuracy: float | None = None,
    solvers: str | Iterable[str] | None = None,
    encodings: str | Iterable[str] | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> "pd.DataFrame":
    """Solve for one fit in each form × encoding × solver: a row each, with its cost and errors.

    Answers are the solvers' own, unpolished. A combination that fails or cannot run is a row with
    its `reason`. `frame.attrs` holds the t, lam and rss at which the three forms were solved.

    Args:
        t: the budget; or give `lam`.
        accuracy: the gap for all to reach, each at the loosest stopping tolerance that gets there.
            By default each solver runs until it makes no more progress.
        solvers: which to run; by default "native", "clarabel", "ecos" and, on small data, "osqp".
        encodings: which to run; by default all, but for the lasso's sign rows where they are slow.
        n_jobs: how many rows joblib runs at once.
        progress: whether to show a progress bar.
    """
    import pandas as pd

    require_instance(problem, Problem, "problem")
    form, level = one_of(t, lam)
    level = float(checked_level(form, level)[0])
    if accuracy is not None and not 0 < as_number(accuracy, "accuracy") < 1:
        raise InputError(f"accuracy={accuracy} must be between 0 and 1, such as 1e-6")
    # Every engine then starts from the same triangular factor, which is also small to send.
    problem = Problem.from_design(problem.design.reduced, problem.penalty, problem.subject_to)
    trials = list(_trials(problem, solvers, encodings))
    with suppress(SolverError):  # the ends are found once, so that no row pays for them
        _ = problem._ends.t_max, problem._ends.lam_max
    target = Target.of(problem, form, level)
    jobs = (partial(trial.run, problem, target, accuracy) for trial in trials)
    rows = run_all(jobs, len(trials), "Comparing", n_jobs, progress)
    frame = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    frame.attrs = {LEVEL_NAMES[form]: level for form, level in target.levels.items()}
    return frame if accuracy else frame.drop(columns="stopping_tol")


def _trials(
    problem: Problem, solvers: str | Iterable[str] | None, encodings: str | Iterable[str] | None
) -> Iterator[Trial]:
    penalty = problem._model.penalty
    solver_names = [name.lower() for name in _names(solvers, "solvers", ["native", *TESTED])]
    written = _names(encodings, "encodings", encoding_names(penalty))
    for name in solver_names:
        if name not in ("native", *TESTED):
            require_installed(name)
    for name in written:
        written_encoding(penalty, name)

    def excuse(encoding: str | None, solver: str) -> str | None:
        """What is slow runs only when it is asked for by name."""
        if encodings is None and _is_slow(problem, encoding, solver):
            return f"slow at p={problem.design.p}; name {encoding!r} in encodings to run it"
        if solvers is None and solver == "osqp" and problem.design.matrix.stored > OSQP_LIMIT:
            return "slow on this much data; name 'osqp' in solvers to run it"
        return None

    for form in LEVEL_NAMES:
        if "native" in solver_names:
            yield Trial(form, None, "native")
        for encoding in written if form == "constrained" else [None]:
            for solver in solver_names:
                if solver != "native":
                    yield Trial(form, encoding, solver, excuse(encoding, solver))


def _names(given: str | Iterable[str] | None, argument: str, default: list[str]) -> list[str]:
    if given is None:
        return default
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if unique := list(dict.fromkeys(map(str, names))):
        return unique
    raise InputError(f"{argument} is empty; name some of: {', '.join(default)}")


def _is_slow(problem: Problem, encoding: str | None, solver: str) -> bool:
    if encoding not in _SLOW or not problem._model.penalty.offers("l1_weights"):
        return False
    return problem.design.p in _SLOW[encoding][solver == "osqp"]

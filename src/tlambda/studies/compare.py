"""One problem in every form, encoding and solver, side by side."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.conic.backend import TESTED, TIGHTEST, require_installed
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.penalties.base import encoding_names, written_encoding
from tlambda.penalties.lasso import LAZY_SIGNS_LIMIT, SIGNS_LIMIT, Lasso
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.solution import LEVEL_NAMES, Form
from tlambda.studies import runs
from tlambda.studies.runs import Run, encoding_fault, is_sign_rows, lam_error, run, users_terms
from tlambda.studies.trace import fit_at
from tlambda.util.arrays import Array, as_number
from tlambda.util.progress import run_all

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {
    **dict.fromkeys(["form", "encoding", "solver", "status"], "str"),
    **dict.fromkeys(["compile_seconds", "solve_seconds", "total_seconds"], "float64"),
    **dict.fromkeys(["iterations", "variables", "constraints", "nonzeros"], "float64"),
    **dict.fromkeys(["stopping_tol", "gap", "budget_violation", "lam", "lam_error"], "float64"),
    **dict.fromkeys(["distance", "coef_distance"], "float64"),
    "reason": "str",
}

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
    its `reason`. `frame.attrs` holds the t, lam and rss (or loss) of the three forms.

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
    problem._require_one("compare", "use verify")
    if accuracy is not None and not 0 < as_number(accuracy, "accuracy") < 1:
        raise InputError(f"accuracy={accuracy} must be between 0 and 1, such as 1e-6")
    # Every engine then starts from the same triangular factor, which is also small to send.
    design = problem.design.reduced if problem.loss.is_quadratic else problem.design
    recognised = Problem.from_design(design, problem._built, problem.subject_to)
    problem = runs.as_written(recognised)
    plan = _plan(problem, solvers, encodings)
    best, levels, multipliers = _reference(problem, t, lam)

    todo = [(form, encoding, solver) for form, encoding, solver, skip in plan if not skip]
    jobs = (
        partial(_timed, recognised if s == "native" else problem, f, levels[f], s, e, accuracy)
        for f, e, s in todo
    )
    results = iter(run_all(jobs, len(todo), "Comparing", n_jobs, progress))
    suspects = problem._model.penalty.encodings if any(users_terms(problem.penalty)) else {}
    fault = cache(lambda name: encoding_fault(problem, name, levels["constrained"]))
    rows = []
    for form, encoding, solver, skip in plan:
        row = {"status": "skipped", "reason": skip}
        if not skip:
            row = _measured(problem, *next(results), best, multipliers)
        if "gap" in row and encoding in suspects and fault(encoding):
            row |= {"status": "inaccurate", "reason": fault(encoding)}
        rows.append({"form": form, "encoding": encoding or "", "solver": solver} | row)
    frame = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    names = LEVEL_NAMES | {"residual": problem._setting.loss_label}
    frame.attrs = {names[form]: level for form, level in levels.items()}
    return frame if accuracy else frame.drop(columns="stopping_tol")


def _plan(
    problem: Problem, solvers: str | Iterable[str] | None, encodings: str | Iterable[str] | None
) -> list[tuple[Form, str | None, str, str | None]]:
    """Return each row's form, encoding and solver, and why it is skipped, if it is."""
    penalty, p = problem._model.penalty, problem.design.p
    solver_names = [name.lower() for name in _names(solvers, "solvers", ["native", *TESTED])]
    written = _names(encodings, "encodings", encoding_names(penalty))
    for name in set(solver_names) - {"native", *TESTED}:
        require_installed(name)
    for name in written:
        written_encoding(penalty, name)

    def skip(encoding: Any, solver: str) -> str | None:
        """Return why a row is skipped: it is slow, and was not asked for by name."""
        is_slow = is_sign_rows(penalty, encoding) and p in _SLOW[encoding][solver == "osqp"]
        if encodings is None and is_slow:
            return f"slow at p={p}; name {encoding!r} in encodings to run it"
        if solvers is None and solver == "osqp" and problem.design.matrix.stored > OSQP_LIMIT:
            return "slow on this much data; name 'osqp' in solvers to run it"
        return None

    return [
        (form, encoding, solver, skip(encoding, solver))
        for form in LEVEL_NAMES
        for encoding in ([None, *written] if form == "constrained" else [None])
        for solver in sorted(solver_names, key=lambda name: name != "native")
        if form != "constrained" or (solver == "native") == (encoding is None)
    ]


def _names(given: str | Iterable[str] | None, argument: str, default: list[str]) -> list[str]:
    if given is None:
        return default
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if unique := list(dict.fromkeys(map(str, names))):
        return unique
    raise InputError(f"{argument} is empty; name some of: {', '.join(default)}")


def _reference(
    problem: Problem, t: Any, lam: Any
) -> tuple[Fit, dict[Form, float], tuple[float, float]]:
    """Return the certified fit, the level at which each form has it, and its multipliers."""
    best = fit_at(problem, t, lam)
    with suppress(SolverError):  # the ends are found once, so that no row pays for them
        _ = problem._t_max, problem.lam_max
    if t is None:  # at t_min, g is known better than a solver can compute it
        t = problem.t_min if best.lam >= problem.lam_max else best.t
    low = high = best.lam
    with suppress(SolverError):  # then errors in λ are measured from the best answer's alone
        low, high = problem.multipliers(t)
    levels: dict[Form, float]
    levels = {"constrained": float(t), "penalized": best.lam, "residual": best.loss}
    return best, levels, (min(low, best.lam), max(high, best.lam))


def _timed(
    problem: Problem, form: Form, level: float, solver: str, name: str | None, gap: float | None
) -> tuple[Run, float | None]:
    """Return a run, and the loosest stopping tolerance at which it reached the gap."""
    solve = partial(run, problem, form, level, solver, name, gap)
    if solver == "native":
        solve()  # loads the compiled code
        return solve(), None
    _warm_up(solver)
    # Solvers mean different things by a tolerance, so each must find its own.
    stops = [10.0**-k for k in range(2, 17) if gap and 2 * TIGHTEST < 10.0**-k < 200 * gap]
    for stop in [*stops, TIGHTEST]:
        result = solve(accuracy=stop)
        stats = result.fit and result.fit.stats
        if result.passed or not stats or stats.status != "optimal":  # or out of iterations
            break
    return result, stop


@cache
def _warm_up(solver: str) -> None:
    """Solve a tiny problem, since a process's first solve imports parts of the solver."""
    run(Problem([[1.0]], [2.0], Lasso(), intercept=False), "penalized", 1.0, solver)


def _measured(
    problem: Problem, result: Run, stop: float | None, best: Fit, multipliers: tuple[float, float]
) -> dict[str, Any]:
    """Return a run's status, costs and errors."""
    if (fit := result.fit) is None:
        return {"status": result.status, "reason": result.failure}
    at_end = multipliers[1] == np.inf or (fit.form == "residual" and best.lam == 0)
    if stop and (best.lam == np.inf if fit.form == "penalized" else at_end):
        reason = "at this end of the path the answer is known, and no solver is called"
        return {"status": "skipped", "reason": reason}
    costs = vars(fit.stats) if stop else {"compile_seconds": 0, "solve_seconds": result.seconds}
    coef, exact, dot = fit.scaled_coef.ravel(), best.scaled_coef.ravel(), problem.design.matrix.dot
    return costs | {
        "status": result.status,
        "reason": "" if result.passed else str(fit.certificate),
        "total_seconds": result.seconds,
        "stopping_tol": stop,
        "gap": fit.certificate.gap,
        "budget_violation": fit.certificate.infeasibility,
        "lam": fit.lam,
        "lam_error": np.nan if fit.form == "penalized" else lam_error(fit.lam, multipliers),
        "distance": _relative(dot(coef), dot(exact), problem.design.target),
        "coef_distance": _relative(coef, exact, 1.0),
    }


def _relative(actual: Array, best: Array, otherwise: Array | float) -> float:
    """Return ‖actual − best‖ relative to ‖best‖ or, where that is 0, to ‖otherwise‖."""
    size = np.linalg.norm(best) or np.linalg.norm(otherwise) or 1.0
    return float(np.linalg.norm(actual - best) / size)

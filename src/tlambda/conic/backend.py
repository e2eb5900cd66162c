"""The one place that calls a cvxpy solver: its options, its statuses and its costs."""

import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from multiprocessing import current_process
from threading import Event
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers import clarabel_conif
from scipy import sparse

from tlambda.errors import InputError, SolverError
from tlambda.results.solution import SolverStats

TESTED = ("clarabel", "ecos", "osqp")

TIGHTEST = 1e-13
"""Beyond what solvers usually reach, so that they stop only when they make no more progress."""

_OPTIONS: dict[str, Callable[[float], dict[str, Any]]] = {
    "clarabel": lambda eps: {
        "tol_gap_abs": eps,
        "tol_gap_rel": eps,
        "tol_feas": eps,
        "max_iter": 200,
        "iterative_refinement_abstol": eps / 100,
        "iterative_refinement_reltol": eps / 100,
        "iterative_refinement_stop_ratio": 1.5,
    },
    "ecos": lambda eps: {"abstol": eps, "reltol": eps, "feastol": eps, "max_iters": 200},
    # OSQP's own polishing prints, even when told not to.
    "osqp": lambda eps: {
        "eps_abs": max(eps, 1e-11),
        "eps_rel": max(eps, 1e-11),
        "max_iter": 50_000,
        "polishing": False,
    },
    "scs": lambda eps: {"eps_abs": max(eps, 1e-10), "eps_rel": max(eps, 1e-10)},
    # By default HiGHS adds 1e-7 to the Hessian, which fails certificates, and never gives up.
    "highs": lambda eps: {"qp_regularization_value": max(eps, 1e-12), "qp_iteration_limit": 50_000},
}

_CAUGHT_INTERRUPT: dict[str, Callable[[Any], bool]] = {
    "ecos": lambda raw: raw["info"]["exitFlag"] == -4,
    "osqp": lambda raw: raw.info.status == "interrupted",
    "scs": lambda raw: raw["info"]["status_val"] == -5,
}
"""These solvers take Ctrl-C for themselves, and cvxpy then reports an ordinary failure."""

CENTRED_STEP = 0.8
"""On curved cones, Clarabel's usual steps of 0.99 leave the central path, and the answer is only
as good as the square root of the gap. Shorter ones gain about three digits."""

SMALL_MODEL = 400_000
"""Up to this many nonzeros, QDLDL is often a few times quicker than Clarabel's own choice."""

LARGE_MODEL = 1_500_000
"""Past this many, Clarabel's setup holds Python's lock for seconds, so it gets its own process."""


class NoAnswerError(SolverError):
    """A solver returned no point. Its status is a hint, not a fact."""

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        if self.status == "solver_error":
            return "the cone solver stopped with no answer, because its steps lost accuracy"
        return f"the solver reported {self.status}"


class UnsupportedError(InputError):
    """This solver cannot take this kind of model."""


@cache
def installed() -> tuple[str, ...]:
    """The cvxpy solvers present, the tested ones first."""
    names = [name.lower() for name in cp.installed_solvers()]
    return (*(n for n in TESTED if n in names), *(n for n in names if n not in TESTED))


def require_installed(solver: str) -> None:
    if solver == "ecos" and solver not in installed():
        raise InputError("solver='ecos' is not installed here; run `pip install ecos` (GPL-3)")
    if solver not in installed():
        known = ", ".join(["auto", "native", "cvxpy", *installed()])
        raise InputError(f"solver={solver!r} is unknown; use one of: {known}")


def require_quadratic(problem: Any, what: str) -> None:
    """Refuse early what OSQP cannot take; other solvers rarely refuse."""
    if not problem.is_qp() and not _takes(problem, "osqp"):
        raise _unsupported(problem, "osqp", f"{what}, which is not a quadratic program")


def _unsupported(problem: Any, solver: str, what: str) -> UnsupportedError:
    able = [name for name in installed() if name in _OPTIONS and _takes(problem, name)]
    return UnsupportedError(f"solver={solver!r} cannot take {what}; use one of: {', '.join(able)}")


def _takes(problem: Any, solver: str) -> bool:
    try:
        _compile(problem, solver)
    except cp.SolverError:
        return False
    return True


def _compile(problem: Any, solver: str, is_once: bool = False) -> Any:
    # Symbolic parameters save recompiling, but double a first compile; long ones exhaust memory.
    length = sum(parameter.size for parameter in problem.parameters())
    as_constants = length > 0 and (is_once or length > 2000 or not problem.is_dcp(dpp=True))
    return problem.get_problem_data(solver.upper(), ignore_dpp=as_constants, solver_opts={})


def solve(problem: Any, solver: str, eps: float = TIGHTEST, is_once: bool = False) -> SolverStats:
    """Fill the problem's variables and duals, or raise `NoAnswerError`.

    The steps of `Problem.solve` are taken one by one: it would warn about inaccurate answers,
    which certificates judge better, and would keep stale values after a failure. The solver
    starts cold, so that no option or iterate survives from an earlier solve. `is_once` says that
    the problem will not be solved again at other values of its parameters.
    """
    options = _OPTIONS[solver](eps) if solver in _OPTIONS else {}
    started = perf_counter()
    try:
        data, chain, inverse = _compile(problem, solver, is_once)
    except cp.SolverError as error:
        raise _unsupported(problem, solver, "this form with this penalty") from error
    except ValueError as error:
        raise NoAnswerError(f"numbers that overflow ({error})") from error
    compiled = perf_counter()
    try:
        if solver == "clarabel":
            raw = _clarabel(data, options)
        else:
            raw = chain.solve_via_data(problem, data, warm_start=False, solver_opts=options)
        solved = perf_counter()
        solution = chain.invert(raw, inverse)
    except (cp.SolverError, ValueError) as error:
        raise NoAnswerError(f"an error ({error})") from error
    if solver in _CAUGHT_INTERRUPT and _CAUGHT_INTERRUPT[solver](raw):
        signal.raise_signal(signal.SIGINT)
    if solution.status not in cp.settings.SOLUTION_PRESENT:
        raise NoAnswerError(solution.status)
    if not all(np.isfinite(value).all() for value in solution.primal_vars.values()):
        raise NoAnswerError("values that are not finite")
    problem.unpack(solution)
    matrices = [data[key] for key in ("A", "F", "G") if sparse.issparse(data.get(key))]
    return SolverStats(
        status=solution.status,
        compile_seconds=compiled - started,
        solve_seconds=solved - compiled,
        iterations=int(solution.attr.get(cp.settings.NUM_ITERS) or 0),
        variables=max((matrix.shape[1] for matrix in matrices), default=0),
        constraints=sum(matrix.shape[0] for matrix in matrices),
        nonzeros=sum(matrix.nnz for matrix in matrices),
    )


def _clarabel(data: Any, options: dict[str, Any]) -> Any:
    """Clarabel ignores Ctrl-C, so it runs apart from the caller, who can then leave at once."""
    A, b, c, dims = data["A"], data["b"], data["c"], data["dims"]
    P = sparse.triu(data.get("P", sparse.csc_array((c.size, c.size))), format="csc")
    if np.isnan(b).any() or not all(np.isfinite(part).all() for part in (A.data, P.data, c)):
        raise ValueError("numbers that overflow")
    if dims.zero + dims.nonneg < b.size:
        options["max_step_fraction"] = CENTRED_STEP
    if A.nnz + sum(order**4 for order in dims.psd) <= SMALL_MODEL:  # such a cone is a dense block
        options["direct_solve_method"] = "qdldl"
    if A.nnz <= LARGE_MODEL or current_process().daemon:  # a daemon may start no process
        return _in_thread(P, c, A, b, dims, options)
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as pool:
        try:
            return pool.submit(_in_thread, P, c, A, b, dims, options).result()
        finally:
            pool.shutdown(kill_workers=True)


def _in_thread(P: Any, c: Any, A: Any, b: Any, dims: Any, options: dict[str, Any]) -> Any:
    """A thread that the caller has left ends with its iteration."""
    settings = clarabel_conif.CLARABEL.parse_solver_opts(False, options)
    solver = clarabel.DefaultSolver(P, c, A, b, clarabel_conif.dims_to_solver_cones(dims), settings)
    is_left, pool = Event(), ThreadPoolExecutor(1)
    solver.set_termination_callback(lambda _: is_left.is_set())
    try:
        solving = pool.submit(solver.solve)
        if solving.exception():
            raise cp.SolverError("Clarabel stopped without an answer")
    finally:
        is_left.set()
        pool.shutdown(wait=False)  # Python waits at exit: a thread cut off there would abort it
    answer = solving.result()
    fields = "x", "z", "obj_val", "iterations", "solve_time"  # its own class cannot be pickled
    return SimpleNamespace(status=str(answer.status), **{f: getattr(answer, f) for f in fields})

"""Independent pieces of work, through whichever joblib backend is active."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import TypeVar

from tlambda.errors import InputError
from tlambda.util.progress import tracked

T = TypeVar("T")


def run_all(
    jobs: Iterable[Callable[[], T]], total: int, title: str, n_jobs: int | None, progress: bool
) -> list[T]:
    """The result of each job, in order."""
    from joblib import Parallel, delayed

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} must be a whole number other than 0; -1 is all cores")
    # Arrays are sent whole: mapped from a file, they would be read-only.
    parallel = Parallel(n_jobs, return_as="generator", max_nbytes=None)
    return list(tracked(parallel(delayed(job)() for job in jobs), total, title, progress))

"""Long work: a progress bar on standard error, and jobs for whichever joblib backend is active."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import TypeVar

from tlambda.errors import InputError

T = TypeVar("T")


def tracked(items: Iterable[T], total: int | None, description: str, show: bool) -> Iterable[T]:
    if not show:
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total, console=Console(stderr=True))


@contextmanager
def spinner(description: str, show: bool) -> Iterator[None]:
    """For work of unknown length: the time so far, which is erased at the end."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns, console = (SpinnerColumn(), description, TimeElapsedColumn()), Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not show
    ) as progress:
        progress.add_task(description, total=None)
        yield


def run_all(
    jobs: Iterable[Callable[[], T]], total: int, title: str, n_jobs: int | None, progress: bool
) -> list[T]:
    """The result of each job, in order."""
    from joblib import Parallel, delayed, wrap_non_picklable_objects

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} must be a whole number other than 0; -1 is all cores")
    # Arrays are sent whole: mapped from a file, they would be read-only.
    try:
        parallel = Parallel(n_jobs, return_as="generator", max_nbytes=None)
    except ValueError:  # the multiprocessing backend returns only lists, and pickles no lambda
        parallel, jobs = Parallel(n_jobs, max_nbytes=None), map(wrap_non_picklable_objects, jobs)
    return list(tracked(parallel(delayed(job)() for job in jobs), total, title, progress))

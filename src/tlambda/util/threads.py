"""NumPy's and SciPy's wheels each bring a BLAS, whose idle threads spin and starve the other's.

Work that alternates between them takes up to twice as long on two threads as on one. So while
it runs, SciPy's BLAS is held to one thread, and NumPy's, which has the large products, keeps all.
"""

import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

_CVXPY = threading.RLock()


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """cvxpy numbers its objects from one unguarded counter, so threads take turns with it."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        with _CVXPY, np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return guarded


@cache
def _scipys_own() -> list[Any]:
    """Empty where the two share one BLAS."""
    bundled = str(Path(linalg.__file__).resolve().parents[1])  # also the start of "scipy.libs"
    pools = ThreadpoolController().lib_controllers
    return [pool for pool in pools if pool.filepath.startswith(bundled)]


class _OnePool(ContextDecorator):
    """It counts its users, so that the last thread to leave restores what the first one found."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._found: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._found = [(pool, pool.num_threads) for pool in _scipys_own()]
                for pool, _ in self._found:
                    pool.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for pool, threads in self._found:
                    pool.set_num_threads(threads)


one_pool = _OnePool()

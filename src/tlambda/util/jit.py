"""Numba's decorator with this package's options. No other module touches Numba's internals."""

import logging
from functools import partial
from typing import Any, TypeVar

from numba import njit
from numba.core import event

Function = TypeVar("Function")

_ANY_ORDER = {"reassoc", "contract"}


def compiled(function: Function) -> Function:
    """With arithmetic exactly as written."""
    return _jit(function, cache=True, nogil=True)


def vectorized(function: Function) -> Function:
    """With sums in any order, so that loops use SIMD."""
    return _jit(function, cache=True, nogil=True, fastmath=_ANY_ORDER)


def kernel(function: Function) -> Function:
    """Vectorized, for a function that only compiled code may call: it is cached with its caller."""
    return _jit(function, cache=False, no_cpython_wrapper=True, fastmath=_ANY_ORDER)


def _jit(function: Function, cache: bool, **options: Any) -> Function:
    # Kernels allocate nothing. Without reference counting (`_nrt`) a path takes a tenth less time,
    # and without the unused wrappers compiling takes a fifth less. Numba documents neither.
    jit = partial(njit, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)
    try:
        jitted: Function = jit(cache=cache)(function)
    except RuntimeError:  # no folder can hold the cache, so each process compiles for itself
        jitted = jit()(function)
    return jitted


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    """Logs the pause. Loading a kernel from the cache is no such event."""

    logged = False

    def on_start(self, _: Any) -> None:
        if not self.logged:
            self.logged = True
            logging.getLogger(__name__).info("compiling the solver for this machine")

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())

"""Numba's decorator with this package's options, in a form that keeps a function's types."""

from typing import Any, TypeVar

from numba import njit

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
    return _jit(function, no_cpython_wrapper=True, fastmath=_ANY_ORDER)


def _jit(function: Function, **options: Any) -> Function:
    """Kernels allocate nothing, and without reference counting they compile and run faster."""
    jit = njit(error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)
    jitted: Function = jit(function)
    return jitted

"""Numba's decorator with this package's options, in a form that keeps a function's types."""

from typing import TypeVar

from numba import njit

Function = TypeVar("Function")

# Kernels allocate nothing, and without reference counting they compile and run faster.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}


def compiled(function: Function) -> Function:
    """With arithmetic exactly as written."""
    kernel: Function = njit(**_OPTIONS)(function)
    return kernel


def vectorized(function: Function) -> Function:
    """With sums in any order, so that loops use SIMD."""
    kernel: Function = njit(**_OPTIONS, fastmath={"reassoc", "contract"})(function)
    return kernel

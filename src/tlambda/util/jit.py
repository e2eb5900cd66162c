"""Numba's decorator with this package's options. Only `lanes` also touches Numba's internals."""

import gc
import logging
import re
import zlib
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from llvmlite.binding import parse_assembly
from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

Function = TypeVar("Function")

allowance = 1_000_000
"""The operations that this process may still interpret. They take less time than starting Numba."""


class _Inner(JITCodeLibrary):  # type: ignore[misc]
    """The code of an inner kernel, which is left for the outermost caller to optimize and assemble.

    Numba would do both for it alone, and again as a part of each caller up the chain.
    """

    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = _relinked(self._final_module, "external", "linkonce_odr")
        # Numba still needs an address for the function's environment, which is a global variable.
        variables = map(str, self._final_module.global_variables)
        self._final_module = parse_assembly("\n".join(v for v in variables if "NumbaEnv" in v))


class _Outer(JITCodeLibrary):  # type: ignore[misc]
    """The code of a kernel that Python calls. As private functions, the inner ones shrink most."""

    def _optimize_final_module(self) -> None:
        _relinked(self._final_module, "linkonce_odr", "internal")
        super()._optimize_final_module()


def _relinked(module: Any, old: str, new: str) -> Any:
    for function in module.functions:
        if function.linkage.name == old and not function.is_declaration:
            function.linkage = new
    return module


class _Pipeline(Compiler):  # type: ignore[misc]
    """Numba's compiler, with these libraries. Loading a kernel from the cache does not use it."""

    def compile_extra(self, function: Any) -> Any:
        _announce()
        kind = _Inner if self.state.flags.no_cpython_wrapper else _Outer
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        resume = gc.enable if gc.isenabled() else gc.disable
        gc.disable()  # it would take a tenth of the time, and find little
        try:
            return super().compile_extra(function)
        finally:
            resume()


@cache
def _announce() -> None:
    logging.getLogger(__name__).info("compiling the solver for this machine")


_ANY_ORDER = {"reassoc", "contract"}
_INLINED: dict[str, Any] = {"forceinline": True, "fastmath": _ANY_ORDER}

# Kernels allocate nothing. Without reference counting (`_nrt`) a path takes a tenth less time, and
# without the unused wrappers compiling takes a fifth less. Numba documents neither.
_ALWAYS = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": _Pipeline,
}


def compiled(function: Function) -> Function:
    """With arithmetic exactly as written."""
    return _jit(function, cache=True, nogil=True)


def vectorized(function: Function) -> Function:
    """With sums in any order, so that loops use SIMD."""
    return _jit(function, cache=True, nogil=True, fastmath=_ANY_ORDER)


def inlined(function: Function) -> Function:
    """A kernel for an inner loop, where passing tuples of arrays would cost more than its work."""
    return _inner(function, **_INLINED)


def kernel(function: Function) -> Function:
    """Vectorized, for a function that other kernels call. Called from Python, it is interpreted."""
    return _inner(function, fastmath=_ANY_ORDER)


def dispatched(stub: Function) -> Function:
    """A kernel that runs the method of the same name of its first argument, a NamedTuple."""

    @wraps(stub)  # type: ignore[arg-type]
    def lookup(first: Any, *_: Any) -> Any:
        return getattr(first.instance_class, lookup.__name__)

    overload(stub, jit_options=_ALWAYS | _INLINED, strict=False)(lookup)
    return stub


def soonest(function: Any, operations: int) -> Any:
    """The kernel; or for a small job that would have to compile it first, its Python source."""
    global allowance
    if function.overloads or operations > allowance or _is_cached(function):
        return function
    allowance -= operations
    return np.errstate(all="ignore")(function.py_func)


def _is_cached(function: Any) -> bool:
    folder, module = function.stats.cache_path, function.__module__.rpartition(".")[2]
    pattern = f"{module}.*{function.__name__}_{_fingerprint()}*"
    return bool(folder) and any(Path(folder).glob(pattern))


def _inner(function: Function, **options: Any) -> Function:
    """The Python function, which compiled code takes for its compiled twin."""
    twin: Any = _jit(function, cache=False, no_cpython_wrapper=True, **options)
    vars(function).update(twin=twin, _numba_type_=twin._numba_type_)
    return function


def _jit(function: Function, cache: bool, **options: Any) -> Function:
    jit = partial(njit, **_ALWAYS, **options)
    function.__qualname__ += f"_{_fingerprint()}"  # type: ignore[attr-defined]
    try:
        jitted: Function = jit(cache=cache)(function)
    except RuntimeError:  # no folder can hold the cache, so each process compiles for itself
        jitted = jit()(function)
    return jitted


@cache
def _fingerprint() -> str:
    """Of all kernels' files and what those import. It goes into the names of the cache files.

    Numba watches only a kernel's own file. After an upgrade it would run stale code that came from
    another, or fail to read an index that names a class which has moved.
    """
    sources = {path: path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))}
    kernels = b"".join(text for text in sources.values() if b"util.jit" in text)
    imported = set(re.findall(rb"\.(\w+) import", kernels))
    others = (text for path, text in sources.items() if path.stem.encode() in imported)
    return f"{zlib.crc32(kernels + b''.join(others)):08x}"

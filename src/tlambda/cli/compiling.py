"""Say so when Numba compiles, without importing it for a command that never needs it."""

import sys
from functools import cache
from typing import Any

from tlambda.cli.terminal import note


def announce_compiling() -> None:
    sys.meta_path.insert(0, _KernelWatch())


class _KernelWatch:
    """An import hook that finds nothing; it only learns that the kernels are about to load."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "tlambda.util.jit":
            _listen()


@cache
def _listen() -> None:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            _announce()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())  # loading from the disk's cache is no such event


@cache
def _announce() -> None:
    note("compiling the solver for this machine; later runs reuse it")

"""Times one call per line of input, and answers with one line. glmnet.R does the same in R.

Libraries are imported and compiled once, by a warm-up. Each measurement then runs in a
forked copy of this process, which an alarm can end without losing that work.
"""

import os
import signal
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from contenders import PEERS, Case
from scipy import sparse

WINDOW, LONG = 0.2, 1.0
"""Calls are repeated for this many seconds, unless the first is this long."""


@cache
def prepare(name, folder):
    """Which of tlambda's kernels are loaded depends on the data's size."""
    if name == "ours":
        from tlambda.util import jit

        jit.allowance = 0  # or a small case would be interpreted after an install
    PEERS[name].call(Case.load(folder / ("case" if name == "ours" else "tiny")), 1e-3)


def timed(call, cap):
    signal.setitimer(signal.ITIMER_REAL, cap)
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds, answer


def measure(name, folder, tol, cap):
    """The least time of some calls."""
    call = partial(PEERS[name].call, Case.load(folder / "case"), tol)
    first, answer = timed(call, cap)
    times = []
    while first < LONG and sum(times) < WINDOW:
        times.append(timed(call, 10 * cap)[0])
    parts = [part.toarray() if sparse.issparse(part) else np.asarray(part) for part in answer]
    np.column_stack(parts or [[]]).tofile(folder / "answer")
    return min([first, *times])


def failure(error):
    return " ".join(f"failed: {type(error).__name__}: {error}".split())[:200]


def serve(line, replies):
    name, folder, tol, cap = line.rstrip("\n").split("\t")
    try:
        prepare(name, Path(folder))
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError)
        print("not installed" if absent else failure(error), file=replies, flush=True)
        return
    if os.fork() == 0:
        try:
            reply = measure(name, Path(folder), float(tol) or None, float(cap))
        except Exception as error:
            reply = failure(error)
        print(reply, file=replies, flush=True)
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.wait()[1]):
        reply = "stopped" if status == -signal.SIGALRM else f"failed: exit status {status}"
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # whatever a library prints must not pass for a reply
        for line in sys.stdin:
            serve(line, replies)

"""Times one call per line of input, and answers with one line. glmnet.R does the same in R.

Libraries are imported and compiled once, on a tiny case. Each measurement then runs in a
forked copy of this process, which an alarm can end without losing that work.
"""

import os
import signal
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from contenders import PEERS, Case
from scipy import sparse
from threadpoolctl import threadpool_limits


@cache
def prepare(name, folder):
    with threadpool_limits(1):  # OpenMP threads would not survive the fork
        PEERS[name].call(Case.load(folder / "tiny"), 1e-3)


def timed(call, cap):
    signal.setitimer(signal.ITIMER_REAL, cap)
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds, answer


def measure(name, folder, tol, threads, cap, window):
    """One call's time; or, given a `window`, the least of the further calls that fill it."""
    case = Case.load(folder / "case")._replace(threads=threads)
    if hasattr(os, "sched_setaffinity"):  # holds thread pools of any kind to the same cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])

    def call():
        return PEERS[name].call(case, tol)

    with threadpool_limits(threads):
        first, answer = timed(call, cap)
        times = []
        while sum(times) < window:
            times.append(timed(call, cap)[0])
    parts = [part.toarray() if sparse.issparse(part) else np.asarray(part) for part in answer]
    np.column_stack(parts or [[]]).tofile(folder / "answer")
    return min(times, default=first)


def failure(error):
    return " ".join(f"failed: {type(error).__name__}: {error}".split())[:200]


def serve(line, replies):
    name, folder, tol, threads, cap, window = line.rstrip("\n").split("\t")
    try:
        prepare(name, Path(folder))
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError)
        print("not installed" if absent else failure(error), file=replies, flush=True)
        return
    if os.fork() == 0:
        try:
            settings = float(tol) or None, int(threads), float(cap), float(window)
            reply = measure(name, Path(folder), *settings)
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

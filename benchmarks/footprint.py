"""Memory, growth with the number of rows, and start-up: each as a ratio to what it is held to."""

import subprocess
import sys
import timeit
import tracemalloc
from dataclasses import replace
from pathlib import Path

from cases import JOBS, SHAPES, TALL, make_case
from contenders import ours

DIABETES = Path(__file__).parents[1] / "examples" / "diabetes.csv"
README_COMMAND = ["verify", DIABETES, "--target", "y", "--penalty", "lasso", "--t", "50"]


def least_time(call, repeats):
    """After one warm-up."""
    return min(timeit.repeat(call, number=1, repeat=1 + repeats)[1:])


def memory(quick):
    for job in "lasso at one λ", "ridge at one λ", "lasso path":
        for shape in "tall", "wide":
            case = make_case(JOBS[job], SHAPES[shape].shrunk(20) if quick else SHAPES[shape])
            ours(case, None)
            tracemalloc.start()
            ours(case, None)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            what = f"peak memory beyond the input, {job}, {shape}"
            yield what, f"{peak / 1e6:.0f} MB", peak / case.X.nbytes, "X", "1 and the working set"


def growth(quick):
    def seconds(n):
        case = make_case(JOBS["lasso path"], replace(TALL, n=n))
        return least_time(lambda: ours(case, None), 2)

    n = 1000 if quick else TALL.n
    few, many = seconds(n), seconds(10 * n)
    yield f"lasso path, {10 * n} rows", f"{many:.2f} s", many / few, f"{n} rows", "about 10"


def start_up(quick):
    def seconds(*command):
        def call():
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        return least_time(call, 1 if quick else 4)

    base = seconds(sys.executable, "-c", "import cvxpy")
    program = Path(sys.executable).with_name("tlambda")
    for what, command, target in [
        ("`import tlambda`", [sys.executable, "-c", "import tlambda"], "1.3"),
        ("the README's command", [program, *README_COMMAND, "--scale", "standard"], "3"),
    ]:
        taken = seconds(*command)
        yield what, f"{taken:.2f} s", taken / base, "`import cvxpy`", target


FOOTPRINTS = {"memory": memory, "growth": growth, "start-up": start_up}

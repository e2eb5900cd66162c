"""Draw the figure and the table of docs/benchmarks.md from the data file of every benchmark."""

import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import median_low, mode
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from record import OURS, RESULTS

from tlambda.util.output import write_atomically

PAGE = Path(os.environ.get("BENCHMARK_PAGE", Path(__file__).parents[1] / "docs" / "benchmarks.md"))
START, END = "<!-- results -->", "<!-- end of results -->"
PACKAGES = ("numpy", "scikit-learn", "cvxpy", "celer", "skglm", "sortedl1", "spgl1")
HEADER = "Job", "tlambda", "Fastest peer", "Median", "Worst", "At loose defaults", "XᵀX alone"


class Ratio(NamedTuple):
    """Another library's time over ours, on one case."""

    value: float
    is_bound: bool
    library: str

    def __str__(self):
        unit = 10.0 ** (math.floor(math.log10(self.value)) - 1)  # two digits, rounded down
        return f"{'> ' * self.is_bound}{math.floor(self.value / unit + 0.01) * unit:.4g}×"


def ratios(job, *kinds):
    """For each case, that of the fastest library among some kinds of timing."""
    found = []
    for _, case in job.groupby("case", sort=False):
        is_ours = case["library"] == OURS
        ours, others = case[is_ours].iloc[0], case[~is_ours & case["kind"].isin(kinds)]
        if len(others) and ours["kind"] != "stopped":
            best = others.loc[others["seconds"].idxmin()]
            ratio = best["seconds"] / ours["seconds"]
            found.append(Ratio(ratio, best["kind"] == "stopped", best["library"]))
    return found


def table_row(name, job):
    ours = job[job["library"] == OURS]
    seconds = ours["seconds"].median()
    time = f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
    if stopped := (ours["kind"] == "stopped").sum():
        time = f"> {time} (stopped in {stopped} of {len(ours)})"
    cells = ["–"] * 3
    if equal := ratios(job, "accurate", "stopped"):
        finished = [ratio.library for ratio in equal if not ratio.is_bound]
        cells = [mode(finished) if finished else "all stopped", median_low(equal), min(equal)]
    others = (ratios(job, kind) for kind in ("default", "floor"))
    return [name, time, *cells, *(median_low(found) if found else "–" for found in others)]


def figure(jobs):
    jobs = {name: job for name, job in jobs.items() if ratios(job, "accurate", "stopped")}
    chart = Figure(figsize=(8, 1.2 + 0.22 * len(jobs)), layout="constrained")
    ax = chart.subplots()
    ax.axvline(1, color="0.6", linewidth=0.8)
    for i, job in enumerate(jobs.values()):
        for ratio in ratios(job, "default"):
            ax.plot(ratio.value, i, "|", color="C1")
        for ratio in ratios(job, "accurate", "stopped"):
            ax.plot(ratio.value, i, ">" if ratio.is_bound else "o", color="C0", markersize=5)
    ax.plot([], [], "o", color="C0", label="at equal accuracy")
    ax.plot([], [], ">", color="C0", label="at least: the peer was stopped")
    ax.plot([], [], "|", color="C1", label="peers at their loose defaults")
    ax.set_xscale("log", base=2)
    ax.set(xlabel="the fastest peer's time over tlambda's, for each case")
    ax.set(yticks=range(len(jobs)), yticklabels=list(jobs), ylim=(len(jobs), -1))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.grid(axis="y", color="0.92")
    chart.legend(loc="outside upper center", ncols=3, frameon=False)
    return chart


def machine():
    installed = {found.name: found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return (
        f"Measured on one core of {model[1] if model else platform.machine()}, with "
        f"{platform.system()}, Python {platform.python_version()}, {versions}."
    )


def publish():
    """Replace what stands between the page's markers."""
    jobs = dict(iter(pd.read_csv(RESULTS).groupby("job", sort=False)))
    (PAGE.parent / "images").mkdir(exist_ok=True)
    figure(jobs).savefig(PAGE.parent / "images" / "benchmarks.png", dpi=150)
    rows = [HEADER, ["---"] * len(HEADER), *(table_row(*item) for item in jobs.items())]
    table = "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
    text = f"![Speed beside the fastest peer](images/benchmarks.png)\n\n{table}\n\n{machine()}"
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    write_atomically(PAGE, f"{before}{START}\n\n{text}\n\n{END}{rest.split(END)[1]}")
    print(table)


if __name__ == "__main__":
    publish()

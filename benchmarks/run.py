"""Time tlambda beside its peers, and write the tables and the picture of docs/benchmarks.md.

Each row is saved as it ends, and saved rows are skipped, so a run can be stopped and resumed.
"""

import argparse
import json
import os
import platform
import re
import shutil
import tempfile
import time
from contextlib import closing
from importlib import metadata
from pathlib import Path

from cases import ROWS
from footprint import FOOTPRINTS
from publish import headline, publish
from race import Race, Workers
from threadpoolctl import threadpool_limits

from tlambda.util.output import write_atomically

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("numpy", "scikit-learn", "cvxpy", "celer", "skglm", "sortedl1", "spgl1")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="?", default="", help="a regular expression, such as 'path: wide|memory'")
    add("--threads", type=int, nargs="+", default=[1, 2], help="thread counts")
    add("--again", action="store_true", help="retime ours and the fastest peer in saved rows")
    add("--fresh", action="store_true", help="forget the chosen rows and redo every peer")
    add("--quick", action="store_true", help="shrunken data, written to build/: tests the harness")
    add("--adelie", default=os.environ.get("ADELIE_PYTHON", ""), help="a Python that has adelie")
    add("--patience", type=float, default=1.2, help="stop a peer this far past deciding its row")
    add("--floor", type=float, default=3.0, help="seconds that the fastest peer may always take")
    add("--limit", type=float, default=60.0, help="seconds that no peer may exceed")
    add("--window", type=float, default=0.4, help="seconds of repeats after the warm-up")
    if parser.parse_args().quick:
        parser.set_defaults(window=0.01, floor=0.5, limit=2.0)
    options = parser.parse_args()
    if options.adelie and not shutil.which(options.adelie):
        parser.error(f"--adelie {options.adelie} is not a program")
    if not any(re.search(options.rows, str(name)) for name in [*ROWS, *FOOTPRINTS]):
        parser.error("no row matches; they are:\n" + "\n".join(map(str, [*ROWS, *FOOTPRINTS])))
    return options


def machine():
    installed = {found.name: found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{platform.system()}, Python {platform.python_version()}, with {versions}."
    )


def time_row(row, records, workers, options):
    record = {} if options.fresh else records.get(str(row), {})
    done = [n for n, entries in record.get("threads", {}).items() if "excess" in entries["ours"]]
    counts = [n for n in options.threads if options.again or str(n) not in done]
    if not counts:
        return
    with tempfile.TemporaryDirectory() as folder:
        race = Race(row, Path(folder), workers, options)
        for threads in counts:
            start = time.monotonic()
            race.race(record, threads)
            cells = " | ".join(headline(row, record["threads"][str(threads)]))
            print(f"{row} [{threads}] {cells} (took {time.monotonic() - start:.0f} s)", flush=True)
    records[str(row)] = record


def main():
    options = parse_options()
    saved, page = ROOT / "benchmarks" / "results.json", ROOT / "docs" / "benchmarks.md"
    if options.quick:
        (scratch := ROOT / "build" / "benchmarks").mkdir(parents=True, exist_ok=True)
        saved, page = scratch / saved.name, Path(shutil.copy(page, scratch))
    results = {"machine": machine(), "rows": {}, "footprints": {}}
    if saved.exists():
        results |= json.loads(saved.read_text())

    # One thread here, so that no idle BLAS thread spins while a worker is being timed.
    with closing(Workers(options.adelie)) as workers, threadpool_limits(1):
        try:
            for name, measure in FOOTPRINTS.items():
                wanted = options.again or options.fresh or name not in results["footprints"]
                if wanted and re.search(options.rows, name):
                    results["footprints"][name] = list(measure(options.quick))
                    write_atomically(saved, json.dumps(results, indent=1))
            for row in (row for row in ROWS if re.search(options.rows, str(row))):
                time_row(row, results["rows"], workers, options)
                write_atomically(saved, json.dumps(results, indent=1))
        finally:
            publish(results, page)
            print(f"wrote {page}")


if __name__ == "__main__":
    main()

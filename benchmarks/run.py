"""Time tlambda beside its peers under squared loss, and rewrite docs/benchmarks.md.

Each case is saved as it ends. So is the tolerance that each peer needed, which spares later runs
the search for it.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from cases import JOBS
from publish import publish
from race import Race, Workers
from record import RESULTS, record
from threadpoolctl import threadpool_limits

from tlambda.util.output import write_atomically

TOLERANCES = RESULTS.with_name("tolerances.json")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="?", default="", help="a regular expression, such as 'path, wide'")
    add("--adelie", default=os.environ.get("ADELIE_PYTHON", ""), help="a Python that has adelie")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="a case of each job for each")
    add("--shrink", type=int, default=1, help="divide n and p by this, and publish nothing")
    options = parser.parse_args()
    if options.adelie and not shutil.which(options.adelie):
        parser.error(f"--adelie {options.adelie} is not a program")
    options.jobs = [job for job in JOBS if re.search(options.jobs, str(job))]
    if not options.jobs:
        parser.error("no job matches; they are:\n" + "\n".join(map(str, JOBS)))
    return options


def main():
    options = parse_options()
    tolerances = json.loads(TOLERANCES.read_text("utf-8")) if TOLERANCES.exists() else {}
    # One thread here, so that no idle BLAS thread spins while a worker is being timed.
    with closing(Workers(options.adelie)) as workers, threadpool_limits(1):
        for seed in options.seeds:
            for job in options.jobs:
                data = job.draw(seed).shrunk(options.shrink)
                digits = tolerances.setdefault(f"{job}: {data}", {})
                hints = next(v for k, v in tolerances.items() if k.startswith(f"{job}: "))
                with tempfile.TemporaryDirectory() as folder:
                    timings = Race(job, data, Path(folder), workers).timings(digits, hints)
                if options.shrink > 1:
                    print(job, data, *timings, sep="\n  ")
                    continue
                record(str(job), str(data), timings)
                lines = (
                    f"{json.dumps(k, ensure_ascii=False)}: {json.dumps(v)}"
                    for k, v in tolerances.items()
                )
                write_atomically(TOLERANCES, "{\n" + ",\n".join(lines) + "\n}\n")
    if options.shrink == 1:
        publish()


if __name__ == "__main__":
    main()

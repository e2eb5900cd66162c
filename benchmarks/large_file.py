"""Fit a Parquet file far larger than a memory cap, and check streaming against Dask and memory.

    python benchmarks/large_file.py [--rows 20000000] [--columns 50] [--cap 1.5] [--folder DIR]

It needs Linux, the `dask` extra, and 8 bytes of disk for each number. The cap is on the address
space, which is stricter than one on resident memory. The comparison in memory holds the data
twice; where that exceeds --memory, all three ways are also compared on fewer rows.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.distributed import Client, LocalCluster

import tlambda as tl

GROUP_ROWS = 250_000
BUDGET = 6.0
AGREEMENT = 1e-9


def generate(file, rows, columns):
    """Correlated columns with large means and mixed units, a row group at a time."""
    random = np.random.default_rng(0)
    coef = np.where(np.arange(columns) % 5 == 0, random.normal(size=columns), 0)
    units = np.geomspace(1e-2, 1e2, columns)[:, None]
    schema = pa.schema((name, pa.float64()) for name in [*(f"x{j}" for j in range(columns)), "y"])
    with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for start in range(0, rows, GROUP_ROWS):
            n = min(GROUP_ROWS, rows - start)
            X = random.normal(size=(columns, n)) + random.normal(size=n)
            y = coef @ X + random.normal(size=n)
            writer.write_table(pa.table([*((X + 100) * units), y], schema=schema))


def by_command(file, cap):
    """The command's answer under the cap, and its peak resident memory in bytes."""
    options = ["--target", "y", "--t", str(BUDGET), "--scale", "standard", "--json"]
    # A process inherits its parent's peak, so the command reports its own as it exits.
    program = (
        "import atexit, sys; from tlambda.cli import main; "
        "atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read())); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "fit", str(file), *options],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"the command failed under the cap:\n{done.stderr}")
    fit, peak = json.loads(done.stdout), int(done.stderr.split("VmHWM:")[1].split()[0])
    return (np.array(list(fit["coef"].values())), fit["intercept"], fit["lam"], fit["rss"]), peak


def solved(X, y):
    fit = tl.Problem(X, y, tl.Lasso(), scale="standard").constrained(BUDGET)
    return fit.coef, fit.intercept, fit.lam, fit.rss


def by_dask(file):
    host = "127.0.0.1"
    cluster = LocalCluster(host=host, threads_per_worker=1, dashboard_address=f"{host}:0")
    with cluster, Client(cluster):
        frame = dd.read_parquet(file, split_row_groups=True)
        return solved(frame.drop(columns="y"), frame["y"])


def in_memory(file):
    parquet = pq.ParquetFile(file)
    data = np.empty((parquet.metadata.num_rows, parquet.metadata.num_columns))
    for k in range(parquet.num_row_groups):
        data[k * GROUP_ROWS : (k + 1) * GROUP_ROWS] = parquet.read_row_group(k).to_pandas()
    return solved(data[:, :-1], data[:, -1])


def run(file, rows, columns, cap, ways):
    """Whether every way agrees with the command."""
    generate(file, rows, columns)
    print(f"{rows:,} x {columns}, {file.stat().st_size / 1e9:.2f} GB on disk")
    start = time.perf_counter()
    streamed, peak = by_command(file, cap)
    print(f"  command    {time.perf_counter() - start:6.1f} s  peak resident {peak / 1e6:.2f} GB")
    differences = []
    for way in ways:
        start, pairs = time.perf_counter(), zip(way(file), streamed, strict=True)
        differences.append(max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs))
        seconds = time.perf_counter() - start
        print(f"  {way.__name__:<9}  {seconds:6.1f} s  differs by {differences[-1]:.1e}")
    return max(differences) <= AGREEMENT


def main():
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--cap", type=float, default=1.5, help="for the command, in GB")
    parser.add_argument("--memory", type=float, default=0.8 * physical, help="for NumPy, in GB")
    parser.add_argument("--folder", help="where the temporary file goes")
    options = parser.parse_args()

    fitting = min(options.rows, int(options.memory * 1e9 / (17 * (options.columns + 1))))
    plans = {options.rows: [by_dask]} | {fitting: [by_dask, in_memory]}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        file, cap = Path(folder, "large.parquet"), int(options.cap * 1e9)
        agreed = [run(file, rows, options.columns, cap, ways) for rows, ways in plans.items()]
    if not all(agreed):
        sys.exit(f"the answers differ by more than {AGREEMENT:g}")


if __name__ == "__main__":
    main()

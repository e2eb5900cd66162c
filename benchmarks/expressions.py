"""Time penalties that a user writes, beside the catalogue and plain cvxpy, as a Markdown table.

python benchmarks/expressions.py [REGEX] [--limit SECONDS]

Both sides of a row run on one thread, each in a forked process that is stopped at the limit.
"""

import argparse
import multiprocessing
import re
import resource
import time
from functools import cache, partial

import cvxpy as cp
import numpy as np
from cases import Data
from publish import figure
from threadpoolctl import threadpool_limits

import tlambda as tl

WIDE, WIDER, WIDEST = (140, 1800), (300, 5000), (500, 20_000)
TINY, TALL, DIABETES = (60, 300), (5000, 100), (442, 10)


def windows(b, overlap=1):
    """A row for each ten neighbouring coefficients, or two of a few. Each is in `overlap` rows."""
    width = 10 if b.size > 10 else 2
    places = np.arange(0, b.size - width + 1, width // overlap)[:, None] + np.arange(width)
    return cp.reshape(b[places.ravel()], places.shape, order="C")


EXPRESSIONS = {
    "Huber": lambda b: cp.sum(cp.huber(b, 0.05)) * 10,
    "lasso + fused": lambda b: cp.norm1(b) + cp.norm1(cp.diff(b)),
    "groups' maxima": lambda b: 4 * cp.sum(cp.max(cp.abs(windows(b)), axis=1)),
    "overlapping groups": lambda b: cp.sum(cp.norm(windows(b, 2), axis=1)),
    "lasso + 3 largest": lambda b: cp.norm1(b) + cp.sum_largest(cp.abs(b), 3),
    "power 1.5": lambda b: cp.sum(cp.abs(b) ** 1.5),
}
CATALOGUED = {
    "lasso": (cp.norm1, lambda p: tl.Lasso()),
    "elastic net": (
        lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4,
        lambda p: tl.ElasticNet(0.5),
    ),
    "group lasso": (
        lambda b: np.sqrt(10) * cp.sum(cp.norm(windows(b), axis=1)),
        lambda p: tl.GroupLasso(np.arange(p) // 10),
    ),
}


@cache
def data(shape):
    """X, y and the lasso's lam_max."""
    bundled = "diabetes" if shape == DIABETES else None
    X, y = Data(*shape, 0.5, 0, seed=7, bundled=bundled).arrays()
    return X, y, tl.Problem(X, y, tl.Lasso()).lam_max


def fit(penalty, shape):
    X, y, top = data(shape)
    return tl.Problem(X, y, penalty).penalized(top / 20)


def path(penalty, points, shape, subject_to=None):
    X, y, top = data(shape)
    problem = tl.Problem(X, y, penalty, subject_to=subject_to)
    problem.path(lams=top * np.geomspace(0.5, 0.01, points))


def named(make, call, shape):
    return call(make(shape[1]), shape)


def plain(g, shape, both_forms=False):
    X, y, top = data(shape)
    b = cp.Variable(shape[1])
    loss = cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ b)
    cp.Problem(cp.Minimize(loss + top / 20 * g(b))).solve(cp.CLARABEL)
    if both_forms:
        cp.Problem(cp.Minimize(loss), [g(b) <= g(b).value]).solve(cp.CLARABEL)


def verify(penalty, shape):
    X, y, top = data(shape)
    assert tl.verify(tl.Problem(X, y, penalty), lam=top / 20).ok


def cross_validate(penalty, shape):
    tl.cross_validate(tl.Problem(*data(shape)[:2], penalty))


def slack_budget(shape):
    tl.Problem(*data(shape)[:2], tl.ElasticNet(0.5)).constrained(1e6)


def rows():
    """The job, its shape, our call, and the peer's name, call and number of such calls."""
    lasso_path = partial(path, tl.Lasso(), 100)
    for name, (g, make) in CATALOGUED.items():
        twin = partial(named, make, lambda penalty, shape: path(penalty, 100, shape))
        yield f"path of 100, {name}", WIDE, partial(path, tl.penalty(g), 100), "catalogue", twin, 1
    signed = partial(lasso_path, subject_to=lambda b: [b >= 0])
    yield "path of 100, lasso with b >= 0", WIDE, signed, "catalogue", lasso_path, 1
    for name, g in EXPRESSIONS.items():
        own, peer = tl.penalty(g), partial(plain, g)
        for shape in WIDE, WIDER, TALL:
            yield f"one fit, {name}", shape, partial(fit, own), "cvxpy", peer, 1
        yield f"one fit, {name}", WIDEST, partial(fit, own), None, None, 0
        yield f"path of 20, {name}", WIDE, partial(path, own, 20), "cvxpy", peer, 20
        yield f"cross-validation, {name}", DIABETES, partial(cross_validate, own), None, None, 0
    for name, (g, make) in CATALOGUED.items():
        ours = partial(named, make, verify)
        yield f"verify, {name}", WIDE, ours, "cvxpy", partial(plain, g, both_forms=True), 1
        yield f"verify, {name}", WIDEST, ours, None, None, 0
    for name in "lasso + fused", "groups' maxima":
        peer = partial(plain, g := EXPRESSIONS[name], both_forms=True)
        yield f"verify, {name}", WIDE, partial(verify, tl.penalty(g)), "cvxpy", peer, 1
    yield "slack budget, elastic net", (200, 20_000), slack_budget, None, None, 0


@cache
def measure(call, shape, limit):
    """Seconds, the least of up to five calls, and the process's peak memory in GB."""

    def child(pipe):
        if shape != DIABETES:  # for the others, loading code would be a large part of one call
            call(TINY)
        data(shape)
        times = []
        while len(times) < 5 and sum(times) < 0.5:
            start = time.perf_counter()
            call(shape)
            times.append(time.perf_counter() - start)
        pipe.send((min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child, args=(theirs,))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(limit) else (np.inf, np.nan)
    except EOFError:
        return np.nan, np.nan
    finally:
        process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="?", default="", help="such as 'one fit.*140'")
    parser.add_argument("--limit", type=float, default=60.0)
    options = parser.parse_args()
    path(tl.Lasso(), 3, TINY)  # loads Numba once, for all the children

    def shown(seconds):
        return f"> {options.limit:g}" if seconds == np.inf else f"{seconds:.3g}"

    print("| Job | Data | Seconds | GB | Peer, seconds | Ratio |\n|---|---|--:|--:|--:|--:|")
    for job, shape, ours, peer, theirs, count in rows():
        size = "{:,} × {:,}".format(*shape)
        if re.search(options.jobs, f"{job}: {size}"):
            (seconds, memory), beside = measure(ours, shape, options.limit), ["", ""]
            if peer:
                other = measure(theirs, shape, options.limit)[0]
                ratio = figure(count * min(other, options.limit) / seconds, down=True) + "×"
                beside = [f"{peer}, {shown(count * other)}", "> " * (other == np.inf) + ratio]
            cells = job, size, shown(seconds), f"{memory:.1f}" if memory > 0 else "", *beside
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

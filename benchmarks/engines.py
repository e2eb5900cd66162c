"""Time a job with and without each native engine. An engine stays if it buys at least 2x.

python benchmarks/engines.py [PATTERN]
"""

import re
import sys
from functools import partial
from unittest.mock import patch

import cvxpy as cp
import numpy as np
from draws import timed
from scipy import sparse
from threadpoolctl import threadpool_limits

import tlambda as tl
from tlambda.solvers import plan

QUADRATIC = "tlambda.solvers.quadratic"
LIMIT = 20


def without_engine(name):
    """The plan with one row taken out of its tables."""

    def others(rows):
        return tuple(row for row in rows if not re.search(name, row[1]))

    solvers = {loss: others(rows) for loss, rows in plan.SOLVERS.items()}
    return patch.multiple(plan, ENGINES=others(plan.ENGINES), SOLVERS=solvers)


def without_method(name, result):
    """An engine whose method declines, by always returning this result."""
    return patch(f"{QUADRATIC}.{name}", return_value=result)


def data(n, p, K=1, density=None, correlation=0.5):
    random = np.random.default_rng(0)
    if density:
        X = sparse.random_array((n, p), density=density, format="csc", rng=random)
    else:
        X = random.normal(size=(n, p))
        for j in range(1, p):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    signal = X[:, random.choice(p, min(p // 4, 500 if density else 30))]
    signal = signal @ random.normal(size=(signal.shape[1], K))
    return X, np.squeeze(signal / signal.std() + random.normal(size=(n, K)) / 3)


def signal(n):
    random = np.random.default_rng(0)
    return sparse.eye_array(n), np.sin(np.linspace(0, 12, n)) + random.normal(size=n) / 3


def classes(n, p):
    X, y = data(n, p)
    return X, y > 0


def path(draw, penalty, ratio=0.01, **options):
    X, y = draw()
    return lambda: tl.Problem(X, y, penalty, **options).path(ratio=ratio)


def fit(draw, penalty, lam, **options):
    X, y = draw()
    return lambda: tl.Problem(X, y, penalty, **options).penalized(lam)


def positive(b):
    return [b >= 0]


WIDE, TALL, SMALL = partial(data, 300, 5000), partial(data, 5000, 300), partial(data, 400, 60)
SPARSE = partial(data, 6000, 40_000, density=0.002)
POWER = tl.penalty(lambda b: cp.sum(cp.power(cp.abs(b), 1.5)))
NARROW = tl.losses.Huber(0.01)

# The part, how it is taken out, and a job that it is there for.
ROWS = {
    "by_response.py": (without_engine("ByResponse"), partial(path, partial(WIDE, 5), tl.Lasso())),
    "sparse_lasso.py": (without_engine("SparseLasso"), partial(path, SPARSE, tl.Lasso())),
    "homotopy/": (
        without_engine("Homotopy"),
        partial(path, partial(data, 200, 200), tl.Lasso(), 1e-4),
    ),
    "homotopy/rough.py": (
        without_method("homotopy.engine.Homotopy._jump", None),
        partial(fit, partial(data, 2000, 2000), tl.Lasso(), 5.0),
    ),
    "spectral/": (without_engine("Spectral"), partial(fit, WIDE, tl.Ridge(), 10.0)),
    "signal.py": (
        without_engine("OneProx"),
        partial(fit, partial(signal, 100_000), tl.FusedLasso(), 5.0, intercept=False),
    ),
    "generalized_lasso/": (
        without_engine("Generalized"),
        partial(path, partial(signal, 1000), tl.TrendFilter(1), 1e-4, intercept=False),
    ),
    "blocks/": (
        without_engine("BlockDescent"),
        partial(path, WIDE, tl.GroupLasso(np.arange(5000) // 10)),
    ),
    "blocks/dual_newton.py": (
        without_method("blocks.engine.BlockSubproblem._is_wide", False),
        partial(path, WIDE, tl.ElasticNet(0.02), 1e-3),
    ),
    "blocks/, several λ in a sweep": (
        without_method("blocks.engine.BlockSubproblem._follow_sparse", np.zeros((0, 0))),
        partial(path, SPARSE, tl.Lasso()),
    ),
    "separable.py": (
        without_engine(":Separable"),
        partial(path, WIDE, tl.ElasticNet(), subject_to=positive),
    ),
    "smooth.py": (without_engine("smooth:"), partial(fit, WIDE, POWER, 10.0)),
    "proximal.py": (
        without_engine(":Proximal$"),
        partial(path, SMALL, tl.Slope(np.linspace(2, 1, 60))),
    ),
    "splitting.py": (
        patch(f"{QUADRATIC}.proximal.FACTOR_LIMIT", 0),
        partial(path, partial(data, 200, 100, 10, correlation=0.95), tl.Nuclear(), 1e-3),
    ),
    "batch_newton/": (
        without_engine("Batches"),
        partial(path, partial(classes, 300, 5000), tl.Lasso(), loss="logistic"),
    ),
    "narrow_huber.py": (
        without_engine("NarrowHuber"),
        partial(fit, WIDE, tl.Lasso(), 0.1, loss=NARROW),
    ),
    "square_root.py": (
        without_engine("RootOfSquares"),
        partial(fit, WIDE, tl.Lasso(), 2.0, loss=tl.losses.SquareRoot()),
    ),
    "quantile.py": (
        without_engine("QuantileLasso"),
        partial(path, SMALL, tl.Lasso(), loss=tl.losses.Quantile()),
    ),
}


def seconds(call):
    """The quickest of a few calls, the first of which may compile; inf past the limit."""
    times = [timed(call, 3 * LIMIT)[0]]
    while len(times) < 2 or (sum(times[1:]) < 1 and len(times) < 10):
        times.append(timed(call, LIMIT)[0] if times[0] < LIMIT else times[0])
    return min(times)


if __name__ == "__main__":
    for part, (removal, job) in ROWS.items():
        if re.search("".join(sys.argv[1:]), part):
            with threadpool_limits(1):
                ours = seconds(call := job())
                with removal:
                    other = seconds(call)
            print(
                f"{part:32} {ours:7.3f} s, without {other:7.3f} s: {other / ours:.1f}x", flush=True
            )

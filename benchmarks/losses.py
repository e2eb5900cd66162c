"""Paths of 100 λ under other losses, beside other libraries and beside our own plainer jobs.

    python benchmarks/losses.py --adelie /path/to/a/python/with/adelie

Each peer runs in a process of its own, on one thread. Its tolerance is tightened until its
objective is within 1e-8 of the best at every λ; it is stopped once it has lost by more than the
target. `--shrink 10` is a quick trial, and `--only logistic` chooses cases by a word.
"""

import argparse
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from record import OURS, Timing, record
from scipy import sparse
from scipy.special import expit, logsumexp, xlogy
from threadpoolctl import threadpool_limits

import tlambda as tl

HERE, ACCURACY, CLASSES = Path(__file__).parent, 1e-8, 5
START_UP = 120
"""The seconds that a peer may take to load and compile."""

LOOSEST, TIGHTEST = (
    {"glmnet": 1e-8, "adelie": 1e-8, "glum": 1e-3, "skglm": 1e-3, "quantreg": 1e-6},
    1e-15,
)
"""The first tolerance that is tried, and the last. scikit-learn's linear programs take none."""


def sparse_columns(pattern, n, p, random):
    """Gaussian entries, scattered evenly; or, by Zipf's law, tf-idf of text or one-hot factors."""

    def zipf(levels, *shape):
        shares = 1 / np.arange(1, levels + 1)
        return random.choice(levels, shape, p=shares / shares.sum())

    if pattern == "scattered":
        return sparse.random_array(
            (n, p), density=10 / n, format="csc", rng=random, data_sampler=random.normal
        )
    if pattern == "text":
        columns = zipf(p, n, 120)
    else:
        sizes = np.diff(np.geomspace(8, p + 8, 31).round().astype(int))
        columns = np.column_stack([zipf(k, n) for k in sizes]) + sizes.cumsum() - sizes
    rows = np.repeat(np.arange(n), columns.shape[1])
    X = sparse.csc_array((np.ones(rows.size), (rows, columns.ravel())), (n, p))
    if pattern == "text":
        counts = np.diff(X.indptr)
        X.data *= np.repeat(1 + np.log((1 + n) / (1 + counts)), counts)
        X.data /= np.sqrt(X.power(2).sum(axis=1))[X.indices]
    return X


class Case(NamedTuple):
    loss: str
    n: int
    p: int
    rho: float
    ratio: float
    """The least λ over lam_max."""
    penalty: str = "lasso"
    pattern: str = ""
    """For sparse X, a kind that `sparse_columns` draws."""

    def __str__(self):
        kind = self.pattern or f"correlation {self.rho}"
        return f"{self.loss}, {self.penalty}, {self.n} x {self.p}, {kind}"

    def arrays(self):
        """AR(1) columns, of which up to 50 matter; or sparse ones, of which 500 do."""
        random, (n, p) = np.random.default_rng(self.n + self.p), self[1:3]
        if self.pattern:
            X = sparse_columns(self.pattern, n, p, random)
        else:
            X = random.normal(size=(p, n)).T
            for j in range(1, p):
                X[:, j] = self.rho * X[:, j - 1] + np.sqrt(1 - self.rho**2) * X[:, j]
        coef, count = np.zeros((p, CLASSES)), min(p // 5, 500 if self.pattern else 50)
        shares = np.diff(X.indptr) / X.nnz if self.pattern else None  # common columns matter more
        coef[random.choice(p, count, False, shares)] = random.normal(size=(count, CLASSES))
        signals = X @ coef / (X @ coef).std(axis=0)
        if self.loss == "cox":  # about a third are censored
            death, end = random.exponential([np.exp(-signals[:, 0]), np.full(n, 3)])
            return X, np.column_stack([np.minimum(death, end), death <= end])
        if self.loss in ("gamma", "tweedie"):  # in dollars; a policy has 0.3 claims or so
            claims = random.poisson(0.3, n) if self.loss == "tweedie" else 1
            return X, random.gamma(2 * claims, 1000 * np.exp(signals[:, 0]))
        y = {
            "logistic": random.random(n) < expit(3 * signals[:, 0]),
            "poisson": random.poisson(np.exp(signals[:, 0])),
            "multinomial": (2 * signals + random.gumbel(size=signals.shape)).argmax(axis=1),
            "squared": 3 * signals + random.normal(size=signals.shape),
        }.get(self.loss, 3 * signals[:, 0] + random.standard_t(3, n))
        return X, y[:, 0] if (self.loss, self.penalty) == ("squared", "lasso") else 1.0 * y

    @property
    def options(self):
        return {
            "penalty": tl.Lasso() if self.penalty == "lasso" else tl.RowGroups(),
            "loss": self.loss,
        }

    def objectives(self, X, y, lams, answer):
        """Above that of a perfect fit, from each λ's coefficients with their intercepts last."""
        values = []
        for lam, flat in zip(lams, answer.reshape(lams.size, -1), strict=True):
            theta = flat.reshape(self.p + 1, -1)
            eta, Y = X @ theta[:-1] + theta[-1], y.reshape(self.n, -1)
            r = np.abs(Y - eta)
            match self.loss:
                case "logistic":
                    loss = np.logaddexp(0, eta) - Y * eta
                case "poisson":
                    loss = np.exp(eta) - Y * eta - Y + xlogy(Y, Y)
                case "gamma":
                    loss = Y * np.exp(-eta) + eta - 1 - np.log(Y)
                case "tweedie":
                    loss = 2 * Y * np.exp(-eta / 2) + 2 * np.exp(eta / 2) - 4 * np.sqrt(Y)
                case "multinomial":
                    loss = logsumexp(eta, axis=1) - eta[np.arange(self.n), y.astype(int)]
                case "cox":  # no times tie
                    eta, status = np.c_[eta, y[:, 1]][np.argsort(-y[:, 0])].T
                    loss = status * (np.logaddexp.accumulate(eta) - eta)
                case "huber":
                    loss = np.where(r <= 1, r**2, 2 * r - 1)
                case _:
                    loss = {"squared": r**2, "quantile": r / 2, "sqrt": np.linalg.norm(r)}[
                        self.loss
                    ]
            order = 1 if self.penalty == "lasso" else 2
            values.append(loss.sum() + lam * np.linalg.norm(theta[:-1], order, axis=1).sum())
        return np.array(values)


TALL, WIDE, SQUARE = (20_000, 500, 0.6, 1e-3), (500, 20_000, 0.6, 1e-2), (2000, 2000, 0.6, 1e-2)
LESS_TALL, LESS_WIDE = (5000, 200, 0.6, 1e-3), (300, 5000, 0.6, 1e-2)
SPARSE = {
    loss: [
        Case(loss, 8000, 60_000, 0, ratio, "lasso", pattern)
        for pattern, ratio in (("scattered", 1e-2), ("text", 1e-2), ("one-hot", 1e-3))
    ]
    for loss in ("squared", "logistic")
}
GLM = "adelie", "glmnet"
JOBS = {
    "Logistic and Poisson lasso path, tall": (
        3,
        GLM,
        [Case("logistic", *TALL), Case("poisson", *TALL)],
    ),
    "Logistic and Poisson lasso path, wide and square": (
        2,
        GLM,
        [Case(loss, *shape) for loss in ("logistic", "poisson") for shape in (WIDE, SQUARE)],
    ),
    "Lasso path, sparse with thousands selected": (2, GLM, SPARSE["squared"]),
    "Logistic lasso path, sparse": (2, GLM, SPARSE["logistic"]),
    "Cox lasso path, tall": (2, GLM, [Case("cox", *TALL), Case("cox", *LESS_TALL)]),
    "Cox lasso path, wide and square": (3, GLM, [Case("cox", *WIDE), Case("cox", *SQUARE)]),
    "Gamma and Tweedie lasso path": (
        3,
        ["glum", "glmnet"],
        [Case(loss, *shape) for loss in ("gamma", "tweedie") for shape in (LESS_TALL, LESS_WIDE)],
    ),
    "Multinomial path": (
        2,
        GLM,
        [Case("multinomial", *LESS_TALL), Case("multinomial", *LESS_WIDE, "row groups")],
    ),
    "Path for several responses": (
        2,
        GLM,
        [Case("squared", *shape, "row groups") for shape in (LESS_TALL, LESS_WIDE)],
    ),
    "Huber and square-root lasso path": (
        2,
        ["skglm"],
        [Case("huber", *LESS_TALL), Case("huber", *LESS_WIDE), Case("sqrt", *LESS_TALL)],
    ),
    "Quantile lasso path": (
        10,
        ["quantreg", "scikit-learn"],
        [Case("quantile", 1000, 100, 0.6, 1e-3), Case("quantile", 100, 500, 0.6, 1e-2)],
    ),
}
"""Each job's target, peers and cases."""

OWN = {
    "logistic": lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta),
    "poisson": lambda eta, y: cp.exp(eta) - cp.multiply(y, eta),
    "huber": lambda eta, y: cp.huber(y - eta),
}
PAIRS = {
    "A smooth loss as an expression": (
        "by name",
        {n: {"loss": tl.loss(f)} for n, f in OWN.items()},
    ),
    "Logistic lasso with b >= 0": ("without it", {"logistic": {"subject_to": lambda b: [b >= 0]}}),
    "Huber loss with y in dollars": ("quantile loss", {"quantile": {"loss": "huber"}}),
}
"""Jobs whose peer is a plainer job of ours: its name, and what changes under each of its losses."""


def our_path(X, y, ratio, **options):
    """The path, and the least of three times, of which the first may compile."""
    lams, times = tl.Problem(X, y, **options).lam_max * np.geomspace(1, ratio, 100), []
    for _ in range(3):
        start = time.process_time()
        path = tl.Problem(X, y, **options).path(lams=lams)
        times.append(time.process_time() - start)
    return path, Timing(OURS, min(times), error=max(fit.certificate.gap for fit in path))


def measure_pair(job, case, _):
    (peer, changes), (X, y) = PAIRS[job], case.arrays()
    y = 5e4 * y if case.loss == "quantile" else y
    plain = our_path(X, y, case.ratio, **case.options)[1]._replace(library=peer)
    ours = our_path(X, y, case.ratio, **case.options | changes[case.loss])[1]
    record(job, str(case), [ours, plain])


def race(case, folder, name, python, cap, excess):
    """A peer's timings: at its defaults, and at the loosest tolerance that is accurate."""
    script = ["Rscript", HERE / "losses.R"] if name in ("glmnet", "quantreg") else None
    command = script or [python if name == "adelie" else sys.executable, HERE / "losses_peers.py"]
    if not shutil.which(command[0]):
        return print(f"{name} is not installed") or []
    arguments = [name, folder, case.loss, case.penalty, str(case.n), str(case.p)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command + arguments, env=alone, **pipes) as peer:

        def reply(seconds):
            return (
                peer.stdout.readline() if select.select([peer.stdout], [], [], seconds)[0] else None
            )

        def run(tolerance, kind):
            print(tolerance, file=peer.stdin, flush=True)
            if reply(cap) is None:
                return Timing(name, cap, "stopped", tolerance)
            line = peer.stdout.readline()  # the cap leaves out the writing of the answer
            return Timing(
                name, float(line), kind, tolerance, excess(np.fromfile(folder / "answer"))
            )

        try:
            if not reply(START_UP):
                return print(f"{name} did not start") or []
            timings = [run(0.0, "default")] if name in (*GLM, "glum") else []
            if timings and timings[0].kind == "stopped":
                return timings
            tolerance = LOOSEST.get(name, TIGHTEST)
            while tolerance > TIGHTEST / 2:
                timing = run(tolerance, "accurate")
                if timing.kind == "stopped" or timing.error <= ACCURACY:
                    return [*timings, timing]
                # The error falls about as the tolerance does, or for skglm as its square.
                digits = np.log10(timing.error / ACCURACY) / (2 if name == "skglm" else 1)
                tolerance /= 10 ** max(np.floor(digits), 1)
            print(f"{name} never came within {ACCURACY:g}")
            return timings
        finally:
            peer.kill()


def measure(job, case, options):
    target, peers, _ = JOBS[job]
    X, y = case.arrays()
    path, timing = our_path(X, y, case.ratio, **case.options)
    lams = path.lams
    coefs = path.coefs.reshape(lams.size, case.p, -1)
    ours = np.concatenate([coefs, path.intercepts.reshape(lams.size, 1, -1)], axis=1)
    best = case.objectives(X, y, lams, ours)

    def excess(answer):
        is_whole = answer.size == ours.size and np.isfinite(answer).all()
        return (case.objectives(X, y, lams, answer) / best - 1).max() if is_whole else np.inf

    timings, cap = [timing], max(options.patience * target * timing.seconds, 2.0)
    with tempfile.TemporaryDirectory() as folder:
        parts = {"X": X.data, "rows": X.indices, "starts": X.indptr} if case.pattern else {"X": X.T}
        for name, array in (parts | {"y": y.T, "lams": lams}).items():
            np.ascontiguousarray(array, float).tofile(Path(folder, name))
        for name in peers:
            if (name, case.loss, case.penalty) == ("adelie", "multinomial", "lasso"):
                continue  # it has only row groups
            timings += race(case, Path(folder), name, options.adelie, cap, excess)
    record(job, str(case), timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--adelie", default=os.environ.get("ADELIE_PYTHON", ""), help="a Python that has adelie")
    add("--only", default="", help="run only the cases whose job or name has this text")
    add("--shrink", type=int, default=1, help="divide n and p by this")
    add("--patience", type=float, default=1.5, help="stop a peer at this multiple of the target")
    options = parser.parse_args()
    pairs = {
        job: [Case(loss, *shape) for loss in changes for shape in (LESS_TALL, LESS_WIDE)]
        for job, (_, changes) in PAIRS.items()
    }
    for job, cases in ({job: cases for job, (*_, cases) in JOBS.items()} | pairs).items():
        for case in (case for case in cases if options.only in f"{job}: {case}"):
            n, p = max(case.n // options.shrink, 60), max(case.p // options.shrink, 20)
            with threadpool_limits(1):
                (measure if job in JOBS else measure_pair)(job, case._replace(n=n, p=p), options)


if __name__ == "__main__":
    main()

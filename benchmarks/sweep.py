"""Time every feature through every interface, at several sizes, as a Markdown table.

python benchmarks/sweep.py [REGEX] [--limit SECONDS]

Each call runs once, after a warm-up on tiny data, in a forked process that is stopped at the limit.
"""

import argparse
import contextlib
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import tlambda as tl
from tlambda.estimators import (
    IndicatorClassifier,
    RegularizedClassifierCV,
    RegularizedRegressor,
    RegularizedRegressorCV,
)
from tlambda.util import jit

SHAPES = [(300, 20), (3000, 200), (30_000, 200), (150, 1500)]
PENALTIES = {
    "lasso": lambda p: tl.Lasso(),
    "ridge": lambda p: tl.Ridge(),
    "tikhonov": lambda p: tl.Tikhonov(np.diff(np.eye(p), axis=0)),
    "elastic net": lambda p: tl.ElasticNet(0.5),
    "group": lambda p: tl.GroupLasso(np.arange(p) // 5),
    "sparse group": lambda p: tl.SparseGroupLasso(np.arange(p) // 5, 0.5),
    "slope": lambda p: tl.Slope(np.linspace(2, 1, p)),
    "fused": lambda p: tl.FusedLasso(),
    "berhu": lambda p: tl.Berhu(1),
    "trend": lambda p: tl.TrendFilter(1),
    "norm 1.5": lambda p: tl.Norm(1.5),
    "expression": lambda p: tl.penalty(lambda b: cp.norm1(b) + cp.sum(cp.huber(b))),
}
ADAPTIVE = tl.learned(lambda X, y: tl.Lasso(1 / abs(X.T @ y)))
HINGE = tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
LOGISTIC = tl.loss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta))
# From X and y, the arguments of a problem; each is solved at a tenth of its own scale of λ.
MODELS = {
    "logistic": lambda X, y: (y > 0, tl.Lasso(), "logistic"),
    "logistic, fused": lambda X, y: (y > 0, tl.Lasso() + tl.FusedLasso(), "logistic"),
    "multinomial": lambda X, y: (np.digitize(y, [-3, 0, 3]), tl.RowGroups(), "multinomial"),
    "poisson": lambda X, y: (np.rint(abs(y)), tl.ElasticNet(0.5), "poisson"),
    "gamma": lambda X, y: (abs(y), tl.Lasso(), "gamma"),
    "tweedie": lambda X, y: (np.maximum(y, 0), tl.Lasso(), tl.losses.Tweedie(1.5)),
    "cox": lambda X, y: (np.column_stack([np.exp(y / 4), X[:, 0] < 1]), tl.Lasso(), "cox"),
    "own logistic": lambda X, y: (y > 0, tl.Lasso(), LOGISTIC),
    "huber": lambda X, y: (y, tl.Lasso(), "huber"),
    "quantile": lambda X, y: (y, tl.Lasso(), "quantile"),
    "sqrt": lambda X, y: (y, tl.Lasso(), "sqrt"),
    "hinge": lambda X, y: (y > 0, tl.Lasso(), HINGE),
    "row groups": lambda X, y: (X[:, :4] + y[:, None], tl.RowGroups(), "squared"),
    "nuclear": lambda X, y: (X[:, :4] + y[:, None], tl.Nuclear(), "squared"),
    "two budgets": lambda X, y: (y, [tl.Lasso(), tl.FusedLasso()], "squared"),
    "learned": lambda X, y: (y, ADAPTIVE, "squared"),
}
# Each is a function of a fresh problem and of a fit of it, whose t, λ and loss it may use.
CALLS = {
    "penalized": lambda problem, fit: problem.penalized(fit.lam),
    "constrained": lambda problem, fit: problem.constrained(fit.t),
    "residual": lambda problem, fit: problem.residual(fit.loss),
    "multipliers": lambda problem, fit: problem.multipliers(fit.t),
    "ends": lambda problem, fit: (problem.t_min, problem.t_max, problem.lam_max),
    "path": lambda problem, fit: problem.path(),
    "verify": lambda problem, fit: tl.verify(problem, fit.t),
}
STUDIES = {
    "cv": lambda problem, fit: tl.cross_validate(problem),
    "compare": lambda problem, fit: tl.compare(problem, fit.t),
    "plot path": lambda problem, fit: tl.plot.path(problem.path(), ax=tl.plot.offscreen()),
    "report": lambda problem, fit: tl.html_report(problem, fit.t),
}
FROM_THE_FACE = {
    "sensitivity": lambda problem, fit: tl.sensitivity(problem, fit).df,
    "unique": lambda problem, fit: problem.penalized(fit.lam).unique,
    "leave one out": lambda problem, fit: tl.leave_one_out(problem),
    "criteria": lambda problem, fit: tl.information_criteria(problem, noise_variance=4.0),
    "stability": lambda problem, fit: tl.stability(problem, [fit.lam], subsamples=20),
    "l-curve": lambda problem, fit: tl.l_curve(problem),
}
ESTIMATORS = {
    "regressor": lambda X, y: RegularizedRegressor(tl.Lasso(), t=5).fit(X, y),
    "regressor cv": lambda X, y: RegularizedRegressorCV(tl.Lasso()).fit(X, y),
    "regressor loo": lambda X, y: RegularizedRegressorCV(tl.Lasso(), cv="loo").fit(X, y),
    "gamma cv": lambda X, y: RegularizedRegressorCV(tl.Lasso(), loss="gamma").fit(X, abs(y)),
    "classifier": lambda X, y: IndicatorClassifier(tl.Ridge(), lam=1).fit(X, np.rint(y) % 5),
    "classifier cv": lambda X, y: RegularizedClassifierCV(cv=5).fit(X, y > 0),
}
COMMANDS = ["fit --t 5", "path", "verify --t 5", "cv", "cv --folds loo", "path --loss huber"]


def data(n, p):
    """Heavy-tailed columns with a few common factors: unlike the data the engines were tuned on."""
    random = np.random.default_rng(n + p)
    X = random.standard_t(5, (n, p)) + random.normal(size=(n, 3)) @ random.normal(size=(3, p))
    return X, X[:, :10] @ random.normal(size=10) + 2 * random.normal(size=n)


def validated(over, problem, fit):
    return tl.cross_validate(problem, over=over, folds=5)


def on_problem(make, call, X, y):
    penalty = make(X.shape[1])
    fit = tl.Problem(X, y, penalty).penalized(0.2 * len(y))
    return lambda: call(tl.Problem(X, y, penalty), fit)


def on_model(pose, call, X, y):
    y, penalty, loss = pose(X, y)
    problem = tl.Problem(X, y, penalty, loss=loss)
    fit = problem.penalized(problem.lam_max / 10)
    return lambda: call(tl.Problem(X, y, penalty, loss=loss), fit)


def on_file(command, suffix, X, y):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y).round(6)
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "data" + suffix)
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    line = [sys.executable, "-m", "tlambda", *command.split(), path, "--target", "y"]
    return lambda: (folder, subprocess.run(line, check=True, capture_output=True))


def features():
    for name, make in PENALTIES.items():
        for what, call in (
            CALLS | STUDIES if name in ("lasso", "ridge", "group") else CALLS
        ).items():
            yield f"{name}: {what}", partial(on_problem, make, call)
        for what, call in FROM_THE_FACE.items():
            yield f"{name}: {what}", partial(on_problem, make, call)
        for over in "lam", "t":
            yield f"{name}: cv over {over}", partial(on_problem, make, partial(validated, over))
    for name, pose in MODELS.items():
        for what in "constrained", "residual", "verify", "cv", "sensitivity", "stability":
            yield (
                f"{name}: {what}",
                partial(on_model, pose, (CALLS | STUDIES | FROM_THE_FACE)[what]),
            )
    for name, call in ESTIMATORS.items():
        yield f"estimator: {name}", partial(partial, call)
    for command in COMMANDS:
        yield f"command: {command}", partial(on_file, command, ".csv")
    yield "command: fit, Parquet", partial(on_file, COMMANDS[0], ".parquet")


def measure(prepare, shape, pipe):
    try:
        call = prepare(*data(*shape))
        pipe.send(None)
        start = time.perf_counter()
        call()
        pipe.send(f"{time.perf_counter() - start:.3f}")
    except Exception as error:
        pipe.send(type(error).__name__)


def seconds(prepare, shape, limit):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=measure, args=(prepare, shape, theirs)
    )
    process.start()
    answer = None
    while answer is None:  # the first message says that preparing is over
        answer = ours.recv() if ours.poll(limit) else f">{limit:g}"
    process.kill()
    process.join()
    return answer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="")
    parser.add_argument("--limit", type=float, default=10)
    parser.add_argument("--shapes", type=int, nargs="+", help="which of them, counting from 0")
    options = parser.parse_args()
    jit.allowance = 0  # so that the warm-up compiles
    shapes = [SHAPES[i] for i in options.shapes or range(len(SHAPES))]
    print(
        "| Seconds |",
        " | ".join(f"{n:,} × {p:,}" for n, p in shapes),
        "|\n|---" + "|--:" * len(shapes) + "|",
    )
    for name, prepare in features():
        if re.search(options.rows, name):
            if not name.startswith("command"):
                with contextlib.suppress(tl.TlambdaError):  # which the row will name
                    prepare(*data(40, 10))()
            cells = [seconds(prepare, shape, options.limit) for shape in shapes]
            print(f"| {name} |", " | ".join(cells), "|", flush=True)

"""Time random jobs beside the plain cvxpy that a researcher would write.

python benchmarks/draws.py FIRST LAST [--limit SECONDS]

Each seed draws a loss, a penalty, side constraints, a form and data. A job counts if plain cvxpy
solves it, in over 0.2 s. tlambda's objective must be as good, by cvxpy's own evaluation.
"""

import argparse
import signal
import time
import warnings
from operator import itemgetter

import cvxpy as cp
import numpy as np
from expressions import EXPRESSIONS, windows
from record import OURS, Timing, record
from scipy import sparse
from threadpoolctl import threadpool_limits

import tlambda as tl

JOB = "Any loss, penalty and form, drawn at random"


def signs(y):
    return np.sign(y - np.median(y) + 1e-9)


def counts(y):
    return np.round(np.exp(y / y.std()))


# The expression, its y, and the same loss by name if it is to be given so.
LOSSES = {
    "squared": (lambda eta, y: cp.square(y - eta), np.asarray, "squared"),
    "logistic": (
        lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta),
        lambda y: 1.0 * (signs(y) > 0),
        "logistic",
    ),
    "Poisson": (lambda eta, y: cp.exp(eta) - cp.multiply(y, eta), counts, "poisson"),
    "Huber": (lambda eta, y: cp.huber(y - eta), np.asarray, None),
    "absolute": (lambda eta, y: cp.abs(y - eta), np.asarray, None),
    "hinge": (lambda eta, y: cp.pos(1 - cp.multiply(y, eta)), signs, None),
    "squared hinge": (lambda eta, y: cp.square(cp.pos(1 - cp.multiply(y, eta))), signs, None),
}
PENALTIES = EXPRESSIONS | {
    "lasso": cp.norm1,
    "ridge": cp.sum_squares,
    "groups": lambda b: cp.sum(cp.norm(windows(b), axis=1)),
    "trend": lambda b: cp.norm1(cp.diff(b, 2)) + cp.sum_squares(b),
}
NAMED = {"lasso": tl.Lasso(), "ridge": tl.Ridge()}
CONSTRAINTS = {
    "": None,
    ", b >= 0": lambda b: [b >= 0],
    ", a zero sum": lambda b: [cp.sum(b) == 0],
    ", a box": lambda b: [cp.abs(b) <= 0.3],
}
SHAPES = {"tall": (3000, 60), "wide": (120, 800), "sparse": (1500, 600)}


class OutOfTime(BaseException):
    pass


def timed(call, limit):
    """CPU seconds and the result; or inf and None if the call fails or is stopped."""

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        start, result = time.process_time(), call()
        return time.process_time() - start, result
    except (tl.TlambdaError, cp.SolverError, OutOfTime):
        return np.inf, None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def draw(seed):
    """The job's name, plain cvxpy's problem with its variables, and tlambda's call."""
    random = np.random.default_rng(seed)
    shape, loss, penalty = (random.choice(list(each)) for each in (SHAPES, LOSSES, PENALTIES))
    side = random.choice(list(CONSTRAINTS), p=[0.55, 0.15, 0.15, 0.15])
    form = random.choice(["penalized", "constrained", "residual"], p=[0.5, 0.3, 0.2])
    n, p = (20 * round(size * random.uniform(0.7, 1.4) / 20) for size in SHAPES[shape])
    X = random.normal(size=(n, p)) + random.uniform() * random.normal(size=(n, 1))
    X = sparse.csr_array(X * (random.random((n, p)) < 0.01)) if shape == "sparse" else X
    truth = np.repeat(random.normal(size=p // 5) * (random.random(p // 5) < 0.1 + 10 / p), 5) / 2
    (expression, encode, name), g = LOSSES[loss], PENALTIES[penalty]
    y, subject_to = encode(X @ truth + random.normal(size=n)), CONSTRAINTS[side]

    b, b0 = cp.Variable(p), cp.Variable()
    L, constraints = cp.sum(expression(X @ b + b0, y)), subject_to(b) if subject_to else []
    b.value, b0.value = truth / 4, 0.0
    if form == "penalized":
        level = abs(X.T @ (y - y.mean())).max() / y.std() * random.uniform(0.03, 0.3)
        plain = cp.Problem(cp.Minimize(L + level * g(b)), constraints)
    elif form == "constrained":
        plain = cp.Problem(cp.Minimize(L), [g(b) <= (level := g(b).value), *constraints])
    else:
        plain = cp.Problem(cp.Minimize(g(b)), [(level := L.value) >= L, *constraints])

    def ours():
        options = {"loss": name or tl.loss(expression), "subject_to": subject_to}
        problem = tl.Problem(X, y, NAMED.get(penalty) or tl.penalty(g), **options)
        return getattr(problem, form)(level)

    return f"{seed}: {loss}, {penalty}{side}, {form}, {shape} {n} x {p}", plain, b, b0, ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--limit", type=int, default=30)
    options = parser.parse_args()
    for seed in range(*options.seeds):
        case, plain, b, b0, ours = draw(seed)
        theirs, best = timed(lambda plain=plain: plain.solve(cp.CLARABEL), options.limit)
        if not 0.2 < theirs < np.inf or plain.status != cp.OPTIMAL:
            continue
        seconds, fit = timed(ours, options.limit)
        if seconds > theirs / 2:  # the first call may have compiled an engine
            seconds, fit = min((seconds, fit), timed(ours, options.limit), key=itemgetter(0))
        if fit:
            b.value, b0.value = fit.coef, fit.intercept
        is_good = fit and plain.objective.value <= best + 1e-6 * max(abs(best), 1)
        own = Timing(OURS, min(seconds, options.limit), "accurate" if is_good else "stopped")
        record(JOB, case, [own, Timing("cvxpy", theirs)])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()

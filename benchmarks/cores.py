"""Time cross-validation, stability selection and Dask on one worker and on two.

Each worker has one BLAS thread. The times are by the clock, and the quicker of two calls counts.
"""

import timeit
from functools import partial

import dask
import dask.array as da
from sweep import data
from threadpoolctl import threadpool_limits

import tlambda as tl


def studied(study, shape, loss, workers):
    X, y = data(*shape)
    problem = tl.Problem(X, y > 0 if loss == "logistic" else y, tl.Lasso(), loss=loss)
    return partial(study, problem, n_jobs=workers)


def streamed(shape, loss, workers):
    X, y = (da.from_array(each, chunks=(20_000, -1)[: each.ndim]) for each in data(*shape))
    y = y > 0 if loss == "logistic" else y

    def fit():
        with dask.config.set(scheduler="threads", num_workers=workers):
            return tl.Problem(X, y, tl.Lasso(), loss=loss).penalized(1000)

    return fit


JOBS = {
    f"{study.__name__}, {loss}, {n:,} × {p:,}": partial(studied, study, (n, p), loss)
    for study in (tl.cross_validate, tl.stability)
    for loss in ("squared", "logistic")
    for n, p in ((3000, 200), (300, 3000))
} | {
    f"Dask, {loss}, 400,000 × 100": partial(streamed, (400_000, 100), loss)
    for loss in ("squared", "logistic")
}

if __name__ == "__main__":
    print("| Seconds | One worker | Two |\n|---|--:|--:|")
    with threadpool_limits(1):
        for name, prepare in JOBS.items():
            times = (min(timeit.repeat(prepare(k), number=1, repeat=2)) for k in (1, 2))
            print(f"| {name} |", " | ".join(f"{each:.2f}" for each in times), "|", flush=True)

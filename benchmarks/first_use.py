"""Time the first lasso, elastic-net and logistic paths after an install, beside skglm.

Each library runs all three in a new process with an empty Numba cache, so its time includes
compiling, but not importing. skglm keeps its default tolerance, and its paths have our 100 λ.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import skglm
from record import OURS, Timing, record
from sklearn.datasets import load_diabetes

import tlambda as tl


def middling():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 2000))
    return X, X[:, :20] @ random.normal(size=20) + 2 * random.normal(size=500)


def ours(X, y, lams):
    tl.Problem(X, y, tl.Lasso()).path(lams=lams[0])
    tl.Problem(X, y, tl.ElasticNet(0.5)).path(lams=2 * lams[0])
    tl.Problem(X, y > 0, tl.Lasso(), loss="logistic").path(lams=lams[1])


def peer(X, y, lams):
    skglm.Lasso().path(X, y, lams[0] / (2 * y.size))
    skglm.ElasticNet(l1_ratio=0.5).path(X, y, lams[0] / y.size)
    model = skglm.SparseLogisticRegression(warm_start=True)
    for lam in lams[1]:
        model.alpha = lam / y.size
        model.fit(X, y > 0)


DATA = {"diabetes": lambda: load_diabetes(return_X_y=True), "500 x 2000": middling}
LIBRARIES = {OURS: ours, "skglm": peer}


def measure(library, case):
    X, y = DATA[case]()
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    lams = np.outer(np.abs([2 * y @ X, (y > 0) @ X]).max(axis=1), np.geomspace(1, 0.01, 100))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        LIBRARIES[library](X, y, lams)
    return time.process_time() - start


def in_new_process(library, case):
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"NUMBA_CACHE_DIR": empty, "OPENBLAS_NUM_THREADS": "1"}
        seconds = subprocess.check_output([sys.executable, __file__, library, case], env=env)
    return Timing(library, float(seconds))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure(*sys.argv[1:]))
    else:
        for case in DATA:
            timings = [in_new_process(library, case) for library in LIBRARIES]
            record("First three paths after an install", case, timings)

"""Is it better to cross-validate over λ or over t? A simulation, with its replicates in parallel.

Each replicate has 20 rows and 8 correlated features, of which 3 are active.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import tlambda as tl

TRUTH = np.array([3, 1.5, 0, 0, 2, 0, 0, 0])
COVARIANCE = 0.5 ** np.abs(np.subtract.outer(range(8), range(8)))


def replicate(seed):
    """The model error of the fit that each kind of grid chooses, from the same data and folds."""
    random = np.random.default_rng(seed)
    X = random.multivariate_normal(np.zeros(8), COVARIANCE, size=20)
    problem = tl.Problem(X, X @ TRUTH + 3 * random.normal(size=20), tl.Lasso(), scale="standard")
    errors = {}
    for over in ("lam", "t"):
        miss = tl.cross_validate(problem, over, folds=5).best.coef - TRUTH
        errors[over] = miss @ COVARIANCE @ miss
    return errors


if __name__ == "__main__":
    # Each replicate has its own seed, so the results do not depend on the number of workers.
    errors = pd.DataFrame(Parallel(n_jobs=-1)(map(delayed(replicate), range(50))))
    errors["t less lam"] = errors["t"] - errors["lam"]
    print(errors.agg(["median", "mean", "sem"]).round(3))

"""The Python peers of losses.py. Each line of input is a tolerance, and is answered by a time.

Imports are local, because adelie runs this file in an environment that has none of the others.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

MANY = 10**6


def adelie(X, y, lams, loss, tol):
    import adelie as ad

    if loss == "multinomial":
        y = 1.0 * np.equal.outer(y, np.unique(y))
    family = {"logistic": "binomial", "squared": "multi" * (y.ndim > 1) + "gaussian"}.get(
        loss, loss
    )
    (n, p), K = X.shape, y.size // len(y)
    if loss == "cox":
        K, glm = 1, ad.glm.cox(np.zeros(n), *y.T.copy())
    else:
        glm = getattr(ad.glm, family)(np.ascontiguousarray(y))
    state = ad.grpnet(
        ad.matrix.sparse(X) if sparse.issparse(X) else X,
        glm,
        intercept=loss != "cox",
        penalty=np.ones(p),
        lmda_path=lams / (n * K * (2 if loss == "squared" else 1)),
        early_exit=False,
        progress_bar=False,
        **({"tol": tol, "irls_tol": tol, "max_iters": 100 * MANY} if tol else {}),
    )
    return np.column_stack([state.betas.toarray(), state.intercepts])


def glum(X, y, lams, loss, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="gamma" if loss == "gamma" else "tweedie (1.5)",
        link="log",
        l1_ratio=1,
        alpha=(lams / len(y)).tolist(),
        alpha_search=True,
        **({"gradient_tol": tol, "max_iter": 1000} if tol else {}),
    ).fit(X, y)
    return np.column_stack([model.coef_path_, model.intercept_path_])


def skglm(X, y, lams, loss, tol):
    from skglm.datafits import Huber
    from skglm.experimental.sqrt_lasso import SqrtQuadratic
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD, ProxNewton

    if loss == "huber":
        solver, fit, alphas = AndersonCD(tol=tol, max_iter=1000), Huber(1.0), lams / (2 * len(y))
    else:
        solver, fit, alphas = ProxNewton(tol=tol, max_iter=1000), SqrtQuadratic(), lams
    answer = [np.zeros(X.shape[1] + 1)]
    for alpha in alphas:
        w = answer[-1].copy()
        answer.append(solver.solve(X, y, fit, L1(alpha), w, X @ w[:-1] + w[-1])[0])
    return np.array(answer[1:])


def scikit_learn(X, y, lams, loss, tol):
    from sklearn.linear_model import QuantileRegressor

    fits = [QuantileRegressor(alpha=lam / len(y)).fit(X, y) for lam in lams]
    return np.array([[*fit.coef_, fit.intercept_] for fit in fits])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, folder, loss, _, n, p = sys.argv[1:]
    X, y, lams = (np.fromfile(Path(folder, each)) for each in ("X", "y", "lams"))
    y = y.reshape(-1, int(n)).T.squeeze()
    if Path(folder, "rows").exists():
        rows, starts = (
            np.fromfile(Path(folder, each)).astype(np.int32) for each in ("rows", "starts")
        )
        X = sparse.csc_matrix((X, rows, starts), (int(n), int(p)))
    else:
        X = X.reshape(int(p), int(n)).T
    peer = {"adelie": adelie, "glum": glum, "skglm": skglm, "scikit-learn": scikit_learn}[name]
    peer(X, y, lams[1:3], loss, 1e-4)  # loads and compiles it
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.process_time()
        answer = peer(X, y, lams, loss, float(line))
        seconds = time.process_time() - start
        print("solved", flush=True)
        answer.tofile(Path(folder, "answer"))
        print(seconds, flush=True)

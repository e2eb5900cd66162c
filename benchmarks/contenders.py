"""Each library's whole call, from raw arrays to coefficients and intercepts.

A peer takes a case and a tolerance, at its best settings; `tol=None` means its defaults.
Imports are local, because adelie runs this file in an environment that has none of the others.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

GROUP_SIZE, L1_RATIO, MANY = 10, 0.5, 10**6


class Case(NamedTuple):
    penalty: str
    task: str
    X: Any
    y: np.ndarray
    lams: np.ndarray
    ts: np.ndarray
    slope_weights: np.ndarray

    @property
    def alphas(self):
        return self.lams / (2 * self.y.size)

    @property
    def l1_ratio(self):
        return L1_RATIO if self.penalty == "elastic_net" else 1.0

    @property
    def suits_gram(self):
        return self.X.shape[0] >= self.X.shape[1] and not sparse.issparse(self.X)

    @property
    def folds(self):
        fold = np.arange(self.y.size) % 10
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(10)]

    def save(self, folder):
        """As plain .npy files, which NumPy 1 and R can read too."""
        arrays = self._asdict()
        if sparse.issparse(self.X):
            X = arrays.pop("X")
            arrays |= {"data": X.data, "indices": X.indices.astype(np.int32)}
            arrays["indptr"] = X.indptr.astype(np.int32)
        folder.mkdir()
        for name, array in arrays.items():
            np.save(folder / name, array)

    @classmethod
    def load(cls, folder):
        arrays = {path.stem: np.load(path)[()] for path in folder.glob("*.npy")}
        if "X" not in arrays:
            parts = tuple(arrays.pop(name) for name in ("data", "indices", "indptr"))
            arrays["X"] = sparse.csc_matrix(parts, (arrays["y"].size, parts[2].size - 1))
        return cls(**arrays)


def tuned(tol, **settings):
    return {} if tol is None else {"tol": tol, **settings}


def centred(case, order="F"):
    """X and y, arguments that centre a sparse X implicitly, and coefs -> (coefs, intercepts)."""
    x_mean, y_mean = np.asarray(case.X.mean(axis=0)).ravel(), case.y.mean()
    X, implicit = case.X, {"X_offset": x_mean, "X_scale": np.ones_like(x_mean)}
    if not sparse.issparse(X):
        X, implicit = np.subtract(X, x_mean, order=order), {}
    return X, case.y - y_mean, implicit, lambda coefs: (coefs, y_mean - coefs @ x_mean)


def penalty_of(case):
    import tlambda as tl

    return {
        "lasso": tl.Lasso,
        "ridge": tl.Ridge,
        "elastic_net": lambda: tl.ElasticNet(L1_RATIO),
        "group_lasso": lambda: tl.GroupLasso(np.arange(case.X.shape[1]) // GROUP_SIZE),
        "row_groups": tl.RowGroups,
        "slope": lambda: tl.Slope(case.slope_weights),
    }[case.penalty]()


def ours(case, tol):
    import tlambda as tl

    problem = tl.Problem(case.X, case.y, penalty_of(case))
    if case.task == "cv":
        return (tl.cross_validate(problem, folds=case.folds, grid=case.lams).mean,)
    if case.lams.size > 1:
        path = problem.path(lams=case.lams)
        return path.coefs.reshape(len(path), -1), path.intercepts
    fit = problem.constrained(case.ts[0]) if case.ts.size else problem.penalized(case.lams[0])
    return fit.coef[None], [fit.intercept]


def gram(case, tol):
    """No solver, but a floor: what any method on XᵀX must do first."""
    X = case.X - case.X.mean(axis=0)
    np.matmul(X.T, X)
    return ()


def lars_path(case, tol):
    """It cannot stop at a budget, so there it is told the λ at which to stop."""
    from sklearn import linear_model

    use_gram = tol and case.suits_gram
    X, y, _, finish = centred(case, "K" if use_gram else "F")
    options = {"method": "lasso", "alpha_min": case.alphas[-1], "return_path": case.lams.size > 1}
    if tol:
        options |= {"max_iter": 4 * min(X.shape) + 500, "copy_X": False, "copy_Gram": False}
    if use_gram:
        found = linear_model.lars_path_gram(y @ X, X.T @ X, n_samples=y.size, **options)
    else:
        found = linear_model.lars_path(X, y, **options)
    knots, _, coefs = found
    if coefs.ndim == 1:
        return finish(coefs[None])
    at = np.interp(-case.alphas, -knots, np.arange(knots.size))
    below = np.minimum(at.astype(int), knots.size - 2)
    return finish((coefs[:, below] * (below + 1 - at) + coefs[:, below + 1] * (at - below)).T)


def enet_path(case, tol):
    """With l1_ratio=1 this is lasso_path, and what Lasso.fit calls."""
    from sklearn import linear_model

    use_gram = tol and case.suits_gram
    X, y, options, finish = centred(case, "K" if use_gram else "F")
    options |= tuned(tol, max_iter=MANY, check_input=False, copy_X=False, precompute=False)
    if use_gram:
        options |= {"precompute": X.T @ X, "Xy": y @ X}
    found = linear_model.enet_path(X, y, l1_ratio=case.l1_ratio, alphas=case.alphas, **options)
    return finish(found[1].T)


def ridge(case, tol, solver="auto"):
    from sklearn.linear_model import Ridge

    model = Ridge(case.lams[0], solver=solver, **tuned(tol)).fit(case.X, case.y)
    return model.coef_[None], [model.intercept_]


def lasso_cv(case, tol):
    from sklearn.linear_model import LassoCV

    model = LassoCV(alphas=case.alphas, cv=case.folds, **tuned(tol, max_iter=MANY))
    return (model.fit(case.X, case.y).mse_path_.mean(axis=1),)


def celer(case, tol):
    from celer import celer_path

    X, y, options, finish = centred(case)
    options |= tuned(tol, max_iter=1000, prune=1) | {"pb": "lasso", "alphas": case.alphas}
    return finish(celer_path(X, y, l1_ratio=case.l1_ratio, **options)[1].T)


def skglm(case, tol):
    import skglm

    X, y, implicit, finish = centred(case)
    options = tuned(tol, max_iter=1000) | {"fit_intercept": bool(implicit)}
    kind = skglm.Lasso if case.l1_ratio == 1 else partial(skglm.ElasticNet, l1_ratio=L1_RATIO)
    return finish(kind(**options).path(X, y, case.alphas)[1][: X.shape[1]].T)


def adelie(case, tol, by_covariance=False):
    import adelie as ad

    size = GROUP_SIZE if case.penalty == "group_lasso" else 1
    options = tuned(tol, max_iters=10**8) | {"early_exit": False, "progress_bar": False}
    options |= {"groups": np.arange(0, case.X.shape[1], size), "alpha": case.l1_ratio}
    options |= {"lmda_path": case.alphas}
    if by_covariance:
        X, y, _, finish = centred(case, "K")
        return finish(ad.gaussian_cov((X.T @ X).T / y.size, y @ X / y.size, **options).betas)
    X = ad.matrix.sparse(case.X) if sparse.issparse(case.X) else np.asfortranarray(case.X)
    if case.y.ndim == 2:
        options["penalty"] = np.ones(case.X.shape[1])
    family = ad.glm.gaussian if case.y.ndim == 1 else ad.glm.multigaussian
    state = ad.grpnet(X, family(case.y), **options)
    return state.betas, state.intercepts


def sortedl1(case, tol):
    from sortedl1 import Slope

    X, y, _, finish = centred(case)
    model = Slope(case.slope_weights, fit_intercept=False, **tuned(tol, max_iter=MANY))
    whole = {"tol_dev_change": 0.0, "tol_dev_ratio": 1.0, "max_clusters": MANY}
    return finish(model.path(X, y, case.alphas, **whole).coefs[:, 0].T)


def spgl1(case, tol):
    from spgl1 import spg_lasso

    X, y, _, finish = centred(case, "K")
    options = {"opt_tol": tol, "iter_lim": MANY} if tol else {}
    return finish(spg_lasso(X, y, case.ts[0], **options)[0][None])


class Peer(NamedTuple):
    label: str
    call: Callable | None
    loosest: int | None = None
    """The search starts at a tolerance of 10^-loosest. None for a direct method."""
    runs_in: str = "python"

    @property
    def default_is_loose(self):
        """adelie and glmnet are timed at their own tolerances too."""
        return self.runs_in != "python"


PEERS = {
    "ours": Peer("tlambda", ours),
    "gram": Peer("centring and XᵀX", gram),
    "lars_path": Peer("scikit-learn lars_path", lars_path),
    "enet_path": Peer("scikit-learn enet_path", enet_path, 3),
    "ridge": Peer("scikit-learn Ridge", ridge),
    "ridge_cg": Peer("scikit-learn sparse_cg", partial(ridge, solver="sparse_cg"), 2),
    "lasso_cv": Peer("scikit-learn LassoCV", lasso_cv, 3),
    "celer": Peer("celer", celer, 3),
    "skglm": Peer("skglm", skglm, 2),
    "sortedl1": Peer("sortedl1", sortedl1, 3),
    "spgl1": Peer("spgl1", spgl1, 2),
    "adelie": Peer("adelie", adelie, 7, "adelie"),
    "adelie_cov": Peer("adelie gaussian_cov", partial(adelie, by_covariance=True), 7, "adelie"),
    "glmnet": Peer("glmnet", None, 7, "R"),
}

"""Ridge and lasso solutions in 120-digit arithmetic, with no intercept."""

import mpmath
import numpy as np


def _floats(vector):
    return np.array([float(value) for value in vector])


@mpmath.workdps(120)
def exact_tikhonov(X, y, L, lam):
    A, root = mpmath.matrix(X.tolist()), mpmath.matrix(L.tolist())
    normal = A.T * A + mpmath.mpf(lam) * root.T * root
    return _floats(mpmath.lu_solve(normal, A.T * mpmath.matrix(y.tolist())))


@mpmath.workdps(120)
def exact_lasso(X, y, signs, lam):
    """The solution with these signs, after proving that they are the optimal ones."""
    support, half = np.flatnonzero(signs), mpmath.mpf(lam) / 2
    A, target = mpmath.matrix(X[:, support].tolist()), mpmath.matrix(y.tolist())
    pull = A.T * target - half * mpmath.matrix(signs[support].tolist())
    active = mpmath.lu_solve(A.T * A, pull)
    correlations = _floats(mpmath.matrix(X.tolist()).T * (target - A * active))
    coef = np.zeros(signs.size)
    coef[support] = _floats(active)
    assert (np.sign(coef) == signs).all()
    assert (np.abs(correlations[signs == 0]) <= lam / 2).all()
    return coef


def hard_data(kind, seed=0):
    """Columns that a Gram matrix cannot resolve, and a target that they all matter to."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(6, 12) if kind == "wide units" else (30, 10))
    if kind == "polynomial":
        X = random.uniform(0, 1, (30, 1)) ** np.arange(1, 11)
    if kind == "collinear":
        X[:, 5:] = X[:, :5] + 1e-6 * X[:, 5:]
    y = X @ random.normal(size=X.shape[1]) + 0.01 * random.normal(size=len(X))
    if "units" in kind:
        X *= random.permutation(np.geomspace(1e-8, 1e8, X.shape[1]))
    return X, y


def nearly_dependent(shape, kind, nearness, seed=0):
    """Enough columns for a Gram matrix to be used, with singular values that it cannot see."""
    random = np.random.default_rng(seed)
    X = random.normal(size=shape)
    if kind == "columns":
        X[:, -5:] = X[:, :5] + nearness * X[:, -5:]
    if kind == "rows":
        X[-5:] = X[:5] + nearness * X[-5:]
    if kind == "bumps":
        X = np.exp(-50 * (random.uniform(0, 1, (shape[0], 1)) - np.linspace(0, 1, shape[1])) ** 2)
    return X, X[:, :4].sum(axis=1) + random.normal(size=shape[0])


def stacked_ridge(X, y, lam):
    """Ridge with an intercept, as least squares on more rows."""
    A = np.vstack([X - X.mean(axis=0), np.sqrt(lam) * np.eye(X.shape[1])])
    return np.linalg.lstsq(A, np.append(y - y.mean(), np.zeros(X.shape[1])))[0]


NEARLY_DEPENDENT = [
    ((120, 45), "columns", 1e-7),
    ((120, 45), "columns", 1e-13),
    ((60, 60), "columns", 1e-5),
    ((60, 60), "rows", 1e-10),
    ((45, 90), "rows", 1e-7),
    ((45, 90), "rows", 1e-13),
    ((45, 90), "bumps", None),
]
HARD_KINDS = ["units", "wide units", "polynomial", "collinear"]

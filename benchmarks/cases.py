"""The data and the jobs: what each row of the table times, and how its answers are judged."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from contenders import GROUP_SIZE, L1_RATIO, Case
from scipy import sparse, stats
from sklearn import datasets, preprocessing

import tlambda as tl


@dataclass(frozen=True)
class Data:
    n: int
    p: int
    rho: float
    ratio: float
    """The least λ of a path, over lam_max."""
    seed: int = 0
    order: str = "C"
    density: float = 1.0
    bundled: str | None = None
    """One of scikit-learn's bundled real data sets, in place of random columns."""

    def shrunk(self, by):
        n, p = max(self.n // by, 60), max(self.p // by // GROUP_SIZE, 2) * GROUP_SIZE
        density = 1.0 if self.density == 1 else min(self.density * by, 0.2)
        return replace(self, n=n, p=p, density=density, bundled=None)

    def arrays(self):
        """AR(1) or sparse columns, of which up to 50 matter, at a signal-to-noise ratio of 9."""
        if self.bundled:
            X, y = getattr(datasets, f"load_{self.bundled}")(return_X_y=True)
            if self.p > X.shape[1]:
                X = preprocessing.PolynomialFeatures(include_bias=False).fit_transform(X)
            return np.ascontiguousarray(preprocessing.scale(X[:, X.std(axis=0) > 0])), 1.0 * y
        random, shape = np.random.default_rng(self.seed), (self.n, self.p)
        if self.density < 1:
            X = sparse.random_array(shape, density=self.density, format="csc", rng=random)
            X.data = random.normal(size=X.nnz)
        else:
            X = random.normal(size=shape[::-1]).T
            for j in range(1, self.p):
                X[:, j] = self.rho * X[:, j - 1] + np.sqrt(1 - self.rho**2) * X[:, j]
            X = np.asarray(X, order=self.order)
        coef, k = np.zeros(self.p), min(self.p // 5, 50)
        coef[random.choice(self.p, k, replace=False)] = random.normal(size=k)
        signal = X @ coef
        return X, 1 + signal + signal.std() / 3 * random.normal(size=self.n)


SMALL, TALL = Data(400, 50, 0.8, 1e-3), Data(20_000, 500, 0.6, 1e-3)
WIDE, SQUARE = Data(500, 20_000, 0.6, 1e-2), Data(2000, 2000, 0.9, 1e-3)
SHAPES = {
    "small": SMALL,
    "tall": TALL,
    "wide": WIDE,
    "square": SQUARE,
    "sparse": Data(10_000, 100_000, 0.0, 1e-2, density=1e-3),
    "500 x 5000": Data(500, 5000, 0.6, 1e-2),
    "5000 x 100": Data(5000, 100, 0.6, 1e-3),
}
UNTUNED = {
    "tall, seed 1, correlation 0.95, F order": replace(TALL, seed=1, rho=0.95, order="F"),
    "wide, seed 2, correlation 0, F order": replace(WIDE, seed=2, rho=0.0, order="F"),
    "wide, seed 3, correlation 0.9": replace(WIDE, seed=3, rho=0.9),
    "1000 x 1000, seed 4, correlation 0.3": Data(1000, 1000, 0.3, 1e-3, seed=4),
    "diabetes with products": Data(442, 65, 0.0, 1e-3, bundled="diabetes"),
    "breast cancer with products": Data(569, 495, 0.0, 1e-3, bundled="breast_cancer"),
    "digits": Data(1797, 61, 0.0, 1e-3, bundled="digits"),
}


class Job(NamedTuple):
    penalty: str
    task: str
    points: int
    peers: str
    """Names in `contenders.PEERS`. The likely fastest is first, as it caps the others' time."""
    targets: dict
    """For each shape, the least ratio of the fastest peer's time to ours; None if there is none."""


DESCENT = "enet_path adelie adelie_cov glmnet celer skglm"
EVERY = dict.fromkeys(["small", "tall", "wide", "square"], 1)
JOBS = {
    "lasso path": Job(
        "lasso",
        "penalized",
        100,
        f"lars_path {DESCENT}",
        {"small": 2, "tall": 1, "wide": 5, "square": 4} | dict.fromkeys(UNTUNED),
    ),
    "lasso path against XᵀX alone": Job("lasso", "penalized", 100, "gram", {"tall": 1 / 1.3}),
    "lasso at one t": Job(
        "lasso",
        "constrained",
        1,
        "lars_path spgl1 clarabel",
        {"small": None, "tall": 1, "wide": 3, "square": 3},
    ),
    "lasso at one λ": Job("lasso", "penalized", 1, f"{DESCENT} lars_path", EVERY),
    "ridge at one λ": Job("ridge", "penalized", 1, "ridge ridge_cg glmnet", EVERY),
    "elastic-net path": Job(
        "elastic_net", "penalized", 100, DESCENT, {"tall": 1, "wide": 2, "square": 2}
    ),
    "group-lasso path": Job(
        "group_lasso", "penalized", 100, "adelie_cov adelie celer skglm", {"tall": 5, "wide": 2}
    ),
    "SLOPE path": Job("slope", "penalized", 100, "sortedl1", {"tall": 2, "wide": 2}),
    "sparse lasso path": Job(
        "lasso", "penalized", 100, "glmnet celer skglm adelie enet_path", {"sparse": 2}
    ),
    "own penalty with a prox": Job("prox", "penalized", 1, "clarabel osqp", {"500 x 5000": 50}),
    "own expression, 20 budgets": Job(
        "expression", "constrained", 20, "clarabel", {"5000 x 100": 100}
    ),
    "10-fold lasso CV": Job("lasso", "cv", 100, "lasso_cv", {"tall": 5, "wide": 5}),
    "ridge leave-one-out": Job("ridge", "loo", 100, "ridge_cv", {"tall": 2, "wide": 2}),
}


class Row(NamedTuple):
    job: str
    shape: str

    def __str__(self):
        return f"{self.job}: {self.shape}"

    @property
    def data(self):
        return (SHAPES | UNTUNED)[self.shape]

    @property
    def target(self):
        return JOBS[self.job].targets[self.shape]

    @property
    def peers(self):
        """adelie's covariance method needs a p × p matrix, so it sits out wide data."""
        names = JOBS[self.job].peers.split()
        return [name for name in names if name != "adelie_cov" or self.data.n >= self.data.p]


ROWS = sorted(
    (Row(name, shape) for name, job in JOBS.items() for shape in job.targets),
    key=lambda row: row.shape in UNTUNED,
)


def catalogued(case):
    """The case's g, for choosing levels and for judging answers."""
    return {
        "lasso": tl.Lasso(),
        "ridge": tl.Ridge(),
        "elastic_net": tl.ElasticNet(L1_RATIO),
        "group_lasso": tl.GroupLasso(np.arange(case.X.shape[1]) // GROUP_SIZE),
        "slope": tl.Slope(case.slope_weights),
    }.get(case.penalty, tl.Berhu(1.0))


def make_case(job, data):
    X, y = data.arrays()
    n, p = X.shape
    benjamini_hochberg = stats.norm.isf(0.1 * np.arange(1, p + 1) / (2 * p))
    case = Case(job.penalty, job.task, X, y, np.empty(0), np.empty(0), benjamini_hochberg)
    problem = tl.Problem(X, y, catalogued(case))
    depths = np.linspace(0, 1, job.points) if job.points > 1 else np.array([2 / 3])
    if job.penalty == "ridge":
        return case._replace(lams=100 * n * 1e-6**depths)
    if job.task != "constrained":
        return case._replace(lams=problem.lam_max * data.ratio**depths)
    if job.points == 1:
        path = problem.path(lams=problem.lam_max * data.ratio**depths)
    else:
        path = problem.path(ts=problem.t_max * np.linspace(0.05, 0.95, job.points))
    return case._replace(lams=path.lams, ts=path.ts)


class Judge:
    """How far an answer is above the best objectives seen so far, at its worst point."""

    def __init__(self, case):
        self.case, self.best = case, None

    def scores(self, answer):
        """Objectives, from rows of (coef, intercept); a curve of errors is its own score."""
        case = self.case
        if case.task in ("cv", "loo"):
            return answer.ravel()
        coefs, intercepts = answer[:, :-1], answer[:, -1]
        rss = ((case.y[:, None] - case.X @ coefs.T - intercepts) ** 2).sum(axis=0)
        g = catalogued(case).value(coefs)
        # With the true multiplier, overspending a budget can never pay.
        return rss + case.lams * (np.maximum(g - case.ts, 0) if case.ts.size else g)

    def excess(self, scores):
        self.best = scores if self.best is None else self.best
        if self.case.task in ("cv", "loo"):
            # An objective's error is of second order in the fit's, a held-out error's of first.
            return float(np.abs(scores / self.best - 1).max() ** 2)
        self.best = np.fmin(self.best, scores)
        return float((scores / self.best - 1).max())

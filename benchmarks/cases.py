"""The jobs, each on data whose shape, correlation and depth are drawn at random, and the judge."""

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from contenders import GROUP_SIZE, Case, penalty_of
from scipy import signal, sparse, stats

import tlambda as tl

SHAPES = {  # the ranges of n, of p, and of the least λ over lam_max
    "small": ((100, 800), (20, 100), (1e-3, 1e-2)),
    "tall": ((10_000, 30_000), (200, 600), (1e-3, 1e-2)),
    "square": ((1000, 2200), None, (1e-3, 1e-2)),
    "wide": ((250, 600), (8000, 25_000), (1e-2, 3e-2)),
    "sparse": ((5000, 15_000), (50_000, 150_000), (1e-2, 3e-2)),
    "several responses": ((200, 500), (3000, 10_000), (1e-2, 3e-2)),
}


@dataclass(frozen=True)
class Data:
    n: int
    p: int
    responses: int
    rho: float
    density: float
    order: str
    ratio: float
    """The least λ that is solved, over lam_max."""
    seed: int

    def __str__(self):
        shape = f"{self.n} x {self.p}" + f" x {self.responses}" * (self.responses > 1)
        kind = f"density {self.density:.2g}" if self.density < 1 else f"correlation {self.rho:.2f}"
        return f"{shape}, {kind}, {self.order} order, to {self.ratio:.2g}"

    def shrunk(self, by):
        n, p = max(self.n // by, 60), max(self.p // by // GROUP_SIZE, 2) * GROUP_SIZE
        density = 1.0 if self.density == 1 else min(self.density * by, 0.2)
        return replace(self, n=n, p=p, density=density)

    def arrays(self):
        """AR(1) or sparse columns, of which up to 50 matter, at a signal-to-noise ratio of 9."""
        random, shape = np.random.default_rng(self.seed), (self.n, self.p)
        if self.density < 1:
            X = sparse.random_array(shape, density=self.density, format="csc", rng=random)
            X.data = random.normal(size=X.nnz)
        else:
            X = random.normal(size=shape)
            X[:, 1:] *= np.sqrt(1 - self.rho**2)
            X = np.asarray(signal.lfilter([1], [1, -self.rho], X), order=self.order)
        coef, k = np.zeros((self.p, self.responses)), min(self.p // 5, 50)
        coef[random.choice(self.p, k, replace=False)] = random.normal(size=(k, self.responses))
        mean = (X @ coef).squeeze()
        return X, 1 + mean + mean.std() / 3 * random.normal(size=mean.shape)


class Job(NamedTuple):
    title: str
    shape: str
    penalty: str
    task: str
    peers: str
    """Names in `contenders.PEERS`. The likely fastest is first, as it caps the others' time."""
    depths: tuple[float, float] | None = None
    """For one fit, the range of its place along the path."""

    def __str__(self):
        return f"{self.title}, {self.shape}"

    def draw(self, seed):
        random = np.random.default_rng([seed, zlib.crc32(str(self).encode())])

        def between(low, high):
            return float(np.exp(random.uniform(np.log(low), np.log(high))))

        rows, columns, ratios = SHAPES[self.shape]
        n = round(between(*rows))
        p = round((between(*columns) if columns else n) / GROUP_SIZE) * GROUP_SIZE
        responses = int(random.integers(4, 11)) if self.penalty == "row_groups" else 1
        density = between(5e-4, 2e-3) if self.shape == "sparse" else 1.0
        ratio = between(*ratios) ** (random.uniform(*self.depths) if self.depths else 1)
        rho, order = random.uniform(0, 0.9), str(random.choice(["C", "F"]))
        return Data(n, p, responses, rho, density, order, ratio, int(random.integers(2**31)))

    def case(self, data):
        X, y = data.arrays()
        benjamini_hochberg = stats.norm.isf(0.1 * np.arange(1, data.p + 1) / (2 * data.p))
        case = Case(self.penalty, self.task, X, y, np.empty(0), np.empty(0), benjamini_hochberg)
        problem = tl.Problem(X, y, penalty_of(case))
        top = 10.0 * data.n if self.penalty == "ridge" else problem.lam_max
        lams = top * data.ratio ** (np.ones(1) if self.depths else np.linspace(0, 1, 100))
        ts = problem.path(lams=lams).ts if self.task == "constrained" else case.ts
        return case._replace(lams=lams, ts=ts)


def _jobs(title, penalty, task, depths=None, **peers):
    return [Job(title, shape, penalty, task, names, depths) for shape, names in peers.items()]


BY_GRAM, BY_COLUMNS = "enet_path adelie_cov glmnet", "adelie glmnet celer skglm enet_path"
ANYWHERE, TIGHT = (0.4, 0.9), (0.2, 0.4)
JOBS = [
    *_jobs(
        "Lasso path",
        "lasso",
        "penalized",
        small=f"{BY_GRAM} lars_path",
        tall=f"{BY_GRAM} lars_path gram",
        square="enet_path lars_path glmnet",
        wide=BY_COLUMNS,
        sparse="glmnet adelie celer skglm",
    ),
    *_jobs(
        "Elastic-net path",
        "elastic_net",
        "penalized",
        tall=f"{BY_GRAM} gram",
        square="enet_path glmnet",
        wide=BY_COLUMNS,
    ),
    *_jobs("Group-lasso path", "group_lasso", "penalized", tall="adelie_cov gram", wide="adelie"),
    Job("Row-group path", "several responses", "row_groups", "penalized", "adelie glmnet"),
    *_jobs("SLOPE path", "slope", "penalized", tall="sortedl1 gram", wide="sortedl1"),
    *_jobs(
        "Lasso at one λ",
        "lasso",
        "penalized",
        ANYWHERE,
        small="enet_path celer skglm glmnet",
        tall="enet_path skglm celer lars_path gram",
        square="skglm celer enet_path adelie glmnet",
        wide="skglm celer adelie glmnet",
    ),
    *_jobs(
        "Lasso at one t",
        "lasso",
        "constrained",
        ANYWHERE,
        tall="lars_path spgl1 gram",
        square="lars_path spgl1",
        wide="lars_path spgl1",
    ),
    *_jobs("Lasso at one tight t", "lasso", "constrained", TIGHT, square="lars_path spgl1"),
    *_jobs(
        "Ridge at one λ",
        "ridge",
        "penalized",
        ANYWHERE,
        small="ridge ridge_cg",
        tall="ridge ridge_cg gram",
        wide="ridge_cg ridge",
    ),
    *_jobs("Lasso, 10-fold CV", "lasso", "cv", tall="lasso_cv"),
]


class Judge:
    """How far an answer is above the best objectives seen so far, at its worst point."""

    def __init__(self, case):
        self.case, self.best = case, None

    def scores(self, answer):
        """Objectives, from rows of coefficients and intercepts; held-out errors are their own."""
        case, Y = self.case, self.case.y.reshape(len(self.case.y), -1)
        if case.task == "cv":
            return answer
        rows = answer.reshape(case.lams.size, case.X.shape[1] + 1, Y.shape[1])
        used = np.flatnonzero(rows[:, :-1].any(axis=(0, 2)))
        X, coefs = case.X[:, used], rows[:, :-1]
        rss = np.array([np.sum((Y - X @ row[used] - row[-1]) ** 2) for row in rows])
        if case.penalty == "row_groups":
            g = np.linalg.norm(coefs, axis=2).sum(axis=1)
        else:
            g = penalty_of(case).value(coefs[..., 0])
        # With the true multiplier, overspending a budget can never pay.
        return rss + case.lams * (np.maximum(g - case.ts, 0) if case.ts.size else g)

    def error(self, scores):
        self.best = scores if self.best is None else self.best
        if self.case.task == "cv":
            # An objective's error is of second order in the fit's, a held-out error's of first.
            return float(np.abs(scores / self.best - 1).max() ** 2)
        self.best = np.fmin(self.best, scores)
        return float((scores / self.best - 1).max())

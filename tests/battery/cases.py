"""Random problems, each as the library is given it and as terms for the judges."""

import cvxpy as cp
import numpy as np
from battery.terms import Terms
from reference import opaque
from scipy import optimize, sparse

import tlambda as tl

DISCRETE = "sparse", "dummies", "ties"
ORDINARY = "gaussian", "wide", "duplicated", *DISCRETE, "repeated rows", "y in dollars"
HARD = "polynomial", "timestamps", "dollars and rates", "spectra", "mixed units", "collinear"
NAMED = "squared", "logistic", "multinomial", "poisson", "huber", "quantile", "sqrt"
DRAWN = *NAMED, "own hinge", "own tube", "own gamma"
KINDRED = {
    "poisson": ["tweedie", "negative binomial"],
    "own gamma": ["gamma"],
    "own hinge": ["hinge"],
}
"""Losses that take the same data as one that is drawn, and stand in for it on some seeds."""
LOSSES = *DRAWN, *(name for names in KINDRED.values() for name in names)
FLAT = "huber", "quantile", "sqrt", "hinge", "own hinge", "own tube"  # their fitted values can tie


class Case:
    """One seed's problem. `loss` and `g` are its terms, and `g` holds the side constraints."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.family = name = str(random.choice([*DRAWN, "squared", "squared", "squared"]))
        self.loss_name = (names := [name, *KINDRED.get(name, [])])[seed % len(names)]
        self.size = str(random.choice(["small", "middling", "hard"], p=[0.35, 0.35, 0.3]))
        self.kind = kind = str(random.choice(HARD if self.size == "hard" else ORDINARY))
        self.K = K = 3 if name == "multinomial" else 1
        X = draw_features(kind, *draw_shape(self.size, kind, name, random), random)
        self.spread = np.repeat(np.where(X.std(axis=0) > 0, X.std(axis=0), 1), K)
        y, coef, self.unit = draw_response(kind, name, X, self.spread.reshape(-1, K), random)
        if kind == "repeated rows":
            rows = np.r_[: len(y) // 2, random.integers(len(y) // 2, size=len(y) // 2)]
            X, y = X[rows], y[rows]
        (n, p), self.typical = X.shape, float(np.median(abs(coef)))
        weights = random.uniform(0.2, 3, n) if random.random() < 0.3 else None
        has_offset = random.random() < 0.2 and K == 1
        offset = 0.3 * self.unit * random.normal(size=n) if has_offset else None
        self.A = np.pad(np.kron(np.c_[X, np.ones(n)], np.eye(K)), ((0, 0), (0, 1)))
        w, known = np.ones(n) if weights is None else weights, offset if has_offset else np.zeros(n)
        loss, terms = loss_terms(self.loss_name, self.A, y, w, known, self.unit / 2)
        title, penalty, g = draw_penalty(kind, coef, K, random)
        side, subject_to, rows = draw_constraints(coef, K, random)
        self.loss, self.g = (each.padded(self.A.shape[1]) for each in (terms, g + rows))
        self.X, self.y, self.p = X, y, p * K
        self.title = (
            f"{self.loss_name} loss, {title}, {side}, on {self.size} {kind} data, {n} x {p}"
        )
        self.arguments = sparse.csr_array(X) if kind == "sparse" else X, y, penalty
        self.options = {
            "weights": weights,
            "subject_to": subject_to,
            "loss": loss,
            "offset": offset,
        }
        self.A_centred = np.kron(X - X.mean(axis=0), np.eye(K))
        # The size of the loss's gradient, from which no answer can move it.
        slope = self.unit if name in ("squared", "huber") else n**-0.5 if name == "sqrt" else 1
        self.gradient_size = slope * n * self.spread.max() / 4

    def point(self, fit):
        """The x of a fit."""
        return np.r_[fit.coef.ravel(), fit.intercept, abs(fit.coef).max()]

    def held(self, is_zero):
        """Which of these zero coefficients a kink of g, or a constraint, holds at exactly 0."""
        groups = [part for part in self.g.norms if is_zero[part[1].any(axis=0)[: self.p]].all()]
        rows = [D[c == 0] != 0 for _, D, c in self.g.absolutes + groups + self.g.below]
        rows = np.vstack([*rows, np.zeros(self.A.shape[1])])
        return is_zero & rows[rows.sum(axis=1) == 1].any(axis=0)[: self.p]

    def separates(self, at_no_cost=False):
        """Whether the loss falls for ever along some ray, by a linear program.

        With `at_no_cost`, g must be constant along the ray.
        """
        A, y, g = self.A, self.y, self.g
        if self.family not in ("logistic", "multinomial", "poisson"):
            return False
        if self.loss_name == "multinomial":
            falling = A - np.repeat(A[self.K * np.arange(len(y)) + y], self.K, axis=0)
        else:
            falling = A[y == 0] if self.family == "poisson" else A * (1 - 2 * y)[:, None]
        fixed = [A[y > 0]] if self.family == "poisson" else [0 * A[:1]]
        costly = g.absolutes + g.norms + g.squares + g.linear if at_no_cost else []
        fixed = np.vstack(fixed + [w[:, None] * D for w, D, _ in g.equal + costly])
        below = np.vstack([falling, *(D for _, D, _ in g.below)])
        # In an orthonormal basis, so that neither units nor collinearity decide.
        rows = np.vstack([below, fixed]) / np.maximum(abs(A).max(axis=0), 1e-6)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        U, s, _ = np.linalg.svd(rows / np.where(lengths, lengths, 1), full_matrices=False)
        below, fixed = np.split(U[:, s > 1e-13 * s[0]], [len(below)])
        total = below[: len(falling)].sum(axis=0)
        ray = optimize.linprog(total, below, 0 * below[:, 0], fixed, 0 * fixed[:, 0], (-1, 1))
        return ray.fun < -1e-5


def draw_shape(size, kind, name, random):
    if size == "middling":
        # Most are near the low end, where a problem costs little.
        most = 300 if name in NAMED and name != "multinomial" else 45
        p = int(15 * (most / 15) ** random.random() ** 2)
        return (max(10, p // 2) if kind == "wide" else min(p + 100, 4 * p)), p
    if name == "squared":
        return (5, 7) if kind == "wide" else (random.integers(20, 80), random.integers(4, 7))
    return (6, 6) if kind == "wide" else (random.integers(12, 24), 4)


def draw_features(kind, n, p, random):
    X = random.normal(size=(n, p))
    X = X @ np.triu(random.uniform(0, 1, (p, p)) * min(1, 7 / p) + np.eye(p))
    if kind == "sparse":
        X = X.round() * (random.random((n, p)) < 0.5)
    if kind == "ties":
        X = random.integers(0, 3, (n, p)).astype(float)
    if kind == "dummies":  # every level of one factor, or of a two-level factor and another
        first = 2 * random.integers(2)
        factors = [np.eye(k)[random.permutation(n) % k] for k in (first, p - first) if k]
        X = np.hstack(factors)
    if kind in ("duplicated", "collinear"):
        X[:, -1] = X[:, 0] + (kind == "collinear") * 1e-5 * random.normal(size=n)
    if kind == "polynomial":
        x = random.uniform(1990, 2020, n) if random.random() < 0.3 else random.uniform(0, 10, n)
        X = x[:, None] ** np.arange(1, 5 if x.min() > 10 else p + 2)
    if kind == "timestamps":
        X[:, 0] = 1.7e12 + np.sort(random.uniform(0, 3e10, n)).round()
    if kind == "dollars and rates":
        X = np.abs(X) * np.resize([1e6, 1e-3, 1e4, 1e-2, 1], p)
    if kind == "mixed units":
        X = (X + random.choice([0, 1000], p)) * 10.0 ** random.integers(-4, 5, p)
    if kind == "spectra":
        peaks = np.exp(-((np.linspace(0, 1, p) - np.array([[0.2], [0.5], [0.9]])) ** 2) * 4)
        X = random.uniform(0, 1, (n, 3)) @ peaks + 1e-5 * random.normal(size=(n, p))
    return X


def draw_response(kind, name, X, spread, random):
    """y, coefficients of about the true size, and the unit of η."""
    n, coef = len(X), random.normal(size=spread.shape) / spread
    coef *= random.choice([0.3, 1, 3]) / ((X - X.mean(axis=0)) @ coef).std()
    eta, coef = (X - X.mean(axis=0)) @ coef, coef.ravel()
    if name == "multinomial":
        return np.r_[:3, (eta + random.gumbel(size=eta.shape))[3:].argmax(axis=1)], coef, 1
    eta, is_dollars = eta[:, 0], kind == "y in dollars"
    if name in ("logistic", "own hinge"):
        return np.r_[:2, (eta + random.logistic(size=n))[2:] > 0], coef, 1
    if name == "poisson":
        counts = random.poisson(np.exp(eta.clip(max=6))) + (np.arange(n) == 0)
        return counts * (1e4 if is_dollars else 1), coef, 1
    if name == "own gamma":
        y = random.gamma(3, np.exp(eta.clip(-6, 6)) / 3) * (2e5 if is_dollars else 1)
        return np.ceil(y) if kind in DISCRETE else y, coef, 1
    y = eta + random.choice([0.05, 1]) * random.standard_t(3, n)
    if is_dollars:
        return (3e5 + 5e4 * y).round(-2), 5e4 * coef, 5e4
    if kind in DISCRETE:
        return (3 * y).round() + (np.arange(n) == 0), 3 * coef, 3
    unit = 10.0 ** random.integers(-3, 4) if name == "squared" else 1
    return unit * y, unit * coef, unit


def loss_terms(name, A, y, w, offset, m):
    """The argument `loss=`, and its terms. m is the width of Huber's loss and of the tube."""
    r, sign = y - offset, 2 * y - 1
    if name == "multinomial":
        own = A[3 * np.arange(len(y)) + y]
        return name, Terms(log_sum_exps=[(w, A, 0)], linear=[(-w, own, 0)])
    pairs = np.kron(A, [[0], [1]]), np.kron(-offset, [0, 1])
    hinge = Terms([(w / 2, A, sign - offset)], linear=[(-w * sign / 2, A, sign - offset)])
    gamma = Terms(exps=[(w * y, -A, offset)], linear=[(w, A, -offset)])
    return {
        "gamma": (name, gamma),
        "hinge": (name, hinge),
        "tweedie": (
            name,
            Terms(exps=[(2 * w * y, -A / 2, offset / 2), (2 * w, A / 2, -offset / 2)]),
        ),
        "negative binomial": (
            "negative_binomial",
            Terms(log_sum_exps=[(w * (y + 1), *pairs)], linear=[(-w * y, A, -offset)]),
        ),
        "squared": (name, Terms(squares=[(w, A, r)])),
        "sqrt": (name, Terms(norms=[(np.sqrt(w), A, r)])),
        "logistic": (name, Terms(log_sum_exps=[(w, *pairs)], linear=[(-w * y, A, -offset)])),
        "poisson": (name, Terms(exps=[(w, A, -offset)], linear=[(-w * y, A, -offset)])),
        "huber": (
            tl.losses.Huber(m),
            Terms(squares=[(w, A, r)], hinges=[(-w, A, r + m), (-w, -A, m - r)]),
        ),
        "quantile": (tl.losses.Quantile(0.25), Terms([(w / 2, A, r)], linear=[(w / 4, A, r)])),
        "own hinge": (tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta))), hinge),
        "own tube": (
            tl.loss(lambda eta, y: cp.pos(cp.abs(y - eta) - m)),
            Terms([(w / 2, A, r + m), (w / 2, A, r - m)], linear=[(w, 0 * A, m)]),
        ),
        "own gamma": (tl.loss(lambda eta, y: cp.multiply(y, cp.exp(-eta)) + eta), gamma),
    }[name]


def draw_penalty(kind, coef, K, random):
    """Its title, the penalty by name or as an expression, and its terms."""
    p, m = coef.size, float(np.median(abs(coef)))
    eye, w = np.eye(p), random.integers(0, 3, p // K) + np.eye(p // K)[0]
    steps, bends = np.diff(eye, axis=0), np.diff(eye, 2, axis=0)
    cycle, beyond = eye - np.roll(eye, 1, axis=1), np.vstack([eye, -eye])
    width = K if K > 1 else max(2, p // 8)
    groups, starts = np.arange(p) // width, range(0, p, width)

    def flat(b):
        return cp.vec(b, order="C") if K > 1 else b

    def absolute(named, D):
        return named, lambda b: cp.norm1(D @ flat(b)), Terms([(1, D[D.any(axis=1)], 0)])

    def largest(b):
        bound = cp.Variable()
        return bound, [b <= bound, -b <= bound]

    penalties = {
        "lasso": (tl.Lasso(), lambda b: cp.sum(cp.abs(b)), Terms([(1, eye, 0)])),
        "weighted lasso": absolute(tl.Lasso(w), eye * np.repeat(w, K)),
        "ridge": (tl.Ridge(), cp.sum_squares, Terms(squares=[(1, eye, 0)])),
        "elastic net": (
            tl.ElasticNet(0.5),
            lambda b: cp.sum(cp.abs(b)) / 2 + cp.sum_squares(b) / 4,
            Terms([(0.5, eye, 0)], squares=[(0.25, eye, 0)]),
        ),
        "groups": (
            tl.RowGroups() if K > 1 else tl.GroupLasso(groups, np.ones(len(starts))),
            lambda b: sum(cp.norm(flat(b)[k : k + width]) for k in starts),
            Terms(norms=[(1, eye[k : k + width], 0) for k in starts]),
        ),
        "tikhonov": (
            tl.Tikhonov(steps),
            lambda b: cp.sum_squares(cp.diff(b)),
            Terms(squares=[(1, steps, 0)]),
        ),
        "squared bends": (
            tl.Tikhonov(bends),
            lambda b: cp.sum_squares(cp.diff(b, 2)),
            Terms(squares=[(1, bends, 0)]),
        ),
        "fused": absolute(tl.FusedLasso(), steps),
        "trend": absolute(tl.TrendFilter(1), bends),
        "cycle": absolute(tl.GeneralizedLasso(cycle), cycle),
        "lasso + fused": absolute(tl.Lasso() + 2 * tl.FusedLasso(), np.vstack([eye, 2 * steps])),
        "lasso + fused + ridge": (
            tl.Lasso() + tl.FusedLasso() + (1 / m) * tl.Ridge(),
            lambda b: cp.norm1(b) + cp.norm1(cp.diff(b)) + cp.sum_squares(b) / m,
            Terms([(1, np.vstack([eye, steps]), 0)], squares=[(1 / m, eye, 0)]),
        ),
        "berhu": (
            tl.Berhu(m),
            lambda b: cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - m)) / (2 * m),
            Terms([(1, eye, 0)], hinges=[(0.5 / m, beyond, m)]),
        ),
        "huber": (
            None,
            lambda b: cp.sum(cp.huber(b, m)),
            Terms(squares=[(1, eye, 0)], hinges=[(-1, beyond, m)]),
        ),
        "shifted": (None, lambda b: cp.norm1(b - coef), Terms([(1, eye, coef)])),
        "overlapping": (
            None,
            lambda b: cp.norm(b[:3]) + cp.norm(b[2:]),
            Terms(norms=[(1, eye[:3], 0), (1, eye[2:], 0)]),
        ),
        "largest": (
            None,
            largest,
            Terms(
                linear=[(1, np.eye(p + 2)[-1:], 0)],
                below=[(1, np.c_[beyond, np.zeros(2 * p), -np.ones(2 * p)], 0)],
            ),
        ),
    }
    names = list(penalties)[:5] if K > 1 else [*penalties, "lasso", "lasso"]
    ordered = ["trend", "squared bends"] * 5 if kind == "dummies" and K == 1 else []
    name = str(random.choice(names + ordered))
    named, expression, terms = penalties[name]
    how = random.choice(["by name", "as an expression", "unrecognised"], p=[0.5, 0.15, 0.35])
    if how == "by name" and named is not None:
        return name, named, terms
    if how == "unrecognised":
        return f"{name} unrecognised", opaque(expression), terms
    return f"{name} as an expression", tl.penalty(expression), terms


def draw_constraints(coef, K, random):
    """Their title, the argument `subject_to=`, and their terms."""
    eye, low = np.eye(coef.size), np.abs(coef) / 10
    choices = {
        "nonnegative": (lambda b: [b >= 0], Terms(below=[(1, -eye, 0)])),
        "above": (lambda b: [b >= low], Terms(below=[(1, -eye, -low)])),
        "box": (
            lambda b: [cp.abs(b) <= 5 * low],
            Terms(below=[(1, eye, 5 * low), (1, -eye, 5 * low)]),
        ),
        "ordered": (lambda b: [cp.diff(b) >= 0], Terms(below=[(1, -np.diff(eye, axis=0), 0)])),
        "sum to 0": (lambda b: [cp.sum(b) == 0], Terms(equal=[(1, np.ones((1, coef.size)), 0)])),
    }
    name = str(random.choice(list(choices))) if random.random() < 0.4 and K == 1 else "free"
    return name, *choices.get(name, (None, Terms()))

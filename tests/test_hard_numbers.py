"""Every engine and form on awkward data. Set HARD_NUMBERS to a count for a longer, random run."""

import os
from dataclasses import dataclass
from pkgutil import resolve_name

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from reference import SOLVERS, opaque
from scipy import sparse

import tlambda as tl
from tlambda.solvers.plan import ENGINES

EXAMPLES = int(os.environ.get("HARD_NUMBERS", 0))


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


PENALTIES = {
    "lasso": lambda p: tl.Lasso(),
    "weighted lasso": lambda p: tl.Lasso(np.arange(1, p + 1) % 3),
    "ridge": lambda p: tl.Ridge(),
    "tikhonov": lambda p: tl.Tikhonov(np.eye(p) - np.roll(np.eye(p), 1, axis=1)),
    "elastic net": lambda p: tl.ElasticNet(0.5),
    "group": lambda p: tl.GroupLasso(np.arange(p) % 3),
    "sparse group": lambda p: tl.SparseGroupLasso(np.arange(p) // 2, 0.5),
    "slope": lambda p: tl.Slope(np.linspace(2, 1, p)),
    "fused": lambda p: tl.FusedLasso(),
    "trend": lambda p: tl.TrendFilter(1),
    "berhu": lambda p: tl.Berhu(1),
    "own prox": lambda p: opaque(cp.norm1, prox=soft),
    "own expression": lambda p: tl.penalty(lambda b: cp.sum(cp.huber(b))),
    "bridge": lambda p: tl.penalty(lambda b: cp.sum(cp.abs(b) ** 1.5)),
    "1.5-norm": lambda p: tl.Norm(1.5),
    "opaque": lambda p: opaque(lambda b: cp.norm1(b) + cp.norm(b)),
}
FLAWS = [
    "ties",
    "duplicate",
    "zero",
    "constant",
    "constant_y",
    "zero_weights",
    "units",
    "means",
    "polynomial",
]
STORAGE = {
    "float64": lambda X: X,
    "integer": lambda X: np.rint(3 * X).astype(int),
    "boolean": lambda X: X > 0,
    "float32": lambda X: X.astype(np.float32),
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "sparse": lambda X: sparse.csr_array(X),
}


@dataclass
class Data:
    n: int
    p: int
    seed: int
    flaws: set
    storage: str
    intercept: bool
    scale: str

    def arrays(self):
        n, p, random, flaws = self.n, self.p, np.random.default_rng(self.seed), self.flaws
        X = random.normal(size=(n, p))
        if "polynomial" in flaws:
            X = random.uniform(0, 3, (n, 1)) ** np.arange(1, p + 1)
        if "identity" in flaws:
            X = np.eye(n, p)
        if "mostly zero" in flaws:
            X *= random.random((n, p)) < 0.1
        y = X[:, :2].sum(axis=1) + random.normal(size=n)
        if "ties" in flaws:
            X, y = np.sign(np.rint(X)), np.rint(y)
        for flaw, column in (("duplicate", X[:, 0].copy()), ("zero", 0), ("constant", 0.1)):
            if flaw in flaws:
                X[:, random.integers(p)] = column
        if "units" in flaws:
            X *= 10.0 ** random.integers(-8, 9, p)
        if "means" in flaws and self.intercept:
            X[:, 0] += 1e9
        weights = np.append(1, random.integers(0, 3, n - 1)) if "zero_weights" in flaws else None
        return STORAGE[self.storage](X), np.full(n, 0.3) if "constant_y" in flaws else y, weights


awkward_data = st.builds(
    Data,
    n=st.sampled_from([1, 2, 5, 12, 30]),
    p=st.sampled_from([1, 2, 4, 10]),
    seed=st.integers(0, 999),
    flaws=st.sets(st.sampled_from(FLAWS), max_size=2),
    storage=st.sampled_from(list(STORAGE)),
    intercept=st.booleans(),
    scale=st.sampled_from(["none", "none", "standard", "minmax"]),
)


class Objective:
    """RSS from the raw data in extended precision, sharing no code with the library."""

    def __init__(self, X, y, weights, intercept):
        X = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.longdouble)
        w = np.ones(len(y)) if weights is None else weights
        table = np.column_stack([X, y])
        if intercept:
            table = table - table[0]
            table -= w @ table / w.sum()
        table *= np.sqrt(w)[:, None]
        self.A, self.z = table[:, :-1], table[:, -1]

    def rss(self, fit):
        return float(np.sum((self.z - self.A @ fit.coef) ** 2))

    def allowance(self, *fits):
        """The certificates' tolerance, and what the last digits of the coefficients are worth."""
        size, tol = (
            np.linalg.norm(self.z),
            1e-8 if all(f.certificate.rigorous for f in fits) else 1e-6,
        )
        spread = max(np.linalg.norm(np.abs(self.A) @ np.abs(f.coef)) for f in fits)
        return float(2 * tol * size**2 + 1e-13 * (size + spread) ** 2)


def check_agreement(name, data, share, other="clarabel"):
    X, y, weights = data.arrays()
    problem = tl.Problem(X, y, PENALTIES[name](data.p), data.intercept, data.scale, weights)
    truth, t = Objective(X, y, weights, data.intercept), share * problem.t_max
    fit = problem.constrained(t)
    rivals = [
        problem.penalized(fit.lam),
        problem.residual(fit.rss),
        problem.constrained(t, "cvxpy"),
    ]
    if name == "lasso" and "units" not in data.flaws and "polynomial" not in data.flaws:
        rivals.append(problem.constrained(t, other))

    assert fit.t <= t + 1e-6 * problem.t_max + 1e-12 * np.abs(fit.scaled_coef).sum()
    assert fit.rss == pytest.approx(truth.rss(fit), rel=0, abs=truth.allowance(fit))
    if share == 1:
        assert fit.lam == 0
    for rival in rivals:
        charged = fit.lam * (rival.t - fit.t) if fit.lam < np.inf else 0
        assert abs(truth.rss(rival) - truth.rss(fit) + charged) <= truth.allowance(fit, rival)
    return fit


@pytest.mark.parametrize("name", PENALTIES)
@settings(
    max_examples=EXAMPLES or 12,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    data=awkward_data,
    share=st.sampled_from([0, 1e-6, 0.1, 0.6, 0.999, 1]),
    other=st.sampled_from(SOLVERS),
)
def test_all_forms_and_engines_agree(name, data, share, other):
    check_agreement(name, data, share, other)


@pytest.mark.parametrize("name", ["ridge", "tikhonov"])
@pytest.mark.parametrize(
    ("data", "share"),
    [
        (Data(30, 10, 150, {"polynomial", "duplicate"}, "float64", False, "standard"), 1e-6),
        (Data(30, 4, 266, {"means", "duplicate"}, "sparse", True, "none"), 0.6),
    ],
)
def test_a_vast_budget_on_collinear_data(name, data, share):
    check_agreement(name, data, share)


WORKING_SET = "quadratic.working_set:WorkingSetEngine._grown"
ROUTES = [
    # The penalty, the shape and storage of X, its kind, the engine, and a step that it must take.
    (
        "lasso",
        (40, 400),
        "float64",
        None,
        "homotopy",
        "quadratic.homotopy.restricted:Restricted._eliminated",
    ),
    (
        "lasso",
        (200, 120),
        "float64",
        None,
        "homotopy",
        "quadratic.homotopy.restricted:Restricted._eliminated",
    ),
    ("bridge", (20, 60), "float64", None, "smooth", "quadratic.smooth:Hessian.solve"),
    ("lasso", (60, 150), "sparse", "mostly zero", "blocks", WORKING_SET),
    (
        "ridge",
        (90, 40),
        "float64",
        None,
        "spectral",
        "quadratic.spectral.standard_form:StandardForm.gram",
    ),
    (
        "tikhonov",
        (40, 90),
        "sparse",
        "mostly zero",
        "spectral",
        "quadratic.spectral.standard_form:StandardForm.gram",
    ),
    ("slope", (40, 40), "sparse", "identity", "prox", "quadratic.signal:OneProx.penalized"),
    (
        "trend",
        (60, 40),
        "float64",
        None,
        "trend",
        "quadratic.generalized_lasso.engine:GeneralizedActiveSet._solve",
    ),
    ("sparse group", (30, 130), "float64", None, "blocks", WORKING_SET),
    ("elastic net", (50, 130), "sparse", "mostly zero", "blocks", WORKING_SET),
    (
        "own expression",
        (30, 110),
        "float64",
        None,
        "separable",
        "quadratic.separable:Separable.restrict",
    ),
    ("own prox", (30, 110), "float64", None, "proximal", WORKING_SET),
    ("opaque", (50, 100), "float64", None, "newton", "conic.schur:SchurComplement.solve"),
    ("opaque", (50, 100), "sparse", "mostly zero", "newton", "conic.kkt:KKT.solve"),
]


def test_the_routes_include_every_engine():
    names = {resolve_name(engine).name for _, engine in ENGINES}
    assert {route[4] for route in ROUTES} == (names | {"newton"}) - {"by response"}


@pytest.mark.parametrize(("name", "shape", "storage", "kind", "engine", "step"), ROUTES)
def test_routes_that_need_many_features(name, shape, storage, kind, engine, step, monkeypatch):
    target, _, method = f"tlambda.{'solvers.' * step.startswith('quadratic')}{step}".rpartition(".")
    owner, calls = resolve_name(target), []
    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *a, **k: calls.append(1) or real(*a, **k))
    if engine == "blocks":  # which otherwise starts at thousands of rows and columns
        monkeypatch.setattr("tlambda.solvers.quadratic.sparse_lasso.SPARSE_FACTOR_LIMIT", 10)

    random, solvers = np.random.default_rng(None if EXAMPLES else 0), set()
    for draw in range(EXAMPLES // 10 or 3):
        flaws = {kind, random.choice(FLAWS[:-1]).item()} if draw else {kind}
        data = Data(*shape, int(random.integers(1000)), flaws, storage, kind != "identity", "none")
        print(data, share := random.choice([0.1, 0.6]))  # shown on a failure
        solvers.add(check_agreement(name, data, share).solver)
    assert engine in solvers and calls


def test_a_constant_column_beside_raw_powers_leaves_t_max_that_of_least_squares():
    X, y, _ = Data(12, 10, 95, {"polynomial", "zero"}, "float64", True, "none").arrays()
    without = tl.Problem(X[:, X.any(axis=0)], y, tl.Berhu())
    assert tl.Problem(X, y, tl.Berhu()).t_max == pytest.approx(without.t_max, rel=1e-6)


def test_a_t_max_that_rounding_moves_is_refused_but_still_serves_a_fraction():
    random = np.random.default_rng(0)
    X, y = random.uniform(0, 10, (30, 1)) ** np.arange(1, 17), random.normal(size=30)
    problem = tl.Problem(X, y, tl.Lasso(), scale="standard")
    with pytest.raises(tl.SolverError, match="move t_max"):
        _ = problem.t_max
    assert problem.constrained(fraction=0).t == 0

"""What block descent and the proximal engine share, against stored answers and plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from reference import HARD_CASES, SOLVERS, error, load, opaque, problem_of, regression
from scipy import sparse

import tlambda as tl
from tlambda.penalties.total_variation import total_variation_prox

KINDS = ("elastic_net", "group_lasso", "slope", "fused_lasso")
CASES = [
    case
    for case in [*load("cases.json"), *HARD_CASES]
    if case.values[0] is None or case.values[0]["penalty"] in KINDS
]


def labels(p):
    return np.arange(p) % (p // 4)  # no group is contiguous


def group_norms(b, weights):
    return sum(w * cp.norm(b[labels(b.size) == k]) for k, w in enumerate(weights))


def twins(p):
    """Each penalty, and the same g written by hand."""
    falling, k = np.linspace(2, 0.5, p).round(), p // 4
    roots, uneven = np.sqrt(np.bincount(labels(p))), np.arange(k) % 40 / 10

    def soft(v, step):
        return np.sign(v) * np.maximum(np.abs(v) - step, 0)

    def sparse_fused(b):
        return cp.norm1(b) + cp.tv(b)

    def sparse_fused_prox(v, step):
        return soft(total_variation_prox(v, step), step)

    return {
        "elastic_net": (tl.ElasticNet(0.7), lambda b: 0.7 * cp.norm1(b) + 0.15 * cp.sum_squares(b)),
        "groups": (tl.GroupLasso(labels(p)), lambda b: group_norms(b, roots)),
        "free_group": (tl.GroupLasso(labels(p), uneven), lambda b: group_norms(b, uneven)),
        "sparse_groups": (
            tl.SparseGroupLasso(labels(p), 0.4),
            lambda b: 0.4 * cp.norm1(b) + 0.6 * group_norms(b, roots),
        ),
        "one_group": (3 * tl.Norm(2), lambda b: 3 * cp.norm(b)),
        "slope": (tl.Slope(falling), lambda b: cp.dotsort(cp.abs(b), falling)),
        "fused": (tl.FusedLasso(), cp.tv),
        "berhu": (
            tl.Berhu(0.5),
            lambda b: cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - 0.5)),
        ),
        "bare_prox": (opaque(sparse_fused, prox=sparse_fused_prox), sparse_fused),
    }


def by_cvxpy(X, y, g, lam):
    b, b0 = cp.Variable(X.shape[1]), cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - b0 - X @ b) + lam * g(b)))
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return b.value, problem.value


@pytest.mark.parametrize("solver", ["native", *(name for name in SOLVERS if name != "osqp")])
@pytest.mark.parametrize("case", CASES)
def test_stored_answers_in_both_directions(case, solver):
    problem = problem_of(case)
    for fit in (problem.penalized(case["lam"], solver), problem.constrained(case["t"], solver)):
        assert error(fit.coef, case["coef"]) < 1e-8
        assert (fit.t, fit.lam) == pytest.approx((case["t"], case["lam"]), rel=1e-7)
        assert ((fit.coef == 0) == (np.array(case["coef"]) == 0)).all()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("shape", [(60, 12), (20, 220), "sparse"])
@pytest.mark.parametrize("name", twins(12))
def test_every_form_matches_cvxpy(name, shape):
    X, y = regression(*((50, 260) if shape == "sparse" else shape))
    if shape == "sparse":
        X = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.1))
    (penalty, g), lam = twins(X.shape[1])[name], 2.0
    problem = tl.Problem(X, y, penalty)
    fit, (coef, objective) = problem.penalized(lam, "native"), by_cvxpy(X, y, g, lam)
    assert fit.rss + lam * fit.t == pytest.approx(objective, rel=1e-8)
    assert error(X @ fit.coef, X @ coef) < 1e-4
    for other in (problem.constrained(fit.t, "native"), problem.residual(fit.rss, "native")):
        assert other.lam == pytest.approx(lam, rel=1e-7)
        assert error(X @ other.coef, X @ fit.coef) < 1e-8


@pytest.mark.parametrize("name", ["elastic_net", "groups", "sparse_groups", "slope", "berhu"])
def test_a_path_agrees_with_cold_starts(name):
    problem = tl.Problem(*regression(40, 800, seed=1), twins(800)[name][0])
    path = problem.path(points=30, solver="native")
    for i in (1, 14, 29):
        cold = problem.penalized(path.lams[i], "native")
        assert error(path.coefs[i], cold.coef) < 1e-7
        assert ((path.coefs[i] == 0) == (cold.coef == 0)).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("penalty", "loss"),
    [
        (tl.RowGroups(), "squared"),
        (tl.RowGroups() + tl.Lasso(), "squared"),
        (tl.RowGroups(), "multinomial"),
    ],
)
def test_a_complementary_dummy_collects_no_rounding_error(penalty, loss, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(60, 15))
    X[:, 0] = random.random(60) < 0.4
    X[:, 1] = 1 - X[:, 0]
    Y = 3 * X[:, [0, 2, 3]] + random.normal(size=(60, 3))
    y = Y if loss == "squared" else (Y * [1, 0.4, 0.4]).argmax(axis=1)
    problem = tl.Problem(X, y, penalty, scale="standard", loss=loss)
    path = problem.path(points=12, ratio=0.02)
    for fit in [*path[1:], *problem.path(ts=path.ts[1:]), problem.penalized(path.lams[5])]:
        assert np.abs(fit.coef[fit.support]).max(axis=1).min() > 1e-6

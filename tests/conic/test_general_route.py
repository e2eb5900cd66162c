"""Penalties known only by their expressions, and side constraints."""

import runpy

import cvxpy as cp
import numpy as np
import pytest
from reference import ROOT, error, opaque, regression
from scipy.optimize import isotonic_regression, nnls

import tlambda as tl
from tlambda.conic.evaluate import Evaluator

X, Y = regression(40, 6)
A, Z = X - X.mean(axis=0), Y - Y.mean()
TWINS = [
    tl.Lasso(),
    tl.Ridge(),
    tl.ElasticNet(0.5),
    tl.GroupLasso([0, 1, 2, 0, 1, 2]),
    tl.FusedLasso(),
    tl.Slope([3, 3, 2, 2, 1, 1]),
    tl.Berhu(0.7),
]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("penalty", TWINS, ids=repr)
def test_an_expression_matches_its_built_in_twin(penalty, unit):
    twin, problem = (tl.Problem(X, Y * unit, g) for g in (penalty, opaque(penalty.expression)))
    assert problem.t_min == 0
    assert (problem.t_max, problem.lam_max) == pytest.approx(
        (twin.t_max, twin.lam_max), rel=1e-9, abs=0
    )
    right = twin.constrained(0.3 * twin.t_max)
    for fit in (
        problem.constrained(right.t),
        problem.penalized(right.lam),
        problem.residual(right.rss),
    ):
        assert error(fit.coef, right.coef) < 1e-8
        assert fit.lam == pytest.approx(right.lam, rel=1e-8, abs=0)
        assert fit.certificate.rigorous and list(fit.support) == list(right.support)


def k_support_norm(b, k):
    """The closed form of Argyriou, Foygel and Srebro."""
    s = np.concatenate([[np.inf], np.sort(np.abs(b))[::-1]])
    r = next(r for r in range(k) if s[k - r - 1] > s[k - r :].sum() / (r + 1) >= s[k - r])
    return np.sqrt((s[1 : k - r] ** 2).sum() + s[k - r :].sum() ** 2 / (r + 1))


@pytest.mark.parametrize("unit", [1, 1e6])
def test_t_is_the_true_g_despite_auxiliary_variables(unit):
    k_support = runpy.run_path(ROOT / "examples" / "penalties.py")["k_support"]
    for penalty in (k_support, opaque(k_support.expression)):
        problem = tl.Problem(X, Y * unit, penalty)
        for fit in (
            problem.penalized(0),
            problem.constrained(100 * unit),
            problem.penalized(20 * unit),
        ):
            assert fit.t == pytest.approx(k_support_norm(fit.coef, 3), rel=1e-7)
        assert problem.lam_max == pytest.approx(k_support.dual_norm(2 * A.T @ Z) * unit, rel=1e-6)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_side_constraints_and_their_duals_are_in_the_datas_units(scale):
    units = np.array([1e3, 1, 1e-3, 1, 1e5, 1])
    problem = tl.Problem(X * units, Y, tl.Ridge(), scale=scale, subject_to=lambda b: [b >= 0])
    fit, right = problem.penalized(0), nnls(A, Z)[0]
    assert error(fit.coef * units, right) < 1e-8
    assert error(fit.duals[0] / units, -2 * A.T @ (Z - A @ right)) < 1e-7


def test_sum_to_zero_matches_its_linear_system():
    fit = tl.Problem(X, Y, tl.Ridge(), subject_to=lambda b: cp.sum(b) == 0).penalized(5)
    system = np.block([[2 * A.T @ A + 10 * np.eye(6), np.ones((6, 1))], [np.ones(6), 0]])
    assert error(np.append(fit.coef, fit.duals), np.linalg.solve(system, [*2 * A.T @ Z, 0])) < 1e-9


def test_an_order_constraint_is_isotonic_regression():
    problem = tl.Problem(
        np.eye(8), Y[:8], tl.Ridge(), False, subject_to=lambda b: [cp.diff(b) >= 0]
    )
    assert error(problem.penalized(1).coef, isotonic_regression(Y[:8]).x / 2) < 1e-8


@pytest.mark.parametrize(
    "constraint", [lambda b: b[0] <= 2, lambda b: b[0] == 2, lambda b: cp.SOC(cp.Constant(2), b)]
)
def test_a_violated_side_constraint_is_seen(constraint):
    evaluator = Evaluator(tl.Problem(np.eye(2), [5, 1], tl.Lasso(), subject_to=constraint)._model)
    assert evaluator.violation(np.array([2.0, 0])) == 0 < evaluator.violation(np.array([2.001, 0]))


def test_a_users_own_encoding():
    def rows(b, t):
        return [b <= t, -b <= t], lambda duals: duals[0].sum() + duals[1].sum()

    problem = tl.Problem(X, Y, 2 * opaque(cp.norm_inf, encodings={"rows": rows}))
    fit, right = problem.constrained(2, encoding="rows"), problem.constrained(2)
    assert error(fit.coef, right.coef) < 1e-8
    assert fit.lam == pytest.approx(right.lam, rel=1e-7)


def test_lazy_signs_at_a_hundred_features():
    problem = tl.Problem(*regression(150, 100, rho=0), tl.Lasso())
    t = 0.8 * problem.t_max
    fit, right = (
        problem.constrained(t, "clarabel", "lazy_signs", polish=False),
        problem.constrained(t),
    )
    assert error(fit.coef, right.coef) < 1e-6
    assert fit.lam == pytest.approx(right.lam, rel=1e-6)
    with pytest.raises(tl.InputError, match="lazy_signs"):
        problem.constrained(t, "clarabel", "signs")


@pytest.mark.parametrize("level", [{"t": 3}, {"lam": 20}, {"t": 3, "encoding": "split"}])
def test_to_cvxpy(level):
    problem = tl.Problem(X, Y, tl.Lasso(), scale="standard")
    model, b = problem.to_cvxpy(**level)
    fit = problem.constrained(3) if "t" in level else problem.penalized(20)
    assert model.solve("CLARABEL") == pytest.approx(fit.rss + level.get("lam", 0) * fit.t)
    assert error(b.value, fit.scaled_coef) < 1e-5


@pytest.mark.parametrize(
    ("penalty", "unit", "shape", "seed"),
    [(tl.Berhu(1), 1e6, (80, 20), 593), (tl.ElasticNet(0.5), 1, (30, 10), 334)],
)
def test_a_path_keeps_its_digits_as_the_answer_outgrows_its_first_size(penalty, unit, shape, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=shape)
    y, intercept = unit * (X[:, :2].sum(axis=1) + random.normal(size=len(X))), unit > 1
    right, some = tl.Problem(X, y, penalty, intercept).path(), slice(1, 40, 3)
    path = tl.Problem(X, y, opaque(penalty.expression), intercept).path(ts=right.ts[some])
    assert max(map(error, path.coefs, right.coefs[some])) < 1e-5
    assert path.lams == pytest.approx(right.lams[some], rel=1e-5)


@pytest.mark.parametrize("subject_to", [None, lambda b: [cp.sum(b) == 1]])
def test_data_that_is_only_a_little_taller_than_wide(subject_to):
    def g(b):
        return cp.norm1(b) + cp.norm_inf(b)

    (X, y), b, level = regression(130, 110), cp.Variable(110), cp.Variable()
    plain = cp.Minimize(cp.sum_squares(y - X @ b - level) + 30 * g(b))
    cp.Problem(plain, subject_to(b) if subject_to else []).solve(cp.CLARABEL)
    problem = tl.Problem(X, y, opaque(g), subject_to=subject_to)
    fit = problem.penalized(30)
    others = (
        problem.constrained(fit.t),
        problem.path([60, 30])[1],
        problem.penalized(30, "clarabel"),
    )
    for each in fit, *others:
        assert each.coef == pytest.approx(b.value, abs=1e-4)
    assert tl.verify(problem, lam=30).ok

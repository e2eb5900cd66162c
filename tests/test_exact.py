"""λ, the ends, zeros and df are exact for any expression and side constraint."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import diabetes, error, opaque, regression
from scipy import sparse
from scipy.optimize import lsq_linear

import tlambda as tl
from tlambda.duality.certify import Certifier

RAW, Y = diabetes()
Z = (RAW - RAW.mean(axis=0)) / RAW.std(axis=0)

both_routes = pytest.mark.parametrize("make", [tl.penalty, opaque])


def plain(g, lam, side=lambda b: []):
    b = cp.Variable(10)
    objective = cp.sum_squares(Y - Y.mean() - Z @ b) + lam * g(b)
    problem = cp.Problem(cp.Minimize(objective / 1e6), side(b))
    problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    return b.value


def nonnegative(b):
    return [b >= 0]


def readings():
    """Millisecond timestamps beside ordinary columns. Every effect is positive."""
    random = np.random.default_rng(0)
    clock = 1.7e12 + np.sort(random.uniform(0, 3e10, 200)).round()
    X = np.c_[
        clock, random.normal(15, 8, 200), random.uniform(0, 1, 200), random.integers(0, 2, 200)
    ]
    return X, 1e-9 * clock + X[:, 1:] @ [2, 30, 12] + 5 * random.normal(size=200)


@both_routes
def test_an_atom_keeps_all_its_arguments(make):
    def g(b):
        return cp.sum(cp.huber(b, 1.0, 20.0))

    assert_allclose(tl.Problem(Z, Y, make(g)).penalized(3000).coef, plain(g, 3000), atol=1e-4)


@both_routes
def test_a_variable_with_attributes(make):
    def g(b):
        d = cp.Variable((10, 10), diag=True)
        return cp.trace(d), [cp.diag(d) >= b, cp.diag(d) >= -b]

    right = tl.Problem(Z, Y, tl.Lasso()).penalized(3000)
    assert error(tl.Problem(Z, Y, make(g)).penalized(3000).coef, right.coef) < 1e-8


def test_a_cone_as_a_side_constraint():
    def side(b):
        return [cp.ExpCone(b[2], cp.Constant(1.0), cp.Constant(50.0))]

    fit = tl.Problem(Z, Y, tl.Lasso(), subject_to=side).penalized(3000)
    assert_allclose(fit.coef, plain(cp.norm1, 3000, lambda b: [b[2] <= np.log(50)]), atol=1e-4)


@both_routes
@pytest.mark.parametrize(
    ("g", "wrong", "lam"),
    [
        # This prox is right only within 10.
        (lambda b: cp.sum(cp.huber(b, 10)), {"prox": lambda v, step: v / (1 + 2 * step)}, 100),
        (cp.norm1, {"dual_norm": lambda v: 0.9 * abs(v).max()}, 36000),
    ],
    ids=["prox", "dual_norm"],
)
def test_a_wrong_function_does_not_certify_its_own_answer(make, g, wrong, lam):
    with pytest.raises(tl.InputError, match=next(iter(wrong))):
        tl.check_penalty(make(g, **wrong))
    try:
        fit = tl.Problem(Z, Y, make(g, **wrong)).penalized(lam)
    except tl.InputError as refusal:
        assert next(iter(wrong)) in str(refusal)
    else:
        assert_allclose(fit.coef, plain(g, lam), atol=1e-4)


@both_routes
def test_nonnegative_lasso_with_nothing_to_gain(make):
    problem = tl.Problem([[-1], [0], [1]], [3, 2, 1], make(cp.norm1), subject_to=nonnegative)
    assert problem.lam_max == 0 and problem.t_max == 0
    assert tl.verify(problem, t=0, lam=1).ok


@both_routes
def test_constant_target_under_a_side_constraint(make):
    fit = tl.Problem([[1], [2], [3]], [5, 5, 5], make(cp.norm1), subject_to=nonnegative).penalized(
        1
    )
    assert_allclose([fit.coef[0], fit.intercept], [0, 5], atol=1e-12)


@pytest.mark.parametrize("ridge", [tl.Ridge(), opaque(cp.sum_squares)], ids=["named", "opaque"])
def test_lower_bounds_away_from_zero(ridge):
    problem = tl.Problem(RAW, Y, ridge, subject_to=lambda b: [b >= 0.1])
    assert_allclose(problem.constrained(problem.t_min).coef, 0.1)
    path = problem.path()
    assert path.coefs.min() >= 0.1 - 1e-12
    for lam, coef in zip(path.lams[5::20], path.coefs[5::20], strict=True):
        A = np.vstack([RAW - RAW.mean(axis=0), np.sqrt(lam) * np.eye(10)])
        right = lsq_linear(A, np.pad(Y - Y.mean(), (0, 10)), (0.1, np.inf), "bvls").x
        assert error(coef, right) < 1e-8
    assert tl.cross_validate(problem).mean.min() < 0.6 * Y.var()


@both_routes
def test_shrinking_to_earlier_coefficients(make):
    (X, y), earlier = readings(), np.array([1.1e-9, 1.5, 25, 10])
    problem = tl.Problem(X, y, make(lambda b: cp.norm1(b - earlier)))
    shifted = tl.Problem(X, y - X @ earlier, tl.Lasso())
    assert problem.lam_max == pytest.approx(shifted.lam_max, rel=1e-6)
    assert_allclose(problem.constrained(0).coef, earlier, rtol=1e-8)


@both_routes
@pytest.mark.parametrize("side", [nonnegative, None])
def test_the_multiplier_of_a_budget_beside_timestamps(make, side):
    t = tl.Problem(*readings(), tl.Lasso()).budget(1e6)
    problem = tl.Problem(*readings(), make(cp.norm1), subject_to=side)
    assert problem.constrained(t).lam == pytest.approx(1e6, rel=1e-6)


@both_routes
def test_one_feature_explains_nearly_all(make):
    random = np.random.default_rng(0)
    X = np.c_[np.sort(random.uniform(0, 3e7, 200)), random.normal(size=(200, 3)) * [8, 5, 0.2]]
    y = X @ [1 + 2e-6, 0.05, -0.02, 1] + 0.05 * random.normal(size=200)
    right = tl.Problem(X, y, tl.Lasso()).penalized(1).coef
    assert_allclose(tl.Problem(X, y, make(cp.norm1)).penalized(1).coef, right, atol=1e-7)


@both_routes
def test_a_weak_column(make):
    problem = tl.Problem(np.diag([1, 1e-6, 1]), [0, 0, 4], make(cp.tv), intercept=False)
    assert_allclose(problem.penalized(2).coef, [1, 1, 3], atol=1e-8)


@both_routes
@pytest.mark.parametrize("order", [2, 3])
def test_trend_filtering_there_and_back(make, order):
    x = np.linspace(-1, 1, 300)
    y = np.sin(4 * x) + abs(x) + 0.2 * np.random.default_rng(0).normal(size=300)
    penalty = make(lambda b: cp.norm1(cp.diff(b, order + 1)))
    problem = tl.Problem(sparse.eye_array(300, format="csc"), y, penalty, intercept=False)
    for lam in problem.lam_max * np.geomspace(0.5, 0.005, 4):
        assert problem.constrained(problem.budget(lam)).lam == pytest.approx(lam, rel=1e-5)


def test_a_path_solves_what_its_points_do():
    def latent(b):
        groups = [[0, 1, 2, 3, 4], [3, 4, 5, 6, 7], [6, 7, 8, 9]]
        parts = [cp.Variable(len(group)) for group in groups]
        whole = sum(np.eye(10)[:, g] @ v for g, v in zip(groups, parts, strict=True))
        return sum(map(cp.norm, parts)), [whole == b]

    problem = tl.Problem(RAW, Y, tl.penalty(latent), scale="standard")
    path = problem.path()
    assert len(path.lams) == 100
    assert error(path.coefs[40], problem.penalized(path.lams[40]).coef) < 1e-8


def elastic_net(b):
    return cp.norm1(b) / 2 + cp.sum_squares(b) / 4


@pytest.mark.parametrize(
    "penalty",
    [0.5 * tl.Lasso() + 0.25 * tl.Ridge(), tl.penalty(elastic_net), opaque(elastic_net)],
    ids=["sum", "recognised", "opaque"],
)
def test_zeros_and_df_of_an_expression(penalty):
    named, fit = (tl.Problem(Z, Y, g).penalized(2e4) for g in (tl.ElasticNet(0.5), penalty))
    assert list(fit.support) == list(named.support)
    gram = Z[:, named.support].T @ Z[:, named.support]
    hat = np.linalg.solve(gram + 2e4 / 4 * np.eye(len(gram)), gram)
    assert fit.df == pytest.approx(np.trace(hat), rel=1e-6)


def groups(b):
    return cp.norm(b[:3]) + cp.norm(b[2:4]) + 4 * cp.norm(b[4:])


SIDES = {
    "signs": nonnegative,
    "box": lambda b: [b >= -1, b <= 2],
    "simplex": lambda b: [b >= 0, cp.sum(b) == 4],
    "sum to zero": lambda b: [cp.sum(b) == 0],
    "order": lambda b: [cp.diff(b) <= 0],
    "ball": lambda b: [cp.norm(b) <= 2],
}


@pytest.mark.parametrize(
    ("g", "side"),
    [
        (cp.norm_inf, None),
        (lambda b: cp.norm1(b) + cp.tv(b), None),
        (groups, None),
        (lambda b: cp.quad_form(b, np.eye(6) + 1), None),
        (lambda b: cp.sum(cp.huber(b)), None),
        (lambda b: cp.pnorm(b, 3), None),
        (lambda b: cp.sum(cp.abs(b) ** 1.5), SIDES["sum to zero"]),
        (lambda b: cp.log_sum_exp(cp.hstack([b, -b])), None),
        (cp.norm1, SIDES["order"]),
        (cp.norm1, SIDES["ball"]),
        (cp.norm1, lambda b: [cp.PowCone3D(b[2], b[3], b[1], 0.3)]),
        (cp.sum_squares, SIDES["simplex"]),
        (groups, SIDES["box"]),
    ],
)
def test_df_is_the_divergence_of_the_fitted_values(g, side):
    (X, y), penalty, h = regression(20, 6), opaque(g), 1e-5

    def fitted(y):
        return tl.Problem(X, y, penalty, False, subject_to=side).penalized(8)

    # The fit depends on y only through its part in the span of X, so that holds all of the trace.
    basis = np.linalg.qr(X)[0].T
    slopes = [u @ X @ (fitted(y + h * u).coef - fitted(y - h * u).coef) / (2 * h) for u in basis]
    assert 0.1 < sum(slopes) < 5.99
    assert fitted(y).df == pytest.approx(sum(slopes), abs=1e-5)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    "penalty", [tl.Lasso(), tl.Ridge(), tl.GroupLasso([0, 0, 1] * 3 + [2])], ids=repr
)
def test_paths_with_ordinary_side_constraints(penalty, side):
    problem = tl.Problem(RAW, Y, penalty, subject_to=SIDES[side])
    path, b = problem.path(), cp.Variable(10)
    assert (np.diff(path.ts) >= -1e-12 * path.ts.max()).all()
    for b.value in path.coefs:
        assert max(np.max(c.violation()) for c in SIDES[side](b)) < 1e-9
    k = len(path.lams) // 2
    loss = cp.sum_squares(Y - Y.mean() - (RAW - RAW.mean(axis=0)) @ b)
    objective = (loss + path.lams[k] * penalty.expression(b)) / 1e6
    best = cp.Problem(cp.Minimize(objective), SIDES[side](b)).solve("CLARABEL")
    b.value = path.coefs[k]
    assert objective.value == pytest.approx(best, rel=1e-7)


TWINS = [
    tl.Lasso(),
    tl.ElasticNet(0.9),
    tl.GroupLasso(np.arange(10) // 2),
    tl.SparseGroupLasso(np.arange(10) // 3, 0.5),
    tl.Slope(np.linspace(2, 1, 10)),
    tl.FusedLasso(),
    tl.Berhu(3),
]


@pytest.mark.parametrize("penalty", TWINS, ids=repr)
def test_opaque_twins_have_the_same_digits_zeros_and_ties(penalty):
    native, twin = (tl.Problem(RAW, Y, g) for g in (penalty, opaque(penalty.expression)))
    for lam in native.lam_max * np.array([0.5, 0.03, 1e-3]):
        right, fit = native.penalized(lam, "native"), twin.penalized(lam)
        assert fit.solver == "newton" != right.solver
        assert error(fit.coef, right.coef) < 1e-8
        assert ((fit.coef == 0) == (right.coef == 0)).all()
        assert np.unique(np.abs(fit.coef)).size == np.unique(np.abs(right.coef)).size


def test_refit_and_criteria_of_an_opaque_expression():
    native, twin = (tl.Problem(Z, Y, g) for g in (tl.Lasso(), opaque(cp.norm1)))
    fit = twin.penalized(3000)
    right = np.linalg.lstsq(Z[:, fit.support], Y - Y.mean())[0]
    assert 0 < right.size < 10
    assert error(tl.refit(twin, fit).coef[fit.support], right) < 1e-9
    lams = native.lam_max * np.geomspace(0.9, 1e-3, 12)
    ours, theirs = (tl.information_criteria(each, each.path(lams=lams)) for each in (twin, native))
    assert error(ours.aic, theirs.aic) < 1e-9 and error(ours.bic, theirs.bic) < 1e-9


@pytest.mark.parametrize(
    "penalty", [tl.ElasticNet(0.5), opaque(elastic_net)], ids=["named", "opaque"]
)
@pytest.mark.parametrize("seed", range(3))
def test_raw_powers_of_the_year_give_back_lam_or_raise(penalty, seed):
    year = np.arange(1990.0, 2021)
    y = np.sin((year - 1990) / 5) + 0.1 * np.random.default_rng(seed).normal(size=year.size)
    problem = tl.Problem(year[:, None] ** np.arange(1, 6), y, penalty)
    try:
        lam = problem.constrained(problem.budget(1e-3)).lam
    except tl.SolverError as refusal:
        assert "scale='standard'" in str(refusal)
    else:
        assert lam == pytest.approx(1e-3, rel=1e-6)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_failure_names_its_level_and_gives_advice_that_applies(scale, monkeypatch):
    def certify(self, form, levels, solutions, real=Certifier.certify):
        spoiled = [fit._replace(coef=fit.coef * (1 + (fit.lam == 777))) for fit in solutions]
        return real(self, form, levels, spoiled)

    monkeypatch.setattr(Certifier, "certify", certify)
    with pytest.raises(tl.SolverError, match="lam=777 ") as caught:
        tl.Problem(RAW, Y, tl.Lasso(), scale=scale).path(lams=[9000, 3000, 777, 10])
    assert ("scale='standard'" in str(caught.value)) == (scale == "none")
    with pytest.raises(tl.SolverError, match=r"Try more regularization$"):  # alike, as pixels are
        tl.Problem(RAW / RAW.std(axis=0), Y, tl.Lasso(), scale=scale).penalized(777)


@pytest.mark.parametrize(
    "g",
    [
        lambda b: cp.norm1(b[1:] - 0.5 * b[:-1]) + cp.norm1(b[2:] + 0.3 * b[:-2]),
        lambda b: cp.tv(cp.reshape(b, (20, 20), order="C")),
    ],
    ids=["two filters", "isotropic total variation"],
)
def test_a_solution_with_entries_of_every_size(g):
    X, y = regression(40, 400)
    problem, lam = tl.Problem(X, y, tl.penalty(g)), tl.Problem(X, y, tl.Lasso()).lam_max / 10
    fit, b = problem.penalized(lam), cp.Variable(400)
    loss = cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ b)
    objective = cp.Problem(cp.Minimize(loss + lam * g(b))).solve(cp.CLARABEL)
    assert fit.rss + lam * fit.t == pytest.approx(objective, rel=1e-7)
    assert fit.certificate.rigorous and fit.df is not None
    assert problem.constrained(fit.t).lam == pytest.approx(lam, rel=1e-9)


def test_auxiliary_variables_do_not_drift_along_a_free_ray():
    """Sorted weights have such a ray, and root-finding restarts the interior point many times."""
    X, y = regression(30, 8)
    problem = tl.Problem(X, y, tl.Slope(np.linspace(2, 1, 8)), subject_to=lambda b: [b <= 0.4])
    for rss in np.linspace(problem.penalized(0).rss, problem.penalized(np.inf).rss, 5)[1:-1]:
        fit = problem.residual(rss)
        assert fit.rss == pytest.approx(rss, rel=1e-10) and fit.certificate.tol == 1e-8

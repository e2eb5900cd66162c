"""Every loss under several penalties, against models written here for cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit

import tlambda as tl

N, P = 40, 4
RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(N, P)) * (RANDOM.random((N, P)) < 0.7) * [1, 3, 0.5, 1]
ETA = X @ [1, -0.3, 0, 0]
WEIGHTS, OFFSET = RANDOM.uniform(0.5, 3, N) * (np.arange(N) % 9 > 0), RANDOM.normal(size=N) / 3
LABELS, NOISY = 1.0 * (RANDOM.random(N) < expit(ETA)), 2 * ETA + RANDOM.standard_t(2, N)
COUNTS = RANDOM.poisson(np.exp(ETA + 1))

LOSSES = {
    "logistic": ("logistic", LABELS, lambda e, y, w: w @ (cp.logistic(e) - cp.multiply(y, e))),
    "poisson": ("poisson", COUNTS, lambda e, y, w: w @ (cp.exp(e) - cp.multiply(y, e))),
    "huber": (tl.losses.Huber(0.5), NOISY, lambda e, y, w: w @ cp.huber(y - e, 0.5)),
    "quantile": (
        tl.losses.Quantile(0.3),
        NOISY,
        lambda e, y, w: w @ (0.3 * cp.pos(y - e) + 0.7 * cp.neg(y - e)),
    ),
    "sqrt": ("sqrt", NOISY, lambda e, y, w: cp.norm2(cp.multiply(w**0.5, y - e))),
    "squared": ("squared", NOISY, lambda e, y, w: w @ cp.square(y - e)),
    "own": (
        tl.loss(lambda eta, y: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, eta)))),
        LABELS,
        lambda e, y, w: w @ cp.square(cp.pos(1 - cp.multiply(2 * y - 1, e))),
    ),
}
PENALTIES = {
    "lasso": (tl.Lasso(), cp.norm1, None),
    "ridge": (tl.Ridge(), cp.sum_squares, None),
    "fused": (tl.FusedLasso(), lambda b: cp.norm1(cp.diff(b)), None),
    "own": (tl.penalty(cp.norm_inf), cp.norm_inf, lambda b: [b[1] >= -0.05, cp.sum(b) == 0.5]),
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", LOSSES)
def test_three_forms_match_cvxpy(name, penalty):
    (loss, y, written), (ours, g, side) = LOSSES[name], PENALTIES[penalty]
    data = sparse.csr_array(X) if penalty in ("lasso", "own") else X
    problem = tl.Problem(data, y, ours, weights=WEIGHTS, subject_to=side, loss=loss, offset=OFFSET)
    lam = problem.lam_max / 4 if problem.lam_max < np.inf else 1.5
    b, b0 = cp.Variable(P), cp.Variable()
    total, rules = written(b0 + X @ b + OFFSET, y, WEIGHTS), side(b) if side else []
    cp.Problem(cp.Minimize(total + lam * g(b)), rules).solve(
        "CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9
    )
    fit = problem.penalized(lam)
    assert fit.coef == pytest.approx(b.value, abs=1e-4)
    assert fit.intercept == pytest.approx(b0.value, abs=1e-4)
    assert fit.loss + lam * fit.t == pytest.approx(total.value + lam * g(b).value, rel=1e-8)
    assert (fit.rss is None) == (name != "squared")
    for dual, rule in zip(fit.duals, rules, strict=True):
        assert dual == pytest.approx(rule.dual_value, abs=1e-3 * lam)
    for other in (problem.constrained(fit.t), problem.residual(loss=fit.loss)):
        assert other.coef == pytest.approx(fit.coef, abs=1e-9)
    low, high = problem.multipliers(fit.t)
    assert low * (1 - 1e-8) <= lam <= high * (1 + 1e-8)
    assert problem.budgets(lam) == pytest.approx((fit.t, fit.t))
    plain, coef = problem.to_cvxpy(lam=lam)
    assert plain.solve("CLARABEL") == pytest.approx(fit.loss + lam * fit.t, rel=1e-6)
    assert coef.value == pytest.approx(fit.coef, abs=1e-3)


@pytest.mark.parametrize("name", LOSSES)
def test_the_ends(name):
    loss, y, written = LOSSES[name]
    problem = tl.Problem(X, y, tl.Lasso(), loss=loss)
    assert not problem.penalized(problem.lam_max).coef.any()
    assert problem.penalized(problem.lam_max * (1 - 1e-5)).coef.any()
    b, b0 = cp.Variable(P), cp.Variable()
    least = cp.Problem(cp.Minimize(written(b0 + X @ b, y, np.ones(N)))).solve("CLARABEL")
    slack = problem.constrained(1e3)
    assert (slack.lam, slack.t) == (0, problem.t_max)
    assert slack.loss == pytest.approx(least, rel=1e-7)
    assert problem.constrained(0.999 * problem.t_max).lam > 0
    assert problem.budgets(0) == (problem.t_max, np.inf)
    assert problem.residual(loss=slack.loss).lam == 0
    with pytest.raises(tl.InfeasibleError, match="the least that any"):
        problem.residual(loss=least - 0.1)


@pytest.mark.parametrize("name", ["logistic", "poisson", "huber", "quantile", "sqrt", "own"])
def test_verify_sends_both_forms_to_cvxpy(name):
    problem = tl.Problem(X, LOSSES[name][1], tl.Lasso(), loss=LOSSES[name][0])
    t = 0.4 * problem.t_max
    report, lam = tl.verify(problem, t=t), problem.lambda_star(t)
    assert report.ok, report.reason
    assert {w.form for w in report.witnesses if w.fit.stats} == {"constrained", "penalized"}
    assert [report.lam_dual, report.lam_root, report.lam_slope] == pytest.approx([lam] * 3, 1e-3)
    assert ("fitted values are not unique" in report.reason) == (name == "quantile")
    assert tl.verify(problem, t=t, lam=1.2 * lam).verdict == "different"


def test_an_unpolished_answer_is_judged_by_its_true_gap():
    problem = tl.Problem(X, LABELS, tl.Lasso(), loss="logistic")
    frame = tl.compare(problem, lam=2.0, solvers=["native", "clarabel", "osqp"], encodings="norm")
    assert set(frame.status[frame.solver == "osqp"]) == {"unsupported"}
    assert set(frame.status[frame.solver != "osqp"]) == {"ok"}
    best = problem.penalized(2.0)
    request = tl.problem.Request("clarabel", polish=False, accuracy=1e-2)
    rough = problem._solve("penalized", np.array([2.0]), request)[0]
    objectives = [fit.loss + 2 * fit.t for fit in (rough, best)]
    unit = min(objectives[0], problem.design.sample.size)
    assert not rough.certificate.passed
    assert rough.certificate.gap == pytest.approx((objectives[0] - objectives[1]) / unit, rel=1e-4)


def test_df_is_that_of_the_weighted_least_squares_problem():
    fit = tl.Problem(X, COUNTS, tl.Ridge(), loss="poisson").penalized(30)
    rates = fit.predict(X)
    centred = X - rates @ X / rates.sum()
    gram = centred.T @ (rates[:, None] * centred)
    assert fit.df == pytest.approx(np.trace(np.linalg.solve(gram + 60 * np.eye(P), gram)))


def test_one_lam_can_have_many_budgets():
    x, y = [[0], [1], [2], [3], [7]], [0, 1, 1, 1, 5]
    problem = tl.Problem(x, y, tl.Lasso(), loss="quantile")
    assert problem.lam_max == pytest.approx(2.5)
    assert problem.budgets(2.5) == pytest.approx((0, 0.5))
    assert problem.budget(2.5) == 0
    huber = tl.Problem([[1.0]], [10.0], tl.Lasso(), intercept=False, loss="huber")
    assert huber.budgets(2.0) == pytest.approx((0, 9))


@pytest.mark.parametrize("share", [1e-6, 1e-8, 1e-10])
def test_each_side_of_a_kink_has_its_own_answer(share):
    problem = tl.Problem(X, NOISY, tl.Lasso(), loss="quantile")
    t = problem.budget(problem.lam_max / 3)
    low, high = problem.multipliers(t)
    assert high > 1.001 * low
    assert problem.lambda_star(t * (1 + share)) == pytest.approx(low)
    assert problem.lambda_star(t * (1 - share)) == pytest.approx(high)
    assert problem.penalized(low * (1 + share)).t == pytest.approx(t)
    assert problem.penalized(low * (1 - share)).t > 1.0001 * t


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_the_size_of_an_outlier_does_not_matter(loss):
    near, far = (
        tl.Problem(X, np.r_[size, -size / 3, NOISY[2:]], tl.Lasso(), loss=loss).penalized(2)
        for size in (1e3, 1e12)
    )
    assert far.coef == pytest.approx(near.coef, abs=1e-10)


def test_t_max_is_the_least_g_where_huber_is_flat():
    # Any b from 3 to 9 leaves both rows outliers, on opposite sides.
    problem = tl.Problem([[1.0], [1.0]], [2.0, 10.0], tl.Lasso(), intercept=False, loss="huber")
    assert problem.t_max == pytest.approx(3)
    assert (problem.constrained(5).lam, problem.constrained(5).t) == (0, problem.t_max)


def test_huber_with_a_tiny_m_tends_to_the_median():
    robust = tl.Problem(X, NOISY, tl.Lasso(), loss=tl.losses.Huber(1e-6)).penalized(4e-6)
    median = tl.Problem(X, NOISY, tl.Lasso(), loss="quantile").penalized(1.0)
    assert robust.coef == pytest.approx(median.coef, abs=1e-4)


def test_the_square_root_lasso_becomes_basis_pursuit():
    wide, y = np.hstack([X, X**2, X**3])[:6], NOISY[:6]
    problem = tl.Problem(wide, y, tl.Lasso(), intercept=False, loss="sqrt")
    pursuit = linprog(np.ones(24), A_eq=np.hstack([wide, -wide]), b_eq=y)
    edge = 1 / np.linalg.norm(pursuit.eqlin.marginals)
    assert problem.penalized(edge / 2).t == pytest.approx(pursuit.fun)
    assert problem.multipliers(problem.t_max) == pytest.approx((0, edge))
    assert problem.penalized(1.01 * edge).loss > 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_the_quantile_map_on_tied_data_is_that_of_the_linear_program(seed):
    random = np.random.default_rng(seed)
    n, p = random.integers(2, 10), random.integers(1, 5)
    x, y = random.integers(-2, 3, (n, p)), random.integers(0, 4, n)
    rows = np.column_stack([np.ones(n), -np.ones(n), x, -x, np.eye(n), -np.eye(n)])
    g, loss = np.repeat([[0, 1, 0], [0, 0, 0.5]], [2, 2 * p, 2 * n], axis=1)

    def slopes(least, at):
        return [(least(at + step) - least(at)) / step for step in (1e-4, -1e-4)]

    problem = tl.Problem(x, y, tl.Lasso(), loss="quantile")
    for level in (0.5, 1.0):
        by_t = slopes(lambda t: -linprog(loss, [g], [t], rows, y).fun, level)
        by_lam = slopes(lambda lam: linprog(loss + lam * g, A_eq=rows, b_eq=y).fun, level)
        assert problem.multipliers(level) == pytest.approx(by_t, abs=1e-6)
        assert problem.budgets(level) == pytest.approx(by_lam, abs=1e-6)


def test_the_cone_program_on_wide_sparse_data():
    lams = [
        tl.Problem(data, NOISY[:3], tl.Slope([3, 2, 2, 1]), loss="quantile").lam_max
        for data in (X[:3], sparse.csr_array(X[:3]))
    ]
    assert lams[1] == pytest.approx(lams[0])

import cvxpy as cp
import numpy as np
import pytest
from reference import opaque, regression
from sklearn.datasets import load_diabetes

import tlambda as tl

FUSED = [tl.Lasso(), tl.FusedLasso()]


def diabetes(penalties=FUSED, **options):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    return tl.Problem(X, y, penalties, scale="standard", **options)


def test_two_budgets_on_orthonormal_columns_have_a_closed_form():
    # b = soft(z, λ₁/2)/(1 + λ₂), which is (2, 0.5, 0) at λ = (2, 1).
    problem = tl.Problem(np.eye(3), [5, 2, 0.5], [tl.Lasso(), tl.Ridge()], intercept=False)
    fit = problem.constrained((2.5, 4.25))
    assert fit.coef == pytest.approx([2, 0.5, 0], abs=1e-11)
    assert fit.lam == pytest.approx([2, 1], rel=1e-9)
    assert fit.df == pytest.approx(1) and fit.solver == "blocks" and fit.certificate.rigorous
    assert problem.budget((2, 1)) == pytest.approx([2.5, 4.25])
    assert problem.lam_max == pytest.approx([10, np.inf])
    assert problem.t_max == pytest.approx([7.5, 29.25])


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
def test_each_budget_sees_the_scaled_coefficients(solver):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    b = cp.Variable(10)
    budgets = [cp.norm1(b) <= 50, cp.norm1(cp.diff(b)) <= 40]
    rss = cp.sum_squares(y - y.mean() - (X - X.mean(0)) / X.std(0) @ b)
    cp.Problem(cp.Minimize(rss / 1e4), budgets).solve("CLARABEL")
    fit = diabetes().constrained((50, 40), solver)
    assert fit.t == pytest.approx([50, 40], rel=1e-10)
    assert fit.scaled_coef == pytest.approx(b.value, abs=1e-4)
    assert fit.lam == pytest.approx([1e4 * c.dual_value for c in budgets], rel=1e-4)
    assert (fit.solver == "proximal") == (solver == "native")


@pytest.mark.parametrize("penalties", [FUSED, [opaque(cp.norm1), tl.FusedLasso()]], ids=repr)
def test_a_slack_budgets_multiplier_is_exactly_zero(penalties):
    problem = diabetes(penalties)
    assert problem.lambda_star((50, 1e3)).tolist() == [
        pytest.approx(diabetes(tl.Lasso()).lambda_star(50)),
        0,
    ]
    assert problem.lambda_star((np.inf, 40)).tolist() == [
        0,
        pytest.approx(diabetes(tl.FusedLasso()).lambda_star(40)),
    ]
    assert problem.lambda_star((1e3, 1e3)).tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_the_forms_agree_on_random_problems(seed):
    random = np.random.default_rng(seed)
    X, y = regression(*[(40, 9), (10, 18)][seed % 2])
    p, loss = X.shape[1], ["squared", "squared", "logistic", "huber"][seed // 2]
    penalties = [tl.Lasso(), tl.GroupLasso(np.arange(p) // 3), tl.FusedLasso()][seed % 3 // 2 :]
    rules = (lambda b: [b >= -0.1]) if seed % 3 == 1 else None
    y = y > np.median(y) if loss == "logistic" else y
    problem = tl.Problem(X, y, penalties, subject_to=rules, loss=loss)
    t = problem.budget(random.uniform(0.1, 0.3, len(penalties))) * random.uniform(0.8, 1)
    fit, (plain, _) = problem.constrained(t), problem.to_cvxpy(t=t)
    assert fit.loss == pytest.approx(plain.solve("CLARABEL"), rel=1e-6)
    assert fit.t[fit.lam > 0] == pytest.approx(t[fit.lam > 0], rel=1e-9)
    assert len(fit.duals) == bool(rules)
    back = problem.penalized(fit.lam)
    assert back.loss + back.lam @ back.t == pytest.approx(fit.loss + fit.lam @ fit.t, rel=1e-10)


def test_a_budget_at_its_least_has_a_multiplier_that_holds_it_there():
    problem = diabetes([tl.Lasso(), tl.Ridge([1] * 5 + [0] * 5)])
    fit = problem.constrained((30, 0))
    alone = diabetes(tl.Lasso([np.inf] * 5 + [1] * 5)).constrained(30)
    assert fit.coef == pytest.approx(alone.coef, abs=1e-9)
    assert fit.lam == pytest.approx([alone.lam, np.inf])
    assert problem.penalized(fit.lam).coef == pytest.approx(alone.coef, abs=1e-9)


def test_a_multiplier_of_zero_keeps_its_penaltys_domain():
    positive = tl.penalty(lambda b: (cp.sum(b), [b >= 0]))
    fit = diabetes([tl.Ridge(), positive]).penalized((10, 0))
    expected = diabetes(tl.Ridge(), subject_to=lambda b: [b >= 0]).penalized(10)
    assert fit.coef == pytest.approx(expected.coef, abs=1e-9)


def test_budgets_that_cannot_hold_together_are_named():
    problem = diabetes([tl.Lasso(), tl.penalty(lambda b: cp.norm1(b - 1))])
    with pytest.raises(tl.InfeasibleError, match=r"t=\(4, 5\) cannot hold together"):
        problem.constrained((4, 5))
    with pytest.raises(tl.InfeasibleError, match=r"for penalty Lasso\(\), t=-1 is below"):
        problem.constrained((-1, 50))


def test_verify_takes_any_valid_multipliers_and_no_others():
    problem = diabetes()
    lam = problem.lambda_star((50, 40))
    assert tl.verify(problem, t=(50, 40)).lam_dual == pytest.approx(lam, rel=1e-5)
    assert tl.verify(problem, lam=lam)
    assert tl.verify(problem, (50, 40), lam * 1.001, rtol=5e-3)
    assert tl.verify(problem, (50, 40), lam * [1, 1.001]).verdict == "different"
    twice, whole = diabetes([tl.Lasso(), tl.Lasso()]), diabetes(tl.Lasso()).lambda_star(50)
    assert tl.verify(twice, (50, 50), (0.3 * whole, 0.7 * whole))
    assert not tl.verify(twice, (50, 60), (0.3 * whole, 0.7 * whole))


def test_a_path_has_a_row_for_each_point_and_its_fits_can_be_saved(tmp_path):
    problem, rows = diabetes(), [(50, 40), (20, 30), (50, 10)]
    path = problem.path(ts=rows)
    assert path.lams == pytest.approx(np.array([problem.lambda_star(t) for t in rows]))
    assert problem.path(lams=path.lams).ts == pytest.approx(path.ts)
    assert list(path.to_frame())[:5] == ["lam1", "lam2", "t1", "t2", "rss"]
    tl.save(path[0], tmp_path / "model.json")
    assert repr(tl.load(tmp_path / "model.json")) == repr(path[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda problem: problem.constrained(50), "t must hold 2 numbers"),
        (lambda problem: problem.penalized((1, -1)), "lam=-1 is negative"),
        (lambda problem: problem.path(lams=[1, 2]), "rows of 2 numbers"),
        (lambda problem: problem.path(), "one row a point"),
        (lambda problem: problem.residual(1), "is for one penalty"),
        (lambda problem: diabetes([]), "list of penalties is empty"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tl.InputError, match=message):
        call(diabetes())

import pickle
import sys

import cvxpy as cp
import numpy as np
import pytest
from reference import HARD_CASES, diabetes, error, problem_of, regression
from scipy import sparse

import tlambda as tl
from tlambda import model
from tlambda.conic.compiler import Compiled
from tlambda.duality import solve
from tlambda.penalties import applied
from tlambda.penalties.box import read_box
from tlambda.solvers.cvxpy_route import CvxpyRoute
from tlambda.studies import plain, runs

PLAIN = tl.Problem(np.eye(3), [3, -2, 0.5], tl.Lasso(), intercept=False)


@pytest.mark.parametrize("case", HARD_CASES)
def test_true_pairs(case):
    result = tl.verify(problem_of(case), t=case["t"], lam=case["lam"])
    assert result.ok, result
    assert result.unique == case.get("unique", True)


def test_lam_three_ways():
    result = tl.verify(tl.Problem(*diabetes(), tl.Lasso(), scale="standard"), t=49.4)
    lams = result.lam_dual, result.lam_root, result.lam_slope
    assert lams == pytest.approx([10055.7438728064] * 3, rel=1e-6)  # from R's lasso2
    assert set(result.to_frame().encoding.dropna()) == set(tl.Lasso().encodings)
    assert [w.fit.support is None for w in result.witnesses] == [True] * 5 + [False, True, True]
    assert pickle.loads(pickle.dumps(result)).ok


@pytest.mark.parametrize(("t", "lam"), [(3, 2.1), (3, 2.0001), (0, 5.9), (6, 0.01), (1e-3, 100)])
def test_false_pairs(t, lam):
    result = tl.verify(PLAIN, t=t, lam=lam)
    assert (result.verdict, result.ok) == ("different", False)


def test_either_level_alone():
    assert tl.verify(PLAIN, lam=2).t == pytest.approx(3)
    assert all(tl.verify(PLAIN, **level).ok for level in ({"lam": 0}, {"lam": 50}, {"t": 99}))
    assert tl.verify(tl.Problem(*regression(9, 3), tl.Ridge()), t=0).ok


def test_a_t_min_that_only_a_solver_finds():
    problem = tl.Problem(*regression(30, 3), tl.penalty(lambda b: cp.sum(cp.huber(b - 1))))
    assert tl.verify(problem, t=problem.t_min).ok
    assert set(tl.compare(problem, t=problem.t_min, solvers="clarabel")["status"]) == {"skipped"}


def test_a_pair_rounded_for_print():
    assert not tl.verify(PLAIN, t=3.0, lam=2.01).ok
    assert tl.verify(PLAIN, t=3.0, lam=2.01, rtol=5e-3).ok
    assert not tl.verify(PLAIN, t=3.0, lam=2.1, rtol=5e-3).ok


def test_any_multiplier_of_a_kink_is_accepted():
    problem = tl.Problem(np.eye(2), [5, 1], tl.Lasso(), False, subject_to=lambda b: [b[0] <= 2])
    assert [tl.verify(problem, 2, lam).ok for lam in (1.9, 2, 4, 6, 6.1)] == [0, 1, 1, 1, 0]


def box(budget=1.0, lam=1.0):
    return lambda b, t: ([cp.abs(b) <= budget * t], lambda duals: lam * duals[0].sum())


WRONG = {
    "infeasible": lambda b, t: ([b <= t, -b <= -t - 1], lambda duals: duals[0].sum()),
    "raises": lambda b, t: 1 / 0,
    "malformed": lambda b, t: [cp.abs(b) <= t],
    "not convex": lambda b, t: ([cp.abs(b) >= t], sum),
    "bad map": lambda b, t: ([cp.abs(b) <= t], lambda duals: duals[5]),
    "nan map": box(lam=np.nan),
    "bad tightening": lambda b, t: (*box()(b, t), lambda coef: 1 / 0),
    "loose": box(budget=1 + 1e-5),
    "tight": box(budget=1 - 1e-5),
    "high lam": box(lam=1.005),
    "low lam": box(lam=1 - 2e-5),
}


def largest(encoding):
    return tl.penalty(cp.norm_inf, encodings={"mine": encoding})


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_encoding_is_blamed(kind):
    problem = tl.Problem(*diabetes(), largest(WRONG[kind]), scale="standard")
    result = tl.verify(problem, t=10)
    assert result.verdict == "different" and result.reason.startswith("encoding 'mine'")
    frame = tl.compare(problem, t=10, accuracy=1e-3, solvers="clarabel").set_index("encoding")
    assert frame["status"]["direct"] == "ok" != frame["status"]["mine"]


@pytest.mark.parametrize("fraction", [0, 1e-6, 0.999, 1, 2])
def test_an_encoding_is_judged_at_the_ends_too(fraction):
    for encoding, verdict in ((box(), "equivalent"), (box(lam=1.001), "different")):
        problem = tl.Problem(*diabetes(), largest(encoding), scale="standard")
        assert tl.verify(problem, t=fraction * problem.t_max).verdict == verdict


@pytest.mark.parametrize(("lam", "verdict"), [(1, "equivalent"), (1.001, "different")])
def test_an_encoding_is_judged_wherever_it_is_written(lam, verdict):
    class Mine(tl.Lasso):
        @property
        def encodings(self):
            mine = lambda b, t: ([cp.norm1(b) <= t], lambda duals: lam * duals[0])  # noqa: E731
            return {**super().encodings, "norm": mine}

    own = largest(box(lam=lam))
    for penalty in (3 * own, own + tl.Ridge(), Mine(), 0.5 * Mine()):
        assert tl.verify(tl.Problem(*regression(30, 20), penalty), t=2).verdict == verdict


def test_a_steep_map_does_not_excuse_a_wrong_lam():
    X, y = regression(200, 4)
    X[:, 0] = 1.7e12 + 1e10 * X[:, 0]
    problem = tl.Problem(X, y, tl.Lasso())
    t = problem.budget(1e6)
    assert [tl.verify(problem, t, lam).ok for lam in (5e5, 1e6, 1.1e6, 2e6)] == [0, 1, 0, 0]


def test_a_rounded_budget_at_a_kink_or_an_end():
    problem = tl.Problem(np.eye(2), [5, 1], tl.Lasso(), False, subject_to=lambda b: b[0] <= 7 / 3)
    assert tl.verify(problem, 2.333333, 4).ok and tl.verify(problem, 3.333333, 0).ok


def test_an_inaccurate_solver_is_inconclusive(monkeypatch):
    honest = CvxpyRoute.constrained

    def careless(self, t):
        solution = honest(self, t)
        return solution._replace(coef=0.9 * solution.coef)

    monkeypatch.setattr(CvxpyRoute, "constrained", careless)
    result = tl.verify(PLAIN, t=3)
    assert result.verdict == "inconclusive" and "inaccurate" in result.reason


def test_a_g_that_is_zero_by_cancellation_is_no_difference():
    X = regression(30, 4)[0]
    problem = tl.Problem(X, X @ [4, 3, 2, 1], tl.FusedLasso(), subject_to=lambda b: cp.diff(b) >= 0)
    assert problem.t_max < 1e-9 and tl.verify(problem, t=problem.t_max / 2).ok


def test_a_duplicated_column_near_t_max():
    X, y = regression(30, 6)
    X[:, 3] = X[:, 0]
    problem = tl.Problem(X, y, tl.FusedLasso())
    result = tl.verify(problem, t=0.9999 * problem.t_max)
    assert result.ok and result.lam_slope == pytest.approx(result.lam_dual, rel=1e-2)


def in_fives(b):
    return cp.reshape(b, (-1, 5), order="C")


WIDE = {
    "lasso": tl.Lasso(),
    "groups": tl.GroupLasso(np.arange(300) // 5),
    "berhu": tl.Berhu(1),
    "oscar": tl.Slope(np.linspace(2, 1, 300)),
    "dotsort": tl.penalty(lambda b: cp.dotsort(cp.abs(b), np.linspace(1, 2, 300)) + cp.norm1(b)),
    "recognised": tl.penalty(cp.norm1),
    "maxima": tl.penalty(lambda b: cp.sum(cp.max(cp.abs(in_fives(b)), axis=1))),
}


@pytest.mark.parametrize("name", WIDE)
def test_wide_data_is_solved_on_few_columns_and_certified_on_all(name):
    X, y = regression(40, 300)
    problem = tl.Problem(X, y, WIDE[name])
    right = problem.penalized(problem.lam_max / 3)
    result = tl.verify(problem, t=right.t)
    assert result.ok and result.lam_slope == pytest.approx(right.lam, rel=1e-4)
    assert "t_max" not in vars(problem._ends)
    assert [w.columns for w in plain_witnesses(result)] == [right.support.size] * 2
    for fit in (w.fit for w in result.witnesses if w.solver == "clarabel"):
        assert fit.stats.nonzeros < X.size / 2 and fit.certificate.rigorous
        assert error(fit.coef, right.coef) < 1e-4
    assert tl.verify(problem, t=right.t, lam=right.lam / 2).verdict == "different"


@pytest.mark.parametrize("level", [{"t": 0}, {"lam": 0}, {"lam": 1e5}, {"t": 1e5}])
@pytest.mark.parametrize("name", ["lasso", "recognised"])
def test_the_ends_of_wide_data(name, level):
    assert tl.verify(tl.Problem(*regression(20, 150), WIDE[name]), **level).ok


@pytest.mark.parametrize("name", ["lasso", "recognised"])
def test_too_few_columns_fail_the_certificate_and_more_are_taken(name):
    runner = runs.Runner(tl.Problem(*regression(40, 300), WIDE[name]), "clarabel")
    runner.near = few = runner.with_dual_point(runner.exact("constrained", 0.5))
    assert runs.run(runner.written, "constrained", 6, "clarabel", near=few).status == "inaccurate"
    result = runner.run("constrained", 6)
    assert result.passed and error(result.fit.coef, runner.problem.constrained(6).coef) < 1e-6


def test_a_constant_target():
    assert tl.verify(tl.Problem(regression(5, 10)[0], np.ones(5), tl.FusedLasso()), t=0).ok


@pytest.fixture
def misread(monkeypatch):
    """The reader takes every expression for a lasso whose first weight is 2."""
    monkeypatch.setattr(
        applied, "read", lambda _, p: tl.Lasso(np.r_[2, np.ones(p - 1)])._structure(p)
    )


@pytest.mark.parametrize("shape", [(30, 6), (30, 200)])
def test_a_wrong_recognition_is_caught(shape, misread, monkeypatch):
    X, y = regression(*shape)
    problem, right = tl.Problem(X, y, tl.penalty(cp.norm1)), tl.Problem(X, y, tl.Lasso())
    expected = right.constrained(4)
    assert error(problem.constrained(4).coef, expected.coef) < 1e-9
    result = tl.verify(problem, t=4)
    assert result.verdict == "different" and "misread" in result.reason

    # Even if the values had agreed, the cvxpy answers are those of the expression.
    for module in (solve, sys.modules[tl.verify.__module__]):
        monkeypatch.setattr(module, "misreading", lambda *_: None)
    result = tl.verify(problem, t=4)
    assert result.verdict == "different" and "homotopy" in result.reason
    assert result.witnesses[0].passed and result.lam_dual == pytest.approx(expected.lam, rel=1e-6)
    frame = tl.compare(problem, t=4, solvers=["native", "clarabel"]).groupby("solver")["distance"]
    assert frame.max()["clarabel"] < 1e-6 and frame.min()["native"] > 1e-2


@pytest.mark.parametrize(("read", "reason"), [(-1.0, "misread"), (0.2, "plain constrained")])
def test_wrongly_recognised_bounds_are_caught(read, reason, monkeypatch):
    monkeypatch.setattr(model, "read_box", lambda _, p: read_box(lambda b: [b >= read], p))
    problem = tl.Problem(*regression(30, 6), tl.Lasso(), subject_to=lambda b: [b >= 0])
    assert problem.constrained(3).coef.min() >= 0
    result = tl.verify(problem, t=3)
    assert result.verdict == "different" and reason in result.reason


def test_an_end_names_what_produced_it():
    witnesses = tl.verify(PLAIN, t=0, lam=np.inf).witnesses
    assert {w.solver for w in witnesses if not w.is_plain} == {"closed form"}
    assert PLAIN.constrained(0, "clarabel").solver == "closed form"


@pytest.mark.parametrize("loss", ["logistic", "quantile"])
def test_under_another_loss_a_solver_gets_only_the_columns_that_matter(loss):
    X, y = regression(30, 150)
    problem = tl.Problem(X, y > 0 if loss == "logistic" else y, tl.Lasso(), loss=loss)
    lam = problem.lam_max / 2
    result, whole = tl.verify(problem, lam=lam), problem.penalized(lam, "cvxpy", polish=False)
    penalized, theirs = (w.fit for w in result.witnesses if w.form == "penalized")
    assert result.ok and penalized.stats.variables < whole.stats.variables - 200
    assert penalized.coef == pytest.approx(whole.coef, abs=1e-4)
    assert theirs.coef == pytest.approx(whole.coef, abs=1e-4)
    assert f"penalized, plain on {np.count_nonzero(theirs.coef)} columns" in str(result)


def plain_witnesses(result):
    constrained, penalized = (w for w in result.witnesses if w.is_plain)
    assert (constrained.form, penalized.form) == ("constrained", "penalized")
    return constrained, penalized


def posed(loss, penalty, **options):
    X, y = regression(40, 6)
    targets = {"logistic": y > 0, "multinomial": np.digitize(y, [-1, 1]), "poisson": abs(y).round()}
    own = tl.loss(lambda eta, y: cp.pos(cp.abs(y - eta) - 0.1) + cp.square(y - eta))
    X = sparse.csr_array(X + 1) if options.pop("is_sparse", False) else X + 1
    return tl.Problem(
        X, targets.get(loss, y), penalty, loss=own if loss == "own" else loss, **options
    )


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {"is_sparse": True}),
        ("logistic", {"is_sparse": True, "scale": "standard"}),
        ("multinomial", {"weights": np.linspace(1, 2, 40)}),
        ("poisson", {"intercept": False, "offset": np.linspace(0, 1, 40)}),
        ("own", {"subject_to": lambda b: [b[0] <= 0.1]}),
    ],
)
def test_both_plain_models_are_witnesses(loss, options):
    problem = posed(loss, tl.Lasso(), **options)
    result, right = tl.verify(problem, lam=3), problem.penalized(3)
    assert (
        result.ok and "constrained, plain" in str(result) and result.to_frame().is_plain.sum() == 2
    )
    for witness in plain_witnesses(result):
        assert witness.passed and witness.fit.lam == pytest.approx(3, rel=1e-4)
        assert witness.fit.coef == pytest.approx(right.coef, abs=1e-5)
        assert witness.fit.intercept == pytest.approx(right.intercept, abs=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_list_has_plain_witnesses(loss):
    problem = posed(loss, [tl.Lasso(), tl.FusedLasso()], scale="standard")
    result = tl.verify(problem, lam=(1, 0.5))
    assert result.ok
    for witness in plain_witnesses(result):
        assert witness.passed and witness.fit.lam == pytest.approx([1, 0.5], rel=1e-4)
        assert witness.fit.t == pytest.approx(result.t, rel=1e-5)


def largest_by_a_bound(b):
    bound = cp.Variable()
    return bound, [b <= bound, -b <= bound]


@pytest.mark.parametrize("loss", ["squared", "own"])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_wrong_compiler_is_caught_by_the_plain_models(loss, is_list, monkeypatch):
    """It adds a constraint, so that every answer and certificate built on it agree."""
    honest = Compiled.__init__
    monkeypatch.setattr(
        Compiled,
        "__init__",
        lambda self, b, g, rules, *n: honest(self, b, g, [*rules, b[0] == b[1]], *n),
    )
    own = tl.penalty(lambda b: cp.norm(b[:4]) + cp.norm(cp.hstack([b[2:], b[0] + b[1]]), 3))
    problem = posed(loss, [own, tl.Ridge()] if is_list else own)
    result = tl.verify(problem, t=(0.5, 9) if is_list else 0.5)
    assert all(w.passed for w in result.witnesses if not w.is_plain)
    assert result.verdict == "different" and result.reason.startswith("the plain constrained")


def test_a_penalty_with_its_own_variables_is_not_evaluated_by_the_compiler(monkeypatch):
    honest = Compiled.__init__
    monkeypatch.setattr(
        Compiled, "__init__", lambda self, b, g, *rest: honest(self, b, g / 2, *rest)
    )
    result = tl.verify(posed("squared", tl.penalty(largest_by_a_bound)), t=0.2)
    assert result.verdict == "different" and result.reason.startswith("the plain penalized")


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_plain_answer_that_misses_its_certificate_is_set_aside(factor, monkeypatch):
    """One beyond the budget has a lower loss than ours, but is not feasible."""
    honest = plain._answer
    monkeypatch.setattr(
        plain, "_answer", lambda *args: (fit := honest(*args))._replace(coef=factor * fit.coef)
    )
    result = tl.verify(PLAIN, t=3)
    assert result.ok and "set aside as inaccurate: constrained, plain" in result.reason
    assert [w.status for w in plain_witnesses(result)] == ["inaccurate"] * 2


def test_the_error_of_evaluating_g_by_a_solve_is_no_refutation():
    X, y = regression(70, 4)
    problem = tl.Problem(abs(X) * [1e6, 1e-3, 1e4, 1e-2], y / 1000, tl.penalty(largest_by_a_bound))
    assert tl.verify(problem, t=0).ok

"""Answers from other programs, published tables and exact arithmetic."""

import numpy as np
import pytest
from reference import (
    HARD_CASES,
    SOLVERS,
    arrays,
    diabetes,
    error,
    load,
    needs_reference,
    opaque,
    penalty_of,
    problem_of,
    published,
    table,
)

import tlambda as tl

CASES = [*HARD_CASES, *load("cases.json")]
POLYHEDRAL = ("lasso", "slope", "fused_lasso")


def takes(solver, case, form):
    quadratic = form == "penalized" and case["penalty"] in ("ridge", "elastic_net")
    return solver != "osqp" or case["penalty"] in POLYHEDRAL or quadratic


def assert_matches(fit, case, tolerance, level_tolerance):
    own = case.get("rtol", 0)
    # Just under lam_max, the last digit of λ is already 1e-7 of the coefficient.
    if case.get("kind") == "tiny lasso budget" and fit.form == "penalized":
        own = np.spacing(case["lam"]) / case["t"]
    if case.get("unique", True):
        assert error(fit.coef, case["coef"]) <= tolerance + own
    else:
        assert error(fit.predict(case["X"]), np.dot(case["X"], case["coef"])) <= tolerance
    assert fit.intercept == pytest.approx(case.get("intercept", 0), rel=level_tolerance + own)
    assert fit.lam == pytest.approx(case["lam"], rel=level_tolerance + own, abs=0)
    assert fit.t == pytest.approx(case["t"], rel=level_tolerance + own, abs=0)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("case", CASES)
def test_both_directions(case, solver):
    problem = problem_of(case)
    tolerances = (1e-8, 1e-7) if case["penalty"] in ("lasso", "ridge") else (1e-6, 1e-6)
    for form, level in (("constrained", case["t"]), ("penalized", case["lam"])):
        if takes(solver, case, form):
            fit = getattr(problem, form)(level, solver=solver)
            assert_matches(fit, case, *tolerances)
            assert fit.certificate.passed and fit.certificate.rigorous
            if case.get("unique", True) and "kind" in case:
                assert list(fit.support) == list(np.flatnonzero(case["coef"]))


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("case", HARD_CASES)
def test_lambda_star(case, solver):
    if takes(solver, case, "penalized"):
        found = problem_of(case).lambda_star(case["t"], solver=solver)
        assert found == pytest.approx(case["lam"], rel=1e-7, abs=0)
    else:
        with pytest.raises(tl.InputError, match="clarabel"):
            problem_of(case).lambda_star(case["t"], solver=solver)


@pytest.mark.parametrize("case", load("cases.json"))
def test_root_and_residual_form(case):
    problem = problem_of(case)
    assert problem.lambda_star(case["t"]) == pytest.approx(case["lam"], rel=1e-7)
    X, y = arrays(case)
    rss = np.sum((y - X @ case["coef"] - case["intercept"]) ** 2)
    assert_matches(problem.residual(rss), case, 1e-6, 1e-6)


@pytest.mark.parametrize("case", load("cases.json"))
def test_a_penalty_known_only_by_its_expression(case):
    problem = problem_of(case, opaque(penalty_of(case).expression))
    assert_matches(problem.constrained(case["t"]), case, 1e-5, 1e-5)
    assert_matches(problem.penalized(case["lam"]), case, 1e-5, 1e-5)


# On the diabetes data with scale="standard", from R's lasso2 and MASS.
WELL_SCALED = {tl.Lasso: (49.4, 10055.7438728064), tl.Ridge: (1102.1174875996633, 133.0)}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("kind", "encoding"),
    [(kind, name) for kind in WELL_SCALED for name in [None, *kind().encodings]],
)
def test_unpolished_answers(kind, encoding, solver):
    problem, (t, lam) = tl.Problem(*diabetes(), kind(), scale="standard"), WELL_SCALED[kind]
    tolerance, exact = 1e-3 if solver == "ecos" else 1e-4, problem.penalized(lam)
    assert exact.t == pytest.approx(t, rel=1e-9)
    if encoding is None:
        assert error(problem.penalized(lam, solver, polish=False).coef, exact.coef) < tolerance
        assert problem.lambda_star(t, solver, polish=False) == pytest.approx(lam, rel=tolerance)
    if (solver, kind) == ("osqp", tl.Ridge):
        with pytest.raises(tl.InputError, match=r"osqp.*cannot take.*clarabel"):
            problem.constrained(t, solver, encoding)
        return
    fit = problem.constrained(t, solver, encoding, polish=False)
    assert (fit.solver, fit.support) == (solver, None)
    assert error(fit.coef, exact.coef) < tolerance
    assert fit.lam == pytest.approx(lam, rel=tolerance)


@needs_reference
@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge()], ids=repr)
def test_longley_to_ten_digits(penalty):
    case = published("nist-longley")
    fit = tl.Problem(*arrays(case), penalty).penalized(0)
    np.testing.assert_allclose(fit.coef, case["printed"]["coef"], rtol=1e-10)
    assert fit.intercept == pytest.approx(case["printed"]["intercept"], rel=1e-10)
    assert np.sqrt(fit.rss / 9) == pytest.approx(case["printed"]["residual_sd"], rel=1e-10)


@needs_reference
@pytest.mark.parametrize(
    ("method", "agreement"), [("ls", 5e-4), ("ridge", 2.1e-3), ("lasso", 5e-4)]
)
def test_elements_of_statistical_learning_table(method, agreement):
    case = published(f"esl-table-3.3-{method}")
    everyone = table("prostate.csv")[case["features"]]
    (X, y), (X_test, y_test) = arrays(case), arrays(case, "test_data")
    mean, sd = everyone.mean().to_numpy(), everyone.std().to_numpy()
    penalty = tl.Lasso() if method == "lasso" else tl.Ridge()
    problem = tl.Problem((X - mean) / sd, y, penalty, scale=case.get("scale", "none"))
    fit = problem.constrained(case.get("t", np.inf))
    assert fit.lam == pytest.approx(case.get("lam", 0), rel=1e-8)
    np.testing.assert_allclose(fit.coef, case["printed"]["coef"], atol=agreement)
    np.testing.assert_allclose(fit.coef, case["computed"]["coef"], atol=1e-9)
    test_mse = np.mean((y_test - fit.predict((X_test - mean) / sd)) ** 2)
    assert test_mse == pytest.approx(case["printed"]["test_mse"], abs=agreement)
    if method == "ridge":
        assert fit.df == pytest.approx(5)


@needs_reference
def test_tibshirani_1996():
    case = published("tibshirani-1996-prostate")
    X, y = arrays(case)
    problem = tl.Problem(X, y, tl.Lasso(), scale="standard")
    for share, name in ((0.44, "lasso_coef"), (1, "ls_coef")):
        coef = problem.constrained(share * problem.t_max).coef * X.std(axis=0, ddof=1)
        assert list(coef.round(2)) == case["printed"][name]


def test_efron_2004():
    problem, unit = tl.Problem(*diabetes(), tl.Lasso(), scale="standard"), np.sqrt(442)
    assert round(problem.t_max * unit) == 3460
    assert list(problem.constrained(1000 / unit).support + 1) == [3, 4, 7, 9]
    entry = np.argmax(problem.knots().coefs != 0, axis=0)
    assert list(np.argsort(entry) + 1) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]

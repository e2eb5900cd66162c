"""Fits by outside programs, on data that is not ours to ship."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from reference import FOLDER

import tlambda as tl

FILE = FOLDER / "losses/cases.json"
CASES = json.loads(FILE.read_text()) if FILE.exists() else []
HARD_FILE = FOLDER.parent / "loss_cases.json"
HARD = json.loads(HARD_FILE.read_text()) if HARD_FILE.exists() else []


def hinge(eta, y):
    return cp.pos(1 - cp.multiply(2 * y - 1, eta))


def cox(eta, y):
    time, status = y.T
    times, deaths = np.unique(time[status == 1], return_counts=True)
    return deaths @ cp.hstack([cp.log_sum_exp(eta[time >= t]) for t in times]) - status @ eta


def posed(case):
    data = pd.read_csv(FOLDER / "losses/data" / case["data"])
    own = {"hinge": hinge, "cox": cox}.get(case["loss"])
    return tl.Problem(
        data[case["features"]],
        data[case["target"]],
        getattr(tl, case["penalty"])(**case["penalty_args"]),
        intercept=case["loss"] != "cox",
        scale=case["scale"],
        weights=case["weights"] and data[case["weights"]],
        loss=tl.loss(own) if own else tl.losses.LOSSES[case["loss"]](**case["loss_args"]),
        offset=case["offset"] and data[case["offset"]],
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_both_forms_give_the_reference_fit(case):
    problem, coef = posed(case), np.array(case["coef"])
    for fit in (problem.penalized(case["lam"]), problem.constrained(case["t"])):
        assert fit.coef == pytest.approx(coef, abs=1e-8 * abs(coef).max())
        assert list(fit.support) == list(np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1)))
        assert ((fit.coef == 0) == (coef == 0)).all()
        assert fit.intercept == pytest.approx(case["intercept"] or 0, rel=1e-7, abs=1e-9)
        assert (fit.t, fit.loss) == pytest.approx((case["t"], case["loss_value"]), rel=1e-9)
        assert fit.certificate.rigorous
    interval = case.get("lam_interval", [case["lam"]] * 2)
    assert fit.lam == pytest.approx(interval[0], rel=1e-6)
    assert problem.multipliers(case["t"]) == pytest.approx(interval, rel=1e-6)


@pytest.mark.parametrize("case", [c for c in CASES if c["loss"] == "cox"], ids=lambda c: c["name"])
def test_cox_by_name_gives_the_reference_fit(case):
    data, coef = pd.read_csv(FOLDER / "losses/data" / case["data"]), np.array(case["coef"])
    penalty, loss = posed(case).penalty, tl.losses.Cox("breslow")
    frame = data[case["features"] + case["target"]]
    problem = tl.Problem.from_frame(frame, case["target"], penalty, scale=case["scale"], loss=loss)
    for fit in (problem.penalized(case["lam"]), problem.constrained(case["t"])):
        assert fit.coef == pytest.approx(coef, abs=1e-8 * abs(coef).max())
        assert (fit.lam, fit.loss) == pytest.approx((case["lam"], case["loss_value"]))


# From survival's coxph: the coefficients, minus the log likelihood and the concordance. Then the
# coefficients from glmnet 5.0 at lambda = 0.05.
FROM_R = {
    "efron": (
        [-0.0202946797746, 0.0126615960346, 0.608417239838, 580.257958096, 0.62232538285],
        [-0.0162474812619, 0.00733841779116, 0.398201245674],
    ),
    "breslow": (
        [-0.0199369834046, 0.0125929248047, 0.601824892184, 582.425161541, 0.62147163972],
        [-0.0158783936131, 0.00724122251797, 0.39175007188],
    ),
}


@pytest.mark.skipif(not CASES, reason="the reference data is absent")
@pytest.mark.parametrize("ties", FROM_R)
def test_cox_agrees_with_r_on_ties_starts_strata_weights_and_offsets(ties):
    from tlambda.estimators import RegularizedRegressor

    data = pd.read_csv(FOLDER / "losses/data/veteran.csv")
    X, i, loss = data[["karno", "age", "cell_adeno"]], data.index, tl.losses.Cox(ties)
    y = np.column_stack([data.time * (i % 4) // 4, data.time, data.status])
    w, rows = 1 + i % 3 / 2, {"offset": data.diagtime / 100, "strata": data.trt}
    model = RegularizedRegressor(tl.Lasso(), lam=0, loss=loss).fit(X, y, w, **rows)
    found = [*model.coef_, model.fit_.loss, model.score(X, y, w, **rows)]
    assert found == pytest.approx(FROM_R[ties][0], rel=1e-9)
    problem = tl.Problem(X, y, tl.Lasso(), scale="standard", weights=w, loss=loss, **rows)
    theirs = {"lambda": 0.05, "alpha": 1, "family": "cox", "cox.ties": ties, "standardize": True}
    fit = problem.penalized(**tl.convert_from("glmnet", problem, **theirs))
    assert fit.coef == pytest.approx(FROM_R[ties][1], rel=1e-7)
    assert tl.convert(fit, "glmnet") == pytest.approx(theirs)


@pytest.mark.parametrize("case", HARD, ids=lambda case: case["name"])
def test_cases_on_which_other_libraries_fail(case):
    def solved():
        penalty = {"lasso": tl.Lasso(), "ridge": tl.Ridge()}.get(case["penalty"], tl.RowGroups())
        loss = tl.losses.LOSSES[case["loss"]](**case["loss_args"])
        problem = tl.Problem(case["X"], case["y"], penalty, loss=loss, **case["options"])
        return problem, problem.constrained(case["t"]) if case["t"] else problem.penalized(
            case["lam"]
        )

    if case["expect"] != "fit":
        with pytest.raises(tl.InputError, match=r"separation|one class|are zero"):
            solved()
        return
    problem, fit = solved()
    assert fit.loss + (case["lam"] or 0) * fit.t == pytest.approx(case["objective"], 1e-9)
    found = {"coef": fit.coef, "intercept": fit.intercept, "multiplier": fit.lam}
    found |= {"lam_max": problem.lam_max, "probabilities": fit.predict(case["X"])}
    for name, value in found.items():
        assert case.get(name) is None or value == pytest.approx(np.array(case[name]), 1e-9, 1e-12)

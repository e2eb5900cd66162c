"""Each solver's answer is spoiled on purpose, and its certificate must refuse it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from reference import opaque, regression

import tlambda as tl
from tlambda.conic.programs import WithCones
from tlambda.duality.certify import Certifier

X, Y = regression(60, 8)
LABELS = np.median(Y) < Y
STEPS = np.diff(np.eye(8), 2, axis=0)
TUBE = tl.loss(lambda eta, y: cp.pos(cp.abs(y - eta) - 0.3))


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


PROBLEMS = {
    "homotopy": (X, Y, tl.Lasso()),
    "spectral": (X, Y, tl.Ridge()),
    "trend": (X, Y, tl.GeneralizedLasso(STEPS)),
    "blocks": (X, Y, tl.GroupLasso(np.arange(8) // 2)),
    "separable": (X, Y, tl.Berhu(0.5)),
    "smooth": (X, Y, tl.Norm(1.5)),
    "proximal": (X, Y, tl.Slope(np.linspace(2, 1, 8))),
    "a user's prox": (X, Y, opaque(cp.norm1, prox=soft)),
    "cone program": (X, Y, opaque(cp.norm1)),
    "smooth loss": (X, LABELS, tl.Lasso(), "logistic"),
    "smooth loss, cone program": (X, LABELS, opaque(cp.norm1), "logistic"),
    "multinomial": (X, np.digitize(Y, [-1, 1]), tl.ElasticNet(0.5), "multinomial"),
    "square root": (X, Y, tl.Lasso(), "sqrt"),
    "simplex": (X, Y, tl.Lasso(), "quantile"),
    "loss in cones": (X, Y, tl.Lasso(), TUBE),
    "column generation": (*regression(20, 130), tl.Lasso(), TUBE),
}
SPOILERS = {
    "longer": lambda fit: fit._replace(coef=1.01 * fit.coef),
    "shorter": lambda fit: fit._replace(coef=0.99 * fit.coef),
    "another lam": lambda fit: fit._replace(lam=1.3 * fit.lam),
    "vast": lambda fit: fit._replace(coef=fit.coef + 1e12 * (-1) ** np.arange(fit.coef.size)),
    "nan": lambda fit: fit._replace(coef=np.nan * fit.coef),
}


def problem_of(name):
    data, y, penalty, loss = (*PROBLEMS[name], "squared")[:4]
    return tl.Problem(data, y, penalty, loss=loss)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("points", [1, 3])
def test_no_spoiled_answer_passes(name, points, monkeypatch):
    problem, certify, seen = problem_of(name), Certifier.certify, []
    lams = (problem.lam_max / 4 if problem.lam_max < np.inf else 30) * 0.8 ** np.arange(points)

    def also_spoiled(self, form, levels, solutions):
        if self.ends is problem._ends:
            for how, spoil in SPOILERS.items():
                found = certify(self, form, levels, [spoil(fit) for fit in solutions])
                seen.extend((how, point.certificate.passed) for point in found)
        return certify(self, form, levels, solutions)

    monkeypatch.setattr(Certifier, "certify", also_spoiled)
    problem.path(ts=problem.path(lams=lams).ts * 0.97)
    assert len(seen) >= 2 * points * len(SPOILERS)
    assert [how for how, passed in seen if passed] == []


def test_a_bound_above_the_objective_fails(monkeypatch):
    """With X scaled in the cone program alone, its optimum is below any true objective's."""
    loss = WithCones.loss.function

    def too_strong(self):
        return replace((program := loss(self)), A=0.9 * program.A)

    monkeypatch.setattr(WithCones, "loss", property(too_strong))
    with pytest.raises(tl.SolverError, match="NOT within"):
        tl.Problem(X, Y, tl.Lasso(), loss=TUBE).penalized(5)


@pytest.mark.parametrize("size", [1e6, 1e9, 1e12])
def test_vast_coefficients_that_x_cannot_see_raise_no_tolerance(size, monkeypatch):
    dummies, certify = np.eye(8)[np.arange(60) % 8], Certifier.certify

    def spoiled(self, form, levels, solutions):
        wrong = [fit._replace(coef=1.001 * fit.coef + size) for fit in solutions]
        return certify(self, form, levels, wrong)

    monkeypatch.setattr(Certifier, "certify", spoiled)
    for penalty in tl.GeneralizedLasso(STEPS), tl.Tikhonov(STEPS), tl.FusedLasso():
        with pytest.raises(tl.SolverError, match="NOT within"):
            tl.Problem(dummies, Y, penalty).penalized(0.5)


def test_the_rounding_of_a_gap_excuses_no_breach_of_the_level(monkeypatch):
    certify = Certifier.certify

    def spoiled(self, form, levels, solutions):
        vague = [fit._replace(dual=fit.dual._replace(rounding=1.0)) for fit in solutions]
        return certify(self, form, levels * (1 - 1e-5), vague)

    problem = tl.Problem(X, Y, tl.Lasso(), loss=TUBE)
    t = problem.penalized(5).t
    monkeypatch.setattr(Certifier, "certify", spoiled)
    with pytest.raises(tl.SolverError, match="NOT within"):
        problem.constrained(t)

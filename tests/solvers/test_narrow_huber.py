"""Huber loss with y in dollars and m = 1, against the conditions for a minimum."""

import numpy as np
import pytest
from scipy import sparse

import tlambda as tl


@pytest.mark.parametrize("kind", ["tall", "wide", "ties", "sparse", "no intercept"])
def test_both_forms_meet_the_kkt_conditions(kind):
    random, (n, p) = np.random.default_rng(0), (30, 50) if kind == "wide" else (120, 8)
    X = random.normal(size=(n, p)).round(0 if kind in ("ties", "sparse") else 9)
    y = (2e4 + 5e4 * (X[:, 0] - X[:, 1] + random.standard_t(3, n))).round(-4 * (kind == "ties"))
    w, l1, intercept = random.integers(0, 3, n), 1.0 * (np.arange(p) != 2), kind != "no intercept"
    data = sparse.csr_array(X) if kind == "sparse" else X
    problem = tl.Problem(data, y, tl.Lasso(l1), intercept, weights=w, loss="huber")
    path = problem.path(lams=problem.lam_max * np.geomspace(0.9, 0.05, 8))
    for fit in *path, *problem.path(ts=0.9 * path.ts[3:]):
        slopes = 2 * w * np.clip(y - fit.predict(X), -1, 1)
        gradient, bounds = slopes @ X, fit.lam * l1
        nearest = np.where(fit.coef, bounds * np.sign(fit.coef), gradient.clip(-bounds, bounds))
        assert gradient == pytest.approx(nearest, abs=1e-6) and abs(slopes.sum() * intercept) < 1e-6
        assert fit.solver == "narrow huber" and fit.certificate.rigorous
    assert fit.t == pytest.approx(0.9 * path.ts[-1], 1e-11)

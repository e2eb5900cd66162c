import numpy as np
import pytest
from reference import error, regression

import tlambda as tl


def planted(X, coef, subgradient, lam):
    """The y for which coef is the exact solution: 2Xᵀ(y − X·coef) = λ·subgradient."""
    q, r = np.linalg.qr(X)
    return X @ coef + q @ np.linalg.solve(r.T, lam / 2 * subgradient)


def test_groups_in_mixed_units():
    units = 10.0 ** np.array([0, 6, 3, 0, 5, 1])
    X = regression(30, 6, rho=0.99)[0] * units
    coef = np.array([1, -2, 3, 0, 0, 0]) / units
    subgradient = np.append(coef[:3] / np.linalg.norm(coef), [0.3, -0.5, 0.1])
    penalty = tl.GroupLasso([0, 0, 0, 1, 1, 1], [1, 1])
    problem = tl.Problem(X, planted(X, coef, subgradient, 0.5), penalty, intercept=False)
    fit = problem.penalized(0.5, "native")
    assert fit.coef == pytest.approx(coef, rel=1e-9, abs=0)


def test_elastic_net_with_far_more_features_in_use_than_rows():
    X, y = regression(20, 5000)
    fit = tl.Problem(X, y, tl.ElasticNet(1e-4), intercept=False).penalized(0.1, "native")
    used, signs = X[:, fit.coef != 0], np.sign(fit.coef[fit.coef != 0])
    ridge, shift = 0.1 * (1 - 1e-4) / 2, 1e-4 / (1 - 1e-4) * signs
    exact = used.T @ np.linalg.solve(used @ used.T + ridge * np.eye(20), y + used @ shift) - shift
    assert signs.size > 4000
    assert error(fit.coef[fit.coef != 0], exact) < 1e-9


@pytest.mark.parametrize(
    "penalty",
    [tl.ElasticNet(0.5), tl.GroupLasso([0, 1, 2] * 3), tl.SparseGroupLasso([0, 1, 2] * 3)],
    ids=repr,
)
def test_df_is_the_divergence_of_the_fitted_values(penalty):
    X, y = regression(15, 9)

    def fit(target):
        return tl.Problem(X, target, penalty, intercept=False).penalized(12.0, "native")

    moves = [X[i] @ (fit(y + 1e-6 * e).coef - fit(y).coef) for i, e in enumerate(np.eye(15))]
    assert fit(y).df == pytest.approx(sum(moves) / 1e-6, rel=1e-4)

import numpy as np
import pytest
from reference import regression
from scipy import optimize
from sklearn.model_selection import KFold

import tlambda as tl
from tlambda.studies import cross_validate as module
from tlambda.studies import search

THREE = [tl.Lasso(), tl.Ridge(), tl.FusedLasso()]


def test_six_ridge_penalties_come_within_a_hundredth_of_the_least_error():
    rng, blocks = np.random.default_rng(0), np.arange(120) // 20
    X = rng.normal(size=(150, 120))
    y = X @ (rng.normal(size=120) * np.array([2, 0.7, 0.2, 0.05, 0, 0])[blocks]) + rng.normal(
        size=150
    )

    def error(logs):
        total = 0.0
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            A, mean = X - X[train].mean(axis=0), y[train].mean()
            gram = A[train].T @ A[train] + np.diag(0.8 * np.exp(logs)[blocks])
            total += np.sum(
                (y[test] - mean - A[test] @ np.linalg.solve(gram, y[train] @ A[train])) ** 2
            )
        return total / 150

    found = tl.cross_validate(
        tl.Problem(X, y, [tl.Ridge(1.0 * (blocks == k)) for k in range(6)]), folds=5
    )
    least = optimize.minimize(error, np.log([0.25, 2, 25, 400, 1e4, 1e4]), bounds=[(-9, 25)] * 6)
    assert len(found.grid) < 150 and not found.at_edge
    assert found.mean.min() == pytest.approx(error(np.log(found.best.lam)))
    assert found.mean.min() < 1.01 * least.fun < 0.8 * found.mean[:12].min()


@pytest.mark.parametrize(
    ("loss", "over"), [("squared", "t"), ("squared", "fraction"), ("logistic", "lam")]
)
def test_the_gradient_is_that_of_refits(loss, over, monkeypatch):
    X, y = regression(60, 8, noise=3)
    problem = tl.Problem(X, y if loss == "squared" else y > 0, THREE, scale="standard", loss=loss)
    row, seen = tl.studies.grids.levels_of(over, problem.path([[1.0, 2, 1]]))[0], []

    def once(problem, over, held_out, curves, options):
        seen.extend(curves(held_out(row[None], has_slopes=True))[0, 1:] / 60)
        return row[None], held_out(row[None]), False

    monkeypatch.setattr(module, "descend", once)
    tl.cross_validate(problem, over, folds=3)
    grid = row * np.exp(1e-6 * np.vstack([np.eye(3), -np.eye(3)]))
    above, below = tl.cross_validate(problem, over, folds=3, grid=grid).mean.reshape(2, 3)
    assert np.any(seen) and seen == pytest.approx((above - below) / 2e-6, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(
    ("posed", "options"),
    [({}, {}), ({}, {"over": "t"}), ({"loss": "quantile"}, {}), ({}, {"scoring": "r2"})],
    ids=str,
)
def test_the_search_improves_on_equal_multipliers(posed, options):
    rng, first = np.random.default_rng(1), np.arange(16) < 4
    X = rng.normal(size=(45, 16))
    y = X @ (1.0 * first) + rng.normal(size=45)
    problem = tl.Problem(X, y, [tl.Lasso(1.0 * first), tl.Lasso(1.0 * ~first)], **posed)
    found = tl.cross_validate(problem, folds=3, grid="search", **options)
    assert found.mean.min() < found.mean[: search.LINE_POINTS].min() - 0.02
    again = tl.cross_validate(problem, folds=3, grid=found.grid[-2:], **options)
    assert found.mean[-2:] == pytest.approx(again.mean)

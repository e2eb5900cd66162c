"""Default grids on ill-posed problems, whose t_max is rounding noise magnified."""

import numpy as np
import pytest
from reference import regression

import tlambda as tl

P = 128
LAGS = np.subtract.outer(np.arange(P), np.arange(P))
BLUR = np.exp(-(LAGS**2) / 30) * (abs(LAGS) <= 15) / 9.7
SIGNAL = 1.0 * (abs(np.arange(P) - 50) < 20)
BLURRED = BLUR @ SIGNAL + 0.02 * np.random.default_rng(0).normal(size=P)
STEPS = np.diff(np.eye(P), axis=0)


@pytest.mark.parametrize("D", [STEPS, np.eye(P)])
def test_paths_and_choices_reach_the_best_deblurring(D):
    def error(coefs):
        return np.abs(coefs - SIGNAL).mean(axis=-1).min()

    lams = np.geomspace(1e-6, 1e2, 50)
    best = error([np.linalg.solve(BLUR.T @ BLUR + lam * D.T @ D, BLUR.T @ BLURRED) for lam in lams])
    problem = tl.Problem(BLUR, BLURRED, tl.Tikhonov(D), intercept=False)
    assert error(problem.path().coefs) < 1.02 * best
    assert error(tl.information_criteria(problem, noise_variance=4e-4).best_aic.coef) < 2 * best
    assert error(tl.cross_validate(problem, folds=4).best.coef) < 2 * best


def test_total_variation_is_chosen_without_the_end_of_its_path():
    problem = tl.Problem(BLUR, BLURRED, tl.FusedLasso(), intercept=False)
    chosen = tl.information_criteria(problem, noise_variance=4e-4).best_bic
    assert np.abs(chosen.coef - SIGNAL).mean() < 0.02


def test_a_well_posed_ridge_path_is_even_in_t():
    problem = tl.Problem(*regression(30, 5), tl.Ridge())
    assert problem.path(points=5).ts == pytest.approx(np.linspace(0, problem.t_max, 5))

import joblib
import numpy as np
import pytest
from reference import regression
from scipy import sparse
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold

import tlambda as tl


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array, None])
@pytest.mark.parametrize("shape", [(60, 8), (30, 50)], ids=str)
def test_frequencies_are_those_of_a_loop_of_scikit_learns_lasso(shape, holder):
    (X, y), lams = regression(*shape), np.array([90, 30, 9])
    if holder is None:
        problem = tl.Problem.from_chunks([(X[:9], y[:9]), (X[9:], y[9:])], tl.Lasso())
    else:
        problem = tl.Problem(holder(X), y, tl.Lasso())
    seeds = np.random.default_rng(7).integers(2**32, size=3)
    halves = [rows for s in seeds for rows, _ in KFold(2, shuffle=True, random_state=s).split(X)]
    lassos = [Lasso(lam / 2 / len(y), tol=1e-12, max_iter=10**5) for lam in lams]
    supports = np.array([[m.fit(X[h], y[h]).coef_ != 0 for m in lassos] for h in halves[:5]])
    study = tl.stability(problem, lams[::-1], subsamples=5, seed=7)
    assert study.to_frame().loc[lams].to_numpy() == pytest.approx(supports.mean(axis=0))
    assert study.sizes[-1] == pytest.approx(supports.any(axis=1).sum() / 5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_true_features_are_selected_and_no_others(loss):
    X = regression(200, 60, rho=0)[0]
    y = X[:, :3].sum(axis=1) + np.random.default_rng(1).normal(size=200)
    problem = tl.Problem(X, y > 0 if loss == "logistic" else y, tl.Lasso(), loss=loss)
    study = tl.stability(problem, subsamples=20)
    assert study.selected().tolist() == [0, 1, 2] and "x2" in repr(study)
    assert study.selected(false_positives=1000).size > 3


def test_budgets_in_parallel_with_a_bar(capsys):
    problem = tl.Problem(*regression(40, 6), tl.GroupLasso([0, 0, 1, 1, 2, 2]))
    serial = tl.stability(problem, ts=[5, 0, 1], subsamples=4)
    with joblib.parallel_config("threading"):
        study = tl.stability(problem, ts=[5, 0, 1], subsamples=4, n_jobs=2, progress=True)
    assert study.grid.tolist() == [0, 1, 5] and (study.frequencies == serial.frequencies).all()
    assert (study.frequencies[:, ::2] == study.frequencies[:, 1::2]).all()
    assert study.sizes[0] == 0 < study.sizes[1] and "Subsampling" in capsys.readouterr().err


def test_refusals():
    problem = tl.Problem(*regression(20, 3), tl.Lasso())
    for options in {"subsamples": 1}, {"seed": -1}, {"lams": [1], "ts": [1]}, {"lams": []}:
        with pytest.raises(tl.InputError, match=next(iter(options))):
            tl.stability(problem, **options)
    with pytest.raises(tl.InputError, match=r"above 0\.5"):
        tl.stability(problem, subsamples=2).selected(0.5)

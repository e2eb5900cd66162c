import pickle

import numpy as np
import pytest
from reference import regression
from scipy import sparse
from sklearn.base import clone

import tlambda as tl
from tlambda.estimators import IndicatorClassifier, RegularizedRegressor


@tl.learned
def adaptive(X, y):
    return tl.Lasso(1 / abs(np.linalg.lstsq(X, y)[0]))


def by_hand(X, y):
    return tl.Lasso(1 / abs(np.linalg.lstsq((X - X.mean(0)) / X.std(0), y)[0]))


def test_it_is_built_from_the_scaled_columns_wherever_it_stands():
    X, y = regression(40, 5)
    X = X * [1, 10, 100, 1, 1] + 3
    for pose in (lambda g: g, lambda g: 2 * g + tl.Ridge(), lambda g: [tl.Ridge(), g]):
        lam = (3, 3) if isinstance(pose(adaptive), list) else 3
        fit, expected = (
            tl.Problem(X, y, pose(g), scale="standard").penalized(lam)
            for g in (adaptive, by_hand(X, y))
        )
        assert fit.coef == pytest.approx(expected.coef, rel=1e-9)
    assert tl.verify(tl.Problem(X, y, adaptive), lam=3)


def test_an_estimator_builds_it_at_each_fit():
    X, y = regression(40, 5)
    model = clone(RegularizedRegressor(adaptive, lam=3, scale="standard")).fit(X, y)
    expected = tl.Problem(X[:20], y[:20], by_hand(X[:20], y[:20]), scale="standard").penalized(3)
    assert model.fit(X[:20], y[:20]).coef_ == pytest.approx(expected.coef, rel=1e-9)
    classifier = IndicatorClassifier(adaptive, lam=0.1, scale="standard").fit(X, y > 0)
    expected = tl.Problem(X, y > 0, by_hand(X, y > 0), scale="standard").penalized(0.1)
    assert classifier.coef_[1] == pytest.approx(expected.coef, rel=1e-9)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_it_sees_only_the_rows_that_count_and_cannot_change_them(kind):
    X, y = regression(6, 2)
    X, w, seen = X * (X > -0.3), np.array([1, 0, 2, 1, 1, 4]), []

    def spoil(X, y, weights):
        seen.extend([X.copy(), y.copy(), weights.copy()])
        X *= 0
        y *= 0
        return tl.Ridge()

    fit = tl.Problem(kind(X), y, tl.learned(spoil), weights=w).penalized(1)
    centre = w @ X / w.sum() if kind is np.asarray else 0
    assert sparse.issparse(seen[0]) == (kind is not np.asarray)
    assert sparse.csr_array(seen[0]).toarray() == pytest.approx(X[w > 0] - centre)
    assert (seen[1].tolist(), seen[2].tolist()) == (y[w > 0].tolist(), w[w > 0].tolist())
    assert fit.coef == pytest.approx(tl.Problem(X, y, tl.Ridge(), weights=w).penalized(1).coef)


def test_weights_and_an_offset_mean_what_they_do_for_any_penalty():
    X, y = regression(40, 5)
    w, offset = np.arange(40) % 3, 5 * X[:, 3]
    fit = tl.Problem(X, y + offset + 100, adaptive, weights=w, offset=offset).penalized(3)
    repeated = tl.Problem(np.repeat(X, w, axis=0), np.repeat(y, w), adaptive).penalized(3)
    assert fit.coef == pytest.approx(repeated.coef, rel=1e-9)
    shifted = tl.Problem(X, y + offset, adaptive, offset=offset).penalized(3)
    assert shifted.coef == pytest.approx(tl.Problem(X, y, adaptive).penalized(3).coef, rel=1e-9)
    with pytest.raises(tl.InputError, match="argument called offset"):
        tl.Problem(X, abs(y), adaptive, loss="poisson", offset=offset)
    seen = []
    mine = tl.learned(lambda X, y, offset: seen.append(offset) or tl.Ridge())
    tl.Problem(X, abs(y), mine, loss="poisson", offset=offset / 9)
    assert seen[0] == pytest.approx(offset / 9)


def test_it_pickles_as_a_decorator():
    assert pickle.loads(pickle.dumps(adaptive)) is adaptive


def test_a_mistake_is_named():
    X, y = regression(20, 3)
    with pytest.raises(tl.InputError, match="must return a penalty"):
        tl.Problem(X, y, tl.learned(lambda X, y: np.ones(3)))
    with pytest.raises(tl.InputError, match=r"failed.*it takes \(X, y\)"):
        tl.Problem(X, y, tl.learned(lambda X: tl.Lasso()))
    with pytest.raises(tl.InputError, match="rows in memory"):
        tl.Problem.from_chunks([(X, y)], adaptive)

"""Every estimator, found by introspection, keeps scikit-learn's contract."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from reference import error, regression
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import tlambda as tl
from tlambda import estimators

KINDS = [
    kind
    for _, kind in inspect.getmembers(estimators, inspect.isclass)
    if issubclass(kind, BaseEstimator)
]
X, y = regression(60, 4)
QUICK = {"RegularizedClassifierCV": {"cv": 3, "grid": [10.0, 1.0]}}


def posed(kind, penalty):
    """An estimator with this penalty, and a target that suits it."""
    level = {"lam": 3.0} if "lam" in kind().get_params() else {"grid": [30.0, 3.0], "cv": 3}
    estimator = kind(penalty, **level)
    cuts = [0, 2] if kind is estimators.IndicatorClassifier else [1]
    return estimator, np.digitize(y, cuts) if is_classifier(estimator) else y


def test_all_are_found():
    assert sorted(kind.__name__ for kind in KINDS) == estimators.__all__


@parametrize_with_checks(
    [kind(**QUICK.get(kind.__name__, {})) for kind in KINDS]
    + [estimators.RegularizedRegressor(tl.ElasticNet(0.5), t=50)]
)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_penalty_is_never_changed(kind):
    shared = 2 * tl.ElasticNet(0.5) + tl.Lasso()
    estimator = kind(shared).set_params(penalty__left__penalty__l1_ratio=0.9)
    assert clone(estimator).get_params()["penalty__left__penalty__l1_ratio"] == 0.9
    assert shared.left.penalty.l1_ratio == 0.5
    estimator.set_params(penalty__l1_ratio=0.2, penalty=tl.ElasticNet(0.5))
    assert estimator.penalty.l1_ratio == 0.2
    with pytest.raises(tl.InputError, match="no parameter 'ratio'"):
        estimator.set_params(penalty__ratio=0.2)
    with pytest.raises(tl.InputError, match="first give a penalty"):
        kind().set_params(penalty__l1_ratio=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_equals_dense(kind):
    estimator, target = posed(kind, tl.Lasso())
    holed = np.where(X > 0, X, 0)
    dense = clone(estimator).fit(holed, target)
    assert error(estimator.fit(sparse.csr_array(holed), target).coef_, dense.coef_) < 1e-7


@pytest.mark.parametrize("kind", KINDS)
def test_frames_with_text(kind):
    estimator, target = posed(kind, tl.GroupLasso())
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=["u", "v", "w"] * 20)
    coded = np.hstack([X, np.eye(3)[np.arange(60) % 3]])
    by_hand = clone(estimator).set_params(penalty__groups=[0, 1, 2, 3, 4, 4, 4]).fit(coded, target)
    restored = pickle.loads(pickle.dumps(estimator.fit(frame, target)))
    assert restored.feature_names_in_.tolist() == [*"abcd", "site"]
    np.testing.assert_allclose(restored.predict(frame), by_hand.predict(coded), atol=1e-6)
    with pytest.raises(tl.InputError, match="site"):
        restored.predict(frame.drop(columns="site"))


@pytest.mark.parametrize("kind", KINDS)
def test_masked_values_are_refused(kind):
    estimator, target = posed(kind, tl.Lasso())
    for data in (np.ma.masked_greater(X, 1), target), (X, np.ma.masked_greater(target, 0)):
        with pytest.raises(tl.InputError, match="masked"):
            estimator.fit(*data)

import cvxpy as cp
import numpy as np
import pytest
from reference import arrays, error, needs_reference, published, regression
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression, MultiTaskLasso
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import tlambda as tl
from tlambda.data import design
from tlambda.estimators import IndicatorClassifier, RegularizedClassifier, RegularizedClassifierCV

X, y = load_iris(return_X_y=True)


@needs_reference
@pytest.mark.parametrize("name", ["esl-table-4.1-vowel", "iris-indicator"])
def test_published_error_counts(name):
    case = published(name)
    model = IndicatorClassifier().fit(*arrays(case))
    for part, key in ("train", "data"), ("test", "test_data"):
        if key in case:
            rows, labels = arrays(case, key)
            assert (model.predict(rows) != labels).sum() == case["computed"][f"{part}_wrong"]


def test_the_largest_is_the_nearest_target_vector():
    fitted = (ones := np.c_[np.ones(150), X]) @ np.linalg.lstsq(ones, np.eye(3)[y])[0]
    model = IndicatorClassifier().fit(X, y)
    assert error(model.predict_indicators(X), fitted) < 1e-10
    distances = np.linalg.norm(fitted[:, None] - np.eye(3), axis=2)
    assert (model.predict(X) == distances.argmin(axis=1)).all()


@pytest.mark.parametrize("shape", [(40, 5), (12, 30), (7, 5)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(
    ("penalty", "options"),
    [(tl.Lasso(), {"scale": "standard"}), (tl.Ridge(), {"scale": "minmax", "intercept": False})],
)
def test_each_class_is_its_own_regression(shape, form, penalty, options):
    rows = form(regression(*shape)[0] + 3)
    labels, weights = np.arange(shape[0]) % 4, np.arange(shape[0]) % 5 / 2 + 0.5
    model = IndicatorClassifier(penalty, lam=0.3, **options).fit(rows, labels, weights)
    for k, fit in enumerate(model.fits_):
        alone = tl.Problem(rows, labels == k, penalty, weights=weights, **options).penalized(0.3)
        assert error(fit.predict(rows), alone.predict(rows)) < 1e-7
        assert fit.rss == pytest.approx(alone.rss)


def test_one_factorization_serves_every_class(monkeypatch):
    calls, factor = [], design.triangular_factor
    monkeypatch.setattr(design, "triangular_factor", lambda *a: calls.append(1) or factor(*a))
    IndicatorClassifier().fit(X, y)
    assert len(calls) == 1


def test_one_class():
    with pytest.raises(tl.InputError, match="one class"):
        IndicatorClassifier().fit(X, ["a"] * 150)
    with pytest.raises(tl.InputError, match="one class"):
        IndicatorClassifier().fit(X, y, sample_weight=y == 1)


def test_a_penalty_needs_a_level():
    with pytest.raises(tl.InputError, match="neither"):
        IndicatorClassifier(tl.Lasso()).fit(X, y)


def test_the_classes_can_share_one_penalty():
    X, y = load_wine(return_X_y=True)
    X = X / X.std(axis=0)
    model = IndicatorClassifier(tl.RowGroups(), lam=40, shared=True).fit(X, y)
    other = MultiTaskLasso(40 / (2 * len(X)), tol=1e-14, max_iter=10**5).fit(X, np.eye(3)[y])
    assert model.coef_ == pytest.approx(other.coef_, abs=1e-9)
    assert model.predict_indicators(X) == pytest.approx(other.predict(X), abs=1e-8)
    with pytest.raises(tl.InputError, match="pass shared=True"):
        IndicatorClassifier(tl.RowGroups(), lam=40).fit(X, y)


@pytest.mark.parametrize("loss", [None, "multinomial"])
def test_three_classes_are_multinomial_regression(loss):
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    model = RegularizedClassifier(tl.Ridge(), lam=2, loss=loss).fit(X, names)
    other = LogisticRegression(C=1 / 4, solver="newton-cholesky", tol=1e-13).fit(X, names)
    assert model.coef_ == pytest.approx(other.coef_, abs=1e-7)
    assert model.predict_proba(X) == pytest.approx(other.predict_proba(X), abs=1e-7)
    assert (model.predict(X) == other.predict(X)).all()


def test_a_users_loss_is_tuned_on_accuracy_with_stratified_folds(tmp_path):
    hinge = tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
    rows, names = X[50::2], np.array(["", "versicolor", "virginica"])[y[50::2]]
    options = {"cv": 2, "grid": [1.0], "scoring": "accuracy"}
    model = RegularizedClassifierCV(tl.Ridge(), loss=hinge, **options).fit(rows, names)
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    svm = SVC(kernel="linear", C=1, tol=1e-9)  # half the rows have half the λ, and C = 1/(2λ)
    assert abs(model.cv_.mean) == pytest.approx(cross_val_score(svm, rows, names, cv=folds).mean())
    tl.save(model.fit_, tmp_path / "model.json")
    assert tl.load(tmp_path / "model.json").classes.tolist() == ["versicolor", "virginica"]


@pytest.mark.parametrize("kind", [tl.Ridge, tl.Lasso])
def test_an_excluded_feature_is_left_out_of_every_classs_least_squares(kind):
    model = IndicatorClassifier(kind([1, np.inf, 1, 1]), lam=0).fit(X, y)
    rest = np.linalg.lstsq(np.c_[X[:, [0, 2, 3]], np.ones(len(y))], np.eye(3)[y])[0][:-1]
    assert model.coef_ == pytest.approx(np.insert(rest, 1, 0, axis=0).T, abs=1e-10)

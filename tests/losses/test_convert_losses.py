"""`convert` under other losses and with several responses, on scikit-learn's bundled data.

`python tests/losses/test_convert_losses.py` runs R's glmnet, and prints `GLMNET` anew.
"""

import subprocess
import tempfile

import numpy as np
import pytest
from sklearn import datasets, linear_model

import tlambda as tl

IRIS, KINDS = datasets.load_iris(return_X_y=True)
EXERCISES, BODIES = datasets.load_linnerud(return_X_y=True)
TUMOURS, BENIGN = datasets.load_breast_cancer(return_X_y=True)
CASES = {
    "binomial": (TUMOURS[:, :4], BENIGN, tl.ElasticNet(0.3), "logistic", 9, "standard"),
    "poisson": (BODIES, EXERCISES[:, 0], tl.Lasso([1, 0.5, 2]), "poisson", 30, "none"),
    "ungrouped": (IRIS, KINDS, tl.Lasso(), "multinomial", 6, "standard"),
    "ungrouped net": (IRIS, KINDS, tl.ElasticNet(0.6), "multinomial", 9, "none"),
    "grouped": (IRIS, KINDS, tl.RowGroups([1, 2, 1, 3]), "multinomial", 4, "standard"),
    "mgaussian": (EXERCISES, BODIES, tl.RowGroups(), "squared", 30, "standard"),
    "mgaussian ridge": (EXERCISES, BODIES, tl.Ridge(), "squared", 50, "none"),
}
GLMNET = {
    "binomial": [0.00791556728, 0.3, 15.37101, -0.2206213, -0.1833566, -0.07298939, -0.002116837],
    "poisson": [0.897435897, 1, 6.859392, 0.007454889, -0.1642131, -0.004513518],
    "ungrouped": [0.02, 1, 5.302837, 3.421894, -8.724731, 0, 0, 0, 1.247147, 0, -0.08080957,
        -2.024169, 0, 1.108904, 0, 0, 4.210671],
    "ungrouped net": [0.03, 0.6, 7.8516, 1.900045, -9.751646, 0, 0, 0, 0, 0, 0, -2.129556, 0,
        2.029944, -0.01425625, 0, 1.038539],
    "grouped": [0.0233333333, 1, 12.92825, 1.806883, -14.73513, -0.1054167, 0.4845758, -0.3791591,
        0, 0, 0, -3.465486, -0.5100661, 3.975552, 0, 0, 0],
    "mgaussian": [0.384615385, 1, 205.6141, 40.13154, 51.9319, 0, 0, 0, -0.231134, -0.04775125,
        0.04709643, 0.08873094, 0.02830199, -0.04126321],
    "mgaussian ridge": [1.28205128, 0, 206.237, 40.37114, 51.78448, 0.07009157, -0.1070857,
        0.03077265, -0.249386, -0.04558786, 0.04973754, 0.1086276, 0.03498246, -0.0490014],
}  # fmt: skip
"""For each case, lambda and alpha; and glmnet 4.1-6's intercepts and coefficients for them."""


def converted(name, library):
    X, y, penalty, loss, lam, scale = CASES[name]
    problem = tl.Problem(X, y, penalty, scale=scale, loss=loss, weights=1 + np.arange(len(y)) % 3)
    arguments = tl.convert(fit := problem.penalized(lam), library)
    assert tl.convert_from(library, problem, **arguments) == {"lam": pytest.approx(lam)}
    return fit, arguments


@pytest.mark.parametrize("name", CASES)
def test_glmnet(name):
    (fit, arguments), (lam, alpha, *theirs) = converted(name, "glmnet"), GLMNET[name]
    assert (arguments["lambda"], arguments["alpha"]) == pytest.approx((lam, alpha))
    assert np.append(fit.intercept, fit.coef) == pytest.approx(theirs, rel=2e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("y", "loss", "penalty", "theirs"),
    [
        (KINDS, "multinomial", tl.Ridge(), linear_model.LogisticRegression(solver="newton-cg")),
        (KINDS, "multinomial", tl.ElasticNet(0.5), linear_model.LogisticRegression()),
        (np.eye(3)[KINDS], "squared", tl.RowGroups(), linear_model.MultiTaskLasso()),
        (np.eye(3)[KINDS], "squared", tl.Lasso(), linear_model.Lasso()),
    ],
)
def test_sklearn(y, loss, penalty, theirs):
    X = IRIS - IRIS.mean(axis=0)
    fit = tl.Problem(X, y, penalty, loss=loss).penalized(5)
    theirs.set_params(**tl.convert(fit, "sklearn"), tol=1e-10, max_iter=10_000)
    assert pytest.approx(fit.coef, abs=1e-6) == theirs.fit(X, y).coef_.T


@pytest.mark.parametrize(
    ("y", "loss", "penalty", "library", "message"),
    [
        (KINDS > 1, "multinomial", tl.Ridge(), "sklearn", "use loss='logistic'"),
        (KINDS, "multinomial", tl.RowGroups(), "sklearn", "no equivalent"),
        (IRIS[:, :2], "squared", tl.Lasso(), "glmnet", "no equivalent"),
        (IRIS[:, :2], "poisson", tl.Ridge(), "glmnet", "several responses"),
        (KINDS, "squared", [tl.Lasso(), tl.Ridge()], "glmnet", "list of penalties"),
    ],
)
def test_refusals(y, loss, penalty, library, message):
    fit = tl.Problem(IRIS, y, penalty, loss=loss).penalized([5, 5] if "list" in message else 5)
    with pytest.raises(tl.InputError, match=message):
        tl.convert(fit, library)


def in_r(value):
    if isinstance(value, np.ndarray):
        return f"drop(matrix(c({', '.join(map(str, value.T.ravel()))}), {len(value)}))"
    return str(value).upper() if isinstance(value, bool) else repr(value)


if __name__ == "__main__":
    for name, (X, y, *_) in CASES.items():
        arguments = converted(name, "glmnet")[1]
        given = {
            "x": X,
            "y": y,
            "weights": 1 + np.arange(len(y)) % 3,
            "thresh": 1e-22,
            "maxit": 1e8,
        }
        listed = ",\n".join(f"{key} = {in_r(value)}" for key, value in (given | arguments).items())
        with tempfile.NamedTemporaryFile("w", suffix=".R") as script:
            print(f"found <- coef(glmnet::glmnet({listed}))", file=script)
            print("cat(t(sapply(c(found), as.vector)))", file=script, flush=True)
            found = subprocess.check_output(["Rscript", script.name], text=True).split()
        print(
            f'"{name}": [{arguments["lambda"]:.9g}, {arguments["alpha"]:.9g}, {", ".join(found)}],'
        )

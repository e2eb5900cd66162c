import shutil
import subprocess

import numpy as np
import pytest
from reference import error, regression
from scipy import sparse
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import tlambda as tl

X, y = regression(40, 6)
X, y = X * [1, 2, 0.5, 1, 3, 1] + 1, 5 * y
ROW_WEIGHTS = np.arange(40) % 4 + 0.5
FACTORS = np.array([1, 2, 0.5, 3, 1, 1.5])
EXCLUDING = np.r_[np.inf, FACTORS[1:]]
GROUPS = ["b", "a", "b", "c", "a", "b"]
SLOPE = tl.Slope([3, 2.5, 2, 1, 1, 0.5])


def converted(penalty, library, **options):
    """A fit and their arguments for it, which must read back as the same λ."""
    problem = tl.Problem(X, y, penalty, **options)
    fit = problem.penalized(60)
    theirs = tl.convert(fit, to=library)
    assert tl.convert_from(library, problem, **theirs) == {"lam": pytest.approx(60)}
    return fit, theirs


@pytest.mark.parametrize("options", [{}, {"weights": ROW_WEIGHTS}, {"intercept": False}])
@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.3)], ids=repr)
def test_sklearn(penalty, options):
    fit, theirs = converted(penalty, "sklearn", **options)
    model = getattr(linear_model, penalty.name)(**theirs, tol=1e-13)
    assert error(model.fit(X, y, options.get("weights")).coef_, fit.coef) < 1e-6


def test_the_setting_refers_to_scaled_columns():
    fit, theirs = converted(tl.Lasso(), "scikit-learn", scale="standard")
    assert theirs == {"alpha": 60 / 80}
    model = linear_model.Lasso(**theirs, tol=1e-13).fit(StandardScaler().fit_transform(X), y)
    assert error(model.coef_, fit.scaled_coef) < 1e-6


@pytest.mark.parametrize(
    "penalty",
    [
        tl.Lasso(),
        tl.Lasso(FACTORS),
        tl.Ridge(),
        tl.ElasticNet(0.3),
        tl.GroupLasso(GROUPS, {"a": 1, "b": 2, "c": 3}),
        tl.SparseGroupLasso(GROUPS, 0.3),
        SLOPE,
    ],
    ids=repr,
)
def test_skglm_penalties_have_our_objective(penalty):
    """By value, since skglm takes seconds to compile a solver for each."""
    penalties = pytest.importorskip("skglm.penalties")
    fit, theirs = converted(penalty, "skglm")
    if groups := theirs.pop("groups", None):
        from skglm.utils.data import grp_converter

        theirs["grp_indices"], theirs["grp_ptr"] = grp_converter(groups, 6)
    kind = {
        "Lasso": penalties.WeightedL1 if "weights" in theirs else penalties.L1,
        "GroupLasso": penalties.WeightedGroupL2,
        "SparseGroupLasso": penalties.WeightedL1GroupL2,
        "Slope": penalties.SLOPE,
    }.get(penalty.name, penalties.L1_plus_L2)
    assert kind(**theirs).value(fit.coef) * 2 * len(y) == pytest.approx(fit.lam * fit.t)


@pytest.mark.parametrize("weights", [None, ROW_WEIGHTS])
def test_skglm_loss_is_rss_over_twice_the_total_weight(weights):
    datafits = pytest.importorskip("skglm.datafits")
    fit, theirs = converted(tl.Lasso(), "skglm", weights=weights)
    loss = datafits.Quadratic() if weights is None else datafits.WeightedQuadratic(weights)
    value = loss.value(y, fit.coef, fit.predict(X))
    assert value / theirs["alpha"] == pytest.approx(fit.rss / fit.lam)


@pytest.mark.parametrize(
    "penalty",
    [tl.Lasso(EXCLUDING), tl.ElasticNet(0.3), tl.GroupLasso(GROUPS, [1, np.inf, 2])],
    ids=repr,
)
def test_celer(penalty):
    fit, theirs = converted(penalty, "celer")
    model = getattr(pytest.importorskip("celer"), penalty.name)(**theirs, tol=1e-13)
    assert error(model.fit(X, y).coef_, fit.coef) < 1e-5


def test_sortedl1():
    fit, theirs = converted(SLOPE, "sortedl1")
    model = pytest.importorskip("sortedl1").Slope(**theirs, tol=1e-12)
    assert error(model.fit(X, y).coef_, fit.coef) < 1e-5


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Lasso(FACTORS)], ids=repr)
def test_spgl1(penalty):
    spgl1 = pytest.importorskip("spgl1")
    problem = tl.Problem(X, y, penalty)
    fit = problem.penalized(60)
    theirs = tl.convert(fit, to="spgl1")
    coef, _, _, info = spgl1.spgl1(X - X.mean(axis=0), y - y.mean(), **theirs, opt_tol=1e-9)
    assert error(coef, fit.coef) < 1e-5
    assert theirs["sigma"] == pytest.approx(info["rnorm"])
    assert tl.convert_from("spgl1", problem, **theirs) == {"t": fit.t}
    assert tl.convert_from("spgl1", problem, sigma=info["rnorm"]) == {"rss": pytest.approx(fit.rss)}


def in_r(value):
    if isinstance(value, bool):
        return str(value).upper()
    return f"c({', '.join(map(repr, np.ravel(value).tolist()))})".replace("inf", "Inf")


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_glmnet(tmp_path):
    lines = ["if (!requireNamespace('glmnet')) quit(status = 77)"]
    lines += [f"X <- matrix({in_r(X)}, 40, byrow = TRUE)", f"y <- {in_r(y)}"]
    fits = []
    factors = FACTORS * [1, 1, 1, 1, 1, 0]
    weighted = [kind(w) for kind in (tl.Lasso, tl.Ridge) for w in (factors, EXCLUDING)]
    for penalty in tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.3), *weighted:
        for options in (
            {},
            {"weights": ROW_WEIGHTS, "scale": "standard"},
            {"weights": ROW_WEIGHTS, "intercept": False},
            {"intercept": False, "scale": "standard"},
        ):
            fit, theirs = converted(penalty, "glmnet", **options)
            theirs["weights"] = options.get("weights", np.ones(40))
            arguments = ", ".join(f"{name} = {in_r(value)}" for name, value in theirs.items())
            lines.append(f"fit <- glmnet::glmnet(X, y, {arguments}, thresh = 1e-20)")
            lines.append("cat(format(as.vector(fit$beta), digits = 15), '\\n')")
            fits.append(fit)
    (script := tmp_path / "fits.R").write_text("\n".join(lines))
    ran = subprocess.run(["Rscript", script], capture_output=True, text=True, timeout=120)
    if ran.returncode == 77:
        pytest.skip("R's glmnet is not installed")
    assert ran.returncode == 0, ran.stderr
    for fit, coef in zip(fits, np.loadtxt(ran.stdout.splitlines()), strict=True):
        assert error(coef, fit.coef) < 1e-6, fit.setting


def test_glmnet_alpha_names_the_penalty_it_stands_for():
    l1_ratio = 0.5 / (0.5 + 0.5 / y.std())
    with pytest.raises(tl.InputError, match=f"l1_ratio={str(l1_ratio)[:10]}"):
        tl.convert_from("glmnet", tl.Problem(X, y, tl.ElasticNet(0.5)), lambda_=1, alpha=0.5)
    problem = tl.Problem(X, y, tl.ElasticNet(l1_ratio))
    ours = tl.convert_from("glmnet", problem, lambda_=1, alpha=0.5)
    assert ours == {"lam": pytest.approx(80 * (0.5 + 0.5 / y.std()))}


@pytest.mark.parametrize(
    ("library", "penalty", "theirs", "message"),
    [
        ("lars", tl.Lasso(), {"alpha": 1}, "unknown"),
        ("sklearn", tl.Lasso(FACTORS), {"alpha": 1}, "no equivalent"),
        ("glmnet", tl.FusedLasso(), {"lambda_": 1}, "no equivalent"),
        ("spgl1", tl.Ridge(), {"tau": 1}, "no equivalent"),
        ("spgl1", tl.Lasso(EXCLUDING), {"tau": 1}, "finite"),
        ("spgl1", tl.Lasso(), {}, "tau"),
        ("glmnet", tl.Lasso(), {"alpha": 1}, "lambda_"),
        ("glmnet", tl.ElasticNet(0.5), {"lambda_": 1}, "alpha too"),
        ("glmnet", tl.Lasso(), {"lambda_": 1, "standardize": True}, "another problem"),
        ("sklearn", tl.Lasso(), {"alpha": -1}, "negative"),
        ("sklearn", tl.Lasso(), {"alpha": 1, "l1_ratio": 0.5}, "another problem"),
        ("sklearn", tl.Lasso(), {"alpha": 1, "fit_intercept": False}, "another problem"),
        ("sklearn", tl.Lasso(), {"alpha": 1, "positive": True}, "positive"),
    ],
)
def test_refusals(library, penalty, theirs, message):
    with pytest.raises(tl.InputError, match=message):
        tl.convert_from(library, tl.Problem(X, y, penalty), **theirs)


def test_fits_without_an_equivalent():
    bounded = tl.Problem(X, y, tl.Lasso(), subject_to=lambda b: [b <= 1])
    with pytest.raises(tl.InputError, match="subject_to"):
        tl.convert(bounded.penalized(1), to="sklearn")
    with pytest.raises(tl.InputError, match="lam=inf"):
        tl.convert(tl.Problem(X, y, tl.Ridge()).constrained(0), to="sklearn")


CONSTANT = np.c_[X, np.full(40, 2.0)]


@pytest.mark.parametrize(
    ("library", "data", "penalty", "options", "cause"),
    [
        ("glmnet", (CONSTANT, y), tl.Lasso(), {"intercept": False}, "constant column 'x6'"),
        ("glmnet", (sparse.coo_array(CONSTANT), y), tl.Ridge(), {"intercept": False}, "'x6'"),
        ("glmnet", (X[:, :1], y), tl.Lasso(), {}, "two features"),
        ("glmnet", (X, y), tl.Lasso(0 * FACTORS), {}, "one that is penalized"),
        ("glmnet", (X, 0 * y + 1), tl.Lasso(), {}, "y is constant"),
        ("celer", (X, y), tl.Lasso([0, 1, 1, 1, 1, 1]), {}, "weight of 0"),
        ("celer", (X, y), tl.GroupLasso(GROUPS, [1, 0, 1]), {}, "weight of 0"),
        ("celer", (X, y), tl.ElasticNet(0), {}, "l1_ratio=0"),
        ("celer", (X, y), tl.Lasso(), {"weights": ROW_WEIGHTS}, "row weights"),
        ("sortedl1", (X, y), SLOPE, {"weights": ROW_WEIGHTS}, "row weights"),
        ("sortedl1", (X, 0 * y + 1), SLOPE, {}, "constant y"),
    ],
)
def test_a_library_that_cannot_give_the_same_fit(tmp_path, library, data, penalty, options, cause):
    problem = tl.Problem(*data, penalty, **options)
    tl.save(problem.penalized(60), path := tmp_path / "model.json")
    with pytest.raises(tl.InputError, match=cause):
        tl.convert(tl.load(path), to=library)
    with pytest.raises(tl.InputError, match=cause):
        tl.convert_from(library, problem, **{"lambda_" if library == "glmnet" else "alpha": 1})


def test_a_constant_column_matters_only_to_glmnet_without_an_intercept():
    chunks = [(CONSTANT[:25], y[:25]), (CONSTANT[25:], y[25:])]
    fit = tl.Problem.from_chunks(chunks, tl.Lasso(), intercept=False).penalized(60)
    with pytest.raises(tl.InputError, match="constant column 'x6'"):
        tl.convert(fit, to="glmnet")
    assert tl.convert(fit, to="celer")["alpha"] == pytest.approx(60 / 80)
    assert tl.convert(tl.Problem(CONSTANT, y, tl.Lasso()).penalized(60), "glmnet")["lambda"] == 0.75


def test_an_exact_fit_of_wide_data_is_not_theirs():
    problem = tl.Problem(X[:4], y[:4], tl.Lasso())
    with pytest.raises(tl.InputError, match="many exact fits"):
        tl.convert(problem.penalized(0), to="sklearn")
    with pytest.raises(tl.InputError, match="many exact fits"):
        tl.convert_from("skglm", problem, alpha=0)


TWO, THREE = y > np.median(y), np.argsort(y) % 3


@pytest.mark.parametrize(
    ("model", "target", "penalty", "loss"),
    [
        (linear_model.Lasso(), y, tl.Lasso(), "squared"),
        (linear_model.LassoLars(), y, tl.Lasso(), "squared"),
        (linear_model.Ridge(), y, tl.Ridge(), "squared"),
        (linear_model.ElasticNet(), y, tl.ElasticNet(0.5), "squared"),
        (linear_model.MultiTaskLasso(), np.c_[y, y[::-1]], tl.RowGroups(), "squared"),
        (linear_model.LogisticRegression(), TWO, tl.Ridge(), "logistic"),
        (linear_model.LogisticRegression(), THREE, tl.Ridge(), "multinomial"),
        (linear_model.PoissonRegressor(), THREE, tl.Ridge(), "poisson"),
        (linear_model.QuantileRegressor(alpha=0.1), y, tl.Lasso(), "quantile"),
    ],
)
def test_all_of_an_estimators_defaults_convert(model, target, penalty, loss):
    problem = tl.Problem(X, target, penalty, loss=loss)
    fit = problem.penalized(**tl.convert_from("sklearn", problem, **model.get_params()))
    assert error(model.fit(X, target).coef_.T.squeeze(), fit.coef) < 1e-2  # their default tol


@pytest.mark.parametrize(
    "theirs",
    [
        {"family": "gaussian", "weights": None, "offset": None, "nlambda": 100, "thresh": 1e-7},
        {"lower_limits": -np.inf, "upper_limits": [np.inf] * 6, "type_multinomial": "ungrouped"},
        {"penalty_factor": [1] * 6, "weights": np.ones(40), "exclude": None, "relax": False},
        {"penalty_factor": [3] * 6},
    ],
)
def test_glmnets_defaults_written_out(theirs):
    found = tl.convert_from("glmnet", tl.Problem(X, y, tl.Lasso()), lambda_=0.1, **theirs)
    assert found == {"lam": pytest.approx(8)}


def test_glmnet_rescales_any_multiple_of_the_penalty_weights():
    problem, factors = tl.Problem(X, y, tl.Lasso(EXCLUDING)), 2 * EXCLUDING
    lam = tl.convert_from("glmnet", problem, lambda_=0.1, penalty_factor=factors)["lam"]
    assert lam * EXCLUDING[1] == pytest.approx(8 * factors[1] * 6 / (1 + factors[1:].sum()))


@pytest.mark.parametrize(
    ("penalty", "theirs", "message"),
    [
        (tl.Ridge(), {"solver": "liblinear"}, "penalizes the intercept"),
        (tl.Lasso(), {"solver": "lbfgs"}, "only ridge"),
        (tl.Lasso(), {"penalty": "l2"}, "another problem"),
        (tl.Ridge(), {"class_weight": "balanced"}, "does not convert"),
    ],
)
def test_a_logistic_regression_that_differs(penalty, theirs, message):
    with pytest.raises(tl.InputError, match=message):
        tl.convert_from("sklearn", tl.Problem(X, TWO, penalty, loss="logistic"), C=1, **theirs)


@pytest.mark.parametrize(
    ("penalty", "theirs", "advice"),
    [
        (tl.RowGroups(), {}, "0.5 * RowGroups() + 0.25 * Ridge(), and use lam=4.0"),
        (tl.Ridge(), {"type_multinomial": "grouped", "alpha": 1}, "with RowGroups()"),
        (tl.Lasso(FACTORS), {}, "0.5 * Lasso(w) + 0.25 * Ridge(w)"),
        (tl.Lasso(), {}, "ElasticNet(l1_ratio=0.5)"),
    ],
)
def test_the_advice_is_glmnets_own_penalty(penalty, theirs, advice):
    problem = tl.Problem(X, THREE, penalty, loss="multinomial")
    with pytest.raises(tl.InputError) as caught:
        tl.convert_from("glmnet", problem, lambda_=0.1, **{"alpha": 0.5} | theirs)
    assert advice in str(caught.value)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_glmnet_takes_no_class_of_one_row(tmp_path, loss):
    fit = tl.Problem(X, np.arange(40) == 3, tl.Ridge(), loss=loss).penalized(1)
    tl.save(fit, path := tmp_path / "model.json")
    with pytest.raises(tl.InputError, match="only one row"):
        tl.convert(tl.load(path), "glmnet")


@pytest.mark.parametrize("theirs", [{"C": 4.0, "alpha": 1.0}, {"C": "deprecated", "alpha": 0.25}])
def test_logistic_regressions_level_has_two_names(theirs):
    problem = tl.Problem(X, TWO, tl.Ridge(), loss="logistic")
    assert tl.convert_from("sklearn", problem, **theirs) == pytest.approx({"lam": 1 / 8})

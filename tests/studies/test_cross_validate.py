import pickle

import cvxpy as cp
import numpy as np
import pytest
from reference import diabetes, error, regression
from scipy import sparse, stats
from sklearn import model_selection as ms
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.metrics import log_loss

import tlambda as tl
from tlambda.studies import splits

SHUFFLED = ms.KFold(3, shuffle=True, random_state=0)


def refits(X, y, penalty, pairs, over, grid, weights=None, **options):
    """The plain loop."""
    w = np.ones(len(y)) if weights is None else weights
    errors = []
    for train, test in pairs:
        problem = tl.Problem(X[train], y[train], penalty, weights=w[train], **options)
        if over == "lam":
            path = problem.path(lams=np.multiply(grid, w[train].sum() / w.sum()))
        else:
            path = problem.path(ts=np.multiply(grid, problem.t_max if over == "fraction" else 1))
        squares = (y[test, None] - path.predict(X[test])) ** 2
        squares = squares.sum(axis=2) if y.ndim == 2 else squares
        errors.append(np.average(squares, axis=0, weights=w[test]))
    return np.array(errors)


def streamed(X, y, penalty, weights=None, size=11, **options):
    arrays = [X, y] if weights is None else [X, y, weights]
    chunks = [[a[at : at + size] for a in arrays] for at in range(0, len(y), size)]
    return tl.Problem.from_chunks(chunks, penalty, **options)


def in_sparse(X, y, penalty, **options):
    return tl.Problem(sparse.csr_array(X), y, penalty, **options)


HOLDERS = pytest.mark.parametrize("build", [tl.Problem, in_sparse, streamed])


@HOLDERS
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
@pytest.mark.parametrize("shape", [(50, 6), (15, 20)])
def test_errors_equal_a_loop_of_refits(shape, scale, intercept, build):
    X, y = regression(*shape)
    weights = np.random.default_rng(2).integers(0, 5, len(y)) * 0.3
    weights[7] = 1.1
    X[:, 2] += 40
    X[:, 4], X[:, 5] = 0.0, 0.7
    X[7, 4:6] = 5.0  # so that both are constant in one fold only
    options = {"weights": weights, "scale": scale, "intercept": intercept}
    cv = tl.cross_validate(build(X, y, tl.Ridge(), **options), folds=3, grid=[0.5, 20])
    expected = refits(X, y, tl.Ridge(), SHUFFLED.split(X), "lam", [0.5, 20], **options)
    assert error(cv.errors, expected) < 1e-9
    shares = np.array([weights[test].sum() for _, test in SHUFFLED.split(X)]) / weights.sum()
    assert error(cv.mean, shares @ expected) < 1e-9
    assert error(cv.se, np.sqrt(shares @ (expected - shares @ expected) ** 2 / 2)) < 1e-9


@pytest.mark.parametrize("build", [tl.Problem, streamed])
def test_a_column_that_is_constant_but_for_rounding_in_one_fold_is_not_scaled_up(build):
    X, y = regression(30, 3)
    X[:, 2] = np.where(np.arange(30) % 2, 0.3, 0.1 + 0.2)
    X[7, 2] = 0.31
    cv = tl.cross_validate(build(X, y, tl.Ridge(), scale="standard"), folds=3, grid=[1])
    expected = refits(X, y, tl.Ridge(), SHUFFLED.split(X), "lam", [1], scale="standard")
    assert error(cv.errors, expected) < 1e-9


@HOLDERS
def test_means_of_1e9_change_nothing(build):
    X, y = (a + 1e9 for a in regression(60, 4))
    far, near = (build(X - c, y - c, tl.Ridge(), scale="standard") for c in (0, 1e9))
    errors = [tl.cross_validate(problem, folds=3, grid=[1]).errors for problem in (far, near)]
    assert error(*errors) < 1e-11


@pytest.mark.parametrize(("over", "grid"), [("lam", [9, 2]), ("t", [1, 3]), ("fraction", [0.3, 1])])
@pytest.mark.parametrize(
    ("penalty", "subject_to", "accuracy"),
    [
        (tl.Lasso(), None, 1e-9),
        (tl.GroupLasso([0, 0, 1, 1, 2]), None, 1e-8),
        (tl.penalty(lambda b: cp.sum(cp.huber(b))), None, 1e-5),
        (tl.Lasso(), lambda b: [b >= 0], 1e-5),
    ],
    ids=["lasso", "groups", "huber", "signs"],
)
def test_each_kind_of_grid_and_penalty(penalty, subject_to, accuracy, over, grid):
    X, y = regression(40, 5)
    options = {"scale": "standard", "subject_to": subject_to}
    cv = tl.cross_validate(tl.Problem(X, y, penalty, **options), over, 3, grid=grid)
    expected = refits(X, y, penalty, SHUFFLED.split(X), over, grid, **options)
    assert error(cv.errors, expected) < accuracy


@HOLDERS
@pytest.mark.parametrize(
    "folds",
    [
        ms.TimeSeriesSplit(3, gap=2),
        ms.ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=1),
        ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        ms.GroupKFold(3),
        ms.LeaveOneOut(),
        [([3, 3, 3, 9, 1, 20, 7, 7], [0, 23, 23, 3])],
    ],
    ids=lambda folds: type(folds).__name__,
)
def test_any_splitter(folds, build):
    X, y = regression(24, 3)
    groups = np.arange(24) % 5 if isinstance(folds, ms.GroupKFold) else None
    problem = build(X, y, tl.Ridge(), scale="standard")
    cv = tl.cross_validate(problem, folds=folds, grid=[2], groups=groups)
    pairs = folds if isinstance(folds, list) else folds.split(X, groups=groups)
    assert error(cv.errors, refits(X, y, tl.Ridge(), pairs, "lam", [2], scale="standard")) < 1e-9
    assert cv.one_se_index == 0


def test_a_stratified_splitter_sees_y():
    X, y = regression(30, 3)
    y, folds = 1.0 * (y > 2), ms.StratifiedKFold(3)
    cv = tl.cross_validate(tl.Problem(X, y, tl.Ridge()), folds=folds, grid=[2])
    assert error(cv.errors, refits(X, y, tl.Ridge(), folds.split(X, y), "lam", [2])) < 1e-9


@pytest.mark.filterwarnings("ignore:With alpha=0")
def test_the_lasso_agrees_with_scikit_learn():
    X, y = diabetes()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    cv = tl.cross_validate(tl.Problem(X, y, tl.Lasso()), folds=5, seed=3)
    folds = ms.KFold(5, shuffle=True, random_state=3)
    theirs = LassoCV(alphas=cv.grid / (2 * 442), cv=folds, tol=1e-14, max_iter=10**6).fit(X, y)
    assert error(cv.errors, theirs.mse_path_.T) < 1e-9
    assert error(cv.best.coef, theirs.coef_) < 1e-8
    assert list(cv.to_frame()) == ["lam", "t", "df", "mean", "se"]
    assert "one_se" in repr(pickle.loads(pickle.dumps(cv)))


@pytest.mark.parametrize("over", ["lam", "t", "fraction"])
def test_one_se_goes_toward_more_regularization_in_any_order(over):
    problem = tl.Problem(*diabetes(), tl.Lasso(), scale="standard")
    cv = tl.cross_validate(problem, over, 4)
    within = cv.mean <= cv.mean.min() + cv.se[cv.mean.argmin()]
    assert cv.one_se.t == cv.path.ts[within].min() < cv.best.t
    shuffled = tl.cross_validate(
        problem, over, 4, grid=np.random.default_rng(0).permutation(cv.grid)
    )
    assert [shuffled.best.t, shuffled.one_se.t] == pytest.approx([cv.best.t, cv.one_se.t])


@pytest.mark.parametrize("shape", [(60, 5), (20, 40)])
def test_without_a_lam_max_the_default_grid_spans_no_fit_to_full_fit(shape):
    X, y = regression(*shape)
    X *= np.geomspace(1e2, 1e-2, shape[1])
    cv = tl.cross_validate(tl.Problem(X, y, tl.Ridge()), folds=3)
    assert cv.path.dfs[0] < 0.01 * cv.path.dfs[-1]
    assert cv.path.dfs[-1] > min(shape[0] - 1, shape[1]) - 0.02


def test_a_budget_below_a_folds_own_t_min_gives_its_fit_at_t_min():
    X, y = regression(30, 1)
    problem = tl.Problem(X, y, tl.Lasso(), scale="standard", subject_to=lambda b: [b >= 1])
    cv = tl.cross_validate(
        problem, "t", [(np.argsort(-abs(X[:, 0]))[:9], [0, 1])], grid=[problem.t_min]
    )
    train = np.argsort(-abs(X[:, 0]))[:9]
    rest = y - X[:, 0]
    assert cv.mean[0] == pytest.approx(np.mean((rest[:2] - rest[train].mean()) ** 2), rel=1e-5)


def test_folds_do_not_depend_on_chunks_even_past_the_shuffle_limit(monkeypatch):
    monkeypatch.setattr(splits, "SHUFFLE_LIMIT", 16)
    X, y = regression(70, 3)
    problems = [
        tl.Problem(X, y, tl.Ridge()),
        *(streamed(X, y, tl.Ridge(), size=k) for k in (1, 33)),
    ]
    first, *others = (tl.cross_validate(problem, folds=3, grid=[1]).errors for problem in problems)
    assert error(np.array(others), first) < 1e-12


def test_changing_the_callers_arrays_changes_nothing():
    X, y = regression(30, 3)
    problem = tl.Problem(X, y, tl.Ridge())
    before = tl.cross_validate(problem, folds=3, grid=[1]).errors
    X[:], y[:] = 1, 2
    assert (tl.cross_validate(problem, folds=3, grid=[1]).errors == before).all()


@pytest.mark.parametrize("folds", [3, ms.TimeSeriesSplit(2)], ids=["partition", "listed"])
@pytest.mark.parametrize("change", ["cell", "shift", "pairing", "rows"])
def test_a_source_that_changed_is_refused(change, folds):
    X, y = regression(300, 3)
    chunks = [(X[:100], y[:100]), (X[100:], y[100:])]
    problem = tl.Problem.from_chunks(chunks, tl.Ridge())
    if change == "cell":
        X[170, 1] += 1e-5
    elif change == "shift":
        y += 1e-6
    elif change == "pairing":
        y[[3, 4]] = y[[4, 3]]
    else:
        chunks.append(chunks[0])
    with pytest.raises(tl.InputError, match="has changed"):
        tl.cross_validate(problem, folds=folds, grid=[1])


def test_processes_take_lambdas_and_progress_goes_to_standard_error(capsys):
    problem = tl.Problem(*regression(30, 3), tl.penalty(lambda b: cp.norm1(b)))
    alone = tl.cross_validate(problem, folds=2, grid=[3])
    assert capsys.readouterr() == ("", "")
    shared = tl.cross_validate(problem, folds=2, grid=[3], n_jobs=2, progress=True)
    assert error(shared.errors, alone.errors) < 1e-9
    assert "Cross-validating" in capsys.readouterr().err


def test_a_fold_of_weight_zero_is_left_out():
    X, y = regression(12, 2)
    weights, pairs = np.repeat([1.0, 0.0, 2.0], 4), list(ms.KFold(3).split(X))
    cv = tl.cross_validate(tl.Problem(X, y, tl.Ridge(), weights=weights), folds=pairs, grid=[1])
    assert error(cv.errors, refits(X, y, tl.Ridge(), pairs[::2], "lam", [1], weights)) < 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 13}, "more than the 12 rows"),
        ({"folds": 1}, "2 or more"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": "five"}, "whole number"),
        ({"folds": ms.KFold(20)}, "cannot split these 12 rows"),
        ({"folds": ms.GroupKFold(2)}, "groups"),
        ({"folds": []}, "no split"),
        ({"folds": [([0, 1], [12])]}, "row numbers"),
        ({"folds": [([0], [1, 2])]}, "no training row"),
        ({"folds": [([1, 2], [0])]}, "no fold has a test row"),
        ({"groups": np.arange(12)}, "needs a splitter"),
        ({"seed": -1}, "seed=-1"),
        ({"over": "alpha"}, "over='alpha'"),
        ({"grid": [-1]}, "negative"),
        ({"grid": []}, "non-empty"),
        ({"over": "t", "grid": [-1]}, "below t_min"),
        ({"over": "fraction", "grid": [2]}, r"in \[0, 1\]"),
        ({"n_jobs": 0}, "n_jobs=0"),
    ],
)
def test_bad_arguments(arguments, message):
    problem = tl.Problem(*regression(12, 2), tl.Ridge(), weights=np.arange(12))
    with pytest.raises(tl.InputError, match=message):
        tl.cross_validate(problem, **{"grid": [1], **arguments})


@pytest.mark.parametrize("intercept", [True, False])
def test_large_data_gets_the_same_path_from_the_folds_factors(intercept, monkeypatch):
    monkeypatch.setattr("tlambda.studies.folds.LARGE", 0)
    X, y = regression(80, 5)
    problem = tl.Problem(X + 3, y, tl.Lasso(), intercept, "standard", np.arange(80) % 3)
    expected = problem.path(points=5)
    path = tl.cross_validate(problem, folds=3, grid=expected.lams).path
    assert error(path.coefs, expected.coefs) < 1e-11
    assert error(path.intercepts, expected.intercepts) < 1e-11
    assert error(path.rss, expected.rss) < 1e-11
    assert path[0].support.size == 0


def test_named_problems_share_even_unrepeatable_folds():
    X, y = regression(42, 6, noise=2)
    pairs, grid = list(SHUFFLED.split(X)), [1, 10]
    penalties = {"lasso": tl.Lasso(), "ridge": tl.Ridge(), "none": tl.Ridge()}
    problems = {name: tl.Problem(X, y, penalty) for name, penalty in penalties.items()}
    grids = {"lasso": grid, "ridge": grid, "none": [0]}
    study = tl.cross_validate(problems, folds=iter(pairs), grid=grids)
    errors = [refits(X, y, penalties[name], pairs, "lam", grids[name]) for name in penalties]
    best = np.array([e[:, e.mean(axis=0).argmin()] for e in errors])
    paired, frame = best - best[best.mean(axis=1).argmin()], study.to_frame()
    assert list(frame.index) == list(study) == list(penalties)
    assert error(frame["difference"], paired.mean(axis=1)) < 1e-8
    assert error(frame["difference_se"], stats.sem(paired, axis=1)) < 1e-8
    assert frame["lam"].tolist() == [study[name].best.lam for name in study]
    assert "warning" not in repr(tl.cross_validate({"none": problems["none"]}, grid=[0]))


def test_problems_that_cannot_be_paired_are_refused():
    X, y = regression(12, 2)
    one, huber = tl.Problem(X, y, tl.Ridge()), tl.Problem(X, y, tl.Ridge(), loss="huber")
    for other, message in (
        (tl.Problem(X[::-1], y[::-1], tl.Ridge()), "differ in y"),
        (streamed(X[1:], y[1:], tl.Ridge()), "differ in y"),
        (streamed(X, 10 * y, tl.Ridge()), "differ in y"),
        (huber, "different losses.*scoring="),
        (tl.Ridge(), "problem 'b' must be a Problem"),
    ):
        with pytest.raises(tl.InputError, match=message):
            tl.cross_validate({"a": one, "b": other}, folds=2)
    with pytest.raises(tl.InputError, match="key 'c'"):
        tl.cross_validate({"a": one}, grid={"c": [1]})
    study = tl.cross_validate({"a": one, "b": huber}, folds=2, grid=[1], scoring="r2")
    assert study["b"].measure == "minus r2"


@pytest.mark.parametrize(
    "penalty",
    [
        tl.Lasso(),
        tl.Lasso([0] + [1] * 149),
        tl.Ridge(),
        tl.ElasticNet(0.5),
        tl.GroupLasso(np.arange(150) // 5),
    ],
)
@pytest.mark.parametrize("n", [40, 400])
def test_a_path_of_budgets_has_the_fits_of_their_multipliers(n, penalty):
    problem = tl.Problem(*regression(n, 150, rho=0.9), penalty)
    ts = problem.t_max * np.r_[1e-4, 0.3, 0.3, np.linspace(0, 1.1, 60)]
    path = problem.path(ts=ts)
    assert path.ts == pytest.approx(np.minimum(ts, problem.t_max), rel=1e-9)
    assert error(path.coefs, problem.path(lams=path.lams).coefs) < 1e-8
    assert all(len(fit.attempts) == 1 for fit in path if fit.lam)


@pytest.mark.parametrize("build", [tl.Problem, in_sparse])
@pytest.mark.parametrize(("over", "grid"), [("lam", [9, 2]), ("t", [1, 3]), ("fraction", [0.3])])
def test_several_responses(over, grid, build):
    X, y = regression(30, 4)
    Y, weights = np.column_stack([y, X[:, 3] - y**2 / 9]), np.arange(30.0) % 4
    options = {"weights": weights, "scale": "standard"}
    cv = tl.cross_validate(
        build(X, Y + X[:, :2], tl.RowGroups(), offset=X[:, :2], **options), over, 3, grid=grid
    )
    expected = refits(X, Y, tl.RowGroups(), SHUFFLED.split(X), over, grid, **options)
    assert error(cv.errors, expected) < 1e-7


@pytest.mark.parametrize("over", ["lam", "t", "fraction"])
def test_several_budgets(over):
    X, y = regression(40, 5, noise=3)
    penalties = [tl.Lasso(), tl.Ridge()]
    grid = {"lam": [[9, 1], [2, 0], [30, 5]], "t": [[3, 4], [6, 9]], "fraction": [[0.5, 0.2]]}[over]
    cv = tl.cross_validate(tl.Problem(X, y, penalties), over, 3, grid=grid)
    assert error(cv.errors, refits(X, y, penalties, SHUFFLED.split(X), over, grid)) < 1e-7
    assert list(cv.to_frame())[:2] == [f"{over}1", f"{over}2"]


def test_the_default_grid_of_two_penalties_holds_each_alone():
    X, y = regression(40, 5, noise=3)
    penalties = {"both": [tl.Lasso(), tl.Ridge()], "lasso": tl.Lasso()}
    study = tl.cross_validate({k: tl.Problem(X, y, g) for k, g in penalties.items()}, folds=2)
    cv, alone = study["both"], study["both"].grid[:, 1] == 0
    lasso = tl.cross_validate(tl.Problem(X, y, tl.Lasso()), folds=2, grid=cv.grid[alone, 0])
    assert error(cv.mean[alone], lasso.mean) < 1e-7
    assert cv.one_se.loss == cv.path.losses[cv.mean <= cv.mean.min() + cv.se[cv.best_index]].max()
    assert study.to_frame().loc["both", ["lam1", "lam2"]].tolist() == cv.best.lam.tolist()


def test_on_pure_noise_a_learned_penalty_gains_nothing():
    """y has variance 1 whatever X is, so no honest estimate of the error is far below that."""

    def adaptive(X, y):
        return tl.Lasso(1 / abs(np.linalg.solve(X.T @ X + 10 * np.eye(X.shape[1]), X.T @ y)))

    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 200)), random.normal(size=50)
    once = adaptive(X - X.mean(axis=0), y)
    penalties = {"leaky": once, "learned": tl.learned(adaptive), "lasso": tl.Lasso()}
    study = tl.cross_validate({k: tl.Problem(X, y, g) for k, g in penalties.items()}, folds=5)
    leaky, learned, lasso = study.to_frame()["mean"] / y.var()
    assert leaky < 0.8 and min(learned, lasso) > 0.9
    grid, pairs = study["learned"].grid[:3], ms.KFold(5, shuffle=True, random_state=0).split(X)
    expected = refits(X, y, tl.learned(adaptive), pairs, "lam", grid)
    assert error(study["learned"].errors[:, :3], expected) < 1e-9
    with pytest.raises(tl.InputError, match="fixed penalty"):
        tl.leave_one_out(tl.Problem(X, y, tl.learned(lambda X, y: tl.Ridge())))


def test_classes_are_stratified_and_a_lone_row_only_trains():
    X, y = regression(45, 3, noise=3)
    labels = np.array(["a", "b", "c"])[np.argsort(np.argsort(y)) // 15]
    labels[0] = "d"
    problem = tl.Problem(X, labels, tl.Ridge(), loss="multinomial")
    with pytest.warns(UserWarning, match="least populated"):
        pairs = list(ms.StratifiedKFold(3, shuffle=True, random_state=0).split(X, labels))
    losses, wrong = [], []
    for train, test in ((np.union1d(train, 0), test[test > 0]) for train, test in pairs):
        model = LogisticRegression(C=45 / train.size / 4, tol=1e-12).fit(X[train], labels[train])
        losses.append(log_loss(labels[test], model.predict_proba(X[test]), labels=model.classes_))
        wrong.append(-model.score(X[test], labels[test]))
    assert error(tl.cross_validate(problem, folds=3, grid=[2]).errors[:, 0], losses) < 1e-6
    scored = tl.cross_validate(problem, folds=3, grid=[2], scoring="accuracy")
    assert scored.errors[:, 0] == pytest.approx(wrong)
    scored = tl.cross_validate(problem, folds=3, grid=[2], scoring="neg_log_loss")
    assert error(scored.errors[:, 0], losses) < 1e-6


def test_a_number_of_folds_suits_any_classes():
    X, y = regression(12, 2, noise=3)
    labels, options = y > np.median(y), {"penalty": tl.Ridge(), "loss": "logistic"}

    def errors(problem, folds):
        return np.sort(tl.cross_validate(problem, folds=folds, grid=[2]).errors[:, 0])

    whole = tl.Problem(X, labels, **options)
    assert errors(whole, 12) == pytest.approx(errors(whole, ms.LeaveOneOut()))
    assert errors(streamed(X, labels, **options), 3) == pytest.approx(errors(whole, SHUFFLED))
    three, weights = np.r_[2, 2, labels[2:]], np.r_[0, np.ones(11)]
    lone = tl.Problem(X, three, tl.Ridge(), weights=weights, loss="multinomial")
    assert np.isfinite(errors(lone, 3)).all()

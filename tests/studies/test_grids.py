import cvxpy as cp
import numpy as np
import pytest
from reference import diabetes, needs_reference, opaque, regression, table

import tlambda as tl
from tlambda.estimators import RegularizedRegressorCV


def spectra(n, p):
    """Overlapping bands on a shifting baseline. The target follows a faint one."""
    random = np.random.default_rng(0)
    bands = np.exp(-(((np.linspace(0, 1, p) - random.uniform(size=(12, 1))) / 0.15) ** 2))
    amounts = random.normal(size=(n, 12)) * np.geomspace(1, 0.01, 12)
    X = amounts @ bands + 5 * random.normal(size=(n, 1)) + 1e-4 * random.normal(size=(n, p))
    return X, 20 * amounts[:, 7] + 0.01 * random.normal(size=n)


def raw(n, p):
    """Vast columns of noise, which the path fits first, then a plateau, then the signal."""
    X, y = regression(n, p, noise=0.3)
    X[:, -10:] *= 1e7
    return X, y


def dominated(n, p):
    X, y = regression(n, p)
    return X, y + 1e5 * X[:, 0]


DATA = {
    "spectra": spectra(80, 30),
    "wide spectra": spectra(40, 80),
    "raw": raw(60, 20),
    "wide raw": raw(45, 60),
    "dominated": dominated(50, 25),
}


@pytest.mark.parametrize("over", ["lam", "t", "fraction"])
@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge()], ids=str)
@pytest.mark.parametrize("kind", DATA)
def test_a_far_longer_grid_finds_no_clearly_lower_error(kind, penalty, over):
    problem = tl.Problem(*DATA[kind], penalty)
    cv = tl.cross_validate(problem, over, 4)
    longer = np.r_[np.geomspace(1e-20, 1, 300), 1 - np.geomspace(1e-3, 1, 100)]
    longer *= {"lam": cv.grid[0], "t": problem.t_max, "fraction": 1}[over]
    assert cv.mean.min() <= 1.03 * tl.cross_validate(problem, over, 4, grid=longer).mean.min()
    assert not cv.at_edge
    again = tl.cross_validate(problem, over, 4, grid=cv.grid)
    assert cv.mean == pytest.approx(again.mean, rel=1e-5)
    assert cv.path.losses == pytest.approx(again.path.losses, rel=1e-5)


def test_a_fold_needs_no_accurate_lam_at_a_budget_just_below_its_t_max():
    X, y = DATA["spectra"]
    train, test = np.arange(40), np.arange(40, 80)
    fold = tl.Problem(X[train], y[train], tl.Ridge())
    t = fold.t_max * (1 - 1e-8)
    with pytest.raises(tl.SolverError, match="rounding errors in this data move λ"):
        fold.constrained(t)
    cv = tl.cross_validate(tl.Problem(X, y, tl.Ridge()), "t", [(train, test)], grid=[t])
    errors = y[test] - fold.penalized(0).predict(X[test])
    assert cv.mean == pytest.approx([np.mean(errors**2)], rel=1e-5)


@needs_reference
def test_longley():
    problem = tl.Problem.from_frame(table("longley.csv"), "employed", tl.Lasso())
    longer = tl.cross_validate(problem, grid=problem.lam_max * np.geomspace(1, 1e-8, 200))
    assert tl.cross_validate(problem).mean.min() <= 1.02 * longer.mean.min()


@pytest.mark.parametrize("penalty", [tl.ElasticNet(0.5), opaque(cp.norm1)], ids=str)
def test_other_penalties_and_the_estimator_reach_the_signal(penalty):
    X, y = regression(40, 5, noise=0.3)
    X[:, -1] *= 1e5
    assert RegularizedRegressorCV(penalty, cv=2).fit(X, y).coef_[0] == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("shape", [(200, 20), (60, 300)])
def test_ordinary_data_needs_no_more_points(shape):
    problem = tl.Problem(*regression(*shape), tl.Lasso(), scale="standard")
    assert (tl.cross_validate(problem, folds=5).grid == problem.path().lams).all()


def test_the_grid_reaches_either_end_of_the_path():
    X, y = regression(60, 10)
    exact = tl.cross_validate(tl.Problem(X, X[:, 0] - X.sum(axis=1), tl.Ridge()), folds=3)
    assert exact.mean.min() < 1e-20 and not exact.at_edge
    noise = tl.Problem(X, y - 0.999 * X @ np.linalg.lstsq(X - X.mean(0), y)[0], tl.Ridge())
    for result in (tl.cross_validate(noise, folds=3), tl.leave_one_out(noise)):
        assert result.best.loss > (1 - 1e-5) * noise.design.tss and not result.at_edge


def test_streamed_data_is_read_once_however_far_the_grid_grows():
    reads = []

    def chunks():
        reads.append(1)
        yield DATA["raw"]

    cv = tl.cross_validate(tl.Problem.from_chunks(chunks, tl.Lasso()), folds=3)
    assert cv.grid.size > 200 and len(reads) == 2


@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.5)], ids=str)
@pytest.mark.parametrize("kind", ["spectra", "raw", "dominated"])
def test_the_criteria_hold_their_minima(kind, penalty):
    problem = tl.Problem(*DATA[kind], penalty)
    found = tl.information_criteria(problem)
    path = problem.path(found.path.lams[0] * np.geomspace(1, 1e-20, 150))
    longer = tl.information_criteria(problem, path)
    assert found.aic.min() <= longer.aic.min() + 1 and found.bic.min() <= longer.bic.min() + 1
    assert not found.at_edge


def test_leave_one_out_goes_on_where_there_is_little_noise():
    problem = tl.Problem(*regression(40, 5, noise=1e-7), tl.Ridge())
    longer = tl.leave_one_out(problem, np.geomspace(1, 1e-20, 200))
    assert tl.leave_one_out(problem).mean.min() <= 1.01 * longer.mean.min()


def test_a_grid_that_ends_at_its_minimum_says_so():
    problem = tl.Problem(*regression(40, 20, noise=2), tl.Ridge())
    for lams, expected in (
        ([1e3, 1e4], True),
        ([1e4, 30, 10, 3, 1, 1e-9], False),
        ([1e-3, 1e-2], True),
    ):
        criteria = tl.information_criteria(problem, problem.path(lams))
        for result in (
            criteria,
            tl.leave_one_out(problem, lams),
            tl.cross_validate(problem, grid=lams),
        ):
            assert result.at_edge == expected == ("end of the grid" in repr(result))
    problem = tl.Problem(*diabetes(), tl.Ridge(), scale="standard")
    assert tl.cross_validate(problem, "t", grid=[1, 10]).at_edge
    assert not tl.cross_validate(problem, "fraction", grid=[0, 0.01, 1]).at_edge

"""Knots of general paths, against closed forms, the homotopy and refits."""

import cvxpy as cp
import numpy as np
import pytest

import tlambda as tl

LASSO_AND_FUSION = tl.Lasso() + tl.FusedLasso()
CYCLE = tl.FusedLasso([(0, 1), (1, 2), (2, 3), (3, 0)])
STEEPER = tl.penalty(lambda b: cp.sum(cp.maximum(cp.abs(b), 2 * cp.abs(b) - 1)))
SQUARED_HINGE = tl.loss(lambda eta, y: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, eta))))


def data(n=12, p=4, is_discrete=False):
    """Discrete data has tied rows and a repeated column, so its solutions are not unique."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    if is_discrete:
        X = 1.0 * (X[:, [0, *range(p - 1)]] > 0)
    y = X[:, :4] @ [2, 2, -1, 0.5] + rng.normal(size=n)
    return X, np.round(y) if is_discrete else y


def with_loose_bound(X, y):
    """The lasso under a constraint that never binds, but keeps the homotopy from it."""
    return tl.Problem(X, y, tl.Lasso(), False, subject_to=lambda b: [cp.sum(b) <= 1e9])


def mairal_and_yu(p):
    """Their construction: each new column is so short that it enters after all other knots."""
    X = np.ones((1, 1))
    for n in range(1, p):
        last = tl.Problem(X, np.ones(n), tl.Lasso(), False).knots().lams[-2] / 2
        X = np.block([[X, np.full((n, 1), 2.0)], [np.zeros(n), 1.0]])
        X[:, -1] *= last / (2 * n + 2)
    return X, np.ones(p)


@pytest.mark.parametrize("p", [2, 3, 4])
def test_mairal_and_yus_lasso_has_all_its_segments(p):
    X, y = mairal_and_yu(p)
    found, homotopy = with_loose_bound(X, y).knots(), tl.Problem(X, y, tl.Lasso(), False).knots()
    assert len(found) == len(homotopy) == (3**p + 1) // 2  # a segment ends at each
    assert found.lams == pytest.approx(homotopy.lams, rel=1e-6)
    assert np.array_equal(np.sign(found.coefs), np.sign(homotopy.coefs))


@pytest.mark.parametrize("is_discrete", [False, True])
@pytest.mark.parametrize(
    ("penalty", "options"),
    [
        (LASSO_AND_FUSION, {}),
        (CYCLE, {}),
        (tl.Slope([4, 3, 2, 1]), {"scale": "standard"}),
        (tl.penalty(cp.norm_inf), {}),
        (STEEPER, {}),
        (tl.Lasso(), {"subject_to": lambda b: [cp.sum(b) == 1, b <= 0.6]}),
        (tl.Lasso(), {"loss": tl.losses.Huber(0.5)}),
        (tl.Lasso(), {"loss": "quantile"}),
        (LASSO_AND_FUSION, {"loss": tl.losses.Quantile(0.3)}),
        (tl.Lasso(), {"loss": "hinge"}),
        (tl.Lasso(), {"loss": SQUARED_HINGE}),
    ],
)
def test_between_knots_the_path_is_that_of_refits(penalty, options, is_discrete):
    X, y = data(is_discrete=is_discrete)
    y = 1 * (y > np.median(y)) if options.get("loss") in ("hinge", SQUARED_HINGE) else y
    problem = tl.Problem(X, y, penalty, **options)
    knots = problem.knots()
    assert knots.ts[[0, -1]] == pytest.approx([problem.t_min, problem.t_max])
    shares = np.array([0.05, 0.55, 0.95])

    def along(starts, stops):
        return np.concatenate([(1 - s) * starts[:-1] + s * stops[1:] for s in shares])

    refits = problem.path(ts=along(knots.ts, knots.ts))
    assert refits.lams == pytest.approx(along(knots.lams, knots.highest_lams), rel=1e-7)
    chords = along(*[knots.linear_predictor(X).T] * 2)
    losses = [problem.loss.value(eta, y) for eta in chords]
    assert losses == pytest.approx(refits.losses, rel=1e-9, abs=1e-12)
    # No knot is spurious: at each, λ* jumps or changes its slope.
    slopes = (knots.highest_lams[1:] - knots.lams[:-1]) / np.diff(knots.ts)
    jumps = knots.highest_lams[1:-1] > knots.lams[1:-1] * (1 + 1e-6)
    assert (jumps | ~np.isclose(slopes[1:], slopes[:-1], rtol=1e-6)).all()


def test_the_median_of_a_signal_frees_one_point_at_each_knot():
    """Each |yᵢ − bᵢ|/2 falls at the rate 1/2, for a cost of wᵢ."""
    weighted = tl.Lasso(weights=[1, 2, 4])
    knots = tl.Problem(np.eye(3), [3, -1, 2], weighted, False, loss="quantile").knots()
    assert knots.coefs == pytest.approx(np.tri(4, 3, -1) * [3, -1, 2])
    assert knots.lams == pytest.approx([1 / 2, 1 / 4, 1 / 8, 0])
    assert knots.highest_lams == pytest.approx([np.inf, 1 / 2, 1 / 4, 1 / 8])


def test_wide_data_has_the_homotopys_knots():
    X, y = data(6, 15)
    found, homotopy = with_loose_bound(X, y).knots(), tl.Problem(X, y, tl.Lasso(), False).knots()
    assert found.coefs == pytest.approx(homotopy.coefs, abs=1e-9)
    assert np.array_equal(found.coefs == 0, homotopy.coefs == 0)


def test_at_a_knot_df_counts_the_runs_that_are_exactly_equal():
    knots = tl.Problem(*data(20, 8), LASSO_AND_FUSION).knots()
    runs = [np.unique(np.round(coef, 8)[np.abs(coef) > 1e-8]).size for coef in knots.coefs]
    assert knots.dfs.tolist() == runs == [np.unique(b[b != 0]).size for b in knots.coefs]


@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_a_large_mean_changes_no_knot(loss):
    X, y = data(21, 5)
    plain, moved = (tl.Problem(X, y + m, tl.Lasso(), loss=loss).knots(500) for m in (0, 1e5))
    assert moved.coefs == pytest.approx(plain.coefs, abs=1e-6)


def test_a_path_that_never_moves_is_one_fit():
    assert len(tl.Problem(data()[0], np.ones(12), LASSO_AND_FUSION).knots()) == 1


@pytest.mark.parametrize(
    ("penalty", "options"),
    [
        (tl.ElasticNet(0.5), {}),
        (tl.GroupLasso([0, 0, 1, 1]), {}),
        (tl.Lasso(), {"subject_to": lambda b: [cp.norm2(b) <= 1]}),
        (tl.Lasso(), {"loss": "poisson"}),
        (tl.Lasso(), {"loss": "sqrt"}),
    ],
)
def test_a_curved_path_is_refused(penalty, options):
    X, y = data()
    with pytest.raises(tl.InputError, match=r"is curved.*use path"):
        tl.Problem(X, np.abs(y), penalty, **options).knots()


def test_the_search_stops_at_its_limit():
    with pytest.raises(tl.InputError, match="max_fits=5; raise that"):
        tl.Problem(*data(), LASSO_AND_FUSION).knots(max_fits=5)

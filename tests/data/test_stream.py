import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from reference import diabetes, error, regression
from scipy import sparse

import tlambda as tl
from tlambda.data import factor, stream


def chunked(size, *arrays):
    return [tuple(a[at : at + size] for a in arrays) for at in range(0, len(arrays[0]), size)]


def awkward(n, p=6):
    """Large means, mixed units, zero weights, and three kinds of constant column."""
    X, y = regression(n, p)
    weights = np.random.default_rng(1).integers(0, 4, n) * 0.7
    weights[:3] = 0, 0, 1
    X[:, 0] += 1e9
    X[:, 1] *= 1e-3
    X[:, 3] = 0.1
    X[:, 4] = np.where(np.arange(n) % 2, 0.3, 0.1 + 0.2)
    X[:, 5] = np.where(weights > 0, 7.0, X[:, 5])
    return X, y + 1e9, weights


def gram(design):
    table = np.column_stack([design.matrix.rows(), design.target])
    product = table.T @ table
    product[-1, -1] += design.offset
    return product


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
@pytest.mark.parametrize(("n", "p", "size"), [(90, 6, 1), (90, 6, 25), (90, 6, 90), (12, 20, 5)])
def test_chunks_give_the_design_of_the_whole(n, p, size, scale, intercept):
    X, y, weights = awkward(n, p)
    whole = tl.Problem(X, y, tl.Ridge(), intercept, scale, weights).design
    design = tl.Problem.from_chunks(chunked(size, X, y, weights), tl.Ridge(), intercept, scale)
    design = design.design
    sizes = np.sqrt(gram(whole).diagonal())
    assert (np.abs(gram(design) - gram(whole)) <= 1e-12 * np.outer(sizes, sizes)).all()
    np.testing.assert_allclose(design.matrix.norms, whole.matrix.norms, rtol=1e-12)
    for name in ("x_mean", "x_scale", "y_mean", "n", "total_weight"):
        expected = getattr(whole.transform, name)
        np.testing.assert_allclose(getattr(design.transform, name), expected, rtol=1e-12)


def test_a_slope_between_means_of_1e9_matches_exact_arithmetic():
    X, y = regression(300, 1)
    X, y = X + 1e9, y + 1e9
    xs, ys = (np.array([Fraction(value) for value in v]) for v in (X[:, 0], y))
    xs, ys = xs - xs.sum() / 300, ys - ys.sum() / 300
    fit = tl.Problem.from_chunks(chunked(7, X, y), tl.Ridge()).penalized(0)
    assert fit.coef[0] == pytest.approx(float(xs @ ys / (xs @ xs)), rel=1e-13)


def test_nearly_collinear_columns_keep_their_digits():
    X = np.vander(np.linspace(0, 1, 200), 10)[:, :-1]
    fit = tl.Problem.from_chunks(chunked(30, X, X.sum(axis=1)), tl.Ridge()).penalized(0)
    assert error(fit.coef, np.ones(9)) < 1e-8


@pytest.mark.parametrize("shape", [(120, 8), (10, 16)])
@pytest.mark.parametrize("penalty", [tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.5)], ids=str)
def test_every_form_agrees_with_memory(penalty, shape, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_ENTRIES", 1)
    X, y = regression(*shape)
    whole = tl.Problem(X, y, penalty, scale="standard")
    problem = tl.Problem.from_chunks(lambda: chunked(70, X, y), penalty, scale="standard")
    rss = whole.penalized(5).rss
    for form, level in [("penalized", 5), ("penalized", 0), ("constrained", 2), ("residual", rss)]:
        fit, expected = getattr(problem, form)(level), getattr(whole, form)(level)
        assert error(fit.predict(X), expected.predict(X)) < 1e-9
        assert [fit.lam, fit.rss] == pytest.approx([expected.lam, expected.rss], 1e-9, 1e-9)
    assert tl.verify(problem, t=2).ok


def test_frames_sparse_blocks_empty_blocks_and_iterators_are_chunks_too():
    X, y = diabetes()
    expected = tl.Problem(X, y, tl.Ridge()).penalized(3).coef
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    named = tl.Problem.from_chunks(iter(chunked(100, frame, y)), tl.Ridge()).penalized(3)
    assert named.feature_names == tuple("abcdefghij")
    assert error(named.coef, expected) < 1e-9
    blocks = [(X[:0], y[:0]), (sparse.coo_array(X[:200]), y[:200]), (X[200:], y[200:, None])]
    problem = pickle.loads(pickle.dumps(tl.Problem.from_chunks(blocks, tl.Ridge())))
    assert error(problem.penalized(3).coef, expected) < 1e-9


@pytest.mark.parametrize(
    ("which", "value", "message"),
    [
        (0, np.nan, "X contains NaN .* at row 37, column 0"),
        (1, np.inf, "y contains infinity at row 37"),
        (2, np.nan, "weights contains NaN .* at row 37"),
        (2, -1, r"weights\[37\] is -1"),
        (0, 1e200, "column 0 of X has a size outside"),
    ],
)
def test_a_bad_value_is_named_by_its_row_in_the_whole(which, value, message):
    arrays = [*regression(50, 3), np.ones(50)]
    arrays[which][37] = value
    with pytest.raises(tl.InputError, match=message):
        tl.Problem.from_chunks(chunked(10, *arrays), tl.Lasso())


def test_bad_chunks_are_refused(monkeypatch):
    X, y = regression(20, 3)
    for chunks, message in [
        ([], "no chunks"),
        (3, "must give tuples"),
        ([X], "must be a tuple"),
        ([(X[:0], y[:0])], "X is empty"),
        ([(X, y), (X, y[1:])], "chunk of X at row 20 has 20 rows"),
        ([(X, y), (X[:, 1:], y)], "2 columns.*starts at row 20"),
        ([(X, y, 0 * y)], "weights are all zero"),
        ([(X * 1e-170, y)], "size outside"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            tl.Problem.from_chunks(chunks, tl.Lasso())
    monkeypatch.setattr(factor, "FACTOR_LIMIT", 15)
    with pytest.raises(tl.InputError, match="dense factor"):
        tl.Problem.from_chunks(chunked(2, X, y), tl.Lasso())

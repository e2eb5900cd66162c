"""The reader, against cvxpy's own values."""

import cvxpy as cp
import numpy as np
import pytest
from reference import error, regression
from scipy import sparse

import tlambda as tl
from tlambda.penalties.reading import read

P = 12
W = np.resize([1, 0, 2, 0.5, 3], P)
FALLING = np.linspace(2, 0.1, P)
GROUPS = np.arange(P) // 3
SECOND = np.diff(np.eye(P), 2, axis=0)
X, Y = regression(30, P)


def table(b, order="C"):
    return cp.reshape(b, (4, 3), order=order)


def slices(b):
    return sum(cp.norm(b[j : j + 3]) for j in range(0, P, 3))


TWINS = [
    (cp.norm1, tl.Lasso()),
    (lambda b: W @ cp.abs(b), tl.Lasso(W)),
    (lambda b: cp.sum(cp.abs(cp.multiply(-W, b))) / 2, tl.Lasso(W / 2)),
    (lambda b: sum(w * cp.abs(b[j]) for j, w in enumerate(W)), tl.Lasso(W)),
    (lambda b: cp.norm(b[2:], 1), tl.Lasso(np.arange(P) > 1)),
    (cp.sum_squares, tl.Ridge()),
    (lambda b: cp.norm(b) ** 2, tl.Ridge()),
    (lambda b: cp.sum(cp.multiply(cp.square(b), W)), tl.Ridge(W)),
    (lambda b: cp.quad_form(b, np.diag(W)), tl.Ridge(W)),
    (lambda b: cp.quad_form(b, SECOND.T @ SECOND), tl.Tikhonov(SECOND)),
    (lambda b: cp.sum_squares(cp.diff(b, 2)), tl.Tikhonov(SECOND)),
    (lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4, tl.ElasticNet(0.5)),
    (slices, tl.GroupLasso(GROUPS, np.ones(4))),
    (lambda b: cp.sum(cp.norm(table(b, "F"), axis=1)), tl.GroupLasso(np.arange(P) % 4, [1] * 4)),
    (lambda b: cp.mixed_norm(table(b), 2, 1) * 3**0.5, tl.GroupLasso(GROUPS)),
    (lambda b: (cp.norm1(b) + 3**0.5 * slices(b)) / 2, tl.SparseGroupLasso(GROUPS)),
    (cp.norm2, tl.Norm(2)),
    (cp.tv, tl.FusedLasso()),
    (lambda b: cp.norm1(b) + cp.norm1(b[:-1] - b[1:]), tl.Lasso() + tl.FusedLasso()),
    (cp.norm_inf, tl.Norm(np.inf)),
    (lambda b: cp.max(cp.abs(2 * b[::-1])), 2 * tl.Norm(np.inf)),
    (lambda b: cp.sum_largest(cp.abs(b), 3), tl.Slope(np.arange(P) < 3)),
    (lambda b: cp.dotsort(cp.abs(b), FALLING[::-1]), tl.Slope(FALLING)),
    (lambda b: cp.norm1(b) + cp.sum(cp.square(cp.pos(cp.abs(b) - 0.5))), tl.Berhu(0.5)),
]


@pytest.mark.parametrize(("g", "twin"), TWINS)
def test_a_catalogue_function_is_solved_like_the_catalogue(g, twin):
    fit, right = (tl.Problem(X, Y, penalty).penalized(12) for penalty in (tl.penalty(g), twin))
    assert fit.solver == right.solver and fit.certificate.rigorous
    assert list(fit.support) == list(right.support) and fit.df == pytest.approx(right.df)
    assert error(fit.coef, right.coef) < 1e-9


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_differences_keep_their_order(order):
    term = read(tl.penalty(lambda b: cp.norm1(cp.diff(b, order)) / 3), 50).generalized_lasso
    assert term.order == order and term.weights == pytest.approx(1 / 3)
    inside = read(tl.penalty(lambda b: cp.norm1(cp.diff(b / 7, order) / 3)), 50).generalized_lasso
    assert inside.order == order and inside.weights == pytest.approx(1 / 21)


def random_affine(b, random):
    x = b
    for _ in range(random.integers(4)):
        m = x.size
        column = cp.reshape(x, (m, 1), order="F")
        x = [
            lambda x=x, m=m: x[random.integers(m) :],
            lambda x=x, m=m: x[random.integers(m, size=m + 1)],
            lambda x=x: x[::-1] / -3,
            lambda x=x, m=m: cp.multiply(random.integers(-2, 3, m), x),
            lambda x=x, m=m: random.normal(size=(4, m)) @ x,
            lambda x=x, m=m: x @ sparse.random_array((m, 6), density=0.5, rng=random),
            lambda x=x, m=m: cp.diff(x) if m > 1 else x,
            lambda x=x, m=m: x - random.normal(size=m),
            lambda x=x: x - cp.mean(x),
            lambda x=x: cp.hstack([x, 2 * b, np.zeros(2)]),
            lambda x=x: cp.sum(cp.vstack([x, -2 * x]).T, axis=1),
            lambda c=column: cp.vec(c @ random.normal(size=(1, 2)), order="F"),
            lambda c=column, m=m: cp.vec(random.normal(size=(3, m)) @ cp.hstack([c, -c]), "C"),
        ][random.integers(13)]()
    return x


def random_convex(x, random):
    w, axis = random.random(x.size), int(random.integers(2))
    rows = cp.vstack([x, x[::-1], 3 * x])
    root = random.normal(size=(3, x.size))
    return [
        lambda: w @ cp.abs(x),
        lambda: cp.sum(cp.abs(x) / (1 + w)),
        lambda: (v := cp.norm1(rows, axis=axis)) @ random.random(v.size),
        lambda: (v := cp.norm(rows, 2, axis=axis)) @ random.random(v.size),
        lambda: (v := cp.norm(rows, 2, axis=axis) ** 2) @ random.random(v.size),
        lambda: cp.sum(cp.multiply(random.random(rows.shape), cp.square(rows.T).T)),
        lambda: cp.quad_over_lin(x, 3),
        lambda: cp.quad_form(x, root.T @ root, assume_PSD=True),
        lambda: cp.sum(cp.hstack([cp.norm(x), 2 * cp.norm(x[:1])])),
        lambda: cp.pnorm(x, 3),
        lambda: cp.norm_inf(x),
        lambda: cp.sum_largest(cp.abs(x), int(random.integers(1, x.size + 1))),
        lambda: cp.dotsort(cp.abs(x), w[: 1 + x.size // 2]),
        lambda: w @ cp.square(cp.pos(cp.abs(x) - w[0])),
        lambda: cp.sum(cp.abs(x)[::2]),
    ][random.integers(15)]()


@pytest.mark.parametrize("p", [1, 2, 5, 12, 40])
def test_random_expressions_keep_their_values(p):
    for seed in range(60):

        def g(b, seed=seed):
            random = np.random.default_rng([p, seed])
            arguments = [random_affine(b, random) for _ in range(random.integers(1, 4))]
            return sum(random.random() * random_convex(x, random) for x in arguments)

        structure, b = read(tl.penalty(g), p), cp.Variable(p)
        written, random = g(b), np.random.default_rng(seed)
        for size in 1e-6, 1.0, 1e6, 10.0 ** random.uniform(-3, 3, p):
            b.value = size * random.normal(size=p)
            cancelled = 1e-12 * np.abs(b.value).max()
            assert structure.value(b.value) == pytest.approx(written.value, rel=1e-9, abs=cancelled)


class Cubed(cp.norm1):
    def numeric(self, values):
        return np.sum(np.abs(values[0]) ** 3)


NEAR_MISSES = [
    lambda b: cp.norm1(b) + 1,
    lambda b: cp.norm1(b) + cp.sum(b) / 2,
    lambda b: 2 * cp.norm1(b) - cp.norm1(b),
    lambda b: cp.sum((np.eye(P) - 0.01) @ cp.abs(b)),
    lambda b: (W - 0.1) @ cp.abs(b),
    lambda b: cp.sum(cp.power(cp.abs(b), 2.001)),
    lambda b: cp.norm1(b) ** 2,
    lambda b: cp.sum(cp.huber(b)),
    lambda b: cp.max(b),
    lambda b: cp.sum_largest(b, 3),
    lambda b: cp.dotsort(b, FALLING),
    lambda b: cp.dotsort(cp.abs(b), FALLING - 1),
    lambda b: cp.sum(cp.norm_inf(table(b), axis=1)),
    lambda b: cp.sum(cp.max(cp.abs(table(b)), axis=0)),
    lambda b: cp.norm(table(b), 1),
    lambda b: cp.norm(table(b), 2),
    lambda b: cp.pnorm(b, 0.5),
    lambda b: cp.sum_squares(cp.pos(b - 1)),
    lambda b: cp.sum_squares(cp.pos(cp.abs(b) + 1)),
    lambda b: cp.sum_squares(cp.maximum(cp.abs(b) - 1, 0.5)),
    lambda b: cp.sum_squares(cp.maximum(cp.abs(b) - 1, 0, b)),
    lambda b: cp.norm1(cp.pos(b)),
    lambda b: cp.quad_over_lin(b[1:], b[0]),
    lambda b: cp.quad_form(b, np.eye(P) - 0.1),
    lambda b: cp.norm1(b + 1j),
    lambda b: cp.norm1(b - cp.Variable()),
    lambda b: cp.Parameter(nonneg=True, value=1.0) * cp.norm1(b),
    lambda b: (cp.norm1(b), [b >= 0]),
    lambda b: (cp.norm1(b), [cp.sum(b) == 0]),
    Cubed,
]


@pytest.mark.parametrize("g", NEAR_MISSES)
def test_a_near_miss_is_not_recognised(g):
    g(cp.Variable(P))  # so that a mistake in the test cannot pass as one
    assert read(tl.penalty(g), P) is None


@pytest.mark.parametrize(
    "g", [lambda b: cp.norm1(b - W), lambda b: cp.sum_squares(cp.pos(cp.abs(b) - 0.5))]
)
def test_a_penalty_that_is_least_away_from_zero_has_no_null_space(g):
    problem = tl.Problem(X, Y, tl.penalty(g))
    assert problem._model.structure is not None and problem._model.null_space is None
    plain, b = problem.to_cvxpy(lam=20)
    plain.solve("CLARABEL")
    assert error(problem.penalized(20).coef, b.value) < 1e-4


def test_the_expression_stays_as_written_and_a_users_prox_gives_way():
    calls = []

    def prox(v, step):
        calls.append(step)
        return v - np.clip(v, -step, step)

    problem = tl.Problem(X, Y, tl.penalty(lambda b: cp.sum(cp.abs(b)), prox=prox))
    model, b, checks = problem._model, cp.Variable(P), len(calls)
    assert problem.penalized(5).solver == "homotopy" and len(calls) == checks
    assert str(model.penalty.expression(b)) == str(cp.sum(cp.abs(b)))
    assert model.penalty.trusted and not model.as_written.penalty.trusted
    assert model.as_written.structure is None and not model.as_written.offers("prox")


def test_bounds_are_read_in_the_units_of_the_data():
    def side(b):
        return [b >= -W, 2 * b[:3] <= [2, np.inf, 4], cp.abs(b[[4]]) <= 1, b[5] == 7]

    model = tl.Problem(X, Y, tl.Lasso(), scale="standard", subject_to=side)._model
    lower, upper = np.r_[-W[:4], -1, 7, -W[6:]], np.r_[1, np.inf, 2, np.inf, 1, 7, [np.inf] * 6]
    assert model.structure is None and model.lasso is None
    assert model.bounds == pytest.approx([lower, upper] * X.std(axis=0))
    ordered = tl.Problem(X, Y, tl.Lasso(), subject_to=lambda b: [b >= 0, cp.diff(b) >= 0])
    assert ordered._model.bounds is None


@pytest.mark.parametrize(
    "rule",
    [
        lambda b: cp.max(b[:5]) <= cp.min(b[5:9]),
        lambda b: cp.norm_inf(b[:5]) <= cp.min(b[5:9]),
        lambda b: cp.max(b[:3]) <= cp.min(np.array([2.0, 0.1, 1.0])),
        lambda b: cp.max(np.array([2.0, 0.1, 1.0])) <= cp.min(b[:3]),
        lambda b: cp.max(cp.hstack([b[0], -1])) <= cp.min(cp.hstack([1, b[1]])),
        lambda b: cp.abs(b[0]) <= cp.min(b[1:3]),
        lambda b: cp.max(table(b)) <= cp.min(np.array([1.0, 0.5, 2.0])),
        lambda b: cp.max(table(b), keepdims=True) <= 0.5,
    ],
)
def test_a_bound_between_two_extremes_holds_for_every_pair(rule):
    b = cp.Variable(P)
    loss = cp.sum_squares(Y - X @ b - cp.Variable())
    cp.Problem(cp.Minimize(loss + 8 * cp.norm1(b)), [rule(b)]).solve("CLARABEL")
    as_side = tl.Problem(X, Y, tl.Lasso(), subject_to=lambda b: [rule(b)])
    as_own = tl.Problem(X, Y, tl.penalty(lambda b: (cp.norm1(b), [rule(b)])))
    for problem in as_side, as_own:
        assert error(problem.penalized(8).coef, b.value) < 1e-4

"""Every atom that cvxpy exports, as a penalty: rewrites keep its value, and fits match cvxpy's."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.transforms import indicator
from reference import error, opaque, regression

import tlambda as tl
from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled
from tlambda.conic.evaluate import Evaluator
from tlambda.conic.exact import solve_at
from tlambda.forms import atoms
from tlambda.penalties.base import expression_parts
from tlambda.penalties.reading import read
from tlambda.penalties.separable import read_separable

# cvxpy warns of its own approximations, and of its own reading of a sparse variable.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Reading from a sparse")

X, Y = regression(30, 4)
Y = Y / 3  # the least-squares coefficients are about 1, −0.7, 0.5 and 0.2
POINTS = np.array([[0.7, 0.2, 1.3, 0.4], [0.9, -1.6, 0.3, -0.2]])
W = np.array([2.0, 1.5, 1.0, 0.5])
Q = np.eye(4) + 0.3


def square(b):
    return cp.reshape(b, (2, 2), order="C")


def symmetric(b):
    return cp.symmetric_wrap(cp.bmat([[b[0] + 2, b[1] / 2], [b[1] / 2, b[2] + b[3] + 2]]))


def tilted(concave):
    """The negation of a concave function, with a term that bounds it below."""
    return lambda b: 3 * cp.norm1(b) - cp.sum(concave(b))


def summed(convex):
    return lambda b: cp.sum(convex(b))


def bounded(convex):
    return lambda b: 3 * cp.norm1(b) + cp.sum(convex(b))


def perspective(b):
    s, x = cp.Variable(nonneg=True), cp.Variable(4)
    return cp.perspective(cp.sum_squares(x) + 1, s, f_recession=0 * cp.sum(x)), [x == b, s >= 0.5]


def flat_face(b):
    """The perspective of exp, whose scale s is 0 where b is negative."""
    s, t = cp.Variable(4), cp.Variable(4)
    return cp.sum(t + 3 * s) + cp.sum_squares(b), [cp.ExpCone(b, s, t)]


def support_function(b):
    x = cp.Variable(4)
    return cp.suppfunc(x, [cp.norm(x) <= 1.5, cp.abs(x) <= 1])(b)


def power(p, **options):
    return (tilted if 0 < p < 1 else bounded if p < 0 else summed)(
        lambda b: cp.power(b, p, **options)
    )


def exact_power(p):
    """cvxpy solves with a fraction near p, so its own fit is no reference."""
    return power(p, max_denom=4), power(p, approx=False)


# The first word of a name is the atom's. A pair is a penalty and an equal one for the reference.
RECIPES = {
    "abs": summed(lambda b: cp.abs(b - 0.1)),
    "cummax": bounded(lambda b: cp.cummax(b) / 2),
    "cummax axis": summed(lambda b: cp.cummax(cp.abs(square(b)), axis=1)),
    "cvar": lambda b: cp.cvar(cp.abs(b), 0.6),
    "dotsort": lambda b: cp.dotsort(cp.abs(b), W[[2, 0, 1]]),
    "entr": summed(lambda b: -cp.entr(b)),
    "exp": summed(lambda b: cp.exp(b) + cp.exp(-2 * b)),
    "geo_mean": tilted(cp.geo_mean),
    "geo_mean weights": tilted(lambda b: cp.geo_mean(b + 2, [1, 2, 0, 4])),
    "geo_mean exact": tilted(lambda b: cp.geo_mean(b + 2, W, approx=False)),
    "harmonic_mean": tilted(lambda b: cp.harmonic_mean(b + 2)),
    "huber": summed(lambda b: cp.huber(b, 0.4)),
    "huber scale": summed(lambda b: cp.huber(b, 0.2, 3.0)),
    "huber concomitant": lambda b: cp.sum(cp.huber(b, 1.5, s := cp.Variable(nonneg=True))) + 4 * s,
    "inv_pos": bounded(cp.inv_pos),
    "inv_prod": bounded(lambda b: cp.inv_prod(b[:3])),
    "kl_div": summed(lambda b: cp.kl_div(b, W)),
    "kl_div second": summed(lambda b: cp.kl_div(W, b)),
    "lambda_max": bounded(lambda b: cp.lambda_max(symmetric(b))),
    "lambda_min": tilted(lambda b: cp.lambda_min(symmetric(b))),
    "lambda_sum_largest": bounded(lambda b: cp.lambda_sum_largest(symmetric(b), 1)),
    "lambda_sum_smallest": tilted(lambda b: cp.lambda_sum_smallest(symmetric(b), 1)),
    "log": tilted(cp.log),
    "log1p": tilted(cp.log1p),
    "log_det": tilted(lambda b: cp.log_det(symmetric(b))),
    "log_normcdf": tilted(cp.log_normcdf),
    "log_sum_exp": lambda b: cp.log_sum_exp(cp.hstack([b, -b])),
    "log_sum_exp axis": bounded(lambda b: cp.log_sum_exp(square(b), axis=0, keepdims=True)),
    "loggamma": bounded(lambda b: cp.loggamma(b + 2)),
    "logistic": summed(lambda b: cp.logistic(b) + cp.logistic(-3 * b)),
    "matrix_frac": lambda b: cp.matrix_frac(b, Q),
    "matrix_frac both": bounded(lambda b: cp.matrix_frac(b[:2], symmetric(b))),
    "max": lambda b: cp.max(cp.abs(b)),
    "max axis": summed(lambda b: cp.max(cp.vstack([b, -2 * b]), axis=0, keepdims=True)),
    "max groups": summed(lambda b: cp.max(cp.abs(square(b)), axis=1)),
    "maximum": summed(lambda b: cp.maximum(b, -2 * b, 0.1)),
    "min": tilted(cp.min),
    "min axis": summed(lambda b: -cp.min(cp.vstack([b, -2 * b]), axis=0)),
    "minimum": summed(lambda b: -cp.minimum(b, -2 * b, -0.1)),
    "mixed_norm": lambda b: cp.mixed_norm(square(b), 2, 1),
    "mixed_norm inf": lambda b: cp.mixed_norm(square(b), 1, "inf"),
    "neg": summed(lambda b: cp.neg(b - 0.3)),
    "norm": lambda b: cp.norm(b - 0.1),
    "norm axis": lambda b: W[:2] @ cp.norm(square(b), 2, axis=0),
    "norm matrix 1": lambda b: cp.norm(square(b), 1),
    "norm matrix inf": lambda b: cp.norm(square(b), "inf"),
    "norm fro": lambda b: cp.norm(square(b), "fro"),
    "norm1": cp.norm1,
    "norm1 axis": summed(lambda b: cp.norm1(square(b), axis=1, keepdims=True).T @ W[:2]),
    "norm2": summed(lambda b: cp.norm2(square(b), axis=1)),
    "normNuc": lambda b: cp.normNuc(square(b)),
    "norm_inf": cp.norm_inf,
    "norm_inf axis": lambda b: W[:2] @ cp.norm_inf(square(b), axis=0),
    "perspective": perspective,
    **{f"pnorm {p}": lambda b, p=p: cp.pnorm(b, p) for p in (1.5, 3, 6)},
    **{f"pnorm {p}": tilted(lambda b, p=p: cp.pnorm(b + 2, p) / 9) for p in (0.5, -1)},
    "pnorm fraction": lambda b: cp.pnorm(b, np.e, max_denom=4),
    "pnorm exact": lambda b: cp.pnorm(b, np.e, approx=False),
    "pnorm keepdims": summed(lambda b: cp.pnorm(square(b), 2, axis=1, keepdims=True)),
    "pos": summed(lambda b: cp.pos(b - 0.3)),
    **{f"power {p}": power(p) for p in (6, 6.0, 4, 4.0, 3, 2, 2.0, 1.5, 0.5, -1)},
    **{f"power exact {p}": power(p, approx=False) for p in (6, 4, 4.0, 3)},
    **{f"power near {p:.3}": exact_power(p) for p in (np.e, 2.1, 0.3, -0.9)},
    "power of abs": summed(lambda b: cp.abs(b) ** 6),
    "power of concave": summed(lambda b: cp.minimum(b, -b / 2, 0) ** 4),
    "ptp": cp.ptp,
    "ptp axis": summed(lambda b: cp.ptp(square(b), axis=0, keepdims=True)),
    "quad_form": lambda b: cp.quad_form(b, Q),
    "quad_form diagonal": lambda b: cp.quad_form(b - 1, np.diag(W)),
    "quad_form concave": lambda b: -cp.quad_form(b, -Q),
    "quad_over_lin": lambda b: cp.quad_over_lin(b, 3),
    "quad_over_lin both": bounded(lambda b: cp.quad_over_lin(b[1:], b[0] + 1)),
    "quantum_cond_entr": tilted(
        lambda b: cp.quantum_cond_entr(symmetric(b), (1, 2), 0, quad_approx=(3, 3))
    ),
    "quantum_rel_entr": bounded(lambda b: cp.quantum_rel_entr(symmetric(b), 2 * np.eye(2))),
    "rel_entr": summed(lambda b: cp.rel_entr(b, W)),
    "scalene": summed(lambda b: cp.scalene(b, 2, 0.5)),
    "sigma_max": lambda b: cp.sigma_max(square(b)),
    "sqrt": tilted(cp.sqrt),
    "square": summed(lambda b: cp.square(cp.pos(cp.abs(b) - 0.2))),
    "std": lambda b: cp.std(b, ddof=1),
    "std axis": summed(lambda b: cp.std(square(b), axis=0, keepdims=True)),
    "sum_largest": lambda b: cp.sum_largest(cp.abs(b), 2),
    "sum_largest fraction": lambda b: cp.sum_largest(cp.abs(b), 1.5),
    "sum_largest axis": summed(lambda b: cp.sum_largest(cp.abs(square(b)), 1, axis=0)),
    "sum_smallest": lambda b: -cp.sum_smallest(-cp.abs(b), 3),
    "sum_squares": cp.sum_squares,
    "sum_squares axis": lambda b: W[:2] @ cp.sum_squares(square(b), axis=1),
    "suppfunc": support_function,
    "tr_inv": bounded(lambda b: cp.tr_inv(symmetric(b))),
    "tv": cp.tv,
    "tv image": lambda b: cp.tv(square(b)),
    "var": lambda b: cp.var(b, ddof=1),
    "von_neumann_entr": tilted(lambda b: cp.von_neumann_entr(symmetric(b))),
    "xexp": summed(lambda b: cp.xexp(cp.abs(b))),
    "indicator": lambda b: cp.sum_squares(b) + indicator([b >= 0.1, cp.pnorm(b, 3) <= 1.5]),
    "indicator alone": lambda b: indicator([b >= 0.1]),
}

CLASSES = {
    "GeoMean": "geo_mean exact",
    "GeoMeanApprox": "geo_mean",
    "HuberAtom": "huber",
    "HuberPerspectiveAtom": "huber scale",
    "MatrixFrac": "matrix_frac both",
    "Pnorm": "pnorm exact",
    "PnormApprox": "pnorm 3",
    "Power": "power exact 3",
    "PowerApprox": "power 3",
    "QuadForm": "quad_form",
}
"""Classes that are written through a function, and the recipe that does so."""

NOT_CONVEX = {
    *("ceil", "condition_number", "cumprod", "diff_pos", "dist_ratio", "eye_minus_inv", "floor"),
    *("gen_lambda_max", "gmatmul", "length", "one_minus_pos", "pf_eigenvalue", "prod", "Prod"),
    *("resolvent", "sign"),
}
"""Quasiconvex or log-log convex only."""


def lifted(cost, constraints, *shape, **attributes):
    def g(b):
        v = cp.Variable(*shape, **attributes)
        return cost(v), constraints(v, b)

    return g


def above(entries):
    return lambda v, b: [entries(v) >= b, entries(v) >= -b]


DIAGONAL = np.arange(4), np.arange(4)
RECIPES |= {
    "variable in a cone": flat_face,
    "variable nonneg": lifted(cp.sum, lambda v, b: [v >= b], 4, nonneg=True),
    "variable nonpos": lifted(cp.sum_squares, lambda v, b: [v <= b - 0.3], 4, nonpos=True),
    "variable bounds": lifted(cp.sum, above(lambda v: v), 4, bounds=[0.3, 1.4]),
    "variable diag": lifted(cp.trace, above(cp.diag), (4, 4), diag=True),
    "variable sparsity": lifted(cp.sum, above(cp.diag), (4, 4), sparsity=DIAGONAL),
    "variable symmetric": lifted(cp.sum_squares, lambda v, b: [v[0] == b], (4, 4), symmetric=True),
    "variable PSD": lifted(cp.trace, lambda v, b: [v[:2, 2:] == square(b)], (4, 4), PSD=True),
}

SIDES = {
    "SOC": lambda b: [cp.SOC(b[0] / 2 + 0.1, b[1:])],
    "SOC axis": lambda b: [cp.SOC(np.array([0.5, 0.2]), square(b), axis=1)],
    "RSOC": lambda b: [cp.RSOC(b[2], b[3], b[:2])],
    "ExpCone": lambda b: [cp.ExpCone(b[0], cp.Constant(1.0), b[2] + 1)],
    "PowCone3D": lambda b: [cp.PowCone3D(b[2], b[3], b[0], 0.3)],
    "PowConeND": lambda b: [cp.PowConeND(b[1:] + 0.7, 2 * b[0], np.array([0.2, 0.3, 0.5]))],
    "PSD": lambda b: [symmetric(b) >> 2.6 * np.eye(2)],
    "NonNeg and Zero": lambda b: [cp.NonNeg(b[1] + b[3]), cp.Zero(cp.sum(b) - 1)],
    "power": lambda b: [cp.sum(b**6) <= 0.1],
    "domain": lambda b: [cp.inv_pos(b) <= 10],
    "variable": lambda b: [b == Q @ cp.Variable(4, nonneg=True)],
}


def pair(name):
    return RECIPES[name] if isinstance(RECIPES[name], tuple) else (RECIPES[name],) * 2


def solved(objective, constraints):
    """By plain cvxpy."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    with warnings.catch_warnings(action="ignore"):
        problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.solution.opt_val


def written(function):
    b = cp.Variable(4)
    return b, *expression_parts(tl.penalty(function), b)


def plain_fit(function, lam, side=lambda b: []):
    b, g, constraints = written(function)
    loss = cp.sum_squares(Y - Y.mean() - (X - X.mean(axis=0)) @ b)
    objective = solved(loss + lam * g, constraints + side(b))
    return b.value, objective


def test_every_atom_has_a_recipe():
    def is_affine(atom):
        return atom.__module__.startswith(AffAtom.__module__.rpartition(".")[0]) or atom is cp.mean

    exported = {
        name
        for name, atom in vars(cp).items()
        if callable(atom) and atom.__module__.startswith("cvxpy.atoms") and not is_affine(atom)
    }
    assert len(exported) > 70
    assert not exported - {name.split()[0] for name in RECIPES} - set(CLASSES) - NOT_CONVEX
    for kind, name in CLASSES.items():
        assert getattr(cp, kind) in written(RECIPES[name])[1].atoms()


@pytest.mark.parametrize("name", RECIPES)
def test_rewrites_keep_the_value(name):
    function, reference = pair(name)
    b, g, constraints = written(function)
    program = Compiled(b, g, constraints).program
    known = [reader(tl.penalty(function), 4) for reader in (read, read_separable)]
    evaluator = Evaluator(tl.Problem(X, Y, opaque(function))._model)
    held, cost, own = written(reference)
    for point in POINTS:
        right = solved(cost, [*own, held == point])
        values = [evaluator.value(point), *(each.value(point) for each in known if each)]
        try:
            frame, least = solve_at(program, point, np.abs(point))
            values.append(frame.program.g(least.x))
        except NoAnswerError:
            values.append(np.inf)
        assert values == pytest.approx([right] * len(values), rel=1e-7)
        if [v.id for v in g.variables()] == [b.id] and right < np.inf:
            b.value = point
            assert atoms.rewritten(g, atoms.exact_power).value == pytest.approx(g.value, rel=1e-14)


@pytest.mark.parametrize("name", RECIPES)
def test_fits_match_plain_cvxpy(name):
    function, reference = pair(name)
    right, objective = plain_fit(reference, 2)
    is_known = any(reader(tl.penalty(function), 4) for reader in (read, read_separable))
    for make in (opaque, tl.penalty)[: 1 + is_known]:
        problem = tl.Problem(X, Y, make(function))
        fit = problem.penalized(2)
        assert fit.rss + 2 * fit.t == pytest.approx(objective, rel=1e-7)
        assert error(fit.coef, right) < 1e-4
        assert error(problem.constrained(fit.t).coef, right) < 1e-4


@pytest.mark.parametrize("name", ["power of abs", "power 2.0", "power 3", "indicator", "entr"])
def test_a_domain_beside_a_side_constraint(name):
    def side(b):
        return [cp.sum(b) == 0.8]

    problem = tl.Problem(X, Y, opaque(RECIPES[name]), subject_to=side)
    assert error(problem.penalized(2).coef, plain_fit(RECIPES[name], 2, side)[0]) < 1e-4
    assert error(problem.penalized(0).coef, plain_fit(RECIPES[name], 0, side)[0]) < 1e-4


@pytest.mark.parametrize("name", SIDES)
def test_cones_as_side_constraints(name):
    right, objective = plain_fit(cp.norm1, 2, SIDES[name])
    assert objective > plain_fit(cp.norm1, 2)[1] + 0.01
    problem = tl.Problem(X, Y, tl.Lasso(), subject_to=SIDES[name])
    assert error(problem.penalized(0).coef, plain_fit(cp.norm1, 0, SIDES[name])[0]) < 1e-4
    fit = problem.penalized(2)
    assert fit.rss + 2 * fit.t == pytest.approx(objective, rel=1e-7)
    assert error(fit.coef, right) < 1e-4
    assert error(problem.constrained(fit.t).coef, right) < 1e-4

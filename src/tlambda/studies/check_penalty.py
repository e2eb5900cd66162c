"""The laws that every penalty obeys, tested against cvxpy."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tlambda.data.design import Design
from tlambda.errors import InputError, TlambdaError, users_code
from tlambda.forms.formulas import Terms
from tlambda.model import Model
from tlambda.penalties.applied import Applied
from tlambda.penalties.base import Penalty, natural_size
from tlambda.problem import Problem
from tlambda.studies.runs import is_sign_rows
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive
from tlambda.validation import Breaches, Laws, is_close, require_convex, require_penalty

SIZES = 10.0 ** np.array([0, -1, 1, -2, 2, -4, 4, -6, 6])


def check_penalty(
    penalty: Penalty, reference: Callable[[Array], float] | None = None, p: Any = None
) -> tuple[str, ...]:
    """Test a penalty, and raise an `InputError` that names the first law it breaks.

    Its NumPy functions are tried on vectors of sizes from 1e-6 to 1e6, and of mixed sizes.

    Args:
        penalty: the penalty to test.
        reference: g in NumPy, written independently of the expression.
        p: the number of features; by default 6, or the nearest that the penalty accepts. For a
            penalty on a matrix, the shape (p, K).

    Returns:
        The names of the laws that were tested.
    """
    require_penalty(penalty)
    model = _model(penalty, p) if p else _any_model(penalty)
    require_convex(model)
    bound, shape = model.penalty, model.design.transform.shape
    points, p = [Laws(bound, v, thorough=True) for v in _points(bound.p)], shape[0]

    def everywhere(method: str, function: Any) -> Breaches:
        return (breach for point in points for breach in getattr(point, method)(function))

    laws: dict[str, Breaches] = {}
    if reference is not None:
        laws["value of the expression against the reference"] = everywhere(
            "value", lambda b: reference(b.reshape(shape))
        )
    for method in ("value", "prox", "dual_norm", "conjugate"):
        if method in bound.known.own or (penalty.offers(method) and bound.offers(method)):
            function = bound.known.own.get(method) or getattr(bound, method)
            laws[f"{method} against the expression"] = everywhere(method, function)
    laws["round trip"] = _round_trip(penalty, 3 * p, shape)
    laws["round trip with p > n"] = _round_trip(penalty, max(2 * p // 3, 1), shape)
    for name in bound.encodings:
        if bound.p <= 12 or not is_sign_rows(bound, name):
            laws[f"encoding {name!r}"] = _encoding(penalty, name, shape)

    for name, breaches in laws.items():
        try:
            with users_code("a function failed", "see help(tl.check_penalty)"):
                broken = next(breaches, None)
        except TlambdaError as error:
            raise InputError(f"penalty {penalty} breaks the law '{name}': {error}") from error
        if broken:
            got, right = map(_shown, broken)
            raise InputError(f"penalty {penalty} breaks the law '{name}': got {got}, not {right}")
    return "convexity", *laws


def _points(p: int) -> Iterator[Array]:
    """Yield test vectors of each size and of mixed sizes, each also with no negative entry."""
    random = np.random.default_rng(1)
    for sizes in [*SIZES, *(10.0 ** random.uniform(-span, span, p) for span in (1, 3))]:
        v = sizes * random.normal(size=p)
        yield from (v, np.abs(v))


def _shown(x: Any) -> str:
    return x if isinstance(x, str) else np.array2string(np.asarray(x), precision=7, threshold=8)


def _model(penalty: Penalty, shape: Any) -> Model:
    p, *columns = np.ravel(shape).tolist()
    design = Design.from_data(np.ones((1, p)), np.ones((1, *columns)), intercept=False)
    return Model(design, Applied(penalty, design.transform.features, K=design.transform.K))


@exclusive
def _any_model(penalty: Penalty) -> Model:
    """Return a model with the first number of features that the penalty accepts."""
    lengths = [np.shape(value)[-1] for value in penalty.parameters.values() if np.ndim(value)]
    for p in [6, natural_size(penalty) or 6, *lengths, *range(5, 1, -1), *range(7, 201), 1, (4, 3)]:
        with suppress(Exception):  # the user's own code, which may raise anything
            Terms.of(model := _model(penalty, p))
            return model
    return _model(penalty, 6)  # whose error the convexity law reports


def _halfway(penalty: Penalty, n: int, shape: tuple[int, ...]) -> tuple[Problem, float]:
    """Return a problem on random data, and a budget halfway between its ends."""
    random = np.random.default_rng(1)
    X = random.normal(size=(n, shape[0]))
    y = X @ (2 * random.normal(size=shape)) + random.normal(size=(n, *shape[1:]))
    problem = Problem(X, y, penalty, intercept=False)
    span = problem._t_max - problem.t_min
    return problem, problem.t_min + (span / 2 if span < np.inf else 1.0)


def _round_trip(penalty: Penalty, n: int, shape: tuple[int, ...]) -> Breaches:
    """Yield whatever differs between a budget's fit and the penalized fit at its λ."""
    problem, t = _halfway(penalty, n, shape)
    fit = problem.constrained(t, "cvxpy")
    back = problem.penalized(problem.lambda_star(t))
    fitted = [problem.design.matrix.dot(each.scaled_coef.ravel()) for each in (back, fit)]
    pairs = (back.t, t), (back.lam, fit.lam), (fitted[0], fitted[1])
    yield from (pair for pair in pairs if not is_close(*pair))


def _encoding(penalty: Penalty, name: str, shape: tuple[int, ...]) -> Breaches:
    """Yield whatever differs between an encoding's answer and the exact one."""
    problem, t = _halfway(penalty, 3 * shape[0], shape)
    fit = problem.constrained(t, "cvxpy", name, polish=False)
    lam = np.clip(fit.lam, *problem.multipliers(t))
    pairs = (fit.coef, problem.constrained(t).coef), (fit.lam, lam)
    yield from (pair for pair in pairs if not is_close(*pair))

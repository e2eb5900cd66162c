"""The methods that suit a model, in the order in which `duality.solve` tries them.

They are the native solvers that `SOLVERS` lists for its loss and its penalty, and then the cone
program. A level that one method fails goes on to the next.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pkgutil import resolve_name

from tlambda.conic import backend
from tlambda.duality.ends import Ends
from tlambda.duality.solver import Method, Request, Solver
from tlambda.errors import InputError
from tlambda.forms.formulas import encoding_for
from tlambda.losses import Quantile, SquareRoot
from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.model import Model
from tlambda.penalties.norm import PNorm
from tlambda.penalties.piecewise import Piecewise
from tlambda.results.solution import Form
from tlambda.solvers.base import Engine, Planned
from tlambda.solvers.closed_form import ClosedForm, SquaresClosedForm
from tlambda.solvers.column_generation import ColumnGeneration
from tlambda.solvers.cone import ConeSolver
from tlambda.solvers.cvxpy_route import CvxpyRoute, can_whiten
from tlambda.solvers.interpolation import MethodOfMultipliers
from tlambda.util.tolerances import RIGOROUS_TOL

FALLBACK_LIMIT = 3_000_000
"""Past this many entries in the cone program or in its factor, it follows no other solver."""


def ends_of(model: Model) -> Ends:
    """The model with its plan."""
    return Ends(model, plan)


def plan(ends: Ends, form: Form | None, request: Request, points: int) -> Iterator[Method]:
    """The methods to try, in order, for `points` levels of `form`; with None, for `Ends.ask`."""
    model = ends.model

    def method(kind: type[Planned]) -> Method:
        is_affordable = not issubclass(kind, ConeSolver) or _is_affordable(model)
        return Method(kind.name, kind, partial(kind.of, ends, request, points), None, is_affordable)

    def natives() -> list[type[Planned]]:
        return [kind for kind in _native_kinds(model) if kind.pays(model, form, request, points)]

    cone = ColumnGeneration if ColumnGeneration.accepts(model) else ConeSolver
    if form is None:
        yield method(SquaresClosedForm if model.loss.is_quadratic else ClosedForm)
        yield from map(method, kinds := natives())
        if kinds and model.loss.is_quadratic and MethodOfMultipliers.accepts(model):
            yield method(MethodOfMultipliers)
        yield method(cone)
        return
    encoding, kinds = encoding_for(model, form, request.encoding), natives()
    if request.solver == "native" and not (kinds and native_kind(model)):
        cause = "with side constraints" if model.subject_to else "which offers no prox"
        cause = f"under loss {model.loss}" if native_kind(model) else cause
        raise InputError(f"no native engine takes {model.penalty}, {cause}; use solver='auto'")
    if request.is_ours:
        yield from map(method, kinds)
        # Where the loss is flat, a λ may have many solutions, among which Newton's steps can stall.
        is_complete = kinds and kinds[-1].is_complete and model.loss.is_strictly_convex
        is_last = is_complete or cone in kinds or request.solver == "native"
        if kinds and (is_last or not _is_affordable(model)):
            return
        if request.polish:
            yield method(cone)
            return
    names = [request.solver] if request.solver not in ("auto", "cvxpy") else ["clarabel", "ecos"]
    # An answer is finished by a solver that can go on from it.
    finishers = [k for k in kinds if k.start_from is not Solver.start_from]
    finishers = [k for k in finishers if model.trusted or k.is_complete or k is ConeSolver]
    finishers += [] if finishers and finishers[-1].is_complete else [ConeSolver]
    for name in (name for name in names if name in backend.installed()):
        for whiten in (False, True)[: 1 + can_whiten(model)]:
            route = partial(CvxpyRoute, model, form, request, name, encoding, whiten)
            title = f"{name}, whitened" if whiten else name
            if request.polish:
                yield from (method(k)._replace(name=title, first=route) for k in finishers)
            else:
                yield Method(title, CvxpyRoute, route)


def _is_affordable(model: Model) -> bool:
    """Whether the cone program is small enough to be tried once another solver has failed."""
    design, stored = model.design, model.design.matrix.stored
    if model.loss.is_quadratic:
        stored = min(stored, design.p**2)
    elif design.source:
        return False
    side = min(design.matrix.shape)
    factor = min(side**2, stored**2 / side)  # long sparse rows fill it in
    return max(stored, factor / 3) <= FALLBACK_LIMIT


def _is_lasso(model: Model) -> bool:
    return model.lasso is not None


def _has_prox(model: Model) -> bool:
    return model.offers("prox")


def _is_blockwise(model: Model) -> bool:
    return model.structure is not None and model.structure.is_blockwise


def _has_entrywise_responses(model: Model) -> bool:
    known = model.structure if model.design.transform.K > 1 else None
    return known is not None and known.is_blockwise and not known.groups.weights.any()


def _is_piecewise_quadratic(model: Model) -> bool:
    return isinstance(model.piecewise, Piecewise)


def _is_smooth_separable(model: Model) -> bool:
    return model.piecewise is not None and not _is_piecewise_quadratic(model)


def _is_power_norm(model: Model) -> bool:
    """Whether g(b) = w·‖b‖_q, with a q whose powers neither overflow nor underflow."""
    known = model.structure
    if known is None or len(known.terms) != 1 or not known.is_absolute:
        return False
    return isinstance(known.terms[0], PNorm) and known.terms[0].q <= 10


def _is_generalized_lasso(model: Model) -> bool:
    """Whether g(b) = ‖Db‖₁, where D has full row rank and is not diagonal."""
    term = model.structure.generalized_lasso if model.structure else None
    if term is None or model.is_lasso or not model.offers("dual_norm") or model.null_space is None:
        return False
    return bool(term.weights.size + model.null_space.shape[1] == model.design.p)


def _has_only_cones(model: Model) -> bool:
    """Whether each of Newton's steps on the loss would be a cone program, so that one is better."""
    is_coupled = isinstance(model.loss, CoupledLoss) or model.loss.is_shift_invariant
    return not (is_coupled or model.design.source or native_kind(model))


_HOMOTOPY = "tlambda.solvers.quadratic.homotopy:Homotopy"
_GENERALIZED = "tlambda.solvers.quadratic.generalized_lasso:GeneralizedActiveSet"


# In order of preference. Named rather than imported, so only the engine in use loads Numba.
ENGINES: tuple[tuple[Callable[[Model], bool], str], ...] = (
    (_has_entrywise_responses, "tlambda.solvers.quadratic.by_response:ByResponse"),
    (lambda model: model.is_lasso, "tlambda.solvers.quadratic.sparse_lasso:SparseLasso"),
    (_is_lasso, "tlambda.solvers.quadratic.sparse_lasso:SignedSparseLasso"),
    (_is_lasso, _HOMOTOPY),
    (lambda model: model.is_quadratic, "tlambda.solvers.quadratic.spectral:Spectral"),
    (_has_prox, "tlambda.solvers.quadratic.signal:OneProx"),
    (_is_generalized_lasso, _GENERALIZED),
    (_is_blockwise, "tlambda.solvers.quadratic.blocks:BlockDescent"),
    (_is_piecewise_quadratic, "tlambda.solvers.quadratic.separable:Separable"),
    (_is_smooth_separable, "tlambda.solvers.quadratic.smooth:SmoothSeparable"),
    (_is_power_norm, "tlambda.solvers.quadratic.smooth:PowerNorm"),
    (_has_prox, "tlambda.solvers.quadratic.proximal:Proximal"),
)


SOLVERS: dict[type, tuple[tuple[Callable[[Model], bool], str], ...]] = {
    SmoothLoss: (
        (_is_lasso, "tlambda.solvers.narrow_huber:NarrowHuber"),
        (bool, "tlambda.solvers.batch_newton:Batches"),
        (_has_only_cones, "tlambda.solvers.cone:ConeSolver"),
        (bool, "tlambda.solvers.proximal_newton:ProximalNewton"),
    ),
    SquareRoot: ((bool, "tlambda.solvers.square_root:RootOfSquares"),),
    Quantile: ((_is_lasso, "tlambda.solvers.quantile:QuantileLasso"),),
}
"""For each other loss, its (test, solver) rows in order. The test `bool` takes any penalty."""

_loaded = cache(resolve_name)


def _native_kinds(model: Model, is_squared: bool = False) -> Iterator[type[Planned]]:
    """The first solver in the loss's table that takes the model, and any that should follow it."""
    rows = next((rows for kind, rows in SOLVERS.items() if isinstance(model.loss, kind)), ())
    for suits, name in ENGINES if is_squared or model.loss.is_quadratic else rows:
        if suits(model) and (kind := _loaded(name)).accepts(model):
            yield kind
            if not kind.may_stop_short:
                return


def native_kind(model: Model) -> type[Planned] | None:
    """The engine that takes the model's penalty under least squares, if any."""
    return next(_native_kinds(model, is_squared=True), None)


def native_engine(model: Model, tol: float, points: int) -> Engine | None:
    kind = native_kind(model)
    return kind(model, tol, points) if kind and issubclass(kind, Engine) else None


def knots_engine(model: Model) -> Engine | None:
    """The engine that can follow the model's path from knot to knot, if any."""
    if not model.loss.is_quadratic:
        return None
    if _is_generalized_lasso(model):
        return _loaded(_GENERALIZED)(model, RIGOROUS_TOL, 100)  # type: ignore[no-any-return]
    takes_it = model.lasso and (kind := _loaded(_HOMOTOPY)).accepts(model)
    return kind(model, RIGOROUS_TOL, 100) if takes_it else None

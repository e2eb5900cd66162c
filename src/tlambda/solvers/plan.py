"""The methods that suit a model, in the order in which `duality.solve` tries them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import NamedTuple

from tlambda.conic import backend
from tlambda.errors import InputError
from tlambda.forms.formulas import encoding_for
from tlambda.model import Model
from tlambda.penalties.norm import PNorm
from tlambda.penalties.piecewise import Piecewise
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.cone import ConeEngine
from tlambda.solvers.cvxpy_route import CvxpyRoute, can_whiten
from tlambda.util.arrays import as_number
from tlambda.util.tolerances import RIGOROUS_TOL

FALLBACK_LIMIT = 3_000_000
"""Past this many entries in both X and XᵀX, a native engine has no cone program behind it."""


@dataclass(frozen=True)
class Request:
    """How to solve: the keywords of `Problem.constrained` and its kin."""

    solver: str = "auto"
    encoding: str | None = None
    polish: bool = True
    tol: float | None = None
    by_root: bool = False
    """Have a cvxpy solver meet a budget by root-finding on penalized solves."""
    near: Solution | None = None
    """An exact answer at or near the level: a warm start, and a dual point for the certificate."""
    accuracy: float = backend.TIGHTEST
    """The cvxpy solver's own stopping tolerance."""
    needs_lam: bool = True
    """Whether a budget's λ is reported, and so must be accurate. A fold needs only the fit."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", str(self.solver).lower())
        if self.solver not in ("auto", "native", "cvxpy"):
            backend.require_installed(self.solver)
        if self.tol is not None and not 0 < as_number(self.tol, "tol") < 1:
            raise InputError(f"tol={self.tol} must be between 0 and 1")
        if self.solver == "native" and self.encoding is not None:
            raise InputError("an encoding is a cvxpy model; drop it, or use solver='cvxpy'")

    @property
    def is_ours(self) -> bool:
        """Whether the library's own methods are asked for, rather than cvxpy's solvers."""
        return self.solver in ("auto", "native") and self.encoding is None

    @property
    def cvxpy_solvers(self) -> list[str]:
        """Those to try, in order."""
        if self.solver not in ("auto", "cvxpy"):
            return [self.solver]
        return [name for name in ("clarabel", "ecos") if name in backend.installed()]


class Method(NamedTuple):
    """One entry of a plan. Its engines are built only if it is reached."""

    name: str
    engine: Callable[[], Engine]
    first: Callable[[], CvxpyRoute] | None = None
    """The cvxpy solver whose answers `engine` finishes."""


def plan(model: Model, form: Form, request: Request, points: int) -> list[Method]:
    """A native engine, then the cone program; or cvxpy's solvers, finished by one of those."""
    solver, encoding = request.solver, encoding_for(model, form, request.encoding)
    cone, native = [Method(ConeEngine.name, partial(ConeEngine, model))], list[Method]()
    if kind := native_kind(model):
        native = [Method(kind.name, partial(kind, model, request.tol or RIGOROUS_TOL, points))]
    if solver == "native" and not native:
        cause = "with side constraints" if model.subject_to else "which offers no prox"
        raise InputError(f"no native engine takes {model.penalty}, {cause}; use solver='auto'")
    is_large = min(model.design.matrix.stored, model.design.p**2) > FALLBACK_LIMIT
    if solver == "native" or (request.is_ours and native and is_large):
        return native
    if request.is_ours and request.polish:
        return native + cone

    route = partial(
        CvxpyRoute, model, form, encoding=encoding, eps=request.accuracy, by_root=request.by_root
    )
    routes = {
        f"{name}, whitened" if whiten else name: partial(route, solver=name, whiten=whiten)
        for name in request.cvxpy_solvers
        for whiten in (False, True)
        if not whiten or can_whiten(model.design)
    }
    if not request.polish:
        return (native if request.is_ours else []) + [Method(*item) for item in routes.items()]
    finishers = (native if model.trusted else []) + cone
    return [
        Method(name, last.engine, first) for name, first in routes.items() for last in finishers
    ]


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


_GENERALIZED = "tlambda.solvers.quadratic.generalized_lasso:GeneralizedActiveSet"


# In order of preference. Named rather than imported, so only the engine in use loads Numba.
ENGINES: tuple[tuple[Callable[[Model], bool], str], ...] = (
    (_has_entrywise_responses, "tlambda.solvers.quadratic.by_response:ByResponse"),
    (lambda model: model.is_lasso, "tlambda.solvers.quadratic.sparse_lasso:SparseLasso"),
    (_is_lasso, "tlambda.solvers.quadratic.sparse_lasso:SignedSparseLasso"),
    (_is_lasso, "tlambda.solvers.quadratic.homotopy:Homotopy"),
    (lambda model: model.is_quadratic, "tlambda.solvers.quadratic.spectral:Spectral"),
    (_has_prox, "tlambda.solvers.quadratic.signal:OneProx"),
    (_is_generalized_lasso, _GENERALIZED),
    (_is_blockwise, "tlambda.solvers.quadratic.blocks:BlockDescent"),
    (_is_piecewise_quadratic, "tlambda.solvers.quadratic.separable:Separable"),
    (_is_smooth_separable, "tlambda.solvers.quadratic.smooth:SmoothSeparable"),
    (_is_power_norm, "tlambda.solvers.quadratic.smooth:PowerNorm"),
    (_has_prox, "tlambda.solvers.quadratic.proximal:Proximal"),
)


_loaded = cache(resolve_name)


def native_kind(model: Model) -> type[Engine] | None:
    """The first engine that can take the model, if any."""
    kinds = (_loaded(name) for suits, name in ENGINES if suits(model))
    return next((kind for kind in kinds if kind.accepts(model)), None)


def knots_kind(model: Model) -> type[Engine] | None:
    """The engine that can follow a piecewise linear path, even if single fits go to another."""
    if _is_generalized_lasso(model):
        return _loaded(_GENERALIZED)  # type: ignore[no-any-return]
    return native_kind(model) if model.lasso else None


def native_engine(model: Model, tol: float, points: int) -> Engine | None:
    kind = native_kind(model)
    return kind(model, tol, points) if kind else None

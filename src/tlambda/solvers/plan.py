"""The one table that chooses a native engine, by the structure of the penalty."""

from collections.abc import Callable
from pkgutil import resolve_name

from tlambda.model import Model
from tlambda.solvers.base import Engine


def _has_prox(model: Model) -> bool:
    return model.offers("prox")


def _is_blockwise(model: Model) -> bool:
    return model.structure is not None and model.structure.is_blockwise


def _is_generalized_lasso(model: Model) -> bool:
    """Whether g(b) = ‖Db‖₁, where D has full row rank and is not diagonal."""
    term = model.structure.generalized_lasso if model.structure else None
    if term is None or model.is_lasso or not model.offers("dual_norm") or model.null_space is None:
        return False
    return bool(term.weights.size + model.null_space.shape[1] == model.design.p)


_GENERALIZED = "tlambda.solvers.quadratic.generalized_lasso:GeneralizedActiveSet"


# Named rather than imported, so that only the engine in use loads Numba.
ENGINES: tuple[tuple[Callable[[Model], bool], str], ...] = (
    (lambda model: model.is_lasso, "tlambda.solvers.quadratic.sparse_lasso:SparseLasso"),
    (lambda model: model.is_lasso, "tlambda.solvers.quadratic.homotopy:Homotopy"),
    (lambda model: model.is_quadratic, "tlambda.solvers.quadratic.spectral:Spectral"),
    (_has_prox, "tlambda.solvers.quadratic.signal:OneProx"),
    (_is_generalized_lasso, _GENERALIZED),
    (_is_blockwise, "tlambda.solvers.quadratic.blocks:BlockDescent"),
    (_has_prox, "tlambda.solvers.quadratic.proximal:Proximal"),
)


def native_kind(model: Model) -> type[Engine] | None:
    """The first engine that can take the model, if any."""
    kinds = (resolve_name(name) for suits, name in ENGINES if suits(model))
    return next((kind for kind in kinds if kind.accepts(model)), None)


def knots_kind(model: Model) -> type[Engine] | None:
    """The engine that can follow a piecewise linear path, even if single fits go to another."""
    if _is_generalized_lasso(model):
        return resolve_name(_GENERALIZED)  # type: ignore[no-any-return]
    return native_kind(model) if model.is_lasso else None


def native_engine(model: Model, tol: float, points: int) -> Engine | None:
    kind = native_kind(model)
    return kind(model, tol, points) if kind else None

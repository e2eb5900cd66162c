"""The one table that chooses a native engine, by what a penalty offers."""

from pkgutil import resolve_name

from tlambda.model import Model
from tlambda.solvers.base import Engine

# Named rather than imported, so that only the engine in use loads Numba.
ENGINES: tuple[tuple[str, str], ...] = (
    ("l1_weights", "tlambda.solvers.quadratic.sparse_lasso:SparseLasso"),
    ("l1_weights", "tlambda.solvers.quadratic.homotopy:Homotopy"),
    ("quadratic_root", "tlambda.solvers.quadratic.spectral:Spectral"),
    ("kink_weight", "tlambda.solvers.quadratic.signal:LinearTrend"),
    ("prox", "tlambda.solvers.quadratic.signal:OneProx"),
    ("blocks", "tlambda.solvers.quadratic.blocks:BlockDescent"),
    ("prox", "tlambda.solvers.quadratic.proximal:Proximal"),
)


def native_kind(model: Model) -> type[Engine] | None:
    """The first engine that can take the model, if any."""
    kinds = (resolve_name(name) for offer, name in ENGINES if model.offers(offer))
    return next((kind for kind in kinds if kind.accepts(model)), None)


def native_engine(model: Model, tol: float, points: int) -> Engine | None:
    kind = native_kind(model)
    return kind(model, tol, points) if kind else None

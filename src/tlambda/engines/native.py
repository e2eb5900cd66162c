"""The one table that chooses a native engine, by what a penalty offers."""

from pkgutil import resolve_name

from tlambda.engines.base import Engine
from tlambda.task import Task

# Named rather than imported, so that only the engine in use loads Numba.
ENGINES: tuple[tuple[str, str], ...] = (
    ("l1_weights", "tlambda.engines.homotopy:Relaxation"),
    ("l1_weights", "tlambda.engines.homotopy:Homotopy"),
    ("quadratic_root", "tlambda.engines.spectral:Spectral"),
    ("kink_weight", "tlambda.engines.signal:LinearTrend"),
    ("prox", "tlambda.engines.signal:OneProx"),
    ("blocks", "tlambda.engines.blocks:BlockDescent"),
    ("prox", "tlambda.engines.proximal:Proximal"),
)


def native_kind(task: Task) -> type[Engine] | None:
    """The first engine that can take the task, if any."""
    kinds = (resolve_name(name) for offer, name in ENGINES if task.offers(offer))
    return next((kind for kind in kinds if kind.accepts(task)), None)


def native_engine(task: Task, tol: float, points: int) -> Engine | None:
    kind = native_kind(task)
    return kind(task, tol, points) if kind else None

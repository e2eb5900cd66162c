"""The one table that chooses a native engine, by what a penalty offers."""

from pkgutil import resolve_name

from tlambda.engines.base import Engine
from tlambda.task import Task

# Named rather than imported, so that only the engine in use loads Numba.
ENGINES: tuple[tuple[str, str], ...] = (
    # ("l1_weights", "tlambda.engines.homotopy:Homotopy"),
    # ("quadratic_root", "tlambda.engines.spectral:Spectral"),
    # ("blocks", "tlambda.engines.blocks:BlockDescent"),
    # ("prox", "tlambda.engines.proximal:Proximal"),
)


def native_engine(task: Task, tol: float, points: int) -> Engine | None:
    """The first engine that can take the task, if any."""
    for offer, name in ENGINES:
        if task.offers(offer) and (kind := resolve_name(name)).accepts(task):
            engine: Engine = kind(task, tol, points)
            return engine
    return None

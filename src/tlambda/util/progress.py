"""A progress bar on standard error, shown only when asked for."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Iterable[T], total: int | None, description: str, show: bool) -> Iterable[T]:
    if not show:
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total, console=Console(stderr=True))

"""One description of a result, shown as text in a terminal and as HTML in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

MAX_ROWS = 20


@dataclass(frozen=True)
class Summary:
    title: str
    facts: Sequence[tuple[str, Any]] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()


def cell(value: Any) -> str:
    """A value as one line of text, with control characters made visible."""
    if value is None:
        return "–"
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return f"({', '.join(map(cell, value.tolist()))})"
    text = f"{value + 0.0:.7g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Displayed(ABC):
    """A result that prints as a short table."""

    @abstractmethod
    def summary(self) -> Summary:
        """The result as a title, some named facts and a table."""

    def _shown(self) -> tuple[Summary, list[list[str]]]:
        summary = self.summary()
        rows, half = list(summary.rows), MAX_ROWS // 2
        if len(rows) > MAX_ROWS:
            rows[half:-half] = [["…"] * len(summary.header)]
        return summary, [[cell(value) for value in row] for row in [summary.header, *rows] if row]

    def __repr__(self) -> str:
        summary, table = self._shown()
        width = max((len(name) for name, _ in summary.facts), default=0)
        lines = [cell(summary.title)]
        lines += [f"  {name:<{width}}  {cell(value)}" for name, value in summary.facts]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += [""] if table else []
        for first, *rest in table:
            lines.append("  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        summary, table = self._shown()

        def row(cells: Sequence[str], tag: str = "td") -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(c)}</{tag}>" for c in cells) + "</tr>"

        facts = "".join(row([name, cell(value)]) for name, value in summary.facts)
        body = "".join(row(cells, "td" if i else "th") for i, cells in enumerate(table))
        # The classes keep a notebook from reading a $ in a column's name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(summary.title)}</strong>'
            f"<table>{facts}</table><table>{body}</table></div>"
        )

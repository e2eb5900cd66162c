"""One description of a result, shown as text in a terminal and as HTML in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from textwrap import wrap
from typing import Any

import numpy as np

MAX_ROWS = 20


@dataclass(frozen=True)
class Summary:
    title: str
    facts: Sequence[tuple[str, Any]] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()

    def cells(self) -> list[list[str]]:
        return [list(map(cell, row)) for row in [self.header, *self.rows] if row]

    def text(self, width: int = 1000) -> str:
        """Facts are folded to `width`. The table is not, so that its numbers stay whole."""
        names, table = [cell(name) for name, _ in self.facts], self.cells()
        lines, indent = [cell(self.title)], 4 + max(map(len, names), default=0)
        for name, (_, value) in zip(names, self.facts, strict=True):
            folded = wrap(cell(value), max(width - indent, 30), break_on_hyphens=False)
            lines.append(f"  {name}".ljust(indent) + ("\n" + " " * indent).join(folded))
        columns: list[list[str]] = []
        for texts in zip(*table, strict=True):
            is_words = all(text[:1].isalpha() for text in texts if text) or not columns
            room = max(map(len, texts))
            columns.append([text.ljust(room) if is_words else text.rjust(room) for text in texts])
        rows = [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]
        return "\n".join([*lines, *([""] if rows else []), *rows])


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

    def _shown(self) -> Summary:
        summary = self.summary()
        rows, half = list(summary.rows), MAX_ROWS // 2
        if len(rows) > MAX_ROWS:
            rows[half:-half] = [["…"] * len(summary.header)]
        return replace(summary, rows=rows)

    def __repr__(self) -> str:
        return self._shown().text()

    def _repr_html_(self) -> str:
        summary = self._shown()

        def row(cells: Sequence[str], tag: str = "td") -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(c)}</{tag}>" for c in cells) + "</tr>"

        facts = "".join(row([name, cell(value)]) for name, value in summary.facts)
        body = "".join(row(cells, "td" if i else "th") for i, cells in enumerate(summary.cells()))
        # The classes keep a notebook from reading a $ in a column's name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(summary.title)}</strong>'
            f"<table>{facts}</table><table>{body}</table></div>"
        )

"""Axes to draw on, and files to save them in."""

import io
import os
import threading
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tlambda.errors import InputError
from tlambda.plot.style import COLOURS
from tlambda.util.output import write_atomically

SIZE = (6.0, 4.0)
FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")

_RENDERING = threading.Lock()


def offscreen() -> Axes:
    """New Axes outside pyplot, which need no window or backend and need not be closed."""
    return _new_axes(Figure(SIZE, layout="constrained"))


def _new_axes(figure: Figure) -> Axes:
    ax = figure.subplots()
    ax.set_prop_cycle(color=COLOURS)
    return ax


def axes(ax: Axes | None) -> Axes:
    """The caller's Axes or new ones, without the top and right of the frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = _new_axes(pyplot.figure(figsize=SIZE, layout="constrained"))
    if not isinstance(ax, Axes):
        raise InputError(f"ax is a {type(ax).__name__}; pass one Matplotlib Axes, or None")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_of(file: str | os.PathLike[str]) -> str:
    """The image format that a file's suffix names, such as "png". Refuses an unknown one."""
    kind = Path(file).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"cannot tell a picture format from {file}; end it in .png, .pdf or .svg")
    return kind


def save(ax: Axes, file: str | os.PathLike[str], dpi: float = 200) -> None:
    """Write the figure that holds `ax`. A failure leaves an existing file as it was."""
    write_atomically(file, render(ax, format_of(file), dpi))


def render(ax: Axes, kind: str, dpi: float = 200) -> bytes:
    """The figure that holds `ax`, as the bytes of an image. In SVG and PDF, text stays text."""
    image, figure = io.BytesIO(), ax.figure.figure
    fonts = matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42})
    # Matplotlib takes the font types only as a global setting, hence the lock.
    with _RENDERING, fonts, warnings.catch_warnings():
        if kind == "svg":  # the viewer's fonts will supply what ours lack
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(image, format=kind, dpi=dpi, bbox_inches="tight")
    return image.getvalue()

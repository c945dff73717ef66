"""What the figures of reports share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from geobench.api import Drawing, Pixels

_STYLE = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
}
_MARKERS = "os^Dv<>PX"


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        yield


def panels(count: int, columns: int, width: float, height: float, **shared: Any) -> tuple[Figure, list[Any]]:
    """`count` axes of the given size in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((max(width * columns, 5), height * rows + 0.6), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel().tolist()
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]


def line_style(index: int) -> dict[str, Any]:
    """The same for a method in every figure."""
    return {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def legend(figure: Figure, names: Sequence[str]) -> None:
    handles = [matplotlib.lines.Line2D([], [], **line_style(index)) for index in range(len(names))]
    columns = max(1, int(figure.get_figwidth() * 13 / (8 + min(60, max(map(len, names))))))
    figure.legend(handles, [wrapped(n, 60) for n in names], loc="outside lower center", ncols=columns, frameon=False)


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3)


def finish(figure: Figure, name: str, title: str, caption: str, format: str = "png") -> Drawing:
    """`title` is drawn on the figure, so that it says what data it shows wherever it is copied."""
    figure.suptitle(wrapped(title, int(figure.get_figwidth() * 12)))
    file = io.BytesIO()
    figure.savefig(file, format=format, dpi=110)
    return Drawing(name, caption, file.getvalue(), format)


def show(panel: Any, pixels: Pixels | None, title: str = "", colour: str | None = None) -> None:
    """An image, framed if it has a colour."""
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set(visible=colour is not None, color=colour or "none", linewidth=3)
    if pixels is not None:
        panel.imshow(pixels)
        panel.set_title("\n".join(wrapped(line, 26) for line in title.split("\n")), fontsize=7, color=colour or "black")

"""What the figures of reports share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from geobench.api import Drawing, Pixels
from geobench.api.maps import Points
from geobench.engine.geodesy import similarity

_STYLE = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
COLUMN, PAGE = 3.4, 7.0
"""The widths of a two-column paper, in inches."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b88600", "#333333")
"""Okabe and Ito's, which colour-blind readers can tell apart, with a darker yellow."""
_LABEL_POINTS, _DPI, _MAP_PIXELS = 8, 130, 1200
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
    figure = Figure((max(width * columns, 5), height * rows + 0.6), dpi=_DPI, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel().tolist()
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]


def line_style(index: int) -> dict[str, Any]:
    """The same for a method in every figure."""
    colours = (*COLOURS, *matplotlib.color_sequences["Set2"][:6])  # for more labels than a report has curves
    return {"color": colours[index % len(colours)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def label_curves(panel: Any, curves: Mapping[str, Any], side: Literal["left", "right"] = "right") -> None:
    """Each name beside its curve's end, and moved apart from the others. Call it once the limits are final."""
    end, (bottom, top) = 0 if side == "left" else -1, panel.get_ylim()
    here = sorted(curves, key=lambda name: curves[name].get_ydata()[end])
    names = [wrapped(name, 26) for name in here]
    panel_points = 72 * (0.8 * panel.figure.get_figheight() / panel.get_gridspec().nrows - 0.3)
    sizes = np.array([name.count("\n") + 1.15 for name in names]) * 1.1 * _LABEL_POINTS / panel_points
    stacked = sizes.cumsum() - sizes / 2
    wanted = np.array([(curves[name].get_ydata()[end] - bottom) / (top - bottom) for name in here])
    # The nearest places at which none overlaps are the monotone fit of what stacking them leaves.
    heights = stacked + isotonic_regression(wanted - stacked).x.clip(0, max(0, 1 - sizes.sum())) if here else ()
    for name, text, height in zip(here, names, heights, strict=True):
        place = {"x": -0.03, "ha": "right"} if side == "left" else {"x": 1.03, "ha": "left"}
        colour = curves[name].get_color()
        panel.text(y=height, s=text, va="center", color=colour, size=_LABEL_POINTS, transform=panel.transAxes, **place)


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
    figure.savefig(file, format=format, dpi="figure")
    figure.set_layout_engine("none")  # its PDF need not be laid out again
    return Drawing(name, caption, file.getvalue(), format, figure)


def as_pdf(figures: Iterable[Figure]) -> bytes:
    """A page for each."""
    with style(), io.BytesIO() as file:
        with PdfPages(file, metadata={"CreationDate": None}) as pages:
            for figure in figures:
                pages.savefig(figure, dpi="figure")
        return file.getvalue()


def show(panel: Any, pixels: Pixels | None, title: str = "", colour: str | None = None) -> None:
    """An image, framed if it has a colour."""
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set(visible=colour is not None, color=colour or "none", linewidth=3)
    if pixels is not None:
        panel.imshow(pixels)
        panel.set_title("\n".join(wrapped(line, 26) for line in title.split("\n")), fontsize=7, color=colour or "black")


def show_map(panel: Any, sheet: Any, points: Points, margin: float) -> None:
    """As much of a map's sheet as holds the points and `margin` around them, with axes in metres."""
    low, high = points.min(axis=0), points.max(axis=0)
    start, end = np.maximum(low - margin, 0), np.minimum(high + margin, sheet.size)
    first, last = np.minimum(start, low), np.maximum(end, high)
    step = (last - first).max() / _MAP_PIXELS
    width, height = np.ceil((last - first) / step).astype(int).tolist()
    pixels, valid = sheet.view(similarity(step, shift=first), (height, width))
    panel.imshow(np.where(valid[..., None], pixels, 255), extent=(first[0], last[0], last[1], first[1]))
    panel.set(xlabel="metres east", ylabel="metres south")

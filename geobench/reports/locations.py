"""Located photos as a table, as GeoJSON, and as a picture of their footprints on the map."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tabulate import tabulate

from geobench.engine.files import as_csv, atomic_write, write_text

if TYPE_CHECKING:
    from geobench.engine.maps import GeoMap

FORMATS = (".png", ".jpg", ".jpeg", ".csv", ".geojson")
_MOST_SHEETS, _MOST_LABELS = 12, 60


class LocatedPhoto(NamedTuple):
    photo: str
    latitude: float | None
    longitude: float | None
    """Of the ground under the photo's centre, in WGS 84. It is the best guess even if the photo was not found."""
    heading: float | None
    """Where its top points, in degrees clockwise from north."""
    confidence: float
    found: bool
    error_metres: float | None
    """From where the photo's own GPS puts that ground, if it has a position."""
    footprint: Sequence[tuple[float, float]]
    """The latitude and longitude of its corners, clockwise from the top left."""


_COLUMNS = LocatedPhoto._fields[:-1]


def as_table(located: Sequence[LocatedPhoto]) -> str:
    rows = [[*own[:5], "found" if own.found else "not found", own.error_metres] for own in located]
    headers = ["photo", "latitude", "longitude", "heading", "confidence", "result", "from GPS, m"]
    return tabulate(rows, headers, floatfmt=("", ".6f", ".6f", ".0f", ".2f", "", ".1f"), disable_numparse=[0])


def write_locations(located: Sequence[LocatedPhoto], geo: "GeoMap", file: Path, title: str) -> None:
    if file.suffix.lower() == ".csv":
        write_text(file, as_csv([_COLUMNS, *(own[:-1] for own in located)]))
    elif file.suffix.lower() == ".geojson":
        features = [feature for own in located for feature in _features(own)]
        write_text(file, json.dumps({"type": "FeatureCollection", "features": features}, indent=1) + "\n")
    else:
        _draw(located, geo, file, title)


def _features(own: LocatedPhoto) -> list[dict[str, Any]]:
    """A point for each photo, and the footprint of one that was found. GeoJSON's rings run anticlockwise."""
    shapes: list[Any] = [
        None if own.latitude is None else {"type": "Point", "coordinates": [own.longitude, own.latitude]}
    ]
    if own.found and own.footprint:
        ring = [[longitude, latitude] for latitude, longitude in (own.footprint[0], *reversed(own.footprint))]
        shapes.append({"type": "Polygon", "coordinates": [ring]})
    return [
        {"type": "Feature", "geometry": shape, "properties": dict(zip(_COLUMNS, own, strict=False))} for shape in shapes
    ]


def _draw(located: Sequence[LocatedPhoto], geo: "GeoMap", file: Path, title: str) -> None:
    from geobench.engine import figures  # matplotlib is slow to import

    by_sheet: dict[int, list[LocatedPhoto]] = {}
    for own in (own for own in located if own.found and own.latitude is not None):
        by_sheet.setdefault(geo.sheet_at((own.latitude, own.longitude)), []).append(own)
    shown = dict(sorted(by_sheet.items(), key=lambda item: -len(item[1]))[:_MOST_SHEETS]) or {0: []}
    missing = [Path(own.photo).name for own in located if not own.found]
    title += f": {len(located) - len(missing)} of {len(located)} found"
    title += f". Not found: {', '.join(missing[:8])}{', ...' * (len(missing) > 8)}" * bool(missing)
    with figures.style(), atomic_write(file) as stream:
        figure, axes = figures.panels(len(shown), 3, *[10 if len(shown) == 1 else 4.5] * 2)
        for panel, (number, photos) in zip(axes, shown.items(), strict=True):
            _draw_sheet(panel, geo.sheets[number], photos)
        stream.write(figures.finish(figure, "locations", title, "", file.suffix.lower()[1:]).content)


def _draw_sheet(panel: Any, sheet: Any, photos: Sequence[LocatedPhoto]) -> None:
    """As much of it as shows the photos in their surroundings. A footprint's top edge is drawn thick."""
    from geobench.engine.figures import show_map

    outlines = [sheet.to_metres([(own.latitude, own.longitude), *own.footprint]) for own in photos]
    points = np.concatenate(outlines) if outlines else np.array([(0, 0), sheet.size])
    margin = max(np.ptp(points, axis=0).max() * 0.1, 3 * np.ptp(outlines[0], axis=0).max() if outlines else 0, 50)
    show_map(panel, sheet, points, margin)
    for number, (own, (centre, *corners)) in enumerate(zip(photos, outlines, strict=True)):
        colour = f"C{number % 10}"
        if corners:
            panel.fill(*np.transpose(corners), fill=False, color=colour, linewidth=1.2)
        if corners and own.heading is not None:
            panel.plot(*np.transpose(corners[:2]), color=colour, linewidth=3.5)
        panel.plot(*centre, "o", color=colour, markeredgecolor="white")
        if len(photos) <= _MOST_LABELS:
            text = Path(own.photo).stem[:30] + ("" if own.error_metres is None else f", {own.error_metres:.1f} m")
            box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
            panel.annotate(text, centre, (5, 5), textcoords="offset points", fontsize=7, bbox=box)

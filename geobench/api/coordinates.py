"""Latitude and longitude in a table, as exiftool, QGIS, flight logs and map sites write them."""

import logging
import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from geobench.api.errors import GeobenchError
from geobench.api.tables import Table, plain_name

log = logging.getLogger(__name__)

Position = tuple[float, float]

_AXES = {
    "latitude": ("lat|latitude|lattitude", 90, "ns"),
    "longitude": ("lon|lng|long|longitude|longtitude", 180, "ew"),
}
_BEFORE = "|gps|exifgps|osd|decimal|wgs84|center|centre|drone|photo|image|camera"
_AFTER = "|deg|degs|degree|degrees|dd|dms|decimal|decimaldegrees|wgs84|center|centre|n|e"
_MISSING = ("", "-", "na", "n/a", "nan", "null", "none", "#n/a")
_NUMBER = r"\d+(?:[.,]\d+)?"
_SEXAGESIMAL = re.compile(
    rf"(?P<sign>[+-]?) ?(?:(?P<whole>\d+),(?P<xmp>\d+\.\d+)"  # XMP writes 39,46.2748
    rf"|(?P<degrees>{_NUMBER})(?: ?(?:[°º˚d:]|deg(?:rees)?\.?))?"
    rf"(?:(?<!\d) ?| )?(?:(?<!\d)(?P<minutes>{_NUMBER}) ?(?:['m:]|min)?"
    rf" ?(?:(?<!\d)(?P<seconds>{_NUMBER}) ?(?:\"|''|sec)?)?)?)"
)
_MARKS = str.maketrans("\u2212\u2032\u2019\u00b4\u2033\u201d\u00a0", "-'''\"\" ")
_WIDEST_X_Y = 5  # degrees. Numbers further apart are as likely metres or pixels.


def degrees(axis: str, cell: str) -> float:
    """NaN if it is missing."""
    _, limit, letters = _AXES[axis]
    try:
        value = float(cell)
    except ValueError:
        value = math.nan if cell.lower() in _MISSING else _written_degrees(cell, letters)
    if abs(value) > limit:
        raise ValueError(
            f"the {axis} is {cell!r}, and must be degrees from -{limit} to {limit}, like 39.7712 or 39°46'16\"."
        )
    return value


def _written_degrees(cell: str, letters: str) -> float:
    """Infinite if it is none."""
    text = re.sub(r"(?<=[nsew])(orth|outh|ast|est)\b", "", " ".join(cell.lower().translate(_MARKS).split()))
    text = re.sub(rf"(m ?{_NUMBER})s", r"\1", text)  # seconds, and not south
    before, text, after = re.fullmatch(r"([nsew]?) ?(.*?) ?([nsew]?)", text).groups()  # type: ignore[union-attr]
    if not (found := _SEXAGESIMAL.fullmatch(text)) or ((letter := before + after) and letter not in tuple(letters)):
        return math.inf
    parts = (found["whole"] or found["degrees"], found["xmp"] or found["minutes"], found["seconds"])
    numbers = [float(part.replace(",", ".")) for part in parts if part]
    if (
        max(numbers[1:], default=0) > 60
        or not all(map(float.is_integer, numbers[:-1]))
        or (letter and found["sign"] == "-")
    ):
        return math.inf
    size = sum(number / 60**place for place, number in enumerate(numbers))
    return -size if letter == letters[1] or found["sign"] == "-" else size


def take_positions(
    table: Table, optional: Sequence[bool] | None = None, may_be_empty: bool = False
) -> list[Position | None]:
    """Each row's latitude and longitude. If any row has them, all must that are not `optional`."""
    pairs = _from_axes(table)
    pairs = _from_one_column(table) if pairs is None else pairs
    pairs = _from_x_and_y(table) if pairs is None else pairs
    if pairs is None:
        return [None] * len(table)
    empty, no_fix = np.isnan(pairs), (pairs == 0).all(axis=1)
    needed = ~np.array(optional, bool) if optional else np.ones(len(table), bool)
    missing = empty.any(axis=1) | no_fix
    problems = {
        "it has only one of latitude and longitude.": empty.any(axis=1) & ~empty.all(axis=1),
        "it lies at 0, 0, which cameras write when they have no GPS fix. Give its position, or remove the line.": no_fix
        & needed,
        "its coordinates are empty, but other lines have some. Give them for every test image.": missing
        & needed
        & (not (may_be_empty or missing.all())),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise table.error(int(rows.argmax()), problem)
    positions: list[Position | None] = list(zip(*pairs.T.tolist(), strict=True))
    for row in np.flatnonzero(missing).tolist():
        positions[row] = None
    return positions


def _axis_column(table: Table, axis: str) -> str | None:
    names = {key: plain_name(title.partition("(")[0]) for key, title in table.unused.items()}  # as in "lat (deg)"
    for pattern in (_AXES[axis][0], f"gps({_AXES[axis][0]})", f"({_BEFORE})({_AXES[axis][0]})({_AFTER})"):
        if keys := [key for key, name in names.items() if re.fullmatch(pattern, name)]:
            if len({names[key] for key in keys}) > 1 and "|gps" in pattern:
                choices = " and ".join(table.titles[key] for key in keys)
                raise GeobenchError(f"In {table.label}, {choices} could each be the {axis}. Name the right one {axis}.")
            return keys[0]
    return None


def _from_axes(table: Table) -> NDArray[np.float64] | None:
    keys = {axis: key for axis in _AXES if (key := _axis_column(table, axis))}
    if len(keys) == 1:
        (missing,), (key,) = _AXES.keys() - keys.keys(), keys.values()
        raise GeobenchError(f"{table.label} has the column {table.titles[key]}, but the column {missing} is missing.")
    columns = []
    for axis, key in keys.items():
        columns.append(np.array(table.take(key, partial(degrees, axis)), float))
        # EXIF keeps the sign in a tag of its own.
        for reference in table.named([f"gps{axis}ref", f"{axis}ref", f"{axis[:3]}ref"])[:1]:
            is_negative = np.array(table.take(reference, lambda cell: cell[:1].lower())) == _AXES[axis][2][1]
            columns[-1][is_negative] = -abs(columns[-1][is_negative])
    return np.column_stack(columns) if columns else None


def _from_one_column(table: Table) -> NDArray[np.float64] | None:
    def pair(cell: str) -> Position:
        if cell.lower() in _MISSING:
            return math.nan, math.nan
        separator = next((own for own in (";", ", ", ",") if own in cell), None)
        halves = [half.strip() for half in cell.strip("()[]").split(separator)]
        if len(halves) != 2:
            raise ValueError(f"the position is {cell!r}, and must be like 39.7712, -121.8932.")
        return degrees("latitude", halves[0]), degrees("longitude", halves[1])

    for key in table.named(("gpsposition", "latlon", "latlng", "latlong", "latitudelongitude")):
        return np.array(table.take(key, pair), float).reshape(-1, 2)
    return None


def _from_x_and_y(table: Table) -> NDArray[np.float64] | None:
    """A GIS writes these in the layer's own projection, and does not say which that is."""
    x, y = (
        table.named((axis, f"{axis}coord", f"{axis}coordinate", f"point{axis}", f"coord{axis}", other))
        for axis, other in (("x", "easting"), ("y", "northing"))
    )
    if not (keys := [x[0], y[0]] if x and y else table.named(("wkt", "geometry", "geom", "wktgeom"))[:1]):
        return None
    columns = [table.take(key, _numbers) for key in keys]
    pairs = np.array([own[0] if len(own) == 1 else (own[0][0], own[1][0]) for own in zip(*columns, strict=True)], float)
    pairs, titles = pairs.reshape(-1, 2)[:, ::-1], " and ".join(table.titles[key] for key in keys)
    known = pairs[~np.isnan(pairs).any(axis=1) & pairs.any(axis=1)]
    is_precise = (known.round(3) != known).any()
    if is_precise and (abs(known) <= (90, 180)).all() and np.ptp(known, axis=0).max() < _WIDEST_X_Y:
        log.warning("In %s, %s are read as longitude and latitude, in degrees.", table.label, titles)
        return pairs
    log.warning(
        "In %s, the values of %s do not look like degrees, so they are not used. For errors in metres, add the columns "
        "latitude and longitude in WGS 84 (EPSG:4326).",
        *(table.label, titles),
    )
    return None


def _numbers(cell: str) -> Position:
    """The first two of a point such as `POINT (-121.89 39.77)`, or one number twice."""
    point = re.fullmatch(r"(?:multi)?point ?z?m? ?\(+ ?(\S+) ([^\s)]+)[^(,]*\)", cell.lower())
    try:
        return (float(point[1]), float(point[2])) if point else (number := float(cell.replace(",", ".")), number)
    except ValueError:
        return math.nan, math.nan

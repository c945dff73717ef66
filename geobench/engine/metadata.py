"""What a drone's photo says of where and how it was taken, in its EXIF and XMP."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from geobench.api import GeobenchError, Priors
from geobench.engine.decoding import large_images_allowed, open_photo
from geobench.engine.geodesy import LocalFrame

Position = tuple[float, float]
_DIAGONAL_OF_35_MM = 43.267
_MILLIMETRES = {2: 25.4, 3: 10, 4: 1}  # in each unit of the focal plane's resolution
_LOWEST_FLIGHT = 3  # metres. A lower height is that of a drone that took off from above.
_NEAR_NADIR, _STEEPEST = 10, 75


class PhotoMetadata(NamedTuple):
    position: Position | None
    """Of the camera."""
    priors: Priors

    @property
    def ground_position(self) -> Position | None:
        """Under the photo's centre, which for a tilted camera lies ahead of it."""
        tilt = 90 + self.priors.get("pitch", -90)
        if not self.position or not 2 < tilt < _STEEPEST or not {"height", "heading"} <= self.priors.keys():
            return self.position
        ahead, heading = self.priors["height"] * math.tan(math.radians(tilt)), math.radians(self.priors["heading"])
        latitude, longitude = LocalFrame(*self.position).to_degrees(
            [ahead * math.sin(heading), -ahead * math.cos(heading)]
        )
        return round(float(latitude), 8), round(float(longitude), 8)


def read_metadata(path: Path) -> PhotoMetadata:
    """What is missing, damaged or cannot be true is left out. An unreadable file is named when it is decoded."""
    with (
        suppress(GeobenchError, OSError, SyntaxError, TypeError, ValueError),
        large_images_allowed,
        open_photo(path) as photo,
    ):
        exif, stored = photo.getexif(), photo.info.get("xmp") or b""
        xmp = _xmp_values(stored if isinstance(stored, str) else stored.decode(errors="replace"))
        upright = (
            photo.size[::-1] if photo.format != "TIFF" and exif.get(Tag.Orientation) in (5, 6, 7, 8) else photo.size
        )
        height = _first(xmp, "AboveGroundAltitude", "RelativeAltitude")
        priors = _attitude(xmp) | {"height": height if height >= _LOWEST_FLIGHT else math.nan}
        priors["field_of_view"] = _field_of_view(dict(exif) | exif.get_ifd(IFD.Exif), *upright)
        known = {name: round(value, 4) for name, value in priors.items() if math.isfinite(value)}
        return PhotoMetadata(_position(exif.get_ifd(IFD.GPSInfo), xmp), known)
    return PhotoMetadata(None, {})


def _number(value: Any) -> float:
    """NaN unless it is one. XMP writes fractions, and EXIF 0/0 for what it does not know."""
    with suppress(TypeError, ValueError, ZeroDivisionError):
        numerator, _, denominator = value.partition("/") if isinstance(value, str) else (value, "", "")
        return float(numerator) / float(denominator or 1)
    return math.nan


def _xmp_values(xmp: str) -> dict[str, float]:
    """By name, whether they are attributes or elements. Of the prefixes, only `Camera:` matters."""
    values = {}
    for prefix, name, attribute, element in re.findall(
        r"""\b([\w-]{1,40}):(\w{1,40})(?:\s*=\s*["']([^"']*)|>([^<]*))""", xmp
    ):
        if math.isfinite(number := _number((attribute or element).strip())):
            values[name] = values[f"{prefix.capitalize()}:{name}"] = number
    return values


def _first(xmp: dict[str, float], *names: str) -> float:
    return next((xmp[name] for name in names if name in xmp), math.nan)


def _attitude(xmp: dict[str, float]) -> dict[str, float]:
    yaw, pitch, roll = (_first(xmp, f"Gimbal{axis}Degree", f"Camera{axis}Degree") for axis in ("Yaw", "Pitch", "Roll"))
    if yaw == pitch == roll == 0:  # as some DJI Minis write, wherever they look
        yaw = pitch = math.nan
    elif math.isnan(pitch) and "Camera:Pitch" in xmp:  # there, 0 is straight down
        yaw, pitch = _first(xmp, "Camera:Yaw"), xmp["Camera:Pitch"] - 90
    if math.isnan(yaw):
        yaw = _first(xmp, "FlightYawDegree")
    elif math.isfinite(roll) and (abs(pitch + 90) < _NEAR_NADIR or abs(roll) > 170):  # looking down, a roll is a turn
        yaw, pitch = yaw + roll, -180 - pitch if abs(roll) > 90 else pitch
    return {"heading": yaw % 360, "pitch": pitch}


def _field_of_view(tags: dict[int, Any], width: int, height: int) -> float:
    """Across the width, in degrees."""
    longer, shorter = max(width, height), min(width, height)
    diagonal = 1.25 * longer if longer > 1.55 * shorter else math.hypot(width, height)  # 16:9 is cut from 4:3
    focal = _number(tags.get(Tag.FocalLengthIn35mmFilm)) * diagonal / _DIAGONAL_OF_35_MM
    if not focal > 0:
        density = _number(tags.get(Tag.FocalPlaneXResolution)) / _MILLIMETRES.get(
            tags.get(Tag.FocalPlaneResolutionUnit, 2), math.nan
        )
        original = max(_number(tags.get(tag, longer)) for tag in (Tag.ExifImageWidth, Tag.ExifImageHeight)) or longer
        focal = _number(tags.get(Tag.FocalLength)) * density * longer / original
    return math.degrees(2 * math.atan(width / 2 / focal)) if focal > 0 else math.nan


def _position(gps: dict[int, Any], xmp: dict[str, float]) -> Position | None:
    def degrees(tag: GPS, negative: str) -> float:
        parts = own if isinstance(own := gps.get(tag), tuple) else (own,)
        size = sum(_number(part) / 60**place for place, part in enumerate(parts))
        return -abs(size) if str(gps.get(tag - 1)).upper().startswith((negative, f"B'{negative}")) else size

    in_xmp = _first(xmp, "GpsLatitude", "Latitude"), _first(xmp, "GpsLongitude", "GpsLongtitude", "Longitude")
    for latitude, longitude in ((degrees(GPS.GPSLatitude, "S"), degrees(GPS.GPSLongitude, "W")), in_xmp):
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):  # 0, 0 is no fix
            return latitude, longitude
    return None

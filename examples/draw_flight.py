"""Draws examples/flight: a map of the synthetic town, and geotagged photos of it under another sun.

The town has no real place. Its coordinates lie in the North Sea.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from PIL import Image
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag
from rasterio.warp import transform

from geobench_tasks.camera import Camera
from geobench_tasks.town_plan import neighbourhood
from geobench_tasks.town_view import draw

CRS, CENTRE = "EPSG:32631", (500_000, 6_100_000)  # on the zone's meridian, where the grid's north is the true one
MAP_METRES, MAP_PIXELS, MAP_PLACE = 200, 512, 7
PHOTO_SIZE, FOCAL_LENGTH = (480, 360), 35
FIELD_OF_VIEW = math.degrees(2 * math.atan(0.8 * 43.267 / 2 / FOCAL_LENGTH))  # across a 4:3 picture


class Shot(NamedTuple):
    east: float
    south: float
    """Of the ground under the photo's centre, in metres from the middle of the map."""
    heading: float
    height: float
    tilt: float = 0
    place: int = MAP_PLACE


SHOTS = {
    "photo-1": Shot(-45, 40, 20, 90),
    "photo-2": Shot(-30, -35, 65, 100),
    "photo-3": Shot(35, -42, 140, 80),
    "photo-4": Shot(30, 30, 250, 85, tilt=20),
    "elsewhere": Shot(10, 0, 310, 90, place=8),
}


def position(east: float, south: float) -> tuple[float, float]:
    (longitude,), (latitude,) = transform(CRS, "EPSG:4326", [CENTRE[0] + east], [CENTRE[1] - south])
    return latitude, longitude


def write_map(path: Path) -> None:
    from_orbit = Camera(0, 0, 100_000, math.degrees(MAP_METRES / 100_000))
    picture = draw(neighbourhood(MAP_PLACE), from_orbit, 4.0, 1.0, 2 * MAP_PIXELS).reduce(2)
    step, half = MAP_METRES / MAP_PIXELS, MAP_METRES / 2
    corner = rasterio.Affine(step, 0, CENTRE[0] - half, 0, -step, CENTRE[1] + half)
    with rasterio.open(path, "w", "GTiff", *picture.size, 3, CRS, corner, "uint8", compress="deflate") as file:
        file.write(np.asarray(picture).transpose(2, 0, 1))


def write_photo(path: Path, shot: Shot) -> None:
    def moved(thing):
        return replace(thing, x=thing.x - shot.east, y=thing.y - shot.south)

    lots = [replace(moved(lot), things=tuple(map(moved, lot.things))) for lot in neighbourhood(shot.place)]
    camera = Camera(shot.heading, shot.tilt, shot.height / math.cos(math.radians(shot.tilt)), FIELD_OF_VIEW)
    width, height = PHOTO_SIZE
    square = draw(lots, camera, 5.2, 1.1, 2 * width).reduce(2)
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Tag.FocalLengthIn35mmFilm] = FOCAL_LENGTH
    if shot.place == MAP_PLACE:
        latitude, longitude = position(*np.add(camera.position[:2], (shot.east, shot.south)))
        exif.get_ifd(IFD.GPSInfo).update(
            {
                GPS.GPSLatitudeRef: "N",
                GPS.GPSLatitude: _sexagesimal(latitude),
                GPS.GPSLongitudeRef: "E",
                GPS.GPSLongitude: _sexagesimal(longitude),
            }
        )
    photo = square.crop((0, (width - height) // 2, width, (width + height) // 2))
    photo.save(path, quality=85, exif=exif, xmp=_xmp(shot))


def _sexagesimal(degrees: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(round(degrees * 3600, 4), 60)
    return (*divmod(minutes, 60), round(seconds, 4))


def _xmp(shot: Shot) -> bytes:
    """As DJI's drones write it."""
    values = {"RelativeAltitude": shot.height, "GimbalYawDegree": shot.heading, "GimbalPitchDegree": shot.tilt - 90}
    attributes = " ".join(f'drone-dji:{name}="{value:+.2f}"' for name, value in values.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {attributes}/></rdf:RDF></x:xmpmeta>'
    ).encode()


if __name__ == "__main__":
    (folder := Path(__file__).with_name("flight") / "photos").mkdir(parents=True, exist_ok=True)
    write_map(folder.with_name("map.tif"))
    for name, own in SHOTS.items():
        write_photo(folder / f"{name}.jpg", own)

"""Reading maps and photos' metadata. rasterio's own transforms are the independent answer."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag
from rasterio.warp import transform

from fakes import EXAMPLE, reprojected, split_into_tiles, write_map
from geobench.api import GeobenchError, MapFile
from geobench.engine.camera import footprint_metres
from geobench.engine.geodesy import LocalFrame, similarity
from geobench.engine.maps import GeoMap, map_files
from geobench.engine.metadata import read_metadata
from geobench.engine.ranking import metres_between

MAP = EXAMPLE / "map.tif"


def colours_at(geo, degrees):
    sheet = geo.sheets[0]
    corners = sheet.to_metres(degrees) - 0.2
    return np.array([sheet.view(similarity(0.4, shift=corner), (1, 1))[0][0, 0] for corner in corners], float)


def sampled(path, count=150):
    """Pixels of a file, with their positions."""
    with rasterio.open(path) as file:
        rows, columns = np.random.RandomState(0).randint(8, min(file.shape) - 8, (2, count))
        longitudes, latitudes = transform(file.crs, "EPSG:4326", *file.xy(rows, columns))
        return np.column_stack([latitudes, longitudes]), file.read().transpose(1, 2, 0)[rows, columns]


@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:4326", "EPSG:3857", "EPSG:3035", "EPSG:27700", "EPSG:2263"])
def test_a_map_shows_the_same_ground_in_any_projection(crs, tmp_path):
    degrees, colours = sampled(MAP)
    errors = abs(colours_at(GeoMap([MapFile(reprojected(MAP, tmp_path / "map.tif", crs))]), degrees) - colours)
    assert np.median(errors) <= 1
    assert errors.mean() < 3


def test_a_folder_of_tiles_in_two_projections_is_one_sheet_without_seams(tmp_path):
    tiles = split_into_tiles(MAP, tmp_path / "tiles")
    whole, parts = GeoMap([MapFile(MAP)]), GeoMap(map_files(tmp_path / "tiles"))
    (expected, _), (pixels, valid) = (
        geo.sheets[0].view(similarity(0.4, 9, (40, 9)), (300, 300)) for geo in (whole, parts)
    )
    assert (len(parts.sheets), valid.all()) == (1, True)
    assert abs(pixels.astype(float) - expected).mean() < 0.5

    reprojected(tiles[0], tmp_path / "tiles/degrees.tif", "EPSG:4326")
    tiles[0].unlink()
    degrees, colours = sampled(MAP)
    assert abs(colours_at(GeoMap(map_files(tmp_path / "tiles")), degrees) - colours).mean() < 3


def test_a_picture_with_a_world_file_and_a_projection_is_a_map(tmp_path):
    with rasterio.open(MAP) as file:
        options = {key: file.profile[key] for key in ("width", "height", "count", "dtype", "crs", "transform")}
        with rasterio.open(tmp_path / "map.png", "w", "PNG", worldfile="yes", **options) as copy:
            copy.write(file.read())
    degrees, colours = sampled(MAP)
    assert abs(colours_at(GeoMap(map_files(tmp_path)), degrees) - colours).mean() < 1


@pytest.mark.parametrize("marked_by", ["nodata", "mask", "alpha", "black"])
def test_where_a_map_has_no_data_it_is_not_valid(marked_by, tmp_path):
    with rasterio.open(MAP) as file:
        pixels, profile = file.read(), file.profile
    has_data = np.full(pixels.shape[1:], 255, np.uint8)
    has_data[:, :128] = 0
    if marked_by == "alpha":
        pixels, profile = np.concatenate([pixels, has_data[None]]), profile | {"count": 4, "alpha": "yes"}
    elif marked_by != "mask":
        pixels[:, :, :128] = profile["nodata"] = 255 * (marked_by == "nodata")
    with rasterio.open(tmp_path / "map.tif", "w", **profile | {"nodata": profile["nodata"] or None}) as copy:
        copy.write(pixels)
        if marked_by == "mask":
            copy.write_mask(has_data)
    _, valid = GeoMap([MapFile(tmp_path / "map.tif")]).sheets[0].view(similarity(1, shift=(1, 1)), (190, 190))
    assert not valid[:, :47].any()
    assert valid[:, 52:].all()


def test_distant_files_are_sheets_of_their_own(tmp_path):
    with rasterio.open(MAP) as file:
        profile = file.profile | {"transform": rasterio.Affine(*np.add(file.transform[:6], (0, 0, 80_000, 0, 0, 0)))}
        with rasterio.open(tmp_path / "far.tif", "w", **profile) as far:
            far.write(file.read())
    geo = GeoMap([MapFile(MAP), MapFile(tmp_path / "far.tif")])
    assert [round(sheet.size[0], -1) for sheet in geo.sheets] == [200, 200]
    assert geo.sheet_at(sampled(tmp_path / "far.tif")[0][0]) == 1


def test_a_position_belongs_to_the_sheet_that_shows_it_and_not_to_one_around_it(tmp_path):
    corners = [*((64 * n, 64 * n) for n in range(5)), (256, 0)]  # a diagonal, and one tile beside it
    placed = ((f"{x}-{y}.tif", rasterio.Affine(1, 0, 500_000 + x, 0, -1, 5_000_000 - y)) for x, y in corners)
    files = [MapFile(write_map(tmp_path / name, 64, 64, crs="EPSG:32633", transform=own)) for name, own in placed]
    (longitude,), (latitude,) = transform("EPSG:32633", "EPSG:4326", [500_288], [4_999_968])
    assert GeoMap(files).sheet_at((latitude, longitude)) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"crs": None, "transform": None}, "has no georeference"),
        ({"crs": None}, "names no projection"),
        ({"crs": "EPSG:4326"}, "lies off the Earth"),
    ],
)
def test_a_map_that_is_not_tied_to_the_earth_is_refused(change, message, tmp_path):
    with rasterio.open(MAP) as file, rasterio.open(tmp_path / "map.tif", "w", **file.profile | change) as copy:
        copy.write(file.read())
    with pytest.raises(GeobenchError, match=message):
        GeoMap(map_files(tmp_path))


@pytest.mark.parametrize("origin", [(0, 0), (39.8, -121.9), (-70, 179.999), (80, 10)])
def test_local_metres_are_those_of_an_equidistant_projection(origin):
    metres = np.random.RandomState(0).uniform(-3000, 3000, (20, 2))
    crs = f"+proj=aeqd +lat_0={origin[0]} +lon_0={origin[1]} +datum=WGS84"
    degrees = np.column_stack(transform(crs, "EPSG:4326", metres[:, 0], -metres[:, 1])[::-1])
    assert LocalFrame(*origin).to_metres(degrees) == pytest.approx(metres, abs=0.01)
    assert metres_between(LocalFrame(*origin).to_degrees(metres), degrees).max() < 0.01


@pytest.mark.parametrize("name", ["clean", "xmp-elements", "position-in-xmp-only", "roll-180", "gimbal-turned"])
def test_each_drone_case_gives_its_position_height_and_heading(name, shared):
    position, priors = read_metadata(shared / f"cases/drone/{name}.jpg")
    assert position == pytest.approx((39.771667, -121.893333), abs=1e-6)
    assert (priors["height"], priors["heading"]) == (60, 30)


def tagged(path, xmp="", exif=(), gps=(), size=(400, 300)):
    tags = Image.Exif()
    tags.get_ifd(IFD.Exif).update(exif)
    tags.get_ifd(IFD.GPSInfo).update(gps)
    Image.new("RGB", size).save(path, exif=tags, xmp=xmp.encode())
    return read_metadata(path)


@pytest.mark.parametrize(
    ("xmp", "priors"),
    [
        (
            'd:GimbalYawDegree="0" d:GimbalPitchDegree="0" d:GimbalRollDegree="0" d:FlightYawDegree="-90"',
            {"heading": 270},
        ),
        ('d:RelativeAltitude="-12.5" d:GimbalYawDegree="abc"', {}),
        ("<Camera:Yaw>450/10</Camera:Yaw><Camera:Pitch>20</Camera:Pitch>", {"heading": 45, "pitch": -70}),
        ("d:RelativeAltitude='80' d:AboveGroundAltitude='55'", {"height": 55}),
    ],
)
def test_only_priors_that_can_be_trusted_are_read(xmp, priors, tmp_path):
    assert tagged(tmp_path / "photo.jpg", xmp).priors == priors


def test_the_footprint_follows_from_height_and_focal_length(tmp_path):
    """A 13.2 mm sensor behind 8.8 mm shows 1.5 times its height, however the photo has been shrunk since."""
    optics = {Tag.FocalLength: 8.8, Tag.FocalPlaneXResolution: 5472 / 1.32, Tag.FocalPlaneResolutionUnit: 3}
    optics |= {Tag.ExifImageWidth: 5472, Tag.ExifImageHeight: 3648}
    for exif in (optics, {Tag.FocalLengthIn35mmFilm: 24}):
        priors = tagged(tmp_path / "photo.jpg", 'd:RelativeAltitude="100"', exif, size=(300, 200)).priors
        assert footprint_metres((200, 300), priors) == pytest.approx((150 * 100) ** 0.5, rel=1e-3)


def test_a_tilted_photo_shows_the_ground_ahead_of_its_position(tmp_path):
    gps = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33, 30, 0),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (70, 0, 0),
    }
    xmp = 'd:RelativeAltitude="100" d:GimbalYawDegree="90" d:GimbalPitchDegree="-45"'
    metadata = tagged(tmp_path / "photo.jpg", xmp, gps=gps)
    assert metadata.position == (-33.5, -70)
    assert LocalFrame(-33.5, -70).to_metres(metadata.ground_position) == pytest.approx((100, 0), abs=0.01)

"""Georeferenced files of any projection and size as sheets in metres, read by windows."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
from numpy.typing import ArrayLike, NDArray
from rasterio.errors import RasterioError
from rasterio.warp import transform as transform_points
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geobench.api import GeobenchError, Pixels, images_below
from geobench.api.errors import first_line, warn_once
from geobench.api.maps import Homography, Location, MapFile, Placement, Points
from geobench.engine.decoding import mask_file
from geobench.engine.geodesy import LocalFrame, between_pixel_centres, corners_of, earth_centred, project
from geobench.engine.pixel_range import Range, nominal_range
from geobench.engine.rasters import Raster, open_raster, read_georeference

WIDEST_SHEET = 500_000  # metres, within which a plane serves
_BLOCK, _KEPT_BLOCKS, _OPEN_FILES, _GDAL_CACHE = 256, 512, 32, 128 << 20
_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".avif", ".webp")
_WORLD_FILES = (".jgw", ".jpgw", ".jpegw", ".pgw", ".pngw", ".wld", ".JGW", ".PGW")
_GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 4)] * 2), axis=-1).reshape(-1, 2)
_POWERS = np.array([(x, y) for x in range(4) for y in range(4 - x)])


class Georeference(NamedTuple):
    format: str
    width: int
    height: int
    crs: str
    transform: tuple[float, ...]

    def degrees(self, shares: ArrayLike) -> Points:
        """The latitude and longitude of points, given as shares of the width and the height."""
        to_crs = np.reshape([*self.transform[:6], 0, 0, 1], (3, 3))
        x, y = project(to_crs, np.asarray(shares) * (self.width, self.height)).T
        return np.column_stack(transform_points(self.crs, "EPSG:4326", x, y)[::-1])


def georeference_of(file: MapFile) -> Georeference:
    try:
        format, width, height, crs, transform = read_georeference(file.path)
    except (OSError, ValueError) as error:
        raise GeobenchError(f"Cannot read the map {file.path}: {first_line(error)}.") from error
    if not ((crs := file.crs or crs) and (transform := file.transform or transform)):
        lacks = "names no projection that ties it to the Earth" if transform else "has no georeference"
        raise GeobenchError(
            f"The map {file.path} {lacks}, so no position can be given on it. Export it as a GeoTIFF with its "
            "projection, or give it one with QGIS's Georeferencer or `gdal_translate -a_srs ... -a_ullr ...`."
        )
    return Georeference(format, width, height, crs, tuple(transform))


def is_georeferenced(path: Path) -> bool:
    """A JPEG or PNG file can be so only through a file beside it, which is quicker to look for."""
    if path.suffix.lower() in _PICTURE_SUFFIXES:
        sidecars = (*(path.with_suffix(own) for own in _WORLD_FILES), Path(f"{path}.aux.xml"))
        if not any(file.exists() for file in sidecars):
            return False
    with suppress(GeobenchError):
        return bool(georeference_of(MapFile(path)))
    return False


def map_files(path: Path) -> list[MapFile]:
    """One file, or the georeferenced tiles below a folder."""
    if not path.is_dir():
        return [MapFile(path)]
    if not (files := [*images_below(path)]):
        raise GeobenchError(f"There are no images in the map's folder {path}.")
    tiles = dict.fromkeys(filter(is_georeferenced, files))
    if tiles and (others := [file for file in files if file not in tiles]):
        warn_once(f"{len(others):,} images, such as {others[0]}, have no georeference and are no part of the map.")
    return [*map(MapFile, tiles or files)]  # without any, the first says what it lacks


class _Source:
    """One file, with a polynomial from metres in a sheet to its pixels, since PROJ is slow to call for each window."""

    def __init__(self, path: Path, georeference: Georeference, grid: Points) -> None:
        self.path, self.format, self.size = path, georeference.format, (georeference.width, georeference.height)
        self.bounds = np.concatenate([grid.min(axis=0), grid.max(axis=0)])
        self._centre, self._reach = grid.mean(axis=0), np.ptp(grid, axis=0).max()
        self._coefficients = np.linalg.lstsq(self._terms(grid), _GRID * self.size)[0]
        self.resolution = math.sqrt(cv2.contourArea(grid[[0, 3, 15, 12]].astype(np.float32)) / math.prod(self.size))

    def _terms(self, metres: Points) -> NDArray[np.float64]:
        return (((metres - self._centre) / self._reach)[:, None] ** _POWERS).prod(axis=2)

    def pixels_at(self, metres: Points) -> Points:
        return self._terms(metres) @ self._coefficients


class _Reader:
    """Blocks of RGBA, in which alpha says where there is data. Each level halves the one before."""

    def __init__(self, bands: tuple[int, ...] | None, scale: Range | None) -> None:
        self._bands, self._given, self._lock = bands, scale, threading.RLock()
        self._open: dict[Path, tuple[ExitStack, Raster]] = {}
        self.block = lru_cache(_KEPT_BLOCKS)(self._read_block)
        self.sources: list[_Source] = []

    @contextmanager
    def _raster(self, source: _Source) -> Iterator[Raster]:
        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE):
                if source.path not in self._open:
                    if len(self._open) >= _OPEN_FILES:
                        self._open.pop(next(iter(self._open)))[0].close()
                    opening = open_raster(source.path, source.format, self._bands, mask_file(source.path))
                    self._open[source.path] = (files := ExitStack()), files.enter_context(opening)
                yield self._open[source.path][1]
        except (OSError, RasterioError, ValueError) as error:
            raise GeobenchError(
                f"Cannot read the map {source.path}: {first_line(error.__cause__ or error)}."
            ) from error

    @cached_property
    def scale(self) -> Range | None:
        """One for all deep files, from windows spread over the map."""
        levels, dtype = [], ""
        for source in self.sources[:: 1 + len(self.sources) // 50]:
            with self._raster(source) as raster:
                if raster.is_deep:
                    levels.append(raster.levels(sampled=True))
                    dtype = raster.dtype
        return (self._given or nominal_range(levels, dtype)) if levels else None

    def _read_block(self, source: _Source, level: int, column: int, row: int) -> Pixels:
        span, block = _BLOCK << level, np.zeros((_BLOCK, _BLOCK, 4), np.uint8)
        width, height = (min(span, side - index * span) for side, index in zip(source.size, (column, row), strict=True))
        shape = (max(1, height >> level), max(1, width >> level))
        box = (column * span, row * span, min(width, shape[1] << level), min(height, shape[0] << level))
        with self._raster(source) as raster:
            pixels, valid = raster.map_window(box, shape, self.scale if raster.is_deep else None)
        block[: shape[0], : shape[1], :3], block[: shape[0], : shape[1], 3] = pixels, valid * np.uint8(255)
        return block

    def region(self, source: _Source, level: int, first: Sequence[int], last: Sequence[int]) -> Pixels:
        """From the pixel `first` up to `last`."""
        region = np.empty((last[1] - first[1], last[0] - first[0], 4), np.uint8)
        columns, rows = (
            range(start // _BLOCK, (stop - 1) // _BLOCK + 1) for start, stop in zip(first, last, strict=True)
        )
        for row in rows:
            for column in columns:
                left, top = column * _BLOCK - first[0], row * _BLOCK - first[1]
                target = region[max(top, 0) : top + _BLOCK, max(left, 0) : left + _BLOCK]
                block = self.block(source, level, column, row)[max(-top, 0) :, max(-left, 0) :]
                target[:] = block[: target.shape[0], : target.shape[1]]
        return region


class MapSheet:
    """Implements `geobench.api.Sheet`."""

    def __init__(self, files: Sequence[tuple[Path, Georeference, Points]], reader: _Reader) -> None:
        degrees = np.concatenate([grid for _, _, grid in files])
        self._frame, self._reader = LocalFrame.around(degrees), reader
        self._corner = (metres := self._frame.to_metres(degrees)).min(axis=0)
        if np.ptp(earth_centred(degrees), axis=0).max() > WIDEST_SHEET:
            raise GeobenchError(
                f"The map {files[0][0]} is past the limit of {WIDEST_SHEET // 1000} km across. Crop it."
            )
        self.size: tuple[float, float] = tuple(np.ptp(metres, axis=0).tolist())
        sources = [_Source(path, own, self.to_metres(grid)) for path, own, grid in files]
        self._sources = sorted(sources, key=lambda source: -round(math.log2(source.resolution), 1))  # the finest on top
        self._bounds = np.array([source.bounds for source in self._sources])
        self.resolution = float(np.median([source.resolution for source in sources]))
        reader.sources += sources

    def to_metres(self, degrees: ArrayLike) -> Points:
        return self._frame.to_metres(degrees) - self._corner

    def to_degrees(self, metres: ArrayLike) -> Points:
        return self._frame.to_degrees(self._corner + metres)

    def distance_to(self, degrees: ArrayLike) -> float:
        """From the nearest of its files. The box around them all can hold other sheets."""
        nearest = self.to_degrees(self.to_metres(degrees).clip(self._bounds[:, :2], self._bounds[:, 2:]))
        return float(np.linalg.norm(earth_centred(nearest) - earth_centred(degrees), axis=1).min())

    def _within(self, first: ArrayLike, last: ArrayLike) -> NDArray[np.intp]:
        return np.flatnonzero(((self._bounds[:, :2] < last) & (self._bounds[:, 2:] > first)).all(axis=1))

    def covers(self, left: float, top: float, right: float, bottom: float) -> bool:
        return bool(len(self._within((left, top), (right, bottom))))

    def view(self, to_sheet: Homography, shape: tuple[int, int]) -> tuple[Pixels, NDArray[np.bool_]]:
        """Where there is no data, it has the mean colour of the rest."""
        frame, drawn = corners_of(shape[1], shape[0]), np.zeros((*shape, 4), np.uint8)
        corners = project(to_sheet, frame)
        for number in self._within(corners.min(axis=0), corners.max(axis=0)):
            self._draw(self._sources[number], frame, corners, drawn)
        pixels, alpha = cv2.cvtColor(drawn, cv2.COLOR_RGBA2RGB), cv2.extractChannel(drawn, 3)
        if not (valid := alpha > 0).all():
            pixels[~valid] = cv2.mean(pixels, alpha)[:3]
        return np.asarray(pixels, np.uint8), valid

    def _draw(self, source: _Source, frame: Points, corners: Points, drawn: Pixels) -> None:
        at = source.pixels_at(corners)
        steps = np.linalg.norm(at[:2] - at[[1, 2]], axis=1) / drawn.shape[1::-1]
        level = int(np.clip(np.log2(steps.min() * 1.4), 0, 12))
        at, size = at / 2**level, np.maximum(np.array(source.size) >> level, 1)
        first, last = (np.clip(own, 0, size).astype(int) for own in (at.min(axis=0) - 2, at.max(axis=0) + 3))
        if (last <= first).any():
            return
        region = self._reader.region(source, level, first.tolist(), last.tolist())
        moved = cv2.getPerspectiveTransform(frame.astype(np.float32), (at - first).astype(np.float32))
        moved, flags = between_pixel_centres(np.asarray(moved, float)), cv2.WARP_INVERSE_MAP
        warped = cv2.warpPerspective(
            region, moved, drawn.shape[1::-1], None, flags | cv2.INTER_LINEAR, cv2.BORDER_REPLICATE
        )
        # Nearest, so that files that touch leave no seam.
        inside = cv2.warpPerspective(np.ones(region.shape[:2], np.uint8), moved, drawn.shape[1::-1], None, flags)
        cv2.copyTo(warped, inside * (warped[..., 3] > 250), drawn)


class GeoMap:
    """Files that touch, or nearly, are one sheet."""

    def __init__(
        self, files: Sequence[MapFile], bands: tuple[int, ...] | None = None, scale: Range | None = None
    ) -> None:
        georeferences = [*map(georeference_of, files)]
        grids = [_grid_of(file.path, own) for file, own in zip(files, georeferences, strict=True)]
        self.corners = np.round([grid[[0, 3, 12]] for grid in grids], 7).tolist()
        """Where each file lies, however its projection is written."""
        points = earth_centred(grids)
        centres = points.mean(axis=1)
        radii = np.linalg.norm(points - centres[:, None], axis=2).max(axis=1)
        first, second = KDTree(centres).query_pairs(2.1 * radii.max(), output_type="ndarray").T
        touch = np.linalg.norm(centres[first] - centres[second], axis=1) < 1.05 * (radii[first] + radii[second])
        pairs = coo_array((np.ones(touch.sum()), (first[touch], second[touch])), (len(files), len(files)))
        groups = defaultdict(list)
        for number, group in enumerate(connected_components(pairs, directed=False)[1]):
            groups[group].append((files[number].path, georeferences[number], grids[number]))
        self._reader = _Reader(bands, scale)
        self.sheets = [MapSheet(own, self._reader) for own in groups.values()]

    def sheet_at(self, degrees: Any) -> int:
        """The nearest to a position."""
        return int(np.argmin([sheet.distance_to(degrees) for sheet in self.sheets]))

    def location(self, placed: Placement | None) -> Location:
        if placed is None or not np.isfinite([placed.x, placed.y]).all():
            return Location()
        corners = [] if placed.corners is None else np.asarray(placed.corners).tolist()
        (latitude, longitude), *footprint = (
            self.sheets[placed.sheet].to_degrees([(placed.x, placed.y), *corners]).tolist()
        )
        heading = None if placed.heading is None else float(placed.heading) % 360
        return Location(
            latitude, longitude, heading, float(placed.confidence), bool(placed.found), [*map(tuple, footprint)]
        )


def _grid_of(path: Path, georeference: Georeference) -> Points:
    try:
        grid = georeference.degrees(_GRID)
    except Exception as error:  # PROJ's errors have no public type
        raise GeobenchError(
            f"The projection of the map {path} cannot be turned into degrees: {first_line(error)}"
        ) from error
    if not (abs(grid) <= (90, 360)).all():
        raise GeobenchError(
            f"The map {path} lies off the Earth. Its coordinates are not in the projection that it names."
        )
    return grid

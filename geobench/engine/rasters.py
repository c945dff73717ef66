"""TIFF, JPEG 2000 and 16-bit files, through GDAL. What is ours is which band is red, and which pixels hold no data."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.transform import from_gcps
from rasterio.windows import Window

from geobench.engine.pixel_range import Levels, Range, measure_levels, nominal_range, to_8_bits

_DRIVERS = {"TIFF": "GTiff", "JPEG2000": "JP2OpenJPEG", "PNG": "PNG", "PPM": "PNM", "JPEG": "JPEG"}
# Files beside an image must not change its pixels unseen, and listing a large folder for each would be slow.
_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
_BAND_NAMES = (
    r"r|(.*\W)?red( band|\W*[\d(].*)?",
    r"g|(.*\W)?green( band|\W*[\d(].*)?",
    r"b|(.*\W)?blue( band|\W*[\d(].*)?",
)
_SENTINEL_2 = ("b04", "b03", "b02")
_PIXELS_PER_STRIP = 1 << 21
_SMALLEST_CACHE, _LARGEST_CACHE = 32 << 20, 500 << 20

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)


class Raster:
    """An open file, and the one or three of its bands that are shown."""

    def __init__(self, dataset: Any, mask: Any, bands: Sequence[int] | None) -> None:
        self._dataset, self._mask = dataset, mask
        self.size: tuple[int, int] = dataset.width, dataset.height
        self.count: int = dataset.count
        if bands and max(bands) > self.count:
            raise ValueError(f"task.bands names band {max(bands)}, and it has {self.count}")
        self.named_bands = _named_bands(dataset)
        self.bands = tuple(bands or self.named_bands or ((1, 2, 3) if self.count > 2 else (1,)))
        self.dtype: str = dataset.dtypes[0]
        if "complex" in self.dtype:
            raise ValueError("its values are complex numbers; save their magnitude")
        self._has_palette = dataset.colorinterp[self.bands[0] - 1] == ColorInterp.palette
        self._bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 0)) * self.dtype.startswith("uint")
        self.is_deep = self.dtype != "uint8" and not self._has_palette
        # An alpha band is no mask here, since in aerial imagery it is often infrared.
        self._has_own_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        self.is_masked = bool(mask or self._has_own_mask or dataset.nodata)

    def _read(self, window: Window, shape: tuple[int, int]) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The values [H, W, bands] and, if some pixels may hold no data, which do."""
        dataset, values = self._dataset, np.empty((*shape, len(self.bands)), self.dtype)
        resampling = Resampling.nearest if self._has_palette else Resampling.average
        dataset.read(self.bands, window=window, out=values.transpose(2, 0, 1), resampling=resampling)
        valid = [(values != dataset.nodata).any(axis=2)] if dataset.nodata else []
        valid += [dataset.read_masks(1, window=window, out_shape=shape) > 0] if self._has_own_mask else []
        valid += [self._mask.read(1, window=window, out_shape=shape) > 0] if self._mask else []
        return values, np.logical_and.reduce(valid) if valid else None

    def strips(self) -> Iterator[tuple[int, NDArray[Any], NDArray[np.bool_] | None]]:
        """Each with the number of its top row."""
        (width, height), block = self.size, min(self._dataset.block_shapes[0][0], 1024)
        rows = block * max(1, _PIXELS_PER_STRIP // (width * block))
        for top in range(0, height, rows):
            window = Window(0, top, width, min(rows, height - top))
            yield top, *self._read(window, (window.height, width))

    def levels(self, sampled: bool = False) -> Levels:
        """`sampled` reads only some windows."""
        if self._bits:
            return Levels(0, *[2**self._bits - 1] * 2)
        nodata, (width, height) = self._dataset.nodata, (min(own, 256) for own in self.size)
        starts = product(*(np.unique(np.linspace(0, max(0, own - 256), 6, dtype=int)) for own in self.size))
        windows = (self._read(Window(*start, width, height), (height, width)) for start in starts)
        parts = windows if sampled else (own[1:] for own in self.strips())
        kept = (values.ravel() if valid is None else values[valid].ravel() for values, valid in parts)
        return measure_levels(values if nodata is None else values[values != nodata] for values in kept)

    def _shown(self, values: NDArray[Any], valid: NDArray[np.bool_] | None, scale: Range | None) -> NDArray[np.uint8]:
        if not self.is_deep:
            scale = (0, 2**self._bits - 1) if 0 < self._bits < 8 else None
        pixels = self._palette[values[..., 0]] if self._has_palette else to_8_bits(values, scale) if scale else values
        if valid is not None:
            pixels[~valid] = 0
        return pixels

    def read(self, scale: Range | None) -> Image.Image:
        """As 8-bit RGB, black where there is no data."""
        scale = scale or (nominal_range([self.levels()], self.dtype) if self.is_deep else None)
        image = Image.new("RGB", self.size)
        for top, values, valid in self.strips():
            pixels = self._shown(values, valid, scale)
            image.paste(Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]), (0, top))
        return image

    def window(self, box: tuple[int, int, int, int], shape: tuple[int, int], scale: Range | None) -> NDArray[np.uint8]:
        """A left, top, width and height at `shape`, with one band or three."""
        return self._shown(*self._read(Window(*box), shape), scale)

    def caching_rows(self, height: int) -> AbstractContextManager[Any]:
        """A file in strips is decoded once only if GDAL keeps a whole row of windows. By default it keeps far more."""
        (block_height, block_width), pixel = self._dataset.block_shapes[0], self.count * np.dtype(self.dtype).itemsize
        row = round(1.02 * (height + 2 * block_height) * self.size[0] * pixel) * (block_width == self.size[0])
        return rasterio.Env(GDAL_CACHEMAX=row if _SMALLEST_CACHE < row <= _LARGEST_CACHE else _SMALLEST_CACHE)

    def map_window(
        self, box: tuple[int, int, int, int], shape: tuple[int, int], scale: Range | None
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """A left, top, width and height at `shape`, and where it has data. Black and transparent have none."""
        pixels = self.window(box, shape, scale)
        valid = (pixels[..., 0] | pixels[..., pixels.shape[2] // 2] | pixels[..., -1]) > 0
        if self._dataset.colorinterp[-1] == ColorInterp.alpha:
            valid &= self._dataset.read(self.count, window=Window(*box), out_shape=shape) > 0
        return pixels, valid

    @cached_property
    def _palette(self) -> NDArray[np.uint8]:
        colours, palette = self._dataset.colormap(self.bands[0]), np.zeros((np.iinfo(self.dtype).max + 1, 3), np.uint8)
        palette[list(colours)] = [colour[:3] for colour in colours.values()]
        return palette


def _named_bands(dataset: Any) -> tuple[int, ...]:
    """Red, green and blue, as far as the file says. Descriptions come first, since GDAL fills in colours by default."""
    described = [(name or "").lower().replace("_", " ").strip() for name in dataset.descriptions]
    colours = [colour.name for colour in dataset.colorinterp]
    for names, patterns in ((described, _BAND_NAMES), (described, _SENTINEL_2), (colours, _BAND_NAMES)):
        found = [[band for band, name in enumerate(names, 1) if re.fullmatch(own, name)] for own in patterns]
        if all(found):
            return tuple(bands[0] for bands in found)
    return ()


@contextmanager
def open_raster(path: Path, format: str, bands: Sequence[int] | None, mask: Path | None) -> Iterator[Raster]:
    """Only the format's own driver is tried, since others can read further files and addresses."""

    def opened(file: Path, driver: str) -> Any:
        return files.enter_context(DatasetReader(file.absolute(), driver, GEOREF_SOURCES="NONE"))

    try:
        with ExitStack() as files:
            with rasterio.Env(**_OPTIONS):
                dataset = opened(path, _DRIVERS[format])
                if dataset.count == 1 and len(dataset.subdatasets) > 1:
                    raise ValueError(
                        f"it is a stack of {len(dataset.subdatasets)} pages; save them as the bands of one"
                    )
                raster = Raster(dataset, mask and opened(mask, "GTiff"), bands)
            yield raster
    except RasterioError as error:
        raise ValueError(str(error.__cause__ or error).removeprefix(f"{path.name}: ").rstrip(".")) from error


def read_georeference(path: Path) -> tuple[str, int, int, str | None, tuple[float, ...] | None]:
    """The format, the width and height, the projection and the affine transform, also from a world file beside it."""
    path.open("rb").close()
    for format, driver in _DRIVERS.items():
        with (
            suppress(RasterioError),
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
            DatasetReader(path.absolute(), driver) as dataset,
        ):
            crs, transform = dataset.crs, None if dataset.transform.is_identity else dataset.transform
            if not transform and dataset.gcps[0]:
                crs, transform = dataset.gcps[1], from_gcps(dataset.gcps[0])
            if not crs and (projection := path.with_suffix(".prj")).is_file():
                crs = CRS.from_wkt(projection.read_text())
            is_earthly = crs and (crs.is_geographic or crs.is_projected)
            return (
                format,
                dataset.width,
                dataset.height,
                crs.to_wkt() if is_earthly else None,
                transform and transform[:6],
            )
    raise ValueError("it is damaged, or is no TIFF, JPEG 2000, PNG or JPEG file")

"""Labels GeoTIFFs of growing size with `robust/tiles`, each in a new process. It downloads MobileNetV3's weights."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from matching import generated_picture
from PIL import Image
from rasterio.windows import Window
from tabulate import tabulate
from timing import each_in_a_new_process, peak_mebibytes, seconds_of

import geobench
from geobench.engine.threads import keep_freed_memory

PHOTO_SIDE = 5120
CASES = [(15_800, True), (31_700, True), (31_700, False)]
"""A side, and whether the file is tiled or in strips."""


def write_raster(path: Path, picture: np.ndarray, side: int, is_tiled: bool) -> Path:
    corner = rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)
    layout = {"tiled": is_tiled, "compress": "jpeg", "photometric": "ycbcr", "bigtiff": "yes"}
    band = np.tile(picture[:1024], (1, side // len(picture) + 1, 1))[:, :side].transpose(2, 0, 1)
    with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", corner, "uint8", **layout) as file:
        for top in range(0, side, 1024):
            file.write(band[:, : side - top], window=Window(0, top, side, 1024).crop(side, side))
    return path


def train(folder: Path) -> None:
    """On photos as large as those of `large-photos`, since that sets the window."""
    logging.getLogger("geobench").setLevel(logging.ERROR)
    (data := folder / "photos").mkdir()
    picture = generated_picture(PHOTO_SIDE)
    for number in range(8):
        Image.fromarray(np.roll(picture, 100 * number, axis=number % 2)).save(data / f"{number}.jpg")
    (data / "labels.csv").write_text("\n".join(["image,labels", *(f"{n}.jpg,{'ab'[n % 2]}" for n in range(8))]))
    geobench.run("robust", "photos", preset="tiles", data=data, out=folder / "out", mlflow=False)
    for side, is_tiled in CASES:
        write_raster(folder / f"{side}-{is_tiled}.tif", picture, side, is_tiled)


def label(raster: Path) -> tuple[float, float]:
    logging.getLogger("geobench").setLevel(logging.ERROR)
    keep_freed_memory()  # as the command line does
    options = {"run": "robust/tiles", "out": raster.with_name("out"), "to": raster.with_suffix(".geojson")}
    return seconds_of(lambda: geobench.predict(raster, **options)), peak_mebibytes()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        rasters = [Path(name, f"{side}-{is_tiled}.tif") for side, is_tiled in CASES]
        _, *results = each_in_a_new_process([(train, Path(name)), *((label, raster) for raster in rasters)])
    rows = [
        [f"{side**2 / 1e9:.2f}", "tiles" if is_tiled else "strips", f"{seconds:.0f} s", f"{mebibytes:,.0f} MiB"]
        for (side, is_tiled), (seconds, mebibytes) in zip(CASES, results, strict=True)
    ]
    print(tabulate(rows, ["Gigapixels", "Layout", "Time", "Peak memory"], "github"))

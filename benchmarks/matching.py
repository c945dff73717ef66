"""Times `aligned` against SDPL in retrieval and against SIFT on a map, and indexes a very large map.

    python benchmarks/matching.py [retrieval] [map] [large-map] [--picture ORTHOPHOTO]

It downloads ResNet-18's weights, and needs a quiet machine.
"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window
from timing import each_in_a_new_process, peak_mebibytes, seconds_of, write_test_folders

import geobench
from geobench.engine.geodesy import similarity
from geobench.engine.maps import GeoMap
from geobench.engine.threads import keep_freed_memory
from geobench_plugins.aligned.on_tiles import TileMatcher
from geobench_plugins.aligned.poses import warp

DIRECTIONS = ((37_855, 951), (51_355, 701))
"""University-1652's photos and tiles in drone2sat and in sat2drone."""
FOOTPRINT, HEIGHT, PHOTOS = (120, 90), 125, 30  # metres


def retrieval(folder: Path, _: np.ndarray) -> Iterator[str]:
    """Each kind of work is timed on a small tree, and counted for the real one. Every shortlist is full."""
    queried, distractors, views = 10, 6, 32
    data, spent = write_test_folders(folder, queried, distractors, views), Counter()

    def run(method: str, **settings):
        return geobench.run(method, "university1652", data=data, out=folder / method, settings=settings, mlflow=False)

    def timed(name: str):
        function = getattr(TileMatcher, name)

        def call(*arguments):
            started, result = time.perf_counter(), function(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        return patch.object(TileMatcher, name, call)

    with ExitStack() as stack, patch("geobench_plugins.aligned.method.CLOSE", 0):
        for name in ("__init__", "_posed", "compare", "refined"):
            stack.enter_context(timed(name))
        timings = run("aligned").timings
    places = queried + distractors
    per_tile = spent["_posed"] / (queried + places)
    per_pair = (spent["compare"] - spent["_posed"]) / (2 * queried * places * views)
    per_query = spent["refined"] / (queried * views + 2 * queried)  # a tile's shortlist takes twice the passes
    rest = timings["total"] - timings["fit"] - spent["__init__"] - spent["compare"] - spent["refined"]
    per_photo = rest / ((queried + places) * views)
    ours = sum(photos * (per_photo + tiles * per_pair) + tiles * per_tile for photos, tiles in DIRECTIONS)
    ours += per_query * (DIRECTIONS[0][0] + 2 * DIRECTIONS[1][1])

    (small := folder / "small").mkdir()
    data = write_test_folders(small, 2, 0, 8)
    rate = run("sdpl", pretrained=False, epochs=0).throughput.images_per_second
    theirs = (DIRECTIONS[1][0] + DIRECTIONS[0][1]) / rate
    yield f"University-1652: aligned {ours / 3600:.2f} h, sdpl {theirs / 3600:.2f} h ({ours / theirs:.0%})"
    yield (
        f"  a tile {per_tile:.2f} s, a photo {1e3 * per_photo:.0f} ms, a pair {1e6 * per_pair:.0f} µs, "
        f"a shortlist {per_query:.2f} s"
    )


def write_map(path: Path, picture: np.ndarray, width: int, height: int, step: float) -> Path:
    """The picture, repeated as far as needed."""
    corner, side = rasterio.Affine(step, 0, 500_000, 0, -step, 5_000_000), len(picture)
    layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "bigtiff": "yes"}
    with rasterio.open(path, "w", "GTiff", width, height, 3, "EPSG:32633", corner, "uint8", **layout) as file:
        for top in range(0, height, side):
            for left in range(0, width, side):
                window = Window(left, top, side, side).crop(height, width)
                file.write(picture[: window.height, : window.width].transpose(2, 0, 1), window=window)
    return path


def write_photos(folder: Path, picture: np.ndarray, size: tuple[int, int]) -> list[Path]:
    """Of a picture that is a kilometre across, with yaw, height and focal length."""
    rng, files, pixels_per_metre = np.random.default_rng(0), [], len(picture) / 1000
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0xA405] = 36
    for number in range(2 + PHOTOS):
        yaw, centre = rng.uniform(0, 360), rng.uniform(100, 900, 2) * pixels_per_metre
        to_picture = similarity(FOOTPRINT[0] * pixels_per_metre / size[0], yaw, centre)
        photo, _ = warp(picture, np.linalg.inv(to_picture @ similarity(shift=np.divide(size, -2))), size[::-1])
        xmp = f'<d d:RelativeAltitude="{HEIGHT}" d:GimbalYawDegree="{yaw:.1f}" d:GimbalPitchDegree="-90"/>'
        files.append(folder / f"{size[0]}-{number}.jpg")
        Image.fromarray(photo).save(files[-1], quality=90, exif=exif, xmp=xmp.encode())
    return files


def on_a_map(folder: Path, picture: np.ndarray) -> Iterator[str]:
    """From the first answer to the last, so that loading the model and the index counts for neither."""
    source = write_map(folder / "map.tif", picture, *picture.shape[:2], 1000 / len(picture))
    for size in ((1280, 960), (4000, 3000)):
        files, each = write_photos(folder, picture, size), {}
        for method in ("aligned", "sift"):
            options, times = {"map": source, "method": method, "out": folder / "out"}, []
            geobench.locate(files[:2], **options)

            def location(*arguments, times=times, function=GeoMap.location):
                times.append(time.perf_counter())
                return function(*arguments)

            with patch.object(GeoMap, "location", location):
                found = sum(own.found for own in geobench.locate(files[2:], **options))
            each[method] = np.diff(times).mean()
            yield f"  {method}: {each[method]:.3f} s, {found} of {PHOTOS} found"
        yield f"A photo of {size[0]} x {size[1]} px on 1 km²: {each['aligned'] / each['sift']:.0%} of SIFT's time"


def _index(paths: tuple[Path, Path]) -> tuple[float, float]:
    keep_freed_memory()
    photo, source = paths
    return seconds_of(lambda: geobench.locate(photo, map=source, out=source.with_name("out"))), peak_mebibytes()


def large_map(folder: Path, picture: np.ndarray) -> Iterator[str]:
    """The photo has no metadata, so that the map is indexed at every resolution."""
    source = write_map(folder / "large.tif", picture[:4096, :4096], 35_000, 24_000, 0.3)
    Image.fromarray(picture[:300, :400]).save(folder / "first.jpg")
    Image.fromarray(picture[900:1200, :400]).save(folder / "second.jpg")
    jobs = [(_index, (folder / f"{name}.jpg", source)) for name in ("first", "second")]
    for name, (seconds, mebibytes) in zip(("indexing", "once indexed"), each_in_a_new_process(jobs), strict=True):
        yield f"35,000 x 24,000 px, {name}: {seconds:.0f} s, {mebibytes:,.0f} MiB"


def generated_picture(side: int = 4096) -> np.ndarray:
    """With detail at every scale."""
    rng = np.random.default_rng(0)
    layers = (rng.standard_normal((side >> n, side >> n, 3), np.float32) for n in range(1, 8))
    return (128 + 20 * sum(cv2.resize(own, (side, side)) for own in layers)).clip(0, 255).astype(np.uint8)


def main() -> None:
    parts = {"retrieval": retrieval, "map": on_a_map, "large-map": large_map}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--picture", type=Path, help="a square orthophoto, at least 4,096 px across")
    options = parser.parse_args()
    logging.getLogger("geobench").setLevel(logging.ERROR)
    keep_freed_memory()  # as the command line does
    picture = np.asarray(Image.open(options.picture)) if options.picture else generated_picture()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            print(*parts[name](Path(folder), picture), sep="\n", flush=True)


if __name__ == "__main__":
    main()

"""Gallery tiles that are cut from a large map as they are needed."""

import tracemalloc

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.windows import Window

from fakes import write_map
from geobench.api import GeobenchError
from geobench.tasks import load_task
from geobench_tasks import map_tiles
from geobench_tasks.map_tiles import MapFile, MapTile
from geobench_tasks.uav_visloc import FlightMap


@pytest.mark.parametrize("options", [{}, {"tiled": True, "compress": "lzw"}], ids=["striped", "tiled"])
@pytest.mark.parametrize(("shrink", "size"), [(2, (652, 539)), (4, (326, 270))])
def test_tiles_are_those_of_the_whole_map_resized(tmp_path, options, shrink, size):
    path = write_map(tmp_path / "map.tif", 1303, 1077, **options)
    file, whole = MapFile.of(path), Image.open(path)
    for step in ((size[0], 1077), size):
        whole = whole.resize(step, Image.Resampling.LANCZOS)
    assert file.is_striped == (not options)
    for column, row in np.ndindex(size[0] // 256 + 1, size[1] // 256 + 1):
        expected = whole.crop((256 * column, 256 * row, 256 * column + 256, 256 * row + 256))
        difference = abs(np.asarray(MapTile(file, shrink, column, row)(None), int) - np.asarray(expected))
        assert difference.max() <= 2  # Pillow rounds the box to float32
        assert difference.mean() < 0.01


def test_maps_of_the_real_size_are_tiled_in_little_memory(tmp_path):
    maps = []
    for flight, size in (("03", (35_092, 24_308)), ("04", (18_093, 38_408))):
        path = tmp_path / f"{flight}.tif"
        with rasterio.open(path, "w", "GTiff", *size, 3, dtype="uint8", tiled=True, sparse_ok=True) as file:
            file.write(np.full((3, 600, 600), 200, np.uint8), window=Window(size[0] - 600, size[1] - 600, 600, 600))
        maps.append(FlightMap(flight, MapFile.of(path), (32.355491, 119.805926), (32.29029, 119.900052)))
    tiles, others = ([*own.tiles()] for own in maps)
    assert len(tiles + others) == load_task("uav-visloc-cross").release.parts["drone2sat_gallery"].images
    assert (tiles[0].id, tiles[-1].id) == ("03_6_000_000.png", "03_7_068_047.png")
    assert tiles[-1].coordinates == pytest.approx((32.2902578, 119.8999984), abs=1e-7)
    tracemalloc.start()
    corner = np.asarray(tiles[-1].render(None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (corner[:122, :138] == 200).all()
    assert np.count_nonzero(corner) == 122 * 138 * 3
    assert peak < 10_000_000


def test_a_damaged_or_changed_map_is_named(tmp_path):
    path = write_map(tmp_path / "map.tif", 600, 600, tiled=True)
    before = MapFile.of(path)
    with pytest.raises(GeobenchError, match="changed during the run"):
        write_map(path, 600, 600, seed=1, tiled=True)
        MapTile(before, 2, 0, 0)(None)
    path.write_bytes(path.read_bytes()[:300_000])
    with pytest.raises(GeobenchError, match=r"Cannot read the map .*map\.tif"):
        MapTile(MapFile.of(path), 2, 0, 0)(None)
    Image.new("L", (8, 8)).save(path)
    with pytest.raises(GeobenchError, match="not 8-bit RGB"):
        MapFile.of(path)


def test_a_row_of_tiles_reads_a_striped_map_once(tmp_path):
    file, before = MapFile.of(write_map(tmp_path / "map.tif", 2000, 80)), map_tiles._whole_rows.cache_info().misses
    for column in range(4):
        MapTile(file, 2, column, 0)(None)
    assert map_tiles._whole_rows.cache_info().misses == before + 1

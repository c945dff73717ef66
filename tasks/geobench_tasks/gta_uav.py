"""GTA-UAV (Ji et al., Game4Loc, AAAI 2025)."""

import re
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from geobench.api import GeobenchError, Sample, find_folder, image_files
from geobench_tasks.overlaps import Overlaps, OverlapsConfig, Part, Photo
from geobench_tasks.place_folders import files_by_name, required_folder

_MAP_METRES, _TILE_PIXELS = 24_576 * 0.45, 256
_METRES_PER_DEGREE_NORTH, _METRES_PER_DEGREE_EAST = 110_574.276, 111_319.491  # at the equator


def tile_centre(name: str) -> tuple[float, float]:
    """In the game's metres, from a name such as 4_0_6_13. The second grows downwards."""
    zoom, offset, x, y = map(int, name.split("_"))
    side, start = _MAP_METRES / 2**zoom, 0.5 + offset / _TILE_PIXELS
    return side * (x + start), side * (y + start)


def on_earth(x: float, y: float) -> tuple[float, float]:
    """The game's map is laid beside latitude and longitude 0, where its distances hold to about a centimetre."""
    return -y / _METRES_PER_DEGREE_NORTH, x / _METRES_PER_DEGREE_EAST


class _Metadata(BaseModel):
    height: FiniteFloat | None = None


class _Entry(BaseModel):
    drone_img_dir: str
    drone_img_name: str
    drone_loc_x_y: tuple[FiniteFloat, FiniteFloat]
    pair_pos_sate_img_list: list[str]
    pair_pos_sate_weight_list: list[FiniteFloat]
    pair_pos_semipos_sate_img_list: list[str]
    pair_pos_semipos_sate_weight_list: list[FiniteFloat]
    drone_metadata: _Metadata = _Metadata()


class GtaUavConfig(OverlapsConfig):
    area: Literal["same", "cross"]
    """Which of the download's two splits is read."""


class GtaUav(Overlaps):
    """Reads drone/images, satellite, and the lists {same,cross}-area-drone2sate-{train,test}.json."""

    config: GtaUavConfig
    folders = ("GTA-UAV-LR", "GTA-UAV", "GTA-UAV-HR")
    how_to_get = "Download GTA-UAV from https://huggingface.co/datasets/Yux1ang/GTA-UAV-LR and unpack it."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return find_folder(folder, "satellite") is not None

    @cached_property
    def tiles(self) -> dict[str, Sample]:
        tiles = {}
        for file in image_files(required_folder(self.root, "satellite")):
            if not re.fullmatch(r"\d\d?_\d+_\d+_\d+", file.stem):
                raise GeobenchError(f"{file} is not named <zoom>_<offset>_<x>_<y>, as a tile is. Move or remove it.")
            name, centre = _tile_id(file.name), on_earth(*tile_centre(file.stem))
            tiles[name] = Sample(name, "satellite", file.stem, file, coordinates=centre, ignore_exif=True)
        return tiles

    def photos(self, part: Part) -> list[Photo]:
        name = f"{self.config.area}-area-drone2sate-{part}.json"
        if not (file := files_by_name(self.root).get(name)):
            raise GeobenchError(f"This run needs {self.root / name}, which does not exist. {self.how_to_get}")
        files_in = cache(lambda folder: files_by_name(required_folder(self.root, folder)))
        photos = {}
        for entry in _read_entries(file):
            name = f"{entry.drone_img_dir}/{entry.drone_img_name}"
            if not (path := files_in(entry.drone_img_dir).get(entry.drone_img_name.lower())):
                raise GeobenchError(f"{file} lists {name}, which does not exist. Unpack the whole download.")
            tiles = [*map(_tile_id, entry.pair_pos_sate_img_list + entry.pair_pos_semipos_sate_img_list)]
            weights = entry.pair_pos_sate_weight_list + entry.pair_pos_semipos_sate_weight_list
            if len(tiles) != len(weights):
                raise GeobenchError(f"In {file}, {name} does not have one weight for each tile. Download it again.")
            if absent := [tile for tile in tiles if tile not in self.tiles]:
                raise GeobenchError(f"{file} lists {absent[0]}, which does not exist. Unpack the whole download.")
            name, centre, height = name.lower(), on_earth(*entry.drone_loc_x_y), entry.drone_metadata.height
            priors = {} if height is None else {"height": height}
            sample = Sample(name, "drone", name, path, coordinates=centre, ignore_exif=True, priors=priors)
            overlaps = dict(zip(tiles, weights, strict=True))
            photos[name] = Photo(sample, overlaps, tiles[: len(entry.pair_pos_sate_img_list)])
        return [photos[name] for name in sorted(photos)]


def _tile_id(file_name: str) -> str:
    return f"satellite/{file_name.lower()}"


def _read_entries(file: Path) -> list[_Entry]:
    try:
        return TypeAdapter(list[_Entry]).validate_json(file.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        where = f" (entry {', '.join(map(str, first['loc']))})" if first["loc"] else ""
        raise GeobenchError(f"{file} is not a list of GTA-UAV's photos: {first['msg']}{where}.") from error

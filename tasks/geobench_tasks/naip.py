"""NAIP tiles from the urban tree detection data (Ventura et al., 2024; imagery USDA NAIP; CC BY 4.0)."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pydantic import Field

from geobench.api import Config, Dataset, GeobenchError, Sample, Split, find_folder, image_files
from geobench_tasks.tile_views import CentreView, TiltedView

_TILE_NAME = re.compile(r"(?P<city>[a-z_]+)_(?P<year>\d{4})_(?P<number>\d+)")
Places = list[tuple[str, dict[int, Path]]]
"""Each with its tiles by year."""


class NaipConfig(Config):
    train_cities: tuple[str, ...]
    test_cities: tuple[str, ...]
    distractor_cities: tuple[str, ...]
    """Their places are in both galleries, and no query shows them."""
    train_views: int = Field(ge=1)
    """Drone views rendered from each earlier training tile."""
    test_views: int = Field(ge=1)
    """Drone views rendered from each earlier test tile."""


class Naip(Dataset):
    """The middle of a place's latest tile is its satellite view. Drone views are simulated from earlier tiles."""

    config: NaipConfig
    folders = ("naip", "urban-tree-detection-data", "urban-tree-detection-data-main")
    how_to_get = "Get the tiles with: git clone https://github.com/jonathanventura/urban-tree-detection-data"

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return any(_TILE_NAME.fullmatch(file.stem.lower()) for file in _tile_files(folder))

    @cached_property
    def _tiles(self) -> dict[str, dict[str, dict[int, Path]]]:
        """By city, place and year."""
        tiles: dict[str, dict[str, dict[int, Path]]] = defaultdict(lambda: defaultdict(dict))
        for file in _tile_files(self.root):
            name = _TILE_NAME.fullmatch(file.stem.lower())
            if name is None:
                raise GeobenchError(f"{file} is not named <city>_<year>_<number>. Rename or remove it.")
            years = tiles[name["city"]][f"{name['city']}_{int(name['number']):03d}"]
            if (other := years.setdefault(int(name["year"]), file)) != file:
                raise GeobenchError(f"{other} and {file} are the same tile. Keep one of them.")
        return tiles

    def _places(self, cities: Iterable[str]) -> Places:
        return [place for city in cities for place in sorted(self._tiles[city].items())]

    def _satellites(self, cities: Iterable[str]) -> list[Sample]:
        return [
            Sample(f"{place}/{max(years)}", "satellite", place, years[max(years)], CentreView())
            for place, years in self._places(cities)
        ]

    def _drones(self, cities: Iterable[str], views: int, from_any_year: bool = False) -> list[Sample]:
        return [
            Sample(name := f"{place}/{year}/{view}", "drone", place, years[year], TiltedView(name))
            for place, years in self._places(cities)
            for year in sorted(years)
            if from_any_year or year < max(years)
            for view in range(views)
        ]

    def train(self) -> list[Sample]:
        cities = self.config.train_cities
        return self._satellites(cities) + self._drones(cities, self.config.train_views)

    def test(self) -> dict[str, Split]:
        config = self.config
        drones = self._drones(config.test_cities, config.test_views)
        satellites = self._satellites(config.test_cities)
        flown = {sample.place for sample in drones}
        # The distractor cities have one year only. No query shows them, so that year may serve both views.
        other_drones = self._drones(config.distractor_cities, config.test_views, from_any_year=True)
        return {
            "drone2sat": Split(drones, satellites + self._satellites(config.distractor_cities)),
            "sat2drone": Split([sample for sample in satellites if sample.place in flown], drones + other_drones),
        }


def _tile_files(root: Path) -> list[Path]:
    return image_files(find_folder(root, "images") or root)

"""NAIP's latest tiles as a map, on which simulated photos of earlier years are to be found."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from geobench.api import GeobenchError, MapFile, Sample, Split
from geobench.api.tables import KeyColumn, Table
from geobench.engine.geodesy import LocalFrame
from geobench.engine.maps import georeference_of
from geobench_tasks.naip import Naip, Places
from geobench_tasks.tile_views import OffCentreView

_ORIGINS = "origins.csv"


class NaipMap(Naip):
    """Trains as `naip` does. A query is cut from anywhere in an earlier tile, and comes with no priors."""

    @cached_property
    def _origins(self) -> dict[str, tuple[str, tuple[float, ...]]]:
        """Copies of the tiles in another format keep their corners in a table."""
        if not (file := self.root / _ORIGINS).is_file():
            return {}
        table = Table([file], KeyColumn(["image"], []))
        columns: list[list[Any]] = [table.take(key, str) for key in table.named(("image", "epsg"))]
        columns += [table.take(key, float) for key in table.named(("leftm", "topm", "metresperpixel"))]
        if len(columns) < 5:
            raise GeobenchError(f"{file} needs the columns image, epsg, left_m, top_m and metres_per_pixel.")
        return {
            name: (f"EPSG:{code}", (step, 0, left, 0, -step, top))
            for name, code, left, top, step in zip(*columns, strict=True)
        }

    def _file(self, path: Path) -> MapFile:
        return MapFile(path, *self._origins.get(path.stem, ()))

    def _query(self, name: str, place: str, tile: Path) -> Sample:
        camera, target = (view := OffCentreView(name)).shot()
        turn = math.radians(camera.heading)
        shares = (1 + np.array([target, np.add(target, (math.sin(turn) / 9, -math.cos(turn) / 9))])) / 2
        centre, ahead = georeference_of(self._file(tile)).degrees(shares).tolist()
        east, south = LocalFrame(*centre).to_metres(ahead)  # the tile's own north is not the true one
        heading, position = (
            round(math.degrees(math.atan2(east, -south)) % 360, 2),
            (round(centre[0], 7), round(centre[1], 7)),
        )
        return Sample(name, "drone", place, tile, view, position, heading=heading)

    def test(self) -> dict[str, Split]:
        return self._on_map(self._places(self.config.test_cities), self._places(self.config.distractor_cities))

    def hold_out(self, samples: Sequence[Sample]) -> dict[str, Split]:
        names = {sample.place for sample in samples}
        return self._on_map([place for place in self._places(self.config.train_cities) if place[0] in names], [])

    def _on_map(self, asked: Places, others: Places) -> dict[str, Split]:
        queries = [
            self._query(f"{place}/{year}/{view}", place, years[year])
            for place, years in asked
            for year in sorted(years)[:-1]
            for view in range(self.config.test_views)
        ]
        return {"drone2map": Split(queries, map=[self._file(years[max(years)]) for _, years in (*asked, *others)])}

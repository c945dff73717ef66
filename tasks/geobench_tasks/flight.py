"""Your own map and geotagged photos."""

import logging
from functools import cached_property
from pathlib import Path

from geobench.api import Config, Dataset, GeobenchError, MapFile, Sample, Split, images_below
from geobench.engine.maps import georeference_of, is_georeferenced, map_files
from geobench.engine.metadata import read_metadata
from geobench.engine.threads import map_quick

log = logging.getLogger("geobench.tasks")


class FlightConfig(Config):
    map: str | None = None
    """The map's file or its folder of tiles, if the data's folder holds several or none."""


class Flight(Dataset):
    """One georeferenced map, or a subfolder of its tiles, and photos with a GPS position, in any subfolders."""

    config: FlightConfig
    folders = ("flight",)
    how_to_get = "Put a GeoTIFF map and your drone's photos, with their GPS tags, into one folder."

    @cached_property
    def _files(self) -> tuple[list[Path], list[Path]]:
        """The georeferenced images, and the others."""
        files = [*images_below(self.root)]
        maps = {file for file in files if is_georeferenced(file)}
        return sorted(maps), [file for file in files if file not in maps]

    def _map(self) -> list[MapFile]:
        maps, others = self._files
        if self.config.map:
            return map_files(self.root / Path(self.config.map).expanduser())
        if not maps:
            for file in (
                file for file in others if file.suffix.lower() in (".tif", ".tiff") or "map" in file.stem.lower()
            ):
                georeference_of(MapFile(file))  # which says what it lacks
            raise GeobenchError(f"There is no georeferenced map in {self.root}. {self.how_to_get}")
        if len(maps) > 1 and (
            maps[0].parent == self.root or len({file.relative_to(self.root).parts[0] for file in maps}) > 1
        ):
            raise GeobenchError(
                f"Both {maps[0]} and {maps[-1]} could be the map. Name it with --set task.map=FILE, "
                "or put a map's tiles into a folder of their own."
            )
        return [*map(MapFile, maps)]

    def train(self) -> list[Sample]:
        raise GeobenchError(
            "A flight has no training images. Train the method on another task, and pass its weights as --checkpoint."
        )

    def test(self) -> dict[str, Split]:
        files, (_, photos), queries, untagged = self._map(), self._files, [], []
        for photo, metadata in zip(photos, map_quick(read_metadata, photos), strict=True):
            name = photo.relative_to(self.root).as_posix()
            if position := metadata.ground_position:
                queries.append(Sample(name, "drone", name, photo, coordinates=position, priors=metadata.priors))
            else:
                untagged.append(name)
        if not queries:
            raise GeobenchError(
                f"No photo in {self.root} has a GPS position to score against. `geobench locate` needs none."
            )
        if untagged:
            log.warning("%d images, such as %s, have no GPS position and are left out.", len(untagged), untagged[0])
        return {"drone2map": Split(queries, map=files)}

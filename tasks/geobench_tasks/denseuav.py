"""DenseUAV (Dai et al., IEEE TIP 2023)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from geobench.api import Dataset, GeobenchError, Sample, Split, find_folder
from geobench_tasks.place_folders import files_by_name, place_name, read_directions, read_training

_DIGITS = 6
_IMAGE = re.compile(r"([^/\\\s\"]+)[/\\][^/\\]+?\.(?:tiff?|jpe?g|png)\b", re.IGNORECASE)
_DEGREES = re.compile(r"\b([EWNS]) ?(-?\d+(?:[.,]\d+)?)", re.IGNORECASE)


class DenseUav(Dataset):
    """Drone queries against a dense satellite gallery that holds the training places too. Places have coordinates."""

    folders = ("DenseUAV",)
    how_to_get = "Download DenseUAV from https://huggingface.co/datasets/Dmmm997/DenseUAV and unpack it."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return any(find_folder(folder, part) for part in ("train", "test"))

    def train(self) -> list[Sample]:
        return read_training(self.root, "train", _DIGITS)

    def test(self) -> dict[str, Split]:
        splits = read_directions(self.root, "test", ("drone2sat",), _DIGITS)
        return {name: Split(self._located(s.queries), self._located(s.gallery)) for name, s in splits.items()}

    @cached_property
    def _coordinates(self) -> dict[str, tuple[float, float]]:
        files = files_by_name(self.root)
        names = ["dense_gps_all.txt"] if "dense_gps_all.txt" in files else ["dense_gps_train.txt", "dense_gps_test.txt"]
        return {place: at for name in names if name in files for place, at in read_gps(files[name]).items()}

    def _located(self, samples: Sequence[Sample]) -> list[Sample]:
        if unknown := sorted({sample.place for sample in samples} - self._coordinates.keys()):
            raise GeobenchError(
                f"{len(unknown):,} places, such as {unknown[0]}, have no coordinates. "
                f"The download's Dense_GPS_ALL.txt must be in {self.root} and list them."
            )
        return [replace(sample, coordinates=self._coordinates[sample.place]) for sample in samples]


def read_gps(file: Path) -> dict[str, tuple[float, float]]:
    """Latitude and longitude by place, from lines `<path> E<longitude> N<latitude> <height>`.

    As in the official code, only the path's last folder counts, and a place's last line wins.
    """
    coordinates = {}
    for number, line in enumerate(file.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if image := _IMAGE.search(line):
            degrees = {
                "longitude" if side in "EWew" else "latitude": float(value.replace(",", ".")) * (-1) ** (side in "WSws")
                for side, value in _DEGREES.findall(line, image.end())
            }
            if len(degrees) < 2 or abs(degrees["latitude"]) > 90 or abs(degrees["longitude"]) > 180:
                raise GeobenchError(f"Line {number} of {file} must read <path> E<longitude> N<latitude>: {line[:200]}")
            coordinates[place_name(image[1], _DIGITS)] = degrees["latitude"], degrees["longitude"]
    return coordinates

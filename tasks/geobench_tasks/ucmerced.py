"""UC Merced land use (Yang and Newsam, 2010) with the 17 labels of Chaudhuri, Demir, Chaudhuri and Bruzzone (2018)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from geobench.api import Config, Dataset, GeobenchError, Sample, Split, find_folder
from geobench_tasks.label_table import read_label_table
from geobench_tasks.photos import halves

_TABLE = "landuse_multilabeled"
TWINS = ("airplane01", "airplane02")
"""The release has one photo twice, so neither may validate while the other trains."""


class UcMercedConfig(Config):
    validation: bool = False
    """Split the training half once more, and use no test photo."""


def scene_of(sample: Sample) -> str:
    return sample.id.rstrip("0123456789")


class UcMerced(Dataset):
    """2,100 photos in 21 scene classes. A fixed random half of each class is for training."""

    config: UcMercedConfig
    folders = ("UCMerced_LandUse", "uc-merced", "ucmerced")
    how_to_get = (
        "Unpack UCMerced_LandUse.zip from http://weegee.vision.ucmerced.edu/datasets/landuse.html, and put "
        "LandUse_Multilabeled.txt from https://bigearth.eu/datasets beside its Images folder."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return find_folder(folder, "Images") is not None

    @cached_property
    def _table(self) -> tuple[list[str], list[Sample], list[Sample]]:
        near = (file for folder in (self.root, self.root.parent) for file in sorted(folder.iterdir()))
        table = next(
            (f for f in near if f.stem.lower() == _TABLE and f.suffix.lower() in (".txt", ".csv", ".tsv")), None
        )
        if table is None:
            raise GeobenchError(f"There is no LandUse_Multilabeled.txt in {self.root}. {self.how_to_get}")
        names, photos, _ = read_label_table([table], find_folder(self.root, "Images") or self.root)
        scenes = defaultdict(list)
        for photo in photos:
            name = Path(photo.id).stem.lower()
            scenes[name.rstrip("0123456789")].append(replace(photo, id=name, place=name, ignore_exif=True))
        parts = [halves(scene) for _, scene in sorted(scenes.items())]
        if self.config.validation:
            parts = [
                ([s for n, s in enumerate(train) if n % 3], [s for s in train[::3] if s.id != TWINS[0]])
                for train, _ in parts
            ]
        return names, [s for train, _ in parts for s in train], [s for _, test in parts for s in test]

    def labels(self) -> list[str]:
        return self._table[0]

    def train(self) -> list[Sample]:
        return self._table[1]

    def test(self) -> dict[str, Split]:
        return {"test": Split(self._table[2])}

    def hold_out(self, samples: Sequence[Sample]) -> dict[str, Split]:
        return super().hold_out([sample for sample in samples if sample.id not in TWINS])

"""University-1652 (Zheng, Wei and Yang, ACM Multimedia 2020)."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from geobench.api import Config, Dataset, Sample, Split, find_folder
from geobench_tasks.place_folders import read_directions, read_places, read_training


class University1652Config(Config):
    directions: tuple[Literal["drone2sat", "sat2drone"], ...] = ("drone2sat", "sat2drone")
    """The splits to test."""


class _Download(Dataset):
    folders = ("University-Release", "University-1652", "University1652")
    how_to_get = (
        "University-1652 is given on request, for research. Email its authors as described at "
        "https://github.com/layumi/University1652-Baseline/blob/master/Request.md and unpack the archive."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return any(find_folder(folder, part) for part in ("train", "test"))


class University1652(_Download):
    """Reads train/{drone,satellite} and test/{query,gallery}_{drone,satellite}, or those of them that a run needs."""

    config: University1652Config

    def train(self) -> list[Sample]:
        return read_training(self.root, "train")

    def test(self) -> dict[str, Split]:
        return read_directions(self.root, "test", self.config.directions)


class StreetConfig(Config):
    directions: tuple[Literal["street2sat", "sat2street"], ...] = ("street2sat", "sat2street")
    """The splits to test."""
    train_on: tuple[Literal["street", "google", "drone"], ...] = Field(("street",), min_length=1)
    """The folders of train/ that are paired with its satellite images. `google` holds noisy web images."""


class StreetViews(_Download):
    """Reads train/{street,satellite} and test/{query,gallery}_{street,satellite}. Each street photo is a query."""

    config: StreetConfig

    def train(self) -> list[Sample]:
        views = {"satellite": "satellite", "street": "street", "google": "street", "drone": "drone"}
        used = [folder for folder in views if folder in ("satellite", *self.config.train_on)]
        return [sample for folder in used for sample in read_places(self.root, f"train/{folder}", views[folder])]

    def test(self) -> dict[str, Split]:
        return read_directions(self.root, "test", self.config.directions)

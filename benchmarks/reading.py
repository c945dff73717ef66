"""Tables beside `pandas.read_csv` and one `stat` for each file, and images beside Pillow alone."""

import argparse
import logging
import os
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from PIL import Image
from tabulate import tabulate
from timing import median_seconds, write_jpegs

from geobench.engine.decoding import decode
from geobench_tasks.photos import Photos
from geobench_tasks.places import Places

LABELS = [f"label{number}" for number in range(17)]


def write_tables(root: Path, rows: int) -> list[str]:
    """Empty files, since listing a dataset opens none."""
    rng = random.Random(0)
    names = [f"{'drone' if row % 10 else 'satellite'}/{row // 1000:04d}/{row:07d}.jpg" for row in range(rows)]
    for folder in {name.rpartition("/")[0] for name in names}:
        (root / folder).mkdir(parents=True)
    for name in names:
        os.close(os.open(f"{root}/{name}", os.O_CREAT))
    splits = [("train", "test")[row // 10 % 2] for row in range(rows)]
    lists = [";".join(rng.sample(LABELS, rng.randint(1, 4))) for _ in names]
    pd.DataFrame({"image": names, "labels": lists, "split": splits}).to_csv(root / "lists.csv", index=False)
    stems = pd.DataFrame({"image_name": [name[-11:-4] for name in names], "tags": lists})
    stems.replace({"tags": {";": " "}}, regex=True).to_csv(root / "stems.csv", index=False)
    flags = {label: [int(rng.random() < 0.2) for _ in names] for label in LABELS}
    pd.DataFrame({"image": names, "split": splits} | flags).to_csv(root / "flags.csv", index=False)
    places = {"path": names, "place": [f"p{row // 10}" for row in range(rows)], "split": splits}
    places |= {"view": [name.partition("/")[0] for name in names]}
    places |= {axis: [round(rng.uniform(39, 40), 7) for _ in names] for axis in ("latitude", "longitude")}
    pd.DataFrame(places).to_csv(root / "places.csv", index=False)
    return names


def plain(table: Path, names: list[str]) -> None:
    pd.read_csv(table)
    for name in names:
        os.stat(f"{table.parent}/{name}")  # noqa: PTH116


def listed(kind: type[Photos | Places], table: Path) -> None:
    dataset = kind(kind.configure({}), table)
    dataset.train(), dataset.test()


def table_rows(sizes: list[int]) -> list[list[str]]:
    rows = []
    kinds = {"lists": Photos, "stems": Photos, "flags": Photos, "places": Places}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            names = write_tables(Path(folder), size)
            for name, kind in kinds.items():
                table = Path(folder, f"{name}.csv")
                ours, theirs = map(median_seconds, (partial(listed, kind, table), partial(plain, table, names)))
                rows.append([f"{name}, {size:,} rows", f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"])
    return rows


def image_rows() -> list[list[str]]:
    def pillow(file: Path) -> None:
        with Image.open(file) as image:
            image.load()

    def read_all(read: Callable[[Path], object], files: list[Path]) -> None:
        for file in files:
            read(file)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        photos = write_jpegs(Path(folder), 20)
        for suffix in (".jpg", ".png", ".tif", ".jp2"):
            files = [photo.with_name(f"copy-{photo.stem}{suffix}") for photo in photos]
            for photo, file in zip(photos, files, strict=True):
                Image.open(photo).save(file)
            ours, theirs = (median_seconds(partial(read_all, read, files), 9) for read in (decode, pillow))
            each = (f"{1e3 * seconds / len(files):.2f} ms" for seconds in (ours, theirs))
            rows.append([f"{suffix}, 512 px", *each, f"{ours / theirs:.2f}"])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    logging.disable(logging.WARNING)
    print(
        tabulate(table_rows(parser.parse_args().rows) + image_rows(), ["Work", "geobench", "Plain", "Ratio"], "github")
    )

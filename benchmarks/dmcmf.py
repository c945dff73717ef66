"""Times DMCMF: a large photo to graphlets, the fit as graphlets grow, and testing with binary or real codes.

Give photos as arguments to time those, in place of a generated one.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate
from timing import each_in_a_new_process, median_seconds, peak_mebibytes, write_jpegs

from geobench.api import Runtime, Sample, Training
from geobench.engine.images import ImageList, PerturbedSample
from geobench_plugins.categorization.dmcmf.graphlets import Graphlets
from geobench_plugins.categorization.dmcmf.method import Dmcmf
from geobench_plugins.categorization.dmcmf.patches import extract_patches

GRAPHLETS_PER_PHOTO = 48


class RandomPatches:
    """Stands in for photos whose patch features are in the cache."""

    def __init__(self, photos: int) -> None:
        rng = np.random.default_rng(0)
        self.labels = rng.random((photos, 17)) < 0.2
        corners = rng.uniform(0, 0.75, (photos, 16, 2))
        looks = (self.labels @ rng.standard_normal((17, 137)))[:, None] + 8 * rng.standard_normal((photos, 16, 137))
        self.rows = np.concatenate([corners, corners + 0.25, looks], axis=2, dtype=np.float32)

    def features(self, extractor):
        return list(self.rows)


def fitted(images: RandomPatches, **settings) -> Dmcmf:
    method = Dmcmf(Dmcmf.configure(settings), Runtime())
    method.fit(Training([], images, Path(), images.labels))
    return method


def to_graphlets(file: Path) -> tuple[str, str, str]:
    images = ImageList([PerturbedSample(Sample("", "photo", "", file))])
    seconds = median_seconds(
        lambda: Graphlets.build(*extract_patches(images, Dmcmf.configure({}), Runtime()), 5, "stacked", 0)
    )
    width, height = Image.open(file).size
    return (
        f"{file.suffix} of {width:,} x {height:,} px to graphlets",
        f"{seconds:.2f} s",
        f"{peak_mebibytes():,.0f} MiB in all",
    )


def fit(graphlets: int) -> tuple[str, str, str]:
    fitted(RandomPatches(20))  # pays for the imports
    before, started = peak_mebibytes(), time.perf_counter()
    fitted(RandomPatches(graphlets // GRAPHLETS_PER_PHOTO))
    return (
        f"Fit on {graphlets:,} graphlets",
        f"{time.perf_counter() - started:.1f} s",
        f"{peak_mebibytes() - before:,.0f} MiB more",
    )


def predict(settings: dict) -> tuple[str, str, str]:
    method, images = fitted(RandomPatches(840), sweeps=1, **settings), RandomPatches(1050)
    return (
        f"Patches to scores, 1,050 photos, {settings or 'default'}",
        f"{median_seconds(lambda: method.predict(images)):.2f} s",
        "",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(name) for name in sys.argv[1:]]
        if not files:
            files = write_jpegs(Path(folder), 1)
            Image.fromarray(np.tile(np.asarray(Image.open(files[0])), (11, 11, 1))).save(files[0], quality=90)
        jobs = [(to_graphlets, file) for file in files] + [(fit, count) for count in (30_000, 100_000, 300_000)]
        jobs += [(predict, settings) for settings in ({}, {"binary": False}, {"distance": "jaccard"})]
        rows = each_in_a_new_process(jobs)
    print(tabulate(rows, ["Work", "Time", "Peak memory"], "github"))


if __name__ == "__main__":
    main()

"""How far a retrieval's first result lies from the photo, in metres."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import geobench
from fakes import write_picture
from geobench.api import Method
from geobench.results.store import Store
from helpers import Thumbnail, thumbnails

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.fixture
def lost_flights(tmp_path):
    """Eight places 111 m apart. The first result of some queries can be made a distractor without coordinates."""

    def write(misses):
        lines = ["path,place,view,split,latitude,longitude"]
        for place in range(8):
            write_picture(tmp_path / f"own/tile{place}.png", place)
            write_picture(tmp_path / f"own/photo{place}.png", 100 if place < misses else place + (place == 6), view=1)
            lines += [
                f"{name}{place}.png,{place},{view},test,{place / 1000},20"
                for name, view in (("tile", "satellite"), ("photo", "drone"))
            ]
        write_picture(tmp_path / "extra/far.png", 100)
        (tmp_path / "own/manifest.csv").write_text("\n".join(lines))
        return tmp_path / "own"

    return write


@pytest.mark.parametrize(
    ("misses", "errors"), [(0, {"mean": 111.319 / 8, "median": 0}), (3, {"median": 111.319 / 2}), (6, {})]
)
def test_a_first_result_without_coordinates_counts_as_the_worst(misses, errors, lost_flights):
    record = geobench.run(Thumbnail, "places", data=lost_flights(misses), distractors="extra", mlflow=False)
    found = {s.metric.partition("_")[0]: s.value for s in record.position_errors if s.split == "drone2sat"}
    assert found == pytest.approx(errors, abs=1e-3)
    text = Store().record_path("places", record.id).read_text()
    assert json.loads(text, parse_constant=pytest.fail) and Store().records() == [record]


def test_a_task_can_rank_by_metres_and_a_withheld_score_comes_last(lost_flights):
    class Constant(Method):
        def embed(self, images):
            return np.ones((len(images), 1))

    class Mirrored(Method):
        def embed(self, images):
            return thumbnails(images) * np.where(np.array(images.views) == "drone", -1, 1)[:, None]

    Path("metres.toml").write_text(
        'version = 1\nsummary = "M"\nprotocol = "retrieval"\ndataset = "places"\nrank_by = "median_error_metres"'
    )
    for method in (Thumbnail, Constant, Mirrored):
        geobench.run(method, "metres.toml", data=lost_flights(6), distractors="extra", mlflow=False)
    table = Path("geobench-out/leaderboards/metres.md").read_text().split("\n## ")[1]
    assert re.search(r"\| Method +\| median error, m", table)
    rows = re.findall(r"^\| (\d?)[ ≈]+\| (\w+) +\| ([\w.]+)", table, re.M)
    assert rows[2] == ("", "thumbnail", "withheld")
    assert float(rows[0][2]) < float(rows[1][2])
    assert geobench.report(mlflow=False) and geobench.compare("constant", "thumbnail").differences

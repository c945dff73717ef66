from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fakes import write_naip
from geobench.tasks import load_task
from geobench_tasks.camera import Camera
from geobench_tasks.naip import Naip
from geobench_tasks.tile_views import TiltedView
from geobench_tasks.town import Town
from geobench_tasks.town_view import TownView
from helpers import run_tiny


def dataset(kind, task, root=Path()):
    return kind(kind.configure(load_task(task).options), root)


def places(samples):
    return {sample.place for sample in samples}


def test_camera_geometry():
    above = Camera(heading=0, tilt=0, distance=10, field_of_view=90)
    np.testing.assert_allclose(above.footprint(), [[-10, -10], [10, -10], [10, 10], [-10, 10]], atol=1e-9)
    eastward = Camera(heading=90, tilt=30, distance=10, field_of_view=30)
    height, behind = 10 * np.cos(np.radians(30)), 5
    assert eastward.footprint()[0, 0] == pytest.approx(height * np.tan(np.radians(45)) - behind)
    foot, top = eastward.project([[0, 0, 0], [0, 0, 1]])
    assert foot == pytest.approx([0.5, 0.5])
    assert top[1] < foot[1]


@given(st.text(max_size=8))
def test_a_tilted_view_stays_on_the_tile_and_looks_at_its_centre(seed):
    tile = np.full((64, 64, 3), 255, np.uint8)
    tile[30:34, 30:34, 1] = 0
    view = np.asarray(TiltedView(seed)(Image.fromarray(tile)))
    assert (view[..., 0] == 255).all()
    assert np.argwhere(view[..., 1] < 128).mean(axis=0) == pytest.approx([31.5, 31.5], abs=1)


def test_naip_views_come_from_the_right_years_and_cities(tmp_path):
    naip = dataset(Naip, "naip", write_naip(tmp_path / "naip"))
    train, splits = naip.train(), naip.test()
    for sample in [*train, *splits["drone2sat"].queries, *splits["drone2sat"].gallery]:
        assert (
            ("_2020_" in sample.path.name)
            == (sample.view == "satellite")
            == (not isinstance(sample.render, TiltedView))
        )
    for split in splits.values():
        assert places(split.queries) < places(split.gallery)
        cities = ({place.rpartition("_")[0] for place in places(part)} for part in (train, split.gallery))
        assert set.isdisjoint(*cities)


def test_naip_val_uses_only_the_training_cities_of_naip():
    val, full = load_task("naip-val"), load_task("naip")
    used = [city for role in ("train", "test", "distractor") for city in val.options[f"{role}_cities"]]
    assert sorted(used) == full.options["train_cities"]
    assert val.budget == full.budget


def test_the_jpeg_copy_of_naip_is_marked_as_a_copy(shared):
    record = run_tiny("frozen", shared / "data/naip", "naip", {"image_size": 32})
    assert record.data.official is False
    assert all("JPEG copies" in text for text in record.data.differences)
    assert record.data.splits["drone2sat"].gallery == 215


def test_the_town_is_repeatable_and_keeps_training_places_apart():
    town = dataset(Town, "demo")
    assert places(town.train()).isdisjoint(places(town.test()["drone2sat"].gallery))
    assert TownView(1, 0.5)(None) == TownView(1, 0.5)(None) != TownView(2, 0.5)(None)


def test_settings_apply_in_the_order_method_budget_user():
    record = run_tiny("sdpl", None, "demo", {"epochs": 0, "image_size": 64})
    config = record.method.config
    assert (config["offset"], config["optimizer"], config["image_size"]) == (2, "adamw", 64)
    assert {"optimizer is adamw, not sgd", "epochs is 0, not 1000"} <= set(record.method.departures)
    assert record.data.synthetic
    assert "synthetic data" in Path("geobench-out/leaderboards/demo.md").read_text()

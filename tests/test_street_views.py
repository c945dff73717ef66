import re
from collections import Counter
from pathlib import Path

import pytest

from fakes import write_street_views, write_university1652
from geobench.pipeline.data import open_dataset
from geobench.tasks import load_task
from helpers import run_tiny

TASK = "university1652-street"


@pytest.fixture
def street(tmp_path):
    return write_street_views(tmp_path / "University-Release")


@pytest.mark.parametrize("method", ["lpn", "sample4geo"])
def test_each_street_photo_is_a_query_and_street_photos_train(street, method):
    record = run_tiny(method, street, TASK, perturb=["shift:x=100"])
    assert {name: (own.queries, own.gallery, own.views) for name, own in record.data.splits.items()} == {
        "street2sat": (8, 6, ("street", "satellite")),
        "sat2street": (4, 10, ("satellite", "street")),
    }
    assert (record.training.images, record.data.leaks) == (6 + 12, [])
    assert {"street2sat_queries: 8 images, not 2,579", "sat2street_gallery: 10 images, not 2,921"} < {
        *record.data.differences
    }
    quoted = Path(f"geobench-out/leaderboards/{TASK}.md").read_text().split("## Quoted from papers")[1]
    assert re.search(r"1\.20 .* 2\.52 .* 1\.14 .* 1\.41 .* possible", quoted)
    assert re.search(r"VICI .* 30\.21 .* possible", quoted)


def test_web_images_and_drone_views_can_train_too(street):
    train = open_dataset(load_task(TASK, {"train_on": ["drone", "google", "street"]}), street).train()
    assert Counter(sample.view for sample in train) == {"satellite": 6, "street": 16, "drone": 6}


def test_street_folders_leave_the_drone_task_as_it_is(street, tmp_path):
    plain = run_tiny("lpn", write_university1652(tmp_path / "plain", views=1))
    assert run_tiny("lpn", street).id == plain.id
    borrowed = run_tiny("lpn", street, TASK, checkpoint=Path("geobench-out", plain.weights.checkpoint))
    assert borrowed.transfer_from == "university1652"

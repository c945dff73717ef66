"""Plain PyTorch modules as methods, and results as data frames."""

import copy
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import geobench
from geobench.api import GeobenchError
from geobench.modules import method_of
from geobench.results.store import Store
from helpers import run_tiny, values
from processes import python

pytestmark = pytest.mark.usefixtures("own_registry")
NOTEBOOK = """
import torch
from torch import nn

POWER, TABLE = 1, torch.ones(48)

def squash(rows):
    return rows.abs() ** POWER * TABLE

class MyNet(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.rare, self.drop = nn.Conv2d(3, 3, 3), 1000.0, nn.Dropout()

    def forward(self, images):
        rows = squash(nn.functional.adaptive_avg_pool2d(self.drop(self.conv(images)), 4).flatten(1))
        return rows if float(rows.max()) < self.rare else rows + 1
"""


def notebook(*edit):
    exec(NOTEBOOK.replace(*edit) if edit else NOTEBOOK, cell := {"__name__": "notebook"})
    return cell


def run(module, data, **settings):
    return geobench.run(module, "university1652", data=data, settings={"image_size": 32} | settings, mlflow=False)


def test_a_timm_module_gets_its_own_preprocessing_and_is_left_as_it_was(university):
    model = timm.create_model("test_vit", num_classes=0).train()
    files, config = sorted(university.glob("test/query_drone/*/*"))[:3], model.pretrained_cfg
    rows = geobench.embed(model, files, device="cpu").features
    assert model.training
    resize = transforms.Resize(config["input_size"][1:], transforms.InterpolationMode.BICUBIC)
    plain = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])])
    expected = nn.functional.normalize(model.eval()(torch.stack([plain(Image.open(file)) for file in files])))
    np.testing.assert_allclose(rows, expected.detach(), atol=1e-5)
    assert run(model, university, image_size=64).name == "test_vit image_size=64"


def test_an_unchanged_module_reuses_its_scores_and_a_changed_one_never(university):
    first = run(net := notebook()["MyNet"](), university)
    assert (first.name, first.weights.parameters) == ("my-net image_size=32", 84)
    assert run(notebook()["MyNet"](), university) == first
    with torch.no_grad():
        net.conv.weight[0, 0, 0, 0] += 1e-6
    changed = run(net, university)
    assert changed.id != first.id
    assert changed.images_embedded == first.images_embedded > 0


@pytest.mark.parametrize(
    "edit",
    [
        ("POWER, TABLE = 1,", "POWER, TABLE = 1.000001,"),
        ("torch.ones(48)", "torch.ones(48) + 1e-6"),
        ("rows.abs() **", "rows.relu() **"),
        ("rows + 1", "rows + 2"),
        ("1000.0", "999.0"),
    ],
)
def test_globals_helpers_and_branches_not_taken_count(edit):
    def fingerprint(*edit):
        return method_of(notebook(*edit)["MyNet"]())[1].fingerprint

    assert fingerprint(*edit) != fingerprint() == fingerprint("class MyNet", "# a comment\nclass MyNet")


def test_a_module_is_the_same_in_another_process_and_inside_wrappers():
    code = NOTEBOOK + "from geobench.modules import method_of\nprint(method_of(MyNet())[1].fingerprint)"
    elsewhere = python(f"exec({code!r})").stdout.strip()  # as in a notebook, the class has no source file
    net = notebook()["MyNet"]()
    forms = net, copy.deepcopy(net).double(), nn.DataParallel(net), torch.compile(net, backend="eager")
    assert {method_of(own)[1].fingerprint for own in forms} == {elsewhere}


def test_a_module_can_be_named_checked_and_called_like_a_built_in(university):
    net = notebook()["MyNet"]()
    net.name = "sdpl"
    assert run(net, university).method.name == "sdpl-module"
    assert {finding.status for finding in geobench.check(net)} == {"pass"}


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Conv2d(3, 4, 3), r"one vector for each .* gives shape \[1, 4, 30, 30\]"),
        (nn.AdaptiveMaxPool2d(1, return_indices=True), "gives a tuple"),
        (nn.Sequential(nn.Flatten(), nn.Linear(300, 4)), "give that as the setting image_size"),
    ],
)
def test_a_module_that_gives_no_vectors_is_refused(module, message, university):
    with pytest.raises(GeobenchError, match=message):
        run(module, university)


def test_all_scores_load_as_a_data_frame(university):
    records = [run_tiny("frozen", university, seed=seed, perturb="blur") for seed in (0, 1)]
    frame = geobench.load_results()
    for record in records:
        own = frame[frame.id == record.id].set_index(["split", "condition", "metric"])
        assert own.value.to_dict() == values(record.all_scores)
        assert {*zip(own.seed, own.method, own.unit, strict=True)} == {(record.seed, "frozen", "%")}
    committed = geobench.load_results(out=Path(__file__).parents[1] / "leaderboards", task="naip")
    sdpl = committed[committed.task_version == 1].query(
        "name == 'sdpl' and split == 'drone2sat' and condition == 'clean' and metric == 'recall_at_1'"
    )
    assert sdpl.value.mean() == pytest.approx(65.35, abs=0.01)


def test_a_record_lists_its_queries_with_the_names_of_what_they_retrieved(university):
    record = run_tiny("frozen", university, perturb="blur")
    for own in (record, Store().records()[0]):
        queries = own.queries("drone2sat", "blur:severity=3")
        places = [[name.split("/")[-2] for name in names] for names in queries.retrieved]
        assert [own.index(place) + 1 for own, place in zip(places, queries.place, strict=True)] == [*queries["rank"]]
    assert len(record.queries("sat2drone")) == 4
    with pytest.raises(GeobenchError, match="condition of drone2sat"):
        record.queries(condition="fog")


def test_a_multi_label_record_has_columns_for_each_label():
    queries = run_tiny("prior", None, "demo-categories", {"task.photos": 40}).queries()
    assert queries.filter(like="truth: ").shape == queries.filter(like="scores: ").shape == (len(queries), 5)

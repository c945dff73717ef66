import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from timm.loss import AsymmetricLossMultiLabel

import geobench
from fakes import write_ucmerced
from geobench.api import GeobenchError
from geobench.engine.images import PerturbedSample
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench.tasks import load_task
from geobench_plugins.categorization import training as losses
from geobench_plugins.categorization.baselines import Prior
from geobench_plugins.categorization.dmcmf.method import Dmcmf
from geobench_plugins.categorization.tile_mil import TileHead
from geobench_plugins.categorization.tiles import tiles
from geobench_tasks.large_photos import LargePhotos
from geobench_tasks.ucmerced import UcMerced, scene_of
from helpers import TINY_CLASSIFIERS, run_tiny
from processes import printed


@pytest.fixture(scope="module")
def ucmerced(tmp_path_factory):
    return write_ucmerced(tmp_path_factory.mktemp("data") / "UCMerced_LandUse", each=20)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Shared, so that patch features are computed once."""
    return tmp_path_factory.mktemp("out")


@pytest.mark.parametrize("method", TINY_CLASSIFIERS)
def test_every_classifier_but_the_prior_learns(method, ucmerced, out):
    score = run_tiny(method, ucmerced, "ucmerced", out=out).score("map", "test").value
    assert score == pytest.approx(100 / 7) if method == "prior" else score > 50


@pytest.mark.parametrize("preset", Dmcmf.presets)
def test_each_dmcmf_preset_learns_a_model_of_its_own(preset, ucmerced, out):
    settings = {"backbone": "test_resnet", "pretrained": False}
    paper, record = (run_tiny("dmcmf", ucmerced, "ucmerced", settings, out=out, preset=p) for p in (None, preset))
    assert record.score("map", "test").value > 50
    assert (record.weights.digest == paper.weights.digest) == (preset == "paper")


def test_dmcmfs_defaults_are_the_papers():
    config = Dmcmf.configure({})
    assert (config.nu, config.beta, config.gamma, config.delta, config.mu, config.theta) == (
        0.2,
        0.3,
        0.1,
        0.15,
        0.3,
        0.3,
    )
    assert (config.graphlet_size, config.layers) == (5, 4)


def test_patch_features_are_shared_across_settings_seeds_and_methods(ucmerced, out, monkeypatch):
    run_tiny("dmcmf", ucmerced, "ucmerced", out=out)
    monkeypatch.setattr(PerturbedSample, "read", lambda *_: pytest.fail("a photo was read again"))
    monkeypatch.setattr(PerturbedSample, "shape", lambda _: (32, 32))  # the protocol notes that of three photos
    assert run_tiny("dmcmf", ucmerced, "ucmerced", {"nu": 1, "distance": "jaccard"}, out=out, seed=5).throughput is None
    assert run_tiny("patch-svm", ucmerced, "ucmerced", out=out, seed=6).score("map", "test").value > 50


def test_a_method_sees_noisy_labels_and_no_held_out_photo_while_test_labels_stay_clean(ucmerced, monkeypatch):
    seen, fit = [], Prior.fit
    monkeypatch.setattr(Prior, "fit", lambda self, training: seen.append(training) or fit(self, training))
    record = run_tiny("prior", ucmerced, "ucmerced", perturb="flip-labels:rate=1")
    clean, noisy = seen
    assert len(clean.samples) == 56  # of 70
    np.testing.assert_array_equal(noisy.labels, ~clean.labels)
    assert {len(sample.labels) for sample in noisy.samples} == {6}
    truths = [Store().outcomes(record, "test", condition)["truth"] for condition in ("clean", "flip-labels:rate=1")]
    np.testing.assert_array_equal(*truths)


@pytest.mark.parametrize(("method", "settings"), [("confident", {}), ("dmcmf", {"relabel": True})])
def test_suspected_labels_are_exported_and_mostly_the_swapped_ones(method, settings, ucmerced, out):
    record = run_tiny(method, ucmerced, "ucmerced", settings, out=out, perturb="dmcmf-noise")
    rows = list(csv.DictReader((out / "records/ucmerced" / record.suspects).open()))
    rows = [row for row in rows if row["condition"] == "swap-labels:rate=0.113"]
    curves = record.conditions["swap-labels:rate=0.113"].training.curves
    assert curves["suspected_labels"] == [len(rows)]
    assert curves["suspected_noisy_labels"][0] > len(rows) / 2


def test_the_cli_runs_the_embedded_task_through_to_mlflow_and_the_report():
    options = ["--set", "task.photos=60", "--perturb", "label-noise", "--perturb", "blur:severity=5"]
    output = printed("sweep", "--method", "dmcmf", "--task", "demo-categories", "--seed", 0, "--seed", 1, *options)
    records = Store().records()
    assert "synthetic data" in output
    accuracies = [
        s.value
        for r in records
        for s in r.label_scores
        if (s.condition, s.metric, s.label) == ("clean", "accuracy", "pond")
    ]
    assert f"{np.mean(accuracies):.2f} ± {np.std(accuracies, ddof=1):.2f}" in output
    assert "30 test photos" in Path("geobench-out/leaderboards/demo-categories.md").read_text()
    assert geobench.compare(*records).differences[0].metric == "map"

    geobench.report()
    client = MlflowClient(embedded_uri(Store()))
    run = client.search_runs([client.get_experiment_by_name("demo-categories").experiment_id])[0]
    assert {
        "train/objective",
        "train/flipped_labels",
        "train/swap-labels_rate_0.3/dead_bits",
    } <= run.data.metrics.keys()
    names = {Path(file.path).stem.split("-")[0] for file in client.list_artifacts(run.info.run_id, "report")}
    assert names == {"report", "degradation", "precision", "perturbations", "patches", "suspects"}


def test_a_checkpoint_keeps_its_thresholds(ucmerced, out):
    trained = run_tiny("dmcmf", ucmerced, "ucmerced", out=out)
    options = {"checkpoint": out / trained.weights.checkpoint, "mlflow": False}
    assert geobench.run("dmcmf", "ucmerced", data=ucmerced, **options).scores == trained.scores
    with pytest.raises(GeobenchError, match="knows the labels"):
        geobench.run("dmcmf", "demo-categories", **options)
    with pytest.raises(GeobenchError, match="already trained"):
        geobench.run("dmcmf", "ucmerced", perturb="swap-labels", **options)


@pytest.mark.parametrize(
    ("method", "task", "perturb", "message"),
    [
        ("dmcmf", "demo", [], "is a classifier"),
        ("frozen", "demo-categories", [], "is a retrieval method"),
        ("frozen", "demo", ["swap-labels"], "has none"),
    ],
)
def test_a_method_on_the_wrong_kind_of_task_is_refused(method, task, perturb, message):
    with pytest.raises(GeobenchError, match=message):
        geobench.run(method, task, perturb=perturb)


def test_the_asymmetric_loss_equals_timms():
    torch.manual_seed(0)
    logits, labels = torch.randn(6, 4, requires_grad=True), torch.randint(2, (6, 4)).float()
    theirs = AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=0, disable_torch_grad_focal_loss=True)(logits, labels)
    ours = losses.asymmetric(logits, labels).sum(1).mean()
    torch.testing.assert_close((ours, torch.autograd.grad(ours, logits)), (theirs, torch.autograd.grad(theirs, logits)))


def test_large_loss_correction_flips_the_worst_entries_on_both_sides():
    logits, labels = torch.tensor([[5.0, -4, 1, -1]]), torch.tensor([[0.0, 1, 0, 0]])
    corrected = losses.large_loss_corrected(logits, labels, torch.tensor(0.5))
    torch.testing.assert_close(corrected, losses.cross_entropy(logits, torch.tensor([[1.0, 0, 0, 0]])))


def test_tiles_cover_every_pixel_and_padding_changes_no_score():
    photo = np.arange(50 * 70).reshape(50, 70, 1)
    assert np.unique([*tiles(photo, 32)]).size == photo.size
    head, bag = TileHead(3, 2), torch.randn(1, 4, 3)
    torch.nn.init.normal_(head.linear.weight)
    torch.testing.assert_close(head(torch.cat([bag, torch.full((1, 2, 3), torch.nan)], 1)), head(bag))


def test_ucmerced_trains_on_half_of_each_scene_class(shared):
    dataset = UcMerced(UcMerced.configure({}), shared / "data/uc-merced")
    train, test = dataset.train(), dataset.test()["test"].queries
    assert (len(dataset.labels()), len({sample.id for sample in (*train, *test)})) == (17, 2100)
    assert np.unique([*map(scene_of, train)], return_counts=True)[1].tolist() == [50] * 21
    record = run_tiny("prior", shared / "data/uc-merced", "ucmerced")
    assert all("JPEG copies" in text for text in record.data.differences)
    assert record.data.status == "not the official data"


def test_large_photos_keep_tiles_apart_and_carry_their_objects_labels(ucmerced):
    dataset = LargePhotos(LargePhotos.configure(load_task("large-photos", {"photos": 20}).options), ucmerced)
    train, test = dataset.train(), dataset.test()["test"].queries
    used = [{placement[0].path for sample in part for placement in sample.render.placements} for part in (train, test)]
    assert used[0].isdisjoint(used[1])
    names = {
        "airplane": "airplane",
        "tenniscourt": "court",
        "mobilehomepark": "mobile-home",
        "harbor": "ship",
        "storagetanks": "tanks",
    }
    for sample in train:
        assert set(sample.labels) == {names.get(file.path.parent.name) for file, *_ in sample.render.placements} - {
            None
        }
    assert PerturbedSample(train[0]).read(None).shape == (5120, 5120, 3)
    assert run_tiny("prior", ucmerced, "large-photos", {"task.photos": 10}).data.status == "composed data"

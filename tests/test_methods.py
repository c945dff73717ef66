import collections
import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional as F

import geobench
from fakes import write_denseuav, write_naip, write_sues200, write_university1652
from geobench.api import GeobenchError, Runtime, Sample, Training
from geobench.engine.optimisation import lr_factor
from geobench.pipeline.settings import lay_settings
from geobench.tasks import load_task
from geobench.training.loader import PairLoader, steps_per_epoch
from geobench.training.sampling import Sampler
from geobench_plugins.crossview.triplet import cross_view_triplet
from helpers import TINY_CLASSIFIERS, TINY_METHODS, built, run_tiny

WRITERS = {
    "university1652": write_university1652,
    "university1652-multi": write_university1652,
    "sues200-150": write_sues200,
    "denseuav": write_denseuav,
    "naip": lambda root: write_naip(root, places=1),
}


@pytest.fixture(scope="module", params=WRITERS)
def dataset(request, tmp_path_factory):
    return request.param, WRITERS[request.param](tmp_path_factory.mktemp("data"))


def random_batch(size=4, side=128):
    torch.manual_seed(0)
    views = {view: torch.randint(256, (size, side, side, 3), dtype=torch.uint8) for view in ("satellite", "drone")}
    return views | {"satellite_place": torch.arange(size), "drone_place": torch.arange(size)}


def training_samples(places, drones):
    views = ["satellite"] + ["drone"] * drones
    return [
        Sample(f"{place}/{index}", view, f"{place:04d}") for place in range(places) for index, view in enumerate(views)
    ]


def test_the_tiny_settings_cover_every_method():
    tested_elsewhere = {"dac", "camp", "aligned", "sift"}
    assert {entry.name for entry in geobench.list("methods")} == {*TINY_METHODS, *TINY_CLASSIFIERS, *tested_elsewhere}


@pytest.mark.parametrize("method", TINY_METHODS)
def test_every_method_trains_and_scores_on_every_dataset(method, dataset):
    task, root = dataset
    record = run_tiny(method, root, task)
    assert record.score("recall_at_1", "drone2sat").value > 100 / record.data.splits["drone2sat"].gallery
    assert record.data.official is False
    if method != "frozen":
        assert np.isfinite(record.training.curves["loss"]).sum() == 2
        # BatchNorm's statistics move even at a rate of 0, so only a convolution's or a layer's weights show learning.
        untrained = run_tiny(method, root, task, {"epochs": 0})
        before, after = (load_file(Path("geobench-out", own.weights.checkpoint)) for own in (untrained, record))
        layers = [key for key in before if key.startswith("backbone") and before[key].ndim > 1]
        changed = [key for key in layers if not np.array_equal(before[key], after[key])]
        if method == "qdfl":
            assert changed == [key for key in layers if ".adapter." in key] != []
        else:
            assert len(changed) > 0.9 * len(layers)


@pytest.mark.parametrize("method", ["lpn", "fsra", "sample4geo", "mccg"])
def test_a_seed_fixes_each_sampler_and_augmentation(method, university):
    first, again = (run_tiny(method, university, out=out) for out in "ab")
    assert first.weights.digest == again.weights.digest


@pytest.mark.parametrize(
    ("method", "settings", "steps", "rates"),
    [
        ("instance", {}, 120 * 87, {79: 0.01, 80: 0.001}),
        ("lpn", {}, 120 * 87, {79: 0.001, 80: 0.0001}),
        ("fsra", {}, 120 * 87, {69: 0.01, 70: 0.001, 110: 0.0001}),
        ("fsra", {"repeats": 3}, 120 * 262, {}),
        ("mccg", {}, 200 * 87, {79: 0.01, 80: 0.001, 120: 0.0001}),
        ("sample4geo", {}, 295, {0: 0.001 / 29}),
    ],
)
def test_defaults_give_the_published_schedule_on_university1652(method, settings, steps, rates):
    config = lay_settings(method, Runtime(), overrides=settings).config
    each = steps_per_epoch(training_samples(701, 54), config)
    assert config.epochs * each == steps
    assert {epoch: config.lr * lr_factor(config, epoch * each, each) for epoch in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("task", "places", "drones", "satellites", "expected"),
    [
        ("sues200-300", 120, 50, 1, {"sample4geo": 250, "sdpl": 30_000, "lpn": 1_800, "fsra": 1_800, "mccg": 3_000}),
        ("denseuav", 2256, 3, 6, {"sample4geo": 312} | dict.fromkeys(["sdpl", "lpn", "fsra", "mccg"], 120 * 141)),
        ("gta-uav-cross", 4000, 4, 1, {"sample4geo": 1_250, "sdpl": 20_000, "fsra": 10_000}),
        ("uav-visloc-same", 600, 2, 1, {"sample4geo": 360, "sdpl": 6_000, "fsra": 3_000}),
    ],
)
def test_each_benchmark_has_its_own_schedule(task, places, drones, satellites, expected):
    views = ["drone"] * drones + ["satellite"] * satellites
    samples = [Sample(f"{place}/{n}", view, str(place)) for place in range(places) for n, view in enumerate(views)]
    methods = {name: lay_settings(name, Runtime(), task=load_task(task)).build() for name in expected}
    assert {name: method.training_steps(samples) for name, method in methods.items()} == expected


@pytest.mark.parametrize("task", ["naip-val", "university1652"])
def test_the_shift_trained_preset_keeps_the_backbones_rate(task):
    config = lay_settings("sample4geo", Runtime(), "shift-trained", task=load_task(task)).config
    assert config.lr * config.body_lr_factor == pytest.approx(1e-4)


def test_a_budget_gives_every_method_the_same_steps():
    steps = set()
    for method in TINY_METHODS.keys() - {"frozen"}:
        config = lay_settings(method, Runtime(), task=load_task("naip")).config
        each = steps_per_epoch(training_samples(100, 8), config)
        steps.add((config.epochs * each, config.batch_size, config.image_size))
    assert len(steps) == 1


def test_the_record_lists_what_could_not_be_followed():
    def departures(method, preset=None, settings=None):
        recipe = lay_settings(method, Runtime(), preset, settings)
        return " ".join(recipe.info(recipe.build()).departures)

    assert "street and Google" in departures("lpn")
    assert "not vit_small_patch16_224_fsra" in departures("fsra")
    assert departures("fsra", preset="published") == ""
    assert "pools other cells" in departures("sdpl")
    assert "pools other cells" not in departures("sdpl", preset="released")
    assert "epochs is 40, not 1" in departures("sample4geo", settings={"epochs": 40})


def test_dinov2_keeps_its_backbone_under_a_budget():
    config = lay_settings("frozen", Runtime(), "dinov2", task=load_task("naip")).config
    assert (config.backbone, config.image_size) == ("vit_small_patch14_dinov2.lvd142m", 128)


def test_lpn_averages_each_ring_over_its_whole_square():
    pooled = built("lpn", image_size=256).network.pooling(torch.ones(1, 256, 1))
    assert pooled.flatten().tolist() == pytest.approx([1, 3 / 4, 5 / 9, 7 / 16])


def test_fsra_regions_equal_sorting_and_splitting():
    network, seen = built("fsra", backbone="test_vit", image_size=256).network.eval(), {}
    network.backbone.register_forward_hook(lambda _, inputs, output: seen.update(tokens=output[0]))
    network.heads.register_forward_hook(lambda _, inputs, output: seen.update(pooled=inputs[0][0]))
    torch.nn.init.normal_(network.backbone.model.norm.weight)  # or every token's mean is zero
    network(random_batch(1, 256)["drone"])
    patches = seen["tokens"][1:]
    groups = patches[patches.mean(1).argsort(descending=True)].split([85, 85, 86])
    torch.testing.assert_close(seen["pooled"], torch.stack([*(group.mean(0) for group in groups), seen["tokens"][0]]))


def test_fsras_own_vit_scales_attention_by_its_whole_width():
    model = built("fsra", backbone="vit_small_patch16_224_fsra", image_size=32).network.backbone.model
    attention, tokens = model.blocks[0].attn, 5 * torch.randn(5, 768)
    queries, keys, values = attention.qkv(tokens).view(5, 3, 8, 96).permute(1, 2, 0, 3)
    mixed = (queries @ keys.mT * 768**-0.5).softmax(2) @ values
    torch.testing.assert_close(attention(tokens[None])[0], attention.proj(mixed.transpose(0, 1).flatten(1)))
    assert (len(model.blocks), model.blocks[0].mlp.fc1.out_features, attention.qkv.bias) == (8, 2304, None)


def test_mccg_gates_equal_gating_the_whole_map():
    network, seen = built("mccg", backbone="test_convnext").network.eval(), {}
    network.backbone.register_forward_hook(lambda _, inputs, output: seen.update(map=output))
    network.heads.register_forward_hook(lambda _, inputs, output: seen.update(pooled=inputs[0]))
    network(random_batch()["drone"])
    for part, (gate, order) in enumerate([(network.cw, (0, 2, 1, 3)), (network.hc, (0, 3, 2, 1))]):
        turned = seen["map"].permute(order)
        gated = turned * gate.bn(gate.conv(torch.stack([turned.amax(1), turned.mean(1)], 1))).sigmoid()
        torch.testing.assert_close(seen["pooled"][:, part], gated.permute(order).mean((2, 3)))


def test_the_triplet_loss_equals_a_loop_over_anchors():
    torch.manual_seed(0)
    satellite, drone, places = torch.randn(6, 2, 5), torch.randn(6, 2, 5), torch.tensor([0, 0, 1, 2, 2, 2])
    losses = []
    for (own, other), part, row in itertools.product([(satellite, drone), (drone, satellite)], range(2), range(6)):
        distances = (F.normalize(other[:, part]) - F.normalize(own[:, part])[row]).norm(dim=1)
        same = places == places[row]
        losses.append(max(0, distances[same].max() - distances[~same].min() + 0.3))
    assert cross_view_triplet(satellite, drone, places, 0.3).item() == pytest.approx(np.mean(losses), rel=1e-5)


def test_fsra_averages_cross_entropy_over_heads_and_adds_kl_on_request():
    objective, logits = built("fsra", backbone="test_vit", kl=True).objective(places=7), []
    losses = objective(random_batch())
    assert losses["cross_entropy"].item() == pytest.approx(2 * np.log(7), rel=0.02)
    torch.nn.init.normal_(objective.classifier.weight, std=0.1)
    objective.classifier.register_forward_hook(lambda _, inputs, output: logits.append(output.softmax(2)))
    losses = objective(random_batch())
    satellite, drone = logits
    torch.testing.assert_close(losses["kl"], (drone * (drone / satellite).log()).sum(2).mean())
    torch.testing.assert_close(losses["loss"], losses["cross_entropy"] + losses["triplet"] + losses["kl"])
    assert "kl" not in built("fsra", backbone="test_vit").objective(places=7)(random_batch())


def test_info_nce_equals_its_formula_and_chunks_change_no_gradient():
    results = []
    for chunk_size in (6, 2):
        objective = built("sample4geo", backbone="test_convnext", chunk_size=chunk_size).objective(places=6)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.append(t.numel()) or t, lambda t: t):
            loss = objective(batch := random_batch(6))["loss"]
        results.append((loss, torch.autograd.grad(loss, list(objective.parameters())), sum(kept)))
    torch.testing.assert_close(results[0][:2], results[1][:2], atol=1e-4, rtol=1e-3)
    assert results[1][2] < results[0][2] / 2

    satellite, drone = (F.normalize(objective.network(batch[view])[:, 0]) for view in ("satellite", "drone"))
    logits, targets = satellite @ drone.T / 0.07, 0.9 * torch.eye(6) + 0.1 / 6
    torch.testing.assert_close(loss, -(targets * (logits.log_softmax(0) + logits.log_softmax(1))).sum() / 12)


def test_distinct_batches_never_repeat_a_place_and_an_epoch_never_repeats_an_image():
    samples = training_samples(701, 54)
    batches = list(itertools.islice(Sampler(samples).distinct(128, np.random.default_rng(0)), 294))
    assert {len({samples[drone].place for _, drone in batch}) for batch in batches} == {128}
    pairs = [pair for batch in batches for pair in batch]
    assert all(samples[satellite].place == samples[drone].place for satellite, drone in pairs)
    assert len({drone for _, drone in pairs}) == len(pairs)


def test_multiple_sampling_draws_each_place_k_times_in_a_row():
    samples = training_samples(8, 54)
    batches = itertools.islice(Sampler(samples).paired(8, 3, np.random.default_rng(0)), 3)
    pairs = [pair for batch in batches for pair in batch]
    places = [samples[drone].place for _, drone in pairs]
    assert places == [samples[satellite].place for satellite, _ in pairs]
    assert places[::3] == places[1::3] == places[2::3]
    assert set(collections.Counter(places).values()) == {3}
    assert len({drone for _, drone in pairs}) > 16


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("sample4geo", {"batch_size": 8}, "only 6 training places"),
        ("fsra", {"sampling": "independent"}, "paired sampling"),
        ("fsra", {"repeats": 3}, "below batch_size"),
        ("lpn", {"repeats": 2}, "sampling=paired"),
        ("mccg", {"backbone": "mobilenetv3_small_050"}, "equally wide"),
    ],
)
def test_a_recipe_that_cannot_train_says_why(university, method, settings, message):
    with pytest.raises(GeobenchError, match=message):
        run_tiny(method, university, settings=settings)


def test_training_that_learns_nothing_is_flagged_and_a_changed_recipe_is_marked(university, caplog, tmp_path):
    caplog.set_level("INFO", "geobench")
    run_tiny("instance", university, settings={"lr": 0, "batch_size": 6, "epochs": 1})
    for message in ("lr is 0", "chance level", "1 steps, 12 images seen"):
        assert message in caplog.text
    assert "| modified" in (tmp_path / "geobench-out/leaderboards/university1652.md").read_text()


def test_training_shifts_move_the_drone_view_alone_and_within_their_reach():
    dot = np.zeros((64, 64, 3), np.uint8)
    dot[32, 32] = 255
    training = Training(training_samples(16, 2), SimpleNamespace(read=lambda *_, **__: dot), None)
    config = lay_settings(
        "sample4geo", Runtime(), "shift-trained", {"augmentation": "none", "batch_size": 8, "image_size": 64}
    ).config
    batches = list(PairLoader(training, config, Runtime()).batches(range(40)))
    satellite, drone = (
        np.argwhere(np.concatenate([batch[view] for batch in batches])[..., 0])[:, 1:] - 32
        for view in ("satellite", "drone")
    )
    assert not satellite.any()
    assert (drone.min(axis=0).tolist(), drone.max(axis=0).tolist()) == ([-16, -16], [16, 16])


def test_a_backbone_of_the_budgets_other_family_counts_as_a_change():
    task = load_task("naip")
    vit = {"backbone": task.budget.families["transformer"]["backbone"]}
    assert lay_settings("sample4geo", Runtime(), overrides=vit, task=task).changed == vit
    assert lay_settings("fsra", Runtime(), overrides=vit, task=task).changed == {}

"""One's own trainable method, as docs/training.md describes it."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional as F
from torchvision.transforms import v2

import geobench
from geobench.api import GeobenchError
from geobench.engine import trainer
from geobench.training import Trainable, TrainedMethod
from helpers import DEVICE, TINY_TRAINED, Contrastive

pytestmark = pytest.mark.usefixtures("own_registry")
GUIDE = (Path(__file__).parents[1] / "docs/training.md").read_text("utf-8")
TUTORIAL = (Path(__file__).parents[1] / "docs/guides/benchmark-my-model.md").read_text("utf-8")


def run(method, data, out="out", seed=0, **settings):
    options = {"out": out, "seed": seed, "device": DEVICE, "precision": "float32", "mlflow": False}
    return geobench.run(method, "university1652", data=data, settings=settings, deterministic=True, **options)


def weights(record, out="out"):
    return load_file(Path(out, record.weights.checkpoint))


def test_the_tutorials_method_is_short_and_the_guide_names_the_whole_kit():
    source = re.search(r"```python contrastive.py\n(.*?)```", TUTORIAL, re.S)[1]
    assert len(source.splitlines()) < 30
    for block in re.findall(r"```python.*?\n(.*?)```", TUTORIAL, re.S):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("geobench"):
                assert node.module in ("geobench.api", "geobench.training")
    assert [name for name in geobench.training.__all__ if f"`{name}" not in GUIDE] == []


def test_its_steps_are_those_of_a_bare_loop(university):
    seen = []

    class Watched(Contrastive):
        def objective(self, places):
            objective = super().objective(places)
            objective.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
            return objective

    record = run(Watched, university, schedule="steps", warmup=0, epochs=2)
    torch.manual_seed(0)
    method = Contrastive(None, None)
    (model := method.model().eval())(torch.zeros(1, 3, 16, 16))
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 3e-3, weight_decay=0.01), []
    normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    for batch in seen:
        rows = [model(normalise(batch[view].cpu().permute(0, 3, 1, 2) / 255)) for view in ("drone", "satellite")]
        optimizer.zero_grad()
        (loss := method.loss(*rows, None, None)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert record.training.curves["loss"] == pytest.approx(np.reshape(losses, (2, 6)).mean(1), rel=2e-3)


def test_it_learns_and_passes_the_check(university):
    loss = run(Contrastive, university, epochs=6).training.curves["loss"]
    assert loss[-1] < 0.5 * loss[0]
    assert [finding for finding in geobench.check(Contrastive) if finding.status == "fail"] == []


class Mining(Contrastive):
    """Its sampler looks at the model, and its hook acts once."""

    calls = []

    def on_epoch(self, epoch):
        self.calls.append(epoch)
        if epoch == 1:
            self.network.model[0].requires_grad_(False)
            self.network.model[1].eval()

    def sample_pairs(self, training, rng):
        rows = self.embed(training.images)
        tile = {s.place: n for n, s in enumerate(training.samples) if s.view == "satellite"}
        pairs = [(n, tile[s.place]) for n, s in enumerate(training.samples) if s.view == "drone"]
        pairs.sort(key=lambda pair: rows[pair[0]] @ rows[pair[1]] + rng.random() / 10)
        return [pairs[:3], pairs[3:6], pairs[6:8]]


def test_a_run_with_its_own_hook_sampler_and_augmentation_resumes_to_the_same_weights(university, monkeypatch):
    undisturbed = run(Mining, university, out="undisturbed", epochs=4)
    loss, steps = Mining.loss, []

    def interrupted_once(*arguments):
        steps.append(None)
        if len(steps) == 15:  # in the middle of the third epoch
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(Mining, "loss", interrupted_once)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        run(Mining, university, epochs=4)
    Mining.calls.clear()
    resumed = run(Mining, university, epochs=4)
    assert (Mining.calls, len(steps)) == ([0, 1, 2, 3], 15 + 12)
    assert resumed.weights.digest == undisturbed.weights.digest
    assert weights(resumed)["model.1.num_batches_tracked"] == 12  # two views in the first epoch's six steps


def test_a_layer_of_the_loss_learns_and_is_not_saved(university):
    layers = []

    class Classifying(Contrastive):
        def objective(self, places):
            self.classifier = nn.Linear(12, places)
            layers.append((self.classifier, self.classifier.weight.detach().clone()))
            return super().objective(places)

        def loss(self, drone, satellite, drone_places, satellite_places):
            logits = self.classifier(drone)
            accuracy = (logits.argmax(1) == drone_places).float().mean()
            return {"loss": F.cross_entropy(logits, drone_places), "accuracy": accuracy}

    record = run(Classifying, university, epochs=8)
    ((layer, initial),) = layers
    assert not torch.allclose(layer.weight.cpu(), initial)
    assert record.training.curves["accuracy"][-1] > 0.8
    assert all(key.startswith("model.") for key in weights(record))


def test_a_global_within_the_model_carries_nothing_from_one_run_to_the_next(university):
    shared = nn.Conv2d(3, 8, 4, 4)
    before = shared.weight.detach().clone()

    class Sharing(Contrastive):
        def model(self):
            return nn.Sequential(shared, nn.Flatten())

    assert not np.allclose(weights(run(Sharing, university))["model.0.weight"], before)
    assert torch.equal(shared.weight, before)


def test_a_model_may_call_view_and_a_timm_model_brings_its_preprocessing(university):
    inputs = []

    class Viewing(nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    class Plain(Contrastive):
        def model(self):
            return Viewing(3, 4, 4, 4)

    class Timm(Contrastive):
        def model(self):
            model = timm.create_model("test_vit", num_classes=0)  # 160 px, with a mean and deviation of 0.5
            model.register_forward_pre_hook(lambda _, own: inputs.append(own[0]))
            return model

        def augment(self, image, view):
            return torch.full_like(image, 255)

    assert run(Plain, university).weights.descriptor_size == 64
    run(Timm, university, image_size=32, epochs=1)
    assert any(own.shape == (3, 3, 32, 32) and (own == 1).all() for own in inputs)


def test_a_loss_on_the_built_ins_backbones_takes_the_tasks_recipe():
    class OnBackbone(TrainedMethod):
        defaults = {"sampling": "distinct"}
        loss = Contrastive.loss

    town = {"task.train_places": 6, "task.test_places": 2, "task.distractor_places": 0, "task.views": 1}
    record = geobench.run(OnBackbone, "demo", settings=TINY_TRAINED | town, device="cpu", mlflow=False)
    assert (record.method.config["augmentation"], len(record.training.curves["loss"])) == ("rotate_crop", 2)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"loss": Trainable.loss}, "needs a `loss`"),
        ({"loss": lambda self, drone, *_: drone.sum(1)}, "tensor of one number"),
        ({"model": lambda self: None}, "must return a torch.nn.Module"),
        ({"model": lambda self: nn.Conv2d(3, 4, 3)}, "one vector for each"),
        ({"augment": lambda self, image, view: image / 255}, "Leave out ToTensor"),
        ({"sample_pairs": lambda *_: []}, "batches of 0 pairs, but batch_size is 3"),
        ({"sample_pairs": lambda *_: [[(7, 0)] * 4]}, "batches of 4 pairs"),
        ({"sample_pairs": lambda *_: [[(0, 7)] * 3]}, "in that order"),
        ({"objective": lambda *_: geobench.training.Objective()}, "must hold `self.network`"),
    ],
)
def test_a_mistake_in_it_is_named(university, functions, message):
    with pytest.raises(GeobenchError, match=message):
        run(type("Mistaken", (Contrastive,), functions), university)

"""The paths that a GPU takes. Without one they run on the CPU, in the same precisions."""

from itertools import product

import numpy as np
import pytest
import torch

import geobench
from geobench.engine import trainer
from geobench.training.loader import PairLoader
from geobench_plugins.crossview.classification import PlaceClassification
from helpers import DEVICE, TINY_METHODS, run_tiny

# A CPU emulates float16 slowly, so there only one CNN and one transformer try it.
_IN_FLOAT16 = ["sdpl", "fsra"] if DEVICE == "cpu" else TINY_METHODS


@pytest.mark.parametrize(
    ("method", "precision"), [*product(TINY_METHODS, ["bfloat16"]), *product(_IN_FLOAT16, ["float16"])]
)
def test_half_precision_trains_and_describes_like_float32_on_the_cpu(method, precision, university):
    record = run_tiny(method, university, device=DEVICE, precision=precision)
    options = {"images": university / "test", "checkpoint": f"geobench-out/{record.weights.checkpoint}"}
    half = geobench.embed(method, **options, device=DEVICE, precision=precision).features
    exact = geobench.embed(method, **options, device="cpu").features
    assert record.precision == precision
    assert not np.array_equal(half, exact)
    assert (half * exact).sum(axis=1).mean() > 0.99


@pytest.mark.parametrize("method", ["finetune", "probe", "tile-mil"])
def test_classifiers_run_in_half_precision(method):
    def mean_ap(method, **settings):
        options = {"device": DEVICE, "precision": "bfloat16"}
        return run_tiny(method, None, "demo-categories", settings | {"task.photos": 300}, **options).scores[0].value

    if method == "finetune":
        assert mean_ap(method, image_size=32) > 8 + mean_ap(method, image_size=32, lr=0, epochs=1)
    else:  # its head starts at zero, which scores as the prior does
        assert mean_ap(method) > 8 + mean_ap("prior")


def test_training_with_a_gradient_scaler_resumes(university, monkeypatch):
    forward, steps = PlaceClassification.forward, []

    def interrupted_once(self, batch):
        steps.append(batch)
        if len(steps) == 2:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(PlaceClassification, "forward", interrupted_once)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        run_tiny("sdpl", university, device=DEVICE, precision="float16")
    record = run_tiny("sdpl", university, device=DEVICE, precision="float16")
    assert (len(steps), len(record.training.curves["loss"])) == (5, 2)


@pytest.mark.parametrize("method", ["sdpl", "fsra", "mccg", "sample4geo", "qdfl"])
def test_deterministic_training_is_rerun_to_the_same_weights(method, university):
    record = run_tiny(method, university, device=DEVICE, deterministic=True)
    again = geobench.rerun(record.id, data=university, device=DEVICE)
    assert again.repeated.training.deterministic
    assert (again.repeated.weights.digest, again.differing) == (record.weights.digest, 0)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU can be waited for")
@pytest.mark.parametrize("method", ["sdpl", "fsra", "mccg", "sample4geo", "qdfl"])
def test_no_step_within_an_epoch_waits_for_the_device(method, university, monkeypatch):
    batches, watched = PairLoader.batches, []

    def watching(self, steps):
        for step, batch in enumerate(batches(self, steps)):
            if within := 0 < step % self.steps_per_epoch < self.steps_per_epoch - 1:
                watched.append(step)
            torch.cuda.set_sync_debug_mode("error" if within else "default")
            yield batch

    monkeypatch.setattr(PairLoader, "batches", watching)
    try:
        run_tiny(method, university, settings={"batch_size": 2}, device=DEVICE, precision="bfloat16")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watched

from pathlib import Path

import pytest
import torch

import geobench
from geobench.api import GeobenchError, Runtime
from geobench.engine import devices, trainer
from geobench.engine.layers import subsample_narrow_convolutions
from geobench.engine.optimisation import TrainingConfig, lr_factor
from geobench_plugins.crossview.classification import PlaceClassification
from helpers import DEVICE, TINY_SDPL, run_tiny, set_flags
from processes import cli


def count_steps(monkeypatch, interrupt_at=None):
    forward, steps = PlaceClassification.forward, []

    def counted(self, batch):
        steps.append(batch)
        if len(steps) == interrupt_at:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(PlaceClassification, "forward", counted)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    return steps


def test_training_learns(university):
    settings = {"epochs": 15, "optimizer": "adamw", "lr": 0.003, "body_lr_factor": 1, "dropout": 0.1}
    loss = run_tiny("sdpl", university, settings=settings).training.curves["loss"]
    assert len(loss) == 15
    assert loss[-1] < 0.7 * loss[0]


def test_a_seed_fixes_the_weights(university):
    first, again, other = (
        run_tiny("sdpl", university, out=out, seed=seed) for out, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first.weights.digest == again.weights.digest != other.weights.digest
    assert first.scores == again.scores


@pytest.mark.parametrize(("optimizer", "damaged"), [("sgd", False), ("adamw", False), ("sgd", True)])
def test_interrupted_training_resumes_mid_epoch_to_the_same_weights(university, monkeypatch, optimizer, damaged):
    settings = {"optimizer": optimizer, "epochs": 3}
    undisturbed = run_tiny("sdpl", university, settings=settings, out="undisturbed")
    steps = count_steps(monkeypatch, interrupt_at=4)
    with pytest.raises(KeyboardInterrupt):
        run_tiny("sdpl", university, settings=settings)
    (state,) = Path("geobench-out/cache/training").glob("*/*")
    if damaged:
        content = state.read_bytes()
        state.write_bytes(content[: len(content) // 2] + b"x" * 4096 + content[len(content) // 2 + 4096 :])
    resumed = run_tiny("sdpl", university, settings=settings)
    assert len(steps) - 4 == (6 if damaged else 3)
    assert resumed.weights.digest == undisturbed.weights.digest
    assert resumed.training.curves == undisturbed.training.curves
    assert not state.exists()


def test_an_epoch_shows_every_satellite_image_once(university, monkeypatch):
    steps = count_steps(monkeypatch)
    run_tiny("sdpl", university)
    for epoch in (steps[:2], steps[2:]):
        assert sorted(torch.cat([batch["satellite_place"] for batch in epoch]).tolist()) == list(range(6))
    assert any(not torch.equal(batch["satellite_place"], batch["drone_place"]) for batch in steps)


def test_mixed_precision_trains_like_float32(university):
    full, half = (run_tiny("sdpl", university, precision=own, out=own) for own in ("float32", "bfloat16"))
    assert half.precision == half.training.precision == "bfloat16"
    assert half.weights.digest != full.weights.digest
    assert half.training.curves["loss"] == pytest.approx(full.training.curves["loss"], rel=0.02)


def test_another_precision_evaluates_the_same_weights_and_trains_only_when_forced(university, monkeypatch, caplog):
    full = run_tiny("sdpl", university)
    steps = count_steps(monkeypatch)
    half = run_tiny("sdpl", university, precision="bfloat16")
    assert not steps
    assert "trained in float32" in caplog.text
    assert (half.weights.digest, half.training.precision, half.precision) == (
        full.weights.digest,
        "float32",
        "bfloat16",
    )
    repeated = geobench.rerun(half.id, data=university, device="cpu").repeated
    assert (repeated.weights.digest, repeated.precision, repeated.scores) == (
        full.weights.digest,
        "bfloat16",
        half.scores,
    )
    forced = run_tiny("sdpl", university, precision="bfloat16", force=True)
    assert forced.training.precision == "bfloat16"
    assert run_tiny("sdpl", university, precision="bfloat16") == forced
    assert run_tiny("sdpl", university) == full


def test_cosine_schedule_matches_torch():
    config = TrainingConfig(epochs=4, schedule="cosine", warmup=0.25)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 15), [0.2, 0.4, 0.6, 0.8, 1]
    for _ in range(15):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [lr_factor(config, step, 5) for step in range(20)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"lr": 1e20}, "diverged"), ({"batch_size": 8}, "only 6 training images"), ({"batch_size": 1}, "batch_size")],
)
def test_training_that_cannot_work_says_why(university, settings, message):
    with pytest.raises(GeobenchError, match=message):
        run_tiny("sdpl", university, settings=TINY_SDPL | settings)


@pytest.mark.parametrize(("flags", "times"), [("avx2 avx512_bf16", 1), ("avx2", 0)])
def test_a_long_run_says_once_what_bfloat16_could_save(university, monkeypatch, caplog, flags, times):
    monkeypatch.setattr(devices, "_processor", lambda: {"flags": flags})
    run_tiny("sdpl", university, out="short")
    assert "could save" not in caplog.text
    monkeypatch.setattr(devices, "_LONG_RUN_SECONDS", 0)
    count_steps(monkeypatch)
    run_tiny("sdpl", university)
    assert caplog.text.count("--precision bfloat16 could save") == times


def test_only_a_long_uncompiled_training_on_a_gpu_suggests_compiling(caplog):
    for runtime, seconds in ((Runtime(), 1e4), (Runtime("cuda:0", compile=True), 1e4), (Runtime("cuda:0"), 60)):
        devices.suggest_compiling(runtime, seconds)
    assert not caplog.text
    devices.suggest_compiling(Runtime("cuda:0"), 6000)
    assert "about 100 minutes left" in caplog.text


def test_running_out_of_memory_names_the_settings_to_lower(university, monkeypatch):
    monkeypatch.setattr(PlaceClassification, "forward", lambda *_: torch.empty(1 << 50, device=DEVICE))
    with pytest.raises(GeobenchError, match=r"out of memory.*batch_size or image_size"):
        run_tiny("sdpl", university, device=DEVICE)


def test_a_cut_off_test_image_is_named_before_training(university, monkeypatch):
    path = university / "test/gallery_drone/0005/image-02.jpeg"
    path.write_bytes(path.read_bytes()[:-100])
    steps = count_steps(monkeypatch)
    with pytest.raises(GeobenchError, match=r"0005.image-02\.jpeg"):
        run_tiny("sdpl", university)
    assert not steps


def test_a_strided_pointwise_stem_trains_without_crashing_the_process(university):
    conv, images = torch.nn.Conv2d(3, 8, 1, 2), torch.rand(2, 3, 9, 10)
    expected = conv(images)
    subsample_narrow_convolutions(conv)
    torch.testing.assert_close(conv(images), expected)
    flags = set_flags(
        {"backbone": "mobileone_s0", "pretrained": False, "epochs": 1, "batch_size": 6, "image_size": 128}
    )
    done = cli("run", "--method", "instance", "--task", "university1652", "--data", university, "--no-mlflow", *flags)
    assert done.returncode == 0
    assert done.stderr.splitlines()[-1].startswith("Leaderboard:")  # and no library complains at the exit

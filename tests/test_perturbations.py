import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import geobench
from fakes import write_picture
from geobench.api import GeobenchError, Sample
from geobench.engine import threads
from geobench.engine.images import ImageList, PerturbedSample
from geobench.pipeline.conditions import parse_conditions
from geobench.training.neural import NeuralMethod
from geobench_plugins.perturbations.shift import Shift
from helpers import run_tiny

IMAGE = np.random.default_rng(0).integers(1, 256, (96, 128, 3), dtype=np.uint8)
NOTHING = {"shift": "shift:x=0,y=0", "rotation": "rotation:degrees=0", "scale": "scale:factor=1"}
GRADED = [
    e.name for e in geobench.list("perturbations") if "severity" in geobench.describe(e.name) and e.name not in NOTHING
]


def applied(text, image=IMAGE, seed=0):
    return parse_conditions([text])[1].perturbation.apply(image.copy(), np.random.default_rng(seed))


@pytest.mark.parametrize(("x", "y"), [(100, 0), (100, 100), (-100, -100), (100, -100), (-100, 100), (0, 0)])
@pytest.mark.parametrize(("size", "fill", "mode"), [(512, "mirror", "reflect"), (128, "black", "constant")])
def test_shift_equals_pad_and_crop(x, y, size, fill, mode):
    image = np.random.default_rng(0).integers(0, 256, (size, size, 3), dtype=np.uint8)
    pad, right, down = (amount * size // 512 for amount in (100, x, y))
    padded = F.pad(torch.from_numpy(image).permute(2, 0, 1).float(), [pad] * 4, mode)
    expected = padded[:, pad - down : pad - down + size, pad - right : pad - right + size].permute(1, 2, 0)
    shifted = Shift(Shift.configure({"x": x, "y": y, "fill": fill})).apply(image, np.random.default_rng())
    np.testing.assert_array_equal(shifted, expected)


def test_table_vii_has_five_lengths_in_five_directions():
    _, *shifts = parse_conditions(["sdpl-shifts", "shift:y=0,x=100", "sdpl-shifts-100"])
    offsets = {(shift.perturbation.config.x, shift.perturbation.config.y) for shift in shifts}
    assert len(shifts) == 25
    assert offsets == {o for p in range(20, 101, 20) for o in ((p, 0), (p, p), (-p, -p), (p, -p), (-p, p))}
    assert len({shift.info().series for shift in shifts}) == 5


@pytest.mark.parametrize("text", [*NOTHING.values(), *(f"{name}:severity=0" for name in GRADED)])
def test_zero_severity_is_clean(text):
    np.testing.assert_array_equal(applied(text), IMAGE)


@pytest.mark.parametrize("name", GRADED)
def test_damage_grows_with_severity(name, tmp_path):
    image = np.asarray(Image.open(write_picture(tmp_path / "a.png", 0, size=256)))
    damage = [np.abs(applied(f"{name}:severity={level}", image) - image.astype(float)).mean() for level in (1, 3, 5)]
    assert 0 < damage[0] < damage[1] < damage[2]


def test_every_suites_conditions_change_pixels_each_in_its_own_way():
    _, *conditions = parse_conditions(["sdpl-shifts", "wx-like", "general"])
    pictures = [applied(condition.name) for condition in conditions]
    assert (len(conditions), len(GRADED)) == (25 + 9 + 21, 14)
    assert {(picture.shape, picture.dtype) for picture in pictures} == {(IMAGE.shape, IMAGE.dtype)}
    assert len({picture.tobytes() for picture in (IMAGE, *pictures)}) == 1 + len(conditions)


def test_geometry_and_amounts_are_as_documented():
    square = IMAGE[:, :96]
    np.testing.assert_array_equal(applied("rotation:degrees=90", square), np.rot90(square))
    assert (applied("scale:factor=0.5,fill=black").any(2)).mean() == pytest.approx(0.25, abs=0.03)
    assert (applied("occlusion:severity=3") == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert applied("noise:severity=2", np.full_like(IMAGE, 128)).std() == pytest.approx(16, rel=0.05)
    Image.fromarray(IMAGE).save(file := io.BytesIO(), "JPEG", quality=15)
    np.testing.assert_array_equal(applied("jpeg:severity=3"), Image.open(file))


def test_workers_batch_size_and_order_change_no_pixel(tmp_path, monkeypatch):
    files = [write_picture(tmp_path / f"{index}.png", index) for index in range(3)]
    pictures = [
        PerturbedSample(Sample("", "drone", "", file), condition.perturbation, str(seed))
        for condition in parse_conditions(["wx-like", "general-medium"])
        for seed, file in enumerate(files)
    ]
    results = []
    for workers, batch_size, step in ((1, 1, 1), (4, 7, -1)):
        monkeypatch.setattr(threads, "WORKERS", workers)
        results.append(np.concatenate([*ImageList(pictures[::step]).batches(24, batch_size)])[::step])
    np.testing.assert_array_equal(*results)


def test_an_images_noise_does_not_depend_on_the_other_images(university):
    def ap_by_query(out):
        record = run_tiny("frozen", university, perturb="noise:severity=5", out=out)
        with np.load(f"{out}/records/university1652/{record.outcomes}") as saved:
            return dict(
                zip(saved["drone2sat/clean/query"], saved["drone2sat/noise:severity=5/top"].tolist(), strict=True)
            )

    before = ap_by_query("a")
    (university / "test/query_drone/0000/image-01.jpeg").unlink()
    assert ap_by_query("b").items() < before.items()


def test_weather_falls_on_drone_images_in_both_roles_and_on_no_satellite(university):
    run_tiny("frozen", university)
    record = run_tiny("frozen", university, perturb=["fog", "blur"])
    assert record.images_embedded == 18 + 12
    assert {(s.split, s.condition) for s in record.scores if s.condition != "clean"} == {
        ("drone2sat", "fog:severity=3"),
        ("sat2drone", "fog:severity=3"),
        ("drone2sat", "blur:severity=3"),
    }


def test_a_suite_loads_the_model_once_and_finished_conditions_are_cached(university, monkeypatch):
    loads, load = [], NeuralMethod.load
    monkeypatch.setattr(NeuralMethod, "load", lambda *arguments: loads.append(load(*arguments)))
    assert run_tiny("frozen", university, perturb="sdpl-shifts-100").images_embedded == 24 + 5 * 12
    assert len(loads) == 1
    record = run_tiny("frozen", university, perturb="sdpl-shifts")
    assert record.images_embedded == 20 * 12
    shifted = [record.score("ap", "drone2sat", name).value for name in record.conditions]
    (kept,) = (s for s in record.retention if (s.condition, s.metric) == ("sdpl-shifts", "ap"))
    assert kept.value == pytest.approx(100 * np.mean(shifted) / record.score("ap", "drone2sat").value)
    assert kept.low < kept.value < kept.high


@pytest.mark.parametrize(
    ("text", "message"),
    [("sdpl-shift", "Did you mean 'sdpl-shifts'"), ("blur:severity=6", "severity='6'"), ("general:x=1", "no settings")],
)
def test_a_mistyped_condition_names_its_cause(text, message):
    with pytest.raises(GeobenchError, match=message):
        parse_conditions([text])

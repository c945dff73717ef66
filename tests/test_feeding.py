"""What feeds the device: augmentation in batches, and images that are decoded once."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

from geobench.api import Runtime
from geobench.engine import images, memory
from geobench.training.augmentation import AUGMENTATIONS
from geobench.training.warping import Warp, padded_and_turned, warped
from helpers import DEVICE, run_tiny, values


def noise(side):
    """With a flat area, where rounding down is touchy."""
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    pixels[: side // 3] = 77
    pixels.flags.writeable = False
    return pixels


def on_device(warps):
    return warped(warps, Runtime(DEVICE)).cpu().numpy()


@pytest.mark.parametrize(("side", "pad"), [(64, 10), (33, 0), (512, 10)])
def test_classic_augmentation_gives_pillows_pixels(side, pad):
    image = noise(side)
    padded = Image.fromarray(np.pad(image, ((pad, pad), (pad, pad), (0, 0)), "edge"))
    for seed in range(8):
        rng, expected = np.random.default_rng(seed), []
        for degrees in (rng.uniform(-90, 90), 0):
            top, left = rng.integers(0, 2 * pad + 1, 2)
            cut = np.asarray(padded.rotate(degrees))[top : top + side, left : left + side]
            expected.append(cut[:, ::-1] if rng.random() < 0.5 else cut)
        warps = AUGMENTATIONS["classic"](image, image, pad, np.random.default_rng(seed))
        np.testing.assert_array_equal(on_device(warps), expected)


@pytest.mark.parametrize("side", [33, 128])
def test_rotate_crop_gives_pillows_pixels(side):
    image = noise(side)
    padded = Image.fromarray(np.pad(image, ((side, side), (side, side), (0, 0)), "reflect"))
    for seed in range(8):
        rng, expected = np.random.default_rng(seed), []
        for _ in range(2):
            angle, zoom = rng.uniform(0, 2 * np.pi), rng.uniform(0.75, 1)
            cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
            x, y = side * (1.5 + rng.uniform(-0.04, 0.04, 2))
            affine = (cos, -sin, x - (cos - sin) * side / 2, sin, cos, y - (sin + cos) * side / 2)
            expected.append(padded.transform((side, side), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR))
        warps = AUGMENTATIONS["rotate_crop"](image, image, 0, np.random.default_rng(seed))
        np.testing.assert_array_equal(on_device(warps), expected)


def test_quarter_turns_erasing_and_shifts_are_numpys():
    image = noise(32)
    turned = on_device([padded_and_turned(image, 0, 90 * turns) for turns in range(4)])
    np.testing.assert_array_equal(turned, [np.rot90(image, turns) for turns in range(4)])
    erased = image.copy()
    erased[2:9, 5:30] = (124, 116, 104)
    moved = np.pad(erased, ((0, 6), (3, 0), (0, 0)), "reflect")[6:, :32]
    np.testing.assert_array_equal(
        on_device([Warp(image), Warp(image, erased=(2, 5, 9, 30), shift=(48, -96))]), [image, moved]
    )


@pytest.mark.parametrize("name", ["mccg", "sample4geo"])
def test_augmentations_keep_the_shape_and_follow_their_generator(name):
    image = noise(48)
    first, again = (
        np.array([on_device(AUGMENTATIONS[name](image, image, 4, np.random.default_rng(seed))) for seed in range(80)])
        for _ in "ab"
    )
    assert (first.shape, first.dtype) == ((80, 2, 48, 48, 3), np.uint8)
    np.testing.assert_array_equal(first, again)
    assert len({pair.tobytes() for pair in first}) > 70


@pytest.fixture
def decoded(monkeypatch):
    counts, decode = Counter(), images.decode
    monkeypatch.setattr(images, "decode", lambda path, *how: (counts.update([path]), decode(path, *how))[1])
    return counts


def test_a_sweep_of_shifts_decodes_each_image_once_and_scores_as_without_memory(university, decoded, monkeypatch):
    options = {"perturb": ["sdpl-shifts"], "device": DEVICE}
    kept = run_tiny("frozen", university, **options)
    assert (len(kept.conditions), max(decoded.values())) == (25, 1)
    monkeypatch.setattr(memory.KeptImages, "_has_room", lambda _: False)
    assert values(run_tiny("frozen", university, out="other", **options).scores) == values(kept.scores)
    assert max(decoded.values()) > 25


def test_later_epochs_decode_nothing(university, decoded):
    run_tiny("sdpl", university, settings={"epochs": 30})
    # Threads that work ahead may meet an image at the same moment.
    assert 0 < max(count for path, count in decoded.items() if "train" in path.parts[-4]) <= 5


@pytest.mark.parametrize(
    ("group", "files", "kept"),
    [
        ("0::/job/step", {"job/step/memory.max": "max"}, 8),
        ("0::/job/step", {"job/memory.max": 12 << 30, "job/memory.stat": f"file 9\nanon {8 << 30}"}, 0),
        ("0::/job/step", {"job/memory.max": 12 << 30, "job/memory.stat": f"anon {1 << 30}\nfile {11 << 30}"}, 8),
        ("3:memory:/job", {"memory/job/memory.limit_in_bytes": 4 << 30, "memory/job/memory.stat": "total_rss 1"}, 0),
    ],
)
def test_images_are_kept_within_the_jobs_own_memory(tmp_path, monkeypatch, group, files, kept):
    files = files | {
        "meminfo": f"MemTotal: {1 << 28} kB\nMemFree: 1 kB\nMemAvailable: {1 << 27} kB",
        "self/cgroup": group,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    for name, value in {"_PROC": tmp_path, "_CGROUPS": tmp_path, "_BYTES_ALWAYS_KEPT": 0}.items():
        monkeypatch.setattr(memory, name, value)
    store = memory.KeptImages()
    first = [store.get(key, lambda: noise(4)) for key in range(8)]
    assert sum(store.get(key, lambda: noise(4)) is image for key, image in enumerate(first)) == kept

"""A seeded miniature of every built-in, pinned to its version. `make pins` runs this file.

It writes geobench/released.json, whose digests let the source count by its versions, and only if the pins hold.
"""

import json
import logging
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

import geobench
from fakes import EXAMPLE, write_map, write_picture, write_ucmerced, write_university1652
from geobench import engine
from geobench.api import LabelNoise, Location, Method, Perturbation, PriorError, Protocol, Runtime, Sample, Split
from geobench.engine import inference, trainer
from geobench.engine.backbones import load_backbone
from geobench.engine.geodesy import similarity
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.maps import GeoMap, map_files
from geobench.engine.optimisation import TrainingConfig
from geobench.identity import RELEASED_DIGESTS, read_source
from geobench.registry import installed
from geobench.tasks import load_task
from geobench_tasks.landscapes import Landscape
from geobench_tasks.large_photos import LargePhotos, Mosaic
from geobench_tasks.map_tiles import MapFile, MapTile
from geobench_tasks.scattered_objects import Scatter, ScatteredObjects
from geobench_tasks.tile_views import CentreView, OffCentreView, TiltedView
from geobench_tasks.town_view import TownView
from helpers import TINY, TINY_CLASSIFIERS, TINY_METHODS, Contrastive, Embedded, scores_of

ROOT = Path(__file__).parents[1]
PINS = Path(__file__).with_name("pins.json")
TOLERANCE = 2e-3  # processors round differently
_SMALL = TINY_METHODS | TINY_CLASSIFIERS | {"dac": TINY, "camp": TINY, "finetune": TINY | {"epochs": 1}}
_TWO_STEPS = TINY | {"epochs": 2, "batch_size": 6, "lr": 1e-3}  # more would amplify rounding
# A new ViT's patches all have a heat of zero, so that rounding would choose FSRA's regions.
_SMALL |= {name: _SMALL[name] | _TWO_STEPS for name in ("instance", "lpn", "fsra", "qdfl")}
_SMALL["qdfl"] |= {"backbone": "test_vit"}
_SMALL["sdpl"] = _TWO_STEPS | {"image_size": 128}
_SMALL["sample4geo"] = _TWO_STEPS | {"epochs": 1, "optimizer": "sgd", "body_lr_factor": 1}
_SMALL["dmcmf"] = {"patches": 6, "sweeps": 1, "backbone": "test_resnet", "pretrained": False}
_SMALL["robust"] = TINY | {"rounds": 1}
_SMALL["aligned"] = {"backbone": "test_resnet", "pretrained": False, "stages": (2, 3), "cells": 6, "channels": 12}
_SMALL["aligned"] |= {"turns": 8, "network_turns": 4, "zooms": (1, 1.2), "shortlist": 2, "candidates": 2}
_VARIANTS = {
    "sdpl": [{"augmentation": "rotate_crop"}, {"pooling": "learned_gem", "scale": 2}, {"backbone": "test_vit"}],
    "frozen": [{"backbone": "vit_small_patch16_224_fsra"}],
    "fsra": [{"kl": True, "repeats": 2, "epochs": 1}],
    "dmcmf": [{"distance": "jaccard"}],
}


def sketch(values):
    """A few sums in which every value counts."""
    flat = np.ravel(values).astype(float)
    return [float(f"{flat @ np.cos(np.arange(len(flat)) * step):.6g}") for step in (1.0, 1.7, 2.3, 2.9, 0.4, 0.1)]


def method_miniature(name, folder):
    kind = installed().find("method", name).load(Method)
    if "locate" in kind.abilities:
        yield from matcher_miniature(name, folder)
        return
    task, write = ("ucmerced", write_ucmerced) if name in TINY_CLASSIFIERS else ("university1652", write_university1652)
    data = folder / task if (folder / task).exists() else write(folder / task)
    images = [write_picture(folder / f"images/{place}.png", place, size=48) for place in range(4)]
    cases = [(None, {}), *((preset, {}) for preset in kind.presets), *((None, own) for own in _VARIANTS.get(name, ()))]
    for preset, variant in cases:
        case = " ".join([preset or "default", *(f"{key}={value}" for key, value in variant.items())])
        settings = _SMALL[name] | variant | ({"image_size": 256} if preset == "released" else {})
        options = {"data": data, "out": folder / "out", "device": "cpu", "mlflow": False}
        record = geobench.run(name, task, preset=preset, settings=settings, **options)
        loaded = {"checkpoint": folder / "out" / record.weights.checkpoint, "device": "cpu"}
        rows = geobench.embed(
            name, images, settings={k: v for k, v in variant.items() if k == "scale"}, **loaded
        ).features
        yield case, sketch(rows)
        if record.training and "loss" in record.training.curves:
            yield f"{case}: loss", sketch(record.training.curves["loss"])


def matcher_miniature(name, folder):
    options = {"out": folder / "out", "device": "cpu", "settings": _SMALL.get(name)}
    located = geobench.locate(EXAMPLE / "photos/photo-2.jpg", map=EXAMPLE / "map.tif", method=name, **options)[0]
    yield sketch((np.array([located[1:3], *located.footprint]) - (55.0468, 3)) * 1e5)
    if name == "aligned":
        tiles = [write_picture(folder / f"tiles/{place}.png", place, size=96) for place in range(4)]
        photo = write_picture(folder / "photo.png", 1, view=1, size=96)
        yield sketch([own.similarity for own in geobench.locate(photo, gallery=tiles[0].parent, **options)])
        town = {"task.train_places": 3, "task.test_places": 1, "task.distractor_places": 0, "task.views": 1}
        options["settings"] = options["settings"] | town | {"steps": 2, "batch_size": 2}
        yield sketch(geobench.run(name, "demo", mlflow=False, **options).training.curves["loss"])


def perturbation_miniature(name, folder):
    kind = installed().find("perturbation", name).load(Perturbation)
    image = np.asarray(Image.open(write_picture(folder / "large.png", 3, size=128)))[:, :96]
    cases = {
        "shift": [{"x": 60, "y": -90, "fill": fill} for fill in ("mirror", "black")],
        "scale": [{}, {"factor": 0.5}],
    }
    graded = [{"severity": level} for level in range(1, 6)] if "severity" in kind.config_type().model_fields else [{}]
    for settings in cases.get(name, graded):
        perturbation = kind(kind.configure(settings))
        if isinstance(perturbation, LabelNoise):
            labels = np.random.RandomState(0).rand(60, 4) < 0.4
            yield sketch(perturbation.corrupt(labels.copy(), np.random.default_rng(0)) != labels)
        elif isinstance(perturbation, PriorError):
            given = {"height": 80.0, "heading": 350.0}
            yield sketch([[*perturbation.alter(given, np.random.default_rng(n)).values()] for n in range(4)])
        else:
            sample = Sample("", "drone", "", render=lambda _: Image.fromarray(image))
            yield sketch(PerturbedSample(sample, perturbation, "content").read(None) - image.astype(float))


def protocol_miniature(name, folder):
    protocol, rng = installed().find("protocol", name).load(Protocol)(), np.random.RandomState(0)
    where, labels = 30 + rng.rand(12, 2) / 2000, ["a", "b", "c"]
    queries = [
        Sample(f"q{n}", "drone", str(n % 9), coordinates=tuple(where[n % 9]), labels=(labels[n % 3],))
        for n in range(30)
    ]
    gallery = [Sample(f"g{n}", "satellite", str(n % 12), coordinates=tuple(where[n % 12])) for n in range(24)]
    model, splits = Embedded(rng.randn(30, 3), rng.randn(24, 3)), [Split(queries, gallery)]
    if protocol.takes_label_noise:
        data = protocol.prepare(queries, labels, None, 0)
        model.calibration = protocol.calibrate(Embedded(rng.randn(6, 3)), data, SimpleNamespace()).values
        yield sketch([int(sample.id[1:]) for sample in data.samples])
    elif name == "localization":
        placed = [Location(*where[n % 12] + 3e-5, 11 * n, 0.5, n % 2) for n in range(30)]
        model = SimpleNamespace(
            locate=lambda *_, priors=True: placed[:: 2 * priors - 1], priors=lambda _: {"height": 9}
        )
        splits = [Split([replace(query, heading=10 * n) for n, query in enumerate(queries)], map=["a map"])]
    elif name in ("retrieval", "game4loc"):
        splits.append(Split(queries, gallery, {"q0": {"g1": 1, "g2": 0.5}}, {"q1": ["g3", "g4"]}))
    for split in splits:
        yield sketch([(s.value, s.low, s.high) for s in scores_of(protocol.evaluate(model, split), name).values()])


def renderer_miniature(kind, folder):
    if kind is Mosaic:
        options = load_task("large-photos", {"side": 1024}).options
        samples = LargePhotos(LargePhotos.configure(options), write_ucmerced(folder / "tiles")).train()[:2]
    elif kind is Scatter:
        options = load_task("large-photos-hard", {"side": 1024}).options
        samples = ScatteredObjects(ScatteredObjects.configure(options), write_ucmerced(folder / "more")).train()[:2]
    elif kind is MapTile:
        file = MapFile.of(write_map(folder / "map.tif", 1101, 603))
        samples = [Sample("", "", "", render=MapTile(file, *own)) for own in ((2, 1, 0), (2, 2, 1), (4, 0, 0))]
    else:
        arguments = {
            CentreView: [()],
            TiltedView: [("a",)],
            OffCentreView: [("a",)],
            TownView: [(1,), (2, 0.3)],
            Landscape: [(n,) for n in range(9)],
        }
        file = write_picture(folder / "tile.png", 1, size=64)
        samples = [Sample("", "", "", file, kind(*own)) for own in arguments[kind]]
    return [sketch(PerturbedSample(sample).read(None) - 128.0) for sample in samples]


def engine_miniature(folder):
    pixels = np.random.RandomState(0).randint(0, 256, (40, 50, 4)).astype(np.uint8)
    files = [folder / name for name in ("four.png", "deep.png", "lossy.jpg")]
    for file, values in zip(files, (pixels, pixels[..., 0].astype(np.uint16) * 250, pixels[..., :3]), strict=True):
        Image.fromarray(values).save(file)
    images = ImageList([PerturbedSample(Sample("", "", "", file)) for file in files])
    for resize in ("bicubic", "linear"):
        yield sketch(next(images.batches((24, 64), 3, resize)) - 128.0)
    torch.manual_seed(0)
    backbone = load_backbone("test_resnet", 64, pretrained=False).eval()
    yield sketch(
        inference.embed(
            lambda batch: backbone.cells(backbone(batch)).flatten(1, 2), images, 64, "bicubic", True, Runtime()
        )
    )

    class Objective(torch.nn.Linear):
        def forward(self, batch):
            return {"loss": (super().forward(torch.nn.functional.dropout(batch["rows"])) - 1).square().mean()}

    loader = SimpleNamespace(steps_per_epoch=2, batches=lambda steps: ({"rows": torch.eye(4) * (1 + n)} for n in steps))
    for settings in (
        {"decay_at": (2,)},
        {"optimizer": "adamw", "schedule": "cosine", "warmup": 0.3, "clip_value": 0.5},
    ):
        objective, config = Objective(4, 3), TrainingConfig(epochs=3, lr=0.05, **settings)
        before = objective.weight.detach().clone()
        yield sketch(trainer.train(objective, [objective.bias], loader, config, Runtime(), folder / "resume")["loss"])
        yield sketch(objective.weight.detach() - before)
    sheet = GeoMap(map_files(EXAMPLE / "map.tif")).sheets[0]
    for metres in (0.3, 2):
        yield sketch(sheet.view(similarity(metres, 20, (60, 30)), (40, 50))[0] - 128.0)

    settings = {"epochs": 2, "best_epoch": True, "task.train_places": 15, "task.test_places": 2, "task.views": 1}
    options = {
        "out": folder / "kit",
        "device": "cpu",
        "mlflow": False,
        "settings": settings | {"batch_size": 4, "image_size": 16},
    }
    curves = geobench.run(Contrastive, "demo", **options).training.curves
    yield from (sketch(curves[name]) for name in ("loss", "val_drone2sat/ap"))


def built_ins():
    """By name, each one's version and the function of its miniature."""
    found = {"engine": (engine.VERSION, engine_miniature)}
    miniatures = {"method": method_miniature, "perturbation": perturbation_miniature, "protocol": protocol_miniature}
    for kind, miniature in miniatures.items():
        for spec in (spec for spec in installed().specs(kind) if spec.plugin == "geobench_plugins"):
            found[f"{kind} {spec.name}"] = spec.load(object).version, partial(miniature, spec.name)
    for kind in (CentreView, Landscape, MapTile, Mosaic, OffCentreView, Scatter, TiltedView, TownView):
        found[f"renderer {kind.__name__}"] = getattr(kind, "version", 1), partial(renderer_miniature, kind)
    return found


def measure(name, folder):
    """A miniature names its cases where new ones may come between them. The others are numbered."""
    version, miniature = built_ins()[name]
    cases = (own if isinstance(own, tuple) else (str(number), own) for number, own in enumerate(miniature(folder)))
    return {"version": version, "sketches": dict(cases)}


def broken_promise(name, pinned, now):
    """Why a built-in cannot be released as it is. It may have new cases."""
    if pinned is None or now["version"] > pinned["version"]:
        return None
    if now["version"] < pinned["version"] or pinned["sketches"].keys() - now["sketches"]:
        return f"{name} has a lower version or fewer cases than its pin."
    for case, then in pinned["sketches"].items():
        if np.linalg.norm(np.subtract(now["sketches"][case], then)) > TOLERANCE * np.linalg.norm(then):
            return (
                f"{name} computes something else in case {case}, but its version is still {now['version']}. Raise it."
            )
    return None


def source_digests():
    folders = {
        ROOT: ["geobench/engine/*.py", "geobench/training/*.py", "geobench/api/bootstrap.py"],
        ROOT / "plugins": ["**/*.py"],
        ROOT / "tasks": ["**/*.py"],
    }
    files = ((root, file) for root, patterns in folders.items() for pattern in patterns for file in root.glob(pattern))
    names = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file for root, file in files
    }
    return {name: read_source(file).digest for name, file in sorted(names.items())}


def main():
    logging.getLogger("geobench").addHandler(logging.NullHandler())
    pins = json.loads(PINS.read_text())
    with tempfile.TemporaryDirectory() as folder:
        now = {name: measure(name, Path(folder)) for name in built_ins()}
    if broken := [problem for name in now if (problem := broken_promise(name, pins.get(name), now[name]))]:
        sys.exit("\n".join(broken))
    for name, own in now.items():
        if name in pins and pins[name]["version"] == own["version"]:  # or small changes could add up unseen
            own["sketches"] |= pins[name]["sketches"]
    PINS.write_text("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in now.items()) + "\n}\n")
    RELEASED_DIGESTS.write_text(json.dumps(source_digests(), indent=0) + "\n")


if __name__ == "__main__":
    main()

"""Times a training through `geobench.training` beside a bare PyTorch loop on the same model, loss and images."""

import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from methods import images_of
from tabulate import tabulate
from timing import write_jpegs
from torch.nn import functional as F
from torchvision.transforms import v2

from geobench.api import Runtime, Sample, Training
from geobench.engine.devices import autocast, choose_runtime, hardware_name
from geobench.engine.threads import keep_freed_memory
from geobench.training import Trainable

CASES = [("resnet18", 64, 8, 30), ("resnet18", 128, 16, 8), ("vit_small_patch16_224", 128, 8, 6)]
"""The model, the input size, the pairs in a step and the steps in an epoch."""
TRANSFORM = v2.Compose([v2.RandomRotation(180), v2.ColorJitter(0.2, 0.2)])
EPOCHS = 3


def model_of(name: str, size: int) -> torch.nn.Module:
    return timm.create_model(name, num_classes=0, **({"img_size": size} if "vit" in name else {}))


def info_nce(drone: torch.Tensor, satellite: torch.Tensor) -> torch.Tensor:
    logits = 10 * F.normalize(drone.float()) @ F.normalize(satellite.float()).T
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def kit_epochs(name: str, size: int, pairs: int, files: list[Path], runtime: Runtime) -> list[float]:
    moments = []

    class Contrastive(Trainable):
        def model(self):
            return model_of(name, size)

        def augment(self, image, view):
            return TRANSFORM(image)

        def loss(self, drone, satellite, drone_places, satellite_places):
            return info_nce(drone, satellite)

        def on_epoch(self, epoch):
            moments.append(time.perf_counter())

    samples = [Sample(file.name, ("satellite", "drone")[n % 2], str(n // 2)) for n, file in enumerate(files)]
    method = Contrastive(Contrastive.configure({"image_size": size, "batch_size": pairs, "epochs": EPOCHS}), runtime)
    with tempfile.TemporaryDirectory() as folder:
        method.fit(Training(samples, images_of(files), Path(folder)))
    return np.diff([*moments, time.perf_counter()])[1:].tolist()


def bare_epochs(name: str, size: int, pairs: int, files: list[Path], runtime: Runtime) -> list[float]:
    """At its best: the images are decoded and on the device before it starts."""
    images = torch.from_numpy(next(images_of(files).batches(size, len(files)))).to(runtime.device)
    images = images.permute(0, 3, 1, 2).contiguous().unflatten(0, (-1, 2))
    model = model_of(name, size).to(runtime.device, memory_format=torch.channels_last)
    optimizer, seconds = torch.optim.AdamW(model.parameters(), 3e-4, fused=True), []
    normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    for _ in range(EPOCHS):
        started = time.perf_counter()
        for places in torch.randperm(len(images)).split(pairs):
            views = [torch.stack([TRANSFORM(images[place, view]) for place in places.tolist()]) for view in (1, 0)]
            with autocast(runtime):
                outputs = [model(normalise(view / 255)) for view in views]
            (loss := info_nce(*outputs)).backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def main() -> None:
    logging.getLogger("geobench").setLevel(logging.ERROR)
    keep_freed_memory()  # as the command line does
    runtime, rows = choose_runtime(), []
    for name, size, pairs, steps in CASES:
        with tempfile.TemporaryDirectory() as folder:
            files, seconds = write_jpegs(Path(folder), 2 * pairs * steps), {kit_epochs: [], bare_epochs: []}
            for epochs in (kit_epochs, bare_epochs, bare_epochs, kit_epochs):
                seconds[epochs] += epochs(name, size, pairs, files, runtime)
        kit, bare = (1000 * statistics.median(own) / steps for own in seconds.values())
        rows.append([name, f"{size} px", pairs, f"{kit:.0f} ms", f"{bare:.0f} ms", f"{kit / bare - 1:+.0%}"])
        print(*rows[-1], file=sys.stderr)
    print(f"{hardware_name(runtime.device)}, {runtime.precision}\n")
    print(tabulate(rows, ["Model", "Input", "Pairs", "A step in the kit", "In a bare loop", "Cost"], "github"))


if __name__ == "__main__":
    main()

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.transforms import v2

import geobench
from geobench.api import Method, Runtime, Sample
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.ranking import dot_products
from geobench.pipeline.settings import lay_settings
from geobench.results.scores import describe_protocol, summarise
from geobench.training import Trainable

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
TINY = {"backbone": "test_resnet", "pretrained": False, "image_size": 64}
TINY_TRAINED = TINY | {"epochs": 2, "batch_size": 3}
TINY_SDPL = TINY_TRAINED | {"rings": 2}
TINY_METHODS = {
    "frozen": TINY,
    "instance": TINY_TRAINED,
    "lpn": TINY_SDPL,
    "fsra": TINY_TRAINED | {"backbone": "test_vit"},
    "sample4geo": TINY_TRAINED,
    "mccg": TINY_TRAINED | {"backbone": "test_convnext"},
    "sdpl": TINY_SDPL,
    "qdfl": TINY_TRAINED | {"backbone": "test_vit"},
}
TINY_CLASSIFIERS = {
    "dmcmf": {"patches": 6, "sweeps": 3},
    "prior": {},
    "patch-svm": {"patches": 6},
    "probe": TINY,
    "confident": TINY,
    "label-correlation": TINY,
    "robust": TINY,
    "finetune": TINY | {"epochs": 8, "body_lr_factor": 1},
    "tile-mil": {"backbone": "test_resnet", "pretrained": False, "tile_size": 64, "steps": 100},
}


def thumbnails(images):
    return np.array([images.read(index, size=4).ravel() - 127.5 for index in range(len(images))])


class Thumbnail(Method):
    def embed(self, images):
        return thumbnails(images)


class Contrastive(Trainable):
    defaults = {"image_size": 16, "batch_size": 3, "epochs": 3, "lr": 3e-3}

    def model(self):
        return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.LazyLinear(12))

    def augment(self, image, view):
        return v2.RandomResizedCrop(12, (0.7, 1))(image)

    def loss(self, drone, satellite, drone_places, satellite_places):
        logits = 10 * F.normalize(drone) @ F.normalize(satellite).T
        return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def run_tiny(method, data, task="university1652", settings=None, **options):
    options = {"mlflow": False, "device": "cpu"} | options
    return geobench.run(
        method, task, data=data, settings=(TINY_METHODS | TINY_CLASSIFIERS)[method] | (settings or {}), **options
    )


def built(name, **settings):
    """A method with an untrained network."""
    method = lay_settings(name, Runtime(), overrides=TINY | {"epochs": 0, "image_size": 128} | settings).build()
    method.fit(None)
    return method


def save_backbone(seed, file="weights.pth"):
    torch.manual_seed(seed)
    torch.save(timm.create_model("test_resnet").state_dict(), file)


def set_flags(settings):
    return [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]


def values(scores):
    return {(score.split, score.condition, score.metric): score.value for score in scores}


class Embedded:
    """A model that gives these rows."""

    abilities = ("embed",)

    def __init__(self, queries, gallery=()):
        self.rows = {"query": np.asarray(queries, np.float32), "gallery": np.asarray(gallery, np.float32)}

    def embed(self, samples, role="query"):
        return self.rows[role]

    predict = embed

    def images(self, samples):
        return ImageList([PerturbedSample(Sample("", "", "", render=lambda _: Image.new("RGB", (8, 8))))])

    def search(self, queries, gallery):
        return dot_products(self.rows["query"], self.rows["gallery"])


def scores_of(outcomes, protocol="retrieval"):
    summary = summarise(*describe_protocol(protocol), {("split", "clean"): outcomes})
    return {score.metric: score for score in summary.scores + summary.position_errors}

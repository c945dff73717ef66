"""The dataset, method, perturbation and importer interfaces: all that a plugin must import."""

from geobench.api.config import Config, Configurable, EmbedOnly, FitOnly
from geobench.api.dataset import Dataset, Renderer, Sample, Split
from geobench.api.errors import GeobenchError
from geobench.api.folders import find_folder, image_files, images_below, subfolders
from geobench.api.hooks import Register, RegisterSuite, RegisterTask, hookimpl
from geobench.api.method import (
    Classifier,
    Converted,
    Curves,
    Descriptors,
    Extractor,
    Features,
    Images,
    Importer,
    Labels,
    LabelScores,
    Method,
    Pixels,
    Regions,
    Resize,
    Runtime,
    Training,
    Weights,
)
from geobench.api.perturbation import LabelNoise, Perturbation, Role

__all__ = [
    "Classifier",
    "Config",
    "Configurable",
    "Converted",
    "Curves",
    "Dataset",
    "Descriptors",
    "EmbedOnly",
    "Extractor",
    "Features",
    "FitOnly",
    "GeobenchError",
    "Images",
    "Importer",
    "LabelNoise",
    "LabelScores",
    "Labels",
    "Method",
    "Perturbation",
    "Pixels",
    "Regions",
    "Register",
    "RegisterSuite",
    "RegisterTask",
    "Renderer",
    "Resize",
    "Role",
    "Runtime",
    "Sample",
    "Split",
    "Training",
    "Weights",
    "find_folder",
    "hookimpl",
    "image_files",
    "images_below",
    "subfolders",
]

"""The kit for trainable methods. The built-in ones are made of it, and docs/training.md describes it."""

from geobench.engine.distributed import own_part_of_batch, whole_batch
from geobench.engine.optimisation import TrainingConfig
from geobench.engine.progress import report_curves
from geobench.engine.trainer import Batch, BatchLoader, train
from geobench.engine.validation import ValidationConfig
from geobench.training.loader import VIEWS
from geobench.training.neural import Network, NeuralConfig, NeuralMethod
from geobench.training.pairs import Objective, TrainedConfig, TrainedMethod
from geobench.training.trainable import Trainable, TrainableConfig

__all__ = [
    "VIEWS",
    "Batch",
    "BatchLoader",
    "Network",
    "NeuralConfig",
    "NeuralMethod",
    "Objective",
    "Trainable",
    "TrainableConfig",
    "TrainedConfig",
    "TrainedMethod",
    "TrainingConfig",
    "ValidationConfig",
    "own_part_of_batch",
    "report_curves",
    "train",
    "whole_batch",
]

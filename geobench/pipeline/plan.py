"""What a run is to do."""

from dataclasses import dataclass
from pathlib import Path

from geobench.api import Classifier, GeobenchError
from geobench.pipeline.conditions import Condition
from geobench.pipeline.recipes import Recipe
from geobench.results.checkpoints import Checkpoint
from geobench.tasks import Task


@dataclass(frozen=True)
class Plan:
    task: Task
    data_folder: Path | None
    distractor_folder: Path | None
    recipe: Recipe
    checkpoint: Checkpoint | None
    conditions: list[Condition]

    def __post_init__(self) -> None:
        classifies = issubclass(self.recipe.method_type, Classifier)
        if classifies != self.task.has_labels:
            kinds = ("a classifier", "retrieval") if classifies else ("a retrieval method", "multi-label")
            raise GeobenchError(
                f"{self.recipe.name} is {kinds[0]}, but {self.task.name} is a {kinds[1]} task. "
                "Choose another from `geobench list tasks`."
            )
        if classifies and self.distractor_folder:
            raise GeobenchError(f"{self.task.name} has no gallery for --distractors to join.")
        noisy = [condition.name for condition in self.conditions if condition.label_noise]
        if noisy and (self.checkpoint or not classifies):
            reason = "a checkpoint is already trained" if classifies else f"{self.task.name} has none"
            raise GeobenchError(f"{noisy[0]} changes training labels, but {reason}.")

"""What the shared trainer needs for labelled photos: their batches, and multi-label losses."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import Labels
from geobench.engine.threads import map_ahead
from geobench.training import Batch, own_part_of_batch

Loss = Literal["cross-entropy", "asymmetric", "large-loss"]


def steps_per_epoch(photos: int, batch_size: int) -> int:
    return max(1, photos // batch_size)


class LabelledLoader:
    """A `BatchLoader`. A batch holds `inputs`, `labels`, and the `progress` of training from 0 to 1."""

    def __init__(
        self,
        load: Callable[[NDArray[np.intp], np.random.Generator], NDArray[np.generic]],
        labels: Labels,
        size: int,
        seed: int,
    ) -> None:
        self._load, self._labels, self._seed = load, labels, seed
        self._size = min(size, len(labels))
        self.steps_per_epoch = steps_per_epoch(len(labels), size)

    def batches(self, steps: range) -> Iterator[Batch]:
        share = own_part_of_batch(self._size)

        def batch(step: int) -> Batch:
            epoch, number = divmod(step, self.steps_per_epoch)
            rows = np.random.default_rng([self._seed, epoch]).permutation(len(self._labels))[number * self._size :][
                : self._size
            ]
            rows = rows[share]
            inputs = self._load(rows, np.random.default_rng([self._seed, step, 1, share.start]))
            labels = torch.from_numpy(self._labels[rows]).float()
            return {"inputs": torch.from_numpy(inputs), "labels": labels, "progress": torch.tensor(step / steps.stop)}

        return map_ahead(batch, steps, ahead=2)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def asymmetric(logits: Tensor, labels: Tensor) -> Tensor:
    """Ridnik et al. (2021): easy negatives count for little, and those below a chance of 0.05 for nothing."""
    shifted = (logits.sigmoid() - 0.05).clamp(min=0)
    return -labels * F.logsigmoid(logits) - (1 - labels) * shifted.detach() ** 4 * torch.log1p(-shifted)


def large_loss_corrected(logits: Tensor, labels: Tensor, share: Tensor) -> Tensor:
    """Kim et al. (2022), on both sides: the `share` of entries with the largest loss is taken to be wrong."""
    losses = cross_entropy(logits.detach(), labels)
    rank = losses.flatten().argsort(descending=True).argsort().view_as(losses)
    wrong = (rank + 0.5 < share * losses.numel()) & ((logits > 0) != (labels > 0))
    return cross_entropy(logits, torch.where(wrong, 1 - labels, labels))


class LabelObjective(nn.Module):
    def __init__(self, network: nn.Module, loss: Loss = "cross-entropy", corrected_share: float = 0) -> None:
        super().__init__()
        self.network, self.loss, self.corrected_share = network, loss, corrected_share

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, labels = self.network(batch["inputs"]), batch["labels"]
        if self.loss == "large-loss":
            each = large_loss_corrected(logits, labels, self.corrected_share * batch["progress"])
        else:
            each = (asymmetric if self.loss == "asymmetric" else cross_entropy)(logits, labels)
        return {"loss": each.mean()}

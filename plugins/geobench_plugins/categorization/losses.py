"""Multi-label losses, each with a value for each entry of [photo, label], and the objective that averages one."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.engine.trainer import Batch

Loss = Literal["cross-entropy", "asymmetric", "large-loss"]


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

"""FSRA's objective, which MCCG shares: classification, a cross-view triplet loss and, on request, mutual learning."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from geobench.api import FitOnly
from geobench.engine.devices import full_precision
from geobench.training import Batch, TrainedMethod, whole_batch
from geobench_plugins.crossview.classification import ClassificationConfig, HeadedNetwork, PlaceClassification


class TripletConfig(ClassificationConfig):
    triplet_margin: FitOnly[float] = Field(0.3, ge=0)
    """0 turns the triplet loss off."""
    kl: FitOnly[bool] = False
    """Also pull the satellite view's class probabilities towards the drone view's."""

    @model_validator(mode="after")
    def _batches_hold_pairs_and_negatives(self) -> Self:
        if (self.triplet_margin or self.kl) and self.sampling == "independent":
            raise ValueError("the triplet and KL losses compare the views of one place, so they need paired sampling")
        if self.triplet_margin and self.repeats >= self.batch_size:
            raise ValueError("a triplet needs a second place in the batch, so repeats must be below batch_size")
        return self


def cross_view_triplet(satellite: Tensor, drone: Tensor, places: Tensor, margin: float) -> Tensor:
    """Each image against its farthest match and nearest rival in the other view, part by part. Parts are [B, P, D]."""
    with full_precision(satellite):
        cosines = torch.einsum("spc,dpc->psd", F.normalize(satellite.float(), dim=2), F.normalize(drone.float(), dim=2))
    distances = (2 - 2 * cosines).clamp(min=1e-6).sqrt()
    distances = torch.cat([distances, distances.mT])  # satellite anchors, then drone anchors
    same = places[:, None] == places
    farthest = distances.masked_fill(~same, 0).amax(2)
    nearest = distances.masked_fill(same, torch.inf).amin(2)
    return (farthest - nearest + margin).relu().mean()


class ClassificationWithTriplet(PlaceClassification):
    def __init__(self, network: HeadedNetwork, places: int, config: TripletConfig) -> None:
        super().__init__(network, places, config.dropout)
        self.config = config

    def losses(self, cross_entropy: Tensor, features: Batch, logits: Batch, batch: Batch) -> dict[str, Tensor]:
        terms = {"cross_entropy": cross_entropy}
        if margin := self.config.triplet_margin:
            satellite, drone, places = map(
                whole_batch, (features["satellite"], features["drone"], batch["drone_place"])
            )
            terms["triplet"] = cross_view_triplet(satellite, drone, places, margin)
        if self.config.kl:
            student, teacher = (logits[view].flatten(0, 1).log_softmax(1) for view in ("satellite", "drone"))
            terms["kl"] = F.kl_div(student, teacher.detach(), reduction="batchmean", log_target=True)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}


class TripletMethod(TrainedMethod):
    config: TripletConfig
    network: HeadedNetwork
    defaults = {"sampling": "paired", "epoch_over": "places", "dropout": 0.5, "body_lr_factor": 0.3}

    def objective(self, places: int) -> ClassificationWithTriplet:
        return ClassificationWithTriplet(self.network, places, self.config)

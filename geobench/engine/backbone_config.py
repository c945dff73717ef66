"""The settings that choose a timm backbone. Importing this does not import timm."""

import re
from pathlib import Path
from typing import Self

from pydantic import model_validator

from geobench.api import Config, FitOnly
from geobench.api.errors import warn_once

CHECK_BACKBONE = {"backbone": "test_resnet", "pretrained": False}
"""One of timm's miniature models, at random."""
_TRANSFORMERS = re.compile(r"vit|deit|swin|beit|eva|cait|xcit|former|twins|pvt|hiera")


class BackboneConfig(Config):
    backbone: str = "resnet50.tv_in1k"
    """A timm model name, or `hf-hub:` and the repository of a timm model."""
    pretrained: FitOnly[bool] = True
    """Start from the backbone's pretrained weights. `false` starts at random."""
    backbone_weights: FitOnly[Path | None] = None
    """A local file of those weights, for machines without a network."""

    @model_validator(mode="after")
    def _weights_are_used(self) -> Self:
        if self.backbone_weights and not self.pretrained:
            warn_once(
                "pretrained=false starts at random, so backbone_weights is not read. Leave it out to use the file."
            )
        return self

    @property
    def family(self) -> str:
        return "transformer" if _TRANSFORMERS.search(self.backbone) else "cnn"


class FrozenBackboneConfig(BackboneConfig):
    """For a backbone that the checkpoint does not hold, so that its weights are read again for every prediction."""

    pretrained: bool = True
    """Use the backbone's pretrained weights. `false` takes random ones."""
    backbone_weights: Path | None = None
    """A local file of those weights, for machines without a network."""

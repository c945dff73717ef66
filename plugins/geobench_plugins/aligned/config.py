"""The settings of `aligned`."""

from typing import Self

from pydantic import Field, model_validator

from geobench.api import EmbedOnly, FitOnly
from geobench.engine.backbone_config import BackboneConfig


class AlignedConfig(BackboneConfig):
    backbone: str = "resnet18.a1_in1k"
    """A timm model name, or `hf-hub:` and the repository of a timm model."""
    stages: tuple[int, int] = (2, 3)
    """The backbone's stages, or a transformer's blocks, that give the fine cells and the coarse ones."""
    cells: EmbedOnly[int] = Field(8, ge=4, le=32)
    """Coarse cells across a photo. On a map it has between this many, less one, and twice that."""
    channels: int = Field(96, ge=4, le=256)
    """Values that whitening keeps of each cell."""
    turns: EmbedOnly[int] = Field(24, ge=1, le=360)
    """Headings that are tried where none is known."""
    network_turns: EmbedOnly[int] = Field(12, ge=1, le=360)
    """Those for which the picture is turned before the network. For the others, the nearest one's cells are."""
    zooms: EmbedOnly[tuple[float, float]] = (0.7, 2.0)
    """In retrieval, the least and the most that a photo shows, in widths of its tile."""
    zoom_step: EmbedOnly[float] = Field(1.25, ge=1.02, le=2)
    """The largest ratio between neighbouring zooms."""
    footprints: EmbedOnly[tuple[float, float] | None] = None
    """On a map, the least and the most metres across a photo of unknown height. By default they follow the map."""
    tilts: EmbedOnly[tuple[float, ...]] = (0,)
    """On a map, the degrees from straight down that are tried where the pitch is unknown."""
    candidates: EmbedOnly[int] = Field(24, ge=1, le=1000)
    """On a map, the best coarse matches that are refined."""
    shortlist: EmbedOnly[int] = Field(15, ge=0, le=1000)
    """In retrieval, the most gallery images that are refined and ranked again for a query."""
    threshold: EmbedOnly[float] = Field(0.05, gt=0, lt=1)
    """On a map, the lead in similarity over the best match elsewhere from which a photo counts as found."""
    steps: FitOnly[int] = Field(0, ge=0)
    """Of training the cells. With 0, the backbone stays as it is."""
    batch_size: FitOnly[int] = Field(12, ge=2)
    """Pairs of views in a step."""
    lr: FitOnly[float] = Field(3e-4, ge=0)

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for name in ("zooms", "footprints"):
            if (ends := getattr(self, name)) and not 0 < ends[0] <= ends[1] <= 64 * ends[0]:
                raise ValueError(f"{name} must be positive and ascending, and at most 64 times apart")
        if not (self.tilts and all(0 <= tilt <= 60 for tilt in self.tilts)):
            raise ValueError("tilts must lie between 0 and 60 degrees")
        return self

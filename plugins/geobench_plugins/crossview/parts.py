"""The settings of the part-based methods, and the pooling that they describe."""

from typing import Literal, Self

from pydantic import Field, model_validator

from geobench.api import EmbedOnly
from geobench.engine.backbones import Backbone
from geobench_plugins.crossview import released_geometry
from geobench_plugins.crossview.classification import ClassificationConfig
from geobench_plugins.crossview.partition import (
    PAPER_SIDE,
    MaskPooling,
    Pooling,
    dense_spans,
    equal_shares,
    offset_in_cells,
    part_masks,
    ring_spans,
)

PUBLISHED_OFFSET = 2


class PartConfig(ClassificationConfig):
    partition: Literal["dense", "rings"] = "dense"
    """N square rings alone, or all N(N+1)/2 runs of neighbouring rings."""
    rings: int = Field(4, ge=1, le=16)
    """N. One ring is the whole map."""
    pooling: Pooling = "gem"
    """`gem` is the generalised mean with p = 3; `learned_gem` learns p for each channel."""
    fusion: Literal["adaptive", "hard", "none"] = "adaptive"
    """How partitions around three centres are merged: by learned weights, as 0.1, 0.8, 0.1, or only one is made."""
    centre: Literal["middle", "top-left", "bottom-right"] = "middle"
    """The one centre, without fusion."""
    offset: int = Field(PUBLISHED_OFFSET, ge=0)
    """Diagonal distance of the outer centres, in cells of a 32-cell map; scaled on other maps."""
    geometry: Literal["paper", "released"] = "paper"
    """The parts as the paper defines them, or as the authors' code computes them."""
    scale: EmbedOnly[int | None] = Field(None, ge=1)
    """Describe with the parts inside the k-th square only. Training uses all."""

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Each part's first and last ring."""
        return dense_spans(self.rings) if self.partition == "dense" else ring_spans(self.rings)

    @property
    def directions(self) -> list[int]:
        """Which way each centre lies along the diagonal."""
        return [-1, 0, 1] if self.fusion != "none" else [{"top-left": -1, "middle": 0, "bottom-right": 1}[self.centre]]

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if any(self.directions) and self.offset > (most := PAPER_SIDE // (2 * self.rings)):
            raise ValueError(f"with {self.rings} rings the offset can be at most {most} (Eq. 7)")
        if self.fusion != "none" and self.centre != "middle":
            raise ValueError("fusion uses all three centres, so choosing one needs fusion=none")
        if self.scale and self.scale > self.rings:
            raise ValueError(f"with {self.rings} rings the scale can be at most {self.rings}")
        is_lpn = (self.partition, self.pooling, self.directions) == ("rings", "mean", [0])
        is_sdpl = (self.partition, self.pooling, self.rings, self.offset) == ("dense", "gem", 4, PUBLISHED_OFFSET)
        if self.geometry == "released" and not (is_lpn or (is_sdpl and self.fusion != "none")):
            raise ValueError(
                "the released geometry exists only for LPN (centred rings, mean pooling) and for SDPL "
                "(4 dense rings, gem pooling, fused at offset 2). Use geometry=paper"
            )
        return self


def part_pooling(config: PartConfig, backbone: Backbone) -> MaskPooling:
    backbone.require_side(1, "pooling needs")
    side, channels, _ = backbone.shape
    if config.geometry == "released" and config.partition == "dense":
        if side < 16 or side % 8:
            raise backbone.size_error(max(16, side + -side % 8), "the released geometry needs 16, 24, 32 and so on")
        shares, sums = released_geometry.sdpl_shares(side)
        return MaskPooling(shares, config.pooling, channels, sums)
    if config.rings > 1:
        backbone.require_side(2 * config.rings, f"{config.rings} rings need")
    if config.geometry == "released":
        return MaskPooling(released_geometry.lpn_shares(side, config.rings), config.pooling, channels)
    delta = offset_in_cells(config.offset, side, config.rings)
    if any(config.directions) and not _offset_is_faithful(config, side, delta):
        backbone.require_side(PAPER_SIDE, f"telling offset {config.offset} from the others takes")
    masks = part_masks(side, config.rings, config.spans, [direction * delta for direction in config.directions])
    return MaskPooling(equal_shares(masks), config.pooling, channels)


def _offset_is_faithful(config: PartConfig, side: int, delta: int) -> bool:
    """The published offset is rounded to fit any map. An ablation's must not come to the same cells as another."""
    if config.offset in (0, PUBLISHED_OFFSET):
        return True
    like_published = config.fusion != "none" and delta == offset_in_cells(PUBLISHED_OFFSET, side, config.rings)
    return delta * PAPER_SIDE == config.offset * side and not like_published

"""Eq. 8: a photo as its likeness to each landmark photo, exp(-mean distance) over their equally sized graphlets."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from geobench_plugins.categorization.dmcmf.graphlets import Graphlets

Distance = Literal["hamming", "jaccard"]
Pooling = Literal["mean", "nearest"]


@dataclass(frozen=True)
class Bags:
    """Each photo's codes, by graphlet size."""

    codes: Tensor
    photo: Tensor
    size: Tensor
    """From 0."""

    @classmethod
    def of(cls, graphlets: Graphlets, codes: Tensor, distance: Distance, pooling: Pooling = "mean") -> Self:
        """The mean Hamming distance of two bags depends on their mean codes alone, so only those are kept."""
        photo, size = graphlets.photo, graphlets.sizes() - 1
        if distance == "jaccard" or pooling == "nearest":
            return cls(codes, photo, size)
        bags, bag_of_code, counts = (photo * graphlets.longest + size).unique(return_inverse=True, return_counts=True)
        means = codes.new_zeros(len(bags), codes.shape[1]).index_add_(0, bag_of_code, codes) / counts[:, None]
        return cls(means, bags // graphlets.longest, bags % graphlets.longest)

    @property
    def photos(self) -> int:
        return int(self.photo.max()) + 1

    def of_photos(self, photos: Tensor) -> Self:
        """`photos` must be sorted."""
        kept = torch.isin(self.photo, photos)
        return type(self)(self.codes[kept], torch.searchsorted(photos, self.photo[kept]), self.size[kept])


def likeness(bags: Bags, landmarks: Bags, distance: Distance, pooling: Pooling = "mean") -> Tensor:
    """[photo, landmark]. With `nearest`, each graphlet of a landmark counts only against the photo's nearest."""
    totals, shared_sizes = torch.zeros(2, bags.photos, landmarks.photos)
    for size in landmarks.size.unique():
        ours, theirs = bags.size == size, landmarks.size == size
        codes, photos = landmarks.codes[theirs], landmarks.photo[theirs]
        sums = torch.zeros_like(totals)
        own_codes, own_photos = bags.codes[ours], bags.photo[ours]
        blocks = own_photos.unique_consecutive(return_counts=True)[1].tolist() if pooling == "nearest" else 512
        for block, rows in zip(own_codes.split(blocks), own_photos.split(blocks), strict=True):
            distances = _distances(codes, block, distance)
            if pooling == "nearest":  # a block is then one photo
                distances = distances.amin(1, keepdim=True).expand_as(distances)
            sums.index_add_(0, rows, torch.zeros(landmarks.photos, len(block)).index_add_(0, photos, distances).T)
        pairs = bags.photo[ours].bincount(minlength=bags.photos)[:, None] * photos.bincount(minlength=landmarks.photos)
        totals += sums / pairs.clamp(min=1)
        shared_sizes += pairs > 0
    return (-totals / shared_sizes).exp()


def _distances(first: Tensor, second: Tensor, distance: Distance) -> Tensor:
    if distance == "hamming":
        return (1 - first @ second.T / first.shape[1]) / 2
    first, second = first.clamp(min=0), second.clamp(min=0)
    both = first @ second.T
    either = first.sum(1)[:, None] + second.sum(1) - both
    return (either - both) / either.clamp(min=1)

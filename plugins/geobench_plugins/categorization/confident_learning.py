"""Finding wrong labels from scores that models gave to photos which they had not seen."""

import numpy as np

from geobench.api import Labels, LabelScores


def doubtful(scores: LabelScores, labels: Labels) -> Labels:
    """The entries that score past the opposite class's mean, as in confident learning (Northcutt et al., 2021)."""
    present, absent = ((scores * side).sum(axis=0) / side.sum(axis=0).clip(1) for side in (labels, ~labels))
    informative = labels.any(axis=0) & ~labels.all(axis=0) & (present > absent)
    return informative & np.where(labels, scores < absent, scores > present)

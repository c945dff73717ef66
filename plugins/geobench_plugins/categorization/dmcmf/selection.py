"""Active selection of a photo's K patches, by greedy manifold-adaptive experimental design. It needs no labels."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from geobench.api import Features
from geobench_plugins.categorization.dmcmf.features import standardiser
from geobench_plugins.categorization.dmcmf.proposals import Boxes, centres

_NEIGHBOURS, _SMOOTHNESS, _RIDGE = 5, 0.1, 0.01
_LOOKALIKES, _MOST_COMPARED = 8, 4096


def unusual(features: Features, count: int) -> list[int]:
    """The tiles that fewest others in the photo resemble. An object can lie across several, so eight must."""
    unit = normalize(features)
    others = unit[:: -(-len(unit) // _MOST_COMPARED)]
    rank = min(_LOOKALIKES + 1, len(others))
    return np.argsort(np.partition(unit @ others.T, -rank)[:, -rank], kind="stable")[:count].tolist()


def select(features: Features, boxes: Boxes, count: int) -> list[int]:
    """The patches from which all others are best predicted, in a kernel bent along the photo's layout."""
    if len(boxes) <= count:
        return list(range(len(boxes)))
    scaled = features * standardiser(features)[1]
    distances = cdist(scaled, scaled, "sqeuclidean")
    kernel = np.exp(-distances / (distances.mean() + 1e-12))

    near = np.zeros_like(kernel)
    np.put_along_axis(
        near, cdist(centres(boxes), centres(boxes)).argsort(axis=1, kind="stable")[:, : _NEIGHBOURS + 1], 1, axis=1
    )
    near = np.maximum(near, near.T)
    bent = _SMOOTHNESS * (np.diag(near.sum(axis=1)) - near) @ kernel
    kernel -= kernel @ np.linalg.solve(np.eye(len(kernel)) + bent, bent)

    chosen: list[int] = []
    for _ in range(count):
        gains = (kernel**2).sum(axis=0) / (kernel.diagonal() + _RIDGE)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        kernel -= np.outer(kernel[best], kernel[best]) / (kernel[best, best] + _RIDGE)
    return chosen

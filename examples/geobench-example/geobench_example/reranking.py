"""A method with a search of its own: embeddings make a shortlist, and a closer look puts that in order."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from geobench.api import EmbedOnly, Pixels, SearchedImages, Similarities
from geobench_example.retrieval import EigenConfig, EigenThumbnail

SIDE = 24


class RerankConfig(EigenConfig):
    shortlist: EmbedOnly[int] = 10
    """Gallery images that get the closer look."""


def middle(image: Pixels, degrees: int = 0) -> np.ndarray:
    """The part that stays in view at any turn, as a unit vector."""
    turned = np.asarray(Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR), np.float32)
    values = (inner := turned[SIDE // 6 : -SIDE // 6, SIDE // 6 : -SIDE // 6]).ravel() - inner.mean()
    return values / (np.linalg.norm(values) + 1e-6)


class TurnAndCompare(EigenThumbnail):
    config: RerankConfig
    abilities = ("embed", "search")

    def search(self, queries: SearchedImages, gallery: SearchedImages) -> Iterator[Similarities]:
        known, middles = gallery.embeddings(), np.array([middle(gallery.read(n, SIDE)) for n in range(len(gallery))])
        for index, embedding in enumerate(queries.embeddings()):
            scores, image = known @ embedding, queries.read(index, SIDE)
            shortlist = np.argsort(-scores)[: self.config.shortlist]
            turns = np.array([middle(image, degrees) for degrees in range(-45, 46, 5)])
            scores[shortlist] = 2 + (turns @ middles[shortlist].T).max(axis=0)  # above all that were not listed
            yield scores

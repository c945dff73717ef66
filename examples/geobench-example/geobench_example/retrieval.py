"""A retrieval method that learns."""

import numpy as np

from geobench.api import Config, Curves, Embeddings, FitOnly, Images, Method, Training, Weights


class EigenConfig(Config):
    components: FitOnly[int] = 16
    """How many are kept."""


def thumbnails(images: Images) -> Embeddings:
    return np.concatenate([*images.batches(size=8, batch_size=64)]).reshape(len(images), -1).astype(np.float32)


class EigenThumbnail(Method):
    config: EigenConfig
    budget_settings = {}  # it has no input size and no epochs for a task to limit

    @property
    def trains(self) -> bool:
        return True

    def fit(self, training: Training) -> Curves:
        rows = thumbnails(training.images)
        self.mean = rows.mean(axis=0)
        self.axes = np.linalg.svd(rows - self.mean, full_matrices=False).Vh[: self.config.components]
        return {}

    def embed(self, images: Images) -> Embeddings:
        return (thumbnails(images) - self.mean) @ self.axes.T

    def save(self) -> Weights:
        return {"mean": self.mean, "axes": self.axes}

    def load(self, weights: Weights) -> None:
        self.mean, self.axes = weights["mean"], weights["axes"]

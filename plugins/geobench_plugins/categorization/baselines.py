"""Two floors for DMCMF: the labels' frequencies, and its patches without graphlets and hashing."""

import numpy as np

from geobench.api import Classifier, Curves, Features, FitOnly, Images, LabelScores, Training, Weights
from geobench_plugins.categorization.dmcmf.patches import PatchClassifier, PatchConfig, PatchScaling, extract_patches
from geobench_plugins.categorization.svm import Kernel, Svm


class Prior(Classifier):
    """Gives every photo each label's frequency in training, without looking at it."""

    version = 1

    def fit(self, training: Training) -> Curves:
        self.frequencies = training.labels.mean(axis=0, dtype=np.float32)
        return {}

    def predict(self, images: Images) -> LabelScores:
        return np.tile(self.frequencies, (len(images), 1))

    def save(self) -> Weights:
        return {"frequencies": self.frequencies}

    def load(self, weights: Weights) -> None:
        self.frequencies = weights["frequencies"]


class PatchSvmConfig(PatchConfig):
    svm_kernel: FitOnly[Kernel] = "rbf"
    """On the mean feature."""


class PatchSvm(PatchClassifier):
    """An SVM on the mean feature of the patches that DMCMF chooses."""

    version = 1
    config: PatchSvmConfig

    def _means(self, features: list[Features]) -> Features:
        return np.stack([patches.mean(axis=0) for patches in self.scaling(features)])

    def fit(self, training: Training) -> Curves:
        _, features = extract_patches(training.images, self.config, self.runtime)
        self.scaling = PatchScaling.fit(features, self.config)
        self.svm = Svm.fit(self._means(features), training.labels, self.config.svm_kernel, self.runtime.seed, False)
        return {}

    def predict(self, images: Images) -> LabelScores:
        return self.svm(self._means(extract_patches(images, self.config, self.runtime)[1]))

    def save(self) -> Weights:
        return self.scaling.save() | self.svm.save()

    def load(self, weights: Weights) -> None:
        self.scaling, self.svm = PatchScaling.load(weights), Svm.load(weights, self.config.svm_kernel)

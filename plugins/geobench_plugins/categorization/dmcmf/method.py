"""DMCMF: deep multi-component matrix factorisation for ultra-high-definition aerial photos with noisy labels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.special import softmax

from geobench.api import Curves, Evidence, Features, FitOnly, Images, Labels, LabelScores, Regions, Training, Weights
from geobench.api.config import OptIn
from geobench.engine.state import load_state, save_state
from geobench_plugins.categorization.confident_learning import doubtful
from geobench_plugins.categorization.dmcmf.graphlets import Graphlets, Layout, adjacency, random_walks
from geobench_plugins.categorization.dmcmf.hashing import Hasher
from geobench_plugins.categorization.dmcmf.kernel import Bags, Distance, Pooling, likeness
from geobench_plugins.categorization.dmcmf.patches import PatchClassifier, PatchConfig, PatchScaling, extract_patches
from geobench_plugins.categorization.dmcmf.proposals import Boxes
from geobench_plugins.categorization.dmcmf.solver import Solver, SolverConfig, ridge, with_bias
from geobench_plugins.categorization.linear import Learner, cross_fitted
from geobench_plugins.categorization.svm import Kernel, Svm

_WALK_SEED = 0  # a photo has the same graphlets in every run
_POOLED = {"layout": "pooled", "tie_labels": True, "rescale_beta": True}


class DmcmfConfig(SolverConfig, PatchConfig):
    graphlet_size: FitOnly[int] = Field(5, ge=1, le=16)
    """L, the most patches in a graphlet."""
    layout: FitOnly[Layout] = "stacked"
    """A graphlet's vector: its patches' features in a row, as in the paper, or their mean."""
    distance: FitOnly[Distance] = "hamming"
    """Between codes in Eq. 8. The paper's `jaccard` needs every pair; `hamming` has a closed form."""
    pooling: OptIn[Pooling] = "mean"
    """Eq. 8 takes the mean over all pairs of graphlets. With `nearest`, a rare object is not outweighed by ground."""
    landmarks: FitOnly[int] = Field(1024, ge=1, le=16_384)
    """The most training photos that Eq. 8 compares a photo with."""
    readout: FitOnly[Literal["svm", "votes"]] = "svm"
    """`votes` averages labels predicted for each graphlet, without Eq. 8."""
    svm_kernel: FitOnly[Kernel] = "linear"
    """On the vectors of Eq. 8."""
    relabel: FitOnly[bool] = False
    """An extension: first flip the labels that three cross-fitted models confidently contradict."""

    @model_validator(mode="after")
    def _jaccard_needs_bits(self) -> Self:
        if self.distance == "jaccard" and not self.binary:
            raise ValueError("the Jaccard distance needs binary codes")
        return self


class Dmcmf(PatchClassifier):
    """Hashes small graphs of salient patches while refining the labels, and classifies photos by their codes.

    Its solver runs on the CPU.
    """

    version = 1
    config: DmcmfConfig
    presets = {
        "paper": {},
        "s11": {"refine_labels": False},
        "s12": {"update_graph": False},
        "s13": {"binary": False},
        "s24": {"layers": 1},
        "s31": {"readout": "votes"},
        "s32": {"svm_kernel": "cubic"},
        "s33": {"svm_kernel": "rbf"},
        "pooled": _POOLED,
        "deep": _POOLED | {"features": "deep"},
        "relabel": _POOLED | {"features": "deep", "relabel": True},
        "tiles": _POOLED
        | {"features": "deep", "backbone": "mobilenetv3_small_100.lamb_in1k", "tiles": 16}
        | {"graphlet_size": 2, "pooling": "nearest"},
    }

    @property
    def departures(self) -> list[str]:
        closed_form = ["Eq. 8 uses the Hamming distance, not Jaccard's"] * (self.config.distance == "hamming")
        return ["the paper gives no solver, code length, K or trained proposal filter; these are our own", *closed_form]

    def fit(self, training: Training) -> Curves:
        boxes, features = extract_patches(training.images, self.config, self.runtime)
        self.scaling = PatchScaling.fit(features, self.config)
        features, labels = self.scaling(features), training.labels
        if self.config.relabel:
            labels = labels ^ self._contradicted(boxes, features, labels)
        curves, refined = self._learn(self._graphlets(boxes, features), labels)
        self.suspects = refined != training.labels
        return curves

    def _contradicted(self, boxes: list[Boxes], features: list[Features], labels: Labels) -> Labels:
        def graphlets(rows: NDArray[np.intp]) -> Graphlets:
            return self._graphlets([boxes[r] for r in rows], [features[r] for r in rows])

        def learn(rows: NDArray[np.intp], known: Labels, _: float) -> Callable[[NDArray[np.intp]], LabelScores]:
            self._learn(graphlets(rows), known)
            return lambda unseen: self._score(graphlets(unseen))

        scores = cross_fitted(Learner(learn), np.arange(len(labels)), labels, 3, self.runtime.seed)
        return doubtful(scores, labels) & (np.where(labels, scores, -scores) < -self.config.nu)

    def _graphlets(self, boxes: Sequence[Boxes], features: Sequence[Features]) -> Graphlets:
        return Graphlets.build(boxes, features, self.config.graphlet_size, self.config.layout, _WALK_SEED)

    def _learn(self, graphlets: Graphlets, labels: Labels) -> tuple[Curves, Labels]:
        """Returns the solver's curves and the refined labels."""
        config, seed = self.config, self.runtime.seed
        torch.manual_seed(seed)
        self.hasher = Hasher(graphlets.vectors(slice(1)).shape[1], config)
        solver = Solver(graphlets, torch.from_numpy(labels), self.hasher, config)
        curves = solver.solve()  # Eq. 7
        refined, codes = labels ^ solver.flipped().numpy(), self._codes(graphlets)
        if config.readout == "votes":
            self.voter = ridge(with_bias(codes), solver.M, config.mu)
        else:
            bags = Bags.of(graphlets, codes, config.distance, config.pooling)
            self.landmarks = bags.of_photos(torch.randperm(len(labels))[: config.landmarks].sort().values)
            vectors = likeness(bags, self.landmarks, config.distance, config.pooling).numpy()  # Eq. 8
            self.svm = Svm.fit(vectors, refined, config.svm_kernel, seed)  # Eq. 9
        return curves, refined

    def _codes(self, graphlets: Graphlets) -> torch.Tensor:
        return self.hasher.encode(graphlets)

    def _score(self, graphlets: Graphlets) -> LabelScores:
        codes, kernel = self._codes(graphlets), (self.config.distance, self.config.pooling)
        if self.config.readout == "votes":
            return graphlets.photo_means((with_bias(codes) @ self.voter).sign()).numpy()
        return self.svm(likeness(Bags.of(graphlets, codes, *kernel), self.landmarks, *kernel).numpy())  # Eq. 10

    def predict(self, images: Images) -> LabelScores:
        boxes, features = extract_patches(images, self.config, self.runtime)
        return self._score(self._graphlets(boxes, self.scaling(features)))

    @property
    def works_on_parts(self) -> bool:
        return True

    def evidence(self, images: Images) -> Iterator[Evidence]:
        """The kernel cannot be split by patch, so each patch is scored as if it were a photo of its own."""
        boxes, features = extract_patches(images, self.config, self.runtime)
        for own, rows in zip(boxes, self.scaling(features), strict=True):
            scores = self._score(self._graphlets([*own[:, None]], [*rows[:, None]]))
            yield Evidence(own, softmax(2 * scores / (scores.std(axis=0) + 1e-6), axis=0))

    def regions(self, images: Images) -> list[Regions]:
        boxes, _ = extract_patches(images, self.config, self.runtime)
        return [Regions(own, random_walks(adjacency(own), self.config.graphlet_size, _WALK_SEED)) for own in boxes]

    def save(self) -> Weights:
        weights = self.scaling.save() | {f"hasher.{name}": array for name, array in save_state(self.hasher).items()}
        if self.config.readout == "votes":
            return weights | {"voter": self.voter.numpy()}
        return (
            weights
            | self.svm.save()
            | {f"landmarks.{name}": part.numpy() for name, part in vars(self.landmarks).items()}
        )

    def load(self, weights: Weights) -> None:
        self.scaling = PatchScaling.load(weights)
        state = {name.removeprefix("hasher."): array for name, array in weights.items() if name.startswith("hasher.")}
        self.hasher = Hasher(state.get("f.0.weight", state["b.weight"]).shape[1], self.config)
        load_state(self.hasher, state, "DMCMF's hash function")
        if self.config.readout == "votes":
            self.voter = torch.from_numpy(weights["voter"])
        else:
            self.svm = Svm.load(weights, self.config.svm_kernel)
            self.landmarks = Bags(
                *(torch.from_numpy(weights[f"landmarks.{name}"]) for name in ("codes", "photo", "size"))
            )

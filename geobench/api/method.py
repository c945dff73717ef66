"""The interfaces of methods, and of importers for weights that other code saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from geobench.api.config import Config, Configurable
from geobench.api.dataset import Priors, Sample
from geobench.api.errors import GeobenchError
from geobench.api.maps import Map, Placement

Pixels = NDArray[np.uint8]
"""RGB, [height, width, 3], or a batch of such."""
Embeddings = NDArray[np.float32]
"""A row for each image."""
Descriptors = Embeddings
LONGEST_EMBEDDING = 1 << 18
Features = NDArray[np.float32]
"""Any number of equally long rows about one image."""
Labels = NDArray[np.bool_]
"""[photo, label]."""
LabelScores = NDArray[np.float32]
"""[photo, label], on any scale on which higher is likelier."""
Similarities = NDArray[np.float32]
"""[query, gallery image], on any scale on which higher is better."""
Size = int | tuple[int, int]
"""The side of a square, or a height and a width."""
Weights = dict[str, NDArray[Any]]
Curves = dict[str, list[float]]
"""Training metrics by name, a value for each epoch. Those that begin with "val_" have one for each "val_epoch"."""
Precision = Literal["float32", "bfloat16", "float16"]
Resize = Literal["bicubic", "linear"]
"""Pillow's bicubic filter, which smooths as it shrinks, or OpenCV's exact linear one, which does not."""


class Images(Protocol):
    """Pixels without names or labels, with the run's perturbation already applied."""

    @property
    def views(self) -> Sequence[str]:
        """Each image's view, such as "drone" or "satellite"."""

    @property
    def priors(self) -> Sequence[Priors]:
        """Each image's priors, as far as it has them and the task allows them."""

    def __len__(self) -> int: ...

    def shape(self, index: int) -> tuple[int, int]:
        """An image's own height and width."""

    def read(self, index: int, size: Size | None = None, resize: Resize = "bicubic") -> Pixels:
        """One image, resized if `size` is given."""

    def batches(self, size: Size, batch_size: int, resize: Resize = "bicubic") -> Iterator[Pixels]:
        """All images in order, [batch, height, width, 3], decoded ahead on other threads."""

    def map[T](self, function: Callable[[Pixels], T], at_least: int = 0) -> Iterator[T]:
        """`function` of each image at full resolution, in order, computed on several threads.

        With `at_least`, an image may come shrunk where that is quicker, with a longer side of no fewer pixels.
        """

    def features(self, extractor: "Extractor") -> list[Features]:
        """What `extractor` gives for each image, cached across runs and methods by its code and its config."""


class SearchedImages(Images, Protocol):
    def embeddings(self) -> Embeddings:
        """What the method's own `embed` gives for these images, cached, and of unit length if it ranks by cosine."""


class Extractor(Protocol):
    """A costly step that depends on an image and on `config` alone, and never on training."""

    @property
    def config(self) -> Config: ...

    def __call__(self, images: Images) -> Iterable[Features]: ...


@dataclass(frozen=True)
class Runtime:
    """Where and how a method computes."""

    device: str = "cpu"
    precision: Precision = "float32"
    seed: int = 0
    compile: bool = False
    """Whether networks go through `torch.compile`."""
    deterministic: bool = False
    """Whether training on a GPU must repeat exactly, at some cost in speed."""


class ValidationScores(NamedTuple):
    scores: dict[str, float]
    """The protocol's main metrics, each named "<split>/<metric>"."""
    merit: float
    """The first split's ranking metric, with the sign under which higher is better."""


@dataclass(frozen=True)
class Training:
    """What `fit` learns from. `images.read(i)` is the picture of `samples[i]`."""

    samples: Sequence[Sample]
    images: Images
    resume_folder: Path
    """Kept between interrupted attempts at this same fit, and removed once it is done."""
    labels: Labels = field(default_factory=lambda: np.zeros((0, 0), bool))
    """On a multi-label task, a row for each sample."""
    validate: Callable[[Weights], ValidationScores] | None = None
    """For a method that `validates`: scores what `save` gives. Under torchrun, only the first process may call it."""


class Method(Configurable, ABC):
    """The core fits one instance and saves it, then loads a new one for the task's protocol to call."""

    abilities: ClassVar[tuple[str, ...]] = ("embed",)
    """The names of the functions that a protocol may call, such as "embed", "search", "locate" or "predict"."""
    described_as: ClassVar[str] = "a retrieval method"
    """For the message that refuses it on a task of another kind."""
    ranks_by: ClassVar[Literal["cosine", "dot"]] = "cosine"
    """How its embeddings are compared."""
    budget_settings: ClassVar[Mapping[str, str] | None] = None
    """Each budget setting that it takes, with its own name for that. By default it takes those of the same name."""
    board_settings: ClassVar[tuple[str, ...]] = ("backbone",)
    """The settings that leaderboards show in a column."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named groups of settings. One named "published" is the paper's recipe, where the defaults cannot be."""
    check_settings: ClassVar[Mapping[str, Any]] = {}
    """Settings under which it fits 8 places in seconds and downloads nothing, for `geobench check`."""

    def __init__(self, config: Config, runtime: Runtime) -> None:
        self.config = config
        self.runtime = runtime

    @classmethod
    def families(cls, config: Any) -> Sequence[str]:
        """The groups, such as "cnn" or "transformer", whose recipe and budget a task gives it under these settings."""
        return ()

    @property
    def trains(self) -> bool:
        """Whether `fit` needs training samples. If not, it gets none, and their folders need not exist."""
        return False

    @property
    def validates(self) -> bool:
        """Whether `fit` needs `training.validate`. That can cost it the training places that are held out."""
        return False

    @property
    def fits_together(self) -> bool:
        """Whether `fit` can run in all of torchrun's processes at once, as the shared trainer does."""
        return False

    @property
    def embeds_together(self) -> bool:
        """Whether torchrun's processes may each take a share of the images. Only the first has a cache of features."""
        return True

    @property
    def departures(self) -> Sequence[str]:
        """Where the implementation cannot follow the published recipe, whatever the settings."""
        return ()

    @property
    def marks(self) -> Sequence[str]:
        """What a reader must know before comparing its scores. Each follows the run's name wherever that is shown."""
        return ()

    @property
    def borrowed_parameters(self) -> int:
        """How many pretrained parameters it uses that `save` does not hold."""
        return 0

    def training_steps(self, samples: Sequence[Sample]) -> int | None:
        """How many steps `fit` takes on these samples, for `run --dry-run`. None if it does not work in steps."""
        return None

    def fit(self, training: Training) -> Curves:
        """Learn, or fetch pretrained weights."""
        return {}

    def save(self) -> Weights:
        """All that `fit` produced, as arrays, so that loading never runs code from a file."""
        return {}

    def load(self, weights: Weights) -> None:
        """Take back what `save` returned."""

    def embed(self, images: Images) -> Embeddings:
        """An embedding for each image, which must not depend on the other images."""
        raise GeobenchError(f"{type(self).__name__} has no `embed`.")

    def search(self, queries: SearchedImages, gallery: SearchedImages) -> Similarities | Iterable[Similarities]:
        """With the ability "search", this takes the place of comparing embeddings.

        It gives the whole matrix, or blocks of consecutive rows. A row may depend on the gallery, and not on the other
        queries. Both lists come in an order that means nothing.
        """
        raise GeobenchError(f"{type(self).__name__} has no `search`.")

    def locate(self, photos: Images, map: Map) -> Iterable[Placement | None]:
        """With the ability "locate": each photo's place on the map, in order. It must not depend on other photos."""
        raise GeobenchError(f"{type(self).__name__} has no `locate`.")

    def heat_maps(self, images: Images) -> NDArray[np.float32] | None:
        """For reports: where in each image the method responds, [image, rows, columns]. None if it cannot say."""
        return None


class Regions(NamedTuple):
    boxes: NDArray[np.float32]
    """Left, top, right and bottom, as shares of the photo's width and height."""
    chains: Sequence[Sequence[int]]
    """Runs of boxes that the method reads together."""


class Evidence(NamedTuple):
    """Where in one photo a classifier sees each label."""

    boxes: NDArray[np.float32]
    """Its parts' left, top, right and bottom, as shares of the photo's width and height."""
    shares: NDArray[np.float32]
    """[part, label]: how much of the label's evidence lies in the part. Each column sums to 1."""


class Classifier(Method):
    """Learns from `training.labels`. The protocol holds some photos back, and sets thresholds on those."""

    abilities = ("predict",)
    described_as = "a classifier"
    suspects: Labels | None = None
    """After `fit`: the entries of `training.labels` that it takes to be wrong."""
    doubts: NDArray[np.float32] | None = None
    """With them, for each photo: its confidence from 0 to 1 that the photo's labels are wrong, which ranks the list."""

    @property
    def trains(self) -> bool:
        return True

    @property
    def embeds_together(self) -> bool:
        return self.fits_together  # the others live on cached features

    @abstractmethod
    def predict(self, images: Images) -> LabelScores:
        """A score for each label of each photo, which must not depend on the other photos."""

    def embed(self, images: Images) -> Embeddings:
        return self.predict(images)

    @property
    def works_on_parts(self) -> bool:
        """Whether it looks at tiles or patches, and so has `evidence`."""
        return False

    def evidence(self, images: Images) -> Iterable[Evidence]:
        """For `geobench predict`: where in each photo it sees each label."""
        raise GeobenchError(f"{type(self).__name__} has no `evidence`.")

    def regions(self, images: Images) -> Sequence[Regions]:
        """For reports: the parts of each photo that the method looks at, if it chooses any."""
        return ()


@dataclass(frozen=True)
class Converted:
    weights: Weights
    """As the method's `load` takes them. A key that the importer does not know stays, so that loading reports it."""
    settings: Mapping[str, Any]
    """The geometry and preprocessing that the weights need."""
    preset: str | None = None
    places: int | None = None
    """How many places they were trained on, if they tell."""


class Importer(ABC):
    """Reads one layout of state dict. Prefixes such as `module.` are already gone from the keys."""

    method: ClassVar[str]

    @abstractmethod
    def recognises(self, keys: Collection[str]) -> bool:
        """Whether the keys are of this layout and of no other."""

    @abstractmethod
    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        """`options` are the texts in the `opts.yaml` beside the file, if there is one."""

"""Methods that geobench evaluates without training them: a frozen backbone, and others' released weights."""

from geobench.api import Curves, GeobenchError, Training
from geobench.training import NeuralConfig, NeuralMethod
from geobench_plugins.crossview import fsra_vit  # noqa: F401 (adds a model to timm)
from geobench_plugins.crossview.sample4geo import EVALUATION


class Frozen(NeuralMethod):
    """A pretrained timm backbone's pooled feature, at the backbone's own stride. Nothing is trained."""

    version = 1
    presets = {
        "vit-s": {"backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k"},
        "dinov2": {"backbone": "vit_small_patch14_dinov2.lvd142m", "image_size": 224},
    }

    @classmethod
    def families(cls, config: NeuralConfig) -> tuple[str, ...]:
        # DINOv2's weights are the baseline itself, so no budget's backbone can stand in for them.
        return () if "dinov2" in config.backbone else super().families(config)


class EvaluationOnly(NeuralMethod):
    """At test time this is its ConvNeXt's pooled feature; the other layers serve training. Needs --checkpoint."""

    version = 1
    defaults = EVALUATION

    def fit(self, training: Training) -> Curves:
        if not self.config.pretrained:  # random weights, as `geobench check` asks for
            return super().fit(training)
        raise GeobenchError("This method is for evaluation only. Pass its authors' weights with --checkpoint FILE.")

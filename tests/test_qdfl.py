import math

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from geobench.api import GeobenchError, Runtime
from geobench.pipeline.settings import lay_settings
from geobench.tasks import load_task
from geobench_plugins.crossview.qdfl import Fusion, multi_similarity
from helpers import built, run_tiny


@pytest.mark.parametrize("seed", range(3))
def test_multi_similarity_equals_a_loop(seed):
    torch.manual_seed(seed)
    places = torch.tensor([0, 1, 2, 2] * 2)
    parts = (torch.randn(3, 2, 4)[places] + 0.6 * torch.randn(8, 2, 4)).requires_grad_()
    expected = 0
    for rows in F.normalize(parts.detach().double(), dim=2).unbind(1):
        for anchor, cosines in enumerate((rows @ rows.T).tolist()):
            matches = [c for n, c in enumerate(cosines) if n != anchor and places[n] == places[anchor]]
            rivals = [c for n, c in enumerate(cosines) if places[n] != places[anchor]]
            expected += math.log1p(sum(math.exp(-5 * (c - 0.1)) for c in matches if c - 0.4 < max(rivals))) / 5
            expected += math.log1p(sum(math.exp(100 * (c - 0.1)) for c in rivals if c + 0.4 > min(matches))) / 100
    (loss := multi_similarity(parts, places)).backward()
    assert loss.item() == pytest.approx(expected / 8, rel=1e-4)
    assert parts.grad.isfinite().all()


@torch.no_grad()
def test_the_fusion_equals_deformable_convolutions_with_cycling_offsets():
    torch.manual_seed(0)
    fusion, maps = Fusion(), torch.randn(2, 512, 5, 5)

    def cycle_fc(layer, inputs, axis):
        offsets = torch.zeros(512, 2)
        offsets[:, axis] = torch.tensor([0, 1, -1]).repeat(171)[:512]
        return deform_conv2d(
            inputs, offsets.view(1, -1, 1, 1).expand(2, -1, 5, 5), layer.weight[..., None, None], layer.bias
        )

    branches = [cycle_fc(fusion.across, maps, 1), cycle_fc(fusion.down, maps.mT, 0), maps]
    weights = fusion.weigh(sum(branches).mean((2, 3))).view(2, 512, 3, 1, 1).softmax(2).unbind(2)
    expected = maps + sum(branch * weight for branch, weight in zip(branches, weights, strict=True))
    torch.testing.assert_close(fusion(maps.permute(0, 2, 3, 1)), expected.permute(0, 2, 3, 1), atol=1e-4, rtol=1e-4)


def test_only_the_adapters_of_the_backbone_learn():
    network = built("qdfl", backbone="test_vit").network
    learning = [name for name, own in network.backbone.named_parameters() if own.requires_grad]
    assert len(learning) == 2 * 4 * len(network.backbone.model.blocks)
    assert all(".adapter." in name for name in learning)


def test_the_test_size_changes_without_training_again(university):
    larger, same = (run_tiny("qdfl", university, settings={"test_scale": scale}) for scale in (1.25, 1))
    assert (larger.weights.checkpoint, larger.weights.descriptor_size) == (same.weights.checkpoint, 4 * 512)
    assert any("resampled" in own for own in larger.method.departures)
    assert larger.id != same.id


def test_the_small_preset_keeps_dinov2_within_the_budget():
    config = lay_settings("qdfl", Runtime(), "small", task=load_task("naip")).config
    assert (config.backbone, config.image_size, config.test_scale) == ("vit_small_patch14_dinov2.lvd142m", 128, 1)


def test_a_cnn_is_refused():
    with pytest.raises(GeobenchError, match="plain ViT"):
        built("qdfl")

import copy

import pytest
import timm
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from geobench.api import Runtime
from geobench.engine.inference import prepare_for_inference
from geobench.engine.layers import use_faster_layers
from geobench.engine.winograd import WinogradConv


@pytest.fixture(autouse=True, scope="module")
def with_avx2():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
        yield


def faster(model, runtime=None):
    use_faster_layers(model := copy.deepcopy(model), runtime or Runtime())
    return model.to(memory_format=torch.channels_last)


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@settings(max_examples=20)
@given(st.integers(1, 9), st.integers(1, 22), st.integers(1, 22), st.booleans())
@example(8, 7, 7, True)
@example(3, 14, 19, False)
def test_outputs_and_gradients_are_those_of_a_direct_convolution(count, height, width, bias):
    torch.manual_seed(0)
    direct, features = nn.Conv2d(128, 136, 3, padding=1, bias=bias), torch.randn(count, 128, height, width)
    results = []
    for conv, own in ((faster(direct), features), (direct.double(), features.double())):
        outputs = conv(own.requires_grad_()).relu_()
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), [own, *conv.parameters()])])
    assert all(error(found, exact) < 2e-5 for found, exact in zip(*results, strict=True))


def test_a_prepared_resnet_gives_the_same_features_with_less_arithmetic():
    plain, images = timm.create_model("resnet18", num_classes=0).eval(), torch.randn(2, 3, 224, 224)
    for norm in (own for own in plain.modules() if isinstance(own, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 1)
    prepared = faster(plain)
    assert prepared.state_dict().keys() == plain.state_dict().keys()
    prepare_for_inference(prepared, prepared, Runtime())
    assert not any(isinstance(own, nn.BatchNorm2d) for own in prepared.modules())
    features, operations = [], []
    for model in (prepared, plain):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            features.append(model(images))
        operations.append(counter.get_total_flops())
    assert error(*features) < 1e-5
    assert operations[0] < 0.8 * operations[1]


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_alone(options):
    assert type(faster(nn.Conv2d(128, 128, 3, **{"padding": 1} | options))) is nn.Conv2d


def test_a_model_that_views_its_features_keeps_their_layout():
    conv = faster(nn.Conv2d(128, 128, 3, padding=1)).to(memory_format=torch.contiguous_format)
    assert conv(torch.randn(2, 128, 16, 16)).is_contiguous()


def test_half_precision_convolves_directly():
    direct = nn.Conv2d(128, 128, 3, padding=1).to(memory_format=torch.channels_last)
    features = torch.randn(2, 128, 16, 16)
    assert type(faster(direct, Runtime(precision="bfloat16"))) is nn.Conv2d
    assert type(conv := faster(direct)) is WinogradConv
    with torch.autocast("cpu"):  # as a model may choose for itself
        assert torch.equal(conv(features), direct(features))

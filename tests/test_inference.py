import copy

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

import geobench
from fakes import write_picture
from geobench.api import GeobenchError, Runtime
from geobench.engine.devices import autocast, choose_runtime
from geobench.engine.layers import fold_batch_norm, linear
from geobench_plugins.crossview.sdpl import Sdpl
from helpers import TINY, TINY_SDPL


def with_random_statistics(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


def batch_norms(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


@pytest.mark.parametrize(
    ("name", "all_fold"),
    [("resnet18", True), ("test_efficientnet", True), ("regnety_002", True), ("resnetv2_18", False)],
)
def test_folding_keeps_the_output(name, all_fold):
    torch.manual_seed(0)
    model = with_random_statistics(timm.create_model(name, num_classes=0))
    folded = copy.deepcopy(model)
    fold_batch_norm(folded)
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(folded(images), model(images), rtol=1e-3, atol=1e-3)
    assert batch_norms(folded) < batch_norms(model)
    assert (batch_norms(folded) == 0) == all_fold


@pytest.mark.parametrize("flip", [True, False])
def test_frozen_equals_plain_timm_and_torchvision(tmp_path, flip):
    files = [write_picture(tmp_path / f"{index}.jpg", index, size=50) for index in (3, 1, 2)]
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    resize = transforms.Resize((96, 96), transforms.InterpolationMode.BICUBIC)
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    batch = torch.stack([normalise(transforms.ToTensor()(resize(Image.open(file)))) for file in files])
    with torch.no_grad():
        expected = F.normalize(model(batch) + flip * model(batch.flip(3)))

    settings = {"backbone": "resnet18.a1_in1k", "image_size": 96, "flip": flip}
    geobench.embed("frozen", files, to="out.npz", settings=settings, device="cpu")
    with np.load("out.npz") as saved:
        np.testing.assert_allclose(saved["features"], expected, atol=1e-5)
        assert saved["paths"].tolist() == list(map(str, files))


@pytest.mark.parametrize("shape", [(3, 20), (70, 20), (2, 5, 9, 20)])
def test_a_linear_layer_as_a_convolution_keeps_values_and_gradients(shape):
    torch.manual_seed(0)
    arguments = [torch.randn(size, requires_grad=True) for size in (shape, (7, 20), 7)]
    outputs = [function(*arguments) for function in (linear, F.linear)]
    gradients = [torch.autograd.grad(output.sin().sum(), arguments) for output in outputs]
    torch.testing.assert_close((outputs[0], gradients[0]), (outputs[1], gradients[1]), atol=1e-3, rtol=1e-3)


def test_a_descriptor_does_not_depend_on_its_batch_and_its_parts_weigh_the_same(university):
    settings = TINY_SDPL | {"epochs": 0}
    features, paths = geobench.embed("sdpl", university / "test", settings=settings, device="cpu")
    alone, _ = geobench.embed("sdpl", paths[5], settings=settings, device="cpu")
    assert len(paths) == 40
    np.testing.assert_allclose(alone[0], features[5], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(features.reshape(-1, 512, 3), axis=1), 3**-0.5, atol=1e-5)


def test_pooling_and_heads_stay_in_float32_under_half_precision():
    method = Sdpl(Sdpl.configure(TINY_SDPL | {"epochs": 0}), Runtime(precision="bfloat16"))
    method.fit(None)
    network, types = method.network.eval(), {}
    for name in ("backbone.model.layer4", "pooling", "heads"):
        network.get_submodule(name).register_forward_hook(lambda _, i, out, name=name: types.update({name: out.dtype}))
    with autocast(method.runtime):
        network(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    assert list(types.values()) == [torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize(
    ("gpus", "capability", "mps", "expected"),
    [
        (2, 9, True, ("cuda:0", "bfloat16")),
        (1, 7, False, ("cuda:0", "float16")),
        (0, 0, True, ("mps", "float32")),
        (0, 0, False, ("cpu", "float32")),
        (1, 0, False, ("cpu", "float32")),
    ],
)
def test_the_device_is_chosen_automatically(monkeypatch, gpus, capability, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability > 0)  # an old driver still counts its GPUs
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (capability, 0))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_runtime() == Runtime(*expected)


def test_weights_that_cannot_be_had_are_an_error(university, tmp_path):
    (tmp_path / "weights.pth").write_text("not weights")
    cases = {"no pretrained weights": {"backbone": "resnet200"}, "Cannot read": {"backbone_weights": "weights.pth"}}
    for message, settings in cases.items():
        with pytest.raises(GeobenchError, match=message):
            geobench.embed("frozen", university, settings=TINY | {"pretrained": True} | settings)


def test_an_untrained_method_does_not_embed(university):
    with pytest.raises(GeobenchError, match="--checkpoint"):
        geobench.embed("sdpl", university)

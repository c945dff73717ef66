import hashlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

import geobench
import released_models
from fakes import write_picture
from geobench.api import GeobenchError
from geobench_plugins.crossview import fsra_vit  # noqa: F401 (adds a model to timm)

LAYOUTS = {
    "instance": (lambda: released_models.resnet_layout(rings=0, stride=2), "h: 64\nw: 64\nstride: 2", 64),
    "lpn": (lambda: released_models.resnet_layout(rings=2), "h: 64\nstride: 1\nlr: !!python/name:os.abort", 64),
    "fsra": (released_models.fsra_layout, "", 64),
    "mccg": (released_models.mccg_layout, "h: 128", 128),
    "sample4geo": (lambda: released_models.pooled_layout("sample4geo"), "", 384),
    "dac": (lambda: released_models.pooled_layout("dac"), "", 384),
    "camp": (lambda: released_models.pooled_layout("camp"), "", 384),
}


@pytest.fixture
def lpn_state():
    Path("opts.yaml").write_text("h: 64")
    return released_models.resnet_layout(rings=2)[0]


def normalised(file, size):
    """The classic family shrinks with Pillow. Sample4Geo's, at 384 px, is linear without smoothing."""
    if size == 384:
        pixels = F.interpolate(transforms.ToTensor()(Image.open(file))[None], size, mode="bilinear")[0]
    else:
        pixels = transforms.ToTensor()(Image.open(file).resize((size, size), Image.Resampling.BICUBIC))
    return transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pixels)


@pytest.mark.parametrize("method", LAYOUTS)
def test_a_released_layout_gives_the_descriptors_of_its_plain_model(method, tmp_path):
    torch.manual_seed(0)
    make, options, size = LAYOUTS[method]
    state, describe = make()
    prefix = "module." * (method in ("lpn", "dac"))
    torch.save({prefix + key: tensor for key, tensor in state.items()}, "net_119.pth")
    Path("opts.yaml").write_text(options)
    files = [write_picture(tmp_path / f"{place}.png", place, size=512) for place in range(2)]
    with torch.no_grad():
        expected = describe(torch.stack([normalised(file, size) for file in files]))
    features = geobench.embed(method, files, checkpoint="net_119.pth", device="cpu").features
    np.testing.assert_allclose(features, expected, atol=3e-4 if size == 384 else 1e-5)


def test_the_keys_of_sdpls_release_load_whole_with_its_geometry(shared, university):
    state = {}
    for line in (shared / "vectors/sdpl-released-keys.txt").read_text().splitlines():
        key, shape = line.split()
        tensor = torch.tensor(0) if shape == "scalar" else torch.rand(*map(int, shape.split("x"))) / 100
        state[key] = state.get(key.replace("model_2", "model_1"), tensor)
    torch.save(state, "net_last.pth")
    Path("opts.yaml").write_text("h: 256\nw: 256\nstride: 1\npool: avg")
    for folder in university.glob("test/*_drone/*/image-0[23].jpeg"):
        folder.unlink()
    record = geobench.run("sdpl", "university1652", data=university, checkpoint="net_last.pth", mlflow=False)
    assert record.name == "sdpl/released (imported net_last.pth)"
    assert (record.method.config["geometry"], record.weights.descriptor_size) == ("released", 5120)


def test_the_record_says_where_imported_weights_came_from(lpn_state, university):
    for ring in range(2):
        lpn_state[f"classifier{ring}.classifier.0.weight"] = torch.zeros(35_532, 1)
    safetensors.torch.save_file({key: tensor.clone() for key, tensor in lpn_state.items()}, "cvusa.safetensors")
    record = geobench.run("lpn", "university1652", data=university, checkpoint="cvusa.safetensors", mlflow=False)
    assert record.weights.imported.sha256 == hashlib.sha256(Path("cvusa.safetensors").read_bytes()).hexdigest()
    assert record.name == "lpn (imported cvusa.safetensors) (transfer from a dataset of 35532 places)"
    assert record.training is None
    assert "epochs" not in record.method.config


@pytest.mark.parametrize(
    ("change", "method", "message"),
    [
        (lambda state: state, "sdpl", "Use --method lpn"),
        (lambda state: {"features.0.weight": torch.ones(1)}, "lpn", r"known layouts.* 3\d\d missing .* 1 unexpected"),
        (lambda state: state | {"model_1.extra": torch.ones(1)}, "lpn", r"0 missing, 1 unexpected"),
        (lambda state: {k: v for k, v in state.items() if "layer2.1.conv" not in k}, "lpn", r"3 missing .* 0 unexp"),
        (lambda state: {k: v for k, v in state.items() if k != "classifier1.add_block.0.bias"}, "lpn", r"1 missing"),
        (lambda state: state | {"model_3.model.bn1.bias": torch.ones(64)}, "lpn", "separate network"),
        (lambda state: {"first": state, "second": state}, "lpn", "several state dicts"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(lpn_state, university, change, method, message):
    torch.save(change(lpn_state), "net.pth")
    with pytest.raises(GeobenchError, match=message):
        geobench.embed(method, university, checkpoint="net.pth")


@pytest.mark.parametrize(
    ("options", "message"), [("h: 256\nw: 128", "256 x 128"), ("pool: max", "pool: max"), ("[", "opts")]
)
def test_options_that_cannot_be_followed_are_refused(lpn_state, university, options, message):
    torch.save(lpn_state, "net.pth")
    Path("opts.yaml").write_text(options)
    with pytest.raises(GeobenchError, match=message):
        geobench.embed("lpn", university, checkpoint="net.pth")


def test_dac_is_for_evaluation_only(university):
    with pytest.raises(GeobenchError, match="--checkpoint"):
        geobench.run("dac", "university1652", data=university)

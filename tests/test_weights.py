import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import geobench
from fakes import write_picture
from geobench.api import GeobenchError
from geobench.engine.backbones import load_backbone
from helpers import TINY, run_tiny


def trained(name, seed=1, **options):
    """With no value left as a new model has it."""
    torch.manual_seed(seed)
    state = timm.create_model(name, **options).state_dict()
    return {key: own + torch.rand_like(own) / 9 if own.is_floating_point() else own for key, own in state.items()}


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def loaded(name, stored, size=64):
    torch.save(stored, "weights.pth")
    return load_backbone(name, size, True, Path("weights.pth")).model.state_dict()


FORMS = {
    "bare": lambda state, other: state,
    "MoCo": lambda state, other: {
        "epoch": 3,
        "state_dict": prefixed("module.encoder_k.", other)
        | prefixed("module.encoder_q.", state)
        | {"module.queue": torch.ones(4)},
    },
    "DINO": lambda state, other: {
        "student": prefixed("module.backbone.", other),
        "teacher": prefixed("backbone.", state) | {"head.mlp.0.weight": torch.ones(2)},
        "args": argparse.Namespace(lr=0.1),
    },
    "Lightning": lambda state, other: {"state_dict": prefixed("model.net.", state), "best": np.float64(0.5)},
    "a loop": lambda state, other: {
        "weights": state,
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
        "loss": torch.ones(1),
    },
    "averaged": lambda state, other: {"model": other, "model_ema": state},
    "compiled stages": lambda state, other: {key.replace(".", "._orig_mod.", 1): own for key, own in state.items()},
    "parallel stages": lambda state, other: {key.replace(".", ".module.", 1): own for key, own in state.items()},
    "shared twins": lambda state, other: prefixed("model_1.model.", state) | prefixed("model_2.model.", state),
    "no head": lambda state, other: {
        k: v for k, v in state.items() if not k.startswith(("fc.", "head.fc", "head.w", "head.b"))
    },
    "no counters": lambda state, other: {key: own for key, own in state.items() if "num_batches" not in key},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_wrappers_and_prefixes_are_seen_through(name, form):
    state = trained(name, num_classes=7)
    found = loaded(name, FORMS[form](state, trained(name, seed=2)), size=160)
    assert len(found) >= len(state) - 2
    assert all(torch.equal(tensor, state[key]) for key, tensor in found.items())


def test_positions_are_still_resized_and_the_authors_names_translated():
    assert loaded("test_vit", prefixed("encoder.", trained("test_vit")))["pos_embed"].shape[1] == 1 + 4 * 4
    state = trained("vit_small_patch14_dinov2", depth=12)
    original = prefixed("backbone.", state | {"mask_token": torch.zeros(1, 384)})
    assert torch.equal(loaded("vit_small_patch14_dinov2", original, 28)["norm.weight"], state["norm.weight"])


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (
            lambda: {key: own for key, own in trained("resnet18").items() if not key.startswith(("layer3", "layer4"))},
            r"has 120 keys: 50 missing \(such as layer3.0.bn1.bias\).* of layer3, layer4\.",
        ),
        (lambda: trained("resnet34"), r"0 missing, 80 unexpected \(such as layer1.2"),
        (lambda: trained("test_resnet"), r"\d\d of another shape \(such as"),
        (lambda: trained("test_vit"), "100 missing"),
        (lambda: prefixed("a.", trained("resnet18")) | prefixed("b.", trained("resnet18", 2)), "2 different backbones"),
        (lambda: {"first": trained("test_vit"), "second": trained("test_vit")}, r"several state dicts \(first, second"),
        (lambda: torch.nn.Linear(2, 2), "pickled object torch.nn.modules.linear.Linear"),
    ],
)
def test_weights_that_do_not_fill_the_backbone_are_an_error_with_counts(stored, message):
    with pytest.raises(GeobenchError, match=message):
        loaded("resnet18", stored())


@pytest.mark.parametrize(
    "wrap", [lambda s: {"state_dict": s, "epoch": 3}, lambda s: {"model": prefixed("net.", s), "epoch": 3}]
)
def test_a_wrapped_checkpoint_gives_the_embeddings_of_the_bare_one(tmp_path, wrap):
    state = prefixed("model.", trained("test_convnext", num_classes=0)) | {"logit_scale": torch.ones(())}
    torch.save(state, "bare.pth")
    torch.save(wrap(state), "wrapped.pth")
    image, settings = write_picture(tmp_path / "a.png", 0), {"backbone": "test_convnext", "image_size": 64}
    bare, wrapped = (
        geobench.embed("sample4geo", image, checkpoint=f"{n}.pth", settings=settings) for n in ("bare", "wrapped")
    )
    np.testing.assert_array_equal(bare.features, wrapped.features)


def test_a_hub_name_runs_with_its_own_weights_and_size(tmp_path, monkeypatch, university):
    state = trained("test_vit")
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    recipe = timm.get_pretrained_cfg("test_vit").to_dict(remove_source=True)
    Path("config.json").write_text(
        json.dumps({"architecture": "test_vit", "num_classes": 1000, "pretrained_cfg": recipe})
    )
    monkeypatch.setattr(
        timm.models._hub, "hf_hub_download", lambda *named, filename=None, **_: str(tmp_path / (filename or named[1]))
    )
    assert torch.equal(load_backbone("hf-hub:lab/model", 64, True).model.norm.weight, state["norm.weight"])
    assert run_tiny("frozen", university, settings={"backbone": "hf-hub:lab/model", "pretrained": True}).scores
    Path("config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(GeobenchError, match="not a timm model"):
        load_backbone("hf-hub:lab/other", 64, True)


@pytest.mark.parametrize(("name", "size"), [("coat_tiny", 64), ("crossvit_tiny_240", 240), ("pit_ti_224", 256)])
def test_a_backbone_without_one_feature_map_pools_or_says_so(university, name, size):
    settings = TINY | {"backbone": name, "image_size": size}
    image = next(university.rglob("*.jpg"))
    assert np.isfinite(geobench.embed("frozen", image, settings=settings).features).all()
    for method in ("lpn", "fsra"):
        with pytest.raises(GeobenchError, match="gives no single feature map"):
            run_tiny(method, university, settings=settings)

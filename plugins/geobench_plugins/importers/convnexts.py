"""The layouts of MCCG, Sample4Geo, DAC and CAMP."""

from collections.abc import Collection, Mapping
from typing import Any

from geobench.api import Converted, Importer, Weights
from geobench_plugins.importers.state_dict import BACKBONE, StateDict, has_prefix, input_size

_FACEBOOK = r"model_1\.convnext\."
_BLOCK_LAYERS = {"dwconv": "conv_dw", "norm": "norm", "pwconv1": "mlp.fc1", "pwconv2": "mlp.fc2", "gamma": "gamma"}
_FACEBOOK_TO_TIMM = {
    rf"{_FACEBOOK}downsample_layers\.0\.": f"{BACKBONE}stem.",
    rf"{_FACEBOOK}downsample_layers\.(\d)\.": rf"{BACKBONE}stages.\1.downsample.",
    rf"{_FACEBOOK}norm\.": f"{BACKBONE}head.norm.",
} | {
    rf"{_FACEBOOK}stages\.(\d)\.(\d+)\.{theirs}": rf"{BACKBONE}stages.\1.blocks.\2.{ours}"
    for theirs, ours in _BLOCK_LAYERS.items()
}
_SIZES = {(96, 9): "tiny", (96, 27): "small", (128, 27): "base", (192, 27): "large"}


def _facebook_convnext(weights: Weights) -> StateDict:
    state = StateDict(weights)
    state.drop(r"model_2\.", rf"{_FACEBOOK}head\.")  # model_2 sees street images
    state.rename(_FACEBOOK_TO_TIMM)
    return state


def _backbone(state: StateDict, tag: str) -> dict[str, str]:
    """The ConvNeXt of this width and depth. For any other backbone, the user's --set backbone decides."""
    width = len(state.weights.get(f"{BACKBONE}stem.0.bias", ()))
    size = _SIZES.get((width, len(state.numbered(f"{BACKBONE}stages.2.blocks."))))
    return {"backbone": f"convnext_{size}.{tag}"} if size else {}


def _is_camp(keys: Collection[str]) -> bool:
    return "model_1.pos_scale" in keys


def _is_dac(keys: Collection[str]) -> bool:
    return has_prefix(keys, "model_1.proj.") and not _is_camp(keys)


class MccgImporter(Importer):
    """net_<epoch>.pth of mode-str/crossview."""

    method = "mccg"

    def recognises(self, keys: Collection[str]) -> bool:
        return has_prefix(keys, "model_1.tri_layer.") and not (_is_camp(keys) or _is_dac(keys))

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state = _facebook_convnext(weights)
        places = state.merge_heads([*state.numbered("model_1.classifier_mcb"), "model_1.classifier1"])
        state.rename({r"model_1\.tri_layer\.(cw|hc)\.conv\.": r"\1."})
        settings = _backbone(state, "fb_in22k_ft_in1k") | {"image_size": input_size(options, 256)}
        return Converted(state.weights, settings, places=places)


class Sample4GeoImporter(Importer):
    """weights_*.pth of Skyy93/Sample4Geo. A backbone other than a ConvNeXt is named with --set backbone."""

    method = "sample4geo"

    def recognises(self, keys: Collection[str]) -> bool:
        return "logit_scale" in keys and has_prefix(keys, "model.")

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state = StateDict(weights)
        state.drop("logit_scale$")
        state.rename({r"model\.": BACKBONE})
        return Converted(state.weights, _backbone(state, "fb_in22k_ft_in1k_384"))


class DacImporter(Importer):
    """weights_*.pth of SummerpanKing/DAC. Only the backbone is used at test time."""

    method = "dac"

    def recognises(self, keys: Collection[str]) -> bool:
        return _is_dac(keys)

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state = _facebook_convnext(weights)
        places = state.merge_heads(["model_1.classifier1"])
        training_layers = r"model_1\.(classifier|tri_layer\.|proj\.|proj_obj\.|pos_embed$|pos_scale$)"
        state.drop(r"heads\.", training_layers, "logit_scale", "w_blocks", "ECE_weight")
        return Converted(state.weights, _backbone(state, "fb_in22k_ft_in1k_384"), places=places)


class CampImporter(DacImporter):
    """weights_*.pth of Mabel0403/CAMP. Only the backbone is used at test time."""

    method = "camp"

    def recognises(self, keys: Collection[str]) -> bool:
        return _is_camp(keys)

"""The layouts of the University-1652 baseline and its descendants, LPN and SDPL."""

from collections.abc import Collection, Mapping
from typing import Any

from geobench.api import Converted, GeobenchError, Importer, Weights
from geobench_plugins.importers.state_dict import BACKBONE, StateDict, has_prefix, resnet_settings

_SDPL_FUSION = "model_1.shift_blocks."


def _resnet(weights: Weights) -> StateDict:
    state = StateDict(weights)
    state.keep_shared_network()
    state.drop(r"model_1\.(model\.fc|bn|gem\d+)\.")  # stored, but never read by the authors' code
    state.rename({r"model_1\.model\.gem2\.p$": "pooling.power", r"model_1\.model\.": BACKBONE})
    return state


class InstanceImporter(Importer):
    """net_<epoch>.pth of layumi/University1652-Baseline, with average or GeM pooling."""

    method = "instance"

    def recognises(self, keys: Collection[str]) -> bool:
        return has_prefix(keys, "classifier.add_block.") and has_prefix(keys, "model_1.model.")

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state, settings = _resnet(weights), resnet_settings(options, 256)
        places = state.merge_heads(["classifier"])
        if "pooling.power" in state.weights:
            settings["pooling"] = "learned_gem"
        if "dense_LPN" in options:  # SDPL's code trains this baseline too, at stride 2 whatever its options say
            settings["last_stride"] = 2
        return Converted(state.weights, settings, places=places)


class LpnImporter(Importer):
    """net_<epoch>.pth of wtyhub/LPN, or of the LPN that SDPL's code trains."""

    method = "lpn"

    def recognises(self, keys: Collection[str]) -> bool:
        return has_prefix(keys, "classifier0.") and not has_prefix(keys, _SDPL_FUSION)

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state = _resnet(weights)
        heads = state.numbered("classifier")
        places = state.merge_heads(heads)
        from_sdpl_code = "model_1.gem0.p" in weights
        settings = resnet_settings(options, 512 if from_sdpl_code else 256) | {"rings": len(heads)}
        if from_sdpl_code:  # which takes each ring's true mean, at stride 1
            settings |= {"geometry": "paper", "last_stride": 1}
            if not str(size := settings["image_size"]).isdecimal() or int(size) % (32 * len(heads)):
                raise GeobenchError(f"This LPN's rings are uneven at {size} px, and cannot be imported.")
        return Converted(state.weights, settings, places=places)


class SdplImporter(Importer):
    """net_<epoch>.pth of C-water/SDPL_release. It needs the released geometry."""

    method = "sdpl"

    def recognises(self, keys: Collection[str]) -> bool:
        return has_prefix(keys, _SDPL_FUSION)

    def convert(self, weights: Weights, options: Mapping[str, Any]) -> Converted:
        state = _resnet(weights)
        places = state.merge_heads(state.numbered("classifier"))
        layers = {0: "pointwise", 4: "layers.0", 6: "layers.2", 8: "layers.4"}
        state.rename({rf"{_SDPL_FUSION}{index}\.": f"fusion.{ours}." for index, ours in layers.items()})
        if (kernel := state.weights.get("fusion.pointwise.weight")) is not None:
            state.weights["fusion.pointwise.weight"] = kernel.squeeze()
        settings = resnet_settings(options, 512) | {"last_stride": 1}  # its code ignores the stride option
        return Converted(state.weights, settings, "released", places)

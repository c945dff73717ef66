"""Builds a timm model with its weights. One that they do not fill completely is an error, never a random start."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from geobench.api import GeobenchError
from geobench.api.errors import first_line, unknown_name
from geobench.engine.state import count_misfits, read_tensors

_HUB = ("hf-hub:", "hf_hub:")
_OUTER_NAMES = re.compile(r"^((module|model|backbone|encoder|trunk|net|visual)\.)+")
_EVALUATED_TWIN = re.compile("encoder_q|base_encoder|online|teacher")  # as MoCo, BYOL and DINO choose
_RECOMPUTED = re.compile(
    r"num_batches_tracked|relative_position_index|relative_coords_table|attn_mask|attention_bias_idxs"
)


def create_model(
    name: str, image_size: int, pretrained: bool, weights_file: Path | None, drop_path: float, any_size: bool
) -> Any:
    options: dict[str, Any] = {"num_classes": 0} | ({"drop_path_rate": drop_path} if drop_path else {})
    recipe = _recipe_of(name)
    if recipe.get("fixed_input_size"):
        options |= {"img_size": image_size} | ({"dynamic_img_size": True} if any_size else {})
    build = partial(timm.create_model, name, **options)
    if not pretrained:
        return _untrained(build, name, image_size)
    if weights_file is None and not (name.startswith(_HUB) or timm.is_model_pretrained(name) or recipe.get("url")):
        raise GeobenchError(
            f"timm has no pretrained weights for {name}. Give some with --set backbone_weights=FILE, "
            "or start at random with --set pretrained=false."
        )
    source: dict[str, Any] = {}
    if weights_file is not None and weights_file.suffix == ".npz":  # Google's own format, which timm reads strictly
        source = {"file": str(weights_file), "custom_load": True}
    elif weights_file is not None:
        with torch.random.fork_rng([]):
            expected = _untrained(build, name, image_size).state_dict().keys()
        source = {
            "state_dict": _backbone_part(read_tensors(weights_file), expected, weights_file),
            "custom_load": False,
        }
    try:
        with _misfits_refused(name, weights_file) if weights_file or name.startswith(_HUB) else nullcontext():
            return build(pretrained=True, pretrained_cfg_overlay=source)
    except GeobenchError:
        raise
    except Exception as error:
        _untrained(build, name, image_size)
        if weights_file:
            raise GeobenchError(f"The weights in {weights_file} do not fit {name}: {first_line(error)}") from error
        raise GeobenchError(
            f"Cannot load pretrained weights for {name} at {image_size} px from the web: {first_line(error)}\n"
            "Check the connection, or give the weights with --set backbone_weights=FILE."
        ) from error


def _recipe_of(name: str) -> dict[str, Any]:
    if name.startswith(_HUB):
        try:
            recipe, architecture, *_ = timm.models.load_model_config_from_hf(name.partition(":")[2])
        except KeyError as error:
            raise GeobenchError(f"{name} is not a timm model: its config.json names no timm architecture.") from error
        except Exception as error:
            raise GeobenchError(f"Cannot get {name} from the Hugging Face hub: {first_line(error)}") from error
        if not timm.is_model(architecture):
            raise GeobenchError(f"{name} is a {architecture}, which timm {timm.__version__} does not have.")
        return recipe
    if name.startswith("local-dir:"):
        raise GeobenchError(
            f"{name} is not taken, since a change to its files would go unseen. "
            "Name its architecture as the backbone, and give its file with --set backbone_weights=FILE."
        )
    if ("." in name or not timm.is_model(name)) and name not in (known := timm.list_models(include_tags=True)):
        if "/" in name:
            raise GeobenchError(
                f"Unknown timm backbone {name!r}. For a model on the Hugging Face hub, write hf-hub:{name}."
            )
        raise unknown_name("timm backbone", name, known if "." in name else timm.list_models())
    return recipe.to_dict() if (recipe := timm.get_pretrained_cfg(name)) else {}


def _untrained(build: Callable[..., Any], name: str, image_size: int) -> Any:
    try:
        return build(pretrained=False)
    except Exception as error:
        if "drop_path_rate" in str(error):
            raise GeobenchError(f"{name} has no stochastic depth. Use --set drop_path=0.") from error
        if "dynamic_img_size" in str(error):
            raise GeobenchError(f"{name} takes only one size of input, and this method needs several.") from error
        raise size_refusal(name, image_size, error) from error


def size_refusal(name: str, image_size: int, error: Exception) -> GeobenchError:
    usual = _recipe_of(name).get("input_size", [image_size])[-1]
    if usual == image_size:
        return GeobenchError(f"The backbone {name} is not supported ({type(error).__name__}: {first_line(error)}).")
    return GeobenchError(
        f"{name} does not run at {image_size} px ({first_line(error)}). Choose another image_size, like {usual}."
    )


def _backbone_part(tensors: dict[str, Tensor], expected: Collection[str], file: Path) -> dict[str, Tensor]:
    """The keys below the prefix, such as `module.encoder_q.`, under which most of the `expected` ones stand."""
    if not any("module." in key for key in expected):  # DataParallel around a part
        tensors = {key.replace(".module.", "."): tensor for key, tensor in tensors.items()}
    starts = ((key, found.end()) for key in tensors for found in re.finditer(r"^|\.", key))
    counts = Counter(key[:start] for key, start in starts if key[start:] in expected)
    if (most := max(counts.values(), default=0)) < len(expected) / 10:  # timm may know the original authors' names
        return {_OUTER_NAMES.sub("", key): tensor for key, tensor in tensors.items()}
    prefixes = [prefix for prefix, count in counts.items() if count == most]
    prefixes = [prefix for prefix in prefixes if not prefix or _EVALUATED_TWIN.search(prefix)] or prefixes
    first, *others = (
        {key.removeprefix(own): t for key, t in tensors.items() if key.startswith(own)} for own in prefixes
    )
    if any(
        not torch.equal(first[key], other[key]) for other in others for key in expected if key in first and key in other
    ):
        raise GeobenchError(
            f"{file} holds {len(prefixes)} different backbones, under {' and '.join(prefixes)}. "
            "Save the one that you mean in a file of its own."
        )
    return first


@contextmanager
def _misfits_refused(name: str, file: Path | None) -> Iterator[None]:
    """timm renames keys and resizes positions as it loads, but lets any key be missing. So its loading is watched."""

    def check(model: Any, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if not prefix:
            _require_fit(model, weights, name, file)

    watched: dict[nn.Module, Any] = {}

    def watch(parent: nn.Module, *_: Any) -> None:
        if parent not in watched:
            watched[parent] = parent.register_load_state_dict_pre_hook(check)

    try:
        with nn.modules.module.register_module_module_registration_hook(watch):
            yield
    finally:
        for hook in watched.values():
            hook.remove()


def _require_fit(model: Any, weights: dict[str, Tensor], name: str, file: Path | None) -> None:
    """Keys of heads and of other parts that the backbone lacks do no harm. Further blocks mean another architecture."""
    expected = model.state_dict()
    parts = {key.partition(".")[0] for key in expected} - {"head"}
    missing, unexpected = (
        {key for key in keys if not _RECOMPUTED.search(key)}
        for keys in (expected.keys() - weights, weights.keys() - expected)
    )
    reshaped = {key for key in expected.keys() & weights if expected[key].shape != weights[key].shape}
    classifier = model.pretrained_cfg.get("classifier") or ()
    classifiers = classifier if isinstance(classifier, str) else tuple(classifier)
    surplus = [key for key in unexpected if key.partition(".")[0] in parts and not key.startswith(classifiers)]
    if missing or reshaped or surplus:
        layers = list(dict.fromkeys(key.partition(".")[0] for key in expected if key in missing))
        raise GeobenchError(
            f"The weights in {file or 'its repository'} do not fit {name}, which has {len(expected)} keys: "
            f"{count_misfits(missing, surplus or unexpected, reshaped)}."
            + f" The missing ones are of {', '.join(layers[:12])}." * bool(layers)
            + " Give the complete weights, or name their architecture with --set backbone=NAME."
            + " If they are for another input size, set image_size to that." * (not missing and not surplus)
        )

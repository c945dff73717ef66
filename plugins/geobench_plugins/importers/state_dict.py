"""A foreign state dict and its options under geobench's names. What no rule takes is kept, for loading to report."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from geobench.api import GeobenchError, Weights

log = logging.getLogger("geobench.plugins")

BACKBONE = "backbone.model."


def has_prefix(keys: Collection[str], prefix: str) -> bool:
    return any(key.startswith(prefix) for key in keys)


class StateDict:
    def __init__(self, weights: Weights) -> None:
        self.weights = dict(weights)

    def rename(self, rules: Mapping[str, str]) -> None:
        """Each rule is a regular expression for the start of a key, and what replaces that."""
        for pattern, replacement in rules.items():
            self.weights = {re.sub(f"^{pattern}", replacement, key): array for key, array in self.weights.items()}

    def drop(self, *patterns: str) -> None:
        unused = re.compile("|".join(patterns))
        self.weights = {key: array for key, array in self.weights.items() if not unused.match(key)}

    def numbered(self, stem: str) -> list[str]:
        """The modules named `stem` and a number, in order."""
        numbers = {int(found[1]) for key in self.weights if (found := re.match(rf"{re.escape(stem)}(\d+)\.", key))}
        return [f"{stem}{number}" for number in sorted(numbers)]

    def merge_heads(self, names: Sequence[str]) -> int | None:
        """Join the heads into one batched `Heads`. Drops their class layers, and returns their number of places."""
        class_layers = [self.weights.pop(f"{name}.classifier.0.weight", None) for name in names]
        self.drop(*(rf"{re.escape(name)}\.classifier\.0\.bias" for name in names))
        joins = {
            "0.weight": ("linear.weight", lambda stack: stack.swapaxes(1, -1)),
            "0.bias": ("linear.bias", lambda stack: stack[:, None]),
            "1.num_batches_tracked": ("norm.num_batches_tracked", lambda stack: np.asarray(stack[0])),
        } | {f"1.{key}": (f"norm.{key}", np.ravel) for key in ("weight", "bias", "running_mean", "running_var")}
        for theirs, (ours, join) in joins.items():
            keys = [f"{name}.add_block.{theirs}" for name in names]
            if all(key in self.weights for key in keys) and len({self.weights[key].shape for key in keys}) == 1:
                self.weights[f"heads.{ours}"] = join(np.stack([self.weights.pop(key) for key in keys]))
        return next((len(layer) for layer in class_layers if layer is not None), None)

    def keep_shared_network(self) -> None:
        """`model_1` sees satellite images. Drone images go to `model_3` if there is one, and else to `model_2`."""
        drone = "model_3." if has_prefix(self.weights, "model_3.") else "model_2."
        for key, array in self.weights.items():
            twin = self.weights.get("model_1." + key.removeprefix(drone)) if key.startswith(drone) else None
            if twin is not None and not np.array_equal(array, twin, equal_nan=True):
                raise GeobenchError(
                    f"The checkpoint has a separate network for each view ({key} differs from model_1's). "
                    "geobench embeds both views with one, as the published recipes do with --share."
                )
        self.drop(r"model_[23]\.")


def input_size(options: Mapping[str, Any], published: int) -> Any:
    if "h" not in options:
        log.warning(
            "No opts.yaml beside the checkpoint gives its input size and stride, so the published ones are used "
            "(%d px). --set image_size and --set last_stride change them.",
            published,
        )
        return published
    if options.get("w", options["h"]) != options["h"]:
        raise GeobenchError(f"opts.yaml gives an input of {options['h']} x {options['w']} px; only squares are read.")
    return options["h"]


def resnet_settings(options: Mapping[str, Any], published_size: int) -> dict[str, Any]:
    if options.get("pool") in ("max", "avg+max"):
        raise GeobenchError(f"opts.yaml says pool: {options['pool']}. Only average and GeM pooling can be imported.")
    return {"image_size": input_size(options, published_size), "last_stride": options.get("stride", 1)}

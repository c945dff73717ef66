"""The model that a command applies to a user's photos: a finished run's, or a method that needs no training."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from geobench.api import GeobenchError, Method, Model, Weights
from geobench.commands import running_methods
from geobench.pipeline.conditions import USUAL_PRIORS
from geobench.pipeline.image_index import ImageIndex
from geobench.pipeline.settings import Recipe, lay_settings
from geobench.registry import MethodName, installed, registered_name
from geobench.reports.rows import find_row
from geobench.results.checkpoints import weights_digest
from geobench.results.shortcuts import Shortcut, checkpoint_stamps
from geobench.results.store import RunName, Store
from geobench.tasks import ImageSettings, split_settings

if TYPE_CHECKING:
    from geobench.pipeline.model import FittedModel

DEFAULT_METHOD = "aligned"


class ChosenModel:
    def __init__(
        self,
        store: Store,
        method: "MethodName | None",
        run: RunName | None,
        task: str | None,
        preset: str | None,
        settings: Mapping[str, Any] | None,
        device: str | None,
    ) -> None:
        if run is not None and (method is not None or preset):
            raise GeobenchError("A run has its own method and preset. Give either --run or --method.")
        self._store, self._preset, self._device = store, preset, device
        self.record = record = (row := find_row(store, run, task)).first if run is not None else None
        self._method = (
            record.method.name if record else registered_name("method", DEFAULT_METHOD if method is None else method)
        )
        self._spec = installed().find("method", self._method)
        self._settings, for_images = split_settings(settings)
        self.name = row.name if record else self._spec.name + f"/{preset}" * bool(preset)
        self.views = next(iter(record.data.splits.values())).views if record else ("drone", "satellite")
        self.scalings = record.data.scalings if record else []
        images = ImageSettings.parse((record.task.images if record else {}) | for_images, "image")
        self.index = ImageIndex(store.file_index, [*USUAL_PRIORS], images)

    def answer(self, question: Any, needs: Sequence[str], ask: Callable[[Model], Any]) -> Any:
        """What `ask` gives, as JSON values. `question` is all else that decides it, so that a repeat loads no model."""
        record, settings = self.record, [(key, type(own).__name__, own) for key, own in self._settings.items()]
        model = record and (record.id, record.weights.digest, self._store.sources(record).model_dump_json())
        shortcut = Shortcut(self._store, str(self._spec.target), model, self._preset, settings, self._device, question)
        if (answer := shortcut.recall()) is not None:
            return answer
        read = checkpoint_stamps(self._store.checkpoint_of(record)) if record else {}
        with self.model(needs) as loaded:
            answer, recipe = ask(loaded), loaded.recipe
        if recipe.code.is_released:
            files = recipe.files_of("embed") if record else recipe.files_of("fit", "embed")
            shortcut.keep(answer, read | {file.path: file.stamp for file in files})
        return answer

    def _load(self, needs: Sequence[str]) -> tuple[Recipe, Weights, Mapping[str, Any]]:
        """With the checkpoint's calibration."""
        from geobench.engine.devices import choose_runtime
        from geobench.pipeline.fitting import reload_run, untrained_weights

        if set(needs).isdisjoint((kind := self._spec.load(Method)).abilities):
            raise GeobenchError(
                f"{self._method} is {kind.described_as}, and this needs one that can {' or '.join(needs)}."
            )
        if self.record:
            recipe, checkpoint = reload_run(self.record, self._store, choose_runtime(self._device), self._settings)
            return recipe, checkpoint.weights, checkpoint.metadata.calibration
        recipe = lay_settings(self._spec.name, choose_runtime(self._device), self._preset, self._settings)
        if (unfitted := recipe.build()).trains:
            raise GeobenchError(
                f"{recipe.label} must be trained first. Train it with `geobench run`, and name that run with --run."
            )
        return recipe, untrained_weights(unfitted), {}

    @contextmanager
    def model(self, needs: Sequence[str]) -> Iterator["FittedModel"]:
        from geobench.pipeline.features import FeatureCache
        from geobench.pipeline.hidden_inputs import HiddenInputs
        from geobench.pipeline.model import FittedModel, model_key

        with running_methods():
            (recipe, weights, calibration), store = self._load(needs), self._store
            inputs, is_writable = HiddenInputs(recipe, store), os.access(store.root, os.W_OK) or not store.root.exists()
            model = FittedModel(recipe := replace(recipe, revision=inputs.revision), weights, self.index)
            if inputs.is_known and is_writable:
                folder = store.cache / "descriptors" / model_key(recipe, weights_digest(weights))
                model = FittedModel(recipe, weights, self.index, folder, FeatureCache(store.cache, recipe.runtime))
            model.title, model.calibration = "Locating", calibration
            with inputs.watching() if is_writable else nullcontext():
                yield model

"""The fit stage. Its cache entry is the checkpoint."""

import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from geobench.api import (
    Calibration,
    Curves,
    GeobenchError,
    Importer,
    Method,
    Protocol,
    Runtime,
    Training,
    TrainingData,
    Weights,
)
from geobench.api.config import as_typed
from geobench.engine import distributed
from geobench.engine.decoding import verify
from geobench.engine.devices import hardware_name
from geobench.engine.files import file_digest, unchanged
from geobench.engine.images import ImageList
from geobench.engine.progress import progress_bar
from geobench.engine.state import read_options, read_state_dict, without_shared_prefixes
from geobench.engine.threads import map_quick
from geobench.identity import code_of, digest
from geobench.pipeline.conditions import CLEAN_CONDITION, Condition
from geobench.pipeline.data import TaskData
from geobench.pipeline.features import FeatureCache
from geobench.pipeline.model import FittedModel
from geobench.pipeline.settings import Recipe, lay_settings
from geobench.pipeline.validation import Validator
from geobench.registry import installed
from geobench.results.cache import FileFacts, clear_stage
from geobench.results.checkpoints import (
    Checkpoint,
    CheckpointMetadata,
    load_checkpoint,
    read_metadata,
    save_checkpoint,
    weights_digest,
)
from geobench.results.migrations import device_type
from geobench.results.record import ImportInfo, Record, TrainingInfo
from geobench.results.store import Store

log = logging.getLogger(__name__)

_HELD_OUT = "the number of held-out places"


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    protocol: Protocol
    data: TaskData
    store: Store
    trains: bool
    condition: Condition = CLEAN_CONDITION
    """Its label noise, if it has any, changes the training labels."""

    @cached_property
    def _stages(self) -> tuple[str, ...]:
        """A protocol that takes part in fitting may call the model, and so depends on all its settings."""
        own = type(self.protocol)
        takes_part = (own.prepare, own.calibrate) != (Protocol.prepare, Protocol.calibrate)
        return ("fit", "embed") if self.trains and (takes_part or self.data.validates) else ("fit",)

    @cached_property
    def identity(self) -> dict[str, str]:
        identity = self.recipe.identity(*self._stages) | {"the seed": str(self.recipe.runtime.seed)}
        if self.trains:
            train = self.data.train
            identity |= {"the task": self.data.task.training_name, "the training data": train.fingerprint}
            identity |= {"the code that draws the training data": train.drawing_code}
            identity |= {"the labels": as_typed(self.data.labels), "the priors": as_typed(self.data.task.priors)}
            identity |= {_HELD_OUT: str(len(self.data.held_out_places))} if self.data.held_out_places else {}
        if self.trains and self.data.validates:
            splits = {name: split.key for name, split in self.data.validation_splits.items()}
            identity["the validation data"] = digest(splits, self.data.task.protocol, self.data.task.rank_by)
        if "embed" in self._stages:
            identity["the protocol's code"] = code_of(type(self.protocol)).label
        if self.condition.label_noise:
            identity |= {"the label noise": self.condition.name, "the label noise's code": self.condition.code}
        return identity

    @property
    def key(self) -> str:
        return digest(self.identity)[:16]

    @property
    def resume_folder(self) -> Path:
        return self.store.cache / "training" / self.key

    @cached_property
    def training_data(self) -> TrainingData:
        if not self.trains:
            return TrainingData([])
        noise, seed = self.condition.label_noise, self.recipe.runtime.seed
        return self.protocol.prepare(self.data.train.samples, self.data.labels, noise, seed)

    @property
    def _own_path(self) -> Path:
        return self.store.checkpoints / f"{self.key}.safetensors"

    @property
    def path(self) -> Path:
        """Where its checkpoint lies, or will. Weights that were trained in another precision serve too."""
        if self._own_path.exists():
            return self._own_path
        same = [(len(changes), path) for path, changes in self._like_ones() if changes.keys() <= {"the precision"}]
        return min(same, key=lambda own: own[0], default=(0, self._own_path))[1]

    def stored(self) -> Checkpoint | None:
        """A checkpoint of this very fit, if there is a whole one."""
        try:
            return load_checkpoint(path) if (path := self.path).exists() else None
        except GeobenchError as error:
            log.warning("%s It will be made again.", error)
            return None

    def why_again(self) -> str | None:
        """Why a checkpoint that the same command once made does not serve."""
        path, differences = min(self._like_ones(), key=lambda like: len(like[1]), default=(None, {}))
        if not differences:
            return None
        return (
            f"Training again, although {path} is of a like run, since these have changed: "
            f"{'; '.join(differences.values())}. "
            f"To evaluate those weights instead, stop and pass --checkpoint {path}"
        )

    def _like_ones(self) -> Iterator[tuple[Path, dict[str, str]]]:
        """The newest first, each with what differs."""
        paths = sorted(self.store.checkpoints.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime)
        for path in paths if self.trains else ():
            try:
                other = read_metadata(path)
            except GeobenchError:  # of a newer geobench
                continue
            if other and self._is_like(other):
                then, now = other.identity or self._identity_in_format_1(other), self.identity
                changed = (part for part in now | then if then.get(part) != now.get(part))
                yield path, {part: _change(part, then.get(part), now.get(part)) for part in changed}

    def _is_like(self, other: CheckpointMetadata) -> bool:
        recipe, noise = self.recipe, self.condition.name if self.condition.label_noise else None
        ours = (recipe.name, self.data.task.training_name, recipe.runtime.seed, noise)
        if not (was := other.training) or (other.method, was.task, was.seed, was.label_noise) != ours:
            return False
        if (_HELD_OUT in (other.identity or {})) != (_HELD_OUT in self.identity):
            return False
        config, changed = self._stored_settings()
        same_command = (other.preset, other.changed.keys()) == (recipe.preset, changed.keys())
        return other.config == config or (same_command and all(other.config.get(k) == config[k] for k in changed))

    def _stored_settings(self) -> tuple[dict[str, object], dict[str, object]]:
        """Those that fitting reads. Runs that differ only in the others share the checkpoint."""
        read = self.recipe.read_by(*self._stages)
        return self.recipe.config.model_dump(mode="json", include=set(read)), {
            k: v for k, v in self.recipe.changed.items() if k in read
        }

    @cached_property
    def _records(self) -> list[Record]:
        return [record for record in self.store.records() if record.schema_version == 1]

    def _identity_in_format_1(self, other: CheckpointMetadata) -> dict[str, str]:
        """That format kept the code and the libraries only in the records."""
        was = other.training
        assert was
        identity = self.identity | {f"the setting {key}": as_typed(value) for key, value in other.config.items()}
        identity |= {"the device type": device_type(was.hardware), "the precision": was.precision}
        identity |= {"the training data": was.fingerprint, "the labels": as_typed(other.labels), "the priors": "[]"}
        identity |= {part: "v1" for part in ("the protocol's code", "the label noise's code") if part in identity}
        identity["the code that draws the training data"] = ""
        made = (r for r in self._records if was in (r.training, *(info.training for info in r.conditions.values())))
        record = min(made, key=lambda record: record.created, default=None)
        if record is None or record.method.code != self.recipe.code.label:
            return identity | {"geobench, which cannot tell whether the method's code is still the same": ""}
        return identity | {name: version for name, version in record.versions.items() if name in identity}

    def checkpoint(self, features: FeatureCache, force: bool = False) -> Checkpoint:
        """The stored one, or a new one."""
        with self.store.lock(self.key):
            if force:
                clear_stage(self.store.cache, "training", self.key)
            elif stored := self.stored():
                if self.trains:
                    log.info("Using the trained weights in %s.", stored.path)
                if (was := stored.metadata.training) and was.precision != (now := self.recipe.runtime.precision):
                    log.warning("They were trained in %s. To train in %s too, pass --force.", was.precision, now)
                return stored
            elif why := self.why_again():
                log.warning("%s", why)
            if self.trains and not self.condition.label_noise:  # the clean fit came first, on the same files
                _verify_files(self.data.index.facts.values())
            with unchanged(self.recipe.files_of(*self._stages)):
                checkpoint = self._fit(features)
            save_checkpoint(checkpoint)
            clear_stage(self.store.cache, "training", self.key)
            return checkpoint

    def _fit(self, features: FeatureCache) -> Checkpoint:
        recipe, data, started = self.recipe, self.training_data, time.perf_counter()
        images = ImageList(self.data.index.images(data.samples), cache=features)
        validate = Validator(self, features) if self.trains and self.data.validates else None
        training, method = Training(data.samples, images, self.resume_folder, data.labels, validate), recipe.build()
        if self.trains and (held_out := self.data.held_out_places):
            log.info("%d of the training places are held out for validation.", len(held_out))
        if method.fits_together and distributed.available() > 1:
            weights, curves = distributed.run_on_all_ranks(_fit_on_rank, recipe, training)[0]
        else:
            weights, curves = _fit(method, training)
        calibration = Calibration({})
        if self.trains:
            calibration = self.protocol.calibrate(
                FittedModel(recipe, weights, self.data.index, None, features), data, method
            )
        config, changed = self._stored_settings()
        metadata = CheckpointMetadata(
            method=recipe.name,
            preset=recipe.preset,
            changed=changed,
            config=config,
            files={key: recipe.values[key] for key, value in config.items() if recipe.values[key] != value},
            identity=self.identity,
            training=self._info(curves | calibration.curves, time.perf_counter() - started) if self.trains else None,
            trained_on=self.data.trained_on if self.trains else None,
            labels=self.data.labels if self.trains else [],
            calibration=calibration.values,
            suspects=list(calibration.suspects),
            digest=weights_digest(weights),
        )
        return Checkpoint(self._own_path, metadata, weights)

    def _info(self, curves: Curves, seconds: float) -> TrainingInfo:
        train, runtime = self.data.train, self.recipe.runtime
        return TrainingInfo(
            task=self.data.task.training_name,
            fingerprint=train.fingerprint,
            differences=list(train.differences),
            images=len(train.samples),
            seed=runtime.seed,
            precision=runtime.precision,
            deterministic=runtime.deterministic,
            hardware=hardware_name(runtime.device),
            seconds=round(seconds, 3),
            curves=curves,
            scalings=self.data.index.scalings(train.samples),
            label_noise=self.condition.name if self.condition.label_noise else None,
        )


def _change(part: str, then: str | None, now: str | None) -> str:
    is_digest = "code" in part or "data" in part
    return part if is_digest or not (then and now) else f"{part} ({then}, now {now})"


def _fit(method: Method, training: Training) -> tuple[Weights, Curves]:
    curves = method.fit(training)
    return method.save(), curves or {}


def _fit_on_rank(recipe: Recipe, training: Training) -> tuple[Weights, Curves]:
    weights, curves = _fit(replace(recipe, runtime=distributed.own_runtime(recipe.runtime)).build(), training)
    return ({} if distributed.rank() else weights), curves


def untrained_weights(method: Method) -> Weights:
    """Of a method that does not train."""
    with tempfile.TemporaryDirectory() as folder:
        return _fit(method, Training([], ImageList([]), Path(folder)))[0]


def _verify_files(files: Iterable[FileFacts]) -> None:
    """A cut-off test image should stop the run now, not after hours of training."""
    distinct = {facts.source.digest: facts for facts in files}.values()
    with progress_bar("Checking images", len(distinct), "file") as bar:
        for _ in map_quick(lambda facts: verify(facts.source.path, facts.header.bands), distinct):
            bar.update()


def open_checkpoint(path: Path, method: str) -> Checkpoint:
    """A `--checkpoint`: geobench's own, or one that an importer recognises."""
    if not path.is_file():
        raise GeobenchError(
            f"There is no checkpoint file {path}. Runs save theirs in the output folder's checkpoints/."
        )
    if read_metadata(path):
        return load_checkpoint(path)
    weights, importers = read_state_dict(path), installed().specs("importer")
    for spec in importers:
        try:
            importer = spec.load(Importer)()
        except GeobenchError as error:
            log.warning("%s", error)
            continue
        if known := next((own for own in without_shared_prefixes(weights) if importer.recognises(own.keys())), None):
            converted = importer.convert(known, read_options(path))
            log.info("%s has the layout of %s's released code.", path.name, spec.name)
            metadata = CheckpointMetadata(
                method=importer.method,
                preset=converted.preset,
                changed={},
                config=dict(converted.settings),
                training=None,
                imported=ImportInfo(layout=spec.name, sha256=file_digest(path), places=converted.places),
                digest=weights_digest(converted.weights),
            )
            return Checkpoint(path, metadata, converted.weights)
    problem = f"{path} has none of the known layouts ({', '.join(spec.name for spec in importers)})."
    try:
        lay_settings(method, Runtime()).build().load(weights)
    except GeobenchError as error:
        problem += f" {error}"
    raise GeobenchError(problem)


def reload_run(
    record: Record, store: Store, runtime: Runtime, overrides: Mapping[str, Any] = {}
) -> tuple[Recipe, Checkpoint]:
    """The recipe and the weights of a finished run."""
    sources, checkpoint = store.sources(record), open_checkpoint(store.checkpoint_of(record), record.method.name)
    if checkpoint.metadata.digest != record.weights.digest:
        raise GeobenchError(f"{checkpoint.path} no longer holds the weights of run {record.id}.")
    kind = installed().find("method", record.method.name).load(Method).config_type()
    free = record.method.config.keys() & kind.model_fields.keys() - kind.only_for("fit")
    settings = {key: sources.settings.get(key, record.method.config[key]) for key in free} | dict(overrides)
    recipe = lay_settings(
        record.method.name, replace(runtime, seed=record.seed), None, settings, None, checkpoint.metadata
    )
    return recipe, checkpoint

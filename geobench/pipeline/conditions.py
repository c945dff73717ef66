"""Test conditions: the clean one, and one for each `--perturb`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geobench.api import GeobenchError, LabelNoise, Perturbation, PriorError, Role, Sample, Split
from geobench.api.config import as_typed, parse_settings, split_commas
from geobench.api.errors import unknown_name
from geobench.identity import code_of, digest, library_versions
from geobench.registry import installed, registered_name
from geobench.results.record import CLEAN, ConditionInfo
from geobench.values import StateWriter, public_settings

ConditionName = str | type[Perturbation] | Perturbation
USUAL_PRIORS = {"height": 100.0, "heading": 0.0, "pitch": -90.0, "field_of_view": 60.0}


@dataclass(frozen=True)
class Condition:
    name: str
    perturbation: Perturbation | None = None
    text: str = ""
    """How to ask for it again. Unlike the name, it holds the paths of files."""

    @property
    def label_noise(self) -> LabelNoise | None:
        return self.perturbation if isinstance(self.perturbation, LabelNoise) else None

    @cached_property
    def code(self) -> str:
        """Code that was not released is also known by what it makes of one input, since it may read any file."""
        assert self.perturbation is not None
        code, changed = code_of(type(self.perturbation), "geobench.engine.images"), None
        if code.is_released:
            return code.label
        with suppress(Exception):  # it may need real data
            changed = StateWriter()(try_perturbation(self.perturbation, seed=0)[1])
        return "+".join([*code.label.split("+")[:-1], digest(code.unreleased, changed)[:8]])

    @cached_property
    def key(self) -> str:
        return digest(self.name, self.code, library_versions())[:16] if self.perturbation else CLEAN

    def touches(self, sample: Sample, role: Role) -> bool:
        change = self.perturbation
        if isinstance(change, PriorError) and not sample.priors.keys() >= set(change.changes):
            return False
        return change is not None and role in change.roles and sample.view in change.views

    def applies_to(self, split: Split) -> bool:
        roles: dict[Role, Sequence[Sample]] = {"query": split.queries, "gallery": split.gallery}
        return any(self.touches(sample, role) for role, samples in roles.items() for sample in samples)

    def touches_nothing(self, views: Iterable[str]) -> GeobenchError:
        assert self.perturbation is not None
        if isinstance(self.perturbation, PriorError):
            needed = " and ".join(self.perturbation.changes)
            return GeobenchError(f"{self.name} changes nothing, since this task tells methods no query's {needed}.")
        own, roles = ", ".join(self.perturbation.views), ", ".join(self.perturbation.roles)
        return GeobenchError(
            f"{self.name} touches no image of this task. It changes the views {own} in the roles {roles}, "
            f"and the task's views are {', '.join(sorted(views))}."
        )

    def info(self) -> ConditionInfo:
        assert self.perturbation is not None
        change, kind = self.perturbation, self.name.partition(":")[0].partition("#")[0]
        return ConditionInfo(
            perturbation=kind,
            settings=public_settings(change.config),
            series=change.series(kind),
            severity=change.severity,
            displacement=change.displacement(),
            code=self.code,
        )


CLEAN_CONDITION = Condition(CLEAN)


def try_perturbation(perturbation: Perturbation, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A generated input, and what becomes of it."""
    rng, generator = np.random.default_rng(seed), np.random.RandomState(0)
    if isinstance(perturbation, LabelNoise):
        labels = generator.rand(200, 5) < 0.4
        return labels, np.asarray(perturbation.corrupt(labels.copy(), rng))
    if isinstance(perturbation, PriorError):
        priors = dict.fromkeys(perturbation.changes, 1.0) | USUAL_PRIORS
        altered = perturbation.alter(dict(priors), rng)
        return np.array([*priors.values()]), np.array([altered.get(name, 0) for name in priors], float)
    image = generator.randint(256, size=(20, 24, 3)).astype(np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    return image, np.asarray(perturbation.apply(image.copy(), rng))


def parse_conditions(asked: ConditionName | Iterable[ConditionName]) -> list[Condition]:
    """The clean condition, then each distinct one. A text is a suite's name, or NAME[:KEY=VALUE,...]."""
    each = [asked] if isinstance(asked, str | type | Perturbation) else asked
    conditions = [CLEAN_CONDITION, *(condition for one in each if one != CLEAN for condition in _parse(one))]
    return list({condition.name: condition for condition in conditions}.values())


def complete_suites(names: Collection[str]) -> dict[str, list[str]]:
    """The conditions of each suite that has all of them among `names`, however they were asked for."""
    kinds = {name.partition(":")[0] for name in names}
    candidates = {name: texts for name, texts in _suites().items() if {t.partition(":")[0] for t in texts} <= kinds}
    members = {name: [_from_text(text).name for text in texts] for name, texts in candidates.items()}
    return {name: own for name, own in members.items() if own and set(own) <= set(names)}


def _suites() -> dict[str, Sequence[str]]:
    return {spec.name: spec.target for spec in installed().specs("suite") if isinstance(spec.target, list | tuple)}


def _parse(asked: ConditionName) -> Iterator[Condition]:
    if isinstance(asked, Perturbation):
        yield _from_instance(asked)
        return
    text = registered_name("perturbation", asked).strip()
    name, colon, _ = (part.strip() for part in text.partition(":"))
    if suite := next((known for known in _suites() if known.lower() == name.lower()), None):
        installed().refuse_namesake(installed().find("suite", suite))
        if colon:
            raise GeobenchError(f"The suite {name} takes no settings. `geobench describe {name}` lists its conditions.")
    yield from map(_from_text, _suites()[suite] if suite else [text])


def _from_text(text: str) -> Condition:
    name, _, pairs = (part.strip() for part in text.partition(":"))
    if name not in (known := [spec.name for spec in installed().specs("perturbation")]):
        raise unknown_name("perturbation", name, [*known, *_suites()])
    kind = installed().find("perturbation", name).load(Perturbation)
    perturbation = kind(kind.configure(parse_settings(split_commas(pairs)), name))
    return Condition(_label(name, perturbation), perturbation, text)


def _from_instance(perturbation: Perturbation) -> Condition:
    """What it holds beyond its settings gets a digest in its name."""
    kind, write = type(perturbation), StateWriter()
    name = registered_name("perturbation", kind)
    if not hasattr(perturbation, "config"):
        perturbation.config = kind.configure({}, name)
    label, state = _label(name, perturbation), write(perturbation)
    with suppress(Exception):  # its constructor may take other arguments
        if write(kind(perturbation.config)) == state:
            pairs = (f"{key}={as_typed(value)}" for key, value in perturbation.config.model_dump(mode="json").items())
            return Condition(label, perturbation, f"{name}:{','.join(pairs)}")
    return Condition(f"{label}#{digest(state)[:12]}", perturbation)


def _label(name: str, perturbation: Perturbation) -> str:
    """One spelling for each condition, however it was typed: every number, and other settings where not default."""
    dumped = perturbation.config.model_dump(mode="json")
    not_default = perturbation.config.model_dump(exclude_defaults=True)
    shown = [
        f"{key}={value:.12g}" if type(value) in (int, float) else f"{key}={as_typed(value)}"
        for key, value in public_settings(perturbation.config).items()
        if type(value) in (int, float) or key in not_default or value != dumped[key]
    ]
    return f"{name}:{','.join(shown)}" if shown else name

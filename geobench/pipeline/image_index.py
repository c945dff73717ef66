"""What each sample shows, known without decoding it, and how its values become 8-bit RGB."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from geobench.api import GeobenchError, MapFile, PriorError, Priors, Role, Sample
from geobench.api.errors import warn_once
from geobench.engine.decoding import AS_STORED, Reading
from geobench.engine.files import SourceFile
from geobench.engine.images import PerturbedSample, seeded_by
from geobench.engine.memory import KeptImages
from geobench.engine.pixel_range import Levels, Range, is_nearly_black, nominal_range
from geobench.identity import digest
from geobench.pipeline.conditions import CLEAN_CONDITION, Condition
from geobench.results.cache import FileFacts, inspect_files
from geobench.results.record import Scaling
from geobench.tasks import ImageSettings
from geobench.values import StateWriter

if TYPE_CHECKING:
    from geobench.pipeline.indexed_map import IndexedMap

log = logging.getLogger(__name__)

_FIRST_RELEASE = "v1"


@dataclass(frozen=True)
class FingerprintedSamples:
    samples: Sequence[Sample]
    contents: list[str]
    """For each sample, a text that is equal for equal pixels, wherever they lie."""
    drawing_code: str
    """Of the code that draws the rendered samples, unless that is the first version of a built-in."""
    fingerprint: str
    differences: Sequence[str] = ()
    """From the official release."""


class _Drawn(NamedTuple):
    renderer: object
    state: str
    files: list[SourceFile]
    code: str


def trained_scale(trained: Sequence[Scaling], view: str, dtype: str, own: Range, brightest: Levels) -> Range:
    """The scale that a model was trained under if the images fit it, and otherwise their `own`."""
    known = [(s.black, s.white) for s in trained if s.dtype == dtype and view in (s.view, "")]
    return next((scale for scale in known if scale[1] >= own[1] and not is_nearly_black(brightest, scale)), own)


class ImageIndex:
    def __init__(
        self,
        database: Path | None = None,
        priors: Sequence[str] = (),
        settings: ImageSettings | None = None,
        remember: bool = True,
    ) -> None:
        self._database, self._priors, self._remember = database, priors, remember
        self.settings = settings or ImageSettings()
        self._write, self._renderers = StateWriter(), {id(None): _Drawn(None, "None", [], "")}
        self._first_drawn: dict[str, str] = {}
        self._scales: dict[tuple[str, str], Range] = {}
        """By view and sample type."""
        self._maps: dict[tuple[MapFile, ...], IndexedMap] = {}
        self._kept: dict[str, KeptImages] = {}
        """By content."""
        self.facts: dict[Path, FileFacts] = {}

    @contextmanager
    def keeping(self, samples: Iterable[Sample]) -> Iterator[None]:
        """Meanwhile these are decoded once, as far as memory allows."""
        self._kept = dict.fromkeys(map(self._content, samples), KeptImages())
        try:
            yield
        finally:
            self._kept = {}

    def inspect(self, samples: Iterable[Sample]) -> None:
        new = {s.path: self.settings.bands_of(s.view) for s in samples if s.path and s.path not in self.facts}
        self.facts |= inspect_files(new, self._database, self._remember) if new else {}
        for path, bands in new.items():
            if (count := (header := self.facts[path].header).band_count) > 4 and not (bands or header.names_colours):
                warn_once(
                    f"{path} has {count} bands, and does not say which are red, green and blue. The first three are "
                    "taken. To choose others, pass for example --set task.bands=3,2,1.",
                    key=f"{count} bands",
                )

    def unscaled(self, samples: Iterable[Sample]) -> dict[tuple[str, str], dict[Path, Levels]]:
        """The deep files of each view and sample type that has no scale yet. The samples must have been inspected."""
        deep: dict[tuple[str, str], dict[Path, Levels]] = defaultdict(dict)
        for sample in samples:
            if sample.path and (header := self.facts[sample.path].header).levels:
                deep[sample.view, header.dtype][sample.path] = header.levels
        return {kind: levels for kind, levels in deep.items() if kind not in self._scales}

    def choose_scales(self, samples: Sequence[Sample], trained: Sequence[Scaling] = ()) -> None:
        """One for all deep images of a view. That which a model was `trained` under is kept if these images fit it."""
        self.inspect(samples)
        for (view, dtype), levels in self.unscaled(samples).items():
            own = nominal_range([*levels.values()], dtype)
            fitting = trained_scale(trained, view, dtype, own, max(levels.values(), key=lambda level: level.bright))
            black, white = self._scales[view, dtype] = self.settings.range_of(view) or fitting
            images = f"{dtype} {view}".strip()
            log.info(
                "In the %s images, %g is black and %g is white. task.pixel_range changes that.", images, black, white
            )
            if dark := [path for path, level in levels.items() if is_nearly_black(level, (black, white))]:
                log.warning(
                    "On that scale, %d of those %d images are nearly black, such as %s. Are they of another sensor?",
                    *(len(dark), len(levels), dark[0]),
                )

    def scalings(self, samples: Iterable[Sample]) -> list[Scaling]:
        kinds = {(s.view, self.facts[s.path].header.dtype) for s in samples if s.path} if self._scales else set()
        scales = sorted((kind, scale) for kind, scale in self._scales.items() if kind in kinds)
        return [Scaling(view=view, dtype=dtype, black=black, white=white) for (view, dtype), (black, white) in scales]

    def require_settings_apply(self, samples: Sequence[Sample]) -> None:
        for name, given in self.settings:
            if given is None:
                continue
            headers = ((s.view, self.facts[s.path].header) for s in samples if s.path)
            views = {view for view, header in headers if (header.bands if name == "bands" else header.levels)}
            if (
                unmet := [view for view in given if view not in views]
                if isinstance(given, dict)
                else [""] * (not views)
            ):
                kind = "a TIFF or JPEG 2000 file" if name == "bands" else "deeper than 8 bits"
                raise GeobenchError(f"task.{name} changes nothing, since no {f'{unmet[0]} image'.strip()} is {kind}.")

    def allowed_priors(self, sample: Sample) -> Priors:
        return {name: sample.priors[name] for name in self._priors if name in sample.priors}

    def map(self, files: Sequence[MapFile]) -> "IndexedMap":
        from geobench.pipeline.indexed_map import IndexedMap  # GDAL is slow to import

        if (key := tuple(files)) not in self._maps:
            self._maps[key] = IndexedMap(files, self.settings, self._database, self._remember)
        return self._maps[key]

    def _reading(self, sample: Sample) -> Reading:
        if not sample.path or not (header := self.facts[sample.path].header).bands:
            return AS_STORED
        scale = self._scales[sample.view, header.dtype] if header.levels else None
        return Reading(self.settings.bands_of(sample.view) or header.bands, scale)

    def _drawn(self, sample: Sample) -> _Drawn:
        if id(sample.render) not in self._renderers:
            state = self._write(sample.render)
            code = " ".join(label for label in self._write.code_labels() if label != _FIRST_RELEASE)
            self._renderers[id(sample.render)] = _Drawn(sample.render, state, self._write.files, code)
        return self._renderers[id(sample.render)]

    def _content(self, sample: Sample) -> str:
        """Its last word says how the file is read."""
        if not sample.path:
            return f" {self._drawn(sample).state} {sample.ignore_exif}"
        facts, how = self.facts[sample.path], [str(sample.ignore_exif)]
        if facts.header.bands:
            (bands, scale), default = self._reading(sample), (1, 2, 3) if facts.header.band_count > 2 else (1,)
            how += [f"band{band}" for band in bands or ()] * (bands != default)
            how += [repr(float(end)) for end in scale] if scale and scale != (0, 65_535) else []
            how += ["masked", *(mask.digest for mask in facts.masks)] * facts.header.is_masked
        return f"{facts.source.digest} {self._drawn(sample).state} {','.join(how)}"

    def fingerprint(self, samples: Sequence[Sample]) -> FingerprintedSamples:
        self.choose_scales(samples)
        contents, drawing_code = [*map(self._content, samples)], []
        for code, sample in {self._drawn(sample).code: sample for sample in reversed(samples)}.items():
            if code:  # other code than ours may read any file, so one of its drawings counts too
                drawing = PerturbedSample(sample, reading=self._reading(sample)).read(None)
                drawing_code.append(digest(code, self._write(drawing))[:8])
                self._first_drawn.setdefault(code, drawing_code[-1])
        facts = [(s.id, s.view, s.place, s.coordinates, *s.labels, *sorted(s.priors.items())) for s in samples]
        headings = [[s.heading for s in samples]] * any(s.heading is not None for s in samples)
        return FingerprintedSamples(
            samples, contents, " ".join(sorted(drawing_code)), digest(facts, contents, *headings)
        )

    def images(
        self, samples: Sequence[Sample], condition: Condition = CLEAN_CONDITION, role: Role = "query"
    ) -> list[PerturbedSample]:
        self.choose_scales(samples)
        images = []
        for sample in samples:
            applied = condition if condition.touches(sample, role) else CLEAN_CONDITION
            content, drawn = self._content(sample), self._drawn(sample)
            priors = self.allowed_priors(sample)
            if isinstance(applied.perturbation, PriorError):
                priors = applied.perturbation.alter(priors, seeded_by(content))
            shown = (
                f"{content}\n{self._first_drawn.get(drawn.code, drawn.code)}\n{applied.key}\n{sample.view}\n{priors}"
            )
            key = hashlib.sha256(shown.encode()).hexdigest()[:32]
            facts = self.facts[sample.path] if sample.path else None
            files = [facts.source, *facts.masks, *drawn.files] if facts else drawn.files
            pixels = facts.header.width * facts.header.height if facts else 0
            reading, kept = self._reading(sample), self._kept.get(content)
            images.append(
                PerturbedSample(sample, applied.perturbation, content, key, files, priors, reading, pixels, kept)
            )
        return images

"""`geobench predict`."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from geobench.api import Classifier, Decisions, Evidence, GeobenchError, Protocol
from geobench.api.folders import image_paths
from geobench.commands import command
from geobench.commands.chosen_model import ChosenModel
from geobench.engine.files import require_output_fits
from geobench.engine.progress import progress_bar
from geobench.pipeline.windows import Picture, Window, open_pictures, window_batches
from geobench.registry import installed
from geobench.reports.predictions import FORMATS, LabelledPhoto, Sighting, write_predictions
from geobench.results.store import PathLike, RunName, Store, optional_path

log = logging.getLogger(__name__)

_SHOWN_EVIDENCE = 0.8


@command()
def predict(
    photos: PathLike | Iterable[PathLike],
    *,
    run: RunName,
    window: int | None = None,
    settings: Mapping[str, Any] | None = None,
    to: PathLike | None = None,
    task: str | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> list[LabelledPhoto]:
    """The labels that a finished `run`'s classifier gives each photo, with its scores and where it sees them.

    A map, or any photo under a classifier of tiles or patches, is cut into windows if it is much larger than the
    run's own photos. `window` sets their side in pixels, and 0 keeps each photo whole. `to` is a .csv or .json table,
    a .png picture or, for georeferenced files, a .geojson layer.
    """
    file, files = optional_path(to), image_paths(photos)
    require_output_fits(file, FORMATS, files)
    if window and window < 16:
        raise GeobenchError("A window must be at least 16 pixels across, or 0 for whole photos.")
    chosen = ChosenModel(Store(out), None, run, task, None, settings, device)
    pictures = open_pictures(files, chosen.views[0], chosen.index, chosen.scalings)
    if file and file.suffix.lower() == ".geojson" and (plain := [own for own in pictures if not own.georeference]):
        raise GeobenchError(f"{plain[0].path} has no georeference, so it can have no layer. Choose a .png for --to.")
    with chosen.model(("predict",)) as model:
        classifier = cast(Classifier, model.method)
        assert chosen.record
        protocol = installed().find("protocol", chosen.record.task.protocol).load(Protocol)()
        decisions = protocol.decisions(model.calibration)
        windows = [own for picture in pictures for own in _windows(picture, classifier, decisions, window)]
        answers = groupby(_answers(classifier, windows, decisions), key=lambda answer: answer[0].picture)
        labelled = [_pooled(picture, own, decisions) for picture, own in answers]
    if file:
        write_predictions(labelled, pictures, file, chosen.name)
    return labelled


def _windows(picture: Picture, classifier: Classifier, decisions: Decisions, side: int | None) -> list[Window]:
    """The run's photos tell the scale that the classifier knows. One that shrinks a photo takes any size whole."""
    if side is None:
        knows_scale = classifier.works_on_parts or picture.georeference or not picture.fits_memory
        side = decisions.photo_side if knows_scale and max(picture.size) > 2 * decisions.photo_side else 0
    if len(windows := picture.windows(side)) > 1:
        log.info("%s is labelled in %d windows of %d px. --window changes that.", picture.path, len(windows), side)
    return windows


Answer = tuple[Window, NDArray[np.float32] | None, Evidence | None]
"""A window with its scores, which an empty one lacks."""


def _answers(classifier: Classifier, windows: Sequence[Window], decisions: Decisions) -> Iterator[Answer]:
    with progress_bar("Labelling", len(windows), "window") as bar:
        for batch, filled, images in window_batches(windows):
            scores = np.asarray(classifier.predict(images), np.float32) if filled else np.zeros(0, np.float32)
            if filled and (scores.shape != (len(filled), len(decisions.thresholds)) or not np.isfinite(scores).all()):
                raise GeobenchError(f"The classifier gave no finite score for each label of {batch[0].picture.path}.")
            evidence = classifier.evidence(images) if filled and classifier.works_on_parts else [None] * len(filled)
            found = dict(zip(filled, zip(scores, evidence, strict=True), strict=True))
            yield from ((own, *found.get(own, (None, None))) for own in batch)
            bar.update(len(batch))


def _pooled(picture: Picture, answers: Iterable[Answer], decisions: Decisions) -> LabelledPhoto:
    """A photo has a label if any of its windows has."""
    names, thresholds = [*decisions.thresholds], np.array([*decisions.thresholds.values()])
    best, sightings = np.full(len(names), -np.inf), list[Sighting]()
    for window, scores, evidence in answers:
        if scores is None:
            continue
        best = np.maximum(best, scores)
        if evidence is None and (window.is_whole and not picture.georeference):
            continue
        boxes, shares = evidence or (np.array([[0, 0, 1, 1]]), np.ones((1, len(names))))
        for label in np.flatnonzero(scores >= thresholds):
            order = np.argsort(-shares[:, label], kind="stable")
            for part in order[: 1 + np.searchsorted(shares[order, label].cumsum(), _SHOWN_EVIDENCE)]:
                box, share = window.in_pixels(boxes[part]), float(shares[part, label])
                sightings.append(Sighting(names[label], box, float(scores[label]), share))
    if np.isinf(best).any():
        raise GeobenchError(f"{picture.path} holds no data: all of it is black or masked.")
    labels = [name for name, applies in zip(names, best >= thresholds, strict=True) if applies]
    return LabelledPhoto(str(picture.path), labels, dict(zip(names, best.tolist(), strict=True)), sightings)

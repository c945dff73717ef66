"""Labelled photos as a table, as a GeoJSON layer, and as a picture of where each label is."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from tabulate import tabulate

from geobench.engine.files import as_csv, atomic_write, write_text

FORMATS = (".csv", ".json", ".geojson", ".png", ".jpg", ".jpeg")
_MOST_DRAWN, _PIXELS = 12, 1200


class Sighting(NamedTuple):
    label: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the photo's pixels."""
    score: float
    """Of the window that it lies in, or of the photo."""
    share: float
    """How much of the evidence for that score lies in the box."""


class LabelledPhoto(NamedTuple):
    photo: str
    labels: list[str]
    scores: dict[str, float]
    """On the classifier's own scale. Each label has its own threshold."""
    where: list[Sighting]


class _Picture(Protocol):
    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def georeference(self) -> Any: ...
    def reader(self) -> Any: ...


def as_table(labelled: Sequence[LabelledPhoto]) -> str:
    rows = [[own.photo, ", ".join(f"{name} ({own.scores[name]:.2f})" for name in own.labels)] for own in labelled]
    return tabulate(rows, ["photo", "labels, with their scores"], disable_numparse=True)


def as_json(labelled: Sequence[LabelledPhoto]) -> str:
    return json.dumps([own._asdict() | {"where": [part._asdict() for part in own.where]} for own in labelled], indent=2)


def write_predictions(labelled: Sequence[LabelledPhoto], pictures: Sequence[_Picture], file: Path, title: str) -> None:
    match file.suffix.lower():
        case ".csv":
            rows = ([own.photo, ";".join(own.labels), *own.scores.values()] for own in labelled)
            write_text(file, as_csv([["photo", "labels", *(f"score_{name}" for name in labelled[0].scores)], *rows]))
        case ".json":
            write_text(file, as_json(labelled) + "\n")
        case ".geojson":
            features = [own for pair in zip(labelled, pictures, strict=True) for own in _features(*pair)]
            write_text(file, json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
        case _:
            _draw(labelled[:_MOST_DRAWN], pictures, file, title)


def _features(photo: LabelledPhoto, picture: _Picture) -> list[dict[str, Any]]:
    if not photo.where:
        return []
    corners = np.array([own.box for own in photo.where])[:, [0, 1, 0, 3, 2, 3, 2, 1, 0, 1]].reshape(-1, 2)
    rings = picture.georeference.degrees(corners / picture.size)[:, ::-1].reshape(-1, 5, 2).round(8).tolist()
    return [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"photo": photo.photo, "label": own.label, "score": own.score, "share": own.share},
        }
        for own, ring in zip(photo.where, rings, strict=True)
    ]


def _draw(labelled: Sequence[LabelledPhoto], pictures: Sequence[_Picture], file: Path, title: str) -> None:
    from matplotlib.collections import PolyCollection  # matplotlib is slow to import

    from geobench.engine import figures

    names = sorted({own.label for photo in labelled for own in photo.where})
    with figures.style(), atomic_write(file) as stream:
        figure, axes = figures.panels(len(labelled), 3, *[10 if len(labelled) == 1 else 4.5] * 2)
        for panel, photo, picture in zip(axes, labelled, pictures, strict=False):
            zoom = min(1, _PIXELS / max(picture.size))
            with picture.reader() as read:
                figures.show(panel, read((0, 0, *picture.size), zoom))
            text = f"{Path(photo.photo).name}: {', '.join(photo.labels) or 'no label'}"
            panel.set_title(figures.wrapped(text, 60))
            for number, name in enumerate(names):
                boxes = zoom * np.array([own.box for own in photo.where if own.label == name]).reshape(-1, 4) - 0.5
                # Labels that share a part get nested frames.
                inset = np.minimum(3 * number, (boxes[:, 2:3] - boxes[:, :1]) * 0.4 * number / len(names)) * [
                    1,
                    1,
                    -1,
                    -1,
                ]
                rings = (boxes + inset)[:, [0, 1, 0, 3, 2, 3, 2, 1]].reshape(-1, 4, 2)
                colour = figures.line_style(number)["color"]
                panel.add_collection(PolyCollection([*rings], facecolors="none", edgecolors=colour, linewidths=1.6))
        if names:
            figures.legend(figure, names)
        stream.write(figures.finish(figure, "labels", title, "", file.suffix.lower()[1:]).content)

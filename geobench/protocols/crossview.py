"""One split of a cross-view task, from its samples' descriptors to its outcomes."""

from collections.abc import Sequence

import numpy as np

from geobench.api import Descriptors, Sample
from geobench.protocols import localisation, retrieval
from geobench.protocols.scores import Outcomes


def evaluate(
    queries: Descriptors,
    query_samples: Sequence[Sample],
    gallery: Descriptors,
    gallery_samples: Sequence[Sample],
    multi_query: bool,
) -> Outcomes:
    if multi_query:
        queries, query_samples = _one_for_each_place(queries, query_samples)
    query_places, gallery_places = (
        np.array([s.place for s in samples]) for samples in (query_samples, gallery_samples)
    )
    outcomes = retrieval.evaluate(queries, query_places, gallery, gallery_places, top=max(localisation.SDM_DEPTHS))
    outcomes["query"] = np.array([sample.id for sample in query_samples])
    if all(sample.coordinates for sample in query_samples):
        outcomes |= localisation.locate(_coordinates(query_samples), _coordinates(gallery_samples)[outcomes["top"]])
    return outcomes


def _one_for_each_place(queries: Descriptors, samples: Sequence[Sample]) -> tuple[Descriptors, list[Sample]]:
    """Each place's mean descriptor, and its first sample."""
    rows: dict[str, list[int]] = {}
    for row, sample in enumerate(samples):
        rows.setdefault(sample.place, []).append(row)
    return np.stack([queries[own].mean(axis=0) for own in rows.values()]), [samples[own[0]] for own in rows.values()]


def _coordinates(samples: Sequence[Sample]) -> localisation.Coordinates:
    return np.array([sample.coordinates or (np.nan, np.nan) for sample in samples])

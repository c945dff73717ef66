"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from geobench.engine.progress import activity

_STAGES = {"data": "Reading the data", "fit": "Fitting", "embed": "Embedding", "score": "Scoring"}


class Stopwatch:
    """Time spent in each stage. That of a stage within another counts once."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds = dict.fromkeys(_STAGES, 0.0)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started, counted = time.perf_counter(), sum(self._seconds.values())
        with activity(_STAGES[stage]):
            yield
        self._seconds[stage] += time.perf_counter() - started - (sum(self._seconds.values()) - counted)

    def read(self) -> dict[str, float]:
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {stage: round(value, 3) for stage, value in seconds.items()}

"""Which images meet in a training step. Each sampler gives batches without end."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np

from geobench.api import Sample

Pair = tuple[int, int]
"""The indices of a satellite and a drone sample."""


class Sampler:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._place_of = [sample.place for sample in samples]
        self._at: dict[tuple[str, str], list[int]] = defaultdict(list)
        # A street photo takes the drone's side of a pair.
        sides = ["drone" if sample.view == "street" else sample.view for sample in samples]
        for index, key in enumerate(zip(self._place_of, sides, strict=True)):
            self._at[key].append(index)
        self.satellites, self.drones = (
            [index for index, side in enumerate(sides) if side == view] for view in ("satellite", "drone")
        )
        self.paired_places = sorted(
            {place for place in self._place_of if (place, "satellite") in self._at and (place, "drone") in self._at}
        )

    def independent(self, size: int, rng: np.random.Generator) -> Iterator[list[Pair]]:
        """Each view shuffled on its own, anew whenever one runs out."""
        while True:
            satellites, drones = (rng.permutation(view).tolist() for view in (self.satellites, self.drones))
            yield from _full_batches(list(zip(satellites, drones, strict=False)), size)

    def paired(self, size: int, repeats: int, rng: np.random.Generator) -> Iterator[list[Pair]]:
        """The places shuffled, each `repeats` times in a row with new images: FSRA's multiple sampling."""
        while True:
            places = np.repeat(rng.permutation(self.paired_places), repeats).tolist()
            pairs = [(self._draw(place, "satellite", rng), self._draw(place, "drone", rng)) for place in places]
            yield from _full_batches(pairs, size)

    def distinct(self, size: int, rng: np.random.Generator) -> Iterator[list[Pair]]:
        """Every drone image with a satellite image of its place. One whose place is in the batch waits its turn."""
        drones = [index for place in self.paired_places for index in self._at[place, "drone"]]
        while True:
            queue = deque(rng.permutation(drones).tolist())
            batch: dict[str, Pair] = {}
            clashes = 0
            while clashes < len(queue):
                drone = queue.popleft()
                if (place := self._place_of[drone]) in batch:
                    queue.append(drone)
                    clashes += 1
                    continue
                batch[place], clashes = (self._draw(place, "satellite", rng), drone), 0
                if len(batch) == size:
                    yield list(batch.values())
                    batch = {}

    def _draw(self, place: str, view: str, rng: np.random.Generator) -> int:
        choices = self._at[place, view]
        return choices[rng.integers(len(choices))]


def _full_batches(pairs: list[Pair], size: int) -> Iterator[list[Pair]]:
    return (pairs[start : start + size] for start in range(0, len(pairs) - size + 1, size))

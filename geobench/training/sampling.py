"""Which images meet in a training step. Each sampler gives batches without end."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from geobench.api import GeobenchError, Sample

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

    def own(
        self, draw: Callable[[np.random.Generator], Iterable[Sequence[Pair]]], size: int, rng: np.random.Generator
    ) -> Iterator[list[Pair]]:
        """A user's batches of (drone, satellite), asked for again whenever they run out. Short ones are left out."""
        drones, satellites = set(self.drones), set(self.satellites)
        while True:
            lengths = set()
            for batch in draw(rng):
                pairs = [(int(satellite), int(drone)) for drone, satellite in batch]
                if odd := [pair[::-1] for pair in pairs if pair[0] not in satellites or pair[1] not in drones]:
                    raise GeobenchError(
                        f"`sample_pairs` gave {odd[0]}, which are not the positions of a drone image and of a "
                        "satellite image in `training.samples`, in that order."
                    )
                lengths.add(len(pairs))
                if len(pairs) > size:
                    break
                yield from [pairs] * (len(pairs) == size)
            if (longest := max(lengths, default=0)) != size:
                raise GeobenchError(f"`sample_pairs` gave batches of {longest} pairs, but batch_size is {size}.")

    def _draw(self, place: str, view: str, rng: np.random.Generator) -> int:
        choices = self._at[place, view]
        return choices[rng.integers(len(choices))]


def _full_batches(pairs: list[Pair], size: int) -> Iterator[list[Pair]]:
    return (pairs[start : start + size] for start in range(0, len(pairs) - size + 1, size))

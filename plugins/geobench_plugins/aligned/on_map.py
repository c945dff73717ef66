"""Finds a photo on a map: its turned and zoomed cells are correlated with the map's, and the best peaks are refined."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import batched, compress, product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from geobench.api import GeobenchError, Map, Pixels, Placement, Priors, Runtime, Sheet
from geobench.api.maps import Arrays, Homography, covered_squares
from geobench.engine.camera import footprint_metres, ground_plane, placement, tilt_of
from geobench.engine.geodesy import corners_of, project, similarity
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_ahead
from geobench_plugins.aligned.cells import CellNetwork, Describer, Whitening, local_mean, unit, valid_cells
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.correlation import Correlation
from geobench_plugins.aligned.poses import Pose, PosedPicture, spaced
from geobench_plugins.aligned.refinement import Guess, Refiner, contenders

_BLOCK, _MARGIN = 32, 2  # cells that one pass of the network gives, and those around them that it also sees
_KEPT_BLOCKS, _KEPT_AREA = 240, 1e7  # the transforms of a map up to this size serve photo after photo
_BLOCKS_AT_ONCE = {"cpu": 12, "mps": 64, "cuda": 256}
_SAMPLED_VIEWS, _MEAN_CELLS, _FEWEST_PEAKS, _NOISE = 120, 9, 16, 1e-4
_FEWEST_MAP_PIXELS, _SMALLEST_FOOTPRINT, _MOST_CELLS = 75, 30, 1_500_000
_BYTE = 200  # a unit cell's values are stored as bytes, times this
_SETTLED, _ELSEWHERE = 0.02, 0.25  # of a photo's diagonal
_SURE = 2
"""A search under priors ends at this many times the threshold, and otherwise goes on without them."""

Square = tuple[int, int, int]
"""The number of a sheet, and the column and row of a square's first cell."""


class MapLevel:
    """The map's cells at one resolution."""

    def __init__(
        self, network: CellNetwork, runtime: Runtime, config: AlignedConfig, map: Map, resolution: float
    ) -> None:
        self._network, self._runtime, self._config, self._map = network, runtime, config, map
        self.resolution, self._cell = resolution, resolution * network.stride
        stored = map.cached(f"{resolution:.6g}", self._build)
        parts = (torch.from_numpy(stored[f"whitening{number}"]).to(runtime.device) for number in range(4))
        self.describer = Describer(network, runtime, *(Whitening(*pair) for pair in zip(parts, parts, strict=True)))
        self._blocks = torch.from_numpy(stored["blocks"]).to(runtime.device)
        self._numbers = {(sheet, x, y): n for n, (sheet, x, y) in enumerate(stored["squares"].tolist())}
        self._used = min(_BLOCK, max(max(self._extent(sheet)) for sheet in map.sheets))
        """Cells across a block that any sheet fills."""
        is_small = len(self._blocks) <= min(_KEPT_BLOCKS, _KEPT_AREA / (self._used * self._cell) ** 2)
        kept = _KEPT_BLOCKS // _BLOCKS_AT_ONCE[self._blocks.device.type] + 1
        self._transformed = lru_cache(kept * is_small)(self._transform)

    def _extent(self, sheet: Sheet) -> tuple[int, int]:
        return math.ceil(sheet.size[0] / self._cell), math.ceil(sheet.size[1] / self._cell)

    def _squares(self, side: int) -> list[Square]:
        """Those of `side` cells that the map reaches into."""
        return [
            (number, column * side, row * side)
            for number, sheet in enumerate(self._map.sheets)
            for column, row in covered_squares(sheet, side * self._cell)
        ]

    def _view(self, square: Square, across: int, down: int, margin: int) -> tuple[Pixels, np.ndarray]:
        number, column, row = square
        corner, stride = (np.array([column, row]) - margin) * self._cell, self._network.stride
        shape = (down + 2 * margin) * stride, (across + 2 * margin) * stride
        return self._map.sheets[number].view(similarity(self.resolution, shift=corner), shape)

    def _fit_whitening(self) -> Describer:
        side, views = self._config.cells, []
        squares = self._squares(side)
        for number in np.random.RandomState(0).permutation(len(squares)):
            views += [view for view in [self._view(squares[number], side, side, 1)] if view[1].any()]
            if len(views) == _SAMPLED_VIEWS:
                break
        if not views:
            raise GeobenchError("The map holds no data: all its pixels are black, transparent or masked.")
        return Describer.fit(self._network, self._runtime, views, self._config.channels)

    def _build(self) -> Arrays:
        describer, squares = self._fit_whitening(), self._squares(_BLOCK)

        def read(square: Square) -> tuple[Pixels, np.ndarray]:
            extent = self._extent(self._map.sheets[square[0]])
            remaining = np.subtract(extent, square[1:])
            across, down = np.minimum(_BLOCK, remaining).tolist()
            return self._view(square, across, down, _MARGIN)

        blocks = np.zeros((len(squares), _BLOCK, _BLOCK, describer.coarse.axes.shape[1]), np.int8)
        kept: list[Square] = []
        with progress_bar(f"Indexing the map at {self.resolution:.2g} m", len(squares), "block") as bar:
            for square, (pixels, valid) in zip(squares, map_ahead(read, squares, 2), strict=True):
                if valid.any():
                    cells = describer.coarse_cells([pixels])
                    mask = valid_cells(valid[None], self._network.stride, cells.device)
                    inner = unit(cells, mask, local_mean(cells, mask, _MEAN_CELLS))[
                        0, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN
                    ]
                    blocks[len(kept), : inner.shape[0], : inner.shape[1]] = (
                        (inner * _BYTE).round().clamp(-127, 127).cpu().numpy()
                    )
                    kept.append(square)
                bar.update()
        whitenings = {
            f"whitening{n}": part.cpu().numpy() for n, part in enumerate((*describer.fine, *describer.coarse))
        }
        return whitenings | {"squares": np.array(kept), "blocks": blocks[: len(kept)]}

    def _window(self, square: Square, margin: int) -> Tensor:
        """A block with a margin of its neighbours' cells."""
        (sheet, column, row), side = square, self._used + 2 * margin
        window = self._blocks.new_zeros(side, side, self._blocks.shape[3])
        for y, x in product(range(-_BLOCK, self._used + margin, _BLOCK), repeat=2):
            if (number := self._numbers.get((sheet, column + x, row + y))) is not None:
                top, left = y + margin, x + margin
                target = window[max(top, 0) : top + _BLOCK, max(left, 0) : left + _BLOCK]
                target[:] = self._blocks[number, max(-top, 0) :, max(-left, 0) :][: len(target), : target.shape[1]]
        return window

    def _correlation(self, margin: int) -> Correlation:
        return Correlation(2 * margin + 1, self._used + 2 * margin, self._blocks.device)

    def _transform(self, squares: Sequence[Square], margin: int) -> Tensor:
        return self._correlation(margin).of_large(torch.stack([self._window(square, margin) for square in squares]))

    def peaks(self, kernels: Tensor, count: int) -> list[tuple[float, int, int, tuple[float, float]]]:
        """The best scores, each with its pose, its sheet and its position. The kernels have an odd side."""
        margin, found = kernels.shape[1] // 2, []
        correlation = self._correlation(margin)
        transformed = correlation.of_small(kernels / _BYTE)
        for squares in batched(self._numbers, _BLOCKS_AT_ONCE[kernels.device.type]):
            windows = self._transformed(squares, margin)
            scores, poses = (own.permute(2, 0, 1) for own in correlation(transformed, windows).max(0))
            best = (scores * (scores == F.max_pool2d(scores, 5, 1, 2))).flatten().topk(min(count, scores.numel()))
            places = np.unravel_index(best.indices.cpu().numpy(), scores.shape)
            for score, pose, block, y, x in zip(
                best.values.tolist(), poses.flatten()[best.indices].tolist(), *places, strict=True
            ):
                sheet, column, row = squares[block]
                found.append((score, pose, sheet, ((column + x + 0.5) * self._cell, (row + y + 0.5) * self._cell)))
        return sorted((own for own in found if own[0] > _NOISE), reverse=True)[:count]


class _Search(NamedTuple):
    footprints: tuple[float, float]
    heading: float | None
    tilts: tuple[float, ...]


def _apart(guess: Guess, others: Sequence[Guess], shape: tuple[int, int]) -> NDArray[np.float64]:
    """The mean distance between their corners, in diagonals of the photo."""
    corners = corners_of(*shape[::-1])
    own, theirs = project(guess.to_source, corners), project(np.array([other.to_source for other in others]), corners)
    distances = np.linalg.norm(theirs - own, axis=2).mean(axis=1) / np.linalg.norm(own[0] - own[2])
    return np.where([other.source == guess.source for other in others], distances, np.inf)


def _best_and_lead(guesses: Sequence[Guess], shape: tuple[int, int]) -> tuple[Guess, float]:
    """Its lead is over the best match at any other place, which shows what chance gives this photo on this map."""
    best = max(guesses, key=lambda guess: guess.score)
    rivals = compress(guesses, _apart(best, guesses, shape) > _ELSEWHERE)
    chance = max((max(guess.coarse, guess.similarity) for guess in rivals), default=best.similarity)
    return best, best.similarity - chance


class MapMatcher:
    def __init__(self, network: CellNetwork, runtime: Runtime, config: AlignedConfig, map: Map) -> None:
        self._network, self._runtime, self._config, self._map = network, runtime, config, map
        self._levels: dict[int, MapLevel] = {}
        self._fewest_pixels = (config.cells - 1) * network.stride
        """Across a photo, at the resolution at which it is sought."""

    @cached_property
    def _footprints(self) -> tuple[float, float]:
        """The smallest shows enough of the map's pixels, and keeps the index of a very large map within memory."""
        sheets = self._map.sheets
        resolution = float(np.median([sheet.resolution for sheet in sheets]))
        smallest = max(_SMALLEST_FOOTPRINT, _FEWEST_MAP_PIXELS * resolution)
        area = sum(len(covered_squares(sheet, 4 * smallest)) for sheet in sheets) * (4 * smallest) ** 2
        smallest = max(smallest, (self._config.cells - 1) * math.sqrt(area / _MOST_CELLS))
        smallest, widest = float(f"{smallest:.2g}"), max(math.sqrt(math.prod(sheet.size)) for sheet in sheets)
        return self._config.footprints or (smallest, float(np.clip(widest, 1.75 * smallest, 14 * smallest)))

    def _level(self, number: int) -> MapLevel:
        if number not in self._levels:
            resolution = self._footprints[0] / self._fewest_pixels * 2.0**number
            self._levels[number] = MapLevel(self._network, self._runtime, self._config, self._map, resolution)
        return self._levels[number]

    def _searches(self, shape: tuple[int, int], priors: Priors) -> list[_Search]:
        """From trusting all priors to trusting none."""
        tilts = (tilt_of(priors),) if "pitch" in priors else self._config.tilts
        metres, (low, high) = footprint_metres(shape, priors), self._footprints
        # A height is above the take-off, and so only near that above the ground.
        near = (metres / 1.2, metres * 1.2) if metres and low / 4 < metres < high * 4 else self._footprints
        heading = priors.get("heading")
        searches = [(near, heading, tilts), (near, None, tilts), (self._footprints, None, self._config.tilts)]
        return [_Search(*own) for own in dict.fromkeys(searches)]

    def locate(self, photo: Pixels, priors: Priors) -> Placement | None:
        guesses, shape, threshold = list[Guess](), photo.shape[:2], self._config.threshold
        for search in self._searches(shape, priors):
            guesses += self._search(photo, priors, search)
            if not guesses:
                return None
            best, lead = _best_and_lead(guesses, shape)
            if lead >= _SURE * threshold:
                break
        confidence = 1 / (1 + (threshold / max(lead, 1e-6)) ** 3)
        return placement(best.source, best.to_source, shape, confidence, lead >= threshold)

    def _search(self, photo: Pixels, priors: Priors, search: _Search) -> list[Guess]:
        """The coarse matches, and what each round of refinement makes of ever fewer of them."""
        config, peaks = self._config, dict[int, list[Guess]]()
        for tilt in search.tilts:
            for level, guess in self._coarse(photo, ground_plane(photo.shape[:2], priors, tilt), search):
                peaks.setdefault(level, []).append(guess)
        guesses = [guess for own in peaks.values() for guess in own]
        least = min((guess.coarse for guess in contenders(guesses, config.candidates)), default=0)
        for level, own in peaks.items():
            if left := [guess for guess in own if guess.coarse >= least]:
                refiner = Refiner(self._level(level).describer, photo, config.cells)
                for most in (config.candidates, 1 + len(left) // 4, 1 + len(left) // 12):
                    before = contenders(left, most)
                    guesses += (left := refiner.improved(before, lambda sheet: self._map.sheets[sheet].view))
                    if len(left) == 1 and _apart(left[0], before, photo.shape[:2])[0] < _SETTLED:
                        break
        return guesses

    def _coarse(self, photo: Pixels, upright: Homography, search: _Search) -> Iterator[tuple[int, Guess]]:
        """A zoom serves every level, since halving the map's resolution doubles the footprint that it stands for."""
        config, stride, (low, high) = self._config, self._network.stride, search.footprints
        if high / low < 1.5:
            number = math.floor(math.log2(math.sqrt(low * high) / self._footprints[0]))
            unit_footprint = self._footprints[0] * 2.0**number
            levels = {number: spaced(low / unit_footprint, high / unit_footprint, config.zoom_step)}
        else:
            octave = spaced(1, 2, config.zoom_step)[:-1]
            levels = {
                n: [z for z in octave if low * z * 2**n <= high * 1.1] for n in range(1 + int(math.log2(high / low)))
            }
        step = 360 / config.turns
        turns = (
            [n * step for n in range(config.turns)]
            if search.heading is None
            else [search.heading + n * step * 2 / 3 for n in (0, -1, 1)]
        )
        zooms = next(iter(levels.values()))
        poses = [Pose(zoom * self._fewest_pixels, turn) for zoom in zooms for turn in turns]
        longest = math.sqrt(max(photo.shape[:2]) / min(photo.shape[:2]))
        side = 2 * min(round(poses[-1].scale * min(longest, 1.3) / stride / 2 - 0.3), _BLOCK) + 1
        describer = self._level(min(levels)).describer
        posed = PosedPicture(describer, photo, upright, poses, side, config.network_turns)
        for number, own_zooms in levels.items():
            level = self._level(number)
            kernels = posed.cells(level.describer.coarse)[: len(own_zooms) * len(turns)]
            # By the root of their number of cells, so that chance gives large and small ones the same scores.
            kernels /= kernels.square().sum((1, 2, 3), keepdim=True).clamp(min=1).sqrt()
            for score, pose, sheet, position in level.peaks(kernels, max(config.candidates, _FEWEST_PEAKS)):
                to_sheet = similarity(level.resolution, shift=position) @ similarity(*poses[pose]) @ upright
                yield number, Guess(sheet, to_sheet, score / config.cells)

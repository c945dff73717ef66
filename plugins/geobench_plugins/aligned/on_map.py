"""Finds a photo on a map: its turned and zoomed cells are correlated with the map's, and the best peaks are refined."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from geobench.api import GeobenchError, Map, Pixels, Placement, Priors, Runtime, Sheet
from geobench.api.maps import Arrays, Homography
from geobench.engine.camera import footprint_metres, ground_plane, placement, tilt_of
from geobench.engine.geodesy import similarity
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_ahead
from geobench_plugins.aligned.cells import CellNetwork, Describer, Whitening, unit, valid_cells
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.poses import Pose, as_kernels, posed_cells, spaced
from geobench_plugins.aligned.refinement import Guess, Refiner

_BLOCK, _MARGIN = 32, 2  # cells that one pass of the network gives, and those around them that it also sees
_PAGE = 4  # blocks across that are searched at once
_SAMPLED_VIEWS, _MEAN_CELLS = 120, 9
_FEWEST_MAP_PIXELS, _SMALLEST_FOOTPRINT = 75, 30
_SURE = 1.25
"""A search under priors ends at this many times the threshold, and otherwise goes on without them."""


class _Page(NamedTuple):
    sheet: int
    first: tuple[int, int]
    """The column and row of its first cell."""
    cells: Tensor
    """[1, C, H, W], with a border of the neighbouring cells."""


class MapLevel:
    """The map's cells at one resolution."""

    def __init__(
        self, network: CellNetwork, runtime: Runtime, config: AlignedConfig, map: Map, resolution: float
    ) -> None:
        self.resolution, self._network, self._runtime, self._config, self._map = (
            resolution,
            network,
            runtime,
            config,
            map,
        )
        self._cell, self.border = resolution * network.stride, 2 * config.cells
        stored = map.cached(f"{resolution:.6g}", self._build)
        parts = (torch.from_numpy(stored[f"whitening{number}"]).to(runtime.device) for number in range(4))
        self.describer = Describer(network, runtime, *(Whitening(*pair) for pair in zip(parts, parts, strict=True)))
        self.pages = [*self._pages(stored)]

    def _extent(self, sheet: Sheet) -> tuple[int, int]:
        return math.ceil(sheet.size[0] / self._cell - 0.1) or 1, math.ceil(sheet.size[1] / self._cell - 0.1) or 1

    def _squares(self, side: int) -> list[tuple[int, int, int]]:
        """The sheet, column and row of each square of `side` cells that the map reaches into."""
        return [
            (number, column, row)
            for number, sheet in enumerate(self._map.sheets)
            for row, column in product(*(range(0, extent, side) for extent in self._extent(sheet)[::-1]))
            if sheet.covers(*(self._cell * own for own in (column, row, column + side, row + side)))
        ]

    def _view(self, square: tuple[int, int, int], across: int, down: int, margin: int) -> tuple[Pixels, np.ndarray]:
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

        def read(square: tuple[int, int, int]) -> tuple[Pixels, np.ndarray]:
            across, down = np.minimum(
                _BLOCK, np.subtract(self._extent(self._map.sheets[square[0]]), square[1:])
            ).tolist()
            return self._view(square, across, down, _MARGIN)

        blocks, kept = (
            np.zeros((len(squares), _BLOCK, _BLOCK, describer.coarse.axes.shape[1]), np.float16),
            list[tuple[int, int, int]](),
        )
        with progress_bar(f"Indexing the map at {self.resolution:.2g} m", len(squares), "block") as bar:
            for square, (pixels, valid) in zip(squares, map_ahead(read, squares, 2), strict=True):
                if valid.any():
                    cells = describer.coarse_cells([pixels])
                    mask = valid_cells(valid[None], self._network.stride, cells.device)
                    inner = unit(cells, mask, _local_mean(cells, mask))[0, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
                    blocks[len(kept), : inner.shape[0], : inner.shape[1]] = inner.cpu().numpy()
                    kept.append(square)
                bar.update()
        whitenings = {
            f"whitening{n}": part.cpu().numpy() for n, part in enumerate((*describer.fine, *describer.coarse))
        }
        return whitenings | {"squares": np.array(kept), "blocks": blocks[: len(kept)]}

    def _pages(self, stored: Arrays) -> Iterator[_Page]:
        blocks = dict(zip(map(tuple, stored["squares"].tolist()), torch.from_numpy(stored["blocks"]), strict=True))
        span, border, around = _PAGE * _BLOCK, self.border, math.ceil(self.border / _BLOCK) * _BLOCK
        for number, left, top in sorted({(n, x // span * span, y // span * span) for n, x, y in blocks}):
            canvas = torch.zeros(span + 2 * around, span + 2 * around, stored["blocks"].shape[3], dtype=torch.float16)
            for y, x in product(range(0, len(canvas), _BLOCK), repeat=2):
                if (block := blocks.get((number, left + x - around, top + y - around))) is not None:
                    canvas[y : y + _BLOCK, x : x + _BLOCK] = block
            across, down = np.minimum(span, np.subtract(self._extent(self._map.sheets[number]), (left, top))).tolist()
            cells = canvas[around - border : around + down + border, around - border : around + across + border]
            yield _Page(number, (left, top), cells.clone()[None].permute(0, 3, 1, 2).to(self._runtime.device))

    def peaks(self, kernels: Sequence[Tensor], count: int) -> list[tuple[float, int, int, tuple[float, float]]]:
        """The best scores, each with its pose, its sheet and its position. `kernels` are groups of odd sides."""
        found, weights = [], [kernel.permute(0, 3, 1, 2) for kernel in kernels]
        for page in self.pages:
            cells, responses = page.cells.float(), []
            for weight in weights:
                spare = self.border - weight.shape[2] // 2
                inner = cells[..., spare : cells.shape[2] - spare, spare : cells.shape[3] - spare]
                responses.append(F.conv2d(inner, weight))
            scores, poses = torch.cat(responses, 1).max(1, keepdim=True)
            best = (scores * (scores == F.max_pool2d(scores, 5, 1, 2))).flatten().topk(min(count, scores.numel()))
            for score, at, pose in zip(
                best.values.tolist(), best.indices.tolist(), poses.flatten()[best.indices].tolist(), strict=True
            ):
                x, y = (np.array(divmod(at, scores.shape[3])[::-1]) + page.first + 0.5) * self._cell
                found.append((score, pose, page.sheet, (x, y)))
        return sorted((own for own in found if own[0] > 0), reverse=True)[:count]


def _local_mean(cells: Tensor, valid: Tensor) -> Tensor:
    """Over about as much ground as a photo shows."""
    sums, counts = (
        F.avg_pool2d(own.permute(0, 3, 1, 2), _MEAN_CELLS, 1, _MEAN_CELLS // 2) for own in (cells * valid, valid)
    )
    return (sums / counts.clamp(min=1e-3)).permute(0, 2, 3, 1)


class _Search(NamedTuple):
    footprints: tuple[float, float]
    heading: float | None
    tilts: tuple[float, ...]


class MapMatcher:
    def __init__(self, network: CellNetwork, runtime: Runtime, config: AlignedConfig, map: Map) -> None:
        self._network, self._runtime, self._config, self._map = network, runtime, config, map
        self._levels: dict[int, MapLevel] = {}
        self._fewest_pixels = (config.cells - 1) * network.stride
        """Across a photo, at the resolution at which it is sought."""

    @cached_property
    def _footprints(self) -> tuple[float, float]:
        sheets = self._map.sheets
        smallest = max(
            _SMALLEST_FOOTPRINT, _FEWEST_MAP_PIXELS * float(np.median([sheet.resolution for sheet in sheets]))
        )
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
        best, threshold = None, self._config.threshold
        for search in self._searches(photo.shape[:2], priors):
            best = max(filter(None, [best, *self._search(photo, priors, search)]), key=lambda g: g.score, default=None)
            if best and best.score >= _SURE * threshold:
                break
        if best is None:
            return None
        confidence = 1 / (1 + (threshold / max(best.score, 1e-3)) ** 8)
        return placement(best.source, best.to_source, photo.shape[:2], confidence, best.score >= threshold)

    def _search(self, photo: Pixels, priors: Priors, search: _Search) -> Iterator[Guess]:
        config, guesses = self._config, list[tuple[int, Guess]]()
        for tilt in search.tilts:
            guesses += self._coarse(photo, ground_plane(photo.shape[:2], priors, tilt), search)
        guesses = sorted(guesses, key=lambda own: -own[1].score)[: config.candidates]
        guesses = [own for own in guesses if own[1].score >= 0.6 * guesses[0][1].score]
        for number in dict.fromkeys(number for number, _ in guesses):
            own = [guess for level, guess in guesses if level == number]
            refiner = Refiner(self._level(number).describer, photo, config.cells)
            yield refiner.best(
                own, lambda sheet: self._map.sheets[sheet].view, (len(own), 1 + len(own) // 4, 1 + len(own) // 12)
            )[0]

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
        sides = [
            2 * min(round(pose.scale * min(longest, 1.3) / stride / 2 - 0.3), 2 * config.cells) + 1 for pose in poses
        ]
        for number, own_zooms in levels.items():
            level = self._level(number)
            posed = posed_cells(level.describer, photo, upright, poses, sides, config.network_turns)
            kernels = [as_kernels(posed[n * len(turns) : (n + 1) * len(turns)]) for n in range(len(own_zooms))]
            for score, pose, sheet, position in level.peaks(kernels, config.candidates):
                to_sheet = similarity(level.resolution, shift=position) @ similarity(*poses[pose]) @ upright
                yield number, Guess(sheet, to_sheet, score)

"""The classical way to find a photo on a map: SIFT keypoints (Lowe, IJCV 2004), a vote on the pose, and RANSAC."""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.spatial import KDTree

from geobench.api import Config, Images, Map, Method, Pixels, Placement
from geobench.api.maps import Arrays, Homography, covered_squares
from geobench.engine.camera import placement
from geobench.engine.geodesy import similarity
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_ahead

_BLOCK, _MARGIN, _CLUSTERS, _KEYPOINTS = 960, 32, 8, 4000
_KD_TREES = {"algorithm": 1, "trees": 4}


class SiftConfig(Config):
    image_size: int = Field(1024, ge=64, le=8192)
    """A photo's longer side is shrunk to this."""
    resolution: float = Field(0.25, gt=0)
    """A finer map is shrunk to this many metres in a pixel."""
    ratio: float = Field(0.95, gt=0, le=1)
    """Of the distances to the nearest descriptor and the next. The vote removes most false matches, so it is lax."""
    inliers: int = Field(4, ge=3)
    """From which a photo counts as found."""


def _keypoints(
    pixels: Pixels, valid: NDArray[np.bool_] | None = None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each one's x, y, size and angle, and its RootSIFT descriptor."""
    detector, mask = cv2.SIFT.create(_KEYPOINTS), None if valid is None else valid.astype(np.uint8)
    found, descriptors = detector.detectAndCompute(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), mask)
    points = np.array([(point.pt[0] + 0.5, point.pt[1] + 0.5, point.size, point.angle) for point in found], np.float32)
    rows = np.asarray(descriptors, np.float32) if found else np.zeros((0, 128), np.float32)
    return points.reshape(-1, 4), np.sqrt(rows / rows.sum(axis=1, keepdims=True).clip(1))


class Sift(Method):
    """OpenCV's SIFT, matched against the whole map. It is not trained, and takes no priors."""

    version = 1
    config: SiftConfig
    abilities = ("locate",)
    described_as = "a matcher for maps"
    board_settings = ()
    budget_settings = {}

    def locate(self, photos: Images, map: Map) -> Iterator[Placement | None]:
        index = map.cached("keypoints", lambda: self._index(map))
        descriptors = index["descriptors"].astype(np.float32)
        cv2.setRNGSeed(0)
        trees = cv2.flann.Index(descriptors, _KD_TREES) if len(descriptors) > 1 else None
        for shape, points, own in photos.map(self._describe, self.config.image_size):
            if trees is None or not len(points):
                yield None
                continue
            nearest, distances = trees.knnSearch(own, 2, params={"checks": 64})
            kept = distances[:, 0] <= self.config.ratio**2 * distances[:, 1]
            yield self._place(shape, points[kept], index["points"][nearest[kept, 0]], map)

    def _resolution(self, map: Map, sheet: int) -> float:
        return max(self.config.resolution, map.sheets[sheet].resolution)

    def _index(self, map: Map) -> Arrays:
        """Each point has its x, y and size in metres, its angle and its sheet."""
        steps = [self._resolution(map, number) for number in range(len(map.sheets))]
        blocks = [
            (number, column * _BLOCK * step, row * _BLOCK * step)
            for number, (sheet, step) in enumerate(zip(map.sheets, steps, strict=True))
            for column, row in covered_squares(sheet, _BLOCK * step)
        ]

        def describe(block: tuple[int, Any, Any]) -> tuple[NDArray[Any], NDArray[Any]]:
            number, left, top = block
            step, sheet = self._resolution(map, number), map.sheets[number]
            corner = np.array([left, top]) - _MARGIN * step
            width, height = (
                np.minimum(_BLOCK, np.ceil(np.subtract(sheet.size, (left, top)) / step)).astype(int) + 2 * _MARGIN
            )
            pixels, valid = sheet.view(similarity(step, shift=corner), (height, width))
            inner = np.zeros_like(valid)
            inner[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = True
            points, descriptors = _keypoints(pixels, valid & inner)
            points = points * (step, step, step, 1) + (*corner, 0, 0)
            return np.column_stack([points, np.full(len(points), number)]), descriptors.astype(np.float16)

        parts = []
        with progress_bar("Indexing the map", len(blocks), "block") as bar:
            for part in map_ahead(describe, blocks, 0):
                parts.append(part)
                bar.update()
        return dict(
            zip(("points", "descriptors"), (np.concatenate(own) for own in zip(*parts, strict=True)), strict=True)
        )

    def _describe(self, pixels: Pixels) -> tuple[tuple[int, int], NDArray[np.float32], NDArray[np.float32]]:
        if (scale := self.config.image_size / max(pixels.shape)) < 1:
            size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
            pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
        return (pixels.shape[0], pixels.shape[1]), *_keypoints(pixels)

    def _place(self, shape: tuple[int, int], own: NDArray[Any], matched: NDArray[Any], map: Map) -> Placement | None:
        """Each match implies a whole pose. RANSAC runs within the groups of matches that agree most."""
        if not len(own):
            return None
        x, y, size, angle = own.T
        map_x, map_y, map_size, map_angle, sheets = matched.T
        turn = map_size / size * np.exp(1j * np.radians(map_angle - angle))
        centres = map_x + 1j * map_y + turn * (shape[1] / 2 - x + 1j * (shape[0] / 2 - y))
        across, facing = 2 ** np.log2(abs(turn)).round() * max(shape), turn / abs(turn)
        spacing = np.median(across)
        poses = [
            centres.real / spacing * 4,
            centres.imag / spacing * 4,
            facing.real * 2.5,
            facing.imag * 2.5,
            np.log(abs(turn)) * 3,
        ]
        tree = KDTree(votes := np.column_stack([*poses, sheets * 9]))
        best, tried = (0, similarity(), 0), np.zeros(len(own), bool)
        counts = tree.query_ball_point(votes, 1, return_length=True)
        for _ in range(_CLUSTERS):
            if tried.all():
                break
            seed = int(np.where(tried, -1, counts).argmax())
            tried[members := tree.query_ball_point(votes[seed], 1.5)] = True
            to_sheet = similarity(abs(turn[seed]), np.angle(turn[seed], True), (centres[seed].real, centres[seed].imag))
            fitted: Homography = to_sheet @ similarity(shift=(-shape[1] / 2, -shape[0] / 2))
            inliers, sheet = 1, int(sheets[seed])
            if len(members) > 2:
                tolerance = max(3 * self._resolution(map, sheet), 0.03 * across[seed])
                affine, agree = cv2.estimateAffinePartial2D(
                    own[members, :2], matched[members, :2].astype(np.float32), ransacReprojThreshold=tolerance
                )
                if affine is not None and math.hypot(*affine[0, :2]) > abs(turn[seed]) / 2:
                    fitted = np.vstack([affine, (0, 0, 1)])
                    inliers = len(np.unique(matched[members][agree.ravel() > 0, :2], axis=0))
            best = max(best, (inliers, fitted, sheet), key=lambda found: found[0])
        inliers, fitted, sheet = best
        confidence = 1 / (1 + ((self.config.inliers - 0.5) / inliers) ** 4)
        return placement(sheet, fitted, shape, confidence, inliers >= self.config.inliers)

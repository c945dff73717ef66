"""Object proposals in the manner of BING's first stage: an 8 x 8 filter on the gradient of the shrunken photo."""

import math
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Pixels

Boxes = NDArray[np.float32]
"""Left, top, right and bottom, as shares of the photo's width and height."""

WINDOW = 8
_SHAPES = [
    (across, down) for across, down in product((2, 4, 8), repeat=2) if max(across, down) <= 2 * min(across, down)
]
"""How many windows fit across and down."""
_PEAKS_PER_SHAPE = 12
_NEIGHBOURHOOD = np.ones((7, 7), np.uint8)
_TRAINED_FILTER = "ObjNessB2W8MAXBGR"


def ring_filter() -> NDArray[np.float32]:
    """Responds to a closed contour, as BING's trained filter does."""
    radius = np.hypot(*(np.indices((WINDOW, WINDOW)) - (WINDOW - 1) / 2))
    ring = np.exp(-((radius - 3) ** 2) / 2)
    return (ring - ring.mean() / 2).astype(np.float32)


def trained_filter(folder: Path) -> NDArray[np.float32]:
    file = folder / f"{_TRAINED_FILTER}.wS1.yml.gz"
    try:
        storage = cv2.FileStorage(str(file), cv2.FILE_STORAGE_READ) if file.is_file() else None
        weights = storage and storage.getNode(_TRAINED_FILTER).mat()
    except (cv2.error, SystemError):
        weights = None
    if weights is None or weights.shape != (WINDOW, WINDOW):
        raise GeobenchError(
            f"{file} must be OpenCV's trained BING filter, from the saliency samples of opencv_contrib."
        )
    return weights.astype(np.float32)


def propose(photo: Pixels, weights: NDArray[np.float32], tile_size: int, most: int) -> Boxes:
    """The `most` best boxes in the whole photo and, if that is larger than a tile, in each of its tiles."""
    height, width, _ = photo.shape
    rows, columns = (np.linspace(0, side, math.ceil(side / tile_size) + 1).astype(int) for side in (height, width))
    regions = [(left, top, right, bottom) for top, bottom in pairwise(rows) for left, right in pairwise(columns)]
    shrunken = [_shrink(photo[top:bottom, left:right]) for left, top, right, bottom in regions]
    if len(regions) > 1:
        tiles = np.reshape(shrunken, (len(rows) - 1, len(columns) - 1, *shrunken[0].shape))
        shrunken.append(_shrink(np.concatenate(np.concatenate(tiles, axis=1), axis=1)))
        regions.append((0, 0, width, height))
    boxes, scores = [], []
    for (left, top, right, bottom), small in zip(regions, shrunken, strict=True):
        for own, objectness in (_peaks(small, weights, *shape) for shape in _SHAPES):
            boxes.append(
                (own * np.tile((right - left, bottom - top), 2) + np.tile((left, top), 2)) / np.tile((width, height), 2)
            )
            scores.append(objectness)
    return np.concatenate(boxes)[np.argsort(-np.concatenate(scores), kind="stable")[:most]].astype(np.float32)


def _shrink(region: Pixels) -> Pixels:
    return cv2.resize(region, (8 * WINDOW, 8 * WINDOW), interpolation=cv2.INTER_AREA)


def _peaks(region: Pixels, weights: NDArray[np.float32], across: int, down: int) -> tuple[Boxes, NDArray[np.float32]]:
    """The best windows of one shape, and by how much each stands out from the region's usual response."""
    small = cv2.resize(region, (across * WINDOW, down * WINDOW), interpolation=cv2.INTER_AREA)
    dx, dy = (np.abs(cv2.Sobel(small, cv2.CV_32F, *axis, ksize=1)) for axis in ((1, 0), (0, 1)))
    steepest_x, steepest_y = (np.maximum(np.maximum(d[..., 0], d[..., 1]), d[..., 2]) for d in (dx, dy))
    gradient = np.minimum(steepest_x + steepest_y, 255)
    response = cv2.filter2D(gradient, -1, weights, anchor=(0, 0))[: 1 - WINDOW, : 1 - WINDOW]
    rows, columns = np.nonzero(response == cv2.dilate(response, _NEIGHBOURHOOD))
    best = np.argsort(-response[rows, columns], kind="stable")[:_PEAKS_PER_SHAPE]
    corners = np.stack([columns[best], rows[best]], axis=1)
    boxes = np.concatenate([corners, corners + WINDOW], axis=1) / np.tile(small.shape[1::-1], 2)
    return boxes, response[rows[best], columns[best]] - response.mean()


def centres(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2

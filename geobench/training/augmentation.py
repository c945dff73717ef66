"""Training augmentations of a (satellite, drone) pair, already resized.

Each changes colours at once, and leaves the geometry that it has drawn for `warped` to apply in batches.
"""

import math
from collections.abc import Callable

import numpy as np

from geobench.api import Pixels
from geobench.training import distortions
from geobench.training.distortions import Rng
from geobench.training.warping import Warp, padded_and_turned


def classic(satellite: Pixels, drone: Pixels, pad: int, rng: Rng) -> tuple[Warp, Warp]:
    """Pad by the edge, turn the satellite view by up to 90 degrees either way, crop at random, mirror."""
    return _pad_and_crop(satellite, pad, rng.uniform(-90, 90), rng), _pad_and_crop(drone, pad, 0, rng)


def _pad_and_crop(image: Pixels, pad: int, degrees: float, rng: Rng) -> Warp:
    top, left = rng.integers(0, 2 * pad + 1, 2).tolist()
    warp = padded_and_turned(image, pad, degrees).after([(1, 0, left), (0, 1, top)])
    return warp.after([(-1, 0, len(image) - 1), (0, 1, 0)]) if rng.random() < 0.5 else warp


def mccg(satellite: Pixels, drone: Pixels, pad: int, rng: Rng) -> tuple[Warp, Warp]:
    """`classic` after a slight colour jitter. The drone view also gets AutoAugment and random erasing."""
    satellite = distortions.jitter(satellite, 0.1, 0, rng)
    drone = distortions.jitter(distortions.auto_augment(drone, rng), 0.1, 0, rng)
    warps = classic(satellite, drone, pad, rng)
    warps[1].erased = distortions.box_to_erase(len(drone), rng) if rng.random() < 0.5 else None
    return warps


def sample4geo(satellite: Pixels, drone: Pixels, pad: int, rng: Rng) -> tuple[Warp, Warp]:
    """`degrade` after mirroring both views together."""
    if rng.random() < 0.5:
        satellite, drone = distortions.mirror(satellite), distortions.mirror(drone)
    return degrade(satellite, drone, pad, rng)


def degrade(satellite: Pixels, drone: Pixels, pad: int, rng: Rng) -> tuple[Warp, Warp]:
    """Degrade each view, and turn the satellite view by a multiple of 90 degrees."""
    return padded_and_turned(_degrade(satellite, rng), 0, 90 * int(rng.integers(4))), Warp(_degrade(drone, rng))


def _degrade(image: Pixels, rng: Rng) -> Pixels:
    if rng.random() < 0.5:
        image = distortions.recompress(image, rng)
    if rng.random() < 0.5:
        image = distortions.jitter(image, 0.15, 0.15, rng)
    for either in ((distortions.blur, distortions.sharpen), (distortions.grid_dropout, distortions.holes)):
        if rng.random() < 0.3:
            image = either[rng.integers(2)](image, rng)
    return image


def rotate_crop(satellite: Pixels, drone: Pixels, pad: int, rng: Rng) -> tuple[Warp, Warp]:
    """Turn each view by any angle, zoom in a little and move it slightly. Corners are filled by reflection."""
    return _rotate_crop(satellite, rng), _rotate_crop(drone, rng)


def _rotate_crop(image: Pixels, rng: Rng) -> Warp:
    side = len(image)
    angle, zoom = rng.uniform(0, 2 * math.pi), rng.uniform(0.75, 1)
    turn = zoom * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    centre = side * (0.5 + rng.uniform(-0.04, 0.04, 2))
    return Warp(image, np.column_stack([turn, centre - turn.sum(1) * (side - 1) / 2]), smooth=True)


AUGMENTATIONS: dict[str, Callable[[Pixels, Pixels, int, Rng], tuple[Warp, Warp]]] = {
    "classic": classic,
    "mccg": mccg,
    "sample4geo": sample4geo,
    "degrade": degrade,
    "rotate_crop": rotate_crop,
    "none": lambda satellite, drone, pad, rng: (Warp(satellite), Warp(drone)),
}

"""Random changes to the colour, sharpness or content of one training image.

They draw from the generator that they are given, never from a global one, which threads would share.
"""

import math

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import AutoAugment
from torchvision.transforms import functional as transform

from geobench.api import Pixels
from geobench.training.warping import Box

Rng = np.random.Generator


def jitter(image: Pixels, strength: float, hue: float, rng: Rng) -> Pixels:
    """Brightness, contrast, saturation and hue, in random order."""
    adjustments = (transform.adjust_brightness, transform.adjust_contrast, transform.adjust_saturation)
    steps = [(adjust, 1 + rng.uniform(-strength, strength)) for adjust in adjustments]
    if hue:
        steps.append((transform.adjust_hue, rng.uniform(-hue, hue)))
    picture = Image.fromarray(image)
    for index in rng.permutation(len(steps)):
        adjust, amount = steps[index]
        picture = adjust(picture, amount)
    return np.asarray(picture)


def auto_augment(image: Pixels, rng: Rng) -> Pixels:
    """One of AutoAugment's ImageNet policies."""
    policy = AutoAugment(fill=[128] * 3)
    policy.get_params = lambda count: (rng.integers(count), torch.from_numpy(rng.random(2)), rng.integers(2, size=2))
    return np.asarray(policy(Image.fromarray(image)))


def box_to_erase(side: int, rng: Rng) -> Box:
    """A rectangle of 2 to 40% of the picture."""
    area, aspect = rng.uniform(0.02, 0.4) * side**2, rng.uniform(0.3, 1 / 0.3)
    height, width = (min(side, round(math.sqrt(area * ratio))) for ratio in (aspect, 1 / aspect))
    return _placed(height, width, side, rng)


def holes(image: Pixels, rng: Rng) -> Pixels:
    """10 to 25 black rectangles, with sides of 10 to 20% of the picture's."""
    image, side = image.copy(), len(image)
    for height, width in rng.integers(side // 10, side // 5 + 1, (rng.integers(10, 26), 2)).tolist():
        top, left, bottom, right = _placed(height, width, side, rng)
        image[top:bottom, left:right] = 0
    return image


def _placed(height: int, width: int, side: int, rng: Rng) -> Box:
    top, left = int(rng.integers(side - height + 1)), int(rng.integers(side - width + 1))
    return top, left, top + height, left + width


def mirror(image: Pixels) -> Pixels:
    return cv2.flip(image, 1)


def grid_dropout(image: Pixels, rng: Rng) -> Pixels:
    """A black square, 0.4 of a cell's side, in each cell of a 10 x 10 grid."""
    cell = max(2, len(image) // 10)
    in_hole = np.arange(len(image)) % cell < max(1, int(0.4 * cell))
    return image * ~(in_hole[:, None] & in_hole)[..., None]


def recompress(image: Pixels, rng: Rng) -> Pixels:
    """As a JPEG of quality 90 to 100."""
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(90, 101))]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def blur(image: Pixels, rng: Rng) -> Pixels:
    return cv2.GaussianBlur(image, (7, 7), sigmaX=rng.uniform(0.2, 1), sigmaY=rng.uniform(0.2, 1))


def sharpen(image: Pixels, rng: Rng) -> Pixels:
    strength, lightness = rng.uniform(0.2, 0.5), rng.uniform(0.5, 1)
    kernel = np.full((3, 3), -strength)
    kernel[1, 1] = 1 - strength + strength * (8 + lightness)
    return cv2.filter2D(image, -1, kernel)

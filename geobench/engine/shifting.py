"""Moving a picture, as the shift test does and as training with shifts imitates."""

from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

FRAME = 512
"""Lengths are given in pixels of a picture of this side, and scaled to the real one."""


def shifted[T: np.generic](
    image: NDArray[T], x: int, y: int, fill: Literal["mirror", "black"] = "mirror"
) -> NDArray[T]:
    height, width = image.shape[:2]
    down, right = round(y * height / FRAME), round(x * width / FRAME)
    border = cv2.BORDER_REFLECT_101 if fill == "mirror" else cv2.BORDER_CONSTANT
    padded = cv2.copyMakeBorder(image, max(down, 0), max(-down, 0), max(right, 0), max(-right, 0), border)
    return padded[max(-down, 0) :, max(-right, 0) :][:height, :width]

"""What a photo's priors say of the ground that it shows, and what a homography says of its place."""

import math

import numpy as np

from geobench.api import Placement, Priors
from geobench.api.maps import Homography
from geobench.engine.geodesy import corners_of, project, similarity

_USUAL_FIELD_OF_VIEW = 60
_FURTHEST = math.radians(75)  # from straight down


def tilt_of(priors: Priors) -> float:
    """Degrees ahead of straight down, up to the most that shows enough ground."""
    return float(np.clip(90 + priors.get("pitch", -90), 0, 60))


def footprint_metres(shape: tuple[int, int], priors: Priors) -> float | None:
    """The side of a square that holds as much ground as the photo, at the scale of its centre."""
    if not (priors.get("height", 0) > 0 and 0 < priors.get("field_of_view", 0) < 180):
        return None
    slant = math.cos(math.radians(tilt_of(priors)))
    width = 2 * priors["height"] / slant * math.tan(math.radians(priors["field_of_view"]) / 2)
    return width * math.sqrt(shape[0] / shape[1] / slant)


def ground_plane(shape: tuple[int, int], priors: Priors, tilt: float) -> Homography:
    """From the photo's pixels to flat ground, in footprints from its centre, with the photo's top ahead."""
    (height, width), angle = shape, math.radians(tilt)
    focal = width / 2 / math.tan(math.radians(np.clip(priors.get("field_of_view", _USUAL_FIELD_OF_VIEW), 1, 170)) / 2)
    focal = max(focal, height / 2 / math.tan(_FURTHEST - angle))  # or the horizon would be in it
    perspective = np.array([[1, 0, 0], [0, 1 / math.cos(angle), 0], [0, math.tan(angle) / focal, 1]])
    return (
        similarity(math.sqrt(math.cos(angle) / width / height))
        @ perspective
        @ similarity(shift=(-width / 2, -height / 2))
    )


def placement(sheet: int, to_sheet: Homography, shape: tuple[int, int], confidence: float, found: bool) -> Placement:
    height, width = shape
    centre, above = project(to_sheet, [(width / 2, height / 2), (width / 2, height / 2 - 1)])
    heading = math.degrees(math.atan2(above[0] - centre[0], centre[1] - above[1]))
    return Placement(
        sheet, centre[0], centre[1], heading, confidence, found, project(to_sheet, corners_of(width, height))
    )

"""Draws a place of the synthetic town, far things first."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from geobench_tasks.camera import Camera, Points
from geobench_tasks.town_plan import Building, Colour, Lot, Tree, neighbourhood

Outline = list[list[float]]

SIDE = 256
_STREET, _SHADOW, _LEAVES = (84, 84, 88), (52, 60, 58), (48, 92, 52)
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_OUTWARD = np.array([[0, -1, 0], [1, 0, 0], [0, 1, 0], [-1, 0, 0]])  # of the edge that starts at each corner
_UP = np.array([0, 0, 1])


@dataclass(frozen=True)
class TownView:
    place: int
    orbit: float | None = None
    """How far round the place the drone is, from 0 to 1. None is the view from above."""

    def __call__(self, source: Image.Image | None) -> Image.Image:
        rng = random.Random(f"{self.place} {self.orbit}")
        if self.orbit is None:
            camera = Camera(heading=0, tilt=0, distance=3400, field_of_view=2)
        else:
            camera = Camera(360 * self.orbit + rng.uniform(0, 45), rng.uniform(25, 40), rng.uniform(130, 170), 36)
        return draw(neighbourhood(self.place), camera, rng.uniform(0, 2 * math.pi), rng.uniform(0.85, 1.1))


def draw(lots: Sequence[Lot], camera: Camera, sun: float, light: float, side: int = SIDE) -> Image.Image:
    """`sun` is the direction of the shadows, in radians."""
    canvas = _Canvas(camera, sun, light, side)
    grounds = _rectangles([(lot.x, lot.y, lot.half_side, lot.half_side) for lot in lots])
    for lot, corners in zip(lots, canvas.project(grounds), strict=True):
        canvas.polygon(corners, lot.ground)
    things = [thing for lot in lots for thing in lot.things]
    things.sort(key=lambda thing: -math.dist((thing.x, thing.y), camera.position[:2]))
    buildings = [thing for thing in things if isinstance(thing, Building)]
    for corners in canvas.shadows(buildings):
        canvas.polygon(corners, _SHADOW)
    faces, crowns = canvas.faces(buildings), canvas.crowns([thing for thing in things if isinstance(thing, Tree)])
    for thing in things:
        canvas.building(thing, *next(faces)) if isinstance(thing, Building) else canvas.tree(*next(crowns))
    return canvas.image


class _Canvas:
    """It projects all things of a kind at once, since NumPy's calls take longer than the drawing."""

    def __init__(self, camera: Camera, sun: float, light: float, side: int) -> None:
        self._camera, self._light, self._side = camera, light, side
        self._away_from_sun = np.array([math.cos(sun), math.sin(sun), 0])
        self._wall_shades = (0.75 - 0.2 * _OUTWARD @ self._away_from_sun).tolist()
        self.image = Image.new("RGB", (side, side), self._lit(_STREET))
        self._draw = ImageDraw.Draw(self.image)

    def _lit(self, colour: Colour, shade: float = 1.0) -> tuple[int, ...]:
        return tuple([min(255, int(channel * shade * self._light)) for channel in colour])

    def project(self, points: Points) -> list[Any]:
        """Points [..., 3] to nested lists of pixel coordinates [..., 2]."""
        return (self._camera.project(points.reshape(-1, 3)) * self._side).reshape(*points.shape[:-1], 2).tolist()

    def polygon(self, corners: Outline, colour: Colour, shade: float = 1.0) -> None:
        self._draw.polygon(corners, self._lit(colour, shade))

    def shadows(self, buildings: Sequence[Building]) -> list[Outline]:
        reach = self._away_from_sun * _heights(buildings) * 0.4
        return self.project(_swept_edges(_bases(buildings), reach).reshape(-1, 4, 3))

    def faces(self, buildings: Sequence[Building]) -> Iterator[tuple[list[Outline], list[bool], Outline, Outline]]:
        """Each one's walls, which of them face the camera, its roof, and the roof without its rim."""
        bases, rise = _bases(buildings), _UP * _heights(buildings)
        in_view = (_OUTWARD * (self._camera.position - bases)).sum(axis=2) > 0
        roofs = (self.project(own + rise) for own in (bases, _bases(buildings, inset=0.8)))
        return zip(self.project(_swept_edges(bases, rise)), in_view.tolist(), *roofs, strict=True)

    def building(
        self, building: Building, walls: list[Outline], in_view: list[bool], rim: Outline, roof: Outline
    ) -> None:
        for wall, shade in compress(zip(walls, self._wall_shades, strict=True), in_view):
            self.polygon(wall, building.wall, shade)
        self.polygon(rim, building.roof, 0.8)
        self.polygon(roof, building.roof)

    def crowns(self, trees: Sequence[Tree]) -> Iterator[tuple[list[float], float]]:
        """Each one's centre and radius in the picture."""
        rows = np.reshape([(tree.x, tree.y, tree.height, tree.radius) for tree in trees], (-1, 1, 4))
        for centre, *rim in self.project(rows[..., :3] + rows[..., 3:] * np.eye(3, k=-1)):
            yield centre, max(math.dist(centre, point) for point in rim)

    def tree(self, centre: list[float], radius: float) -> None:
        self._draw.circle(centre, radius, self._lit(_LEAVES))
        self._draw.circle(centre, radius * 0.6, self._lit(_LEAVES, 1.2))


def _rectangles(rows: ArrayLike) -> Points:
    """Rows of x, y, half the width and half the depth, to corners on the ground: [N, 4, 3]."""
    centres, halves = np.reshape(rows, (-1, 1, 2, 2)).transpose(2, 0, 1, 3)
    return np.concatenate([_SQUARE * halves + centres, np.zeros((len(centres), 4, 1))], axis=2)


def _bases(buildings: Sequence[Building], inset: float = 0.0) -> Points:
    return _rectangles([(own.x, own.y, own.half_width - inset, own.half_depth - inset) for own in buildings])


def _heights(buildings: Sequence[Building]) -> Points:
    return np.reshape([own.height for own in buildings], (-1, 1, 1))


def _swept_edges(bases: Points, offsets: Points) -> Points:
    """The quadrilateral that each edge covers as it is moved: [N, 4, 4, 3]."""
    ends = bases[:, [1, 2, 3, 0]]
    return np.stack([bases, ends, ends + offsets, bases + offsets], axis=2)

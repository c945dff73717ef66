"""Draws a place of the synthetic town, far things first."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from geobench_tasks.camera import Camera, Points
from geobench_tasks.town_plan import Building, Colour, Lot, Tree, neighbourhood

SIDE = 256
_STREET, _SHADOW, _LEAVES = (84, 84, 88), (52, 60, 58), (48, 92, 52)
_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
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
    for lot in lots:
        canvas.polygon(_SQUARE * lot.half_side + (lot.x, lot.y, 0), lot.ground)
    things = [thing for lot in lots for thing in lot.things]
    things.sort(key=lambda thing: -math.dist((thing.x, thing.y), camera.position[:2]))
    for thing in things:
        if isinstance(thing, Building):
            canvas.shadow(thing)
    for thing in things:
        canvas.building(thing) if isinstance(thing, Building) else canvas.tree(thing)
    return canvas.image


class _Canvas:
    def __init__(self, camera: Camera, sun: float, light: float, side: int) -> None:
        self._camera, self._light, self._side = camera, light, side
        self._away_from_sun = np.array([math.cos(sun), math.sin(sun), 0])
        self.image = Image.new("RGB", (side, side), self._lit(_STREET))
        self._draw = ImageDraw.Draw(self.image)

    def _lit(self, colour: Colour, shade: float = 1.0) -> tuple[int, ...]:
        return tuple(min(255, int(channel * shade * self._light)) for channel in colour)

    def polygon(self, corners: ArrayLike, colour: Colour, shade: float = 1.0) -> None:
        self._draw.polygon((self._camera.project(corners) * self._side).ravel().tolist(), self._lit(colour, shade))

    def shadow(self, building: Building) -> None:
        base, reach = _base(building), self._away_from_sun * building.height * 0.4
        for start, end in zip(base, base[[1, 2, 3, 0]], strict=True):
            self.polygon([start, end, end + reach, start + reach], _SHADOW)

    def building(self, building: Building) -> None:
        base, rise = _base(building), _UP * building.height
        for start, end in zip(base, base[[1, 2, 3, 0]], strict=True):
            outward = np.sign([end[1] - start[1], start[0] - end[0], 0])
            if outward @ (self._camera.position - start) > 0:
                self.polygon(
                    [start, end, end + rise, start + rise], building.wall, 0.75 - 0.2 * outward @ self._away_from_sun
                )
        self.polygon(base + rise, building.roof, 0.8)
        self.polygon(_base(building, inset=0.8) + rise, building.roof)

    def tree(self, tree: Tree) -> None:
        crown = np.array([tree.x, tree.y, tree.height])
        centre, *rim = self._camera.project([crown, *(crown + tree.radius * np.eye(3)[:2])]) * self._side
        radius = max(math.dist(centre, point) for point in rim)
        self._draw.circle(centre.tolist(), radius, self._lit(_LEAVES))
        self._draw.circle(centre.tolist(), radius * 0.6, self._lit(_LEAVES, 1.2))


def _base(building: Building, inset: float = 0.0) -> Points:
    return _SQUARE * (building.half_width - inset, building.half_depth - inset, 0) + (building.x, building.y, 0)

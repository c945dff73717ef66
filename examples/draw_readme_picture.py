"""Draws docs/located.png: one photo of the example flight, and where `geobench.locate` finds it."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from PIL import Image

import geobench
from geobench.engine import figures
from geobench.engine.maps import GeoMap, map_files

HERE = Path(__file__).parent
PHOTO, MAP, COLOUR = HERE / "flight/photos/photo-2.jpg", HERE / "flight/map.tif", "#ffd400"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        (found,) = geobench.locate(PHOTO, map=MAP, out=out)
    (sheet,) = GeoMap(map_files(MAP)).sheets
    centre, *corners = sheet.to_metres([(found.latitude, found.longitude), *found.footprint])
    with figures.style():
        figure = Figure((7.6, 3.4), layout="constrained")
        left, right = figure.subplots(1, 2)
        figures.show(left, np.asarray(Image.open(PHOTO)), colour=COLOUR)
        left.set_title("A drone's photo of a synthetic town", color="black", fontsize=10)
        figures.show_map(right, sheet, np.array([(0, 0), sheet.size]), 0)
        right.yaxis.set(ticks_position="right", label_position="right")
        right.fill(*np.transpose(corners), fill=False, color=COLOUR, linewidth=2.5)
        right.set_title(f"Found on the map, {found.error_metres:.1f} m from its true position", fontsize=10)
        arrow = {"arrowstyle": "-|>", "mutation_scale": 16, "color": COLOUR, "linewidth": 2}
        figure.add_artist(ConnectionPatch((1, 0.5), centre, left.transAxes, right.transData, **arrow))
        figure.savefig(HERE.parent / "docs/located.png", dpi=110)

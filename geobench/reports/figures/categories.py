"""The figures of multi-label tasks."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from matplotlib.patches import Rectangle
from sklearn.metrics import precision_recall_curve

from geobench.api import GeobenchError, Regions
from geobench.protocols.scores import CLEAN
from geobench.reports.entries import LeaderboardRow
from geobench.reports.figures.canvas import Drawing, finish, legend, line_style, panels, wrapped
from geobench.reports.figures.sheets import show
from geobench.reports.labels import TITLES
from geobench.reports.summary import task_title
from geobench.results.pictures import Tile
from geobench.results.store import Store

_MOST_LABELS, _CHAINS_DRAWN = 60, 4


def precision_recall(entries: Sequence[LeaderboardRow], store: Store) -> Drawing:
    split = next(iter(entries[0].first.data.splits))
    outcomes = [store.outcomes(entry.first, split) for entry in entries]
    if any("truth" not in own for own in outcomes):
        raise GeobenchError("A published record does not hold the test labels.")
    labels = outcomes[0]["labels"][outcomes[0]["truth"].any(axis=0)][:_MOST_LABELS]
    figure, axes = panels(len(labels), 6, 1.9, 1.8, sharex=True, sharey=True)
    for panel, label in zip(axes, labels, strict=True):
        for index, own in enumerate(outcomes):
            column = own["labels"].tolist().index(label)
            precision, recall, _ = precision_recall_curve(own["truth"][:, column], own["scores"][:, column])
            panel.step(100 * recall, 100 * precision, where="post", markevery=0.5, **line_style(index))
        panel.set(title=wrapped(label, 24), xlabel="recall", ylabel="precision", ylim=(0, 103))
        panel.label_outer()
    legend(figure, [entry.name for entry in entries])
    return finish(figure, "precision-recall", task_title(entries[0].first), "Each label on clean data, for one seed.")


def noise_curves(entries: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    noisy = {name: info for entry in entries for name, info in entry.conditions.items() if info.training}
    if not noisy:
        return
    kinds, metrics = dict.fromkeys(info.series for info in noisy.values()), entries[0].main_metrics
    figure, axes = panels(len(kinds) * len(metrics), len(metrics), 3.4, 2.8)
    for panel, (kind, metric) in zip(axes, product(kinds, metrics), strict=True):
        rates = sorted(
            [(0, CLEAN), *((info.severity or 0, name) for name, info in noisy.items() if info.series == kind)]
        )
        for index, entry in enumerate(entries):
            points = [(rate, *found[:3]) for rate, name in rates if (found := entry.estimate(metric, split, name))]
            x, value, low, high = np.array(points).T
            panel.plot(x, value, **line_style(index))
            panel.fill_between(x, low, high, color=line_style(index)["color"], alpha=0.12, linewidth=0)
        panel.set(title=kind, xlabel="noise rate, %", ylabel=TITLES[metric], xticks=[rate for rate, _ in rates])
        panel.grid()
    legend(figure, [entry.name for entry in entries])
    caption = "Scores on clean test labels against the noise in the training labels, with 95% intervals."
    yield finish(figure, f"label-noise-{split}", task_title(entries[0].first), caption)


def regions(photos: Sequence[tuple[Tile, Regions]], name: str, title: str) -> Drawing:
    figure, axes = panels(len(photos), 3, 3.8, 3.8)
    for panel, (tile, (boxes, chains)) in zip(axes, photos, strict=True):
        show(panel, tile)
        corners = boxes.reshape(-1, 2, 2) * len(tile.pixels) - 0.5
        for start, end in corners:
            panel.add_patch(Rectangle(start, *(end - start), fill=False, edgecolor="yellow", linewidth=0.9))
        longest = sorted(chains, key=len, reverse=True)[:_CHAINS_DRAWN]
        for index, chain in enumerate(longest):
            panel.plot(*(corners[list(chain)].mean(axis=1) + 4 * index).T, linewidth=2, **line_style(index))
    caption = (
        "Test photos with their true labels, the chosen patches (boxes) and some of the largest graphlets (lines)."
    )
    return finish(figure, name, title, caption, "jpeg")

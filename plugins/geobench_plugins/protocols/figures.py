"""The figures that reports draw for the built-in protocols."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from geobench.api import Classifier, Drawing, GeobenchError, Outcomes, Report
from geobench.api.dataset import Indices
from geobench.engine.figures import (
    COLUMN,
    PAGE,
    finish,
    label_curves,
    legend,
    line_style,
    panels,
    show,
    show_map,
    wrapped,
)

_SIZE = 256
_FAILURES, _SUCCESSES, _RESULTS, _PLACES = 5, 2, 5, 3
_MOST_LABELS, _CHAINS_DRAWN = 60, 4
_FARTHEST_METRES, _MOST_SHEETS, _PLACED = 1000, 6, ("metres", "position", "found")
_HIT, _MISS = "#0a8f3c", "#d62728"


def match_curves(report: Report) -> Iterator[Drawing]:
    for split in report.splits:
        figure, (panel,) = panels(1, 1, 1.5 * COLUMN, 2.6)
        curves = {}
        for index, run in enumerate(report.illustrated):
            seeds = run.outcomes(split)
            depths = np.unique(np.geomspace(1, int(seeds[0]["gallery_size"]), 80).round())
            ranks = np.concatenate([outcomes["rank"] for outcomes in seeds])
            found = np.sort(ranks[ranks > 0])
            recalls = 100 * np.searchsorted(found, depths, "right") / len(ranks)
            (curves[run.name],) = panel.plot(depths, recalls, markevery=0.15, **line_style(index))
        _log_axis(panel, "K, the number of results that count")
        panel.set(ylabel="Recall@K, %")
        panel.yaxis.set(ticks_position="right", label_position="right")
        panel.spines.right.set_visible(True)
        panel.spines.left.set_visible(False)
        label_curves(panel, curves, "left")  # all curves meet at the right
        caption = "The share of queries with a right image among their first K results."
        yield finish(figure, f"cmc-{split}", f"{split} ({report.title})", caption)


def _log_axis(panel: Any, label: str) -> None:
    panel.set(xscale="log", xlabel=label)
    panel.xaxis.set_major_formatter("{x:,g}")
    panel.xaxis.set_minor_formatter("")
    panel.grid()


def distance_curves(report: Report) -> Iterator[Drawing]:
    """For every protocol that measures how far its first answer lies from the truth."""
    for split in report.splits:
        seeds = {run.name: run.outcomes(split) for run in report.illustrated}
        if not all({"metres", "top_metres"} & own[0].keys() for own in seeds.values()):
            continue
        errors = {
            name: np.sort(
                np.concatenate([own["metres"] if "metres" in own else own["top_metres"][:, 0] for own in each])
            )
            for name, each in seeds.items()
        }
        figure, (panel,) = panels(1, 1, 1.5 * COLUMN, 2.6)
        limits, curves = np.geomspace(0.3, _FARTHEST_METRES, 200), {}
        for index, (name, metres) in enumerate(errors.items()):
            shares = 100 * np.searchsorted(metres, limits) / len(metres)
            (curves[name],) = panel.plot(limits, shares, markevery=0.15, **line_style(index))
        _log_axis(panel, "distance from the true position, m")
        panel.set(ylabel="photos placed within it, %", xlim=limits[[0, -1]], ylim=(-2, 102))
        label_curves(panel, curves)
        caption = "The share of photos against the distance. A photo without a guess is within no distance."
        yield finish(figure, f"distance-{split}", f"{split} ({report.title})", caption)


def errors_on_map(report: Report) -> Iterator[Drawing]:
    for name in report.splits:
        split = report.split(name)
        geo, truths = report.map(name), np.array([query.coordinates for query in split.queries], float)
        sheet_of = np.array([*map(geo.sheet_at, truths)])
        for run in report.illustrated:
            if "position" not in (outcomes := run.outcomes(name)[0]):
                raise GeobenchError("A published record does not hold its guesses.")
            sheets = _fullest_and_worst(sheet_of, outcomes["metres"])
            side = PAGE / min(len(sheets), 3)
            figure, axes = panels(len(sheets), 3, side, 0.9 * side)
            for panel, number in zip(axes, sheets, strict=True):
                own = sheet_of == number
                dots = _draw_errors(
                    panel, geo.sheets[number], truths[own], {k: v[own] for k, v in outcomes.items() if k in _PLACED}
                )
            figure.colorbar(dots, ax=axes, label="error, m", shrink=0.7, extend="both", format="{x:g}")
            caption = (
                "Each photo at its true position, coloured by its error, with a line towards the method's guess. "
                "A cross marks a photo that the method did not count as found."
            )
            if len(sheets) < (total := len({*sheet_of})):
                caption += f" The map is in parts, of which {total:,} have photos. These have the most, or the worst."
            yield finish(figure, f"errors-{name}-{run.id}", f"{run.name}: {name} ({report.title})", caption, "jpeg")


def _fullest_and_worst(sheet_of: Indices, metres: NDArray[np.float64]) -> list[int]:
    counts = np.bincount(sheet_of)
    fullest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_SHEETS)].tolist()
    worst = sheet_of[np.argsort(-metres, kind="stable")].tolist()
    return [*dict.fromkeys([*fullest[: _MOST_SHEETS // 2], *worst])][:_MOST_SHEETS]


def _draw_errors(panel: Any, sheet: Any, truths: NDArray[np.float64], outcomes: Outcomes) -> Any:
    at, has_guess = sheet.to_metres(truths), np.isfinite(outcomes["metres"])
    show_map(panel, sheet, at, max(0.1 * np.ptp(at, axis=0).max(), 80))
    panel.autoscale(False)  # a line to a far guess ends at the edge
    lines = np.stack([at[has_guess], sheet.to_metres(outcomes["position"][has_guess])], axis=1)
    panel.add_collection(LineCollection(lines.tolist(), colors="white", linewidths=1))
    style = {"cmap": "plasma", "norm": LogNorm(1, 100), "edgecolors": "white", "linewidths": 0.7, "s": 45, "zorder": 3}
    for own, marker in ((~outcomes["found"], "X"), (outcomes["found"], "o")):
        dots = panel.scatter(*at[own].T, c=outcomes["metres"][own].clip(1, 100), marker=marker, **style)
    return dots


def worst_and_some_best(outcomes: Outcomes) -> Sequence[int]:
    """The rows of the worst failures, each of another place, then those of a few successes."""
    worst_first = np.argsort(-np.where(outcomes["rank"] > 0, outcomes["rank"], np.inf), kind="stable")
    rows = worst_first[np.sort(np.unique(outcomes["place"][worst_first], return_index=True)[1])].tolist()
    successes = np.flatnonzero(outcomes["rank"] == 1)
    successes = successes[np.linspace(0, len(successes) - 1, min(_SUCCESSES, len(successes)), dtype=int)]
    return [row for row in rows if outcomes["rank"][row] != 1][:_FAILURES] + successes.tolist()


def best_matches(report: Report) -> Iterator[Drawing]:
    """The SDPL paper's Fig. 4."""
    for name, run in product(report.splits, report.illustrated):
        split, outcomes = report.split(name), run.outcomes(name)[0]
        by_id = {query.id: (query, own.right) for query, own in zip(split.queries, split.answers(), strict=True)}
        rows, columns = worst_and_some_best(outcomes), 2 + min(_RESULTS, len(split.gallery))
        figure, axes = panels(len(rows) * columns, columns, 1.4, 1.5)
        for number, row in enumerate(rows):
            query, right = by_id[outcomes["query"][row]]
            cells = [(query, f"query\n{query.place}", "")]
            for rank, column in enumerate(outcomes["top"][row, :_RESULTS], 1):
                found, (word, colour) = split.gallery[column], ("hit", _HIT) if column in right else ("miss", _MISS)
                cells.append((found, f"{rank}: {word}\n{found.place}", colour))
            cells += [
                (split.gallery[c], f"its place,\nfirst found at rank {outcomes['rank'][row]:,}", "") for c in right[:1]
            ]
            show(axes[(number + 1) * columns - 1], None)
            for panel, (sample, title, colour) in zip(axes[number * columns :], cells, strict=False):
                show(panel, report.images([sample]).read(0, _SIZE), title, colour or None)
        caption = "The five best gallery images for the worst failures, worst first, then for some successes."
        yield finish(figure, f"top5-{name}-{run.id}", f"{run.name}: {name} ({report.title})", caption, "jpeg")


def heat_maps(report: Report) -> Iterator[Drawing]:
    """The SDPL paper's Fig. 5: a few places, each in its query view and its gallery view."""
    split = report.split(report.splits[0])
    places = list({q.place: (q, own.right) for q, own in zip(split.queries, split.answers(), strict=True)}.values())
    chosen = places[:: max(1, len(places) // _PLACES)][:_PLACES]
    samples = [sample for query, right in chosen for sample in (query, *(split.gallery[c] for c in right[-1:]))]
    images = report.images(samples)
    maps = {run.name: own for run, method in report.methods() if (own := method.heat_maps(images)) is not None}
    if not maps:
        return
    tiles = [images.read(index, _SIZE) for index in range(len(samples))]
    figure, axes = panels((1 + len(maps)) * len(tiles), len(tiles), 1.6, 1.55)
    for panel, tile, sample in zip(axes, tiles, samples, strict=False):
        show(panel, tile, f"{sample.place}, {sample.view}")
    for row, (name, own) in enumerate(maps.items(), 1):
        for panel, tile, heat in zip(axes[row * len(tiles) :], tiles, own, strict=False):
            show(panel, tile)
            panel.imshow(heat, "inferno", alpha=0.6, interpolation="bicubic", extent=panel.images[0].get_extent())
        axes[row * len(tiles)].set_ylabel(wrapped(name, 22), fontsize=8)
    caption = "Where each method's feature map is most active (bright). Each map has its own scale."
    yield finish(figure, "heat-maps", report.title, caption, "jpeg")


def precision_recall(report: Report) -> Iterator[Drawing]:
    from sklearn.metrics import precision_recall_curve  # slow to import, and retrieval's figures do without

    outcomes = [run.outcomes(report.splits[0])[0] for run in report.illustrated]
    if any("truth" not in own for own in outcomes):
        raise GeobenchError("A published record does not hold the test labels.")
    labels = outcomes[0]["labels"][outcomes[0]["truth"].any(axis=0)][:_MOST_LABELS]
    figure, axes = panels(len(labels), 6, 1.9, 1.8, sharex=True, sharey=True)
    for panel, label in zip(axes, labels, strict=True):
        for index, own in enumerate(outcomes):
            column = own["labels"].tolist().index(label)
            precision, recall, _ = precision_recall_curve(own["truth"][:, column], own["scores"][:, column])
            panel.step(100 * recall, 100 * precision, where="post", markevery=0.5, **line_style(index))
        panel.set(title=wrapped(label, 24), xlabel="recall, %", ylabel="precision, %", ylim=(0, 103))
        panel.label_outer()
    legend(figure, [run.name for run in report.illustrated])
    yield finish(figure, "precision-recall", report.title, "Each label on clean data, for one seed.")


def regions(report: Report) -> Iterator[Drawing]:
    """A few test photos with the parts that a classifier looks at."""
    samples = report.split(report.splits[0]).queries
    chosen = samples[:: max(1, len(samples) // _PLACES)][:_PLACES]
    images = report.images(chosen)
    for run, method in report.methods():
        if not (isinstance(method, Classifier) and (found := method.regions(images))):
            continue
        figure, axes = panels(len(chosen), 3, 3.8, 3.8)
        for index, (panel, (boxes, chains)) in enumerate(zip(axes, found, strict=True)):
            show(panel, images.read(index, 3 * _SIZE), ", ".join(chosen[index].labels))
            corners = boxes.reshape(-1, 2, 2) * 3 * _SIZE - 0.5
            for (left, top), (right, bottom) in corners.tolist():
                box = Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor="yellow", linewidth=0.9)
                panel.add_patch(box)
            for number, chain in enumerate(sorted(chains, key=len, reverse=True)[:_CHAINS_DRAWN]):
                panel.plot(*(corners[list(chain)].mean(axis=1) + 4 * number).T, linewidth=2, **line_style(number))
        caption = (
            "Test photos with their true labels, the chosen patches (boxes) and some of the largest graphlets (lines)."
        )
        yield finish(figure, f"patches-{run.id}", f"{run.name} ({report.title})", caption, "jpeg")


def top_suspects(report: Report) -> Iterator[Drawing]:
    for run in report.illustrated:
        for number, condition in enumerate(run.conditions):
            seeds = run.outcomes(report.splits[0], condition)
            # A condition that changes only the test photos has the suspects of the clean labels.
            if not seeds or "training_top" not in seeds[0] or (number and "training_is_wrong" not in seeds[0]):
                continue
            by_id, top = {sample.id: sample for sample in report.training_samples()}, seeds[0]["training_top"].tolist()
            if missing := [row[0] for row in top if row[0] not in by_id]:
                raise GeobenchError(f"The training photo {missing[0]} is no longer there.")
            images = report.images([by_id[row[0]] for row in top])
            figure, axes = panels(len(top), 4, 2.3, 3)
            for index, (panel, (photo, doubt, given, suggested)) in enumerate(zip(axes, top, strict=True)):
                text = f"{photo} ({doubt})\ngiven: {given or 'none'}\nsuggested: {suggested or 'none'}"
                show(panel, images.read(index, _SIZE), text)
            caption = "The training photos whose labels are most doubted, with the confidence of that, for one seed."
            title = f"{run.name}, {condition} ({report.title})"
            yield finish(figure, f"suspects-{run.id}-{number}", title, caption, "jpeg")

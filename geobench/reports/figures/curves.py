"""Charts of scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from geobench.protocols.scores import CLEAN
from geobench.reports.entries import LeaderboardRow
from geobench.reports.figures.canvas import Drawing, finish, legend, line_style, panels, wrapped
from geobench.reports.labels import TITLES
from geobench.reports.summary import task_title
from geobench.results.store import Store


def degradation(entries: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    """The SDPL paper's Fig. 7, for every series of severities."""
    metrics = entries[0].main_metrics
    series: dict[str, dict[str, float]] = defaultdict(lambda: {CLEAN: 0})
    for entry in entries:
        for condition, info in entry.conditions.items():
            if info.severity and not info.training and entry.estimate(metrics[0], split, condition):
                series[info.series][condition] = info.severity
    for metric in metrics if series else ():
        figure, axes = panels(len(series), 5, 2.3, 2.2, sharey=True)
        for panel, (title, severities) in zip(axes, series.items(), strict=True):
            for index, entry in enumerate(entries):
                tested = sorted((at, name) for name, at in severities.items() if entry.estimate(metric, split, name))
                changes = [entry.change(metric, split, name) for _, name in tested]
                panel.plot([at for at, _ in tested], changes, **line_style(index))
            panel.set(title=wrapped(title, 30), xlabel="severity", xticks=sorted(set(severities.values())))
            panel.grid()
        figure.supylabel(f"change in {TITLES[metric]}, points", fontsize=9)
        legend(figure, [entry.name for entry in entries])
        caption = f"Change in {TITLES[metric]} from clean as each perturbation grows."
        yield finish(figure, f"degradation-{split}-{metric}", f"{split} ({task_title(entries[0].first)})", caption)


def shift_map(entries: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    metric = entries[0].main_metrics[0]
    points = {}
    for entry in entries:
        shifts = {CLEAN: (0, 0)} | {
            name: (info.settings["x"], info.settings["y"])
            for name, info in entry.conditions.items()
            if {"x", "y"} <= info.settings.keys() and name.count("=") == 2  # any other setting is at its default
        }
        scored = [(*at, score.value) for name, at in shifts.items() if (score := entry.estimate(metric, split, name))]
        if len(scored) > 1:
            points[entry.name] = np.array(scored)
    if not points:
        return
    everything = np.concatenate(list(points.values()))
    lowest, highest, reach = everything[:, 2].min(), everything[:, 2].max(), 1.2 * abs(everything[:, :2]).max() + 1
    figure, axes = panels(len(points), 2, 4.2, 3.8, sharex=True, sharey=True)
    for panel, (name, own) in zip(axes, points.items(), strict=True):
        dots = panel.scatter(own[:, 0], own[:, 1], 260, own[:, 2], cmap="viridis", vmin=lowest, vmax=highest)
        for x, y, value in own:
            colour = "black" if value > (lowest + highest) / 2 else "white"
            panel.text(x, y, f"{value:.0f}", color=colour, ha="center", va="center", fontsize=8)
        panel.set(title=wrapped(name, 45), xlim=(-reach, reach), ylim=(reach, -reach), aspect="equal")
        panel.set(xlabel="right, px of 512", ylabel="down, px of 512")
        panel.label_outer()
    figure.colorbar(dots, ax=axes, label=TITLES[metric], shrink=0.7)
    caption = f"{TITLES[metric]} by the direction and length of the shift. The clean score is in the middle."
    yield finish(figure, f"shift-map-{split}", f"{split} ({task_title(entries[0].first)})", caption)


def cmc(entries: Sequence[LeaderboardRow], store: Store) -> Drawing:
    splits = entries[0].first.data.splits
    figure, axes = panels(len(splits), 2, 4.6, 3.2, sharey=True)
    for panel, (split, info) in zip(axes, splits.items(), strict=True):
        depths = np.unique(np.geomspace(1, info.gallery, 80).round())
        for index, entry in enumerate(entries):
            seeds = entry.by_seed(split).values()
            ranks = np.concatenate([store.outcomes(record, split, only="rank")["rank"] for record in seeds])
            recalls = 100 * np.searchsorted(np.sort(ranks[ranks > 0]), depths, "right") / len(ranks)
            panel.plot(depths, recalls, markevery=0.15, **line_style(index))
        panel.set(title=split, xscale="log", xlabel="K", ylabel="Recall@K")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.xaxis.set_minor_formatter("")
        panel.label_outer()
        panel.grid()
    legend(figure, [entry.name for entry in entries])
    return finish(figure, "cmc", task_title(entries[0].first), "Cumulative match curves on clean images.")

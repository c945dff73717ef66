"""A report as one HTML page that needs no other file and runs no script, and the charts that every protocol gets."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import product

import numpy as np
from jinja2 import Environment

from geobench.api import Drawing
from geobench.engine.figures import finish, legend, line_style, panels, wrapped
from geobench.reports.rows import LeaderboardRow
from geobench.reports.summary import all_tables, task_title
from geobench.results.record import CLEAN


def render_page(rows: Sequence[LeaderboardRow], drawings: Sequence[Drawing], notes: Sequence[str]) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    title = task_title(rows[0].first)
    return template.render(title=title, rows=rows, tables=all_tables(rows), drawings=drawings, notes=notes)


def charts(rows: Sequence[LeaderboardRow]) -> Iterator[Drawing]:
    for split, chart in product(rows[0].first.data.splits, (degradation, shift_map, noise_curves)):
        yield from chart(rows, split)


def _heading(rows: Sequence[LeaderboardRow], metric: str) -> str:
    return rows[0].protocol.metrics[metric].heading


def degradation(rows: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    """The SDPL paper's Fig. 7, for every series of severities."""
    metrics = rows[0].protocol.main_metrics
    series: dict[str, dict[str, float]] = defaultdict(lambda: {CLEAN: 0})
    for row in rows:
        for condition, info in row.conditions.items():
            if info.severity and not info.training and row.estimate(metrics[0], split, condition):
                series[info.series][condition] = info.severity
    for metric in metrics if series else ():
        figure, axes = panels(len(series), 5, 2.3, 2.2, sharey=True)
        for panel, (title, severities) in zip(axes, series.items(), strict=True):
            for index, row in enumerate(rows):
                tested = sorted((at, name) for name, at in severities.items() if row.estimate(metric, split, name))
                changes = [row.change(metric, split, name) for _, name in tested]
                panel.plot([at for at, _ in tested], changes, **line_style(index))
            panel.set(title=wrapped(title, 30), xlabel="severity", xticks=sorted(set(severities.values())))
            panel.grid()
        figure.supylabel(
            f"change in {_heading(rows, metric)}" + ", points" * (rows[0].protocol.metrics[metric].unit == "%"),
            fontsize=9,
        )
        legend(figure, [row.name for row in rows])
        caption = f"Change in {_heading(rows, metric)} from clean as each perturbation grows."
        yield finish(figure, f"degradation-{split}-{metric}", f"{split} ({task_title(rows[0].first)})", caption)


def shift_map(rows: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    metric = rows[0].protocol.main_metrics[0]
    points = {}
    for row in rows:
        moved = {name: info.displacement for name, info in row.conditions.items() if info.displacement}
        shifts = {CLEAN: (0.0, 0.0)} | moved
        scored = [(*at, score.value) for name, at in shifts.items() if (score := row.estimate(metric, split, name))]
        if len(scored) > 1:
            points[row.name] = np.array(scored)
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
    figure.colorbar(dots, ax=axes, label=_heading(rows, metric), shrink=0.7)
    caption = f"{_heading(rows, metric)} by the direction and length of the shift. The clean score is in the middle."
    yield finish(figure, f"shift-map-{split}", f"{split} ({task_title(rows[0].first)})", caption)


def noise_curves(rows: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    noisy = {name: info for row in rows for name, info in row.conditions.items() if info.training}
    if not noisy:
        return
    kinds, metrics = dict.fromkeys(info.series for info in noisy.values()), rows[0].protocol.main_metrics
    figure, axes = panels(len(kinds) * len(metrics), len(metrics), 3.4, 2.8)
    for panel, (kind, metric) in zip(axes, product(kinds, metrics), strict=True):
        rates = sorted(
            [(0, CLEAN), *((info.severity or 0, name) for name, info in noisy.items() if info.series == kind)]
        )
        for index, row in enumerate(rows):
            points = [(rate, *found[:3]) for rate, name in rates if (found := row.estimate(metric, split, name))]
            x, value, low, high = np.reshape(points, (-1, 4)).T
            panel.plot(x, value, **line_style(index))
            panel.fill_between(x, low, high, color=line_style(index)["color"], alpha=0.12, linewidth=0)
        panel.set(title=kind, xlabel="noise rate, %", ylabel=_heading(rows, metric), xticks=[rate for rate, _ in rates])
        panel.grid()
    legend(figure, [row.name for row in rows])
    caption = "Scores on clean test labels against the noise in the training labels, with 95% intervals."
    yield finish(figure, f"label-noise-{split}", task_title(rows[0].first), caption)

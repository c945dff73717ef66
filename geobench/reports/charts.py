"""The charts that a report has under every protocol."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from geobench.api import Drawing, GeobenchError, Metric, Perturbation
from geobench.engine.figures import COLUMN, PAGE, finish, label_curves, line_style, panels, wrapped
from geobench.registry import installed
from geobench.reports.rows import LeaderboardRow, all_conditions
from geobench.reports.standings import Ranking
from geobench.reports.summary import task_title
from geobench.results.record import CLEAN, ConditionInfo

_MOST_RANKED, _PANELS_ACROSS = 40, 3


def _title(rows: Sequence[LeaderboardRow], split: str) -> str:
    return f"{split} ({task_title(rows[0].first)})"


def ranking_chart(groups: Sequence[Ranking]) -> Iterator[Drawing]:
    split, lines = groups[0].split, list[tuple[str, LeaderboardRow | None]]()
    for group in groups:
        lines += [(group.among, None)] * bool(group.among)
        lines += ((own.row.name, own.row) for own in group.standings if own.rank)
    lines = lines[:_MOST_RANKED]
    if len(rows := [row for _, row in lines if row]) < 2:
        return
    names = [wrapped(name, 56) for name, _ in lines]
    heights = np.cumsum([0.5 + name.count("\n") + 1 for name in names])
    heights -= [name.count("\n") / 2 for name in names]
    figure, (panel,) = panels(1, 1, PAGE, 0.4 + 0.125 * heights[-1])
    for height, (_, row) in zip(heights, lines, strict=True):
        if row and (score := row.estimate(row.protocol.ranking, split)):
            panel.plot([score.low, score.high], [height] * 2, score.value, height, "o", color=line_style(0)["color"])
    panel.set_yticks(heights, names)
    for label, (_, row) in zip(panel.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if row else "bold")
    panel.set(xlabel=rows[0].ranking_metric.axis, ylim=(heights[-1] + 1.5, 0))
    panel.tick_params(axis="y", length=0)
    panel.grid(axis="x")
    caption = "The ranking score with its 95% interval. Two intervals can overlap although the paired test finds a gap."
    yield finish(figure, f"ranking-{split}", _title(rows, split), caption)


def _severity_axis(info: ConditionInfo) -> str:
    try:
        return installed().find("perturbation", info.perturbation).load(Perturbation).severity_axis
    except GeobenchError:  # it is not installed here
        return Perturbation.severity_axis


def degradation(rows: Sequence[LeaderboardRow], split: str, metrics: Mapping[str, Metric]) -> Iterator[Drawing]:
    """The SDPL paper's Fig. 7 in absolute scores, for every series of severities and of label noise."""
    conditions = all_conditions(rows)
    for metric, declared in metrics.items():
        series: dict[str, list[tuple[float, str]]] = defaultdict(lambda: [(0, CLEAN)])
        for name, info in conditions.items():
            if info.severity and any(row.estimate(metric, split, name) for row in rows):
                series[info.series].append((info.severity, name))
        if not series:
            continue
        across = min(len(series), _PANELS_ACROSS)
        figure, axes = panels(len(series), across, min(PAGE / across, 1.5 * COLUMN), 2.1, sharey=True)
        curves: list[dict[str, Any]] = []
        for panel, (title, steps) in zip(axes, series.items(), strict=True):
            curves.append(drawn := {})
            for index, row in enumerate(rows):
                points = {at: own for at, name in sorted(steps) if (own := row.estimate(metric, split, name))}
                if len(points) > 1:
                    values, *interval = np.transpose([(own.value, own.low, own.high) for own in points.values()])
                    (drawn[row.name],) = panel.plot([*points], values, **line_style(index))
                    panel.fill_between([*points], *interval, color=drawn[row.name].get_color(), alpha=0.1, linewidth=0)
            panel.set(title=wrapped(title, 26), xlabel=_severity_axis(conditions[steps[1][1]]))
            panel.set_xticks([at for at, _ in steps], [f"{at:g}" for at, _ in steps])
            panel.grid()
        for first in range(0, len(axes), across):
            axes[first].set_ylabel(declared.axis)
            named: set[str] = set()  # once in a line of panels, beside the last that has its curve
            for panel, drawn in reversed([*zip(axes, curves, strict=True)][first : first + across]):
                label_curves(panel, {name: curve for name, curve in drawn.items() if name not in named})
                named |= drawn.keys()
        if len(axes) % across:  # these names lie over an empty cell, and need no room between the columns
            for label in axes[-1].texts:
                label.set_in_layout(False)
        caption = f"{declared.title} as each perturbation grows from none. A band is a 95% interval."
        yield finish(figure, f"degradation-{split}-{metric}", _title(rows, split), caption)


def shift_map(rows: Sequence[LeaderboardRow], split: str) -> Iterator[Drawing]:
    metric, declared, points = rows[0].protocol.ranking, rows[0].ranking_metric, {}
    for row in rows:
        moved = {name: info.displacement for name, info in row.conditions.items() if info.displacement}
        shifts = {CLEAN: (0.0, 0.0)} | moved
        scored = [(*at, score.value) for name, at in shifts.items() if (score := row.estimate(metric, split, name))]
        if len(scored) > 1:
            points[row.name] = np.array(scored)
    if not points:
        return
    everything = np.concatenate(list(points.values()))
    lowest, highest, reach = everything[:, 2].min(), everything[:, 2].max(), 1.25 * abs(everything[:, :2]).max() + 1
    across = 2 if max(map(len, points.values())) > 9 else _PANELS_ACROSS
    figure, axes = panels(len(points), across, PAGE / across, 0.9 * PAGE / across, sharex=True, sharey=True)
    for panel, (name, own) in zip(axes, points.items(), strict=True):
        dots = panel.scatter(own[:, 0], own[:, 1], 200, own[:, 2], cmap="viridis", vmin=lowest, vmax=highest)
        for x, y, value in own:
            colour = "black" if value > (lowest + highest) / 2 else "white"
            panel.text(x, y, f"{value:.0f}", color=colour, ha="center", va="center", fontsize=7)
        panel.set(title=wrapped(name, 90 // across - 4), xlim=(-reach, reach), ylim=(reach, -reach), aspect="equal")
        panel.set(xlabel="right, pixels of 512", ylabel="down, pixels of 512")
        panel.label_outer()
    figure.colorbar(dots, ax=axes, label=declared.axis, shrink=0.7)
    caption = f"{declared.title} by the direction and length of the shift. The clean score is in the middle."
    yield finish(figure, f"shift-map-{split}", _title(rows, split), caption)

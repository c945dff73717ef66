"""Writes the tables between `generated` comments in the docs, and the README's figure, from the committed records."""

import re

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

import claims
from geobench.api.bootstrap import percentile_interval
from geobench.engine.figures import style
from measured import FOLDER, SHIFTS, entry, ranking

ROOT = FOLDER.parent
PAGES = (ROOT / "README.md", ROOT / "docs/reproduction.md")
_HEADLINE = ("sample4geo/shift-trained", "fsra", "sdpl", "lpn", "mccg", "instance", "sample4geo", "frozen")
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- /generated -->)", re.S)


def _by_clean_score() -> list[str]:
    return sorted(_HEADLINE, key=lambda name: -ranking("naip", name)[0])


def headline() -> claims.Rows:
    rows = [["Method", "Backbone", "Recall@1 (95% interval)", "Shifted by 100 px", "Seeds"]]
    for name in _by_clean_score():
        row = entry("naip", name)
        clean, family = row.estimate("recall_at_1", "drone2sat"), row.first.method.config["backbone"].split("_")[0]
        cells = f"{clean.value:.1f} ({clean.low:.1f} to {clean.high:.1f})", f"{ranking('naip', name, *SHIFTS)[0]:.1f}"
        seeds = (f"[{r.seed}](leaderboards/records/naip/{r.id}.json)" for r in row.by_seed("drone2sat").values())
        rows.append([row.name, {"vit": "ViT-S", "resnet18.a1": "ResNet-18"}[family], *cells, " ".join(seeds)])
    return rows


def updated(page: str) -> str:
    tables = {table.__name__: table for table in (headline, *claims.TABLES)}

    def block(found: re.Match[str]) -> str:
        return f"{found[1]}\n{tabulate(tables[found[2]](), 'firstrow', 'github', disable_numparse=True)}\n\n{found[3]}"

    return _BLOCK.sub(block, page)


def draw() -> None:
    names = _by_clean_score()[::-1]
    figure = Figure((7.5, 2.9), layout="constrained")
    panel, rows = figure.subplots(), np.arange(len(names))
    for title, conditions, offset, marker in (("centred", (), 0.13, "o"), ("shifted by 100 px", SHIFTS, -0.13, "s")):
        scores = np.array([ranking("naip", name, *conditions) for name in names])
        reach = abs(np.transpose([*map(percentile_interval, scores)]) - scores[:, 0])
        panel.errorbar(scores[:, 0], rows + offset, xerr=reach, fmt=marker, markersize=5, label=f"query {title}")
    panel.set_yticks(rows, [entry("naip", name).name.replace(" (", "\n(") for name in names])
    panel.set(xlim=(0, 100), xlabel="drone-to-satellite Recall@1 on naip (JPEG copy), with 95% intervals")
    panel.grid(axis="x")
    panel.legend(loc="lower right")
    figure.savefig(ROOT / "docs/naip-shifts.png", dpi=130)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(updated(path.read_text("utf-8")), "utf-8")
    with style():
        draw()

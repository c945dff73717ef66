"""Writes the tables between `generated` comments in the docs, from the committed records."""

import re

from tabulate import tabulate

import claims
from measured import FOLDER, SHIFTS, entry, ranking
from search import search

ROOT = FOLDER.parent
PAGES = (ROOT / "README.md", ROOT / "docs/leaderboards.md", ROOT / "docs/reproduction.md")
HEADLINE = {
    "aligned": "Aligned matching, our search over turn, zoom and shift (no training)",
    "sdpl": "SDPL: Shifting-Dense Partition Learning",
    "lpn": "LPN: Local Pattern Network",
    "mccg": "MCCG: a Multiple-Classifier method for Cross-view Geo-localization",
    "instance": "The instance-loss baseline",
    "sample4geo": "Sample4Geo: contrastive learning",
    "frozen": "The pretrained backbone alone (no training)",
    "fsra": "FSRA: Feature Segmentation and Region Alignment",
    "sample4geo/shift-trained": "Sample4Geo, trained with shifts (our recipe)",
    "qdfl/small": "QDFL: Query-Driven Feature Learning",
}
_BACKBONES = {"resnet18": "ResNet-18", "vit_small_patch16_224": "ViT-S", "vit_small_patch14_dinov2": "DINOv2-S"}
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- /generated -->)", re.S)


def headline() -> claims.Rows:
    """A backbone's methods stand together, since the backbone can matter more than the method."""
    rows = [["Backbone", "Method", "Recall@1 (95% interval)", "Photo moved 100 px off centre"]]
    by_score = sorted(HEADLINE, key=lambda name: -ranking("naip", name)[0])
    for backbone, title in _BACKBONES.items():
        for name in by_score:
            row = entry("naip v2", name)
            if row.first.method.config["backbone"].startswith(backbone):
                clean = row.estimate("recall_at_1", "drone2sat")
                score = f"{clean.value:.1f} ({clean.low:.1f} to {clean.high:.1f})"
                shifted = f"{ranking('naip', name, *SHIFTS)[0]:.1f}"
                rows.append([title, HEADLINE[name], score, shifted])
    return rows


def updated(page: str) -> str:
    tables = {table.__name__: table for table in (headline, search, *claims.TABLES)}

    def block(found: re.Match[str]) -> str:
        return f"{found[1]}\n{tabulate(tables[found[2]](), 'firstrow', 'github', disable_numparse=True)}\n\n{found[3]}"

    return _BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(updated(path.read_text("utf-8")), "utf-8")

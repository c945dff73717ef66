"""Tables of plain text, written out so that what users typed stays text in every format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tabulate import tabulate

_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|@(?![0-9]|top1%)|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Markdown(str):
    """A cell that is Markdown already."""


class Bold(str):
    """A cell that holds the best score of its kind."""


class Subheading(str):
    """The only cell of its row, which heads the rows below it."""


def escape_markdown(text: str) -> str:
    if isinstance(text, Markdown):
        return text
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split())).translate(_ENTITIES)
    return f"**{escaped}**" if isinstance(text, Bold | Subheading) else escaped


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    findings: Sequence[str] = ()
    """Paragraphs that stand before it."""

    def text(self) -> str:
        return "\n".join(
            filter(None, [self.title, tabulate(self.rows, self.headers, disable_numparse=True), self.note])
        )

    def markdown(self, heading: str = "##") -> str:
        rows = [[*map(escape_markdown, row)] for row in self._filled_rows()]
        table = tabulate(rows, [*map(escape_markdown, self.headers)], "pipe", disable_numparse=True)
        parts = [f"{heading} {escape_markdown(self.title)}", *map(escape_markdown, self.findings), table]
        return "\n\n".join(filter(None, [*parts, escape_markdown(self.note)]))

    def _filled_rows(self) -> Iterator[Sequence[str]]:
        """Markdown has no cell that spans a row, so a subheading stands in the column of the names."""
        for row in self.rows:
            yield ["", *row, *[""] * (len(self.headers) - 2)] if isinstance(row[0], Subheading) else row

"""A report as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment

from geobench.reports.entries import LeaderboardRow
from geobench.reports.figures.canvas import Drawing
from geobench.reports.summary import all_tables, task_title


def render_page(entries: Sequence[LeaderboardRow], drawings: Sequence[Drawing], notes: Sequence[str]) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    title = task_title(entries[0].first)
    return template.render(title=title, entries=entries, tables=all_tables(entries), drawings=drawings, notes=notes)

"""A report as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment

from geobench.api import Drawing
from geobench.reports.rows import LeaderboardRow
from geobench.reports.summary import all_tables, task_description, task_title
from geobench.reports.tables import Bold, Subheading, Table


def render_page(
    rows: Sequence[LeaderboardRow], ranked: Sequence[Table], drawings: Sequence[Drawing], notes: Sequence[str]
) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    environment.tests["subheading"] = lambda cell: isinstance(cell, Subheading)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    about = {"title": task_title(rows[0].first), "description": task_description(rows[0].first.task.name)}
    return template.render(about, rows=rows, ranked=ranked, tables=all_tables(rows), drawings=drawings, notes=notes)

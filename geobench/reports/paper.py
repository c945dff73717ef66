"""LaTeX tables for a two-column paper. They need the package booktabs, and no other."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, product

from geobench.api import Metric
from geobench.reports.rows import Estimate, LeaderboardRow, all_conditions
from geobench.reports.standings import Ranking, rows_of
from geobench.reports.summary import condition_only_tables, condition_title, footnote, task_title
from geobench.reports.tables import Bold, Subheading, Table
from geobench.results.record import CLEAN

_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a row's \\ they would be its options
    | {
        sign: f"\\text{name}{{}}"
        for sign, name in zip(
            "\\~^|<>", ("backslash", "asciitilde", "asciicircum", "bar", "less", "greater"), strict=True
        )
    }
    | {"±": r"$\pm$", "≈": r"$\approx$"}
)
# In em of \footnotesize. A column of the article class has 27, and those of IEEE and CVPR have more.
_COLUMN, _PAGE, _NAMES, _PADDING = 27, 55, 7, 0.6
_WIDTHS = (
    dict.fromkeys(" .,:;", 0.33)
    | dict.fromkeys("()-ijlrt", 0.46)
    | dict.fromkeys("mw±+=", 0.9)
    | dict.fromkeys("MW@%", 1.2)
)
_REGULAR = 0.89
"""The width of regular type, as a share of bold's."""
_MOST_LINES, _HEADER_LETTERS, _UNBROKEN = 46, 10, 5
_LEGEND = "In percent unless a unit is given. After ± is the standard deviation over seeds, and the best is in bold."

Score = Callable[[LeaderboardRow], Estimate | None]


def escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def paper_tables(groups: Sequence[Ranking], metrics: Mapping[str, Metric]) -> str:
    rows = rows_of(groups)
    first, conditions, ranking = rows[0].first, all_conditions(rows), next(iter(metrics))
    title, splits = task_title(first), first.data.splits

    def score(metric: str, split: str, condition: str = CLEAN, label: str = "") -> tuple[Metric, Score]:
        declared = (first.protocol.label_metrics if label else metrics)[metric]
        return declared, partial(LeaderboardRow.estimate, metric=metric, split=split, condition=condition, label=label)

    clean = {
        f"{split * (len(splits) > 1)} {metrics[metric].heading}".strip(): score(metric, split)
        for split, metric in product(splits, metrics)
    }
    tables = [_compared(f"Results on {title}", groups, clean, f"{_LEGEND} {footnote(metrics)}", may_turn=False)]
    for split in splits:
        if tested := [name for name in conditions if any(row.estimate(ranking, split, name) for row in rows)]:
            under = {condition_title(n, conditions.get(n)): score(ranking, split, n) for n in (CLEAN, *tested)}
            tables.append(
                _compared(f"{metrics[ranking].heading} under each condition, {split} ({title})", groups, under)
            )
    labels = dict.fromkeys(own.label for own in first.label_scores)
    for split, (metric, declared) in product(splits if labels else (), first.protocol.label_metrics.items()):
        by_label = {label: score(metric, split, label=label) for label in labels}
        tables.append(_compared(f"{declared.heading} by label ({title})", groups, by_label))
    tables += condition_only_tables(rows)
    return "\n\n".join(part for table in tables for part in _floats(table)) + "\n"


def _compared(
    title: str,
    groups: Sequence[Ranking],
    scores: Mapping[str, tuple[Metric, Score]],
    note: str = _LEGEND,
    may_turn: bool = True,
) -> Table:
    """A line for each run, or for each score where those are more. Each group has its own best."""
    lines: list[Sequence[str]] = []
    for group in groups:
        rows = rows_of([group])
        columns = [_cells(rows, *own) for own in scores.values()]
        lines += [[Subheading(f"With {group.among}")]] * bool(group.among)
        lines += zip([row.name for row in rows], *columns, strict=True)
    if may_turn and len(groups) == 1 and len(scores) > len(lines):
        headers, *turned = zip(["", *scores], *lines, strict=True)
        return Table(title, headers, turned, note)
    return Table(title, ["Method", *scores], lines, note)


def _cells(rows: Sequence[LeaderboardRow], metric: Metric, score: Score) -> list[str]:
    estimates = [*map(score, rows)]
    fair = [own.value for row, own in zip(rows, estimates, strict=True) if own and not row.first.data.leaks]
    best = (max if metric.higher_is_better else min)(fair) if len(fair) > 1 else None
    cells = []
    for row, own in zip(rows, estimates, strict=True):
        text = f"{own.value:.1f}" + ("" if own.spread is None else f"±{own.spread:.1f}") if own else ""
        is_best = own and best is not None and round(own.value, 1) == round(best, 1) and not row.first.data.leaks
        cells.append(Bold(text) if is_best else text)
    return cells


def _width(text: str) -> float:
    """In em, and never too little for bold Computer Modern, which is wider than Times."""
    return sum(_WIDTHS.get(sign, 0.92 if sign.isupper() else 0.6) for sign in text)


def _header_lines(header: str) -> list[str]:
    lines = [""]
    for word in re.findall(rf" ?[^ /:,_]{{0,{_HEADER_LETTERS + 5}}}[/:,_]?", header):
        if word.strip() and lines[-1] and len(lines[-1] + word) > _HEADER_LETTERS:
            lines.append("")
        lines[-1] += word
    return [line.strip() for line in lines]


def _floats(table: Table) -> Iterator[str]:
    """One column of the paper if it fits that, and else both. What is still too wide or too long goes on in another."""
    body = [row for row in table.rows if not isinstance(row[0], Subheading)]
    widths = {
        n: _PADDING + max([_REGULAR * _width(own) for own in _header_lines(header)] + [_width(row[n]) for row in body])
        for n, header in enumerate(table.headers)
        if n
    }
    parts: list[list[int]] = [[]]
    for column, width in widths.items():
        if parts[-1] and _NAMES + width + sum(widths[own] for own in parts[-1]) > _PAGE - _NAMES / 2:
            parts.append([])
        parts[-1].append(column)
    title = table.title
    for columns in parts:
        taken = sum(widths[own] for own in columns)
        width = _COLUMN if _NAMES + taken <= _COLUMN else _PAGE
        heading = max(len(_header_lines(table.headers[n])) for n in columns)
        for rows in _pages(_filled(table.rows, columns), width - taken, _MOST_LINES - heading):
            yield _float(table, columns, rows, taken, width, f"{title}. {table.note}")
            title = f"{table.title}, continued"


def _pages(rows: Sequence[Sequence[str]], names_width: float, lines: int) -> Iterator[list[Sequence[str]]]:
    """As many rows at a time as fit into so many lines, once their names have wrapped."""
    page, left = list[Sequence[str]](), lines
    for row in rows:
        height = 2 if isinstance(row[0], Subheading) else math.ceil(_width(row[0]) / names_width) or 1
        if page and height > left:
            yield page
            page, left = [], lines
        page.append(row)
        left -= height
    if page:
        yield page


def _filled(rows: Sequence[Sequence[str]], columns: Sequence[int]) -> list[Sequence[str]]:
    """The rows that have something in these columns, with their subheadings."""
    kept = [row for row in rows if len(row) == 1 or any(row[n] for n in columns)]
    return [row for row, following in pairwise([*kept, [""]]) if len(row) > 1 or len(following) > 1]


def _float(
    table: Table, columns: Sequence[int], rows: Sequence[Sequence[str]], taken: float, width: int, caption: str
) -> str:
    """The names take the width that the other columns leave, and wrap within it."""
    kind = "table" if width == _COLUMN else "table*"
    headers = (r"\\".join(map(escape_latex, _header_lines(table.headers[n]))) for n in columns)
    lines = [" & ".join([escape_latex(table.headers[0]), *(rf"\shortstack[r]{{{own}}}" for own in headers)]) + r" \\"]
    lines.append(r"\midrule")
    for row in rows:
        if isinstance(row[0], Subheading):
            span = rf"\multicolumn{{{1 + len(columns)}}}{{@{{}}p{{\linewidth}}@{{}}}}"
            lines.append(rf"\addlinespace{span}{{\raggedright\itshape {_breakable(row[0], width)}}} \\")
        else:
            cells = (
                rf"\textbf{{{escape_latex(row[n])}}}" if isinstance(row[n], Bold) else escape_latex(row[n])
                for n in columns
            )
            lines.append(" & ".join([rf"\raggedright {_breakable(row[0], width - taken)}", *cells]) + r" \\")
    layout = rf"@{{\extracolsep{{\fill}}}}p{{\dimexpr\linewidth-{taken:.1f}em}}{'r' * len(columns)}@{{}}"
    return "\n".join(
        [
            rf"\begin{{{kind}}}",
            rf"\caption{{\raggedright {_breakable(caption, 0.7 * width)}}}",
            rf"\footnotesize\setlength{{\tabcolsep}}{{{_PADDING / 2}em}}",
            rf"\begin{{tabular*}}{{\linewidth}}{{{layout}}}",
            *(r"\toprule", *lines, r"\bottomrule"),
            r"\end{tabular*}",
            rf"\end{{{kind}}}",
        ]
    )


def _breakable(text: str, width: float) -> str:
    """TeX does not break a word like a backbone's name, so a long one may end a line after each of its parts."""

    def pieces(word: str) -> list[str]:
        parts = re.findall(r"[^/:,=_.-]*[/:,=_.-]*", word) if _width(word) > width else [word]
        return [
            own
            for part in parts
            if part
            for own in (re.findall(f".{{1,{_UNBROKEN}}}", part) if _width(part) > width else [part])
        ]

    return " ".join(r"\allowbreak{}".join(map(escape_latex, pieces(word))) for word in text.split())

"""A Markdown leaderboard for each task. Runs rank together only on the same task version and the same test data."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import quote

from geobench.api import Metric, Protocol
from geobench.api.config import read_toml
from geobench.engine.files import write_text
from geobench.registry import installed
from geobench.reports.baselines import MARK, baselines_for
from geobench.reports.rows import LeaderboardRow, all_conditions, group_records, scored_alike
from geobench.reports.standings import Ranking, Standing, grouped_lines, rankings, rows_of
from geobench.reports.summary import (
    condition_only_tables,
    condition_title,
    explained,
    footnote,
    metrics_of,
    task_description,
)
from geobench.reports.tables import Markdown, Table, escape_markdown
from geobench.results.record import CLEAN, Record
from geobench.results.store import Store
from geobench.tasks import load_task

_LEGEND = (
    "Measured scores, in percent unless the heading gives a unit, and ranked by the first. In brackets is its 95% "
    "interval, and after ± the deviation over seeds. "
    "≈ marks a row that a paired test cannot tell from the leader (p ≥ 0.05, corrected for the number of rows). "
    "The interval covers the choice of test places. The test covers that of seeds too if either row has several, and "
    "is otherwise about those weights and not the methods. "
    "Retained is the mean of that score under a suite of perturbations, as a "
    "share of the clean one. Code is a built-in's version, or the digest of code that was not released."
)
_QUOTED = "geobench did not measure these. Arithmetic says whether the official scorer can give each pair of figures."


def write_leaderboards(store: Store, tasks: Iterable[str]) -> list[Path]:
    """Rebuild the boards from the records, among the baselines that they compare with."""
    paths = []
    with store.lock("leaderboards"):
        for task in sorted(tasks):
            records = store.records(task)
            board = render_leaderboard(task, records + baselines_for(records, store), store)
            paths.append(write_text(store.leaderboard_path(task), board))
    return paths


def render_leaderboard(
    task: str, records: Sequence[Record], store: Store, records_link: str = "../records", how_to_add: str = ""
) -> str:
    """`records_link` leads from the page to the store's records. `how_to_add` is Markdown."""
    boards = defaultdict(list)
    for record in records:
        for split, info in record.data.splits.items():
            order = (bool(record.data.leaks), record.task.validation, not record.data.official, -record.task.version)
            kind = (
                record.data.status,
                bool(record.transfer_from),
                split,
                info.fingerprint,
                scored_alike(record).protocol,
            )
            boards[(*order, *kind), split].append(record)
    sections = [f"# {escape_markdown(task)}", escape_markdown(task_description(task))]
    if records:
        sections.append(_LEGEND)
        protocols, metrics = {scored_alike(record).protocol for record in records}, dict[str, Metric]()
        for (_, split), own in sorted(boards.items()):
            ranked = rows_of(groups := rankings(group_records(own), split, store))
            metrics |= metrics_of(ranked)
            sections.append(_board(groups, records_link, len(protocols) > 1).markdown())
            sections += (table.markdown("###") for table in _by_condition(split, ranked))
            sections += (table.markdown("###") for table in condition_only_tables(ranked, [split]))
        sections.append(escape_markdown(f"{explained(records[-1], metrics)} {footnote(metrics)}"))
    else:
        sections.append("Nothing has been measured on these data yet.")
        how_to_add = how_to_add or f"To add a row: `geobench run --method METHOD --task {task} --data FOLDER`"
    sections.append(how_to_add)
    if quoted := [table.markdown("###") for table in _quoted_tables(task)]:
        sections += ["## Quoted from papers", _QUOTED, *quoted]
    return "\n\n".join(filter(None, sections)) + "\n"


def quoted_files() -> dict[str, Path]:
    """By task. Figures quoted from papers lie in `quoted/<task>.toml` beside the task's file, and never rank."""
    files = (Path(str(spec.target)) for spec in installed().specs("task"))
    return {file.stem: path for file in files if (path := file.parent / "quoted" / file.name).is_file()}


def _quoted_tables(task: str) -> list[Table]:
    file = quoted_files().get(task)
    reader = file and installed().find("protocol", load_task(task).protocol).load(Protocol).quoted_tables
    return (
        [Table(*own) for own in resolve_name(str(reader))(read_toml(file, "quoted figures in"))]
        if file and reader
        else []
    )


def _board(groups: Sequence[Ranking], records_link: str, names_protocol: bool) -> Table:
    split, rows = groups[0].split, rows_of(groups)
    first, metrics, ranking = rows[0].first, metrics_of(rows), rows[0].protocol.ranking
    suites = sorted({suite for row in rows for suite in row.suites if row.estimate(ranking, split, suite)})
    settings = list(dict.fromkeys(key for row in rows for key in row.first.method.board_settings))

    def line(standing: Standing) -> list[str]:
        row = standing.row
        headline, *others = (row.estimate(metric, split) for metric in metrics)
        retained = (row.estimate(ranking, split, suite) for suite in suites)
        return [
            *(standing.place, row.name, headline.with_interval() if headline else "withheld"),
            *(str(estimate or "") for estimate in others),
            *(f"{share.value:.1f}" if share else "" for share in retained),
            *(str(row.first.method.config.get(key, "")) for key in settings),
            *_facts(row, records_link),
        ]

    headers = [
        *("Rank", "Method", *(metric.heading for metric in metrics.values())),
        *(f"Retained: {suite}" for suite in suites),
        *(key.replace("_", " ").capitalize() for key in settings),
        *("Recipe", "Code", "Parameters", "Descriptor", "Images/s", "Records by seed"),
    ]
    title = [
        f"{split}: {first.data.status}, task version {first.task.version}",
        names_protocol and scored_alike(first).protocol,
        first.transfer_from and "trained on other data",
        first.data.leaks and "not ranked, since training may have seen the test data",
    ]
    return Table(
        ", ".join(map(str, filter(None, title))),
        headers,
        grouped_lines(groups, line),
        _note(split, rows),
        [group.verdict() for group in groups],
    )


def _by_condition(split: str, rows: list[LeaderboardRow]) -> Iterator[Table]:
    metric, known = rows[0].protocol.ranking, all_conditions(rows)
    if tested := [name for name in known if any(row.estimate(metric, split, name) for row in rows)]:
        headers = ["Method", CLEAN, *(condition_title(name, known[name]) for name in tested)]
        lines = [
            [row.name, *(str(row.estimate(metric, split, name) or "") for name in (CLEAN, *tested))] for row in rows
        ]
        yield Table(f"{rows[0].ranking_metric.heading} under each condition", headers, lines)


def _facts(row: LeaderboardRow, records_link: str) -> list[str]:
    record = row.first
    speed = max(filter(None, (r.throughput for r in row.records)), key=lambda t: t.images, default=None)
    links = (
        f"{r.seed}: {escape_markdown(r.id)}"
        if r.name.endswith(MARK)
        else f"[{r.seed}: {escape_markdown(r.id)}]({quote(f'{records_link}/{r.task.name}/{r.id}.json')})"
        for r in sorted(row.records, key=lambda r: r.seed)
    )
    return [
        "leaked" if record.data.leaks else "modified" if record.method.changed or record.task.changed else "standard",
        row.records[-1].method.code,
        f"{record.weights.parameters / 1e6:.1f}M",
        f"{record.weights.descriptor_size:,}",
        f"{speed.images_per_second:,.1f} ({speed.hardware}, {record.precision})" if speed else "",
        Markdown(" ".join(links)),
    ]


def _note(split: str, rows: list[LeaderboardRow]) -> str:
    records = [record for row in rows for record in row.records]
    info = records[0].data.splits[split]
    differences = sorted({text for record in records for text in record.data.differences})
    tested, unit = f"{info.queries:,} test photos.", rows[0].protocol.resampled
    units = f"{unit[:-1]}ies" if unit.endswith("y") else f"{unit}s"
    if info.gallery:
        tested = (
            f"{info.queries:,} queries of {info.places:,} {units} against {info.gallery:,} gallery images, "
            f"{info.distractors:,} of them distractors."
        )
    unofficial = f" It differs from the official release in {'; '.join(differences)}." * bool(differences)
    leaks = "".join(f" {row.name}: {'; '.join(row.first.data.leaks)}." for row in rows if row.first.data.leaks)
    return f"{tested} Data fingerprint {info.fingerprint[:12]}.{unofficial}{leaks}"


def publish(records: Iterable[Record], source: Store, folder: Path) -> list[Path]:
    """Add the records to a folder of boards that can be shared, and rebuild all its boards."""
    target = Store(folder)
    published = {record.id: record.created for record in target.records()}
    for record in records:
        if record.id not in published or published[record.id] < record.created:
            target.copy(record, source)
    paths = []
    for task in sorted(target.tasks() | quoted_files().keys()):
        board = render_leaderboard(task, target.records(task), target, "records", _how_to_add(task, target.root))
        paths.append(write_text(target.root / f"{task}.md", board))
    return paths


def _how_to_add(task: str, folder: Path) -> str:
    sweeps = [f for f in sorted(folder.glob("sweeps/*.toml")) if task in read_toml(f, "sweep file").get("tasks", ())]
    starts = [["sweep", f"{folder.name}/sweeps/{file.name}"] for file in sweeps] or [["run", "--method", "METHOD"]]
    commands = [[*start, "--task", task, "--data", "FOLDER"] for start in starts]
    commands.append(["leaderboard", "--task", task, "--to", folder.name])
    lines = ("    " + " ".join(shlex.join(["geobench", *command]).split()) for command in commands)
    return "\n\n".join(
        [
            "## Filling this board",
            "\n".join(lines),
            "The last command adds every run of this task in your output folder, so any `geobench run` can take the "
            "place of the first. To submit a result, open a pull request with the new files under `records/` and this "
            "page. Anyone with the data can check a row with `geobench rerun RECORD.json --data FOLDER`.",
        ]
    )

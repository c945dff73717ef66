"""A Markdown leaderboard for each task. Runs rank together only on the same task version and the same test data."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from geobench.api import GeobenchError
from geobench.engine.files import atomic_write
from geobench.protocols.intervals import Replicate, p_value
from geobench.protocols.scores import CLEAN
from geobench.reports.entries import Estimate, LeaderboardRow, group_records
from geobench.reports.labels import TITLES, condition_title, footnote, metric_titles
from geobench.reports.quoted import quoted_tables
from geobench.reports.tables import Markdown, Table, escape_markdown
from geobench.results.record import Record
from geobench.results.store import Store
from geobench.tasks import load_task

log = logging.getLogger(__name__)

_LEGEND = (
    "Measured scores in percent, ranked by the first. In brackets is its 95% interval, and after ± the deviation over "
    "seeds. ≈ marks a row that a paired test cannot tell from the leader (p ≥ 0.05). The interval and the test cover "
    "the choice of test places, not of seeds. Retained is the mean of that score under a suite of perturbations, as a "
    "share of the clean one."
)
_BUDGET = "Methods run under the task's small budget, not their full recipes; each record lists the departures."
_QUOTED = "geobench did not measure these. Arithmetic says whether the official scorer can give each pair of figures."


def write_leaderboards(store: Store, tasks: Iterable[str]) -> list[Path]:
    """Rebuild the boards from the records."""
    paths = []
    with store.lock("leaderboards"):
        for task in sorted(tasks):
            paths.append(store.leaderboard_path(task))
            with atomic_write(paths[-1]) as file:
                file.write(render_leaderboard(task, store.records(task), store).encode())
    return paths


def render_leaderboard(
    task: str, records: Sequence[Record], store: Store, records_link: str = "../records", how_to_add: str = ""
) -> str:
    """`records_link` leads from the page to the store's records. `how_to_add` is Markdown."""
    boards = defaultdict(list)
    for record in records:
        for split, info in record.data.splits.items():
            order = (not record.data.official, -record.task.version, record.data.status, bool(record.transfer_from))
            boards[(*order, split, info.fingerprint), split].append(record)
    sections = [f"# {escape_markdown(task)}", escape_markdown(_description(task))]
    if records:
        sections.append(_LEGEND)
        for (_, split), own in sorted(boards.items()):
            ranked = _ranked(own, split)
            sections.append(_board(split, ranked, store, records_link).markdown())
            sections += (table.markdown("###") for table in _by_condition(split, ranked))
        sections.append(escape_markdown(footnote(metric_titles(records[0].scores))))
    else:
        sections.append("Nothing has been measured on these data yet.")
        how_to_add = how_to_add or f"To add a row: `geobench run --method METHOD --task {task} --data FOLDER`"
    sections.append(how_to_add)
    if quoted := [table.markdown("###") for table in quoted_tables(task)]:
        sections += ["## Quoted from papers", _QUOTED, *quoted]
    return "\n\n".join(filter(None, sections)) + "\n"


def _description(task: str) -> str:
    try:
        found = load_task(task)
    except GeobenchError:  # a task that was run from its file or class is not known here
        return ""
    return f"{found.summary.rstrip('.')}. {found.note} {_BUDGET * bool(found.budget.settings)}"


def _ranked(records: list[Record], split: str) -> list[LeaderboardRow]:
    return sorted(group_records(records), key=lambda entry: (-_ranking_score(entry, split).value, entry.name))


def _board(split: str, entries: list[LeaderboardRow], store: Store, records_link: str) -> Table:
    first = entries[0].first
    titles = metric_titles([*first.scores, *first.position_errors])
    headline = entries[0].main_metrics[0]
    suites = sorted({suite for entry in entries for suite in entry.suites if entry.estimate(headline, split, suite)})
    leader = _replicate(entries[0], split, store)

    rank_of_score: dict[float, int] = {}
    rows = []
    for position, entry in enumerate(entries, 1):
        estimate = _ranking_score(entry, split)
        rank = rank_of_score.setdefault(round(estimate.value, 9), position)
        own = _replicate(entry, split, store) if position > 1 else None
        tied = leader is not None and own is not None and p_value(leader - own, first.data.splits[split].places) >= 0.05
        others = (str(entry.estimate(metric, split) or "") for metric in titles if metric != headline)
        retained = (entry.estimate(headline, split, suite) for suite in suites)
        rows.append(
            [
                *(f"{rank}{' ≈' * tied}", entry.name, estimate.with_interval(), *others),
                *(f"{share.value:.1f}" if share else "" for share in retained),
                *_facts(entry, records_link),
            ]
        )
    headers = [
        *("Rank", "Method", TITLES[headline], *(title for metric, title in titles.items() if metric != headline)),
        *(f"Retained: {suite}" for suite in suites),
        *("Backbone", "Recipe", "Parameters", "Descriptor", "Images/s", "Records by seed"),
    ]
    title = f"{split}: {first.data.status}, task version {first.task.version}"
    return Table(title + ", trained on other data" * bool(first.transfer_from), headers, rows, _note(split, entries))


def _by_condition(split: str, entries: list[LeaderboardRow]) -> Iterator[Table]:
    metric, known = entries[0].main_metrics[0], {name: info for e in entries for name, info in e.conditions.items()}
    if tested := [name for name in known if any(entry.estimate(metric, split, name) for entry in entries)]:
        headers = ["Method", CLEAN, *(condition_title(name, known[name]) for name in tested)]
        rows = [[e.name, *(str(e.estimate(metric, split, name) or "") for name in (CLEAN, *tested))] for e in entries]
        yield Table(f"{TITLES[metric]} under each condition", headers, rows)


def _ranking_score(entry: LeaderboardRow, split: str) -> Estimate:
    estimate = entry.estimate(entry.main_metrics[0], split)
    assert estimate is not None
    return estimate


def _replicate(entry: LeaderboardRow, split: str, store: Store) -> Replicate | None:
    try:
        seeds = [store.outcomes(r, split, only="replicates")["replicates"] for r in entry.by_seed(split).values()]
    except GeobenchError as error:
        log.warning("%s Its row is not tested against the leader.", error)
        return None
    return np.mean(seeds, axis=0, dtype=float)


def _facts(entry: LeaderboardRow, records_link: str) -> list[str]:
    record = entry.first
    speed = max(filter(None, (r.throughput for r in entry.records)), key=lambda t: t.images, default=None)
    links = (
        f"[{r.seed}: {escape_markdown(r.id)}]({quote(f'{records_link}/{r.task.name}/{r.id}.json')})"
        for r in sorted(entry.records, key=lambda r: r.seed)
    )
    return [
        str(record.method.config.get("backbone", "")),
        "modified" if record.method.changed else "standard",
        f"{record.weights.parameters / 1e6:.1f}M",
        f"{record.weights.descriptor_size:,}",
        f"{speed.images_per_second:,.1f} ({speed.hardware}, {record.precision})" if speed else "",
        Markdown(" ".join(links)),
    ]


def _note(split: str, entries: list[LeaderboardRow]) -> str:
    records = [record for entry in entries for record in entry.records]
    info = records[0].data.splits[split]
    differences = sorted({text for record in records for text in record.data.differences})
    tested = f"{info.queries:,} test photos."
    if info.gallery:
        tested = (
            f"{info.queries:,} queries of {info.places:,} places against {info.gallery:,} gallery images, "
            f"{info.distractors:,} of them distractors."
        )
    unofficial = f" It differs from the official release in {'; '.join(differences)}." * bool(differences)
    return f"{tested} Data fingerprint {info.fingerprint[:12]}.{unofficial}"

"""`geobench compare`."""

from geobench.pipeline.conditions import complete_suites
from geobench.reports.comparison import Comparison, compare_entries
from geobench.reports.entries import find_entry
from geobench.results.lookup import RunName
from geobench.results.store import PathLike, Store


def compare(a: RunName, b: RunName, *, task: str | None = None, out: PathLike | None = None) -> Comparison:
    """A minus B for every score that both have and for each suite's mean, with a paired 95% interval and a p-value.

    A run is a record, its file or id, or a name on the leaderboard, which stands for the mean of its seeds.
    Runs of different tasks, task versions or test data are refused.
    """
    store = Store(out)
    first, second = find_entry(store, a, task), find_entry(store, b, task)
    return compare_entries(first, second, store, complete_suites(first.conditions))

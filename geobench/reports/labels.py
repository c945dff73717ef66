"""How metrics and conditions are titled in tables."""

from collections.abc import Collection, Iterable

from geobench.protocols.scores import Score
from geobench.results.record import ConditionInfo

TITLES = {
    "recall_at_1": "R@1",
    "recall_at_5": "R@5",
    "recall_at_10": "R@10",
    "recall_at_top1pct": "R@top1%",
    "ap": "AP",
    "recall_at_1_no_distractors": "R@1*",
    "ap_no_distractors": "AP*",
    "sdm_at_1": "SDM@1",
    "sdm_at_5": "SDM@5",
    "ma_at_5": "MA@5m",
    "ma_at_20": "MA@20m",
    "mean_error_metres": "mean error, m",
    "median_error_metres": "median error, m",
    "map": "mAP",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "example_f1": "example-F1",
    "accuracy": "accuracy",
}


def metric_titles(scores: Iterable[Score]) -> dict[str, str]:
    """The metrics among `scores` that tables show."""
    present = {score.metric for score in scores}
    return {metric: title for metric, title in TITLES.items() if metric in present}


def condition_title(name: str, info: ConditionInfo | None) -> str:
    """With the caveat in brackets that its series' title may end in."""
    _, bracket, caveat = (info.series if info else "").partition(" (")
    return name + bracket + caveat


def footnote(metrics: Collection[str]) -> str:
    if "ap_no_distractors" not in metrics:
        return ""
    return "* With distractors dropped from the gallery, as the Sample4Geo family publishes. Not the official protocol."

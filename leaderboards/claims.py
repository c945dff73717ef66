"""The tables of docs/reproduction.md: each paper's claims beside the same differences in the committed records."""

import statistics
from functools import partial

import numpy as np
from sklearn.metrics import precision_recall_curve

from geobench.api.bootstrap import Replicate, percentile_interval
from geobench.results.record import CLEAN
from geobench.results.scores import measure
from geobench_plugins.protocols.retrieval import Retrieval
from measured import (
    HORIZONTAL,
    MAIN_DIAGONAL,
    NOISY,
    OTHER_DIAGONAL,
    SHARED_RECIPE,
    SHIFTS,
    STORE,
    VERY_NOISY,
    entry,
    ranking,
    with_interval,
    with_seed_noise,
)

Rows = list[list[str]]
VIT = "backbone=vit_small_patch16_224.augreg_in21k_ft_in1k"
naip, ucmerced, large = (partial(with_seed_noise, task) for task in (SHARED_RECIPE, "ucmerced", "large-photos"))


def _claims(*claims: tuple[str, str, str, Replicate]) -> Rows:
    """Each says that its difference is above zero."""
    rows = [["Claim", "Difference", "Quoted", "Measured (95% interval)", "Here"]]
    for claim, difference, quoted, measured in claims:
        low, high = percentile_interval(measured)
        verdict = "holds" if low > 0 else "**reversed**" if high < 0 else "cannot tell"
        rows.append([claim, difference, quoted, with_interval(measured, "+"), verdict])
    return rows


def _gap(score, a: str, b: str, *conditions: str) -> Replicate:
    return score(a, *conditions) - score(b, *conditions)


def _loses_less(a: str, b: str, score=naip) -> Replicate:
    return score(a, *SHIFTS, less=[CLEAN]) - score(b, *SHIFTS, less=[CLEAN])


def searched_recipes() -> Rows:
    score = partial(with_seed_noise, "naip v2")
    gap = partial(_gap, score)
    return _claims(
        ("SDPL beats LPN", "`sdpl` - `lpn`", "+7.2, VII", gap("sdpl", "lpn")),
        ("SDPL loses less than LPN", "`lpn`'s loss - `sdpl`'s", "+15.5, VII", _loses_less("sdpl", "lpn", score)),
        ("SDPL beats no partition", "`sdpl` - `instance`", "", gap("sdpl", "instance")),
        ("Sample4Geo beats that baseline", "`sample4geo` - `instance`", "", gap("sample4geo", "instance")),
    )


def sdpl_parts() -> Rows:
    gap = partial(_gap, naip)
    return _claims(
        ("Rings beat no partition", "`rings` - `instance`", "+24.0, VI", gap("sdpl/rings", "instance")),
        ("Dense parts beat rings", "`dps` - `rings`", "+3.5, VI", gap("sdpl/dps", "sdpl/rings")),
        ("Adaptive fusion beats hard", "`sdpl` - `hard-fusion`", "+4.1, VI", gap("sdpl", "sdpl/hard-fusion")),
        ("SDPL beats LPN", "`sdpl` - `lpn`", "+7.2, VII", gap("sdpl", "lpn")),
        ("Context helps", "`sdpl` - `scale=1`", "+22.0, IX", gap("sdpl", "sdpl scale=1")),
        ("A larger input helps", "256 px - 128 px", "+5.5 from 256 to 512, XII", gap("sdpl image_size=256", "sdpl")),
    )


def sdpl_shifts() -> Rows:
    gap = partial(_gap, naip)
    diagonal_cost = naip("sdpl", *HORIZONTAL, less=MAIN_DIAGONAL + OTHER_DIAGONAL)
    return _claims(
        ("SDPL loses less than LPN", "`lpn`'s loss - `sdpl`'s", "+15.5, VII", _loses_less("sdpl", "lpn")),
        ("SDPL loses less than FSRA", "`fsra`'s loss - `sdpl`'s", "+16.6, VII", _loses_less("sdpl", "fsra")),
        ("Dense parts resist shifts", "`dps` - `lpn`, shifted", "+20.4, VIII", gap("sdpl/dps", "lpn", *SHIFTS)),
        ("The same at equal pooling", "`dps` - `rings`, shifted", "", gap("sdpl/dps", "sdpl/rings", *SHIFTS)),
        ("Fusion adds to that", "`sdpl` - `dps`, shifted", "+2.4, VIII", gap("sdpl", "sdpl/dps", *SHIFTS)),
        ("Adaptive fusion adds more", "`sdpl` - `hard-fusion`, shifted", "", gap("sdpl", "sdpl/hard-fusion", *SHIFTS)),
        ("The other diagonal gains too", "`sdpl` - `lpn` on it", "+23.2, VII", gap("sdpl", "lpn", *OTHER_DIAGONAL)),
        ("Diagonal shifts cost more", "`sdpl`, horizontal - diagonal", "+16.9, VII", diagonal_cost),
    )


def geometry() -> Rows:
    rows = [["Queries", "The paper's", "Released", "Paper's - released (95% interval)"]]
    for title, conditions in (("Clean", ()), ("Shifted", SHIFTS)):
        paper, released = (naip(f"{name} image_size=256", *conditions) for name in ("sdpl", "sdpl/released"))
        rows.append([title, f"{paper[0]:.1f}", f"{released[0]:.1f}", with_interval(paper - released, "+")])
    return rows


def distractors() -> Rows:
    rows = [["Method", "drone2sat", "sat2drone"]]
    for name in ("fsra", "sdpl", "lpn", "sample4geo", "frozen"):
        row, cells = entry(SHARED_RECIPE, name), []
        for split in rows[0][1:]:
            seeds = [measure(Retrieval(), STORE.outcomes(record, split)) for record in row.by_seed(split).values()]
            gains = [seed["recall_at_1_no_distractors"] - seed["recall_at_1"] for seed in seeds]
            cells.append(with_interval(np.mean(gains, axis=0), "+"))
        rows.append([f"`{name}`", *cells])
    return rows


def recipe_choice() -> Rows:
    rows = [["Candidate", "Clean", "Shifted", "Trained with shifts: clean", "Shifted"]]
    for title, name in (("InfoNCE, ViT-S", f"sample4geo {VIT}"), ("FSRA, ViT-S", "fsra"), ("SDPL, ResNet-18", "sdpl")):
        scores = (ranking("naip-val", name + mark, *c) for mark in ("", " train_shift=128") for c in ((), SHIFTS))
        rows.append([title, *(f"{score[0]:.1f}" for score in scores)])
    return rows


def recipe_result() -> Rows:
    rows = [["`shift-trained` minus", "Clean", "Shifted"]]
    for name in ("fsra", "sdpl", "lpn"):
        gaps = (_gap(naip, "sample4geo/shift-trained", name, *conditions) for conditions in ((), SHIFTS))
        rows.append([f"`{name}`", *(with_interval(gap, "+") for gap in gaps)])
    return rows


def dmcmf_ablations() -> Rows:
    def against(claim: str, other: str, quoted: str) -> tuple[str, str, str, Replicate]:
        return claim, f"`dmcmf` - `{other.removeprefix('dmcmf/')}`", quoted, _gap(ucmerced, "dmcmf", other, NOISY)

    claims = [
        ("Label refinement helps", "dmcmf/s11", "over +6.4"),
        ("Graph updating helps", "dmcmf/s12", "no figure in the text"),
        ("Binary codes help", "dmcmf/s13", "+4.5"),
        ("Depth helps", "dmcmf/s24", "over +6.4"),
        ("The kernel beats votes", "dmcmf/s31", '"severely"'),
        ("A linear SVM beats a cubic one", "dmcmf/s32", "no figure in the text"),
        ("And an RBF one", "dmcmf/s33", "no figure in the text"),
        ("Graphlets and hashing help", "patch-svm", "not tested"),
        ("It beats deep classifiers", "finetune", '"remarkably"'),
    ]
    rows = _claims(*(against(*claim) for claim in claims))
    ours = entry("ucmerced", "dmcmf").estimate("accuracy", "test", NOISY).value
    accuracies = (entry("ucmerced", other).estimate("accuracy", "test", NOISY).value for _, other, _ in claims)
    extra = ["In accuracy", *(f"{ours - accuracy:+.1f}" for accuracy in accuracies)]
    return [[*row, cell] for row, cell in zip(rows, extra, strict=True)]


def refinement() -> Rows:
    rows = [["Method", "Wrong labels", "Flipped", "Rightly"]]
    for name in ("dmcmf", "dmcmf/relabel"):
        curves = [record.conditions[NOISY].training.curves for record in entry("ucmerced", name).records]
        counts = ("noisy_labels", "suspected_labels", "suspected_noisy_labels")
        rows.append([f"`{name}`", *(f"{statistics.fmean(own[count][0] for own in curves):.1f}" for count in counts)])
    return rows


def remedies() -> Rows:
    pairs = {
        "dmcmf/relabel": "dmcmf/deep",
        "confident": "probe",
        "label-correlation": "probe",
        "finetune/asymmetric": "finetune",
        "finetune/large-loss": "finetune",
    }
    rows = [["Remedy - its plain form", "Clean", "11.3% swapped", "30% swapped"]]
    for a, b in pairs.items():
        gaps = (_gap(ucmerced, a, b, condition) for condition in (CLEAN, NOISY, VERY_NOISY))
        rows.append([f"`{a}` - `{b}`", *(with_interval(gap, "+") for gap in gaps)])
    return rows


def sensitivity() -> Rows:
    ranges = dict.fromkeys(("nu", "beta", "gamma", "delta", "mu", "theta"), (0.05, 1.0))
    ranges |= dict.fromkeys(("graphlet_size", "layers"), (1, 10))
    defaults, rows = entry("ucmerced-val", "dmcmf").first.method.config, [["Setting", "Default", "Lowest", "Highest"]]
    for key, values in ranges.items():
        gaps = (_gap(partial(with_seed_noise, "ucmerced-val"), f"dmcmf {key}={value}", "dmcmf") for value in values)
        cells = (f"{value:g}: {with_interval(gap, '+')}" for value, gap in zip(values, gaps, strict=True))
        rows.append([f"`{key}`", str(defaults[key]), *cells])
    return rows


def resolution() -> Rows:
    gap = partial(_gap, large)
    return _claims(
        ("Shrinking loses small objects", "`tile-mil` - `probe`", "no figure", gap("tile-mil", "probe")),
        ("Even when fine-tuned", "`tile-mil` - `finetune`", "no figure", gap("tile-mil", "finetune")),
        ("So DMCMF beats such models", "`dmcmf` - `probe`", '"remarkably"', gap("dmcmf", "probe")),
        ("And fine-tuned ones", "`dmcmf` - `finetune`", '"remarkably"', gap("dmcmf", "finetune")),
        ("With deep patches", "`dmcmf/deep` - `finetune`", "not tested", gap("dmcmf/deep", "finetune")),
    )


def robustness() -> Rows:
    conditions = {"11.3% swapped": NOISY, "30% swapped": VERY_NOISY}
    conditions |= {"30% missing": "missing-labels:rate=0.3", "11.3% flipped": "flip-labels:rate=0.113"}
    methods = [entry("ucmerced", name) for name in ("probe", "robust")]
    rows = [["Training labels", "`probe`", "`robust`", "Precision of its suspects"]]
    rows.append(["Clean", *(f"{row.estimate('map', 'test').value:.2f}" for row in methods), ""])
    for title, name in conditions.items():
        cells = [f"{r.estimate('map', 'test', name).value:.2f} ({r.change('map', 'test', name):+.2f})" for r in methods]
        precisions = []
        for record in methods[1].by_seed("test", name).values():
            outcomes = STORE.outcomes(record, "test", name)
            precision, recall, _ = precision_recall_curve(outcomes["training_is_wrong"], outcomes["training_doubts"])
            precisions.append(100 * precision[recall >= 0.7][-1])
        rows.append([title, *cells, f"{np.mean(precisions):.1f}"])
    return rows


TABLES = (
    *(searched_recipes, sdpl_parts, sdpl_shifts, geometry, distractors, recipe_choice, recipe_result),
    *(dmcmf_ablations, refinement, remedies, robustness, sensitivity, resolution),
)

import json
from pathlib import Path

import numpy as np
import pytest

import geobench
from fakes import write_picture, write_university1652
from geobench.api import GeobenchError, Resamples, bootstrap
from geobench.api.bootstrap import p_value, percentile_interval, share_interval
from geobench.reports.comparison import Difference, _corrected
from geobench.reports.rows import group_records
from geobench.reports.significance import Seeds, corrected, gap_between
from geobench.results.store import Store
from helpers import run_tiny
from processes import cli

TRIALS = 1000
PLACE_WEIGHTS = np.concatenate([*Resamples(np.arange(184)).weights()])


def simulated(rng, places, views, alpha, beta):
    """Each place has its own chance of a hit, so that its views are alike. A column for each trial."""
    chances = np.repeat(rng.beta(alpha, beta, (places, TRIALS)), views, axis=0)
    return rng.random(chances.shape) < chances


def replicates(values, views):
    return 100 * np.array([*Resamples(np.arange(len(values)) // views).means(dict(enumerate(values.T))).values()])


@pytest.mark.parametrize(
    ("places", "views", "alpha", "beta", "most"),
    [(701, 10, 1.7, 0.3, 0.965), (80, 50, 1.2, 0.4, 0.965), (184, 1, 3, 2, 0.965), (80, 1, 9.8, 0.2, 1)],
)
def test_intervals_cover_the_truth_95_times_in_100(places, views, alpha, beta, most):
    """In the last case a fifth of test sets score 100, where resampling alone would give no width."""
    hits = simulated(np.random.default_rng(0), places, views, alpha, beta)
    low, high = np.array([share_interval(replicate, places) for replicate in replicates(hits, views)]).T
    truth = 100 * alpha / (alpha + beta)
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= most


def test_the_paired_test_rejects_5_in_100_true_nulls_and_finds_a_real_gap():
    rng = np.random.default_rng(0)
    difficulty = np.repeat(rng.normal(1, 2, (200, TRIALS)), 5, axis=0)

    def run(skill):
        own = np.repeat(rng.normal(skill, 0.5, (200, TRIALS)), 5, axis=0)
        return replicates(rng.logistic(size=own.shape) < difficulty + own, 5)

    first, equal, better = run(0), run(0), run(0.6)
    rejected = [np.mean([p_value(gap, 200) < 0.05 for gap in other - first]) for other in (equal, better)]
    assert 0.03 <= rejected[0] <= 0.07
    assert rejected[1] > 0.95
    assert 0.93 <= np.mean([low <= 0 <= high for low, high in map(percentile_interval, equal - first)]) <= 0.97


def simulated_queries(rng):
    return rng.normal(1, 1.7, 184) + rng.normal(0, 1.7, (4, 184))


def simulated_row(rng, difficulty, seeds, skill=0.0):
    """As on `naip`, with 184 places of 4 views. Seeds differ in skill, and in the places at which they fail."""
    luck = rng.normal(0, 0.7, (seeds, 1, 184)) + rng.normal(0, 0.7, (seeds, 4, 184))
    hits = (difficulty + luck + rng.normal(skill, 0.17, (seeds, 1, 1)) > 0).mean(axis=1)
    return Seeds(100 * hits @ PLACE_WEIGHTS.T / 184, trains=True)


def test_the_simulated_seeds_vary_as_much_as_the_committed_ones():
    store, rng = Store(Path(__file__).parents[1] / "leaderboards"), np.random.default_rng(0)
    rows = group_records(record for record in store.records("naip") if record.task.version == 1)
    spreads = [row.estimate("recall_at_1", "drone2sat").spread for row in rows if row.name in ("sdpl", "lpn")]
    simulated = simulated_row(rng, simulated_queries(rng), 300).replicates[:, 0].std()
    assert simulated == pytest.approx(np.mean(np.square(spreads)) ** 0.5, rel=0.15)


@pytest.mark.parametrize(("seeds", "power"), [((3, 3), 0.8), ((2, 2), 0.5)])
def test_seed_noise_is_not_taken_for_a_difference_and_ten_points_are_found(seeds, power):
    """The verdict and three further rows, which are independent, as is hardest for the correction."""
    rng, false, true = np.random.default_rng(0), [], []
    for _ in range(400):
        difficulty, lines = simulated_queries(rng), []
        for number, skill in enumerate((0, 0, 0, 0, -0.68)):
            sides = simulated_row(rng, difficulty, seeds[0]), simulated_row(rng, difficulty, seeds[1], skill)
            gap = gap_between(*sides, 184)
            lines.append(Difference("split", str(number), "metric", 0, 0, *gap, gap.p_value))
        false.append(min(line.p_value for line in _corrected(lines[:4], lines[0][:3], ["metric"])) < 0.05)
        true.append(_corrected(lines, lines[4][:3], ["metric"])[4])
    assert np.mean([line.difference for line in true]) == pytest.approx(10, abs=0.5)
    assert np.mean(false) <= 0.07
    assert np.mean([line.p_value < 0.05 for line in true]) >= power


def test_holms_correction_on_a_worked_example():
    assert corrected([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert corrected([0.02, 0.02], [3, 1]) == pytest.approx([0.02 * 4 / 3, 0.02 * 4 / 3])


def test_the_verdict_on_committed_rows():
    def verdict(a, b):
        return geobench.compare(a, b, task="naip", out=Path(__file__).parents[1] / "leaderboards").verdict

    assert verdict("frozen", "sdpl").startswith("sdpl beats frozen by 41.4 points in drone2sat R@1 (p ")
    assert verdict("sdpl", "lpn").startswith("sdpl cannot be told from lpn")
    assert "about these weights and not about the methods" in verdict("94ca9a89bdd0", "3f7c4d0988c9")
    # Three seeds of a method that does not train say nothing of how much training varies.
    assert "about these weights" in verdict("frozen", "3cabf4f15ef7")
    assert "about these weights" not in verdict("frozen", "aligned")


def test_three_places_are_never_significant():
    assert p_value(replicates(np.ones((3, 1)), 1)[0], 3) == 0.25


def test_resamples_do_not_depend_on_the_block_size(monkeypatch):
    whole = np.concatenate([*Resamples(np.arange(30)).weights()])
    monkeypatch.setattr(bootstrap, "_WEIGHTS_PER_BLOCK", 100)
    np.testing.assert_array_equal(np.concatenate([*Resamples(np.arange(30)).weights()]), whole)
    assert set(whole.sum(axis=1)) == {30}


def test_compare_gives_the_paired_difference_of_seed_means(tmp_path):
    data = write_university1652(tmp_path / "data", test=20)
    frozen = run_tiny("frozen", data, perturb="shift:x=200")
    seeds = [run_tiny("lpn", data, seed=seed, perturb=["shift:x=200", "blur"]) for seed in (0, 1)]
    rows = {row[:3]: row for row in geobench.compare(seeds[0].name, frozen.id[:8]).differences}
    assert {key[1] for key in rows} == {"clean", "shift:x=200,y=0"}
    case = ("ap", "drone2sat", "shift:x=200,y=0")
    row = rows[*case[1:], "ap"]
    assert row.difference == pytest.approx(np.mean([s.score(*case).value for s in seeds]) - frozen.score(*case).value)
    assert row.low < row.difference < row.high

    done = cli(
        "compare", f"geobench-out/records/university1652/{frozen.id}.json", frozen.id, "--json", "--out", "geobench-out"
    )
    same = {(r["difference"], r["low"], r["high"], r["p_value"]) for r in json.loads(done.stdout)["differences"]}
    assert same == {(0, 0, 0, 1)}
    assert "A - B" in cli("compare", seeds[1].id, frozen.id).stdout


def test_compare_refuses_another_protocol_or_other_data(university):
    first, multi = (run_tiny("frozen", university, task) for task in ("university1652", "university1652-multi"))
    write_picture(university / "test/query_drone/0000/image-01.jpeg", 3)
    changed = run_tiny("frozen", university)
    for other, message in ((multi, "differ in task or protocol"), (changed, "different data"), (first.name, "Several")):
        with pytest.raises(GeobenchError, match=message):
            geobench.compare(first, other)

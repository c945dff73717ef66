import json

import h5py
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.io import savemat

import geobench
from geobench.commands.score import stored_split
from geobench.engine import ranking
from geobench_plugins.protocols.retrieval import Retrieval
from helpers import scores_of


def evaluate(*arrays):
    return Retrieval().evaluate(*stored_split(*map(np.asarray, arrays)))


def metrics(queries, query_places, gallery, gallery_places):
    outcomes = evaluate(queries, query_places, gallery, gallery_places)
    return {metric: score.value for metric, score in scores_of(outcomes).items()}


def naive_outcome(scores, is_match):
    """A full sort in which matches lose ties, then the area under the precision-recall polyline."""
    ordered = [match for _, match in sorted(zip(-scores, is_match, strict=True))]
    if not any(ordered):
        return 0, 0.0
    found = np.cumsum(ordered)
    precision, recall = found / np.arange(1, len(found) + 1), found / found[-1]
    return ordered.index(True) + 1, np.trapezoid([1, *precision], [0, *recall])


@pytest.mark.parametrize("name", ["retrieval-one-positive.npz", "retrieval-many-positives.npz"])
def test_matches_the_official_scorer(shared, name):
    expected = json.loads((shared / "vectors/retrieval-expected.json").read_text())[name]
    found = {score.metric: score.value for score in geobench.score(shared / "vectors" / name)}
    assert {metric: found[metric] for metric in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("ranks", "ap"), [([1], 1), ([2], 0.25), ([3], 0.166667), ([1, 3], 0.791667), ([2, 3, 5], 0.461111)]
)
def test_ap_is_trapezoidal(ranks, ap):
    places = [0 if rank in ranks else 1 for rank in range(1, 7)]
    assert metrics([[1.0]], [0], np.arange(6.0, 0, -1)[:, None], places)["ap"] == pytest.approx(100 * ap, abs=1e-3)


@given(st.integers(0, 10_000), st.integers(1, 12), st.integers(1, 40), st.integers(1, 200))
def test_equals_a_full_sort_with_ties_junk_and_any_block_size(seed, query_count, gallery_count, block):
    rng = np.random.default_rng(seed)
    queries, gallery = rng.integers(-2, 3, (query_count, 3)), rng.integers(-2, 3, (gallery_count, 3))
    query_places, gallery_places = rng.integers(0, 6, query_count), rng.integers(-1, 8, gallery_count)
    assume(np.isin(query_places, gallery_places).any())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "SCORES_PER_BLOCK", block)
        patch.setattr(ranking, "FEWEST_QUERIES_PER_BLOCK", 1)
        outcomes = evaluate(queries, query_places, gallery, gallery_places)
    for suffix, kept in (("", gallery_places != -1), ("_no_distractors", np.isin(gallery_places, query_places))):
        for row, (query, place) in enumerate(zip(queries, query_places, strict=True)):
            rank, ap = naive_outcome(gallery[kept] @ query, (gallery_places[kept] == place).tolist())
            assert outcomes["rank" + suffix][row] == rank
            assert outcomes["ap" + suffix][row] == pytest.approx(ap)


def test_distractors_compete_officially_and_are_dropped_under_their_own_names():
    found = metrics([[1.0], [-1.0]], ["a", "b"], [[0.9], [0.8], [0.1]], ["distractor", "a", "b"])
    assert (found["recall_at_1"], found["ap"]) == (50, 62.5)
    assert (found["recall_at_1_no_distractors"], found["ap_no_distractors"]) == (100, 100)


@pytest.mark.parametrize("queries", [1, 37])
def test_a_collapsed_model_ranks_every_match_last(queries):
    gallery = np.tile(np.random.default_rng(0).normal(size=515).astype(np.float32), (101, 1))
    outcomes = evaluate(gallery[:queries], np.arange(queries), gallery, np.arange(101))
    assert (outcomes["rank"] == 101).all()


@pytest.mark.parametrize(("gallery_size", "cutoff"), [(951, 11), (51_355, 515), (200, 3), (250, 3), (18_198, 183)])
def test_top_one_percent_has_the_official_cutoff(gallery_size, cutoff):
    gallery = -np.arange(gallery_size, dtype=np.float32)[:, None]
    found = metrics([[1.0], [1.0]], [cutoff - 1, cutoff], gallery, np.arange(gallery_size))
    assert found["recall_at_top1pct"] == 50


def test_intervals_resample_places_and_not_images():
    hits = np.random.default_rng(0).random(100) < 0.5

    def interval(views):
        rank = np.repeat(np.where(hits, 1, 2), views)
        outcomes = {"place": np.repeat(np.arange(100), views), "gallery_size": np.array(100)}
        outcomes |= {name + end: rank for name in ("rank", "ap") for end in ("", "_no_distractors")}
        score = scores_of(outcomes)["recall_at_1"]
        return score.low, score.high

    low, high = interval(views=1)
    assert high - low == pytest.approx(2 * 1.96 * 5, rel=0.15)
    assert interval(views=54) == pytest.approx((low, high))


def arrays(**changes):
    return {
        "query_f": np.eye(3),
        "query_label": [0, 1, 2],
        "gallery_f": np.eye(3),
        "gallery_label": [0, 2, 1],
    } | changes


def test_mat_and_npz_files_and_text_labels_agree():
    np.savez("numbers.npz", **arrays())
    np.savez("text.npz", **arrays(query_label=["a", "bb", "c"], gallery_label=["a", "c", "bb"]))
    savemat("pytorch_result.MAT", arrays(), appendmat=False)
    assert geobench.score("numbers.npz") == geobench.score("text.npz") == geobench.score("pytorch_result.MAT")
    assert geobench.score("numbers.npz")[0].value == pytest.approx(100 / 3)


def test_says_when_a_file_has_marked_junk(caplog):
    np.savez("junk.npz", **arrays(gallery_f=np.eye(3)[[0, 1, 0]], gallery_label=[0, 1, -1]))
    assert geobench.score("junk.npz")[0].value == pytest.approx(200 / 3)
    assert "1 gallery images are already marked as junk" in caplog.text
    assert "1 queries have no match" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query_f": np.diag([1, np.nan, 1])}, "NaN or infinity, the first in row 1"),
        ({"gallery_f": np.diag([1, 1, np.inf])}, "1 gallery descriptors hold NaN"),
        ({"query_f": np.eye(3) * 1e30, "gallery_f": np.eye(3) * 1e30}, "overflow"),
        ({"query_f": np.ones((3, 4))}, "4 values and gallery descriptors 3"),
        ({"query_label": [0, 1]}, "3 rows but query_label 2"),
        ({"query_label": ["0", "1", "2"]}, "text and the other numbers"),
        ({"query_label": [7, 8, 9]}, "No query's place is in the gallery"),
        ({"query_label": np.array([{}, {}, {}])}, "Cannot read"),
    ],
)
def test_bad_descriptor_files_are_refused(changes, message):
    np.savez("bad.npz", **arrays(**changes))
    with pytest.raises(geobench.GeobenchError, match=message):
        geobench.score("bad.npz")


@pytest.mark.parametrize("as_text", [False, True])
def test_matlab_7_3_scores_as_npz_does(as_text):
    rng = np.random.default_rng(0)
    arrays = {"query_f": rng.normal(size=(6, 5)), "query_label": np.arange(6)[None] % 4}
    arrays |= {"gallery_f": rng.normal(size=(8, 5)), "gallery_label": np.arange(8)[None] % 5}
    np.savez("a.npz", **arrays)
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        for key, array in arrays.items():
            is_text = as_text and "label" in key
            file[key] = np.uint16([[ord("p")] * array.size, ord("0") + array[0]]) if is_text else array.T
            file[key].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    assert geobench.score("a.mat") == geobench.score("a.npz")

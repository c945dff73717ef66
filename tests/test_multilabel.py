from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from geobench.api import Resamples, Sample, Split
from geobench.pipeline.conditions import parse_conditions
from geobench_plugins.protocols import multilabel
from helpers import Embedded

NAMES = ("a", "b", "c")


def samples_of(truth):
    return [Sample(f"{n:04d}", "photo", f"{n:04d}", labels=tuple(np.array(NAMES)[row])) for n, row in enumerate(truth)]


def measured(scores, truth, thresholds):
    model, protocol = Embedded(scores), multilabel.MultiLabel()
    model.calibration = {"labels": NAMES, "thresholds": thresholds}
    outcomes = protocol.evaluate(model, Split(samples_of(truth)))
    return protocol.measure(outcomes, Resamples(outcomes["place"]))


@given(st.integers(0, 10_000), st.integers(3, 40), st.integers(2, 50))
def test_metrics_equal_scikit_learns_on_the_data_and_on_a_resample(seed, count, levels):
    rng = np.random.default_rng(seed)
    truth = rng.random((count, 3)) < 0.4
    truth[:3] |= np.eye(3, dtype=bool)
    scores = (rng.integers(0, levels, truth.shape) / levels + truth / 2).astype(np.float32)
    replicates, weights = (
        measured(scores, truth, [0.6, 0.7, 9]),
        np.concatenate([*Resamples(np.arange(count)).weights()]),
    )
    for row in (0, 1):
        t, s, p = (
            np.repeat(array, weights[row].astype(int), axis=0) for array in (truth, scores, scores >= [0.6, 0.7, 9])
        )
        if not t.any(axis=0).all():
            continue
        expected = {
            "map": metrics.average_precision_score(t, s),
            "micro_f1": metrics.f1_score(t, p, average="micro"),
            "macro_f1": metrics.f1_score(t, p, average="macro", zero_division=0),
            "example_f1": metrics.f1_score(t, p, average="samples", zero_division=1),
            "accuracy": 1 - metrics.hamming_loss(t, p),
            ("ap", "b"): metrics.average_precision_score(t[:, 1], s[:, 1]),
            ("f1", "a"): metrics.f1_score(t[:, 0], p[:, 0]),
            ("accuracy", "c"): metrics.accuracy_score(t[:, 2], p[:, 2]),
        }
        assert {name: replicates[name][row] / 100 for name in expected} == pytest.approx(expected)


def test_a_label_that_no_test_photo_has_stays_out_of_the_means():
    truth = np.array([[1, 0, 0], [0, 1, 0]], bool)
    replicates = measured(truth, truth, [0.5] * 3)
    assert (replicates["map"][0], replicates["macro_f1"][0], ("ap", "c") in replicates) == (100, 100, False)


@given(st.integers(0, 10_000))
def test_a_threshold_has_the_best_f1_of_all(seed):
    rng = np.random.default_rng(seed)
    truth = np.append(True, rng.random(14) < 0.4)
    scores = (rng.integers(0, 6, 15) + truth).astype(np.float32)
    (threshold,) = multilabel.tune_thresholds(scores[:, None], truth[:, None])
    best = max(metrics.f1_score(truth, scores >= level) for level in set(scores))
    assert metrics.f1_score(truth, scores >= threshold) == pytest.approx(best)


TRUTH = np.random.default_rng(0).random((2000, 3)) < 0.4


def noisy(text, samples=None, seed=0):
    """All photos' given labels, in the order of their ids, and the ids of those that are held out."""
    data = multilabel.MultiLabel().prepare(
        samples or samples_of(TRUTH), NAMES, parse_conditions(text)[1].label_noise, seed
    )
    np.testing.assert_array_equal(data.labels, multilabel.label_matrix(data.samples, NAMES))
    photos = sorted([*data.samples, *data.held_out], key=lambda sample: sample.id)
    return SimpleNamespace(
        given=multilabel.label_matrix(photos, NAMES), held_out={sample.id for sample in data.held_out}
    )


def test_each_noise_changes_its_share():
    swapped, missing, flipped = (
        noisy(name).given for name in ("dmcmf-noise", "missing-labels:rate=0.3", "flip-labels")
    )
    assert (swapped != TRUTH).any(axis=1).sum() == 226
    assert not (missing & ~TRUTH).any()
    assert missing.sum() / TRUTH.sum() == pytest.approx(0.7, abs=0.03)
    assert (flipped != TRUTH).mean() == pytest.approx(0.113, abs=0.015)


@pytest.mark.parametrize("name", ["swap-labels", "missing-labels", "flip-labels"])
def test_noise_is_nested_and_follows_the_seed_but_not_the_order(name):
    none, low, high = (noisy(f"{name}:rate={rate}").given != TRUTH for rate in (0, 0.1, 0.3))
    assert not none.any()
    assert not (low & ~high).any()
    forward, backward = noisy(name), noisy(name, samples_of(TRUTH)[::-1])
    np.testing.assert_array_equal(forward.given, backward.given)
    assert backward.held_out == forward.held_out
    assert (noisy(name, seed=1).given != forward.given).any()

"""The classifier `robust`, and the list of suspects."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_score, recall_score

import geobench
from fakes import write_ucmerced
from geobench.api import GeobenchError, Runtime
from geobench.engine.images import PerturbedSample
from geobench.results.store import Store
from geobench.tasks import load_task
from geobench_plugins.categorization.baselines import Prior
from geobench_plugins.categorization.robust import BagRegression, Robust
from geobench_plugins.perturbations.label_noise import FlipLabels, MissingLabels, SwapLabels
from geobench_tasks.scattered_objects import ScatteredObjects
from helpers import TINY, run_tiny

NOISE = "swap-labels:rate=0.3"


def scenes(count, seed):
    """Twelve kinds of scene, each with a look and a label set of its own."""
    kinds, rng = np.random.default_rng(0), np.random.default_rng(seed)
    looks, sets, kind = kinds.normal(size=(12, 24)), kinds.random((12, 8)) < 0.4, rng.integers(12, size=count)
    return list((looks[kind] + 0.8 * rng.normal(size=(count, 24))).astype(np.float32)[:, None]), sets[kind]


def fitted(bags, labels, **settings):
    method = Robust(Robust.configure(settings), Runtime())
    return method, method.learn(bags, torch.from_numpy(labels).float())


@pytest.mark.parametrize(
    ("noise", "rate", "rates"),
    [
        (SwapLabels, 0, (0, 0, 0)),
        (SwapLabels, 0.3, (0.3, 0, 0)),
        (MissingLabels, 0.3, (0, 0.3, 0)),
        (FlipLabels, 0.1, (0, 0.1, 0.1)),
    ],
)
def test_it_finds_the_kind_and_the_rate_of_the_noise_and_gains_by_that(noise, rate, rates):
    (bags, clean), (unseen, truth) = scenes(300, 1), scenes(300, 2)
    given = noise(noise.configure({"rate": rate})).corrupt(clean, np.random.default_rng(0))
    (method, curves), (trusting, _) = fitted(bags, given), fitted(bags, given, rounds=0)
    assert [curve[-1] for curve in curves.values()] == pytest.approx(rates, abs=0.06)
    if rate:
        robust, plain = (1 - average_precision_score(truth, own.score(unseen)) for own in (method, trusting))
        assert robust < 0.7 * plain
        assert ((given ^ method.suspects) != clean).sum() < 0.35 * (given != clean).sum()
    else:
        assert method.suspects.any(axis=1).sum() <= 3


def test_bags_of_one_row_give_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    rows, counted = rng.normal(size=(80, 5)).astype(np.float32), rng.random((80, 1)).astype(np.float32)
    labels = rows[:, :1] + rng.normal(size=(80, 1)) > 0
    regression = BagRegression(torch.from_numpy(rows), torch.ones(80, dtype=torch.long))
    weights = regression.fit(torch.from_numpy(labels).float(), torch.from_numpy(counted), strength=2)
    expected = LogisticRegression(alpha=0.5, tol=1e-8).fit(rows, labels[:, 0], counted[:, 0])
    np.testing.assert_allclose(weights.ravel(), [*expected.coef_[0], *expected.intercept_], atol=2e-3)


def test_a_bags_logit_is_the_smooth_maximum_of_its_rows():
    torch.manual_seed(0)
    rows, weights = 50 * torch.randn(9, 3), torch.randn(4, 2, 5)
    each = (rows @ weights[:3].flatten(1) + weights[3].flatten()).unflatten(1, (2, 5))
    expected = torch.stack([bag.logsumexp(0) - np.log(len(bag)) for bag in each.split([1, 5, 3])])
    torch.testing.assert_close(
        BagRegression(rows, torch.tensor([1, 5, 3])).logits(weights), expected, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("labels", [np.ones((2, 1), bool), np.eye(3, dtype=bool), np.zeros((6, 2), bool)])
def test_a_handful_of_equal_photos_gives_finite_scores(labels):
    bags = [np.ones((1, 4), np.float32)] * len(labels)
    assert np.isfinite(fitted(bags, labels)[0].score(bags)).all()


@pytest.fixture
def ucmerced(tmp_path):
    return write_ucmerced(tmp_path / "data", each=24)


def test_it_shares_the_probes_features_and_its_list_is_ranked_scored_and_shown(ucmerced, monkeypatch):
    run_tiny("probe", ucmerced, "ucmerced")
    with monkeypatch.context() as patch:
        patch.setattr(PerturbedSample, "read", lambda *_: pytest.fail("a photo was read again"))
        patch.setattr(PerturbedSample, "shape", lambda _: (32, 32))
        record = run_tiny("robust", ucmerced, "ucmerced", perturb=NOISE)
    with Store().record_path("ucmerced", record.id).with_name(record.suspects).open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["condition"] == NOISE]
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == sorted(confidences, reverse=True)
    assert [*dict.fromkeys(int(row["rank"]) for row in rows)] == [*range(1, len({row["photo"] for row in rows}) + 1)]
    assert all((row["label"] in row["suggested_labels"].split(";")) == (row["suggested"] == "1") for row in rows)

    outcomes = Store().outcomes(record, "test", NOISE)
    wrong, listed, doubts = (outcomes[f"training_{name}"] for name in ("is_wrong", "is_listed", "doubts"))
    assert listed.sum() == int(rows[-1]["rank"])
    expected = precision_score(wrong, listed), recall_score(wrong, listed), average_precision_score(wrong, doubts)
    scores = [record.score(f"suspects_{name}", "test", NOISE).value for name in ("precision", "recall", "ap")]
    assert scores == pytest.approx(100 * np.array(expected))
    assert min(scores) > 80
    assert not any(score.metric.startswith("suspects") for score in record.scores if score.condition == "clean")
    assert "suspects' AP" in Path("geobench-out/leaderboards/ucmerced.md").read_text("utf-8").replace("\\", "")
    assert "labels are most doubted" in geobench.report(to="page.html", mlflow=False)[0].read_text("utf-8")
    assert geobench.compare(record, run_tiny("confident", ucmerced, "ucmerced", perturb=NOISE)).verdict


def test_suspects_of_the_wrong_shape_are_refused(ucmerced, own_registry):
    class Careless(Prior):
        suspects = np.ones(3, bool)

    with pytest.raises(GeobenchError, match="shaped like"):
        geobench.run(Careless, "ucmerced", data=ucmerced, mlflow=False)


def test_the_harder_large_photos_share_no_tile_between_their_parts_and_lie_on_no_grid(ucmerced):
    options = load_task("large-photos-hard", {"photos": 60, "side": 1024}).options
    dataset = ScatteredObjects(ScatteredObjects.configure(options), ucmerced)
    parts = dataset.train(), dataset.validation()["photos"].queries, dataset.test()["test"].queries
    assert [*map(len, parts)] == [30, 10, 20]
    files = [{piece[0].path for photo in part for piece in photo.render.pieces} for part in parts]
    assert sum(map(len, files)) == len(set().union(*files))
    assert len({photo.render.pieces[0][1:4] for photo in parts[0]}) == 30
    for photo in parts[0]:
        assert len([piece for piece in photo.render.pieces if piece[3] < 256]) == len(photo.labels)
    assert np.asarray(parts[0][0].render(None)).any(axis=2).mean() > 0.99
    settings = TINY | {"task.photos": 24, "task.side": 1024}
    assert not geobench.run("probe", "large-photos-hard", data=ucmerced, settings=settings, mlflow=False).data.leaks

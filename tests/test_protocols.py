"""What the core offers a protocol, a method and a dataset from outside."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from PIL import Image
from sklearn.metrics import ndcg_score

import geobench
from fakes import write_picture
from geobench.api import Config, Dataset, GeobenchError, Method, Perturbation, Sample, Split
from geobench.registry import installed
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench_plugins.protocols.retrieval import Retrieval
from helpers import Embedded, Thumbnail, run_tiny, scores_of, thumbnails

pytestmark = pytest.mark.usefixtures("own_registry")


def run(method, data, task="university1652", **options):
    return geobench.run(method, task, data=data, **{"mlflow": False} | options)


LOCATING = """
import numpy as np
from geobench.api import *

class Offset(Protocol):
    needs, uses_gallery, resampled = ("position",), False, "flight"
    metrics = {"error": Metric(title="error", unit="m", higher_is_better=False), "near": Metric(title="near")}
    main_metrics = ("error", "near")

    def evaluate(self, model, split):
        found = model.method.position(model.images(split.queries))
        truth = [query.coordinates[0] for query in split.queries]
        return {"flight": np.arange(len(truth)) // 2, "metres": abs(found - truth)}

    def measure(self, outcomes, resamples):
        return resamples.means({"error": outcomes["metres"], "near": 100 * (outcomes["metres"] < 200)})

class GuessConfig(Config):
    bias: float = 0

class Guess(Method):
    config: GuessConfig
    abilities, board_settings = ("position",), ("bias",)

    def position(self, images):
        return np.array([images.read(n).mean() + self.config.bias for n in range(len(images))])

class Greys(Dataset):
    def train(self): return []
    def test(self):
        from PIL import Image
        grey = lambda n: lambda _: Image.new("RGB", (8, 8), (n, n, n))
        return {"all": Split([Sample(str(n), "drone", "", render=grey(n), coordinates=(n, 0)) for n in range(40)])}

@hookimpl
def register_protocols(register): register("offset", Offset)
@hookimpl
def register_methods(register): register("guess", Guess)
@hookimpl
def register_datasets(register): register("greys", Greys)
"""


def test_metres_rank_a_board_under_a_protocol_and_an_ability_from_outside():
    Path("locating.py").write_text(LOCATING)
    Path("greys.toml").write_text('version = 1\nsummary = "Greys"\nprotocol = "offset"\ndataset = "greys"')
    geobench.load_plugin("locating.py")
    records = [
        run("guess", None, "greys.toml", settings={"bias": bias}, perturb="general-medium", mlflow=True)
        for bias in (300, 2, 150)
    ]
    assert records[0].score("error", "all").model_dump(include={"value", "low", "high"}) == pytest.approx(
        dict.fromkeys(("value", "low", "high"), 300)
    )
    assert (records[0].data.splits["all"].places, {score.metric for score in records[1].retention}) == (20, {"near"})
    with pytest.raises(GeobenchError, match="needs a method that can position"):
        run("frozen", None, "greys.toml")

    installed.cache_clear()  # the records alone are enough
    board = geobench.leaderboard()[0].read_text()
    assert re.findall(r"^\| (\d) +\| guess bias=(\d+)", board, re.M) == [("1", "2"), ("2", "150"), ("3", "300")]
    assert re.search(r"\| error, m .* \| Bias ", board) and "Backbone" not in board
    comparison = geobench.compare(*records[:2])
    assert comparison.differences[0].difference == pytest.approx(298)
    assert "Lower is better for error" in comparison.table().text()
    assert "error, m" in geobench.report(mlflow=False)[0].read_text()
    client = MlflowClient(embedded_uri(Store()))
    logged = client.search_runs([client.get_experiment_by_name("greys").experiment_id])
    assert sorted(own.data.metrics["all/error"] for own in logged) == pytest.approx([2, 150, 300])


def test_the_core_names_no_protocols_metric_or_outcome():
    core = "".join(file.read_text() for file in Path(geobench.__file__).parent.rglob("*.py"))
    assert not re.findall(
        r"recall_at|macro_f1|multi_query|has_labels|isinstance\(\w+, Classifier|issubclass\(\S+, Classifier", core
    )


class LongRows(Method):
    def embed(self, images):
        return (rows := thumbnails(images) + 127.5) * rows[:, :1] ** 2


def test_rows_are_ranked_by_cosine_unless_the_method_says_otherwise(university):
    class Dot(LongRows):
        ranks_by = "dot"

    assert [run(kind, university).score("recall_at_1", "drone2sat").value == 100 for kind in (LongRows, Dot)] == [
        True,
        False,
    ]
    assert np.linalg.norm(geobench.embed(LongRows, university / "test/query_satellite").features, axis=1).min() > 100


def test_a_perturbation_that_touches_no_image_is_an_error(university):
    class Uav(Perturbation):
        views, roles, stage = ("uav",), ("query",), "native"

        def apply(self, image, rng):
            return image

    with pytest.raises(GeobenchError, match=r"touches no image.*uav.*drone, satellite"):
        run(Thumbnail, university, perturb=Uav)
    for options, status in (({}, "warn"), ({"task": "university1652", "data": university}, "fail")):
        assert [f.status for f in geobench.check(Uav, **options) if f.check == "it touches some image"] == [status]


class Flights(Dataset):
    """Its two views are the very same files."""

    height = 80.0

    def train(self):
        return []

    def test(self):
        priors = {"height": self.height, "heading": 10.0}
        files = sorted(self.root.glob("*.jpg"))
        return {
            "test": Split(
                *([Sample(f.name, view, f.stem, f, priors=priors) for f in files] for view in ("street", "map"))
            )
        }


def test_a_method_sees_the_view_the_shape_and_the_allowed_priors(tmp_path, monkeypatch):
    seen = set()

    class Watching(Method):
        def embed(self, images):
            for n in range(len(images)):
                seen.add((images.views[n], images.shape(n), tuple(images.priors[n].items())))
                assert images.shape(n) == images.read(n).shape[:2]
            return np.concatenate([*images.batches((2, 8), 3)]).reshape(len(images), 2 * 8 * 3) - 127.5

    exif = Image.Exif()
    exif[274] = 6  # lying on its side
    for place in range(3):
        Image.open(write_picture(tmp_path / f"{place}.jpg", place)).resize((20, 90)).save(
            tmp_path / f"{place}.jpg", exif=exif
        )
    run(Watching, tmp_path, Flights)
    assert {own for own in seen if own[1] == (20, 90)} == {(view, (20, 90), ()) for view in ("street", "map")}
    Path("told.toml").write_text(
        'version = 1\nsummary = "T"\nprotocol = "retrieval"\ndataset = "flights"\npriors = ["height"]'
    )
    for height in (80.0, 120.0):
        monkeypatch.setattr(Flights, "height", height)
        assert run(Watching, tmp_path, "told.toml").images_embedded == 6
    assert {own[2] for own in seen} == {(), (("height", 80.0),), (("height", 120.0),)}


class BySearch(Thumbnail):
    abilities = ("embed", "search")

    def search(self, queries, gallery):
        known = gallery.embeddings()
        return (block @ known.T for block in np.array_split(queries.embeddings(), 3))


@pytest.mark.parametrize("task", ["university1652", "university1652-multi"])
def test_a_search_that_multiplies_embeddings_scores_as_they_do(task, university):
    shutil.copy(university / "test/query_drone/0001/image-01.jpeg", university / "test/query_drone/0002/image-01.jpeg")
    plain, searching = (run(kind, university, task, perturb="shift:x=200") for kind in (Thumbnail, BySearch))
    assert searching.scores == plain.scores
    photos, gallery = university / "test/query_drone", university / "test/gallery_satellite"
    first, second = (
        [match[:4] for match in geobench.locate(photos, run=own, gallery=gallery)] for own in (plain, searching)
    )
    assert first == second


def test_the_order_of_the_images_tells_a_search_nothing(tmp_path):
    class ByPosition(Method):
        abilities = ("search",)

        def search(self, queries, gallery):
            return np.eye(len(queries), len(gallery))

    for place in range(40):
        write_picture(tmp_path / f"{place}.jpg", place)
    assert run(ByPosition, tmp_path, Flights).score("recall_at_1", "test").value < 15
    assert [f.check for f in geobench.check(ByPosition) if f.status == "fail"] == [
        "independence of batch size and order"
    ]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda q, g: np.zeros((q, g + 1)), "of shape"),
        (lambda q, g: np.zeros((q - 1, g)), "gave 11 rows"),
        (lambda q, g: np.full((q, g), np.nan), "NaN"),
    ],
)
def test_a_faulty_search_is_named(answer, message, university):
    class Faulty(BySearch):
        def search(self, queries, gallery):
            return answer(len(queries), len(gallery))

    with pytest.raises(GeobenchError, match=message):
        run(Faulty, university)


@given(st.integers(0, 10_000))
def test_several_graded_and_ignored_answers_equal_a_loop_and_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    similarity, grades = rng.random((6, 14)), rng.choice([0, 0, 0, 0.3, 0.6, 1], (6, 14))
    ignored = rng.random((6, 14)) < 0.2
    grades[0, :2], ignored[:, :2] = (1, 0.5), False
    queries, gallery = (
        [Sample(f"{name}{n}", name, f"{name}{n}") for n in range(count)] for name, count in (("q", 6), ("g", 14))
    )
    relevance = {f"q{q}": {f"g{g}": grade for g, grade in enumerate(row)} for q, row in enumerate(grades)}
    split = Split(
        queries, gallery, relevance, {f"q{q}": {f"g{g}" for g in np.flatnonzero(row)} for q, row in enumerate(ignored)}
    )
    outcomes = Retrieval().evaluate(Embedded(similarity, np.eye(14)), split)
    gains = []
    for row, kept in enumerate(~ignored):
        ordered = grades[row, kept][np.argsort(-similarity[row, kept])].tolist()
        assert outcomes["rank"][row] == (ordered.index(1) + 1 if 1 in ordered else 0)
        gains.append(ndcg_score([grades[row, kept]], [similarity[row, kept]], k=10))
    assert scores_of(outcomes)["ndcg_at_10"].value == pytest.approx(100 * np.mean(gains))


def test_other_answers_are_other_data_and_a_mistyped_one_is_named(tmp_path):
    class Told(Flights):
        answers = {}

        def test(self):
            split = super().test()["test"]
            return {"test": Split(split.queries, split.gallery, self.answers)}

    for place in range(4):
        write_picture(tmp_path / f"{place}.jpg", place)
    plain = run(Thumbnail, tmp_path, Told)
    Told.answers = {"0.jpg": {"1.jpg": 1, "2.jpg": 1}}
    told = run(Thumbnail, tmp_path, Told)
    assert (told.score("recall_at_1", "test").value, told.data.splits["test"].distractors) == (75, 1)
    assert told.data.fingerprint != plain.data.fingerprint
    Told.answers = {"0.jpg": {"9.jpg": 1}}
    with pytest.raises(GeobenchError, match=r"'9\.jpg', which is not in the gallery"):
        run(Thumbnail, tmp_path, Told)


def test_plugins_declare_their_displacement_and_the_view_of_distractors(tmp_path):
    class RollConfig(Config):
        across: int = 128

    class Roll(Perturbation):
        config: RollConfig
        views, roles, stage = ("street",), ("query",), "native"

        def displacement(self):
            return self.config.across, 0

        def apply(self, image, rng):
            return np.roll(image, self.config.across // 16, axis=1)

    class Maps(Flights):
        distractor_view = "map"

    for place in range(4):
        write_picture(tmp_path / ("extra" if place == 3 else "") / f"{place}.jpg", place)
    assert run(Thumbnail, tmp_path, Maps, perturb=Roll, distractors="extra").data.splits["test"].distractors == 1
    assert "by the direction and length of the shift" in geobench.report(mlflow=False)[0].read_text()
    with pytest.raises(GeobenchError, match="no gallery of satellite images"):
        run_tiny("frozen", tmp_path, Flights, distractors="extra")

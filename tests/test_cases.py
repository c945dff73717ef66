"""The shared files that users have reported, each with its right result."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import geobench
from geobench.api import GeobenchError
from geobench.engine.decoding import decode, verify
from helpers import run_tiny, values


@pytest.fixture
def cases(shared):
    return shared / "cases"


def test_every_image_is_like_its_twin_or_named(cases):
    refused = {"raw-with-preview.dng": "raw file", "jpeg2000-in-tiff.tif": "JP2000"}
    for file in (file for file in (cases / "images").rglob("*") if file.is_file()):
        if file.name in refused:
            with pytest.raises(GeobenchError, match=refused[file.name]):
                verify(file)
            continue
        twin = "clean-corner" if re.search("sparse|corner", file.name) else "clean"
        twin = "clean-grey" if re.search(r"^grey|grey\.", file.name) else twin
        difference = abs(np.asarray(decode(file), int) - Image.open(cases / f"images/{twin}.png").convert("RGB"))
        assert difference.mean() < 5 if file.suffix in (".jpg", ".heic", ".avif") else difference.max() <= 2, file


@pytest.mark.parametrize(
    ("name", "twin", "said"),
    [
        *((f"labels/{name}", "clean", "") for name in ("spaces.csv", "clean.xlsx")),
        *((f"labels/{name}.csv", "clean", "'scene'") for name in ("scene-beside-labels", "scene-column")),
        ("labels/is-valid-column.csv", "clean", "is_valid"),
        ("labels/id-column.csv", "clean", "'id'"),
        ("labels/split-val.csv", "clean", "val rows are scored"),
        ("stray-csv", "clean", ""),
        ("per-class", "clean-no-split", ""),
    ],
)
def test_label_tables_score_as_the_clean_one(cases, caplog, name, twin, said):
    found, clean = (run_tiny("prior", cases / "tables" / own, "photos") for own in (name, f"labels/{twin}.csv"))
    assert (values(found.scores), said in caplog.text) == (values(clean.scores), True)
    assert clean.score("map", "test").value == pytest.approx({"clean": 56.67, "clean-no-split": 60}[twin], abs=0.01)


def test_the_other_label_tables(cases, caplog):
    def run(name):
        return run_tiny("prior", cases / f"tables/labels/{name}.csv", "photos")

    assert [len({s.label for s in run(f"two-word-{name}").label_scores}) for name in ("names", "scenes")] == [5, 3]
    assert run("split-three-way").data.fingerprint == run("clean").data.fingerprint
    assert "3 val rows" in caplog.text
    with pytest.raises(GeobenchError, match="'label' or the 0/1 columns buildings"):
        run("scene-column-named-label")


def test_place_tables(cases, caplog, own_registry):
    manual = (Path(__file__).parents[1] / "docs/plugins.md").read_text()
    Path("histogram.py").write_text(re.search(r"```python histogram.py\n(.*?)```", manual, re.S)[1])
    geobench.load_plugin("histogram.py")

    def scores(name):
        return values(
            geobench.run("histogram", "places", data=cases / f"tables/places/{name}.csv", mlflow=False).all_scores
        )

    clean = scores("clean")
    assert clean["drone2sat", "clean", "mean_error_metres"] == pytest.approx(480.89, abs=0.01)
    for name in (
        "gps-columns",
        "sourcefile-column",
        "x-y-degrees",
        "dms-symbols",
        "dms-words",
        "longtitude",
        "split-val",
    ):
        assert scores(name) == pytest.approx(clean), name
    assert ("drone2sat", "clean", "mean_error_metres") not in scores("x-y-metres")
    scores("query-without-match")
    assert all(text in caplog.text for text in ("X and Y do not look like", "flight/d6.jpg", "val rows are scored"))
    with pytest.raises(GeobenchError, match="line 5: it lies at 0, 0"):
        scores("zero-zero")


def test_matlab_7_3(cases):
    assert geobench.score(cases / "scores/v73.mat") == geobench.score(cases / "scores/clean.mat")

"""Tables of photos and their labels."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakes import write_picture
from geobench.api import GeobenchError, tables
from geobench_tasks.photos import Photos
from helpers import run_tiny
from table_forms import WRITERS

NAMES = ["cars", "road", "trees", "water"]
TRUTH = {
    f"{'ab'[n % 2]}/p{n:02d}.png": (tuple(name for bit, name in enumerate(NAMES) if n >> bit & 1), n % 3 == 0)
    for n in range(16)
}
"""Each photo's labels, and whether it is for testing."""


def write_images(root):
    for number, name in enumerate(TRUTH):
        write_picture(root / "photos" / name, number, size=16)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("tables"))


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path) / "photos"


def read_photos(path, **options):
    dataset = Photos(Photos.configure(options), Path(path).absolute())
    parts = {False: dataset.train(), True: dataset.test()["test"].queries}
    return {sample.id: (sample.labels, is_test) for is_test, samples in parts.items() for sample in samples}


def frame(labels=lambda own: ";".join(own)):
    rows = [(name, labels(own), "test" if is_test else "train") for name, (own, is_test) in TRUTH.items()]
    return pd.DataFrame(rows, columns=["image", "labels", "split"])


def flags(no=0, yes=1):
    return (
        frame()
        .drop(columns="labels")
        .assign(**{n: [yes if n in own else no for own, _ in TRUTH.values()] for n in NAMES})
    )


LISTS = [
    *(own.join for own in (";", ", ", "|", " ")),
    lambda own: str(list(own)),
    json.dumps,
    lambda own: str(np.array(own)),
]
LISTS += [str, lambda own: str(set(own)), lambda own: " ".join(own).title()]


@settings(max_examples=150)
@given(
    table=st.sampled_from(LISTS).map(frame)
    | st.sampled_from([(0, 1), (0.0, 1.0), (False, True), ("", "x"), (-1, 1)]).map(lambda c: flags(*c)),
    image=st.sampled_from(["image", "SourceFile", "image_name", "fname", "File Name", "ImageId", "id"]),
    path=st.sampled_from(
        [str, lambda p: f"./{p}", lambda p: p[2:-4], str.upper, lambda p: "D:\\old\\" + p.replace("/", "\\")]
    ),
    labels=st.sampled_from(["labels", "Tags", "classes"]),
    split=st.sampled_from(
        [("Split", "train", "test"), ("set", "Training", "valid"), ("is_valid", False, True), ("is_train", 1, 0)]
    ),
    extra=st.sampled_from([{}, {"index": range(16)}, {"scene": "town"}, {"width": range(250, 266)}]),
    order=st.permutations(range(16)),
    writer=WRITERS,
)
def test_one_label_table_in_any_form_reads_the_same(root, table, image, path, labels, split, extra, order, writer):
    table = table.assign(image=table["image"].map(path), split=[split[1 + test] for _, test in TRUTH.values()], **extra)
    table = table.rename(columns={"image": image, "labels": labels, "split": split[0]}).iloc[order]
    writer[1](table, file := root / "photos" / writer[0])
    assert read_photos(file) == TRUTH


@pytest.mark.parametrize(
    "names",
    [
        ["dense residential", "sparse residential", "parking lot", "river"],
        ["forest", "dense forest", "golf course", "storage tanks"],
        ["tall buildings;cars", "open water", "cars", "open water;cars"],
    ],
)
def test_names_that_hold_a_space_stay_whole(photos, names):
    frame().drop(columns="labels").assign(label=names * 4).to_csv(photos / "t.csv")
    assert {own for own, _ in read_photos(photos).values()} == {tuple(sorted(name.split(";"))) for name in names}


def test_where_a_table_is_ambiguous_each_choice_that_the_message_names_works(photos):
    names = ["dense forest", "sparse forest", "dense housing", "sparse housing"] * 4
    frame().assign(labels=names).to_csv(photos / "t.csv")
    with pytest.raises(GeobenchError, match=r"line 2: 'dense forest' could be one .*spaces=join.*spaces=separate"):
        read_photos(photos)
    assert [read_photos(photos, spaces=own)["a/p00.png"][0] for own in ("join", "separate")] == [
        ("dense forest",),
        ("dense", "forest"),
    ]

    flags().assign(label=["town", "field"] * 8).to_csv(photos / "t.csv")
    with pytest.raises(GeobenchError, match=r"'label' or the 0/1 columns cars, road.*labels=label.*ignore=label"):
        read_photos(photos)
    assert read_photos(photos, ignore="label") == TRUTH
    assert read_photos(photos, labels="Label")["a/p00.png"][0] == ("town",)

    flags().assign(clouds=[0] * 15 + [3]).to_csv(photos / "t.csv")
    with pytest.raises(GeobenchError, match=r"line 17: the label 'clouds' is '3'.*ignore=clouds"):
        read_photos(photos)
    assert read_photos(photos, ignore="clouds") == TRUTH


def test_an_unused_column_is_named_once_in_a_run(photos, caplog):
    frame().assign(Pilot="A", checked=1).to_csv(photos / "t.csv")
    run_tiny("prior", photos, "photos")
    assert [caplog.text.count(name) for name in ("'Pilot'", "'checked'", "'split'", "#1")] == [1, 1, 0, 0]


def by_split(photos):
    for split, table in flags().groupby("split"):
        table.drop(columns="split").to_csv(photos / f"labels_{split}.csv", index=False)
    flags().to_csv(photos / "sample_submission.csv")


def by_scene(photos):
    (photos / "labels").mkdir()
    for scene, table in flags().groupby(flags()["image"].str[0]):
        table.assign(image=table["image"].str[2:]).to_csv(photos / f"labels/{scene}.csv", index=False)


def beside_others(photos):
    flags().to_excel(photos / "t.xlsx")
    pd.DataFrame({"id": range(4), "name": NAMES}).to_csv(photos / "classes.csv", index=False)
    (photos / "README.txt").write_text("Each image has labels.\nThe table lists them all.\n")


def a_line_for_each_label(photos):
    frame(list).rename(columns={"labels": "label"}).explode("label").to_csv(photos / "t.csv", index=False)


def aligned_columns(photos):
    (photos / "t.txt").write_text(flags().to_string(index=False))


@pytest.mark.parametrize("write", [by_split, by_scene, beside_others, a_line_for_each_label, aligned_columns])
def test_tables_as_downloads_lay_them_out(photos, write):
    write(photos)
    assert read_photos(photos) == TRUTH


def test_two_tables_that_could_be_meant_are_named(photos):
    for name in ("first.csv", "second.csv"):
        frame().to_csv(photos / name)
    with pytest.raises(GeobenchError, match=r"first\.csv and second\.csv"):
        read_photos(photos)
    assert read_photos(photos, table="second.csv") == TRUTH


def test_validation_rows_beside_test_rows_neither_train_nor_test(photos, caplog):
    table = frame()
    table.loc[[1, 2, 4], "split"] = ["val", "Valid", "validation"]
    table.to_csv(photos / "t.csv")
    assert read_photos(photos).keys() == TRUTH.keys() - {"b/p01.png", "a/p02.png", "a/p04.png"}
    assert "The 3 val rows" in caplog.text
    assert run_tiny("prior", photos, "photos", validation=True).data.splits["val_photos"].queries == 3


@pytest.mark.parametrize("wide_rows", [0, 20])
def test_memory_follows_the_cells_that_are_written(photos, wide_rows, monkeypatch):
    """Padded to the header, they would take 160 MB."""
    monkeypatch.setattr(tables, "_CELLS_PER_CHUNK", 500_000)
    rows = ["a/p00.png,1"] * 20_000
    rows[: 1000 * wide_rows : 1000] = ["a/p00.png,1" + ",0" * 999] * wide_rows
    (photos / "t.csv").write_text("\n".join(["image," + ",".join(f"c{n}" for n in range(1000)), *rows]))
    tracemalloc.start()
    try:
        assert Photos(Photos.configure({}), photos / "t.csv").train()[0].labels == ("c0",)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'image,labels\na/p00.png,cars\nb/p01.png,"road\na/p02.png,cars\n', "line 3: a quotation mark"),
        (b"image,labels,Labels\na/p00.png,a,b\n", "'labels' stands twice"),
        (b"a/p00.png,cars\nb/p01.png,road\n", "needs a header line"),
        (b"image,labels\na/p00.png,caf\xe9\n", "not UTF-8"),
        (b"image,labels\na/p00.png,cars\na/p00.png,road\n", "line 3: .* earlier line"),
        (b"image,labels\n\n\nb/p00.png,cars\n", "line 4: there is no image"),
        (b"image,cars,valid\na/p00.png,1,0\n", "a label or the split"),
        (b"image,labels\n", "has no labels"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(photos, content, message):
    (photos / "t.csv").write_bytes(content)
    with pytest.raises(GeobenchError, match=message):
        read_photos(photos)

import gzip
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

import geobench
from fakes import write_picture
from geobench.api import GeobenchError
from helpers import run_tiny
from processes import printed

NAMES = ["b.jpeg", "C.jpeg", "a.jpeg"]
FILES = {"queries": "queries", "gallery": "gallery", "order": "order.txt"}


def write_challenge(names=NAMES):
    """Query n is a copy of the gallery's image n."""
    for place in range(12):
        write_picture(Path(f"gallery/tile.{place}.jpg"), place)
    for place, name in enumerate(names):
        write_picture(Path("queries", name), place)
    Path("order.txt").write_text("".join(f"{name}\n" for name in names))


@pytest.mark.parametrize("listing", ["u160k_query_drone", "uavm2025_query_street"])
def test_lines_follow_the_real_order_files(shared, university, listing):
    names = gzip.decompress((shared / f"data/listings/{listing}_masked.txt.gz").read_bytes()).decode().split()[:8]
    write_challenge(names)
    file = geobench.answer(run=run_tiny("frozen", university).id, **FILES, to="answer.txt")
    assert [line.split("\t")[0] for line in file.read_text().splitlines()] == [f"tile.{n}" for n in range(8)]


def test_the_zip_holds_ten_bare_names_for_each_query_and_nothing_else(university):
    write_challenge()
    Path("order.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join([*NAMES, "", ""]).encode())
    run, expected = run_tiny("frozen", university).id, ""
    for name in NAMES:
        matches = geobench.locate(f"queries/{name}", run=run, gallery="gallery", top=10)
        expected += "\t".join(Path(match.image).name.removesuffix(".jpg") for match in matches) + "\n"
    assert (expected.count("\t"), expected[:7]) == (27, "tile.0\t")
    printed("answer", "--run", run, *(f"--{key}={value}" for key, value in FILES.items()), "--to", "up/mine.zip")
    with ZipFile("up/mine.zip") as archive:
        assert (archive.namelist(), archive.read("answer.txt")) == (["answer.txt"], expected.encode())
    assert geobench.answer(run=run, **FILES, to="mine.txt").read_bytes() == expected.encode()


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (b"a.jpeg\nb.jpeg\nC.jpeg\nd.jpeg", "lacks 1 of the 4 names, such as 'd.jpeg'. Check"),
        (b"a.jpeg\nb.jpeg", "disagree: the file does not name 1 of the images, such as 'C.jpeg'"),
        (b"a.jpeg\nb.jpeg\nc.jpeg", "'c.jpeg', and .* 'C.jpeg'"),
        (b"a.jpeg\nb.jpeg\nC.jpeg\na.jpeg", "'a.jpeg' more than once"),
        (b"\n", "is empty"),
        (gzip.compress(b"a.jpeg", mtime=0), "unpack it"),
    ],
)
def test_an_order_file_that_does_not_fit_is_refused_before_any_work(order, message):
    write_challenge()
    Path("order.txt").write_bytes(order)
    with pytest.raises(GeobenchError, match=message):
        geobench.answer(run="absent", **FILES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "answer.csv"}, r"\.zip or \.txt"),
        ({"to": "order.txt"}, "would replace the order file"),
        ({"order": "absent.txt"}, "Cannot read the order file"),
        ({"queries": "absent"}, "query folder absent does not exist"),
        ({"queries": "twice"}, "are named C.jpeg"),
        ({"gallery": "queries"}, "names 10 gallery images, but queries holds 3"),
        ({"gallery": "twice"}, "cannot tell them apart"),
    ],
)
def test_other_mistakes_are_named(options, message):
    write_challenge()
    for copy in range(4):
        shutil.copytree("queries", f"twice/{copy}")
    with pytest.raises(GeobenchError, match=message):
        geobench.answer(run="absent", **FILES | options)

import gzip
import shutil

import pytest

from fakes import write_picture
from geobench.api import GeobenchError, Sample
from geobench.engine.decoding import Header
from geobench.pipeline.data import differences_from
from geobench.results.cache import FileFacts
from geobench.tasks import load_task
from helpers import run_tiny, values

LISTINGS = {
    "drone2sat_queries": "query_drone",
    "drone2sat_gallery": "gallery_satellite",
    "sat2drone_queries": "query_satellite",
    "sat2drone_gallery": "gallery_drone",
}


def real_names(shared, folder):
    return gzip.decompress((shared / f"data/listings/u1652_{folder}.txt.gz").read_bytes()).decode().split()


def test_runs_at_the_real_size_and_is_marked_as_not_official(shared, tmp_path):
    for folder in LISTINGS.values():
        for name in real_names(shared, folder):
            path, place = tmp_path / "data" / name, int(name.split("/")[2])
            source = tmp_path / f"{place}.jpg"
            if not source.exists():
                write_picture(source, place)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(source)
    record = run_tiny("frozen", tmp_path / "data")
    shapes = {name: (info.queries, info.gallery, info.distractors) for name, info in record.data.splits.items()}
    assert shapes == {"drone2sat": (37_855, 951, 250), "sat2drone": (701, 51_355, 13_500)}
    assert record.score("recall_at_1", "drone2sat").value > 99  # every view of a place is the same picture
    assert record.data.official is False
    assert all("not 512 x 512 px" in text for text in record.data.differences)


@pytest.mark.parametrize(("part", "folder"), LISTINGS.items())
def test_only_the_real_names_counts_and_dimensions_are_official(shared, tmp_path, part, folder):
    release, names = load_task("university1652").release, real_names(shared, folder)

    def differences(names, side=512):
        samples = [Sample(name, "view", "place", tmp_path) for name in names]
        return " ".join(
            differences_from(release, part, samples, {tmp_path: FileFacts(None, Header(side, side, "JPEG"))})
        )

    assert differences(names) == ""
    assert f"not {len(names):,}" in differences(names[1:])
    assert "other file names" in differences(["renamed.jpg", *names[1:]])
    assert "not 512 x 512" in differences(names, side=256)


def test_needs_only_the_folders_that_the_run_uses(university, caplog):
    for folder in ("train", "test/query_satellite", "test/gallery_drone"):
        shutil.rmtree(university / folder)
    assert {score.split for score in run_tiny("frozen", university).scores} == {"drone2sat"}
    assert "sat2drone needs test/query_satellite and test/gallery_drone" in caplog.text
    with pytest.raises(GeobenchError, match=r"train.satellite"):
        run_tiny("sdpl", university)


@pytest.mark.parametrize("data", [None, "absent", "."])
def test_without_data_says_how_to_get_it_and_where_to_put_it(data):
    with pytest.raises(GeobenchError, match=r"(?s)Request\.md.*\$GEOBENCH_DATA/University-Release"):
        run_tiny("frozen", data)


def test_a_download_as_people_have_it_gives_the_clean_result(university, tmp_path, monkeypatch):
    clean = run_tiny("frozen", university)
    messy = shutil.copytree(university, tmp_path / "données 2/university-1652/University-Release")
    for litter in (".DS_Store", "0000/._image-01.jpeg", "0000/Thumbs.db", "__MACOSX/0000/image-01.jpeg"):
        (messy / "test/query_drone" / litter).parent.mkdir(parents=True, exist_ok=True)
        (messy / "test/query_drone" / litter).write_text("litter")
    (messy / "test/gallery_drone/1209").mkdir()
    (messy / "test/query_drone/0001/image-01.jpeg").rename(messy / "test/query_drone/0001/image-01.JPEG")
    (messy / "test/query_drone/0002").rename(messy / "test/query_drone/2")
    (messy / "test").rename(messy / "Test")
    (tmp_path / "données 2/other").mkdir()
    monkeypatch.setenv("GEOBENCH_DATA", str(tmp_path / "données 2"))
    found = run_tiny("frozen", None, out="other")
    assert (found.data, values(found.scores)) == (clean.data, values(clean.scores))


@pytest.mark.parametrize("misplaced", ["stray.jpg", "0000/more/image-04.jpeg"])
def test_a_misplaced_image_is_not_skipped_in_silence(university, misplaced):
    write_picture(university / "test/query_drone" / misplaced, 0)
    with pytest.raises(GeobenchError, match=misplaced.split("/image")[0]):
        run_tiny("frozen", university)

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import geobench
from fakes import write_picture
from geobench.api import GeobenchError
from geobench_tasks.places import Places
from helpers import run_tiny
from processes import cli

PLACES = ("0007", "7", "café", "NA", "1e3", "x y")
HEADER = "path,place,view,split,latitude,longitude"


@pytest.fixture
def flights(tmp_path):
    """Places lie 0.0002 degrees apart, from south to north. The last two are for training."""
    root, lines = tmp_path / "flights", [HEADER]
    for number, place in enumerate(PLACES):
        split = "train" if number > 3 else "test"
        for view, name in (("satellite", "tile.png"), ("drone", "a.png"), ("drone", "b.png")):
            write_picture(root / f"{split}/{view}/{place}/{name}", number, ord(name[0]))
            lines.append(f"{split}/{view}/{place}/{name},{place},{view},{split},{30.32 + number * 2e-4:.4f},120.38")
    (root / "manifest.csv").write_text("\n".join(lines) + "\n")
    return root


def listed(root):
    dataset = Places(Places.configure({}), root)
    return dataset.train(), dataset.test()


def test_a_manifest_and_a_tree_are_one_task_with_the_error_in_metres(flights):
    shutil.copy(flights / "test/satellite/7/tile.png", flights / "test/drone/0007/a.png")
    record = run_tiny("lpn", flights / "manifest.csv", "places", {"batch_size": 2})
    errors = {score.metric: score.value for score in record.position_errors if score.split == "drone2sat"}
    assert errors == pytest.approx({"mean_error_metres": 22.2639 / 8, "median_error_metres": 0}, abs=1e-4)
    assert record.data.splits["drone2sat"].places == 4
    assert "mean error, m" in Path("geobench-out/leaderboards/places.md").read_text()

    rows = [line.split(",") for line in (flights / "manifest.csv").read_text().splitlines()]
    (flights / "manifest.csv").write_text("\n".join(",".join([row[1], *row[4:]]) for row in rows))
    assert run_tiny("lpn", flights, "places", {"batch_size": 2}).id == record.id


def test_a_tree_without_a_split_keeps_places_apart(flights):
    (flights / "test/drone/NA").rename(flights / "unflown")
    train, splits = listed(flights / "test")
    tested = {sample.place for sample in splits["drone2sat"].gallery}
    assert len(tested) == 2
    assert tested.isdisjoint(sample.place for sample in train)
    everything = run_tiny("frozen", flights / "test", "places", {"task.train_share": 0}).data.splits
    assert (everything["drone2sat"].distractors, everything["sat2drone"].queries) == (1, 3)


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace("30.", "30,").replace("120.", "120,"),
        lambda text: text.replace("120.38", '"120,38"'),
        lambda text: text.replace("120.38", "120.38° E").replace(",", " , "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace(HEADER, "File Name,PLACE,View,Split,Lat (deg),LON").replace(",drone", ",Drone"),
        lambda text: text.replace("\n", "\n\n,,,,,\n"),
        lambda text: "Flights of May, by place\n\n" + text,
        lambda text: "\n".join([HEADER, *reversed(text.splitlines()[1:])]),
        lambda text: unicodedata.normalize("NFD", text).replace(".png", ".PNG"),
    ],
)
def test_a_manifest_as_people_save_it_gives_the_clean_samples(flights, form):
    clean, file = listed(flights), flights / "manifest.csv"
    file.write_bytes(form(file.read_text()).encode())
    assert listed(flights) == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("test/drone/7/c.png,7,drone,test,1,2", "line 20: there is no image"),
        ("a.png,7,drone,test,1,2", "line 20: 'a.png' could be"),
        ("test/drone/7/a.png,0007,drone,test,1,2", "line 20: .* another place"),
        ("test/drone/7/a.png,7,street,test,1,2", "line 20: .* 'street'"),
        ("test/drone/7/a.png,7,drone,later,1,2", "line 20: the split is 'later'"),
        ("test/drone/7/a.png,7,drone,test,120.38,30.32", "line 20: the latitude is '120.38'"),
        ("test/drone/7/a.png,7,drone,test,30,32,120,38", "line 20: it has 8 cells"),
        ("test/drone/7/a.png,,drone,test,1,2", "line 20: the place is empty"),
    ],
)
def test_an_ambiguous_line_is_named(flights, line, message):
    with (flights / "manifest.csv").open("a") as file:
        file.write(line)
    with pytest.raises(GeobenchError, match=rf"manifest\.csv, {message}"):
        listed(flights)


def test_a_tree_as_people_have_it_gives_the_clean_result(flights, tmp_path):
    (flights / "manifest.csv").unlink()
    clean = run_tiny("frozen", flights, "places")
    messy = shutil.copytree(flights, tmp_path / "mes données/export 2")
    for litter in (
        ".DS_Store",
        "7/._a.png",
        "7/Thumbs.db",
        "__MACOSX/7/a.png",
        "7/.ipynb_checkpoints/a-checkpoint.png",
    ):
        (messy / "test/drone" / litter).parent.mkdir(parents=True, exist_ok=True)
        (messy / "test/drone" / litter).write_text("litter")
    (messy / "test/drone/empty").mkdir()
    (messy / "test/drone/7/a.png").rename(messy / "test/drone/7/A.PNG")
    (messy / "test/drone/café").rename(messy / unicodedata.normalize("NFD", "test/drone/café"))
    shutil.rmtree(messy / "test/satellite")
    (messy / "test/satellite").symlink_to(flights / "test/satellite")
    before = sorted(messy.rglob("*"))
    for path in before:
        path.chmod(0o555)
    found = run_tiny("frozen", messy.parent, "places", out="other")
    assert (found.id, found.scores) == (clean.id, clean.scores)
    assert sorted(messy.rglob("*")) == before


def turned(image):
    exif = Image.Exif()
    exif[274] = 6
    return image.rotate(90, expand=True), {"exif": exif}


@pytest.mark.parametrize(
    "form",
    [
        lambda image: (image.convert("L"), {}),
        lambda image: (image.convert("L").convert("P"), {}),
        lambda image: (image.convert("CMYK"), {}),
        lambda image: (Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257), {}),
        lambda image: (Image.merge("RGBA", [*image.split(), image.split()[0]]), {}),
        turned,
    ],
)
def test_each_image_form_gives_the_clean_descriptor(tmp_path, form):
    grey = Image.open(write_picture(tmp_path / "clean.png", 0)).convert("L").convert("RGB")
    grey.save("clean.png")
    image, options = form(grey)
    image.save("other.tif", **options)
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32}
    np.testing.assert_allclose(
        *geobench.embed("frozen", ["clean.png", "other.tif"], settings=settings).features, atol=1e-6
    )


def test_any_folder_of_photos_with_a_table_is_a_task(tmp_path, caplog):
    root, lines = tmp_path / "wrap/mine", ["image,=1+1,b|c"]
    for number in range(40):
        write_picture(root / f"{number}.jpg", number % 2, number)
        lines.append(f"{number}.jpg,{number % 2},{1 - number % 2}")
    (root / "labels.csv").write_text("\n".join(lines[:-1]))
    record = run_tiny("probe", root.parent, "photos")
    assert (record.score("map", "test").value, record.training.images) == (100, 20)
    assert "39.jpg, are not in the table" in caplog.text
    (root / "labels.csv").write_text("\n".join([*lines, "3.jpg,maybe,0"]))
    with pytest.raises(GeobenchError, match=r"line 42: .* 'maybe'"):
        run_tiny("probe", root, "photos")


def test_check_finds_every_fault_of_a_dataset(university):
    def check():
        return cli("check", "--task", "university1652", "--data", university)

    sound = check()
    assert (sound.returncode, "FAIL" in sound.stdout, "12 images, not 37,855" in sound.stdout) == (0, False, True)
    (university / "train/drone/0840/image-01.jpeg").write_text("not an image")
    cut = university / "test/gallery_drone/0001/image-02.jpeg"
    cut.write_bytes(cut.read_bytes()[:-100])
    shutil.rmtree(university / "test/gallery_satellite/0002")
    write_picture(university / "train/drone/0003/extra.jpeg", 50)
    shutil.copy(university / "test/query_drone/0000/image-01.jpeg", university / "train/drone/0841/copy.jpeg")
    faulty = check()
    assert (faulty.returncode, faulty.stdout.count("FAIL")) == (1, 4)
    for detail in (
        "2 unreadable",
        "3 without one",
        "1 shared:\n        0003",
        "0841/copy.jpeg = test/query_drone/0000",
    ):
        assert detail in faulty.stdout


def test_locate_gives_matches_with_coordinates_and_a_picture(flights):
    record, photo = run_tiny("frozen", flights, "places"), flights / "test/drone/café/a.png"
    done = cli("locate", photo, "--run", record.id, "--gallery", flights / "manifest.csv", "--json")
    best, *others = json.loads(done.stdout)
    assert (best["place"], best["latitude"], best["longitude"], len(others)) == ("café", 30.3204, 120.38, 4)
    assert best["spacing"] == pytest.approx(22.26, abs=0.01)
    assert Image.open("geobench-out/locate.png").width > 1000
    matches = geobench.locate(flights / "test/drone", run=record, gallery=flights / "test/satellite", top=1)
    assert [match.place for match in matches] == [Path(match.photo).parent.name for match in matches]

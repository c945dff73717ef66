"""Tables of places and their coordinates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geobench
from fakes import write_picture
from geobench.api import GeobenchError
from geobench.api.coordinates import degrees
from geobench_tasks.places import Places
from helpers import run_tiny
from table_forms import WRITERS

POSITIONS = {f"{view}/{n}.png": (-33.9 + n / 971, -70.6 - n / 977) for view in ("drone", "satellite") for n in range(4)}


def write_images(root):
    for number, name in enumerate(POSITIONS):
        write_picture(root / name, number, size=16)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("manifests"))


@pytest.fixture
def places(tmp_path):
    return write_images(tmp_path / "places")


def read_positions(path):
    split = Places(Places.configure({}), path).test()["drone2sat"]
    return {sample.id: sample.coordinates for sample in (*split.queries, *split.gallery)}


def manifest(**columns):
    paths = pd.Series(list(POSITIONS))
    parts = {"path": paths, "place": paths.str[-5], "view": paths.str[:-6], "split": "test"}
    return pd.DataFrame(parts | {name: [write(*at) for at in POSITIONS.values()] for name, write in columns.items()})


def sexagesimal(form, letters):
    def write(value):
        whole, minutes = divmod(abs(value) * 60, 60)
        return form.format(
            d=int(whole), m=int(minutes), s=minutes % 1 * 60, dm=minutes, h=letters[value < 0], v=abs(value)
        )

    return write


FORMS = ["{d}°{m}'{s:.5f}\"{h}", "{d} deg {m}' {s:.5f}\" {h}", "{h} {d}° {dm:.7f}'", "{d},{dm:.7f}{h}", "{v:.9f}° {h}"]
FORMS += ["{d}:{m}:{s:.5f} {h}", "{d} {m} {s:.5f} {h}", "{d}d{m}m{s:.5f}s{h}", "{d}º {m}\u2032 {s:.5f}\u2033 {h}"]


@given(st.floats(-90, 90), st.sampled_from(FORMS), st.sampled_from(["NS", "ns", ("North", "South")]))
def test_degrees_in_any_notation(value, form, letters):
    assert degrees("latitude", sexagesimal(form, letters)(value)) == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize(
    "text", ["91", "39 61 0", "39.5 30", "12 E", "-12 S", "inf", "north", "3946.27 N", "1.234.567"]
)
def test_what_is_no_latitude_is_refused(text):
    with pytest.raises(ValueError, match="the latitude is"):
        degrees("latitude", text)


LATITUDE, LONGITUDE = (lambda lat, lon: lat), (lambda lat, lon: lon)
EXIFTOOL = sexagesimal(FORMS[1], "NS"), sexagesimal(FORMS[1], "EW")
NAMED_AXES = [
    ("lat", "lng"),
    ("GPSLatitude", "GPSLongitude"),
    ("Composite:GPSLatitude#", "Composite:GPSLongitude#"),
    ("Y", "X"),
]
NAMED_AXES += [
    ("OSD.latitude", "OSD.longitude"),
    ("Latitude [deg]", "longtitude"),
    ("ycoord", "xcoord"),
    ("lat_dd", "lon_dd"),
]


@given(
    columns=st.sampled_from(
        [
            *({north: LATITUDE, east: LONGITUDE} for north, east in NAMED_AXES),
            {"GPSLatitude": lambda lat, lon: EXIFTOOL[0](lat), "GPSLongitude": lambda lat, lon: EXIFTOOL[1](lon)},
            {"GPSPosition": lambda lat, lon: f"{EXIFTOOL[0](lat)}, {EXIFTOOL[1](lon)}"},
            {"GPSPosition": lambda lat, lon: f"{lat} {lon}"},
            {"WKT": lambda lat, lon: f"POINT Z ({lon} {lat} 12)"},
            {"latitude": LATITUDE, "longitude": LONGITUDE, "X": lambda *_: 594794.4, "Y": lambda *_: 4402954.2},
            {
                "GPSLatitude": lambda lat, lon: -lat,
                "GPSLatitudeRef": lambda *_: "South",
                "GPSLongitude": lambda lat, lon: -lon,
                "GPSLongitudeRef": lambda *_: "W",
            },
        ]
    ),
    writer=WRITERS,
)
def test_one_manifest_in_any_form_reads_the_same(root, columns, writer):
    writer[1](manifest(**columns), file := root / writer[0])
    found = read_positions(file)
    np.testing.assert_allclose([found[name] for name in POSITIONS], list(POSITIONS.values()), rtol=0, atol=1e-7)


@pytest.mark.parametrize("scale", [1e4, 1e3 / 7])
def test_x_and_y_in_metres_are_named_and_never_read_as_degrees(root, caplog, scale):
    manifest(X=lambda lat, lon: (lon + 70.6) * scale * 9, Y=lambda lat, lon: (lat + 33.9) * scale * 25).to_csv(
        file := root / "t.csv"
    )
    assert set(read_positions(file).values()) == {None}
    assert "X and Y do not look like degrees" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="lon"), "the column longitude is missing"),
        (lambda table: table.assign(lat=[1, 1, 0, *[1] * 5], lon=[1, 1, 0, *[1] * 5]), "line 4: it lies at 0, 0"),
        (lambda table: table.assign(lat=[1, None, *[1] * 6]), "line 3: it has only one"),
        (lambda table: table.rename(columns={"lat": "drone_lat"}).assign(center_lat=1), "drone_lat and center_lat"),
        (lambda table: table.assign(note="a\nb", view=["drone"] * 7 + ["street"]), "line 17: .* 'street'"),
        (lambda table: table.drop(columns="view"), "needs a column named view"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(root, change, message):
    change(manifest(lat=LATITUDE, lon=LONGITUDE)).to_csv(file := root / "t.csv", index=False)
    with pytest.raises(GeobenchError, match=message):
        read_positions(file)


def test_a_run_names_a_query_without_a_match(places, caplog):
    table = manifest()
    table.loc[2, "place"] = "typo"
    table.to_csv(places / "t.csv")
    run_tiny("frozen", places, "places")
    assert "1 without one: drone/2.png" in caplog.text


def test_a_map_given_as_the_gallery_is_called_one(places):
    manifest().to_csv(file := places / "t.csv")
    record = run_tiny("frozen", file, "places")
    write_picture(photo := Path("photos/p00.png").absolute(), 0, size=16)
    with pytest.raises(GeobenchError, match="cut into tiles"):
        geobench.locate(photo.parent, run=record, gallery=photo)

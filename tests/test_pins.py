import json

import pytest

import pins
from geobench.identity import released_digests
from geobench_plugins.crossview import partition
from geobench_plugins.crossview.sdpl import Sdpl

PINNED = json.loads(pins.PINS.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pins")


@pytest.mark.parametrize("name", pins.built_ins())
def test_a_built_in_computes_what_its_version_pins(name, folder):
    now, pinned = pins.measure(name, folder), PINNED.get(name)
    assert pins.broken_promise(name, pinned, now) is None
    assert pinned and (now["version"], len(now["sketches"])) == (pinned["version"], len(pinned["sketches"])), (
        "make pins"
    )


def test_the_package_ships_the_digests_of_its_source():
    assert released_digests() == pins.source_digests(), "Run `make pins`."


def test_other_arithmetic_cannot_be_released_until_the_version_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "GEM_POWER", 3.1)
    monkeypatch.setattr(Sdpl, "presets", {})
    monkeypatch.setattr(pins, "_VARIANTS", {})
    pinned = PINNED["method sdpl"] | {"sketches": {"default": PINNED["method sdpl"]["sketches"]["default"]}}
    assert "version is still 1" in pins.broken_promise("sdpl", pinned, pins.measure("method sdpl", tmp_path))
    monkeypatch.setattr(Sdpl, "version", 2)
    assert pins.broken_promise("sdpl", pinned, pins.measure("method sdpl", tmp_path)) is None

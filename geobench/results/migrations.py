"""Reads what earlier formats stored as today's. The files themselves are never changed."""

import re
from functools import cache
from typing import Any

from geobench.api import Protocol
from geobench.registry import installed
from geobench.results.record import ProtocolInfo

# Format 1 knew code by a hash of its syntax trees. These start the hashes of the methods of 0.2.0, which compute what
# their version 1 does, under Python 3.11 to 3.14.
_RELEASED_SOURCES = """
0fe3b623 93c116b9 42ff233d a40f084b e76fd394 b5d3fc8b bf1b2fd8 e9f0c6a5 1f787b7a b00394c6 aea96ce2 104ceb9e e9670c05
99edc5b4 c437bad0 ffc3a4bd b4464eda 698f63a7 715035ed ff074335 bb0e5152 1e3dc4c0 2e622fdf 3fc7584c 3b1290f0 e7e033f6
d10cc656 ba097f1b e2977966 8e1e8cc6 de7ea540 1a84a155 332ccc41 7a442acc 38ef4f46 3d0ab5fb 3f6fc50a fa6be520 9dab06b5
e3f976a4 599842a9 9faa055d 267de25c 0611b4b0 083361a5 4ce71014 386ec949 c920a6c0
"""


def migrate_record(values: dict[str, Any]) -> dict[str, Any]:
    if "protocol" in values:
        return values
    source = values["method"]["source"][:8]
    values["method"]["code"] = "v1" if source in _RELEASED_SOURCES.split() else source
    values["protocol"] = _protocol(values["task"]["protocol"])
    for name, condition in values["conditions"].items():
        settings = condition["settings"]
        if {"x", "y"} <= settings.keys() and name.count("=") == 2:  # any other setting is at its default
            condition["displacement"] = settings["x"], settings["y"]
    return values


@cache
def _protocol(name: str) -> ProtocolInfo:
    return ProtocolInfo.of(installed().find("protocol", name).load(Protocol), "v1")


def migrate_checkpoint(values: dict[str, Any]) -> dict[str, Any]:
    if decisions := values.pop("decisions", None):
        values |= {"labels": decisions["labels"], "suspects": decisions.pop("suspects"), "calibration": decisions}
    return values


def device_type(hardware: str) -> str:
    """Which format 1 recorded only in words."""
    return "cpu" if re.search(r"threads?$", hardware) else "mps" if hardware.endswith("MPS") else "cuda"

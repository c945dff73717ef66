"""What a user waits for: no long silence, and no PyTorch for an answer that is stored."""

import io
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import timm
import torch

import geobench
from fakes import write_picture
from geobench.api import Method
from geobench.engine import progress
from geobench.results.store import Store
from helpers import TINY, run_tiny, set_flags
from processes import printed


class Heard(io.StringIO):
    """Standard error, with an event for each write that holds `text`."""

    def __init__(self, text):
        super().__init__()
        self.text, self.said = text, threading.Semaphore(0)

    def write(self, text):
        if self.text in text:
            self.said.release()
        return super().write(text)


@pytest.mark.parametrize(("stage", "text"), [("fit", "Fitting... ("), ("embed", "drone2sat clean")])
def test_a_stage_that_says_nothing_is_spoken_for(university, own_registry, monkeypatch, stage, text):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.05)
    monkeypatch.setattr(sys, "stderr", heard := Heard(text))
    waits = []

    class Slow(Method):
        def wait(self, now):
            if now == stage and not waits:
                waits.extend(heard.said.acquire(timeout=30) for _ in range(3))

        def fit(self, training):
            self.wait("fit")

        def embed(self, images):
            if not isinstance(progress._activities[-1], str):
                self.wait("embed")
            return [images.read(index, 2).ravel() for index in range(len(images))]

    geobench.run(Slow, "university1652", data=university, mlflow=False)
    assert waits == [True] * 3


def command(*arguments, prefix=()):
    """What it prints, and whether it imported torch or MLflow."""
    script = "import atexit, sys; from geobench.cli.main import main; "
    script += "atexit.register(lambda: print(bool({'torch', 'mlflow'} & sys.modules.keys()))); main()"
    done = subprocess.run([*prefix, sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *lines, imported = done.stdout.splitlines()
    return json.loads("".join(lines)) if "--json" in arguments else lines, imported == "True"


def test_a_repeat_imports_no_torch_and_still_notices_every_change(university):
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    settings = TINY | {"pretrained": True, "backbone_weights": "weights.pth", "epochs": 1, "batch_size": 3}
    run = [
        "run",
        "--method",
        "instance",
        "--task",
        "university1652",
        "--data",
        university,
        "--json",
        *set_flags(settings),
    ]
    # Only first answers may come from a fork, since a process that has imported timm looks for no stored one.
    first = json.loads(printed(*run))
    assert command(*run) == (first, False)

    gallery = university / "test/gallery_satellite"
    locate = ["locate", university / "test/query_drone/0000", "--run", first["id"], "--gallery", gallery, "--json"]
    matches = json.loads(printed(*locate))
    assert command(*locate) == (matches, False)
    shutil.copy(matches[0]["photo"], gallery / "copy.jpg")
    assert command(*locate)[0][0]["place"] == "copy"
    (gallery / "copy.jpg").unlink()

    write_picture(university / "train/drone/0840/more.jpeg", 77)
    second, _ = command(*run)
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    assert len({first["id"], second["id"], command(*run)[0]["id"]}) == 3


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="root can write anywhere")
def test_a_read_only_output_folder_can_be_reported_and_searched(university):
    record = run_tiny("frozen", university)
    for path in (Path("geobench-out"), *Path("geobench-out").rglob("*")):
        path.chmod(0o555)
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    assert subprocess.run([*prefix, "touch", "geobench-out/new"], capture_output=True).returncode
    command("report", "--to", "page.html", prefix=prefix)
    assert "leaves out" not in Path("page.html").read_text()
    views = university / "train/drone/0840", "--gallery", university / "train/satellite"
    assert len(command("locate", *views, "--run", record.id, "--to", "found.png", "--json", prefix=prefix)[0]) > 1


def test_a_run_that_waits_for_another_says_so(monkeypatch):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.05)
    monkeypatch.setattr(sys, "stderr", heard := Heard("Waiting for another run"))

    def second():
        with progress.never_silent(), Store().lock("shared"):
            pass

    with Store().lock("shared"):
        (thread := threading.Thread(target=second)).start()
        assert heard.said.acquire(timeout=30)
    thread.join()

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import geobench
from geobench.api.config import parse_settings
from geobench.registry import Registry
from geobench_plugins.crossview.sdpl import Sdpl
from helpers import TINY_SDPL, set_flags
from processes import cli, printed


def test_run_then_embed_then_score_agree(university):
    output = printed(
        "run", "--method", "sdpl", "--task", "university1652", "--data", university, "--json", *set_flags(TINY_SDPL)
    )
    record = json.loads(output)
    assert record == json.loads(next(Path("geobench-out/records").glob("*/*.json")).read_text())
    assert set(record["scores"][0]) == {"split", "condition", "metric", "value", "low", "high"}
    assert str(university.parent) not in output
    assert Path("geobench-out/mlflow.db").exists()
    assert record["id"] in cli("leaderboard").stdout

    checkpoint = Path("geobench-out") / record["weights"]["checkpoint"]
    folders = [university / "test/query_drone", university / "test/gallery_satellite"]
    assert cli("embed", "--method", "sdpl", "--checkpoint", checkpoint, "--to", "all.npz", *folders).returncode == 0
    with np.load("all.npz") as saved:
        features, labels = saved["features"], [int(Path(path).parent.name) for path in saved["paths"]]
    np.savez(
        "pair.npz", query_f=features[:12], query_label=labels[:12], gallery_f=features[12:], gallery_label=labels[12:]
    )
    scored = {row["metric"]: row["value"] for row in json.loads(cli("score", "pair.npz", "--json").stdout)["scores"]}
    assert scored == {row["metric"]: row["value"] for row in record["scores"] if row["split"] == "drone2sat"}


@pytest.mark.parametrize("command", ["--help", "list", "run --help"])
def test_quick_commands_import_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "geobench", *command.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "timm", "mlflow", "scipy", "pandas", "sklearn"})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --method spdl", "Did you mean 'sdpl'?"),
        ("run --method sdpl --task University1652", "Did you mean 'university1652'?"),
        ("run --method sdpl --set epochs", "KEY=VALUE"),
        ("run --method sdpl --perturb shift:x=far", "x='far'"),
        ("score absent.npz", "absent.npz"),
        ("describe frozn", "Did you mean 'frozen'?"),
        ("leaderboard", "no records"),
        ("compare a b", "no records"),
        ("report --to page.docx", "must end in"),
        ("sweep --method sdpl --method lnp", "Did you mean 'lpn'?"),
        ("ui", "no MLflow store"),
    ],
)
def test_a_mistake_gets_a_short_message(command, message):
    done = cli(*command.split())
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"settings": {"epochs": "-1"}}, "epochs='-1'"),
        ({"settings": {"backbone": "resnet81"}}, "Did you mean 'resnet18'"),
        ({"settings": {"backbone": "resnet18.a1_in2k"}}, "Did you mean 'resnet18.a1_in1k'"),
        ({"preset": "nothing"}, "Unknown sdpl preset"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"seed": -1}, "seed must lie"),
        ({"checkpoint": "absent.safetensors"}, "no checkpoint file"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(geobench.GeobenchError, match=message):
        geobench.run("sdpl", **options)


def test_settings_as_typed():
    typed = ["Image-Size = 64", "decay_at=[70, 110]", "decay_every=None", "backbone=a=b"]
    config = Sdpl.configure(parse_settings(typed))
    assert (config.image_size, config.decay_at, config.decay_every, config.backbone) == (64, (70, 110), None, "a=b")


def test_everything_listed_can_be_described():
    for entry in geobench.list():
        assert f"{entry.kind} {entry.name}: {entry.summary}" in geobench.describe(entry.name)
    assert "1000" in geobench.describe("sdpl")


PLUGIN = """
    import numpy as np
    from geobench.api import Method, hookimpl

    class Thumbnail(Method):
        def embed(self, images):
            print("a chatty plugin")
            rows = np.array([images.read(index, size=4).ravel() - 128.0 for index in range(len(images))])
            return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    @hookimpl
    def register_methods(register):
        register("thumbnail", Thumbnail, "The picture at 4 x 4")
"""


def test_an_outside_plugin_runs_beside_a_broken_one(tmp_path, university):
    site = tmp_path / "site"
    (site / "outside-1.dist-info").mkdir(parents=True)
    (site / "outside-1.dist-info/METADATA").write_text("Name: outside\nVersion: 1\n")
    (site / "outside-1.dist-info/entry_points.txt").write_text("[geobench]\nbroken = absent\noutside = outside\n")
    (site / "outside.py").write_text(textwrap.dedent(PLUGIN))
    command = [
        "run",
        "--method",
        "thumbnail",
        "--task",
        "university1652",
        "--data",
        university,
        "--json",
        "--no-mlflow",
    ]
    done = cli(*command, env={"PYTHONPATH": str(site)})
    assert "Plugin broken failed to load" in done.stderr
    assert json.loads(done.stdout)["scores"][0]["value"] == 100
    assert not Path("geobench-out/mlflow.db").exists()


def test_a_duplicate_name_is_an_error_that_names_both_plugins():
    import geobench_plugins

    registry = Registry()
    for name in ("one", "two"):
        registry.add_plugin(geobench_plugins, name)
    with pytest.raises(geobench.GeobenchError, match="both one and two"):
        registry.find("method", "sdpl")

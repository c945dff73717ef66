import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from mlflow import MlflowClient
from scipy.io import savemat
from typer.main import get_command

import geobench
import released_models
from fakes import write_naip, write_picture, write_ucmerced, write_university1652
from geobench.cli.main import app
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from processes import cli, python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CONTRIBUTING.md"]
COMMANDS = get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [(token.info.split(), token.content) for token in tokens if token.type == "fence"]


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A reader's folder after `make demo`, with a small stand-in for each file that the docs name."""
    folder = tmp_path_factory.mktemp("desk")
    write_university1652(folder / "University-Release")
    write_naip(folder / "urban-tree-detection-data", places=1)
    write_ucmerced(folder / "UCMerced_LandUse")
    write_ucmerced(folder / "my-photos")
    for place in range(16):
        for view, name in enumerate(("satellite", "drone")):
            write_picture(folder / f"my-flights/{name}/{place}/1.jpg", place, view)
    write_picture(folder / "photo.jpg", 1, view=2)
    tiles = (f"my-flights/satellite/{place}/1.jpg,30.{place},120" for place in range(4))
    (folder / "tiles.csv").write_text("\n".join(["path,latitude,longitude", *tiles]))
    torch.save(released_models.resnet_layout(rings=2)[0], folder / "net_119.pth")
    (folder / "opts.yaml").write_text("h: 64")
    rows, labels = np.eye(3), np.arange(3)
    arrays = {"query_f": rows, "query_label": labels, "gallery_f": rows, "gallery_label": labels}
    savemat(folder / "pytorch_result.mat", arrays)
    for name in ("leaderboards", "examples/flight"):
        shutil.copytree(ROOT / name, folder / name)
    demo = re.search(r"\$\(BIN\)/geobench (.*)", (ROOT / "Makefile").read_text())[1]
    done = cli(*demo.split(), "--out", folder / "geobench-out")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(sh|python)\n", page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_quick_commands_run_as_written(page, desk, monkeypatch):
    monkeypatch.chdir(desk)
    printed = ""
    for info, block in blocks(page):
        if len(info) == 2 and "." in info[1]:
            Path(info[1]).write_text(block)
        elif info == ["python"]:
            done = python(block)
            assert done.returncode == 0, done.stderr
        elif info == ["sh"]:
            for program, *arguments in commands(block):
                done = cli(*arguments)
                assert (program, done.returncode) == ("geobench", 0), done.stdout + done.stderr
                printed += done.stdout
    if page.name == "plugins.md":
        assert "| histogram" in printed
        client = MlflowClient(embedded_uri(Store()))
        runs = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
        assert [run.data.params["method"] for run in runs].count("histogram") == 1


@each_page
def test_long_commands_have_valid_options_and_name_what_exists(page):
    installed = {entry.name for entry in geobench.list()}
    for info, block in blocks(page):
        assert info or not re.search(r"^(geobench|make) ", block, re.M), "a command outside a sh block is not checked"
        for words in commands(block) if info == ["sh", "long"] else ():
            assert all((ROOT / word).exists() for word in words if word.startswith("leaderboards/"))
            if "geobench" in words:
                name, *arguments = words[words.index("geobench") + 1 :]
                options = COMMANDS[name].make_context(name, arguments).params
                assert name != "run" or {options["method"], options["task"]} <= installed
            elif words[0] == "make":
                assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_command_and_option_and_the_readme_every_page():
    reference, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/reference.md", "README.md"))
    assert set(re.findall(r"^\| `([a-z]+)[ `]", reference, re.M)) == COMMANDS.keys() <= set(dir(geobench))
    flags = {flag for command in COMMANDS.values() for own in command.params for flag in own.opts + own.secondary_opts}
    assert set(re.findall(r"--[a-z-]+", reference)) - {"--help", "---"} == {flag for flag in flags if flag[0] == "-"}
    assert all(f"({page.relative_to(ROOT).as_posix()}" in readme for page in ROOT.glob("docs/**/*.md"))

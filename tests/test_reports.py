import base64
import csv
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from mlflow import MlflowClient
from PIL import Image

import geobench
from geobench.reports.tables import escape_latex
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench_plugins.protocols import figures
from helpers import TINY_SDPL, cli, run_tiny, set_flags


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_one_command_gives_a_table_like_table_vii(university):
    methods = ["--method", "lpn", "--method", "sdpl/lpn-sfs", "--method", "frozen"]
    options = ["--task", "university1652", "--data", university, "--perturb", "sdpl-shifts", "--no-mlflow"]
    done = cli("sweep", *methods, *options, *set_flags(TINY_SDPL))
    assert (done.returncode, "2 finished, 1 failed" in done.stdout) == (1, True)  # frozen has no epochs
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("shift:")]
    lpn = next(record for record in Store().records() if record.method.name == "lpn")
    assert len(rows) == 25
    for condition, _, _, ap, change, *others in rows:
        expected = lpn.score("ap", "drone2sat", condition).value
        assert (ap, change) == (f"{expected:.2f}", f"({expected - lpn.score('ap', 'drone2sat').value:+.2f})")
        assert len(others) == 4


def test_the_page_holds_every_figure_and_mlflow_gets_them(university):
    record = run_tiny("lpn", university, perturb=["sdpl-shifts-100", "fog"])
    page, *tables = geobench.report()
    assert [path.suffix for path in tables] == [".md", ".csv", ".tex"]
    assert str(university.parent) not in page.read_text()
    links = [
        value
        for _, attributes in Page(page.read_text()).tags
        for k, value in attributes.items()
        if k in ("src", "href")
    ]
    assert all(Image.open(io.BytesIO(base64.b64decode(link.split("base64,")[1]))).width > 400 for link in links)

    client = MlflowClient(embedded_uri(Store()))
    (run,) = client.search_runs([client.get_experiment_by_name("university1652").experiment_id])
    names = {Path(file.path).stem for file in client.list_artifacts(run.info.run_id, "report")}
    assert names >= {"report", "degradation-drone2sat-ap", "shift-map-drone2sat", "cmc", "heat-maps", "perturbations"}
    assert f"top5-sat2drone-{record.id}" in names
    assert len(names) == len(links) + 1

    rows = list(csv.DictReader(tables[1].open()))
    assert [float(row["value"]) for row in rows] == [score.value for score in (*record.scores, *record.retention)]


def test_sheets_show_the_worst_failure_first_and_mark_hits(university, monkeypatch):
    shutil.copy(university / "test/gallery_satellite/0005/0005.jpg", university / "test/query_drone/0002/image-01.jpeg")
    record, titles = run_tiny("frozen", university), []
    monkeypatch.setattr(figures, "heat_maps", lambda report: ())
    monkeypatch.setattr(figures, "show", lambda panel, pixels, title="", colour=None: titles.append(title))
    geobench.report(to="page.html", mlflow=False)
    start = titles.index("query\n0002")
    assert not any(title.startswith("query") for title in titles[:start])
    _, *found, match = titles[start : start + 7]
    assert found[0] == "1: miss\n0005"
    assert ["hit" in title for title in found] == [title.endswith("0002") for title in found]
    assert match.endswith(f"at rank {Store().outcomes(record, 'drone2sat')['rank'].max()}")
    assert titles[-1].endswith("at rank 1")


def test_without_the_images_the_rest_is_still_reported(university, tmp_path, caplog):
    run_tiny("frozen", university)
    university.rename(tmp_path / "moved")
    assert "Images are left out" in geobench.report(to="page.html", mlflow=False)[0].read_text()
    assert "does not exist" in caplog.text
    assert "left out" not in geobench.report(to="page.html", data=tmp_path / "moved", mlflow=False)[0].read_text()


@pytest.mark.parametrize("name", ["=1+1", r"a|b <script>alert(1)</script> $\frac$ 100% _x_"])
def test_a_name_stays_text_in_every_format(university, name):
    record = run_tiny("frozen", university, perturb="shift:x=100").model_copy(update={"name": name})
    html, markdown, table, latex = (path.read_text() for path in geobench.report(record, mlflow=False))
    for page in (Page(html), Page(MarkdownIt("js-default", {"html": True}).render(markdown))):
        assert {name, f"{name} R@1"} <= set(page.texts)
        assert "script" not in {tag for tag, _ in page.tags}
    assert {row["method"] for row in csv.DictReader(io.StringIO(table))} == {"'=1+1" if name == "=1+1" else name}
    assert f"\n{escape_latex(name)} & " in latex


def test_latex_specials_are_escaped():
    assert (
        escape_latex(r"[a|b] <x> 5% \y_$") == r"{[}a\textbar{}b{]} \textless{}x\textgreater{} 5\% \textbackslash{}y\_\$"
    )

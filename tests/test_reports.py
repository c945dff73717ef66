import base64
import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from mlflow import MlflowClient
from PIL import Image

import geobench
from fakes import EXAMPLE
from geobench.commands import report_contents
from geobench.engine import figures as drawing
from geobench.reports.paper import escape_latex
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench_plugins.protocols import figures
from geobench_plugins.protocols.retrieval import Retrieval
from helpers import TINY_SDPL, run_tiny, set_flags
from processes import cli, printed

COMMITTED = Path(__file__).parents[1] / "leaderboards"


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
    assert names >= {
        "report",
        "degradation-drone2sat-ap",
        "shift-map-drone2sat",
        "cmc-drone2sat",
        "heat-maps",
        "perturbations",
    }
    assert f"top5-sat2drone-{record.id}" in names
    assert len(names) == len(links) + 1

    pdfs = {path.stem: path.read_bytes() for path in page.with_name("university1652-figures").iterdir()}
    assert pdfs.keys() == names - {"report"}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in pdfs.values())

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
    assert "leaves out heat maps, sheets of results." in geobench.report(to="page.html", mlflow=False)[0].read_text()
    assert "does not exist" in caplog.text
    assert "leaves out" not in geobench.report(to="page.html", data=tmp_path / "moved", mlflow=False)[0].read_text()


@pytest.mark.parametrize("name", ["=1+1", r"a|b <script>alert(1)</script> $\frac$ 100% _x_"])
def test_a_name_stays_text_in_every_format(university, name):
    record = run_tiny("frozen", university, perturb="shift:x=100").model_copy(update={"name": name})
    html, markdown, table, latex = (path.read_text() for path in geobench.report(record, mlflow=False))
    for page in (Page(html), Page(MarkdownIt("js-default", {"html": True}).render(markdown))):
        assert {name, f"{name} R@1"} <= set(page.texts)
        assert "script" not in {tag for tag, _ in page.tags}
    assert {row["method"] for row in csv.DictReader(io.StringIO(table))} == {"'=1+1" if name == "=1+1" else name}
    assert f"\n\\raggedright {escape_latex(name)} & " in latex.replace(r"\allowbreak{}", "")


def test_latex_specials_are_escaped():
    assert (
        escape_latex(r"[a|b] <x> 5% \y_$") == r"{[}a\textbar{}b{]} \textless{}x\textgreater{} 5\% \textbackslash{}y\_\$"
    )


@pytest.fixture
def drawn(monkeypatch):
    """By name, the figures of each page that is written."""
    found, render = {}, report_contents.render_page

    def keeping(rows, ranked, drawings, notes):
        found.update({own.name: own.figure for own in drawings})
        return render(rows, ranked, drawings, notes)

    monkeypatch.setattr(report_contents, "render_page", keeping)
    return found


def test_a_report_of_chosen_runs_leaves_the_full_report_in_mlflow(university, monkeypatch):
    monkeypatch.setattr(Retrieval, "figures", {})
    first, second, _ = (run_tiny("frozen", university, settings={"image_size": size}) for size in (32, 48, 64))
    full = geobench.report()[0].read_bytes()
    chosen = geobench.report([first, second], to="two.html")[0].read_bytes()
    geobench.report(metrics="R@5", to="other-metric.html")
    client = MlflowClient(embedded_uri(Store()))
    (run,) = client.search_runs(["1"], f"tags.record = '{first.id}'")
    pages = {path.parent.name: path.read_bytes() for path in Store().root.rglob(f"{run.info.run_id}/*/*/report.html")}
    assert (len(pages), pages["report"]) == (3, full)
    assert chosen != full and chosen in pages.values()


def test_the_page_opens_with_the_best_run_and_whether_its_lead_is_real(drawn):
    runs = ["prior", "dmcmf", "dmcmf/s11", "dmcmf/s24"]
    page = geobench.report(runs[:2], task="ucmerced", out=COMMITTED, to="a.html", mlflow=False)[0].read_text()
    assert re.search(r"dmcmf has the best score: mAP 79\.8% \(95% .*Its lead of 60\.\d points over prior is real", page)
    assert page.index("has the best score") < page.index("<table") < page.index("<img")

    text = geobench.report(runs, task="ucmerced", out=COMMITTED, to="b.md")[0].read_text()
    assert "Its lead over dmcmf/s11 may be chance." in text or "Its lead over dmcmf may be chance." in text
    ranks = re.findall(r"^\| (\d)( ≈)? +\| (\S+)", text, re.M)
    assert [own[:2] for own in ranks] == [("1", ""), ("2", " ≈"), ("3", ""), ("4", "")]
    assert [name for *_, name in ranks[2:]] == ["dmcmf/s24", "prior"]


def test_few_curves_carry_their_names_their_units_and_the_scores_themselves(drawn):
    geobench.report(task="ucmerced", out=COMMITTED, metrics="map", to="page.html", mlflow=False)
    swapped = next(own for own in drawn["degradation-test-map"].axes if own.get_title() == "swap-labels")
    assert (swapped.get_xlabel(), drawn["degradation-test-map"].axes[0].get_ylabel()) == (
        "noise rate in training, %",
        "mAP, %",
    )
    assert len({line.get_color() for line in swapped.lines}) == len(swapped.lines) == 6
    names = {text.get_color(): text.get_text() for panel in swapped.figure.axes for text in panel.texts}
    for panel in swapped.figure.axes:
        assert {text.get_color() for text in panel.texts} <= {line.get_color() for line in panel.lines}
    scores = (
        geobench.load_results(COMMITTED, "ucmerced")
        .query("metric == 'map'")
        .groupby(["name", "condition"])
        .value.mean()
    )
    for line in swapped.lines:
        conditions = ("clean", "swap-labels:rate=0.113", "swap-labels:rate=0.3")
        assert line.get_xdata().tolist() == [0, 11.3, 30]
        assert line.get_ydata() == pytest.approx([scores[names[line.get_color()], own] for own in conditions])


def test_names_in_a_short_last_line_leave_the_panels_evenly_spaced(drawn):
    geobench.report(["sdpl", "sample4geo"], task="naip", out=COMMITTED, metrics="R@1", to="page.html", mlflow=False)
    figure = drawn["degradation-drone2sat-recall_at_1"]
    first, second, third = (panel.get_position().x0 for panel in figure.axes[:3])
    assert third - second == pytest.approx(second - first, rel=0.05)
    assert [figure.bbox.containsx(name.get_window_extent().x1) for name in figure.axes[4].texts] == [True, True]


@pytest.mark.parametrize("ends", [[50] * 6, [0, 1, 2, 98, 99, 100], [100] * 6])
def test_the_names_of_curves_that_end_together_do_not_overlap(ends):
    with drawing.style():
        figure, (panel,) = drawing.panels(1, 1, 5, 2.1)
        curves = {f"method {n} " + "with a setting " * (n % 3): panel.plot([0, end])[0] for n, end in enumerate(ends)}
        drawing.label_curves(panel, curves)
        drawing.finish(figure, "", "", "")
        boxes = sorted((text.get_window_extent() for text in panel.texts), key=lambda box: box.y0)
    assert len(boxes) == 6
    assert all(lower.y1 <= upper.y0 for lower, upper in pairwise(boxes))
    assert all(figure.bbox.contains(box.x1, box.y1) for box in boxes)


def test_localization_has_shares_by_distance_and_errors_on_the_map(drawn):
    record = geobench.run("sift", "flight", data=EXAMPLE, mlflow=False)
    geobench.report(to="page.html", mlflow=False)
    metres = record.queries().metres.to_numpy()
    (curve,) = drawn["distance-drone2map"].axes[0].lines
    assert curve.get_ydata() == pytest.approx([100 * (metres < limit).mean() for limit in curve.get_xdata()])
    assert curve.get_ydata()[-1] > 0 and curve.get_ydata()[0] < curve.get_ydata()[-1]
    panel = drawn[f"errors-drone2map-{record.id}"].axes[0]
    lengths = [np.linalg.norm(end - start) for start, end in panel.collections[0].get_segments()]
    assert lengths == pytest.approx(metres[np.isfinite(metres)], rel=0.01, abs=0.01)
    assert panel.images
    assert geobench.report(to="all.pdf")[0].read_bytes().count(b"/Type /Page ") == len(drawn)


def test_latex_has_the_chosen_metrics_with_the_best_in_bold():
    options = {"task": "ucmerced", "out": COMMITTED, "to": "table.tex"}
    printed("report", "prior", "dmcmf", "--metric", "MICRO-F1,map", *(f"--{k}={v}" for k, v in options.items()))
    header, best, other = re.findall(r"^.* & .*", Path("table.tex").read_text().split("bottomrule")[0], re.M)
    assert re.findall(r"shortstack\[r\]\{(.*?)\}", header) == ["micro-F1", "mAP"]
    assert (best.count(r"\textbf"), other.count(r"\textbf"), r"\textbf{79.8$\pm$" in best) == (2, 0, True)
    with pytest.raises(geobench.GeobenchError, match=r"recall_at_1.*micro_f1"):
        geobench.report(metrics="recall_at_1", **options)


def test_a_long_heading_has_no_empty_line_which_latex_would_refuse():
    runs = ["label-correlation", "finetune/asymmetric"]
    text = geobench.report(runs, task="ucmerced", out=COMMITTED, to="table.tex")[0].read_text()
    assert r"\shortstack[r]{finetune/\\asymmetric}" in text
    assert r"\\}" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_latex_fits_a_two_column_article(university):
    record = run_tiny("frozen", university, perturb=["sdpl-shifts", "general"])
    names = ["W" * 90, "a backbone=vit_small_patch16_224.augreg_in21k_ft_in1k lr=0.001 (trained with shifts)", "[1] *"]
    runs = [record.model_copy(update={"name": name, "id": str(n)}) for n, name in enumerate(names)]
    files = geobench.report(runs, metrics=[*{score.metric for score in record.scores}], to="awkward.tex")
    files += geobench.report(runs, metrics="ap", to="narrow.tex")
    for task in ("naip", "naip-map", "ucmerced", "large-photos-hard"):
        files += geobench.report(task=task, out=COMMITTED, to=f"{task}.tex")
    body = "".join(rf"\input{{{file}}}\clearpage" for file in files)
    article = rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    Path("paper.tex").write_text(article)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert not re.findall("Overfull.*|Float too large.*", done.stdout)

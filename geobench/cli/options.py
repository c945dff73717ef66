"""Options that several commands share."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

import geobench


def _load_plugins(files: list[Path] | None) -> None:
    with redirect_stdout(sys.stderr):
        for file in files or ():
            geobench.load_plugin(file)


Plugins = Annotated[
    list[Path] | None, Option(metavar="FILE.py", callback=_load_plugins, help="Load this plugin first. Repeatable.")
]
MethodName = Annotated[str, Option("--method", help="A method from `geobench list`.")]
RUN_HELP = "A record's file or id, or a name on the leaderboard, which stands for all its seeds."
OnlyTask = Annotated[str | None, Option(help="Only this task.")]
Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="The download, or your own folder or table.", show_default="in $GEOBENCH_DATA"),
]
Distractors = Annotated[Path | None, Option(metavar="DIR", help="More satellite images for the gallery.")]
Perturb = Annotated[
    list[str] | None,
    Option(metavar="NAME[:KEY=VALUE,...]", help="Also test under this condition or suite. Repeatable."),
]
Mlflow = Annotated[bool, Option(help="Log to MLflow.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Output folder.", show_default="./geobench-out")]
Preset = Annotated[str | None, Option(help="A named group of settings; see `geobench describe METHOD`.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Checkpoint = Annotated[
    Path | None, Option(metavar="FILE", help="Use these weights, geobench's or the authors', and train nothing.")
]
Device = Annotated[str | None, Option(help="cuda, cuda:N, mps or cpu.", show_default="the first available")]
Precision = Annotated[
    str | None, Option(help="float32, bfloat16 or float16.", show_default="half on CUDA, else float32")
]
Compile = Annotated[bool, Option("--compile", help="Train and embed through torch.compile.")]
Deterministic = Annotated[bool, Option("--deterministic", help="Make training on a GPU repeat exactly.")]
TrackingUri = Annotated[
    str | None, Option(help="MLflow tracking URI.", show_default="$MLFLOW_TRACKING_URI, else mlflow.db in --out")
]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Validation = Annotated[bool, Option("--validation", help="Use the dataset's validation splits, not its test splits.")]

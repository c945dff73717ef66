"""All commands. Each imports what it needs when it runs, so that `--help` stays instant."""

from typer import Typer

from geobench.cli import inspecting, results, running

app = Typer(
    help="Train and evaluate aerial-imagery methods under one standard protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(running.run, running.rerun, running.sweep, running.embed, running.locate),
    *(results.score, results.compare, results.report, results.leaderboard, results.ui, results.sync),
    *(inspecting.list_, inspecting.describe, inspecting.check, inspecting.cache),
):
    app.command(command.__name__.rstrip("_"))(command)

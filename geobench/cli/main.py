"""The entry point. Messages go to standard error, and a user's mistake gets no traceback.

Each command imports what it needs when it runs, so that `--help` stays instant.
"""

import io
import logging
import signal
import sys

from typer import Typer

from geobench.api import GeobenchError
from geobench.cli import results, running
from geobench.engine.progress import is_helper_process, never_silent, note_output
from geobench.engine.threads import collect_garbage_seldom, keep_freed_memory

app = Typer(
    help="Train and evaluate aerial-imagery methods under one standard protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(running.run, running.rerun, running.sweep, running.embed, running.locate, running.predict, running.answer),
    *(results.score, results.compare, results.report, results.leaderboard, results.ui, results.sync),
    *(results.list_, results.describe, results.check, results.cache),
):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    logger = logging.getLogger("geobench")
    logger.addHandler(handler := logging.StreamHandler())
    handler.addFilter(note_output)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if is_helper_process():
        logger.setLevel(logging.ERROR)
        sys.stdout = io.StringIO()
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that partial files and child processes are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep_freed_memory()
    collect_garbage_seldom()
    try:
        with never_silent():
            app(prog_name="geobench")
    except (GeobenchError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: Out of memory. Finished stages are kept; try a smaller image_size or batch_size.")

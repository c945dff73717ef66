"""Runs the command line, or a script, in a process of its own.

The process is forked from one that has imported the libraries, which saves several seconds each time. geobench itself
is always imported anew. A test of what gets imported needs `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("timm", "torch._dynamo", "sklearn.linear_model", "pandas", "cv2", "rasterio", "matplotlib.figure"),
        *("mlflow", "mlflow.store.tracking.sqlalchemy_store", "typer"),
    ]
)


def _child(script, arguments, environment, outputs):
    gc.freeze()  # or a collection would walk the libraries' objects, and so copy their pages
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0], sys.argv = ["", *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))], arguments
    for descriptor, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    if script is None:
        runpy.run_module("geobench", run_name="__main__")
    else:
        Path(file := outputs[0].with_name("script.py")).write_text(script)
        runpy.run_path(str(file), run_name="__main__")


def _forked(script, arguments, env):
    with tempfile.TemporaryDirectory() as folder:
        outputs, words = [Path(folder, name) for name in ("stdout", "stderr")], ["geobench", *map(str, arguments)]
        process = FORKS.Process(target=_child, args=(script, words, os.environ | (env or {}), outputs))
        process.start()
        process.join()
        return subprocess.CompletedProcess(words, process.exitcode, *(file.read_text() for file in outputs))


def cli(*arguments, env=None):
    return _forked(None, arguments, env)


def printed(*arguments, env=None):
    """The standard output of a command that must succeed."""
    done = cli(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(script, *arguments):
    return _forked(script, arguments, None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def two_ranks():
    """The variables that torchrun would give each of two processes."""
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [master | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]


def python_on_two_ranks(script, *arguments):
    with ThreadPoolExecutor(2) as pool:
        return [*pool.map(lambda env: _forked(script, arguments, env), two_ranks())]

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import submitit
from safetensors.numpy import load_file

import geobench
from fakes import write_university1652
from geobench.api import GeobenchError
from geobench.results.store import Store
from helpers import TINY, TINY_METHODS, run_tiny, set_flags


def torchrun(*arguments):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=1",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return subprocess.run([*launch, *rendezvous, *map(str, arguments)], capture_output=True, text=True, timeout=400)


def descriptors(out):
    shards = [dict(np.load(path)) for path in Path(out).glob("cache/descriptors/*/*/*.npz")]
    keys, rows = (np.concatenate([shard[name] for shard in shards]) for name in ("keys", "descriptors"))
    return rows[np.argsort(keys)]


def test_two_processes_embed_an_odd_count_as_one_does_and_one_of_them_writes(tmp_path):
    data = write_university1652(tmp_path / "data", train=0, test=5, distractors=2)
    alone = run_tiny("frozen", data, out="alone")
    options = [
        "--method",
        "frozen",
        "--task",
        "university1652",
        "--data",
        data,
        "--device",
        "cpu",
        "--json",
        "--no-mlflow",
    ]
    done = torchrun("-m", "geobench", "run", *options, *set_flags(TINY))
    record = json.loads(done.stdout)
    assert record["scores"] == alone.model_dump()["scores"]
    assert record["hardware"].startswith("2 x ")
    assert len(descriptors("alone")) == 28  # in calls of 1, 14, 7 and 6
    np.testing.assert_allclose(descriptors("geobench-out"), descriptors("alone"), atol=1e-6)


# Without dropout, two processes must take the very steps that one takes.
EXACT = {"batch_size": 4, "epochs": 3, "optimizer": "sgd", "lr": 0.003, "augmentation": "classic"}
RECIPES = {
    "lpn": EXACT | {"dropout": 0},
    "mccg": EXACT | {"dropout": 0, "backbone": "test_byobnet"},
    "sample4geo": EXACT | {"backbone": "test_convnext", "chunk_size": 1},
}
SCRIPT = """
import json, sys
import geobench
for method, task, settings in json.loads(sys.argv[2]):
    geobench.run(method, task, data=sys.argv[1], settings=settings, device="cpu", mlflow=False, out="shared")
"""


def test_two_processes_train_on_the_whole_batch_and_learn(university):
    learning = {"epochs": 15, "batch_size": 4, "optimizer": "adamw", "lr": 0.003, "body_lr_factor": 1, "dropout": 0.1}
    jobs = [(name, "university1652", TINY_METHODS[name] | own) for name, own in (*RECIPES.items(), ("sdpl", learning))]
    Path("script.py").write_text(SCRIPT)
    done = torchrun(
        "script.py", university, json.dumps([*jobs, ("finetune", "demo-categories", TINY | {"task.photos": 40})])
    )
    assert done.returncode == 0, done.stderr
    shared = {record.method.name: record for record in Store("shared").records()}
    for name, settings in RECIPES.items():
        alone = run_tiny(name, university, settings=settings)
        assert shared[name].training.curves["loss"] == pytest.approx(alone.training.curves["loss"], rel=1e-3)
        one, two = (load_file(Path(out, alone.weights.checkpoint)) for out in ("geobench-out", "shared"))
        for key in one:
            np.testing.assert_allclose(two[key], one[key], atol=2e-4, rtol=2e-3, err_msg=f"{name} {key}")
    for name, share in (("sdpl", 0.7), ("finetune", 1)):
        loss = shared[name].training.curves["loss"]
        assert loss[-1] < share * loss[0]


SWEEP = """
tasks = ["university1652"]
settings = { backbone = ["test_resnet"], pretrained = [false], image_size = [32, 48] }

[[grid]]
methods = ["frozen"]

[[grid]]
methods = ["frozen"]
settings = { image_size = [1] }
"""


@pytest.mark.parametrize("executor", [["--device", "cpu", "--device", "cpu"], ["--executor", "submitit-local"]])
def test_a_killed_sweep_resumes_and_carries_on_past_a_failure(university, executor):
    Path("sweep.toml").write_text(SWEEP.replace("[32, 48]", "[32, 48, 64]" if "cpu" in executor else "[32, 48]"))
    command = [sys.executable, "-m", "geobench", "sweep", "sweep.toml", "--data", university, "--no-mlflow", *executor]
    with subprocess.Popen(command, start_new_session=True) as sweep:
        while sweep.poll() is None and not Store().tasks():
            time.sleep(0.05)
        os.killpg(sweep.pid, signal.SIGKILL)
    before = Store().records()
    done = subprocess.run(command, capture_output=True, text=True)
    after = Store().records()
    assert 0 < len(before) < len(after)
    assert all(record in after for record in before)
    assert (done.returncode, f"{len(after)} finished, 1 failed" in done.stdout) == (1, True)
    assert "image_size=1 on university1652, seed 0: Bad frozen setting" in done.stdout


def test_a_slurm_sweep_is_one_job_array_with_the_given_settings(tmp_path, monkeypatch):
    for name, body in (("srun", "exit 1"), ("sbatch", 'cp "$1" submitted.sh; exit 1')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(GeobenchError, match="Cannot submit"):
        geobench.sweep(["lpn", "sdpl/dps"], seeds=[0, 1], executor="slurm", slurm={"partition": "gpu"})
    script = Path("submitted.sh").read_text()
    assert all(f"#SBATCH --{line}" in script for line in ("array=0-3", "partition=gpu", "gpus-per-node=1"))


def test_what_is_sent_to_slurm_runs_there(university, monkeypatch):
    class Local(submitit.LocalExecutor):
        def update_parameters(self, **slurm):
            super().update_parameters(timeout_min=5)

    monkeypatch.setattr(submitit, "SlurmExecutor", Local)
    settings = {key: [value] for key, value in TINY.items()} | {"backbone": ["test_resnet", "absent"]}
    result = geobench.sweep(
        ["frozen"], ["university1652"], settings=settings, executor="slurm", data=university, mlflow=False
    )
    assert result.records == Store().records() != []
    assert ["Unknown timm backbone" in message for message in result.failures.values()] == [True]


def test_a_job_that_kills_its_process_stops_no_other(university, own_registry):
    Path("fatal.py").write_text(
        "import os\nfrom geobench.api import *\nclass Fatal(Method):\n def embed(self, images):\n"
        "  if self.runtime.seed == 0: os._exit(9)\n"
        "  with open('workers', 'a') as file: print(os.getpid(), file=file)\n"
        "  return [[1.0]] * len(images)\n"
        "@hookimpl\ndef register_methods(register): register('fatal', Fatal)"
    )
    geobench.load_plugin("fatal.py")
    result = geobench.sweep(
        ["fatal"], ["university1652"], seeds=range(6), devices=["cpu"] * 2, data=university, mlflow=False
    )
    assert ([record.seed for record in result.records], len(result.failures)) == ([1, 2, 3, 4, 5], 1)
    assert len(set(Path("workers").read_text().split())) <= 3  # two, and the one that takes the dead one's place

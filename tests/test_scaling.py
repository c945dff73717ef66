import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import submitit
from safetensors.numpy import load_file

import geobench
from fakes import write_university1652
from geobench.api import GeobenchError
from geobench.results.store import Store
from helpers import DEVICE, TINY, TINY_METHODS, run_tiny, set_flags
from processes import python, python_on_two_ranks, two_ranks


def torchrun(*arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
    rendezvous = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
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
    options = {"device": sys.argv[3], "precision": "float32", "mlflow": False, "out": "shared"}
    geobench.run(method, task, data=sys.argv[1], settings=settings, **options)
"""


def test_two_processes_train_on_the_whole_batch_and_learn(university):
    learning = {"epochs": 15, "batch_size": 4, "optimizer": "adamw", "lr": 0.003, "body_lr_factor": 1, "dropout": 0.1}
    jobs = [(name, "university1652", TINY_METHODS[name] | own) for name, own in (*RECIPES.items(), ("sdpl", learning))]
    jobs.append(("finetune", "demo-categories", TINY | {"task.photos": 40}))
    for done in python_on_two_ranks(SCRIPT, university, json.dumps(jobs), DEVICE):
        assert done.returncode == 0, done.stderr
    shared = {record.method.name: record for record in Store("shared").records()}
    for name, settings in RECIPES.items():
        alone = run_tiny(name, university, settings=settings, device=DEVICE, precision="float32")
        assert shared[name].training.curves["loss"] == pytest.approx(alone.training.curves["loss"], rel=1e-3)
        one, two = (load_file(Path(out, alone.weights.checkpoint)) for out in ("geobench-out", "shared"))
        for key in one:
            np.testing.assert_allclose(two[key], one[key], atol=2e-4, rtol=2e-3, err_msg=f"{name} {key}")
    for name, share in (("sdpl", 0.7), ("finetune", 1)):
        loss = shared[name].training.curves["loss"]
        assert loss[-1] < share * loss[0]


OWN_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import geobench
from helpers import Contrastive

class Thawing(Contrastive):
    def model(self):
        model = super().model()
        model[0].requires_grad_(False)
        return model

    def on_epoch(self, epoch):
        self.network.model[0].requires_grad_(epoch > 0)

settings = {"batch_size": 4, "best_epoch": True, "optimizer": "sgd", "lr": 0.01}
options = {"device": sys.argv[3], "precision": "float32", "mlflow": False, "out": sys.argv[4]}
geobench.run(Thawing, "university1652", data=sys.argv[2], settings=settings, **options)
"""


def test_two_processes_train_and_validate_ones_own_method_as_one_does(tmp_path):
    arguments = [OWN_SCRIPT, Path(__file__).parent, write_university1652(tmp_path / "data", train=15), DEVICE]
    for done in (*python_on_two_ranks(*arguments, "two"), python(*arguments, "one")):
        assert done.returncode == 0, done.stderr
    assert Store("two").records()[0].hardware.startswith("2 x ")
    one, two = (Store(out).records()[0].training.curves for out in ("one", "two"))
    assert two["loss"] == pytest.approx(one["loss"], rel=1e-3)
    assert two["val_drone2sat/recall_at_1"] == one["val_drone2sat/recall_at_1"]


@pytest.mark.parametrize("killed", [0, 1])
def test_killing_either_process_ends_the_other_with_a_message(university, killed):
    """Without torchrun, which would end the other itself, as it cannot on another machine."""
    program = "from geobench.engine import trainer; trainer.SECONDS_BETWEEN_SAVES = 0; import geobench.__main__"
    options = ["--task", "university1652", "--data", university, "--device", "cpu", "--no-mlflow"]
    settings = set_flags(TINY_METHODS["lpn"] | {"batch_size": 4, "epochs": 100_000})
    command = [sys.executable, "-c", program, "run", "--method", "lpn", *options, *settings]
    ranks = [subprocess.Popen(command, env=os.environ | own, stderr=subprocess.PIPE, text=True) for own in two_ranks()]
    try:
        while ranks[0].poll() is None and not any(Path().glob("geobench-out/cache/training/*/trainer.pt")):
            time.sleep(0.05)
        ranks[killed].kill()
        _, message = ranks[1 - killed].communicate(timeout=60)
    finally:
        for rank in ranks:
            rank.kill()
    assert ranks[1 - killed].returncode == 1
    assert "Another process of this run has ended" in message
    assert "Traceback" not in message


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


@pytest.mark.parametrize(
    ("settings", "lines", "absent"),
    [
        ({"partition": "gpu"}, ["--array=0-3", "--partition=gpu", "--gpus-per-node=1", "--time=1440\n"], "gres"),
        (
            {"gres": "gpu:a100:1", "setup": "module load cuda"},
            ["--gres=gpu:a100:1", "\nmodule load cuda\n"],
            "gpus-per",
        ),
        ({"time": "10:00:00"}, ["--time=600\n"], "10:00"),
        ({"time": "2-12"}, ["--time=3600\n"], "2-12"),
        (
            {"time": "90:30", "gpus-per-task": 1, "cpus_per_gpu": 8},
            ["--time=91\n", "--cpus-per-gpu=8"],
            "cpus-per-task",
        ),
    ],
)
def test_a_slurm_sweep_is_one_job_array_with_the_given_settings(tmp_path, monkeypatch, settings, lines, absent):
    for name, body in (("srun", "exit 1"), ("sbatch", 'cp "$1" submitted.sh; exit 1')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(GeobenchError, match="Cannot submit"):
        geobench.sweep(["lpn", "sdpl/dps"], seeds=[0, 1], executor="slurm", slurm=settings)
    script = Path("submitted.sh").read_text()
    assert [line for line in lines if line not in script] == []
    assert not any(absent in line for line in script.splitlines() if line.startswith("#SBATCH") and "/" not in line)


TIMED_OUT = """
import os, signal
from pathlib import Path
from geobench.api import hookimpl
from geobench.engine import trainer
from geobench_plugins.crossview.lpn import Lpn

class TimedOut(Lpn):
    def objective(self, places):
        trainer.SECONDS_BETWEEN_SAVES = 0
        objective = super().objective(places)
        objective.register_forward_pre_hook(count_step)
        return objective

def count_step(*_):
    with open("steps", "a") as file:
        print(os.getpid(), file=file)
    if len(Path("steps").read_text().split()) == 3:
        signal.raise_signal(signal.SIGUSR2)  # Slurm's warning that the time is up

@hookimpl
def register_methods(register):
    register("timed-out", TimedOut)
"""


def test_a_slurm_job_that_runs_out_of_time_is_queued_again_and_resumes(university, monkeypatch, own_registry):
    class Local(submitit.LocalExecutor):
        def update_parameters(self, **slurm):
            super().update_parameters(timeout_min=5)

    monkeypatch.setattr(submitit, "SlurmExecutor", Local)
    Path("timed_out.py").write_text(TIMED_OUT)
    geobench.load_plugin("timed_out.py")
    settings = {key: [value] for key, value in TINY_METHODS["lpn"].items()} | {"backbone": ["test_resnet", "absent"]}
    result = geobench.sweep(
        ["timed-out"], ["university1652"], settings=settings, executor="slurm", data=university, mlflow=False
    )
    assert result.records == Store().records() != []
    assert [*Counter(Path("steps").read_text().split()).values()] == [3, 2]  # of four steps, the third twice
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

"""Compiled steps. Generating code takes long, so only one test does, and the others stop at the traced graph."""

import os

import pytest
import torch

from geobench.api import GeobenchError
from helpers import DEVICE, TINY_METHODS, run_tiny, values

COMPILE = torch.compile


@pytest.fixture
def graphs(monkeypatch):
    """Each graph that is traced. A graph break is an error."""
    traced = []

    def backend(graph, inputs):
        traced.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, mode, **options: COMPILE(function, backend=backend, fullgraph=True, **options),
    )
    return traced


@pytest.mark.parametrize("method", sorted(TINY_METHODS.keys() - {"frozen"}))
def test_a_method_is_one_graph_for_all_steps_and_one_for_all_embedding(method, university, graphs):
    settings = {"chunk_size": 2, "backbone": "test_convnext"} if method == "sample4geo" else {}
    options = {"settings": settings, "device": DEVICE, "precision": "float32", "deterministic": True}
    eager, traced = (run_tiny(method, university, compile=own, out=str(own), **options) for own in (False, True))
    assert len(graphs) == 2
    assert traced.training.curves["loss"] == pytest.approx(eager.training.curves["loss"], rel=1e-3)
    assert values(traced.scores) == pytest.approx(values(eager.scores), abs=1)


@pytest.mark.parametrize("loss", ["asymmetric", "large-loss"])
def test_finetune_is_one_graph_for_all_steps(loss, graphs):
    run_tiny("finetune", None, "demo-categories", {"task.photos": 40, "epochs": 2, "loss": loss}, compile=True)
    assert len(graphs) == 1


@pytest.mark.skipif(DEVICE == "cpu" and not os.environ.get("GEOBENCH_TEST_COMPILER"), reason="two minutes on a CPU")
def test_generated_code_takes_the_same_steps_and_gives_the_same_embeddings(university):
    settings = {"dropout": 0, "fusion": "hard", "lr": 0.003, "epochs": 3}
    options = {"device": DEVICE, "precision": "float32", "settings": settings}
    torch.compiler.reset()
    eager, fast = (run_tiny("sdpl", university, compile=own, out=str(own), **options) for own in (False, True))
    assert fast.training.curves["loss"] == pytest.approx(eager.training.curves["loss"], rel=1e-3)
    assert fast.training.curves["loss"][-1] < fast.training.curves["loss"][0]
    assert values(fast.scores) == pytest.approx(values(eager.scores), abs=1)


def test_a_failing_compiler_is_explained(university, monkeypatch):
    def backend(graph, inputs):
        raise OSError("no g++")

    monkeypatch.setattr(torch, "compile", lambda function, **_: COMPILE(function, backend=backend))
    with pytest.raises(GeobenchError, match="leave out --compile"):
        run_tiny("frozen", university, compile=True)

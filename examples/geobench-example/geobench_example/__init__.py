"""Registers each class by its path, so that it is imported only when used."""

from pathlib import Path

from geobench.api import Register, RegisterSuite, RegisterTask, hookimpl


@hookimpl
def register_methods(register: Register) -> None:
    register("eigen-thumbnail", "geobench_example.retrieval:EigenThumbnail", "Principal components of a thumbnail")
    register("turn-and-compare", "geobench_example.reranking:TurnAndCompare", "The same, with re-ranking")
    register("nearest-colour", "geobench_example.classifier:NearestColour", "Classifier: neighbours by colour")


@hookimpl
def register_protocols(register: Register) -> None:
    register("verification", "geobench_example.protocol:Verification", "Same-place verification, by ROC AUC")


@hookimpl
def register_perturbations(register: Register) -> None:
    register("tint", "geobench_example.perturbation:Tint", "A random colour cast")


@hookimpl
def register_suites(register: RegisterSuite) -> None:
    register("tints", ["tint:levels=20", "tint:levels=60"], "A weak and a strong colour cast")


@hookimpl
def register_datasets(register: Register) -> None:
    register("quilts", "geobench_example.dataset:Quilts", "Synthetic quilts of colour")


@hookimpl
def register_tasks(register: RegisterTask) -> None:
    for name in ("quilts.toml", "quilts-verification.toml"):
        register(Path(__file__).with_name(name))

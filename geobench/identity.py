"""What makes two pieces of code the same.

A released file counts by a declared version, so that an upgrade keeps results. Any other file counts by its code.
"""

import ast
import dataclasses
import hashlib
import json
import re
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from geobench import engine
from geobench.engine.files import file_digest, is_library_file

IMPORTED_AT = time.time_ns()
"""In nanoseconds. Methods and datasets are imported later."""
RELEASED_DIGESTS = Path(__file__).with_name("released.json")
NUMERICAL_LIBRARIES = ("numpy", "opencv-python-headless", "pillow", "scikit-learn", "timm", "torch", "torchvision")
_FOLLOWED_IN_CORE = ("geobench.engine.", "geobench.training", "geobench.api.bootstrap")
"""The rest of the core schedules and stores. What it hands to a method is identified by its value."""
_SPEAKS = re.compile(r"Error$|Exception$|Warning$|^print$|^warnings\.warn$|^_?(log|logger|logging)\.\w+$")
_WEIGHTS_FILE = re.compile(r"[^\n\0]{1,250}\.(bin|ckpt|h5|npy|npz|onnx|pkl|pt|pth|safetensors)", re.IGNORECASE)


def digest(*parts: Any) -> str:
    """A SHA-256 of JSON values, in which the order of dictionary keys does not count."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in NUMERICAL_LIBRARIES}


@cache
def released_digests() -> dict[str, str]:
    return json.loads(RELEASED_DIGESTS.read_bytes())


@cache
def _released_packages() -> set[str]:
    return {name.partition(".")[0] for name in released_digests()}


@cache
def released_folders() -> list[Path]:
    return [path.parent for package in _released_packages() if (path := _find_file(package))]


class Source(NamedTuple):
    """A Python file without its comments, docstrings, layout and the wording of its messages."""

    path: Path
    digest: str
    imports: list[str]
    weights_files: list[str]
    """The texts in it that look like their names."""


@dataclasses.dataclass(frozen=True)
class Code:
    """The code of a class, with all that it imports."""

    sources: dict[str, Source]
    version: int | None
    """Of a built-in."""
    unreleased: dict[str, str]
    """All else that tells it from other code, by what a message calls it."""
    libraries: dict[str, str]

    @property
    def is_released(self) -> bool:
        return not self.unreleased

    @property
    def label(self) -> str:
        """Such as v1 for a released built-in, v1+3fa85f64 for an edited one, and 3fa85f64 for other code."""
        version = [f"v{self.version}"] if self.version else []
        return "+".join(version + [digest(self.unreleased)[:8]] * bool(self.unreleased))

    @property
    def exact_digest(self) -> str:
        return digest({name: source.digest for name, source in self.sources.items()}, self.unreleased)

    @property
    def parts(self) -> dict[str, str]:
        return ({"the method's version": str(self.version)} if self.version else {}) | self.unreleased | self.libraries


def code_of(kind: type | FunctionType, *also: str) -> Code:
    """`also` names modules that work on its behalf."""
    released = released_digests()
    bases = [base for base in getattr(kind, "__mro__", [kind]) if base is kind or not is_library(base.__module__)]
    sources = _sources([*(base.__module__ for base in bases), *also], own=kind.__module__)
    libraries = dict(library_versions())
    if kind.__module__ in released:
        edits = {f"the code of {name}": own.digest for name, own in sources.items() if own.digest != released.get(name)}
        return Code(sources, getattr(kind, "version", 1), edits, libraries)

    versioned = [base for base in bases if base.__module__ in released and "version" in vars(base)]
    covered = _sources([base.__module__ for base in versioned]).keys() | {
        n for n in sources if n.startswith("geobench.")
    }
    parts = {f"the version of {base.__name__}": str(vars(base)["version"]) for base in versioned}
    parts |= {"the engine's version": str(engine.VERSION), "the class": kind.__qualname__}
    if isinstance(fingerprint := vars(kind).get("fingerprint"), str):
        parts["what the class holds"] = fingerprint
    for name, source in sources.items():
        if name not in covered or source.digest != released.get(name):
            parts[f"the code of {name}"] = source.digest
            libraries |= _versions_of({imported.partition(".")[0] for imported in source.imports})
    for base in bases:
        if base.__module__ not in sources and not base.__module__.startswith("geobench."):
            parts[f"the code of {base.__name__}, which has no file,"] = _unfiled_digest(base)
    return Code(sources, None, parts, libraries)


@cache
def _unfiled_digest(kind: type | FunctionType) -> str:
    """Code from a notebook cannot be told from its next version, so it is never taken for the same."""
    return uuid.uuid4().hex


forget_unfiled_code = _unfiled_digest.cache_clear


def _versions_of(packages: Iterable[str]) -> dict[str, str]:
    versions = {}
    for package in filter(is_library, set(packages) - sys.stdlib_module_names):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in _released_packages():
        return False
    path = _find_file(package) or _find_file(module)
    return is_library_file(path) if path else package in sys.stdlib_module_names


def _find_file(module: str, near: Iterable[str] = ()) -> Path | None:
    """Without importing anything."""
    if (loaded := sys.modules.get(module)) is not None:
        file = vars(loaded).get("__file__")
        return Path(file) if isinstance(file, str) and Path(file).is_file() else None
    package, *inner = module.split(".")
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package, [*near, *sys.path])
    if spec and not inner and spec.origin:
        return Path(spec.origin)
    bases = (Path(folder, *inner) for folder in (spec and spec.submodule_search_locations) or ())
    return next((p for base in bases for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _sources(modules: Iterable[str], own: str = "") -> dict[str, Source]:
    """With all that they import, but for libraries. The package of the module `own` is no library, wherever it lies."""
    own_file = _find_file(own) if own else None
    near = [str(own_file.parent)] if own_file and "." not in own else []
    sources: dict[str, Source] = {}
    pending, seen, in_library = list(modules), set(), cache(is_library)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        package = name.partition(".")[0]
        if package == "geobench" and not name.startswith(_FOLLOWED_IN_CORE):
            continue
        if (package == own.partition(".")[0] or not in_library(package)) and (path := _find_file(name, near)):
            sources[name] = _source_in_use(name, path)
            pending += sources[name].imports
    return dict(sorted(sources.items()))


_first_seen: dict[str, tuple[object, Source]] = {}


def _source_in_use(name: str, path: Path) -> Source:
    """A module is read once for each import, so that a file edited since does not pass for the code that runs."""
    if (module := sys.modules.get(name)) is None:
        return read_source(path, name)
    imported = module.__spec__ or module  # reloading makes a new spec
    if _first_seen.get(name, (None,))[0] is not imported:
        _first_seen[name] = imported, read_source(path, name)
    return _first_seen[name][1]


def read_source(path: Path, module: str = "") -> Source:
    if path.suffix != ".py":  # compiled
        return Source(path, file_digest(path)[:16], [], [])
    return Source(path, *_parse(path.read_bytes(), module if path.stem == "__init__" else module.rpartition(".")[0]))


@cache
def _parse(code: bytes, package: str) -> tuple[str, list[str], list[str]]:
    try:
        tree = ast.parse(code)
    except SyntaxError:  # its import will say so, if it is ever reached
        return hashlib.sha256(code).hexdigest()[:16], [], []
    imports, files = list[str](), list[str]()
    for node in ast.walk(tree):
        imports += _imported_names(node, package)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _WEIGHTS_FILE.fullmatch(node.value):
            files.append(node.value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            if any(map(_is_text, node.args)) and _SPEAKS.search(ast.unparse(node.func)):
                node.args = [argument for argument in node.args if not _is_text(argument)]
        elif isinstance(node, ast.Assert):
            node.msg = None
    return digest(_outline(tree))[:16], imports, files


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _outline(node: Any) -> Any:
    """Unlike `ast.dump`, the same in every Python: later ones add empty fields, and empty parts of f-strings."""
    if isinstance(node, ast.Constant):
        return [type(node.value).__name__, node.value.hex() if isinstance(node.value, bytes) else str(node.value)]
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_outline(part) for part in node.values if not isinstance(part, ast.Constant) or part.value)]
    if isinstance(node, ast.AST):
        fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    if isinstance(node, list):
        return [_outline(item) for item in node if not (isinstance(item, ast.Expr) and _is_text(item.value))]
    return node


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = package.rsplit(".", node.level - 1)[0] if node.level else None
        source = ".".join(filter(None, [parent, node.module]))
        yield from filter(None, [source, *(source and f"{source}.{alias.name}" for alias in node.names)])

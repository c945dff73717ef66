"""What makes two settings or two objects the same. A file that they name counts by its content."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from geobench.api import Config, GeobenchError
from geobench.api.errors import first_line
from geobench.engine.files import SourceFile, file_digest
from geobench.identity import code_of, digest, is_library

FILE_DIGEST = re.compile(r"#([0-9a-f]{12})\b")
"""Follows a file's name, where a record shows a setting that names one."""
_UNWRITABLE = (AttributeError, RuntimeError, TypeError, ValueError)


def folder_digest(path: Path) -> str:
    """Of the names and content of all files below it."""
    return digest({file.relative_to(path).as_posix(): file_digest(file) for file in path.rglob("*") if file.is_file()})


def public_settings(config: Config) -> dict[str, Any]:
    """As keys and records hold them: a file counts by its name and content, and not by where it lies."""
    dumped = config.model_dump(mode="json")
    return {name: public_value(getattr(config, name, None), value) for name, value in dumped.items()}


def public_value(value: Any, dumped: Any, files: list[SourceFile] | None = None) -> Any:
    """`files` collects those that it names."""
    files = [] if files is None else files
    if isinstance(value, Path):
        files += [] if value.is_dir() else [SourceFile.of(value)]
        return f"{value.absolute().name}#{(folder_digest(value) if value.is_dir() else files[-1].digest)[:12]}"
    if isinstance(value, str) and is_machine_path(value):  # perhaps of an output, so its content must not count
        return f"{Path(value).name}#{digest(value)[:12]}"
    if isinstance(dumped, dict) and (isinstance(value, Mapping) or hasattr(value, "__dict__")):
        inner = dict(zip(dumped, value.values(), strict=False)) if isinstance(value, Mapping) else vars(value)
        return {key: public_value(inner.get(key), own, files) for key, own in dumped.items()}
    if isinstance(dumped, list) and isinstance(value, list | tuple):
        return [public_value(*pair, files) for pair in zip(value, dumped, strict=False)]
    return dumped


def is_machine_path(text: str) -> bool:
    return text.startswith(("~/", "../", "..\\")) or (Path(text).is_absolute() and len(Path(text).parts) > 1)


class StateWriter:
    """Writes out all that an object holds, where a `repr` would abbreviate it or give an address."""

    def __init__(self) -> None:
        self.files: list[SourceFile] = []
        """Those that the last object names."""
        self._code: list[type | FunctionType] = []
        self._labels: dict[type | FunctionType, str] = {}
        self._large: dict[int, tuple[object, str, list[SourceFile], list[type | FunctionType]]] = {}
        self._paths: dict[Path, SourceFile | str] = {}

    def __call__(self, value: object) -> str:
        self.files, self._code = [], []
        try:
            return self._text(value)
        except _UNWRITABLE as error:
            raise GeobenchError(
                f"geobench cannot tell one {type(value).__name__} from another ({first_line(error)}). "
                "Let it hold only plain values and arrays, or give it a `fingerprint` text that stands for them."
            ) from error

    def _text(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)  # which the language fixes for these
        if isinstance(value, Path):
            return self._path_text(value)
        if type(value) in (tuple, list):
            items = ", ".join(map(self._text, value))
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if type(value) is dict:
            return "{" + ", ".join(f"{self._text(key)}: {self._text(item)}" for key, item in value.items()) + "}"
        if type(value) in (set, frozenset):
            return "{" + ", ".join(sorted(map(self._text, value))) + "}"
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType | CodeType):
            return self._code_text(value)
        self._code.append(type(value))
        if isinstance(fingerprint := getattr(value, "fingerprint", None), str):
            return fingerprint
        if dataclasses.is_dataclass(value):
            return f"{type(value).__qualname__}({', '.join(self._fields(value))})"
        if isinstance(value, Config):
            return json.dumps(public_settings(value))
        if id(value) not in self._large:  # many renderers may share one
            files, code = len(self.files), len(self._code)
            text = digest(self._contents(value))[:32]
            self._large[id(value)] = value, text, self.files[files:], self._code[code:]
            return text
        _, text, own_files, own_code = self._large[id(value)]
        self.files += own_files
        self._code += own_code
        return text

    def _fields(self, value: Any) -> Iterator[str]:
        shown = {field.name: field.repr for field in dataclasses.fields(value)}
        for name in shown | getattr(value, "__dict__", {}):
            with suppress(*() if shown.get(name) else _UNWRITABLE):  # such as a lock that is declared not to count
                yield f"{name}={self._text(getattr(value, name))}"

    def _contents(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            values = (
                self._text(array.tolist()) if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
            )
            return str(array.dtype), array.shape, values
        parts = value.__reduce_ex__(4)  # all that a copy of it would be made from
        return parts if isinstance(parts, str) else [self._text([*p] if isinstance(p, Iterator) else p) for p in parts]

    def _code_text(self, value: Any) -> str:
        if isinstance(value, CodeType):
            return self._text((value.co_code, value.co_consts, value.co_names))
        name = getattr(value, "__qualname__", value.__name__)
        if isinstance(value, type | FunctionType):
            self._code.append(value)
        if not isinstance(value, FunctionType) or "<" not in name:
            return name
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return self._text((name, value.__code__, value.__defaults__, value.__kwdefaults__, enclosed))

    def _path_text(self, path: Path) -> str:
        if path not in self._paths:
            self._paths[path] = SourceFile.of(path) if path.is_file() else folder_digest(path) if path.exists() else ""
        if isinstance(known := self._paths[path], SourceFile):
            self.files.append(known)
        return f"{path.name}#{known if isinstance(known, str) else known.digest}"

    def code_labels(self) -> list[str]:
        """Of the last object's classes and functions, but for those of libraries."""
        for kind in set(self._code) - self._labels.keys():
            module = kind.__module__ or "builtins"
            self._labels[kind] = "" if is_library(module) or module.startswith("geobench.") else code_of(kind).label
        return sorted({self._labels[kind] for kind in self._code} - {""})

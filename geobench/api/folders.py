"""Listing downloads as people have them: in any letter case, with the litter that archives and editors leave."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from geobench.api.errors import GeobenchError, warn_once


def _suffixes(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


IMAGE_SUFFIXES = _suffixes(
    "jpg jpeg png tif tiff avif bmp btf geotiff gif gtif gtiff heic heif hif j2c j2k jfif jp2 jpe jpf jpx mpo pbm pgm "
    "pnm ppm tga webp"
)
RAW_SUFFIXES = _suffixes("3fr arw cr2 cr3 crw dng erf fff gpr iiq mos nef nrw orf pef raf raw rw2 rwl sr2 srw x3f")
_UNREAD_SUFFIXES = RAW_SUFFIXES + _suffixes("bil bip bsq dds ecw exr fits img jxl jxr nitf ntf pcx pix psb psd sid vrt")
MOST_LEVELS = 100


def _listing(folder: str | Path) -> tuple[list[str], list[os.DirEntry[str]]]:
    """The images' names and the subfolders, both sorted."""
    images, folders, others = [], [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name).startswith(".") or name == "__MACOSX":
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                folders.append(entry)
            elif name.lower().endswith(IMAGE_SUFFIXES):  # a broken link too, so that reading it fails aloud
                images.append(name)
            else:
                others.append(entry)
    for entry in sorted(others, key=lambda entry: entry.name):
        _name_if_missed(entry)
    return sorted(images), sorted(folders, key=lambda entry: entry.name)


def _name_if_missed(entry: os.DirEntry[str]) -> None:
    if entry.name.lower().endswith(_UNREAD_SUFFIXES):
        suffix = Path(entry.name).suffix.lower()
        kind = "a camera's raw file" if suffix in RAW_SUFFIXES else "in a format that is not read"
        advice = f"It is left out, like every {suffix} file. Export those that you need as TIFF or JPEG."
        warn_once(f"{entry.path} is {kind}. {advice}", key=suffix)
    elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
        warn_once(f"The link {entry.path} leads nowhere, or in a circle. It is left out.")


def subfolders(folder: Path) -> list[Path]:
    """The folders directly inside `folder`, by name."""
    return [folder / entry.name for entry in _listing(folder)[1]]


def image_files(folder: Path) -> list[Path]:
    """The images directly inside `folder`, by name."""
    return [folder / name for name in _listing(folder)[0]]


def walk_images(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder's path from `root`, such as "" or "a/b/", with the names of its images."""
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(root),))]
    followed = set()
    while pending:
        relative, real_paths = pending.pop()
        if len(real_paths) > MOST_LEVELS:
            raise GeobenchError(
                f"The folders in {root / relative.split('/')[0]} go past the limit of {MOST_LEVELS} levels."
            )
        images, folders = _listing(f"{root}/{relative}")
        yield relative, images
        for entry in reversed(folders):
            real = own = os.path.join(real_paths[-1], entry.name)  # noqa: PTH118
            if entry.is_symlink():  # it can lead back up, or to other links
                if (real := os.path.realpath(own)) in real_paths or own in followed:
                    continue
                followed.add(own)
            pending.append((f"{relative}{entry.name}/", (*real_paths, real)))


def images_below(folder: Path) -> Iterator[Path]:
    """The images in `folder` by name, then those of its subfolders."""
    for relative, names in walk_images(folder):
        inner = folder / relative
        yield from (inner / name for name in names)


def image_paths(images: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    """In the order given. A folder stands for all images below it."""
    files = []
    for path in (Path(image).expanduser() for image in ([images] if isinstance(images, str | os.PathLike) else images)):
        found = [*images_below(path)] if path.is_dir() else [path]
        if not found:
            raise GeobenchError(f"There are no images in {path}.")
        files += found
    if not files:
        raise GeobenchError("Give at least one image or folder.")
    return files


def find_folder(root: Path, relative: str) -> Path | None:
    """The folder at `relative`, such as "test/query_drone", in whatever letter case it has on disk."""
    for name in relative.split("/"):
        if not (root / name).is_dir():
            matches = [child.name for child in subfolders(root) if child.name.lower() == name.lower()]
            if not matches:
                return None
            name = matches[0]
        root = root / name
    return root

"""`geobench answer`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from geobench.api import GeobenchError, images_below
from geobench.commands import command
from geobench.commands.locate import locate
from geobench.engine.files import atomic_write
from geobench.results.store import PathLike, RunName

NAMES_PER_LINE = 10


@command()
def answer(
    *,
    run: RunName,
    queries: PathLike,
    gallery: PathLike,
    order: PathLike,
    to: PathLike = "answer.zip",
    task: str | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """Write the answer file of the University-160k or the 2025 challenge, under the model of a finished run.

    For each query that the file `order` names, a line holds the ten best gallery names without their extensions, best
    first and separated by tabs. If `to` ends in .zip, the text is its only member, answer.txt.
    """
    queries, gallery, order, to = (Path(path).expanduser() for path in (queries, gallery, order, to))
    if to.suffix.lower() not in (".zip", ".txt") or to.is_dir():
        raise GeobenchError(f"The answer {to} must be a file that ends in .zip or .txt.")
    if to.resolve() == order.resolve():
        raise GeobenchError(f"The answer would replace the order file {order}. Give it another name.")
    photos = _in_order(queries, order)
    _check_gallery(gallery)
    best = defaultdict(list)
    for match in locate(photos, run=run, gallery=gallery, top=NAMES_PER_LINE, task=task, out=out, device=device):
        best[Path(match.photo)].append(Path(match.image).stem)
    text = "".join("\t".join(best[photo]) + "\n" for photo in photos).encode()
    with atomic_write(to) as file:
        if to.suffix.lower() == ".txt":
            file.write(text)
        else:
            with ZipFile(file, "w") as archive:
                member = ZipInfo("answer.txt")  # undated, so that equal answers are equal files
                member.external_attr = 0o644 << 16
                archive.writestr(member, text, ZIP_DEFLATED)
    return to


def _in_order(folder: Path, order: Path) -> list[Path]:
    """The server knows a query only by its line, so the folder and the order file must hold the same names."""
    names, files = _read_order(order), _images(folder, "query")
    if name := _repeated(file.name for file in files):
        raise GeobenchError(f"Several images in {folder} are named {name}. Give the challenge's query folder alone.")
    by_name = {file.name: file for file in files}
    problems = []
    if missing := [name for name in names if name not in by_name]:
        problems.append(f"the folder lacks {len(missing):,} of the {len(names):,} names, such as {missing[0][:80]!r}")
    if unlisted := by_name.keys() - set(names):
        problems.append(f"the file does not name {len(unlisted):,} of the images, such as {min(unlisted)!r}")
    if problems:
        raise GeobenchError(
            f"The order file {order} and the folder {folder} disagree: {', and '.join(problems)}. "
            "Check that both are of the same challenge, and that the download is complete."
        )
    return [by_name[name] for name in names]


def _read_order(file: Path) -> list[str]:
    try:
        names = [name for line in file.read_text("utf-8-sig").splitlines() if (name := line.strip())]
    except OSError as error:
        raise GeobenchError(f"Cannot read the order file {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise GeobenchError(f"The order file {file} is not UTF-8 text. If it is an archive, unpack it.") from error
    if not names:
        raise GeobenchError(f"The order file {file} is empty. It must name one query image on each line.")
    if twice := _repeated(names):
        raise GeobenchError(f"The order file {file} names {twice!r} more than once. Use the challenge's own file.")
    return names


def _check_gallery(folder: Path) -> None:
    files = _images(folder, "gallery")
    if len(files) < NAMES_PER_LINE:
        raise GeobenchError(f"An answer names {NAMES_PER_LINE} gallery images, but {folder} holds {len(files)}.")
    if name := _repeated(file.stem for file in files):
        raise GeobenchError(
            f"Several images in {folder} are named {name!r} without their extensions, so an answer cannot tell them "
            "apart. Give the challenge's gallery folder alone."
        )


def _images(folder: Path, role: str) -> list[Path]:
    if not folder.is_dir():
        raise GeobenchError(f"The {role} folder {folder} does not exist, or is a file.")
    return [*images_below(folder)]


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)

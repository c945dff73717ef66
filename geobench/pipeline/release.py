"""How data differs from a task's official release."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geobench.api import Sample
from geobench.results.file_index import FileFacts
from geobench.results.keys import digest
from geobench.tasks import Release


def names_digest(ids: Iterable[str]) -> str:
    return digest(sorted(ids))[:16]


def differences_from(
    release: Release | None, part: str, samples: Sequence[Sample], facts: dict[Path, FileFacts]
) -> Iterator[str]:
    if release is None:
        return
    if official := release.parts.get(part):
        if len(samples) != official.images:
            yield f"{part}: {len(samples):,} images, not {official.images:,}"
        elif official.names and names_digest(sample.id for sample in samples) != official.names:
            yield f"{part}: other file names"
        elif official.places and names_digest(sample.place for sample in samples) != official.places:
            yield f"{part}: other places"
    files = [facts[path] for path in dict.fromkeys(sample.path for sample in samples) if path in facts]
    sizes = release.image_sizes
    if sizes and (odd := [file for file in files if (file.width, file.height) not in sizes]):
        yield f"{part}: {len(odd):,} files are not {' or '.join(f'{width} x {height}' for width, height in sizes)} px"
    if release.image_format and (odd := [file for file in files if file.format != release.image_format]):
        yield f"{part}: {len(odd):,} files are {odd[0].format} copies, not the released {release.image_format}"

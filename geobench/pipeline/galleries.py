"""The gallery that `locate` searches: a folder of images, a table of them, or a folder with such a table."""

from pathlib import Path

from geobench.api import GeobenchError, Sample, images_below
from geobench.api.tables import IMAGE_COLUMNS, ImageFinder, coordinates_of, read_table, table_files, view_of


def read_gallery(source: Path) -> list[Sample]:
    """Of a manifest with a column `view`, the satellite rows."""
    if not source.exists():
        raise GeobenchError(f"The gallery {source} does not exist.")
    tables = [source] if source.is_file() else table_files(source)
    if len(tables) > 1:
        raise GeobenchError(f"Both {tables[0]} and {tables[1]} could list the gallery. Give one as --gallery.")
    if tables:
        finder = ImageFinder(tables[0].parent)
        rows = [row for row in read_table(tables[0], IMAGE_COLUMNS).rows if view_of(row, "satellite") == "satellite"]
        listed = [(finder.find(row), row.cells.get("place", ""), coordinates_of(row)) for row in rows]
    else:
        listed = [(file, "" if file.parent == source else file.parent.name, None) for file in images_below(source)]
    if not listed:
        raise GeobenchError(f"There are no gallery images in {source}.")
    samples = {
        file: Sample(str(file), "satellite", place or file.stem, file, coordinates=at) for file, place, at in listed
    }
    return list(samples.values())

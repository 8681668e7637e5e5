"""Loose images to TFRecords, with or without tags."""

import re
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError
from pipelines.data.index import FileIndex, input_images
from pipelines.data.layouts.lists import ListSettings, read_lists
from pipelines.io import images, tf_example
from pipelines.io.cells import NUMBER
from pipelines.preparing.writer import DatasetWriter, read_picture, square


def to_faces(*, writer: DatasetWriter, input: Path, size: PositiveInt = 64) -> None:
    def record(name: str) -> bytes:
        png = images.encode(square(read_picture(input / name), size))
        return tf_example.encode({"file_bytes": png})

    writer.write_tfrecords("faces-{:05d}.tfrecords", writer.each(record, input_images(input)))
    writer.settings += [f"dataset.size={size}"] if size != 64 else []


def to_tagged(*, writer: DatasetWriter, input: Path, tags: Path) -> None:
    """Each line of `tags` is an image, then a number for every tag, or its own tags' names."""
    present = input_images(input)
    names, vectors = _read_tags(tags, input)
    listed = {(input / name).resolve() for name in vectors}
    for name in present:
        if (input / name).resolve() not in listed:
            writer.skip(f"{input / name}: {tags} has no line for it.")

    def record(name: str) -> bytes:
        pixels = read_picture(input / name)
        data = (input / name).read_bytes()
        if not data.startswith(b"\xff\xd8"):  # a JPEG is kept as it is
            data = images.encode(pixels, "JPEG", quality=95, subsampling=0)
        return tf_example.encode({"file_bytes": data, "label": vectors[name]})

    writer.write_tfrecords("tagged-{:05d}.tfrecords", writer.each(record, list(vectors)))
    writer.write_lines("tags.txt", names)


def _read_tags(path: Path, image_root: Path) -> tuple[list[str], dict[str, list[float]]]:
    listing, rows = read_lists(FileIndex(image_root), {"train": [path]}, ListSettings())
    columns, seen, lines = [rows.column(name) for name in rows.names[1:]], dict[str, int](), {}
    for row, image in enumerate(listing.examples.files[0]):
        if seen.setdefault(image, row) != row:
            raise rows.fault(row, f"{image} is also on line {rows.places[1][seen[image]]}.")
        lines[image] = "\0".join(column[row] for column in columns).rstrip("\0").split("\0")
    numeric = [all(map(NUMBER.fullmatch, cells)) for cells in lines.values()]
    if 2 * sum(numeric) <= len(lines):
        own = {image: set(_tag_names(cells)) for image, cells in lines.items()}
        if not (names := sorted(set().union(*own.values()))):
            raise DataError("no line has a tag.", kind="bad line", where=path)
        return names, {image: [float(name in has) for name in names] for image, has in own.items()}
    length = len(list(lines.values())[numeric.index(True)])
    for row, cells in enumerate(lines.values()):
        if not numeric[row] or len(cells) != length:
            raise rows.fault(row, f"expected {length} numbers, as on the other lines.")
    vectors = {image: [float(c.replace(",", ".")) for c in cells] for image, cells in lines.items()}
    return rows.tables[0].header[1:] or list(map(str, range(length))), vectors


def _tag_names(cells: list[str]) -> list[str]:
    """One cell may hold several. Spaces belong to a name."""
    return [name.strip() for cell in cells for name in re.split("[,;|]", cell) if name.strip()]

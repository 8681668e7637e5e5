"""Loose images to TFRecords, with or without tags."""

import csv
import re
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core.errors import DataError
from pipelines.formats import images, tf_example
from pipelines.formats.folders import images_in
from pipelines.formats.list_values import NUMBER
from pipelines.formats.lists import ListReader, Rest, bad_line
from pipelines.preparing.writer import DECODER, DatasetWriter, square


def to_faces(*, writer: DatasetWriter, input: Path, size: PositiveInt = 64) -> None:
    def record(name: str) -> bytes:
        png = images.encode(square(DECODER.decode(input / name), size))
        return tf_example.encode({"file_bytes": png})

    writer.write_tfrecords("faces-{:05d}.tfrecords", writer.each(record, images_in(input)))
    writer.settings += [f"dataset.size={size}"] if size != 64 else []


def to_tagged(*, writer: DatasetWriter, input: Path, tags: Path) -> None:
    """Each line of `tags` is an image, then a number for every tag, or its own tags' names."""
    present = images_in(input)
    names, vectors = _read_tags(tags, input)
    listed = {(input / name).resolve() for name in vectors}
    for name in present:
        if (input / name).resolve() not in listed:
            writer.skip(f"{input / name}: {tags} has no line for it.")

    def record(name: str) -> bytes:
        pixels = DECODER.decode(input / name)
        data = (input / name).read_bytes()
        if not data.startswith(b"\xff\xd8"):  # a JPEG is kept as it is
            data = images.encode(pixels, "JPEG", quality=95, subsampling=0)
        return tf_example.encode({"file_bytes": data, "label": vectors[name]})

    writer.write_tfrecords("tagged-{:05d}.tfrecords", writer.each(record, list(vectors)))
    writer.write_lines("tags.txt", names)


def _read_tags(path: Path, image_root: Path) -> tuple[list[str], dict[str, list[float]]]:
    headers: list[list[str]] = []
    rows = list(ListReader(image_root=image_root).rows(path, _cells, headers.append))
    seen: dict[str, int] = {}
    for row in rows:
        if seen.setdefault(row.path, row.line) != row.line:
            raise bad_line(f"{row.path} is also on line {seen[row.path]}.").at(
                f"{path}, line {row.line}"
            )
    numeric = [bool(row.value) and all(map(NUMBER.fullmatch, row.value)) for row in rows]
    if 2 * sum(numeric) <= len(rows):
        own = {row.path: set(_tag_names(row.value)) for row in rows}
        names = sorted(set().union(*own.values()))
        if not names:
            raise DataError("no line has a tag.", kind="bad line", where=path)
        return names, {image: [float(name in has) for name in names] for image, has in own.items()}
    length = len(rows[numeric.index(True)].value)
    for row, is_numeric in zip(rows, numeric, strict=True):
        if not is_numeric or len(row.value) != length:
            raise bad_line(f"expected {length} numbers, as on the other lines.").at(
                f"{path}, line {row.line}"
            )

    vectors = {row.path: [float(cell.replace(",", ".")) for cell in row.value] for row in rows}
    return headers[0][1:] if headers else list(map(str, range(length))), vectors


def _cells(rest: Rest) -> list[str]:
    text = rest.text.rstrip(rest.delimiter + " ")
    try:
        cells = next(csv.reader([text], delimiter=rest.delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise bad_line(f"{error}.") from error
    return [cell.strip() for cell in cells]


def _tag_names(cells: list[str]) -> list[str]:
    """One cell may hold several. Spaces belong to a name."""
    return [name.strip() for cell in cells for name in re.split("[,;|]", cell) if name.strip()]

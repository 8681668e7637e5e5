"""Converting a folder of images to TFRecords for anime_faces or anime_tags."""

import re
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError
from pipelines.data.index import FileIndex, find_input_images
from pipelines.data.layouts.lists import ListSettings, read_lists
from pipelines.data.layouts.rows import Rows
from pipelines.io import images, tf_example
from pipelines.io.cells import NUMBER
from pipelines.preparing.writer import DatasetWriter, crop_to_square, read_8_bit_image


def to_faces(*, writer: DatasetWriter, input: Path, size: PositiveInt = 64) -> None:
    """Write the centre square of each image in a folder to TFRecords, as a PNG of this size."""

    def encode_record(name: str) -> bytes:
        """Return one image's centre square as a serialized tf.train.Example."""
        face = crop_to_square(read_8_bit_image(input / name), size)
        return tf_example.encode_example({"file_bytes": images.encode_image(face)})

    records = writer.convert_all(encode_record, find_input_images(input))
    writer.write_tfrecords("faces-{:05d}.tfrecords", records)
    if size != 64:
        writer.overrides.append(f"dataset.size={size}")


def to_tagged(*, writer: DatasetWriter, input: Path, tags: Path) -> None:
    """Write images to TFRecords with their tag vectors, and the tags' names to tags.txt.

    Each line of the `tags` file has an image, and then a number for every tag or the names of that
    image's tags. An image with no line is skipped.
    """
    image_names = find_input_images(input)
    tag_names, vectors_by_image = _read_tags(tags, input)
    tagged_paths = {(input / name).resolve() for name in vectors_by_image}
    for name in image_names:
        if (input / name).resolve() not in tagged_paths:
            writer.skip(f"{input / name}: {tags} has no line for it.")

    def encode_record(name: str) -> bytes:
        """Return one image as JPEG, with its tags, as a serialized tf.train.Example."""
        pixels = read_8_bit_image(input / name)
        data = (input / name).read_bytes()
        is_jpeg = data.startswith(b"\xff\xd8")
        if not is_jpeg:
            data = images.encode_image(pixels, "JPEG", quality=95, subsampling=0)
        return tf_example.encode_example({"file_bytes": data, "label": vectors_by_image[name]})

    records = writer.convert_all(encode_record, list(vectors_by_image))
    writer.write_tfrecords("tagged-{:05d}.tfrecords", records)
    writer.write_lines("tags.txt", tag_names)


def _read_tags(path: Path, image_root: Path) -> tuple[list[str], dict[str, list[float]]]:
    """Return the tags' names, and each image's vector with a value for every tag, from a list.

    The cells are read as numbers if most lines have only numbers, and otherwise as tag names.
    """
    listing, rows = read_lists(FileIndex(image_root), {"train": [path]}, ListSettings())
    columns = [rows.get_column(name) for name in rows.names[1:]]

    first_rows: dict[str, int] = {}
    cells_by_image = {}
    for row, image in enumerate(listing.examples.files[0]):
        if image in first_rows:
            _, line_numbers = rows.locations
            raise rows.make_error(
                row, f"{image} is also on line {line_numbers[first_rows[image]]}."
            )
        first_rows[image] = row
        cells_by_image[image] = _drop_trailing_blanks([column[row] for column in columns])

    is_numeric = [all(map(NUMBER.fullmatch, cells)) for cells in cells_by_image.values()]
    if 2 * sum(is_numeric) > len(cells_by_image):
        return _parse_tag_numbers(cells_by_image, is_numeric, rows)
    return _parse_tag_names(cells_by_image, path)


def _drop_trailing_blanks(cells: list[str]) -> list[str]:
    """Return a line's cells without the empty ones at the end, but with at least one cell."""
    while cells and not cells[-1]:
        cells.pop()
    return cells or [""]


def _parse_tag_numbers(
    cells_by_image: dict[str, list[str]], is_numeric: list[bool], rows: Rows
) -> tuple[list[str], dict[str, list[float]]]:
    """Return the tags' names and each image's vector, from lines with a number for every tag.

    The names come from the header, or else are 0, 1 and so on. An odd line raises a `DataError`.
    """
    all_cells = list(cells_by_image.values())
    tag_count = len(all_cells[is_numeric.index(True)])
    for row, cells in enumerate(all_cells):
        if not is_numeric[row] or len(cells) != tag_count:
            raise rows.make_error(row, f"expected {tag_count} numbers, as on the other lines.")

    vectors_by_image = {
        image: [float(cell.replace(",", ".")) for cell in cells]
        for image, cells in cells_by_image.items()
    }
    tag_names = rows.tables[0].header[1:]
    if not tag_names:
        tag_names = [str(index) for index in range(tag_count)]
    return tag_names, vectors_by_image


def _parse_tag_names(
    cells_by_image: dict[str, list[str]], path: Path
) -> tuple[list[str], dict[str, list[float]]]:
    """Return the sorted tag names and each image's multi-hot vector, from lines of tag names."""
    tags_by_image = {image: set(_split_tag_names(cells)) for image, cells in cells_by_image.items()}
    tag_names = sorted(set().union(*tags_by_image.values()))
    if not tag_names:
        raise DataError("no line has a tag.", kind="bad line", where=path)

    vectors_by_image = {
        image: [float(name in tags) for name in tag_names] for image, tags in tags_by_image.items()
    }
    return tag_names, vectors_by_image


def _split_tag_names(cells: list[str]) -> list[str]:
    """Return the tag names in cells, split at commas, semicolons and bars, but not at spaces."""
    return [name.strip() for cell in cells for name in re.split("[,;|]", cell) if name.strip()]

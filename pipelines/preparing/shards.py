"""Converting any dataset with classes to TFRecords or WebDataset tars."""

from pathlib import PurePosixPath
from typing import Literal

from pipelines.core import Kind, UserError
from pipelines.core.names import to_single_line
from pipelines.data.data import Data
from pipelines.data.families import Photographs
from pipelines.datasets.image_shards import CLASS_NAMES_FILE, IMAGE_KEY, LABEL_KEY, NAME_KEY
from pipelines.io import tf_example, tfrecords, webdataset
from pipelines.io.folders import IMAGE_EXTENSIONS
from pipelines.io.images import encode_image
from pipelines.preparing.writer import DatasetWriter

ShardFormat = Literal["tfrecord", "tar"]


def write_shards(writer: DatasetWriter, data: Data, shard_format: ShardFormat) -> None:
    """Write each split of a dataset as shards of images and class indices, with the class names.

    An image file is copied unchanged, and other pixels become a PNG. Raise a `UserError` unless
    each example is one image with a class.
    """
    schema = data.schema
    if not schema.class_field or len(schema.image_names) > 1 or schema.get_field_names(Kind.POINTS):
        raise UserError(f"Shards hold an image and a class, not {', '.join(schema.fields)}.")
    has_image_files = not data.table.sources and isinstance(data.dataset, Photographs)

    def encode_row(row: int) -> bytes:
        """Return one example's image, label and name as a shard record."""
        # Even a file that is copied is loaded first, so that no bad file goes into a shard.
        pixels = data.load(row)[schema.image_names[0]]
        content = _read_image_file(data, row) if has_image_files else encode_image(pixels)
        class_index = int(data.labels[row])
        name = data.table.names[row].encode(errors="replace").decode()

        if shard_format == "tfrecord":
            features = {IMAGE_KEY: content, LABEL_KEY: class_index, NAME_KEY: name}
            return tfrecords.encode_tfrecord(tf_example.encode_example(features))
        return _encode_tar_example(row, name, content, class_index)

    extension, footer = (".tar", webdataset.END_MARKER) if shard_format == "tar" else ("", b"")
    for split, rows in data.splits.items():
        if split == "test" and data.val_is_test:
            continue
        prefix = "validation" if split == "val" else split
        records = writer.convert_all(encode_row, rows.tolist())
        writer.write_shards(f"{prefix}-{{:05d}}{extension}", records, footer)

    writer.write_lines(CLASS_NAMES_FILE, map(to_single_line, schema.classes))
    if schema.size and not has_image_files:
        writer.overrides.append(f"dataset.size={min(schema.size)}")


def _read_image_file(data: Data, row: int) -> bytes:
    """Return the encoded bytes of an example's image, from its file or its record."""
    file = data.reader.get_encoded_image(data.table, row)
    assert not isinstance(file, tuple)
    return file if isinstance(file, bytes) else data.images.decoder.read_bytes(file)


def _encode_tar_example(row: int, name: str, content: bytes, class_index: int) -> bytes:
    """Return the WebDataset members for one image and its class index."""
    path = PurePosixPath(name)
    suffix = path.suffix if name.lower().endswith(IMAGE_EXTENSIONS) else ".png"
    # A key ends at its first dot, and the row keeps two examples from having the same key.
    key = f"{row:08d}/{path.stem.replace('.', '_')}"
    return webdataset.encode_example(key, {suffix[1:]: content, "cls": str(class_index).encode()})

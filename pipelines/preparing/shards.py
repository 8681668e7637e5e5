"""Any dataset with classes to TFRecords or WebDataset tars."""

from pathlib import PurePosixPath
from typing import Literal

from pipelines.core import Kind, UserError
from pipelines.core.names import on_one_line
from pipelines.data.data import Data
from pipelines.data.families import Photographs
from pipelines.datasets.image_shards import CLASS_NAMES, IMAGE_KEY, LABEL_KEY, NAME_KEY
from pipelines.io import tf_example, tfrecords, webdataset
from pipelines.io.folders import EXTENSIONS
from pipelines.io.images import encode
from pipelines.preparing.writer import DatasetWriter

Format = Literal["tfrecord", "tar"]


def write_shards(writer: DatasetWriter, data: Data, kind: Format) -> None:
    """An image file is copied as it is. Other pixels become a PNG."""
    schema, label = data.schema, data.schema.class_field
    if not label or len(schema.images) > 1 or schema.named(Kind.POINTS):
        raise UserError(f"Shards hold an image and a class, not {', '.join(schema.fields)}.")
    has_files = not data.table.sources and isinstance(data.dataset, Photographs)

    def record(row: int) -> bytes:
        pixels = data.load(row)[schema.images[0]]  # so that no bad file goes in
        content = data.reader.encoded_image(data.table, row) if has_files else encode(pixels)
        assert not isinstance(content, tuple)
        content = content if isinstance(content, bytes) else data.images.decoder.content(content)
        slot, name = int(data.labels[row]), data.table.names[row].encode(errors="replace").decode()
        if kind == "tfrecord":
            features = tf_example.encode({IMAGE_KEY: content, LABEL_KEY: slot, NAME_KEY: name})
            return tfrecords.frame(features)
        ending = PurePosixPath(name).suffix if name.lower().endswith(EXTENSIONS) else ".png"
        # A key ends at its first dot, and neighbours must not share one.
        key = f"{row:08d}/{PurePosixPath(name).stem.replace('.', '_')}"
        return webdataset.members(key, {ending[1:]: content, "cls": str(slot).encode()})

    for split, rows in data.splits.items():
        if split != "test" or not data.val_is_test:
            records = writer.each(record, rows.tolist())
            name = "validation" if split == "val" else split
            ending, end = (".tar", webdataset.END) if kind == "tar" else ("", b"")
            writer.write_shards(f"{name}-{{:05d}}{ending}", records, end)
    writer.write_lines(CLASS_NAMES, map(on_one_line, schema.classes))
    if schema.size and not has_files:
        writer.settings.append(f"dataset.size={min(schema.size)}")

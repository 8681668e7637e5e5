"""Any dataset with classes to TFRecords or WebDataset tars."""

from functools import partial
from pathlib import PurePosixPath
from typing import Literal

from pipelines.core.errors import UserError
from pipelines.core.fields import Kind
from pipelines.core.names import on_one_line
from pipelines.datasets.image_shards import CLASS_NAMES, IMAGE_KEY, LABEL_KEY, NAME_KEY
from pipelines.datasets.source import Source
from pipelines.datasets.splits import Data
from pipelines.formats import images, tf_example, tfrecords, webdataset
from pipelines.formats.folders import EXTENSIONS
from pipelines.preparing.writer import DatasetWriter

Format = Literal["tfrecord", "tar"]


def write_shards(writer: DatasetWriter, data: Data, kind: Format) -> None:
    """An image file is copied as it is. Other pixels become a PNG."""
    schema, label = data.schema, data.schema.class_field
    if not label or len(schema.images) > 1 or schema.named(Kind.POINTS):
        raise UserError(
            f"Shards hold an image and a class, and this data has {', '.join(schema.kinds)}."
        )

    def record(source: Source, number: int) -> bytes:
        pixels = source.get(number)[schema.images[0]]  # so that no bad file goes in
        content = source.encoded(number) if source.encoded else images.encode(pixels)
        slot = int(source.columns[label][number])
        name = source.name(number).encode(errors="replace").decode()
        if kind == "tfrecord":
            return tfrecords.frame(
                tf_example.encode({IMAGE_KEY: content, LABEL_KEY: slot, NAME_KEY: name})
            )
        ending = PurePosixPath(name).suffix if name.lower().endswith(EXTENSIONS) else ".png"
        # A key ends at its first dot, and neighbours must not share one.
        key = f"{number:08d}/{PurePosixPath(name).stem.replace('.', '_')}"
        return webdataset.members(key, {ending[1:]: content, "cls": str(slot).encode()})

    for split, source in data.splits.items():
        if split != "test" or not data.val_is_test:
            records = writer.each(partial(record, source), range(source.count))
            name = "validation" if split == "val" else split
            ending, end = (".tar", webdataset.END) if kind == "tar" else ("", b"")
            writer.write_shards(f"{name}-{{:05d}}{ending}", records, end)
    writer.write_lines(CLASS_NAMES, map(on_one_line, schema.classes))
    if schema.size and not data.splits["train"].encoded:
        writer.settings.append(f"dataset.size={min(schema.size)}")

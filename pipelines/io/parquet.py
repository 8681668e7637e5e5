"""Reading Parquet tables, which may hold the images themselves, as Hugging Face's do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pipelines.core import DataError
from pipelines.core.names import disambiguate_names
from pipelines.core.terminal import track_progress
from pipelines.io import cache_folder, storage, tfrecords
from pipelines.io.tables import ITEM_SEPARATOR, TEXT, Table

IMAGES_PER_BATCH = 32


def read_parquet(path: Path) -> Table:
    """Read a Parquet file as columns of text, without the bytes of its embedded images.

    A column of images gives their names. Columns that cannot be images or labels are left out.
    """
    with _explain_damage(path):
        file = _open_parquet(path)
        column_types = {field.name: field.type for field in file.schema_arrow}
        image_columns = [name for name, dtype in column_types.items() if _holds_images(dtype)]
        label_columns = [name for name, dtype in column_types.items() if _can_be_label(dtype)]

        columns = {}
        for name in label_columns:
            column = file.read([name]).column(0)
            # Some types cannot be cast to text, and neither can raw bytes such as a UUID's.
            with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
                columns[name] = _to_text(column)

        row_count = file.metadata.num_rows
        for name in image_columns:
            if pa.types.is_struct(column_types[name]) and "path" in column_types[name].names:
                columns[name] = _to_text(file.read([f"{name}.path"]).flatten().column(0))
            else:
                columns[name] = np.zeros(row_count, TEXT)

    return Table(
        path,
        header=list(columns),
        columns=list(columns.values()),
        row_numbers=np.arange(1, row_count + 1),
        class_names=_read_class_names(file),
        embedded_columns=image_columns,
    )


def open_embedded_images(path: Path, column: str, max_bytes: int) -> tfrecords.RecordFile:
    """Return the images in a Parquet column as a record file, with one record for each row.

    They are copied to the cache once, because Parquet can only be read a whole page at a time.
    """

    def copy_images(folder: Path) -> None:
        """Copy a Parquet column's images into a record file in the cache."""
        file = _open_parquet(path)
        images = track_progress(
            _iterate_images(file, column, path), "Indexing", file.metadata.num_rows
        )
        with (folder / "images").open("wb") as records:
            records.writelines(map(tfrecords.encode_tfrecord, images))

    key = storage.compute_digest(["parquet", storage.get_file_stamp(path), column])
    folder = cache_folder.get_or_build_entry("indexes", key, copy_images)
    return tfrecords.RecordFile(folder / "images", max_bytes)


def _iterate_images(file: Any, column: str, path: Path) -> Iterator[bytes]:
    """Yield the image bytes of each row of a Parquet column, and b"" for a row with none."""
    rows_read = 0
    for row_group in range(file.num_row_groups):
        batches = file.iter_batches(IMAGES_PER_BATCH, [row_group], [column], use_threads=False)
        while True:
            with _explain_damage(f"{path}, row {rows_read + 1} or soon after"):
                batch = next(batches, None)
            if batch is None:
                break
            for cell in batch.column(0).to_pylist():
                content = cell["bytes"] if isinstance(cell, dict) else cell
                yield content or b""
            rows_read += len(batch)


def _open_parquet(path: Path) -> Any:
    """Open a Parquet file for reading in small pieces, with its page checksums verified."""
    return pyarrow.parquet.ParquetFile(
        path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _holds_images(dtype: Any) -> bool:
    """Return whether an Arrow type is binary, or a struct with `bytes` as Hugging Face writes."""
    if pa.types.is_struct(dtype):
        return "bytes" in dtype.names
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype))


def _can_be_label(dtype: Any) -> bool:
    """Return whether an Arrow type is a plain value, or a flat list of anything but floats."""
    is_list = isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    item_type = dtype.value_type if is_list else dtype
    if pa.types.is_nested(item_type) or _holds_images(item_type):
        return False
    return not (is_list and pa.types.is_floating(item_type))


def _to_text(column: Any) -> np.ndarray:
    """Return an Arrow column as text: "" for null, and `ITEM_SEPARATOR` after a list's items."""
    if pa.types.is_nested(column.type):
        joined_items = pc.binary_join(column.cast(pa.list_(pa.string())), ITEM_SEPARATOR)
        column = pc.binary_join_element_wise(joined_items, "", ITEM_SEPARATOR)
    texts = pc.utf8_trim(pc.fill_null(column.cast(pa.string()), ""), " \t")
    return np.array(texts.to_pylist(), TEXT)


def _read_class_names(file: Any) -> dict[str, list[str]]:
    """Return the class names of each column that has them in the Hugging Face metadata."""
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names_by_column = {}
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        if class_names := _parse_class_label(feature):
            names_by_column[column] = class_names
    return names_by_column


def _parse_class_label(feature: Any) -> list[str] | None:
    """Return the names in a Hugging Face ClassLabel or a list of them, or else None."""
    item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    if not isinstance(item, dict):
        return None
    names = item.get("names")
    if not isinstance(names, list):
        return None
    return disambiguate_names([str(name) for name in names])


@contextmanager
def _explain_damage(where: object) -> Iterator[None]:
    """Turn an error from reading Parquet into a `DataError` that names the file or row."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = f"cut short, damaged or not a Parquet file ({str(error).strip()}). Copy it again."
        raise DataError(cause, kind="cut file", where=where) from error

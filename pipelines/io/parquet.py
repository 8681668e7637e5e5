"""Parquet files, which may hold the images themselves, as Hugging Face's do."""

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
from pipelines.core.names import numbered_apart
from pipelines.core.terminal import tracked
from pipelines.io import cache_folder, storage, tfrecords
from pipelines.io.tables import ITEM_SEPARATOR, TEXT, Table

IMAGES_AT_ONCE = 32


def read_parquet(path: Path) -> Table:
    """All but the images' bytes, and columns that can be neither an image nor a label."""
    with _damage_named(path):
        file = _opened(path)
        types = {each.name: each.type for each in file.schema_arrow}
        embedded = [name for name, kind in types.items() if _holds_images(kind)]
        columns = {}
        for name in (name for name, kind in types.items() if _is_label(kind)):
            column = file.read([name]).column(0)
            # Some types have no text, and nor have bytes such as a UUID's.
            with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
                columns[name] = _as_text(column)
        count = file.metadata.num_rows
        for name in embedded:
            columns[name] = np.zeros(count, TEXT)
            if pa.types.is_struct(types[name]) and "path" in types[name].names:
                columns[name] = _as_text(file.read([f"{name}.path"]).flatten().column(0))
    stated = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = stated.get("info", {}).get("features", {})
    class_names = {name: names for name, each in features.items() if (names := _class_names(each))}
    cells, rows = list(columns.values()), np.arange(1, count + 1)
    return Table(path, list(columns), cells, rows, class_names=class_names, embedded=embedded)


def embedded_images(path: Path, column: str, max_bytes: int) -> tfrecords.RecordFile:
    """Copied once into the cache, since Parquet can only be read a whole page at a time."""

    def copy(folder: Path) -> None:
        file = _opened(path)
        images = tracked(_images(file, column, path), "Indexing", file.metadata.num_rows)
        with (folder / "images").open("wb") as records:
            records.writelines(map(tfrecords.frame, images))

    key = storage.digest(["parquet", storage.stamp(path), column])
    return tfrecords.RecordFile(cache_folder.cached("indexes", key, copy) / "images", max_bytes)


def _images(file: Any, column: str, path: Path) -> Iterator[bytes]:
    done = 0
    for group in range(file.num_row_groups):
        batches = file.iter_batches(IMAGES_AT_ONCE, [group], [column], use_threads=False)
        while True:
            with _damage_named(f"{path}, row {done + 1} or soon after"):
                batch = next(batches, None)
            if batch is None:
                break
            for cell in batch.column(0).to_pylist():
                yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
            done += len(batch)


def _opened(path: Path) -> Any:
    return pyarrow.parquet.ParquetFile(
        path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _holds_images(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_label(kind: Any) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    item = kind.value_type if is_list else kind
    return not (
        pa.types.is_nested(item) or _holds_images(item) or (is_list and pa.types.is_floating(item))
    )


def _as_text(column: Any) -> np.ndarray:
    if pa.types.is_nested(column.type):
        items = pc.binary_join(column.cast(pa.list_(pa.string())), ITEM_SEPARATOR)
        column = pc.binary_join_element_wise(items, "", ITEM_SEPARATOR)
    texts = pc.utf8_trim(pc.fill_null(column.cast(pa.string()), ""), " \t")
    return np.array(texts.to_pylist(), TEXT)


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    if not isinstance(inner, dict) or not isinstance(names := inner.get("names"), list):
        return None
    return numbered_apart(list(map(str, names)))


@contextmanager
def _damage_named(where: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = f"cut, damaged or no Parquet file ({str(error).strip()}). Copy it again."
        raise DataError(cause, kind="cut file", where=where) from error

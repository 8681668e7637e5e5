"""CIFAR's binary format: label bytes, then a 32x32 image plane by plane."""

from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, report

SIDE = 32
PIXEL_BYTES = 3 * SIDE * SIDE


def open_records(path: Path, label_bytes: int) -> np.ndarray:
    """The file as a [records, bytes] memory map."""
    record_bytes = label_bytes + PIXEL_BYTES
    size = path.stat().st_size
    count, left_over = divmod(size, record_bytes)
    if size == 0:
        report(DataError("the file is empty. Copy it again.", kind="cut file", where=path))
    elif left_over:
        other = 3 - label_bytes
        fits_other = size % (other + PIXEL_BYTES) == 0
        mend = f"Set dataset.label_bytes={other}." if fits_other else "Copy it again."
        cause = f"record {count} is cut: it has {left_over} of {record_bytes} bytes. {mend}"
        report(DataError(cause, kind="cut file", where=path))
    if count == 0:
        return np.empty((0, record_bytes), np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r", shape=(count, record_bytes)))


def image_of(record: np.ndarray) -> np.ndarray:
    return record[-PIXEL_BYTES:].reshape(3, SIDE, SIDE).transpose(1, 2, 0)


def encode(image: np.ndarray, label: int) -> bytes:
    return bytes([label]) + image.transpose(2, 0, 1).tobytes()

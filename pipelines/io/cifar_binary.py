"""CIFAR's binary format: label bytes, then a 32x32 image plane by plane."""

import os
from pathlib import Path

import numpy as np

from pipelines.core import DataError, report

SIDE = 32
PIXEL_BYTES = 3 * SIDE * SIDE


class CifarFile:
    """Its items are the images' bytes."""

    def __init__(self, path: Path, label_bytes: int) -> None:
        self.path, self.label_bytes = path, label_bytes
        self.record_bytes, size = label_bytes + PIXEL_BYTES, path.stat().st_size
        self.count, left_over = divmod(size, self.record_bytes)
        if size == 0:
            report(DataError("the file is empty. Copy it again.", kind="cut file", where=path))
        elif left_over:
            other = 3 - label_bytes
            fits_other = size % (other + PIXEL_BYTES) == 0
            mend = f"Set dataset.label_bytes={other}." if fits_other else "Copy it again."
            cause = f"record {self.count} is cut: it has {left_over} of {self.record_bytes} bytes."
            report(DataError(f"{cause} {mend}", kind="cut file", where=path))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            start = number * self.record_bytes + self.label_bytes
            return os.pread(file.fileno(), PIXEL_BYTES, start)

    def labels(self, byte: int) -> np.ndarray:
        records = np.fromfile(self.path, np.uint8, self.count * self.record_bytes)
        return records[byte :: self.record_bytes].copy()


def image_of(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8).reshape(3, SIDE, SIDE).transpose(1, 2, 0)


def encode(image: np.ndarray, label: int) -> bytes:
    return bytes([label]) + image.transpose(2, 0, 1).tobytes()

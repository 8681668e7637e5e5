"""CIFAR's binary format. A record is one or two label bytes, then a 32x32 image plane by plane."""

import os
from pathlib import Path

import numpy as np

from pipelines.core import DataError, report

IMAGE_SIZE = 32
PIXEL_BYTES = 3 * IMAGE_SIZE * IMAGE_SIZE


class CifarFile:
    """A CIFAR binary file, as a sequence of each image's bytes.

    Opening it reports a `DataError` if the file is empty or ends inside a record.
    """

    def __init__(self, path: Path, label_bytes: int) -> None:
        """Count the file's records, and report an error if it is empty or truncated."""
        self.path = path
        self.label_bytes = label_bytes
        self.record_bytes = label_bytes + PIXEL_BYTES
        size = path.stat().st_size
        self.count, extra_bytes = divmod(size, self.record_bytes)

        if size == 0:
            report(DataError("the file is empty. Copy it again.", kind="cut file", where=path))
        elif extra_bytes:
            other_label_bytes = 3 - label_bytes  # CIFAR-10 has one, and CIFAR-100 has two.
            if size % (other_label_bytes + PIXEL_BYTES) == 0:
                remedy = f"Set dataset.label_bytes={other_label_bytes}."
            else:
                remedy = "Copy it again."
            cause = (
                f"record {self.count} is cut short: it has {extra_bytes} of "
                f"{self.record_bytes} bytes. {remedy}"
            )
            report(DataError(cause, kind="cut file", where=path))

    def __len__(self) -> int:
        """Return the number of records in the file."""
        return self.count

    def __getitem__(self, index: int) -> bytes:
        """Return the raw pixel bytes of one record."""
        with open(self.path, "rb", buffering=0) as file:
            start = index * self.record_bytes + self.label_bytes
            return os.pread(file.fileno(), PIXEL_BYTES, start)

    def read_labels(self, byte_index: int) -> np.ndarray:
        """Return the label of every record. `byte_index` picks one of a record's label bytes."""
        records = np.fromfile(self.path, np.uint8, self.count * self.record_bytes)
        return records[byte_index :: self.record_bytes].copy()


def decode_cifar_image(content: bytes) -> np.ndarray:
    """Return the uint8 [32, 32, 3] image that a record's pixel bytes hold."""
    return np.frombuffer(content, np.uint8).reshape(3, IMAGE_SIZE, IMAGE_SIZE).transpose(1, 2, 0)


def encode_record(image: np.ndarray, label: int) -> bytes:
    """Return the CIFAR-10 record of a uint8 [32, 32, 3] image and its label."""
    return bytes([label]) + image.transpose(2, 0, 1).tobytes()

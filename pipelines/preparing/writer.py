"""The writer of a prepared dataset's folder, and helpers that the converters share."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipelines.core import DataError, UserError, catch_data_error, log, parallel
from pipelines.core.resizing import resize
from pipelines.data.examples import to_object_array
from pipelines.data.splits.holdout import hold_out
from pipelines.io import storage, tfrecords
from pipelines.io.decoding import Decoder

Item = TypeVar("Item")
Result = TypeVar("Result")

FORMAT = 1
MARKER = "prepared.json"
RECORDS_PER_SHARD = 10_000


class DatasetWriter:
    """Writes a dataset's files into a folder, and counts what is converted or skipped."""

    def __init__(self, folder: Path, skip_bad: bool = False) -> None:
        """Start writing a prepared dataset into `folder`. `skip_bad` skips unreadable files."""
        self.folder = folder
        self.skip_bad = skip_bad
        self.count = 0  # The number of examples that have been converted.
        self.skipped: list[str] = []
        self.overrides: list[str] = []  # The overrides that training on the result needs.
        self.notes: dict[str, Any] = {}  # Extra entries for prepared.json.

    def convert_all(
        self, convert: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield `convert(item)` for each item in order, using threads, and count the results.

        An item that raises a `DataError` is skipped with `skip_bad`, and otherwise stops the work.
        """
        for result in parallel.map_with_progress(
            partial(catch_data_error, convert), items, "Preparing"
        ):
            if not isinstance(result, DataError):
                self.count += 1
                yield result
            elif self.skip_bad:
                self.skip(str(result))
            else:
                raise UserError(f"{result}\nTo continue without such files, add on_bad_file=skip.")

    def skip(self, reason: str) -> None:
        """Log that something is left out, and record the reason for prepared.json."""
        log.warning("Skipping %s", reason)
        self.skipped.append(reason)

    def write(self, name: str, content: bytes) -> None:
        """Write bytes to a relative path in the folder, and create its subfolders."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        """Write lines to a text file in the folder. Write no file if there are no lines."""
        text = "".join(f"{line}\n" for line in lines)
        if text:
            self.write(name, text.encode())

    def write_shards(self, pattern: str, records: Iterable[bytes], footer: bytes = b"") -> None:
        """Write records to files of up to `RECORDS_PER_SHARD`, each of which ends with `footer`.

        A file's name is `pattern.format(number)`, with numbers from 1.
        """
        shards = itertools.groupby(enumerate(records), lambda pair: pair[0] // RECORDS_PER_SHARD)
        for shard_index, indexed_records in shards:
            path = self.folder / pattern.format(shard_index + 1)
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                file.writelines(record for _, record in indexed_records)
                file.write(footer)

    def write_tfrecords(self, pattern: str, payloads: Iterable[bytes]) -> None:
        """Write payloads to TFRecord shards that are named `pattern.format(number)`."""
        self.write_shards(pattern, map(tfrecords.encode_tfrecord, payloads))

    def close(self, dataset: str) -> None:
        """Write prepared.json, or raise a `UserError` if no example was converted."""
        if not self.count:
            raise UserError("Nothing could be prepared from that input.")
        summary = {"dataset": dataset, "count": self.count, "skipped": self.skipped}
        storage.write_json(self.folder / MARKER, {"format": FORMAT, **summary, **self.notes})


def read_8_bit_image(path: Path) -> np.ndarray:
    """Read an image as uint8 [height, width, 3], which is what the prepared formats hold.

    A 16-bit image is scaled only if it uses more than 12 bits. Other rasters raise a `DataError`.
    """
    result = catch_data_error(Decoder().decode, path)
    if not isinstance(result, DataError):
        return result

    stored = result.rejected_image  # The error carries the opened image if that is a valid raster.
    if not stored:
        raise result
    if stored.dtype != np.uint16 or stored.form.bands > 4 or np.max(stored.pixels[:, :]) < 4096:
        cause = (
            f"8 bits would damage its {stored.form}. Use it as it is, with dataset=image_folder."
        )
        raise DataError(cause, kind=result.kind, where=path)
    return Decoder(white_level=65535).decode(path)


def crop_to_square(image: np.ndarray, size: int) -> np.ndarray:
    """Return the largest centred square of a [height, width, channels] image, resized to `size`."""
    height, width = image.shape[:2]
    shorter_side = min(height, width)
    top = (height - shorter_side) // 2
    left = (width - shorter_side) // 2
    square = image[top : top + shorter_side, left : left + shorter_side]
    return square if shorter_side == size else resize(square, (size, size), "area")


def split_names(names: Sequence[str], val_fraction: float) -> tuple[list[str], list[str]]:
    """Split names into train and validation, exactly as the loader would hold them out."""
    if not val_fraction:
        return list(names), []
    name_array = to_object_array(names)
    is_held_out = hold_out(name_array, np.zeros(len(names), int), val_fraction)
    return name_array[~is_held_out].tolist(), name_array[is_held_out].tolist()

"""The folder being prepared, and the account of what went into it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipelines.core import DataError, UserError, caught, log, parallel
from pipelines.core.resizing import resize
from pipelines.data.examples import texts
from pipelines.data.splits.holdout import hold_out
from pipelines.io import storage, tfrecords
from pipelines.io.decoding import Decoder

Item = TypeVar("Item")
Made = TypeVar("Made")

FORMAT = 1
MARKER = "prepared.json"
RECORDS_A_SHARD = 10_000


class DatasetWriter:
    def __init__(self, folder: Path, skip_bad: bool = False) -> None:
        self.folder = folder
        self.skip_bad = skip_bad
        self.count = 0
        self.skipped: list[str] = []
        self.settings: list[str] = []  # overrides that training on the result needs
        self.notes: dict[str, Any] = {}

    def each(self, make: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
        for made in parallel.each(partial(caught, make), items, "Preparing"):
            if not isinstance(made, DataError):
                self.count += 1
                yield made
            elif self.skip_bad:
                self.skip(str(made))
            else:
                raise UserError(f"{made}\nTo go on without such files, add on_bad_file=skip.")

    def skip(self, reason: str) -> None:
        log.warning("Skipping %s", reason)
        self.skipped.append(reason)

    def write(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        if text := "".join(f"{line}\n" for line in lines):
            self.write(name, text.encode())

    def write_shards(self, pattern: str, records: Iterable[bytes], end: bytes = b"") -> None:
        """The pattern takes the shard's number, from 1."""
        shards = itertools.groupby(enumerate(records), lambda pair: pair[0] // RECORDS_A_SHARD)
        for shard, group in shards:
            path = self.folder / pattern.format(shard + 1)
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                file.writelines(record for _, record in group)
                file.write(end)

    def write_tfrecords(self, pattern: str, payloads: Iterable[bytes]) -> None:
        self.write_shards(pattern, map(tfrecords.frame, payloads))

    def close(self, dataset: str) -> None:
        if not self.count:
            raise UserError("Nothing could be prepared from that input.")
        account = {"dataset": dataset, "count": self.count, "skipped": self.skipped}
        storage.write_json(self.folder / MARKER, {"format": FORMAT, **account, **self.notes})


def read_picture(path: Path) -> np.ndarray:
    """These formats hold 8-bit pictures, so only 16 bits that use their range can be scaled."""
    if not isinstance(found := caught(Decoder().decode, path), DataError):
        return found
    if not (stored := found.found):
        raise found
    if stored.dtype != np.uint16 or stored.form.bands > 4 or np.max(stored.pixels[:, :]) < 4096:
        cause = (
            f"8 bits would damage its {stored.form}. Use it as it is, with dataset=image_folder."
        )
        raise DataError(cause, kind=found.kind, where=path)
    return Decoder(white_level=65535).decode(path)


def square(image: np.ndarray, side: int) -> np.ndarray:
    """The largest centred square, resized."""
    shorter = min(image.shape[:2])
    top, left = ((length - shorter) // 2 for length in image.shape[:2])
    image = image[top : top + shorter, left : left + shorter]
    return image if shorter == side else resize(image, (side, side), "area")


def split_names(names: Sequence[str], val_fraction: float) -> tuple[list[str], list[str]]:
    """As the loader would hold them out."""
    if not val_fraction:
        return list(names), []
    held = hold_out(texts(names), np.zeros(len(names), int), val_fraction)
    return texts(names)[~held].tolist(), texts(names)[held].tolist()

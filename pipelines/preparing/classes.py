"""Class folders to label lists or CIFAR binaries."""

import os
from pathlib import Path

from pipelines.core import DataError, UserError, caught
from pipelines.core.names import on_one_line
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number, ordered_classes
from pipelines.data.layouts.class_folders import list_class_folders
from pipelines.data.splits.stated import Splitter
from pipelines.io import cifar_binary
from pipelines.io.cells import quoted_path
from pipelines.io.decoding import Decoder
from pipelines.io.folders import existing_folder
from pipelines.preparing.writer import DatasetWriter, read_picture, square

Labelled = list[tuple[Path, str]]


def to_lists(*, writer: DatasetWriter, input: Path) -> None:
    """The images stay where they are; the lists name them relative to the output."""

    def line(example: tuple[Path, str]) -> str:
        path, label = example
        if isinstance(fault := caught(Decoder().decode, path), DataError) and not fault.found:
            raise fault
        listed = os.path.relpath(path, writer.folder)
        if on_one_line(listed) != listed:
            cause = "a list cannot hold a name that has a line break or is not UTF-8. Rename it."
            raise DataError(cause, kind="bad line", where=on_one_line(str(path)))
        return f"{quoted_path(listed)} {quoted_path(label)}"

    splits = _splits(input)
    for split, examples in splits.items():
        writer.write_lines(f"{split}.txt", writer.each(line, examples))
    if len({is_number(label) for examples in splits.values() for _, label in examples}) > 1:
        writer.settings.append("dataset.mixed_labels=true")


def to_cifar(*, writer: DatasetWriter, input: Path) -> None:
    splits = _splits(input)
    names = ordered_classes((label for each in splits.values() for _, label in each), None)
    if len(names) > 256:
        raise UserError(f"{input} has {len(names)} classes, and this format holds 256.")

    def record(example: tuple[Path, str]) -> bytes:
        path, label = example
        pixels = square(read_picture(path), cifar_binary.SIDE)
        return cifar_binary.encode(pixels, names.index(label))

    writer.write_lines("batches.meta.txt", map(on_one_line, names))
    writer.write_shards("data_batch_{}.bin", writer.each(record, splits["train"]))
    if "val" in splits and "test" in splits:
        writer.skip(f"the val folder of {input}: this format has only train and test.")
    if held := splits.get("test") or splits.get("val"):
        writer.write("test_batch.bin", b"".join(writer.each(record, held)))


def _splits(root: Path) -> dict[str, Labelled]:
    index = FileIndex(existing_folder(root).resolve())
    examples = Splitter(index).split(list_class_folders(index)).examples
    index.log_leftovers()
    if "label" not in examples.columns:
        raise UserError(f"{index.root} has no class folders with images in them.")
    splits: dict[str, Labelled] = {}
    for row, split in enumerate(examples.splits):
        splits.setdefault(split, []).append(
            (Path(examples.path(row)), examples.columns["label"][row])
        )
    return splits

"""Converting class folders to label lists or to CIFAR's binary files."""

import os
from pathlib import Path

from pipelines.core import DataError, UserError, catch_data_error
from pipelines.core.names import to_single_line
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number, sort_class_names
from pipelines.data.layouts.class_folders import list_class_folders
from pipelines.data.splits.predefined import Splitter
from pipelines.io import cifar_binary
from pipelines.io.cells import quote_cell
from pipelines.io.decoding import Decoder
from pipelines.io.folders import require_input_folder
from pipelines.preparing.writer import DatasetWriter, crop_to_square, read_8_bit_image

LabelledPath = tuple[Path, str]


def to_lists(*, writer: DatasetWriter, input: Path) -> None:
    """Write a list of paths and labels for each split of a root with class folders.

    The images are not copied. The lists give their paths relative to the output folder.
    """

    def format_line(example: LabelledPath) -> str:
        """Return a list's line for one image. Raise a `DataError` if the image does not decode."""
        path, label = example
        result = catch_data_error(Decoder().decode, path)
        # An error that carries the opened image only says that it is a raster, which is allowed.
        if isinstance(result, DataError) and not result.rejected_image:
            raise result

        relative_path = os.path.relpath(path, writer.folder)
        if to_single_line(relative_path) != relative_path:
            cause = "a list cannot hold a name that has a line break or is not UTF-8. Rename it."
            raise DataError(cause, kind="bad line", where=to_single_line(str(path)))
        return f"{quote_cell(relative_path)} {quote_cell(label)}"

    splits = _list_examples_by_split(input)
    for split, examples in splits.items():
        writer.write_lines(f"{split}.txt", writer.convert_all(format_line, examples))

    are_numbers = [is_number(label) for examples in splits.values() for _, label in examples]
    if any(are_numbers) and not all(are_numbers):
        writer.overrides.append("dataset.mixed_labels=true")


def to_cifar(*, writer: DatasetWriter, input: Path) -> None:
    """Write the images in class folders to CIFAR-10's binary format, as 32x32 centre crops.

    The test split becomes test_batch.bin. If there is none, the validation split does.
    """
    splits = _list_examples_by_split(input)
    labels = (label for examples in splits.values() for _, label in examples)
    class_names = sort_class_names(labels, None)
    if len(class_names) > 256:
        raise UserError(
            f"{input} has {len(class_names)} classes, and this format holds 256. "
            "Use dataset=image_list instead."
        )

    def encode_record(example: LabelledPath) -> bytes:
        """Return one image's centre square and its label as a CIFAR record."""
        path, label = example
        pixels = crop_to_square(read_8_bit_image(path), cifar_binary.IMAGE_SIZE)
        return cifar_binary.encode_record(pixels, class_names.index(label))

    writer.write_lines("batches.meta.txt", map(to_single_line, class_names))
    writer.write_shards("data_batch_{}.bin", writer.convert_all(encode_record, splits["train"]))

    if "val" in splits and "test" in splits:
        writer.skip(f"the val folder of {input}: this format has only train and test.")
    held_out = splits["test"] if "test" in splits else splits.get("val")
    if held_out:
        writer.write("test_batch.bin", b"".join(writer.convert_all(encode_record, held_out)))


def _list_examples_by_split(root: Path) -> dict[str, list[LabelledPath]]:
    """Return each image's path and class, by split. Raise a `UserError` without class folders."""
    index = FileIndex(require_input_folder(root).resolve())
    examples = Splitter(index).split(list_class_folders(index)).examples
    index.log_leftovers()
    if "label" not in examples.columns:
        raise UserError(f"{index.root} has no class folders with images in them.")

    splits: dict[str, list[LabelledPath]] = {}
    for row, split in enumerate(examples.splits):
        example = Path(examples.get_path(row)), examples.columns["label"][row]
        splits.setdefault(split, []).append(example)
    return splits

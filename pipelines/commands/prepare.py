"""The `pipelines prepare` command."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pipelines.commands.arguments import call_with_options, parse_options
from pipelines.config.composing import compose
from pipelines.core import UserError
from pipelines.io.outputs import open_output_folder
from pipelines.runs.experiment import Experiment


def prepare(
    *,
    overrides: list[str],
    dataset: str,
    output: Path,
    overwrite: bool = False,
    on_bad_file: Literal["error", "skip"] = "error",
) -> None:
    """Usage: pipelines prepare dataset=NAME input=PATH output=FOLDER [OPTIONS]

    Converts ordinary files to the format that a dataset reads, and prints the command that trains
    on the result. The output folder then serves as dataset.root.

      dataset=NAME       the format to write, from the list below; required
      input=PATH         the files to convert, as described below; required
      output=FOLDER      where to write; required
      overwrite=true     replace an earlier output in that folder; default: false
      on_bad_file=skip   skip files that cannot be read, and list them in prepared.json;
                         default: error, which stops at such a file

    Each dataset's input, and its own options:

      dataset=cifar          a folder for each class, directly or inside train/ and test/
      dataset=image_list     a folder for each class, directly or inside train/, val/ and test/
      dataset=anime_faces    a folder of images
        size=PIXELS            the size of the square images to write; default: 64
      dataset=anime_tags     a folder of images
        tags=FILE              a CSV file with a line for each image and its tags; required
      dataset=fonts          the fonts whose styles to learn: a file, a folder, or [FONT1,FONT2]
        source=FONT            the font that the model converts from; required
        characters=FILE        a text file with the characters to draw; required
        size=PIXELS            the size of each glyph's image; default: 256
        val_fraction=NUMBER    the fraction of the characters to hold out; default: 0.1
      dataset=edof_pairs     a folder of sharp photographs, which are blurred to make pairs
        radius=PIXELS          the radius of the blur; default: 3
        val_fraction=NUMBER    the fraction of the photographs to hold out; default: 0.1
      dataset=landmarks      a folder of images, each beside its .pts file of points
        size=PIXELS            the size of the square crop around the points; default: 96
        margin=NUMBER          the space around the points, as a fraction of their extent;
                               default: 0.15
      dataset=image_shards   the root of another dataset that has classes
        source=NAME            that dataset, whose overrides you may add; default: image_folder
        format=tfrecord|tar    the file format of the shards; default: tfrecord
    """
    from pipelines.preparing.writer import MARKER, DatasetWriter

    convert = _find_converter(dataset)
    options, _ = parse_options(convert, overrides)
    with open_output_folder(output, MARKER, overwrite, _list_existing_paths(options)) as folder:
        writer = DatasetWriter(folder, skip_bad=on_bad_file == "skip")
        call_with_options(convert, overrides, writer=writer)
        writer.close(dataset)

    skipped_text = f", {len(writer.skipped)} skipped (see {MARKER})" if writer.skipped else ""
    train_overrides = " ".join([f"dataset.root={shlex.quote(str(output))}", *writer.overrides])
    print(f"{writer.count:,} examples{skipped_text}.", end=" ")
    print(f"To train: pipelines train dataset={dataset} {train_overrides}")


def _find_converter(dataset: str) -> Callable[..., None]:
    """Return the function that writes a dataset's format. Raise UserError if there is none."""
    from pipelines.preparing import anime, classes, faces, glyphs, pairs

    converters: dict[str, Callable[..., None]] = {
        "cifar": classes.to_cifar,
        "image_list": classes.to_lists,
        "anime_faces": anime.to_faces,
        "anime_tags": anime.to_tagged,
        "fonts": glyphs.to_triplets,
        "edof_pairs": pairs.to_blurred_pairs,
        "landmarks": faces.to_crops,
        "image_shards": _to_shards,
    }
    if dataset not in converters:
        raise UserError(f"dataset={dataset} is not valid. Expected: {', '.join(converters)}.")
    return converters[dataset]


def _list_existing_paths(options: dict[str, Any]) -> list[Path]:
    """Return the options' values that are existing paths, which the output must not overlap."""
    paths = []
    for value in options.values():
        if value:
            texts = value if isinstance(value, list) else [value]
            paths += [Path(text) for text in texts if Path(text).exists()]
    return paths


def _to_shards(
    *,
    writer: Any,
    overrides: list[str],
    input: str,
    source: str = "image_folder",
    format: Literal["tfrecord", "tar"] = "tfrecord",
) -> None:
    """Read the data at `input` as the dataset `source`, and write its examples as shards."""
    from pipelines.preparing.shards import write_shards

    source_overrides = [f"dataset={source}", f"dataset.root={input}", "dataset.val_fraction=0"]
    experiment = Experiment(compose([*source_overrides, *overrides]))
    write_shards(writer, experiment.load_data(), format)

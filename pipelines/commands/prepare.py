import shlex
from pathlib import Path
from typing import Any, Literal

from pipelines.commands.arguments import call_with, options_in
from pipelines.config.composing import compose
from pipelines.core import UserError
from pipelines.io.outputs import output_folder
from pipelines.runs.experiment import Experiment


def prepare(
    *,
    overrides: list[str],
    dataset: str,
    output: Path,
    overwrite: bool = False,
    on_bad_file: Literal["error", "skip"] = "error",
) -> None:
    """Usage: pipelines prepare dataset=NAME input=... output=FOLDER [OPTIONS]

    Makes a dataset's format from ordinary files. The output then serves as dataset.root.

      dataset=       input=                                options, with their defaults
      cifar          class folders, or train/ and test/
      image_list     class folders, or train/ val/ test/
      anime_faces    a folder of images                    size=64
      anime_tags     a folder of images                    tags=FILE.csv
      fonts          a font, a folder of them, or [A,B]    source=FONT characters=FILE
                                                           size=256 val_fraction=0.1
      edof_pairs     a folder of sharp photographs         radius=3 val_fraction=0.1
      landmarks      images, each beside its .pts file     size=96 margin=0.15
      image_shards   the root of a dataset with classes    source=image_folder format=tfrecord|tar
                                                           and that dataset's overrides

      overwrite=true     replace an earlier output
      on_bad_file=skip   go past files that do not load; prepared.json lists them
    """
    from pipelines.preparing import anime, classes, faces, glyphs, pairs
    from pipelines.preparing.writer import MARKER, DatasetWriter

    known: dict[str, Any] = {"cifar": classes.to_cifar, "image_list": classes.to_lists}
    known |= {"anime_faces": anime.to_faces, "anime_tags": anime.to_tagged}
    known |= {"fonts": glyphs.to_triplets, "edof_pairs": pairs.to_blurred_pairs}
    known |= {"landmarks": faces.to_crops, "image_shards": _to_shards}
    if not (preparer := known.get(dataset)):
        raise UserError(f"dataset={dataset} is not valid. Expected: {', '.join(known)}.")
    values, _ = options_in(preparer, overrides)
    given = [v if isinstance(v, list) else [v] for v in values.values() if v]
    inputs = [Path(text) for texts in given for text in texts if Path(text).exists()]
    with output_folder(output, MARKER, overwrite, inputs) as folder:
        writer = DatasetWriter(folder, skip_bad=on_bad_file == "skip")
        call_with(preparer, overrides, writer=writer)
        writer.close(dataset)
    skipped = f", {len(writer.skipped)} skipped (see {MARKER})" if writer.skipped else ""
    settings = " ".join([f"dataset.root={shlex.quote(str(output))}", *writer.settings])
    print(f"{writer.count:,} examples{skipped}.", end=" ")
    print(f"To train: pipelines train dataset={dataset} {settings}")


def _to_shards(
    *,
    writer: Any,
    overrides: list[str],
    input: str,
    source: str = "image_folder",
    format: Literal["tfrecord", "tar"] = "tfrecord",
) -> None:
    from pipelines.preparing.shards import write_shards

    chosen = [f"dataset={source}", f"dataset.root={input}", "dataset.val_fraction=0", *overrides]
    write_shards(writer, Experiment(compose(chosen)).data(), format)

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from pipelines import storage
from pipelines.errors import UserError
from pipelines.outputs import output_folder
from pipelines.runs.trained import Trained

MARKER = "prediction.json"


def predict(
    *,
    overrides: list[str],
    run: Path,
    output: Path,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
    input: Path | None = None,
    top_k: PositiveInt = 5,
    text: str | None = None,
    style: str | None = None,
    font: Path | None = None,
    count: PositiveInt = 16,
    seed: NonNegativeInt = 0,
    label: str | None = None,
    tags: Sequence[NonNegativeInt] = (),
) -> None:
    """Usage: pipelines predict run=RUN_FOLDER output=FOLDER [OPTIONS] [OVERRIDES]

    Writes predictions.csv, and PNG files where the answers are images. Needs no labels.

      checkpoint=best|last      default: best
      overwrite=true            replace an earlier output
      input=FILE_FOLDER_OR_LIST the images; a list ends in .txt, .lst, .csv or .tsv
      loader.on_bad_file=skip   go past images that do not load
      top_k=5                   classify: how many classes for each image
      text=TEXT style=NAME      glyph: what to set, and in which style
      font=FILE                 glyph: the source font, if the run has no copy of it
      count=16 seed=0           gan: how many samples, and which
      label=NAME, tags=[0,3]    gan: the condition
    """
    if input and not input.exists():
        raise UserError(f"input={input} does not exist.")
    trained = Trained(run, checkpoint, overrides, single_images=True)
    from pipelines.runs import predicting
    from pipelines.runs.answers import write_answers
    from pipelines.runs.serving import Server

    with output_folder(output, MARKER, overwrite, [input] if input else []) as folder:
        server = Server(trained)
        if "images" not in server.inputs:
            if input:
                raise UserError("This run makes samples from noise, and takes no input.")
            answers = predicting.samples(server, count, seed, label, tags)
        elif text and "style" in server.inputs:
            answers = predicting.set_text(server, text, style, font)
        elif input:
            answers = predicting.about_files(server, input, style)
        else:
            wanted = "text=TEXT" if "style" in server.inputs else "input=FILE_FOLDER_OR_LIST"
            raise UserError(f"{wanted} is missing.")
        written = write_answers(answers, folder, trained.schema.classes, top_k)
        storage.write_json(folder / MARKER, trained.account() | {"count": written})
    table = output / "predictions.csv"
    print(f"{table} has the {trained.checkpoint.path.stem} checkpoint's {written:,} answer(s).")
